#include "json.h"
#include "media.h"
#include "output.h"
#include "session.h"

#include <stdlib.h>

/* Sums over all runs, for one node or for one operator. */
typedef struct tally {
    const char *node, *op;
    double calls, seconds, multiply_adds, bytes;
} tally;

typedef struct tally_table {
    tally *rows;
    size_t count;
    json_t *index; /* key -> row */
} tally_table;

typedef struct recording {
    tally_table nodes, ops;
    json_t *trace; /* NULL unless one is wanted */
    double start, seconds, runs;
} recording;

static void add_to(tally_table *table, const char *node, const sprat_timing *timing) {
    json_t *of_op = json_object_get(table->index, timing->op);
    if (!of_op) {
        of_op = json_object();
        json_object_set_new_nocheck(table->index, timing->op, of_op);
    }
    if (!json_object_get(of_op, node)) {
        json_object_set_new_nocheck(of_op, node, json_integer((json_int_t)table->count));
        table->rows = grow(table->rows, table->count, sizeof *table->rows);
        table->rows[table->count++] =
            (tally){.node = format_text("%s", node), .op = format_text("%s", timing->op)};
    }
    tally *row = &table->rows[json_integer_value(json_object_get(of_op, node))];
    row->calls++;
    row->seconds += timing->seconds;
    row->multiply_adds += timing->multiply_adds > 0 ? (double)timing->multiply_adds : 0;
    row->bytes += (double)timing->bytes;
}

static void record(void *context, const sprat_timing *timing) {
    recording *profile = context;
    double began = seconds_now() - timing->seconds - profile->start;
    const char *node = timing->node ? timing->node : "";
    add_to(&profile->nodes, node, timing);
    add_to(&profile->ops, "", timing);
    profile->seconds += timing->seconds;
    if (profile->trace) {
        json_array_append_new(profile->trace,
                              json_pack("{so so ss sf sf si si s{so sI sI}}", "name",
                                        text_to_json(timing->op), "cat", text_to_json("node"), "ph",
                                        "X", "ts", began * 1e6, "dur", timing->seconds * 1e6, "pid",
                                        1, "tid", 1, "args", "node", text_to_json(node),
                                        "multiply_adds", (json_int_t)timing->multiply_adds, "bytes",
                                        (json_int_t)timing->bytes));
    }
}

static void record_runs(sprat_model *model, const sprat_tensor *inputs, recording *profile) {
    int64_t runs = option_integer("runs", 10, 1, 1000000);
    sprat_tensor *outputs = allocate(sprat_model_output_count(model), sizeof *outputs);
    sprat_state *state;
    check(sprat_state_create(model, NULL, &state));
    check(sprat_state_run(state, inputs, outputs, NULL));
    sprat_run_options options = {.profile = record, .context = profile};
    for (int64_t run = 1; run <= runs; run++) {
        progress("run %lld of %lld", (long long)run, (long long)runs);
        profile->trace = run == runs && option_given("trace") ? json_array() : NULL;
        profile->start = seconds_now();
        check(sprat_state_run(state, inputs, outputs, &options));
    }
    progress_end();
    profile->runs = (double)runs;
    sprat_state_free(state);
}

static int slowest_first(const void *left, const void *right) {
    double a = ((const tally *)left)->seconds;
    double b = ((const tally *)right)->seconds;
    return (a < b) - (a > b);
}

static void sort_table(tally_table *table) {
    if (table->count > 0) {
        qsort(table->rows, table->count, sizeof *table->rows, slowest_first);
    }
}

static double ratio(double amount, double seconds) {
    return seconds > 0 ? amount / seconds : 0;
}

static double gigaflops(const tally *row) {
    return ratio(2e-9 * row->multiply_adds, row->seconds);
}

static json_t *table_to_json(const recording *profile, const tally_table *table) {
    json_t *list = json_array();
    for (size_t i = 0; i < table->count; i++) {
        const tally *row = &table->rows[i];
        json_array_append_new(
            list,
            json_pack("{so* so sf sf sf sf sf sf}", "node",
                      table == &profile->nodes ? text_to_json(row->node) : NULL, "op",
                      text_to_json(row->op), "calls", row->calls / profile->runs, "seconds",
                      row->seconds / profile->runs, "share", ratio(row->seconds, profile->seconds),
                      "multiply_adds", row->multiply_adds / profile->runs, "bytes",
                      row->bytes / profile->runs, "gflops", gigaflops(row)));
    }
    return list;
}

static void print_table(const recording *profile, const tally_table *table, size_t most) {
    printf("\n%10s %6s %8s %7s %6s  %-18s %s\n", "time", "share", "GFLOP/s", "GB/s", "calls", "op",
           table == &profile->nodes ? "node" : "");
    for (size_t i = 0; i < table->count && i < most; i++) {
        const tally *row = &table->rows[i];
        printf("%10s %5.1f%% %8s %7.1f %6g  %-18s %s\n",
               duration_text(row->seconds / profile->runs),
               100 * ratio(row->seconds, profile->seconds),
               row->multiply_adds > 0 ? format_text("%.1f", gigaflops(row)) : "-",
               ratio(1e-9 * row->bytes, row->seconds), row->calls / profile->runs, shown(row->op),
               shown(row->node));
    }
    if (table->count > most) {
        printf("%10s (%zu more)\n", "...", table->count - most);
    }
}

static int profile_model(void) {
    size_t top = (size_t)option_integer("top", INT32_MAX, 1, INT32_MAX);
    sprat_model *model = load_model(false);
    sprat_tensor *inputs = read_inputs(model);
    make_up_inputs(model, inputs);
    recording profile = {.nodes.index = json_object(), .ops.index = json_object()};
    record_runs(model, inputs, &profile);
    json_decref(profile.nodes.index);
    json_decref(profile.ops.index);
    if (profile.trace) {
        FILE *file = create_file(option_text("trace"));
        write_json(file, json_pack("{so}", "traceEvents", profile.trace));
        close_file(file, option_text("trace"));
    }
    if (option_given("top")) {
        sort_table(&profile.nodes);
    }
    sort_table(&profile.ops);
    if (option_given("json")) {
        profile.nodes.count = top < profile.nodes.count ? top : profile.nodes.count;
        print_json(json_pack("{so si sf so so}", "inputs", inputs_to_json(model, inputs), "threads",
                             sprat_model_threads(model), "seconds", profile.seconds / profile.runs,
                             "nodes", table_to_json(&profile, &profile.nodes), "ops",
                             table_to_json(&profile, &profile.ops)));
    } else {
        print_inputs(model, inputs);
        print_table(&profile, &profile.nodes, top);
        print_table(&profile, &profile.ops, SIZE_MAX);
        printf("%10s in all\n", duration_text(profile.seconds / profile.runs));
    }
    sprat_model_free(model);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "Profiling",
    (const option_spec[]){
        {"runs", 'n', "N", "average over this many warm runs (default: 10)"},
        {"top", 0, "K", "list only the K slowest nodes"},
        {"trace", 0, "FILE", "write the last run as a Chrome trace, for Perfetto"},
        {"select", 0, "NAME", "compute only this tensor; may be repeated"},
        {0},
    },
};

const command profile_command = {
    .name = "profile",
    .summary = "show where a model's time goes",
    .operands = "MODEL [INPUT]...",
    .details = "Shows the time, share and speed of each node, and of each kind of "
               "operator.\n\n" INPUTS_HELP "\n" MADE_UP_HELP,
    .examples = "  sprat profile model.onnx --top 10 --trace trace.json",
    .groups = {&options, &model_options, &media_options},
    .run = profile_model,
};
