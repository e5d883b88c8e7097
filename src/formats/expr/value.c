#include "formats/expr/value.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/cast.h"

static status reserve(buffer *b, size_t used, size_t more) {
    return used + more <= b->capacity && b->data ? SPRAT_OK
                                                 : buffer_reserve(b, 2 * used + more + 1, used);
}

static void publish(sprat_value *v) {
    v->parts.cells.data = v->cells.data;
    v->parts.offsets = v->width ? v->offsets.data : NULL;
    v->parts.labels = v->width ? v->labels.data : NULL;
    v->parts.words = v->words.words.items;
    v->parts.word_count = v->words.words.count;
}

status value_reserve(sprat_value *v, int64_t tensors, int64_t rows) {
    size_t used = (size_t)v->shape[0], address = (size_t)v->width * sizeof(int64_t);
    status result = reserve(&v->cells, used * v->row_bytes, (size_t)rows * v->row_bytes);
    if (result == SPRAT_OK && v->width) {
        size_t kept = v->offsets.data ? (size_t)v->parts.count + 1 : 0;
        result =
            reserve(&v->offsets, kept * sizeof(int64_t), (size_t)(tensors + 1) * sizeof(int64_t));
        result = result ? result : reserve(&v->labels, used * address, (size_t)rows * address);
    }
    publish(v);
    return result;
}

static status describe(sprat_value *v, const tensor_type *type) {
    v->type = *type;
    for (int i = 0; i < type->count; i++) {
        v->type.dimensions[i].name = arena_string(&v->memory, type->dimensions[i].name);
        TRY(v->type.dimensions[i].name ? SPRAT_OK : fail_memory());
    }
    v->parts = (sprat_value_parts){
        .type = type_name(type, &v->memory),
        .batch = true,
        .cells = {.dtype = type->cell, .rank = type_shape(type, 0, v->shape), .shape = v->shape},
        .dimensions = v->type.dimensions,
        .dimension_count = (size_t)type->count,
    };
    v->width = type_mapped_count(type);
    v->row_bytes = (size_t)type_subspace(type) * dtype_size(type->cell);
    TRY(v->parts.type ? value_reserve(v, 0, 0) : fail_memory());
    if (v->width) {
        *(int64_t *)v->offsets.data = 0;
    }
    return SPRAT_OK;
}

status value_deliver(sprat_value *v, status outcome, sprat_value **result) {
    *result = outcome == SPRAT_OK ? v : NULL;
    if (outcome != SPRAT_OK) {
        value_free(v);
    } else {
        map_free(&v->rows);
        v->rows = (map){0};
    }
    return outcome;
}

status value_create(const tensor_type *type, sprat_value **result) {
    sprat_value *v = mem_calloc(1, sizeof *v);
    return value_deliver(v, v ? describe(v, type) : fail_memory(), result);
}

void value_free(sprat_value *v) {
    if (v) {
        vocabulary_free(&v->words);
        arena_free(&v->memory);
        buffer_free(&v->cells);
        buffer_free(&v->offsets);
        buffer_free(&v->labels);
        map_free(&v->rows);
        mem_free(v);
    }
}

status value_labels(const sprat_value *v, int64_t first, int64_t count, vocabulary *to,
                    int64_t *labels) {
    const int64_t *offsets = v->parts.offsets + first;
    if (v->parts.labels) {
        return vocabulary_translate(to, &v->words, v->parts.labels + offsets[0] * v->width,
                                    (offsets[count] - offsets[0]) * v->width, labels);
    }
    for (int64_t i = 0; i < count; i++) {
        for (int64_t row = 0; row < offsets[i + 1] - offsets[i]; row++) {
            *labels++ = row;
        }
    }
    return SPRAT_OK;
}

status value_append(sprat_value *v, const sprat_value *from, int64_t first, int64_t count) {
    int64_t start = value_first_row(from, first), used = v->shape[0];
    int64_t rows = value_first_row(from, first + count) - start;
    TRY(value_reserve(v, count, rows));
    if (rows > 0) {
        memcpy(value_row(v, used), value_row(from, start), (size_t)rows * v->row_bytes);
    }
    if (v->width) {
        TRY(value_labels(from, first, count, &v->words,
                         (int64_t *)v->labels.data + used * v->width));
        int64_t *offsets = (int64_t *)v->offsets.data + v->parts.count;
        for (int64_t i = 1; i <= count; i++) {
            offsets[i] = used + from->parts.offsets[first + i] - start;
        }
    }
    v->shape[0] += rows;
    v->parts.count += count;
    publish(v);
    return SPRAT_OK;
}

status value_append_empty(sprat_value *v) {
    TRY(value_reserve(v, 1, v->width ? 0 : 1));
    v->parts.count++;
    if (v->width) {
        ((int64_t *)v->offsets.data)[v->parts.count] = v->shape[0];
    } else {
        memset(value_row(v, v->shape[0]++), 0, v->row_bytes);
    }
    return SPRAT_OK;
}

