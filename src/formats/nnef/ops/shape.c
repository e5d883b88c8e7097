/* Operations that rearrange elements. */
#include "ops/shape/shape.h"

#include <math.h>
#include <stdlib.h>

#include "formats/nnef/operation.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"

/* ---- Reading ---- */

/* Only a 0 that is written down copies a size: one that is computed is a size. */
static value *reshape_by_computed(builder *b, value *x, value *shape) {
    dim count = fact_count(&shape->fact);
    value *sizes[MAX_RANK];
    bool copies = false;
    for (int i = 0; dim_is_fixed(count) && count.value <= MAX_RANK && i < count.value; i++) {
        bool copied = dim_is(fact_item(&shape->fact, i), 0);
        sizes[i] = copied ? emit_size_of_axis(b, x, i) : emit_slice(b, shape, 0, i, i + 1);
        copies = copies || copied;
    }
    return emit_reshape(b, x, copies ? emit_concat(b, 0, sizes, (int)count.value) : shape);
}

static datum load_reshape(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    value *shape = sizes_argument(c, "shape");
    int64_t start = integer_argument(c, "axis_start");
    int64_t count = integer_argument(c, "axis_count");
    if (start < 0 || count < -1 || start > MAX_RANK || count > MAX_RANK ||
        ((start > 0 || count >= 0) && start + max_i64(count, 0) > rank_of(c, x))) {
        refuse_argument(c, "axis_start", "the first of 'axis_count' axes of the input");
    } else if (start > 0 || count >= 0) {
        static const int64_t copied[MAX_RANK];
        value *rest = emit_shape_range(b, x, count < 0 ? MAX_RANK : start + count, MAX_RANK);
        shape = emit_concat(b, 0, INPUTS(emit_i64s(b, copied, (int)start), shape, rest));
    }
    return give(c, shape->constant ? emit(b, &op_reshape, &(reshape_attrs){true}, INPUTS(x, shape))
                                   : reshape_by_computed(b, x, shape));
}

/* Every tensor counts as having any number of further axes of size 1. */
static value *with_rank(call *c, value *x, int64_t rank) {
    for (int own = rank_of(c, x); own < rank && own <= MAX_RANK; own++) {
        x = emit_unsqueeze(c->b, x, own);
    }
    return x;
}

static datum load_transpose(call *c) {
    integers axes = integers_argument(c, "axes");
    value *x = with_rank(c, tensor_argument(c, "input"), axes.count);
    int order[MAX_RANK] = {0};
    int rank = rank_of(c, x);
    for (int i = 0; i < rank; i++) {
        order[i] = i < axes.count ? (int)clamp_i64(axes.at[i], -1, MAX_RANK) : i;
    }
    return give(c, emit_transpose(c->b, x, order, rank));
}

static datum load_concat(call *c) {
    const datum *list = list_argument(c, "values");
    int axis = axis_argument(c, "axis");
    value **parts = call_new(c, value *, list->count);
    int count = parts ? (int)list->count : 0;
    common_operands(c, list->items, count, parts);
    for (int i = 0; i < count; i++) {
        parts[i] = with_rank(c, parts[i], axis + 1);
    }
    return give(c, emit_concat(c->b, axis, parts, count));
}

static datum load_split(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "value");
    int axis = axis_argument(c, "axis");
    const datum *ratios = list_argument(c, "ratios");
    int64_t *bounds = call_new(c, int64_t, ratios->count + 1);
    value **parts = call_new(c, value *, ratios->count);
    if (!bounds || !parts) {
        return datum_integer(0);
    }
    for (size_t i = 0; i < ratios->count; i++) {
        int64_t ratio = 0;
        if (!datum_whole(&ratios->items[i], &ratio) || ratio < 1 || ratio > INT32_MAX) {
            refuse_argument(c, "ratios", "positive integers");
        }
        bounds[i + 1] = bounds[i] + clamp_i64(ratio, 1, INT32_MAX);
    }
    value *size = emit_size_of_axis(b, x, axis);
    value *total = emit_i64(b, max_i64(bounds[ratios->count], 1));
    value *unit = emit_binary(b, BINARY_DIV, size, total);
    value *whole = emit_binary(b, BINARY_EQUAL, emit_binary(b, BINARY_MUL, unit, total), size);
    x = emit_check(b, x, whole, "the sum of the ratios must divide the size of the axis");
    for (size_t i = 0; i < ratios->count; i++) {
        value *begin = emit_binary(b, BINARY_MUL, unit, emit_i64(b, bounds[i]));
        value *end = emit_binary(b, BINARY_MUL, unit, emit_i64(b, bounds[i + 1]));
        parts[i] = emit_slice_between(b, x, axis, begin, end);
    }
    return give_list(c, parts, (int)ratios->count);
}

