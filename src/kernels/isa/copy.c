#include "kernels/copy.h"
#include "kernels/isa/vec_strided.h"
#include "kernels/isa/vec_typed.h"

ALWAYS_INLINE void transpose_tile(float *to, int64_t to_pitch, const float *from,
                                  int64_t from_pitch, int64_t rows, int64_t columns) {
    vf tile[LANES];
#pragma GCC unroll 16
    for (int r = 0; r < LANES; r++) {
        tile[r] = r < rows ? vf_load_n(from + r * from_pitch, columns) : vf_zero();
    }
    vf_transpose(tile);
#pragma GCC unroll 16
    for (int c = 0; c < LANES; c++) {
        if (c < columns) {
            vf_store_n(to + c * to_pitch, tile[c], rows);
        }
    }
}

/* ---- Two to four channels, between interleaved and planar ---- */

enum { FEW_CHANNELS = 4 };

/* With constant sizes the compiler turns this into shuffles. The planes are apart only so that it
 * knows that they do not overlap. */
ALWAYS_INLINE void weave(char *restrict pixels, char *restrict a, char *restrict b,
                         char *restrict c, char *restrict d, int64_t count, int channels,
                         size_t unit, bool to_planes) {
    for (size_t i = 0; i < (size_t)count; i++) {
#pragma GCC unroll 4
        for (size_t k = 0; k < (size_t)channels; k++) {
            char *sample = (k == 0 ? a : k == 1 ? b : k == 2 ? c : d) + i * unit;
            char *in_pixel = pixels + (i * (size_t)channels + k) * unit;
            memcpy(to_planes ? sample : in_pixel, to_planes ? in_pixel : sample, unit);
        }
    }
}

ALWAYS_INLINE void weave_few(char *pixels, char *planes, int64_t pitch, int64_t count,
                             int64_t channels, size_t unit, bool to_planes) {
    if (channels == 2) {
        weave(pixels, planes, planes + pitch, NULL, NULL, count, 2, unit, to_planes);
    } else if (channels == 3) {
        weave(pixels, planes, planes + pitch, planes + 2 * pitch, NULL, count, 3, unit, to_planes);
    } else {
        weave(pixels, planes, planes + pitch, planes + 2 * pitch, planes + 3 * pitch, count, 4,
              unit, to_planes);
    }
}

/* Transposes, if one side is made of dense pixels of a few channels. Pitches are in items. */
ALWAYS_INLINE bool transpose_few(void *to, int64_t to_pitch, const void *from, int64_t from_pitch,
                                 int64_t rows, int64_t columns, size_t unit) {
    if (columns == from_pitch && columns > 1 && columns <= FEW_CHANNELS) {
        weave_few((char *)from, to, to_pitch * (int64_t)unit, rows, columns, unit, true);
        return true;
    }
    if (rows == to_pitch && rows > 1 && rows <= FEW_CHANNELS) {
        weave_few(to, (char *)from, from_pitch * (int64_t)unit, columns, rows, unit, false);
        return true;
    }
    return false;
}

static void transpose32(void *to, int64_t to_pitch, const void *from, int64_t from_pitch,
                        int64_t rows, int64_t columns) {
    if (transpose_few(to, to_pitch, from, from_pitch, rows, columns, sizeof(float))) {
        return;
    }
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            float *tile_to = (float *)to + c * to_pitch + r;
            const float *tile_from = (const float *)from + r * from_pitch + c;
            if (r + LANES <= rows && c + LANES <= columns) {
                transpose_tile(tile_to, to_pitch, tile_from, from_pitch, LANES, LANES);
            } else if (r + LANES <= rows) {
                transpose_tile(tile_to, to_pitch, tile_from, from_pitch, LANES, columns - c);
            } else {
                transpose_tile(tile_to, to_pitch, tile_from, from_pitch, min_i64(LANES, rows - r),
                               min_i64(LANES, columns - c));
            }
        }
    }
}

