/* Attention under a banded or block mask.
 *
 * A tensor over pairs of frames waits until a sum takes one of its two axes away. If all but a band
 * around its diagonal is then provably nothing, the nodes that lead to it are computed on one
 * step's rows and on the columns that those reach. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/shape/shape.h"
#include "passes/pulse/band.h"

enum { MOST_NODES = 64 };

static const char UNBOUNDED[] =
    "it relates every frame to every other, as attention does without a banded or block mask";

static bool takes_shape(const node *n, int input) {
    return input == 1 && (n->op == &op_reshape || n->op == &op_expand);
}

static bool starts_or_continues_pairs(pulser *p, const node *n) {
    const fact *f = &n->outputs[0]->fact;
    track y = {
        .kind = TRACK_BLOCKED, .axis = AXIS_NONE, .pairs = true, .culprit = n, .reason = UNBOUNDED};
    int found = 0;
    for (int axis = 0; axis < f->rank; axis++) {
        int64_t pulse = 0;
        if (dim_is_fixed(f->shape[axis])) {
            continue;
        }
        if (!size_growth(&p->timeline, f->shape[axis], p->pulse, &pulse) || pulse == 0 ||
            (found > 0 && pulse != y.pulse)) {
            return false;
        }
        *(found++ ? &y.second_axis : &y.axis) = axis;
        y.pulse = pulse;
    }
    for (int i = 0; found == 2 && i < n->input_count; i++) {
        const track *x = input_track(p, i);
        pair_axes own = input_place(p, n, i, (pair_axes){y.axis, y.second_axis});
        int placed = (own.row != AXIS_NONE) + (own.column != AXIS_NONE);
        if (x->pairs                  ? placed != 2
            : x->kind == TRACK_STREAM ? placed != 1 || x->outer != 1
                                      : x->kind == TRACK_BLOCKED && !takes_shape(n, i)) {
            return false;
        }
        y.culprit = x->pairs ? x->culprit : y.culprit;
    }
    if (found != 2 || n->output_count != 1 || (n->op->flags & OP_IMPURE)) {
        return false;
    }
    *track_of(p, n->outputs[0]) = y;
    return true;
}

/* The nodes that lead to one sum. Each is listed once for each way round that it is used. */
typedef struct region {
    pulser *pulser;
    struct {
        const value *original;
        pair_axes where;
        value *copy;
    } members[MOST_NODES];
    int count;
    int64_t delays[2]; /* of the latest stream among the rows, and among the columns */
    frame_band band;
    int64_t pulse;
    dim columns; /* how many the whole signal has */
} region;

static int find_member(const region *r, const value *v, pair_axes where) {
    int index = 0;
    while (index < r->count &&
           (r->members[index].original != v || r->members[index].where.row != where.row)) {
        index++;
    }
    return index;
}

/* Lists what `v` needs before `v` itself. */
static bool survey(region *r, const value *v, pair_axes where, int depth) {
    track *t = track_of(r->pulser, v);
    if (t->kind == TRACK_STREAM) {
        int side = where.column != AXIS_NONE;
        *t = side ? certain(r->pulser, t) : settled(r->pulser, t);
        r->delays[side] = max_i64(r->delays[side], t->delay);
    }
    if (!t->pairs || find_member(r, v, where) < r->count) {
        return true;
    }
    const node *n = v->producer;
    bool fits = depth < MOST_NODES && softmax_axis(n) != where.row;
    for (int i = 0; fits && i < n->input_count; i++) {
        fits = survey(r, n->inputs[i], input_place(r->pulser, n, i, where), depth + 1);
    }
    if (!fits || r->count == MOST_NODES) {
        return false;
    }
    r->members[r->count].original = v;
    r->members[r->count++].where = where;
    return true;
}

/* Overwrites the columns that lie outside the signal. */
static value *emit_only_real_columns(region *r, value *v, int axis, double fill) {
    border_attrs attrs = {.axis = axis,
                          .mode = PAD_CONSTANT,
                          .pulse = r->pulse,
                          .first = -(r->band.delay + r->band.behind)};
    return emit_border(r->pulser, v, &attrs, r->columns,
                       emit_scalar(&r->pulser->b, v->fact.type, fill));
}

