/* Which operator a node means: the caller's, one of the model's functions, or a built-in one. */
#include <limits.h>

#include "formats/onnx/reader.h"

enum { MOST_REPORTED = 100 };

static span domain_of(span message, int field_number) {
    span domain = wire_bytes(message, field_number);
    return span_is(domain, "ai.onnx") ? span_of("") : domain;
}

status read_opsets(reader *r, span message, int field_number, map *opsets) {
    for (span opset; wire_next(&message, field_number, &opset);) {
        int *version = arena_new(&r->arena, int, 1);
        if (!version) {
            return fail_memory();
        }
        *version = (int)clamp_i64(wire_integer(opset, OPSET_VERSION, 0), 0, INT_MAX);
        const int *earlier = span_get(opsets, domain_of(opset, OPSET_DOMAIN));
        if (!earlier || *earlier < *version) { /* the highest counts */
            TRY(span_put(opsets, domain_of(opset, OPSET_DOMAIN), version));
        }
    }
    return SPRAT_OK;
}

typedef struct identity {
    span domain, name, overload;
} identity;

/* Valid until the next call. NULL data if memory ran out. */
static span operator_key(reader *r, const identity *id, int opset) {
    const span parts[] = {id->domain, id->name, id->overload};
    r->key.size = 0;
    text_append(&r->key, (const char *)&opset, sizeof opset);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        text_append(&r->key, (const char *)&parts[i].size, sizeof parts[i].size);
        if (parts[i].size > 0) {
            text_append(&r->key, (const char *)parts[i].data, parts[i].size);
        }
    }
    return r->key.failed ? (span){0} : (span){(const uint8_t *)r->key.data, r->key.size};
}

static status remember(reader *r, map *m, span key, void *item) {
    const void *lasting = key.data && item ? arena_copy(&r->arena, key.data, key.size) : NULL;
    return lasting ? map_put(m, lasting, key.size, item) : fail_memory();
}

static status read_function(reader *r, span message) {
    identity id = {.domain = domain_of(message, FUNCTION_DOMAIN),
                   .name = wire_bytes(message, FUNCTION_NAME),
                   .overload = wire_bytes(message, FUNCTION_OVERLOAD)};
    span key = operator_key(r, &id, 0);
    if (span_get(&r->functions, key)) {
        return fail(SPRAT_ERROR_MODEL, "function '%.*s' is defined twice", SPAN_TEXT(id.name));
    }
    function *f = arena_new(&r->arena, function, 1);
    TRY(remember(r, &r->functions, key, f));
    f->message = message;
    TRY(read_opsets(r, message, FUNCTION_OPSET, &f->opsets));
    for (span fallback; wire_next(&message, FUNCTION_DEFAULT, &fallback);) {
        span *lasting = arena_copy(&r->arena, &fallback, sizeof fallback);
        if (!lasting) {
            return fail_memory();
        }
        TRY(span_put(&f->defaults, wire_bytes(fallback, ATTRIBUTE_NAME), lasting));
    }
    return SPRAT_OK;
}

status read_functions(reader *r, span model) {
    for (span message; wire_next(&model, MODEL_FUNCTION, &message);) {
        TRY(read_function(r, message));
    }
    return SPRAT_OK;
}

void forget_functions(reader *r) {
    for (size_t i = 0; i < r->functions.capacity; i++) {
        if (r->functions.entries[i].key) {
            function *f = r->functions.entries[i].value;
            map_free(&f->opsets);
            map_free(&f->defaults);
        }
    }
    map_free(&r->functions);
}

static const sprat_custom_op *find_custom(const onnx_source *source, const identity *id) {
    for (size_t i = 0; i < source->custom_op_count; i++) {
        const sprat_custom_op *custom = &source->custom_ops[i];
        bool own = !custom->domain || strcmp(custom->domain, "ai.onnx") == 0;
        if (span_is(id->name, custom->name) && span_is(id->domain, own ? "" : custom->domain)) {
            return custom;
        }
    }
    return NULL;
}

/* Of the rows with this name, the newest that the opset reaches. */
static const onnx_op *find_row(const identity *id, int opset) {
    const onnx_op *best = NULL;
    for (const onnx_op_table *const *table = onnx_op_tables; *table; table++) {
        if (!span_is(id->domain, (*table)->domain)) {
            continue;
        }
        for (const onnx_op *row = (*table)->ops; row->name; row++) {
            if (row->since <= opset && span_is(id->name, row->name) &&
                (!best || row->since > best->since)) {
                best = row;
            }
        }
    }
    return best;
}

