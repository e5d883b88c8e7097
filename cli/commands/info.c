#include "dot.h"
#include "json.h"
#include "output.h"
#include "session.h"

#include <stdlib.h>
#include <string.h>

static const char *const stages[] = {"source", "simplified", "lowered", NULL};

static json_t *amount_to_json(sprat_amount amount) {
    return amount.value >= 0 ? json_integer(amount.value) : text_to_json(amount.formula);
}

static json_t *cost_to_json(const sprat_cost *cost) {
    return json_pack("{so so so}", "multiply_adds", amount_to_json(cost->multiply_adds),
                     "parameter_bytes", amount_to_json(cost->parameter_bytes), "buffer_bytes",
                     amount_to_json(cost->buffer_bytes));
}

typedef const sprat_port *port_getter(const sprat_model *model, size_t index);

static json_t *ports_to_json(const sprat_model *model, port_getter *get) {
    json_t *ports = json_array();
    const sprat_port *port;
    for (size_t i = 0; (port = get(model, i)); i++) {
        json_t *shape = port->rank < 0 ? json_null() : json_array();
        for (int32_t axis = 0; axis < port->rank; axis++) {
            const char *symbol = port->symbols ? port->symbols[axis] : NULL;
            json_array_append_new(shape, amount_to_json((sprat_amount){port->shape[axis], symbol}));
        }
        json_array_append_new(ports, json_pack("{so ss so}", "name", text_to_json(port->name),
                                               "dtype", dtype_text(port->dtype), "shape", shape));
    }
    return ports;
}

static json_t *edges_to_json(const sprat_edge *edges, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_pack("{sI so so sb}", "id", (json_int_t)edges[i].id,
                                              "name", text_to_json(edges[i].name), "type",
                                              text_to_json(edges[i].type), "constant",
                                              edges[i].constant));
    }
    return list;
}

static json_t *nodes_to_json(const sprat_description *graph) {
    json_t *list = json_array();
    for (size_t i = 0; i < graph->node_count; i++) {
        const sprat_node *node = &graph->nodes[i];
        json_array_append_new(
            list, json_pack("{so so so so so so}", "name", text_to_json(node->name), "op",
                            text_to_json(node->op), "attributes", text_to_json(node->attributes),
                            "inputs", edges_to_json(node->inputs, node->input_count), "outputs",
                            edges_to_json(node->outputs, node->output_count), "cost",
                            cost_to_json(&node->cost)));
    }
    return list;
}

static json_t *count_ops(const sprat_description *graph) {
    json_t *counts = json_object();
    for (size_t i = 0; i < graph->node_count; i++) {
        const char *op = shown(graph->nodes[i].op);
        json_int_t before = json_integer_value(json_object_get(counts, op));
        json_object_set_new(counts, op, json_integer(before + 1));
    }
    return counts;
}

static void print_as_json(const sprat_model *model, const sprat_description *graph, size_t stage) {
    json_t *metadata = json_object();
    const char *key;
    const char *value;
    for (size_t i = 0; sprat_model_metadata(model, i, &key, &value); i++) {
        json_object_set_new(metadata, shown(key), text_to_json(value));
    }
    print_json(json_pack(
        "{so so so ss ss so so so*}", "inputs", ports_to_json(model, sprat_model_input), "outputs",
        ports_to_json(model, sprat_model_output), "metadata", metadata, "precision",
        precision_text(model), "stage", stages[stage], "cost", cost_to_json(&graph->cost), "ops",
        count_ops(graph), "nodes", option_given("nodes") ? nodes_to_json(graph) : NULL));
}

static void print_ports(const char *title, const sprat_model *model, port_getter *get) {
    const sprat_port *port;
    for (size_t i = 0; (port = get(model, i)); i++) {
        printf("%-14s %s: %s\n", i == 0 ? title : "", shown(port->name), shown(port_type(port)));
    }
}

static void print_amount(const char *title, sprat_amount amount, const char *unit) {
    printf("%-14s %s\n", title,
           amount.value >= 0 ? quantity_text((double)amount.value, unit) : shown(amount.formula));
}

