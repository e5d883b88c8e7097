/* From f32 weights to codes. */
#include <math.h>

#include "base/watch.h"
#include "kernels/copy.h"
#include "kernels/rotation.h"
#include "kernels/survey.h"
#include "ops/math/matmul.h"
#include "passes/rounding/rounding.h"

enum {
    GROUP = 16, /* outputs that are read together, since they may lie side by side */
    BLOCK = 32, /* weights that share a scale, at 4 bits */
};

static int64_t depth_of(const weight_layer *l) {
    return l->inputs * l->taps;
}

/* Copies the weights of a group of outputs as [outputs, taps, inputs]. */
static int64_t read_group(const weight_layer *l, int64_t group, float *to) {
    int64_t first = group * GROUP, count = min_i64(GROUP, l->outputs - first);
    int64_t from[] = {l->by_inputs ? 1 : depth_of(l), 1, l->by_inputs ? l->outputs : l->taps};
    copy_strided(sizeof(float), 3, (int64_t[]){count, l->taps, l->inputs}, to,
                 (int64_t[]){depth_of(l), l->inputs, 1},
                 (const float *)l->weights->data + first * from[0], from, NULL);
    return count;
}

/* ---- The rotation ---- */

status weigh_inputs(const weight_layer *l, float *importance) {
    int64_t depth = depth_of(l);
    float *shares = mem_calloc((size_t)((1 + GROUP) * depth), sizeof(float));
    if (!shares) {
        return fail_memory();
    }
    for (int64_t group = 0; group * GROUP < l->outputs; group++) {
        int64_t count = read_group(l, group, shares + depth);
        for (int64_t i = 1; i <= count; i++) {
            KERNELS(survey_kernels)->add_shares(shares, shares + i * depth, depth);
        }
    }
    for (int64_t k = 0; k < l->inputs; k++) {
        double share = 0;
        for (int64_t tap = 0; tap < l->taps; tap++) {
            share += shares[tap * l->inputs + k];
        }
        importance[k] = (float)sqrt(share * (double)l->inputs / (double)l->outputs);
    }
    mem_free(shares);
    return SPRAT_OK;
}

/* Without random signs, the transform would gather inputs that are all alike into one. */
static float random_sign(int64_t input) {
    uint64_t bits = (uint64_t)(input + 1) * 0x9E3779B97F4A7C15U;
    return ((bits ^ bits >> 32) * 0xD6E8FEB86659FD93U) >> 63 ? -1.0F : 1.0F;
}

/* An input with small weights tends to be loud, so the two meet half way. `inverses` are the
 * factors of the weights. */
static status choose_factors(const weight_layer *l, int bits, float *factors, float *inverses) {
    TRY(weigh_inputs(l, factors));
    for (int64_t k = 0; k < l->inputs; k++) {
        float size = bits == 16 ? 1.0F : (float)rotation_size_at(l->inputs, k);
        factors[k] = random_sign(k) * sqrtf(fmaxf(factors[k], 1e-12F) / size);
        inverses[k] = 1 / (factors[k] * size);
    }
    return SPRAT_OK;
}

/* ---- One output ---- */

typedef struct rounding_job {
    const weight_layer *layer;
    const rounded_weights *result;
    rotation rotation; /* without factors if there is none */
    float *scratch;
    int64_t worker_floats;
} rounding_job;

/* Fast algorithms step aside where weights are zero, so rounding must not add zeros. */
static int16_t keep_nonzero(float code, float weight) {
    return (int16_t)(code == 0 && weight != 0 ? copysignf(1, weight) : code);
}

/* `weights` is [taps, inputs], and `row` is room for that with the rotation's slack. */
static void round_output(const rounding_job *j, int64_t output, float *weights, float *row) {
    const weight_layer *l = j->layer;
    const rotation_kernels *kernels = KERNELS(rotation_kernels);
    const float *factors = j->rotation.factors;
    int64_t inputs = l->inputs, taps = l->taps;
    int bits = j->result->bits;
    for (int64_t tap = 0; factors && tap < taps; tap++) {
        if (bits < 16) {
            kernels->rotate(row + tap * inputs, weights + tap * inputs, &j->rotation);
        }
        for (int64_t k = 0; bits == 16 && k < inputs; k++) {
            row[tap * inputs + k] = weights[tap * inputs + k] * factors[k];
        }
    }
    row = factors ? row : weights;
    ((float *)j->result->scales->data)[output] =
        kernels->round_numbers(row, inputs * taps, (float)((1 << (bits - 1)) - 1));
    for (int64_t tap = 0; tap < taps; tap++, row += inputs, weights += inputs) {
        int64_t first = output * inputs * taps + tap;
        int16_t *halves = (int16_t *)j->result->codes->data + (bits == 16 ? first : 0);
        int8_t *bytes = (int8_t *)j->result->codes->data + first;
        for (int64_t k = 0; bits == 16 && k < inputs; k++) {
            halves[k * taps] =
                factors ? keep_nonzero(row[k], weights[k] * factors[k]) : (int16_t)row[k];
        }
        for (int64_t k = 0; bits != 16 && k < inputs; k++) {
            bytes[k * taps] = (int8_t)row[k];
        }
    }
}

