#include "formats/onnx/wire.h"

#include "base/limits.h"

enum { LONGEST_VARINT = 10 };

static bool take_bytes(span *rest, uint64_t size, span *taken) {
    if (size > rest->size) {
        return false;
    }
    *taken = (span){rest->data, size};
    rest->data += size;
    rest->size -= size;
    return true;
}

static inline bool take_varint(span *rest, uint64_t *bits) {
    if (rest->size > 0 && rest->data[0] < 0x80) { /* as nearly all keys are */
        rest->size--;
        *bits = *rest->data++;
        return true;
    }
    *bits = 0;
    for (size_t i = 0; i < rest->size && i < LONGEST_VARINT; i++) {
        *bits |= (uint64_t)(rest->data[i] & 0x7F) << (7 * i);
        if (rest->data[i] < 0x80) {
            rest->data += i + 1;
            rest->size -= i + 1;
            return true;
        }
    }
    return false;
}

static inline bool take_number(span *rest, wire_type type, uint64_t *bits) {
    if (type == WIRE_VARINT) {
        return take_varint(rest, bits);
    }
    span bytes;
    if ((type != WIRE_FIXED32 && type != WIRE_FIXED64) ||
        !take_bytes(rest, type == WIRE_FIXED32 ? 4 : 8, &bytes)) {
        return false;
    }
    *bits = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        *bits |= (uint64_t)bytes.data[i] << (8 * i);
    }
    return true;
}

ALWAYS_INLINE bool take_field(span *rest, wire_field *field) {
    uint64_t key = 0;
    if (!take_varint(rest, &key) || key >> 3 == 0 || key > UINT32_MAX) {
        return false;
    }
    *field = (wire_field){.number = (int)(key >> 3), .type = (wire_type)(key & 7)};
    if (field->type != WIRE_BYTES) {
        return take_number(rest, field->type, &field->bits);
    }
    uint64_t size = 0;
    return take_varint(rest, &size) && take_bytes(rest, size, &field->bytes);
}

static bool is_packed(span bytes, wire_type type) {
    if (type != WIRE_VARINT) {
        return bytes.size % (type == WIRE_FIXED32 ? 4 : 8) == 0;
    }
    /* Leaps from the start of one varint to the last start within the reach of the longest. */
    while (bytes.size > 0) {
        size_t reach = bytes.size < LONGEST_VARINT ? bytes.size : LONGEST_VARINT;
        while (reach > 0 && bytes.data[reach - 1] >= 0x80) {
            reach--;
        }
        if (reach == 0) {
            return false;
        }
        bytes = (span){bytes.data + reach, bytes.size - reach};
    }
    return true;
}

/* For an unknown field, the empty rule that ends the list. */
static const wire_rule *find_rule(const wire_schema *schema, int number) {
    const wire_rule *rule = schema->rules;
    while (rule->number && rule->number != number) {
        rule++;
    }
    return rule;
}

status wire_check(span message, const wire_schema *schema, int max_depth, bool *scattered) {
    if (max_depth == 0) {
        return fail_limit(SPRAT_LIMIT_NESTING, "%s is nested too deeply", schema->name);
    }
    uint32_t seen = 0; /* bit 0 for the choice, and one for each single message */
    while (message.size > 0) {
        wire_field field;
        if (!take_field(&message, &field)) {
            return fail(SPRAT_ERROR_MODEL, "%s is truncated or damaged", schema->name);
        }
        const wire_rule *rule = find_rule(schema, field.number);
        bool packed = rule->form == WIRE_PACKABLE && field.type == WIRE_BYTES;
        if (packed ? !is_packed(field.bytes, rule->type)
                   : rule->number && field.type != rule->type) {
            return fail(SPRAT_ERROR_MODEL, "field %d of %s has the wrong encoding", field.number,
                        schema->name);
        }
        if (rule->form >= WIRE_SINGLE) {
            uint32_t bit = rule->form == WIRE_CHOICE ? 1 : 2U << (rule - schema->rules);
            *scattered |= (seen & bit) != 0;
            seen |= bit;
        }
        if (rule->message) {
            TRY(wire_check(field.bytes, rule->message, max_depth - 1, scattered));
        }
    }
    return SPRAT_OK;
}

/* A tree ensemble lists millions of unpacked numbers, so this loop must stay in registers. */
ALWAYS_INLINE bool find_field(span *rest, int number, wire_field *field) {
    span left = *rest;
    bool found = false;
    while (!found && take_field(&left, field)) {
        found = field->number == number;
    }
    *rest = left;
    return found;
}

