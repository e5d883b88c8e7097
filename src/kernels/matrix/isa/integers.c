#include "kernels/matrix/isa/integers.h"

#include "kernels/isa/streaming.h"

static void fill_quad(uint8_t *to, const uint8_t *from, const gemm_weights *w, uint32_t flip) {
    int64_t row_stride = w->row_stride, column_stride = w->column_stride, columns = w->columns;
    for (int64_t n = 0; column_stride == 1 && n < columns; n += LANES) {
        int64_t count = min_i64(LANES, columns - n);
        vu quads = {0};
        UNROLL for (int k = 0; k < QUAD; k++) {
            quads |= (vu)vi_load_bytes(from + k * row_stride + n, count) << (8 * k);
        }
        vf_store_n(to + n * QUAD, (vf)(quads ^ flip), count);
    }
    for (int64_t n = 0; column_stride != 1 && n < columns; n++, from += column_stride) {
        uint32_t quad = 0;
        if (row_stride == 1) {
            memcpy(&quad, from, QUAD);
        } else {
            UNROLL for (int k = 0; k < QUAD; k++) {
                quad |= (uint32_t)from[k * row_stride] << (8 * k);
            }
        }
        quad ^= flip;
        memcpy(to + n * QUAD, &quad, QUAD);
    }
}

void ISA_NAME(fill_quads)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part,
                          bool flips) {
    uint32_t flip = flips ? 0x80808080U : 0;
    int64_t pitch = panel_pitch(b, column) * QUAD;
    for (int64_t k = 0; k < part->depth;) {
        const uint8_t *from = (const uint8_t *)part->data + k * part->row_stride;
        uint8_t *to =
            (uint8_t *)panel_data(b, column) + (row + k) / QUAD * pitch + (row + k) % QUAD;
        bool whole = (row + k) % QUAD == 0 && k + QUAD <= part->depth;
        if (whole) {
            fill_quad(to, from, part, flip);
        }
        for (int64_t n = 0; !whole && n < part->columns; n++) {
            to[n * QUAD] = (uint8_t)(from[n * part->column_stride] ^ flip);
        }
        k += whole ? QUAD : 1;
    }
}
