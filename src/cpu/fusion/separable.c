/* A depthwise convolution together with the one that expands its input, the pointwise one that
 * projects its output, or both. The wide tensors between them only exist a few rows at a time, in
 * the cache, and each thread takes its own rows through all of them. */
#include <string.h>

#include "base/watch.h"
#include "cpu/conv/layer.h"
#include "cpu/fusion/rules.h"

enum {
    MOST_STAGES = 3,
    FEW_CHANNELS = 4,
    RESIDUAL = 1 + 2 * MOST_STAGES, /* the inputs are x, each stage's weights and bias, and this */
    STEP_FLOATS = 96 * 1024,        /* of the wide tensors, in one step */
    LEAST_PIXELS = 128,             /* of one step, to be worth the reading of the weights */
};

typedef struct separable_attrs {
    int stages, depthwise; /* which one that is */
    conv_attrs convs[MOST_STAGES];
    fusion fusions[MOST_STAGES];
} separable_attrs;

/* ---- Shapes ---- */

/* Gives the output of each stage. */
static status infer_stages(const separable_attrs *a, const fact *const *in, fact *outputs) {
    for (int i = 0; i < a->stages; i++) {
        outputs[i] = fact_unknown(SPRAT_F32);
        TRY(conv_infer_shape(&a->convs[i], i > 0 ? &outputs[i - 1] : in[0], in[1 + 2 * i],
                             in[2 + 2 * i], &outputs[i]));
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    const separable_attrs *a = c->attrs;
    fact outputs[MOST_STAGES];
    TRY(infer_stages(a, c->in, outputs));
    c->out[0] = outputs[a->stages - 1];
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    const separable_attrs *a = c->attrs;
    fact outputs[MOST_STAGES];
    bool valid = infer_stages(a, c->in, outputs) == SPRAT_OK;
    for (int i = 0; valid && i < a->stages; i++) {
        dim each = fact_span(c->in[1 + 2 * i], 1, 4);
        total->multiply_adds =
            dim_add(total->multiply_adds, dim_mul(fact_count(&outputs[i]), each));
    }
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    return input == RESIDUAL || (input == 0 && axis == 0) ? axis : AXIS_NONE;
}

/* ---- Planning ---- */

typedef struct separable_plan {
    conv_layer layers[MOST_STAGES];
    int64_t bands;     /* of each image; 0 if the stages run one after the other, whole */
    int64_t step_rows; /* of the depthwise output */
    /* In the scratch, which is each worker's own if there are bands. */
    size_t output_at[MOST_STAGES], layers_at, worker_bytes;
} separable_plan;

static void arrange(step *s) {
    for (int i = 1; i < RESIDUAL; i++) {
        view_set_order(&s->in[i], NULL);
    }
    /* The methods that a few input channels get take any strides. */
    if (((const separable_attrs *)s->attrs)->depthwise == 0 || s->in[0].shape[1] > FEW_CHANNELS) {
        view_want_pixels(&s->in[0]);
    }
    if (s->in[RESIDUAL].type != SPRAT_NONE) {
        view_want_pixels(&s->in[RESIDUAL]);
    }
    view_set_channels_last(&s->out[0]);
}

/* Channels last, in whole cache lines, and not so round a number of them that the pixels compete
 * for a few cache sets. */
static status inner_view(const conv_attrs *attrs, const view *x, const view *weights, view *y) {
    fact x_fact = fact_of_shape(SPRAT_F32, 4, x->shape), y_fact = fact_unknown(SPRAT_F32);
    fact weights_fact = fact_of_shape(SPRAT_F32, 4, weights->shape);
    TRY(conv_infer_shape(attrs, &x_fact, &weights_fact, NULL, &y_fact));
    int64_t shape[4], count = 0;
    for (int axis = 0; axis < 4; axis++) {
        shape[axis] = y_fact.shape[axis].value;
    }
    TRY(shape_count(4, shape, &count));
    *y = view_dense(SPRAT_F32, 4, shape, NULL);
    y->shape[1] = round_up(shape[1], 16);
    y->shape[1] += y->shape[1] % 128 == 0 ? 16 : 0;
    view_set_channels_last(y);
    y->shape[1] = shape[1];
    return SPRAT_OK;
}

static status describe_layers(const step *s, conv_layer *layers) {
    const separable_attrs *a = s->attrs;
    view x = s->in[0];
    for (int i = 0; i < a->stages; i++) {
        view y = s->out[0];
        if (i + 1 < a->stages) {
            TRY(inner_view(&a->convs[i], &x, &s->in[1 + 2 * i], &y));
        }
        layers[i] = conv_layer_of(s, &a->convs[i], &a->fusions[i], &x, &s->in[1 + 2 * i], &y);
        x = y;
    }
    if (s->in[RESIDUAL].type != SPRAT_NONE) {
        layers[a->stages - 1].residual_pitch = view_pixel_pitch(&s->in[RESIDUAL]);
    }
    return SPRAT_OK;
}

static int64_t rows_read(const window_axis *down, int64_t rows) {
    return min_i64((rows - 1) * down->stride + (down->size - 1) * down->dilation + 1, down->input);
}

/* Neighbouring bands both expand the rows that they share, so many threads do better with whole
 * stages. So do layers that have a method of their own. */
static int64_t choose_bands(const step *s, const conv_layer *layers) {
    const separable_attrs *a = s->attrs;
    for (int i = 0; i < a->stages; i++) {
        if (i == a->depthwise ? layers[i].method != &conv_depthwise : !layers[i].method->run_rows) {
            return 0;
        }
    }
    const conv_layer *l = &layers[a->depthwise];
    const window_axis *down = &l->window.axes[0];
    if (l->batch % s->threads == 0 || l->batch > 4 * (int64_t)s->threads ||
        view_count(&s->out[0]) < 1024) {
        return 1;
    }
    int64_t bands = s->threads, rows = ceil_div(down->output, bands);
    int64_t expanded = a->depthwise > 0 ? rows_read(down, rows) : rows * down->stride;
    bool fair = 4 * expanded * bands <= 5 * down->input;
    return fair && rows * l->window.axes[1].output >= LEAST_PIXELS / 2 ? bands : 0;
}

static int64_t choose_step_rows(const conv_layer *l, int64_t bands) {
    const window_axis *down = &l->window.axes[0], *across = &l->window.axes[1];
    int64_t row_floats = (down->stride * across->input + across->output) * l->groups;
    int64_t rows = max_i64(STEP_FLOATS / row_floats, ceil_div(LEAST_PIXELS, across->output));
    int64_t band_rows = ceil_div(down->output, bands);
    return ceil_div(band_rows, max_i64(band_rows / max_i64(rows, down->dilation), 1));
}

static status prepare(step *s, arena *memory) {
    const separable_attrs *a = s->attrs;
    separable_plan *p = arena_new(memory, separable_plan, 1);
    if (!p) {
        return fail_memory();
    }
    TRY(describe_layers(s, p->layers));
    const conv_layer *depthwise = &p->layers[a->depthwise];
    p->bands = choose_bands(s, p->layers);
    p->step_rows = p->bands ? choose_step_rows(depthwise, p->bands) : 0;
    size_t most_bytes = 0;
    for (int i = 0; i < a->stages; i++) {
        conv_layer *l = &p->layers[i];
        int64_t rows = l->batch * l->window.axes[0].output;
        if (p->bands) {
            rows = i < a->depthwise ? rows_read(&depthwise->window.axes[0], p->step_rows)
                                    : p->step_rows;
            l->most_rows = rows;
            l->threads = 1;
        }
        TRY(conv_layer_prepare(l, &s->in[1 + 2 * i], memory));
        p->output_at[i] = p->layers_at;
        if (i + 1 < a->stages) {
            p->layers_at +=
                whole_lines((size_t)(rows * l->window.axes[1].output * l->y_pitch) * sizeof(float));
        }
        size_t bytes = conv_layer_scratch_bytes(l);
        most_bytes = bytes > most_bytes ? bytes : most_bytes;
    }
    p->worker_bytes = p->layers_at + most_bytes;
    s->scratch_bytes = p->worker_bytes * (size_t)(p->bands ? s->threads : 1);
    s->weights = (byte_range){p->layers[0].packed, p->layers[0].packed_bytes};
    s->params = p;
    return SPRAT_OK;
}

/* ---- Running ---- */

static void describe_jobs(const step *s, char *scratch, conv_job *jobs) {
    const separable_plan *p = s->params;
    int stages = ((const separable_attrs *)s->attrs)->stages;
    const conv_layer *last = &p->layers[stages - 1];
    for (int i = 0; i < stages; i++) {
        jobs[i] = (conv_job){
            .layer = &p->layers[i],
            .x = i > 0 ? jobs[i - 1].y : s->in[0].data,
            .weights = s->in[1 + 2 * i].data,
            .epilogue = fusion_epilogue(&p->layers[i].fusion),
            .y = i + 1 == stages ? s->out[0].data : scratch + p->output_at[i],
            .packed = p->layers[i].packed,
            .upcoming =
                i + 1 == stages ? s->next_weights : (byte_range){last->packed, last->packed_bytes},
            .scratch = scratch + p->layers_at,
        };
        jobs[i].epilogue.bias = s->in[2 + 2 * i].data;
        jobs[i].epilogue.residual = i + 1 == stages ? s->in[RESIDUAL].data : NULL;
        jobs[i].epilogue.residual_pitch = p->layers[i].residual_pitch;
    }
}

/* Makes the expanded rows `wanted`, keeping those that it shares with `held`. */
static void expand_rows(conv_job *job, int64_t image, interval held, interval wanted) {
    const window_geometry *g = &job->layer->window;
    int64_t row_floats = g->axes[1].output * job->layer->y_pitch;
    int64_t kept = max_i64(held.end - wanted.begin, 0);
    if (kept > 0) {
        memmove(job->y, (float *)job->y + (wanted.begin - held.begin) * row_floats,
                (size_t)(kept * row_floats) * sizeof(float));
    }
    job->y_first = (image * g->axes[0].output + wanted.begin) * g->axes[1].output;
    if (wanted.begin + kept < wanted.end) {
        job->layer->method->run_rows(job, image, (interval){wanted.begin + kept, wanted.end},
                                     job->scratch);
    }
}

static void run_band(void *context, int64_t task, int worker) {
    const step *s = context;
    const separable_attrs *a = s->attrs;
    const separable_plan *p = s->params;
    conv_job jobs[MOST_STAGES], *depthwise = &jobs[a->depthwise];
    describe_jobs(s, (char *)s->scratch + (size_t)worker * p->worker_bytes, jobs);
    const window_axis *down = &depthwise->layer->window.axes[0];
    int64_t image = task / p->bands, width = depthwise->layer->window.axes[1].output;
    interval band = share_of(down->output, p->bands, task % p->bands), held = {0, 0};
    for (int64_t row = band.begin; row < band.end; row += p->step_rows) {
        interval rows = {row, min_i64(row + p->step_rows, band.end)};
        if (a->depthwise > 0) {
            interval wanted = {
                clamp_i64(window_input_at(down, rows.begin, 0), 0, down->input),
                clamp_i64(window_input_at(down, rows.end - 1, down->size - 1) + 1, 0, down->input)};
            expand_rows(&jobs[0], image, held, wanted);
            depthwise->x_first = jobs[0].y_first;
            held = wanted;
        }
        if (watch_stops((rows.end - rows.begin) * width * depthwise->layer->groups * down->size)) {
            return;
        }
        int64_t first = (image * down->output + rows.begin) * width;
        bool projects = a->depthwise + 1 < a->stages;
        depthwise->y_first = projects ? first : 0;
        conv_depthwise_pixels(depthwise, (interval){first, first + (rows.end - rows.begin) * width},
                              depthwise->scratch);
        if (projects) {
            depthwise[1].x_first = first;
            depthwise[1].layer->method->run_rows(&depthwise[1], image, rows, depthwise->scratch);
        }
    }
}

static status run(const step *s, const run_context *c) {
    const separable_plan *p = s->params;
    if (p->bands) {
        pool_run(c->pool, s->out[0].shape[0] * p->bands, run_band, (void *)s);
        return SPRAT_OK;
    }
    conv_job jobs[MOST_STAGES];
    describe_jobs(s, s->scratch, jobs);
    for (int i = 0; i < ((const separable_attrs *)s->attrs)->stages; i++) {
        conv_layer_run(&jobs[i], c->pool);
    }
    return SPRAT_OK;
}

static const op op_separable = {
    .name = "separable_conv",
    .flags = OP_FLUSHES_DENORMALS | OP_PITCHED_CHANNELS,
    .min_inputs = 2,
    .max_inputs = RESIDUAL + 1,
    .outputs = 1,
    .attrs_size = sizeof(separable_attrs),
    .packed_inputs = 1 << 1 | 1 << 3 | 1 << 5,
    .pitched_inputs = 1 << RESIDUAL,
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};

/* ---- The rewrite ---- */

/* A 2-D convolution with constant weights: their shape, or NULL. */
static const int64_t *constant_conv(const node *n, fused *parts) {
    if (!f32_conv_of(n, parts)) {
        return NULL;
    }
    const tensor *weights = parts->in[FUSED_WEIGHTS]->constant;
    return weights && weights->rank == 4 && weights->count > 0 ? weights->shape : NULL;
}

static bool is_depthwise(const node *n, fused *parts) {
    const int64_t *shape = constant_conv(n, parts);
    return shape && shape[1] == 1 && shape[0] > 1 && shape[0] == parts->attrs.conv.groups;
}

/* Pointwise, or the first layer of a network. */
static bool expands(const value *x, const node *reader, fused *parts) {
    const int64_t *shape = constant_conv(x->producer, parts);
    return shape && value_sole_reader(x) == reader && !parts->in[FUSED_RESIDUAL] &&
           parts->attrs.conv.groups == 1 && (conv_is_pointwise(parts) || shape[1] <= FEW_CHANNELS);
}

static bool projects(const node *depthwise, fused *parts) {
    const value *y = depthwise->outputs[0];
    const int64_t *shape = constant_conv(value_sole_reader(y), parts);
    return shape && parts->in[FUSED_X] == y && conv_is_pointwise(parts);
}

/* It starts from the last stage, in front of which a residual is known. */
static void fuse_separable(builder *b, node *n) {
    fused first, middle, last;
    const node *depthwise = n;
    if (!f32_conv_of(n, &last)) {
        return;
    }
    if (is_depthwise(n, &middle)) {
        if (!middle.in[FUSED_RESIDUAL] && projects(n, &last)) {
            return;
        }
    } else {
        depthwise = n->inputs[0]->producer;
        if (!is_depthwise(depthwise, &middle) || middle.in[FUSED_RESIDUAL] ||
            !projects(depthwise, &last)) {
            return;
        }
    }
    separable_attrs attrs = {.depthwise = expands(middle.in[FUSED_X], depthwise, &first)};
    attrs.stages = attrs.depthwise + 1 + (depthwise != n);
    const fused *const all[] = {&first, &middle, &last}, *const *stages = all + 1 - attrs.depthwise;
    value *inputs[RESIDUAL + 1] = {stages[0]->in[FUSED_X]};
    for (int i = 0; i < attrs.stages; i++) {
        attrs.convs[i] = stages[i]->attrs.conv;
        attrs.fusions[i] = stages[i]->attrs.fusion;
        inputs[1 + 2 * i] = stages[i]->in[FUSED_WEIGHTS];
        inputs[2 + 2 * i] = stages[i]->in[FUSED_BIAS];
        inputs[RESIDUAL] = stages[i]->in[FUSED_RESIDUAL];
    }
    if (attrs.stages > 1) {
        b->name = depthwise->name;
        builder_replace(b, n->outputs[0], emit(b, &op_separable, &attrs, inputs, RESIDUAL + 1));
    }
}

const rewrite separable_rewrites[] = {{NULL, fuse_separable}, {0}};
