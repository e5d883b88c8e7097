/* Joining and grouping rows by their addresses. */
#include <string.h>

#include "ops/sparse/segment.h"

/* ---- Finding rows by address ---- */

typedef struct addresses {
    const int64_t *labels;
    int64_t width;
} addresses;

static addresses addresses_of(const view *labels) {
    return (addresses){labels->data, labels->type == SPRAT_NONE ? 0 : labels->shape[1]};
}

ALWAYS_INLINE bool same_address(const int64_t *a, const int64_t *b, int64_t width) {
    for (int64_t k = 0; k < width; k++) {
        if (a[k] != b[k]) {
            return false;
        }
    }
    return true;
}

/* An open hash table of the first row with each address; `next` chains the others. */
typedef struct row_table {
    addresses rows;
    int32_t *slots; /* a row plus 1, or 0 */
    int32_t *next;
    int shift;
} row_table;

ALWAYS_INLINE uint64_t home_of(const row_table *t, const int64_t *address, int64_t width) {
    uint64_t hash = 0;
    for (int64_t k = 0; k < width; k++) {
        hash = ((hash ^ hash >> 32) + (uint64_t)address[k]) * 0x9E3779B97F4A7C15U;
    }
    return hash >> t->shift;
}

ALWAYS_INLINE int32_t *slot_of(const row_table *t, const int64_t *address, int64_t width) {
    for (uint64_t at = home_of(t, address, width);; at = (at + 1) & (UINT64_MAX >> t->shift)) {
        int32_t *slot = &t->slots[at];
        if (*slot == 0 || same_address(t->rows.labels + (*slot - 1) * width, address, width)) {
            return slot;
        }
    }
}

/* Empties the table, with room for `count` rows. The more it is to be probed the sparser it is,
 * since an empty slot settles a miss at once. */
static status table_clear(row_table *t, buffer *memory, int64_t count, int64_t probes) {
    enum { CACHED_SLOTS = 8192 };
    int64_t wanted = max_i64(4 * count, min_i64(min_i64(128 * count, probes), CACHED_SLOTS));
    t->shift = __builtin_clzll((uint64_t)wanted | 1);
    size_t bytes = ((size_t)1 << (64 - t->shift)) * sizeof(int32_t);
    TRY(buffer_reserve(memory, bytes, 0));
    t->slots = memset(memory->data, 0, bytes);
    return SPRAT_OK;
}

static status check_index(const view *bounds, const view *labels, int64_t *rows) {
    const int64_t *at = bounds->data;
    *rows = labels->type != SPRAT_NONE ? labels->shape[0]
            : bounds->shape[0] > 0     ? at[bounds->shape[0] - 1]
                                       : 0;
    TRY(check_bounds(bounds, *rows));
    return *rows <= MOST_JOINED_ROWS
               ? SPRAT_OK
               : fail(SPRAT_ERROR_LIMIT, "there are more than %d subspaces", MOST_JOINED_ROWS);
}

static status check_labels(const fact *labels) {
    bool fits = labels->type == SPRAT_I64 && (labels->rank == 2 || labels->rank == RANK_UNKNOWN);
    return fits ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the labels must be a matrix of int64");
}

static status infer_vectors(inference *c) {
    for (int i = 0; i < c->output_count; i++) {
        c->out[i].type = SPRAT_I64;
        TRY(fact_set_rank(&c->out[i], 1));
    }
    c->out[0].shape[0] = fact_dim(c->in[0], 0);
    return check_row_numbers(c->in[0], "bounds");
}

static status output_vector(const step *s, const run_context *c, int index, int64_t count,
                            int64_t **data) {
    void *memory = NULL;
    TRY(step_output(s, c, index, 1, &count, &memory));
    *data = memory;
    return SPRAT_OK;
}

/* ---- Joining ---- */

enum { SLOTS, LINKS, PAIRS, PAIRED, BUFFER_COUNT };

typedef struct row_pair {
    int32_t row, other;
} row_pair;

typedef struct joiner {
    join_kind kind;
    addresses rows;
    row_table others;
    buffer *buffers;
    int64_t count, room;
} joiner;

static status infer_join(inference *c) {
    TRY(infer_vectors(c));
    TRY(check_row_numbers(c->in[1], "bounds"));
    if (!fact_is_present(c->in[2]) && !fact_is_present(c->in[3])) {
        return SPRAT_OK;
    }
    TRY(check_labels(c->in[2]));
    TRY(check_labels(c->in[3]));
    bool differ = dim_differ(fact_dim(c->in[2], 1), fact_dim(c->in[3], 1));
    return differ ? fail(SPRAT_ERROR_SHAPE, "the addresses must have one length") : SPRAT_OK;
}

