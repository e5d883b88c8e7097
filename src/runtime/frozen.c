#include "runtime/frozen.h"

#include <inttypes.h>
#include <string.h>

#include "base/digest.h"
#include "graph/evaluate.h"

static const char MAGIC[8] = {'S', 'P', 'R', 'A', 'T', 'F', 'R', 'Z'};
enum { FORMAT_VERSION = 2 };

void frozen_free(frozen *f) {
    mem_free(f->entries.items);
    arena_free(&f->memory);
}

static void write_number(text *out, int64_t number) {
    text_append(out, (const char *)&number, sizeof number);
}

static void write_string(text *out, const char *bytes, size_t size) {
    write_number(out, (int64_t)size);
    text_append(out, bytes, size);
}

static void write_tensor(text *out, const sprat_tensor *t) {
    write_number(out, t->dtype);
    if (t->dtype == SPRAT_NONE) {
        return;
    }
    write_number(out, t->rank);
    text_append(out, (const char *)t->shape, (size_t)t->rank * sizeof(int64_t));
    size_t count = element_count(t);
    for (size_t i = 0; i < count && dtype_is_indirect(t->dtype); i++) {
        if (t->dtype == SPRAT_STRING) {
            const sprat_string *string = (const sprat_string *)t->data + i;
            write_string(out, string->data, string->size);
        } else {
            write_tensor(out, (const sprat_tensor *)t->data + i);
        }
    }
    if (!dtype_is_indirect(t->dtype)) {
        text_append(out, t->data, count * dtype_size(t->dtype));
    }
}

static status write_entry(text *out, const frozen_entry *entry, buffer *row_major) {
    view v = entry->value;
    if (v.type != SPRAT_NONE && !view_is_dense(&v)) {
        TRY(buffer_reserve(row_major, view_bytes(&v), 0));
        v = view_dense(v.type, v.rank, v.shape, row_major->data);
        view_copy(&v, &entry->value, NULL);
    }
    write_string(out, entry->name, strlen(entry->name));
    write_tensor(out, &(sprat_tensor){v.type, v.rank, v.shape, v.data});
    return SPRAT_OK;
}

status frozen_write(const frozen *f, text *out) {
    text_append(out, MAGIC, sizeof MAGIC);
    write_number(out, FORMAT_VERSION);
    write_number(out, (int64_t)f->fingerprint);
    write_number(out, (int64_t)f->entries.count);
    buffer row_major = {0};
    status result = SPRAT_OK;
    for (size_t i = 0; i < f->entries.count && result == SPRAT_OK; i++) {
        result = write_entry(out, &f->entries.items[i], &row_major);
    }
    buffer_free(&row_major);
    write_number(out, (int64_t)digest_bytes(0, out->data, out->size));
    return out->failed ? fail_memory() : result;
}

typedef struct byte_reader {
    const uint8_t *next;
    size_t left;
    arena *memory;
} byte_reader;

static status fail_damaged(void) {
    return fail(SPRAT_ERROR_ARGUMENT, "the frozen state is damaged");
}

static status read_bytes(byte_reader *c, void *to, size_t size) {
    if (size > c->left) {
        return fail_damaged();
    }
    memcpy(to, c->next, size);
    c->next += size;
    c->left -= size;
    return SPRAT_OK;
}

static status read_number(byte_reader *c, int64_t most, int64_t *number) {
    TRY(read_bytes(c, number, sizeof *number));
    return *number >= 0 && *number <= most ? SPRAT_OK : fail_damaged();
}

static status read_string(byte_reader *c, sprat_string *string) {
    int64_t size = 0;
    TRY(read_number(c, (int64_t)c->left, &size));
    char *bytes = arena_alloc(c->memory, (size_t)size + 1, 1);
    *string = (sprat_string){bytes, (size_t)size};
    return bytes ? read_bytes(c, bytes, (size_t)size) : fail_memory();
}

