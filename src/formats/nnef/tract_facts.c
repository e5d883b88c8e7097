/* What tract will know about each tensor of a file that is being written, and so what it can load.
 *
 * tract checks every shape as it loads, where sprat leaves to the run what it cannot prove. It also
 * takes dimensions of one name to be equal, and computes sizes in a type of their own, TDim. */
#include <math.h>

#include "formats/nnef/writer.h"
#include "graph/evaluate.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/nn/attention.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "ops/nn/resize.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* Once the file needs sprat_core, tract will not load it anyway. */
static bool is_for_tract(const writer *w) {
    return w->tract && !(w->extensions & USES_SPRAT) && w->status == SPRAT_OK;
}

bool is_tract_size(const writer *w, const value *v) {
    return v && is_for_tract(w) && w->tract[v->id].is_size;
}

static const fact *known(const writer *w, const value *v) {
    static const fact absent = {.type = SPRAT_NONE};
    return !v ? &absent : v->constant ? &v->fact : &w->tract[v->id].fact;
}

static bool is_known_at_load(const writer *w, const value *v) {
    return !v || v->constant || is_tract_size(w, v);
}

void tract_note_inputs(writer *w, const graph *g) {
    w->dims = g->dims;
    w->tract = arena_new(&w->arena, tract_value, g->value_count);
    for (size_t i = 0; i < g->inputs.count && writer_check(w, w->tract ? SPRAT_OK : fail_memory());
         i++) {
        const value *input = g->inputs.items[i].value;
        fact *f = &w->tract[input->id].fact;
        *f = input->fact;
        for (int axis = 0; axis < f->rank; axis++) {
            const char *name = dim_name(f->shape[axis]);
            f->shape[axis] = name ? dim_symbol(g->dims, name) : f->shape[axis];
        }
    }
}

/* ---- Sizes as values ---- */

/* tract divides a size only by a number, and rounds down. */
static bool divides_in_tract(const writer *w, const node *n) {
    const fact *a = known(w, n->inputs[0]), *b = known(w, n->inputs[1]);
    return dim_is(fact_count(a), 1) && dim_is(fact_count(b), 1) && n->inputs[1]->constant &&
           dim_at_most(dim_of(0), fact_item(a, 0)) && dim_less(dim_of(0), fact_item(b, 0));
}

/* Whether tract computes the node at load, as TDim. */
static bool gives_size(const writer *w, const node *n) {
    const op *o = n->op;
    bool any_size = false, all_known = true;
    for (int i = 0; i < n->input_count; i++) {
        any_size = any_size || is_tract_size(w, n->inputs[i]);
        all_known = all_known && is_known_at_load(w, n->inputs[i]);
    }
    if (o == &op_shape || !any_size || !all_known) {
        return o == &op_shape;
    }
    if (o == &op_binary) {
        binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
        return kind == BINARY_ADD || kind == BINARY_SUB || kind == BINARY_MUL ||
               kind == BINARY_MIN || kind == BINARY_MAX ||
               (kind == BINARY_DIV && divides_in_tract(w, n));
    }
    bool only_moves = o == &op_slice || o == &op_gather || o == &op_squeeze || o == &op_unsqueeze ||
                      o == &op_reshape || o == &op_identity;
    bool multiplies = o == &op_reduce && ((const reduce_attrs *)n->attrs)->kind == REDUCE_PRODUCT &&
                      n->inputs[0]->fact.rank == 1;
    for (int i = 1; i < n->input_count; i++) {
        only_moves = only_moves && !is_tract_size(w, n->inputs[i]);
    }
    return o == &op_concat || only_moves || multiplies;
}

bool tract_wants_size(const writer *w, const node *n, int input) {
    const op *o = n->op;
    bool sets_shape = o == &op_reshape || o == &op_expand || o == &op_slice || o == &op_resize;
    bool all_known = true;
    for (int i = 0; o == &op_range && i < n->input_count; i++) {
        all_known = all_known && is_known_at_load(w, n->inputs[i]);
    }
    return is_tract_size(w, n->outputs[0]) || o == &op_cast || (o == &op_range && all_known) ||
           (sets_shape && input > 0);
}

