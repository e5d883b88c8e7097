/* Tensor data that lies in other files. */
#include <inttypes.h>

#include "base/os/folder.h"
#include "formats/onnx/reader.h"

static span find_entry(span tensor_message, const char *key) {
    span found = {0};
    for (span entry; wire_next(&tensor_message, TENSOR_EXTERNAL, &entry);) {
        if (span_is(wire_bytes(entry, ENTRY_KEY), key)) {
            found = wire_bytes(entry, ENTRY_VALUE);
        }
    }
    return found;
}

/* Leaves `number` as it is if the entry is absent. */
static status read_number(span tensor_message, const char *key, uint64_t *number) {
    span digits = find_entry(tensor_message, key);
    for (size_t i = 0; i < digits.size; i++) {
        uint64_t before = i == 0 ? 0 : *number;
        if (digits.data[i] < '0' || digits.data[i] > '9' || before > INT64_MAX / 10) {
            return fail(SPRAT_ERROR_MODEL, "the %s of its external data, '%.*s', is not a size",
                        key, SPAN_TEXT(digits));
        }
        *number = before * 10 + (digits.data[i] - '0');
    }
    return SPRAT_OK;
}

static status open_location(reader *r, span location) {
    if (location.size == 0 || memchr(location.data, 0, location.size)) {
        return fail(SPRAT_ERROR_MODEL, "its external data has no valid location");
    }
    if (!r->source->file) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "its data lies in the file '%.*s', so the model must be loaded by its path",
                    SPAN_TEXT(location));
    }
    if (r->external.path && span_is(location, r->external.path)) {
        return SPRAT_OK;
    }
    file_close(&r->external);
    TRY(reader_spend(r, location.size));
    const char *name = span_copy(&r->arena, location);
    TRY(name ? SPRAT_OK : fail_memory());
    status opened = file_open_beside(r->source->file, name, false, &r->external);
    if (opened != SPRAT_OK) {
        return fail_within(opened, "external data");
    }
    if (map_get(&r->counted, &r->external.identity, sizeof(file_identity))) {
        return SPRAT_OK;
    }
    allowance_add(&r->allowance, r->external.size);
    void *identity = arena_copy(&r->arena, &r->external.identity, sizeof(file_identity));
    return identity ? map_put(&r->counted, identity, sizeof(file_identity), identity)
                    : fail_memory();
}

status find_external(reader *r, span tensor_message, size_t size, const input_file **file,
                     file_range *range) {
    span location = find_entry(tensor_message, "location");
    uint64_t offset = 0;
    uint64_t length = 0;
    TRY(read_number(tensor_message, "offset", &offset));
    TRY(read_number(tensor_message, "length", &length));
    TRY(open_location(r, location));
    *file = &r->external;
    length = length ? length : size;
    size_t available = (*file)->size;
    if (offset > available || length > available - offset) {
        return fail(SPRAT_ERROR_MODEL,
                    "it needs %" PRIu64 " bytes at offset %" PRIu64
                    " of '%.*s', which has only %zu",
                    length, offset, SPAN_TEXT(location), available);
    }
    *range = (file_range){offset, length};
    return SPRAT_OK;
}

void forget_files(reader *r) {
    file_close(&r->external);
    map_free(&r->counted);
}
