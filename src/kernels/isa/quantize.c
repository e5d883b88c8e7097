#include "kernels/quantize.h"
#include "kernels/isa/vec_bytes.h"

ALWAYS_INLINE void store_codes(byte_code code, uint8_t *to, vf x, int64_t n) {
    vi_store_bytes(to, vi_encode(x / code.scale, code.zero, code.highest, code.flip), n);
}

ALWAYS_INLINE vf load_codes(byte_code code, const uint8_t *from, int64_t n) {
    return vf_from_int((vi_load_bytes(from, n) ^ code.flip) - code.zero) * code.scale;
}

static void encode(byte_code code, uint8_t *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store_codes(code, to + i, vf_load(from + i), LANES);
    }
    if (i < count) {
        store_codes(code, to + i, vf_load_n(from + i, count - i), count - i);
    }
}

static void decode(byte_code code, float *to, const uint8_t *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vf_store(to + i, load_codes(code, from + i, LANES));
    }
    if (i < count) {
        vf_store_n(to + i, load_codes(code, from + i, count - i), count - i);
    }
}

static void widen(float_range *range, const float *from, int64_t count) {
    vf low = vf_splat(range->low), high = vf_splat(range->high), low2 = low, high2 = high;
    int64_t i = 0;
    for (; i + LANES + LANES <= count; i += LANES + LANES) {
        vf x = vf_load(from + i), x2 = vf_load(from + i + LANES);
        low = vf_min(x, low);
        high = vf_max(x, high);
        low2 = vf_min(x2, low2);
        high2 = vf_max(x2, high2);
    }
    float_range r = {-vf_largest(-vf_min(low, low2)), vf_largest(vf_max(high, high2))};
    for (; i < count; i++) {
        r.low = from[i] < r.low ? from[i] : r.low;
        r.high = from[i] > r.high ? from[i] : r.high;
    }
    *range = r;
}

ALWAYS_INLINE void combine_lanes(coded_binary f, uint8_t *to, const uint8_t *a, const uint8_t *b,
                                 int64_t n) {
    vf x = load_codes(f.a, a, n), y = load_codes(f.b, b, n);
    store_codes(f.out, to, vf_max(f.multiply ? x * y : x + y, vf_splat(f.floor)), n);
}

static void combine(const coded_binary *f, uint8_t *to, const uint8_t *a, const uint8_t *b,
                    int64_t count) {
    coded_binary local = *f;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        combine_lanes(local, to + i, a + i, b + i, LANES);
    }
    if (i < count) {
        combine_lanes(local, to + i, a + i, b + i, count - i);
    }
}

static void flip(uint8_t *to, const uint8_t *from, int64_t count) {
    int64_t i = 0;
    for (; i + (int64_t)sizeof(vi) <= count; i += sizeof(vi)) {
        vf_store(to + i, (vf)((vu)vi_load(from + i) ^ 0x80808080U));
    }
    int64_t quads = (count - i) / QUAD;
    vf_store_n(to + i, (vf)((vu)vf_load_n(from + i, quads) ^ 0x80808080U), quads);
    for (i += quads * QUAD; i < count; i++) {
        to[i] = from[i] ^ 0x80;
    }
}

const quantize_kernels ISA_NAME(quantize_kernels) = {
    .encode = encode, .decode = decode, .widen = widen, .combine = combine, .flip = flip};
