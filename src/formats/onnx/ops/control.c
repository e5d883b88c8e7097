/* If, Loop, Scan and SequenceMap. */
#include "ops/control/control.h"

#include <inttypes.h>
#include <string.h>

#include "formats/onnx/body.h"
#include "ops/control/container.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/shape.h"

static value *as_scalar(builder *b, value *x) {
    return !x || x->fact.rank == 0 ? x : emit_reshape(b, x, emit_i64s(b, (int64_t[]){0}, 0));
}

static value *box(builder *b, value *x, dtype type) {
    return emit(b, &op_box, &(box_attrs){type}, INPUTS(x));
}

/* Exporters let an optional and a plain value meet where paths join; the optional holds both. */
static bool is_optional_of(const value *optional, const value *plain) {
    return optional->fact.type == SPRAT_OPTIONAL_OF(plain->fact.type);
}

static bool inputs_are_present(onnx_node *n, int first) {
    for (int i = first; i < n->input_count; i++) {
        if (!n->in[i]) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "input %d is missing", i);
        }
    }
    return n->b->status == SPRAT_OK;
}

/* ---- If ---- */

static const char *const branch_names[] = {"then_branch", "else_branch"};

typedef struct branch {
    level level;
    value **out;
    label failure;
} branch;

static bool import_branch(onnx_node *n, branch *side, int index, capture_list *captures) {
    if (!body_open(n, &side->level, onnx_level(n), captures, NULL, 0)) {
        return false;
    }
    side->out = body_import(n, &side->level, branch_names[index], NULL, 0, n->output_count);
    if (side->level.b.status == SPRAT_ERROR_SHAPE) {
        strncpy(side->failure.text, error_message(), sizeof side->failure.text - 1);
        return true;
    }
    return builder_check(n->b, side->level.b.status);
}

static value *stand_in(builder *b, dtype type) {
    if (SPRAT_KIND(type) == SPRAT_OPTIONAL) {
        return box(b, NULL, type);
    }
    return emit_data(b, type, 1, (int64_t[]){0}, "");
}

/* A branch that does not fit the shapes may be one that they never take: it fails only if taken. */
static void defer_failure(onnx_node *n, branch *sides, int index, value *condition) {
    branch *side = &sides[index];
    capture_list *captures = side->level.captures;
    body_discard(&side->level);
    side->out = onnx_new(n, value *, n->output_count);
    if (!body_open(n, &side->level, onnx_level(n), captures, NULL, 0)) {
        return;
    }
    builder *b = &side->level.b;
    value *holds = body_capture(&side->level, condition);
    value *not_taken = index == 0 ? emit_unary(b, UNARY_NOT, holds) : holds;
    for (int i = 0; i < n->output_count; i++) {
        value *nothing = stand_in(b, sides[1 - index].out[i]->fact.type);
        side->out[i] = emit_check(b, nothing, not_taken, side->failure.text);
    }
}

static void import_branches(onnx_node *n, value *condition, branch *sides, capture_list *captures) {
    if (!import_branch(n, &sides[0], 0, captures) || !import_branch(n, &sides[1], 1, captures)) {
        return;
    }
    if (!sides[0].out && !sides[1].out) {
        builder_check(n->b, SPRAT_ERROR_SHAPE);
    } else if (!sides[0].out || !sides[1].out) {
        defer_failure(n, sides, sides[0].out ? 1 : 0, condition);
    }
    for (int i = 0; i < n->output_count && n->b->status == SPRAT_OK; i++) {
        for (int index = 0; index < 2; index++) {
            value **mine = &sides[index].out[i];
            const value *other = sides[1 - index].out[i];
            if (is_optional_of(other, *mine)) {
                *mine = box(&sides[index].level.b, *mine, other->fact.type);
            }
        }
    }
}

static void inline_branch(onnx_node *n, int index) {
    value **out = body_import(n, onnx_level(n), branch_names[index], NULL, 0, n->output_count);
    for (int i = 0; out && i < n->output_count; i++) {
        n->out[i] = out[i];
    }
    onnx_accept(n, branch_names[1 - index]);
}

static void import_if(onnx_node *n) {
    value *condition = as_scalar(n->b, n->in[0]);
    dim known = fact_item(&condition->fact, 0);
    if (condition->fact.type == SPRAT_BOOL && dim_is_fixed(known)) {
        inline_branch(n, known.value ? 0 : 1);
        return;
    }
    branch sides[2] = {0};
    capture_list captures = {0};
    import_branches(n, condition, sides, &captures);
    node_spec spec = {.op = &op_if,
                      .attrs = NULL,
                      .inputs = &condition,
                      .input_count = 1,
                      .output_count = n->output_count};
    for (int index = 0; index < 2; index++) {
        if (n->b->status == SPRAT_OK) {
            spec.bodies[index] = body_close(&sides[index].level, sides[index].out, n->output_count);
        }
        body_discard(&sides[index].level);
    }
    emit_with_bodies(n, onnx_level(n), spec, &captures, n->out);
}

