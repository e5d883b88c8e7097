/* Operations that pick or place elements by index, and those that make indices. */
#include "formats/nnef/operation.h"
#include "ops/index/gather.h"
#include "ops/index/masks.h"
#include "ops/index/scatter.h"
#include "ops/math/arithmetic.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

static const char *const reductions[] = {"none", "add", "mul", "max", "min", NULL};

static value *indices_argument(call *c) {
    dtype type = datum_type(argument(c, "indices"));
    return typed_argument(c, "indices", type == SPRAT_I32 ? type : SPRAT_I64);
}

static datum load_gather(call *c) {
    const op *o = c->row->op ? c->row->op : &op_gather;
    gather_attrs along = {o == &op_gather_nd ? 0 : axis_argument(c, "axis")};
    gather_nd_attrs batched = {o == &op_gather_nd ? axis_argument(c, "batch_dims") : 0};
    value *x = tensor_argument(c, "input");
    return give(c, emit(c->b, o, o == &op_gather_nd ? (const void *)&batched : &along,
                        INPUTS(x, indices_argument(c))));
}

static bool save_gather(writer *w, const node *n, const operation *row) {
    if (n->op == &op_gather_nd) {
        return write_node(w, "tract_core_gather_nd($0, $1, batch_dims = %d)",
                          ((const gather_nd_attrs *)n->attrs)->batch_axes);
    }
    int axis = axis_from_front(((const gather_attrs *)n->attrs)->axis, n->inputs[0]->fact.rank);
    return write_node(w, "%.*s($0, $1, axis = %d)", OPERATION_NAME(row), axis);
}

static datum load_scatter(call *c) {
    scatter_attrs attrs = {(scatter_kind)choice_argument(c, "reduction", reductions),
                           axis_argument(c, "axis")};
    value *x = tensor_argument(c, "input");
    value *indices = indices_argument(c);
    return give(c, emit(c->b, c->row->op, &attrs,
                        INPUTS(x, indices, typed_argument(c, "updates", x->fact.type))));
}

static bool save_scatter(writer *w, const node *n, const operation *row) {
    const scatter_attrs *attrs = n->attrs;
    const char *axis = n->op == &op_scatter_nd
                           ? ""
                           : writer_format(w, "axis = %d, ",
                                           axis_from_front(attrs->axis, n->inputs[0]->fact.rank));
    return write_node(w, "%.*s($0, $1, $2, %sreduction = '%s')", OPERATION_NAME(row), axis,
                      reductions[attrs->kind]);
}

static datum load_range(call *c) {
    value *bounds[3];
    common_operands(c, c->arguments, 3, bounds);
    dtype type = bounds[0]->fact.type;
    dtype wide = dtype_is_float(type) ? working_type(type) : SPRAT_I64;
    for (int i = 0; i < 3; i++) {
        bounds[i] = emit_cast(c->b, bounds[i], type == SPRAT_I32 ? type : wide);
        bounds[i] =
            bounds[i]->fact.rank ? emit_reshape_to(c->b, bounds[i], (int64_t[]){0}, 0) : bounds[i];
    }
    return give(c, emit_cast(c->b, emit_range(c->b, bounds[0], bounds[1], bounds[2]), type));
}

/* In tract, sizes have a type of their own, which literals have too. */
static bool save_range(writer *w, const node *n, const operation *row) {
    (void)row;
    const char *bounds[] = {"$0", "$1", "$2"};
    bool of_sizes = false;
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i]->fact.rank != 0) {
            return false;
        }
        of_sizes = of_sizes || (is_tract_size(w, n->inputs[i]) && tract_wants_size(w, n, i));
    }
    for (size_t i = 0; of_sizes && i < COUNT_OF(bounds); i++) {
        const tensor *t = n->inputs[i]->constant;
        bounds[i] = t ? small_integers_text(w, t) : bounds[i];
    }
    return write_node(w, "tract_core_range(%s, %s, step = %s)", bounds[0], bounds[1], bounds[2]);
}

static bool save_top_k(writer *w, const node *n, const operation *row) {
    (void)row;
    const top_k_attrs *attrs = n->attrs;
    dim k = fact_item(&n->inputs[1]->fact, 0);
    return dim_is_fixed(k) &&
           write_node(w, "tract_core_topk($0, %lld, axis = %d, largest = %s)", (long long)k.value,
                      axis_from_front(attrs->axis, n->inputs[0]->fact.rank),
                      logical_text(!attrs->smallest));
}

static value *scalar_integer_argument(call *c, const char *name) {
    return emit_reshape(c->b, typed_argument(c, name, SPRAT_I64),
                        emit_i64s(c->b, &(int64_t){0}, 0));
}

static datum load_trilu(call *c) {
    value *x = tensor_argument(c, "input");
    return give(
        c, emit_trilu(c->b, x, scalar_integer_argument(c, "k"), integer_argument(c, "upper") != 0));
}

static datum load_one_hot(call *c) {
    value *values[2];
    common_operands(c, (datum[]){*argument(c, "value_off"), *argument(c, "value_on")}, 2, values);
    one_hot_parameters p = {.depth = scalar_integer_argument(c, "dim"),
                            .off = values[0],
                            .on = values[1],
                            .axis = axis_argument(c, "axis"),
                            .wraps = true};
    return give(c, emit_one_hot(c->b, tensor_argument(c, "input"), &p));
}

const operation indexing_operations[] = {
    {"gather(input, indices, axis = 0)", .load = load_gather},
    {"tract_core_gather(input, indices, axis)", .load = load_gather, .op = &op_gather,
     .save = save_gather},
    {"tract_core_gather_elements(input, indices, axis)", .load = load_gather,
     .op = &op_gather_elements, .save = save_gather},
    {"tract_core_gather_nd(input, indices, batch_dims)", .load = load_gather, .op = &op_gather_nd,
     .save = save_gather},
    {"tract_core_scatter_elements(input, indices, updates, axis, reduction = 'none')",
     .load = load_scatter, .op = &op_scatter_elements, .save = save_scatter},
    {"tract_core_scatter_nd(input, indices, updates, reduction = 'none')", .load = load_scatter,
     .op = &op_scatter_nd, .save = save_scatter},
    {"tract_core_range(start, end, step = 1)", .load = load_range, .op = &op_range,
     .save = save_range},
    {"tract_core_topk(input, k, axis, largest) = sprat_top_k("
     "  input, reshape(tract_core_cast(k, 'i64'), [1]), axis = axis, smallest = !largest)",
     .op = &op_top_k, .save = save_top_k},
    {"tract_core_trilu(input, k, upper)", .load = load_trilu},
    {"tract_core_one_hot(input, axis, dim, value_off = 0.0, value_on = 1.0)", .load = load_one_hot},
    {0},
};
