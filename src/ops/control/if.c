#include "ops/control/body.h"
#include "ops/control/control.h"

/* Keeps what holds for both branches. */
static void merge_facts(fact *merged, const fact *a, const fact *b) {
    merged->rank = a->rank == b->rank ? a->rank : RANK_UNKNOWN;
    for (int axis = 0; axis < merged->rank; axis++) {
        merged->shape[axis] =
            dim_equal(a->shape[axis], b->shape[axis]) ? a->shape[axis] : dim_unknown();
    }
}

static status infer_if(inference *c) {
    TRY(check_body(c, 0, c->input_count - 1, c->output_count));
    TRY(check_body(c, 1, c->input_count - 1, c->output_count));
    for (int i = 0; i < c->output_count; i++) {
        const fact *a = body_output(c->node, 0, i), *b = body_output(c->node, 1, i);
        if (a->type != b->type) {
            return fail(SPRAT_ERROR_MODEL, "output %d is %s in one branch and %s in the other", i,
                        dtype_label(a->type).text, dtype_label(b->type).text);
        }
        c->out[i].type = a->type;
        merge_facts(&c->out[i], a, b);
    }
    return check_single(c->in[0], SPRAT_BOOL, "condition");
}

static status run_if(const step *s, const run_context *c) {
    return c->run_body(c, *(const uint8_t *)s->in[0].data ? 0 : 1, s->in + 1, c->outputs);
}

const op op_if = {
    .name = "if",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = VARIADIC,
    .outputs = VARIADIC,
    .infer = infer_if,
    .arrange = arrange_any,
    .run = run_if,
};
