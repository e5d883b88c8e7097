#include "ops/control/body.h"
#include "ops/control/control.h"
#include "ops/control/iteration.h"

static status infer_loop(inference *c) {
    loop_layout l = iteration_layout(c->node);
    TRY(infer_iteration_types(c, &l));
    if (body_input(c->node, 0, 0)->type != SPRAT_I64 ||
        body_input(c->node, 0, 1)->type != SPRAT_BOOL ||
        body_output(c->node, 0, 0)->type != SPRAT_BOOL) {
        return fail(SPRAT_ERROR_MODEL,
                    "the body must take an int64 and a bool, and give a bool first");
    }
    TRY(check_single(c->in[0], SPRAT_I64, "trip count"));
    TRY(check_single(c->in[1], SPRAT_BOOL, "condition"));
    for (int i = 0; i < l.carried; i++) {
        const fact *first = c->in[l.first_input + i],
                   *last = body_output(c->node, 0, l.first_output + i);
        c->out[i].rank = first->rank == last->rank ? first->rank : RANK_UNKNOWN;
        for (int axis = 0; axis < c->out[i].rank; axis++) {
            bool kept = dim_equal(first->shape[axis], last->shape[axis]);
            c->out[i].shape[axis] = kept ? first->shape[axis] : dim_unknown();
        }
    }
    return infer_stacked(c, &l, dim_unknown());
}

static status run_loop(const step *s, const run_context *c) {
    iteration it;
    TRY(iteration_begin(&it, s, c));
    int64_t trips = s->in[0].type == SPRAT_NONE ? INT64_MAX : *(const int64_t *)s->in[0].data;
    it.condition = s->in[1].type == SPRAT_NONE || *(const uint8_t *)s->in[1].data != 0;
    it.inputs[0] = view_dense(SPRAT_I64, 0, NULL, &it.index);
    it.inputs[1] = view_dense(SPRAT_BOOL, 0, NULL, &it.condition);
    while (it.index < trips && it.condition) {
        TRY(iteration_advance(&it, c));
    }
    return iteration_finish(&it, c);
}

const op op_loop = {
    .name = "loop",
    .flags = OP_DYNAMIC,
    .max_inputs = VARIADIC,
    .outputs = VARIADIC,
    .infer = infer_loop,
    .run = run_loop,
};