/* ---- What Loop and Scan share ---- */

/* A body that runs many times. Its inputs are `leading` ones, the carried ones and the rest, and
 * so are its outputs. */
typedef struct repetition {
    level *at;
    value **carried; /* their first values */
    int carried_count;
    int leading_inputs, leading_outputs;
    int input_count, output_count;
    fact *facts; /* of the body's inputs */
    capture_list captures;
    level body;
} repetition;

/* Returns whether the body must be imported again, on the facts that this has changed. */
static bool revise(repetition *r, value *const *in, value *const *out) {
    bool again = false;
    for (int i = 0; i < r->carried_count; i++) {
        fact *assumed = &r->facts[r->leading_inputs + i];
        const value *before = in[r->leading_inputs + i];
        const value *after = out ? out[r->leading_outputs + i] : NULL;
        if (!after) { /* a loop that never runs need not fit its first values */
            again |= r->body.b.status == SPRAT_ERROR_SHAPE && fact_forget_shape(assumed);
        } else if (is_optional_of(after, before)) {
            r->carried[i] = box(&r->at->b, r->carried[i], after->fact.type);
            *assumed = fact_of_shape(after->fact.type, 0, NULL);
            again = true;
        } else if (!is_optional_of(before, after)) {
            again |= fact_weaken(assumed, &after->fact);
        }
    }
    return again;
}

/* Some exporters declare a loop's counter and condition as vectors, and use them as such. */
static void match_declared_ranks(onnx_node *n, repetition *r, value **in) {
    for (int i = 0; i < r->leading_inputs && r->body.b.status == SPRAT_OK; i++) {
        if (body_declared_input(n, "body", i).rank == 1) {
            in[i] = emit_unsqueeze(&r->body.b, in[i], 0);
        }
    }
}

/* Starts from the shapes of the first values, and keeps as much of them as the body preserves.
 * Returns the outputs of the open body, or NULL with no body. */
static value **import_repeated(onnx_node *n, repetition *r) {
    for (int i = 0; i < r->carried_count; i++) {
        r->facts[r->leading_inputs + i] = r->carried[i]->fact;
    }
    for (;;) {
        r->captures.count = 0;
        value **in = body_open(n, &r->body, r->at, &r->captures, r->facts, r->input_count);
        if (!in) {
            return NULL;
        }
        match_declared_ranks(n, r, in);
        value **out = body_import(n, &r->body, "body", in, r->input_count, r->output_count);
        if (!revise(r, in, out)) {
            if (!builder_check(&r->at->b, r->body.b.status)) {
                body_discard(&r->body);
                return NULL;
            }
            return out;
        }
        body_discard(&r->body);
    }
}

/* ---- Loop ---- */

static void import_loop(onnx_node *n) {
    builder *b = n->b;
    int carried = (int)max_i64(n->input_count - 2, 0);
    if (n->output_count < carried) {
        builder_fail(b, SPRAT_ERROR_MODEL, "it carries %d values, but has %d outputs", carried,
                     n->output_count);
    }
    fact *facts = onnx_new(n, fact, carried + 2);
    bool *unboxed = onnx_new(n, bool, carried);
    if (!inputs_are_present(n, 2)) {
        return;
    }
    facts[0] = fact_of_shape(SPRAT_I64, 0, NULL);
    facts[1] = fact_of_shape(SPRAT_BOOL, 0, NULL);
    n->in[0] = as_scalar(b, n->in[0]);
    n->in[1] = as_scalar(b, n->in[1]);
    repetition r = {.at = onnx_level(n),
                    .carried = n->in + 2,
                    .carried_count = carried,
                    .leading_inputs = 2,
                    .leading_outputs = 1,
                    .input_count = carried + 2,
                    .output_count = n->output_count + 1,
                    .facts = facts};
    node_spec spec = {.op = &op_loop,
                      .attrs = NULL,
                      .inputs = n->in,
                      .input_count = carried + 2,
                      .output_count = n->output_count};
    value **out = import_repeated(n, &r);
    if (out) {
        out[0] = as_scalar(&r.body.b, out[0]);
        for (int i = 0; i < carried; i++) {
            unboxed[i] = is_optional_of(r.carried[i], out[1 + i]);
            if (unboxed[i]) {
                out[1 + i] = box(&r.body.b, out[1 + i], r.carried[i]->fact.type);
            }
        }
        spec.bodies[0] = body_close(&r.body, out, r.output_count);
    }
    emit_with_bodies(n, r.at, spec, &r.captures, n->out);
    for (int i = 0; i < carried; i++) {
        if (unboxed[i]) {
            n->out[i] = emit(b, &op_unbox, NULL, INPUTS(n->out[i]));
        }
    }
}

