/* Tensors in each of ONNX's storage forms. Sizes are checked before memory is asked for. */
#include <inttypes.h>

#include "formats/content_digest.h"
#include "formats/onnx/reader.h"

enum { LOCATION_EXTERNAL = 1 };

typedef struct tensor_header {
    dtype type;
    int rank;
    int64_t shape[MAX_RANK], count;
} tensor_header;

/* What the reader keeps of a tensor's message. */
typedef struct known_tensor {
    const uint8_t *message;
    tensor *elements;
    uint64_t digest; /* of its raw data */
} known_tensor;

static status read_dims(span message, int field_number, tensor_header *h) {
    wire_numbers dims = {.rest = message, .number = field_number, .type = WIRE_VARINT};
    h->rank = 0;
    for (uint64_t size = 0; wire_next_number(&dims, &size);) {
        if (h->rank == MAX_RANK) {
            return fail(SPRAT_ERROR_LIMIT, "it has more than %d axes", MAX_RANK);
        }
        h->shape[h->rank++] = (int64_t)size;
    }
    status counted = shape_count(h->rank, h->shape, &h->count);
    return counted == SPRAT_ERROR_SHAPE ? SPRAT_ERROR_MODEL : counted;
}

static status create(reader *r, const tensor_header *h, tensor **result) {
    TRY(reader_spend(r, (size_t)h->count * dtype_size(h->type)));
    return tensor_create(h->type, h->rank, h->shape, result);
}

static status wrong_amount(const tensor_header *h, size_t needed, size_t found, const char *unit) {
    return fail(SPRAT_ERROR_MODEL, "%s%s needs %zu %s, but it has %zu", dtype_name(h->type),
                shape_label(h->rank, h->shape).text, needed, unit, found);
}

/* How many elements share a byte in the file. */
static int per_byte(dtype type) {
    return type != SPRAT_BOOL && dtype_bits(type) < 8 ? 8 / dtype_bits(type) : 1;
}

static size_t stored_count(const tensor_header *h) {
    return (size_t)ceil_div(h->count, per_byte(h->type));
}

/* Turns the file's bytes, which lie at the start of the tensor, into its elements. */
static void unpack(tensor *t) {
    uint8_t *bytes = t->data;
    if (t->type == SPRAT_BOOL) {
        copy_bools(bytes, bytes, t->count);
    } else if (per_byte(t->type) > 1) {
        int bits = dtype_bits(t->type);
        for (int64_t i = t->count - 1; i >= 0; i--) {
            uint64_t position = (uint64_t)i * bits;
            bytes[i] = (bytes[position / 8] >> (position % 8)) & ((1U << bits) - 1);
        }
    }
}

/* Where in the model's file the raw data lies that an outline left out; empty if there is none. */
static file_range range_left_out(const reader *r, span message) {
    const input_file *file = r->source->file;
    span stored = wire_bytes(message, TENSOR_IN_FILE);
    file_range range = {0};
    if (file && stored.size == sizeof range) {
        memcpy(&range, stored.data, sizeof range);
    }
    bool fits = file && range.offset <= file->size && range.size <= file->size - range.offset;
    return fits ? range : (file_range){0};
}

static status read_raw(reader *r, span message, const tensor_header *h, tensor **result,
                       uint64_t *digest) {
    size_t size = stored_count(h) * dtype_size(h->type);
    span raw = wire_bytes(message, TENSOR_RAW);
    const input_file *file = raw.size > 0 ? NULL : r->source->file;
    file_range range = file ? range_left_out(r, message) : (file_range){0, raw.size};
    if (wire_integer(message, TENSOR_LOCATION, 0) == LOCATION_EXTERNAL) {
        TRY(find_external(r, message, size, &file, &range));
    }
    if (range.size != size) {
        return wrong_amount(h, size, range.size, "bytes");
    }
    TRY(create(r, h, result));
    if (file) {
        TRY(content_digest_read(digest, file, range.offset, size, (*result)->data));
    } else {
        *digest = content_digest_copy(0, (*result)->data, raw.data, size);
    }
    unpack(*result);
    return SPRAT_OK;
}

