/* What a graph's text cannot say: tract's properties, and the names that graph.sprat keeps. */
#include <stdlib.h>
#include <string.h>

#include "formats/nnef/lexer.h"
#include "formats/nnef/reader.h"
#include "ops/text/cast_text.h"

const char *saved_name(const map *table, const char *identifier) {
    const datum *name = map_get(table, identifier, strlen(identifier));
    return name && name->kind == DATUM_STRING ? name->string : identifier;
}

void free_saved_names(saved_names *names) {
    map_free(&names->tensors);
    map_free(&names->nodes);
    map_free(&names->symbols);
    map_free(&names->shapes);
}

static status check_pairs(const datum *list) {
    bool paired = list->kind == DATUM_LIST;
    for (size_t i = 0; paired && i < list->count; i++) {
        const datum *pair = &list->items[i];
        paired = pair->kind == DATUM_LIST && pair->count == 2 && pair->items->kind == DATUM_STRING;
    }
    return paired ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "expected an array of (name, value) pairs");
}

/* Several elements are parted by commas. */
static status print_property(reader *r, const datum *d, text *out) {
    const tensor *t = datum_value(&r->top, d, SPRAT_NONE)->constant;
    TRY(r->top.b.status);
    if (!t || dtype_is_container(t->type)) {
        return fail(SPRAT_ERROR_MODEL, "a property must be a constant");
    }
    TRY(allowance_spend(&r->allowance, (size_t)t->count * sizeof(datum)));
    for (int64_t i = 0; i < t->count; i++) {
        const void *element = (const char *)t->data + (size_t)i * dtype_size(t->type);
        sprat_string item = {0};
        if (t->type == SPRAT_STRING) {
            item = *(const sprat_string *)element;
        } else {
            TRY(cast_to_text(&item, t->type, element, 1, &r->arena));
        }
        text_append(out, ",", i > 0);
        text_append(out, item.data, item.size);
    }
    return out->failed ? fail_memory() : allowance_spend(&r->allowance, out->size);
}

static status add_properties(reader *r, const datum *list) {
    TRY(check_pairs(list));
    status added = SPRAT_OK;
    for (size_t i = 0; i < list->count && added == SPRAT_OK; i++) {
        const datum *pair = list->items[i].items;
        text content = {0};
        added = print_property(r, &pair[1], &content);
        if (added == SPRAT_OK) {
            added = graph_add_property(r->graph, pair[0].string, text_string(&content));
        }
        text_free(&content);
    }
    return added;
}

status read_tract_properties(reader *r) {
    static const char name[] = "tract_core_properties";
    const fragment *f = map_get(&r->module->fragments, name, strlen(name));
    if (!f || !f->body) {
        return SPRAT_OK;
    }
    const scope s = {.file = NNEF_GRAPH_FILE};
    datum list;
    TRY(evaluate_expression(r, &s, f->body->source, &list));
    return fail_at_place(r, &s, f->body->source->at, add_properties(r, &list));
}

static status fill_table(map *table, const datum *list) {
    TRY(check_pairs(list));
    for (size_t i = 0; i < list->count; i++) {
        const datum *pair = list->items[i].items;
        TRY(map_put(table, pair[0].string, strlen(pair[0].string), (void *)&pair[1]));
    }
    return SPRAT_OK;
}

static status read_entry(reader *r, const char *key, const datum *d) {
    static const char *const keys[] = {"tensors", "nodes", "symbols", "shapes"};
    map *const tables[] = {&r->names.tensors, &r->names.nodes, &r->names.symbols, &r->names.shapes};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(key, keys[i]) == 0) {
            return fill_table(tables[i], d);
        }
    }
    if (strcmp(key, "properties") == 0) {
        return add_properties(r, d);
    }
    if (d->kind == DATUM_STRING) {
        read_saved_digest(&r->digests, key, d->string);
    }
    /* A later release may add entries that this one can do without. */
    return SPRAT_OK;
}

status check_extension_version(const char *version) {
    if (strtoll(version, NULL, 10) > NNEF_EXTENSION_VERSION) {
        return fail(SPRAT_ERROR_UNSUPPORTED,
                    "a newer sprat saved it, in version %.20s of the format; sprat " SPRAT_VERSION
                    " reads up to version %d",
                    version, NNEF_EXTENSION_VERSION);
    }
    return SPRAT_OK;
}

/* It comes before all parsing, since a newer file may have another syntax. */
status check_saved_version(const member *file, arena *memory) {
    lexer l = lexer_start(text_of(file, NNEF_NAMES_FILE), memory);
    lexer_expect(&l, "version");
    lexer_expect(&l, "=");
    if (l.kind != TOKEN_INTEGER) {
        lexer_expected(&l, "a whole number");
    }
    const char *version = lexer_text(&l);
    return l.status == SPRAT_OK ? check_extension_version(version) : l.status;
}

status read_saved_names(reader *r, const member *file) {
    const scope s = {.file = NNEF_NAMES_FILE};
    statement *lines = NULL;
    TRY(parse_statements(text_of(file, s.file), "=", &r->arena, &lines));
    r->names.present = true;
    for (const statement *line = lines; line; line = line->next) {
        datum d;
        TRY(evaluate_expression(r, &s, line->source, &d));
        const char *key = line->target->text ? line->target->text : "";
        TRY(fail_at_place(r, &s, line->target->at, read_entry(r, key, &d)));
    }
    return SPRAT_OK;
}
