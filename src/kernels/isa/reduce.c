#include <math.h>

#include "kernels/isa/vec_rows.h"
#include "kernels/reduce.h"

/* `kind` is a constant wherever the functions that take it are inlined. */

ALWAYS_INLINE float neutral(reduce_kind kind) {
    return kind == REDUCE_SUM       ? 0
           : kind == REDUCE_PRODUCT ? 1
           : kind == REDUCE_MIN     ? INFINITY
                                    : -INFINITY;
}

ALWAYS_INLINE vf combine(reduce_kind kind, vf a, vf b) {
    switch (kind) {
    case REDUCE_SUM:
        return a + b;
    case REDUCE_PRODUCT:
        return a * b;
    case REDUCE_MIN:
        return vf_minimum(a, b);
    default:
        return vf_maximum(a, b);
    }
}

ALWAYS_INLINE float across_lanes(reduce_kind kind, vf v) {
    if (kind == REDUCE_SUM) {
        return vf_sum(v);
    }
    if (kind == REDUCE_PRODUCT) {
        float product = 1;
        for (int lane = 0; lane < LANES; lane++) {
            product *= v[lane];
        }
        return product;
    }
    if (vi_any(vf_is_nan(v))) {
        return NAN;
    }
    return kind == REDUCE_MAX ? vf_largest(v) : -vf_largest(-v);
}

/* Four vectors that lie `pitch` apart. */
ALWAYS_INLINE vf combine_four(reduce_kind kind, const float *from, int64_t pitch, int64_t lanes) {
    vf front = combine(kind, vf_load_n(from, lanes), vf_load_n(from + pitch, lanes));
    vf back = combine(kind, vf_load_n(from + 2 * pitch, lanes), vf_load_n(from + 3 * pitch, lanes));
    return combine(kind, front, back);
}

/* Rows this short go one to a lane, which spares a sum across the lanes for each. */
enum { TINY_ROW = 4 };

ALWAYS_INLINE vf load_column(const float *from, int64_t pitch, int64_t rows) {
#if defined(SPRAT_AVX512)
    vi wanted = vi_lane_numbers() * (int32_t)pitch;
    int64_t span = (rows - 1) * pitch + 1;
    vf parts[TINY_ROW];
#pragma GCC unroll 4
    for (int i = 0; i < TINY_ROW; i++) {
        parts[i] =
            vf_load_n(from + min_i64(i * LANES, span), clamp_i64(span - i * LANES, 0, LANES));
    }
    return vf_select(wanted < 2 * LANES,
                     _mm512_permutex2var_ps(parts[0], (__m512i)wanted, parts[1]),
                     _mm512_permutex2var_ps(parts[2], (__m512i)wanted, parts[3]));
#else
    vf column = vf_zero();
    for (int r = 0; r < rows; r++) {
        column[r] = from[r * pitch];
    }
    return column;
#endif
}

ALWAYS_INLINE vf reduce_tiny_rows(reduce_kind kind, const float *from, int64_t rows,
                                  int64_t length) {
    vf total = load_column(from, length, rows);
    for (int64_t c = 1; c < length; c++) {
        total = combine(kind, total, load_column(from + c, length, rows));
    }
    return total;
}

/* So many elements are summed apart, or narrow vectors would add up more rounding errors. */
enum { LONG_RUN = 32 * LANES };

ALWAYS_INLINE void reduce_rows_by(reduce_kind kind, float *to, const float *from, int64_t rows,
                                  int64_t length) {
    if (length <= TINY_ROW) {
        for (; rows >= LANES; rows -= LANES, to += LANES, from += LANES * length) {
            vf_store(to, reduce_tiny_rows(kind, from, LANES, length));
        }
        if (rows > 0) {
            vf_store_n(to, reduce_tiny_rows(kind, from, rows, length), rows);
        }
        return;
    }
    int64_t tail = length % LANES, whole = length - tail;
    for (int64_t r = 0; r < rows; r++, from += length) {
        vf total = vf_keep_first(vf_load_n(from + whole, tail), tail, neutral(kind));
        int64_t i = 0;
        for (; i + LONG_RUN <= whole; i += LONG_RUN) {
            vf part = combine_four(kind, from + i, LANES, LANES);
            for (int64_t k = 4 * LANES; k < LONG_RUN; k += 4 * LANES) {
                part = combine(kind, part, combine_four(kind, from + i + k, LANES, LANES));
            }
            total = combine(kind, total, part);
        }
        for (; i + 4 * LANES <= whole; i += 4 * LANES) {
            total = combine(kind, total, combine_four(kind, from + i, LANES, LANES));
        }
        for (; i < whole; i += LANES) {
            total = combine(kind, total, vf_load(from + i));
        }
        to[r] = across_lanes(kind, total);
    }
}

