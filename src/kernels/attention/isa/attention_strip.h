/* Attention for a strip of queries, one in each lane.
 *
 * The softmax then needs no sums across lanes, and keys and values are read one number at a time,
 * so neither is transposed. Keys pass in chunks, and when one raises a query's best score, what has
 * been summed for that query is scaled down to match. */
#pragma once

#include "kernels/attention/isa/attention_rounding.h"
#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_bytes.h"
#include "kernels/isa/vec_math.h"

enum {
    STRIP_VECTORS = VECTOR_REGISTERS >= 32 ? 4 : 3,
    STRIP_ROWS = STRIP_VECTORS * LANES,
    TALLEST_TILE = 8,
};

typedef struct strip {
    const attention_head *h;
    const attention_row *rows;
    int count;
    lookahead *upcoming;
    int64_t tiles_left;         /* roughly: each fetches its share of what is upcoming */
    vf *queries, *chunk, *sums; /* each row of these has STRIP_VECTORS */
    /* In this range of keys, no query of a vector has anything to mask. */
    int64_t open_begin[STRIP_VECTORS], open_end[STRIP_VECTORS];
    vf best[STRIP_VECTORS], total[STRIP_VECTORS];
    /* With rounding: what a code of 1 stands for, in each query, key and value. */
    vf query_steps[STRIP_VECTORS];
    const float *k_steps, *v_steps;
} strip;

/* ---- Masks ---- */

/* Whether each lane of the vector at `key` lies in the span. */
ALWAYS_INLINE vi within(const attention_span *span, int64_t key) {
    vi lanes = vi_lane_numbers();
    return (lanes >= (int32_t)clamp_i64(span->begin - key, 0, LANES)) &
           (lanes < (int32_t)clamp_i64(span->end - key, 0, LANES));
}

/* What the mask adds to the scores from `key` on. */
ALWAYS_INLINE vf mask_at(const attention_head *h, const attention_span *span, int64_t key) {
    int64_t count = min_i64(h->keys - key, LANES);
    if (h->boolean_mask) {
        const uint8_t *from = span->mask;
        vi seen = h->mask_step ? vi_load_bytes(from + key, count) : vi_splat(*from);
        return vf_select(seen != 0, vf_zero(), vf_splat(-INFINITY));
    }
    const float *from = span->mask;
    return h->mask_step ? vf_load_n(from + key, count) : vf_splat(*from);
}

ALWAYS_INLINE vf capped(const attention_head *h, vf scores) {
    return vf_tanh(scores / h->softcap) * h->softcap;
}

/* The mask of one query from `key` on, with -infinity for what is hidden. */
ALWAYS_INLINE vf whole_mask_at(const attention_head *h, const attention_span *span, int64_t key) {
    vf m = vf_zero();
    if (span->mask) {
        m = mask_at(h, span, key);
        m = vf_select(m < span->cutoff, vf_splat(-INFINITY), m);
    }
    if (key < span->begin || span->end < min_i64(key + LANES, h->keys)) {
        m = vf_select(within(span, key), m, vf_splat(-INFINITY));
    }
    return m;
}

/* Masks the scores of one vector of queries, for LANES keys. */
static void mask_square(const strip *s, int vector, int64_t key, vf *scores) {
    const attention_head h = *s->h;
    vf masks[LANES];
    for (int r = 0; r < LANES; r++) {
        int row = vector * LANES + r;
        masks[r] = row < s->count ? whole_mask_at(&h, &s->rows[row].span, key) : vf_zero();
    }
    vf_transpose(masks);
    UNROLL_LANES for (int i = 0; i < LANES; i++, scores += STRIP_VECTORS) {
        *scores = vf_select(masks[i] == -INFINITY, masks[i], *scores + masks[i]);
    }
}

static void adjust_chunk(const strip *s, int64_t first, int64_t keys, int vectors) {
    for (int v = 0; v < vectors; v++) {
        for (int64_t i = 0; i < keys && s->h->softcap > 0; i++) {
            s->chunk[i * STRIP_VECTORS + v] = capped(s->h, s->chunk[i * STRIP_VECTORS + v]);
        }
        for (int64_t i = 0; i < keys; i += LANES) {
            if (first + i < s->open_begin[v] || first + min_i64(i + LANES, keys) > s->open_end[v]) {
                mask_square(s, v, first + i, s->chunk + i * STRIP_VECTORS + v);
            }
        }
    }
}

