#include "kernels/survey.h"

#include <math.h>

#include <math.h>

#include "kernels/isa/vec.h"

/* Integers below this count as short. Trained weights in bf16 span more bits. */
#define SHORT_INTEGER 1024.0F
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

/* Only the lanes of `counted` are counted, so the others may repeat weights. */
ALWAYS_INLINE void add_weights(lane_statistics *t, vf x, vi counted) {
    vf magnitude = vf_abs(x);
    vi zero = (vi)magnitude == 0; /* compared as bits, so that a denormal does not count as zero */
    vf unit = vf_select(zero, vf_splat(INFINITY), lowest_bit(magnitude));
    t->least = vf_min(x, t->least);
    t->greatest = vf_max(x, t->greatest);
    t->smallest = vf_min(magnitude, t->smallest);
    t->unit = vf_min(unit, t->unit);
    t->zeros -= zero & counted;
    t->integers -= (unit >= 1.0F) & ~zero & counted;
}

static void judge_column(weight_survey *survey, const lane_statistics *t, int lane, int64_t depth) {
    float largest = fmaxf(t->greatest[lane], -t->least[lane]), unit = t->unit[lane];
    if (t->zeros[lane] == depth) {
        return;
    }
    survey->largest = fmaxf(survey->largest, largest);
    survey->finer_than_f16 |= unit < 0x1p-24F;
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
        lane_statistics t = empty_tally();
        for (int64_t k = 0; k < w->depth; k++) {
            add_weights(&t, vf_load_n(w->data + k * w->row_stride + first, count), vi_splat(-1));
        }
        lane_statistics seen = t; /* picking lanes of `t` itself would keep it out of registers */
        for (int lane = 0; lane < count; lane++) {
            judge_column(survey, &seen, lane, w->depth);
        }
    }
}

static void add_contiguous_column(weight_survey *survey, const float *column, int64_t depth) {
    lane_statistics t = empty_tally();
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES) {
        add_weights(&t, vf_load(column + k), vi_splat(-1));
    }
    for (; k < depth; k++) {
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
