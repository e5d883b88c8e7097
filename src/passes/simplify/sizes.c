/* Shape arithmetic. Exporters ask every layer for its shape. Asking the graph's inputs instead lets
 * all layers share a few nodes, and frees their results for fusion. */
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

/* An axis of a value that has a given size. */
typedef struct size_source {
    value *value;
    int axis;
} size_source;

static size_source origin_in(value *v, dim size) {
    for (int axis = 0; v && axis < v->fact.rank; axis++) {
        if (dim_equal(v->fact.shape[axis], size)) {
            return (size_source){v, axis};
        }
    }
    return (size_source){0};
}

static size_source origin_in_inputs(const graph *g, dim size) {
    enum { MOST_SEARCHED = 256 };
    size_source found = {0};
    for (size_t i = 0; i < g->inputs.count && i < MOST_SEARCHED && !found.value; i++) {
        found = origin_in(g->inputs.items[i].value, size);
    }
    return found;
}

/* The earliest value nearby that has the size. */
static size_source origin_upstream(value *v, dim size) {
    enum { MOST_STEPS = 64 };
    size_source found = origin_in(v, size);
    for (int i = 0; i < MOST_STEPS && found.value && found.value->producer; i++) {
        const node *n = found.value->producer;
        size_source earlier = {0};
        for (int input = 0; input < n->input_count && !earlier.value; input++) {
            earlier = origin_in(n->inputs[input], size);
        }
        if (!earlier.value) {
            break;
        }
        found = earlier;
    }
    return found;
}

static bool reads_origin(const value *v, size_source o) {
    const node *n = value_from(v, &op_shape);
    const shape_attrs *attrs = n ? n->attrs : NULL;
    return n && n->inputs[0] == o.value && attrs->start == o.axis && attrs->end == o.axis + 1;
}

/* Whether `v` already is what rebuild() would make. */
static bool is_rebuilt(const value *v, const size_source *origins, int count) {
    if (v->fact.rank == 0) {
        const node *squeeze = value_from(v, &op_squeeze);
        return squeeze && reads_origin(squeeze->inputs[0], origins[0]);
    }
    const node *concat = value_from(v, &op_concat);
    if (count == 1 || !concat || concat->input_count != count) {
        return count == 1 && reads_origin(v, origins[0]);
    }
    for (int i = 0; i < count; i++) {
        const value *piece = concat->inputs[i];
        if (origins[i].value ? !reads_origin(piece, origins[i]) : !piece->constant) {
            return false;
        }
    }
    return true;
}

static value *rebuild(builder *b, const fact *f, const size_source *origins, int count) {
    value *pieces[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        pieces[i] = origins[i].value ? emit_size_of_axis(b, origins[i].value, origins[i].axis)
                                     : emit_i64s(b, &f->items[i].value, 1);
    }
    if (f->rank == 0) {
        return emit_squeeze(b, pieces[0], 0);
    }
    return count == 1 ? pieces[0] : emit_concat(b, 0, pieces, count);
}

static void read_sizes_at_their_origin(builder *b, node *n) {
    value *v = n->output_count == 1 ? n->outputs[0] : NULL;
    if (!v || !v->fact.items || v->fact.type != SPRAT_I64 || v->fact.rank > 1 ||
        fact_count(&v->fact).value > MAX_RANK) {
        return;
    }
    int count = (int)fact_count(&v->fact).value;
    size_source origins[MAX_RANK] = {0};
    bool symbolic = false;
    for (int i = 0; i < count; i++) {
        dim size = v->fact.items[i];
        if (dim_is_fixed(size)) {
            continue;
        }
        origins[i] = origin_in_inputs(b->graph, size);
        if (!origins[i].value && n->op == &op_shape) {
            origins[i] = origin_upstream(n->inputs[0], size);
        }
        if (!origins[i].value) {
            return;
        }
        symbolic = true;
    }
    if (symbolic && !is_rebuilt(v, origins, count)) {
        builder_replace(b, v, rebuild(b, &v->fact, origins, count));
    }
}

const rewrite size_rewrites[] = {{NULL, read_sizes_at_their_origin}, {0}};
