/* Writing nodes, each in the most widely known form that says exactly the same. */
#include <stdarg.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"

static bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

void write_assignment(writer *w, const char *target, const char *source) {
    bool composed = starts_with(source, COMPOSED_PREFIX);
    w->extensions |= starts_with(source, "tract_") ? USES_TRACT_CORE : 0;
    w->extensions |= starts_with(source, "tract_pulse_") ? USES_TRACT_PULSE : 0;
    w->extensions |= starts_with(source, "tract_onnx_") ? USES_TRACT_ONNX : 0;
    w->extensions |= starts_with(source, "tract_transformers_") ? USES_TRACT_TRANSFORMERS : 0;
    w->extensions |= starts_with(source, GENERIC_PREFIX) && !composed ? USES_SPRAT : 0;
    text_format(w->out, "    %s = %s;\n", target, source);
}

const char *operand_text(writer *w, const value *v) {
    if (v->constant && !w->identifiers[v->id]) {
        w->identifiers[v->id] = write_constant(w, v->constant, v->name);
    }
    return w->identifiers[v->id] ? w->identifiers[v->id] : "";
}

static const char *cast_text(writer *w, const value *v, const char *type) {
    const char *source =
        writer_format(w, "tract_core_cast(%s, to = '%s')", operand_text(w, v), type);
    const char *identifier = new_identifier(w, NULL);
    write_assignment(w, identifier, source);
    return identifier;
}

const char *plain_operand_text(writer *w, const value *v) {
    return is_tract_size(w, v) ? cast_text(w, v, "i64") : operand_text(w, v);
}

const char *node_input_text(writer *w, int input) {
    const node *n = w->node;
    const value *v = n->inputs[input];
    if (tract_needs_barrier(w, n, input)) {
        define_fragment(w, OPAQUE_COPY);
        return write_step(w, COMPOSED_PREFIX "copy(%s)", operand_text(w, v));
    }
    /* A result takes the type of the first input. */
    if (input == 0 && v->constant && is_tract_size(w, n->outputs[0])) {
        return cast_text(w, v, "tdim");
    }
    return tract_wants_size(w, n, input) ? operand_text(w, v) : plain_operand_text(w, v);
}

