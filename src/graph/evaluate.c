#include "graph/evaluate.h"

#include "base/cpu.h"
#include "base/watch.h"
#include "kernels/copy.h"

bool node_is_foldable(const backend *device, const node *n) {
    return !(n->op->flags & (OP_IMPURE | OP_DYNAMIC)) &&
           ((n->op->flags & OP_VIEW) || implementation_of(device, n->op).run);
}

/* Every fact is validated here, so shape rules need not guard against negative or overflowing
 * sizes. */
static status check_sizes(const fact *f) {
    int64_t sizes[MAX_RANK], count = 0;
    for (int axis = 0; axis < f->rank; axis++) {
        sizes[axis] = dim_is_fixed(f->shape[axis]) ? f->shape[axis].value : 1;
    }
    return f->rank == RANK_UNKNOWN ? SPRAT_OK : shape_check(f->type, f->rank, sizes, &count);
}

status node_infer(const node *n, const fact *const *inputs, fact *outputs, arena *items) {
    for (int i = 0; i < n->output_count; i++) {
        outputs[i] = fact_unknown(n->input_count ? inputs[0]->type : SPRAT_NONE);
    }
    inference c = {.node = n,
                   .attrs = n->attrs,
                   .in = inputs,
                   .out = outputs,
                   .input_count = n->input_count,
                   .output_count = n->output_count,
                   .arena = items};
    status result = n->op->infer(&c);
    for (int i = 0; result == SPRAT_OK && i < n->output_count; i++) {
        result = check_sizes(&outputs[i]);
    }
    return fail_at_node(n, inputs, result);
}

void step_arrange(step *s) {
    implementation how = step_implementation(s);
    if (how.arrange) {
        how.arrange(s);
        return;
    }
    for (int i = 0; i < s->input_count; i++) {
        view_set_order(&s->in[i], NULL);
    }
}

status step_prepare(step *s, arena *plan) {
    implementation how = step_implementation(s);
    if (!how.prepare) {
        return SPRAT_OK;
    }
    set_flushes_denormals(how.flags & OP_FLUSHES_DENORMALS);
    status prepared = how.prepare(s, plan);
    set_flushes_denormals(false);
    return prepared;
}

void view_copy(const view *to, const view *from, thread_pool *pool) {
    ASSERT(dtype_size(to->type) == dtype_size(from->type));
    copy_strided(dtype_size(to->type), to->rank, to->shape, to->data, to->strides, from->data,
                 from->strides, pool);
}

view step_viewed(const step *s) {
    view result = s->out[0];
    const view *input = &s->in[0];
    result.data =
        input->data ? (char *)input->data + s->offset * (int64_t)dtype_size(input->type) : NULL;
    result.constant = input->constant;
    return result;
}

/* Gives `arranged` memory of its own if it no longer has the strides of `given`. */
static status detach(view *arranged, const view *given, arena *work) {
    if (!view_same_strides(arranged, given)) {
        arranged->data = arena_alloc(work, 1, view_bytes(given));
    }
    return arranged->data || given->type == SPRAT_NONE ? SPRAT_OK : fail_memory();
}

static status run_arranged(step *s, const view *outputs, arena *work) {
    implementation how = step_implementation(s);
    for (int i = 0; i < s->output_count; i++) {
        TRY(detach(&s->out[i], &outputs[i], work));
    }
    TRY(step_prepare(s, work));
    s->scratch = s->scratch_bytes ? arena_alloc(work, 1, s->scratch_bytes + 256) : NULL;
    if (s->scratch_bytes && !s->scratch) {
        return fail_memory();
    }
    set_flushes_denormals(how.flags & OP_FLUSHES_DENORMALS);
    status ran = how.run(s, &(run_context){.heap = work});
    set_flushes_denormals(false);
    TRY(watch_stops(0) ? watch_status() : ran);
    for (int i = 0; i < s->output_count; i++) {
        if (s->out[i].data != outputs[i].data) {
            view_copy(&outputs[i], &s->out[i], NULL);
        }
    }
    return SPRAT_OK;
}

status node_evaluate(const backend *device, const node *n, const view *inputs, const view *outputs,
                     arena *work) {
    int64_t elements = 0;
    for (int i = 0; i < n->output_count; i++) {
        elements += view_count(&outputs[i]);
    }
    if (elements == 0) {
        return SPRAT_OK;
    }
    step s = {.node = n,
              .attrs = n->attrs,
              .input_count = n->input_count,
              .output_count = n->output_count,
              .threads = 1,
              .target = {.backend = device, .plain = true}};
    s.in = arena_copy(work, inputs, (size_t)n->input_count * sizeof(view));
    s.out = arena_copy(work, outputs, (size_t)n->output_count * sizeof(view));
    if (!s.in || !s.out) {
        return fail_memory();
    }
    if (n->op->flags & OP_SHAPE_ONLY) {
        return run_arranged(&s, outputs, work);
    }
    step_arrange(&s);
    for (int i = 0; i < n->input_count; i++) {
        TRY(detach(&s.in[i], &inputs[i], work));
        if (s.in[i].data != inputs[i].data) {
            s.in[i].constant = NULL;
            view_copy(&s.in[i], &inputs[i], NULL);
        }
    }
    if (n->op->flags & OP_VIEW) {
        view viewed = step_viewed(&s);
        view_copy(&outputs[0], &viewed, NULL);
        return SPRAT_OK;
    }
    return run_arranged(&s, outputs, work);
}
