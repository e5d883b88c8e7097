/* The graph is evaluated on intervals, for a whole family of pairs at once: with t any step, a row
 * and a column are each `slope * t` plus a number from an interval. */
#include "passes/pulse/band.h"

#include <math.h>

#include "base/watch.h"
#include "ops/math/elementwise.h"
#include "ops/nn/norm.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { WIDEST_BAND = 1 << 16, DEEPEST = 64, MOST_VISITS = 2000, MOST_TIGHTENING = 1 << 14 };

/* A score this low has no weight in a softmax. Exporters mask with it, or with less. */
static const double HIDDEN = -1e4;

typedef struct linear_bounds {
    double slope, low, high;
    bool natural; /* a whole number that is not negative */
} linear_bounds;

static const linear_bounds anything = {.slope = 0, .low = -INFINITY, .high = INFINITY};

static linear_bounds exactly(double x) {
    return isnan(x) ? anything
                    : (linear_bounds){
                          .slope = 0, .low = x, .high = x, .natural = x >= 0 && x == floor(x)};
}

static bool is_point(linear_bounds x) {
    return x.slope == 0 && x.low == x.high;
}

static linear_bounds truth(bool surely, bool surely_not) {
    return (linear_bounds){.slope = 0, .low = surely, .high = !surely_not, .natural = true};
}

static linear_bounds sum_of_spans(linear_bounds a, linear_bounds b) {
    linear_bounds sum = {.slope = a.slope + b.slope,
                         .low = a.low + b.low,
                         .high = a.high + b.high,
                         .natural = a.natural && b.natural};
    return isnan(sum.low) || isnan(sum.high) ? anything : sum;
}

static linear_bounds scaled(linear_bounds x, double factor) {
    if (factor == 0 || (is_point(x) && x.low == 0)) {
        return exactly(0);
    }
    linear_bounds y = {.slope = x.slope == 0 ? 0 : x.slope * factor,
                       .low = (factor > 0 ? x.low : x.high) * factor,
                       .high = (factor > 0 ? x.high : x.low) * factor,
                       .natural = x.natural && exactly(factor).natural};
    return isnan(y.low) || isnan(y.high) ? anything : y;
}

/* Rounds down, or else towards zero where the sign is not known. */
static linear_bounds made_whole(linear_bounds x, bool down, bool natural) {
    if (down && x.slope == floor(x.slope)) {
        return (linear_bounds){
            .slope = x.slope, .low = floor(x.low), .high = floor(x.high), .natural = natural};
    }
    return (linear_bounds){
        .slope = x.slope, .low = x.low - 1, .high = down ? x.high : x.high + 1, .natural = natural};
}

static linear_bounds compared(binary_kind kind, linear_bounds a, linear_bounds b) {
    linear_bounds gap = sum_of_spans(a, scaled(b, -1));
    gap = gap.slope == 0 ? gap : anything;
    bool equal = gap.low == 0 && gap.high == 0, unequal = gap.low > 0 || gap.high < 0;
    switch (kind) {
    case BINARY_EQUAL:
        return truth(equal, unequal);
    case BINARY_NOT_EQUAL:
        return truth(unequal, equal);
    case BINARY_LESS:
        return truth(gap.high < 0, gap.low >= 0);
    case BINARY_LESS_EQUAL:
        return truth(gap.high <= 0, gap.low > 0);
    case BINARY_GREATER:
        return truth(gap.low > 0, gap.high <= 0);
    default:
        return truth(gap.low >= 0, gap.high < 0);
    }
}

static linear_bounds binary_span(binary_kind kind, dtype type, linear_bounds a, linear_bounds b) {
    bool level = a.slope == 0 && b.slope == 0, real = dtype_is_float(type);
    if (kind >= BINARY_EQUAL) {
        return compared(kind, a, b);
    }
    if (kind == BINARY_ADD || kind == BINARY_SUB) {
        b = kind == BINARY_SUB ? scaled(b, -1) : b;
        bool hides =
            real && level && fmin(a.high, b.high) <= HIDDEN && fmax(a.high, b.high) == INFINITY;
        return hides ? exactly(-INFINITY) : sum_of_spans(a, b);
    }
    if (kind == BINARY_MUL && (is_point(a) || is_point(b))) {
        return is_point(a) ? scaled(b, a.low) : scaled(a, b.low);
    }
    if (kind == BINARY_DIV && is_point(b) && b.low > 0) {
        linear_bounds ratio = {
            .slope = a.slope / b.low, .low = a.low / b.low, .high = a.high / b.low};
        return real ? ratio : made_whole(ratio, a.natural, a.natural);
    }
    if ((kind == BINARY_MOD || (kind == BINARY_FMOD && a.natural)) && is_point(b) && b.low > 0 &&
        !real) {
        bool known = a.low == a.high && fmod(a.slope, b.low) == 0;
        return known ? exactly(a.low - floor(a.low / b.low) * b.low)
                     : (linear_bounds){.slope = 0, .low = 0, .high = b.low - 1, .natural = true};
    }
    if (level && (kind == BINARY_MIN || (kind == BINARY_AND && type == SPRAT_BOOL))) {
        return (linear_bounds){.slope = 0, .low = fmin(a.low, b.low), .high = fmin(a.high, b.high)};
    }
    if (level && (kind == BINARY_MAX || (kind == BINARY_OR && type == SPRAT_BOOL))) {
        return (linear_bounds){.slope = 0, .low = fmax(a.low, b.low), .high = fmax(a.high, b.high)};
    }
    return anything;
}

