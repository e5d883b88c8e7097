/* Turning a node into constants. */
#include "base/cpu.h"
#include "base/watch.h"
#include "graph/evaluate.h"
#include "graph/rewrite.h"
#include "tensor/container.h"

enum {
    WORK_PER_ELEMENT = 16, /* keeping an element counts as much more than reading one */
    FREE_WORK = 1 << 15,   /* enough for shapes and small tables, which always fold */
};

static bool fold_items(builder *b, const fact *f, value **output) {
    int64_t wide[MAX_ITEMS], shape[MAX_RANK];
    int32_t narrow[MAX_ITEMS];
    bool flags[MAX_ITEMS];
    int count = 0;
    if (!f->items || !fact_integers(f, wide, MAX_ITEMS, &count)) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        narrow[i] = (int32_t)wide[i];
        flags[i] = wide[i] != 0;
    }
    for (int axis = 0; axis < f->rank; axis++) {
        shape[axis] = f->shape[axis].value;
    }
    const void *data = f->type == SPRAT_I64   ? (void *)wide
                       : f->type == SPRAT_I32 ? (void *)narrow
                                              : flags;
    *output = emit_data(b, f->type, f->rank, shape, data);
    return true;
}

static bool can_evaluate(const node *n, int64_t max_elements) {
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i] && !n->inputs[i]->constant) {
            return false;
        }
    }
    for (int i = 0; i < n->output_count; i++) {
        const fact *f = &n->outputs[i]->fact;
        if (!fact_is_fixed(f) || fact_count(f).value > max_elements) {
            return false;
        }
    }
    return true;
}

/* A reshape of a constant, or a contiguous slice, shares its memory. Else *result stays NULL. */
static status share_elements(const node *n, const view *inputs, tensor **result, arena *work) {
    view output = view_of_fact(&n->outputs[0]->fact);
    step s = {.node = n,
              .attrs = n->attrs,
              .out = &output,
              .input_count = n->input_count,
              .output_count = 1};
    s.in = arena_copy(work, inputs, (size_t)n->input_count * sizeof(view));
    if (!s.in) {
        return fail_memory();
    }
    step_arrange(&s);
    output = step_viewed(&s);
    if (!view_same_strides(&s.in[0], &inputs[0]) || !view_is_dense(&output)) {
        return SPRAT_OK;
    }
    return tensor_within(inputs[0].constant, output.data, output.rank, output.shape, result);
}

/* What every operator costs. Those that do more report it as they go. */
static int64_t least_work(const node *n) {
    int64_t work = 0;
    for (int i = 0; i < n->input_count && !(n->op->flags & (OP_VIEW | OP_SHAPE_ONLY)); i++) {
        work = min_i64(work + (n->inputs[i] ? n->inputs[i]->constant->count : 0), NO_BUDGET);
    }
    for (int i = 0; i < n->output_count; i++) {
        work = min_i64(work + fact_count(&n->outputs[i]->fact).value * WORK_PER_ELEMENT, NO_BUDGET);
    }
    return work;
}

static int64_t ration_of(const graph *root) {
    return root->foldable_elements * WORK_PER_ELEMENT + FREE_WORK;
}

static status evaluate_on_budget(graph *root, const node *n, const view *inputs,
                                 const view *outputs, arena *work) {
    watch_budget(ration_of(root));
    status result = watch_spend(least_work(n));
    result =
        result == SPRAT_OK ? node_evaluate(root->target.backend, n, inputs, outputs, work) : result;
    int64_t left = watch_budget(NO_BUDGET);
    root->foldable_elements =
        clamp_i64((left - FREE_WORK) / WORK_PER_ELEMENT, 0, root->foldable_elements);
    return result;
}

static status compute(graph *root, const node *n, tensor **results, arena *work) {
    view *inputs = arena_new(work, view, n->input_count);
    view *outputs = arena_new(work, view, n->output_count);
    if (!inputs || !outputs) {
        return fail_memory();
    }
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = n->inputs[i] ? view_of_tensor(n->inputs[i]->constant) : (view){0};
    }
    if ((n->op->flags & OP_VIEW) && !dim_is(fact_count(&n->outputs[0]->fact), 0)) {
        TRY(share_elements(n, inputs, &results[0], work));
        if (results[0]) {
            return SPRAT_OK;
        }
    }
    if (least_work(n) > ration_of(root)) {
        return SPRAT_ERROR_LIMIT;
    }
    for (int i = 0; i < n->input_count; i++) {
        inputs[i].constant = NULL; /* a form that is packed for one use is not worth keeping */
    }
    for (int i = 0; i < n->output_count; i++) {
        outputs[i] = view_of_fact(&n->outputs[i]->fact);
        TRY(tensor_create(outputs[i].type, outputs[i].rank, outputs[i].shape, &results[i]));
        outputs[i].data = results[i]->data;
    }
    TRY(evaluate_on_budget(root, n, inputs, outputs, work));
    for (int i = 0; i < n->output_count; i++) {
        tensor *t = results[i];
        TRY(elements_rehome(t->type, t->data, t->count, &t->heap));
    }
    return SPRAT_OK;
}

bool emit_folded(builder *b, const node *n, int64_t max_elements, value **outputs) {
    if (!node_is_foldable(b->graph->target.backend, n)) {
        return false;
    }
    if (!can_evaluate(n, max_elements)) {
        return n->output_count == 1 && fold_items(b, &n->outputs[0]->fact, outputs);
    }
    arena work = {0};
    tensor **results = arena_new(&work, tensor *, n->output_count);
    float_mode mode = float_mode_enter();
    status computed = results ? compute(b->graph->root, n, results, &work) : fail_memory();
    float_mode_leave(mode);
    /* Any other failure is left for the run to report, if it ever gets there. */
    builder_check(b, computed == SPRAT_ERROR_MEMORY ? computed : watch_status());
    for (int i = 0; computed == SPRAT_OK && i < n->output_count; i++) {
        sprat_tensor result = tensor_public(results[i]);
        computed = container_is_sound(&result) ? SPRAT_OK : SPRAT_ERROR_SHAPE;
    }
    for (int i = 0; results && i < n->output_count; i++) {
        if (computed == SPRAT_OK) {
            outputs[i] = emit_tensor(b, results[i]);
        }
        tensor_release(results[i]);
    }
    arena_free(&work);
    return computed == SPRAT_OK;
}

void fold_node(builder *b, node *n) {
    enum { MOST_OUTPUTS = 8 };
    int64_t limit = 0;
    for (int i = 0; i < n->input_count; i++) {
        limit += n->inputs[i] && n->inputs[i]->constant ? n->inputs[i]->constant->count : 0;
    }
    limit = max_i64(limit, ALWAYS_FOLDED);
    value *constants[MOST_OUTPUTS];
    if (n->output_count > MOST_OUTPUTS || !emit_folded(b, n, limit, constants)) {
        return;
    }
    for (int i = 0; i < n->output_count && b->status == SPRAT_OK; i++) {
        builder_replace(b, n->outputs[i], constants[i]);
    }
}

const rewrite folding_rewrites[] = {{NULL, fold_node}, {0}};