static wire_numbers numbers_of(span message, dtype type) {
    switch (type) {
    case SPRAT_F32:
        return (wire_numbers){.rest = message, .number = TENSOR_FLOATS, .type = WIRE_FIXED32};
    case SPRAT_F64:
        return (wire_numbers){.rest = message, .number = TENSOR_DOUBLES, .type = WIRE_FIXED64};
    case SPRAT_I64:
        return (wire_numbers){.rest = message, .number = TENSOR_INT64S, .type = WIRE_VARINT};
    case SPRAT_U32:
    case SPRAT_U64:
        return (wire_numbers){.rest = message, .number = TENSOR_UINT64S, .type = WIRE_VARINT};
    default:
        return (wire_numbers){.rest = message, .number = TENSOR_INT32S, .type = WIRE_VARINT};
    }
}

static status read_numbers(reader *r, span message, const tensor_header *h, tensor **result) {
    wire_numbers numbers = numbers_of(message, h->type);
    span packed = wire_bytes(message, numbers.number);
    size_t size = dtype_size(h->type);
    size_t needed = stored_count(h);
    bool verbatim = numbers.type != WIRE_VARINT && needed > 0 && packed.size == needed * size &&
                    wire_count(message, numbers.number) == 1;
    size_t found = verbatim ? needed : wire_count_numbers(numbers);
    if (found != needed) {
        return wrong_amount(h, needed, found, "values");
    }
    TRY(create(r, h, result));
    uint8_t *to = (*result)->data;
    if (verbatim) {
        memcpy(to, packed.data, packed.size);
        return SPRAT_OK;
    }
    for (uint64_t bits = 0; wire_next_number(&numbers, &bits); to += size) {
        bits = h->type == SPRAT_BOOL ? bits != 0 : bits;
        memcpy(to, &bits, size); /* its low bytes */
    }
    unpack(*result);
    return SPRAT_OK;
}

static status read_strings(reader *r, span message, const tensor_header *h, tensor **result) {
    size_t found = wire_count(message, TENSOR_STRINGS);
    if (found != (size_t)h->count) {
        return wrong_amount(h, (size_t)h->count, found, "values");
    }
    TRY(create(r, h, result));
    sprat_string *to = (*result)->data;
    for (span string; wire_next(&message, TENSOR_STRINGS, &string);) {
        *to++ = (sprat_string){(const char *)string.data, string.size};
    }
    return elements_rehome(SPRAT_STRING, (*result)->data, h->count, &(*result)->heap);
}

static status read_dense(reader *r, span message, tensor **result, uint64_t *digest) {
    tensor_header h;
    TRY(read_element_type(wire_integer(message, TENSOR_TYPE, 0), &h.type));
    TRY(read_dims(message, TENSOR_DIMS, &h));
    if (wire_bytes(message, TENSOR_SEGMENT).data) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "tensors in segments are not supported");
    }
    if (h.type == SPRAT_STRING) {
        return read_strings(r, message, &h, result);
    }
    if (wire_bytes(message, TENSOR_RAW).size > 0 || range_left_out(r, message).size > 0 ||
        wire_integer(message, TENSOR_LOCATION, 0) == LOCATION_EXTERNAL) {
        return read_raw(r, message, &h, result, digest);
    }
    return read_numbers(r, message, &h, result);
}