bool wire_next_field(span *rest, wire_field *field) {
    return take_field(rest, field);
}

bool wire_next(span *rest, int number, span *bytes) {
    wire_field field;
    if (!find_field(rest, number, &field)) {
        return false;
    }
    *bytes = field.bytes;
    return true;
}

size_t wire_count(span message, int number) {
    size_t count = 0;
    for (span bytes; wire_next(&message, number, &bytes);) {
        count++;
    }
    return count;
}

span wire_bytes(span message, int number) {
    span last = {0};
    for (span bytes; wire_next(&message, number, &bytes);) {
        last = bytes;
    }
    return last;
}

int64_t wire_integer(span message, int number, int64_t fallback) {
    for (wire_field field; find_field(&message, number, &field);) {
        fallback = (int64_t)field.bits;
    }
    return fallback;
}

bool wire_next_number(wire_numbers *numbers, uint64_t *bits) {
    while (numbers->packed.size == 0) {
        wire_field field;
        if (!find_field(&numbers->rest, numbers->number, &field)) {
            return false;
        }
        if (field.type != WIRE_BYTES) {
            *bits = field.bits;
            return true;
        }
        numbers->packed = field.bytes;
    }
    return take_number(&numbers->packed, numbers->type, bits);
}

size_t wire_count_numbers(wire_numbers numbers) {
    size_t count = 0;
    for (uint64_t bits = 0; wire_next_number(&numbers, &bits);) {
        count++;
    }
    return count;
}

/* ---- Merging ---- */

uint8_t *wire_put_varint(uint8_t *to, uint64_t number, size_t width) {
    for (size_t i = 0; i < width; i++, number >>= 7) {
        *to++ = (uint8_t)((number & 0x7F) | (i + 1 < width ? 0x80 : 0));
    }
    return to;
}

static void append_message(const wire_rule *rule, span content, text *merged) {
    enum { KEY_WIDTH = 2, LENGTH_WIDTH = 6 };
    uint8_t head[KEY_WIDTH + LENGTH_WIDTH] = {0};
    wire_put_varint(head, (uint64_t)rule->number << 3 | WIRE_BYTES, KEY_WIDTH);
    text_append(merged, (const char *)head, sizeof head);
    size_t start = merged->size;
    wire_merge(content, rule->message, merged);
    if (!merged->failed) {
        wire_put_varint((uint8_t *)merged->data + start - LENGTH_WIDTH, merged->size - start,
                        LENGTH_WIDTH);
    }
}

static void append_joined(const wire_rule *rule, span message, text *merged) {
    if (wire_count(message, rule->number) == 1) {
        append_message(rule, wire_bytes(message, rule->number), merged);
        return;
    }
    text joined = {0};
    for (span part; wire_next(&message, rule->number, &part);) {
        text_append(&joined, (const char *)part.data, part.size);
    }
    merged->failed |= joined.failed;
    if (!merged->failed) {
        append_message(rule, (span){(const uint8_t *)text_string(&joined), joined.size}, merged);
    }
    text_free(&joined);
}

/* The end of a message, from where its choice last changed. */
static span since_last_choice(span message, const wire_schema *schema) {
    span since = message, before = message;
    int chosen = 0;
    for (wire_field field; take_field(&message, &field); before = message) {
        if (field.number != chosen && find_rule(schema, field.number)->form == WIRE_CHOICE) {
            chosen = field.number;
            since = before;
        }
    }
    return since;
}

void wire_merge(span message, const wire_schema *schema, text *merged) {
    span chosen = since_last_choice(message, schema), rest = message, before = message;
    for (wire_field field; take_field(&rest, &field); before = rest) {
        const wire_rule *rule = find_rule(schema, field.number);
        if (rule->message && rule->form == WIRE_PLAIN) {
            append_message(rule, field.bytes, merged);
        } else if (!rule->message && (rule->form != WIRE_CHOICE || before.size <= chosen.size)) {
            text_append(merged, (const char *)before.data, before.size - rest.size);
        }
    }
    for (const wire_rule *rule = schema->rules; rule->number; rule++) {
        span parts = rule->form == WIRE_CHOICE ? chosen : message;
        if (rule->message && rule->form != WIRE_PLAIN && wire_count(parts, rule->number) > 0) {
            append_joined(rule, parts, merged);
        }
    }
}