static status read_tensor(byte_reader *c, int depth, sprat_tensor *t) {
    enum { DEEPEST = 4 };
    int64_t type = 0, rank = 0, count = 0;
    TRY(read_number(c, UINT32_MAX, &type));
    if (type == SPRAT_NONE) {
        return SPRAT_OK;
    }
    TRY(read_number(c, MAX_RANK, &rank));
    int64_t *shape = arena_new(c->memory, int64_t, MAX_RANK);
    TRY(shape ? read_bytes(c, shape, (size_t)rank * sizeof(int64_t)) : fail_memory());
    size_t unit = dtype_size((dtype)type);
    if (unit == 0 || depth > DEEPEST || shape_count((int)rank, shape, &count) != SPRAT_OK ||
        (size_t)count > c->left) {
        return fail_damaged();
    }
    *t = (sprat_tensor){(dtype)type, (int)rank, shape, arena_alloc(c->memory, (size_t)count, unit)};
    if (!t->data) {
        return fail_memory();
    }
    for (int64_t i = 0; i < count && dtype_is_indirect(t->dtype); i++) {
        TRY(t->dtype == SPRAT_STRING ? read_string(c, (sprat_string *)t->data + i)
                                     : read_tensor(c, depth + 1, (sprat_tensor *)t->data + i));
    }
    return dtype_is_indirect(t->dtype) ? SPRAT_OK : read_bytes(c, t->data, (size_t)count * unit);
}

status frozen_read(const void *bytes, size_t size, frozen *f) {
    enum { SMALLEST = sizeof MAGIC + 4 * sizeof(int64_t) };
    if (!bytes || size < sizeof MAGIC || memcmp(bytes, MAGIC, sizeof MAGIC) != 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "these bytes are not a frozen state");
    }
    uint64_t checksum = 0;
    if (size >= SMALLEST) {
        size -= sizeof checksum;
        memcpy(&checksum, (const char *)bytes + size, sizeof checksum);
    }
    if (checksum != digest_bytes(0, bytes, size)) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "the frozen state is damaged or cut short: its checksum is wrong");
    }
    byte_reader c = {.next = (const uint8_t *)bytes + sizeof MAGIC,
                     .left = size - sizeof MAGIC,
                     .memory = &f->memory};
    int64_t version = 0, count = 0;
    TRY(read_number(&c, INT64_MAX, &version));
    if (version < 1 || version > FORMAT_VERSION) {
        return fail(SPRAT_ERROR_UNSUPPORTED,
                    "the frozen state has version %" PRId64
                    ", and this release reads up to version %d",
                    version, FORMAT_VERSION);
    }
    f->is_sampled = version == 1;
    TRY(read_bytes(&c, &f->fingerprint, sizeof f->fingerprint));
    TRY(read_number(&c, (int64_t)c.left, &count));
    for (int64_t i = 0; i < count; i++) {
        sprat_string name;
        sprat_tensor t = {0};
        TRY(read_string(&c, &name));
        TRY(read_tensor(&c, 0, &t));
        TRY(list_push(&f->entries,
                      (frozen_entry){name.data, view_dense(t.dtype, t.rank, t.shape, t.data)}));
    }
    return c.left == 0 ? SPRAT_OK : fail_damaged();
}

status frozen_take(frozen *f, const char *name, const view **result) {
    /* Entries are usually taken in their order. */
    while (f->first_untaken < f->entries.count && !f->entries.items[f->first_untaken].name) {
        f->first_untaken++;
    }
    for (size_t i = f->first_untaken; i < f->entries.count; i++) {
        frozen_entry *entry = &f->entries.items[i];
        if (entry->name && strcmp(entry->name, name) == 0) {
            entry->name = NULL;
            *result = &entry->value;
            return SPRAT_OK;
        }
    }
    return fail(SPRAT_ERROR_ARGUMENT, "the frozen state does not carry '%s'", name);
}

status frozen_check_all_taken(const frozen *f) {
    for (size_t i = 0; i < f->entries.count; i++) {
        if (f->entries.items[i].name) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "the frozen state carries '%s', which this one does not",
                        f->entries.items[i].name);
        }
    }
    return SPRAT_OK;
}
