/* tract's scan, and the cells that its bodies use. */
#include <stdlib.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "ops/control/control.h"
#include "ops/math/elementwise.h"
#include "ops/nn/recurrent.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* One item of `scan`, `full`, `state` or `output`. */
typedef struct link {
    int parameter, result; /* of the body */
    const datum *tensor;
    int axis;
    int64_t step;
    bool is_last;
    bool is_single; /* a step gives one frame, so its row lacks the axis */
    int place;      /* among the node's outputs */
} link;

typedef struct links {
    link *items;
    int count;
} links;

typedef struct scan {
    call *call;
    const fragment *body;
    links scanned, full, states, outputs;
    value **inputs;  /* the node's: states, scanned tensors, and perhaps which steps count */
    int input_count; /* without the captures */
    bool skips;
    value **results; /* the body's: next states, and rows */
    int result_count;
} scan;

/* ---- Arguments ---- */

static bool is_plain(char c) {
    return ((c | ' ') >= 'a' && (c | ' ') <= 'z') || (c >= '0' && c <= '9');
}

/* tract lists the body's ports by their own names, and declares them with _ for all else. */
static bool names_match(const char *declared, const char *listed) {
    declared += declared[0] == '_' && listed[0] >= '0' && listed[0] <= '9';
    while (*listed && (*declared == *listed || (*declared == '_' && !is_plain(*listed)))) {
        declared++;
        listed++;
    }
    return *declared == '\0' && *listed == '\0';
}

static int find_port(call *c, const parameter *first, const datum *name) {
    const char *listed = name->kind == DATUM_STRING ? name->string : "";
    int found = -1;
    int index = 0;
    for (const parameter *p = first; p; p = p->next, index++) {
        bool better = strcmp(p->name, listed) == 0 || (found < 0 && names_match(p->name, listed));
        found = better ? index : found;
    }
    builder_check(c->b, allowance_spend(&c->r->allowance, (size_t)index * sizeof(datum)));
    if (found < 0) {
        builder_fail(c->b, SPRAT_ERROR_MODEL, "the body has no port '%.100s'", listed);
    }
    return (int)max_i64(found, 0);
}

static void read_walk(call *c, const datum *item, link *l) {
    int64_t axis = 0;
    l->step = 1;
    if (!datum_whole(&item->items[2], &axis) || axis < 0 || axis >= MAX_RANK ||
        (item->count > 3 && !datum_whole(&item->items[3], &l->step)) || l->step == 0 ||
        l->step < -INT32_MAX || l->step > INT32_MAX) {
        builder_fail(c->b, SPRAT_ERROR_MODEL, "an axis or a step is out of range");
    }
    l->axis = (int)clamp_i64(axis, 0, MAX_RANK);
}

static links read_links(scan *s, const char *name, size_t least_fields) {
    call *c = s->call;
    const datum *list = list_argument(c, name);
    links all = {.items = call_new(c, link, list->count)};
    bool are_outputs = strcmp(name, "output") == 0;
    for (; all.items && (size_t)all.count < list->count && c->b->status == SPRAT_OK; all.count++) {
        const datum *item = &list->items[all.count];
        link *l = &all.items[all.count];
        if (item->kind != DATUM_LIST || item->count < least_fields) {
            refuse_argument(c, name, "an array of whole tuples");
            break;
        }
        l->tensor = &item->items[1];
        if (are_outputs) {
            l->result = find_port(c, s->body->results, item->items);
            l->is_last = l->tensor->kind == DATUM_STRING && strcmp(l->tensor->string, "last") == 0;
        } else {
            l->parameter = find_port(c, s->body->parameters, item->items);
        }
        if (strcmp(name, "state") == 0) {
            l->result = find_port(c, s->body->results, &item->items[2]);
        } else if (least_fields > 2 && !l->is_last) {
            read_walk(c, item, l);
        }
    }
    return all;
}

/* ---- Around the body ---- */