ALWAYS_INLINE void transpose_wide_tile(double *to, int64_t to_pitch, const double *from,
                                       int64_t from_pitch, int64_t rows, int64_t columns) {
    vd tile[DOUBLES];
    UNROLL for (int r = 0; r < DOUBLES; r++) {
        tile[r] = r < rows ? vd_load_n(from + r * from_pitch, columns) : vd_splat(0);
    }
    vd_transpose(tile);
    UNROLL for (int c = 0; c < DOUBLES; c++) {
        if (c < columns) {
            vd_store_n(to + c * to_pitch, tile[c], rows);
        }
    }
}

static void transpose64(void *to, int64_t to_pitch, const void *from, int64_t from_pitch,
                        int64_t rows, int64_t columns) {
    for (int64_t c = 0; c < columns; c += DOUBLES) {
        for (int64_t r = 0; r < rows; r += DOUBLES) {
            double *tile_to = (double *)to + c * to_pitch + r;
            const double *tile_from = (const double *)from + r * from_pitch + c;
            if (r + DOUBLES <= rows && c + DOUBLES <= columns) {
                transpose_wide_tile(tile_to, to_pitch, tile_from, from_pitch, DOUBLES, DOUBLES);
            } else if (r + DOUBLES <= rows) {
                transpose_wide_tile(tile_to, to_pitch, tile_from, from_pitch, DOUBLES, columns - c);
            } else {
                transpose_wide_tile(tile_to, to_pitch, tile_from, from_pitch,
                                    min_i64(DOUBLES, rows - r), min_i64(DOUBLES, columns - c));
            }
        }
    }
}

/* ---- Transposing items of 1 and 2 bytes, in tiles of 16-byte vectors ---- */

enum { SHORT_VECTOR = 16 };
typedef uint8_t v8 __attribute__((vector_size(SHORT_VECTOR)));
typedef uint16_t v16 __attribute__((vector_size(SHORT_VECTOR)));

/* Alternates the items of two vectors. */
ALWAYS_INLINE void zip(v8 a, v8 b, v8 zipped[2], size_t unit) {
    if (unit == 1) {
        zipped[0] =
            __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        zipped[1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                            30, 15, 31);
    } else {
        zipped[0] = (v8)__builtin_shufflevector((v16)a, (v16)b, 0, 8, 1, 9, 2, 10, 3, 11);
        zipped[1] = (v8)__builtin_shufflevector((v16)a, (v16)b, 4, 12, 5, 13, 6, 14, 7, 15);
    }
}

/* Zipping the two halves of a tile of side 2^k, k times over, transposes it. */
ALWAYS_INLINE void transpose_short_tile(char *to, int64_t to_pitch, const char *from,
                                        int64_t from_pitch, size_t unit) {
    const int64_t side = SHORT_VECTOR / (int64_t)unit;
    const int rounds = __builtin_ctzll(SHORT_VECTOR / unit);
    v8 tiles[2][SHORT_VECTOR];
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++) {
        memcpy(&tiles[0][i], from + i * from_pitch, SHORT_VECTOR);
    }
#pragma GCC unroll 4
    for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < side / 2; i++) {
            zip(tiles[round % 2][i], tiles[round % 2][i + side / 2], &tiles[1 - round % 2][2 * i],
                unit);
        }
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++) {
        memcpy(to + i * to_pitch, &tiles[rounds % 2][i], SHORT_VECTOR);
    }
}

/* Both sides must be at least a tile long; the last tiles overlap their neighbours. */
ALWAYS_INLINE void transpose_short(char *to, const char *from, copy_block b, size_t unit) {
    const int64_t size = (int64_t)unit;
    const int64_t side = SHORT_VECTOR / size;
    const int64_t line = CACHE_LINE / size;
    /* A line's worth of tiles each way, so that no line is fetched twice. */
    for (int64_t band = 0; band < b.rows; band += line) {
        for (int64_t column = 0; column < b.columns; column += side) {
            int64_t c = min_i64(column, b.columns - side);
            for (int64_t row = band; row < min_i64(band + line, b.rows); row += side) {
                int64_t r = min_i64(row, b.rows - side);
                transpose_short_tile(to + r * b.to[0] + c * size, b.to[0],
                                     from + c * b.from[1] + r * size, b.from[1], unit);
            }
        }
    }
}