/* ---- tract's rewrites ---- */

static bool gives_expanded(const writer *w, const node *n) {
    bool is_view = n->op->flags & OP_VIEW, any = false, all = true;
    for (int i = 0; i < (is_view ? 1 : n->input_count); i++) {
        const value *v = n->inputs[i];
        any = any || (v && w->tract[v->id].is_expanded);
        all = all && (!v || v->constant || w->tract[v->id].is_expanded);
    }
    return n->op == &op_expand ||
           (any && (is_view || n->op == &op_concat || (all && (n->op->flags & OP_ELEMENTWISE))));
}

/* tract moves a reshape through a product. That fails where the other operand has another size on
 * a reshaped axis: a depth that is free on one side only, or a batch that is broadcast. */
static bool misplaces_reshape(const writer *w, const node *n, int input) {
    const matmul_attrs *attrs = n->attrs;
    const fact *in[] = {known(w, n->inputs[0]), known(w, n->inputs[1])};
    const node *reshape = value_from(n->inputs[input], &op_reshape);
    bool fails = !dim_equal(fact_dim(in[0], attrs->transpose_a ? -2 : -1),
                            fact_dim(in[1], attrs->transpose_b ? -1 : -2));
    for (int axis = 0; reshape && axis < in[input]->rank - 2; axis++) {
        dim size = in[input]->shape[axis];
        fails = fails || (!dim_equal(size, fact_dim(known(w, reshape->inputs[0]), axis)) &&
                          !dim_equal(size, fact_dim(in[!input], axis - in[input]->rank)));
    }
    return fails && n->inputs[input]->producer;
}

/* It also drops a broadcast in front of a product, even where that changes the result. */
bool tract_needs_barrier(const writer *w, const node *n, int input) {
    const op *o = n->op;
    const value *x = n->inputs[input];
    bool is_product =
        o == &op_matmul || o == &op_conv || o == &op_conv_transpose || o == &op_attention;
    return is_product && is_for_tract(w) &&
           (w->tract[x->id].is_expanded || (o == &op_matmul && misplaces_reshape(w, n, input)));
}

/* ---- Shapes ---- */

/* A size that tract has another formula for. It is only known to equal one that is made alike. */
static dim opaque_size(writer *w, dim a, dim b, dim c, dim d) {
    typedef struct opaque {
        dim parts[4], size;
    } opaque;
    opaque made = {.parts = {a, b, c, d}};
    const opaque *earlier = map_get(&w->opaque_sizes, made.parts, sizeof made.parts);
    if (earlier) {
        return earlier->size;
    }
    made.size = dim_fresh(w->dims, ""); /* which no input's dimension is called */
    opaque *kept = arena_copy(&w->arena, &made, sizeof made);
    writer_check(w, kept ? map_put(&w->opaque_sizes, kept->parts, sizeof made.parts, kept)
                         : fail_memory());
    return made.size;
}

static bool is_opaque(dim size) {
    return dim_name(size) && !dim_name(size)[0];
}

/* For a -1 that stands for a free size, tract divides only by numbers and plain symbols. */
static bool resolves_reshape(const fact *sizes, const fact *y) {
    bool is_free = false, plain = true;
    for (int axis = 0; axis < y->rank; axis++) {
        dim size = y->shape[axis];
        if (dim_is(fact_item(sizes, axis), -1)) {
            is_free = !dim_is_fixed(size);
        } else {
            plain = plain && (dim_is_fixed(size) || (dim_is_symbol(size) && !is_opaque(size)));
        }
    }
    return plain || !is_free;
}