/* ---- Scan ---- */

/* An attribute with one entry for each scanned input or output; all 0 if it is absent. */
static const int64_t *per_scan(onnx_node *n, const char *name, int count, int low, int high) {
    const int64_t *entries = NULL;
    size_t given = onnx_ints(n, name, &entries);
    if (given == 0) {
        return onnx_new(n, int64_t, count);
    }
    if (given != (size_t)count) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'%s' must have %d entries, but has %zu", name, count,
                     given);
    }
    for (size_t i = 0; i < given; i++) {
        if (entries[i] < low || entries[i] > high) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "'%s' holds %" PRId64 ", which is out of range",
                         name, entries[i]);
        }
    }
    return entries;
}

static value *reverse_rows(builder *b, value *x) {
    value *back = emit_i64s(b, I64S(-1));
    return emit(b, &op_slice, NULL,
                INPUTS(x, back, emit_i64s(b, I64S(INT64_MIN)), emit_i64s(b, I64S(0)), back));
}

/* Scans the first axis of the inputs that follow the carried ones. */
static void emit_scan(onnx_node *n, level *at, value **inputs, int count, int carried,
                      value **outputs) {
    fact *facts = onnx_new(n, fact, count);
    for (int i = carried; facts && i < count; i++) {
        facts[i] = fact_of_row(&inputs[i]->fact);
    }
    repetition r = {.at = at,
                    .carried = inputs,
                    .carried_count = carried,
                    .leading_inputs = 0,
                    .leading_outputs = 0,
                    .input_count = count,
                    .output_count = n->output_count,
                    .facts = facts};
    node_spec spec = {.op = &op_scan,
                      .attrs = &(scan_attrs){carried},
                      .inputs = inputs,
                      .input_count = count,
                      .output_count = n->output_count};
    value **out = facts ? import_repeated(n, &r) : NULL;
    spec.bodies[0] = out ? body_close(&r.body, out, n->output_count) : NULL;
    emit_with_bodies(n, at, spec, &r.captures, outputs);
}

/* How many of the inputs from `first` on are carried. */
static int count_carried(onnx_node *n, int first) {
    onnx_require(n, "num_scan_inputs");
    int64_t scanned = onnx_int(n, "num_scan_inputs", 1);
    int count = n->input_count - first;
    if (scanned < 1 || scanned > count || count - scanned > n->output_count) {
        builder_fail(n->b, SPRAT_ERROR_MODEL,
                     "'num_scan_inputs' is %" PRId64
                     ", which does not fit %d inputs and %d outputs",
                     scanned, count, n->output_count);
    }
    return inputs_are_present(n, first) ? count - (int)scanned : 0;
}

static void import_scan(onnx_node *n) {
    builder *b = n->b;
    int carried = count_carried(n, 0);
    int scanned = n->input_count - carried;
    int stacked = n->output_count - carried;
    const int64_t *in_axes = per_scan(n, "scan_input_axes", scanned, -MAX_RANK, MAX_RANK);
    const int64_t *in_reversed = per_scan(n, "scan_input_directions", scanned, 0, 1);
    const int64_t *out_axes = per_scan(n, "scan_output_axes", stacked, -MAX_RANK, MAX_RANK);
    const int64_t *out_reversed = per_scan(n, "scan_output_directions", stacked, 0, 1);
    if (b->status != SPRAT_OK) {
        return;
    }
    for (int i = 0; i < scanned; i++) {
        value **x = &n->in[carried + i];
        *x = in_axes[i] ? emit_move_axis(b, *x, (int)in_axes[i], 0) : *x;
        *x = in_reversed[i] ? reverse_rows(b, *x) : *x;
    }
    emit_scan(n, onnx_level(n), n->in, n->input_count, carried, n->out);
    for (int i = 0; i < stacked; i++) {
        value **y = &n->out[carried + i];
        *y = out_reversed[i] ? reverse_rows(b, *y) : *y;
        *y = out_axes[i] ? emit_move_axis(b, *y, 0, (int)out_axes[i]) : *y;
    }
}

