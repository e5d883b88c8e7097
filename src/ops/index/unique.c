#include "ops/index/select.h"

#include <math.h>
#include <string.h>

#include "base/map.h"
#include "ops/text/strings.h"

enum { OUTPUT_FIRSTS, OUTPUT_GROUPS, OUTPUT_COUNTS, OUTPUT_COUNT };

static status unique_infer(inference *c) {
    const fact *x = c->in[0];
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        c->out[i].type = SPRAT_I64;
        TRY(fact_set_rank(&c->out[i], 1));
    }
    if (x->type != SPRAT_F32 && x->type != SPRAT_F64 && x->type != SPRAT_BOOL &&
        x->type != SPRAT_STRING && !dtype_is_integer(x->type)) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "%s cannot be sorted", dtype_label(x->type).text);
    }
    if (x->rank == 0) {
        return fail(SPRAT_ERROR_SHAPE, "the input must have an axis");
    }
    c->out[OUTPUT_GROUPS].shape[0] = fact_dim(x, 0);
    return SPRAT_OK;
}

/* A number whose unsigned order is that of the element. */
static uint64_t sort_key(const view *x, int64_t i) {
    const uint64_t sign = (uint64_t)1 << 63;
    if (x->type == SPRAT_U64) {
        return ((const uint64_t *)x->data)[i];
    }
    if (!dtype_is_float(x->type)) {
        return (uint64_t)element_i64(x->type, x->data, i) ^ sign;
    }
    double number = element_f64(x->type, x->data, i);
    if (isnan(number) || number == 0) {
        return number == 0 ? sign : UINT64_MAX;
    }
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits & sign ? ~bits : bits | sign;
}

typedef struct slices {
    const uint64_t *keys; /* NULL for strings */
    const sprat_string *strings;
    int64_t count, length;
} slices;

static int compare_strings(sprat_string a, sprat_string b) {
    if (long_text_stops(a)) {
        return 0;
    }
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline int compare_slices(const slices *x, int64_t a, int64_t b) {
    int order = 0;
    for (int64_t i = a * x->length, j = b * x->length; order == 0 && i < (a + 1) * x->length;
         i++, j++) {
        order = x->keys ? (x->keys[i] > x->keys[j]) - (x->keys[i] < x->keys[j])
                        : compare_strings(x->strings[i], x->strings[j]);
    }
    return order;
}

static uint64_t hash_slice(const slices *x, int64_t position, uint64_t seed) {
    int64_t first = position * x->length;
    if (x->keys) {
        return hash_bytes(x->keys + first, (size_t)x->length * sizeof(uint64_t), seed);
    }
    for (int64_t i = first; i < first + x->length && !long_text_stops(x->strings[i]); i++) {
        seed = hash_bytes(x->strings[i].data, x->strings[i].size, seed);
    }
    return seed;
}

static int64_t slot_count(int64_t positions) {
    int64_t count = 2;
    while (count < 2 * positions) {
        count *= 2;
    }
    return count;
}

/* Stores for each position the first one that equals it, lists those, and gives their number. */
static int64_t find_leaders(const slices *x, int64_t *slots, int64_t *leaders, int64_t *list) {
    uint64_t mask = (uint64_t)slot_count(x->count) - 1;
    memset(slots, -1, (mask + 1) * sizeof(int64_t));
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++) {
        /* Seeded by an address, so that no input is slow everywhere. */
        uint64_t slot = hash_slice(x, i, (uintptr_t)slots) & mask;
        while (slots[slot] >= 0 && compare_slices(x, slots[slot], i) != 0) {
            slot = (slot + 1) & mask;
        }
        if (slots[slot] < 0) {
            slots[slot] = list[count++] = i;
        }
        leaders[i] = slots[slot];
    }
    return count;
}

static void merge(const slices *x, int64_t *to, const int64_t *from, int64_t middle, int64_t end) {
    for (int64_t i = 0, left = 0, right = middle; i < end; i++) {
        bool take_left =
            right == end || (left < middle && compare_slices(x, from[left], from[right]) < 0);
        to[i] = from[take_left ? left : right];
        left += take_left;
        right += !take_left;
    }
}

/* A merge sort, since qsort may allocate. Gives whichever of the two arrays has the result. */
static const int64_t *sort_positions(const slices *x, int64_t *list, int64_t *spare,
                                     int64_t count) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t i = 0; i < count; i += 2 * run) {
            merge(x, spare + i, list + i, min_i64(run, count - i), min_i64(2 * run, count - i));
        }
        int64_t *merged = spare;
        spare = list;
        list = merged;
    }
    return list;
}

static status unique_prepare(step *s, arena *plan) {
    (void)plan;
    int64_t count = s->in[0].shape[0];
    s->scratch_bytes =
        (size_t)(slot_count(count) + 2 * count + view_count(&s->in[0])) * sizeof(int64_t);
    return SPRAT_OK;
}

static status unique_run(const step *s, const run_context *c) {
    const view *input = &s->in[0];
    slices x = {.keys = NULL,
                .strings = input->data,
                .count = input->shape[0],
                .length = view_span(input, 1, input->rank)};
    int64_t *slots = s->scratch;
    int64_t *leaders = slots + slot_count(x.count);
    int64_t *list = leaders + x.count;
    if (input->type != SPRAT_STRING) {
        uint64_t *keys = (uint64_t *)(list + x.count);
        for (int64_t i = 0; i < x.count * x.length; i++) {
            keys[i] = sort_key(input, i);
        }
        x.keys = keys;
    }
    int64_t group_count = find_leaders(&x, slots, leaders, list);
    bool sorted = ((const unique_attrs *)s->attrs)->sorted;
    const int64_t *order = sorted ? sort_positions(&x, list, slots, group_count) : list;

    void *results[OUTPUT_COUNT] = {0};
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        TRY(step_output(s, c, i, 1, i == OUTPUT_GROUPS ? &x.count : &group_count, &results[i]));
    }
    int64_t *firsts = results[OUTPUT_FIRSTS];
    int64_t *groups = results[OUTPUT_GROUPS];
    int64_t *counts = results[OUTPUT_COUNTS];
    for (int64_t group = 0; group < group_count; group++) {
        firsts[group] = order[group];
        counts[group] = 0;
        groups[order[group]] = group;
    }
    for (int64_t i = 0; i < x.count; i++) {
        groups[i] = groups[leaders[i]];
        counts[groups[i]]++;
    }
    return SPRAT_OK;
}

const op op_unique = {
    .name = "unique",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = OUTPUT_COUNT,
    .attrs_size = sizeof(unique_attrs),
    .fields = (const field[]){FIELD(unique_attrs, sorted), {0}},
    .infer = unique_infer,
    .prepare = unique_prepare,
    .run = unique_run,
};
