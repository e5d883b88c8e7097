#include "kernels/locate.h"
#include "kernels/isa/vec_typed.h"

/* `type` is a constant wherever the functions that take it are inlined. */

ALWAYS_INLINE vi is_nan(sprat_dtype type, vf x) {
    return type == SPRAT_F32 ? vf_is_nan(x) : type == SPRAT_F64 ? (vi)vd_is_nan((vd)x) : (vi){0};
}

/* What reverses the order of elements when it is XORed with them: the smallest is then found as the
 * largest. */
ALWAYS_INLINE vi reversal(sprat_dtype type, bool reverses) {
    vi bits = type == SPRAT_F32   ? vi_splat(INT32_MIN)
              : type == SPRAT_F64 ? (vi)vd_splat(-0.0)
                                  : vi_splat(-1);
    return bits & -(int32_t)reverses;
}

/* ---- In rows. Positions count words of four bytes, until the end. ---- */

ALWAYS_INLINE uint32_t matches(sprat_dtype type, const float *x, int64_t words, vf wanted) {
    vf v = vf_load_n(x, words);
    return vi_bits((vi)typed_equal(type, v, wanted) | is_nan(type, v)) & ((1U << words) - 1);
}

/* The row holds `wanted`, and holds no NaN unless that is one. */
ALWAYS_INLINE int64_t find(sprat_dtype type, const float *x, int64_t words, vf wanted, bool last) {
    int64_t tail = words % LANES, whole = words - tail;
    if (last) {
        uint32_t bits = matches(type, x + whole, tail, wanted);
        for (; bits == 0 && whole > 0; whole -= LANES) {
            bits = matches(type, x + whole - LANES, LANES, wanted);
        }
        return whole + 31 - __builtin_clz(bits | 1);
    }
    for (int64_t i = 0; i < whole; i += LANES) {
        uint32_t bits = matches(type, x + i, LANES, wanted);
        if (bits != 0) {
            return i + __builtin_ctz(bits);
        }
    }
    return whole + __builtin_ffs((int)matches(type, x + whole, tail, wanted)) - 1;
}

ALWAYS_INLINE void find_each(sprat_dtype type, int64_t *to, const matrix_span *m,
                             const char *extremes, bool last) {
    int64_t size = number_size(type), words = m->columns * size / 4;
    for (int64_t r = 0; r < m->rows; r++) {
        vf wanted = typed_splat(size, extremes + r * size);
        to[r] = find(type, (const float *)m->data + r * words, words, wanted, last) / (size / 4);
    }
}

static void in_rows(int64_t *to, const matrix_span *from, bool smallest, bool last) {
    enum { BATCH = 32, CACHED_ELEMENTS = 4096 };
    int64_t batch = clamp_i64(CACHED_ELEMENTS / from->columns, 1, BATCH);
    for (int64_t first = 0; first < from->rows; first += batch) {
        matrix_span m = *from;
        m.data = (const char *)m.data + first * m.columns * number_size(m.type);
        m.rows = min_i64(batch, from->rows - first);
        _Alignas(int64_t) char extremes[BATCH * sizeof(int64_t)];
        ISA_NAME(reduce_kernels).rows(smallest ? REDUCE_MIN : REDUCE_MAX, extremes, &m);
        if (m.type == SPRAT_F32) {
            find_each(SPRAT_F32, to + first, &m, extremes, last);
        } else if (m.type == SPRAT_F64) {
            find_each(SPRAT_F64, to + first, &m, extremes, last);
        } else if (m.type == SPRAT_I32) {
            find_each(SPRAT_I32, to + first, &m, extremes, last);
        } else {
            find_each(SPRAT_I64, to + first, &m, extremes, last);
        }
    }
}

/* ---- In columns ---- */

enum { STRIPS = 64 };

/* Leaves a column's row number in each of its words. */
ALWAYS_INLINE void locate_in_strips(sprat_dtype type, vf where[STRIPS], const float *from,
                                    const matrix_span *m, int64_t words, bool smallest, bool last) {
    int64_t start = last ? m->rows - 1 : 0, direction = last ? -1 : 1;
    int64_t pitch = m->pitch * number_size(type) / 4;
    vi flip = reversal(type, smallest);
    vf best[STRIPS];
    for (int64_t r = start; r >= 0 && r < m->rows; r += direction) {
        for (int64_t s = 0; s * LANES < words; s++) {
            vf x = vf_load_n(from + r * pitch + s * LANES, min_i64(LANES, words - s * LANES));
            x = (vf)((vi)x ^ flip);
            vf here = (vf)vi_splat((int32_t)r);
            if (r != start) {
                vi better =
                    (vi)typed_less(type, best[s], x) | (is_nan(type, x) & ~is_nan(type, best[s]));
                x = typed_select(type, (vf)better, x, best[s]);
                here = typed_select(type, (vf)better, here, where[s]);
            }
            best[s] = x;
            where[s] = here;
        }
    }
}

