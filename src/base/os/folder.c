#include "base/os/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A real path is absolute, and has no link, "." or ".." in it. */

static bool climbs(const char *location) {
    for (const char *at = location; (at = strstr(at, "..")) != NULL; at += 2) {
        if ((at == location || at[-1] == '/') && (at[2] == '/' || at[2] == '\0')) {
            return true;
        }
    }
    return false;
}

static bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

static bool lies_in(const char *real, const char *real_folder) {
    size_t length = strlen(real_folder);
    return starts_with(real, real_folder) && (length == 1 || real[length] == '/' || !real[length]);
}

static bool names_cache_entry(const char *name) {
    return starts_with(name, "models--") || starts_with(name, "datasets--") ||
           starts_with(name, "spaces--");
}

/* "blobs/<xx>/<hash>", where the hash starts with xx. */
static bool names_shared_blob(const char *rest) {
    enum { PREFIX = 2, HASH = 64 };
    if (!starts_with(rest, "blobs/") || strlen(rest) != strlen("blobs/") + PREFIX + 1 + HASH) {
        return false;
    }
    const char *prefix = rest + strlen("blobs/"), *hash = prefix + PREFIX + 1;
    return hash[-1] == '/' && memcmp(prefix, hash, PREFIX) == 0 &&
           strspn(hash, "0123456789abcdef") == HASH;
}

/* Only the innermost entry counts. The target of the model's own link does not, since the folder's
 * author controls it. */
static bool lies_in_cache_of(const char *real, const char *real_folder) {
    size_t cache = 0, entry = 0; /* the lengths of their paths, with the last slash */
    for (const char *name = real_folder + 1, *end; (end = strchr(name, '/')); name = end + 1) {
        if (names_cache_entry(name) && starts_with(end, "/snapshots/")) {
            cache = (size_t)(name - real_folder);
            entry = (size_t)(end + 1 - real_folder);
        }
    }
    return entry > 0 &&
           ((strncmp(real, real_folder, entry) == 0 && starts_with(real + entry, "blobs/")) ||
            (strncmp(real, real_folder, cache) == 0 && names_shared_blob(real + cache)));
}

static int open_folder(int parent, const char *name) {
    int descriptor = -1;
    do {
        descriptor = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    } while (descriptor < 0 && errno == EINTR);
    return descriptor;
}

/* Follows no link, so that one which was put on the way since the path was checked leads nowhere.
 */
static status open_real(char *real, const char *path, input_file *file) {
    char *name = real + 1;
    int folder = open_folder(AT_FDCWD, "/");
    int cause = errno;
    for (char *end = NULL; folder >= 0 && (end = strchr(name, '/')); name = end + 1) {
        *end = '\0';
        int parent = folder;
        folder = open_folder(parent, name);
        cause = errno;
        close(parent);
    }
    if (folder < 0) {
        return fail_reading(fail_with_errno(cause), path);
    }
    status opened = file_open_at(folder, name, O_NOFOLLOW, path, file);
    close(folder);
    return opened;
}

static status refuse(const char *name, const char *real_folder) {
    return fail(SPRAT_ERROR_MODEL, "'%.200s' leads out of the folder '%s'", name, real_folder);
}

/* `name` is what messages call the path. */
static status open_inside(const char *folder, const char *path, const char *name, bool may_lack,
                          input_file *file) {
    char real_folder[PATH_BYTES];
    char real[PATH_BYTES];
    TRY(path_resolve(folder, real_folder));
    if (!realpath(path, real)) {
        bool absent = errno == ENOENT || errno == ENOTDIR;
        return absent && may_lack ? SPRAT_OK : fail_reading(fail_with_errno(errno), name);
    }
    if (!lies_in(real, real_folder) && !lies_in_cache_of(real, real_folder)) {
        return refuse(name, real_folder);
    }
    return open_real(real, name, file);
}

status file_open_inside(const char *folder, const char *path, bool may_lack, input_file *file) {
    *file = (input_file){0};
    return open_inside(folder, path, path, may_lack, file);
}

status file_open_beside(const input_file *owner, const char *location, bool may_lack,
                        input_file *file) {
    char folder[PATH_BYTES];
    char path[PATH_BYTES];
    *file = (input_file){0};
    if (location[0] == '/' || climbs(location)) {
        return fail(SPRAT_ERROR_MODEL,
                    "'%.200s' must be a relative path that stays inside the model's folder",
                    location);
    }
    path_folder(owner->path, folder);
    if (snprintf(path, sizeof path, "%s%s", folder, location) >= (int)sizeof path) {
        return fail(SPRAT_ERROR_IO, "the path of '%.200s' is too long", location);
    }
    status opened = open_inside(folder, path, location, may_lack, file);
    if (opened == SPRAT_ERROR_MODEL) {
        return fail(
            opened,
            "'%.200s' must be a path that stays inside the model's folder, but a link leads "
            "out of it: copy the file there, or load the model by its real path",
            location);
    }
    opened = opened == SPRAT_OK ? file_check_in_place(owner) : opened;
    if (opened != SPRAT_OK) {
        file_close(file);
    }
    return opened;
}

status check_folder_inside(const char *folder, const char *path) {
    char inner[PATH_BYTES];
    char real_folder[PATH_BYTES];
    char real[PATH_BYTES];
    path_folder(path, inner);
    TRY(path_resolve(folder, real_folder));
    TRY(path_resolve(inner, real));
    return lies_in(real, real_folder) ? SPRAT_OK : refuse(path, real_folder);
}