static int nibble_of(float steps) {
    return (int)clamp_i64((int64_t)(steps + 24.5F) - 24, -8, 7);
}

/* The largest weight gets the code -8, or one near that if the block's error is then smaller. Gives
 * the scale that fits the codes best. */
static float round_block(const float *weights, uint8_t *bytes) {
    float peak = 0, best_factor = 0, best_fit = 0, scale = 0;
    for (int k = 0; k < BLOCK; k++) {
        peak = fabsf(weights[k]) > fabsf(peak) ? weights[k] : peak;
    }
    for (int trial = -2; trial <= 2 && fabsf(peak) > 1e-30F; trial++) {
        float factor = (-8 + 0.4F * (float)trial) / peak, product = 0, energy = 0;
        for (int k = 0; k < BLOCK; k++) {
            float steps = weights[k] * factor, code = (float)nibble_of(steps);
            product += code * weights[k] / peak;
            energy += code * code;
        }
        if (product * product / energy > best_fit) {
            best_fit = product * product / energy;
            best_factor = factor;
            scale = product / energy * peak;
        }
    }
    for (int k = 0; k < BLOCK; k += 2) {
        bytes[k / 2] = (uint8_t)((nibble_of(weights[k] * best_factor) + 8) |
                                 (nibble_of(weights[k + 1] * best_factor) + 8) << 4);
    }
    return scale;
}

static void round_groups(void *context, int64_t begin, int64_t end, int worker) {
    const rounding_job *j = context;
    int64_t depth = depth_of(j->layer), blocks = j->result->bits == 4 ? depth / BLOCK : 0;
    float *rows = j->scratch + worker * j->worker_floats, *scales = j->result->scales->data;
    for (int64_t group = begin; group < end; group++) {
        int64_t count = read_group(j->layer, group, rows), first = group * GROUP;
        for (int64_t i = 0; blocks == 0 && i < count; i++) {
            round_output(j, first + i, rows + i * depth, rows + GROUP * depth);
        }
        for (int64_t i = 0, block = first * blocks; i < count * blocks; i++, block++) {
            scales[block] = round_block(rows + i * BLOCK,
                                        (uint8_t *)j->result->codes->data + block * BLOCK / 2);
        }
    }
}

/* ---- A layer ---- */

bool layer_takes_bits(const weight_layer *l, int bits) {
    enum { MOST_DEPTH = 1 << 16 }; /* so that no sum of bytes overflows */
    if (bits == 16 || l->kind == LAYER_TABLE) {
        return bits == 16 || bits == 8;
    }
    if (bits == 4) {
        const matmul_attrs *product = l->node->attrs;
        return l->kind == LAYER_PRODUCT && l->inputs % BLOCK == 0 && !product->transpose_a &&
               !product->transpose_result;
    }
    return l->inputs % ROTATION_UNIT == 0 && depth_of(l) <= MOST_DEPTH && !l->in_groups &&
           (bits == 8 || l->taps == 1);
}

static status create_tensors(const weight_layer *l, rounded_weights *r) {
    if (r->bits == 4) {
        int64_t shape[] = {l->outputs, l->inputs / BLOCK, BLOCK / 2};
        TRY(tensor_create(SPRAT_U8, 3, shape, &r->codes));
        return tensor_create(SPRAT_F32, 2, shape, &r->scales);
    }
    const int64_t *shape = l->by_inputs ? (int64_t[]){l->outputs, l->inputs} : l->weights->shape;
    TRY(tensor_create(r->bits == 16 ? SPRAT_I16 : SPRAT_I8, l->weights->rank, shape, &r->codes));
    TRY(tensor_create(SPRAT_F32, 1, &l->outputs, &r->scales));
    return l->kind == LAYER_TABLE ? SPRAT_OK : tensor_create(SPRAT_F32, 1, &l->inputs, &r->factors);
}

status round_weights(const weight_layer *l, int bits, thread_pool *pool, rounded_weights *result) {
    *result = (rounded_weights){.bits = bits};
    TRY(create_tensors(l, result));
    rounding_job j = {
        .layer = l, .result = result, .worker_floats = (GROUP + 1) * depth_of(l) + ROTATION_SLACK};
    float *inverses =
        mem_alloc((size_t)(l->inputs + pool_threads(pool) * j.worker_floats) * sizeof(float));
    if (!inverses) {
        return fail_memory();
    }
    j.scratch = inverses + l->inputs;
    status made = SPRAT_OK;
    if (result->factors) {
        made = choose_factors(l, bits, result->factors->data, inverses);
        j.rotation = (rotation){.factors = inverses, .channels = l->inputs};
    }
    if (made == SPRAT_OK) {
        pool_long_ranges(pool, ceil_div(l->outputs, GROUP), (int64_t)8 * GROUP * depth_of(l),
                         round_groups, &j);
        made = watch_status();
    }
    mem_free(inverses);
    return made;
}

void rounded_weights_release(rounded_weights *rounded) {
    tensor_release(rounded->codes);
    tensor_release(rounded->scales);
    tensor_release(rounded->factors);
    *rounded = (rounded_weights){0};
}
