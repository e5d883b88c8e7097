/* Vespa's binary tensor format, in which everything is big-endian. */
#include <string.h>

#include "formats/expr/value.h"

enum { HAS_MAPPED = 1, HAS_INDEXED = 2, HAS_CELL_TYPE = 4, LONG_COUNT = 0x80 };

typedef struct byte_reader {
    const uint8_t *at, *end;
    arena names;
} byte_reader;

static status take(byte_reader *r, size_t size, const uint8_t **bytes) {
    if ((size_t)(r->end - r->at) < size) {
        return fail(SPRAT_ERROR_ARGUMENT, "the binary tensor ends too early");
    }
    *bytes = r->at;
    r->at += size;
    return SPRAT_OK;
}

static status read_count(byte_reader *r, int64_t *count) {
    const uint8_t *b = NULL;
    TRY(take(r, r->at < r->end && *r->at >= LONG_COUNT ? 4 : 1, &b));
    *count = b[0] < LONG_COUNT ? b[0] : (b[0] - LONG_COUNT) << 24 | b[1] << 16 | b[2] << 8 | b[3];
    return SPRAT_OK;
}

static status read_string(byte_reader *r, sprat_string *string) {
    int64_t size = 0;
    const uint8_t *bytes = NULL;
    TRY(read_count(r, &size));
    TRY(take(r, (size_t)size, &bytes));
    *string = (sprat_string){(const char *)bytes, (size_t)size};
    return SPRAT_OK;
}

static status read_dimensions(byte_reader *r, bool indexed, tensor_type *t) {
    int64_t count = 0;
    TRY(read_count(r, &count));
    for (int64_t i = 0; i < count; i++) {
        sprat_string name;
        TRY(read_string(r, &name));
        sprat_dimension d = {arena_text(&r->names, name.data, name.size), 0};
        TRY(d.name ? SPRAT_OK : fail_memory());
        TRY(indexed ? read_count(r, &d.size) : SPRAT_OK);
        bool valid = is_name_start(d.name[0]) && indexed == (d.size > 0) &&
                     (i == 0 || strcmp(t->dimensions[t->count - 1].name, d.name) < 0);
        for (size_t k = 0; k < name.size; k++) {
            valid = valid && is_name_part(d.name[k]);
        }
        TRY(valid ? type_append(t, d)
                  : fail(SPRAT_ERROR_ARGUMENT,
                         "the binary tensor has a malformed or unsorted dimension"));
    }
    return SPRAT_OK;
}

static status read_header(byte_reader *r, tensor_type *type, int64_t *rows) {
    int64_t tag = 0, cell = 0;
    TRY(read_count(r, &tag));
    TRY(tag & HAS_CELL_TYPE ? read_count(r, &cell) : SPRAT_OK);
    if (tag > 7 || (tag & (HAS_MAPPED | HAS_INDEXED)) == 0 ||
        cell >= (int64_t)COUNT_OF(cell_types)) {
        return fail(SPRAT_ERROR_ARGUMENT, "these bytes do not start as a binary tensor does");
    }
    tensor_type t = {.cell = cell_types[cell]};
    TRY(tag & HAS_MAPPED ? read_dimensions(r, false, &t) : SPRAT_OK);
    TRY(tag & HAS_INDEXED ? read_dimensions(r, true, &t) : SPRAT_OK);
    *rows = 1;
    TRY(type_mapped(&t) || !(tag & HAS_INDEXED) ? read_count(r, rows) : SPRAT_OK);
    if ((t.count == 0 && t.cell != SPRAT_F64) || (!type_mapped(&t) && *rows > 1)) {
        return fail(SPRAT_ERROR_ARGUMENT, "a binary scalar must be one double");
    }
    if (*rows * type_subspace(&t) > r->end - r->at) {
        return fail(SPRAT_ERROR_ARGUMENT, "the binary tensor ends too early");
    }
    *type = type_sorted(&t);
    return SPRAT_OK;
}

static status read_rows(byte_reader *r, sprat_value *v, int64_t rows) {
    for (int64_t i = 0; i < rows; i++) {
        int64_t address[MAX_DIMENSIONS] = {0}, row = 0;
        for (int k = 0; k < v->width; k++) {
            sprat_string name;
            TRY(read_string(r, &name));
            TRY(vocabulary_code(&v->words, name, &address[k]));
        }
        const uint8_t *cells = NULL;
        TRY(take(r, v->row_bytes, &cells));
        TRY(value_subspace(v, address, true, &row));
        swap_cell_bytes(value_row(v, row), cells, v->type.cell, type_subspace(&v->type));
    }
    return r->at == r->end ? SPRAT_OK
                           : fail(SPRAT_ERROR_ARGUMENT, "more bytes follow the binary tensor");
}

status read_binary(const uint8_t *bytes, size_t size, const tensor_type *declared,
                   sprat_value **result) {
    byte_reader r = {.at = bytes, .end = bytes + size};
    tensor_type type;
    int64_t rows = 0;
    sprat_value *v = NULL;
    status read = read_header(&r, &type, &rows);
    read = read ? read : check_declared(&type, declared);
    read = read ? read : value_create_single(&type, &v);
    read = read ? read : read_rows(&r, v, rows);
    arena_free(&r.names);
    return value_deliver(v, read, result);
}

static void write_count(text *out, int64_t count) {
    char bytes[4] = {(char)(count >> 24 | LONG_COUNT), (char)(count >> 16), (char)(count >> 8),
                     (char)count};
    text_append(out, count < LONG_COUNT ? bytes + 3 : bytes, count < LONG_COUNT ? 1 : 4);
}

static void write_string(text *out, sprat_string string) {
    write_count(out, (int64_t)string.size);
    text_append(out, string.data, string.size);
}

static void write_dimensions(text *out, const tensor_type *type, dimension_set set) {
    tensor_type t = type_select(type, set);
    write_count(out, t.count);
    for (const sprat_dimension *d = t.dimensions; d < t.dimensions + t.count; d++) {
        write_string(out, (sprat_string){d->name, strlen(d->name)});
        if (!is_mapped(*d)) {
            write_count(out, d->size);
        }
    }
}

void write_binary(text *out, const sprat_value *v) {
    const tensor_type *t = &v->type;
    int tag = (v->width ? HAS_MAPPED : 0) | (type_indexed(t) || !v->width ? HAS_INDEXED : 0);
    write_count(out, tag | (t->cell == SPRAT_F64 ? 0 : HAS_CELL_TYPE));
    for (int code = 1; code < (int)COUNT_OF(cell_types); code++) {
        if (cell_types[code] == t->cell) {
            write_count(out, code);
        }
    }
    if (tag & HAS_MAPPED) {
        write_dimensions(out, t, type_mapped(t));
    }
    if (tag & HAS_INDEXED) {
        write_dimensions(out, t, type_indexed(t));
    }
    if (tag & HAS_MAPPED) {
        write_count(out, v->shape[0]);
    }
    for (int64_t row = 0; row < v->shape[0]; row++) {
        for (int k = 0; k < v->width; k++) {
            digits room;
            write_string(out, label_text(&v->words, v->parts.labels[row * v->width + k], &room));
        }
        text_append(out, value_row(v, row), v->row_bytes);
        if (!out->failed) {
            swap_cell_bytes(out->data + out->size - v->row_bytes, value_row(v, row), t->cell,
                            type_subspace(t));
        }
    }
}
