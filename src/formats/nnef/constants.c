/* Writing constants: small ones in the text, and the rest as files. */
#include <math.h>
#include <string.h>

#include "formats/nnef/tensor_file.h"
#include "formats/nnef/writer.h"

const char *small_integers_text(writer *w, const tensor *t) {
    if (t->type != SPRAT_I64 || t->rank > 1 || t->count > (int64_t)2 * MAX_RANK) {
        return NULL;
    }
    return t->rank ? integers_text(w, t->data, (int)t->count)
                   : writer_format(w, "%lld", (long long)*(const int64_t *)t->data);
}

static const char *container_text(writer *w, const tensor *t) {
    const sprat_tensor *items = t->data;
    text list = {0};
    for (int64_t i = 0; i < t->count; i++) {
        tensor *item = NULL;
        text_format(&list, "%s", i ? ", " : "");
        if (items[i].dtype == SPRAT_NONE) {
            text_format(&list, "false");
        } else if (writer_check(w, tensor_from(&items[i], &item))) {
            /* The file's content points into it until the end. */
            if (writer_check(w, list_push(&w->items, item))) {
                text_format(&list, "%s", write_constant(w, item, NULL));
            } else {
                tensor_release(item);
            }
        }
    }
    const char *listed = writer_keep(w, &list);
    return writer_format(w, "sprat_container([%s], type = '%s', shape = %s)", listed,
                         type_text(w, t->type), integers_text(w, t->shape, t->rank));
}

static const char *store(writer *w, const tensor *t, const char *identifier) {
    const char *known = map_get(&w->labels, (const void *)&t, sizeof(void *));
    if (known) {
        return known;
    }
    file_content file = {.name = writer_format(w, "%s.dat", identifier)};
    const void *key = arena_copy(&w->arena, (const void *)&t, sizeof(void *));
    if (writer_check(w, key ? dat_encode(t, &w->arena, &file) : fail_memory())) {
        writer_check(w, list_push(&w->files, file));
        writer_check(w, map_put(&w->labels, key, sizeof(void *), (void *)identifier));
    }
    return identifier;
}

static const char *variable_text(writer *w, const tensor *t, const char *identifier) {
    const char *stored = store(w, t, identifier);
    const char *shape = integers_text(w, t->shape, t->rank);
    if (!dat_has_type(t->type) || t->rank > DAT_MAX_RANK || t->count == 0) {
        return writer_format(w, "sprat_variable(label = '%s', type = '%s', shape = %s)", stored,
                             dtype_name(t->type), shape);
    }
    w->extensions |= t->type == SPRAT_STRING ? USES_TRACT_CORE : 0;
    const char *kind = t->type == SPRAT_BOOL       ? "logical"
                       : dtype_is_integer(t->type) ? "integer"
                                                   : "scalar";
    return writer_format(w, "variable<%s>(label = '%s', shape = %s)", kind, stored, shape);
}

const char *write_constant(writer *w, const tensor *t, const char *name) {
    if (t->type == SPRAT_F32 && t->rank == 0 && isfinite(*(const float *)t->data)) {
        return scalar_text(w, *(const float *)t->data);
    }
    const char *identifier = new_identifier(w, name);
    note_name(&w->tensor_names, identifier, name ? name : identifier);
    write_assignment(w, identifier,
                     dtype_is_container(t->type) ? container_text(w, t)
                                                 : variable_text(w, t, identifier));
    return identifier;
}
