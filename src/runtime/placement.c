#include <string.h>

#include "base/watch.h"
#include "graph/evaluate.h"
#include "runtime/planner.h"

placed *planner_place(planner *p, const view *v, storage *s, int64_t offset) {
    return arena_copy(p->work,
                      &(placed){.view = *v, .storage = s, .offset = offset, .next_copy = NULL},
                      sizeof(placed));
}

/* Whether the value is all of a storage that is still free to move. */
static bool owns_storage(const placed *x) {
    int order[MAX_RANK];
    view_order(&x->view, order);
    const storage *s = x->storage;
    return s && !s->parent && s->boundary == NO_INDEX && x->offset == 0 &&
           (int64_t)view_bytes(&x->view) == s->size && view_has_order(&x->view, order);
}

/* ---- Copies ---- */

static status append_copy(planner *p, const node *cause, placed *source, const view *target,
                          placed **result) {
    draft *d = arena_new(p->work, draft, 1);
    placed **ports = arena_new(p->work, placed *, 2);
    view *views = arena_new(&p->plan->memory, view, 2);
    if (!d || !ports || !views) {
        return fail_memory();
    }
    ports[0] = source;
    views[0] = source->view;
    views[1] = *target;
    views[1].data = NULL;
    views[1].constant = NULL;
    step s = {.node = cause,
              .in = views,
              .out = views + 1,
              .input_count = 1,
              .output_count = 1,
              .target = p->target};
    *d = (draft){.call = {.run = p->target.backend->copy.run, .step = s, .is_copy = true},
                 .inputs = ports,
                 .outputs = ports + 1};
    TRY(planner_append(p, d));
    *result = ports[1];
    return SPRAT_OK;
}

typedef struct relayout {
    const view *from, *to;
} relayout;

static status build_relayout(void *context, void **form) {
    const relayout *r = context;
    tensor *t = NULL;
    TRY(tensor_create(r->to->type, 1, (int64_t[]){view_count(r->to)}, &t));
    view target = *r->to;
    target.data = t->data;
    view_copy(&target, r->from, NULL);
    *form = t;
    return SPRAT_OK;
}

static void release_relayout(void *form) {
    tensor_release(form);
}

/* A constant is copied once for all plans, unless repetition makes the copy larger than it. */
static status copy_constant(planner *p, const view *from, const view *to, placed **result) {
    static const packing relayouts = {.build = build_relayout, .destroy = release_relayout};
    view_key keys[] = {view_key_of(from), view_key_of(to)};
    const void *form = NULL;
    TRY(tensor_packed(from->constant, &relayouts, keys, sizeof keys, &(relayout){from, to}, &form));
    view copy = *to;
    copy.constant = (tensor *)form;
    copy.data = copy.constant->data;
    *result = planner_place(p, &copy, NULL, 0);
    return *result ? SPRAT_OK : fail_memory();
}

status planner_settle_inputs(planner *p, draft *d) {
    step *s = &d->call.step;
    for (int i = 0; i < s->input_count; i++) {
        placed *original = d->inputs[i], *found = original;
        while (found && !view_same_strides(&found->view, &s->in[i])) {
            found = found->next_copy;
        }
        if (found == original) {
            continue;
        }
        if (!found) {
            const view *from = &original->view;
            TRY(from->constant && view_count(from) <= from->constant->count
                    ? copy_constant(p, from, &s->in[i], &found)
                    : append_copy(p, s->node, original, &s->in[i], &found));
            found->next_copy = original->next_copy;
            original->next_copy = found;
        }
        d->inputs[i] = found;
        s->in[i].data = found->view.data;
        s->in[i].constant = found->view.constant;
    }
    return SPRAT_OK;
}

/* ---- Concatenation in place ---- */

