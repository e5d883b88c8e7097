/* Delays, windows and feedback: the arithmetic that the rules share. */
#include "ops/math/elementwise.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"
#include "passes/pulse/pulser.h"

track *track_of(pulser *p, const value *v) {
    track *t = &p->tracks[v ? v->id + 1 : 0];
    if (v && v->constant && t->kind == TRACK_NONE) {
        *t = (track){.kind = TRACK_STATIC, .value = emit_tensor(&p->b, v->constant)};
    }
    return t;
}

track *input_track(pulser *p, int input) {
    return track_of(p, p->node->inputs[input]);
}

void block_output(pulser *p, int output, const char *reason) {
    *track_of(p, p->node->outputs[output]) =
        (track){.kind = TRACK_BLOCKED, .culprit = p->node, .reason = reason};
}

void block(pulser *p, const char *reason) {
    for (int i = 0; i < p->node->output_count; i++) {
        block_output(p, i, reason);
    }
}

void set_stream(pulser *p, int output, value *v, int axis, int64_t outer, int64_t delay) {
    const value *original = p->node->outputs[output];
    dim length = dim_div(fact_dim(&original->fact, axis), dim_of(outer));
    int64_t pulse = 0;
    if (!size_growth(&p->timeline, length, p->pulse, &pulse)) {
        block_output(p, output,
                     "its length does not follow from the signal's length in a known way");
    } else if (pulse == 0 || !dim_is(fact_dim(&v->fact, axis), pulse * outer)) {
        block_output(p, output,
                     "its length does not grow with the signal, as when tracing has "
                     "written down the length of its example");
    } else {
        *track_of(p, original) = (track){.kind = TRACK_STREAM,
                                         .value = v,
                                         .axis = axis,
                                         .outer = outer,
                                         .pulse = pulse,
                                         .delay = delay,
                                         .length = length};
    }
}

static value *add_input(pulser *p, const char *name, const fact *f) {
    value *v = NULL;
    status added = name ? graph_add_input(p->b.graph, name, f, &v) : fail_memory();
    return added == SPRAT_OK ? v : builder_fail(&p->b, added, "%s", error_message());
}

static value *counter(pulser *p, const char *name, value **input) {
    *input = *input ? *input : add_input(p, name, &(fact){.type = SPRAT_I64});
    return *input;
}

value *emit_position(pulser *p) {
    return counter(p, PULSE_POSITION, &p->position);
}

value *emit_length(pulser *p, dim size) {
    return emit_size(&p->b, size, counter(p, PULSE_LENGTH, &p->length));
}

value *emit_frame_numbers(pulser *p, int64_t pulse, int64_t delay) {
    builder *b = &p->b;
    value *within = emit_range(b, emit_i64(b, -delay), emit_i64(b, pulse - delay), emit_i64(b, 1));
    return emit_binary(b, BINARY_ADD, within,
                       emit_binary(b, BINARY_MUL, emit_position(p), emit_i64(b, pulse)));
}

/* Frozen streams know each delay by its name. */
value *emit_delay(pulser *p, value *v, int axis, int64_t delay, int64_t overlap) {
    if (delay + overlap == 0) {
        return v;
    }
    builder *b = &p->b;
    const char *name = b->name;
    b->name = arena_format(&b->graph->arena, "delay_%d", p->delay_count++);
    builder_check(b, b->name ? SPRAT_OK : fail_memory());
    v = emit(b, &op_delay, &(delay_attrs){.axis = axis, .delay = delay, .overlap = overlap},
             INPUTS(v));
    b->name = name;
    return v;
}

value *emit_border(pulser *p, value *v, const border_attrs *attrs, dim end, value *fill) {
    value *position = emit_position(p);
    return emit(&p->b, &op_border, attrs,
                INPUTS(v, position, dim_is_unknown(end) ? NULL : emit_length(p, end), fill));
}

/* How many frames x can be ahead of the length that is certain: some, if its end is cut off. */
static int64_t lead_over_length(const pulser *p, const track *x) {
    enum { MOST_STEPS = 512 };
    int64_t lead = 0, first = ceil_div(p->timeline.far, p->pulse);
    for (int64_t k = first; k < first + min_i64(p->timeline.period, MOST_STEPS); k++) {
        int64_t length = 0;
        size_at(&p->timeline, x->length, k * p->pulse, &length);
        lead = max_i64(lead, k * x->pulse - x->delay - length);
    }
    return lead;
}