static const char *aligned_text(writer *w, int input, int rank) {
    static const int64_t leading[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    const value *v = w->node->inputs[input];
    const char *operand = node_input_text(w, input);
    if (v->fact.rank == 0 || v->fact.rank >= rank) {
        return operand;
    }
    return write_step(w, "unsqueeze(%s, axes = %s)", operand,
                      integers_text(w, leading, rank - v->fact.rank));
}

static const char *expand(writer *w, const char *format, va_list arguments) {
    text pattern = {0};
    text out = {0};
    text_format_list(&pattern, format, arguments);
    for (const char *c = writer_keep(w, &pattern); *c;) {
        size_t plain = strcspn(c, "$@");
        text_append(&out, c, plain);
        c += plain;
        if (*c) {
            int rank = *c == '@' ? w->node->outputs[0]->fact.rank : 0;
            text_format(&out, "%s", aligned_text(w, c[1] - '0', rank));
            c += 2;
        }
    }
    return writer_keep(w, &out);
}

static void note_node(writer *w, const char *identifier) {
    note_name(&w->node_names, identifier, w->node->name ? w->node->name : "");
}

const char *write_step(writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *source = expand(w, format, arguments);
    va_end(arguments);
    const char *identifier = new_identifier(w, NULL);
    note_node(w, identifier);
    write_assignment(w, identifier, source);
    return identifier;
}

bool write_node(writer *w, const char *format, ...) {
    const node *n = w->node;
    va_list arguments;
    va_start(arguments, format);
    const char *source = expand(w, format, arguments);
    va_end(arguments);
    text targets = {0};
    for (int i = 0; i < n->output_count; i++) {
        const value *v = n->outputs[i];
        if (!w->identifiers[v->id]) {
            const char *name = v->name && v->name[0] ? v->name : NULL;
            w->identifiers[v->id] = new_identifier(w, name);
            note_name(&w->tensor_names, w->identifiers[v->id], name ? name : w->identifiers[v->id]);
        }
        text_format(&targets, "%s%s", i ? ", " : "", w->identifiers[v->id]);
    }
    note_node(w, w->identifiers[n->outputs[0]->id]);
    const char *target = writer_keep(w, &targets);
    write_assignment(w, n->output_count > 1 ? writer_format(w, "(%s)", target) : target, source);
    return true;
}

void define_fragment(writer *w, const char *definition) {
    if (!map_get(&w->definitions, definition, strlen(definition))) {
        writer_check(w, map_put(&w->definitions, definition, strlen(definition), w));
        w->extensions |= USES_FRAGMENTS | (strstr(definition, "tract_") ? USES_TRACT_CORE : 0);
        text_format(&w->fragments, "fragment %s\n\n", definition);
    }
}

/* Whether NNEF, or else tract, has such a tensor. */
static bool is_expressible(const value *v) {
    if (!v) {
        return true;
    }
    bool expressible = v->fact.rank != RANK_UNKNOWN && tract_type_name(v->fact.type);
    for (int axis = 0; axis < v->fact.rank; axis++) {
        expressible = expressible && !dim_is(v->fact.shape[axis], 0);
    }
    return expressible;
}

static bool save_as_operation(writer *w, const node *n) {
    for (int i = 0; i < n->input_count + n->output_count; i++) {
        const value *v = i < n->input_count ? n->inputs[i] : n->outputs[i - n->input_count];
        bool is_empty_list = i > 0 && v && v->constant && v->constant->count == 0;
        if (!is_empty_list && !is_expressible(v)) {
            return false;
        }
    }
    if (!tract_loads(w, n)) {
        return false;
    }
    for (const operation *const *table = operation_tables; *table; table++) {
        for (const operation *row = *table; row->definition; row++) {
            if (row->op == n->op && row->save(w, n, row)) {
                /* The standard computes in one type. */
                dtype type = node_input_fact(n, 0)->type;
                w->extensions |= type != SPRAT_F32 && type != SPRAT_BOOL ? USES_TRACT_CORE : 0;
                return true;
            }
        }
    }
    return false;
}

/* A body's ranks may be less well known while it is read, so it holds only generic forms. */
void write_nodes(writer *w, const graph *g) {
    const node *outer = w->node;
    for (const node *n = g->first; n && w->status == SPRAT_OK; n = n->next) {
        w->node = n;
        if (g->depth > 0 || !save_as_operation(w, n)) {
            w->extensions |= USES_SPRAT;
            save_generic(w, n);
        }
    }
    w->node = outer;
}

static void write_ports(writer *w, const port *ports, size_t count, bool are_results, text *head) {
    for (size_t i = 0; i < count; i++) {
        const char *identifier = new_identifier(w, NULL);
        text_format(head, "%s%s: tensor<scalar>", i ? ", " : "", identifier);
        if (are_results) {
            write_assignment(w, identifier, operand_text(w, ports[i].value));
        } else {
            w->identifiers[ports[i].value->id] = identifier;
        }
    }
}

const char *write_body(writer *w, const graph *body) {
    const char **identifiers = (const char **)arena_new(&w->arena, char *, body->value_count);
    if (!writer_check(w, identifiers ? SPRAT_OK : fail_memory())) {
        return "";
    }
    text head = {0};
    text statements = {0};
    text *outer_text = w->out;
    const char **outer_identifiers = w->identifiers;
    w->out = &statements;
    w->identifiers = identifiers;

    const char *name = new_identifier(w, "body");
    text_format(&head, "%s(", name);
    write_ports(w, body->inputs.items, body->inputs.count, false, &head);
    text_format(&head, ") -> (");
    write_nodes(w, body);
    write_ports(w, body->outputs.items, body->outputs.count, true, &head);
    text_format(&head, ")\n{\n%s}", writer_keep(w, &statements));

    w->out = outer_text;
    w->identifiers = outer_identifiers;
    define_fragment(w, writer_keep(w, &head));
    return name;
}
