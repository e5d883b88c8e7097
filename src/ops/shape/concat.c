#include "kernels/copy.h"
#include "ops/shape/shape.h"

static int joined_axis(const void *attrs, int rank) {
    return axis_from_front(((const concat_attrs *)attrs)->axis, rank);
}

/* Old exporters join an empty vector to a tensor of any rank. */
static bool is_blank(const fact *f, int rank) {
    return f->rank == 1 && rank != 1 && dim_is(f->shape[0], 0);
}

static status join_shape(fact *y, const fact *x, int joined) {
    if (x->rank == RANK_UNKNOWN) {
        y->shape[joined] = dim_unknown();
        return SPRAT_OK;
    }
    if (x->rank != y->rank) {
        return fail(SPRAT_ERROR_SHAPE, "the inputs have ranks %d and %d", y->rank, x->rank);
    }
    for (int axis = 0; axis < y->rank; axis++) {
        dim *size = &y->shape[axis];
        if (axis == joined) {
            *size = dim_add(*size, x->shape[axis]);
        } else if (dim_differ(*size, x->shape[axis])) {
            return fail(SPRAT_ERROR_SHAPE, "the inputs have sizes %s and %s on axis %d",
                        dim_label(*size).text, dim_label(x->shape[axis]).text, axis);
        } else if (dim_is_unknown(*size) || dim_is_fixed(x->shape[axis])) {
            *size = x->shape[axis];
        }
    }
    return SPRAT_OK;
}

static void join_items(inference *c, int joined) {
    dim *items = inference_items(c, 0);
    int64_t rows = items ? fact_span(c->out, 0, joined).value : 0;
    for (int i = 0; i < c->input_count; i++) {
        rows = fact_is_fixed(c->in[i]) ? rows : 0;
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < c->input_count; i++) {
            int64_t length = fact_count(c->in[i]).value / rows;
            for (int64_t j = 0; j < length; j++) {
                *items++ = fact_item(c->in[i], row * length + j);
            }
        }
    }
}

static status infer_concat(inference *c) {
    int rank = RANK_UNKNOWN, joined = 0;
    for (int i = 0; i < c->input_count; i++) {
        if (c->in[i]->type != c->out->type) {
            return fail(SPRAT_ERROR_MODEL, "the inputs have types %s and %s",
                        dtype_label(c->out->type).text, dtype_label(c->in[i]->type).text);
        }
        rank = c->in[i]->rank > rank ? c->in[i]->rank : rank;
    }
    if (rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(axis_resolve(((const concat_attrs *)c->attrs)->axis, rank, &joined));
    TRY(fact_set_rank(c->out, rank));
    c->out->shape[joined] = dim_of(0);
    for (int i = 0; i < c->input_count; i++) {
        if (!is_blank(c->in[i], rank)) {
            TRY(join_shape(c->out, c->in[i], joined));
        }
    }
    join_items(c, joined);
    return SPRAT_OK;
}

/* The result takes the order of its largest input. */
static void arrange_concat(step *s) {
    const view *largest = s->in;
    for (const view *x = s->in; x < s->in + s->input_count; x++) {
        largest = view_count(x) > view_count(largest) ? x : largest;
    }
    int order[MAX_RANK];
    view_order(largest, order);
    view_set_order(s->out, order);
}

static int64_t length_of(const view *x, int joined) {
    return joined < x->rank ? x->shape[joined] : 0;
}

static int64_t concat_input_place(const step *s, int input) {
    int joined = joined_axis(s->attrs, s->out->rank);
    int64_t position = 0;
    for (int i = 0; i < input; i++) {
        position += length_of(&s->in[i], joined);
    }
    return position * s->out->strides[joined];
}

typedef struct piece {
    copy_plan copy;
    int64_t offset; /* in bytes */
    bool empty, same_strides;
} piece;

static status prepare_concat(step *s, arena *plan) {
    piece *pieces = arena_new(plan, piece, s->input_count);
    if (!pieces) {
        return fail_memory();
    }
    size_t unit = dtype_size(s->out->type);
    int joined = joined_axis(s->attrs, s->out->rank);
    int64_t position = 0;
    for (int i = 0; i < s->input_count; i++) {
        const view *x = &s->in[i];
        pieces[i].empty = view_count(x) == 0;
        pieces[i].same_strides = view_same_strides(x, s->out);
        pieces[i].offset = position * s->out->strides[joined] * (int64_t)unit;
        copy_prepare(&pieces[i].copy, unit, x->rank, x->shape, s->out->strides, x->strides);
        position += length_of(x, joined);
    }
    s->params = pieces;
    return SPRAT_OK;
}

static status run_concat(const step *s, const run_context *c) {
    const piece *pieces = s->params;
    for (int i = 0; i < s->input_count; i++) {
        char *target = (char *)s->out->data + pieces[i].offset;
        bool in_place = pieces[i].same_strides && target == s->in[i].data;
        if (!pieces[i].empty && !in_place) {
            copy_run(&pieces[i].copy, target, s->in[i].data, c->pool);
        }
    }
    return SPRAT_OK;
}

static int map_concat_axis(const inference *c, int input, int axis, int output) {
    int rank = c->out[output].rank;
    return c->in[input]->rank == rank && axis != joined_axis(c->attrs, rank) ? axis : AXIS_NONE;
}

const op op_concat = {
    .name = "concat",
    .flags = OP_ONLY_MOVES,
    .min_inputs = 1,
    .max_inputs = VARIADIC,
    .outputs = 1,
    .attrs_size = sizeof(concat_attrs),
    .fields = (const field[]){FIELD(concat_attrs, axis), {0}},
    .infer = infer_concat,
    .arrange = arrange_concat,
    .prepare = prepare_concat,
    .run = run_concat,
    .map_axis = map_concat_axis,
    .input_place = concat_input_place,
};

value *emit_concat(builder *b, int axis, value *const *inputs, int count) {
    return emit(b, &op_concat, &(concat_attrs){axis}, inputs, count);
}