static value *reversed(builder *b, value *x) {
    value *back = emit_i64s(b, I64S(-1));
    return emit(b, &op_slice, NULL,
                INPUTS(x, back, emit_i64s(b, I64S(INT64_MIN)), emit_i64s(b, I64S(0)), back));
}

static value *with_front(builder *b, value *x, value *front, int replaced) {
    return emit_reshape(
        b, x, emit_concat(b, 0, INPUTS(front, emit_shape_range(b, x, replaced, MAX_RANK))));
}

/* [steps, frames of a step, the other axes...] */
static value *as_steps(builder *b, value *x, const link *l) {
    int64_t frames = llabs(l->step);
    x = l->axis ? emit_move_axis(b, x, l->axis, 0) : x;
    x = frames == 1 ? emit_unsqueeze(b, x, 1) : with_front(b, x, emit_i64s(b, I64S(-1, frames)), 1);
    return l->step < 0 ? reversed(b, x) : x;
}

static value *from_steps(builder *b, value *x, const link *l) {
    if (l->is_last) {
        return emit_squeeze(b, emit_slice(b, x, 0, -1, INT64_MAX), 0);
    }
    x = l->step < 0 ? reversed(b, x) : x;
    x = l->is_single ? x : with_front(b, x, emit_i64s(b, I64S(-1)), 2);
    return l->axis ? emit_move_axis(b, x, 0, l->axis) : x;
}

/* ---- The body ---- */

static void bind_parameters(const scan *s, level *body, datum *arguments, value **own) {
    for (int i = 0; i < s->input_count; i++) {
        fact f = i < s->states.count ? s->inputs[i]->fact : fact_of_row(&s->inputs[i]->fact);
        own[i] = level_input(body, &f);
    }
    for (int i = 0; i < s->states.count; i++) {
        arguments[s->states.items[i].parameter] = datum_tensor(body, own[i]);
    }
    for (int i = 0; i < s->scanned.count; i++) {
        const link *l = &s->scanned.items[i];
        value *x = own[s->states.count + i];
        arguments[l->parameter] =
            datum_tensor(body, l->axis ? emit_move_axis(&body->b, x, 0, l->axis) : x);
    }
    for (int i = 0; i < s->full.count; i++) {
        arguments[s->full.items[i].parameter] = *s->full.items[i].tensor;
    }
}

/* A "last" output that is also a state needs no rows. */
static void collect_results(scan *s, level *body, const datum *results, value *const *own) {
    builder *b = &body->b;
    for (int i = 0; i < s->states.count; i++) {
        value *next = datum_value(body, &results[s->states.items[i].result], SPRAT_NONE);
        s->results[s->result_count++] =
            s->skips ? emit_where(b, own[s->input_count - 1], next, own[i]) : next;
    }
    for (link *l = s->outputs.items; l < s->outputs.items + s->outputs.count; l++) {
        l->place = s->result_count;
        for (int i = 0; l->is_last && i < s->states.count; i++) {
            l->place = s->states.items[i].result == l->result ? i : l->place;
        }
        if (l->place == s->result_count) {
            value *row = datum_value(body, &results[l->result], SPRAT_NONE);
            row = l->axis ? emit_move_axis(b, row, l->axis, 0) : row;
            l->is_single = llabs(l->step) == 1 && !dim_differ(fact_dim(&row->fact, 0), dim_of(1));
            s->results[s->result_count++] = l->is_single ? emit_squeeze(b, row, 0) : row;
        }
    }
}

static graph *read_body(scan *s, level *body) {
    call *c = s->call;
    datum *ports = call_new(c, datum, s->body->parameter_count + s->body->result_count);
    value **own = call_new(c, value *, s->input_count);
    s->results = call_new(c, value *, s->states.count + s->outputs.count);
    if (!ports || !own || !s->results || !builder_check(c->b, level_open(body, c->level, true))) {
        return NULL;
    }
    bind_parameters(s, body, ports, own);
    datum *results = ports + s->body->parameter_count;
    scope inner = {.file = NNEF_GRAPH_FILE, .names_nodes = true};
    c->r->level = body;
    status ran = body->b.status == SPRAT_OK ? run_fragment(c->r, s->body, &inner, ports, results)
                                            : body->b.status;
    c->r->level = c->level;
    if (!builder_check(c->b, ran)) {
        return NULL;
    }
    collect_results(s, body, results, own);
    return level_close(body, s->results, s->result_count);
}

