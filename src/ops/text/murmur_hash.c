#include "ops/text/murmur_hash.h"

#include <string.h>

#include "ops/math/arithmetic.h"
#include "ops/text/strings.h"

static status infer(inference *c) {
    dtype type = c->in[0]->type;
    c->out[0].type = SPRAT_U32;
    if (type != SPRAT_STRING && !(dtype_is_number(type) && dtype_bits(type) >= 32)) {
        return fail(SPRAT_ERROR_MODEL, "it hashes strings and numbers of 32 or 64 bits, not %s",
                    dtype_label(type).text);
    }
    fact_copy_shape(&c->out[0], c->in[0]);
    return SPRAT_OK;
}

static uint32_t rotate_left(uint32_t x, int bits) {
    return x << bits | x >> (32 - bits);
}

/* Up to four bytes. */
static uint32_t scrambled_word(const char *bytes, size_t count) {
    uint32_t word = 0;
    memcpy(&word, bytes, count);
    return rotate_left(word * 0xCC9E2D51U, 15) * 0x1B873593U;
}

static uint32_t hash_of(sprat_string key, uint32_t hash) {
    size_t tail = key.size % 4, whole = key.size - tail;
    for (size_t i = 0; i < whole; i += 4) {
        hash = rotate_left(hash ^ scrambled_word(key.data + i, 4), 13) * 5 + 0xE6546B64U;
    }
    hash ^= tail ? scrambled_word(key.data + whole, tail) : 0;
    hash ^= (uint32_t)key.size;
    hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
    return hash ^ hash >> 16;
}

static status run(const step *s, const run_context *c) {
    (void)c;
    const view *x = &s->in[0];
    uint32_t seed = (uint32_t)((const murmur_hash_attrs *)s->attrs)->seed;
    uint32_t *hashes = s->out[0].data;
    size_t size = dtype_size(x->type);
    for (int64_t i = 0, count = view_count(x); i < count; i++) {
        sprat_string key = x->type == SPRAT_STRING
                               ? ((const sprat_string *)x->data)[i]
                               : (sprat_string){(const char *)x->data + (size_t)i * size, size};
        if (long_text_stops(key)) {
            break;
        }
        hashes[i] = hash_of(key, seed);
    }
    return SPRAT_OK;
}

const op op_murmur_hash = {
    .name = "murmur_hash",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(murmur_hash_attrs),
    .fields = (const field[]){FIELD(murmur_hash_attrs, seed), {0}},
    .infer = infer,
    .run = run,
    .map_axis = map_axis_broadcast,
};
