/* The format "rotated": 8-bit weights from kernels/rotation.h, for rows of floats. Each segment of
 * a row is rotated and rounded by itself, and its sums are scaled by its own step. The columns'
 * steps are among the epilogue's gains. */
#include "kernels/matrix/isa/rotated.h"

enum { NATIVE, EMULATED };

/* Without an instruction for quads, each product takes registers on its way to the sum. */
#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) \
    ((variant) == NATIVE ? F32_ROWS(vectors) : VECTOR_REGISTERS > 16 || (vectors) < 3 ? 4 : 3)
#include "kernels/matrix/isa/tall_tile.h"

/* ---- Packing ---- */

void ISA_NAME(rotated_fill)(const gemm_b *b, int64_t row, int64_t column,
                            const gemm_weights *part) {
    ISA_NAME(fill_quads)(b, row, column, part, true);
}

bool ISA_NAME(rotated_unpack)(const gemm_b *b, int64_t row, int64_t column, float *to) {
    const uint8_t *from =
        (const uint8_t *)panel_data(b, column) + row / QUAD * panel_pitch(b, column) * QUAD;
    for (int64_t n = 0; n < panel_columns(b, column); n++) {
        to[n] = (float)(from[n * QUAD + row % QUAD] - 128);
    }
    return true;
}

/* ---- The rows of A ---- */

size_t ISA_NAME(rotated_block_room)(const gemm_b *b) {
    return (size_t)row_pitch_bytes((b->depth + ROTATION_SLACK) * (int64_t)sizeof(float));
}

static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    const gemm *g = d->g;
    int64_t pitch = row_pitch_bytes(g->b.depth + (int64_t)sizeof(row_terms));
    for (int r = 0; r < count; r++) {
        float *row = (float *)(d->room + (first + r) * pitch);
        d->a.starts[first + r] = row;
        ISA_NAME(rotation_kernels)
            .round_rows(row, (const float *)from->starts[r] + *from->offsets, 0, 1, &g->rotation,
                        (float *)d->block_room);
    }
}

/* ---- The tile ---- */

/* Gives the true sums of the segment that starts `k` bytes into each row. */
ALWAYS_INLINE void multiply_segment(const tile *t, const char *const *a, int64_t k, const char *b,
                                    uintptr_t prefetch, vf sums[][TILE_VECTORS], int rows,
                                    int vectors, bool native) {
    int64_t end = k + t->steps * QUAD;
    vi exact[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            exact[r][v] = vi_splat_quad(a[r] + end + offsetof(row_terms, correction));
        }
    }
    do {
        vi weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            weights[v] = (vi)load_vector(b, v);
        }
        prefetch_to_l2(prefetch);
        __asm__("" : "+r"(k)); /* or each row gets a pointer of its own to advance */
        UNROLL for (int r = 0; r < rows; r++) {
            vi quad = vi_splat_quad(a[r] + k);
            UNROLL for (int v = 0; v < vectors; v++) {
                exact[r][v] = vi_dot4_small(native, exact[r][v], weights[v], quad);
            }
        }
        prefetch += t->prefetch_step;
        b += vectors * sizeof(vf);
    } while ((k += QUAD) < end);
    UNROLL for (int r = 0; r < rows; r++) {
        vf step = (vf)vi_splat_quad(a[r] + k + offsetof(row_terms, step));
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = vf_from_int(exact[r][v]) * step;
        }
    }
}

/* The registers hold the integers, so the sums of earlier segments wait in memory. */
ALWAYS_INLINE void multiply_segments(const tile *t, const void *const *starts, uintptr_t prefetch,
                                     vf sums[][TILE_VECTORS], int rows, int vectors, bool native) {
    volatile vf earlier[TILE_ROWS][TILE_VECTORS];
    const char *a[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = starts[r];
    }
    for (int64_t s = 0;; s++) {
        multiply_segment(t, a, t->a.offsets[s] * QUAD, t->b + s * t->steps * t->b_pitch,
                         prefetch + (uintptr_t)(s * t->steps) * t->prefetch_step, sums, rows,
                         vectors, native);
        if (s > 0) {
            UNROLL for (int r = 0; r < rows; r++) {
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] += earlier[r][v];
                }
            }
        }
        if (s + 1 == t->a.segments) {
            return;
        }
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                earlier[r][v] = sums[r][v];
            }
        }
    }
}

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    multiply_segments(t, t->a.starts + row, prefetch, sums, rows, vectors, true);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    vf sums[TILE_ROWS][TILE_VECTORS];
    multiply_segments(t, t->a.starts, t->prefetch, sums, rows, vectors, variant == NATIVE);
    store_sums(t, sums, rows, vectors, add_floats);
}

static void multiply_native(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, NATIVE);
}

static void multiply_emulated(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, EMULATED);
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
#define NATIVE_TILE                                                                          \
    .most_rows = F32_MOST_ROWS, .multiply = multiply_native, .multiply_tall = multiply_tall, \
    .tall_tails = TALL_TAILS
#define EMULATED_TILE                                                                         \
    .most_rows = {0, MOST_ROWS(1, EMULATED), MOST_ROWS(2, EMULATED), MOST_ROWS(3, EMULATED)}, \
    .multiply = multiply_emulated
    static const tile_kernel native[] = {{NATIVE_TILE, .prepare_rows = round_rows}, {NATIVE_TILE}};
    static const tile_kernel emulated[] = {{EMULATED_TILE, .prepare_rows = round_rows},
                                           {EMULATED_TILE}};
    (void)column;
    return HAS_NATIVE_DOT4 && has_native_dot4() ? &native[g->a.rounded] : &emulated[g->a.rounded];
}

static bool suits(const gemm_request *r) {
    return r->weights.rotated_bits != 0;
}

const weight_format ISA_NAME(rotated_format) = {
    .name = "rotated",
    ROTATED_PANELS,
    .suits = suits,
    .unpack = ISA_NAME(rotated_unpack),
    .kernel = kernel,
};