/* Spreads out the rows of `x`, so that it has the strides of `joined`, if all its steps agree. */
static bool widen_rows(placed *x, const view *joined) {
    int order[MAX_RANK];
    view_order(joined, order);
    int inner = order[joined->rank - 1];
    bool possible =
        !x->storage->viewed && x->view.shape[inner] > 1 && view_has_order(&x->view, order);
    for (int axis = 0; axis < joined->rank; axis++) {
        possible = possible && (axis == inner || x->view.shape[axis] == joined->shape[axis]);
    }
    for (const reference *r = x->storage->references; r; r = r->next) {
        possible = possible && r->pitchable;
    }
    if (possible) {
        for (const reference *r = x->storage->references; r; r = r->next) {
            memcpy(r->pitchable->strides, joined->strides, sizeof joined->strides);
        }
        memcpy(x->view.strides, joined->strides, sizeof joined->strides);
    }
    return possible;
}

static void nest_inputs(draft *d) {
    /* Finding a place takes time in proportion to the number of inputs. */
    enum { MOST_NESTED = 256 };
    step *s = &d->call.step;
    for (int i = 0; i < s->input_count && i < MOST_NESTED; i++) {
        placed *x = d->inputs[i];
        if (x && owns_storage(x) &&
            (view_same_strides(&x->view, s->out) || widen_rows(x, s->out))) {
            int64_t offset = s->node->op->input_place(s, i) * (int64_t)dtype_size(s->out->type);
            storage_nest(x->storage, d->outputs[0]->storage, offset);
        }
    }
    for (int i = 0; i < s->input_count; i++) {
        s->in[i] = d->inputs[i] ? d->inputs[i]->view : s->in[i];
    }
}

/* ---- Calls ---- */

static implementation implementation_of_call(const call *c) {
    return c->is_copy ? c->step.target.backend->copy : step_implementation(&c->step);
}

static status refer(planner *p, const placed *x, view *v, bool pitchable) {
    if (!x || !x->storage) {
        return SPRAT_OK;
    }
    reference r = {.pointer = &v->data, .offset = x->offset, .pitchable = pitchable ? v : NULL};
    return storage_refer(&p->storages, x->storage, r, p->plan->call_count);
}

/* With one channel, or in planes, the rows in memory are not pixels. */
static bool takes_pitch(unsigned flags, const view *v) {
    return (flags & OP_PITCHED) ||
           ((flags & OP_PITCHED_CHANNELS) && v->shape[1] > 1 && v->strides[1] == 1);
}

status planner_append(planner *p, draft *d) {
    step *s = &d->call.step;
    implementation how = implementation_of_call(&d->call);
    unsigned flags = how.flags;
    s->threads = p->threads;
    for (int i = 0; i < s->output_count && !(flags & OP_DYNAMIC); i++) {
        int64_t size = (int64_t)view_bytes(&s->out[i]);
        storage *room = storage_add(&p->storages, NO_INDEX, size, p->plan->call_count);
        d->outputs[i] = room ? planner_place(p, &s->out[i], room, 0) : NULL;
        if (!d->outputs[i]) {
            return fail_memory();
        }
        TRY(refer(p, d->outputs[i], &s->out[i], i == 0 && takes_pitch(flags, &s->out[i])));
    }
    if (!d->call.is_copy && s->node->op->input_place) {
        nest_inputs(d);
    }
    for (int i = 0; i < s->input_count; i++) {
        bool covered = i == 0 || (i < 32 && (how.pitched_inputs >> i & 1));
        TRY(refer(p, d->inputs[i], &s->in[i], covered && takes_pitch(flags, &s->in[i])));
    }
    *(p->last ? &p->last->next : &p->first) = d;
    p->last = d;
    p->plan->call_count++;
    return SPRAT_OK;
}

status planner_export(planner *p, const node *producer, placed *source, const view *target,
                      int boundary_index) {
    if (view_count(&source->view) == 0) {
        return SPRAT_OK;
    }
    if (!owns_storage(source) || !view_same_strides(&source->view, target)) {
        TRY(append_copy(p, producer, source, target, &source));
    }
    source->storage->boundary = boundary_index;
    return SPRAT_OK;
}

