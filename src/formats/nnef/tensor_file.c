#include "formats/nnef/tensor_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "formats/content_digest.h"
#include "kernels/cast.h"
#include "kernels/minifloat.h"

typedef struct dat_header {
    uint8_t magic[2], major, minor;
    uint32_t payload_size;
    uint32_t rank, extents[DAT_MAX_RANK];
    uint32_t bits;
    uint16_t item_type, vendor;
    union {                 /* in old files */
        uint32_t is_signed; /* of ITEM_UNSIGNED */
        float range[2];     /* of codes */
    };
    uint8_t padding[68];
} dat_header;
_Static_assert(sizeof(dat_header) == 128, "the header is 128 little-endian bytes");

enum { ITEM_FLOAT, ITEM_UNSIGNED, ITEM_UNSIGNED_CODE, ITEM_SIGNED_CODE, ITEM_SIGNED, ITEM_BOOL };
enum { TRACT_VENDOR = 0x5452, TRACT_STRING = 0x1000, TRACT_OLD_Q4 = 0x2040, TRACT_Q4 = 0x3040 };

typedef struct payload {
    const uint8_t *data;
    size_t size;
    int rank;
    int64_t shape[DAT_MAX_RANK], count;
} payload;

status tensor_reinterpret(tensor *base, const void *data, dtype type, int rank,
                          const int64_t *shape, tensor **result) {
    TRY(tensor_within(base, (void *)data, rank, shape, result));
    (*result)->type = type;
    return SPRAT_OK;
}

/* ---- Reading ---- */

static status check_size(const payload *p, int64_t needed) {
    if ((size_t)needed > p->size) {
        return fail(SPRAT_ERROR_MODEL,
                    "it is too short: the shape %s needs %" PRId64 " bytes, and it has %zu",
                    shape_label(p->rank, p->shape).text, needed, p->size);
    }
    return SPRAT_OK;
}

static status decode_strings(const payload *p, member *m) {
    TRY(check_size(p, p->count * (int64_t)sizeof(uint32_t)));
    TRY(tensor_create(SPRAT_STRING, p->rank, p->shape, &m->elements));
    sprat_string *strings = m->elements->data;
    for (int64_t i = 0, offset = 0; i < p->count; i++) {
        uint32_t size = 0;
        TRY(check_size(p, offset + (int64_t)sizeof size));
        memcpy(&size, p->data + offset, sizeof size);
        strings[i] = (sprat_string){(const char *)p->data + offset + sizeof size, size};
        offset += (int64_t)(sizeof size + size);
        TRY(check_size(p, offset));
    }
    return elements_rehome(SPRAT_STRING, strings, p->count, &m->elements->heap);
}

static status decode_q4(const payload *p, bool interleaved, member *m) {
    enum { HALF = Q4_BLOCK / 2, BLOCK_BYTES = sizeof(uint16_t) + HALF };
    int64_t rows = p->rank >= 2 ? p->shape[0] : 0;
    if (rows == 0 || p->count / rows % Q4_BLOCK != 0) {
        return fail(SPRAT_ERROR_MODEL, "Q4_0 needs rows of a multiple of 32 values, not %s",
                    shape_label(p->rank, p->shape).text);
    }
    TRY(check_size(p, p->count / Q4_BLOCK * BLOCK_BYTES));
    TRY(tensor_create(SPRAT_F32, 2, (int64_t[]){rows, p->count / rows / Q4_BLOCK}, &m->scales));
    TRY(tensor_create(SPRAT_I4, 2, (int64_t[]){rows, p->count / rows}, &m->elements));
    for (int64_t i = 0; i < m->scales->count; i++) {
        const uint8_t *block = p->data + i * BLOCK_BYTES;
        uint8_t *codes = (uint8_t *)m->elements->data + i * Q4_BLOCK;
        ((float *)m->scales->data)[i] = minifloat_decode(SPRAT_F16, block[0] | block[1] << 8);
        for (int j = 0; j < HALF; j++) {
            uint8_t pair = block[sizeof(uint16_t) + j] ^ 0x88; /* less 8, in two's complement */
            codes[interleaved ? 2 * j : j] = pair & 15;
            codes[interleaved ? 2 * j + 1 : j + HALF] = pair >> 4;
        }
    }
    return SPRAT_OK;
}

