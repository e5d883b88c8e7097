#include "ops/ml/lookup.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "ops/index/indices.h"
#include "ops/text/strings.h"

/* ---- What both share ---- */

static status check_table(const fact *table) {
    return table->rank == RANK_UNKNOWN || table->rank == 1
               ? SPRAT_OK
               : fail(SPRAT_ERROR_SHAPE, "the table must be a vector");
}

static void arrange_lookup(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[0], order);
    view_set_order(&s->in[0], order);
    view_set_order(&s->out[0], order);
    view_set_order(&s->in[1], NULL);
}

static int map_lookup_axis(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 0 ? axis : AXIS_NONE;
}

/* ---- Direct ---- */

static status infer_direct(inference *c) {
    const fact *values = c->in[1], *fallback = c->in[2];
    c->out->type = values->type;
    TRY(indices_check_type(c->in[0]));
    if (fallback->type != values->type || dim_differ(fact_count(fallback), dim_of(1))) {
        return fail(SPRAT_ERROR_MODEL, "the fallback must be one element of %s",
                    dtype_label(values->type).text);
    }
    fact_copy_shape(c->out, c->in[0]);
    return check_table(values);
}

ALWAYS_INLINE void pick_values(const step *s, int64_t begin, int64_t end, size_t size) {
    const void *indices = s->in[0].data;
    const char *values = s->in[1].data, *fallback = s->in[2].data;
    char *to = s->out->data;
    uint64_t count = (uint64_t)s->in[1].shape[0];
    bool wide = s->in[0].type == SPRAT_I64;
    for (int64_t i = begin; i < end; i++) {
        uint64_t index =
            (uint64_t)(wide ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i]);
        memcpy(to + (size_t)i * size, index < count ? values + index * size : fallback, size);
    }
}

static void direct_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    size_t size = dtype_size(s->out->type);
    if (size == sizeof(int32_t)) {
        pick_values(s, begin, end, sizeof(int32_t));
    } else if (size == sizeof(int64_t)) {
        pick_values(s, begin, end, sizeof(int64_t));
    } else if (size == sizeof(sprat_string)) {
        pick_values(s, begin, end, sizeof(sprat_string));
    } else {
        pick_values(s, begin, end, size);
    }
}

static status run_direct(const step *s, const run_context *c) {
    pool_ranges(c->pool, view_count(s->out), 8, direct_range, (void *)s);
    return SPRAT_OK;
}

const op op_direct_lookup = {
    .name = "direct_lookup",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .infer = infer_direct,
    .arrange = arrange_lookup,
    .run = run_direct,
    .map_axis = map_lookup_axis,
};

value *emit_direct_lookup(builder *b, value *index, value *values, value *fallback) {
    return emit(b, &op_direct_lookup, NULL, INPUTS(index, values, fallback));
}

/* ---- Reverse ---- */

enum {
    SHORT_TEXT = 16,
    BATCH = 32, /* keys whose slots are fetched from memory together */
    MOST_KEYS = 1 << 30,
};

/* A number, or a text of up to SHORT_TEXT bytes, lies whole in its slot, so that finding it touches
 * no other memory. Of a longer text the slot holds a hash. */
typedef struct slot {
    uint64_t head, tail;
    uint32_t size;
    uint32_t number; /* the key's position plus one; 0 in an empty slot */
} slot;

typedef struct key_index {
    uint64_t mask;
    bool direct; /* the keys are integers whose low bits differ, and serve as their hash */
    slot slots[];
} key_index;

/* Seeded by an address, which differs between processes, so a file cannot be crafted to make its
 * keys collide. */
static uint64_t secret(void) {
    return (uintptr_t)&op_reverse_lookup * 0x9E3779B97F4A7C15U;
}

