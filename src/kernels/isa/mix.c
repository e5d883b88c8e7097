#include "kernels/mix.h"
#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_typed.h"

/* `type`, `outputs` and `vectors` are constants wherever they are passed. Positions along a row
 * count words of four bytes, so that one loop serves both types. */

enum { MOST_OUTPUTS = 4, VECTORS = VECTOR_REGISTERS == 32 ? 4 : 3 };

/* A tile of one vector has only `words` of it. */
ALWAYS_INLINE void mix_tile(sprat_dtype type, const row_mix *m, int64_t first, int64_t at,
                            int outputs, int vectors, int64_t words) {
    const int64_t size = number_size(type);
    const char *weights = (const char *)m->weights + first * m->weight_pitch * size;
    const int64_t weight_pitch = m->weight_pitch * size, *offsets = m->offsets;
    vf sums[MOST_OUTPUTS][2 * VECTORS];
    UNROLL for (int j = 0; j < outputs; j++) {
        vf bias =
            m->bias ? typed_splat(size, (const char *)m->bias + (first + j) * size) : vf_zero();
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[j][v] = bias;
        }
    }
    for (int64_t t = 0; t < m->terms; t++, weights += m->weight_step * size) {
        const float *x =
            (const float *)m->x + (offsets ? offsets[t] : t * m->x_pitch) * (size / 4) + at;
        vf items[2 * VECTORS];
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            items[v] = vectors == 1 ? vf_load_n(x, words) : vf_load(x + v * LANES);
        }
        UNROLL for (int j = 0; j < outputs; j++) {
            vf weight = typed_splat(size, weights + j * weight_pitch);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[j][v] = type == SPRAT_F32
                                 ? vf_fma(weight, items[v], sums[j][v])
                                 : (vf)vd_fma((vd)weight, (vd)items[v], (vd)sums[j][v]);
            }
        }
    }
    const int64_t y_pitch = m->y_pitch * (size / 4);
    float *y = (float *)m->y + first * y_pitch + at;
    UNROLL for (int j = 0; j < outputs; j++, y += y_pitch) {
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf_store_n(y + v * LANES, sums[j][v], vectors == 1 ? words : LANES);
        }
    }
}

ALWAYS_INLINE void mix_outputs(sprat_dtype type, const row_mix *m, int64_t first, int outputs) {
    const int vectors =
        outputs == 1 ? 2 * VECTORS : VECTORS; /* enough sums to hide their latency */
    const int64_t words = m->length * number_size(type) / 4, width = (int64_t)vectors * LANES;
    int64_t at = 0;
    /* The last tile overlaps the one before, unless one vector is left. */
    for (; words >= width && words - at > LANES; at += width) {
        at = min_i64(at, words - width);
        mix_tile(type, m, first, at, outputs, vectors, LANES);
    }
    for (; at < words; at += LANES) {
        mix_tile(type, m, first, at, outputs, 1, min_i64(LANES, words - at));
    }
}

ALWAYS_INLINE void mix_as(sprat_dtype type, const row_mix *given) {
    const row_mix m = *given; /* or each store would have it read again */
    for (int64_t first = 0, count = 0; first < m.outputs; first += count) {
        int64_t left = m.outputs - first;
        count = left == 5 || left == 6 ? 3 : min_i64(left, MOST_OUTPUTS);
        if (count == 4) {
            mix_outputs(type, &m, first, 4);
        } else if (count == 3) {
            mix_outputs(type, &m, first, 3);
        } else if (count == 2) {
            mix_outputs(type, &m, first, 2);
        } else {
            mix_outputs(type, &m, first, 1);
        }
    }
}

static void mix_rows(const row_mix *m) {
    if (m->type == SPRAT_F32) {
        mix_as(SPRAT_F32, m);
    } else {
        mix_as(SPRAT_F64, m);
    }
}

const mix_kernels ISA_NAME(mix_kernels) = {.rows = mix_rows};
