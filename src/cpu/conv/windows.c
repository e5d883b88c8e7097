#include "cpu/conv/windows.h"

#include <string.h>

#include "kernels/copy.h"

enum {
    BLOCK_BYTES =
        192 << 10,   /* of inputs and outputs, so that they stay in the second-level cache */
    LEAST_ROWS = 96, /* enough to hide the reading of the weights */
};

/* A box of pixels: [images, spatial axes...]. */
typedef struct box {
    int rank;
    int64_t first[MAX_RANK], count[MAX_RANK];
} box;

static int64_t box_count(const box *b) {
    int64_t count = 1;
    for (int i = 0; i < b->rank; i++) {
        count *= b->count[i];
    }
    return count;
}

static box output_box(const conv_layer *l, window_block block) {
    box b = {.rank = l->window.rank + 1,
             .first = {block.images.begin, block.band.begin},
             .count = {block.images.end - block.images.begin, block.band.end - block.band.begin}};
    for (int i = 2; i < b.rank; i++) {
        b.count[i] = l->window.axes[i - 1].output;
    }
    return b;
}

/* All that the windows of some outputs cover, padding included. */
static box input_box(const conv_layer *l, const box *outputs) {
    box b = *outputs;
    for (int i = 1; i < b.rank; i++) {
        const window_axis *a = &l->window.axes[i - 1];
        b.first[i] = window_input_at(a, outputs->first[i], 0);
        b.count[i] = (outputs->count[i] - 1) * a->stride + (a->size - 1) * a->dilation + 1;
    }
    return b;
}

/* Each pixel is in several windows, so it is rounded once, as it is staged. */
static bool stages_codes(const conv_layer *l) {
    return conv_is_rotated(l) && window_tap_count(&l->window) > 1;
}

/* The elements of a staged pixel. */
static int64_t staged_pixel_size(const conv_layer *l) {
    return stages_codes(l) ? rounded_row_words(l->inputs) : l->groups * l->inputs;
}

static bool needs_staging(const conv_layer *l, const box *inputs) {
    for (int i = 1; i < inputs->rank; i++) {
        if (inputs->first[i] < 0 ||
            inputs->first[i] + inputs->count[i] > l->window.axes[i - 1].input) {
            return true;
        }
    }
    /* With few channels, a run is long enough for the tiles only if it spans adjacent pixels. */
    return conv_changes_input(l) || stages_codes(l) || l->x_strides[1] != 1 ||
           (l->x_pitch == 0 && l->inputs < 8);
}

static box whole_input_box(const conv_layer *l) {
    box outputs =
        output_box(l, (window_block){.images = {0, 1}, .band = {0, l->window.axes[0].output}});
    return input_box(l, &outputs);
}

double windows_padded_pixels(const conv_layer *l) {
    box inputs = whole_input_box(l);
    double padded = 1;
    for (int i = 1; i < inputs.rank; i++) {
        padded *= (double)inputs.count[i];
    }
    return padded;
}

bool windows_need_staging(const conv_layer *l) {
    box inputs = whole_input_box(l);
    return needs_staging(l, &inputs);
}

/* The offset in x of the part of a box that is not padding, and the strides of its axes and its
 * channels. */
static int64_t locate_box(const conv_layer *l, const box *b, int64_t *strides) {
    int64_t start = 0;
    for (int i = 0; i < b->rank; i++) {
        strides[i] = l->x_strides[i > 0 ? i + 1 : 0];
        start +=
            clamp_i64(b->first[i], 0, i > 0 ? l->window.axes[i - 1].input : l->batch) * strides[i];
    }
    strides[b->rank] = l->x_strides[1];
    return start;
}