/* Rows are taken this many at a time, so that memory is read in a few forward streams. */
enum { ROW_GROUP = 8 };

ALWAYS_INLINE void reduce_strip(reduce_kind kind, float *to, bool first, const float *from,
                                int64_t pitch, int64_t rows, int64_t lanes) {
    vf total = first ? vf_splat(neutral(kind)) : vf_load_n(to, lanes);
    int64_t r = 0;
    for (; r + 4 <= rows; r += 4) {
        total = combine(kind, total, combine_four(kind, from + r * pitch, pitch, lanes));
    }
    for (; r < rows; r++) {
        total = combine(kind, total, vf_load_n(from + r * pitch, lanes));
    }
    vf_store_n(to, total, lanes);
}

ALWAYS_INLINE void reduce_columns_by(reduce_kind kind, float *to, const float *from, int64_t pitch,
                                     int64_t rows, int64_t columns) {
    int64_t group = pitch <= 64 ? 8 * ROW_GROUP : ROW_GROUP;
    for (int64_t r = 0; r < rows; r += group) {
        const float *first = from + r * pitch;
        int64_t count = min_i64(group, rows - r), c = 0;
        for (; c + LANES <= columns; c += LANES) {
            reduce_strip(kind, to + c, r == 0, first + c, pitch, count, LANES);
        }
        if (c < columns) {
            reduce_strip(kind, to + c, r == 0, first + c, pitch, count, columns - c);
        }
    }
}

static void reduce_rows(reduce_kind kind, float *to, const float *from, int64_t rows,
                        int64_t length) {
    if (kind == REDUCE_MAX) {
        reduce_rows_by(REDUCE_MAX, to, from, rows, length);
    } else if (kind == REDUCE_MIN) {
        reduce_rows_by(REDUCE_MIN, to, from, rows, length);
    } else if (kind == REDUCE_PRODUCT) {
        reduce_rows_by(REDUCE_PRODUCT, to, from, rows, length);
    } else {
        reduce_rows_by(REDUCE_SUM, to, from, rows, length);
    }
}

static void reduce_columns(reduce_kind kind, float *to, const float *from, int64_t pitch,
                           int64_t rows, int64_t columns) {
    if (kind == REDUCE_MAX) {
        reduce_columns_by(REDUCE_MAX, to, from, pitch, rows, columns);
    } else if (kind == REDUCE_MIN) {
        reduce_columns_by(REDUCE_MIN, to, from, pitch, rows, columns);
    } else if (kind == REDUCE_PRODUCT) {
        reduce_columns_by(REDUCE_PRODUCT, to, from, pitch, rows, columns);
    } else {
        reduce_columns_by(REDUCE_SUM, to, from, pitch, rows, columns);
    }
}

ALWAYS_INLINE vf load_spaced(const float *from, int64_t pitch) {
    if (pitch <= TINY_ROW) {
        return pitch == 1 ? vf_load(from) : load_column(from, pitch, LANES);
    }
    vf column = vf_zero();
#pragma GCC unroll 16
    for (int r = 0; r < LANES; r++) {
        column[r] = from[r * pitch];
    }
    return column;
}

static int64_t skip_settled(const float *means, const float *firsts, int64_t pitch, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vf mean = vf_load(means + i), first = load_spaced(firsts + i * pitch, pitch);
        vi close = vf_abs(mean - first) <= vf_abs(mean) * MEAN_ERROR_BOUND;
        if (vi_any(close & (mean != first))) {
            break;
        }
    }
    return i;
}

/* ---- Locating. The smallest is found as the largest of the negated elements. ---- */

