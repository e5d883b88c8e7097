#include "graph/evaluate.h"
#include "ops/control/body.h"
#include "ops/index/indices.h"
#include "ops/shape/delay.h"

enum { X, POSITION, END, FILL, BORDER_INPUTS };

static bool is_modest(int64_t number, int64_t least) {
    return number >= least && number <= MAX_ELEMENTS;
}

static status infer_border(inference *c) {
    const border_attrs *attrs = c->attrs;
    if (!is_modest(attrs->pulse, 0) || !is_modest(attrs->first, -MAX_ELEMENTS) ||
        !is_modest(attrs->behind, 0) || !is_modest(attrs->ahead, 0) || attrs->mode == PAD_WRAP) {
        return fail(SPRAT_ERROR_MODEL, "an attribute is out of range");
    }
    TRY(check_single(c->in[POSITION], SPRAT_I64, "position"));
    TRY(check_single(c->in[END], SPRAT_I64, "end"));
    TRY(check_single(c->in[FILL], c->in[X]->type, "fill"));
    fact_copy_shape(c->out, c->in[X]);
    if (c->out->rank != RANK_UNKNOWN) {
        int axis = 0;
        TRY(axis_resolve(attrs->axis, c->out->rank, &axis));
        c->out->shape[axis] = dim_sub(c->out->shape[axis], dim_of(attrs->behind + attrs->ahead));
    }
    return SPRAT_OK;
}

static void arrange_border(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[X], order);
    view_set_order(s->out, order);
}

/* Frames [start, start + count) of the output, all outside the signal. */
static void fill_frames(const step *s, int axis, int64_t origin, int64_t end, int64_t start,
                        int64_t count) {
    const border_attrs *attrs = s->attrs;
    const view *x = &s->in[X];
    if (count > 0 && (attrs->mode == PAD_CONSTANT || end == 0)) {
        view target = view_slice(s->out, axis, start, count);
        view fill = {.type = x->type,
                     .data = s->in[FILL].type == SPRAT_NONE ? (void *)zero_element(x->type)
                                                            : s->in[FILL].data};
        view_copy(&target, &fill, NULL);
        return;
    }
    for (int64_t i = start; i < start + count; i++) {
        int64_t source = pad_source(attrs->mode, origin + attrs->behind + i, end) - origin;
        /* A frame whose source is out of reach is one that no valid result reads. */
        view from = view_slice(x, axis, clamp_i64(source, 0, x->shape[axis] - 1), 1);
        view to = view_slice(s->out, axis, i, 1);
        if (to.data != from.data) {
            view_copy(&to, &from, NULL);
        }
    }
}

static status run_border(const step *s, const run_context *c) {
    const int64_t far = (int64_t)1 << 60;
    const border_attrs *attrs = s->attrs;
    int axis = axis_from_front(attrs->axis, s->out->rank);
    int64_t position =
        clamp_i64(*(const int64_t *)s->in[POSITION].data, 0, far / (attrs->pulse + 1));
    int64_t end =
        s->in[END].type == SPRAT_NONE ? far : clamp_i64(*(const int64_t *)s->in[END].data, 0, far);
    int64_t origin = position * attrs->pulse + attrs->first, frames = s->out->shape[axis];

    view kept = view_slice(&s->in[X], axis, attrs->behind, frames);
    if (kept.data != s->out->data) {
        view_copy(s->out, &kept, c->pool);
    }
    int64_t before = clamp_i64(-(origin + attrs->behind), 0, frames);
    int64_t after = clamp_i64(end - (origin + attrs->behind), before, frames);
    fill_frames(s, axis, origin, end, 0, before);
    fill_frames(s, axis, origin, end, after, frames - after);
    return SPRAT_OK;
}

static int map_border_axis(const inference *c, int input, int axis, int output) {
    int along = axis_from_front(((const border_attrs *)c->attrs)->axis, c->out[output].rank);
    return input == X && axis != along ? axis : AXIS_NONE;
}

const op op_border = {
    .name = "border",
    .flags = OP_IN_PLACE,
    .min_inputs = 2,
    .max_inputs = BORDER_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(border_attrs),
    .fields = (const field[]){FIELD(border_attrs, axis),
                              ENUM_FIELD(border_attrs, mode, pad_mode_names),
                              FIELD(border_attrs, pulse),
                              FIELD(border_attrs, first),
                              FIELD(border_attrs, behind),
                              FIELD(border_attrs, ahead),
                              {0}},
    /* So that the end is computed once, when a stream finishes, rather than in every step. */
    .value_inputs = 1 << END,
    .infer = infer_border,
    .arrange = arrange_border,
    .run = run_border,
    .map_axis = map_border_axis,
};