static void print_edges(const sprat_edge *edges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *text = edges[i].id < 0     ? "-"
                           : edges[i].constant ? edges[i].type
                                               : format_text("%%%lld", (long long)edges[i].id);
        printf("%s%s", i ? ", " : "", shown(text));
    }
}

static void print_node(const sprat_node *node) {
    print_edges(node->outputs, node->output_count);
    printf(" = %s(", shown(node->op));
    print_edges(node->inputs, node->input_count);
    printf("%s%s)", *node->attributes ? "; " : "", shown(node->attributes));
    for (size_t i = 0; i < node->output_count && node->outputs[i].type; i++) {
        printf("%s%s", i ? ", " : " -> ", shown(node->outputs[i].type));
    }
    printf("  # %s\n", shown(node->name ? node->name : ""));
}

static void print_graph(const sprat_model *model, const sprat_description *graph) {
    putchar('\n');
    for (size_t i = 0; i < sprat_model_input_count(model); i++) {
        print_edges(&graph->inputs[i], 1);
        printf(" = input %s\n", shown(sprat_model_input(model, i)->name));
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        print_node(&graph->nodes[i]);
    }
    for (size_t i = 0; i < sprat_model_output_count(model); i++) {
        printf("output %s = ", shown(sprat_model_output(model, i)->name));
        print_edges(&graph->outputs[i], 1);
        putchar('\n');
    }
}

static void print_summary(const sprat_model *model, const sprat_description *graph, size_t stage) {
    enum { LONGEST_VALUE = 80 };
    print_ports("inputs", model, sprat_model_input);
    print_ports("outputs", model, sprat_model_output);
    const char *key;
    const char *value;
    for (size_t i = 0; sprat_model_metadata(model, i, &key, &value); i++) {
        size_t length = strnlen(value, LONGEST_VALUE);
        printf("%-14s %s: %s%s\n", i == 0 ? "metadata" : "", shown(key), shown_bytes(value, length),
               value[length] ? "..." : "");
    }
    printf("%-14s %s\n", "precision", precision_text(model));
    print_amount("multiply-adds", graph->cost.multiply_adds, "");
    print_amount("parameters", graph->cost.parameter_bytes, "B");
    print_amount("buffers", graph->cost.buffer_bytes, "B");
    printf("%-14s %zu (%s)\n", "nodes", graph->node_count, stages[stage]);
    json_t *counts = count_ops(graph);
    json_t *count;
    json_object_foreach(counts, key, count) {
        printf("%-14s %lld %s\n", "", (long long)json_integer_value(count), key);
    }
    json_decref(counts);
    if (option_given("nodes")) {
        print_graph(model, graph);
    }
}

static int info(void) {
    if (operands().count > 1) {
        die_of_usage("info takes one model, so '%s' is one too many", operands().items[1]);
    }
    size_t stage = option_choice("stage", stages, SPRAT_STAGE_LOWERED);
    sprat_model *model = load_model(false);
    sprat_description *graph;
    check(sprat_model_describe(model, (sprat_stage)stage, &graph));
    const char *dot = option_text("dot");
    if (dot) {
        write_dot(dot, model, graph);
    }
    if (!dot || strcmp(dot, "-") != 0) {
        (option_given("json") ? print_as_json : print_summary)(model, graph, stage);
    }
    sprat_description_free(graph);
    sprat_model_free(model);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "The graph",
    (const option_spec[]){
        {"stage", 0, "NAME", "source (as read), simplified, or lowered (the default)"},
        {"nodes", 0, NULL, "list every node"},
        {"dot", 0, "FILE", "write a Graphviz picture; - for standard output"},
        {"select", 0, "NAME", "keep only what this tensor needs; may be repeated"},
        {0},
    },
};

const command info_command = {
    .name = "info",
    .summary = "show a model's inputs, outputs, cost and graph",
    .operands = "MODEL",
    .details = "Shows a model's inputs, outputs and cost. A cost that depends on symbolic sizes is "
               "a formula.",
    .examples = "  sprat info model.onnx --shape batch=1\n"
                "  sprat info model.onnx --stage source --dot - | dot -Tsvg -o model.svg",
    .groups = {&options, &model_options},
    .run = info,
};
