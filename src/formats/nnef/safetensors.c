/* Weights in the safetensors format: a length, a JSON index of that many bytes, and the data. */
#include <string.h>

#include "formats/nnef/tensor_file.h"

#ifdef SPRAT_HAVE_JANSSON

#include "formats/content_digest.h"
#include "formats/json.h"

static status read_layout(const json_t *entry, size_t data_size, sprat_tensor *result,
                          int64_t shape[MAX_RANK], size_t *offset) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *sizes = json_object_get(entry, "shape");
    const json_t *range = json_object_get(entry, "data_offsets");
    json_int_t begin = json_integer_value(json_array_get(range, 0));
    json_int_t end = json_integer_value(json_array_get(range, 1));
    if (!type || !json_is_array(sizes) || json_array_size(sizes) > MAX_RANK ||
        !json_is_integer(json_array_get(range, 0)) || !json_is_integer(json_array_get(range, 1))) {
        return fail(SPRAT_ERROR_MODEL, "it needs a dtype, a shape and two data_offsets");
    }
    *result =
        (sprat_tensor){.dtype = SPRAT_BF16, .rank = (int)json_array_size(sizes), .shape = shape};
    TRY(strcmp(type, "BF16") == 0 ? SPRAT_OK : tract_type_named(type, &result->dtype));
    for (int axis = 0; axis < result->rank; axis++) {
        shape[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    }
    int64_t count = 0;
    TRY(shape_count(result->rank, shape, &count));
    if (result->dtype == SPRAT_STRING || begin < 0 || end < begin || (size_t)end > data_size ||
        end - begin != count * (int64_t)dtype_size(result->dtype)) {
        return fail(SPRAT_ERROR_MODEL, "its data does not fit its shape, or lies outside the file");
    }
    *offset = (size_t)begin;
    return SPRAT_OK;
}

static bool same_tensor(const tensor *a, const tensor *b) {
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0 &&
           memcmp(a->data, b->data, tensor_bytes(a)) == 0;
}

static status add_tensor(package *p, const char *name, const json_t *entry, const member *file,
                         size_t data_start, map *tensors) {
    sprat_tensor stored;
    int64_t shape[MAX_RANK];
    size_t offset = 0;
    TRY(read_layout(entry, file->size - data_start, &stored, shape, &offset));
    TRY(allowance_spend(p->allowance, element_count(&stored) * dtype_size(stored.dtype)));
    member *m = package_add(p);
    const char *key = arena_string(&p->arena, name);
    if (!m || !key) {
        return fail_memory();
    }
    TRY(tensor_create(stored.dtype, stored.rank, shape, &m->elements));
    uint8_t *bytes = m->elements->data;
    m->digest = content_digest(content_digest_number(0, stored.dtype), shape,
                               (size_t)stored.rank * sizeof *shape);
    TRY(member_read_digesting(file, data_start + offset, tensor_bytes(m->elements), bytes,
                              &m->digest));
    if (stored.dtype == SPRAT_BOOL) {
        copy_bools(bytes, bytes, m->elements->count);
    }
    const member *earlier = map_get(tensors, key, strlen(key));
    if (earlier && !same_tensor(earlier->elements, m->elements)) {
        return fail(SPRAT_ERROR_MODEL, "it differs from another of that name");
    }
    return map_put(tensors, key, strlen(key), m);
}

static status read_index(package *p, const member *file, json_t **index, size_t *data_start) {
    uint64_t size = UINT64_MAX;
    TRY(file->size < sizeof size ? SPRAT_OK : member_read(file, 0, sizeof size, &size));
    if (file->size < sizeof size || size > file->size - sizeof size) {
        return fail(SPRAT_ERROR_MODEL, "a .safetensors file is cut short");
    }
    char *written = arena_alloc(&p->arena, 1, size);
    TRY(written ? member_read(file, sizeof size, size, written) : fail_memory());
    *data_start = sizeof size + size;
    json_error_t error;
    TRY(parse_json(written, size, JSON_REJECT_DUPLICATES, index, &error));
    return *index ? SPRAT_OK
                  : fail(SPRAT_ERROR_MODEL, "a .safetensors index is bad: %s", error.text);
}

status safetensors_decode(package *p, const member *file, map *tensors) {
    json_t *index = NULL;
    size_t data_start = 0;
    status result = read_index(p, file, &index, &data_start);
    for (void *at = json_object_iter(index); at && result == SPRAT_OK;
         at = json_object_iter_next(index, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") != 0) {
            result = add_tensor(p, name, json_object_iter_value(at), file, data_start, tensors);
            result = result == SPRAT_OK ? result : fail_within(result, "safetensor '%s'", name);
        }
    }
    json_decref(index);
    return result;
}

#else

status safetensors_decode(package *p, const member *file, map *tensors) {
    (void)p;
    (void)file;
    (void)tensors;
    return fail(SPRAT_ERROR_UNSUPPORTED, "this build of sprat reads no .safetensors files: build "
                                         "it with jansson (on Debian, libjansson-dev)");
}

#endif
