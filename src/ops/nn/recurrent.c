#include "ops/nn/recurrent.h"

#include <string.h>

#include "base/watch.h"
#include "cpu/gate_weights.h"
#include "ops/quant/quantize.h"

enum { OUT_Y, OUT_STATE, OUT_MEMORY };

const char *const recurrent_direction_names[] = {"forward", "reverse", "bidirectional", NULL};

static int64_t gate_count(const recurrent_attrs *attrs) {
    return attrs->cell == CELL_LSTM ? 4 : attrs->cell == CELL_GRU ? 3 : 1;
}

/* ---- Shapes ---- */

static dtype wanted_type(const inference *c, int index) {
    bool weights = index == RECURRENT_INPUT_WEIGHTS || index == RECURRENT_STATE_WEIGHTS;
    if (weights && fact_is_present(c->in[RECURRENT_SCALES])) {
        return SPRAT_I8;
    }
    bool counts = index == RECURRENT_LENGTHS || index == RECURRENT_ZEROS;
    return counts ? SPRAT_I32 : c->in[RECURRENT_X]->type;
}

static status check_input(const inference *c, int index, const char *name, int rank,
                          const dim *shape) {
    const fact *f = c->in[index];
    if (!fact_is_present(f)) {
        return SPRAT_OK;
    }
    dtype type = wanted_type(c, index);
    if (f->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s", name, dtype_name(type));
    }
    if (f->rank != RANK_UNKNOWN && f->rank != rank) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must have %d axes", name, rank);
    }
    for (int axis = 0; axis < f->rank; axis++) {
        if (dim_differ(f->shape[axis], shape[axis])) {
            return fail(SPRAT_ERROR_SHAPE, "axis %d of the %s must have size %s", axis, name,
                        dim_label(shape[axis]).text);
        }
    }
    return SPRAT_OK;
}

static status check_form(const inference *c) {
    const recurrent_attrs *attrs = c->attrs;
    dtype type = c->in[RECURRENT_X]->type;
    if (type != SPRAT_F32 && (type != SPRAT_F64 || fact_is_present(c->in[RECURRENT_SCALES]))) {
        return fail(SPRAT_ERROR_MODEL, "the input must be float32, or float64 like the weights");
    }
    if (c->output_count != recurrent_output_count(attrs)) {
        return fail(SPRAT_ERROR_MODEL, "there must be %d outputs", recurrent_output_count(attrs));
    }
    if (attrs->cell != CELL_LSTM &&
        (fact_is_present(c->in[RECURRENT_MEMORY]) || fact_is_present(c->in[RECURRENT_PEEPHOLES]))) {
        return fail(SPRAT_ERROR_MODEL, "only an LSTM has a cell state and peepholes");
    }
    return attrs->clip >= 0 ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the clip cannot be negative");
}

static status infer(inference *c) {
    TRY(check_form(c));
    const fact *x = c->in[RECURRENT_X];
    dim time = fact_dim(x, 0), batch = fact_dim(x, 1), features = fact_dim(x, 2);
    dim ways = dim_of(recurrent_directions(c->attrs));
    dim units = fact_dim(c->in[RECURRENT_STATE_WEIGHTS], 2);
    dim gates = dim_mul(units, dim_of(gate_count(c->attrs)));
    const dim state[] = {ways, batch, units}, both_products[] = {ways, dim_add(gates, gates)};
    TRY(check_input(c, RECURRENT_X, "input", 3, (dim[]){time, batch, features}));
    TRY(check_input(c, RECURRENT_STATE_WEIGHTS, "recurrent weights", 3,
                    (dim[]){ways, gates, units}));
    TRY(check_input(c, RECURRENT_INPUT_WEIGHTS, "input weights", 3,
                    (dim[]){ways, gates, features}));
    TRY(check_input(c, RECURRENT_BIAS, "bias", 2, both_products));
    TRY(check_input(c, RECURRENT_SCALES, "scales", 2, both_products));
    TRY(check_input(c, RECURRENT_ZEROS, "zero points", 2, both_products));
    TRY(check_input(c, RECURRENT_LENGTHS, "sequence lengths", 1, &batch));
    TRY(check_input(c, RECURRENT_STATE, "initial state", 3, state));
    TRY(check_input(c, RECURRENT_MEMORY, "initial cell state", 3, state));
    TRY(check_input(c, RECURRENT_PEEPHOLES, "peepholes", 2,
                    (dim[]){ways, dim_mul(units, dim_of(3))}));
    c->out[OUT_Y] = (fact){.type = x->type, .rank = 4, .shape = {time, ways, batch, units}};
    for (int i = OUT_STATE; i < c->output_count; i++) {
        c->out[i] = (fact){.type = x->type, .rank = 3, .shape = {ways, batch, units}};
    }
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    dim weights = dim_add(fact_count(c->in[RECURRENT_INPUT_WEIGHTS]),
                          fact_count(c->in[RECURRENT_STATE_WEIGHTS]));
    const fact *x = c->in[RECURRENT_X];
    total->multiply_adds = dim_mul(weights, dim_mul(fact_dim(x, 0), fact_dim(x, 1)));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    if (fact_is_present(c->in[RECURRENT_SCALES])) {
        return AXIS_NONE; /* the batch shares its ranges */
    }
    bool batched = input == RECURRENT_X || input == RECURRENT_STATE || input == RECURRENT_MEMORY;
    if ((batched && axis == 1) || input == RECURRENT_LENGTHS) {
        return output == OUT_Y ? 2 : 1;
    }
    return AXIS_NONE;
}

