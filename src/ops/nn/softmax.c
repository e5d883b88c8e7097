#include "kernels/norm_f64.h"
#include "ops/math/along.h"
#include "ops/nn/norm.h"

enum { COLUMN_TILE = 64, ELEMENT_COST = 6 };

static status infer_softmax(inference *c) {
    return infer_floats_along(c, ((const softmax_attrs *)c->attrs)->axis);
}

static int map_softmax_axis(const inference *c, int input, int axis, int output) {
    (void)input, (void)output;
    int along = axis_from_front(((const softmax_attrs *)c->attrs)->axis, c->in[0]->rank);
    return axis_beside(axis, 1U << along, true);
}

static void arrange_softmax(step *s) {
    avoid_narrow_columns(&s->in[0],
                         axis_from_front(((const softmax_attrs *)s->attrs)->axis, s->in[0].rank));
    arrange_like_input(s, 0);
}

typedef struct softmax_job {
    axis_split split;
    void *to;
    const void *from;
    bool log, wide;
} softmax_job;

static void softmax_rows_f64(double *to, const double *from, int64_t rows, int64_t length,
                             bool log) {
    const norm_f64_kernels *k = KERNELS(norm_f64_kernels);
    matrix_span m = {
        .type = SPRAT_F64, .data = from, .rows = rows, .columns = length, .pitch = length};
    if (length > SHORT_LINE) {
        k->softmax(to, &m, true, log);
        return;
    }
    for (int64_t r = 0; r < rows; r += COLUMN_STAGE) {
        column_stage room;
        matrix_span columns = rows_as_columns(&room, &m, r);
        k->softmax((double *)&room, &columns, false, log);
        transpose_dense(sizeof(double), to + r * length, &room, length, columns.columns);
    }
}

static void softmax_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const softmax_job *job = context;
    const norm_kernels *k = KERNELS(norm_kernels);
    int64_t offset = begin * job->split.length;
    if (job->wide) {
        softmax_rows_f64((double *)job->to + offset, (const double *)job->from + offset,
                         end - begin, job->split.length, job->log);
        return;
    }
    k->softmax_rows((float *)job->to + offset, (const float *)job->from + offset, end - begin,
                    job->split.length, job->log);
}

static void softmax_columns(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const softmax_job *job = context;
    const norm_kernels *k = KERNELS(norm_kernels);
    int64_t length = job->split.length, inner = job->split.inner;
    int64_t tiles = ceil_div(inner, COLUMN_TILE);
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % tiles * COLUMN_TILE;
        int64_t offset = task / tiles * length * inner + column;
        int64_t columns = min_i64(COLUMN_TILE, inner - column);
        if (job->wide) {
            matrix_span tile = {.data = (const double *)job->from + offset,
                                .rows = length,
                                .columns = columns,
                                .pitch = inner};
            KERNELS(norm_f64_kernels)->softmax((double *)job->to + offset, &tile, false, job->log);
        } else {
            k->softmax_columns((float *)job->to + offset, (const float *)job->from + offset, inner,
                               length, columns, job->log);
        }
    }
}

static status run_softmax(const step *s, const run_context *c) {
    const softmax_attrs *attrs = s->attrs;
    axis_split split = split_at_axis(&s->in[0], attrs->axis);
    softmax_job job = {.split = split,
                       .to = s->out[0].data,
                       .from = s->in[0].data,
                       .log = attrs->log,
                       .wide = s->in[0].type == SPRAT_F64};
    int64_t line_cost = split.length * ELEMENT_COST * (job.wide ? 4 : 1);
    if (split.inner == 1) {
        pool_ranges(c->pool, split.outer, line_cost, softmax_rows, &job);
    } else {
        pool_ranges(c->pool, split.outer * ceil_div(split.inner, COLUMN_TILE),
                    line_cost * min_i64(split.inner, COLUMN_TILE), softmax_columns, &job);
    }
    return SPRAT_OK;
}

const op op_softmax = {
    .name = "softmax",
    .flags = OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(softmax_attrs),
    .fields = (const field[]){FIELD(softmax_attrs, axis), FIELD(softmax_attrs, log), {0}},
    .infer = infer_softmax,
    .arrange = arrange_softmax,
    .run = run_softmax,
    .map_axis = map_softmax_axis,
};

value *emit_softmax(builder *b, value *x, int axis) {
    return emit(b, &op_softmax, &(softmax_attrs){.axis = axis}, INPUTS(x));
}
