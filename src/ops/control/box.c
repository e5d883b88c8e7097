#include "ops/control/box.h"
#include "graph/evaluate.h"
#include "ops/control/container.h"

status box_view(const view *x, const run_context *c, sprat_tensor *box) {
    view copy = view_dense(x->type, x->rank, x->shape, arena_alloc(c->heap, 1, view_bytes(x)));
    const int64_t *shape = arena_copy(c->heap, x->shape, (size_t)x->rank * sizeof(int64_t));
    if (!copy.data || !shape) {
        return fail_memory();
    }
    view_copy(&copy, x, c->pool);
    *box = (sprat_tensor){x->type, x->rank, shape, copy.data};
    return SPRAT_OK;
}

static status infer_box(inference *c) {
    dtype type = ((const box_attrs *)c->attrs)->type;
    c->out->type = type;
    c->out->rank = 0;
    bool holds_one = SPRAT_KIND(type) == SPRAT_SEQUENCE || SPRAT_KIND(type) == SPRAT_OPTIONAL;
    if (!holds_one || dtype_size(SPRAT_ITEM(type)) == 0 ||
        (fact_is_present(c->in[0]) && c->in[0]->type != SPRAT_ITEM(type))) {
        return fail(SPRAT_ERROR_MODEL, "%s cannot hold %s", dtype_label(type).text,
                    dtype_label(c->in[0]->type).text);
    }
    return SPRAT_OK;
}

static status run_box(const step *s, const run_context *c) {
    sprat_tensor *box = s->out->data;
    *box = (sprat_tensor){0};
    return s->in->type == SPRAT_NONE ? SPRAT_OK : box_view(s->in, c, box);
}

const op op_box = {
    .name = "box",
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(box_attrs),
    .fields = (const field[]){DTYPE_FIELD(box_attrs, type), {0}},
    .infer = infer_box,
    .arrange = arrange_any,
    .run = run_box,
};

static status check_box(const fact *box) {
    if (!dtype_is_container(box->type) || SPRAT_KIND(box->type) == SPRAT_MAP) {
        return fail(SPRAT_ERROR_MODEL, "the input must be a sequence or an optional");
    }
    return dim_differ(fact_count(box), dim_of(1))
               ? fail(SPRAT_ERROR_SHAPE, "exactly one item must be picked")
               : SPRAT_OK;
}

static status infer_unbox(inference *c) {
    c->out->type = SPRAT_ITEM(c->in[0]->type);
    TRY(check_box(c->in[0]));
    return dtype_is_container(c->out->type) ? fact_set_rank(c->out, 1) : SPRAT_OK;
}

static status run_unbox(const step *s, const run_context *c) {
    const sprat_tensor *box = s->in->data;
    if (box->dtype == SPRAT_NONE) {
        return fail(SPRAT_ERROR_SHAPE, "the optional is empty");
    }
    view item = view_dense(s->out->type, box->rank, box->shape, box->data), copy = item;
    TRY(step_output(s, c, 0, item.rank, item.shape, &copy.data));
    view_copy(&copy, &item, c->pool);
    return SPRAT_OK;
}

const op op_unbox = {
    .name = "unbox",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_unbox,
    .run = run_unbox,
};

static status infer_box_is_full(inference *c) {
    c->out->type = SPRAT_BOOL;
    c->out->rank = 0;
    return check_box(c->in[0]);
}

static status run_box_is_full(const step *s, const run_context *c) {
    (void)c;
    *(bool *)s->out->data = ((const sprat_tensor *)s->in->data)->dtype != SPRAT_NONE;
    return SPRAT_OK;
}

const op op_box_is_full = {
    .name = "box_is_full",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_box_is_full,
    .run = run_box_is_full,
};
