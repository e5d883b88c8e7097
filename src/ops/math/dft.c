#include "ops/index/indices.h"
#include "ops/math/fourier_transform.h"

static status infer_dft(inference *c) {
    const dft_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    bool to_real = attrs->inverse && attrs->one_sided;
    dim axis_item;
    TRY(fourier_check_signal(x));
    TRY(read_integer_operand(c->in[DFT_AXIS], "the axis", &axis_item));
    if (attrs->one_sided && !attrs->inverse && dim_is(fact_dim(x, -1), 2)) {
        return fail(SPRAT_ERROR_SHAPE, "a one-sided transform needs a real signal");
    }
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(c->out, x->rank));
    if (dim_is_fixed(axis_item)) {
        int axis;
        TRY(axis_resolve(axis_item.value, x->rank, &axis));
        if (axis == x->rank - 1) {
            return fail(SPRAT_ERROR_SHAPE, "the last axis holds the parts of complex numbers");
        }
        dim length = x->shape[axis];
        if (fact_is_present(c->in[DFT_LENGTH])) {
            TRY(read_integer_operand(c->in[DFT_LENGTH], "the length", &length));
        } else if (to_real) {
            length = dim_mul(dim_sub(length, dim_of(1)), dim_of(2));
        }
        TRY(fourier_check_positive(length, "length"));
        fact_copy_shape(c->out, x);
        c->out->shape[axis] =
            attrs->one_sided && !attrs->inverse ? one_sided_length(length) : length;
    }
    c->out->shape[x->rank - 1] = dim_of(to_real ? 1 : 2);
    return SPRAT_OK;
}

static int map_dft_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    dim along = fact_item(c->in[DFT_AXIS], 0);
    int rank = c->in[0]->rank;
    bool kept = input == 0 && dim_is_fixed(along) && axis != axis_from_front(along.value, rank) &&
                axis != rank - 1;
    return kept ? axis : AXIS_NONE;
}

static status prepare_dft(step *s, arena *plan) {
    const dft_attrs *attrs = s->attrs;
    int axis = axis_from_front(fourier_integer_input(s, DFT_AXIS, 0), s->in[0].rank);
    int64_t length = attrs->inverse ? s->out[0].shape[axis]
                                    : fourier_integer_input(s, DFT_LENGTH, s->in[0].shape[axis]);
    transform t = {.in = s->in[0], .axis = axis, .inverse = attrs->inverse};
    return fourier_prepare(s, plan, t, length);
}

static status run_dft(const step *s, const run_context *c) {
    return fourier_run(s, c, NULL);
}

const op op_dft = {
    .name = "dft",
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(dft_attrs),
    .fields = (const field[]){FIELD(dft_attrs, inverse), FIELD(dft_attrs, one_sided), {0}},
    .value_inputs = 1 << DFT_AXIS | 1 << DFT_LENGTH,
    .infer = infer_dft,
    .arrange = arrange_any,
    .prepare = prepare_dft,
    .run = run_dft,
    .map_axis = map_dft_axis,
};