/* ---- Results made in place ---- */

static storage *root_of(const placed *x, int64_t *offset) {
    *offset = x ? x->offset : 0;
    return x && x->storage ? storage_root(x->storage, offset) : NULL;
}

static bool overlays(const view *input, const view *output) {
    return dtype_size(input->type) == dtype_size(output->type) && view_same_shape(input, output) &&
           view_same_strides(input, output);
}

static bool may_overwrite(const step *s, int input) {
    return (s->node->op->flags & OP_IN_PLACE) || (input < 32 && s->overwritable >> input & 1);
}

/* Every input in that storage has to lie exactly under the output. */
static bool can_overwrite(const draft *d, const step *s, const storage *candidate) {
    for (int i = 0; i < s->input_count; i++) {
        int64_t offset = 0;
        if (root_of(d->inputs[i], &offset) == candidate &&
            (offset != 0 || !may_overwrite(s, i) || !overlays(&s->in[i], s->out))) {
            return false;
        }
    }
    return true;
}

static void reuse_input(const draft *d, const step *s, int index) {
    storage *result = d->outputs[0]->storage;
    for (int i = 0; i < s->input_count && !result->parent; i++) {
        int64_t offset = 0;
        storage *old = root_of(d->inputs[i], &offset);
        if (old && old->boundary == NO_INDEX && result->boundary == NO_INDEX &&
            old->death == index && old->size == result->size && can_overwrite(d, s, old)) {
            storage_nest(result, old, 0);
        }
    }
}

static status prepare_call(planner *p, call *c, int index) {
    step *s = &c->step;
    unsigned flags = implementation_of_call(c).flags;
    bool keeps_mode = index > 0 && (flags & OP_ONLY_MOVES); /* a change costs a small step's time */
    c->flushes_denormals = keeps_mode ? c[-1].flushes_denormals : flags & OP_FLUSHES_DENORMALS;
    status prepared =
        (c->is_copy ? p->target.backend->copy.prepare : step_prepare)(s, &p->plan->memory);
    if (prepared != SPRAT_OK || s->scratch_bytes == 0) {
        return fail_at_step(s, prepared);
    }
    storage *scratch = storage_add(&p->storages, NO_INDEX, (int64_t)s->scratch_bytes, index);
    return scratch
               ? storage_refer(&p->storages, scratch, (reference){.pointer = &s->scratch}, index)
               : fail_memory();
}

/* The time of an operator with data-dependent shapes is unknown, so the watch is polled after it.
 */
static int64_t work_of(const step *s) {
    int64_t work = s->node->op->flags & OP_DYNAMIC ? WORK_BETWEEN_POLLS : NODE_WORK;
    for (int i = 0; i < s->input_count + s->output_count; i++) {
        work += min_i64(view_count(&s->in[i]), WORK_BETWEEN_POLLS);
    }
    return work;
}

status planner_finish(planner *p) {
    p->plan->calls = arena_new(&p->plan->memory, call, p->plan->call_count);
    if (!p->plan->calls) {
        return fail_memory();
    }
    int index = 0;
    for (const draft *d = p->first; d; d = d->next, index++) {
        p->plan->calls[index] = d->call;
        TRY(prepare_call(p, &p->plan->calls[index], index));
        const step *s = &p->plan->calls[index].step;
        p->plan->calls[index].work = work_of(s);
        if (!d->call.is_copy && ((s->node->op->flags & OP_IN_PLACE) || s->overwritable)) {
            reuse_input(d, s, index);
        }
    }
    for (index--; index > 0; index--) {
        const step *s = &p->plan->calls[index].step;
        p->plan->calls[index - 1].step.next_weights =
            s->weights.data ? s->weights : s->next_weights;
    }
    return storage_lay_out(&p->storages, p->plan);
}