/* ---- Planning ---- */

enum {
    HOISTED_ROWS = 192, /* enough for the input's product to run at the tiles' speed */
    SLICE_ROWS = 6,     /* the fewest sequences worth a thread of their own */
    MANY_ROWS = 16,
    SHARED_WORK = 1 << 20,
};

/* A GRU that resets its state first needs a second product with it, for the candidate. */
enum { BY_INPUT, BY_STATE, BY_RESET_STATE, PRODUCTS };

/* Some rows of one direction's weights. */
typedef struct product {
    int input;
    int64_t first_gate, bias_offset;
    gate_weights weights;
    size_t scratch_offset; /* where each run packs weights that are not constant */
} product;

typedef struct layer {
    int64_t time, batch, units, gates;
    int directions, product_count;
    cell cells[2];
    product products[2][PRODUCTS];
    const cell_kernels *kernels;
    size_t unit; /* bytes of a number */
    /* Each direction of each slice of the batch is a task that waits for no other. */
    int64_t slices, slice_rows, hoisted_steps;
    bool threaded_tasks, quantized;
    size_t packed_bytes, gemm_bytes, offsets_bytes, input_bytes, state_bytes, worker_bytes;
} layer;

static void arrange(step *s) {
    const view *x = &s->in[RECURRENT_X];
    bool batch_first = x->shape[0] > 1 && x->shape[1] > 1 && x->strides[1] > x->strides[0];
    if (x->shape[2] > 1 && x->strides[2] != 1) {
        view_set_order(&s->in[RECURRENT_X], batch_first ? (int[]){1, 0, 2} : NULL);
    }
    for (int i = RECURRENT_BIAS; i < RECURRENT_INPUTS; i++) {
        if (s->in[i].type != SPRAT_NONE) {
            view_set_order(&s->in[i], NULL);
        }
    }
    /* The next layer reads the directions side by side. */
    view_set_order(&s->out[OUT_Y], batch_first ? (int[]){2, 0, 1, 3} : (int[]){0, 2, 1, 3});
}

static void *weights_start(const step *s, const product *p, int direction) {
    const view *w = &s->in[p->input];
    int64_t offset = direction * w->strides[0] + p->first_gate * w->strides[1];
    return (char *)w->data + offset * (int64_t)dtype_size(w->type);
}

static status prepare_product(const step *s, layer *l, int direction, int kind) {
    int64_t early_gates = l->product_count == PRODUCTS ? 2 * l->units : l->gates;
    product *p = &l->products[direction][kind];
    p->input = kind == BY_INPUT ? RECURRENT_INPUT_WEIGHTS : RECURRENT_STATE_WEIGHTS;
    p->first_gate = kind == BY_RESET_STATE ? early_gates : 0;
    p->bias_offset = (2 * direction + (kind != BY_INPUT)) * l->gates + p->first_gate;
    const view *w = &s->in[p->input];
    int64_t gates = (kind == BY_STATE ? early_gates : l->gates) - p->first_gate;
    view *matrix = &p->weights.matrix;
    *matrix = (view){.type = w->type,
                     .rank = 2,
                     .constant = w->constant,
                     .shape = {w->shape[2], gates},
                     .strides = {w->strides[2], w->strides[1]}};
    int64_t rows = l->slice_rows * (kind == BY_INPUT ? l->hoisted_steps : 1);
    size_t scratch_bytes = gate_product_scratch_bytes(matrix, rows);
    l->gemm_bytes = scratch_bytes > l->gemm_bytes ? scratch_bytes : l->gemm_bytes;
    if (!w->constant) {
        p->scratch_offset = l->packed_bytes;
        l->packed_bytes += gate_weights_bytes(matrix);
        return SPRAT_OK;
    }
    matrix->data = weights_start(s, p, direction);
    return gate_weights_share(
        &p->weights, !s->plain && l->batch * (kind == BY_INPUT ? l->time : 1) >= MANY_ROWS);
}

