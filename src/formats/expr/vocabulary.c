#include <inttypes.h>
#include <stdio.h>

#include "formats/expr/value.h"

vocabulary vocabulary_extend(const vocabulary *base) {
    return (vocabulary){.base = base, .first = base ? base->first + base->words.count : 0};
}

/* Only the usual spelling counts, so that "07" and "7" stay two labels. */
static bool read_integer(sprat_string name, int64_t *number) {
    bool negative = name.size > 1 && name.data[0] == '-';
    if (name.size == 0 || name.size > 19U + negative ||
        (name.data[negative] == '0' && name.size > 1)) {
        return false;
    }
    uint64_t size = 0;
    for (size_t i = negative; i < name.size; i++) {
        if (name.data[i] < '0' || name.data[i] > '9') {
            return false;
        }
        size = size * 10 + (uint64_t)(name.data[i] - '0');
    }
    *number = (int64_t)(negative ? 0 - size : size);
    return size < LABEL_REACH;
}

status vocabulary_code(vocabulary *v, sprat_string name, int64_t *code) {
    name.data = name.size ? name.data : "";
    if (read_integer(name, code)) {
        return SPRAT_OK;
    }
    for (const vocabulary *known = v; known; known = known->base) {
        const int64_t *found = map_get(&known->codes, name.data, name.size);
        if (found) {
            *code = *found;
            return SPRAT_OK;
        }
    }
    *code = SPRAT_WORD(v->first + v->words.count);
    int64_t *kept = arena_copy(&v->memory, code, sizeof *code);
    name.data = arena_text(&v->memory, name.data, name.size);
    if (!kept || !name.data) {
        return fail_memory();
    }
    TRY(list_push(&v->words, name));
    return map_put(&v->codes, name.data, name.size, kept);
}

sprat_string label_text(const vocabulary *v, int64_t code, digits *room) {
    if (!label_is_word(code)) {
        return (sprat_string){room->text,
                              (size_t)snprintf(room->text, sizeof room->text, "%" PRId64, code)};
    }
    size_t index = (size_t)(code - SPRAT_WORD(0));
    while (index < v->first) {
        v = v->base;
    }
    return v->words.items[index - v->first];
}

status vocabulary_translate(vocabulary *to, const vocabulary *from, const int64_t *labels,
                            int64_t count, int64_t *translated) {
    for (int64_t i = 0; i < count; i++) {
        translated[i] = labels[i];
        if (label_is_word(labels[i]) && from != to->base) {
            digits unused;
            TRY(vocabulary_code(to, label_text(from, labels[i], &unused), &translated[i]));
        }
    }
    return SPRAT_OK;
}

void vocabulary_free(vocabulary *v) {
    mem_free(v->words.items);
    map_free(&v->codes);
    arena_free(&v->memory);
}
