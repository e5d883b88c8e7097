/* A walk back from the outputs visits each value that must stay the same at the positions that are
 * kept. Either its operator passes that requirement on to its inputs, or the probe has to check it.
 */
#include "passes/padding.h"

#include <string.h>

#include "kernels/attention/attention.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/nn/attention.h"
#include "ops/shape/shape.h"

/* So many positions are always kept. Above, lengths lie at most an eighth apart. */
enum { SHORTEST = 4, LENGTHS_PER_DOUBLING = 8 };

int64_t cut_length(int64_t needed, int64_t full) {
    int64_t spacing = SHORTEST;
    while (2 * spacing * LENGTHS_PER_DOUBLING <= needed) {
        spacing *= 2;
    }
    return min_i64(round_up(needed, spacing), full);
}

/* ---- The proof ---- */

typedef struct value_notes {
    bool costly; /* it comes after a product, so the probe may not compute it */
    bool needed;
    bool probed;
} value_notes;

typedef struct proof {
    builder b;
    int64_t full;
    value_notes *notes;
    LIST(value *) masks;
    LIST(value *) probed;
} proof;

/* Whether a size is the length or, without `follows`, one number, at every length that may run. */
static bool size_is(const proof *p, dim size, bool follows) {
    if (dim_is_fixed(size)) {
        return !follows;
    }
    dim whole = dim_at_length(p->b.graph, size, p->full);
    if (dim_is_symbol(size)) {
        return follows && dim_is_fixed(whole);
    }
    for (int64_t length = 0; length < p->full;) {
        length = cut_length(length + 1, p->full);
        if (!dim_is_fixed(whole) ||
            !dim_is(dim_at_length(p->b.graph, size, length), follows ? length : whole.value)) {
            return false;
        }
    }
    return true;
}

static bool is_length(const proof *p, const value *v, int axis) {
    return size_is(p, fact_dim(&v->fact, axis), true);
}

/* Sets a bit for each axis that is the length. False unless all others are constant. */
static bool find_length_axes(const proof *p, const value *v, uint32_t *axes) {
    bool known = v->fact.rank != RANK_UNKNOWN && !dtype_is_indirect(v->fact.type);
    *axes = 0;
    for (int axis = 0; known && axis < v->fact.rank; axis++) {
        bool length = is_length(p, v, axis);
        *axes |= (uint32_t)length << axis;
        known = length || size_is(p, v->fact.shape[axis], false);
    }
    return known;
}

static bool is_cheap(const proof *p, const value *v) {
    return !p->notes[v->id].costly;
}

/* Its axis before the last is for the queries if it is the length, and else has size 1. */
static void add_mask(proof *p, value *mask) {
    bool by_query = is_length(p, mask, -2);
    builder_check(&p->b, list_push(&p->masks, by_query ? mask : emit_unsqueeze(&p->b, mask, -2)));
}

/* Adds the mask of the positions along `axis` at which any weight is not zero. */
static void add_weights(proof *p, value *weights, int axis) {
    builder *b = &p->b;
    value *flags = emit_move_axis(b, emit_cast(b, weights, SPRAT_BOOL), axis, -1);
    for (int rank = weights->fact.rank; rank > 1; rank--) {
        flags = emit_reduce(b, REDUCE_MAX, flags, emit_i64s(b, I64S(0)), false);
    }
    add_mask(p, flags);
}

/* A window or a length would change which key is the best in a row, and so which are hidden. */
static bool attends_under_mask(proof *p, const node *n, int input, int axis) {
    const attention_attrs *attrs = n->attrs;
    value *mask = n->inputs[ATTENTION_MASK];
    int from_end = axis - n->inputs[input]->fact.rank;
    bool keys = input == ATTENTION_MASK
                    ? from_end == -1
                    : from_end == -2 && (input == ATTENTION_K || input == ATTENTION_V);
    uint32_t axes = 0;
    if (!keys || !mask || !is_cheap(p, mask) || !find_length_axes(p, mask, &axes) ||
        !is_length(p, mask, -1) || !is_length(p, n->inputs[ATTENTION_K], -2) ||
        !is_length(p, n->inputs[ATTENTION_V], -2) || n->inputs[ATTENTION_LENGTHS] ||
        attrs->left_window != WINDOW_OPEN || attrs->right_window != WINDOW_OPEN) {
        return false;
    }
    if (!p->notes[mask->id].probed) {
        p->notes[mask->id].probed = true;
        add_mask(p, mask);
    }
    return true;
}

