/* Runs op_recurrent: matrix products for the gates, and the kernels of kernels/cell.h. */
#include "ops/nn/recurrent.h"

#include <string.h>

#include "base/watch.h"
#include "cpu/backend.h"
#include "cpu/weights.h"
#include "ops/quant/quantize.h"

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
    gemm_weights weights;  /* [depth, gates], without their data */
    gemm_b b;              /* with its data if they are constant */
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
    size_t packed_bytes, gemm_bytes, codes_bytes, offsets_bytes, input_bytes, state_bytes,
        worker_bytes;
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
    view_set_order(&s->out[RECURRENT_OUT_Y],
                   batch_first ? (int[]){2, 0, 1, 3} : (int[]){0, 2, 1, 3});
}

static void *weights_start(const step *s, const product *p, int direction) {
    const view *w = &s->in[p->input];
    int64_t offset = direction * w->strides[0] + p->first_gate * w->strides[1];
    return (char *)w->data + offset * (int64_t)dtype_size(w->type);
}

static status pack_constant(const view *all, void *start, const gemm_request *request, gemm_b *b) {
    const gemm_weights *w = &request->weights;
    weight_stack stack = {.request = *request,
                          .matrices = {.type = w->type,
                                       .rank = 2,
                                       .data = start,
                                       .constant = all->constant,
                                       .shape = {w->depth, w->columns},
                                       .strides = {w->row_stride, w->column_stride}}};
    const gemm_b *packed = NULL;
    TRY(weights_pack(&stack, &packed, b));
    *b = *packed;
    return SPRAT_OK;
}

static status prepare_product(const step *s, layer *l, int direction, int kind) {
    int64_t early_gates = l->product_count == PRODUCTS ? 2 * l->units : l->gates;
    product *p = &l->products[direction][kind];
    p->input = kind == BY_INPUT ? RECURRENT_INPUT_WEIGHTS : RECURRENT_STATE_WEIGHTS;
    p->first_gate = kind == BY_RESET_STATE ? early_gates : 0;
    p->bias_offset = (2 * direction + (kind != BY_INPUT)) * l->gates + p->first_gate;
    const view *w = &s->in[p->input];
    int64_t gates = (kind == BY_STATE ? early_gates : l->gates) - p->first_gate;
    p->weights = (gemm_weights){.type = w->type,
                                .depth = w->shape[2],
                                .columns = gates,
                                .row_stride = w->strides[2],
                                .column_stride = w->strides[1]};
    bool many = !s->target.plain && l->batch * (kind == BY_INPUT ? l->time : 1) >= MANY_ROWS;
    gemm_request request = {
        .weights = p->weights, .constant = w->constant, .accuracy = many ? GEMM_FULL : GEMM_PLAIN};
    if (w->constant) {
        TRY(pack_constant(w, weights_start(s, p, direction), &request, &p->b));
    } else {
        p->b = gemm_b_choose(&request, NULL);
        p->scratch_offset = l->packed_bytes;
        l->packed_bytes += p->b.bytes;
    }
    int64_t rows = l->slice_rows * (kind == BY_INPUT ? l->hoisted_steps : 1);
    size_t scratch_bytes = gemm_scratch_bytes(&p->b, rows);
    l->gemm_bytes = scratch_bytes > l->gemm_bytes ? scratch_bytes : l->gemm_bytes;
    return SPRAT_OK;
}

static size_t whole_lines(int64_t count, size_t size) {
    return (size_t)round_up(count * (int64_t)size, CACHE_LINE);
}

static void plan_tasks(const step *s, layer *l) {
    int64_t most_slices = l->quantized ? 1 : ceil_div(s->threads, l->directions);
    int64_t slices = clamp_i64(l->batch / SLICE_ROWS, 1, most_slices);
    l->slice_rows = ceil_div(l->batch, slices);
    l->slices = ceil_div(l->batch, l->slice_rows);
    double work = (double)view_count(&s->out[RECURRENT_OUT_Y]) * (double)l->gates;
    l->threaded_tasks = l->slices * l->directions > 1 && work >= SHARED_WORK;
    l->hoisted_steps = clamp_i64(HOISTED_ROWS / l->slice_rows, 1, max_i64(l->time, 1));
    int64_t rows = l->hoisted_steps * l->slice_rows;
    l->offsets_bytes = whole_lines(rows, sizeof(int64_t));
    l->input_bytes = whole_lines(rows * l->gates, l->unit);
    l->state_bytes = whole_lines(l->slice_rows * l->gates, l->unit);
    int64_t depth = max_i64(s->in[RECURRENT_X].shape[2], l->units);
    l->codes_bytes = l->quantized ? whole_lines(rows * depth, 1) : 0;
    l->worker_bytes = l->offsets_bytes + l->codes_bytes + l->input_bytes + l->state_bytes +
                      whole_lines(l->slice_rows * l->units, l->unit);
}

