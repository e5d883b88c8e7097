#include "ops/shape/pad.h"

#include <string.h>

#include "kernels/copy.h"
#include "kernels/index.h"
#include "ops/index/indices.h"

enum { INPUT_X, INPUT_PADS, INPUT_FILL, INPUT_AXES, INPUT_COUNT };

const char *const pad_mode_names[] = {"constant", "edge", "reflect", "wrap", "symmetric", NULL};

/* ---- Shapes ---- */

static status read_amounts(const fact *const *in, pad_amount amounts[MAX_RANK], bool *known) {
    int rank = in[INPUT_X]->rank;
    int64_t axes[MAX_RANK];
    int count = 0;
    *known = rank != RANK_UNKNOWN;
    if (*known) {
        TRY(axes_or_all(in[INPUT_AXES], rank, axes, &count, known));
    }
    if (!*known) {
        return SPRAT_OK;
    }
    if (dim_differ(fact_count(in[INPUT_PADS]), dim_of(2 * (int64_t)count))) {
        return fail(SPRAT_ERROR_SHAPE, "%d axes need %d pads", count, 2 * count);
    }
    for (int axis = 0; axis < rank; axis++) {
        amounts[axis] = (pad_amount){dim_of(0), dim_of(0)};
    }
    for (int i = 0; i < count; i++) {
        amounts[axes[i]].before = fact_item(in[INPUT_PADS], i);
        amounts[axes[i]].after = fact_item(in[INPUT_PADS], count + i);
    }
    return SPRAT_OK;
}

bool pad_amounts(const node *n, pad_amount amounts[MAX_RANK]) {
    const fact *in[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) {
        in[i] = node_input_fact(n, i);
    }
    bool known = false;
    return read_amounts(in, amounts, &known) == SPRAT_OK && known;
}

bool pad_fill(const node *n, double *fill) {
    const fact *given = node_input_fact(n, INPUT_FILL);
    *fill = 0;
    return ((const pad_attrs *)n->attrs)->mode == PAD_CONSTANT &&
           (!fact_is_present(given) || fact_scalar(given, fill));
}

static bool is_too_large(dim amount) {
    return dim_is_fixed(amount) && (amount.value < -MAX_ELEMENTS || amount.value > MAX_ELEMENTS);
}

static status padded_size(pad_mode mode, int axis, dim size, pad_amount amount, dim *padded) {
    if (is_too_large(amount.before) || is_too_large(amount.after)) {
        return fail(SPRAT_ERROR_LIMIT, "the pads of axis %d are past 2^40", axis);
    }
    dim zero = dim_of(0);
    *padded = dim_add(size, dim_add(amount.before, amount.after));
    if (dim_less(*padded, zero)) {
        return fail(SPRAT_ERROR_SHAPE, "the pads remove more than all of axis %d", axis);
    }
    dim kept = dim_add(size, dim_add(dim_min(amount.before, zero), dim_min(amount.after, zero)));
    if (mode != PAD_CONSTANT && dim_at_most(kept, zero) && dim_less(zero, *padded)) {
        return fail(SPRAT_ERROR_SHAPE, "axis %d has no elements to make %s padding from", axis,
                    pad_mode_names[mode]);
    }
    return SPRAT_OK;
}

static status pad_infer(inference *c) {
    const fact *x = c->in[INPUT_X];
    const fact *fill = c->in[INPUT_FILL];
    if (!dtype_fits_int64(c->in[INPUT_PADS]->type)) {
        return fail(SPRAT_ERROR_MODEL, "pads must be int64");
    }
    if (fact_is_present(fill) && fill->type != x->type) {
        return fail(SPRAT_ERROR_MODEL, "the value to pad with must have the input's type");
    }
    if (fact_is_present(fill) && dim_differ(fact_count(fill), dim_of(1))) {
        return fail(SPRAT_ERROR_SHAPE, "the value to pad with must be one element");
    }
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(&c->out[0], x->rank));
    pad_amount amounts[MAX_RANK];
    bool known = false;
    TRY(read_amounts(c->in, amounts, &known));
    for (int axis = 0; known && axis < x->rank; axis++) {
        TRY(padded_size(((const pad_attrs *)c->attrs)->mode, axis, x->shape[axis], amounts[axis],
                        &c->out[0].shape[axis]));
    }
    return SPRAT_OK;
}