static bool is_zero(const value *v) {
    double number = 1;
    return fact_scalar(&v->fact, &number) && number == 0;
}

/* The terms are a product with weights, or a choice between them and zero. */
static bool sums_under_mask(proof *p, const value *terms, int axis) {
    const node *n = terms->producer;
    int from_end = axis - terms->fact.rank;
    bool multiplies =
        value_from(terms, &op_binary) && ((const binary_attrs *)n->attrs)->kind == BINARY_MUL;
    bool chooses = value_from(terms, &op_where) && (is_zero(n->inputs[1]) || is_zero(n->inputs[2]));
    for (int i = 0; i < (multiplies ? 2 : chooses); i++) {
        value *weights = n->inputs[i];
        if (is_cheap(p, weights) && is_length(p, weights, from_end)) {
            bool inverted = chooses && is_zero(n->inputs[1]);
            add_weights(p, inverted ? emit_unary(&p->b, UNARY_NOT, weights) : weights, from_end);
            return true;
        }
    }
    return false;
}

static int inner_axis(const node *product, int input) {
    int last = product->inputs[input]->fact.rank - 1;
    return node_map_axis(product, input, last, 0) == AXIS_NONE ? last : last - 1;
}

static bool multiplies_by_mask(proof *p, const node *n, int input, int axis) {
    value *own = n->inputs[input], *other = n->inputs[1 - input];
    if (axis != inner_axis(n, input) || !is_length(p, other, inner_axis(n, 1 - input))) {
        return false;
    }
    if (is_cheap(p, own)) {
        add_weights(p, own, axis);
    }
    return is_cheap(p, own) || is_cheap(p, other);
}

static bool picks_first_tokens(const node *n, int axis) {
    int64_t indices[SHORTEST];
    int count = 0, rank = n->inputs[0]->fact.rank;
    bool first = axis == axis_from_front(((const gather_attrs *)n->attrs)->axis, rank) &&
                 fact_integers(&n->inputs[1]->fact, indices, SHORTEST, &count);
    for (int i = 0; first && i < count; i++) {
        first = indices[i] >= 0 && indices[i] < SHORTEST;
    }
    return first;
}

/* For an axis of the length that the node does not keep. */
static bool ignores_padding(proof *p, const node *n, int input, int axis) {
    if (n->op == &op_attention) {
        return attends_under_mask(p, n, input, axis);
    }
    if (n->op == &op_reduce) {
        return input == 0 && ((const reduce_attrs *)n->attrs)->kind == REDUCE_SUM &&
               sums_under_mask(p, n->inputs[0], axis);
    }
    return n->op == &op_matmul ? multiplies_by_mask(p, n, input, axis)
                               : n->op == &op_gather && input == 0 && picks_first_tokens(n, axis);
}

/* A slice of constant size from a fixed start fits in the shortest length. */
static bool slices_from_fixed_starts(const proof *p, const node *n) {
    const fact *facts[] = {node_input_fact(n, 0), node_input_fact(n, 1), node_input_fact(n, 2),
                           node_input_fact(n, 3), node_input_fact(n, 4)};
    slice_range ranges[MAX_RANK];
    bool fixed = slice_ranges(facts, ranges);
    for (int axis = 0; fixed && axis < facts[0]->rank; axis++) {
        fixed = ranges[axis].step > 0 && size_is(p, ranges[axis].start, false);
    }
    return fixed;
}

/* The other inputs of these views only give sizes, which the facts show. */
static int data_input_count(const node *n) {
    bool sized = n->op == &op_reshape || n->op == &op_expand || n->op == &op_slice;
    return sized ? 1 : n->input_count;
}