status value_create_single(const tensor_type *type, sprat_value **result) {
    TRY(value_create(type, result));
    (*result)->parts.batch = false;
    return value_deliver(*result, value_append_empty(*result), result);
}

status value_subspace(sprat_value *v, const int64_t *address, bool fresh, int64_t *row) {
    size_t size = (size_t)v->width * sizeof(int64_t);
    const int64_t *found = v->width ? map_get(&v->rows, address, size) : NULL;
    *row = found ? *found : 0;
    if (found || !v->width) {
        return found && fresh ? fail(SPRAT_ERROR_ARGUMENT, "an address is listed twice") : SPRAT_OK;
    }
    if (v->shape[0] >= MAX_CELLS / type_subspace(&v->type)) {
        return fail(SPRAT_ERROR_LIMIT, "a tensor that is read may have at most %d cells",
                    MAX_CELLS);
    }
    int64_t *entry = arena_new(&v->memory, int64_t, 1 + v->width);
    TRY(entry ? value_reserve(v, 0, 1) : fail_memory());
    *entry = *row = v->shape[0]++;
    ((int64_t *)v->offsets.data)[1] = v->shape[0];
    memset(value_row(v, *row), 0, v->row_bytes);
    memcpy((int64_t *)v->labels.data + *row * v->width, address, size);
    return map_put(&v->rows, memcpy(entry + 1, address, size), size, entry);
}

status value_pick(const sprat_value *from, const int64_t *ids, int64_t count,
                  sprat_value **result) {
    sprat_value *v = *result = NULL;
    TRY(value_create(&from->type, &v));
    int64_t rows = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t id = ids ? ids[i] : 0;
        rows += value_first_row(from, id + 1) - value_first_row(from, id);
    }
    status picked = value_reserve(v, count, rows);
    for (int64_t i = 0; i < count && picked == SPRAT_OK; i++) {
        picked = value_append(v, from, ids ? ids[i] : 0, 1);
    }
    return value_deliver(v, picked, result);
}

double value_cell(const sprat_value *v, int64_t index) {
    double number;
    const char *cell = (const char *)v->parts.cells.data + (size_t)index * dtype_size(v->type.cell);
    cast_row(SPRAT_F64, &number, v->type.cell, cell, 1);
    return number;
}

void value_set_cell(sprat_value *v, int64_t index, double number) {
    char *cell = (char *)v->cells.data + (size_t)index * dtype_size(v->type.cell);
    if (v->type.cell != SPRAT_BF16) {
        cast_row(v->type.cell, cell, SPRAT_F64, &number, 1);
        return;
    }
    uint32_t bits;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    memcpy(cell, &(uint16_t){(uint16_t)(bits >> 16)}, sizeof(uint16_t));
}

void swap_cell_bytes(void *to, const void *from, dtype cell, int64_t count) {
    size_t size = dtype_size(cell);
    for (size_t i = 0; i < (size_t)count * size; i++) {
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i ^ (size - 1)];
    }
}

status cells_from_hex(void *to, sprat_string hex, dtype cell, int64_t count) {
    size_t size = dtype_size(cell), bytes = (size_t)count * size;
    if (hex.size != 2 * bytes) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "expected a list of %" PRId64
                    " cells or %zu hexadecimal digits, not %zu characters",
                    count, 2 * bytes, hex.size);
    }
    for (size_t i = 0; i < bytes; i++) {
        int high = hex_digit(hex.data[2 * i]), low = hex_digit(hex.data[2 * i + 1]);
        if (high < 0 || low < 0) {
            return fail(SPRAT_ERROR_ARGUMENT, "a digit is not hexadecimal");
        }
        ((uint8_t *)to)[i ^ (size - 1)] = (uint8_t)(high * 16 + low);
    }
    return SPRAT_OK;
}

status check_declared(const tensor_type *found, const tensor_type *declared) {
    if (declared && !type_equal(found, declared)) {
        return fail(SPRAT_ERROR_ARGUMENT, "expected %s, but it is %s", type_label(declared).text,
                    type_label(found).text);
    }
    return SPRAT_OK;
}

status value_read(const void *bytes, size_t size, sprat_form form, const tensor_type *declared,
                  sprat_value **result) {
    *result = NULL;
    if (form != SPRAT_FORM_LITERAL) {
        return form == SPRAT_FORM_BINARY ? read_binary(bytes, size, declared, result)
                                         : read_json(bytes, size, declared, result);
    }
    arena memory = {0};
    scanner s = scanner_open(bytes, size, &memory);
    sprat_value *v = scan_literal(&s, declared);
    scan_expect_end(&s);
    arena_free(&memory);
    return value_deliver(v, s.status, result);
}
