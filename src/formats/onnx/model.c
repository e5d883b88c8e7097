/* The model as a whole: its properties, inputs and outputs. */
#include <inttypes.h>

#include "base/limits.h"
#include "formats/onnx/reader.h"

static status add_property(reader *r, graph *g, span key, span content) {
    const char *key_string = span_copy(&r->arena, key);
    const char *string = span_copy(&r->arena, content);
    return key_string && string ? graph_add_property(g, key_string, string) : fail_memory();
}

/* The fields of the file's header go under "onnx.", apart from the model's own metadata. */
static status read_properties(reader *r, span model, span graph_message, graph *g) {
    int64_t version = wire_integer(model, MODEL_VERSION, 0);
    const char *digits = version ? arena_format(&r->arena, "%" PRId64, version) : "";
    if (!digits) {
        return fail_memory();
    }
    const struct {
        const char *key;
        span content;
    } header[] = {
        {"onnx.producer_name", wire_bytes(model, MODEL_PRODUCER_NAME)},
        {"onnx.producer_version", wire_bytes(model, MODEL_PRODUCER_VERSION)},
        {"onnx.domain", wire_bytes(model, MODEL_DOMAIN)},
        {"onnx.model_version", span_of(digits)},
        {"onnx.doc_string", wire_bytes(model, MODEL_DOC)},
        {"onnx.graph_name", wire_bytes(graph_message, GRAPH_NAME)},
        {"onnx.graph_doc_string", wire_bytes(graph_message, GRAPH_DOC)},
    };
    for (size_t i = 0; i < COUNT_OF(header); i++) {
        if (header[i].content.size > 0) {
            TRY(add_property(r, g, span_of(header[i].key), header[i].content));
        }
    }
    for (span entry; wire_next(&model, MODEL_METADATA, &entry);) {
        TRY(add_property(r, g, wire_bytes(entry, ENTRY_KEY), wire_bytes(entry, ENTRY_VALUE)));
    }
    return SPRAT_OK;
}

static status read_input(scope *s, span name, span type) {
    graph *g = s->level->b.graph;
    value *v = span_get(&s->values, name);
    if (v && v->constant) { /* old files list their weights among the inputs */
        return SPRAT_OK;
    }
    fact f;
    TRY(read_type(s->r, type, g->dims, &f));
    if (!fact_is_present(&f)) {
        return fail(SPRAT_ERROR_MODEL, "it has no type");
    }
    const char *string = span_copy(&s->r->arena, name);
    TRY(string ? graph_add_input(g, string, &f, &v) : fail_memory());
    return scope_define(s, name, v);
}

static status read_output(scope *s, span name, span type) {
    graph *g = s->level->b.graph;
    value *v = NULL;
    TRY(scope_find(s, name, &v));
    const char *string = span_copy(&s->r->arena, name);
    fact *declared = arena_new(&g->arena, fact, 1);
    if (!string || !declared) {
        return fail_memory();
    }
    /* The declaration is only a hint, so a bad one is dropped. */
    status read = read_type(s->r, type, g->dims, declared);
    if (read == SPRAT_ERROR_MEMORY) {
        return read;
    }
    bool usable = read == SPRAT_OK && declared->type == v->fact.type;
    return graph_add_output(g, string, v, usable ? declared : NULL);
}

static status read_ports(scope *s, span graph_message, int field_number) {
    const char *kind = field_number == GRAPH_INPUT ? "input" : "output";
    for (span message; wire_next(&graph_message, field_number, &message);) {
        span name = wire_bytes(message, VALUE_NAME);
        span type = wire_bytes(message, VALUE_TYPE);
        if (name.size == 0) {
            return fail(SPRAT_ERROR_MODEL, "an %s has no name", kind);
        }
        status read =
            field_number == GRAPH_INPUT ? read_input(s, name, type) : read_output(s, name, type);
        if (read != SPRAT_OK) {
            return fail_within(read, "%s '%.*s'", kind, SPAN_TEXT(name));
        }
    }
    return SPRAT_OK;
}

static status check_file(span model, bool *scattered) {
    if (model.size == 0) {
        return fail(SPRAT_ERROR_MODEL, "not an ONNX model: it is empty");
    }
    span pointer = span_of("version https://git-lfs");
    if (model.size > pointer.size && memcmp(model.data, pointer.data, pointer.size) == 0) {
        return fail(SPRAT_ERROR_MODEL, "not an ONNX model: it is a Git LFS pointer to one");
    }
    /* A graph, a node and an attribute for each level, and the types at the bottom. */
    int deepest = 3 * (int)limit_of(SPRAT_LIMIT_NESTING) + 16;
    status checked = wire_check(model, &onnx_model_schema, deepest, scattered);
    if (checked == SPRAT_OK && !wire_bytes(model, MODEL_GRAPH).data) {
        checked = fail(SPRAT_ERROR_MODEL, "it has no graph");
    }
    return checked == SPRAT_ERROR_MODEL ? fail_within(checked, "not a valid ONNX model") : checked;
}

static status read_model(scope *s, span model) {
    reader *r = s->r;
    span graph_message = wire_bytes(model, MODEL_GRAPH);
    TRY(read_opsets(r, model, MODEL_OPSET, &r->opsets));
    int64_t ir_version = wire_integer(model, MODEL_IR_VERSION, 0);
    if (r->opsets.count == 0 && (ir_version == 1 || ir_version == 2)) { /* they had no opsets */
        static const int first = 1;
        TRY(span_put(&r->opsets, span_of(""), (void *)&first));
    }
    TRY(read_functions(r, model));
    TRY(survey_operators(r, graph_message));
    TRY(read_properties(r, model, graph_message, s->level->b.graph));
    TRY(scope_read_initializers(s, graph_message));
    TRY(read_ports(s, graph_message, GRAPH_INPUT));
    TRY(import_nodes(s, graph_message, GRAPH_NODE));
    TRY(read_ports(s, graph_message, GRAPH_OUTPUT));
    return digest_model(r, model, &s->level->b.graph->fingerprint.whole);
}

static status read_checked(const onnx_source *source, span model, graph **result) {
    level top = {0};
    TRY(graph_create(NULL, &top.b.graph));

    reader r = {.source = source,
                .allowance = allowance_for(source->file ? source->file->size : model.size)};
    scope s = {.r = &r, .level = &top, .public_names = true};
    status read = read_model(&s, model);
    map_free(&s.values);
    forget_tensors(&r);
    forget_files(&r);
    forget_functions(&r);
    map_free(&r.operators);
    map_free(&r.opsets);
    text_free(&r.key);
    arena_free(&r.arena);
    if (read != SPRAT_OK) {
        graph_free(top.b.graph);
        return read;
    }
    *result = top.b.graph;
    return SPRAT_OK;
}

status onnx_read(const onnx_source *source, graph **result) {
    span model = {source->bytes, source->size};
    bool scattered = false;
    *result = NULL;
    TRY(check_file(model, &scattered));
    if (!scattered) {
        return read_checked(source, model, result);
    }
    text merged = {0};
    wire_merge(model, &onnx_model_schema, &merged);
    model = (span){(const uint8_t *)merged.data, merged.size};
    status read = merged.failed ? fail_memory() : read_checked(source, model, result);
    text_free(&merged);
    return read;
}
