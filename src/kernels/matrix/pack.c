/* Choosing a weight format, and packing weights into it. */
#include <string.h>

#include "base/text.h"
#include "kernels/matrix/format.h"

enum { PACK_DEPTH = 64 }; /* rows of a row-major source that are read side by side */

static int64_t weight_size(sprat_dtype type) {
    return type == SPRAT_F64 ? 8 : type == SPRAT_F32 ? 4 : 1;
}

static gemm_b lay_out(const weight_format *format, const gemm_weights *w) {
    int64_t vectors = ceil_div(w->columns, format->lanes);
    /* A last panel of one vector is slow, which shows unless there are many others. */
    bool narrow = format->vectors == 3 && vectors % 6 == 4 && vectors <= 16;
    gemm_b b = {.format = format,
                .depth = w->depth,
                .columns = w->columns,
                .panel = (int64_t)(narrow ? 2 : format->vectors) * format->lanes,
                .steps = ceil_div(w->depth, w->blocks.size ? w->blocks.size : format->step_depth),
                .blocks = w->blocks};
    b.column_bytes = b.steps * format->step_bytes;
    b.bytes = (size_t)round_up(vectors * format->lanes * b.column_bytes, CACHE_LINE);
    if (format->lay_out) {
        format->lay_out(&b, w);
    }
    return b;
}

/* SPRAT_ISA may turn a format off, but not the last one that suits. */
static const weight_format *find_format(const gemm_request *request,
                                        const weight_format *rejected) {
    const weight_format *const *row = KERNELS(matrix_kernels)->formats, *last = NULL;
    while (rejected && *row++ != rejected) {
    }
    for (; *row && !(last && cpu_switch(last->name) >= 0); row++) {
        last = (*row)->suits && (*row)->suits(request) ? *row : last;
    }
    return last;
}

static const weight_format *format_for_type(sprat_dtype type) {
    return find_format(&(gemm_request){.weights.type = type}, NULL);
}

bool gemm_gains_from(int bits) {
    return KERNELS(matrix_kernels)->gains_from(bits);
}

bool gemm_takes(sprat_dtype type) {
    return format_for_type(type) != NULL;
}

bool gemm_has_format(const char *name) {
    const weight_format *const *row = KERNELS(matrix_kernels)->formats;
    while (*row && !same_letters((*row)->name, name)) {
        row++;
    }
    return *row != NULL;
}

gemm_b gemm_b_choose(const gemm_request *request, const gemm_b *rejected) {
    return lay_out(find_format(request, rejected ? rejected->format : NULL), &request->weights);
}

const char *gemm_b_format_name(const gemm_b *b) {
    return b->format->name;
}

void gemm_b_relink_format(gemm_b *b, bool restores) {
    const weight_format *const *formats = KERNELS(matrix_kernels)->formats;
    if (restores) {
        b->format = formats[b->format_number];
        return;
    }
    uintptr_t number = 0;
    while (formats[number] != b->format) {
        number++;
    }
    b->format_number = number;
}

bool gemm_b_is_in_place(const gemm_b *b) {
    return !b->format->fill;
}

gemm_b gemm_b_plain(void *memory, int64_t depth, int64_t columns) {
    gemm_weights shape = gemm_floats(NULL, depth, columns, 0, 0);
    gemm_b b = lay_out(KERNELS(matrix_kernels)->plain, &shape);
    b.data = memory;
    return b;
}

bool gemm_b_holds(const gemm_b *b, const gemm_weights *weights) {
    return !b->format->holds || b->format->holds(weights);
}

gemm_weights gemm_weights_part(const gemm_weights *weights, int64_t column, int64_t columns) {
    gemm_weights part = *weights;
    part.columns = columns;
    part.data = (const char *)part.data + column * part.column_stride * weight_size(part.type);
    if (part.blocks.size) {
        int64_t first = column * ceil_div(part.depth, part.blocks.size);
        part.scales += first;
        part.zeros = part.zeros ? part.zeros + first : NULL;
    }
    return part;
}

