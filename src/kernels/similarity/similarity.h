/* Best similarity: for each query vector and each set of vectors, the best score over the set.
 *
 * A set is taken a chunk at a time, so the matrix of all similarities never exists. Where bytes
 * multiply faster than floats, a chunk is screened in 8 bits under a bound on the error, and only
 * the pairs that can still win are computed in f32. */
#pragma once

#include "base/pool.h"
#include "kernels/dispatch.h"
#include "kernels/functions.h"

typedef struct vector_set {
    const void *data;
    int64_t count;
    const int64_t *rows; /* which rows of `data`; NULL for the first `count` */
} vector_set;

typedef struct similarity {
    sprat_metric metric;
    int64_t depth;       /* the elements of a query vector, at least 1 */
    const void *queries; /* [query_count, depth]: f32 for dot products, else bytes */
    int64_t query_count;
    bool own_queries; /* each set has its own, one matrix after another */

    int64_t set_count;
    int64_t vector_count; /* roughly, in all sets: it decides when threads pay */
    vector_set (*set_at)(const void *context, int64_t index);
    const void *context;
    sprat_dtype set_type;
    size_t row_bytes;
    bit_order bits; /* a set's vector is depth / 8 bytes, whose bits count as 0 and 1 */

    bool keeps_nan; /* else a NaN never wins */
    float empty;    /* the best of no vectors */
    float *best;    /* [set_count, query_count], or NULL for: */
    double *sums;   /* [set_count], over the queries */
} similarity;

/* For one thread: a multiple of CACHE_LINE. It depends on the metric, depth and query_count. */
size_t similarity_scratch_bytes(const similarity *s);

/* `scratch` is aligned to a cache line, and has that much for each thread of the pool. */
void similarity_run(const similarity *s, void *scratch, thread_pool *pool);

/* ---- The inner kernels ---- */

enum {
    SCREEN_PITCH = 64, /* vectors are padded with zeros to a multiple of this many elements */
    SCREEN_PANEL = 32, /* arrays by query are padded to a multiple of this */
    SCREEN_ROWS = 16,  /* and arrays by row to a multiple of this, with as many to spare */
};

/* A block of queries, and room to screen a chunk against it. */
typedef struct screen {
    int64_t columns, pitch;
    int64_t row_floats; /* the pitch of a chunk of floats: a multiple of 16 */
    bool bits;          /* a chunk's rows are instead pitch / 8 bytes, lowest bit first */
    const float *queries;

    /* By query, in units of its own step. */
    int32_t *panels, *offsets;
    float *units, *margins, *floors;
    float norm_weight;

    /* By row, for at least `columns` of them; the last three by row and panel column. */
    uint8_t *codes;
    float *steps, *errors, *uppers;
    uint8_t *flags;
    uint32_t *pairs;
} screen;

/* The next chunk, to be fetched while this one is worked on. */
typedef struct upcoming {
    uintptr_t at;
    size_t row_bytes;
    bool in_place; /* this one is not a copy, so its own later rows need fetching first */
} upcoming;

typedef struct similarity_kernels {
    /* Fills what is by query. False if their values are not fit for screening. */
    bool (*encode_queries)(screen *s);
    /* Raises `best` by a chunk. False if that is not sure to be complete, because the chunk is not
     * fit for screening or too many pairs are close. Needs cpu()->vnni. */
    bool (*screen_chunk)(const screen *s, const void *rows, int64_t count, upcoming next,
                         float *best);
    /* Raises `best` by the rows of a matrix, whose pitch is a multiple of 16 like best's size. */
    void (*raise)(float *best, const float *scores, int64_t rows, int64_t pitch, bool keeps_nan);
    /* Expands `count` bits, a multiple of 16, lowest first. */
    void (*unpack)(float *to, const uint8_t *bits, int64_t count);
    /* Lowers `least` to the hamming distances from rows of `words` 32-bit words to the queries,
     * which lie as [words, columns padded to SCREEN_PANEL]. `native` is cpu()->vpopcnt. */
    void (*hamming)(float *least, const uint32_t *queries, int64_t columns, const uint8_t *rows,
                    int64_t count, int64_t words, bool native);
} similarity_kernels;
DECLARE_KERNELS(similarity_kernels);
