/* Which files may go when a model is saved over a folder: those of the model that is in it. */
#include <string.h>

#include "base/os/listing.h"
#include "formats/nnef/package.h"
#include "formats/nnef/syntax.h"

typedef struct old_model {
    arena arena;
    map files;   /* by name */
    text *found; /* the names in the folder, each with a zero */
    input_file graph;
    bool saved_by_sprat;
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
static status add_graph(old_model *m, source_text source) {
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
    return add_file(m, m->saved_by_sprat ? NNEF_NAMES_FILE : NNEF_QUANT_FILE);
}

static status read_graph(old_model *m) {
    uint8_t *bytes = NULL;
    TRY(file_read_all(&m->graph, &bytes));
    status result = add_graph(
        m,
        (source_text){.file = NNEF_GRAPH_FILE, .data = (const char *)bytes, .size = m->graph.size});
    mem_free(bytes);
    return result;
}

static status refuse(const char *name, const char *what) {
    return fail(SPRAT_ERROR_IO,
                "the folder holds '%s', which is %s: move it, or choose a new folder", name, what);
}

static status note_entry(void *context, const folder_entry *entry) {
    old_model *m = context;
    bool is_file = false;
    TRY(entry_is_file(entry, &is_file));
    if (!is_file) {
        return refuse(entry->name,
                      "not a plain file, and so no part of a model that sprat replaces");
    }
    m->saved_by_sprat |= strcmp(entry->name, NNEF_NAMES_FILE) == 0;
    text_append(m->found, entry->name, strlen(entry->name) + 1);
    bool is_graph = strcmp(entry->name, NNEF_GRAPH_FILE) == 0 && !m->graph.path;
    return is_graph ? entry_open(entry, NNEF_GRAPH_FILE, &m->graph) : SPRAT_OK;
}

static status check_files(const char *path, old_model *m) {
    TRY(folder_list(path, note_entry, m));
    TRY(m->found->failed ? fail_memory() : m->graph.path ? read_graph(m) : SPRAT_OK);
    for (size_t at = 0; at < m->found->size; at += strlen(m->found->data + at) + 1) {
        const char *name = m->found->data + at;
        TRY(map_get(&m->files, name, strlen(name)) ? SPRAT_OK : refuse(name, "no part of a model"));
    }
    return SPRAT_OK;
}

status list_replaceable(const char *path, text *names) {
    old_model m = {.found = names};
    status listed = check_files(path, &m);
    file_close(&m.graph);
    map_free(&m.files);
    arena_free(&m.arena);
    return listed;
}