/* ---- The node ---- */

static value **emit_scan(scan *s) {
    call *c = s->call;
    level body = {0};
    node_spec spec = {
        .op = &op_scan, .attrs = &(scan_attrs){s->states.count}, .bodies = {read_body(s, &body)}};
    c->b->name = c->r->node_name;
    spec.capture_count = (int)body.captures.count;
    value **inputs = call_new(c, value *, s->input_count + spec.capture_count);
    value **outputs = call_new(c, value *, s->result_count);
    for (int i = 0; inputs && outputs && i < s->input_count + spec.capture_count; i++) {
        inputs[spec.input_count++] =
            i < s->input_count ? s->inputs[i] : body.captures.items[i - s->input_count];
    }
    spec.inputs = inputs;
    spec.output_count = outputs ? s->result_count : 0;
    emit_node(c->b, &spec, outputs);
    level_free(&body);
    return c->b->status == SPRAT_OK ? outputs : NULL;
}

/* In a pulsed graph the states last from step to step, and the first `skip` frames are garbage. */
static void gather_inputs(scan *s, size_t *slots, bool lasts) {
    call *c = s->call;
    for (int i = 0; i < s->states.count; i++) {
        value *initial = datum_value(c->level, s->states.items[i].tensor, SPRAT_NONE);
        s->inputs[s->input_count++] = lasts ? pulse_state_open(c, initial, &slots[i]) : initial;
    }
    for (const link *l = s->scanned.items; l < s->scanned.items + s->scanned.count; l++) {
        s->inputs[s->input_count++] =
            as_steps(c->b, datum_value(c->level, l->tensor, SPRAT_NONE), l);
    }
    int64_t skip = integer_argument(c, "skip");
    s->skips = skip > 0;
    if (s->skips) {
        value *steps = emit_positions(c->b, s->inputs[s->states.count], 0);
        s->inputs[s->input_count++] = pulse_is_past(c, steps, skip);
    }
}

static datum load_scan(call *c) {
    scan s = {.call = c, .body = body_named(c, argument(c, "body"))};
    if (!s.body) {
        return datum_integer(0);
    }
    s.scanned = read_links(&s, "scan", 3);
    s.full = read_links(&s, "full", 2);
    s.states = read_links(&s, "state", 3);
    s.outputs = read_links(&s, "output", 3);
    if (s.scanned.count == 0 || s.outputs.count == 0 ||
        s.scanned.count + s.full.count + s.states.count != s.body->parameter_count) {
        builder_fail(
            c->b, SPRAT_ERROR_MODEL,
            "it needs something to scan, an output, and an input for each parameter of its body");
    }
    s.inputs = call_new(c, value *, s.states.count + s.scanned.count + 1);
    size_t *slots = call_new(c, size_t, s.states.count);
    value **given = call_new(c, value *, s.outputs.count);
    if (!s.inputs || !slots || !given) {
        return datum_integer(0);
    }
    bool lasts = c->r->is_pulsed && c->level == &c->r->top &&
                 !integer_argument(c, "reset_every_turn") && !integer_argument(c, "external_state");
    gather_inputs(&s, slots, lasts);
    value **outputs = emit_scan(&s);
    for (int i = 0; outputs && lasts && i < s.states.count; i++) {
        pulse_state_close(c, slots[i], outputs[i]);
    }
    for (int i = 0; outputs && i < s.outputs.count; i++) {
        const link *l = &s.outputs.items[i];
        value *y = outputs[l->place];
        given[i] = l->place < s.states.count ? y : from_steps(c->b, y, l);
    }
    return give_several(c, given, s.outputs.count);
}

