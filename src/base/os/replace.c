#include "base/os/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/clock.h"
#include "base/os/file.h"

static status fail_system(void) {
    return fail_with_errno(errno);
}

/* Where the file or folder goes, and its draft beside it. */
typedef struct destination {
    char path[PATH_MAX];
    char draft[PATH_MAX];
    char parent[PATH_MAX];
    bool exists;
    mode_t permissions; /* of what is there: what replaces a private one stays private */
} destination;

static int open_in(int folder, const char *name, int flags, mode_t permissions) {
    int descriptor = -1;
    do {
        descriptor = openat(folder, name, flags | O_CLOEXEC, permissions);
    } while (descriptor < 0 && errno == EINTR);
    return descriptor;
}

/* Gives an errno, or 0. Some file systems cannot sync a folder, and say EINVAL. */
static int sync_to_disk(int descriptor) {
    while (fsync(descriptor) != 0 && errno != EINVAL) {
        if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

/* An interrupted close() has closed all the same. */
static status sync_and_close(int descriptor, status so_far) {
    int cause = so_far == SPRAT_OK ? sync_to_disk(descriptor) : 0;
    if (close(descriptor) != 0 && errno != EINTR && cause == 0) {
        cause = errno;
    }
    return so_far == SPRAT_OK && cause ? fail_with_errno(cause) : so_far;
}

/* Makes a rename durable. The new content is in place by now, so this cannot fail. */
static void sync_parent(const destination *d) {
    int parent = open_in(AT_FDCWD, d->parent, O_RDONLY | O_DIRECTORY, 0);
    if (parent >= 0) {
        sync_to_disk(parent);
        close(parent);
    }
}

status write_bytes(int descriptor, sprat_string bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(descriptor, bytes.data + done, bytes.size - done);
        if (written < 0 && errno != EINTR) {
            return fail_system();
        }
        done += (size_t)max_i64(written, 0);
    }
    return SPRAT_OK;
}

/* The umask may have taken some away. */
static status keep_permissions(int descriptor, const destination *d) {
    return d->exists && fchmod(descriptor, d->permissions) != 0 ? fail_system() : SPRAT_OK;
}

/* Short, so that it fits wherever the final name does. Containers repeat process numbers, and a
 * killed one leaves its draft, so the time is in it too. */
static status name_draft(destination *d) {
    static atomic_uint drafts;
    int size = snprintf(d->draft, sizeof d->draft, "%s/.sprat-%x-%x-%" PRIx64 ".part", d->parent,
                        (unsigned)getpid(), drafts++, (uint64_t)(clock_seconds() * 1e9));
    return size < (int)sizeof d->draft ? SPRAT_OK : fail_with_errno(ENAMETOOLONG);
}

/* A link stays, and what it leads to is replaced. */
static status find_destination(const char *path, destination *d) {
    struct stat old;
    d->exists = realpath(path, d->path) != NULL;
    if (d->exists ? stat(d->path, &old) != 0 : errno != ENOENT) {
        return fail_system();
    }
    if (!d->exists && lstat(path, &old) == 0) {
        return fail(SPRAT_ERROR_IO, "it is a link that leads nowhere");
    }
    if (d->exists && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode)) {
        return fail(SPRAT_ERROR_IO, "it is neither a file nor a folder");
    }
    d->permissions = d->exists ? old.st_mode & 0777 : 0777;
    if (!d->exists && snprintf(d->path, sizeof d->path, "%s", path) >= (int)sizeof d->path) {
        return fail_with_errno(ENAMETOOLONG);
    }
    memcpy(d->draft, d->path, strlen(d->path) + 1);
    (void)snprintf(d->parent, sizeof d->parent, "%s", dirname(d->draft));
    return name_draft(d);
}

/* ---- Files ---- */

static status write_draft(const destination *d, write_fn *fill, void *context) {
    int descriptor =
        open_in(AT_FDCWD, d->draft, O_WRONLY | O_CREAT | O_EXCL, d->permissions & 0666);
    if (descriptor < 0) {
        return fail_system();
    }
    status result = keep_permissions(descriptor, d);
    result = result == SPRAT_OK ? fill(context, descriptor) : result;
    result = sync_and_close(descriptor, result);
    result = result == SPRAT_OK && rename(d->draft, d->path) != 0 ? fail_system() : result;
    if (result == SPRAT_OK) {
        sync_parent(d);
    } else {
        unlink(d->draft);
    }
    return result;
}

