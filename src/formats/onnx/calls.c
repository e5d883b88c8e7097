/* Calls of a model's own functions, which are expanded in place, and of custom operators. */
#include "formats/onnx/reader.h"
#include "ops/control/custom.h"

static status expand(onnx_node *n, const function *f, scope *s) {
    TRY(reader_spend(s->r, f->message.size));
    size_t inputs = wire_count(f->message, FUNCTION_INPUT);
    if ((size_t)n->input_count > inputs) {
        return fail(SPRAT_ERROR_MODEL, "the function takes at most %zu inputs, but is given %d",
                    inputs, n->input_count);
    }
    int index = 0;
    for (span rest = f->message, name; wire_next(&rest, FUNCTION_INPUT, &name); index++) {
        TRY(scope_define(s, name, index < n->input_count ? n->in[index] : NULL));
    }
    TRY(import_nodes(s, f->message, FUNCTION_NODE));
    index = 0;
    for (span rest = f->message, name; wire_next(&rest, FUNCTION_OUTPUT, &name); index++) {
        if (onnx_wants(n, index)) {
            TRY(scope_find(s, name, &n->out[index]));
        }
    }
    return SPRAT_OK;
}

void import_function_call(onnx_node *n) {
    const function *f = n->source->meaning->function;
    const scope *caller = n->source->scope;
    for (const onnx_node_source *call = caller->call; call; call = call->scope->call) {
        if (call->meaning->function == f) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "the function calls itself");
            return;
        }
    }
    scope s = {.r = caller->r, .level = caller->level, .call = n->source};
    builder_check(n->b, expand(n, f, &s));
    map_free(&s.values);
}

static value *import_attribute(onnx_node *n, const attribute *a, const char **name) {
    *name = span_copy(&n->source->scope->r->arena, a->name);
    if (!*name || strlen(*name) != a->name.size) {
        return builder_fail(n->b, *name ? SPRAT_ERROR_MODEL : SPRAT_ERROR_MEMORY,
                            "cannot read the name of attribute '%.*s'", SPAN_TEXT(a->name));
    }
    return onnx_constant(n, *name);
}

void import_custom_call(onnx_node *n) {
    size_t count = n->source->attribute_count;
    const char **names = onnx_new(n, const char *, count);
    value **values = onnx_new(n, value *, count);
    for (size_t i = 0; i < count && n->b->status == SPRAT_OK; i++) {
        values[i] = import_attribute(n, &n->source->attributes[i], &names[i]);
    }
    custom_spec spec = {.custom = n->source->meaning->custom,
                        .inputs = n->in,
                        .input_count = n->input_count,
                        .attribute_names = names,
                        .attribute_values = values,
                        .attribute_count = (int)count,
                        .output_count = n->output_count};
    emit_custom(n->b, &spec, n->out);
}
