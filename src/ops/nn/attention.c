#include "ops/nn/attention.h"

static status check_inputs(const inference *c) {
    static const dtype types[ATTENTION_INPUTS] = {SPRAT_F32, SPRAT_F32, SPRAT_F32, SPRAT_F32,
                                                  SPRAT_I64, SPRAT_I64, SPRAT_F32, SPRAT_BOOL};
    const attention_attrs *attrs = c->attrs;
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        dtype type = c->in[i]->type;
        if (type != SPRAT_NONE && type != types[i] &&
            !(i == ATTENTION_MASK && type == SPRAT_BOOL)) {
            return fail(SPRAT_ERROR_MODEL, "input %d must be %s", i, dtype_label(types[i]).text);
        }
        if (i <= ATTENTION_V && c->in[i]->rank != RANK_UNKNOWN && c->in[i]->rank < 2) {
            return fail(SPRAT_ERROR_SHAPE, "queries, keys and values need two axes or more");
        }
    }
    if (attrs->left_window < WINDOW_OPEN || attrs->right_window < WINDOW_OPEN) {
        return fail(SPRAT_ERROR_MODEL, "a window must be -1, or 0 or more");
    }
    const fact *q = c->in[ATTENTION_Q], *k = c->in[ATTENTION_K], *v = c->in[ATTENTION_V];
    if (dim_differ(fact_dim(q, -1), fact_dim(k, -1))) {
        return fail(SPRAT_ERROR_SHAPE, "queries and keys must have one size on their last axis");
    }
    if (dim_differ(fact_dim(k, -2), fact_dim(v, -2))) {
        return fail(SPRAT_ERROR_SHAPE, "there must be as many values as keys");
    }
    dim mask_keys =
        fact_is_present(c->in[ATTENTION_MASK]) ? fact_dim(c->in[ATTENTION_MASK], -1) : dim_of(1);
    if (dim_differ(mask_keys, dim_of(1)) && dim_differ(mask_keys, fact_dim(k, -2))) {
        return fail(SPRAT_ERROR_SHAPE,
                    "the mask's last axis must have size 1, or one for each key");
    }
    return SPRAT_OK;
}

/* The shape with which an input broadcasts against [..., queries]. */
static fact rows_of(const inference *c, int input) {
    fact rows = *c->in[input];
    rows.rank = (int)max_i64(rows.rank - attention_own_axes(input) + 1, 0);
    if (attention_own_axes(input) == 0 || input == ATTENTION_K || input == ATTENTION_V) {
        rows.shape[rows.rank - 1] = dim_of(1);
    }
    return rows;
}

/* Lets the heads of `shared`, which K and V have, stand for the multiple of them that Q has. */
static status widen_heads(fact *shared, const fact *q) {
    if (shared->rank < 2 || q->rank < 3) {
        return SPRAT_OK;
    }
    dim *heads = &shared->shape[shared->rank - 2], wanted = fact_dim(q, -3);
    if (dim_is_fixed(*heads) && dim_is_fixed(wanted) && wanted.value != 1 &&
        wanted.value != heads->value && (heads->value == 0 || wanted.value % heads->value != 0)) {
        return fail(SPRAT_ERROR_SHAPE, "%s query heads cannot share %s key heads evenly",
                    dim_label(wanted).text, dim_label(*heads).text);
    }
    if (dim_equal(*heads, wanted) || dim_differ(wanted, dim_of(1))) {
        *heads = wanted;
    } else if (!dim_is(wanted, 1) && !dim_is(*heads, 1)) {
        *heads = dim_max(*heads, wanted);
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    TRY(check_inputs(c));
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        if (fact_is_present(c->in[i]) && c->in[i]->rank == RANK_UNKNOWN) {
            return SPRAT_OK;
        }
        if (fact_is_present(c->in[i]) && c->in[i]->rank - attention_own_axes(i) + 2 > MAX_RANK) {
            return fail(SPRAT_ERROR_UNSUPPORTED, "the result would have over %d axes", MAX_RANK);
        }
    }
    fact rows = rows_of(c, ATTENTION_K), values = rows_of(c, ATTENTION_V);
    TRY(fact_broadcast(&rows, &values));
    TRY(widen_heads(&rows, c->in[ATTENTION_Q]));
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        if (i != ATTENTION_K && i != ATTENTION_V && fact_is_present(c->in[i])) {
            fact other = rows_of(c, i);
            TRY(fact_broadcast(&rows, &other));
        }
    }
    fact_copy_shape(c->out, &rows);
    c->out->shape[c->out->rank++] = fact_dim(c->in[ATTENTION_V], -1);
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    dim rows =
        c->out->rank == RANK_UNKNOWN ? dim_unknown() : fact_span(c->out, 0, c->out->rank - 1);
    dim depths = dim_add(fact_dim(c->in[ATTENTION_K], -1), fact_dim(c->in[ATTENTION_V], -1));
    total->multiply_adds = dim_mul(dim_mul(rows, fact_dim(c->in[ATTENTION_K], -2)), depths);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    const attention_attrs *attrs = c->attrs;
    const fact *in = c->in[input], *out = &c->out[output];
    int from_end = axis - in->rank + attention_own_axes(input) - 2; /* as the result has its axes */
    bool shared = input == ATTENTION_K || input == ATTENTION_V;
    bool windowed = attrs->left_window != WINDOW_OPEN || attrs->right_window != WINDOW_OPEN;
    if (from_end == -1 ? input != ATTENTION_V : from_end == -2 && (shared || windowed)) {
        return AXIS_NONE;
    }
    for (int i = ATTENTION_K; i <= ATTENTION_V && from_end == -3; i++) {
        dim heads = c->in[i]->rank < 3 ? dim_of(1) : fact_dim(c->in[i], -3);
        if (!dim_is(heads, 1) && !dim_equal(heads, fact_dim(out, -3))) {
            return AXIS_NONE;
        }
    }
    bool repeats = dim_is(in->shape[axis], 1) && !dim_is(fact_dim(out, from_end), 1);
    return repeats ? AXIS_NONE : out->rank + from_end;
}

static const char *const empty_rows_names[] = {"nan", "zero", "zero_also_for_nan", NULL};

const op op_attention = {
    .name = "attention",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 3,
    .max_inputs = ATTENTION_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(attention_attrs),
    .fields = (const field[]){FIELD(attention_attrs, scale),
                              FIELD(attention_attrs, scale_by_depth),
                              FIELD(attention_attrs, softcap),
                              FIELD(attention_attrs, left_window),
                              FIELD(attention_attrs, right_window),
                              ENUM_FIELD(attention_attrs, empty_rows, empty_rows_names),
                              {0}},
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};