static status too_many_pairs(void) {
    return fail(SPRAT_ERROR_LIMIT, "the join has more than %d subspaces", MOST_JOINED_ROWS);
}

static status grow_pairs(joiner *j) {
    if (j->count == MOST_JOINED_ROWS) {
        return too_many_pairs();
    }
    j->room = clamp_i64(2 * j->count, 1024, MOST_JOINED_ROWS);
    return buffer_reserve(&j->buffers[PAIRS], (size_t)j->room * sizeof(row_pair),
                          (size_t)j->count * sizeof(row_pair));
}

ALWAYS_INLINE status add_pair(joiner *j, int64_t row, int64_t other) {
    TRY(j->count < j->room ? SPRAT_OK : grow_pairs(j));
    ((row_pair *)j->buffers[PAIRS].data)[j->count++] = (row_pair){(int32_t)row, (int32_t)other};
    return SPRAT_OK;
}

static status index_others(joiner *j, const int64_t *bounds, int64_t probes) {
    row_table *t = &j->others;
    TRY(table_clear(t, &j->buffers[SLOTS], bounds[1] - bounds[0], probes));
    for (int64_t row = bounds[1] - 1; row >= bounds[0]; row--) {
        int32_t *slot = slot_of(t, t->rows.labels + row * t->rows.width, t->rows.width);
        t->next[row] = *slot;
        *slot = (int32_t)row + 1;
    }
    return SPRAT_OK;
}

/* Most rows of a sparse product have no partner, so they are first sifted without a branch. */
ALWAYS_INLINE status pair_rows(joiner *j, const int64_t *bounds, int64_t width) {
    enum { SIFTED = 256 };
    const row_table table = j->others;
    const int64_t *labels = j->rows.labels;
    bool keeps_all = j->kind != JOIN_INNER;
    for (int64_t first = bounds[0]; first < bounds[1]; first += SIFTED) {
        int64_t rows[SIFTED], count = 0, end = min_i64(first + SIFTED, bounds[1]);
#pragma GCC unroll 4
        for (int64_t row = first; row < end; row++) {
            rows[count] = row;
            count += table.slots[home_of(&table, labels + row * width, width)] != 0;
        }
        for (int64_t i = 0; i < (keeps_all ? end - first : count); i++) {
            int64_t row = keeps_all ? first + i : rows[i];
            int32_t found = *slot_of(&table, labels + row * width, width);
            TRY(found == 0 && keeps_all ? add_pair(j, row, -1) : SPRAT_OK);
            for (; found != 0; found = table.next[found - 1]) {
                TRY(add_pair(j, row, found - 1));
            }
        }
    }
    return SPRAT_OK;
}

static status add_unpaired_others(joiner *j, const int64_t *bounds, int64_t first_pair) {
    size_t count = (size_t)(bounds[1] - bounds[0]);
    TRY(buffer_reserve(&j->buffers[PAIRED], count + 1, 0));
    bool *paired = memset(j->buffers[PAIRED].data, 0, count);
    for (int64_t i = first_pair; i < j->count; i++) {
        int64_t other = ((const row_pair *)j->buffers[PAIRS].data)[i].other;
        if (other >= 0) {
            paired[other - bounds[0]] = true;
        }
    }
    for (int64_t other = bounds[0]; other < bounds[1]; other++) {
        TRY(paired[other - bounds[0]] ? SPRAT_OK : add_pair(j, -1, other));
    }
    return SPRAT_OK;
}

static status join_segments(joiner *j, const step *s, int64_t *joined) {
    const int64_t *bounds = s->in[0].data, *others = s->in[1].data;
    int64_t segments = s->in[0].shape[0] - 1;
    bool shared = s->in[1].shape[0] != s->in[0].shape[0];
    if (shared && (s->in[1].shape[0] != 2 || j->kind == JOIN_OUTER)) {
        return fail(SPRAT_ERROR_SHAPE, "the indexes must have as many segments");
    }
    if (j->rows.width == 0 && (shared || segments == 1) &&
        bounds[segments] * others[1] > MOST_JOINED_ROWS) {
        return too_many_pairs();
    }
    TRY(shared ? index_others(j, others, bounds[segments]) : SPRAT_OK);
    joined[0] = 0;
    for (int64_t i = 0; i < segments; i++) {
        TRY(shared ? SPRAT_OK : index_others(j, others + i, bounds[i + 1] - bounds[i]));
        TRY(j->rows.width == 1 ? pair_rows(j, bounds + i, 1)
                               : pair_rows(j, bounds + i, j->rows.width));
        TRY(j->kind == JOIN_OUTER ? add_unpaired_others(j, others + i, joined[i]) : SPRAT_OK);
        joined[i + 1] = j->count;
    }
    return SPRAT_OK;
}

