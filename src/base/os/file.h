/* Reading files. A model is read, never mapped: a mapped file that someone cuts short ends the
 * process with a signal. */
#pragma once

#include "base/error.h"

/* The same for every name of one file. */
typedef struct file_identity {
    uint64_t device, inode;
} file_identity;

/* A regular file. Starts as {0}, which is closed. */
typedef struct input_file {
    const char *path; /* the caller's; NULL once the file is closed */
    int descriptor;
    size_t size;
    file_identity identity;
    uint64_t modified; /* in nanoseconds */
} input_file;

/* Errors name the path and the cause. */
status file_open(const char *path, input_file *file);

/* Opens `name` in an open folder, with further flags for open(). `path` is for messages. */
status file_open_at(int folder, const char *name, int flags, const char *path, input_file *file);

/* Fails if the file has been written to since it was opened, so that no two versions mix. */
status file_read(const input_file *file, size_t offset, size_t size, void *to);

/* Its two steps, so that a run of reads needs one check, after the last. */
status file_read_unchecked(const input_file *file, size_t offset, size_t size, void *to);
status file_check_unchanged(const input_file *file);

/* Gives all `file->size` bytes and a zero. The caller frees them with mem_free. */
status file_read_all(const input_file *file, uint8_t **bytes);

/* Fails if the file's path has come to name another file, or none. */
status file_check_in_place(const input_file *file);

void file_close(input_file *file);

/* Sets the message to the system's words for an errno, and gives the status that fits it. */
status fail_with_errno(int number);

/* Puts the path in front of the message. */
status fail_reading(status code, const char *path);

enum { PATH_BYTES = 4096 }; /* the longest path, with its zero */

/* Gives the absolute path, with no link, "." or ".." in it. */
status path_resolve(const char *path, char real[PATH_BYTES]);
status path_is_folder(const char *path, bool *is_folder);

/* The folder of a path that has been opened, with its last slash. */
void path_folder(const char *path, char folder[PATH_BYTES]);