/* The left operand, but for its data, on pixels with the given strides. */
static gemm_a list_windows(const conv_layer *l, const box *outputs, const int64_t *strides,
                           int64_t *rows, int64_t *segments) {
    int rank = l->window.rank;
    int64_t row_steps[MAX_RANK] = {strides[0]}, sizes[MAX_SPATIAL] = {0};
    int64_t tap_steps[MAX_SPATIAL] = {0};
    for (int i = 0; i < rank; i++) {
        const window_axis *a = &l->window.axes[i];
        row_steps[i + 1] = outputs->count[i + 1] > 1 ? a->stride * strides[i + 1] : 0;
        sizes[i] = a->size;
        tap_steps[i] = a->size > 1 ? a->dilation * strides[i + 1] : 0;
    }
    bool taps_adjoin = tap_steps[rank - 1] == l->inputs && l->groups == 1 && !stages_codes(l);
    gemm_a a = {.segments = grid_offsets(rank - taps_adjoin, sizes, tap_steps, segments),
                .segment_offsets = segments,
                .padding = l->padding,
                .rounded = stages_codes(l)};
    if (box_count(outputs) == outputs->count[rank]) {
        a.pitch = row_steps[rank];
    } else {
        grid_offsets(rank + 1, outputs->count, row_steps, rows);
        a.row_offsets = rows;
    }
    return a;
}

/* ---- Blocks ---- */

static window_block largest_block(const conv_layer *l, const window_blocks *blocks) {
    if (l->most_rows > 0) {
        return (window_block){.images = {0, 1}, .band = {0, l->most_rows}};
    }
    return windows_block_at(l, blocks, 0);
}

int64_t windows_plan(const conv_layer *l, int64_t parts, window_blocks *blocks) {
    int64_t pixels = window_output_count(&l->window);
    int64_t inputs = l->inputs * window_input_count(&l->window) / pixels;
    int64_t bytes = l->groups * (l->outputs * (int64_t)dtype_size(l->y_type) +
                                 inputs * (int64_t)dtype_size(l->type));
    int64_t rows = max_i64(BLOCK_BYTES / bytes, LEAST_ROWS);
    int64_t count = round_up(max_i64(l->batch * pixels / rows, 1), parts);
    blocks->image_parts = min_i64(count, l->batch);
    blocks->bands = min_i64(ceil_div(count, l->batch), l->window.axes[0].output);
    return windows_pixels(l, largest_block(l, blocks));
}

void windows_plan_scratch(conv_layer *l, size_t own_bytes, window_blocks *blocks) {
    box outputs = output_box(l, largest_block(l, blocks)), inputs = input_box(l, &outputs);
    int64_t staged = windows_need_staging(l) ? box_count(&inputs) * staged_pixel_size(l) : 0;
    blocks->rows_at = own_bytes;
    blocks->segments_at = blocks->rows_at + (size_t)box_count(&outputs) * sizeof(int64_t);
    blocks->staged_at =
        whole_lines(blocks->segments_at + (size_t)window_tap_count(&l->window) * sizeof(int64_t));
    l->worker_bytes =
        blocks->staged_at + whole_lines((size_t)(staged + l->padding) * dtype_size(l->type));
}

window_block windows_block_at(const conv_layer *l, const window_blocks *blocks, int64_t index) {
    return (window_block){
        .images = share_of(l->batch, blocks->image_parts, index / blocks->bands),
        .band = share_of(l->window.axes[0].output, blocks->bands, index % blocks->bands)};
}

int64_t windows_first_pixel(const conv_layer *l, window_block block) {
    int64_t height = l->window.axes[0].output;
    return (block.images.begin * height + block.band.begin) *
           (window_output_count(&l->window) / height);
}

int64_t windows_pixels(const conv_layer *l, window_block block) {
    box outputs = output_box(l, block);
    return box_count(&outputs);
}

/* ---- Staging ---- */

/* Fills all of a dense box but the part `inside` with a byte. The strides count bytes. */
static void fill_margins(char *to, int byte, int rank, const int64_t *counts,
                         const int64_t *strides, const interval *inside) {
    memset(to, byte, (size_t)(inside->begin * strides[0]));
    memset(to + inside->end * strides[0], byte, (size_t)((counts[0] - inside->end) * strides[0]));
    for (int64_t i = inside->begin; rank > 1 && i < inside->end; i++) {
        fill_margins(to + i * strides[0], byte, rank - 1, counts + 1, strides + 1, inside + 1);
    }
}