static size_t whole_lines(int64_t count, size_t size) {
    return (size_t)round_up(count * (int64_t)size, CACHE_LINE);
}

static void plan_tasks(const step *s, layer *l) {
    int64_t most_slices = l->quantized ? 1 : ceil_div(s->threads, l->directions);
    int64_t slices = clamp_i64(l->batch / SLICE_ROWS, 1, most_slices);
    l->slice_rows = ceil_div(l->batch, slices);
    l->slices = ceil_div(l->batch, l->slice_rows);
    double work = (double)view_count(&s->out[OUT_Y]) * (double)l->gates;
    l->threaded_tasks = l->slices * l->directions > 1 && work >= SHARED_WORK;
    l->hoisted_steps = clamp_i64(HOISTED_ROWS / l->slice_rows, 1, max_i64(l->time, 1));
    int64_t rows = l->hoisted_steps * l->slice_rows;
    l->offsets_bytes = whole_lines(rows, sizeof(int64_t));
    l->input_bytes = whole_lines(rows * l->gates, l->unit);
    l->state_bytes = whole_lines(l->slice_rows * l->gates, l->unit);
    l->worker_bytes = l->offsets_bytes + l->input_bytes + l->state_bytes +
                      whole_lines(l->slice_rows * l->units, l->unit);
}

static status prepare(step *s, arena *plan) {
    const recurrent_attrs *attrs = s->attrs;
    layer *l = s->params = arena_new(plan, layer, 1);
    if (!l) {
        return fail_memory();
    }
    const view *y = &s->out[OUT_Y];
    l->time = y->shape[0];
    l->batch = y->shape[2];
    l->units = y->shape[3];
    l->gates = l->units * gate_count(attrs);
    l->directions = recurrent_directions(attrs);
    l->product_count =
        attrs->cell == CELL_GRU && !attrs->linear_before_reset ? PRODUCTS : BY_RESET_STATE;
    l->kernels = y->type == SPRAT_F64 ? &cell_kernels_f64 : KERNELS(cell_kernels);
    l->unit = dtype_size(y->type);
    l->quantized = s->in[RECURRENT_SCALES].type != SPRAT_NONE;
    plan_tasks(s, l);
    for (int d = 0; d < l->directions; d++) {
        l->cells[d] = (cell){.kind = attrs->cell,
                             .size = l->units,
                             .clip = attrs->clip,
                             .coupled = attrs->coupled,
                             .linear_before_reset = attrs->linear_before_reset};
        for (int i = 0; i < CELL_FUNCTIONS; i++) {
            int at = d * CELL_FUNCTIONS + i;
            l->cells[d].functions[i] =
                (cell_function){attrs->activations[at], attrs->alphas[at], attrs->betas[at]};
        }
        for (int kind = 0; kind < l->product_count; kind++) {
            TRY(prepare_product(s, l, d, kind));
        }
    }
    size_t workers = l->threaded_tasks ? (size_t)s->threads : 1;
    s->scratch_bytes =
        l->packed_bytes + (size_t)s->threads * l->gemm_bytes + workers * l->worker_bytes;
    return SPRAT_OK;
}

/* ---- Running ---- */

/* One direction of one slice of the batch. */
typedef struct sweep {
    const step *s;
    const layer *l;
    const gate_weights *weights[2][PRODUCTS];
    byte_code input_code;
    thread_pool *pool; /* for its products, if there are no other tasks to share */
    int direction;
    int64_t first, rows;
    void *gemm_scratch;
    int64_t *row_offsets;
    char *from_input, *from_state, *reset_state;
} sweep;

static char *number_at(const layer *l, const void *data, int64_t offset) {
    return (char *)data + offset * (int64_t)l->unit;
}

/* A product's part of an input that is shaped like the bias, or NULL. */
static const void *by_gate(const sweep *w, int input, const product *p) {
    const view *v = &w->s->in[input];
    return v->type == SPRAT_NONE ? NULL : number_at(w->l, v->data, p->bias_offset);
}