/* ---- One chunk of keys ---- */

/* Enough sums to hide the latency of each. */
ALWAYS_INLINE int tile_height(int vectors) {
    return vectors * TALLEST_TILE <= VECTOR_REGISTERS / 2 ? TALLEST_TILE : TALLEST_TILE / 2;
}

ALWAYS_INLINE void fetch_share(strip *s) {
    if (s->upcoming && s->upcoming->lines > 0) {
        lookahead_fetch(s->upcoming, max_i64(s->tiles_left--, 1));
    }
}

/* sums[r] = the sum over i of a[r][i * step] * row i of b. */
ALWAYS_INLINE void multiply_tile(vf sums[][STRIP_VECTORS], const float *const *a, int64_t step,
                                 const vf *b, int64_t depth, int vectors, bool rounds) {
    const int height = tile_height(vectors);
    UNROLL for (int r = 0; r < height; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = vf_zero();
        }
    }
    int64_t at = 0;
    do {
        UNROLL for (int r = 0; r < height; r++) {
            vf x = rounds ? (vf)vi_splat_quad(a[r] + at) : vf_splat(a[r][at]);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = multiply_add(rounds, sums[r][v], x, b[v]);
            }
        }
        at += step;
        b += STRIP_VECTORS;
    } while (--depth > 0);
}

ALWAYS_INLINE void score_chunk(strip *s, int64_t first, int64_t keys, int vectors, bool rounds) {
    const attention_head h = *s->h;
    const int height = tile_height(vectors);
    vf *to = s->chunk;
    for (int64_t key = 0; key < keys; key += height) {
        fetch_share(s);
        const float *k[TALLEST_TILE];
        UNROLL for (int r = 0; r < height; r++) {
            k[r] = h.k + (first + min_i64(key + r, keys - 1)) * h.k_pitch;
        }
        vf sums[TALLEST_TILE][STRIP_VECTORS];
        multiply_tile(sums, k, 1, s->queries, rounds ? depth_words(h.depth) : h.depth, vectors,
                      rounds);
        UNROLL for (int r = 0; r < height; r++, to += STRIP_VECTORS) {
            float step = rounds ? s->k_steps[first + min_i64(key + r, keys - 1)] : 1;
            UNROLL for (int v = 0; v < vectors; v++) {
                to[v] =
                    rounds ? vf_from_int((vi)sums[r][v]) * (s->query_steps[v] * step) : sums[r][v];
            }
        }
    }
}

/* Turns the scores into weights. `decay` is what earlier weights now count for. With `v_steps`,
 * each weight takes its value's step in, and is measured for rounding. */