static value *every_nth(builder *b, value *x, int64_t axis, int64_t first, int64_t stride) {
    value *begin = emit_i64s(b, I64S(stride < 0 ? -1 - first : first));
    value *end = emit_i64s(b, I64S(stride < 0 ? INT64_MIN : INT64_MAX));
    return emit(b, &op_slice, NULL,
                INPUTS(x, begin, end, emit_i64s(b, I64S(axis)), emit_i64s(b, I64S(stride))));
}

static bool is_whole_shape(const value *v) {
    const node *n = value_from(v, &op_shape);
    const shape_attrs *attrs = n ? n->attrs : NULL;
    return attrs && attrs->start == 0 && attrs->end >= MAX_RANK;
}

/* An end of 0 stands for the whole extent. tract takes a range, and then walks it either way. */
static datum load_slice(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    value *begins = sizes_argument(c, "begin");
    value *ends = sizes_argument(c, "end");
    integers axes = integers_argument(c, "axes");
    integers strides = integers_argument(c, "stride");
    if (!dim_is(fact_count(&ends->fact), axes.count) ||
        (strides.count && strides.count != axes.count)) {
        refuse_argument(c, "axes", "as many as the ends and the strides");
    }
    dim begin = fact_item(&begins->fact, 0);
    dim end = fact_item(&ends->fact, 0);
    if (is_whole_shape(x) && axes.count == 1 && axes.at[0] == 0 &&
        dim_is(fact_count(&begins->fact), 1) && (!strides.count || strides.at[0] == 1) &&
        dim_is_fixed(begin) && dim_is_fixed(end) && end.value != 0) {
        return give(c, emit_shape_range(b, x->producer->inputs[0], begin.value, end.value));
    }
    bool is_tract = c->r->module->is_tract;
    bool unstrided = true;
    for (int i = 0; i < strides.count; i++) {
        unstrided = unstrided && strides.at[i] == 1;
    }
    int64_t steps[COUNT_OF(axes.at)];
    value *lasts[COUNT_OF(axes.at)];
    for (int i = 0; i < axes.count; i++) {
        steps[i] = strides.count && (strides.at[i] >= 0 || !is_tract) ? strides.at[i] : 1;
        bool open = dim_is(fact_item(&ends->fact, i), 0) && (unstrided || is_tract);
        lasts[i] = open ? emit_i64s(b, I64S(INT64_MAX)) : emit_slice(b, ends, 0, i, i + 1);
    }
    if (axes.count > 0) {
        x = emit(b, &op_slice, NULL,
                 INPUTS(x, begins, emit_concat(b, 0, lasts, axes.count),
                        emit_i64s(b, axes.at, axes.count), emit_i64s(b, steps, axes.count)));
    }
    for (int i = 0; is_tract && i < min_i64(strides.count, axes.count); i++) {
        x = strides.at[i] < 0 ? every_nth(b, x, axes.at[i], 0, strides.at[i]) : x;
    }
    return give(c, x);
}

static datum load_downsample(call *c) {
    int64_t first = integer_argument(c, "modulo");
    if (first < 0) {
        refuse_argument(c, "modulo", "at least 0");
    }
    return give(c, every_nth(c->b, tensor_argument(c, "input"), axis_argument(c, "axis"),
                             max_i64(first, 0), integer_argument(c, "stride")));
}