/* False if there is no kernel for this block. */
static bool transpose_block(char *to, const char *from, const copy_block *b) {
    if (b->unit == 4) {
        transpose32(to, b->to[0] / 4, from, b->from[1] / 4, b->columns, b->rows);
        return true;
    }
    if (b->unit == 1 && transpose_few(to, b->to[0], from, b->from[1], b->columns, b->rows, 1)) {
        return true;
    }
    if (b->unit == 2 &&
        transpose_few(to, b->to[0] / 2, from, b->from[1] / 2, b->columns, b->rows, 2)) {
        return true;
    }
    if (b->unit == 8) {
        if (!transpose_few(to, b->to[0] / 8, from, b->from[1] / 8, b->columns, b->rows, 8)) {
            transpose64(to, b->to[0] / 8, from, b->from[1] / 8, b->columns, b->rows);
        }
        return true;
    }
    bool fills_tile = min_i64(b->rows, b->columns) * (int64_t)b->unit >= SHORT_VECTOR;
    if (fills_tile && b->unit == 1) {
        transpose_short(to, from, *b, 1);
    } else if (fills_tile && b->unit == 2) {
        transpose_short(to, from, *b, 2);
    } else {
        return false;
    }
    return true;
}

/* ---- Any block ---- */

enum { LONG_ITEM = 1024, SHORT_ROW = 8, TRANSPOSED_COLUMNS = 16 };

/* An item of `piece` bytes or more, in moves of that size; the last may overlap. Unless `several`,
 * it is at most two of them. */
ALWAYS_INLINE void move_item(char *to, const char *from, size_t unit, size_t piece, bool several) {
    memcpy(to, from, piece);
    for (size_t done = piece; several && done + piece < unit; done += piece) {
        memcpy(to + done, from + done, piece);
    }
    if (unit != piece) {
        memcpy(to + unit - piece, from + unit - piece, piece);
    }
}

ALWAYS_INLINE void move_items(char *to, const char *from, copy_block b, size_t unit, size_t piece,
                              bool several) {
    for (int64_t r = 0; r < b.rows; r++) {
        int64_t c = 0;
        for (; unit == piece && unit <= 8 && c + 4 <= b.columns; c += 4) {
            UNROLL for (int64_t i = c; i < c + 4; i++) {
                memcpy(to + r * b.to[0] + i * b.to[1], from + r * b.from[0] + i * b.from[1], unit);
            }
        }
        for (; c < b.columns; c++) {
            move_item(to + r * b.to[0] + c * b.to[1], from + r * b.from[0] + c * b.from[1], unit,
                      piece, several);
        }
    }
}

static void move_block(char *to, const char *from, const copy_block *b) {
    size_t unit = b->unit;
    if (unit == 4) {
        move_items(to, from, *b, 4, 4, false);
    } else if (unit == 8) {
        move_items(to, from, *b, 8, 8, false);
    } else if (unit > LONG_ITEM) {
        move_items(to, from, *b, unit, unit, false);
    } else if (unit >= CACHE_LINE) {
        move_items(to, from, *b, unit, CACHE_LINE, true);
    } else if (unit >= 16) {
        move_items(to, from, *b, unit, 16, true);
    } else if (unit > 4) {
        move_items(to, from, *b, unit, 4, true);
    } else if (unit > 1) {
        move_items(to, from, *b, unit, 2, false);
    } else {
        move_items(to, from, *b, 1, 1, false);
    }
}

/* Each row repeats one item, whose size divides 8. */
static void fill_block(char *to, const char *from, const copy_block *given) {
    const copy_block b = *given;
    size_t size = (size_t)b.columns * b.unit;
    for (int64_t r = 0; r < b.rows; r++, to += b.to[0]) {
        vf pattern = typed_splat((int64_t)b.unit, from + r * b.from[0]);
        for (size_t done = 0; done + sizeof pattern < size; done += sizeof pattern) {
            vf_store(to + done, pattern);
        }
        vf_store(to + size - sizeof pattern, pattern);
    }
}