void gemm_b_start(const gemm_b *b) {
    if (b->format->starts_as_zeros) {
        memset(b->data, 0, b->bytes);
    }
}

void gemm_b_fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    int64_t depth = part->column_stride == 1 ? PACK_DEPTH : part->depth;
    int64_t row_bytes = part->row_stride * weight_size(part->type);
    for (int64_t k = 0; k < part->depth; k += depth) {
        for (int64_t n = 0; n < part->columns; n += b->panel) {
            gemm_weights piece = gemm_weights_part(part, n, min_i64(b->panel, part->columns - n));
            piece.data = (const char *)piece.data + k * row_bytes;
            piece.depth = min_i64(depth, part->depth - k);
            b->format->fill(b, row + k, column + n, &piece);
        }
    }
}

void gemm_b_seal(gemm_b *b) {
    if (b->format->seal) {
        b->format->seal(b);
    }
}

void gemm_b_pack(gemm_b *b, const gemm_weights *weights) {
    gemm_b_start(b);
    gemm_b_fill(b, 0, 0, weights);
    gemm_b_seal(b);
}

enum { WIDEST_PANEL = TILE_VECTORS * 16 };

bool gemm_b_is_exact(const gemm_b *b) {
    float row[WIDEST_PANEL];
    return b->format->unpack && b->depth > 0 && b->columns > 0 && b->format->unpack(b, 0, 0, row);
}

void gemm_b_unpack(const gemm_b *b, sprat_dtype type, void *to, int64_t row_stride,
                   int64_t column_stride) {
    float row[WIDEST_PANEL];
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        for (int64_t k = 0; k < b->depth; k++) {
            b->format->unpack(b, k, column, row);
            for (int64_t n = 0; n < panel_columns(b, column); n++) {
                int64_t at = k * row_stride + (column + n) * column_stride;
                if (type == SPRAT_F32) {
                    ((float *)to)[at] = row[n];
                } else {
                    ((int8_t *)to)[at] = (int8_t)row[n];
                }
            }
        }
    }
}

/* So many adjacent rows of a few columns are finished as one, which fills the vectors. */
enum { JOINED_ROWS = 16, FEW_COLUMNS = 15 };

static const void *repeat_terms(char *room, const void *terms, size_t bytes) {
    for (size_t r = 0; terms && r < JOINED_ROWS; r++) {
        memcpy(room + r * bytes, terms, bytes);
    }
    return terms ? room : NULL;
}

void gemm_finish(sprat_dtype type, const gemm_epilogue *e, const gemm_sums *sums) {
    const weight_format *format =
        type == SPRAT_F32 ? KERNELS(matrix_kernels)->plain : format_for_type(type);
    int64_t columns = sums->columns, size = format->sum_size;
    if (columns > FEW_COLUMNS || sums->rows < (int64_t)2 * JOINED_ROWS || sums->pitch != columns ||
        sums->out_pitch != columns || (e->residual && e->residual_pitch != columns) ||
        e->output != GEMM_TO_FLOATS) {
        format->finish(e, sums);
        return;
    }
    double room[2][JOINED_ROWS * FEW_COLUMNS];
    gemm_epilogue wide = *e;
    wide.gains =
        e->one_gain ? e->gains : repeat_terms((char *)room[0], e->gains, (size_t)(columns * size));
    wide.bias = repeat_terms((char *)room[1], e->bias, (size_t)(columns * size));
    gemm_sums part = *sums;
    part.rows = sums->rows / JOINED_ROWS;
    wide.residual_pitch = part.columns = part.pitch = part.out_pitch = JOINED_ROWS * columns;
    format->finish(&wide, &part);

    gemm_epilogue last = gemm_epilogue_at(&wide, (size_t)size, part.rows, 0);
    part.data = (char *)part.data + part.rows * part.pitch * size;
    part.out = (char *)part.out + part.rows * part.pitch * size;
    part.columns = sums->rows % JOINED_ROWS * columns;
    part.rows = 1;
    format->finish(&last, &part);
}