value *onnx_apply_fused(onnx_node *n, const char *op_type, const char *prefix, value *x) {
    const onnx_op *row =
        find_row(&(identity){.domain = span_of(""), .name = span_of(op_type)}, INT_MAX);
    value *in[ONNX_PADDED_PORTS] = {x}, *out[ONNX_PADDED_PORTS] = {0};
    row->import(&(onnx_node){.b = n->b,
                             .op_type = op_type,
                             .opset = INT_MAX,
                             .variant = row->variant,
                             .in = in,
                             .out = out,
                             .input_count = 1,
                             .output_count = 1,
                             .attribute_prefix = prefix,
                             .source = n->source});
    return out[0];
}

static identity identify(span node_message) {
    return (identity){.domain = domain_of(node_message, NODE_DOMAIN),
                      .name = wire_bytes(node_message, NODE_OP_TYPE),
                      .overload = wire_bytes(node_message, NODE_OVERLOAD)};
}

status find_meaning(reader *r, const function *within, span node_message, meaning **result) {
    identity id = identify(node_message);
    const int *version = within ? span_get(&within->opsets, id.domain) : NULL;
    version = version ? version : span_get(&r->opsets, id.domain);
    if (!version && id.domain.size == 0) {
        return fail(SPRAT_ERROR_MODEL, "the model does not say which opset of ONNX it uses");
    }
    int opset = version ? *version : 1;
    span key = operator_key(r, &id, opset);
    *result = span_get(&r->operators, key);
    if (*result) {
        return SPRAT_OK;
    }
    meaning *m = arena_new(&r->arena, meaning, 1);
    TRY(remember(r, &r->operators, key, m));
    m->opset = opset;
    m->name = span_copy(&r->arena, id.name);
    m->custom = find_custom(r->source, &id);
    m->function = m->custom ? NULL : span_get(&r->functions, operator_key(r, &id, 0));
    m->row = m->custom || m->function ? NULL : find_row(&id, opset);
    *result = m;
    return m->name && !r->key.failed ? SPRAT_OK : fail_memory();
}

typedef struct operator_check {
    reader *r;
    LIST(function *) pending;
    text missing;
    size_t missing_count;
} operator_check;

static void report(operator_check *s, span node_message, const meaning *m) {
    if (++s->missing_count > MOST_REPORTED) {
        return;
    }
    identity id = identify(node_message);
    text_format(&s->missing, "%s%.*s%s%.*s", s->missing_count > 1 ? ", " : "", SPAN_TEXT(id.domain),
                id.domain.size ? "." : "", SPAN_TEXT(id.name));
    if (find_row(&id, INT_MAX)) {
        text_format(&s->missing, " (at opset %d)", m->opset);
    }
}

static status survey_nodes(operator_check *s, const function *within, span message,
                           int field_number);

static status survey_attributes(operator_check *s, const function *within, span message,
                                int field_number) {
    for (span item; wire_next(&message, field_number, &item);) {
        TRY(survey_nodes(s, within, wire_bytes(item, ATTRIBUTE_GRAPH), GRAPH_NODE));
    }
    return SPRAT_OK;
}

static status survey_nodes(operator_check *s, const function *within, span message,
                           int field_number) {
    for (span node_message; wire_next(&message, field_number, &node_message);) {
        meaning *m = NULL;
        TRY(find_meaning(s->r, within, node_message, &m));
        if (m->function && !m->function->surveyed) {
            m->function->surveyed = true;
            TRY(list_push(&s->pending, m->function));
        } else if (!m->function && !m->custom && !m->row && !m->reported) {
            m->reported = true;
            report(s, node_message, m);
        }
        TRY(survey_attributes(s, within, node_message, NODE_ATTRIBUTE));
    }
    return SPRAT_OK;
}

static status survey_all(operator_check *s, span graph_message) {
    TRY(survey_nodes(s, NULL, graph_message, GRAPH_NODE));
    for (size_t i = 0; i < s->pending.count; i++) {
        const function *f = s->pending.items[i];
        TRY(survey_nodes(s, f, f->message, FUNCTION_NODE));
        TRY(survey_attributes(s, f, f->message, FUNCTION_DEFAULT));
    }
    if (s->missing_count > MOST_REPORTED) {
        text_format(&s->missing, " and %zu more", s->missing_count - MOST_REPORTED);
    }
    if (s->missing_count > 0) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "unsupported operator%s: %s",
                    s->missing_count > 1 ? "s" : "", text_string(&s->missing));
    }
    return SPRAT_OK;
}

status survey_operators(reader *r, span graph_message) {
    operator_check s = {.r = r};
    status result = survey_all(&s, graph_message);
    mem_free((void *)s.pending.items);
    text_free(&s.missing);
    return result;
}
