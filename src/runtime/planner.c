#include "runtime/planner.h"

#include "base/watch.h"
#include "graph/evaluate.h"

/* What follows from shapes alone is computed while planning, up to this size. */
enum { MOST_PRECOMPUTED_BYTES = 16 << 10 };

/* An empty tensor is known, and has an address like any other. */
static _Alignas(CACHE_LINE) char no_elements[CACHE_LINE];

/* A node with real shapes: the step that it would be. */
typedef struct shaped_node {
    draft *draft;
    bool inputs_known;
    int64_t output_bytes;
} shaped_node;

static status gather_inputs(planner *p, const node *n, shaped_node *shaped) {
    draft *d = shaped->draft;
    for (int i = 0; i < n->input_count; i++) {
        const value *v = n->inputs[i];
        if (v && v->constant) {
            view whole = view_of_tensor(v->constant);
            d->inputs[i] = planner_place(p, &whole, NULL, 0);
            if (!d->inputs[i]) {
                return fail_memory();
            }
        } else if (v) {
            d->inputs[i] = p->by_id[v->id];
        }
        if (v) {
            d->call.step.in[i] = d->inputs[i]->view;
            shaped->inputs_known &= d->inputs[i]->view.data != NULL;
        }
    }
    return SPRAT_OK;
}

static status infer_outputs(planner *p, const node *n, shaped_node *shaped) {
    const step *s = &shaped->draft->call.step;
    size_t ports = (size_t)n->input_count + (size_t)n->output_count;
    TRY(buffer_reserve(p->facts, ports * (sizeof(fact) + sizeof(fact *)), 0));
    fact *facts = p->facts->data, *outputs = facts + n->input_count;
    const fact **inputs = (const fact **)(facts + ports);
    for (int i = 0; i < n->input_count; i++) {
        facts[i] = fact_of_view(&s->in[i]);
        inputs[i] = &facts[i];
    }
    TRY(node_infer(n, inputs, outputs, NULL));
    for (int i = 0; i < n->output_count; i++) {
        if (n->op->flags & OP_DYNAMIC) {
            s->out[i].type = outputs[i].type;
        } else if (fact_is_fixed(&outputs[i])) {
            s->out[i] = view_of_fact(&outputs[i]);
            shaped->output_bytes += (int64_t)view_bytes(&s->out[i]);
        } else {
            return fail_at_step(s, fail(SPRAT_ERROR_SHAPE, "the result's shape is not defined"));
        }
    }
    return SPRAT_OK;
}

/* The views are made in the working memory, as most nodes never become a call. */
static status shape_node(planner *p, const node *n, shaped_node *shaped) {
    int ports = n->input_count + n->output_count;
    draft *d = arena_new(p->work, draft, 1);
    placed **places = arena_new(p->work, placed *, ports);
    TRY(buffer_reserve(p->views, (size_t)ports * sizeof(view), 0));
    if (!d || !places) {
        return fail_memory();
    }
    view *views = p->views->data;
    for (int i = 0; i < ports; i++) {
        views[i] = (view){0};
    }
    step s = {.node = n,
              .attrs = n->attrs,
              .in = views,
              .out = views + n->input_count,
              .input_count = n->input_count,
              .output_count = n->output_count,
              .threads = p->threads,
              .target = p->target};
    *d = (draft){.call = {.run = step_implementation(&s).run, .step = s},
                 .inputs = places,
                 .outputs = places + n->input_count};
    *shaped = (shaped_node){.draft = d, .inputs_known = true};
    TRY(gather_inputs(p, n, shaped));
    return infer_outputs(p, n, shaped);
}

/* For outputs that no call computes. */
static status place_outputs(planner *p, draft *d, void *data) {
    const step *s = &d->call.step;
    for (int i = 0; i < s->output_count; i++) {
        s->out[i].data = s->out[i].data ? s->out[i].data : data;
        d->outputs[i] = planner_place(p, &s->out[i], NULL, 0);
        if (!d->outputs[i]) {
            return fail_memory();
        }
    }
    return SPRAT_OK;
}

static status precompute(planner *p, draft *d) {
    const step *s = &d->call.step;
    arena *memory = &p->plan->memory;
    for (int i = 0; i < s->input_count; i++) {
        if (s->in[i].constant) {
            tensor_keep(s->in[i].constant); /* it is read as it is, whatever the operator says */
        }
    }
    for (int i = 0; i < s->output_count; i++) {
        s->out[i].data = arena_alloc(memory, 1, view_bytes(&s->out[i]));
        if (!s->out[i].data) {
            return fail_memory();
        }
    }
    TRY(fail_at_step(s, node_evaluate(p->target.backend, s->node, s->in, s->out, p->work)));
    return place_outputs(p, d, NULL);
}

/* Packed forms last as long as their constant, so none is made of a part that shapes or data pick.
 */
static bool is_changing_part(const step *s) {
    bool changes = false;
    for (int i = 1; i < s->input_count; i++) {
        changes |= s->node->inputs[i] && !s->node->inputs[i]->constant;
    }
    return changes && view_count(s->out) < view_count(s->in);
}

