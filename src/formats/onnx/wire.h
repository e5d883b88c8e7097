/* The protobuf wire format, read in place. Check a message once with wire_check(); the functions
 * that read it afterwards cannot fail. */
#pragma once

#include <string.h>

#include "base/text.h"

typedef struct span {
    const uint8_t *data; /* NULL for a field that is absent */
    size_t size;
} span;

/* For "%.*s". A long name is cut. */
#define SPAN_TEXT(s) (int)min_i64((int64_t)(s).size, 200), (s).data ? (const char *)(s).data : ""

static inline span span_of(const char *string) {
    return (span){(const uint8_t *)string, strlen(string)};
}

static inline bool span_equal(span a, span b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool span_is(span s, const char *string) {
    return span_equal(s, span_of(string));
}

typedef enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
} wire_type;

typedef enum wire_form {
    WIRE_PLAIN,    /* each occurrence stands alone */
    WIRE_PACKABLE, /* a repeated number */
    WIRE_SINGLE,   /* a message that is not repeated, so that its occurrences are parts of one */
    WIRE_CHOICE,   /* a member of the message's one `oneof` */
} wire_form;

typedef struct wire_rule {
    int number; /* 0 ends a list */
    wire_type type;
    wire_form form;
    const struct wire_schema *message; /* if the bytes are a message */
} wire_rule;

typedef struct wire_schema {
    const char *name;
    const wire_rule *rules;
} wire_schema;

/* Checks framing, the types of the known fields, and nesting no deeper than `max_depth`. Sets
 * `scattered` if the message must go through wire_merge() before it is read. */
status wire_check(span message, const wire_schema *schema, int max_depth, bool *scattered);

/* Appends a checked message, as a protobuf library would have it: the parts of each single message
 * are joined, and of a choice only the last member is kept. Concatenated files have such parts. */
void wire_merge(span message, const wire_schema *schema, text *merged);

/* Protobuf allows a varint to be wider than it needs. Returns its end. */
uint8_t *wire_put_varint(uint8_t *to, uint64_t number, size_t width);

typedef struct wire_field {
    int number;
    wire_type type;
    uint64_t bits; /* of a number */
    span bytes;
} wire_field;

/* Takes the next field off the front of `rest`. */
bool wire_next_field(span *rest, wire_field *field);

/* Takes the next string or message with this number off the front of `rest`. */
bool wire_next(span *rest, int number, span *bytes);

size_t wire_count(span message, int number);

/* The value of a field that is not repeated; as protobuf has it, the last one wins. */
span wire_bytes(span message, int number);
int64_t wire_integer(span message, int number, int64_t fallback);

/* Walks a repeated number, packed or not. Start as {message, number, type}. */
typedef struct wire_numbers {
    span rest;
    int number;
    wire_type type;
    span packed;
} wire_numbers;

bool wire_next_number(wire_numbers *numbers, uint64_t *bits);
size_t wire_count_numbers(wire_numbers numbers);