static int pad_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    pad_amount amounts[MAX_RANK];
    bool known = false;
    if (input != INPUT_X || read_amounts(c->in, amounts, &known) != SPRAT_OK || !known) {
        return AXIS_NONE;
    }
    return dim_is(amounts[axis].before, 0) && dim_is(amounts[axis].after, 0) ? axis : AXIS_NONE;
}

/* ---- Running ---- */

typedef struct padded_axis {
    int64_t before, kept, size; /* the output has `size` positions, `kept` of them the input's */
    int64_t stride;             /* of the input, in bytes */
} padded_axis;

/* The output is made of rows along the innermost padded axis. The axes inside that are its unit. */
typedef struct pad_params {
    pad_mode mode;
    int outer_rank;
    padded_axis outer[MAX_RANK], row;
    int64_t rows;
    size_t unit;
    int64_t start;    /* bytes from the input's first element to its first kept one */
    int64_t *margins; /* unless the mode is constant: the sources before a row, then after it */
} pad_params;

/* The kept position that an output position copies; -1 for the constant. */
int64_t pad_source(pad_mode mode, int64_t i, int64_t n) {
    if (i >= 0 && i < n) {
        return i;
    }
    if (mode == PAD_CONSTANT) {
        return -1;
    }
    if (mode == PAD_EDGE || n == 1) {
        return clamp_i64(i, 0, n - 1);
    }
    int64_t period = mode == PAD_WRAP ? n : mode == PAD_REFLECT ? 2 * n - 2 : 2 * n;
    int64_t phase = i - floor_div(i, period) * period;
    return phase < n ? phase : period - phase - (mode == PAD_SYMMETRIC);
}

static void pad_arrange(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[INPUT_X], order);
    view_set_order(&s->in[INPUT_X], order);
    view_set_order(&s->out[0], order);
    view_set_order(&s->in[INPUT_PADS], NULL);
    view_set_order(&s->in[INPUT_AXES], NULL);
}

/* Lists the axes in memory order, less those of one position. False if no element is kept. */
static bool list_axes(const step *s, const pad_amount *amounts, pad_params *p) {
    const view *x = &s->in[INPUT_X];
    const view *y = &s->out[0];
    int order[MAX_RANK];
    view_order(y, order);
    for (int i = 0; i < y->rank; i++) {
        int axis = order[i];
        int64_t before = amounts[axis].before.value;
        int64_t kept = x->shape[axis] + min_i64(before, 0) + min_i64(amounts[axis].after.value, 0);
        if (kept <= 0) {
            return false;
        }
        int64_t stride = x->shape[axis] > 1 ? x->strides[axis] * (int64_t)dtype_size(x->type) : 0;
        p->start += max_i64(-before, 0) * stride;
        if (y->shape[axis] > 1) {
            p->outer[p->outer_rank++] = (padded_axis){.before = max_i64(before, 0),
                                                      .kept = kept,
                                                      .size = y->shape[axis],
                                                      .stride = stride};
        }
    }
    return true;
}

static void plan_rows(const step *s, const pad_amount *amounts, pad_params *p) {
    const view *y = &s->out[0];
    p->unit = dtype_size(y->type);
    if (!list_axes(s, amounts, p)) {
        p->outer_rank = 0;
        p->row = (padded_axis){.size = view_count(y)};
        p->rows = 1;
        return;
    }
    p->row = (padded_axis){.kept = 1, .size = 1};
    while (p->outer_rank > 0 && p->row.kept == p->row.size) {
        const padded_axis *next = &p->outer[p->outer_rank - 1];
        size_t whole_row = p->unit * (size_t)p->row.size;
        if (next->kept > 1 && next->stride != (int64_t)whole_row) {
            break;
        }
        p->unit = whole_row;
        p->row = *next;
        p->outer_rank--;
    }
    p->rows = (int64_t)(view_bytes(y) / p->unit) / p->row.size;
}

