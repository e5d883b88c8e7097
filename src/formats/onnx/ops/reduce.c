/* Reducing, accumulating and ranking. */
#include "ops/math/reduce.h"

#include <math.h>

#include "formats/onnx/import.h"
#include "ops/math/elementwise.h"

/* The axes of a Reduce* node, and what to do with them. */
typedef struct reducer {
    builder *b;
    value *axes;
    reduce_attrs attrs;
} reducer;

static reducer read_reducer(onnx_node *n, int axes_moved_in) {
    reducer r = {.b = n->b, .axes = onnx_input_or_attribute(n, 1, "axes", axes_moved_in)};
    r.attrs.keep_axes = onnx_flag(n, "keepdims", true);
    if (n->opset >= axes_moved_in && onnx_flag(n, "noop_with_empty_axes", false)) {
        r.axes = r.axes ? r.axes : emit_i64s(n->b, &(int64_t){0}, 0);
    } else if (r.axes) {
        r.attrs.empty_means_all = !dim_less(dim_of(0), fact_count(&r.axes->fact));
    }
    return r;
}

static value *reduce(reducer r, reduce_kind kind, value *x) {
    r.attrs.kind = kind;
    return emit(r.b, &op_reduce, &r.attrs, INPUTS(x, r.axes));
}

static void import_reduce(onnx_node *n) {
    n->out[0] = reduce(read_reducer(n, n->variant == REDUCE_SUM ? 13 : 18), n->variant, n->in[0]);
}

static void import_reduce_l1(onnx_node *n) {
    n->out[0] = reduce(read_reducer(n, 18), REDUCE_SUM, emit_unary(n->b, UNARY_ABS, n->in[0]));
}

static value *sum_of_squares(onnx_node *n, value *x) {
    return reduce(read_reducer(n, 18), REDUCE_SUM, emit_binary(n->b, BINARY_MUL, x, x));
}

static void import_reduce_sum_square(onnx_node *n) {
    n->out[0] = sum_of_squares(n, n->in[0]);
}

/* Roots and logarithms of integers are taken in f64, and then truncated. */
static value *real_input(onnx_node *n) {
    return dtype_is_integer(n->in[0]->fact.type) ? emit_cast(n->b, n->in[0], SPRAT_F64) : n->in[0];
}

static void import_reduce_l2(onnx_node *n) {
    value *norm = emit_unary(n->b, UNARY_SQRT, sum_of_squares(n, real_input(n)));
    n->out[0] = emit_cast(n->b, norm, n->in[0]->fact.type);
}

static void import_reduce_log_sum(onnx_node *n) {
    value *sum = reduce(read_reducer(n, 18), REDUCE_SUM, real_input(n));
    n->out[0] = emit_cast(n->b, emit_unary(n->b, UNARY_LOG, sum), n->in[0]->fact.type);
}

static void import_reduce_log_sum_exp(onnx_node *n) {
    builder *b = n->b;
    reducer r = read_reducer(n, 18), keeping = r;
    keeping.attrs.keep_axes = true;
    value *x = real_input(n), *largest = reduce(keeping, REDUCE_MAX, x);
    value *finite = emit_binary_scalar(b, BINARY_LESS, emit_unary(b, UNARY_ABS, largest), INFINITY);
    value *shift = emit_where(b, finite, largest, emit_scalar(b, x->fact.type, 0));
    value *sum =
        reduce(r, REDUCE_SUM, emit_unary(b, UNARY_EXP, emit_binary(b, BINARY_SUB, x, shift)));
    /* Reducing the shift again only drops its axes. */
    value *result =
        emit_binary(b, BINARY_ADD, emit_unary(b, UNARY_LOG, sum), reduce(r, REDUCE_MAX, shift));
    n->out[0] = emit_cast(b, result, n->in[0]->fact.type);
}

static void import_arg_extreme(onnx_node *n) {
    arg_extreme_attrs attrs = {.axis = onnx_axis(n, "axis", 0),
                               .smallest = n->variant == REDUCE_MIN,
                               .last = onnx_flag(n, "select_last_index", false),
                               .keep_axis = onnx_flag(n, "keepdims", true)};
    n->out[0] = emit(n->b, &op_arg_extreme, &attrs, INPUTS(n->in[0]));
}