static value *tile_axis(builder *b, value *x, int axis, value *times) {
    static const int64_t ones[MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    int rank = x->fact.rank;
    if (dim_is(x->fact.shape[axis], 1)) {
        return emit_expand(b, x,
                           emit_concat(b, 0, INPUTS(times, emit_i64s(b, ones, rank - axis - 1))));
    }
    value *copies = emit_expand(b, emit_unsqueeze(b, x, axis),
                                emit_concat(b, 0, INPUTS(times, emit_i64s(b, ones, rank - axis))));
    value *size = emit_binary(b, BINARY_MUL, times, emit_size_of_axis(b, x, axis));
    return emit_reshape(b, copies,
                        emit_concat(b, 0,
                                    INPUTS(emit_shape_range(b, x, 0, axis), size,
                                           emit_shape_range(b, x, axis + 1, rank))));
}

static datum load_tile(call *c) {
    value *repeats = sizes_argument(c, "repeats");
    dim count = fact_count(&repeats->fact);
    if (!dim_is_fixed(count)) {
        refuse_argument(c, "repeats", "of a fixed length");
    }
    value *x = with_rank(c, tensor_argument(c, "input"), count.value);
    for (int axis = 0; axis < count.value && c->b->status == SPRAT_OK; axis++) {
        if (!dim_is(fact_item(&repeats->fact, axis), 1) && rank_of(c, x) > axis) {
            x = tile_axis(c->b, x, axis, emit_slice(c->b, repeats, 0, axis, axis + 1));
        }
    }
    return give(c, x);
}

static bool has_negative(const fact *sizes) {
    dim count = fact_count(sizes);
    bool found = false;
    for (int i = 0; dim_is_fixed(count) && i < min_i64(count.value, (int64_t)2 * MAX_RANK); i++) {
        found = found || dim_less(fact_item(sizes, i), dim_of(0));
    }
    return found;
}

static datum load_pad(call *c) {
    builder *b = c->b;
    value *pairs = emit_reshape_to(b, sizes_argument(c, "padding"), I64S(-1, 2));
    dim count = fact_dim(&pairs->fact, 0);
    value *x = with_rank(c, tensor_argument(c, "input"), dim_is_fixed(count) ? count.value : 0);
    int missing = (int)max_i64(rank_of(c, x) - count.value, 0);
    pairs = emit_pad_axis(b, PAD_CONSTANT, pairs, 0, 0, missing, NULL);
    value *pads = emit_reshape_to(b, emit_transpose(b, pairs, ORDER(1, 0)), I64S(-1));
    pad_mode mode = border_argument(c);
    value *fill = mode == PAD_CONSTANT ? typed_argument(c, "value", x->fact.type) : NULL;
    if (mode == PAD_CONSTANT || !has_negative(&pads->fact)) {
        return give(c, emit_pad(b, mode, x, pads, fill, NULL));
    }
    /* A border is made from the whole input, so cropping comes second. */
    x = emit_pad(b, mode, x, emit_binary_scalar(b, BINARY_MAX, pads, 0), NULL, NULL);
    pads = emit_binary_scalar(b, BINARY_MIN, pads, 0);
    return give(c, emit_pad(b, PAD_CONSTANT, x, pads, NULL, NULL));
}

static datum load_copy(call *c) {
    return give(c, tensor_argument(c, "x"));
}

static datum load_by_sizes(call *c) {
    const op *o = c->row->op;
    value *x = tensor_argument(c, "input");
    return give(
        c, emit(c->b, o, NULL, INPUTS(x, sizes_argument(c, o == &op_expand ? "shape" : "axes"))));
}

/* ---- Writing ---- */

static const char *fixed_shape_text(writer *w, const fact *f) {
    return integers_text(w, view_of_fact(f).shape, f->rank);
}

/* tract computes with sizes that follow from its inputs' shapes, and with no others. */
static bool follows_from_shapes(const value *sizes) {
    bool known = sizes->fact.items != NULL && sizes->fact.type == SPRAT_I64;
    for (int64_t i = 0; known && i < fact_count(&sizes->fact).value; i++) {
        known = !dim_is_unknown(sizes->fact.items[i]);
    }
    return known;
}

static bool save_reshape(writer *w, const node *n, const operation *row) {
    (void)row;
    int64_t sizes[MAX_RANK];
    int count = 0;
    if (fact_is_fixed(&n->outputs[0]->fact)) {
        return write_node(w, "reshape($0, shape = %s)", fixed_shape_text(w, &n->outputs[0]->fact));
    }
    if (n->inputs[1]->constant && fact_integers(&n->inputs[1]->fact, sizes, MAX_RANK, &count)) {
        return write_node(w, "reshape($0, shape = %s)", integers_text(w, sizes, count));
    }
    const fact *shape = &n->inputs[1]->fact;
    bool exact = follows_from_shapes(n->inputs[1]);
    for (int i = 0;
         exact && ((const reshape_attrs *)n->attrs)->zero_copies && i < fact_count(shape).value;
         i++) {
        /* A computed size that turns out to be 0 must mean the same whether it copies or not. */
        dim size = shape->items[i];
        exact = dim_is_fixed(size) || dim_differ(size, dim_of(0)) ||
                dim_equal(size, fact_dim(&n->inputs[0]->fact, i));
    }
    return exact && write_node(w, "reshape($0, shape = $1)");
}

static bool save_transpose(writer *w, const node *n, const operation *row) {
    (void)row;
    int rank = n->inputs[0]->fact.rank;
    int order[MAX_RANK];
    int64_t axes[MAX_RANK];
    if (rank == 0 || permutation_of(n, rank, order) != SPRAT_OK) {
        return false;
    }
    for (int i = 0; i < rank; i++) {
        axes[i] = order[i];
    }
    return write_node(w, "transpose($0, axes = %s)", integers_text(w, axes, rank));
}

static bool save_concat(writer *w, const node *n, const operation *row) {
    (void)row;
    text parts = {0};
    for (int i = 0; i < n->input_count; i++) {
        text_format(&parts, "%s%s", i ? ", " : "", node_input_text(w, i));
    }
    int axis = axis_from_front(((const concat_attrs *)n->attrs)->axis, n->outputs[0]->fact.rank);
    return write_node(w, "concat([%s], axis = %d)", writer_keep(w, &parts), axis);
}

static bool save_by_axes(writer *w, const node *n, const operation *row) {
    int rank = (int)max_i64(n->inputs[0]->fact.rank, n->outputs[0]->fact.rank);
    int64_t axes[MAX_RANK];
    int count = 0;
    for (int axis = 0; !n->inputs[1] && axis < rank; axis++) {
        axes[count] = axis;
        count += dim_is(n->inputs[0]->fact.shape[axis], 1);
    }
    if ((n->inputs[1] && !fact_integers(&n->inputs[1]->fact, axes, MAX_RANK, &count)) ||
        count == 0 || count != abs(n->inputs[0]->fact.rank - n->outputs[0]->fact.rank)) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        axes[i] = axis_from_front(axes[i], rank);
    }
    return write_node(w, "%.*s($0, axes = %s)", OPERATION_NAME(row), integers_text(w, axes, count));
}

