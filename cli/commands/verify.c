#include "json.h"
#include "media.h"
#include "npy.h"
#include "output.h"
#include "session.h"

#include <stdlib.h>
#include <string.h>

typedef struct verification {
    sprat_model *model;
    sprat_model *plain; /* NULL when comparing with saved tensors */
    sprat_tensor *inputs;
    sprat_description *source;
    double tolerance;
} verification;

typedef struct comparison {
    const char *name, *actual_type, *expected_type;
    double error;
} comparison;

/* The node of the source graph where a difference first shows, and its output that shows it. */
typedef struct culprit {
    const sprat_node *node;
    const char *tensor;
} culprit;

static bool differs(const verification *job, double error) {
    return !(error <= job->tolerance);
}

static tensor_list compute(sprat_model *model, const sprat_tensor *inputs, const char *const *names,
                           size_t count) {
    sprat_model *selection;
    check(sprat_model_select(model, names, count, &selection));
    tensor_list results = run_once(selection, inputs);
    for (size_t i = 0; i < count; i++) {
        results.items[i].name = names[i];
    }
    sprat_model_free(selection);
    return results;
}

static tensor_list read_expected(const sprat_model *model, const char *path) {
    file_contents file = read_file(path);
    tensor_list expected = {0};
    if (is_npz(file)) {
        expected = read_npz(file);
    } else if (sprat_model_output_count(model) == 1) {
        append_tensor(&expected, sprat_model_output(model, 0)->name, read_npy(file));
    } else {
        die_of_usage("the model has several outputs, so --expect takes a .npz file");
    }
    if (expected.count == 0) {
        die("%s holds nothing to compare with", path);
    }
    return expected;
}

static tensor_list compute_expected_names(const verification *job, tensor_list expected) {
    const char **names = (const char **)allocate(expected.count, sizeof *names);
    for (size_t i = 0; i < expected.count; i++) {
        names[i] = expected.items[i].name;
    }
    tensor_list actual = compute(job->model, job->inputs, names, expected.count);
    for (size_t i = 0; i < expected.count; i++) {
        name_opaque_type(&expected.items[i], actual.items[i].tensor.dtype);
    }
    return actual;
}

static comparison *compare_all(const verification *job, size_t *count) {
    tensor_list expected = job->plain ? run_once(job->plain, job->inputs)
                                      : read_expected(job->model, option_text("expect"));
    tensor_list actual =
        job->plain ? run_once(job->model, job->inputs) : compute_expected_names(job, expected);
    comparison *results = allocate(actual.count, sizeof *results);
    for (size_t i = 0; i < actual.count; i++) {
        const sprat_tensor *ours = &actual.items[i].tensor;
        const sprat_tensor *theirs = &expected.items[i].tensor;
        results[i] = (comparison){.name = actual.items[i].name,
                                  .actual_type = tensor_type(ours),
                                  .expected_type = tensor_type(theirs),
                                  .error = sprat_tensor_error(ours, theirs)};
    }
    free_outputs(actual);
    free_outputs(job->plain ? expected : (tensor_list){0});
    *count = actual.count;
    return results;
}

/* Of the tensors compared, the one that differs and is computed first. */
static culprit earliest_difference(const verification *job, const comparison *results,
                                   size_t count) {
    json_t *wrong = json_object();
    for (size_t i = 0; i < count; i++) {
        if (differs(job, results[i].error)) {
            json_object_set_new_nocheck(wrong, results[i].name, json_true());
        }
    }
    culprit found = {0};
    for (size_t n = 0; n < job->source->node_count && !found.node; n++) {
        const sprat_node *node = &job->source->nodes[n];
        for (size_t i = 0; i < node->output_count && !found.node; i++) {
            if (node->outputs[i].name && json_object_get(wrong, node->outputs[i].name)) {
                found = (culprit){node, node->outputs[i].name};
            }
        }
    }
    json_decref(wrong);
    return found;
}

/* For each node, whether `last` depends on it or is it. */
static bool *find_ancestors(const sprat_description *graph, const sprat_node *last) {
    bool *ancestors = allocate(graph->node_count, sizeof *ancestors);
    json_t *needed = json_object();
    for (size_t n = (size_t)(last - graph->nodes) + 1; n-- > 0;) {
        const sprat_node *node = &graph->nodes[n];
        ancestors[n] = node == last;
        for (size_t i = 0; i < node->output_count; i++) {
            const int64_t *id = &node->outputs[i].id;
            ancestors[n] |= *id >= 0 && json_object_getn(needed, (const char *)id, sizeof *id);
        }
        for (size_t i = 0; ancestors[n] && i < node->input_count; i++) {
            const int64_t *id = &node->inputs[i].id;
            json_object_setn_new_nocheck(needed, (const char *)id, sizeof *id, json_true());
        }
    }
    json_decref(needed);
    return ancestors;
}

/* The name of an output of the node that the two models disagree on, or NULL. */
static const char *differing_output(const verification *job, const sprat_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const char *name = node->outputs[i].name;
        if (!name) {
            continue;
        }
        progress("comparing %s", name);
        tensor_list actual = compute(job->model, job->inputs, &name, 1);
        tensor_list expected = compute(job->plain, job->inputs, &name, 1);
        double error = sprat_tensor_error(&actual.items[0].tensor, &expected.items[0].tensor);
        free_outputs(actual);
        free_outputs(expected);
        if (differs(job, error)) {
            return name;
        }
    }
    return NULL;
}

