#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

status fail_with_errno(int number) {
    return number == ENOMEM ? fail_memory() : fail(SPRAT_ERROR_IO, "%s", strerror(number));
}

status fail_reading(status code, const char *path) {
    return fail_within(code, "cannot read '%s'", path);
}

static status fail_changed(const input_file *file) {
    return fail(SPRAT_ERROR_IO, "'%s' changed while it was read: try again", file->path);
}

static uint64_t time_modified(const struct stat *info) {
    return (uint64_t)info->st_mtim.tv_sec * 1000000000 + (uint64_t)info->st_mtim.tv_nsec;
}

static status adopt(int descriptor, const char *path, input_file *file) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) {
        return fail_with_errno(errno);
    }
    if (!S_ISREG(info.st_mode)) {
        return fail(SPRAT_ERROR_IO, S_ISDIR(info.st_mode) ? "it is a folder" : "it is not a file");
    }
    *file = (input_file){.path = path,
                         .descriptor = descriptor,
                         .size = (size_t)info.st_size,
                         .identity = {info.st_dev, info.st_ino},
                         .modified = time_modified(&info)};
    return SPRAT_OK;
}

status file_open_at(int folder, const char *name, int flags, const char *path, input_file *file) {
    *file = (input_file){0};
    int descriptor = -1;
    do {
        /* Not blocking, or a named pipe would hang before it could be refused. */
        descriptor = openat(folder, name, flags | O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    } while (descriptor < 0 && errno == EINTR);
    if (descriptor < 0) {
        return fail_reading(fail_with_errno(errno), path);
    }
    status adopted = adopt(descriptor, path, file);
    if (adopted != SPRAT_OK) {
        close(descriptor);
        return fail_reading(adopted, path);
    }
    return SPRAT_OK;
}

status file_open(const char *path, input_file *file) {
    return file_open_at(AT_FDCWD, path, 0, path, file);
}

status file_read_unchecked(const input_file *file, size_t offset, size_t size, void *to) {
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (count == 0) {
            return fail_changed(file);
        }
        if (count < 0 && errno != EINTR) {
            return fail_reading(fail_with_errno(errno), file->path);
        }
        done += (size_t)max_i64(count, 0);
    }
    return SPRAT_OK;
}

status file_check_unchanged(const input_file *file) {
    struct stat info;
    if (fstat(file->descriptor, &info) != 0) {
        return fail_reading(fail_with_errno(errno), file->path);
    }
    bool same = (size_t)info.st_size == file->size && time_modified(&info) == file->modified;
    return same ? SPRAT_OK : fail_changed(file);
}

status file_read(const input_file *file, size_t offset, size_t size, void *to) {
    TRY(file_read_unchecked(file, offset, size, to));
    return file_check_unchanged(file);
}

status file_read_all(const input_file *file, uint8_t **bytes) {
    uint8_t *all = mem_alloc(file->size + 1);
    *bytes = NULL;
    if (!all) {
        return fail_memory();
    }
    status read = file_read(file, 0, file->size, all);
    if (read != SPRAT_OK) {
        mem_free(all);
        return read;
    }
    all[file->size] = 0;
    *bytes = all;
    return SPRAT_OK;
}

status file_check_in_place(const input_file *file) {
    struct stat info;
    if (stat(file->path, &info) != 0) {
        return fail_reading(fail_with_errno(errno), file->path);
    }
    bool same = info.st_dev == file->identity.device && info.st_ino == file->identity.inode &&
                time_modified(&info) == file->modified;
    return same ? SPRAT_OK : fail_changed(file);
}

void file_close(input_file *file) {
    if (file->path) {
        close(file->descriptor);
    }
    *file = (input_file){0};
}

_Static_assert(PATH_BYTES >= PATH_MAX, "realpath() may write that much");

status path_resolve(const char *path, char real[PATH_BYTES]) {
    return realpath(path, real) ? SPRAT_OK : fail_reading(fail_with_errno(errno), path);
}

status path_is_folder(const char *path, bool *is_folder) {
    struct stat info;
    if (stat(path, &info) != 0) {
        return fail_reading(fail_with_errno(errno), path);
    }
    *is_folder = S_ISDIR(info.st_mode);
    return SPRAT_OK;
}

void path_folder(const char *path, char folder[PATH_BYTES]) {
    const char *slash = strrchr(path, '/');
    (void)snprintf(folder, PATH_BYTES, "%.*s", slash ? (int)(slash + 1 - path) : 2,
                   slash ? path : "./");
}