bool read_slice_lists(const node *n, bool computed_ends, slice_lists *s) {
    int64_t *const lists[] = {s->begins, s->ends, s->axes, s->steps};
    for (int i = 0; i < MAX_RANK; i++) {
        s->axes[i] = i;
        s->steps[i] = 1;
    }
    for (int i = 0; i < (int)COUNT_OF(lists); i++) {
        const value *list = computed_ends && lists[i] == s->ends ? NULL : n->inputs[i + 1];
        if (list && !fact_integers(&list->fact, lists[i], MAX_RANK, &s->count)) {
            return false;
        }
    }
    return s->count > 0;
}

static int64_t bound_within(int64_t bound, int64_t size) {
    return clamp_i64(bound < 0 ? bound + size : bound, 0, size);
}

/* An open end is written as the axis's size, since tract misreads an end of 0 on a symbolic one. */
static const char *ends_text(writer *w, const slice_lists *s) {
    const char *shape = NULL;
    text ends = {0};
    for (int i = 0; i < s->count; i++) {
        text_format(&ends, "%s", i ? ", " : "");
        if (s->ends[i] >= MAX_ELEMENTS) {
            shape = shape ? shape : write_step(w, "tract_core_shape_of($0)");
            text_format(&ends, "%s[%lld]", shape, (long long)s->axes[i]);
        } else {
            text_format(&ends, "%lld", (long long)s->ends[i]);
        }
    }
    return writer_format(w, "[%s]", writer_keep(w, &ends));
}

/* Slices that tract's own gets wrong: these wrap and clamp the bounds, and gather for a stride. */
#define COMPOSED_SLICE(name, result)                                                 \
    COMPOSED_PREFIX name                                                             \
        "(x: tensor<scalar>, axis: integer, begin: integer, end: integer,\n"         \
        "    stride: integer, begin_wraps: integer, end_wraps: integer) -> (y: "     \
        "tensor<scalar>)\n{\n"                                                       \
        "    sizes = tract_core_shape_of(x);\n"                                      \
        "    first = min(max(begin + begin_wraps * sizes[axis], 0), sizes[axis]);\n" \
        "    last = max(min(end + end_wraps * sizes[axis], sizes[axis]), first);\n"  \
        "    y = " result ";\n}"
#define CLAMPED_SLICE \
    COMPOSED_SLICE("slice", "slice(x, axes = [axis], begin = [first], end = [last])")
#define STRIDED_SLICE    \
    COMPOSED_SLICE(      \
        "strided_slice", \
        "tract_core_gather(x, tract_core_range(first, last, step = stride), axis = axis)")