/* Whether the output stays the same at the positions that are kept, given that the inputs do. */
static bool follows_inputs(proof *p, const node *n, int output) {
    uint32_t lengths = 0, reached = 0;
    if (!find_length_axes(p, n->outputs[output], &lengths)) {
        return false;
    }
    for (int i = 0; i < data_input_count(n); i++) {
        const value *x = n->inputs[i];
        uint32_t axes = 0;
        if (x && !find_length_axes(p, x, &axes) && !x->constant) {
            return false;
        }
        for (int axis = 0; x && n->op != &op_slice && axis < x->fact.rank; axis++) {
            int target = node_map_axis(n, i, axis, output);
            bool from_length = axes >> axis & 1, kept = target >= 0 && lengths >> target & 1;
            bool fits = !from_length          ? !kept || dim_is(x->fact.shape[axis], 1)
                        : target == AXIS_NONE ? ignores_padding(p, n, i, axis)
                                              : kept;
            if (!fits) {
                return false;
            }
            reached |= from_length && kept ? 1U << target : 0;
        }
    }
    return n->op == &op_slice ? slices_from_fixed_starts(p, n)
                              : reached == lengths || n->op == &op_expand;
}

static bool explain(proof *p, const node *n, int output) {
    value *v = n->outputs[output];
    uint32_t lengths = 0;
    bool checkable = is_cheap(p, v) && find_length_axes(p, v, &lengths);
    /* Rows of floats, such as embeddings, are large, so the probe takes them only if it must. */
    bool small = !lengths || !dtype_is_float(v->fact.type);
    if ((checkable && small) || !follows_inputs(p, n, output)) {
        return checkable && builder_check(&p->b, list_push(&p->probed, v));
    }
    for (int i = 0; i < data_input_count(n); i++) {
        if (n->inputs[i]) {
            p->notes[n->inputs[i]->id].needed = true;
        }
    }
    return true;
}

/* False if nothing is costly, so that cutting would not pay for the probe. */
static bool mark_costly(const proof *p) {
    bool any = false;
    for (const node *n = p->b.graph->first; n; n = n->next) {
        bool costly = !dim_is(node_cost(n).multiply_adds, 0);
        for (int i = 0; i < n->input_count; i++) {
            costly |= n->inputs[i] && !is_cheap(p, n->inputs[i]);
        }
        for (int i = 0; i < n->output_count; i++) {
            p->notes[n->outputs[i]->id].costly = costly;
        }
        any |= costly;
    }
    return any;
}

/* The model also computes the outputs that are not wanted, so those too must be valid at the
 * shorter length. */
static bool prove(proof *p, const bool *wanted) {
    const graph *g = p->b.graph;
    bool proven = mark_costly(p);
    for (size_t i = 0; proven && i < g->outputs.count; i++) {
        const value *v = g->outputs.items[i].value;
        uint32_t lengths = 0;
        proven = find_length_axes(p, v, &lengths) && !(wanted[i] && lengths);
        p->notes[v->id].needed = true;
    }
    for (const node *n = g->last; n && proven; n = n->previous) {
        for (int i = 0; i < n->output_count && proven; i++) {
            const value_notes *notes = &p->notes[n->outputs[i]->id];
            proven = !notes->needed || notes->probed || explain(p, n, i);
        }
    }
    return proven;
}

static status copy_probe(proof *p, graph *probe) {
    const graph *g = p->b.graph;
    for (size_t i = 0; i < p->probed.count; i++) {
        TRY(list_push(&p->masks, p->probed.items[i]));
    }
    value **inputs = arena_new(&probe->arena, value *, g->inputs.count);
    value **outputs = arena_new(&probe->arena, value *, p->masks.count);
    TRY(inputs && outputs ? SPRAT_OK : fail_memory());
    for (size_t i = 0; i < g->inputs.count; i++) {
        fact f = g->inputs.items[i].value->fact;
        for (int axis = 0; axis < f.rank; axis++) {
            f.shape[axis] =
                dim_is_fixed(f.shape[axis]) ? f.shape[axis] : dim_symbol(probe->dims, "length");
        }
        TRY(graph_add_input(probe, g->inputs.items[i].name, &f, &inputs[i]));
    }
    builder b = {.graph = probe};
    emit_graph(&b, g, inputs, p->masks.items, p->masks.count, outputs);
    TRY(b.status);
    for (size_t i = 0; i < p->masks.count; i++) {
        TRY(graph_add_output(probe, NULL, outputs[i], NULL));
    }
    return SPRAT_OK;
}