static status prepare(step *s, arena *plan) {
    const recurrent_attrs *attrs = s->attrs;
    layer *l = s->params = arena_new(plan, layer, 1);
    if (!l) {
        return fail_memory();
    }
    const view *y = &s->out[RECURRENT_OUT_Y];
    l->time = y->shape[0];
    l->batch = y->shape[2];
    l->units = y->shape[3];
    l->gates = l->units * recurrent_gate_count(attrs);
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
            l->cells[d].functions[i] = (cell_function){.kind = attrs->activations[at],
                                                       .alpha = attrs->alphas[at],
                                                       .beta = attrs->betas[at]};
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
typedef struct direction_run {
    const step *s;
    const layer *l;
    const gemm_b *weights[2][PRODUCTS];
    byte_code input_code;
    thread_pool *pool; /* for its products, if there are no other tasks to share */
    int direction;
    int64_t first, rows;
    void *gemm_scratch;
    int64_t *row_offsets;
    char *from_input, *from_state, *reset_state;
    uint8_t *codes; /* the rows of a quantised product */
} direction_run;

static char *number_at(const layer *l, const void *data, int64_t offset) {
    return (char *)data + offset * (int64_t)l->unit;
}

/* A product's part of an input that is shaped like the bias, or NULL. */
static const void *by_gate(const direction_run *w, int input, const product *p) {
    const view *v = &w->s->in[input];
    return v->type == SPRAT_NONE ? NULL : number_at(w->l, v->data, p->bias_offset);
}

/* Rounds the rows of a product with int8 weights. A state gets a range of its own. */
static void quantize_rows(const direction_run *w, int kind, gemm *g) {
    const quantize_kernels *kernels = KERNELS(quantize_kernels);
    const product *p = &w->l->products[w->direction][kind];
    int64_t depth = g->b.depth;
    byte_code code = w->input_code;
    if (kind != BY_INPUT) {
        float_range range = {0};
        kernels->widen(&range, g->a.data, g->rows * depth);
        code = byte_code_covering(range);
    }
    for (int64_t r = 0; r < g->rows; r++) {
        int64_t offset = g->a.row_offsets ? g->a.row_offsets[r] : r * depth;
        kernels->encode(code, w->codes + r * depth, (const float *)g->a.data + offset, depth);
    }
    g->a = (gemm_a){.data = w->codes, .pitch = depth};
    g->zeros = (gemm_zero_points){.a = code.zero, .b = by_gate(w, RECURRENT_ZEROS, p)};
    g->epilogue.scale = code.scale;
    g->epilogue.gains = by_gate(w, RECURRENT_SCALES, p);
}

/* Going through the weights `backwards` every other time finds the last of them still cached. */
static void multiply(const direction_run *w, int kind, int64_t rows, const void *in,
                     bool backwards) {
    const layer *l = w->l;
    const product *p = &l->products[w->direction][kind];
    gemm g = {.rows = rows,
              .a = {.data = in,
                    .pitch = p->weights.depth,
                    .row_offsets = kind == BY_INPUT ? w->row_offsets : NULL},
              .b = *w->weights[w->direction][kind],
              .out = number_at(l, kind == BY_INPUT ? w->from_input : w->from_state, p->first_gate),
              .out_pitch = l->gates,
              .epilogue = {.bias = by_gate(w, RECURRENT_BIAS, p)}};
    if (l->quantized) {
        quantize_rows(w, kind, &g);
    }
    if (w->pool) {
        gemm_run(&g, w->gemm_scratch, w->pool);
    } else if (!backwards || g.b.bytes <= cpu()->l2_bytes / 2) {
        gemm_block(&g, 0, rows, 0, g.b.columns, w->gemm_scratch);
    } else {
        for (int64_t end = g.b.columns, begin = 0; end > 0; end = begin) {
            begin = (end - 1) / g.b.panel * g.b.panel;
            gemm_block(&g, 0, rows, begin, end, w->gemm_scratch);
        }
    }
}

static int64_t time_of_step(const direction_run *w, int64_t index) {
    const recurrent_attrs *attrs = w->s->attrs;
    bool reverse = attrs->direction == RECURRENT_REVERSE || w->direction == 1;
    return reverse ? w->l->time - 1 - index : index;
}

static void multiply_inputs(const direction_run *w, int64_t first_step, int64_t steps) {
    const view *x = &w->s->in[RECURRENT_X];
    for (int64_t i = 0; i < steps; i++) {
        for (int64_t r = 0; r < w->rows; r++) {
            w->row_offsets[i * w->rows + r] =
                time_of_step(w, first_step + i) * x->strides[0] + (w->first + r) * x->strides[1];
        }
    }
    multiply(w, BY_INPUT, steps * w->rows, x->data, false);
}

/* The state and the memory are kept in their outputs. */
static cell_row row_of(const direction_run *w, int64_t hoisted, int64_t r) {
    const layer *l = w->l;
    const step *s = w->s;
    int64_t state = (w->direction * l->batch + w->first + r) * l->units;
    cell_row row = {.from_input = number_at(l, w->from_input, (hoisted * w->rows + r) * l->gates),
                    .from_state = number_at(l, w->from_state, r * l->gates),
                    .state = number_at(l, s->out[RECURRENT_OUT_STATE].data, state),
                    .out = number_at(l, w->reset_state, r * l->units)};
    if (s->output_count > RECURRENT_OUT_MEMORY) {
        row.memory = number_at(l, s->out[RECURRENT_OUT_MEMORY].data, state);
    }
    if (s->in[RECURRENT_PEEPHOLES].type != SPRAT_NONE) {
        row.peepholes = number_at(l, s->in[RECURRENT_PEEPHOLES].data, l->units * 3 * w->direction);
    }
    return row;
}

static void advance(const direction_run *w, int64_t hoisted, int64_t time) {
    const layer *l = w->l;
    const cell *c = &l->cells[w->direction];
    const view *y = &w->s->out[RECURRENT_OUT_Y], *lengths = &w->s->in[RECURRENT_LENGTHS];
    bool backwards = time % 2;
    multiply(w, BY_STATE, w->rows, row_of(w, hoisted, 0).state, backwards);
    if (l->product_count == PRODUCTS) {
        for (int64_t r = 0; r < w->rows; r++) {
            cell_row row = row_of(w, hoisted, r);
            l->kernels->reset(c, &row);
        }
        multiply(w, BY_RESET_STATE, w->rows, w->reset_state, backwards);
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
    direction_run w = *(const direction_run *)context;
    const layer *l = w.l;
    w.direction = (int)(task / l->slices);
    w.first = task % l->slices * l->slice_rows;
    w.rows = min_i64(l->slice_rows, l->batch - w.first);
    char *scratch = (char *)w.s->scratch + l->packed_bytes;
    w.gemm_scratch = scratch + (size_t)worker * l->gemm_bytes;
    scratch += (size_t)w.s->threads * l->gemm_bytes + (size_t)worker * l->worker_bytes;
    w.row_offsets = (int64_t *)scratch;
    w.codes = (uint8_t *)scratch + l->offsets_bytes;
    w.from_input = scratch + l->offsets_bytes + l->codes_bytes;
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
static const gemm_b *ready_weights(const step *s, int direction, int kind, gemm_b *variable) {
    const product *p = &((const layer *)s->params)->products[direction][kind];
    if (p->b.data) {
        return &p->b;
    }
    gemm_weights weights = p->weights;
    weights.data = weights_start(s, p, direction);
    *variable = p->b;
    variable->data = (char *)s->scratch + p->scratch_offset;
    gemm_b_pack(variable, &weights);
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
    for (int i = RECURRENT_OUT_STATE; i < s->output_count; i++) {
        const view *initial = &s->in[RECURRENT_STATE + i - RECURRENT_OUT_STATE];
        if (initial->type == SPRAT_NONE) {
            memset(s->out[i].data, 0, view_bytes(&s->out[i]));
        } else {
            memmove(s->out[i].data, initial->data, view_bytes(&s->out[i]));
        }
    }
    direction_run shared = {.s = s, .l = l, .pool = l->threaded_tasks ? NULL : c->pool};
    gemm_b variable[2][PRODUCTS];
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

const implementation cpu_recurrent = {.arrange = arrange, .prepare = prepare, .run = run};