static value *operand(region *r, const value *v, pair_axes where) {
    const track *t = track_of(r->pulser, v);
    if (t->pairs) {
        return r->members[find_member(r, v, where)].copy;
    }
    if (t->kind != TRACK_STREAM) {
        return t->value;
    }
    if (where.column == AXIS_NONE) {
        return delayed(r->pulser, t, r->band.delay - t->delay).value;
    }
    return emit_delay(r->pulser, t->value, t->axis, r->band.delay - r->band.ahead - t->delay,
                      r->band.behind + r->band.ahead);
}

static value *copy_member(region *r, const node *n, pair_axes where) {
    pulser *p = r->pulser;
    const fact *f = &n->outputs[0]->fact;
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < f->rank; axis++) {
        int64_t extra = axis == where.column ? r->band.behind + r->band.ahead : 0;
        shape[axis] = dim_is_fixed(f->shape[axis]) ? f->shape[axis].value : r->pulse + extra;
    }
    value **inputs = arena_new(&p->b.graph->arena, value *, n->input_count), *copy = NULL;
    if (!inputs) {
        return builder_fail_memory(&p->b);
    }
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = takes_shape(n, i) ? emit_i64s(&p->b, shape, f->rank)
                                      : operand(r, n->inputs[i], input_place(p, n, i, where));
    }
    if (softmax_axis(n) == where.column) {
        inputs[0] = emit_only_real_columns(r, inputs[0], where.column, -INFINITY);
    }
    emit_like(&p->b, n, inputs, &copy);
    return copy;
}

/* What the columns that a node takes away must be, for them not to matter. False for other nodes.
 */
static bool takes_columns_away(const node *n, double *nothing) {
    reduce_kind kind = n->op == &op_reduce ? ((const reduce_attrs *)n->attrs)->kind : REDUCE_MEAN;
    *nothing = kind == REDUCE_MAX && node_input_fact(n, 0)->type != SPRAT_BOOL ? -INFINITY : 0;
    return n->op == &op_matmul || kind == REDUCE_SUM || kind == REDUCE_MAX;
}

static bool pulse_sum_of_pairs(pulser *p, const node *n) {
    int input = n->input_count > 1 && input_track(p, 1)->pairs;
    const track *x = input_track(p, input),
                *other = input_track(p, n->input_count > 1 ? 1 - input : input);
    double nothing = 0;
    if (!x->pairs || !takes_columns_away(n, &nothing) || other->kind == TRACK_BLOCKED) {
        return false;
    }
    bool first_stays = node_map_axis(n, input, x->axis, 0) != AXIS_NONE;
    pair_axes where =
        first_stays ? (pair_axes){x->axis, x->second_axis} : (pair_axes){x->second_axis, x->axis};
    int axis = node_map_axis(n, input, where.row, 0);
    bool has_values = other->kind == TRACK_STREAM;
    if (axis == AXIS_NONE || has_values != (n->op == &op_matmul) ||
        (has_values &&
         (other->outer != 1 || node_map_axis(n, 1 - input, other->axis, 0) != AXIS_NONE))) {
        return false;
    }
    const value *pairs = n->inputs[input], *values = n->inputs[1 - input];
    pair_axes along = {AXIS_NONE, other->axis};
    region r = {.pulser = p, .pulse = x->pulse, .columns = pairs->fact.shape[where.column]};
    if (!survey(&r, pairs, where, 0) || !survey(&r, values, along, 0) ||
        !find_band(p, pairs, where, nothing, r.delays[0], r.delays[1], &r.band)) {
        return false;
    }
    for (int i = 0; i < r.count; i++) {
        r.members[i].copy = copy_member(&r, r.members[i].original->producer, r.members[i].where);
    }
    value *inputs[2], *y = NULL;
    inputs[input] = emit_only_real_columns(&r, operand(&r, pairs, where), where.column, nothing);
    inputs[1 - input] = operand(&r, values, along);
    if (has_values) {
        inputs[1 - input] = emit_only_real_columns(&r, inputs[1 - input], other->axis, 0);
    }
    emit_like(&p->b, n, inputs, &y);
    set_stream(p, 0, y, axis, 1, r.band.delay);
    return true;
}

bool pulse_pairs(pulser *p, const node *n) {
    return n->input_count > 0 && (starts_or_continues_pairs(p, n) || pulse_sum_of_pairs(p, n));
}
