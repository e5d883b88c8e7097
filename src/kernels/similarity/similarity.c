#include "kernels/similarity/similarity.h"

#include <math.h>
#include <string.h>

#include "base/watch.h"
#include "kernels/cast.h"
#include "kernels/matrix/gemm.h"

enum {
    QUERY_BLOCK = 128,
    MOST_CHUNK_ROWS = 192,
    CHUNK_ELEMENTS = 48 << 10, /* so that a chunk stays in the second-level cache */
    TILE_CHUNK = 48,           /* rows whose scores are reduced while in the first-level cache */
    FEW_QUERIES = 4,           /* up to this many would leave a tile's lanes empty */
    /* Outside these, encoding and recomputing cost more than screening saves. */
    LEAST_SCREENED_DEPTH = 32,
    MOST_SCREENED_DEPTH = 4096,
    LEAST_SCREENED_ROWS = 24,
    LEAST_ROWS_FOR_OWN_QUERIES = 200,
    TASK_PRODUCTS = 1 << 21,
    TASKS_PER_THREAD = 16,
};

typedef enum readiness { UNPREPARED, READY, UNFIT } readiness;

/* One thread's scratch, and the block of queries that it holds. */
typedef struct similarity_workspace {
    const similarity *s;
    const similarity_kernels *kernels;
    int64_t chunk_rows;
    const void *held;
    screen screen;
    readiness screening;
    gemm_b packed; /* its depth is 0 until the block is packed */
    float *queries, *best, *scores;
    void *staged, *staged_bits, *packed_memory, *gemm_scratch;
} similarity_workspace;

typedef struct carver {
    char *memory; /* NULL to measure */
    size_t used;
} carver;

static void *carve(carver *c, int64_t bytes) {
    size_t start = c->used;
    c->used += (size_t)round_up(bytes, CACHE_LINE);
    return c->memory ? c->memory + start : NULL;
}

static size_t lay_out(const similarity *s, void *memory, similarity_workspace *w) {
    const int64_t word = sizeof(float);
    int64_t pitch = round_up(s->depth, SCREEN_PITCH);
    int64_t columns = round_up(min_i64(s->query_count, QUERY_BLOCK), SCREEN_PANEL);
    int64_t rows =
        round_up(clamp_i64(CHUNK_ELEMENTS / pitch, SCREEN_ROWS, MOST_CHUNK_ROWS), SCREEN_ROWS);
    *w = (similarity_workspace){.s = s, .kernels = KERNELS(similarity_kernels), .chunk_rows = rows};
    carver c = {.memory = memory};
    w->best = carve(&c, columns * word);
    w->staged_bits = carve(&c, rows * pitch);
    if (s->metric != SPRAT_METRIC_DOT) {
        w->queries = carve(&c, columns * pitch);
        return c.used;
    }
    w->queries = carve(&c, columns * pitch * word);
    w->staged = carve(&c, rows * pitch * word);
    w->scores = carve(&c, TILE_CHUNK * columns * word);
    gemm_b widest = gemm_b_plain(NULL, s->depth, columns);
    w->packed_memory = carve(&c, (int64_t)widest.bytes);
    w->gemm_scratch = carve(&c, (int64_t)gemm_scratch_bytes(&widest, TILE_CHUNK));
    screen *n = &w->screen;
    *n = (screen){.columns = 0,
                  .pitch = pitch,
                  .row_floats = round_up(s->depth, 16),
                  .bits = s->bits != BITS_NONE,
                  .queries = w->queries};
    n->panels = carve(&c, columns * pitch);
    n->offsets = carve(&c, columns * word);
    n->units = carve(&c, columns * word);
    n->margins = carve(&c, columns * word);
    n->floors = carve(&c, columns * word);
    n->codes = carve(&c, max_i64(rows, columns) * pitch);
    n->steps = carve(&c, (max_i64(rows, columns) + SCREEN_ROWS) * word);
    n->errors = carve(&c, (max_i64(rows, columns) + SCREEN_ROWS) * word);
    n->uppers = carve(&c, rows * SCREEN_PANEL * word);
    n->flags = carve(&c, rows * SCREEN_PANEL / 8 + CACHE_LINE);
    n->pairs = carve(&c, rows * SCREEN_PANEL * word);
    return c.used;
}

size_t similarity_scratch_bytes(const similarity *s) {
    similarity_workspace unused;
    return lay_out(s, NULL, &unused);
}

