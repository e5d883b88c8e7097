#include "kernels/reduce.h"
#include "kernels/isa/vec_strided.h"
#include "kernels/isa/vec_typed.h"

/* A `reducer` is a constant wherever the functions that take it are inlined. They count in words of
 * four bytes, so that one loop serves elements of both sizes. */
typedef struct reducer {
    binary_kind kind;
    sprat_dtype type;
} reducer;

ALWAYS_INLINE vf combine(reducer r, vf a, vf b) {
    return typed_combine(r.kind, r.type, a, b);
}

ALWAYS_INLINE vf neutral(reducer r) {
    bool extreme = r.kind == BINARY_MIN || r.kind == BINARY_MAX, low = r.kind == BINARY_MAX;
    int number = r.kind == BINARY_MUL;
    switch (r.type) {
    case SPRAT_F32:
        return vf_splat(!extreme ? (float)number : low ? -INFINITY : INFINITY);
    case SPRAT_F64:
        return (vf)vd_splat(!extreme ? (float)number : low ? -INFINITY : INFINITY);
    case SPRAT_I32:
        return (vf)vi_splat(!extreme ? number : low ? INT32_MIN : INT32_MAX);
    case SPRAT_I64:
        return (vf)((!extreme ? number : low ? INT64_MIN : INT64_MAX) - (vl){0});
    default:
        return (vf)vi_splat(low ? 0 : -1);
    }
}

/* Leaves the result in the first lane. */
ALWAYS_INLINE vf across_lanes(reducer r, vf v) {
    UNROLL for (int distance = LANES / 2; distance >= number_size(r.type) / 4; distance /= 2) {
        v = combine(r, v, vf_exchange(v, distance));
    }
    return v;
}

/* Four vectors that lie `pitch` apart. */
ALWAYS_INLINE vf combine_four(reducer r, const float *from, int64_t pitch, int64_t lanes) {
    vf front = combine(r, vf_load_n(from, lanes), vf_load_n(from + pitch, lanes));
    vf back = combine(r, vf_load_n(from + 2 * pitch, lanes), vf_load_n(from + 3 * pitch, lanes));
    return combine(r, front, back);
}

/* Rows this short go one to a lane, which spares a sum across the lanes for each. */
ALWAYS_INLINE vf reduce_tiny_rows(reducer r, const float *from, int64_t rows, int64_t length) {
    vf total = vf_load_strided(from, length, rows);
    for (int64_t c = 1; c < length; c++) {
        total = combine(r, total, vf_load_strided(from + c, length, rows));
    }
    return total;
}

/* So many floats are summed apart, or narrow vectors would add up more rounding errors. */
enum { LONG_RUN = 32 * LANES };

ALWAYS_INLINE void reduce_rows_by(reducer r, float *to, const matrix_span *m) {
    const int64_t words = number_size(r.type) / 4, length = m->columns * words;
    const float *from = m->data;
    int64_t rows = m->rows, tail = length % LANES, whole = length - tail;
    if (r.type == SPRAT_F32 && length > 1 && length <= MOST_SHUFFLED_STRIDE) {
        for (; rows >= LANES; rows -= LANES, to += LANES, from += LANES * length) {
            vf_store(to, reduce_tiny_rows(r, from, LANES, length));
        }
        if (rows > 0) {
            vf_store_n(to, reduce_tiny_rows(r, from, rows, length), rows);
        }
        return;
    }
    vi in_tail = vi_lane_numbers() < (int32_t)tail;
    for (; rows > 0; rows--, from += length, to += words) {
        vf total = vf_select(in_tail, vf_load_n(from + whole, tail), neutral(r));
        int64_t i = 0;
        for (; r.type == SPRAT_F32 && r.kind == BINARY_ADD && i + LONG_RUN <= whole;
             i += LONG_RUN) {
            vf part = combine_four(r, from + i, LANES, LANES);
            for (int64_t k = 4 * LANES; k < LONG_RUN; k += 4 * LANES) {
                part += combine_four(r, from + i + k, LANES, LANES);
            }
            total += part;
        }
        for (; i + 4 * LANES <= whole; i += 4 * LANES) {
            total = combine(r, total, combine_four(r, from + i, LANES, LANES));
        }
        for (; i < whole; i += LANES) {
            total = combine(r, total, vf_load(from + i));
        }
        total = across_lanes(r, total);
        memcpy(to, &total, (size_t)words * sizeof *to);
    }
}

