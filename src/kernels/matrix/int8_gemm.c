#include "kernels/matrix/int8_gemm.h"

#include <string.h>

#include "kernels/matrix/wanted_rows.h"

enum {
    WIDEST_VECTOR = 16,
    BLOCK_ROWS = 144, /* stay in the second-level cache while the panels pass */
    PRODUCTS_PER_FLOAT = 16,
};

static size_t sums_bytes(int64_t columns) {
    return (size_t)round_up(columns, WIDEST_VECTOR) * sizeof(int32_t);
}

size_t int8_b_bytes(int64_t segments, int64_t length, int64_t columns) {
    return sums_bytes(columns) * (size_t)(1 + segments * ceil_div(length, QUAD));
}

int8_b int8_b_at(void *memory, int64_t segments, int64_t length, int64_t columns) {
    return (int8_b){.data = (int8_t *)memory + sums_bytes(columns),
                    .sums = memory,
                    .segments = segments,
                    .length = length,
                    .columns = columns,
                    .kernels = KERNELS(int8_kernels)};
}

void int8_b_clear(const int8_b *b) {
    memset(b->sums, 0, int8_b_bytes(b->segments, b->length, b->columns));
}

typedef struct grid {
    const int8_gemm *g;
    int64_t block_rows, panels;
} grid;

static void multiply_blocks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const grid *cut = context;
    const int8_gemm *g = cut->g;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i / cut->panels * cut->block_rows;
        int64_t last = min_i64(row + cut->block_rows, g->rows);
        for (interval run = next_wanted_rows(g->wanted, row, last); run.begin < last;
             run = next_wanted_rows(g->wanted, run.end, last)) {
            g->b.kernels->multiply(g, run.begin, run.end, i % cut->panels * g->b.kernels->panel);
        }
    }
}

void int8_gemm_run(const int8_gemm *g, thread_pool *pool) {
    const int8_kernels *kernels = g->b.kernels;
    int64_t blocks = ceil_div(g->rows, BLOCK_ROWS);
    grid cut = {g, round_up(ceil_div(g->rows, blocks), kernels->tile_rows),
                ceil_div(g->b.columns, kernels->panel)};
    int64_t depth = g->b.segments * round_up(g->b.length, QUAD);
    /* Even one row has to fetch the whole panel. */
    int64_t cost = (cut.block_rows + QUAD) * kernels->panel * (1 + depth / PRODUCTS_PER_FLOAT);
    pool_long_ranges(pool, ceil_div(g->rows, cut.block_rows) * cut.panels, cost, multiply_blocks,
                     &cut);
}