static linear_bounds unary_span(unary_kind kind, dtype type, linear_bounds x) {
    if (kind == UNARY_NEGATE) {
        return scaled(x, -1);
    }
    if (kind == UNARY_FLOOR) {
        return made_whole(x, true, false);
    }
    if (kind == UNARY_NOT && type == SPRAT_BOOL) {
        return truth(x.high <= 0, x.low > 0);
    }
    if (kind == UNARY_ABS && x.slope == 0) {
        return (linear_bounds){
            .slope = 0, .low = fmax(fmax(x.low, -x.high), 0), .high = fmax(x.high, -x.low)};
    }
    return kind == UNARY_EXP && x.slope == 0 && x.high <= HIDDEN ? exactly(0) : anything;
}

static linear_bounds cast_span(dtype from, dtype to, linear_bounds x) {
    if (to == SPRAT_BOOL) {
        return compared(BINARY_NOT_EQUAL, x, exactly(0));
    }
    if (dtype_is_float(to)) {
        return x;
    }
    if (dtype_bits(to) < 32 || !dtype_is_signed(to)) {
        return from == SPRAT_BOOL ? x : anything;
    }
    return dtype_is_float(from) ? made_whole(x, x.low >= 0 && x.slope >= 0, false) : x;
}

static linear_bounds either(linear_bounds condition, linear_bounds a, linear_bounds b) {
    if (is_point(condition)) {
        return condition.low != 0 ? a : b;
    }
    return a.slope == b.slope ? (linear_bounds){.slope = a.slope,
                                                .low = fmin(a.low, b.low),
                                                .high = fmax(a.high, b.high)}
                              : anything;
}

int softmax_axis(const node *n) {
    const softmax_attrs *attrs = n->op == &op_softmax ? n->attrs : NULL;
    return attrs && !attrs->log ? axis_from_front(attrs->axis, n->outputs[0]->fact.rank)
                                : AXIS_NONE;
}

pair_axes input_place(pulser *p, const node *n, int input, pair_axes result) {
    const track *x = track_of(p, n->inputs[input]);
    int axes[] = {x->axis, x->second_axis};
    pair_axes found = {AXIS_NONE, AXIS_NONE};
    for (int i = 0; i < (x->pairs ? 2 : x->kind == TRACK_STREAM); i++) {
        int target = axes[i] == softmax_axis(n) ? axes[i] : node_map_axis(n, input, axes[i], 0);
        found.row = target != AXIS_NONE && target == result.row ? axes[i] : found.row;
        found.column = target != AXIS_NONE && target == result.column ? axes[i] : found.column;
    }
    return found;
}

typedef struct question {
    pulser *pulser;
    linear_bounds row, column;
    int visits;
    bool spoiled; /* a softmax sees these pairs, or the graph is too large to tell */
} question;

static linear_bounds span_of(question *q, const value *v, pair_axes where, int depth);

static linear_bounds span_of_result(question *q, const node *n, pair_axes where, int depth) {
    linear_bounds x[3] = {anything, anything, anything};
    for (int i = 0; i < n->input_count; i++) {
        linear_bounds own =
            n->inputs[i] ? span_of(q, n->inputs[i], input_place(q->pulser, n, i, where), depth)
                         : anything;
        x[i < 3 ? i : 2] = own;
    }
    dtype type = node_input_fact(n, 0)->type;
    if (n->op == &op_range && is_point(x[0]) && is_point(x[2])) {
        return sum_of_spans(x[0], scaled(where.row == 0 ? q->row : q->column, x[2].low));
    }
    if (n->op == &op_softmax && softmax_axis(n) == where.column &&
        track_of(q->pulser, n->outputs[0])->pairs) {
        bool hidden = x[0].slope == 0 && x[0].high <= HIDDEN;
        q->spoiled |= !hidden;
        return hidden ? exactly(0) : anything;
    }
    if (n->op == &op_binary) {
        return binary_span(((const binary_attrs *)n->attrs)->kind, type, x[0], x[1]);
    }
    if (n->op == &op_unary) {
        return unary_span(((const unary_function *)n->attrs)->kind, type, x[0]);
    }
    if (n->op == &op_cast) {
        return cast_span(type, n->outputs[0]->fact.type, x[0]);
    }
    return n->op == &op_where ? either(x[0], x[1], x[2]) : n->op->flags & OP_VIEW ? x[0] : anything;
}

