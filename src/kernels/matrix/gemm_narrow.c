#include "kernels/matrix/gemm_narrow.h"

#include <string.h>

#include "kernels/cast.h"
#include "kernels/matrix/gemm_tiles.h"

enum { PIECE_DEPTH = 32, PIECE_FLOATS = PIECE_DEPTH * MOST_NARROW_PANEL };

narrow_b narrow_b_init(isa set, int64_t depth, int64_t columns) {
    int64_t panel = (int64_t)NARROW_VECTORS * KERNELS_FOR(gemm_kernels, set)->lanes;
    return (narrow_b){.depth = depth, .columns = columns, .panel = panel, .isa = set};
}

size_t narrow_b_bytes(const narrow_b *b) {
    return (size_t)(b->depth * round_up(b->columns, b->panel)) * sizeof(uint16_t);
}

/* Fills some rows of the panel at `column`, from their first element on. */
static bool fill_piece(const narrow_b *b, int64_t first, int64_t column, const float *from,
                       int64_t row_stride, int64_t column_stride) {
    const gemm_kernels *kernels = KERNELS_FOR(gemm_kernels, b->isa);
    int64_t depth = min_i64(PIECE_DEPTH, b->depth - first), count = depth * b->panel;
    int64_t columns = min_i64(b->panel, b->columns - column);
    float wide[PIECE_FLOATS], again[PIECE_FLOATS];
    if (columns == b->panel) {
        kernels->pack(wide, from, row_stride, column_stride, depth, columns);
    } else {
        memset(wide, 0, sizeof wide);
        for (int64_t k = 0; k < depth; k++) {
            kernels->pack(wide + k * b->panel, from + k * row_stride, 0, column_stride, 1, columns);
        }
    }
    uint16_t *to = b->data + column * b->depth + first * b->panel;
    cast_row(b->type, to, SPRAT_F32, wide, count);
    cast_row(SPRAT_F32, again, b->type, to, count);
    return memcmp((const void *)wide, (const void *)again, (size_t)count * sizeof(float)) == 0;
}

static bool fill_as(narrow_b *b, sprat_dtype type, const float *from, int64_t row_stride,
                    int64_t column_stride) {
    b->type = type;
    int64_t pieces = ceil_div(b->depth, PIECE_DEPTH), panels = ceil_div(b->columns, b->panel);
    for (int64_t i = 0; i < pieces * panels; i++) {
        /* In the order that the source has. */
        int64_t first = (column_stride == 1 ? i / panels : i % pieces) * PIECE_DEPTH;
        int64_t column = (column_stride == 1 ? i % panels : i / pieces) * b->panel;
        if (!fill_piece(b, first, column, from + first * row_stride + column * column_stride,
                        row_stride, column_stride)) {
            return false;
        }
    }
    return true;
}

bool narrow_b_fill(narrow_b *b, const float *from, int64_t row_stride, int64_t column_stride) {
    return fill_as(b, SPRAT_BF16, from, row_stride, column_stride) ||
           (KERNELS_FOR(narrow_kernels, b->isa)->reads_f16 &&
            fill_as(b, SPRAT_F16, from, row_stride, column_stride));
}

void narrow_b_unpack(const narrow_b *b, float *to, int64_t row_stride, int64_t column_stride) {
    float row[MOST_NARROW_PANEL];
    const uint16_t *from = b->data;
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        for (int64_t k = 0; k < b->depth; k++, from += b->panel) {
            cast_row(SPRAT_F32, row, b->type, from, b->panel);
            for (int64_t c = 0; c < min_i64(b->panel, b->columns - first); c++) {
                to[k * row_stride + (first + c) * column_stride] = row[c];
            }
        }
    }
}