/* To sprat, a symbol that meets a number is that number. tract keeps the pair. */
static void note_broadcast(writer *w, const node *n, fact *y) {
    for (int axis = -y->rank; axis < 0; axis++) {
        dim *size = &y->shape[y->rank + axis];
        for (int i = 0; i < n->input_count && dim_is_fixed(*size); i++) {
            const fact *x = known(w, n->inputs[i]);
            if (x->rank >= -axis && !dim_is_fixed(fact_dim(x, axis))) {
                *size = opaque_size(w, *size, fact_dim(x, axis), dim_of(0), dim_of(0));
            }
        }
    }
}

/* tract moves a stride towards the inputs, which fails on a reshape and goes wrong on a softmax. */
static bool is_safe_to_stride(const value *v) {
    const node *unary = value_from(v, &op_unary);
    return !(unary ? unary->inputs[0] : v)->producer;
}

/* tract does not wrap or clamp the bounds on a free axis. Those that pass are right unless nothing
 * is left. */
bool tract_slices(const node *n) {
    slice_lists s = {0};
    bool computed = !n->inputs[2]->constant;
    bool plain = read_slice_lists(n, computed, &s);
    for (int i = 0; plain && i < s.count; i++) {
        bool ends_within = computed || s.ends[i] >= MAX_ELEMENTS ||
                           (s.ends[i] > 0 && s.ends[i] - 1 == s.begins[i]);
        bool is_fixed = !computed && dim_is_fixed(fact_dim(&n->inputs[0]->fact, (int)s.axes[i]));
        plain = (is_fixed || (s.begins[i] >= 0 && ends_within)) &&
                (s.steps[i] == 1 || is_safe_to_stride(n->inputs[0]));
    }
    return plain;
}

static bool note_slice(writer *w, const node *n, const fact *const *in, fact *y) {
    slice_lists s = {0};
    bool computed = !n->inputs[2]->constant, plain = tract_slices(n);
    if (!read_slice_lists(n, computed, &s) ||
        (computed && !(plain && is_tract_size(w, n->inputs[2])))) {
        return false;
    }
    for (int i = 0; i < s.count; i++) {
        int axis = axis_from_front(s.axes[i], y->rank);
        dim whole = in[0]->shape[axis], begin = dim_of(s.begins[i]);
        dim end = computed                    ? fact_item(in[2], i)
                  : s.ends[i] >= MAX_ELEMENTS ? whole
                                              : dim_of(s.ends[i]);
        if (!plain && is_opaque(whole)) {
            return false; /* tract takes exponential time over bounds that are clamped in layers */
        }
        if (computed || !dim_is_fixed(whole)) {
            y->shape[axis] = plain && s.steps[i] == 1
                                 ? dim_sub(end, begin)
                                 : opaque_size(w, whole, begin, end, dim_of(s.steps[i]));
        }
    }
    return true;
}

/* tract does not simplify the length of a range. */
static bool note_range(writer *w, const node *n, const fact *const *in, fact *y) {
    dim start = fact_item(in[0], 0), end = fact_item(in[1], 0), stride = fact_item(in[2], 0);
    if (!tract_wants_size(w, n, 0)) {
        y->shape[0] = dim_unknown();
        return true;
    }
    y->shape[0] =
        dim_is(stride, 1) ? dim_sub(end, start) : opaque_size(w, start, end, stride, dim_of(0));
    return n->inputs[2]->constant != NULL;
}

/* Whether each of the first `count` sizes of `x` is 1, or that of `y` as broadcasting aligns them.
 */
static bool stretches_to(const fact *x, int count, const fact *y) {
    bool fits = true;
    for (int axis = 0; axis < count; axis++) {
        fits = fits && (dim_is(x->shape[axis], 1) ||
                        dim_equal(x->shape[axis], fact_dim(y, axis - x->rank)));
    }
    return fits;
}

