#include "passes/batch.h"

#include <string.h>

#include "ops/shape/shape.h"
#include "passes/simplify/simplify.h"

static dim batch_symbol(const graph *g) {
    return dim_symbol(g->dims, "batch");
}

static dim length_symbol(const graph *g) {
    return dim_symbol(g->dims, "length");
}

/* `context` is a symbol and its size. */
static dim bind_symbol(void *context, dim symbol) {
    const dim *binding = context;
    return dim_equal(symbol, binding[0]) ? binding[1] : symbol;
}

dim dim_at_length(const graph *g, dim size, int64_t length) {
    return dim_substitute(size, bind_symbol, (dim[]){length_symbol(g), dim_of(length)});
}

static bool is_free_of_batch(const graph *g, dim size) {
    return dim_is_fixed(size) ||
           (!dim_mentions(size, batch_symbol(g)) && dim_is_fixed(dim_at_length(g, size, 1)));
}

static bool has_items_free_of_batch(const graph *g, const fact *f) {
    bool known = f->items != NULL;
    for (int64_t i = 0; known && i < fact_count(f).value; i++) {
        known = is_free_of_batch(g, f->items[i]);
    }
    return known;
}

/* The one axis that is the batch, or AXIS_NONE. False if any other may depend on the batch. */
static bool find_batch_axis(const graph *g, const fact *f, int *found) {
    *found = AXIS_NONE;
    for (int axis = 0; axis < f->rank; axis++) {
        if (!is_free_of_batch(g, f->shape[axis])) {
            if (*found != AXIS_NONE || !dim_equal(f->shape[axis], batch_symbol(g))) {
                return false;
            }
            *found = axis;
        }
    }
    return f->rank != RANK_UNKNOWN && !dtype_is_container(f->type);
}

/* `axes` has each input's batch axis, and `targets` room for as many. */
static bool maps_batch_to_batch(const node *n, dim batch, const int *axes, int *targets) {
    for (int output = 0; output < n->output_count; output++) {
        memcpy(targets, axes, (size_t)n->input_count * sizeof *axes);
        node_map_axes(n, targets, output);
        for (int i = 0; i < n->input_count; i++) {
            if (axes[i] != AXIS_NONE &&
                (targets[i] == AXIS_NONE ||
                 !dim_equal(n->outputs[output]->fact.shape[targets[i]], batch))) {
                return false;
            }
        }
    }
    return true;
}

/* `counts` marks the values that are computed from the size of the batch. Only a reshape or an
 * expand may carry such a size into the data, and then only as the size of its axis. */
static bool keeps_items_apart(const graph *g, const node *n, bool *counts, int *axes) {
    bool from_count = (n->op->flags & OP_SHAPE_ONLY) != 0, batched_input = false;
    for (int i = 0; i < n->input_count && !(n->op->flags & OP_SHAPE_ONLY); i++) {
        int axis = axes[i] = AXIS_NONE;
        bool sizes = i == 1 && (n->op == &op_reshape || n->op == &op_expand);
        if (!n->inputs[i] || !find_batch_axis(g, &n->inputs[i]->fact, &axis)) {
            continue;
        }
        from_count |= counts[n->inputs[i]->id] && !sizes;
        batched_input |= axis != AXIS_NONE;
        axes[i] = axis;
    }
    if (batched_input && !maps_batch_to_batch(n, batch_symbol(g), axes, axes + n->input_count)) {
        return false;
    }
    for (int output = 0; output < n->output_count; output++) {
        int axis = AXIS_NONE;
        const value *v = n->outputs[output];
        counts[v->id] = from_count && !has_items_free_of_batch(g, &v->fact);
        if (!find_batch_axis(g, &v->fact, &axis) ||
            (axis != AXIS_NONE && (from_count || !(batched_input || n->op == &op_expand)))) {
            return false;
        }
    }
    return !(n->op->flags & (OP_IMPURE | OP_DYNAMIC));
}

static status prove(graph *g, bool *proven) {
    bool *counts = arena_new(&g->arena, bool, g->value_count);
    if (!counts) {
        return fail_memory();
    }
    *proven = true;
    for (const node *n = g->first; n && *proven; n = n->next) {
        int *axes = arena_new(&g->arena, int, 2 * n->input_count);
        TRY(axes ? SPRAT_OK : fail_memory());
        *proven = keeps_items_apart(g, n, counts, axes);
    }
    for (size_t i = 0; i < g->outputs.count; i++) {
        *proven = *proven && !counts[g->outputs.items[i].value->id];
    }
    return SPRAT_OK;
}

status graph_for_inputs(const graph *source, const free_inputs *inputs, graph **result) {
    TRY(graph_create(NULL, result));
    graph *g = *result;
    value **copies = arena_new(&g->arena, value *, source->inputs.count);
    if (!copies) {
        return fail_memory();
    }
    builder b = {.graph = g};
    for (size_t i = 0; i < source->inputs.count; i++) {
        const view *v = &inputs->views[i];
        if (inputs->batch_axes && inputs->batch_axes[i] == AXIS_NONE) {
            copies[i] = emit_data(&b, v->type, v->rank, v->shape, v->data);
            continue;
        }
        fact f = fact_of_shape(v->type, v->rank, v->shape);
        if (inputs->batch_axes) {
            f.shape[inputs->batch_axes[i]] = batch_symbol(g);
        }
        if (inputs->length_axes && inputs->length_axes[i] != AXIS_NONE) {
            f.shape[inputs->length_axes[i]] = length_symbol(g);
        }
        TRY(graph_add_input(g, source->inputs.items[i].name, &f, &copies[i]));
    }
    TRY(emit_graph_as_outputs(&b, source, copies, NULL));
    return simplify(g);
}

status batch_graph(const graph *source, const free_inputs *inputs, graph **result) {
    bool proven = false;
    status made = graph_for_inputs(source, inputs, result);
    made = made == SPRAT_OK ? prove(*result, &proven) : made;
    if (made != SPRAT_OK || !proven) {
        graph_free(*result);
        *result = NULL;
    }
    return made;
}