ALWAYS_INLINE uint64_t load_word(const char *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

ALWAYS_INLINE slot text_key(sprat_string s) {
    slot key = {.size = (uint32_t)s.size};
    if (s.size > SHORT_TEXT) {
        key.head = hash_bytes(s.data, s.size, secret());
        key.size = UINT32_MAX;
    } else if (s.size >= 4) {
        /* Four overlapping words cover any of these lengths, with no branch to mispredict. */
        const char *last = s.data + s.size - 4;
        size_t inward = s.size / 8 * 4;
        key.head = load_word(s.data, 4) | load_word(s.data + inward, 4) << 32;
        key.tail = load_word(last, 4) | load_word(last - inward, 4) << 32;
    } else if (s.size > 0) {
        key.head = load_word(s.data, 1) | load_word(s.data + s.size / 2, 1) << 8;
        key.tail = load_word(s.data + s.size - 1, 1);
    }
    return key;
}

ALWAYS_INLINE slot real_key(double x) {
    double canonical = isnan(x) ? NAN : x == 0 ? 0 : x;
    return (slot){.head = load_word((const char *)&canonical, sizeof canonical)};
}

ALWAYS_INLINE slot key_at(dtype type, const void *data, int64_t i) {
    switch (type) {
    case SPRAT_STRING:
        return text_key(((const sprat_string *)data)[i]);
    case SPRAT_F32:
        return real_key(((const float *)data)[i]);
    case SPRAT_F64:
        return real_key(((const double *)data)[i]);
    case SPRAT_I64:
    case SPRAT_U64:
        return (slot){.head = ((const uint64_t *)data)[i]};
    default:
        return (slot){.head = (uint64_t)element_i64(type, data, i)};
    }
}

ALWAYS_INLINE uint64_t fold_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

ALWAYS_INLINE uint64_t home_of(const key_index *index, const slot *key) {
    if (index->direct) {
        return key->head & index->mask;
    }
    uint64_t mixed = fold_product(key->head ^ secret(), key->tail ^ (secret() >> 7 | 1));
    return fold_product(mixed + key->size, 0x9E3779B97F4A7C15U) & index->mask;
}

static bool same_text(const void *texts, int64_t i, const void *others, int64_t k) {
    sprat_string a = ((const sprat_string *)texts)[i], b = ((const sprat_string *)others)[k];
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* The slot that holds `key`, which is element i of `data`, or else the empty one where it belongs.
 */
ALWAYS_INLINE uint64_t probe(const key_index *index, const void *keys, const slot *key, uint64_t at,
                             const void *data, int64_t i) {
    for (;; at = (at + 1) & index->mask) {
        const slot *s = &index->slots[at];
        uint64_t difference = (s->head ^ key->head) | (s->tail ^ key->tail) | (s->size ^ key->size);
        /* One branch serves for found and for absent, so that a mix of the two is no slower. */
        bool ends = (difference & -(uint64_t)(s->number != 0)) == 0;
        if (ends && (key->size != UINT32_MAX || s->number == 0 ||
                     same_text(keys, s->number - 1, data, i))) {
            return at;
        }
    }
}

/* A table that stays in the cache anyway is left mostly empty, so that few searches collide. */
static size_t slot_count(int64_t keys) {
    int64_t wanted = max_i64(2 * keys + 1, min_i64(keys * 16, 8192));
    size_t count = 1;
    while ((int64_t)count < wanted) {
        count *= 2;
    }
    return count;
}

static size_t index_bytes(const view *keys) {
    return sizeof(key_index) + slot_count(keys->shape[0]) * sizeof(slot);
}

ALWAYS_INLINE bool key_stops(dtype type, const void *data, int64_t i) {
    return type == SPRAT_STRING && long_text_stops(((const sprat_string *)data)[i]);
}

static bool lie_close(const view *keys, uint64_t span) {
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    for (int64_t i = 0; keys->type == SPRAT_I64 && i < keys->shape[0]; i++) {
        lowest = min_i64(lowest, ((const int64_t *)keys->data)[i]);
        highest = max_i64(highest, ((const int64_t *)keys->data)[i]);
    }
    return lowest <= highest && (uint64_t)highest - (uint64_t)lowest <= span;
}

/* Into zeroed memory. */
static void fill_index(key_index *index, const view *keys) {
    index->mask = slot_count(keys->shape[0]) - 1;
    index->direct = lie_close(keys, index->mask);
    for (int64_t i = 0; i < keys->shape[0] && !key_stops(keys->type, keys->data, i); i++) {
        slot key = key_at(keys->type, keys->data, i);
        slot *s =
            &index->slots[probe(index, keys->data, &key, home_of(index, &key), keys->data, i)];
        if (s->number == 0) {
            *s = key;
            s->number = (uint32_t)i + 1;
        }
    }
}

static status build_index(void *context, void **form) {
    *form = mem_alloc_aligned(index_bytes(context));
    if (!*form) {
        return fail_memory();
    }
    fill_index(memset(*form, 0, index_bytes(context)), context);
    return SPRAT_OK;
}

static status infer_reverse(inference *c) {
    dtype type = c->in[0]->type;
    c->out->type = SPRAT_I64;
    if (type != c->in[1]->type) {
        return fail(SPRAT_ERROR_MODEL, "the input is %s, but the keys are %s",
                    dtype_label(type).text, dtype_label(c->in[1]->type).text);
    }
    if (type != SPRAT_STRING && type != SPRAT_F32 && type != SPRAT_F64 && !dtype_is_integer(type)) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "keys cannot be %s", dtype_label(type).text);
    }
    if (dim_less(dim_of(MOST_KEYS), fact_count(c->in[1]))) {
        return fail(SPRAT_ERROR_LIMIT, "a table may have up to %d keys", MOST_KEYS);
    }
    fact_copy_shape(c->out, c->in[0]);
    return check_table(c->in[1]);
}

