/* Files that another file names, such as a model's weights. The names come from a stranger, so they
 * may not lead out of a folder: not by "..", nor as an absolute path, nor through a link.
 *
 * Hugging Face's cache is the exception, since it keeps a snapshot as a folder of links. From
 * <cache>/models--<name>/snapshots/ they may lead into the blobs/ of the same entry, and to a file
 * of the store that the entries share, <cache>/blobs/<xx>/<hash>. */
#pragma once

#include "base/os/file.h"

/* Opens `path` if it lies in `folder`. If `may_lack`, a missing file is left closed and is no
 * failure. `path` must outlive the file. */
status file_open_inside(const char *folder, const char *path, bool may_lack, input_file *file);

/* The same for a relative `location` without "..", from the folder of `owner`'s path. It fails if
 * `owner` has been replaced meanwhile, as the two may then not belong together. */
status file_open_beside(const input_file *owner, const char *location, bool may_lack,
                        input_file *file);

/* Fails unless the folder that `path` names its file in lies in `folder`. */
status check_folder_inside(const char *folder, const char *path);
