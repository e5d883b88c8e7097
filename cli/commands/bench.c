#include "json.h"
#include "media.h"
#include "output.h"
#include "session.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RUNS = 10000000, FEWEST_RUNS = 5 };

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"min", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};
enum { PERCENTILE_COUNT = sizeof percentiles / sizeof *percentiles };

typedef struct measurement {
    double load, first_run, total;
    double *times; /* sorted */
    size_t count;
} measurement;

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By nearest rank, so that each is a time that was measured. */
static double percentile(const measurement *result, size_t which) {
    size_t rank = (size_t)ceil(percentiles[which].fraction * (double)result->count);
    return result->times[rank > 0 ? rank - 1 : 0];
}

static double time_run(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs) {
    double start = seconds_now();
    check(sprat_state_run(state, inputs, outputs, NULL));
    return seconds_now() - start;
}

static void measure(sprat_model *model, const sprat_tensor *inputs, measurement *result) {
    size_t runs = (size_t)option_integer("runs", MOST_RUNS, 1, MOST_RUNS);
    double seconds = option_number("seconds", option_given("runs") ? INFINITY : 2);
    int64_t warmup = option_integer("warmup", 3, 0, MOST_RUNS);
    sprat_tensor *outputs = allocate(sprat_model_output_count(model), sizeof *outputs);
    sprat_state *state;
    check(sprat_state_create(model, NULL, &state));
    progress("warming up");
    result->first_run = time_run(state, inputs, outputs);
    for (int64_t i = 0; i < warmup; i++) {
        time_run(state, inputs, outputs);
    }
    result->times = allocate(runs, sizeof *result->times);
    double end = seconds_now() + seconds;
    while (result->count < runs && (result->count < FEWEST_RUNS || seconds_now() < end)) {
        result->times[result->count] = time_run(state, inputs, outputs);
        result->total += result->times[result->count++];
        progress("%zu runs", result->count);
    }
    progress_end();
    sprat_state_free(state);
    qsort(result->times, result->count, sizeof *result->times, compare_times);
}

static void print_as_json(const sprat_model *model, const sprat_tensor *inputs,
                          const measurement *result) {
    json_t *seconds = json_pack("{sf}", "mean", result->total / (double)result->count);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        json_object_set_new(seconds, percentiles[i].name, json_real(percentile(result, i)));
    }
    print_json(json_pack("{so si ss ss sf sf sI so}", "inputs", inputs_to_json(model, inputs),
                         "threads", sprat_model_threads(model), "isa", sprat_isa(), "precision",
                         precision_text(model), "load_seconds", result->load, "first_run_seconds",
                         result->first_run, "runs", (json_int_t)result->count, "seconds", seconds));
}

static void print_table(const sprat_model *model, const sprat_tensor *inputs,
                        const measurement *result) {
    print_inputs(model, inputs);
    printf("%-10s %d (%s)\n", "threads", sprat_model_threads(model), sprat_isa());
    printf("%-10s %s\n", "precision", precision_text(model));
    printf("%-10s %s\n", "load", duration_text(result->load));
    printf("%-10s %s\n", "first run", duration_text(result->first_run));
    printf("%-10s %zu\n", "runs", result->count);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        printf("%-10s %s\n", percentiles[i].name, duration_text(percentile(result, i)));
    }
    printf("%-10s %s\n", "mean", duration_text(result->total / (double)result->count));
}

static int bench(void) {
    double start = seconds_now();
    sprat_model *model = load_model(false);
    measurement result = {.load = seconds_now() - start};
    sprat_tensor *inputs = read_inputs(model);
    make_up_inputs(model, inputs);
    measure(model, inputs, &result);
    (option_given("json") ? print_as_json : print_table)(model, inputs, &result);
    sprat_model_free(model);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "Timing",
    (const option_spec[]){
        {"seconds", 0, "S", "time runs for this long (default: 2)"},
        {"runs", 'n', "N", "time this many runs"},
        {"warmup", 0, "N", "untimed runs after the first (default: 3)"},
        {"select", 0, "NAME", "compute only this tensor; may be repeated"},
        {0},
    },
};

const command bench_command = {
    .name = "bench",
    .summary = "time a model, with percentiles",
    .operands = "MODEL [INPUT]...",
    .details =
        "Times a model's load, its first run and its warm runs.\n\n" INPUTS_HELP "\n" MADE_UP_HELP,
    .examples = "  sprat bench model.onnx --shape batch=1 --shape length=128 --threads 2",
    .groups = {&options, &model_options, &media_options},
    .run = bench,
};
