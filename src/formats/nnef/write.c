/* A graph as a whole: its ports, and its files. */
#include <inttypes.h>
#include <string.h>

#include "formats/nnef/writer.h"
#include "graph/pulse_ports.h"

static const char *port_identifier(writer *w, const port *p) {
    const char *identifier = new_identifier(w, p->name);
    note_name(&w->tensor_names, identifier, p->name);
    return identifier;
}

static void note_declared(writer *w, const char *identifier, const port *output) {
    const fact *declared = output->declared;
    if (!declared || declared->rank == RANK_UNKNOWN || fact_is_fixed(&output->value->fact)) {
        return;
    }
    text *out = &w->shapes;
    text_format(out, "%s\n    (\"%s\", [", out->size ? "," : "", identifier);
    for (int axis = 0; axis < declared->rank; axis++) {
        dim size = declared->shape[axis];
        text_format(out, "%s", axis ? ", " : "");
        if (dim_is_fixed(size)) {
            text_format(out, "%" PRId64, size.value);
        } else {
            print_string(out, dim_name(size) ? dim_name(size) : "");
        }
    }
    text_format(out, "])");
}

/* Ports choose their identifiers first, so that other engines know them by their own names. */
static void name_ports(writer *w, const graph *g, const char **outputs, text *head) {
    text_format(head, "graph network(");
    for (size_t i = 0, count = 0; i < g->inputs.count; i++) {
        const port *p = &g->inputs.items[i];
        if (!is_implied_input(p)) {
            w->identifiers[p->value->id] = port_identifier(w, p);
            text_format(head, "%s%s", count++ ? ", " : "", w->identifiers[p->value->id]);
        }
    }
    text_format(head, ") -> (");
    for (size_t i = 0; i < g->outputs.count; i++) {
        const port *p = &g->outputs.items[i];
        outputs[i] = port_identifier(w, p);
        note_declared(w, outputs[i], p);
        text_format(head, "%s%s", i ? ", " : "", outputs[i]);
        /* A size may have to be cast on its way out. */
        if (p->value->producer && !p->value->fact.items && !w->identifiers[p->value->id]) {
            w->identifiers[p->value->id] = outputs[i];
        }
    }
    text_format(head, ")\n{\n");
}

static const char *graph_text(writer *w, const graph *g) {
    const char **outputs = (const char **)arena_new(&w->arena, char *, g->outputs.count);
    w->identifiers = (const char **)arena_new(&w->arena, char *, g->value_count);
    if (!outputs || !w->identifiers) {
        writer_check(w, fail_memory());
        return "";
    }
    text out = {0};
    w->out = &out;
    name_ports(w, g, outputs, &out);
    for (size_t i = 0; i < g->inputs.count; i++) {
        const value *input = g->inputs.items[i].value;
        if (w->identifiers[input->id]) {
            write_input(w, w->identifiers[input->id], &input->fact);
        }
    }
    tract_note_inputs(w, g);
    write_nodes(w, g);
    for (size_t i = 0; i < g->outputs.count; i++) {
        const char *operand = plain_operand_text(w, g->outputs.items[i].value);
        if (operand != outputs[i]) {
            write_assignment(w, outputs[i], writer_format(w, "copy(%s)", operand));
        }
    }
    text_format(&out, "}\n");
    w->out = NULL;
    return writer_keep(w, &out);
}

/* tract reads from here how a pulsed graph streams. */
static void define_pulse_properties(writer *w, const graph *g) {
    static const char *const keys[] = {PULSE_DELAYS, PULSE_INPUT_AXES, PULSE_OUTPUT_AXES};
    text pairs = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *numbers = graph_property(g, keys[i]);
        if (numbers && numbers[strspn(numbers, "-0123456789,")] == '\0') {
            text_format(&pairs, "%s(\"%s\", tract_core_cast([%s], to = \"i64\"))",
                        pairs.size ? ",\n        " : "", keys[i], numbers);
        }
    }
    const char *listed = writer_keep(w, &pairs);
    if (listed[0]) {
        define_fragment(w,
                        writer_format(w,
                                      "tract_core_properties() -> (properties: (string, "
                                      "tensor<scalar>)[])\n{\n    properties = [\n        %s];\n}",
                                      listed));
    }
}

static const char *document_text(writer *w, const graph *g) {
    static const char *const extensions[] = {
        "KHR_enable_fragment_definitions, KHR_enable_operator_expressions",
        "tract_registry tract_core",
        "tract_registry tract_pulse",
        "tract_registry tract_onnx",
        "tract_registry tract_transformers",
    };
    define_pulse_properties(w, g);
    const char *main_graph = graph_text(w, g);
    text out = {0};
    text_format(&out, "version 1.0;\n");
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (w->extensions & 1U << i) {
            text_format(&out, "extension %s;\n", extensions[i]);
        }
    }
    if (w->extensions & USES_SPRAT) {
        text_format(&out, "extension sprat_core %d;\n", NNEF_EXTENSION_VERSION);
    }
    text_format(&out, "%s\n%s%s", writer_keep(w, &w->symbols), writer_keep(w, &w->fragments),
                main_graph);
    return writer_keep(w, &out);
}

static void print_table(writer *w, text *out, const char *key, text *pairs) {
    const char *listed = writer_keep(w, pairs);
    text_format(out, "%s = [%s%s];\n", key, listed, listed[0] ? "\n" : "");
}

static const char *names_text(writer *w, const graph *g) {
    text properties = {0};
    for (size_t i = 0; i < g->properties.count; i++) {
        text_format(&properties, "%s\n    (", i ? "," : "");
        print_string(&properties, g->properties.items[i].key);
        text_format(&properties, ", ");
        print_string(&properties, g->properties.items[i].value);
        text_format(&properties, ")");
    }
    text out = {0};
    text_format(&out, "version = %d;\n", NNEF_EXTENSION_VERSION);
    print_saved_digests(w, g->fingerprint, &out);
    print_table(w, &out, "properties", &properties);
    print_table(w, &out, "symbols", &w->symbol_names);
    print_table(w, &out, "shapes", &w->shapes);
    print_table(w, &out, "tensors", &w->tensor_names);
    print_table(w, &out, "nodes", &w->node_names);
    return writer_keep(w, &out);
}

status nnef_write(const graph *g, const char *path) {
    writer w = {0};
    writer_check(&w, list_push(&w.files, (file_content){.name = NNEF_GRAPH_FILE}));
    writer_check(&w, list_push(&w.files, (file_content){.name = NNEF_NAMES_FILE}));
    const char *document = document_text(&w, g);
    if (w.status == SPRAT_OK) {
        w.files.items[0].head = (sprat_string){document, strlen(document)};
    }
    const char *names = names_text(&w, g);
    if (w.status == SPRAT_OK) {
        w.files.items[1].head = (sprat_string){names, strlen(names)};
        w.status = package_write(path, w.files.items, w.files.count);
    }
    for (size_t i = 0; i < w.items.count; i++) {
        tensor_release(w.items.items[i]);
    }
    mem_free((void *)w.items.items);
    mem_free(w.files.items);
    map_free(&w.opaque_sizes);
    map_free(&w.taken);
    map_free(&w.labels);
    map_free(&w.definitions);
    map_free(&w.symbol_identifiers);
    arena_free(&w.arena);
    return w.status;
}