static const sprat_node *middle_suspect(const sprat_description *graph, const bool *suspects) {
    size_t count = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        count += suspects[n];
    }
    for (size_t n = 0, seen = 0; n < graph->node_count; n++) {
        if (suspects[n] && seen++ == count / 2) {
            return &graph->nodes[n];
        }
    }
    return NULL;
}

/* Bisects the culprit's ancestors. Each tensor is computed alone, so that all before it is
 * rewritten as it is in the whole model. */
static culprit trace_back(const verification *job, culprit found) {
    const sprat_description *graph = job->source;
    bool *suspects = find_ancestors(graph, found.node);
    for (size_t n = 0; n < graph->node_count; n++) {
        const sprat_node *node = &graph->nodes[n];
        suspects[n] &= node != found.node && node->output_count > 0 && node->outputs[0].name &&
                       !node->outputs[0].constant;
    }
    for (const sprat_node *probe; (probe = middle_suspect(graph, suspects));) {
        const char *tensor = differing_output(job, probe);
        const bool *ancestors = find_ancestors(graph, probe);
        for (size_t n = 0; n < graph->node_count; n++) {
            suspects[n] &= &graph->nodes[n] != probe && ancestors[n] == (tensor != NULL);
        }
        found = tensor ? (culprit){probe, tensor} : found;
    }
    progress_end();
    return found;
}

static void print_as_json(const verification *job, const comparison *results, size_t count,
                          culprit first, bool agree) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(
            tensors,
            json_pack("{so ss ss so sb}", "name", text_to_json(results[i].name), "type",
                      results[i].actual_type, "expected_type", results[i].expected_type, "error",
                      number_to_json(results[i].error), "agrees", !differs(job, results[i].error)));
    }
    json_t *node =
        !first.node ? json_null()
                    : json_pack("{so so so}", "node", text_to_json(first.node->name), "op",
                                text_to_json(first.node->op), "tensor", text_to_json(first.tensor));
    print_json(json_pack("{sb sf so so}", "agrees", agree, "tolerance", job->tolerance, "tensors",
                         tensors, "first_difference", node));
}

static void print_report(const verification *job, const comparison *results, size_t count,
                         culprit first, bool agree) {
    for (size_t i = 0; i < count; i++) {
        const comparison *result = &results[i];
        printf("%-8s %8.2g  %s: %s", differs(job, result->error) ? "DIFFERS" : "agrees",
               result->error, shown(result->name), result->actual_type);
        if (strcmp(result->actual_type, result->expected_type) != 0) {
            printf(", expected %s", result->expected_type);
        }
        putchar('\n');
    }
    if (first.node) {
        printf("The first node that differs is '%s' (%s), at its output '%s'.\n",
               shown(first.node->name), shown(first.node->op), shown(first.tensor));
    } else if (agree) {
        printf("All within a relative error of %g.\n", job->tolerance);
    }
}

static int verify(void) {
    if (option_given("plain") && !option_given("expect")) {
        die_of_usage("--plain would compare the unrewritten model with itself: add --expect");
    }
    verification job = {.tolerance = option_number("tolerance", 1e-4)};
    job.model = load_model(false);
    job.plain = option_given("expect") ? NULL : load_model(true);
    job.inputs = read_inputs(job.model);
    if (job.plain) {
        make_up_inputs(job.model, job.inputs);
    }
    check(sprat_model_describe(job.model, SPRAT_STAGE_SOURCE, &job.source));
    size_t count;
    const comparison *results = compare_all(&job, &count);
    bool agree = true;
    for (size_t i = 0; i < count; i++) {
        agree = agree && !differs(&job, results[i].error);
    }
    culprit first = earliest_difference(&job, results, count);
    if (first.node && job.plain) {
        first = trace_back(&job, first);
    }
    (option_given("json") ? print_as_json : print_report)(&job, results, count, first, agree);
    sprat_description_free(job.source);
    sprat_model_free(job.plain);
    sprat_model_free(job.model);
    return agree ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const option_group options = {
    "Comparing",
    (const option_spec[]){
        {"expect", 'e', "FILE", "saved tensors: .npz by name, inner ones too, or one .npy"},
        {"tolerance", 0, "ERROR", "the relative L2 error allowed (default: 1e-4)"},
        {0},
    },
};

const command verify_command = {
    .name = "verify",
    .summary = "compare a model with saved outputs, or with its unrewritten self",
    .operands = "MODEL [INPUT]...",
    .details = "Compares a model's results with saved ones, or with those of its graph without any "
               "rewrite,\nand names the first node that differs. Exits with 1 if any "
               "does.\n\n" INPUTS_HELP "\nWithout --expect, inputs left out are made up.",
    .examples = "  sprat verify model.onnx inputs.npz --expect outputs.npz\n"
                "  sprat verify model.onnx --shape batch=2",
    .groups = {&options, &model_options, &media_options},
    .run = verify,
};
