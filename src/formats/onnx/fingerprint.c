/* The digest of a model: its protobuf, with each tensor's raw data in the place of the fields that
 * hold or locate it. So it is the same for a file, its outline, and a copy with external data.
 * Frozen states depend on it, and it must never change. */
#include "formats/content_digest.h"
#include "formats/onnx/reader.h"

static bool locates_raw_data(int number) {
    return number == TENSOR_RAW || number == TENSOR_IN_FILE || number == TENSOR_EXTERNAL ||
           number == TENSOR_LOCATION;
}

static status digest_message(reader *r, onnx_part part, span message, uint64_t *digest) {
    const uint8_t *undigested = message.data;
    bool has_raw_data = false;
    span rest = message, before = message;
    for (wire_field f; wire_next_field(&rest, &f); before = rest) {
        onnx_part inner = onnx_part_within(part, f.number, f.type);
        bool left_out = part == PART_TENSOR && locates_raw_data(f.number);
        if (inner == PART_OTHER && !left_out) {
            continue;
        }
        *digest = content_digest(*digest, undigested, (size_t)(before.data - undigested));
        undigested = rest.data;
        has_raw_data = has_raw_data || left_out;
        if (!left_out) {
            uint64_t own = (uint64_t)f.number;
            TRY(digest_message(r, inner, f.bytes, &own));
            *digest = content_digest_number(*digest, own);
        }
    }
    *digest = content_digest(*digest, undigested, (size_t)(rest.data - undigested));
    uint64_t raw = 0;
    TRY(has_raw_data ? digest_raw_data(r, message, &raw) : SPRAT_OK);
    *digest = raw ? content_digest_number(*digest, raw) : *digest;
    return SPRAT_OK;
}

status digest_model(reader *r, span model, uint64_t *digest) {
    *digest = 0;
    return digest_message(r, PART_MODEL, model, digest);
}