/* A bit for each lane where the comparison holds. */
ALWAYS_INLINE uint32_t lane_bits(vi holds) {
#if defined(SPRAT_AVX512)
    return _mm512_movepi32_mask((__m512i)holds);
#elif defined(SPRAT_AVX2)
    return (uint32_t)_mm256_movemask_ps((vf)holds);
#else
    vi bits = holds & (vi){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

ALWAYS_INLINE uint32_t matches(const float *x, int64_t lanes, float wanted) {
    vf v = vf_load_n(x, lanes);
    return lane_bits((v == wanted) | vf_is_nan(v)) & ((1U << lanes) - 1);
}

/* The row holds `wanted`, and holds no NaN unless that is one. */
ALWAYS_INLINE int64_t find(const float *x, int64_t length, float wanted, bool last) {
    int64_t tail = length % LANES, whole = length - tail;
    if (last) {
        uint32_t bits = matches(x + whole, tail, wanted);
        for (; bits == 0 && whole > 0; whole -= LANES) {
            bits = matches(x + whole - LANES, LANES, wanted);
        }
        return whole + 31 - __builtin_clz(bits | 1);
    }
    for (int64_t i = 0; i < whole; i += LANES) {
        uint32_t bits = matches(x + i, LANES, wanted);
        if (bits != 0) {
            return i + __builtin_ctz(bits);
        }
    }
    return whole + __builtin_ffs((int)matches(x + whole, tail, wanted)) - 1;
}

static void locate_in_rows(int64_t *to, const float *from, int64_t rows, int64_t length,
                           bool smallest, bool last) {
    enum { BATCH = 32, CACHED_ELEMENTS = 4096 };
    int64_t batch = clamp_i64(CACHED_ELEMENTS / length, 1, BATCH);
    for (int64_t first = 0; first < rows; first += batch) {
        int64_t count = min_i64(batch, rows - first);
        float extremes[BATCH];
        reduce_rows(smallest ? REDUCE_MIN : REDUCE_MAX, extremes, from + first * length, count,
                    length);
        for (int64_t r = 0; r < count; r++) {
            to[first + r] = find(from + (first + r) * length, length, extremes[r], last);
        }
    }
}

ALWAYS_INLINE vf negate_if(bool negate, vf v) {
    return (vf)((vi)v ^ (negate ? INT32_MIN : 0));
}

static void locate_in_columns(int64_t *to, const float *from, int64_t pitch, int64_t rows,
                              int64_t columns, bool smallest, bool last) {
    enum { STRIPS = 64 };
    int64_t start = last ? rows - 1 : 0, direction = last ? -1 : 1;
    for (int64_t c = 0; c < columns; c += STRIPS * LANES) {
        int64_t width = min_i64(STRIPS * LANES, columns - c), strips = ceil_div(width, LANES);
        vf best[STRIPS], where[STRIPS];
        for (int64_t s = 0; s < strips; s++) {
            best[s] = vf_splat(-INFINITY);
            where[s] = (vf)vi_splat((int32_t)start);
        }
        for (int64_t r = start; r >= 0 && r < rows; r += direction) {
            const float *row = from + r * pitch + c;
            for (int64_t s = 0; s < strips; s++) {
                vf x = vf_load_n(row + s * LANES, min_i64(LANES, width - s * LANES));
                x = negate_if(smallest, x);
                vi better = ~((x <= best[s]) | vf_is_nan(best[s]));
                best[s] = vf_select(better, x, best[s]);
                where[s] = vf_select(better, (vf)vi_splat((int32_t)r), where[s]);
            }
        }
        int32_t positions[STRIPS * LANES];
        memcpy(positions, where, (size_t)width * sizeof *positions);
        for (int64_t i = 0; i < width; i++) {
            to[c + i] = positions[i];
        }
    }
}

static int64_t locate_beyond(int64_t *to, int64_t wanted, const float *from, int64_t *begin,
                             int64_t end, float bound, bool smaller) {
    vf limit = negate_if(smaller, vf_splat(bound));
    int64_t found = 0, i = *begin;
    for (; i < end && found < wanted; i += LANES) {
        while (i + 2 * LANES <= end && !vi_any(~(negate_if(smaller, vf_load(from + i)) <= limit))) {
            i += LANES;
        }
        int64_t lanes = min_i64(LANES, end - i);
        uint32_t within = lane_bits(negate_if(smaller, vf_load_n(from + i, lanes)) <= limit);
        for (uint32_t bits = ~within & ((1U << lanes) - 1); bits != 0; bits &= bits - 1) {
            to[found++] = i + __builtin_ctz(bits);
        }
    }
    *begin = min_i64(i, end);
    return found;
}

const reduce_kernels ISA_NAME(reduce_kernels) = {
    .rows = reduce_rows,
    .columns = reduce_columns,
    .skip_settled = skip_settled,
    .locate_in_rows = locate_in_rows,
    .locate_in_columns = locate_in_columns,
    .locate_beyond = locate_beyond,
};