static void round_pixels(const conv_job *job, int rank, const int64_t *shape, float *to,
                         const int64_t *to_strides, const float *from, const int64_t *from_strides,
                         float *room) {
    if (rank == 1) {
        KERNELS(rotation_kernels)
            ->round_rows(to, from, *from_strides, *shape, &job->rotation, room);
    }
    for (int64_t i = 0; rank > 1 && i < *shape; i++) {
        round_pixels(job, rank - 1, shape + 1, to + i * *to_strides, to_strides + 1,
                     from + i * *from_strides, from_strides + 1, room);
    }
}

/* Copies a box of x, whose strides are `strides`, and sets those to the copy's. It borrows the
 * product's scratch, which has room for a row. */
static void stage(const conv_job *job, const box *b, int64_t x_at, char *staged, int64_t *strides,
                  char *scratch) {
    const conv_layer *l = job->layer;
    int64_t shape[MAX_RANK], to[MAX_RANK] = {0}, bytes[MAX_RANK] = {0}, staged_at = 0;
    int64_t unit = (int64_t)dtype_size(l->type);
    interval inside[MAX_RANK] = {0};
    bool empty = false;
    shape[b->rank] = staged_pixel_size(l);
    to[b->rank] = 1;
    for (int i = b->rank - 1; i >= 0; i--) {
        int64_t size = i == 0 ? l->batch : l->window.axes[i - 1].input;
        inside[i].begin = clamp_i64(-b->first[i], 0, b->count[i]);
        inside[i].end = clamp_i64(size - b->first[i], inside[i].begin, b->count[i]);
        shape[i] = inside[i].end - inside[i].begin;
        to[i] = i == b->rank - 1 ? shape[b->rank] : to[i + 1] * b->count[i + 1];
        bytes[i] = to[i] * unit;
        staged_at += inside[i].begin * bytes[i];
        empty |= shape[i] == 0;
    }
    /* Integers are padded with their zero point, which is 0 for floats. */
    fill_margins(staged, job->zeros.a ^ job->zeros.flip, b->rank, b->count, bytes, inside);
    if (!empty && stages_codes(l)) {
        round_pixels(job, b->rank, shape, (float *)(staged + staged_at), to,
                     (const float *)job->x + x_at, strides, (float *)scratch);
    } else if (!empty) {
        copy_strided((size_t)unit, b->rank + 1, shape, staged + staged_at, to,
                     (const char *)job->x + x_at * unit, strides, NULL);
    }
    memset(staged + b->count[0] * bytes[0], 0, (size_t)l->padding); /* of the last segment */
    conv_activate_input(l, (float *)staged, b->count[0] * to[0]);
    if (l->type == SPRAT_I8) { /* kernels take unsigned bytes */
        KERNELS(quantize_kernels)->flip((uint8_t *)staged, (uint8_t *)staged, b->count[0] * to[0]);
    }
    memcpy(strides, to, (size_t)b->rank * sizeof *to);
}

gemm_a windows_of(const conv_job *job, const window_blocks *blocks, window_block block,
                  char *scratch) {
    const conv_layer *l = job->layer;
    box outputs = output_box(l, block), inputs = input_box(l, &outputs);
    int64_t strides[MAX_RANK], start = locate_box(l, &inputs, strides);
    char *staged = needs_staging(l, &inputs) ? scratch + blocks->staged_at : NULL;
    if (staged) {
        stage(job, &inputs, start, staged, strides, scratch);
    }
    gemm_a a = list_windows(l, &outputs, strides, (int64_t *)(scratch + blocks->rows_at),
                            (int64_t *)(scratch + blocks->segments_at));
    a.data = staged ? staged : (const char *)job->x + start * (int64_t)dtype_size(l->type);
    return a;
}

gemm_a windows_of_all(const conv_layer *l, int64_t *lists, int64_t *start) {
    window_block all = {.images = {0, l->batch}, .band = {0, l->window.axes[0].output}};
    box outputs = output_box(l, all), inputs = input_box(l, &outputs);
    int64_t strides[MAX_RANK];
    *start = locate_box(l, &inputs, strides);
    return list_windows(l, &outputs, strides, lists, lists + box_count(&outputs));
}