/* Rows are taken this many at a time, so that memory is read in a few forward streams. */
enum { ROW_GROUP = 8 };

ALWAYS_INLINE void reduce_strip(reducer r, float *to, bool first, const float *from, int64_t pitch,
                                int64_t rows, int64_t lanes) {
    vf total = first ? neutral(r) : vf_load_n(to, lanes);
    int64_t i = 0;
    for (; i + 4 <= rows; i += 4) {
        total = combine(r, total, combine_four(r, from + i * pitch, pitch, lanes));
    }
    for (; i < rows; i++) {
        total = combine(r, total, vf_load_n(from + i * pitch, lanes));
    }
    vf_store_n(to, total, lanes);
}

ALWAYS_INLINE void reduce_columns_by(reducer r, float *to, const matrix_span *m) {
    const int64_t words = number_size(r.type) / 4, pitch = m->pitch * words;
    int64_t rows = m->rows, columns = m->columns * words;
    int64_t group = pitch <= 64 ? 8 * ROW_GROUP : ROW_GROUP;
    for (int64_t i = 0; i < rows; i += group) {
        const float *first = (const float *)m->data + i * pitch;
        int64_t count = min_i64(group, rows - i), c = 0;
        for (; r.type == SPRAT_F32 && c + LANES <= columns; c += LANES) {
            reduce_strip(r, to + c, i == 0, first + c, pitch, count, LANES);
        }
        for (; c < columns; c += LANES) {
            reduce_strip(r, to + c, i == 0, first + c, pitch, count, min_i64(LANES, columns - c));
        }
    }
}

ALWAYS_INLINE void reduce_by(reducer r, bool rows, void *to, const matrix_span *m) {
    if (rows) {
        reduce_rows_by(r, to, m);
    } else {
        reduce_columns_by(r, to, m);
    }
}

ALWAYS_INLINE void reduce_as(sprat_dtype type, reduce_kind kind, bool rows, void *to,
                             const matrix_span *m) {
    if (kind == REDUCE_MAX) {
        reduce_by((reducer){BINARY_MAX, type}, rows, to, m);
    } else if (kind == REDUCE_MIN) {
        reduce_by((reducer){BINARY_MIN, type}, rows, to, m);
    } else if (kind == REDUCE_PRODUCT && type != SPRAT_U64) {
        reduce_by((reducer){BINARY_MUL, type}, rows, to, m);
    } else if (type != SPRAT_U64) {
        reduce_by((reducer){BINARY_ADD, type}, rows, to, m);
    }
}

static void reduce(reduce_kind kind, bool rows, void *to, const matrix_span *m) {
    if (m->type == SPRAT_F32) {
        reduce_as(SPRAT_F32, kind, rows, to, m);
    } else if (m->type == SPRAT_F64) {
        reduce_as(SPRAT_F64, kind, rows, to, m);
    } else if (m->type == SPRAT_I32) {
        reduce_as(SPRAT_I32, kind, rows, to, m);
    } else if (m->type == SPRAT_I64 || kind < REDUCE_MIN) { /* sums and products need no sign */
        reduce_as(SPRAT_I64, kind, rows, to, m);
    } else {
        reduce_as(SPRAT_U64, kind, rows, to, m);
    }
}

static void reduce_rows(reduce_kind kind, void *to, const matrix_span *from) {
    reduce(kind, true, to, from);
}

static void reduce_columns(reduce_kind kind, void *to, const matrix_span *from) {
    reduce(kind, false, to, from);
}

static int64_t skip_settled(const float *means, const float *firsts, int64_t pitch, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vf mean = vf_load(means + i), first = vf_load_strided(firsts + i * pitch, pitch, LANES);
        vi close = vf_abs(mean - first) <= vf_abs(mean) * MEAN_ERROR_BOUND;
        if (vi_any(close & (mean != first))) {
            break;
        }
    }
    return i;
}

const reduce_kernels ISA_NAME(reduce_kernels) = {
    .rows = reduce_rows, .columns = reduce_columns, .skip_settled = skip_settled};