static void multiply(const sweep *w, int kind, gate_product job) {
    const layer *l = w->l;
    const product *p = &l->products[w->direction][kind];
    job.bias = by_gate(w, RECURRENT_BIAS, p);
    job.out = number_at(l, kind == BY_INPUT ? w->from_input : w->from_state, p->first_gate);
    job.out_pitch = l->gates;
    if (l->quantized) {
        float_range range = {0, 0};
        if (kind != BY_INPUT) {
            KERNELS(quantize_kernels)->widen(&range, job.in, job.rows * l->units);
        }
        job.code = kind == BY_INPUT ? w->input_code : byte_code_covering(range);
        job.scales = by_gate(w, RECURRENT_SCALES, p);
        job.zeros = by_gate(w, RECURRENT_ZEROS, p);
    }
    gate_product_run(w->weights[w->direction][kind], &job, w->gemm_scratch, w->pool);
}

static int64_t time_of_step(const sweep *w, int64_t index) {
    const recurrent_attrs *attrs = w->s->attrs;
    bool reverse = attrs->direction == RECURRENT_REVERSE || w->direction == 1;
    return reverse ? w->l->time - 1 - index : index;
}

static void multiply_inputs(const sweep *w, int64_t first_step, int64_t steps) {
    const view *x = &w->s->in[RECURRENT_X];
    for (int64_t i = 0; i < steps; i++) {
        for (int64_t r = 0; r < w->rows; r++) {
            w->row_offsets[i * w->rows + r] =
                time_of_step(w, first_step + i) * x->strides[0] + (w->first + r) * x->strides[1];
        }
    }
    multiply(w, BY_INPUT, (gate_product){steps * w->rows, x->data, w->row_offsets});
}

/* The state and the memory are kept in their outputs. */
static cell_row row_of(const sweep *w, int64_t hoisted, int64_t r) {
    const layer *l = w->l;
    const step *s = w->s;
    int64_t state = (w->direction * l->batch + w->first + r) * l->units;
    cell_row row = {.from_input = number_at(l, w->from_input, (hoisted * w->rows + r) * l->gates),
                    .from_state = number_at(l, w->from_state, r * l->gates),
                    .state = number_at(l, s->out[OUT_STATE].data, state),
                    .out = number_at(l, w->reset_state, r * l->units)};
    if (s->output_count > OUT_MEMORY) {
        row.memory = number_at(l, s->out[OUT_MEMORY].data, state);
    }
    if (s->in[RECURRENT_PEEPHOLES].type != SPRAT_NONE) {
        row.peepholes = number_at(l, s->in[RECURRENT_PEEPHOLES].data, l->units * 3 * w->direction);
    }
    return row;
}

static void advance(const sweep *w, int64_t hoisted, int64_t time) {
    const layer *l = w->l;
    const cell *c = &l->cells[w->direction];
    const view *y = &w->s->out[OUT_Y], *lengths = &w->s->in[RECURRENT_LENGTHS];
    bool backwards = time % 2;
    multiply(w, BY_STATE,
             (gate_product){w->rows, row_of(w, hoisted, 0).state, .backwards = backwards});
    if (l->product_count == PRODUCTS) {
        for (int64_t r = 0; r < w->rows; r++) {
            cell_row row = row_of(w, hoisted, r);
            l->kernels->reset(c, &row);
        }
        multiply(w, BY_RESET_STATE,
                 (gate_product){w->rows, w->reset_state, .backwards = backwards});
    }
    for (int64_t r = 0; r < w->rows; r++) {
        cell_row row = row_of(w, hoisted, r);
        int64_t item = w->first + r;
        row.out = number_at(
            l, y->data, time * y->strides[0] + w->direction * y->strides[1] + item * y->strides[2]);
        if (lengths->type == SPRAT_NONE || time < ((const int32_t *)lengths->data)[item]) {
            l->kernels->update(c, &row);
        } else {
            memset(row.out, 0, (size_t)l->units * l->unit);
        }
    }
}