static status run_join(const step *s, const run_context *c) {
    int64_t row_count = 0, other_count = 0, *bounds = NULL, *rows = NULL, *others = NULL;
    TRY(check_index(&s->in[0], &s->in[2], &row_count));
    TRY(check_index(&s->in[1], &s->in[3], &other_count));
    joiner j = {.kind = ((const label_join_attrs *)s->attrs)->kind,
                .rows = addresses_of(&s->in[2]),
                .others = {.rows = addresses_of(&s->in[3])}};
    TRY(c->buffers(c, BUFFER_COUNT, &j.buffers));
    TRY(buffer_reserve(&j.buffers[LINKS], (size_t)other_count * sizeof(int32_t), 0));
    j.others.next = j.buffers[LINKS].data;
    TRY(output_vector(s, c, 0, s->in[0].shape[0], &bounds));
    TRY(join_segments(&j, s, bounds));
    TRY(output_vector(s, c, 1, j.count, &rows));
    TRY(output_vector(s, c, 2, j.count, &others));
    const row_pair *pairs = j.buffers[PAIRS].data;
    for (int64_t i = 0; i < j.count; i++) {
        rows[i] = pairs[i].row;
        others[i] = pairs[i].other;
    }
    return SPRAT_OK;
}

static const char *const kind_names[] = {"inner", "left", "outer", NULL};

const op op_label_join = {
    .name = "label_join",
    .flags = OP_DYNAMIC,
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 3,
    .attrs_size = sizeof(label_join_attrs),
    .fields = (const field[]){ENUM_FIELD(label_join_attrs, kind, kind_names), {0}},
    .infer = infer_join,
    .run = run_join,
};

/* ---- Grouping ---- */

static status infer_group(inference *c) {
    TRY(infer_vectors(c));
    c->out[1].shape[0] = fact_dim(c->in[1], 0);
    return check_labels(c->in[1]);
}

/* Leaves each row's group in t->next. */
static status number_groups(row_table *t, buffer *slots, const view *bounds, int64_t *grouped) {
    const int64_t *at = bounds->data;
    int64_t width = t->rows.width;
    int32_t count = 0;
    grouped[0] = 0;
    for (int64_t i = 0; i + 1 < bounds->shape[0]; i++) {
        TRY(table_clear(t, slots, at[i + 1] - at[i], 0));
        for (int64_t row = at[i]; row < at[i + 1]; row++) {
            const int64_t *address = t->rows.labels + row * width;
            if (row > at[i] && same_address(address, address - width, width)) {
                t->next[row] = t->next[row - 1];
                continue;
            }
            int32_t *slot = slot_of(t, address, width);
            t->next[row] = *slot ? t->next[*slot - 1] : count++;
            *slot = (int32_t)row + 1;
        }
        grouped[i + 1] = count;
    }
    return SPRAT_OK;
}

static status run_group(const step *s, const run_context *c) {
    int64_t rows = 0, *grouped = NULL, *order = NULL, *bounds = NULL, *firsts = NULL;
    buffer *buffers = NULL;
    TRY(check_index(&s->in[0], &s->in[1], &rows));
    TRY(c->buffers(c, BUFFER_COUNT, &buffers));
    TRY(buffer_reserve(&buffers[LINKS], (size_t)rows * sizeof(int32_t), 0));
    row_table t = {.rows = addresses_of(&s->in[1]), .next = buffers[LINKS].data};
    TRY(output_vector(s, c, 0, s->in[0].shape[0], &grouped));
    TRY(number_groups(&t, &buffers[SLOTS], &s->in[0], grouped));
    int64_t groups = grouped[s->in[0].shape[0] - 1];
    TRY(output_vector(s, c, 1, rows, &order));
    TRY(output_vector(s, c, 2, groups + 1, &bounds));
    TRY(output_vector(s, c, 3, groups, &firsts));
    /* A counting sort, in which each group's end moves back to its start. */
    memset(bounds, 0, (size_t)(groups + 1) * sizeof *bounds);
    for (int64_t row = 0; row < rows; row++) {
        bounds[t.next[row]]++;
    }
    for (int64_t group = 0; group < groups; group++) {
        bounds[group + 1] += bounds[group];
    }
    for (int64_t row = rows - 1; row >= 0; row--) {
        order[--bounds[t.next[row]]] = row;
        firsts[t.next[row]] = row;
    }
    return SPRAT_OK;
}

const op op_label_group = {
    .name = "label_group",
    .flags = OP_DYNAMIC,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 4,
    .infer = infer_group,
    .run = run_group,
};