static void import_top_k(onnx_node *n) {
    top_k_attrs attrs = {onnx_axis(n, "axis", -1), !onnx_flag(n, "largest", true)};
    onnx_accept(n, "sorted"); /* without it any order will do, so sorted too */
    if (n->opset < 10 && !onnx_require(n, "k")) {
        return;
    }
    value *k = onnx_input_or_attribute(n, 1, "k", 10);
    emit_node(
        n->b,
        &(node_spec){
            .op = &op_top_k, .attrs = &attrs, .inputs = INPUTS(n->in[0], k), .output_count = 2},
        n->out);
}

static void import_cumulative(onnx_node *n) {
    cumulative_attrs attrs = {.kind = n->variant,
                              .exclusive = onnx_flag(n, "exclusive", false),
                              .reverse = onnx_flag(n, "reverse", false)};
    dtype type = n->in[0]->fact.type;
    bool widens = dtype_is_integer(type) && type != SPRAT_I32;
    value *x = widens ? emit_cast(n->b, n->in[0], SPRAT_I64) : n->in[0];
    n->out[0] = emit_cast(n->b, emit(n->b, &op_cumulative, &attrs, INPUTS(x, n->in[1])), type);
}

static void import_log_cum_sum_exp(onnx_node *n) {
    builder *b = n->b;
    value *x = emit_cast(b, n->in[0], SPRAT_F64), *axis = emit_i64(b, onnx_axis(n, "axis", 0));
    value *y = emit(b, &op_cumulative, &(cumulative_attrs){.kind = CUMULATIVE_LOG_SUM_EXP},
                    INPUTS(x, axis));
    n->out[0] = emit_cast(b, y, n->in[0]->fact.type);
}

static const onnx_op ops[] = {
    {"ArgMax", .since = 1, .inputs = {1, 1}, .import = import_arg_extreme, .variant = REDUCE_MAX},
    {"ArgMin", .since = 1, .inputs = {1, 1}, .import = import_arg_extreme, .variant = REDUCE_MIN},
    {"CumProd", .since = 26, .inputs = {2, 2}, .import = import_cumulative, .flags = ONNX_WIDEN,
     .variant = CUMULATIVE_PRODUCT},
    {"CumSum", .since = 11, .inputs = {2, 2}, .import = import_cumulative, .flags = ONNX_WIDEN,
     .variant = CUMULATIVE_SUM},
    {"LogCumSumExp", .since = 29, .inputs = {1, 1}, .import = import_log_cum_sum_exp},
    {"ReduceL1", .since = 1, .inputs = {1, 2}, .import = import_reduce_l1, .flags = ONNX_WIDEN},
    {"ReduceL2", .since = 1, .inputs = {1, 2}, .import = import_reduce_l2, .flags = ONNX_WIDEN},
    {"ReduceLogSum", .since = 1, .inputs = {1, 2}, .import = import_reduce_log_sum,
     .flags = ONNX_WIDEN},
    {"ReduceLogSumExp", .since = 1, .inputs = {1, 2}, .import = import_reduce_log_sum_exp,
     .flags = ONNX_WIDEN},
    {"ReduceMax", .since = 1, .inputs = {1, 2}, .import = import_reduce, .flags = ONNX_WIDEN,
     .variant = REDUCE_MAX},
    {"ReduceMean", .since = 1, .inputs = {1, 2}, .import = import_reduce, .flags = ONNX_WIDEN,
     .variant = REDUCE_MEAN},
    {"ReduceMin", .since = 1, .inputs = {1, 2}, .import = import_reduce, .flags = ONNX_WIDEN,
     .variant = REDUCE_MIN},
    {"ReduceProd", .since = 1, .inputs = {1, 2}, .import = import_reduce, .flags = ONNX_WIDEN,
     .variant = REDUCE_PRODUCT},
    {"ReduceSum", .since = 1, .inputs = {1, 2}, .import = import_reduce, .flags = ONNX_WIDEN,
     .variant = REDUCE_SUM},
    {"ReduceSumSquare", .since = 1, .inputs = {1, 2}, .import = import_reduce_sum_square,
     .flags = ONNX_WIDEN},
    {"TopK", .since = 1, .inputs = {1, 1}, .import = import_top_k},
    {"TopK", .since = 10, .inputs = {2, 2}, .import = import_top_k},
    {0},
};

const onnx_op_table onnx_reduce_ops = {"", ops};
