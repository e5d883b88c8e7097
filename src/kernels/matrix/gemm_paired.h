/* Paired products: three multiplications for the price of two, where additions have pipes of their
 * own. Winograd's inner-product identity
 *
 *     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
 *
 * serves two of every three k, and its last two terms are summed once for each row and column. It
 * adds A to B, so both are first scaled by powers of two to values near 1. Whatever would still
 * lose accuracy goes to the plain tile, which reads the same scaled operands. AVX-512 only. */
#pragma once

#include "kernels/matrix/gemm_tiles.h"

/* The original B[k][n] is the packed one times depth_scales[k] * column_scales[n]. */
typedef struct gemm_balance {
    float *depth_scales;
    float *column_scales, *column_corrections;
    /* For each panel: the least energy that a row's outputs need for pairing to have been accurate,
     * or a negative number if the panel is not fit for it. */
    float *least_energies;
    bool exact; /* no bit was lost, as one would be from a denormal */
} gemm_balance;

/* The paired tile reads B so fast that a block of it has to stay in the first-level cache: one
 * of this depth, or of half of it while B also streams in from memory. Balanced
 * rows lie in such blocks, at a pitch that the tile knows, which spares it address arithmetic. */
enum { BALANCED_DEPTH = 192, BALANCED_PITCH = BALANCED_DEPTH + 16, BALANCED_GROUP = 16 };

/* Rows of A. An original one, times depth_scales, is the balanced one times its scale. */
typedef struct balanced_rows {
    float *data;
    int64_t block_pitch;
    float *scales;      /* 0 for a row of zeros */
    float *corrections; /* NaN for a row that is not fit for pairing */
} balanced_rows;

/* Some rows' sums for the panel at `column`, and where the true sums go, which may be in place. */
typedef struct raw_sums {
    int64_t column;
    const float *from;
    float *to;
    int64_t to_pitch;
} raw_sums;

typedef struct paired_kernels {
    int most_rows[TILE_VECTORS + 1]; /* by the number of vectors */
    tile_fn *multiply;               /* for one segment of balanced rows, from t->a[0] on */
    /* Scales B in place and fills `balance`, or leaves B alone and gives false. A panel whose
     * least energy is negative already stays unpaired. */
    bool (*balance_b)(const gemm_b *b, gemm_balance *balance);
    /* Fills up to BALANCED_GROUP rows of `to`, from row `first` on. `from` is [count][segments]. */
    void (*balance_a)(const gemm_b *b, const balanced_rows *to, int64_t first, int count,
                      const float *const *from, int64_t segments);
    /* Turns up to 32 rows of paired sums into true ones, and takes them through `e`, which starts
     * at sums->to, as far as its activation is a clamp. Gives a bit for each row that cannot be
     * trusted, and leaves those unwritten. */
    uint32_t (*correct)(const gemm_b *b, const raw_sums *sums, const gemm_epilogue *e,
                        const balanced_rows *a, int64_t first, int count);
    /* Turns one row of plain sums into true ones. */
    void (*rescale)(const gemm_b *b, const raw_sums *sums, float scale);
} paired_kernels;

/* GEMM_ROUNDED goes on from a balanced B. Its tiles take each word as two 16-bit integers. */
typedef struct rounded_kernels {
    tile_fn *multiply;
    tall_tiles_fn *multiply_tall;
    void (*round_b)(gemm_b *b);
    /* Gives the row's scale. `to` needs room for the row as floats, and one vector more. */
    float (*round_row)(const gemm_b *b, float *to, const float *const *from, int64_t segments);
    /* Turns rows of integer sums into true ones. */
    void (*widen)(const gemm_b *b, const raw_sums *sums, const float *row_scales, int count);
} rounded_kernels;

static inline bool is_rounded(const gemm_b *b) {
    return b->packed_depth != b->depth;
}

#if defined(__x86_64__) && !defined(SPRAT_WITHOUT_AVX512)
extern const rounded_kernels rounded_kernels_avx512;
#define ROUNDED_KERNELS (&rounded_kernels_avx512)
extern const paired_kernels paired_kernels_avx512;
#define PAIRED_KERNELS (&paired_kernels_avx512)
#else
#define ROUNDED_KERNELS ((const rounded_kernels *)NULL)
/* Never called, since no weights are balanced on other CPUs. */
static const paired_kernels no_paired_kernels = {0};
#define PAIRED_KERNELS (&no_paired_kernels)
#endif
