/* Loop and scan: both carry values from one run of a body to the next, and stack its other outputs.
 */
#include <inttypes.h>
#include <string.h>

#include "graph/evaluate.h"
#include "ops/control/body.h"
#include "ops/control/control.h"
#include "ops/shape/shape.h"

/* Where the carried values start among the inputs of the node and of its body, and among the body's
 * outputs. */
typedef struct loop_layout {
    int first_input, first_output;
    int carried, scanned, stacked;
} loop_layout;

static loop_layout layout_of(const node *n) {
    int own_inputs = n->input_count - n->capture_count;
    if (n->op == &op_loop) {
        return (loop_layout){2, 1, own_inputs - 2, 0, n->output_count - (own_inputs - 2)};
    }
    int carried = (int)max_i64(((const scan_attrs *)n->attrs)->carried_count, -1);
    return (loop_layout){0, 0, carried, own_inputs - carried, n->output_count - carried};
}

static status infer_types(inference *c, const loop_layout *l) {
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

/* A body's symbols may stand for another size in each iteration, so only numbers carry over. */
static status infer_stacked(inference *c, const loop_layout *l, dim length) {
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

static status infer_loop(inference *c) {
    loop_layout l = layout_of(c->node);
    TRY(infer_types(c, &l));
    if (body_input(c->node, 0, 0)->type != SPRAT_I64 ||
        body_input(c->node, 0, 1)->type != SPRAT_BOOL ||
        body_output(c->node, 0, 0)->type != SPRAT_BOOL) {
        return fail(SPRAT_ERROR_MODEL,
                    "the body must take an int64 and a bool, and give a bool first");
    }
    TRY(check_single(c->in[0], SPRAT_I64, "trip count"));
    TRY(check_single(c->in[1], SPRAT_BOOL, "condition"));
    for (int i = 0; i < l.carried; i++) {
        const fact *first = c->in[l.first_input + i],
                   *last = body_output(c->node, 0, l.first_output + i);
        c->out[i].rank = first->rank == last->rank ? first->rank : RANK_UNKNOWN;
        for (int axis = 0; axis < c->out[i].rank; axis++) {
            bool kept = dim_equal(first->shape[axis], last->shape[axis]);
            c->out[i].shape[axis] = kept ? first->shape[axis] : dim_unknown();
        }
    }
    return infer_stacked(c, &l, dim_unknown());
}

static status infer_scan(inference *c) {
    loop_layout l = layout_of(c->node);
    TRY(infer_types(c, &l));
    dim length = fact_dim(c->in[l.carried], 0);
    for (int i = l.carried; i < l.carried + l.scanned; i++) {
        dim own = fact_dim(c->in[i], 0);
        if (c->in[i]->rank == 0 || dim_differ(own, length)) {
            return fail(SPRAT_ERROR_SHAPE,
                        "the scanned inputs must have one length, but input %d is %s", i,
                        fact_label(c->in[i]).text);
        }
    }
    for (int i = 0; i < l.carried; i++) {
        fact_copy_shape(&c->out[i], c->in[i]);
    }
    return infer_stacked(c, &l, length);
}

static void shape_scan_body(const void *attrs, int index, const fact *outer, fact *inner) {
    int dropped = index >= ((const scan_attrs *)attrs)->carried_count && outer->rank > 0;
    inner->rank = outer->rank - dropped;
    memcpy(inner->shape, outer->shape + dropped, (size_t)inner->rank * sizeof(dim));
}

typedef struct iteration {
    sink sink;
    const step *step;
    loop_layout layout;
    int64_t index;
    bool condition, next_condition;
    view *inputs;    /* the body's */
    view *results;   /* for each output: the next carried value, or one row */
    buffer *buffers; /* two for each output */
} iteration;

/* Whether the body only appends to a carried value, which then need not move. */
static bool appends_to(const iteration *it, int carried) {
    const graph *body = it->step->node->bodies[0];
    const node *join =
        value_from(body->outputs.items[it->layout.first_output + carried].value, &op_concat);
    return join && ((const concat_attrs *)join->attrs)->axis == 0 &&
           join->inputs[0] == body->inputs.items[it->layout.first_input + carried].value;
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
    size_t bytes = view_bytes(output), kept = carried ? 0 : (size_t)it->index * bytes;
    buffer *room =
        carried ? room_for_next(it, index, before, bytes) : &it->buffers[2 * (int64_t)index];
    TRY(buffer_reserve(room, kept + bytes, kept));
    output->data = (char *)room->data + kept;
    it->results[index] = *output;
    return SPRAT_OK;
}

static status begin(iteration *it, const step *s, const run_context *c) {
    *it = (iteration){{provide_result}, s, layout_of(s->node)};
    size_t count = 2 * (size_t)s->output_count;
    TRY(c->buffers(c, count + 1, &it->buffers));
    TRY(buffer_reserve(&it->buffers[count],
                       (size_t)(s->input_count + s->output_count) * sizeof(view), 0));
    it->inputs = memcpy(it->buffers[count].data, s->in, (size_t)s->input_count * sizeof(view));
    it->results = it->inputs + s->input_count;
    return SPRAT_OK;
}

static status advance(iteration *it, const run_context *c) {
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

static status finish(const iteration *it, const run_context *c) {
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

static status run_loop(const step *s, const run_context *c) {
    iteration it;
    TRY(begin(&it, s, c));
    int64_t trips = s->in[0].type == SPRAT_NONE ? INT64_MAX : *(const int64_t *)s->in[0].data;
    it.condition = s->in[1].type == SPRAT_NONE || *(const uint8_t *)s->in[1].data != 0;
    it.inputs[0] = view_dense(SPRAT_I64, 0, NULL, &it.index);
    it.inputs[1] = view_dense(SPRAT_BOOL, 0, NULL, &it.condition);
    while (it.index < trips && it.condition) {
        TRY(advance(&it, c));
    }
    return finish(&it, c);
}

static status run_scan(const step *s, const run_context *c) {
    iteration it;
    TRY(begin(&it, s, c));
    int first = it.layout.carried;
    while (it.index < s->in[first].shape[0]) {
        for (int i = first; i < first + it.layout.scanned; i++) {
            const view *x = &s->in[i];
            it.inputs[i] = view_dense(x->type, x->rank - 1, x->shape + 1, NULL);
            it.inputs[i].data = (char *)x->data + (size_t)it.index * view_bytes(&it.inputs[i]);
        }
        TRY(advance(&it, c));
    }
    return finish(&it, c);
}

const op op_loop = {
    .name = "loop",
    .flags = OP_DYNAMIC,
    .max_inputs = VARIADIC,
    .outputs = VARIADIC,
    .infer = infer_loop,
    .run = run_loop,
};

const op op_scan = {
    .name = "scan",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = VARIADIC,
    .outputs = VARIADIC,
    .attrs_size = sizeof(scan_attrs),
    .fields = (const field[]){FIELD(scan_attrs, carried_count), {0}},
    .infer = infer_scan,
    .run = run_scan,
    .body_shape = shape_scan_body,
};
