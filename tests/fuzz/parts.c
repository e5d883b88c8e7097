#include "parts.h"

#include "targets.h"

enum { DEEPEST = 300 };

/* Enough for two inputs with a part for each byte, copied twice, and for made-up weights. */
static _Alignas(part) uint8_t pool[6 * sizeof(part) * LONGEST_INPUT + (4 << 20)];
static size_t pool_used;

void parts_reset(void) {
    pool_used = 0;
}

void *parts_allocate(size_t size) {
    void *block = pool + pool_used;
    pool_used += (size_t)round_up((int64_t)size, _Alignof(part));
    require(pool_used <= sizeof pool, "the parts fit their pool");
    return block;
}

static const wire_rule *rule_of(const wire_schema *schema, int number) {
    const wire_rule *rule = schema->rules;
    while (rule->number && rule->number != number) {
        rule++;
    }
    return rule;
}

static part *new_part(part value) {
    return memcpy(parts_allocate(sizeof value), &value, sizeof value);
}

/* ---- Reading and writing ---- */

static bool take_number(span *rest, wire_type type, uint64_t *bits) {
    size_t most = type == WIRE_FIXED32 ? 4 : type == WIRE_FIXED64 ? 8 : 10;
    *bits = 0;
    for (size_t i = 0; i < most && rest->size > 0; i++) {
        uint64_t byte = *rest->data++;
        rest->size--;
        *bits |= type == WIRE_VARINT ? (byte & 0x7F) << 7 * i : byte << 8 * i;
        if (type == WIRE_VARINT ? byte < 0x80 : i + 1 == most) {
            return true;
        }
    }
    return false;
}

static bool take_field(span *rest, part *p) {
    uint64_t key = 0;
    if (!take_number(rest, WIRE_VARINT, &key) || key < 8 || key > UINT32_MAX) {
        return false;
    }
    p->number = (int)(key >> 3);
    p->type = key & 7;
    if (p->type != WIRE_BYTES) {
        bool known = p->type == WIRE_VARINT || p->type == WIRE_FIXED32 || p->type == WIRE_FIXED64;
        return known && take_number(rest, p->type, &p->bits);
    }
    if (!take_number(rest, WIRE_VARINT, &p->bytes.size) || p->bytes.size > rest->size) {
        return false;
    }
    p->bytes.data = rest->data;
    *rest = (span){rest->data + p->bytes.size, rest->size - p->bytes.size};
    return true;
}

static bool read_fields(part *message, span rest, int depth) {
    for (part **end = &message->first; rest.size > 0;) {
        part field = {.parent = message};
        if (depth > DEEPEST || !take_field(&rest, &field)) {
            return false;
        }
        const wire_rule *rule = rule_of(message->schema, field.number);
        if (rule->form == WIRE_PACKABLE && field.type == WIRE_BYTES) {
            for (uint64_t bits = 0; take_number(&field.bytes, rule->type, &bits);) {
                *end = new_part((part){
                    .number = field.number, .type = rule->type, .bits = bits, .parent = message});
                end = &(*end)->next;
            }
            continue;
        }
        field.schema = field.type == WIRE_BYTES ? rule->message : NULL;
        *end = new_part(field);
        if (field.schema && !read_fields(*end, field.bytes, depth + 1)) {
            return false;
        }
        end = &(*end)->next;
    }
    return true;
}

part *parts_read(const uint8_t *data, size_t size) {
    part *model = new_part((part){.type = WIRE_BYTES, .schema = &onnx_model_schema});
    return size <= LONGEST_INPUT && read_fields(model, (span){data, size}, 0) ? model : NULL;
}

/* These only count if `out` is NULL. */
static size_t put_number(uint8_t *out, size_t at, wire_type type, uint64_t bits) {
    int left = type == WIRE_FIXED32 ? 4 : 8;
    for (bool more = true; more; at++) {
        more = type == WIRE_VARINT ? bits >= 0x80 : --left > 0;
        if (out) {
            out[at] = (uint8_t)(type == WIRE_VARINT ? (bits & 0x7F) | (uint64_t)more << 7 : bits);
        }
        bits >>= type == WIRE_VARINT ? 7 : 8;
    }
    return at;
}

static size_t put_fields(uint8_t *out, size_t at, const part *message) {
    for (const part *p = message->first; p; p = p->next) {
        at = put_number(out, at, WIRE_VARINT, (uint64_t)p->number << 3 | p->type);
        if (p->type != WIRE_BYTES) {
            at = put_number(out, at, p->type, p->bits);
            continue;
        }
        size_t size = p->schema ? parts_size(p) : p->bytes.size;
        at = put_number(out, at, WIRE_VARINT, size);
        if (out && p->schema) {
            put_fields(out, at, p);
        } else if (out && size > 0) {
            memcpy(out + at, p->bytes.data, size);
        }
        at += size;
    }
    return at;
}

size_t parts_size(const part *message) {
    return put_fields(NULL, 0, message);
}

void parts_write(const part *message, uint8_t *out) {
    put_fields(out, 0, message);
}

/* ---- Finding and editing ---- */

part *part_after(const part *p, const part *root) {
    if (p->first) {
        return p->first;
    }
    while (p != root && !p->next) {
        p = p->parent;
    }
    return p == root ? NULL : p->next;
}

part *part_field(const part *message, int number) {
    part *p = message ? message->first : NULL;
    while (p && p->number != number) {
        p = p->next;
    }
    return p;
}

bool part_is(const part *p, const int *path) {
    const wire_schema *schema = p && p->schema ? &onnx_model_schema : NULL;
    for (; schema && *path; path++) {
        schema = rule_of(schema, *path)->message;
    }
    return schema && schema == p->schema;
}

static part *append(part *message, part *p) {
    part **end = &message->first;
    while (*end) {
        end = &(*end)->next;
    }
    p->parent = message;
    return *end = p;
}

part *part_add(part *message, int number) {
    const wire_rule *rule = rule_of(message->schema, number);
    return append(message,
                  new_part((part){.number = number, .type = rule->type, .schema = rule->message}));
}

part *part_add_number(part *message, int number, uint64_t bits) {
    part *p = part_add(message, number);
    p->bits = bits;
    return p;
}

part *part_add_text(part *message, int number, span bytes) {
    part *p = part_add(message, number);
    p->bytes = bytes;
    return p;
}

static part *copy_of(const part *original, part *parent) {
    part *copy = new_part(*original), **end = &copy->first;
    copy->parent = parent;
    copy->next = NULL;
    for (const part *p = original->first; p; p = p->next) {
        *end = copy_of(p, copy);
        end = &(*end)->next;
    }
    return copy;
}

part *part_add_copy(part *message, int number, const part *original) {
    part *copy = copy_of(original, message);
    copy->number = number;
    return append(message, copy);
}

void part_remove(part *p) {
    part **link = &p->parent->first;
    while (*link != p) {
        link = &(*link)->next;
    }
    *link = p->next;
}

void part_remove_all(part *message, int number) {
    for (part **link = &message->first; *link;) {
        if ((*link)->number == number) {
            *link = (*link)->next;
        } else {
            link = &(*link)->next;
        }
    }
}

bool holds_elements(const part *field) {
    return field->number >= TENSOR_FLOATS && field->number <= TENSOR_UINT64S &&
           field->number != TENSOR_NAME;
}