/* ---- Queries ---- */

static void hold_floats(similarity_workspace *w, const float *from, int64_t columns) {
    int64_t depth = w->s->depth, pitch = w->screen.pitch;
    for (int64_t c = 0; c < columns; c++, from += depth) {
        float *to = w->queries + c * pitch;
        memcpy(to, from, (size_t)depth * sizeof(float));
        memset(to + depth, 0, (size_t)(pitch - depth) * sizeof(float));
        /* Reordering the query lets the kernels read every byte lowest bit first. */
        for (int64_t k = 0; w->s->bits == BITS_BIG && k < depth; k++) {
            to[k] = from[k ^ 7];
        }
    }
    w->screening = UNPREPARED;
    w->packed.depth = 0;
}

static void hold_words(similarity_workspace *w, const uint8_t *from, int64_t columns) {
    int64_t depth = w->s->depth, pitch = round_up(columns, SCREEN_PANEL);
    uint8_t *to = (uint8_t *)w->queries;
    memset(to, 0, (size_t)(pitch * round_up(depth, 4)));
    for (int64_t c = 0; c < columns; c++) {
        for (int64_t k = 0; k < depth; k++) {
            to[(k / 4 * pitch + c) * 4 + k % 4] = from[c * depth + k];
        }
    }
}

static void hold_queries(similarity_workspace *w, int64_t set, int64_t first) {
    const similarity *s = w->s;
    bool floats = s->metric == SPRAT_METRIC_DOT;
    int64_t row = (s->own_queries ? set * s->query_count : 0) + first;
    const void *from = (const char *)s->queries + row * s->depth * (floats ? sizeof(float) : 1);
    if (w->held == from) {
        return;
    }
    w->held = from;
    w->screen.columns = min_i64(QUERY_BLOCK, s->query_count - first);
    if (floats) {
        hold_floats(w, from, w->screen.columns);
    } else {
        hold_words(w, from, w->screen.columns);
    }
}

/* ---- Chunks ---- */

static const uint8_t *row_of(const similarity *s, vector_set set, int64_t index) {
    return (const uint8_t *)set.data + (size_t)(set.rows ? set.rows[index] : index) * s->row_bytes;
}

/* Part of a set. It has no `rows` if they follow each other. */
static vector_set chunk_of(const similarity *s, vector_set set, int64_t first, int64_t count) {
    for (int64_t r = 1; set.rows && r < count; r++) {
        if (set.rows[first + r] != set.rows[first] + r) {
            return (vector_set){.data = set.data, .count = count, .rows = set.rows + first};
        }
    }
    return (vector_set){.data = row_of(s, set, first), .count = count};
}

/* The chunk's bytes at a pitch, padded with zeros. */
static const uint8_t *stage_bytes(const similarity_workspace *w, vector_set chunk, size_t pitch) {
    if (!chunk.rows && pitch == w->s->row_bytes) {
        return chunk.data;
    }
    uint8_t *to = memset(w->staged_bits, 0, (size_t)chunk.count * pitch);
    for (int64_t r = 0; r < chunk.count; r++) {
        memcpy(to + (size_t)r * pitch, row_of(w->s, chunk, r), w->s->row_bytes);
    }
    return to;
}

/* Likewise as floats. */
static const float *stage_floats(const similarity_workspace *w, vector_set chunk, int64_t pitch) {
    const similarity *s = w->s;
    float *to = w->staged;
    if (s->bits) {
        w->kernels->unpack(to, stage_bytes(w, chunk, (size_t)pitch / 8), chunk.count * pitch);
    } else if (chunk.rows || pitch != s->depth) {
        for (int64_t r = 0; r < chunk.count; r++) {
            cast_row(SPRAT_F32, to + r * pitch, s->set_type, row_of(s, chunk, r), s->depth);
            memset(to + r * pitch + s->depth, 0, (size_t)(pitch - s->depth) * sizeof(float));
        }
    } else if (s->set_type != SPRAT_F32) {
        cast_row(SPRAT_F32, to, s->set_type, chunk.data, chunk.count * pitch);
    } else {
        return chunk.data;
    }
    return to;
}