static void in_columns(int64_t *to, const matrix_span *m, bool smallest, bool last) {
    int64_t size = number_size(m->type), most = STRIPS * (int64_t)sizeof(vf) / size;
    for (int64_t c = 0; c < m->columns; c += most) {
        int64_t width = min_i64(most, m->columns - c), words = width * size / 4;
        const float *from = (const float *)m->data + c * size / 4;
        union {
            vf vectors[STRIPS];
            int32_t narrow[STRIPS * LANES];
            int64_t wide[STRIPS * DOUBLES];
        } where;
        if (m->type == SPRAT_F32) {
            locate_in_strips(SPRAT_F32, where.vectors, from, m, words, smallest, last);
        } else if (m->type == SPRAT_F64) {
            locate_in_strips(SPRAT_F64, where.vectors, from, m, words, smallest, last);
        } else if (m->type == SPRAT_I32) {
            locate_in_strips(SPRAT_I32, where.vectors, from, m, words, smallest, last);
        } else {
            locate_in_strips(SPRAT_I64, where.vectors, from, m, words, smallest, last);
        }
        for (int64_t i = 0; size == 4 && i < width; i++) {
            to[c + i] = where.narrow[i];
        }
        for (int64_t i = 0; size == 8 && i < width; i++) {
            to[c + i] = where.wide[i] & INT32_MAX;
        }
    }
}

/* ---- Candidates for the largest few ---- */

ALWAYS_INLINE uint32_t bits_beyond(sprat_dtype type, vf x, vf limit, vi flip) {
    x = (vf)((vi)x ^ flip);
    return type == SPRAT_F32 ? vi_bits(~(x <= limit))
                             : vi_bits((vi)typed_less(type, limit, x)) & 0x5555;
}

ALWAYS_INLINE int64_t list_beyond(sprat_dtype type, int64_t *to, int64_t wanted, const float *from,
                                  int64_t *begin, int64_t end, const void *bound, bool smaller) {
    int64_t words = number_size(type) / 4, found = 0, i = *begin * words;
    vi flip = reversal(type, smaller);
    vf limit = (vf)((vi)typed_splat(number_size(type), bound) ^ flip);
    for (end *= words; i < end && found < wanted; i += LANES) {
        while (i + (int64_t)2 * LANES <= end &&
               !bits_beyond(type, vf_load(from + i), limit, flip)) {
            i += LANES;
        }
        int64_t lanes = min_i64(LANES, end - i);
        uint32_t bits = bits_beyond(type, vf_load_n(from + i, lanes), limit, flip);
        for (bits &= (1U << lanes) - 1; bits != 0; bits &= bits - 1) {
            to[found++] = (i + __builtin_ctz(bits)) / words;
        }
    }
    *begin = min_i64(i, end) / words;
    return found;
}

static int64_t beyond(sprat_dtype type, int64_t *to, int64_t wanted, const void *from,
                      int64_t *begin, int64_t end, const void *bound, bool smaller) {
    return type == SPRAT_F32 ? list_beyond(SPRAT_F32, to, wanted, from, begin, end, bound, smaller)
                             : list_beyond(SPRAT_I64, to, wanted, from, begin, end, bound, smaller);
}

static void make_keys(sprat_dtype type, int64_t *elements, int64_t count, bool reversed) {
    int64_t flip = (type == SPRAT_U64 ? INT64_MIN : 0) ^ -(int64_t)reversed;
    for (int64_t i = 0; (flip != 0 || type == SPRAT_F64) && i < count; i += DOUBLES) {
        int64_t lanes = min_i64(DOUBLES, count - i);
        vd x = vd_load_n(elements + i, lanes);
        vl key = (vl)x;
        if (type == SPRAT_F64) {
            key = (vl)vd_select(key < 0, (vd)(0 - (vul)vd_abs(x)), x); /* both zeros give 0 */
            key = (vl)vd_select(vd_is_nan(x), (vd)(NAN_KEY - (vl){0}), (vd)key);
        }
        vd_store_n(elements + i, (vd)(key ^ flip), lanes);
    }
}

/* A key's place is the number of those that beat it. That is quadratic, but has no branch. */
static void rank(uint8_t *order, const int64_t *keys, int64_t count) {
    static const int64_t lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    int64_t places[MOST_RANKED];
    for (int64_t first = 0; first < count; first += DOUBLES) {
        int64_t end = min_i64(first + DOUBLES, count);
        vl mine = (vl)vd_load_n(keys + first, end - first), place = {0};
        vl positions = (vl)vf_load(lane_numbers) + first;
        for (int64_t j = 0; j < first; j++) {
            place -= keys[j] >= mine;
        }
        for (int64_t j = first; j < end; j++) {
            place -= (keys[j] > mine) | ((keys[j] == mine) & (j < positions));
        }
        for (int64_t j = end; j < count; j++) {
            place -= keys[j] > mine;
        }
        vf_store(places + first, (vf)place);
    }
    for (int64_t i = 0; i < count; i++) {
        order[places[i]] = (uint8_t)i;
    }
}

const locate_kernels ISA_NAME(locate_kernels) = {.in_rows = in_rows,
                                                 .in_columns = in_columns,
                                                 .beyond = beyond,
                                                 .make_keys = make_keys,
                                                 .rank = rank};
