#include "ops/math/matmul.h"

/* The axes of an operand, from the end, along which its own index and the summed index run. */
typedef struct operand_axes {
    int outer, inner;
} operand_axes;

static operand_axes axes_of(const inference *c, int input) {
    const matmul_attrs *attrs = c->attrs;
    bool inner_last = input == 0 ? !attrs->transpose_a : attrs->transpose_b;
    return inner_last || c->in[input]->rank == 1 ? (operand_axes){-2, -1} : (operand_axes){-1, -2};
}

static status check_operands(const fact *a, const fact *b) {
    if (a->type != b->type) {
        return fail(SPRAT_ERROR_MODEL, "the operands must have one type");
    }
    if (a->type != SPRAT_F32 && a->type != SPRAT_F64 &&
        !(dtype_is_integer(a->type) && dtype_bits(a->type) >= 8)) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "matrices of %s cannot be multiplied",
                    dtype_label(a->type).text);
    }
    if (a->rank == 0 || b->rank == 0) {
        return fail(SPRAT_ERROR_SHAPE, "each operand needs at least one axis");
    }
    return SPRAT_OK;
}

static fact batch_of(const fact *operand) {
    fact batch = *operand;
    batch.rank = operand->rank > 2 ? operand->rank - 2 : 0;
    return batch;
}

static status infer(inference *c) {
    const matmul_attrs *attrs = c->attrs;
    const fact *a = c->in[0], *b = c->in[1];
    TRY(check_operands(a, b));
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    dim left = fact_dim(a, axes_of(c, 0).inner), right = fact_dim(b, axes_of(c, 1).inner);
    if (dim_differ(left, right)) {
        return fail(SPRAT_ERROR_SHAPE, "the summed axes must have one size, but have %s and %s",
                    dim_label(left).text, dim_label(right).text);
    }
    fact a_batch = batch_of(a), b_batch = batch_of(b), *out = c->out;
    fact_copy_shape(out, &a_batch);
    TRY(fact_broadcast(out, &b_batch));
    for (int i = 0; i < 2; i++) {
        int input = attrs->transpose_result ? 1 - i : i;
        if (c->in[input]->rank > 1) {
            out->shape[out->rank++] = fact_dim(c->in[input], axes_of(c, input).outer);
        }
    }
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    dim depth = fact_dim(c->in[0], axes_of(c, 0).inner);
    if (!dim_is_fixed(depth)) {
        depth = fact_dim(c->in[1], axes_of(c, 1).inner);
    }
    total->multiply_adds = dim_mul(fact_count(c->out), depth);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    const matmul_attrs *attrs = c->attrs;
    int rank = c->in[input]->rank, out_rank = c->out[output].rank;
    bool other_is_vector = c->in[1 - input]->rank == 1;
    if (axis < rank - 2) {
        return out_rank - (rank - axis) + other_is_vector;
    }
    if (axis - rank == axes_of(c, input).inner) {
        return AXIS_NONE;
    }
    bool last = other_is_vector || (input == 1) != attrs->transpose_result;
    return out_rank - (last ? 1 : 2);
}

const op op_matmul = {
    .name = "matmul",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(matmul_attrs),
    .fields = (const field[]){FIELD(matmul_attrs, transpose_a),
                              FIELD(matmul_attrs, transpose_b),
                              FIELD(matmul_attrs, transpose_result),
                              {0}},
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};

value *emit_matmul(builder *b, value *x, value *y) {
    return emit(b, &op_matmul, &(matmul_attrs){0}, INPUTS(x, y));
}
