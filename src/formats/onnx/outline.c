/* A file's outline: its protobuf without the large weights, which are later read straight into
 * their tensors. So a load holds no second copy of them, and needs no mapping. */
#include "base/memory.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/schema.h"

enum {
    LARGE = 16 << 10, /* a smaller field is copied whole */
    READ_AHEAD = 4 << 10,
    LONGEST_VARINT = 10,
    DEEPEST = 32,    /* what lies deeper is copied whole */
    FEW_FIELDS = 64, /* an attribute or a tensor with more is a list of numbers or strings */
};

/* Positions are the file's. From the last weights on, each lies `dropped` earlier in the copy. */
typedef struct outliner {
    const input_file *file;
    LIST(uint8_t) copy;
    size_t dropped;
} outliner;

typedef struct field_place {
    uint64_t key;
    size_t length, content, end; /* where each starts; only bytes have a length */
} field_place;

static status copy_up_to(outliner *o, size_t position) {
    size_t copied = o->copy.count + o->dropped;
    if (position <= copied) {
        return SPRAT_OK;
    }
    size_t size = (size_t)min_i64((int64_t)position + READ_AHEAD, (int64_t)o->file->size) - copied;
    TRY(list_grow(&o->copy.items, &o->copy.capacity, o->copy.count + size, 1));
    TRY(file_read(o->file, copied, size, o->copy.items + o->copy.count));
    o->copy.count += size;
    return SPRAT_OK;
}

static bool pass_varint(const outliner *o, size_t *at, size_t end, uint64_t *bits) {
    const uint8_t *start = o->copy.items + (*at - o->dropped);
    wire_numbers one = {.type = WIRE_VARINT, .packed = {start, end - *at}};
    bool read = wire_next_number(&one, bits);
    *at += (size_t)(one.packed.data - start);
    return read;
}

/* False if the field is damaged. */
static bool place_field(const outliner *o, size_t at, size_t end, field_place *f) {
    uint64_t bits = 0;
    if (!pass_varint(o, &at, end, &f->key) || f->key >> 3 == 0) {
        return false;
    }
    wire_type type = (wire_type)(f->key & 7);
    bool fixed = type == WIRE_FIXED32 || type == WIRE_FIXED64;
    f->length = at;
    if (!fixed &&
        ((type != WIRE_VARINT && type != WIRE_BYTES) || !pass_varint(o, &at, end, &bits))) {
        return false;
    }
    uint64_t size = type == WIRE_BYTES ? bits : !fixed ? 0 : type == WIRE_FIXED32 ? 4 : 8;
    f->content = at;
    f->end = at + size;
    return size <= end - at;
}

/* Leaves the field empty, and follows it with one that says where its bytes lie. */
static status drop_weights(outliner *o, const field_place *f) {
    enum { KEY_WIDTH = 5, ROOM = 1 + KEY_WIDTH + 1 + sizeof(file_range) };
    file_range range = {f->content, f->end - f->content};
    TRY(copy_up_to(o, f->length + ROOM));
    uint8_t *to = wire_put_varint(o->copy.items + (f->length - o->dropped), 0, 1);
    to = wire_put_varint(to, (uint64_t)TENSOR_IN_FILE << 3 | WIRE_BYTES, KEY_WIDTH);
    memcpy(wire_put_varint(to, sizeof range, 1), &range, sizeof range);
    o->copy.count = f->length - o->dropped + ROOM;
    o->dropped = f->end - o->copy.count;
    return SPRAT_OK;
}

static status copy_message(outliner *o, onnx_part k, size_t at, size_t end, int depth);

static status copy_field(outliner *o, onnx_part k, const field_place *f, int depth) {
    if (k == PART_OTHER || depth == DEEPEST) {
        return copy_up_to(o, f->end);
    }
    if (k == PART_RAW_DATA) {
        return drop_weights(o, f);
    }
    size_t before = o->dropped;
    TRY(copy_message(o, k, f->content, f->end, depth + 1));
    wire_put_varint(o->copy.items + (f->length - before),
                    f->end - f->content - (o->dropped - before), f->content - f->length);
    return SPRAT_OK;
}

static status copy_message(outliner *o, onnx_part k, size_t at, size_t end, int depth) {
    bool may_list = k == PART_ATTRIBUTE || k == PART_TENSOR;
    for (size_t count = 0; at < end && !(may_list && count == FEW_FIELDS); count++) {
        size_t head_end = (size_t)min_i64((int64_t)at + 2 * (int64_t)LONGEST_VARINT, (int64_t)end);
        field_place f;
        TRY(copy_up_to(o, head_end));
        if (!place_field(o, at, end, &f)) {
            /* The head is enough for the reader to find the damage. */
            o->copy.count = head_end - o->dropped;
            o->dropped = end - o->copy.count;
            return SPRAT_OK;
        }
        if (f.end - f.content >= LARGE) {
            TRY(copy_field(o, onnx_part_within(k, (int64_t)(f.key >> 3), (wire_type)(f.key & 7)),
                           &f, depth));
        }
        at = f.end;
    }
    return copy_up_to(o, end);
}

status onnx_outline(const input_file *file, uint8_t **bytes, size_t *size) {
    outliner o = {.file = file};
    status copied = copy_message(&o, PART_MODEL, 0, file->size, 0);
    if (copied != SPRAT_OK) {
        mem_free(o.copy.items);
        return copied;
    }
    *bytes = o.copy.items;
    *size = o.copy.count;
    return SPRAT_OK;
}
