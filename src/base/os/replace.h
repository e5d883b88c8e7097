/* Writing a file or a folder beside its place, and then moving it there in one step. What was there
 * stays whole until the new content is on the disk. */
#pragma once

#include "base/text.h"

status write_bytes(int descriptor, sprat_string bytes);

typedef status write_fn(void *context, int descriptor);
status replace_file(const char *path, write_fn *fill, void *context);

typedef struct file_content {
    const char *name;
    sprat_string head, rest;
} file_content;

/* Appends the name of each file in the old folder, and a zero, or fails if one must not be lost. */
typedef status list_old_fn(const char *path, text *names);
status replace_folder(const char *path, list_old_fn *list_old, const file_content *files,
                      size_t count);

/* For a cache. The file takes its name in one step, in the place of any file or link, but may not
 * be on the disk yet. With NULL, this only checks that a file can be written there. */
status put_cached_file(const char *folder, const file_content *file);

/* Makes the folder and those above it that are missing, for their owner alone. */
status make_folders(const char *path);
