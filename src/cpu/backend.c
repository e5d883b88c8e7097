#include "cpu/backend.h"

#include "base/text.h"
#include "cpu/fusion/rules.h"
#include "kernels/copy.h"
#include "kernels/matrix/gemm.h"
#include "ops/math/best_similarity.h"
#include "ops/nn/attention.h"
#include "ops/nn/recurrent.h"
#include "ops/quant/integer_product.h"

#define PHASE(...) ((const rewrite *const[]){__VA_ARGS__, NULL})

static bool is_switch(const char *name) {
    return gemm_has_format(name) || same_letters(name, "winograd");
}

/* Each phase runs until nothing matches, so that its nodes are not taken by a later one. */
static status lower(graph *g) {
    TRY(check_isa_setting(is_switch));
    /* Quantised weights are taken as they are. Those that are left are then folded into floats. */
    TRY(graph_rewrite(
        g, PHASE(rounded_product_rewrites, int8_product_rewrites, int8_binary_rewrites)));
    TRY(graph_rewrite(g, PHASE(folding_rewrites, subpixel_rewrites)));
    TRY(graph_rewrite(g, PHASE(pool_rewrites)));
    TRY(graph_rewrite(g, PHASE(epilogue_rewrites, conv_input_rewrites)));
    TRY(skip_unread_rows(g));
    TRY(graph_rewrite(g, PHASE(separable_rewrites)));
    TRY(graph_rewrite(g, PHASE(scaled_conv_rewrites)));
    /* The elementwise work that is left. */
    return graph_rewrite(g, PHASE(residual_norm_rewrites, chain_rewrites));
}

static const implementation *find_implementation(const op *o) {
    static const struct {
        const op *op;
        const implementation *tuned;
    } table[] = {
        {&op_matmul, &cpu_matmul},
        {&op_matmul_integer, &cpu_matmul},
        {&op_block_matmul, &cpu_matmul},
        {&op_conv, &cpu_conv},
        {&op_conv_integer, &cpu_conv},
        {&op_conv_transpose, &cpu_conv},
        {&op_attention, &cpu_attention},
        {&op_recurrent, &cpu_recurrent},
        {&op_best_similarity, &cpu_best_similarity},
    };
    for (size_t i = 0; !o->run && i < COUNT_OF(table); i++) {
        if (table[i].op == o) {
            return table[i].tuned;
        }
    }
    return NULL;
}

static status reserve(buffer *b, size_t bytes) {
    return buffer_reserve(b, bytes, 0);
}

static status prepare_copy(step *s, arena *memory) {
    copy_plan *copy = s->params = arena_new(memory, copy_plan, 1);
    if (!copy) {
        return fail_memory();
    }
    copy_prepare(copy, dtype_size(s->in->type), s->in->rank, s->in->shape, s->out->strides,
                 s->in->strides);
    return SPRAT_OK;
}

static status run_copy(const step *s, const run_context *c) {
    copy_run(s->params, s->out->data, s->in->data, c->pool);
    return SPRAT_OK;
}

const backend cpu_backend = {
    .lower = lower,
    .implementation_of = find_implementation,
    .reserve = reserve,
    .release = buffer_free,
    .copy = {.flags = OP_PITCHED | OP_ONLY_MOVES, .prepare = prepare_copy, .run = run_copy},
};