static status pad_prepare(step *s, arena *plan) {
    fact facts[INPUT_COUNT];
    const fact *in[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) {
        facts[i] = fact_of_input(s, i);
        in[i] = &facts[i];
    }
    pad_amount amounts[MAX_RANK] = {0};
    bool known = false;
    TRY(read_amounts(in, amounts, &known));
    pad_params *p = s->params = arena_new(plan, pad_params, 1);
    if (!p) {
        return fail_memory();
    }
    p->mode = ((const pad_attrs *)s->attrs)->mode;
    plan_rows(s, amounts, p);
    int64_t margin = p->row.size - p->row.kept;
    if (p->mode == PAD_CONSTANT || margin == 0) {
        return SPRAT_OK;
    }
    p->margins = arena_new(plan, int64_t, margin);
    if (!p->margins) {
        return fail_memory();
    }
    for (int64_t i = 0; i < margin; i++) {
        int64_t position = i < p->row.before ? i : i + p->row.kept;
        p->margins[i] = pad_source(p->mode, position - p->row.before, p->row.kept);
    }
    return SPRAT_OK;
}

enum { PATTERN_BYTES = 384 }; /* a multiple of every element size */

typedef struct pad_job {
    const pad_params *params;
    const char *from;
    char *to;
    bool zeros;
    char pattern[PATTERN_BYTES]; /* the constant, repeated */
} pad_job;

static void write_constant(const pad_job *job, char *to, size_t size) {
    if (job->zeros) {
        memset(to, 0, size);
        return;
    }
    for (; size > PATTERN_BYTES; size -= PATTERN_BYTES, to += PATTERN_BYTES) {
        memcpy(to, job->pattern, PATTERN_BYTES);
    }
    memcpy(to, job->pattern, size);
}

/* The kept part of the input row that the output row at `position` copies; NULL for the constant.
 */
static const char *row_source(const pad_job *job, const int64_t *position) {
    const pad_params *p = job->params;
    if (p->row.kept == 0) {
        return NULL;
    }
    const char *from = job->from + p->start;
    for (int i = 0; i < p->outer_rank; i++) {
        int64_t source = pad_source(p->mode, position[i] - p->outer[i].before, p->outer[i].kept);
        if (source < 0) {
            return NULL;
        }
        from += source * p->outer[i].stride;
    }
    return from;
}

/* Copies one part of each of `count` rows that are neighbours in the input too. */
static void copy_columns(const pad_params *p, char *to, const char *from, size_t size,
                         int64_t count) {
    int64_t stride = p->outer_rank > 0 ? p->outer[p->outer_rank - 1].stride : 0;
    copy_block block = {.unit = size,
                        .rows = 1,
                        .columns = count,
                        .to = {0, p->row.size * (int64_t)p->unit},
                        .from = {0, stride}};
    KERNELS(copy_kernels)->block(to, from, &block);
}

static void write_rows(const pad_job *job, char *to, const char *from, int64_t count) {
    const pad_params *p = job->params;
    size_t row_bytes = (size_t)p->row.size * p->unit;
    size_t kept_begin = (size_t)p->row.before * p->unit;
    size_t kept_end = kept_begin + (size_t)p->row.kept * p->unit;
    int64_t margin = p->row.size - p->row.kept;
    if (!from || (!p->margins && margin > 0 && count > 1)) {
        write_constant(job, to, (size_t)count * row_bytes);
    } else if (!p->margins) {
        write_constant(job, to, kept_begin);
        write_constant(job, to + kept_end, row_bytes - kept_end);
    } else if (count == 1) {
        take_items(to, from, p->margins, p->row.before, p->unit);
        take_items(to + kept_end, from, p->margins + p->row.before, margin - p->row.before,
                   p->unit);
    } else {
        for (int64_t i = 0; i < margin; i++) {
            copy_columns(p, to + (size_t)(i < p->row.before ? i : i + p->row.kept) * p->unit,
                         from + (size_t)p->margins[i] * p->unit, p->unit, count);
        }
    }
    if (from) {
        copy_columns(p, to + kept_begin, from, kept_end - kept_begin, count);
    }
}

