/* 8-bit groups of one input and one output, with a vector across the groups. */
#include "kernels/conv/depthwise_int8.h"

#include <string.h>

#include "cpu/conv/windows.h"

bool conv_suits_depthwise_int8(const conv_layer *l) {
    return dtype_is_int8(l->type) && l->groups > 1 && l->inputs == 1 && l->outputs == 1;
}

static int64_t weight_pitch(const conv_layer *l) {
    return round_up(l->groups, DEPTHWISE_INT8_CHANNELS);
}

static status plan(conv_layer *l, arena *memory) {
    window_blocks *blocks = l->plan = arena_new(memory, window_blocks, 1);
    if (!blocks) {
        return fail_memory();
    }
    int64_t work = l->batch * window_output_count(&l->window) * l->groups;
    windows_plan(l, work > 1 << 15 ? l->threads : 1, blocks);
    windows_plan_scratch(l, 0, blocks);
    l->packed_bytes =
        (size_t)((window_tap_count(&l->window) + 1) * weight_pitch(l)) * sizeof(int32_t);
    return SPRAT_OK;
}

static size_t pack(const conv_layer *l, const void *weights, void *packed) {
    int32_t *rows = memset(packed, 0, l->packed_bytes);
    int32_t *sums = rows + window_tap_count(&l->window) * weight_pitch(l);
    int64_t taps = conv_full_taps(l);
    int flip = l->weight_type == SPRAT_U8 ? 0 : 0x80;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        for (int64_t c = 0; kept >= 0 && c < l->groups; c++) {
            int32_t weight = (((const uint8_t *)weights)[c * taps + tap] ^ flip) - 0x80;
            rows[kept * weight_pitch(l) + c] = weight;
            sums[c] = (int32_t)((uint32_t)sums[c] + (uint32_t)weight);
        }
    }
    return l->packed_bytes;
}

static void run_block(void *context, int64_t index, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    window_block block = windows_block_at(l, l->plan, index);
    int64_t pixel = windows_first_pixel(l, block);
    depthwise_int8_run r = {
        .rows = windows_pixels(l, block),
        .channels = l->groups,
        .a = windows_of(job, l->plan, block, conv_worker_scratch(job, worker)),
        .weights = job->packed,
        .zeros = job->zeros,
        .out = conv_output_at(job, pixel, 0),
        .out_pitch = l->y_pitch,
        .epilogue = gemm_epilogue_at(&job->epilogue, sizeof(float), pixel, 0),
    };
    KERNELS(depthwise_int8_kernels)->run(&r);
}

static void run(const conv_job *job, thread_pool *pool) {
    const window_blocks *blocks = job->layer->plan;
    pool_run(pool, blocks->image_parts * blocks->bands, run_block, (void *)job);
}

const conv_method conv_depthwise_int8 = {
    .name = "depthwise_int8", .plan = plan, .pack = pack, .run = run};