/* Where value `i` goes, or -1 if that is outside. Indices are offsets, or rows of coordinates. */
static int64_t sparse_offset(const tensor *indices, int64_t i, const tensor_header *h) {
    if (indices->rank == 1) {
        int64_t offset = element_i64(indices->type, indices->data, i);
        return offset >= 0 && offset < h->count ? offset : -1;
    }
    int64_t offset = 0;
    for (int axis = 0; axis < h->rank; axis++) {
        int64_t index = element_i64(indices->type, indices->data, i * h->rank + axis);
        if (index < 0 || index >= h->shape[axis]) {
            return -1;
        }
        offset = offset * h->shape[axis] + index;
    }
    return offset;
}

static status read_sparse_indices(reader *r, span message, const tensor_header *h, int64_t count,
                                  tensor **indices) {
    TRY(read_tensor(r, wire_bytes(message, SPARSE_INDICES), false, indices));
    const tensor *t = *indices;
    bool fits = t->rank == 1 || (t->rank == 2 && t->shape[1] == h->rank);
    if (!dtype_is_signed(t->type) || !fits || t->shape[0] != count) {
        return fail(SPRAT_ERROR_MODEL, "indices %s%s do not fit %" PRId64 " values of rank %d",
                    dtype_name(t->type), shape_label(t->rank, t->shape).text, count, h->rank);
    }
    return SPRAT_OK;
}

static status read_sparse(reader *r, span message, tensor **result) {
    tensor_header h;
    tensor *values = NULL;
    tensor *indices = NULL;
    TRY(read_dims(message, SPARSE_DIMS, &h));
    TRY(read_tensor(r, wire_bytes(message, SPARSE_VALUES), false, &values));
    if (values->count > 0) {
        TRY(read_sparse_indices(r, message, &h, values->count, &indices));
    }
    h.type = values->type;
    TRY(create(r, &h, result));
    uint8_t *dense = memset((*result)->data, 0, tensor_bytes(*result));
    size_t size = dtype_size(h.type);
    for (int64_t i = 0; i < values->count; i++) {
        int64_t offset = sparse_offset(indices, i, &h);
        if (offset < 0) {
            return fail(SPRAT_ERROR_MODEL, "the index of value %" PRId64 " lies outside %s", i,
                        shape_label(h.rank, h.shape).text);
        }
        memcpy(dense + offset * size, (uint8_t *)values->data + i * size, size);
    }
    return elements_rehome(h.type, dense, h.count, &(*result)->heap);
}

static status read_once(reader *r, span message, bool sparse, const known_tensor **result) {
    *result = map_get(&r->tensors, (const void *)&message.data, sizeof message.data);
    if (*result) {
        return SPRAT_OK;
    }
    known_tensor *t = arena_new(&r->arena, known_tensor, 1);
    if (!t) {
        return fail_memory();
    }
    t->message = message.data;
    status read = sparse ? read_sparse(r, message, &t->elements)
                         : read_dense(r, message, &t->elements, &t->digest);
    if (read == SPRAT_OK) {
        read = map_put(&r->tensors, (const void *)&t->message, sizeof t->message, t);
    }
    if (read != SPRAT_OK) {
        tensor_release(t->elements);
        return read;
    }
    *result = t;
    return SPRAT_OK;
}

status read_tensor(reader *r, span message, bool sparse, tensor **result) {
    const known_tensor *t = NULL;
    status read = read_once(r, message, sparse, &t);
    *result = t ? t->elements : NULL;
    return read;
}

status digest_raw_data(reader *r, span message, uint64_t *digest) {
    const known_tensor *t = NULL;
    status read = read_once(r, message, false, &t);
    *digest = t ? t->digest : 0;
    /* The graph has been read by now, so it does not use a tensor that makes no sense. */
    return read == SPRAT_ERROR_MODEL || read == SPRAT_ERROR_UNSUPPORTED ? SPRAT_OK : read;
}

void forget_tensors(reader *r) {
    for (size_t i = 0; i < r->tensors.capacity; i++) {
        if (r->tensors.entries[i].key) {
            tensor_release(((known_tensor *)r->tensors.entries[i].value)->elements);
        }
    }
    map_free(&r->tensors);
}