ALWAYS_INLINE void weigh_chunk(strip *s, int64_t keys, vf *decay, int vectors, const float *v_steps,
                               magnitudes *measured) {
    vf best[STRIP_VECTORS], shift[STRIP_VECTORS], total[STRIP_VECTORS];
    vf *chunk = s->chunk, *end = chunk + keys * STRIP_VECTORS;
    UNROLL for (int v = 0; v < vectors; v++) {
        best[v] = s->best[v];
    }
    for (const vf *scores = chunk; scores < end; scores += STRIP_VECTORS) {
        UNROLL for (int v = 0; v < vectors; v++) {
            best[v] = vf_max(scores[v], best[v]);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        shift[v] = vf_select(best[v] == -INFINITY, vf_zero(), best[v]);
        decay[v] = vf_exp2_nonpositive((s->best[v] - shift[v]) * LOG2_E);
        s->best[v] = best[v];
        total[v] = vf_zero();
    }
    for (vf *scores = chunk; scores < end; scores += STRIP_VECTORS) {
        UNROLL for (int v = 0; v < vectors; v++) {
            scores[v] = vf_exp2_nonpositive((scores[v] - shift[v]) * LOG2_E);
            total[v] += scores[v];
            if (measured) {
                scores[v] *= v_steps[(scores - chunk) / STRIP_VECTORS];
                add_magnitude(&measured[v], scores[v]);
            }
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        s->total[v] = vf_fma(s->total[v], decay[v], total[v]);
    }
}

/* Joins the weights of each two keys in one word, and gives each query's step. */
ALWAYS_INLINE void round_chunk(const strip *s, int64_t keys, const magnitudes *measured, vf *steps,
                               int vectors) {
    vf factors[STRIP_VECTORS], *to = s->chunk;
    UNROLL for (int v = 0; v < vectors; v++) {
        steps[v] = step_by_magnitudes(measured[v]);
        factors[v] = 1 / steps[v];
        if (keys % 2 != 0) {
            to[keys * STRIP_VECTORS + v] = vf_zero();
        }
    }
    for (const vf *from = to; from < s->chunk + keys * STRIP_VECTORS;
         from += (ptrdiff_t)2 * STRIP_VECTORS, to += STRIP_VECTORS) {
        UNROLL for (int v = 0; v < vectors; v++) {
            to[v] = vf_join_halves(from[v], from[STRIP_VECTORS + v], factors[v], factors[v]);
        }
    }
}

/* With `steps`, `first` and `keys` count pairs of rounded keys. */
ALWAYS_INLINE void blend_chunk(strip *s, int64_t first, int64_t keys, const vf *decay,
                               const vf *steps, int vectors) {
    const attention_head h = *s->h;
    const int height = tile_height(vectors);
    vf *to = s->sums;
    for (int64_t column = 0; column < h.value_depth; column += height) {
        fetch_share(s);
        const float *values[TALLEST_TILE];
        UNROLL for (int r = 0; r < height; r++) {
            values[r] = h.v + first * h.v_pitch + column + r;
        }
        vf sums[TALLEST_TILE][STRIP_VECTORS];
        multiply_tile(sums, values, h.v_pitch, s->chunk, keys, vectors, steps != NULL);
        UNROLL for (int r = 0; r < height; r++, to += STRIP_VECTORS) {
            UNROLL for (int v = 0; v < vectors; v++) {
                to[v] = vf_fma(to[v], decay[v],
                               steps ? vf_from_int((vi)sums[r][v]) * steps[v] : sums[r][v]);
            }
        }
    }
}

ALWAYS_INLINE void attend_chunk_fixed(strip *s, int64_t first, int64_t keys, int vectors,
                                      bool rounds) {
    vf decay[STRIP_VECTORS], steps[STRIP_VECTORS];
    score_chunk(s, first, keys, vectors, rounds);
    adjust_chunk(s, first, keys, vectors);
    if (rounds) {
        magnitudes measured[STRIP_VECTORS] = {0};
        weigh_chunk(s, keys, decay, vectors, s->v_steps + first, measured);
        round_chunk(s, keys, measured, steps, vectors);
        blend_chunk(s, first / 2, (keys + 1) / 2, decay, steps, vectors);
    } else {
        weigh_chunk(s, keys, decay, vectors, NULL, NULL);
        blend_chunk(s, first, keys, decay, NULL, vectors);
    }
}

ALWAYS_INLINE void attend_chunk_as(strip *s, int64_t first, int64_t keys, bool rounds) {
    if (s->count > (STRIP_VECTORS - 1) * LANES) {
        attend_chunk_fixed(s, first, keys, STRIP_VECTORS, rounds);
    } else if (s->count > 2 * LANES) {
        attend_chunk_fixed(s, first, keys, 3, rounds);
    } else if (s->count > LANES) {
        attend_chunk_fixed(s, first, keys, 2, rounds);
    } else {
        attend_chunk_fixed(s, first, keys, 1, rounds);
    }
}

__attribute__((noinline)) static void attend_chunk(strip *s, int64_t first, int64_t keys) {
    attend_chunk_as(s, first, keys, false);
}

__attribute__((noinline)) static void attend_rounded_chunk(strip *s, int64_t first, int64_t keys) {
    attend_chunk_as(s, first, keys, true);
}

/* ---- Into the lanes, and out again ---- */

/* Spare lanes repeat the last query. */
static void start_vector(strip *s, int v) {
    const attention_head h = *s->h;
    const float *queries[LANES];
    float sinks[LANES];
    int64_t begin = 0, end = h.keys;
    for (int r = 0; r < LANES; r++) {
        const attention_row *row = &s->rows[min_i64(v * LANES + r, s->count - 1)];
        queries[r] = row->q;
        sinks[r] = row->sink;
        begin = max_i64(begin, row->span.begin);
        end = min_i64(end, row->span.mask ? 0 : row->span.end);
    }
    s->open_begin[v] = begin;
    s->open_end[v] = end;
    s->best[v] = vf_load(sinks);
    s->total[v] = vf_splat(1); /* the sink's weight, which decays to 0 if there is none */
    for (int64_t i = 0; i < h.depth; i += LANES) {
        vf square[LANES], *to = s->queries + i * STRIP_VECTORS + v;
        UNROLL_LANES for (int r = 0; r < LANES; r++) {
            square[r] = vf_load_n(queries[r] + i, min_i64(h.depth - i, LANES)) * h.scale;
        }
        vf_transpose(square);
        UNROLL_LANES for (int64_t r = 0; r < LANES; r++) {
            to[r * STRIP_VECTORS] = square[r];
        }
    }
    if (HAS_FAST_DOT2 && h.rounds) {
        s->query_steps[v] = round_queries(s->queries + v, STRIP_VECTORS, h.depth);
    }
    for (int64_t i = 0; i < h.v_pitch; i++) {
        s->sums[i * STRIP_VECTORS + v] = vf_zero();
    }
}

/* Gives a bit for each lane whose result is not finite. */
static uint64_t finish_vector(const strip *s, int v) {
    const attention_row *rows = s->rows + (ptrdiff_t)v * LANES;
    int64_t count = min_i64(s->count - v * LANES, LANES), depth = s->h->value_depth;
    vf factor = 1 / s->total[v], zeros = vf_zero();
    for (int64_t i = 0; i < depth; i += LANES) {
        vf square[LANES], sum = vf_zero();
        UNROLL_LANES for (int r = 0; r < LANES; r++) {
            square[r] = s->sums[(i + r) * STRIP_VECTORS + v] * factor;
            sum += square[r];
        }
        zeros = vf_fma(sum, vf_zero(), zeros);
        vf_transpose(square);
        UNROLL_LANES for (int r = 0; r < LANES; r++) {
            if (r < count) {
                vf_store_n(rows[r].out + i, square[r], min_i64(depth - i, LANES));
            }
        }
    }
    uint64_t doubtful = 0;
    for (int r = 0; r < count && vi_any(zeros != 0); r++) {
        doubtful |= (uint64_t)(zeros[r] != 0) << r;
    }
    return doubtful;
}

static uint64_t attend(const attention_head *h, const attention_row *rows, int count,
                       const attention_space *space, int64_t begin, int64_t end) {
    int64_t tile_rows = end - begin + ceil_div(end - begin, ATTENTION_CHUNK_KEYS) * h->value_depth;
    strip s = {
        .h = h,
        .rows = rows,
        .count = count,
        .upcoming = space->upcoming,
        .tiles_left = tile_rows / tile_height((count + LANES - 1) / LANES),
        .queries = (vf *)space->queries,
        .chunk = (vf *)space->chunk,
        .sums = (vf *)space->sums,
        .k_steps = space->k_steps,
        .v_steps = space->v_steps,
    };
    for (int v = 0; v * LANES < count; v++) {
        start_vector(&s, v);
    }
    /* Chunks end at fixed keys, so that a query's bits do not depend on its neighbours. */
    for (int64_t key = h->rounds ? begin - begin % 2 : begin, next = 0; key < end; key = next) {
        next = min_i64(round_up(key + 1, ATTENTION_CHUNK_KEYS), end);
        (HAS_FAST_DOT2 && h->rounds ? attend_rounded_chunk : attend_chunk)(&s, key, next - key);
    }
    uint64_t doubtful = 0;
    for (int v = 0; v * LANES < count; v++) {
        doubtful |= finish_vector(&s, v) << v * LANES;
    }
    return doubtful;
}
