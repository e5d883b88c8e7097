#include "kernels/survey.h"

#include <math.h>

#include "kernels/isa/vec.h"

/* Integers below this count as short. Trained weights in bf16 span more bits. */
#define SHORT_INTEGER 1024.0F
#define LEAST_F16 0x1p-24F
/* A weight this much smaller than its column's largest is at risk from the others' rounding. */
#define SMALL_SHARE (1.0F / 256)

enum { INTEGER_SHARE = 8 }; /* a column counts as integers if one weight in so many is one */

/* What each lane has seen. */
typedef struct lane_statistics {
    vf least, greatest, smallest; /* the last is a magnitude */
    vf unit;                      /* the largest power of two that divides them all */
    vi zeros, integers;           /* the latter without the zeros */
} lane_statistics;

ALWAYS_INLINE lane_statistics empty_tally(void) {
    vf high = vf_splat(INFINITY);
    return (lane_statistics){.least = high, .greatest = -high, .smallest = high, .unit = high};
}

/* The value of the lowest set bit of a magnitude that is not zero. */
ALWAYS_INLINE vf lowest_bit(vf magnitude) {
    vu bits = (vu)magnitude;
    return vf_select((bits << 9) == 0, magnitude, magnitude - (vf)(bits & (bits - 1)));
}

/* All but the unit and the integers. Only the lanes of `counted` are counted, so the others may
 * repeat weights. Zeros are compared as bits, so that a denormal is none. */
ALWAYS_INLINE void add_range(lane_statistics *t, vf x, vi counted) {
    t->least = vf_min(x, t->least);
    t->greatest = vf_max(x, t->greatest);
    t->smallest = vf_min(vf_abs(x), t->smallest);
    t->zeros -= ((vi)vf_abs(x) == 0) & counted;
}

ALWAYS_INLINE void add_weights(lane_statistics *t, vf x, vi counted) {
    vi zero = (vi)vf_abs(x) == 0;
    vf unit = vf_select(zero, vf_splat(INFINITY), lowest_bit(vf_abs(x)));
    add_range(t, x, counted);
    t->unit = vf_min(unit, t->unit);
    t->integers -= (unit >= 1.0F) & ~zero & counted;
}

ALWAYS_INLINE vf largest_of(const lane_statistics *t) {
    return vf_max(t->greatest, -t->least);
}

/* Tallies `count` vectors that lie `pitch` apart. Once each lane has shown fine bits, a smaller
 * unit changes no verdict, and below 1 there are no integers. That spares trained weights most
 * work. */
static lane_statistics tally(const float *data, int64_t pitch, int64_t count, int64_t lanes) {
    enum { FIRST_VECTORS = 8 };
    lane_statistics t = empty_tally();
    int64_t k = 0;
    for (; k < min_i64(count, FIRST_VECTORS); k++) {
        add_weights(&t, vf_load_n(data + k * pitch, lanes), vi_splat(-1));
    }
    if (!vi_any((t.unit >= LEAST_F16) | (largest_of(&t) < SHORT_INTEGER * t.unit))) {
        lane_statistics quick = t;
        for (int64_t rest = k; rest < count; rest++) {
            add_range(&quick, vf_load_n(data + rest * pitch, lanes), vi_splat(-1));
        }
        if (!vi_any(largest_of(&quick) >= 1.0F)) {
            return quick;
        }
    }
    for (; k < count; k++) {
        add_weights(&t, vf_load_n(data + k * pitch, lanes), vi_splat(-1));
    }
    return t;
}

static void judge_column(weight_survey *survey, const lane_statistics *t, int lane, int64_t depth) {
    float largest = fmaxf(t->greatest[lane], -t->least[lane]), unit = t->unit[lane];
    if (t->zeros[lane] == depth) {
        return;
    }
    survey->largest = fmaxf(survey->largest, largest);
    survey->finer_than_f16 |= unit < LEAST_F16;
    survey->zeros += t->zeros[lane];
    survey->integers |= unit >= 1 || largest < SHORT_INTEGER * unit ||
                        (int64_t)INTEGER_SHARE * t->integers[lane] >= depth;
    /* Where flushing leaves nothing of a column, `largest` is 0 and it does not count. */
    survey->one_signed |= (t->least[lane] >= 0 || t->greatest[lane] <= 0) &&
                          t->smallest[lane] < SMALL_SHARE * largest;
}

/* A column in each lane. */
static void add_neighbouring_columns(weight_survey *survey, const weight_columns *w) {
    for (int64_t first = 0; first < w->columns; first += LANES) {
        int64_t count = min_i64(LANES, w->columns - first);
        lane_statistics seen = tally(w->data + first, w->row_stride, w->depth, count);
        for (int lane = 0; lane < count; lane++) {
            judge_column(survey, &seen, lane, w->depth);
        }
    }
}

static void add_contiguous_column(weight_survey *survey, const float *column, int64_t depth) {
    lane_statistics t = tally(column, LANES, depth / LANES, LANES);
    for (int64_t k = depth - depth % LANES; k < depth; k++) {
        add_weights(&t, vf_splat(column[k]), (vi){-1});
    }
    lane_statistics whole = {.least = {-vf_largest(-t.least)},
                             .greatest = {vf_largest(t.greatest)},
                             .smallest = {-vf_largest(-t.smallest)},
                             .unit = {-vf_largest(-t.unit)}};
    for (int lane = 0; lane < LANES; lane++) {
        whole.zeros[0] += t.zeros[lane];
        whole.integers[0] += t.integers[lane];
    }
    judge_column(survey, &whole, 0, depth);
}

static void add_columns(weight_survey *survey, const weight_columns *w) {
    if (w->depth > INT32_MAX) { /* too deep to count, so assume the worst */
        survey->integers = true;
    } else if (w->row_stride != 1) {
        add_neighbouring_columns(survey, w);
    } else {
        for (int64_t n = 0; n < w->columns; n++) {
            add_contiguous_column(survey, w->data + n * w->column_stride, w->depth);
        }
    }
}

static void add_squares(float *sums, const float *weights, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        sums[i] += weights[i] * weights[i];
    }
}

static void add_shares(float *shares, const float *weights, int64_t count) {
    vf energy = vf_zero();
    for (int64_t i = 0; i < count; i += LANES) {
        vf item = vf_load_n(weights + i, min_i64(LANES, count - i));
        energy = vf_fma(item, item, energy);
    }
    float total = vf_sum(energy), scale = total == 0 ? 0 : total < INFINITY ? 1 / total : NAN;
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t lanes = min_i64(LANES, count - i);
        vf item = vf_load_n(weights + i, lanes);
        vf_store_n(shares + i, vf_fma(item * scale, item, vf_load_n(shares + i, lanes)), lanes);
    }
}

const survey_kernels ISA_NAME(survey_kernels) = {
    .add_columns = add_columns, .add_squares = add_squares, .add_shares = add_shares};
