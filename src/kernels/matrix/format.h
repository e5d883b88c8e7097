/* What a weight format gives the driver in gemm.c. Each is one file under isa/, and one row of the
 * table in isa/formats.c.
 *
 * The driver cuts A into bands of rows, B into panels of columns, and the depth into blocks. A tile
 * is a few rows of a band by one block of a panel, with its sums in registers. */
#pragma once

#include "kernels/matrix/gemm.h"

enum {
    TILE_VECTORS = 4, /* the widest tile */
    TILE_ROWS = 8,    /* the tallest tile */
    TILE_DEPTH = 384, /* sums of floats start again this often, which keeps their error down */
    ROW_GROUP = 16,   /* rows are prepared this many at a time */
    /* A prepared row may take ROOM_PITCH bytes for each ROOM_BYTES of the row of A, or part. */
    ROOM_BYTES = 768,
    ROOM_PITCH = ROOM_BYTES + CACHE_LINE,
    /* A row of floats is sparse if at most one in SPARSITY is not zero, and its depth lies here. */
    SPARSITY = 6,
    SPARSE_LEAST_DEPTH = 96, /* which is also the least of a block */
    SPARSE_MOST_DEPTH = 1 << 18,
};

/* Segment s of row r starts `offsets[s]` elements after `starts[r]`. */
typedef struct row_list {
    const void **starts;
    const int64_t *offsets;
    int64_t segments;
} row_list;

typedef struct band {
    const gemm *g;
    int64_t row, rows;
    row_list a;
    int64_t block_steps;
    /* For the format: room for prepared rows, and two words for each row. */
    char *room;
    void *row_terms;
    char *nonzeros;   /* a cache line, and nonzero_list_bytes() for each row: see isa/sparse.h */
    char *block_room; /* b.format->block_room() bytes */
} band;

/* The sums of some rows of a band, over one block of a panel. */
typedef struct tile {
    const band *band;
    int64_t column, columns;
    row_list a;
    int64_t first_step, steps; /* of each segment; there is at least one */
    const char *b;
    int64_t b_pitch; /* in bytes, from one step to the next */
    char *sums;
    int64_t sums_pitch; /* in bytes */
    bool add;           /* to the sums of earlier blocks */
    /* An address to fetch into the second-level cache, and how far it moves for each step. */
    uintptr_t prefetch, prefetch_step;
} tile;

/* One way to multiply the panels of a format. */
typedef struct tile_kernel {
    int most_rows[TILE_VECTORS + 1]; /* by the number of vectors */
    int block_depth;                 /* 0 for all of the depth */
    /* It reads B so fast that a block must stay in the first-level cache, and that its prefetches
     * may have to cover several lines for each step. */
    bool needs_l1;
    /* Optional: converts up to ROW_GROUP rows into one segment each, in the band's room, and sets
     * their starts in the band. Every kernel of a product must have the same function. */
    void (*prepare_rows)(const band *d, int64_t first, int count, const row_list *from);
    /* Optional: called once the band's rows are ready. Likewise the same for every kernel. */
    void (*start_band)(const band *d);
    /* Optional: called before the band's tiles run on a block. It may change `t`. */
    void (*start_block)(tile *t);
    void (*multiply)(const tile *t, int rows, int vectors);
    /* Optional: runs `tiles` of the tallest tiles, each below the last, and applies the epilogue in
     * their registers. That matters where the depth is one block. The output is at t->sums. */
    void (*multiply_tall)(const tile *t, const gemm_epilogue *e, int64_t tiles);
    bool stores_exactly; /* `multiply` writes only the tile's columns, and no padding */
    bool tall_tails;     /* it takes columns that are not whole vectors */
    /* NULL if the sums are the true ones. Else it makes them so, and applies the epilogue. They are
     * those of the band's rows from `first` on, in the panel of `t`. */
    void (*finish)(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums);
} tile_kernel;

typedef struct weight_format {
    const char *name; /* by which SPRAT_ISA turns it off */
    int input_size;   /* the bytes of an element of A */
    int sum_size;
    int lanes, vectors; /* a panel is up to `vectors` times `lanes` columns wide */
    int step_depth;     /* the weights of one step of a column, unless they are in blocks */
    int step_bytes;     /* and their bytes */

    bool (*suits)(const gemm_request *request); /* NULL where the instruction set lacks it */
    bool (*holds)(const gemm_weights *weights); /* optional */
    /* Optional: changes the layout that follows from the members above. */
    void (*lay_out)(gemm_b *b, const gemm_weights *weights);
    size_t (*block_room)(const gemm_b *b); /* optional */

    bool starts_as_zeros;
    /* Packs a part that lies within the panel at `column`. NULL if B is read in place. */
    void (*fill)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part);
    void (*seal)(gemm_b *b); /* optional */
    /* Optional: gives one step of a panel as floats, and false if a bit of B has been lost. */
    bool (*unpack)(const gemm_b *b, int64_t row, int64_t column, float *to);

    const tile_kernel *(*kernel)(const gemm *g, int64_t column);
    /* The epilogue, on true sums. */
    void (*finish)(const gemm_epilogue *e, const gemm_sums *sums);
} weight_format;

static inline int64_t panel_columns(const gemm_b *b, int64_t column) {
    return min_i64(b->panel, b->columns - column);
}

static inline char *panel_data(const gemm_b *b, int64_t column) {
    return (char *)b->data + column * b->column_bytes;
}

/* An odd number of cache lines, so that rows do not compete for cache sets. */
static inline int64_t row_pitch_bytes(int64_t bytes) {
    return ((bytes + CACHE_LINE - 1) / CACHE_LINE | 1) * CACHE_LINE;
}

static inline int64_t nonzero_list_bytes(const gemm_b *b) {
    int64_t depth = b->depth <= SPARSE_MOST_DEPTH ? b->depth : 0;
    return (depth / SPARSITY + depth / SPARSE_LEAST_DEPTH + 2) * (int64_t)sizeof(uint16_t);
}

static inline bool adds_residual_last(const gemm_epilogue *e) {
    return e->residual && e->residual_last && e->activation.kind != UNARY_IDENTITY;
}

/* Whether tiles that trade multiplications for additions pay here. */
static inline bool cpu_pairs_products(void) {
    int setting = cpu_switch("paired");
    return setting > 0 || (setting == 0 && cpu()->separate_add_pipes);
}

/* ---- Between gemm.c and split.c ---- */

/* The most rows of a band. */
int64_t gemm_band_rows(const gemm_b *b);

/* gemm_block(). With `same_rows`, the last use of the scratch was for these rows of this product.
 */
void gemm_part_run(const gemm *g, const gemm_part *part, void *scratch, bool same_rows);