/* How far past a window's other end the sources of its padded frames may lie. */
static int64_t reach(pad_mode mode, int64_t padded, int64_t extent) {
    int64_t furthest = mode == PAD_CONSTANT ? 0 : mode == PAD_EDGE ? padded : 2 * padded;
    return max_i64(furthest - (extent - 1), 0);
}

frames windowed(pulser *p, const track *given, border padding, int64_t extent, int64_t stride) {
    bool pads = padding.before > 0 || padding.after > 0;
    track x = pads ? settled(p, given) : *given;
    padding = x.padded ? x.padding : padding;
    bool ends = padding.after > 0 || (padding.before > 0 && padding.mode != PAD_CONSTANT);
    int64_t overlap = max_i64(extent - stride, 0);
    int64_t ahead = reach(padding.mode, padding.before, extent);
    int64_t behind = reach(padding.mode, padding.after, extent);

    /* The first window has to start at a step's frame, in line with the stride. */
    int64_t lag = x.delay + ahead + overlap - padding.before;
    int64_t extra = round_up(max_i64(lag + (ends ? lead_over_length(p, &x) : 0), 0), stride) - lag;
    frames result = {.value = emit_delay(p, x.value, x.axis, extra, behind + overlap + ahead),
                     .delay = (lag + extra) / stride,
                     .first = -(lag + extra + padding.before)};

    /* A delay starts out as zeros, which is all that a causal layer needs. */
    if (ends || (padding.before > 0 && (x.delay > 0 || padding.fill))) {
        border_attrs attrs = {.axis = x.axis,
                              .mode = padding.mode,
                              .pulse = x.pulse,
                              .first = result.first - behind,
                              .behind = behind,
                              .ahead = ahead};
        result.value =
            emit_border(p, result.value, &attrs, ends ? x.length : dim_unknown(), padding.fill);
    }
    return result;
}

track settled(pulser *p, const track *x) {
    if (!x->padded) {
        return *x;
    }
    frames f = windowed(p, x, (border){0}, 1, 1);
    return (track){.kind = TRACK_STREAM,
                   .value = f.value,
                   .axis = x->axis,
                   .outer = 1,
                   .pulse = x->pulse,
                   .delay = f.delay,
                   .length = x->padded_length};
}

track delayed(pulser *p, const track *given, int64_t count) {
    track x = settled(p, given);
    x.delay += count;
    if (x.timeless || count == 0) {
        return x;
    }
    if (x.outer == 1) {
        x.value = emit_delay(p, x.value, x.axis, count, 0);
        return x;
    }
    builder *b = &p->b;
    value *shape = emit_shape(b, x.value);
    int64_t before = fact_span(&x.value->fact, 0, x.axis).value * x.outer;
    value *unfolded = emit_reshape_to(b, x.value, I64S(before, x.pulse, -1));
    x.value = emit_reshape(b, emit_delay(p, unfolded, 1, count, 0), shape);
    return x;
}

track certain(pulser *p, const track *given) {
    track x = settled(p, given);
    return delayed(p, &x, lead_over_length(p, &x));
}

static bool is_zero(const value *v) {
    const uint8_t *bytes =
        v->constant && !dtype_is_indirect(v->fact.type) ? v->constant->data : NULL;
    for (size_t i = 0; bytes && i < tensor_bytes(v->constant); i++) {
        if (bytes[i] != 0) {
            return false;
        }
    }
    return bytes != NULL;
}

feedback feedback_open(pulser *p, const fact *f, value *initial, int64_t start) {
    builder *b = &p->b;
    const char *name = arena_format(&b->graph->arena, PULSE_STATE "%zu", p->next_states.count);
    builder_check(b, list_push(&p->next_states, (port){.name = name}));
    fact shape = fact_unknown(f->type);
    fact_copy_shape(&shape, f);
    value *state = add_input(p, name, &shape);
    if (start > 0 || (initial && !is_zero(initial))) {
        value *waiting = emit_binary(b, BINARY_LESS_EQUAL, emit_position(p), emit_i64(b, start));
        state = emit_where(b, waiting, initial ? initial : emit_scalar(b, f->type, 0), state);
    }
    return (feedback){state, name};
}

void feedback_close(pulser *p, const feedback *f, value *next) {
    for (size_t i = p->next_states.count; i-- > 0;) {
        if (p->next_states.items[i].name == f->name) {
            p->next_states.items[i].value = next;
            return;
        }
    }
}
