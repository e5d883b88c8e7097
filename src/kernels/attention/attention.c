#include "kernels/attention/attention.h"

#include <math.h>

#include "kernels/copy.h"
#include "kernels/matrix/gemm.h"

enum {
    MOST_LONE_ROWS = 4, /* so few queries go one by one, and read keys and values where they lie */
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

static int64_t padded(int64_t floats) {
    return round_up(floats, LINE_FLOATS);
}

static bool uses_strips(const attention_head *h, int64_t rows) {
    return rows > MOST_LONE_ROWS || h->k_step != 1;
}

bool attention_may_round(const attention_head *h, int64_t rows) {
    enum { LEAST_ROWS = 24, LEAST_DEPTH = 24, MOST_DEPTH = 1024 };
    return KERNELS(attention_kernels)->round_keys && cpu()->vnni && h->k_step == 1 &&
           rows >= LEAST_ROWS && h->keys >= ATTENTION_KEY_GROUP && h->depth >= LEAST_DEPTH &&
           h->depth <= MOST_DEPTH;
}

/* The keys that the space has room for. */
static int64_t stored_keys(const attention_head *h) {
    return h->rounds ? round_up(h->keys, ATTENTION_KEY_GROUP) : h->keys;
}

size_t attention_space_bytes(const attention_head *h, int64_t rows) {
    int64_t depths = padded(h->depth) + padded(h->value_depth);
    int64_t strips = (depths + ATTENTION_CHUNK_KEYS) * ATTENTION_BLOCK_ROWS +
                     stored_keys(h) * (depths + (h->rounds ? 2 : 0));
    return (size_t)(padded(h->keys + 1) + (uses_strips(h, rows) ? strips : 0)) * sizeof(float);
}

attention_space attention_space_init(const attention_head *h, int64_t rows, void *memory, isa set) {
    attention_space space = {.isa = set, .scores = memory};
    if (uses_strips(h, rows)) {
        space.queries = space.scores + padded(h->keys + 1);
        space.chunk = space.queries + padded(h->depth) * ATTENTION_BLOCK_ROWS;
        space.sums = space.chunk + (ptrdiff_t)ATTENTION_CHUNK_KEYS * ATTENTION_BLOCK_ROWS;
        space.k = space.sums + padded(h->value_depth) * ATTENTION_BLOCK_ROWS;
        space.v = space.k + stored_keys(h) * padded(h->depth);
        space.k_steps = space.v + stored_keys(h) * padded(h->value_depth);
        space.v_steps = space.k_steps + (h->rounds ? stored_keys(h) : 0);
    }
    return space;
}

void attention_survey(const attention_head *h, attention_span *span, const attention_space *space) {
    KERNELS_FOR(attention_kernels, space->isa)->survey(h, span);
}

/* Turns a row's scores into weights, and gives what normalises them. With 0, or with NaN, the row
 * has nothing to blend, and that is its result. */
static float weigh_row(const attention_head *h, const attention_row *row, float *scores,
                       const attention_space *space) {
    float total = 0;
    if (row->span.begin < row->span.end) {
        total = KERNELS_FOR(attention_kernels, space->isa)->weigh(h, row, scores);
    }
    if (total > 0) {
        return 1 / total;
    }
    bool zero = h->empty_rows == EMPTY_OR_NAN_ROWS_ZERO || h->keys == 0 ||
                (total == 0 && (h->empty_rows == EMPTY_ROWS_ZERO || row->sink != -INFINITY));
    return zero ? 0 : NAN;
}

static void fill(float *out, int64_t count, float number) {
    for (int64_t i = 0; i < count; i++) {
        out[i] = number;
    }
}

static void attend_in_place(const attention_head *h, const attention_row *row,
                            const attention_space *space) {
    int64_t begin = row->span.begin, count = row->span.end - begin;
    if (count > 0) {
        KERNELS_FOR(matrix_kernels, space->isa)
            ->dots(space->scores + begin, row->q, h->k + begin * h->k_pitch, h->k_pitch, count,
                   h->depth);
    }
    float factor = weigh_row(h, row, space->scores, space);
    if (factor > 0) {
        KERNELS_FOR(attention_kernels, space->isa)->blend(h, row, space->scores, factor);
    } else {
        fill(row->out, h->value_depth, factor);
    }
}

static void attend_each(const attention_head *h, const attention_row *rows, int count,
                        const attention_space *space) {
    for (int r = 0; r < count; r++) {
        attend_in_place(h, &rows[r], space);
    }
}

/* ---- Strips of queries ---- */

static void copy_keys(const attention_head *h, const attention_space *space, int64_t begin,
                      int64_t end) {
    const attention_kernels *kernels = KERNELS_FOR(attention_kernels, space->isa);
    if (h->rounds) {
        kernels->round_keys(h, space, begin, end);
        return;
    }
    int64_t k_pitch = padded(h->depth), v_pitch = padded(h->value_depth);
    float *k = space->k + begin * k_pitch;
    const float *from = h->k + begin * h->k_pitch;
    if (h->k_step == 1) {
        kernels->copy(k, k_pitch, from, h->k_pitch, end - begin, h->depth);
    } else if (h->k_pitch == 1) {
        KERNELS_FOR(copy_kernels, space->isa)
            ->transpose32(k, k_pitch, from, h->k_step, h->depth, end - begin);
    } else {
        for (int64_t key = begin; key < end; key++, k += k_pitch, from += h->k_pitch) {
            for (int64_t i = 0; i < h->depth; i++) {
                k[i] = from[i * h->k_step];
            }
        }
    }
    kernels->copy(space->v + begin * v_pitch, v_pitch, h->v + begin * h->v_pitch, h->v_pitch,
                  end - begin, h->value_depth);
}

/* The same head, with keys [begin, end) in the space's copy. Where they lie, a head's keys are
 * mostly so far apart that they compete for a few cache sets. */
static attention_head compact_head(const attention_head *h, attention_space *space, int64_t begin,
                                   int64_t end) {
    if (h->rounds) {
        begin -= begin % ATTENTION_KEY_GROUP;
        end = round_up(end, ATTENTION_KEY_GROUP);
    }
    if (space->k_source != h->k || space->v_source != h->v) {
        space->k_source = h->k;
        space->v_source = h->v;
        space->copied_begin = space->copied_end = begin;
    }
    if (begin < space->copied_begin) {
        copy_keys(h, space, begin, space->copied_begin);
        space->copied_begin = begin;
    }
    if (end > space->copied_end) {
        copy_keys(h, space, space->copied_end, end);
        space->copied_end = end;
    }
    attention_head compact = *h;
    compact.k = space->k;
    compact.v = space->v;
    compact.k_pitch = padded(h->depth);
    compact.k_step = 1;
    compact.v_pitch = padded(h->value_depth);
    return compact;
}

static void attend_strip(const attention_head *h, const attention_row *rows, int count,
                         attention_space *space) {
    int64_t begin = h->keys, end = 0;
    for (int r = 0; r < count; r++) {
        if (rows[r].span.begin < rows[r].span.end) {
            begin = min_i64(begin, rows[r].span.begin);
            end = max_i64(end, rows[r].span.end);
        }
    }
    if (begin >= end) {
        attend_each(h, rows, count, space);
        return;
    }
    attention_head compact = compact_head(h, space, begin, end);
    uint64_t doubtful = KERNELS_FOR(attention_kernels, space->isa)
                            ->attend(&compact, rows, count, space, begin, end);
    /* A masked key's value may have made the sums NaN, since 0 times infinity is NaN. */
    for (; doubtful; doubtful &= doubtful - 1) {
        attend_in_place(h->rounds ? h : &compact, &rows[__builtin_ctzll(doubtful)], space);
    }
}

void attention_block(const attention_head *h, const attention_row *rows, int count,
                     attention_space *space) {
    if (h->depth == 0 || !uses_strips(h, count)) {
        attend_each(h, rows, count, space);
        return;
    }
    int most = KERNELS_FOR(attention_kernels, space->isa)->strip_rows;
    for (int first = 0; first < count; first += most) {
        attend_strip(h, rows + first, (int)min_i64(most, count - first), space);
    }
}