static datum load_composed_slice(call *c) {
    int64_t begin = integer_argument(c, "begin"), end = integer_argument(c, "end");
    int64_t stride = integer_argument(c, "stride");
    if (integer_argument(c, "begin_wraps") != (begin < 0) ||
        integer_argument(c, "end_wraps") != (end <= 0)) {
        refuse_argument(c, "begin_wraps",
                        "1 for a bound that counts from the end, like 'end_wraps'");
    }
    builder *b = c->b;
    return give(
        c, emit(b, &op_slice, NULL,
                INPUTS(tensor_argument(c, "x"), emit_i64s(b, I64S(begin)),
                       emit_i64s(b, I64S(end ? end : INT64_MAX)),
                       emit_i64s(b, I64S(axis_argument(c, "axis"))), emit_i64s(b, I64S(stride)))));
}

/* One axis at a time. An end of 0 that wraps is the end of the axis. */
static bool write_composed_slice(writer *w, const slice_lists *s) {
    const char *source = "$0";
    for (int i = 0; i < s->count; i++) {
        long long begin = s->begins[i], end = s->ends[i] >= MAX_ELEMENTS ? 0 : s->ends[i];
        const char *definition = s->steps[i] == 1 ? CLAMPED_SLICE : STRIDED_SLICE;
        define_fragment(w, definition);
        source = writer_format(w,
                               "%.*s(%s, axis = %lld, begin = %lld, end = %lld, stride = %lld, "
                               "begin_wraps = %d, end_wraps = %d)",
                               (int)strcspn(definition, "("), definition,
                               i ? write_step(w, "%s", source) : source, (long long)s->axes[i],
                               begin, end, (long long)s->steps[i], begin < 0, end <= 0);
    }
    return write_node(w, "%s", source);
}

static bool save_slice(writer *w, const node *n, const operation *row) {
    (void)row;
    const fact *x = &n->inputs[0]->fact;
    slice_lists s = {0};
    const value *ends = n->inputs[2];
    bool computed = !ends->constant && follows_from_shapes(ends);
    bool exact = read_slice_lists(n, computed, &s);
    for (int i = 0; exact && i < s.count; i++) {
        s.axes[i] = axis_from_front(s.axes[i], x->rank);
        if (computed) {
            dim end = fact_item(&ends->fact, i);
            exact = s.steps[i] > 0 && s.begins[i] >= 0 && !dim_is_fixed(end) &&
                    dim_at_most(dim_of(0), end);
            continue;
        }
        dim size = x->shape[s.axes[i]];
        if (dim_is_fixed(size)) {
            s.begins[i] = bound_within(s.begins[i], size.value);
            s.ends[i] = bound_within(s.ends[i], size.value);
        }
        exact = s.steps[i] > 0 && s.ends[i] != 0 && s.ends[i] > -MAX_ELEMENTS &&
                s.begins[i] > -MAX_ELEMENTS && s.begins[i] < MAX_ELEMENTS;
    }
    if (exact && !computed && !tract_slices(n)) {
        return write_composed_slice(w, &s);
    }
    return exact &&
           write_node(w, "slice($0, axes = %s, begin = %s, end = %s, stride = %s)",
                      integers_text(w, s.axes, s.count), integers_text(w, s.begins, s.count),
                      computed ? "$2" : ends_text(w, &s), integers_text(w, s.steps, s.count));
}

static bool save_pad(writer *w, const node *n, const operation *row) {
    (void)row;
    pad_mode mode = ((const pad_attrs *)n->attrs)->mode;
    pad_amount amounts[MAX_RANK];
    double fill = 0;
    int rank = n->inputs[0]->fact.rank;
    bool exact = rank > 0 && pad_amounts(n, amounts) &&
                 (mode == PAD_CONSTANT ? pad_fill(n, &fill) && isfinite(fill) && (float)fill == fill
                                       : mode == PAD_EDGE || mode == PAD_REFLECT);
    text pairs = {0};
    for (int axis = 0; exact && axis < rank; axis++) {
        dim before = amounts[axis].before;
        dim after = amounts[axis].after;
        exact =
            dim_is_fixed(before) && dim_is_fixed(after) && before.value >= 0 && after.value >= 0;
        text_format(&pairs, "%s(%lld, %lld)", axis ? ", " : "", (long long)before.value,
                    (long long)after.value);
    }
    const char *padding = writer_keep(w, &pairs);
    /* tract refuses the standard's spelling, 'replicate'. */
    w->extensions |= exact && mode == PAD_EDGE ? USES_TRACT_CORE : 0;
    return exact && write_node(w, "pad($0, padding = [%s], border = '%s', value = %s)", padding,
                               mode == PAD_EDGE ? "replicated" : pad_mode_names[mode],
                               scalar_text(w, (float)fill));
}