static dtype type_of_items(const dat_header *h) {
    static const dtype floats[] = {SPRAT_NONE, SPRAT_F16, SPRAT_F32, SPRAT_F64};
    static const dtype integers[2][4] = {{SPRAT_U8, SPRAT_U16, SPRAT_U32, SPRAT_U64},
                                         {SPRAT_I8, SPRAT_I16, SPRAT_I32, SPRAT_I64}};
    if (h->vendor != 0 || h->bits < 1 || h->bits > 64 || h->item_type > ITEM_BOOL) {
        return SPRAT_NONE;
    }
    int width = (h->bits > 8) + (h->bits > 16) + (h->bits > 32);
    if (h->item_type == ITEM_FLOAT) {
        return h->bits == 8U << width ? floats[width] : SPRAT_NONE;
    }
    bool is_signed = h->item_type == ITEM_SIGNED || h->item_type == ITEM_SIGNED_CODE ||
                     (h->item_type == ITEM_UNSIGNED && h->is_signed);
    return h->item_type == ITEM_BOOL ? SPRAT_BOOL : integers[is_signed][width];
}

/* Items of whole bytes are little-endian. Others lie in one stream of bits, the highest first. */
static void unpack_bits(const payload *p, int bits, tensor *t) {
    size_t size = dtype_size(t->type);
    for (int64_t i = 0; i < p->count; i++) {
        uint64_t item = 0;
        for (int64_t bit = i * bits; bit < (i + 1) * bits; bit++) {
            item = item << 1 | (p->data[bit / 8] >> (7 - bit % 8) & 1);
        }
        item = bits % 8 == 0 ? __builtin_bswap64(item) >> (64 - bits) : item;
        if (dtype_is_signed(t->type)) {
            uint64_t sign = (uint64_t)1 << (bits - 1);
            item = (item ^ sign) - sign;
        }
        item = t->type == SPRAT_BOOL ? item != 0 : item;
        memcpy((char *)t->data + (size_t)i * size, &item, size);
    }
}

static bool lies_as_stored(const dat_header *h) {
    dtype type = type_of_items(h);
    return type != SPRAT_NONE && type != SPRAT_BOOL && h->bits == 8 * dtype_size(type);
}

static status decode_items(const dat_header *h, const payload *p, member *m) {
    dtype type = type_of_items(h);
    if (type == SPRAT_NONE) {
        return fail(SPRAT_ERROR_UNSUPPORTED,
                    "items of type 0x%X and %u bits from vendor 0x%X are not supported",
                    h->item_type, h->bits, h->vendor);
    }
    int64_t needed = ceil_div(p->count * h->bits, 8);
    TRY(check_size(p, needed));
    if ((uint32_t)needed != h->payload_size) { /* a length past 4 GiB has wrapped */
        return fail(SPRAT_ERROR_MODEL,
                    "its header gives %" PRIu32 " bytes to the shape %s, in items of %" PRIu32
                    " bits",
                    h->payload_size, shape_label(p->rank, p->shape).text, h->bits);
    }
    bool as_stored = lies_as_stored(h);
    if (as_stored && m->storage) {
        m->digest = content_digest(m->digest, p->data, (size_t)needed);
        return tensor_reinterpret(m->storage, p->data, type, p->rank, p->shape, &m->elements);
    }
    TRY(tensor_create(type, p->rank, p->shape, &m->elements));
    if (as_stored) {
        return member_read_digesting(m, sizeof *h, (size_t)needed, m->elements->data, &m->digest);
    }
    unpack_bits(p, (int)h->bits, m->elements);
    return SPRAT_OK;
}

