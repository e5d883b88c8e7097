#include "kernels/attention/attention.h"

#include "kernels/attention/isa/attention_strip.h"

enum { BLEND_VECTORS = 8 };

static float mask_of_key(const attention_head *h, const attention_span *span, int64_t key) {
    int64_t at = key * h->mask_step;
    if (h->boolean_mask) {
        return ((const uint8_t *)span->mask)[at] ? 0 : -INFINITY;
    }
    return ((const float *)span->mask)[at];
}

static attention_span narrowed(const attention_head *h, attention_span span) {
    vf best = vf_splat(-INFINITY);
    vi undefined = {0};
    for (int64_t key = span.begin; key < span.end; key += LANES) {
        vf x = vf_select(within(&span, key), mask_at(h, &span, key), best);
        best = vf_max(x, best);
        undefined |= x != x;
    }
    float cutoff = vf_largest(best) - ATTENTION_HIDDEN_GAP;
    span.cutoff = cutoff > -FLT_MAX ? cutoff : -FLT_MAX;
    if (vi_any(undefined)) {
        return span;
    }
    while (span.end - span.begin >= LANES &&
           !vi_any(mask_at(h, &span, span.end - LANES) >= span.cutoff)) {
        span.end -= LANES;
    }
    while (span.end > span.begin && mask_of_key(h, &span, span.end - 1) < span.cutoff) {
        span.end--;
    }
    while (span.begin < span.end && mask_of_key(h, &span, span.begin) < span.cutoff) {
        span.begin++;
    }
    for (int64_t key = span.begin; key < span.end; key += LANES) {
        if (vi_any(within(&span, key) & (mask_at(h, &span, key) != 0))) {
            return span;
        }
    }
    span.mask = NULL;
    return span;
}

/* Whether the mask only makes keys more or less likely, as a bias for their positions does. */
static bool is_bias(const attention_head *h, const attention_span *span) {
    if (h->boolean_mask || h->mask_step == 0) {
        return false;
    }
    const float *mask = span->mask;
    int64_t key = span->begin;
    vf energy = vf_zero();
    for (; key + LANES < span->end; key += LANES) {
        energy = vf_fma(vf_load(mask + key), vf_load(mask + key), energy);
    }
    vf last = vf_load_n(mask + key, span->end - key);
    energy = vf_fma(last, last, energy);
    return !vi_any(~(energy < ATTENTION_HIDDEN_GAP)) && vi_any(energy > 0);
}

static void survey(const attention_head *h, attention_span *span) {
    if (is_bias(h, span)) {
        span->cutoff = -FLT_MAX;
    } else {
        *span = narrowed(h, *span);
    }
}

/* Scales, caps and masks the scores. */
static void adjust(const attention_head *h, const attention_span *span, float *scores,
                   int64_t first) {
    for (int64_t key = first; key < span->end; key += LANES) {
        vf x = vf_load(scores + key) * h->scale;
        if (h->softcap > 0) {
            x = capped(h, x);
        }
        if (span->mask) {
            vf m = mask_at(h, span, key);
            x = vf_select(m < span->cutoff, vf_splat(-INFINITY), x + m);
        }
        vf_store(scores + key, x);
    }
}

ALWAYS_INLINE void hide_outside(const attention_span *span, float *scores, int64_t key) {
    vf_store(scores + key,
             vf_select(within(span, key), vf_load(scores + key), vf_splat(-INFINITY)));
}

static float weigh(const attention_head *h, const attention_row *row, float *scores) {
    const attention_span *span = &row->span;
    int64_t first = span->begin & -LANES, last = (span->end - 1) & -LANES;
    /* Without a mask, the scale can wait for the exponential. */
    bool raw = !span->mask && !(h->softcap > 0) && h->scale > 0 && row->sink == -INFINITY;
    if (!raw) {
        adjust(h, span, scores, first);
    }
    if (first != span->begin) {
        hide_outside(span, scores, first);
    }
    if (last + LANES != span->end) {
        hide_outside(span, scores, last);
    }
    vf best = vf_splat(row->sink), other = vf_load(scores + last);
    for (int64_t key = first; key < last; key += (int64_t)2 * LANES) {
        best = vf_max(vf_load(scores + key), best);
        other = vf_max(vf_load(scores + key + LANES), other);
    }
    float largest = vf_largest(vf_max(other, best));
    vf shift = vf_splat(largest == -INFINITY ? 0 : largest), sum = vf_zero();
    vf factor = vf_splat(raw ? h->scale * LOG2_E : LOG2_E);
    for (int64_t key = first; key <= last; key += LANES) {
        vf weight = vf_exp2_nonpositive((vf_load(scores + key) - shift) * factor);
        vf_store(scores + key, weight);
        sum += weight;
    }
    return vf_sum(sum) + (row->sink == -INFINITY ? 0 : expf(row->sink - largest));
}

/* The last of the vectors has `lanes` lanes. */
ALWAYS_INLINE void blend_fixed(const attention_head *h, const attention_row *row,
                               const float *weights, float factor, int64_t column, int vectors,
                               int64_t lanes) {
    enum { KEYS_AHEAD = 16 };
    vf sums[BLEND_VECTORS] = {0};
    for (int64_t key = row->span.begin; key < row->span.end; key++) {
        const float *from = h->v + key * h->v_pitch + column;
        if (weights[key] == 0) {
            continue;
        }
        UNROLL for (int v = 0; v < vectors; v++, from += LANES) {
            if (v * LANES % 16 == 0) {
                prefetch_to_l2((uintptr_t)from +
                               (uintptr_t)h->v_pitch * KEYS_AHEAD * sizeof(float));
            }
            vf x = v + 1 < vectors || lanes == LANES ? vf_load(from) : vf_load_n(from, lanes);
            sums[v] = vf_fma(vf_splat(weights[key]), x, sums[v]);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        vf_store_n(row->out + column + (ptrdiff_t)v * LANES, sums[v] * factor,
                   v + 1 < vectors ? LANES : lanes);
    }
}

static void blend(const attention_head *h, const attention_row *row, const float *weights,
                  float factor) {
    for (int64_t column = 0; column < h->value_depth;) {
        int64_t left = h->value_depth - column, whole = left / LANES;
        int vectors = whole >= BLEND_VECTORS ? BLEND_VECTORS : whole >= 4 ? 4 : whole >= 2 ? 2 : 1;
        if (vectors == BLEND_VECTORS) {
            blend_fixed(h, row, weights, factor, column, BLEND_VECTORS, LANES);
        } else if (vectors == 4) {
            blend_fixed(h, row, weights, factor, column, 4, LANES);
        } else if (vectors == 2) {
            blend_fixed(h, row, weights, factor, column, 2, LANES);
        } else {
            blend_fixed(h, row, weights, factor, column, 1, min_i64(left, LANES));
        }
        column += (int64_t)vectors * LANES;
    }
}

static void copy(float *to, int64_t to_pitch, const float *from, int64_t from_pitch, int64_t rows,
                 int64_t columns) {
    for (int64_t r = 0; r < rows; r++, to += to_pitch, from += from_pitch) {
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES) {
            vf_store(to + c, vf_load(from + c));
        }
        for (; c < to_pitch; c += LANES) {
            vf_store(to + c, c < columns ? vf_load_n(from + c, columns - c) : vf_zero());
        }
    }
}

const attention_kernels ISA_NAME(attention_kernels) = {
    .strip_rows = STRIP_ROWS,
    .survey = survey,
    .weigh = weigh,
    .blend = blend,
    .copy = copy,
    .round_keys = HAS_FAST_DOT2 ? round_keys : NULL,
    .attend = attend,
};