static bool save_expand(writer *w, const node *n, const operation *row) {
    (void)row;
    const fact *y = &n->outputs[0]->fact;
    if (fact_is_fixed(y)) {
        return write_node(w, "tract_core_broadcast(@0, shape = %s)", fixed_shape_text(w, y));
    }
    /* tract wants the result's very shape, where a size of 1 would keep the input's. */
    const fact *shape = &n->inputs[1]->fact;
    bool exact = follows_from_shapes(n->inputs[1]) && dim_is(fact_count(shape), y->rank);
    for (int axis = 0; exact && axis < y->rank; axis++) {
        exact = dim_equal(shape->items[axis], y->shape[axis]);
    }
    text sizes = {0};
    for (int axis = 0; exact && axis < y->rank; axis++) {
        dim size = y->shape[axis];
        text_format(&sizes, dim_is_fixed(size) ? "%s%lld" : "%s$1[%lld]", axis ? ", " : "",
                    (long long)(dim_is_fixed(size) ? size.value : axis));
    }
    return exact && write_node(w, "tract_core_broadcast(@0, shape = [%s])", writer_keep(w, &sizes));
}

static bool save_shape(writer *w, const node *n, const operation *row) {
    (void)row;
    const shape_attrs *attrs = n->attrs;
    int64_t rank = n->inputs[0]->fact.rank;
    long long begin = bound_within(attrs->start, rank);
    long long end = bound_within(attrs->end, rank);
    if (begin == 0 && end == rank) {
        return write_node(w, "tract_core_shape_of($0)");
    }
    return write_node(w, "slice(%s, axes = [0], begin = [%lld], end = [%lld])",
                      write_step(w, "tract_core_shape_of($0)"), begin, end);
}

static bool save_copy(writer *w, const node *n, const operation *row) {
    (void)n;
    (void)row;
    return write_node(w, "copy($0)");
}

const operation shape_operations[] = {
    {"reshape(input, shape, axis_start = 0, axis_count = -1)", .load = load_reshape,
     .op = &op_reshape, .save = save_reshape},
    {"transpose(input, axes)", .load = load_transpose, .op = &op_transpose, .save = save_transpose},
    {"concat(values, axis)", .load = load_concat, .op = &op_concat, .save = save_concat},
    {"slice(input, axes, begin, end, stride = [])", .load = load_slice, .op = &op_slice,
     .save = save_slice},
    {CLAMPED_SLICE, .load = load_composed_slice},
    {STRIDED_SLICE, .load = load_composed_slice},
    {"squeeze(input, axes)", .load = load_by_sizes, .op = &op_squeeze, .save = save_by_axes},
    {"unsqueeze(input, axes)", .load = load_by_sizes, .op = &op_unsqueeze, .save = save_by_axes},
    {"pad(input, padding, border = 'constant', value = 0.0)", .load = load_pad, .op = &op_pad,
     .save = save_pad},
    {"copy(x) = x", .op = &op_identity, .save = save_copy},
    {OPAQUE_COPY, .load = load_copy},
    {"split(value, axis, ratios)", .load = load_split},
    {"tile(input, repeats)", .load = load_tile},
    {.definition = "copy_n(x, times) = [x] * times"},
    {.definition =
         "stack(values, axis) = concat([for v in values yield unsqueeze(v, [axis])], axis)"},
    {.definition = "unstack(value, axis) = [for i in range_of([0] * integer(shape_of(value)[axis]))"
                   "  yield squeeze(slice(value, [axis], [i], [i + 1]), [axis])]"},
    {"tract_core_shape_of(input) = sprat_shape(input, end = 12)", .op = &op_shape,
     .save = save_shape},
    {"tract_core_broadcast(input, shape)", .load = load_by_sizes, .op = &op_expand,
     .save = save_expand},
    {"tract_core_downsample(input, axis, stride, modulo = 0)", .load = load_downsample},
    {.definition =
         "tract_core_dyn_slice(input, start, end, len = 0, axis = 0, to_the_end = 0) -> (y) {"
         "  last = 9223372036854775807 if to_the_end else end;"
         "  y = sprat_slice(input, reshape(tract_core_cast(start, 'i64'), [1]),"
         "                  reshape(tract_core_cast(last, 'i64'), [1]), [axis]); }"},
    {.definition = "tract_core_force_eval(inputs, slots = []) = inputs"},
    {0},
};