static bool screens(similarity_workspace *w, int64_t rows) {
    const similarity *s = w->s;
    if (!cpu()->vnni || s->depth < LEAST_SCREENED_DEPTH || s->depth > MOST_SCREENED_DEPTH ||
        rows < (s->own_queries ? LEAST_ROWS_FOR_OWN_QUERIES : LEAST_SCREENED_ROWS) ||
        (w->screen.columns <= FEW_QUERIES && !s->bits)) {
        return false;
    }
    if (w->screening == UNPREPARED) {
        w->screening = w->kernels->encode_queries(&w->screen) ? READY : UNFIT;
    }
    return w->screening == READY;
}

static bool screen_chunk(const similarity_workspace *w, vector_set chunk, const void *ahead) {
    const screen *n = &w->screen;
    const void *rows = n->bits ? (const void *)stage_bytes(w, chunk, (size_t)n->pitch / 8)
                               : stage_floats(w, chunk, n->row_floats);
    upcoming next = {
        .at = (uintptr_t)ahead, .row_bytes = w->s->row_bytes, .in_place = rows == chunk.data};
    return w->kernels->screen_chunk(n, rows, chunk.count, next, w->best);
}

static void dot_few(const similarity_workspace *w, const float *rows, int64_t count,
                    int64_t pitch) {
    for (int64_t c = 0; c < w->screen.columns; c++) {
        const float *query = w->queries + c * w->screen.pitch;
        KERNELS(matrix_kernels)->dots(w->scores, query, rows, pitch, count, w->s->depth);
        float best = w->best[c];
        for (int64_t r = 0; r < count; r++) {
            float score = w->scores[r];
            best = score > best || (w->s->keeps_nan && isnan(score)) ? score : best;
        }
        w->best[c] = best;
    }
}

static void multiply_chunk(similarity_workspace *w, vector_set chunk) {
    const similarity *s = w->s;
    int64_t pitch = s->bits ? w->screen.pitch : s->depth, columns = w->screen.columns;
    const float *rows = stage_floats(w, chunk, pitch);
    if (columns <= FEW_QUERIES) {
        dot_few(w, rows, chunk.count, pitch);
        return;
    }
    /* Whole vectors of columns keep the tiles on their fastest path. */
    int64_t padded = round_up(columns, 16);
    if (w->packed.depth == 0) {
        memset(w->queries + columns * w->screen.pitch, 0,
               (size_t)((padded - columns) * w->screen.pitch) * sizeof(float));
        gemm_weights queries = gemm_floats(w->queries, s->depth, padded, 1, w->screen.pitch);
        w->packed = gemm_b_plain(w->packed_memory, s->depth, padded);
        gemm_b_pack(&w->packed, &queries);
    }
    for (int64_t first = 0; first < chunk.count; first += TILE_CHUNK) {
        int64_t count = min_i64(TILE_CHUNK, chunk.count - first);
        gemm g = {.rows = count,
                  .a = {.data = rows + first * pitch, .pitch = pitch},
                  .b = w->packed,
                  .out = w->scores,
                  .out_pitch = padded};
        gemm_block(&g, 0, count, 0, padded, w->gemm_scratch);
        w->kernels->raise(w->best, w->scores, count, padded, s->keeps_nan);
    }
}

/* ---- Sets ---- */

static const void *start_of(const similarity_workspace *w, vector_set set, int64_t first) {
    return first < set.count ? row_of(w->s, set, first) : w->staged;
}

static void best_dots(similarity_workspace *w, vector_set set, vector_set next) {
    int64_t rows = round_up(ceil_div(set.count, ceil_div(set.count, w->chunk_rows)), SCREEN_ROWS);
    bool screening = screens(w, set.count);
    for (int64_t first = 0; first < set.count; first += rows) {
        vector_set chunk = chunk_of(w->s, set, first, min_i64(rows, set.count - first));
        const void *ahead =
            first + rows < set.count ? start_of(w, set, first + rows) : start_of(w, next, 0);
        screening = screening && screen_chunk(w, chunk, ahead);
        if (!screening) {
            multiply_chunk(w, chunk);
        }
    }
}

