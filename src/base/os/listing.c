#include "base/os/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static status visit_all(DIR *folder, entry_fn *visit, void *context) {
    const struct dirent *found = NULL;
    for (errno = 0; (found = readdir(folder)); errno = 0) {
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0) {
            TRY(visit(context, &(folder_entry){.name = found->d_name, .folder = dirfd(folder)}));
        }
    }
    return errno ? fail_with_errno(errno) : SPRAT_OK;
}

status folder_list(const char *path, entry_fn *visit, void *context) {
    DIR *folder = opendir(path);
    if (!folder) {
        return fail_reading(fail_with_errno(errno), path);
    }
    status listed = visit_all(folder, visit, context);
    closedir(folder);
    return listed;
}

status entry_is_file(const folder_entry *entry, bool *is_file) {
    struct stat info;
    if (fstatat(entry->folder, entry->name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
        return fail_with_errno(errno);
    }
    *is_file = S_ISREG(info.st_mode);
    return SPRAT_OK;
}

status entry_open(const folder_entry *entry, const char *path, input_file *file) {
    return file_open_at(entry->folder, entry->name, O_NOFOLLOW, path, file);
}