/* Old files say in their header what their codes stand for. */
static status decode_codes(const dat_header *h, member *m) {
    m->holds_codes = h->range[0] == 0 && h->range[1] == 0;
    if (m->holds_codes) {
        return SPRAT_OK;
    }
    if (h->item_type != ITEM_UNSIGNED_CODE) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "logarithmic codes are not supported");
    }
    tensor *codes = m->elements;
    tensor *numbers = NULL;
    TRY(tensor_create(SPRAT_F32, codes->rank, codes->shape, &numbers));
    double unit = ((double)h->range[1] - h->range[0]) / (ldexp(1, (int)h->bits) - 1);
    float *items = numbers->data;
    cast_row(SPRAT_F32, items, codes->type, codes->data, codes->count);
    for (int64_t i = 0; i < codes->count; i++) {
        items[i] = (float)(items[i] * unit + h->range[0]);
    }
    tensor_release(codes);
    m->elements = numbers;
    return SPRAT_OK;
}

static status decode(member *m) {
    dat_header h;
    if (m->size < sizeof h) {
        return fail(SPRAT_ERROR_MODEL, "it is too short: it has %zu bytes, and a header takes %zu",
                    m->size, sizeof h);
    }
    TRY(member_read(m, 0, sizeof h, &h));
    if (h.magic[0] != 0x4E || h.magic[1] != 0xEF || h.rank > DAT_MAX_RANK) {
        return fail(SPRAT_ERROR_MODEL, "it is not an NNEF tensor file");
    }
    if (h.major != 1 || h.minor != 0) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "it is in version %d.%d, and sprat reads 1.0", h.major,
                    h.minor);
    }
    TRY(lies_as_stored(&h) ? SPRAT_OK : member_load(m));
    payload p = {.data = m->data ? m->data + sizeof h : NULL,
                 .size = m->size - sizeof h,
                 .rank = (int)h.rank};
    m->digest = content_digest(0, &h, sizeof h);
    /* Items that lie as stored are digested as they are read. */
    m->digest = lies_as_stored(&h) ? m->digest : content_digest(m->digest, p.data, p.size);
    for (int axis = 0; axis < p.rank; axis++) {
        p.shape[axis] = h.extents[axis];
    }
    TRY(shape_count(p.rank, p.shape, &p.count));
    if (h.vendor == TRACT_VENDOR && h.item_type == TRACT_STRING) {
        return decode_strings(&p, m);
    }
    if (h.vendor == TRACT_VENDOR && (h.item_type == TRACT_Q4 || h.item_type == TRACT_OLD_Q4)) {
        return decode_q4(&p, h.item_type == TRACT_OLD_Q4, m);
    }
    TRY(decode_items(&h, &p, m));
    bool coded = h.item_type == ITEM_UNSIGNED_CODE || h.item_type == ITEM_SIGNED_CODE;
    return coded ? decode_codes(&h, m) : SPRAT_OK;
}

status dat_decode(member *m) {
    bool was_unread = !m->data;
    TRY(m->elements ? SPRAT_OK : decode(m));
    if (was_unread) {
        tensor_release(m->storage);
        m->storage = NULL;
        m->data = NULL;
    }
    member_close(m);
    return SPRAT_OK;
}

/* ---- Writing ---- */

bool dat_has_type(dtype type) {
    return tract_type_name(type) != NULL;
}

static sprat_string encode_strings(const tensor *t, arena *memory) {
    const sprat_string *strings = t->data;
    size_t total = 0;
    for (int64_t i = 0; i < t->count; i++) {
        total += sizeof(uint32_t) + strings[i].size;
    }
    char *bytes = arena_alloc(memory, 1, total);
    for (int64_t i = 0, offset = 0; bytes && i < t->count; i++) {
        uint32_t size = (uint32_t)strings[i].size;
        memcpy(bytes + offset, &size, sizeof size);
        memcpy(bytes + offset + sizeof size, size ? strings[i].data : "", size);
        offset += (int64_t)(sizeof size + size);
    }
    return (sprat_string){bytes, total};
}

static sprat_string encode_bits(const tensor *t, arena *memory) {
    size_t size = (size_t)ceil_div(t->count, 8);
    uint8_t *bytes = arena_alloc(memory, 1, size);
    for (int64_t i = 0; bytes && i < t->count; i++) {
        bytes[i / 8] |= ((const uint8_t *)t->data)[i] ? 0x80 >> i % 8 : 0;
    }
    return (sprat_string){(const char *)bytes, size};
}