/* A whole GRU, on [batch, time, features] and a state of [batch, 1, hidden]. */
static datum load_gru(call *c) {
    builder *b = c->b;
    value *inputs[RECURRENT_INPUTS] = {emit_move_axis(b, typed_argument(c, "x", SPRAT_F32), 1, 0)};
    inputs[RECURRENT_INPUT_WEIGHTS] = emit_unsqueeze(b, typed_argument(c, "w", SPRAT_F32), 0);
    inputs[RECURRENT_STATE_WEIGHTS] = emit_unsqueeze(b, typed_argument(c, "r", SPRAT_F32), 0);
    if (integer_argument(c, "has_bias")) {
        inputs[RECURRENT_BIAS] = emit_reshape_to(b, typed_argument(c, "b", SPRAT_F32), I64S(1, -1));
    }
    value *state = typed_argument(c, "initial_h", SPRAT_F32);
    state = emit_reshape_to(b, state, I64S(1, -1, integer_argument(c, "hidden")));
    bool lasts =
        c->r->is_pulsed && c->level == &c->r->top && !integer_argument(c, "reset_every_turn");
    size_t slot = 0;
    inputs[RECURRENT_STATE] = lasts ? pulse_state_open(c, state, &slot) : state;
    recurrent_attrs attrs = {
        .cell = CELL_GRU,
        .direction = integer_argument(c, "chunk") < 0 ? RECURRENT_REVERSE : RECURRENT_FORWARD,
        .activations = {[CELL_GATE] = CELL_SIGMOID, [CELL_CANDIDATE] = CELL_TANH},
        .linear_before_reset = true};
    value *outputs[2];
    emit_node(b,
              &(node_spec){.op = &op_recurrent,
                           .attrs = &attrs,
                           .inputs = inputs,
                           .input_count = RECURRENT_INPUTS,
                           .output_count = 2},
              outputs);
    if (lasts) {
        pulse_state_close(c, slot, outputs[1]);
    }
    outputs[0] = emit_move_axis(b, emit_squeeze(b, outputs[0], 1), 0, 1);
    outputs[0] = integer_argument(c, "emit_y") ? outputs[0] : emit_slice(b, outputs[0], 1, 0, 0);
    outputs[1] = emit_move_axis(b, outputs[1], 0, 1);
    return give_list(c, outputs, 2);
}

const operation scan_operations[] = {
    {"tract_core_gru_seq(x, w, r, b = 0, initial_h, hidden, chunk, has_bias = 0,"
     "                   reset_every_turn = 0, emit_y = 1)",
     .load = load_gru},
    {"tract_core_scan(body, scan, full, state, output, skip = 0, reset_every_turn = false,"
     "                external_state = false)",
     .load = load_scan},
    {.definition = "sprat_gates(x, count, hidden) = [for i in range_of([0] * count)"
                   "  yield sprat_slice(x, [i * hidden], [(i + 1) * hidden], [-1])]"},
    {.definition = "tract_core_lstm_epilogue(preact, c_prev, hidden) -> (h, c) {"
                   "  [enter, leave, forget, candidate] = sprat_gates(reshape(preact, "
                   "[shape_of(c_prev)[:-1], "
                   "-1]), 4, hidden);"
                   "  c = sigmoid(forget) * c_prev + sigmoid(enter) * tanh(candidate);"
                   "  h = sigmoid(leave) * tanh(c); }"},
    {.definition = "tract_core_gru_epilogue(xh, rh, h_prev, hidden) -> (h) {"
                   "  rows = [shape_of(h_prev)[:-1], -1];"
                   "  [x_keep, x_reset, x_new] = sprat_gates(reshape(xh, rows), 3, hidden);"
                   "  [h_keep, h_reset, h_new] = sprat_gates(reshape(rh, rows), 3, hidden);"
                   "  candidate = tanh(x_new + sigmoid(x_reset + h_reset) * h_new);"
                   "  h = candidate + sigmoid(x_keep + h_keep) * (h_prev - candidate); }"},
    {0},
};