static status prepare_reverse(step *s, arena *plan) {
    static const packing hashing = {.build = build_index};
    view *keys = &s->in[1];
    if (keys->constant) {
        view_key name = view_key_of(keys);
        return tensor_packed(keys->constant, &hashing, &name, sizeof name, keys,
                             (const void **)&s->params);
    }
    s->params = arena_alloc(plan, 1, index_bytes(keys));
    if (!s->params) {
        return fail_memory();
    }
    fill_index(s->params, keys);
    return SPRAT_OK;
}

ALWAYS_INLINE void find_keys(const step *s, int64_t begin, int64_t end, dtype type) {
    const key_index *index = s->params;
    const void *data = s->in[0].data, *table = s->in[1].data;
    int64_t fallback = ((const reverse_lookup_attrs *)s->attrs)->fallback;
    int64_t *to = s->out->data;
    slot keys[BATCH];
    uint64_t homes[BATCH];
    for (; begin < end; begin += BATCH) {
        int64_t count = min_i64(BATCH, end - begin);
        for (int64_t i = 0; i < count; i++) {
            if (key_stops(type, data, begin + i)) {
                return;
            }
            keys[i] = key_at(type, data, begin + i);
            homes[i] = home_of(index, &keys[i]);
            __builtin_prefetch(&index->slots[homes[i]]);
            __builtin_prefetch(&index->slots[homes[i] + 1].tail);
        }
        for (int64_t i = 0; i < count; i++) {
            uint64_t at = probe(index, table, &keys[i], homes[i], data, begin + i);
            int64_t position = (int64_t)index->slots[at].number - 1;
            to[begin + i] =
                position ^ (position >> 63 & ~fallback); /* -1 turns into the fallback */
        }
    }
}

/* No key has left its home, so nothing is searched. */
static void find_directly(const step *s, int64_t begin, int64_t end) {
    const key_index *index = s->params;
    const uint64_t *keys = s->in[0].data, mask = index->mask;
    int64_t *to = s->out->data, fallback = ((const reverse_lookup_attrs *)s->attrs)->fallback;
    for (int64_t i = begin; i < end; i++) {
        const slot *home = &index->slots[keys[i] & mask];
        int64_t position = (int64_t)(home->number & -(uint32_t)(home->head == keys[i])) - 1;
        to[i] = position ^ (position >> 63 & ~fallback);
    }
}

static void reverse_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    if (s->in[0].type == SPRAT_STRING) {
        find_keys(s, begin, end, SPRAT_STRING);
    } else if (((const key_index *)s->params)->direct) {
        find_directly(s, begin, end);
    } else if (s->in[0].type == SPRAT_I64) {
        find_keys(s, begin, end, SPRAT_I64);
    } else {
        find_keys(s, begin, end, s->in[0].type);
    }
}

static status refuse_element(const view *x, int64_t i) {
    enum { SHOWN = 100 };
    if (x->type != SPRAT_STRING) {
        return fail(SPRAT_ERROR_SHAPE, "element %" PRId64 ", %.17g, is not a known category", i,
                    element_f64(x->type, x->data, i));
    }
    sprat_string s = ((const sprat_string *)x->data)[i];
    return fail(SPRAT_ERROR_SHAPE, "element %" PRId64 ", '%.*s', is not a known category", i,
                (int)min_i64((int64_t)s.size, SHOWN), s.size ? s.data : "");
}

static status run_reverse(const step *s, const run_context *c) {
    int64_t count = view_count(s->out);
    pool_ranges(c->pool, count, 32, reverse_range, (void *)s);
    bool strict = ((const reverse_lookup_attrs *)s->attrs)->strict;
    for (int64_t i = 0; strict && i < count; i++) {
        if (((const int64_t *)s->out->data)[i] < 0) {
            return refuse_element(s->in, i);
        }
    }
    return SPRAT_OK;
}

const op op_reverse_lookup = {
    .name = "reverse_lookup",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(reverse_lookup_attrs),
    .fields = (const field[]){FIELD(reverse_lookup_attrs, fallback),
                              FIELD(reverse_lookup_attrs, strict),
                              {0}},
    .value_inputs = 1 << 1,
    .infer = infer_reverse,
    .arrange = arrange_lookup,
    .prepare = prepare_reverse,
    .run = run_reverse,
    .map_axis = map_lookup_axis,
};

value *emit_reverse_lookup(builder *b, value *x, value *keys, int64_t fallback) {
    return emit(b, &op_reverse_lookup, &(reverse_lookup_attrs){.fallback = fallback},
                INPUTS(x, keys));
}