static status place_view(planner *p, draft *d) {
    step *s = &d->call.step;
    step_arrange(s);
    TRY(planner_settle_inputs(p, d));
    const placed *source = d->inputs[0];
    view viewed = step_viewed(s);
    viewed.constant = viewed.constant && !is_changing_part(s) ? viewed.constant : NULL;
    int64_t offset = source->offset + s->offset * (int64_t)dtype_size(viewed.type);
    d->outputs[0] = planner_place(p, &viewed, source->storage, offset);
    if (source->storage) {
        source->storage->viewed = true;
    }
    return d->outputs[0] ? SPRAT_OK : fail_memory();
}

static status place_call(planner *p, draft *d) {
    step *s = &d->call.step;
    s->in = arena_copy(&p->plan->memory, s->in,
                       (size_t)(s->input_count + s->output_count) * sizeof(view));
    if (!s->in) {
        return fail_memory();
    }
    s->out = s->in + s->input_count;
    step_arrange(s);
    TRY(planner_settle_inputs(p, d));
    return planner_append(p, d);
}

static status place_node(planner *p, const segment_node *entry, const shaped_node *shaped) {
    const node *n = entry->node;
    draft *d = shaped->draft;
    if (n->op->flags & OP_DYNAMIC) {
        return place_call(p, d);
    }
    if (shaped->output_bytes == 0) {
        return place_outputs(p, d, no_elements);
    }
    if (entry->role == ROLE_SHAPE_ONLY) {
        return place_outputs(p, d, NULL);
    }
    bool is_view = (n->op->flags & OP_VIEW) != 0;
    bool worthwhile = shaped->inputs_known && node_can_be_planned(p->target.backend, n) &&
                      !is_view && shaped->output_bytes <= MOST_PRECOMPUTED_BYTES;
    if (entry->role == ROLE_PLAN || (n->op->flags & OP_SHAPE_ONLY) || worthwhile) {
        return precompute(p, d);
    }
    return is_view ? place_view(p, d) : place_call(p, d);
}

static status add_input(planner *p, const segment_input *input, const view *given, view *kept,
                        placed **result) {
    *kept = *given;
    kept->data = NULL;
    kept->constant = NULL;
    storage *holder = NULL;
    if (input->keyed) {
        kept->data = arena_copy(&p->plan->memory, given->data, view_bytes(given));
    } else {
        holder = storage_add(&p->storages, input->boundary, 0, 0);
    }
    *result = kept->data || holder ? planner_place(p, kept, holder, 0) : NULL;
    return *result ? SPRAT_OK : fail_memory();
}

static status add_output(planner *p, const plan_request *request, int index, view *kept) {
    const boundary_value *x = &request->program->boundaries.items[index];
    placed *source = p->by_id[x->value->id];
    *kept = view_dense(source->view.type, source->view.rank, source->view.shape, NULL);
    if (x->output != NO_INDEX && request->output_orders) {
        view_set_order(kept, request->output_orders[x->output]);
    }
    return planner_export(p, x->value->producer, source, kept, index);
}

static status build(planner *p, const plan_request *request, const segment *s,
                    const view *boundaries) {
    plan *result = p->plan;
    result->inputs = arena_new(&result->memory, view, s->inputs.count + s->outputs.count);
    if (!result->inputs) {
        return fail_memory();
    }
    for (size_t i = 0; i < s->inputs.count; i++) {
        const segment_input *input = &s->inputs.items[i];
        int id = request->program->boundaries.items[input->boundary].value->id;
        TRY(add_input(p, input, &boundaries[input->boundary], &result->inputs[i], &p->by_id[id]));
    }
    for (const segment_node *entry = s->nodes; entry < s->nodes + s->node_count; entry++) {
        shaped_node shaped;
        TRY(watch_spend(NODE_WORK));
        TRY(shape_node(p, entry->node, &shaped));
        TRY(place_node(p, entry, &shaped));
        for (int i = 0; i < entry->node->output_count; i++) {
            p->by_id[entry->node->outputs[i]->id] = shaped.draft->outputs[i];
        }
    }
    result->outputs = s->dynamic ? NULL : result->inputs + s->inputs.count;
    for (size_t i = 0; result->outputs && i < s->outputs.count; i++) {
        TRY(add_output(p, request, s->outputs.items[i], &result->outputs[i]));
    }
    TRY(planner_finish(p));
    return watch_status();
}

status plan_create(const plan_request *request, const segment *s, const view *boundaries,
                   plan_workspace *w, plan **result) {
    TRY(buffer_reserve(&w->by_id, (size_t)request->program->graph->value_count * sizeof(placed *),
                       0));
    *result = mem_calloc(1, sizeof **result);
    if (!*result) {
        return fail_memory();
    }
    planner state = {.plan = *result,
                     .work = &w->work,
                     .facts = &w->facts,
                     .views = &w->views,
                     .by_id = w->by_id.data,
                     .storages = {.work = &w->work},
                     .threads = request->threads,
                     .target = request->program->graph->target};
    status built = build(&state, request, s, boundaries);
    arena_reset(&w->work);
    if (built != SPRAT_OK) {
        plan_free(*result);
        *result = NULL;
    }
    return built;
}

void plan_workspace_free(plan_workspace *w) {
    arena_free(&w->work);
    buffer_free(&w->by_id);
    buffer_free(&w->facts);
    buffer_free(&w->views);
}