static bool joins_equal_sizes(const writer *w, const node *n) {
    const fact *first = known(w, n->inputs[0]);
    int along = axis_from_front(((const concat_attrs *)n->attrs)->axis, first->rank);
    bool equal = true;
    for (int i = 1; i < n->input_count; i++) {
        for (int axis = 0; axis < first->rank; axis++) {
            equal = equal && (axis == along || dim_equal(first->shape[axis],
                                                         fact_dim(known(w, n->inputs[i]), axis)));
        }
    }
    return equal;
}

/* A free axis may only be scaled by a whole factor or divisor. */
static bool resizes_in_tract(const writer *w, const node *n) {
    const value *scales = n->inputs[RESIZE_INPUT_SCALES];
    const fact *x = known(w, n->inputs[0]);
    bool fits = (!scales || scales->constant) && is_known_at_load(w, n->inputs[RESIZE_INPUT_SIZES]);
    for (int axis = 0; fits && scales && scales->fact.type == SPRAT_F32 &&
                       axis < min_i64(scales->constant->count, x->rank);
         axis++) {
        float scale = ((const float *)scales->fact.data)[axis];
        fits = dim_is_fixed(x->shape[axis]) || scale == floorf(scale) ||
               1 / scale == floorf(1 / scale);
    }
    return fits;
}

/* Checks what tract checks, and corrects `y` where it knows less than sprat. */
static bool check_shapes(writer *w, const node *n, const fact *const *in, fact *y) {
    const op *o = n->op;
    if ((o == &op_reshape || o == &op_expand) && fact_is_fixed(&n->outputs[0]->fact)) {
        fact_copy_shape(y, &n->outputs[0]->fact); /* it is written as numbers */
    }
    if (o == &op_reshape || o == &op_squeeze) {
        return dim_equal(fact_count(in[0]), fact_count(y)) &&
               (o == &op_squeeze || resolves_reshape(in[1], y));
    }
    if (o == &op_expand) {
        return stretches_to(in[0], in[0]->rank, y);
    }
    if (o == &op_matmul) { /* it does not broadcast a batch of free size */
        return stretches_to(in[0], in[0]->rank - 2, y) && stretches_to(in[1], in[1]->rank - 2, y);
    }
    if (o == &op_conv || o == &op_conv_transpose || o == &op_pool) {
        return dim_is_fixed(fact_dim(in[0], 1)) && (o == &op_pool || fact_is_fixed(in[1]));
    }
    if (o == &op_range) {
        return note_range(w, n, in, y);
    }
    if (o == &op_binary || o == &op_where) {
        note_broadcast(w, n, y);
    }
    return o == &op_concat   ? joins_equal_sizes(w, n)
           : o == &op_slice  ? note_slice(w, n, in, y)
           : o == &op_resize ? resizes_in_tract(w, n)
                             : true;
}

bool tract_loads(writer *w, const node *n) {
    if (!is_for_tract(w)) {
        return true;
    }
    const fact **in = (const fact **)arena_new(&w->arena, fact *, n->input_count);
    fact *out = arena_new(&w->arena, fact, n->output_count);
    if (!in || !out) {
        return writer_check(w, fail_memory());
    }
    for (int i = 0; i < n->input_count; i++) {
        in[i] = known(w, n->inputs[i]);
    }
    status inferred = node_infer(n, in, out, &w->arena);
    writer_check(w, inferred == SPRAT_ERROR_MEMORY ? inferred : dim_pool_check(w->dims));
    bool is_size = gives_size(w, n) && out->items;
    if (inferred != SPRAT_OK || !check_shapes(w, n, in, out)) {
        return false;
    }
    for (int i = 0; i < n->output_count; i++) {
        out[i].items = is_size ? out[i].items : NULL;
        for (dim *size = out[i].shape; size < out[i].shape + out[i].rank; size++) {
            *size = dim_is_unknown(*size) ? dim_fresh(w->dims, NULL) : *size;
        }
        w->tract[n->outputs[i]->id] =
            (tract_value){.fact = out[i], .is_size = is_size, .is_expanded = gives_expanded(w, n)};
    }
    return true;
}
