#include "base/map.h"

#include <string.h>

#include "base/memory.h"

static uint64_t mix(uint64_t x) {
    __uint128_t product = (__uint128_t)(x ^ 0x2D358DCCAA6C78A5U) * 0x9E3779B97F4A7C15U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed) {
    const uint8_t *next = bytes;
    uint64_t hash = mix(seed + size);
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    for (size_t i = 0; i < size; i++) {
        word = word << 8 | next[i];
    }
    return mix(hash ^ word);
}

/* Seeded by an address, which differs between processes, so a file cannot be crafted to make its
 * keys collide. */
static uint64_t hash_key(const void *key, size_t key_size) {
    return hash_bytes(key, key_size, (uintptr_t)&hash_key);
}

static map_entry *find_slot(const map *m, const void *key, size_t key_size, uint64_t hash) {
    for (size_t i = hash;; i++) {
        map_entry *entry = &m->entries[i & (m->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->key_size == key_size &&
                            (key_size == 0 || memcmp(entry->key, key, key_size) == 0))) {
            return entry;
        }
    }
}

void *map_get(const map *m, const void *key, size_t key_size) {
    return m->count ? find_slot(m, key, key_size, hash_key(key, key_size))->value : NULL;
}

static status grow(map *m) {
    map larger = {.count = m->count, .capacity = m->capacity ? m->capacity * 2 : 16};
    larger.entries = mem_calloc(larger.capacity, sizeof(map_entry));
    if (!larger.entries) {
        return fail_memory();
    }
    for (size_t i = 0; i < m->capacity; i++) {
        const map_entry *entry = &m->entries[i];
        if (entry->key) {
            *find_slot(&larger, entry->key, entry->key_size, entry->hash) = *entry;
        }
    }
    mem_free(m->entries);
    *m = larger;
    return SPRAT_OK;
}

status map_put(map *m, const void *key, size_t key_size, void *value) {
    if (m->count >= m->capacity / 2) {
        TRY(grow(m));
    }
    uint64_t hash = hash_key(key, key_size);
    map_entry *entry = find_slot(m, key, key_size, hash);
    if (!entry->key) {
        *entry =
            (map_entry){.key = key ? key : "", .key_size = key_size, .hash = hash, .value = NULL};
        m->count++;
    }
    entry->value = value;
    return SPRAT_OK;
}

void map_free(map *m) {
    mem_free(m->entries);
    *m = (map){0};
}
