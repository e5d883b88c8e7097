/* Saving a model's files as a tar or a folder, by the ending of the path. */
#include "formats/nnef/package.h"

typedef struct archive_content {
    bool gzip;
    const file_content *files;
    size_t count;
} archive_content;

static status write_archive(void *context, int descriptor) {
    const archive_content *content = context;
    return tar_write(descriptor, content->gzip, content->files, content->count);
}

status package_write(const char *path, const file_content *files, size_t count) {
    if (has_extension(path, ".onnx") || has_extension(path, ".zip")) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "models are saved as NNEF: name a .nnef.tgz or .nnef.tar file, or a folder");
    }
    archive_content content = {.gzip = has_extension(path, ".tgz") || has_extension(path, ".gz"),
                               .files = files,
                               .count = count};
    return content.gzip || has_extension(path, ".tar")
               ? replace_file(path, write_archive, &content)
               : replace_folder(path, list_replaceable, files, count);
}
