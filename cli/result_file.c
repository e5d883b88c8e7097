/* Results go to a temporary file, which is renamed once it is complete, so a failure leaves the old
 * file intact. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *volatile draft;
static const char *target;

static _Noreturn void die_of_writing(const char *path) {
    die("cannot write %s: %s", strcmp(path, "-") == 0 ? "the output" : path, strerror(errno));
}

static void remove_draft(void) {
    if (draft) {
        unlink(draft);
    }
}

static void end_by_signal(int number) {
    if (draft) {
        unlink(draft);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void remove_draft_at_any_end(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    atexit(remove_draft);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        if (signal(endings[i], end_by_signal) == SIG_IGN) {
            signal(endings[i], SIG_IGN); /* as under nohup */
        }
    }
}

static bool is_standard_output(const struct stat *info) {
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == info->st_dev &&
           output.st_ino == info->st_ino;
}

/* `old` is NULL for a new file. A link stays, and what it leads to is replaced. */
static FILE *create_draft(const char *path, const struct stat *old) {
    char real[PATH_MAX];
    if (old && (!realpath(path, real) || access(real, W_OK) != 0)) {
        return NULL;
    }
    target = format_text("%s", old ? real : path);
    char *name = format_text("%s/.sprat-XXXXXX.part", dirname(format_text("%s", target)));
    remove_draft_at_any_end();
    int descriptor = mkostemps(name, (int)strlen(".part"), O_CLOEXEC);
    if (descriptor < 0) {
        return NULL;
    }
    draft = name;
    mode_t mask = umask(0);
    umask(mask);
    /* Some file systems have no permissions. The draft then stays as private as it can. */
    (void)fchmod(descriptor, old ? old->st_mode & 0777 : 0666 & ~mask);
    return fdopen(descriptor, "wb");
}

FILE *create_file(const char *path) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (strcmp(path, "-") == 0 || (exists && is_standard_output(&old))) {
        return stdout;
    }
    if (!exists && errno == ENOENT && lstat(path, &old) == 0) {
        die("cannot write %s: it is a link that leads nowhere", path);
    }
    FILE *file = exists && !S_ISREG(old.st_mode) ? fopen(path, "wb")
                 : exists || errno == ENOENT     ? create_draft(path, exists ? &old : NULL)
                                                 : NULL;
    if (!file) {
        die_of_writing(path);
    }
    return file;
}

void check_written(FILE *file, const char *path) {
    if (fflush(file) != 0 || ferror(file)) {
        die_of_writing(path);
    }
}

void close_file(FILE *file, const char *path) {
    check_written(file, path);
    if (file == stdout) {
        return;
    }
    if ((draft && fsync(fileno(file)) != 0) || fclose(file) != 0 ||
        (draft && rename(draft, target) != 0)) {
        die_of_writing(path);
    }
    draft = NULL;
}
