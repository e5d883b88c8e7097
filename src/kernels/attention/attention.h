/* Attention for a block of queries that share their keys and values:
 *
 *     out = softmax(cap(scale * q . K) + mask) . V
 *
 * Keys that a query cannot see cost nothing where they lie outside its span, and never reach its
 * result, whatever they hold. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/functions.h"
#include "kernels/lookahead.h"

enum {
    ATTENTION_BLOCK_ROWS = 64,
    ATTENTION_KEY_GROUP = 16,  /* keys are rounded this many at a time */
    ATTENTION_CHUNK_KEYS = 64, /* so many keys' scores stay in the first-level cache */
};

typedef struct attention_head {
    int64_t keys, depth, value_depth;
    const float *k, *v;
    int64_t k_pitch, k_step, v_pitch; /* between keys, and within one; values are contiguous */
    float scale, softcap;             /* a softcap of 0 is none */
    attention_empty_rows empty_rows;
    bool boolean_mask;
    bool rounds;       /* strips multiply 16-bit integers. It needs attention_may_round() */
    int64_t mask_step; /* 0 or 1 */
} attention_head;

/* The keys that one query may see. */
typedef struct attention_span {
    int64_t begin, end;
    const void *mask; /* its row of the mask; NULL if that changes nothing within the span */
    float cutoff;     /* keys whose mask is below this are hidden */
} attention_span;

typedef struct attention_row {
    const float *q;
    float *out;
    attention_span span;
    float sink; /* a score that takes its share of the weight and has no value; or -infinity */
} attention_row;

/* One thread's memory, which keeps compact copies of keys and values from one block to the next. */
typedef struct attention_space {
    isa isa;
    float *scores;                 /* of one query */
    float *queries, *chunk, *sums; /* with a column for each query */
    float *k, *v;                  /* values are padded with zeros to whole cache lines */
    float *k_steps, *v_steps;      /* by key, where `k` and `v` are rounded */
    const float *k_source, *v_source;
    int64_t copied_begin, copied_end;
    lookahead *upcoming; /* or NULL: what to fetch while a block is at work */
} attention_space;

/* Whether rounding is possible here, and faster for so many rows. */
bool attention_may_round(const attention_head *h, int64_t rows);

size_t attention_space_bytes(const attention_head *h, int64_t rows);

/* `memory` is aligned to a cache line, and `rows` is the most that a block will have. */
attention_space attention_space_init(const attention_head *h, int64_t rows, void *memory, isa set);

/* Narrows a span to what its mask leaves visible, and sets its cutoff. */
void attention_survey(const attention_head *h, attention_span *span, const attention_space *space);

void attention_block(const attention_head *h, const attention_row *rows, int count,
                     attention_space *space);

typedef struct attention_kernels {
    int strip_rows;
    void (*survey)(const attention_head *h, attention_span *span);
    /* Turns the scores in a row's span into weights, and gives their sum. It writes whole vectors,
     * with zeros outside the span. */
    float (*weigh)(const attention_head *h, const attention_row *row, float *scores);
    /* out = factor * the sum of weights[key] * V[key], without reading keys of weight 0. */
    void (*blend)(const attention_head *h, const attention_row *row, const float *weights,
                  float factor);
    /* Copies rows, and pads each with zeros to its new pitch. */
    void (*copy)(float *to, int64_t to_pitch, const float *from, int64_t from_pitch, int64_t rows,
                 int64_t columns);
    /* Rounds whole groups of keys and values into the space. NULL where the set gains nothing. */
    void (*round_keys)(const attention_head *h, const attention_space *space, int64_t begin,
                       int64_t end);
    /* The whole of attention for up to `strip_rows` queries, whose spans lie in [begin, end). The
     * values are padded. Gives a bit for each row whose result is not finite, or has no weight. */
    uint64_t (*attend)(const attention_head *h, const attention_row *rows, int count,
                       const attention_space *space, int64_t begin, int64_t end);
} attention_kernels;
DECLARE_KERNELS(attention_kernels);