static void run_sweep(void *context, int64_t task, int worker) {
    sweep w = *(const sweep *)context;
    const layer *l = w.l;
    w.direction = (int)(task / l->slices);
    w.first = task % l->slices * l->slice_rows;
    w.rows = min_i64(l->slice_rows, l->batch - w.first);
    char *scratch = (char *)w.s->scratch + l->packed_bytes;
    w.gemm_scratch = scratch + (size_t)worker * l->gemm_bytes;
    scratch += (size_t)w.s->threads * l->gemm_bytes + (size_t)worker * l->worker_bytes;
    w.row_offsets = (int64_t *)scratch;
    w.from_input = scratch + l->offsets_bytes;
    w.from_state = w.from_input + l->input_bytes;
    w.reset_state = w.from_state + l->state_bytes;
    for (int64_t first = 0; first < l->time; first += l->hoisted_steps) {
        int64_t steps = min_i64(l->hoisted_steps, l->time - first);
        if (watch_stops(steps * w.rows * l->units * l->units)) {
            return;
        }
        multiply_inputs(&w, first, steps);
        for (int64_t i = 0; i < steps; i++) {
            advance(&w, i, time_of_step(&w, first + i));
        }
    }
}

static status check_lengths(const view *lengths, const layer *l) {
    for (int64_t i = 0; lengths->type != SPRAT_NONE && i < l->batch; i++) {
        int32_t length = ((const int32_t *)lengths->data)[i];
        if (length < 0 || length > l->time) {
            return fail(SPRAT_ERROR_SHAPE, "sequence %lld has length %d, not 0 to %lld",
                        (long long)i, length, (long long)l->time);
        }
    }
    return SPRAT_OK;
}

/* Weights that are not constant are packed now, and described in `variable`. */
static const gate_weights *ready_weights(const step *s, int direction, int kind,
                                         gate_weights *variable) {
    const product *p = &((const layer *)s->params)->products[direction][kind];
    if (p->weights.matrix.constant) {
        return &p->weights;
    }
    *variable = p->weights;
    variable->matrix.data = weights_start(s, p, direction);
    gate_weights_pack(variable, (char *)s->scratch + p->scratch_offset);
    return variable;
}

static byte_code code_of_input(const view *x) {
    float_range range = {0, 0};
    for (int64_t t = 0; t < x->shape[0]; t++) {
        for (int64_t item = 0; item < x->shape[1]; item++) {
            const float *row = (const float *)x->data + t * x->strides[0] + item * x->strides[1];
            KERNELS(quantize_kernels)->widen(&range, row, x->shape[2]);
        }
    }
    return byte_code_covering(range);
}

static status run(const step *s, const run_context *c) {
    const layer *l = s->params;
    TRY(check_lengths(&s->in[RECURRENT_LENGTHS], l));
    for (int i = OUT_STATE; i < s->output_count; i++) {
        const view *initial = &s->in[RECURRENT_STATE + i - OUT_STATE];
        if (initial->type == SPRAT_NONE) {
            memset(s->out[i].data, 0, view_bytes(&s->out[i]));
        } else {
            memmove(s->out[i].data, initial->data, view_bytes(&s->out[i]));
        }
    }
    sweep shared = {.s = s, .l = l, .pool = l->threaded_tasks ? NULL : c->pool};
    gate_weights variable[2][PRODUCTS];
    for (int d = 0; d < l->directions; d++) {
        for (int kind = 0; kind < l->product_count; kind++) {
            shared.weights[d][kind] = ready_weights(s, d, kind, &variable[d][kind]);
        }
    }
    if (l->quantized) {
        shared.input_code = code_of_input(&s->in[RECURRENT_X]);
    }
    pool_run(l->threaded_tasks ? c->pool : NULL, l->slices * l->directions, run_sweep, &shared);
    return SPRAT_OK;
}

static const char *const cell_names[] = {"rnn", "gru", "lstm", NULL};
static const char *const activation_names[] = {
    "sigmoid",          "tanh", "relu",     "hard_sigmoid", "affine", "scaled_tanh", "leaky_relu",
    "thresholded_relu", "elu",  "softsign", "softplus",     NULL};

static const field fields[] = {
    ENUM_FIELD(recurrent_attrs, cell, cell_names),
    ENUM_FIELD(recurrent_attrs, direction, recurrent_direction_names),
    ENUM_FIELD(recurrent_attrs, activations, activation_names),
    FIELD(recurrent_attrs, alphas),
    FIELD(recurrent_attrs, betas),
    FIELD(recurrent_attrs, clip),
    FIELD(recurrent_attrs, coupled),
    FIELD(recurrent_attrs, linear_before_reset),
    {0},
};

const op op_recurrent = {
    .name = "recurrent",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 3,
    .max_inputs = RECURRENT_INPUTS,
    .outputs = VARIADIC,
    .attrs_size = sizeof(recurrent_attrs),
    .fields = fields,
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};