status find_padding_probe(const graph *source, const free_inputs *inputs, int64_t full,
                          const bool *wanted, padding_probe *result) {
    *result = (padding_probe){0};
    proof p = {.full = full};
    status made = graph_for_inputs(source, inputs, &p.b.graph);
    if (made == SPRAT_OK) {
        p.notes = arena_new(&p.b.graph->arena, value_notes, p.b.graph->value_count);
        bool proven = p.notes && prove(&p, wanted);
        made = p.notes ? p.b.status : fail_memory();
        result->mask_count = p.masks.count;
        made =
            made == SPRAT_OK && proven && p.masks.count ? graph_create(NULL, &result->graph) : made;
        made = made == SPRAT_OK && result->graph ? copy_probe(&p, result->graph) : made;
    }
    if (made != SPRAT_OK) {
        graph_free(result->graph);
        result->graph = NULL;
    }
    mem_free(p.masks.items);
    mem_free(p.probed.items);
    graph_free(p.b.graph);
    return made;
}

/* ---- Reading the probe's results ---- */

/* One past the last key that a query sees, by the test that attention itself makes. */
static int64_t last_visible(const sprat_tensor *mask, int64_t query, int64_t full) {
    int64_t queries = mask->shape[mask->rank - 2], end = 0;
    int64_t rows = (int64_t)element_count(mask) / full;
    attention_head head = {.keys = full, .boolean_mask = mask->dtype == SPRAT_BOOL, .mask_step = 1};
    for (int64_t row = query; query < queries && row < rows; row += queries) {
        const char *start = mask->data;
        attention_span keys = {.end = full,
                               .mask = start + (size_t)(row * full) * dtype_size(mask->dtype)};
        attention_survey(&head, &keys, &(attention_space){.isa = cpu()->isa});
        end = max_i64(end, keys.begin < keys.end ? keys.end : 0);
    }
    return end;
}

int64_t probe_needed_length(const sprat_tensor *masks, size_t count, int64_t full) {
    int64_t needed = min_i64(SHORTEST, full);
    /* A position that is kept is also a query, whose keys must be kept in turn. */
    for (int64_t query = 0; query < needed && needed < full; query++) {
        for (size_t i = 0; i < count; i++) {
            needed = max_i64(needed, last_visible(&masks[i], query, full));
        }
    }
    return cut_length(needed, full);
}

static bool starts_alike(const view *whole, const view *cut, int axis, int64_t whole_offset,
                         int64_t cut_offset) {
    size_t size = dtype_size(cut->type);
    if (axis >= cut->rank - 1) {
        return memcmp((const char *)whole->data + (size_t)whole_offset * size,
                      (const char *)cut->data + (size_t)cut_offset * size,
                      (size_t)view_span(cut, axis, cut->rank) * size) == 0;
    }
    bool alike = true;
    for (int64_t i = 0; alike && i < cut->shape[axis]; i++) {
        alike = starts_alike(whole, cut, axis + 1, whole_offset + i * whole->strides[axis],
                             cut_offset + i * cut->strides[axis]);
    }
    return alike;
}

bool probes_agree(const sprat_tensor *whole, const sprat_tensor *cut, size_t count) {
    bool agree = true;
    for (size_t i = 0; agree && i < count; i++) {
        view a = view_dense(whole[i].dtype, whole[i].rank, whole[i].shape, whole[i].data);
        view b = view_dense(cut[i].dtype, cut[i].rank, cut[i].shape, cut[i].data);
        agree = view_count(&b) == 0 || starts_alike(&a, &b, 0, 0, 0);
    }
    return agree;
}