static void least_distances(const similarity_workspace *w, vector_set set) {
    const similarity *s = w->s;
    int64_t words = ceil_div(s->depth, 4);
    int64_t rows = set.rows || s->depth % 4 != 0 ? w->chunk_rows : set.count;
    for (int64_t first = 0; first < set.count; first += rows) {
        vector_set chunk = chunk_of(s, set, first, min_i64(rows, set.count - first));
        w->kernels->hamming(w->best, (const uint32_t *)w->queries, w->screen.columns,
                            stage_bytes(w, chunk, (size_t)words * 4), chunk.count, words,
                            cpu()->vpopcnt);
    }
    for (int64_t c = 0; s->metric == SPRAT_METRIC_INVERSE_HAMMING && c < w->screen.columns;
         c += 4) {
        for (int i = 0; i < 4; i++) {
            w->best[c + i] = 1.0F / (1.0F + w->best[c + i]);
        }
    }
}

static void score_set(similarity_workspace *w, vector_set set, vector_set next) {
    bool dots = w->s->metric == SPRAT_METRIC_DOT;
    float start = set.count == 0 ? w->s->empty : dots ? -INFINITY : INFINITY;
    float *best = w->best;
    for (int64_t c = 0; c < w->screen.columns; c += SCREEN_PANEL) {
        for (int i = 0; i < SCREEN_PANEL; i++) {
            best[c + i] = start;
        }
    }
    if (set.count > 0 && dots) {
        best_dots(w, set, next);
    } else if (set.count > 0) {
        least_distances(w, set);
    }
}

static void deliver(const similarity_workspace *w, int64_t set, int64_t first) {
    const similarity *s = w->s;
    int64_t columns = w->screen.columns;
    if (s->best) {
        memcpy(s->best + set * s->query_count + first, w->best, (size_t)columns * sizeof(float));
        return;
    }
    double sums[4] = {first == 0 ? 0 : s->sums[set]};
    memset(w->best + columns, 0, (size_t)(-columns & 3) * sizeof(float));
    for (int64_t c = 0; c < columns; c += 4) {
        for (int i = 0; i < 4; i++) {
            sums[i] += w->best[c + i];
        }
    }
    s->sums[set] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

typedef struct similarity_job {
    const similarity *s;
    char *scratch;
    size_t scratch_bytes;
    int64_t set_parts, block_parts;
} similarity_job;

static void run_task(void *context, int64_t task, int worker) {
    const similarity_job *j = context;
    const similarity *s = j->s;
    similarity_workspace w;
    lay_out(s, j->scratch + (size_t)worker * j->scratch_bytes, &w);
    int64_t blocks = ceil_div(s->query_count, QUERY_BLOCK), part = task / j->set_parts;
    int64_t begin = s->set_count * (task % j->set_parts) / j->set_parts;
    int64_t end = s->set_count * (task % j->set_parts + 1) / j->set_parts;
    for (int64_t block = blocks * part / j->block_parts;
         block < blocks * (part + 1) / j->block_parts; block++) {
        vector_set next = s->set_at(s->context, begin);
        for (int64_t index = begin; index < end; index++) {
            vector_set set = next;
            next = index + 1 < end ? s->set_at(s->context, index + 1) : (vector_set){0};
            if (watch_stops((set.count + 1) * s->depth * QUERY_BLOCK / 16)) {
                return;
            }
            hold_queries(&w, index, block * QUERY_BLOCK);
            score_set(&w, set, next);
            deliver(&w, index, block * QUERY_BLOCK);
        }
    }
}

void similarity_run(const similarity *s, void *scratch, thread_pool *pool) {
    if (s->set_count == 0 || s->query_count == 0) {
        if (s->sums && s->set_count > 0) {
            memset(s->sums, 0, (size_t)s->set_count * sizeof(double));
        }
        return;
    }
    double products =
        (double)s->vector_count * (double)max_i64(s->query_count, 16) * (double)s->depth;
    int64_t most = pool ? (int64_t)pool_threads(pool) * TASKS_PER_THREAD : 1;
    int64_t tasks = (int64_t)fmin(1 + products / TASK_PRODUCTS, (double)most);
    similarity_job j = {.s = s,
                        .scratch = scratch,
                        .scratch_bytes = similarity_scratch_bytes(s),
                        .set_parts = min_i64(tasks, s->set_count),
                        .block_parts = 1};
    if (s->best) {
        j.block_parts = min_i64(tasks / j.set_parts, ceil_div(s->query_count, QUERY_BLOCK));
    }
    bool flushed = flushes_denormals();
    set_flushes_denormals(true);
    pool_run(pool, j.set_parts * j.block_parts, run_task, &j);
    set_flushes_denormals(flushed);
}