status replace_file(const char *path, write_fn *fill, void *context) {
    destination d;
    TRY(find_destination(path, &d));
    return write_draft(&d, fill, context);
}

/* ---- Folders ---- */

/* Deletes by name, which needs no memory or descriptor, and keeps files that others have added
 * since. */
static void remove_from_draft(const destination *d, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", d->draft, name) < (int)sizeof path) {
        unlink(path);
    }
}

static status write_file(int folder, const file_content *file) {
    int descriptor = open_in(folder, file->name, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (descriptor < 0) {
        return fail_system();
    }
    status result = write_bytes(descriptor, file->head);
    return sync_and_close(descriptor,
                          result == SPRAT_OK ? write_bytes(descriptor, file->rest) : result);
}

static status fill_folder(const destination *d, const file_content *files, size_t count) {
    int folder = open_in(AT_FDCWD, d->draft, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0) {
        return fail_system();
    }
    status result = keep_permissions(folder, d);
    for (size_t i = 0; i < count && result == SPRAT_OK; i++) {
        result = write_file(folder, &files[i]);
    }
    return sync_and_close(folder, result);
}

/* Leaves the old folder, if it held anything, under the draft's name. */
static status swap_folders(const destination *d) {
    enum { EXCHANGE = 2 }; /* musl declares neither this flag nor the call */
    if (rename(d->draft, d->path) == 0) {
        return SPRAT_OK;
    }
    if (!d->exists || (errno != ENOTEMPTY && errno != EEXIST)) {
        return fail_system();
    }
    if (syscall(SYS_renameat2, AT_FDCWD, d->draft, AT_FDCWD, d->path, EXCHANGE) == 0) {
        return SPRAT_OK;
    }
    return errno == EINVAL || errno == ENOSYS
               ? fail(SPRAT_ERROR_IO, "cannot replace the folder in one step here: remove it first")
               : fail_system();
}

static status swap_in_folder(const destination *d, const text *old_names, const file_content *files,
                             size_t count) {
    if (mkdir(d->draft, d->permissions) != 0) {
        return fail_system();
    }
    status result = fill_folder(d, files, count);
    result = result == SPRAT_OK ? swap_folders(d) : result;
    if (result == SPRAT_OK) {
        sync_parent(d);
        for (size_t at = 0; at < old_names->size; at += strlen(old_names->data + at) + 1) {
            remove_from_draft(d, old_names->data + at);
        }
    }
    for (size_t i = 0; result != SPRAT_OK && i < count; i++) {
        remove_from_draft(d, files[i].name);
    }
    rmdir(d->draft);
    return result;
}

status replace_folder(const char *path, list_old_fn *list_old, const file_content *files,
                      size_t count) {
    destination d;
    TRY(find_destination(path, &d));
    text old_names = {0};
    status result = d.exists ? list_old(d.path, &old_names) : SPRAT_OK;
    result = result == SPRAT_OK ? swap_in_folder(&d, &old_names, files, count) : result;
    text_free(&old_names);
    return result;
}

/* ---- Caches ---- */

status put_cached_file(const char *folder, const file_content *file) {
    destination d;
    if (snprintf(d.parent, sizeof d.parent, "%s", folder) >= (int)sizeof d.parent ||
        snprintf(d.path, sizeof d.path, "%s/%s", folder, file ? file->name : "") >=
            (int)sizeof d.path) {
        return fail_with_errno(ENAMETOOLONG);
    }
    TRY(name_draft(&d));
    int descriptor = open_in(AT_FDCWD, d.draft, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (descriptor < 0) {
        return fail_system();
    }
    status result = file ? write_bytes(descriptor, file->head) : SPRAT_OK;
    result = file && result == SPRAT_OK ? write_bytes(descriptor, file->rest) : result;
    result =
        close(descriptor) != 0 && errno != EINTR && result == SPRAT_OK ? fail_system() : result;
    result = file && result == SPRAT_OK && rename(d.draft, d.path) != 0 ? fail_system() : result;
    if (!file || result != SPRAT_OK) {
        unlink(d.draft);
    }
    return result;
}

status make_folders(const char *path) {
    char above[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof above) {
        return fail_with_errno(ENAMETOOLONG);
    }
    for (size_t end = 1; end <= length; end++) {
        if (end == length || path[end] == '/') {
            struct stat info;
            (void)snprintf(above, sizeof above, "%.*s", (int)end, path);
            if (stat(above, &info) != 0 && mkdir(above, 0700) != 0 && errno != EEXIST) {
                return fail_system();
            }
        }
    }
    return SPRAT_OK;
}
