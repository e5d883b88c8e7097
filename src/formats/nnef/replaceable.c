/* Which files may go when a model is saved over a folder: those of the model that is in it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/nnef/package.h"
#include "formats/nnef/syntax.h"

typedef struct old_model {
    arena arena;
    map files; /* by name */
} old_model;

static status add_file(old_model *m, const char *name) {
    return name ? map_put(&m->files, name, strlen(name), m) : fail_memory();
}

/* NULL unless the call declares a variable, and spells out its label. */
static const char *label_of(const expression *call) {
    if (strcmp(call->text, "variable") != 0 && strcmp(call->text, "sprat_variable") != 0) {
        return NULL;
    }
    for (const expression *e = call->first; e; e = e->next) {
        bool is_label = e->label ? strcmp(e->label, "label") == 0 : e == call->first->next;
        if (is_label && e->kind == EXPRESSION_STRING) {
            return e->text;
        }
    }
    return NULL;
}

/* Text that is no graph adds nothing. */
static status add_graph(old_model *m, source_text source, bool saved_by_sprat) {
    document parsed;
    status result = parse_document(source, &m->arena, &parsed);
    if (result != SPRAT_OK) {
        return result == SPRAT_ERROR_MODEL ? SPRAT_OK : result;
    }
    for (const expression *call = parsed.calls; call; call = call->next_call) {
        const char *name = label_of(call);
        TRY(name ? add_file(m, arena_format(&m->arena, "%s.dat", without_dots(name))) : SPRAT_OK);
    }
    TRY(add_file(m, NNEF_GRAPH_FILE));
    /* sprat writes no graph.quant. */
    return add_file(m, saved_by_sprat ? NNEF_NAMES_FILE : NNEF_QUANT_FILE);
}

static status read_old_model(int folder, bool saved_by_sprat, old_model *m) {
    input_file file;
    uint8_t *bytes = NULL;
    TRY(file_open_at(folder, NNEF_GRAPH_FILE, O_NOFOLLOW, NNEF_GRAPH_FILE, &file));
    status result = file_read_all(&file, &bytes);
    source_text source = {.file = NNEF_GRAPH_FILE, .data = (const char *)bytes, .size = file.size};
    result = result == SPRAT_OK ? add_graph(m, source, saved_by_sprat) : result;
    mem_free(bytes);
    file_close(&file);
    return result;
}

static status refuse(const char *name, const char *what) {
    return fail(SPRAT_ERROR_IO,
                "the folder holds '%s', which is %s: move it, or choose a new folder", name, what);
}

static status list_files(DIR *folder, text *names, bool *has_graph, bool *has_names) {
    const struct dirent *entry = NULL;
    for (errno = 0; (entry = readdir(folder)); errno = 0) {
        const char *name = entry->d_name;
        struct stat info;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
            continue;
        }
        if (fstatat(dirfd(folder), name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
            break;
        }
        if (!S_ISREG(info.st_mode)) {
            return refuse(name, "not a plain file, and so no part of a model that sprat replaces");
        }
        *has_graph = *has_graph || strcmp(name, NNEF_GRAPH_FILE) == 0;
        *has_names = *has_names || strcmp(name, NNEF_NAMES_FILE) == 0;
        text_append(names, name, strlen(name) + 1);
    }
    return errno ? fail_with_errno(errno) : names->failed ? fail_memory() : SPRAT_OK;
}

static status check_files(DIR *folder, old_model *m, text *names) {
    bool has_graph = false, has_names = false;
    TRY(list_files(folder, names, &has_graph, &has_names));
    TRY(has_graph ? read_old_model(dirfd(folder), has_names, m) : SPRAT_OK);
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
        const char *name = names->data + at;
        TRY(map_get(&m->files, name, strlen(name)) ? SPRAT_OK : refuse(name, "no part of a model"));
    }
    return SPRAT_OK;
}

status list_replaceable(const char *path, text *names) {
    DIR *folder = opendir(path);
    if (!folder) {
        return fail_with_errno(errno);
    }
    old_model m = {0};
    status listed = check_files(folder, &m, names);
    map_free(&m.files);
    arena_free(&m.arena);
    closedir(folder);
    return listed;
}