status dat_encode(const tensor *t, arena *memory, file_content *file) {
    dat_header h = {{0x4E, 0xEF}, 1, 0, .rank = t->rank, .bits = 8 * dtype_size(t->type)};
    h.item_type = !dat_has_type(t->type)     ? ITEM_UNSIGNED
                  : dtype_is_float(t->type)  ? ITEM_FLOAT
                  : dtype_is_signed(t->type) ? ITEM_SIGNED
                                             : ITEM_UNSIGNED;
    file->rest = (sprat_string){t->count ? t->data : "", tensor_bytes(t)};
    if (t->type == SPRAT_BOOL) {
        h.item_type = ITEM_BOOL;
        h.bits = 1;
        file->rest = encode_bits(t, memory);
    } else if (t->type == SPRAT_STRING) {
        h.item_type = TRACT_STRING;
        h.vendor = TRACT_VENDOR;
        h.bits = UINT32_MAX;
        file->rest = encode_strings(t, memory);
    }
    bool flat = t->rank > DAT_MAX_RANK || t->count == 0;
    h.rank = flat ? 1 : h.rank;
    for (uint32_t axis = 0; axis < h.rank; axis++) {
        h.extents[axis] = (uint32_t)(flat ? t->count : t->shape[axis]);
    }
    if (file->rest.size > UINT32_MAX || t->count > UINT32_MAX) {
        return fail(SPRAT_ERROR_LIMIT, "NNEF holds no tensor of 4 GiB or more, such as %s%s",
                    dtype_name(t->type), shape_label(t->rank, t->shape).text);
    }
    h.payload_size = (uint32_t)file->rest.size;
    file->head = (sprat_string){arena_copy(memory, &h, sizeof h), sizeof h};
    return file->head.data && file->rest.data ? SPRAT_OK : fail_memory();
}

/* ---- The names of types ---- */

static const char *const tract_names[] = {
    [SPRAT_F16] = "f16",       [SPRAT_F32] = "f32", [SPRAT_F64] = "f64", [SPRAT_I8] = "i8",
    [SPRAT_I16] = "i16",       [SPRAT_I32] = "i32", [SPRAT_I64] = "i64", [SPRAT_U8] = "u8",
    [SPRAT_U16] = "u16",       [SPRAT_U32] = "u32", [SPRAT_U64] = "u64", [SPRAT_BOOL] = "bool",
    [SPRAT_STRING] = "string",
};

const char *tract_type_name(dtype type) {
    return type < COUNT_OF(tract_names) ? tract_names[type] : NULL;
}

status tract_type_named(const char *name, dtype *type) {
    const char *wanted = same_letters(name, "tdim") ? "i64" : name;
    for (*type = 0; *type < COUNT_OF(tract_names); ++*type) {
        if (tract_names[*type] && same_letters(tract_names[*type], wanted)) {
            return SPRAT_OK;
        }
    }
    return fail(SPRAT_ERROR_UNSUPPORTED, "the type '%.100s' is not supported", name);
}

/* Each word of the label is one byte of the type. */
status type_named(const char *name, dtype *type) {
    *type = SPRAT_NONE;
    const char *word = name;
    bool wants_item = false;
    for (int shift = 0; shift < 32 && *word; shift += 8) {
        size_t length = strcspn(word, "<,>");
        for (dtype kind = 1; kind <= SPRAT_OPTIONAL; kind++) {
            const char *known = dtype_name(kind);
            if (known && strlen(known) == length && strncmp(known, word, length) == 0) {
                *type |= kind << shift;
                wants_item = dtype_is_container(kind);
            }
        }
        word += length + strspn(word + length, "<,>");
    }
    bool spelled_right = strcmp(dtype_label(*type).text, name) == 0;
    return spelled_right && !wants_item && !strstr(name, "none") && !strstr(name, ",>")
               ? SPRAT_OK
               : fail(SPRAT_ERROR_MODEL, "'%.100s' is not a type", name);
}
