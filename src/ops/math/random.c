#include "ops/math/random.h"
#include "base/os/clock.h"

static status random_infer(inference *c) {
    dtype type = c->out[0].type = ((const random_attrs *)c->attrs)->type;
    if (type != SPRAT_F32 && type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "random numbers are float32 or float64");
    }
    fact_copy_shape(&c->out[0], c->in[0]);
    return SPRAT_OK;
}

/* SplitMix64. Its state is a counter, so any thread can start anywhere in the series. */
static const uint64_t counter_step = 0x9E3779B97F4A7C15U;

static inline uint64_t scramble(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

typedef struct random_job {
    dtype type;
    void *numbers;
    uint64_t counter;
} random_job;

static void generate(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const random_job job = *(const random_job *)context;
    uint64_t counter = job.counter + (uint64_t)begin * counter_step;
    for (int64_t i = begin; i < end; i++) {
        counter += counter_step;
        if (job.type == SPRAT_F32) {
            ((float *)job.numbers)[i] = (float)(int32_t)(scramble(counter) >> 40) * 0x1p-24F;
        } else {
            ((double *)job.numbers)[i] = (double)(int64_t)(scramble(counter) >> 11) * 0x1p-53;
        }
    }
}

static status find_counter(const step *s, const run_context *c, uint64_t **counter) {
    const random_attrs *attrs = s->attrs;
    buffer *kept = NULL;
    TRY(c->buffers(c, 1, &kept));
    if (!kept->data) {
        TRY(buffer_reserve(kept, sizeof(uint64_t), 0));
        /* The address sets apart the nodes and states that start at one instant. */
        uint64_t seed = attrs->seeded
                            ? (uint64_t)attrs->seed
                            : scramble((uintptr_t)kept) ^ (uint64_t)(clock_seconds() * 1e9);
        *(uint64_t *)kept->data = scramble(seed);
    }
    *counter = kept->data;
    return SPRAT_OK;
}

static status random_run(const step *s, const run_context *c) {
    const view *like = &s->in[0];
    uint64_t *counter = NULL;
    TRY(find_counter(s, c, &counter));
    random_job job = {.type = s->out[0].type, .numbers = NULL, .counter = *counter};
    TRY(step_output(s, c, 0, like->rank, like->shape, &job.numbers));
    pool_ranges(c->pool, view_count(like), 8, generate, &job);
    *counter += (uint64_t)view_count(like) * counter_step;
    return SPRAT_OK;
}

const op op_random = {
    .name = "random",
    .flags = OP_IMPURE | OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(random_attrs),
    .fields =
        (const field[]){
            DTYPE_FIELD(random_attrs, type),
            FIELD(random_attrs, seeded),
            FIELD(random_attrs, seed),
            {0},
        },
    .infer = random_infer,
    .arrange = arrange_any,
    .run = random_run,
};