/* Fills dense memory with copies of its first `unit` bytes, more of them each time. */
static void repeat_start(char *to, size_t unit, size_t size) {
    enum { CACHED = 4096 };
    for (size_t done = unit, piece = unit; done < size; done += piece) {
        piece = done <= CACHED ? done : piece;
        memcpy(to + done, to, piece < size - done ? piece : size - done);
    }
}

/* Each row takes every second word. */
static void gather_words(char *to, const char *from, copy_block b) {
    for (int64_t r = 0; r < b.rows; r++, to += b.to[0], from += b.from[0]) {
        for (int64_t c = 0; c < b.columns; c += LANES) {
            int64_t at = min_i64(c, b.columns - LANES);
            vf_store((float *)to + at, vf_load_strided((const float *)from + at * 2, 2, LANES));
        }
    }
}

/* Dense pairs of words, whose two are exchanged, or are one word twice. False for any other block.
 */
static bool shuffle_pairs(float *to, const float *from, const copy_block *b) {
    bool exchanges = b->from[0] == 8 && b->from[1] == -4,
         repeats = b->from[0] == 4 && b->from[1] == 0;
    if (b->unit != 4 || b->columns != 2 || b->to[0] != 8 || b->to[1] != 4 ||
        !(exchanges || repeats)) {
        return false;
    }
    if (repeats) {
        return transpose_few(to, 2, from, 0, 2, b->rows, sizeof(float));
    }
    for (int64_t i = 0; i < 2 * b->rows; i += LANES) {
        int64_t n = min_i64(LANES, 2 * b->rows - i);
        vf_store_n(to + i, vf_exchange(vf_load_n(from + i - 1, n), 1), n);
    }
    return true;
}

static void block(void *to, const void *from, const copy_block *given) {
    copy_block b = *given;
    int64_t unit = (int64_t)b.unit;
    bool dense_rows = b.to[1] == unit;
    bool transposes = dense_rows && b.from[0] == unit && b.from[1] != 0;
    if (dense_rows && b.from[1] == 0 && b.rows == 1 && 8 % unit != 0) {
        b = (copy_block){.unit = b.unit, .rows = b.columns, .columns = 1, .to = {unit}};
    } else if (dense_rows && b.from[1] == unit) {
        b.unit *= (size_t)b.columns;
        b.columns = 1;
    } else if (dense_rows && b.from[1] == 0 && 8 % unit == 0 &&
               b.columns * unit >= (int64_t)sizeof(vf)) {
        fill_block(to, from, &b);
        return;
    } else if (transposes && (b.to[0] | b.from[1]) % unit == 0 && transpose_block(to, from, &b)) {
        return;
    } else if (dense_rows && unit == 4 && b.columns >= LANES && b.from[1] == 8) {
        gather_words(to, from, b);
        return;
    } else if (shuffle_pairs(to, from, &b)) {
        return;
    }
    if (b.columns == 1 && b.from[0] == 0 && b.to[0] == (int64_t)b.unit) {
        repeat_start(memcpy(to, from, b.unit), b.unit, (size_t)b.rows * b.unit);
        return;
    }
    if (b.columns < SHORT_ROW && b.rows > b.columns && (b.columns == 1 || unit < CACHE_LINE)) {
        b = (copy_block){.unit = b.unit,
                         .rows = b.columns,
                         .columns = b.rows,
                         .to = {b.to[1], b.to[0]},
                         .from = {b.from[1], b.from[0]}};
        transposes = false;
    }
    /* A few columns at a time, so that the lines that they read stay in the cache. */
    int64_t columns = b.columns;
    int64_t width = transposes && b.rows >= SHORT_ROW ? TRANSPOSED_COLUMNS : columns;
    for (int64_t c = 0; c < columns; c += width) {
        b.columns = min_i64(width, columns - c);
        move_block((char *)to + c * b.to[1], (const char *)from + c * b.from[1], &b);
    }
}

const copy_kernels ISA_NAME(copy_kernels) = {.block = block, .transpose32 = transpose32};