/* One item of a batch, of which only the first `length` rows count, if that is given. */
static void scan_item(onnx_node *n, level *item, value *length, value **in, int carried,
                      const int64_t *reversed, value **out) {
    builder *b = &item->b;
    int count = n->input_count - 1;
    value *zero = emit_i64s(b, I64S(0));
    value *rows = emit_size_of_axis(b, in[carried], 0);
    if (length) {
        length = emit_reshape_to(b, emit_cast(b, length, SPRAT_I64), I64S(1));
        value *fits = emit_binary(b, BINARY_AND, emit_binary(b, BINARY_LESS_EQUAL, zero, length),
                                  emit_binary(b, BINARY_LESS_EQUAL, length, rows));
        length = emit_check(b, length, fits, "a length in 'sequence_lens' is out of range");
    }
    for (int i = carried; i < count; i++) {
        in[i] = length ? emit_slice_between(b, in[i], 0, zero, length) : in[i];
        in[i] = reversed[i - carried] ? reverse_rows(b, in[i]) : in[i];
    }
    emit_scan(n, item, in, count, carried, out);
    for (int i = carried; length && i < n->output_count; i++) {
        value *pads = emit_concat(b, 0, INPUTS(zero, emit_binary(b, BINARY_SUB, rows, length)));
        out[i] = emit_pad(b, PAD_CONSTANT, out[i], pads, NULL, zero);
    }
}

/* At opset 8 everything has a batch axis in front, so the scan lies within a scan of that. */
static void import_batched_scan(onnx_node *n) {
    int carried = count_carried(n, 1);
    int first = n->in[0] ? 0 : 1;
    int count = n->input_count - first;
    const int64_t *reversed = per_scan(n, "directions", n->input_count - 1 - carried, 0, 1);
    fact *facts = onnx_new(n, fact, count);
    value **out = onnx_new(n, value *, n->output_count);
    if (n->b->status != SPRAT_OK) {
        return;
    }
    for (int i = 0; i < count; i++) {
        facts[i] = fact_of_row(&n->in[first + i]->fact);
    }
    capture_list captures = {0};
    level item;
    value **in = body_open(n, &item, onnx_level(n), &captures, facts, count);
    if (!in) {
        return;
    }
    scan_item(n, &item, n->in[0] ? in[0] : NULL, n->in[0] ? in + 1 : in, carried, reversed, out);
    node_spec spec = {.op = &op_scan,
                      .attrs = &(scan_attrs){0},
                      .inputs = n->in + first,
                      .input_count = count,
                      .output_count = n->output_count};
    spec.bodies[0] = body_close(&item, out, n->output_count);
    emit_with_bodies(n, onnx_level(n), spec, &captures, n->out);
}

/* ---- SequenceMap ---- */

static bool is_sequence(const value *v) {
    return SPRAT_KIND(v->fact.type) == SPRAT_SEQUENCE;
}

/* A sequence is a vector of boxes, so this is a scan that opens and packs them. */
static void import_sequence_map(onnx_node *n) {
    value **sequences = onnx_new(n, value *, n->input_count);
    value **arguments = onnx_new(n, value *, n->input_count);
    fact *facts = onnx_new(n, fact, n->input_count);
    if (!is_sequence(n->in[0])) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "its first input must be a sequence");
    }
    if (!inputs_are_present(n, 0)) {
        return;
    }
    int count = 0;
    for (int i = 0; i < n->input_count; i++) {
        if (is_sequence(n->in[i])) {
            facts[count] = fact_of_row(&n->in[i]->fact);
            sequences[count++] = n->in[i];
        }
    }
    capture_list captures = {0};
    level body;
    value **boxes = body_open(n, &body, onnx_level(n), &captures, facts, count);
    if (!boxes) {
        return;
    }
    for (int i = 0; i < n->input_count; i++) {
        arguments[i] = is_sequence(n->in[i]) ? emit(&body.b, &op_unbox, NULL, boxes++, 1)
                                             : body_capture(&body, n->in[i]);
    }
    value **out = body_import(n, &body, "body", arguments, n->input_count, n->output_count);
    for (int i = 0; out && i < n->output_count; i++) {
        out[i] = box(&body.b, out[i], SPRAT_SEQUENCE_OF(out[i]->fact.type));
    }
    node_spec spec = {.op = &op_scan,
                      .attrs = &(scan_attrs){0},
                      .inputs = sequences,
                      .input_count = count,
                      .output_count = n->output_count};
    spec.bodies[0] = body_close(&body, out, n->output_count);
    emit_with_bodies(n, onnx_level(n), spec, &captures, n->out);
}

static const onnx_op ops[] = {
    {"If", .since = 1, .inputs = {1, 1}, .import = import_if},
    {"Loop", .since = 1, .inputs = {0, VARIADIC}, .import = import_loop},
    {"Scan", .since = 8, .inputs = {0, VARIADIC}, .import = import_batched_scan},
    {"Scan", .since = 9, .inputs = {1, VARIADIC}, .import = import_scan},
    {"SequenceMap", .since = 17, .inputs = {1, VARIADIC}, .import = import_sequence_map},
    {0},
};

const onnx_op_table onnx_control_ops = {"", ops};
