#include <inttypes.h>
#include <string.h>

#include "graph/evaluate.h"
#include "ops/control/body.h"
#include "ops/control/control.h"
#include "ops/control/iteration.h"
#include "ops/shape/shape.h"

loop_layout iteration_layout(const node *n) {
    int own_inputs = n->input_count - n->capture_count;
    if (n->op == &op_loop) {
        return (loop_layout){.first_input = 2,
                             .first_output = 1,
                             .carried = own_inputs - 2,
                             .scanned = 0,
                             .stacked = n->output_count - (own_inputs - 2)};
    }
    int carried = (int)max_i64(((const scan_attrs *)n->attrs)->carried_count, -1);
    return (loop_layout){.first_input = 0,
                         .first_output = 0,
                         .carried = carried,
                         .scanned = own_inputs - carried,
                         .stacked = n->output_count - carried};
}

status infer_iteration_types(inference *c, const loop_layout *l) {
    if (l->carried < 0 || l->stacked < 0 || (c->node->op == &op_scan && l->scanned < 1)) {
        return fail(SPRAT_ERROR_MODEL, "the numbers of inputs and outputs do not fit together");
    }
    TRY(check_body(c, 0, c->input_count, l->first_output + c->output_count));
    for (int i = 0; i < c->output_count; i++) {
        c->out[i].type = body_output(c->node, 0, l->first_output + i)->type;
    }
    for (int i = 0; i < l->carried + l->scanned; i++) {
        dtype given = c->in[l->first_input + i]->type;
        dtype taken = body_input(c->node, 0, l->first_input + i)->type;
        if (given != taken || (i < l->carried && c->out[i].type != given)) {
            return fail(SPRAT_ERROR_MODEL, "input %d is %s, but %s in the body", l->first_input + i,
                        dtype_label(given).text,
                        dtype_label(given != taken ? taken : c->out[i].type).text);
        }
    }
    return SPRAT_OK;
}

status infer_stacked(inference *c, const loop_layout *l, dim length) {
    for (int i = l->carried; i < c->output_count; i++) {
        const fact *row = body_output(c->node, 0, l->first_output + i);
        if (row->rank == RANK_UNKNOWN) {
            continue;
        }
        TRY(fact_set_rank(&c->out[i], row->rank + 1));
        c->out[i].shape[0] = length;
        for (int axis = 0; axis < row->rank; axis++) {
            c->out[i].shape[axis + 1] =
                dim_is_fixed(row->shape[axis]) ? row->shape[axis] : dim_unknown();
        }
    }
    return SPRAT_OK;
}

/* Whether the body only appends to a carried value, which then need not move. */
static bool appends_to(const iteration *it, int carried) {
    const graph *body = it->step->node->bodies[0];
    const node *join =
        value_from(body->outputs.items[it->layout.first_output + carried].value, &op_concat);
    return join && ((const concat_attrs *)join->attrs)->axis == 0 &&
           join->inputs[0] == body->inputs.items[it->layout.first_input + carried].value;
}

/* Whether the body gives a carried value back as it got it. */
static bool hands_on(const iteration *it, int carried) {
    const graph *body = it->step->node->bodies[0];
    return body->outputs.items[it->layout.first_output + carried].value ==
           body->inputs.items[it->layout.first_input + carried].value;
}

/* A carried value takes turns in its two buffers, unless it can grow where it is. */
static buffer *room_for_next(const iteration *it, int carried, const view *before, size_t bytes) {
    buffer *pair = &it->buffers[2 * (int64_t)carried];
    int holder = before->data == pair[1].data;
    bool stays = before->data == pair[holder].data && bytes <= pair[holder].capacity &&
                 appends_to(it, carried);
    return &pair[stays ? holder : !holder];
}

static status provide_result(sink *self, int index, view *output) {
    iteration *it = (iteration *)self;
    index -= it->layout.first_output;
    if (index < 0) {
        output->data = &it->next_condition;
        fact condition = fact_of_shape(output->type, output->rank, output->shape);
        return check_single(&condition, SPRAT_BOOL, "body's condition");
    }
    bool carried = index < it->layout.carried;
    const view *before =
        carried ? &it->inputs[it->layout.first_input + index] : &it->results[index];
    bool keeps_shape = carried ? it->step->node->op == &op_scan : it->index > 0;
    if (keeps_shape && !view_same_shape(before, output)) {
        return fail(SPRAT_ERROR_SHAPE, "output %d changes from %s to %s in iteration %" PRId64,
                    index, view_label(before).text, view_label(output).text, it->index);
    }
    if (carried && hands_on(it, index)) {
        *output = it->results[index] = *before;
        return SPRAT_OK;
    }
    size_t bytes = view_bytes(output), kept = carried ? 0 : (size_t)it->index * bytes;
    buffer *room =
        carried ? room_for_next(it, index, before, bytes) : &it->buffers[2 * (int64_t)index];
    TRY(buffer_reserve(room, kept + bytes, kept));
    output->data = (char *)room->data + kept;
    it->results[index] = *output;
    return SPRAT_OK;
}

status iteration_begin(iteration *it, const step *s, const run_context *c) {
    *it = (iteration){.sink = {provide_result}, .step = s, .layout = iteration_layout(s->node)};
    size_t count = 2 * (size_t)s->output_count;
    TRY(c->buffers(c, count + 1, &it->buffers));
    TRY(buffer_reserve(&it->buffers[count],
                       (size_t)(s->input_count + s->output_count) * sizeof(view), 0));
    it->inputs = memcpy(it->buffers[count].data, s->in, (size_t)s->input_count * sizeof(view));
    it->results = it->inputs + s->input_count;
    return SPRAT_OK;
}

status iteration_advance(iteration *it, const run_context *c) {
    TRY(c->run_body(c, 0, it->inputs, &it->sink));
    memcpy(it->inputs + it->layout.first_input, it->results,
           (size_t)it->layout.carried * sizeof(view));
    it->condition = it->next_condition;
    it->index++;
    return SPRAT_OK;
}

/* With no iteration, only the body's facts say what a row is. */
static status stacked_view(const iteration *it, int output, view *result) {
    const fact *row = body_output(it->step->node, 0, it->layout.first_output + output);
    const view *last = it->index > 0 ? &it->results[output] : NULL;
    int rank = last ? last->rank : row->rank == RANK_UNKNOWN ? 0 : row->rank;
    int64_t shape[MAX_RANK + 1] = {it->index}, count = 0;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis + 1] = last                             ? last->shape[axis]
                          : dim_is_fixed(row->shape[axis]) ? row->shape[axis].value
                                                           : 0;
    }
    TRY(shape_check(row->type, rank + 1, shape, &count));
    *result = view_dense(row->type, rank + 1, shape, it->buffers[2 * (int64_t)output].data);
    return SPRAT_OK;
}

status iteration_finish(const iteration *it, const run_context *c) {
    for (int i = 0; i < it->step->output_count; i++) {
        view source;
        if (i < it->layout.carried) {
            source = it->inputs[it->layout.first_input + i];
        } else {
            TRY(stacked_view(it, i, &source));
        }
        view target = view_dense(source.type, source.rank, source.shape, NULL);
        TRY(c->outputs->provide(c->outputs, i, &target));
        view_copy(&target, &source, c->pool);
    }
    return SPRAT_OK;
}