/* How many rows from `position` on to write at once: short ones that follow each other in the
 * input. */
static int64_t batch_length(const pad_params *p, const int64_t *position) {
    enum { BATCH_BYTES = 8192, SHORT_ROW_BYTES = 1024 };
    int64_t row_bytes = p->row.size * (int64_t)p->unit;
    if (p->outer_rank == 0 || row_bytes > SHORT_ROW_BYTES) {
        return 1;
    }
    const padded_axis *axis = &p->outer[p->outer_rank - 1];
    int64_t i = position[p->outer_rank - 1] - axis->before;
    return i < 0 || i >= axis->kept ? 1 : min_i64(axis->kept - i, BATCH_BYTES / row_bytes);
}

static void pad_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const pad_job *job = context;
    const pad_params *p = job->params;
    int64_t position[MAX_RANK] = {0};
    int64_t rest = begin;
    for (int i = p->outer_rank - 1; i >= 0; i--) {
        position[i] = rest % p->outer[i].size;
        rest /= p->outer[i].size;
    }
    for (int64_t row = begin, count = 0; row < end; row += count) {
        count = min_i64(batch_length(p, position), end - row);
        write_rows(job, job->to + (size_t)(row * p->row.size) * p->unit, row_source(job, position),
                   count);
        for (int64_t i = p->outer_rank - 1, carry = count; i >= 0 && carry > 0; i--) {
            position[i] += carry;
            carry = position[i] == p->outer[i].size;
            position[i] = carry ? 0 : position[i];
        }
    }
}

static status pad_run(const step *s, const run_context *c) {
    const pad_params *p = s->params;
    dtype type = s->out[0].type;
    const void *fill =
        s->in[INPUT_FILL].type != SPRAT_NONE ? s->in[INPUT_FILL].data : zero_element(type);
    size_t element = dtype_size(type);
    pad_job job = {.params = p, .from = s->in[INPUT_X].data, .to = s->out[0].data};
    job.zeros = type != SPRAT_STRING && memcmp(fill, zero_element(type), element) == 0;
    if (!job.zeros) {
        fill_items(job.pattern, fill, (int64_t)(PATTERN_BYTES / element), element);
    }
    pool_ranges(c->pool, p->rows, 16 + p->row.size * (int64_t)p->unit / 2, pad_rows, &job);
    return SPRAT_OK;
}

const op op_pad = {
    .name = "pad",
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(pad_attrs),
    .fields = (const field[]){ENUM_FIELD(pad_attrs, mode, pad_mode_names), {0}},
    .value_inputs = 1 << INPUT_PADS | 1 << INPUT_AXES,
    .infer = pad_infer,
    .arrange = pad_arrange,
    .prepare = pad_prepare,
    .run = pad_run,
    .map_axis = pad_map_axis,
};

value *emit_pad(builder *b, pad_mode mode, value *x, value *pads, value *fill, value *axes) {
    return emit(b, &op_pad, &(pad_attrs){mode}, INPUTS(x, pads, fill, axes));
}

value *emit_pad_axis(builder *b, pad_mode mode, value *x, int axis, int64_t before, int64_t after,
                     value *fill) {
    value *pads = emit_i64s(b, I64S(before, after));
    return emit_pad(b, mode, x, pads, fill, emit_i64s(b, I64S(axis)));
}
