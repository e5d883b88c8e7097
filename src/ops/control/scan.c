#include <string.h>

#include "ops/control/control.h"
#include "ops/control/iteration.h"

static status infer_scan(inference *c) {
    loop_layout l = iteration_layout(c->node);
    TRY(infer_iteration_types(c, &l));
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

static status run_scan(const step *s, const run_context *c) {
    iteration it;
    TRY(iteration_begin(&it, s, c));
    int first = it.layout.carried;
    while (it.index < s->in[first].shape[0]) {
        for (int i = first; i < first + it.layout.scanned; i++) {
            const view *x = &s->in[i];
            it.inputs[i] = view_dense(x->type, x->rank - 1, x->shape + 1, NULL);
            it.inputs[i].data = (char *)x->data + (size_t)it.index * view_bytes(&it.inputs[i]);
        }
        TRY(iteration_advance(&it, c));
    }
    return iteration_finish(&it, c);
}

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