static linear_bounds span_of(question *q, const value *v, pair_axes where, int depth) {
    double number = 0;
    const track *t = track_of(q->pulser, v);
    const node *n = v->producer;
    linear_bounds whatever = v->fact.type == SPRAT_BOOL ? truth(false, false) : anything;
    if (fact_scalar(&v->fact, &number)) {
        return exactly(number);
    }
    /* Beyond the pairs, only what may turn out to be a frame's number or a constant is followed. */
    bool placed = where.row != AXIS_NONE || where.column != AXIS_NONE || t->kind == TRACK_STATIC;
    if (!n || !(t->pairs ||
                (placed && (n->op == &op_range || (n->op->flags & (OP_VIEW | OP_ELEMENTWISE)))))) {
        return whatever;
    }
    if (depth > DEEPEST || ++q->visits > MOST_VISITS) {
        q->spoiled |= t->pairs;
        return whatever;
    }
    if (n->op == &op_range && t->kind != TRACK_STREAM) {
        return whatever;
    }
    linear_bounds result = span_of_result(q, n, where, depth + 1);
    return v->fact.type == SPRAT_BOOL && (result.low < 0 || result.high > 1) ? whatever : result;
}

typedef struct search {
    pulser *pulser;
    const value *value;
    pair_axes where;
    double nothing;
} search;

static bool is_nothing(const search *s, linear_bounds row, linear_bounds column) {
    question q = {.pulser = s->pulser, .row = row, .column = column};
    linear_bounds x = span_of(&q, s->value, s->where, 0);
    return !q.spoiled && x.slope == 0 &&
           (s->nothing == 0 ? x.low == 0 && x.high == 0 : x.high <= HIDDEN);
}

static bool is_nothing_beyond(const search *s, int64_t distance, int direction) {
    double edge = (double)(distance + 1);
    linear_bounds column =
        direction > 0
            ? (linear_bounds){.slope = 1, .low = edge, .high = INFINITY, .natural = true}
            : (linear_bounds){.slope = 1, .low = -INFINITY, .high = -edge, .natural = true};
    return is_nothing(s, (linear_bounds){.slope = 1, .low = 0, .high = 0, .natural = true}, column);
}

/* How far from the diagonal anything lies, on one side; -1 if there is no telling. */
static int64_t reach_of(const search *s, int direction) {
    int64_t too_near = -1, far_enough = WIDEST_BAND;
    if (!is_nothing_beyond(s, far_enough, direction)) {
        return -1;
    }
    while (far_enough - too_near > 1) {
        int64_t middle = (too_near + far_enough) / 2;
        *(is_nothing_beyond(s, middle, direction) ? &far_enough : &too_near) = middle;
    }
    return far_enough;
}

/* Where steps start at a multiple of the pulse, blocks may spare them some of the band. */
static int64_t aligned_reach(const search *s, int64_t pulse, int64_t reach, int direction) {
    for (; reach > 0 && reach * pulse <= MOST_TIGHTENING; reach--) {
        double column = (double)(direction > 0 ? pulse - 1 + reach : -reach);
        for (int64_t row = 0; row < pulse; row++) {
            if (watch_stops(NODE_WORK) || !is_nothing(s,
                                                      (linear_bounds){.slope = (double)pulse,
                                                                      .low = (double)row,
                                                                      .high = (double)row,
                                                                      .natural = true},
                                                      (linear_bounds){.slope = (double)pulse,
                                                                      .low = column,
                                                                      .high = column,
                                                                      .natural = true})) {
                return reach;
            }
        }
    }
    return reach;
}

bool find_band(pulser *p, const value *v, pair_axes where, double nothing, int64_t row_delay,
               int64_t column_delay, frame_band *result) {
    search s = {.pulser = p, .value = v, .where = where, .nothing = nothing};
    int64_t pulse = track_of(p, v)->pulse, behind = reach_of(&s, -1), ahead = reach_of(&s, 1);
    if (behind < 0 || ahead < 0) {
        return false;
    }
    frame_band loose = {
        .delay = max_i64(row_delay, column_delay + ahead), .behind = behind, .ahead = ahead};
    frame_band aligned = {.delay = 0,
                          .behind = aligned_reach(&s, pulse, behind, -1),
                          .ahead = aligned_reach(&s, pulse, ahead, 1)};
    aligned.delay = round_up(max_i64(row_delay, column_delay + aligned.ahead), pulse);
    *result = aligned.delay <= loose.delay ? aligned : loose;
    return true;
}
