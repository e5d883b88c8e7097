#include "ops/nn/resize.h"

#include <math.h>
#include <string.h>

#include "kernels/copy.h"
#include "ops/index/indices.h"
#include "ops/nn/resize_pass.h"

const char *const resize_mode_names[] = {"nearest", "linear", "cubic", NULL};
const char *const resize_coordinate_names[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL,
};
const char *const resize_rounding_names[] = {
    "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "floor_unless_shrinking", NULL,
};
const char *const resize_aspect_names[] = {"stretch", "not_larger", "not_smaller", NULL};

/* ---- Shapes ---- */

/* What the inputs say so far. `axes` is complete once every size in `shape` is fixed. */
typedef struct geometry {
    const resize_attrs *attrs;
    const fact *const *in;
    int64_t listed[MAX_RANK];
    int count;
    dim shape[MAX_RANK];
    resize_axis axes[MAX_RANK];
} geometry;

static bool may_have_elements(const fact *f) {
    return fact_is_present(f) && !dim_is(fact_count(f), 0);
}

static bool has_elements(const fact *f) {
    return fact_is_present(f) && dim_less(dim_of(0), fact_count(f));
}

static status check_length(const fact *list, const char *name, int wanted) {
    if (dim_differ(fact_count(list), dim_of(wanted))) {
        return fail(SPRAT_ERROR_SHAPE, "%s must have %d elements, not %s", name, wanted,
                    dim_label(fact_count(list)).text);
    }
    return SPRAT_OK;
}

static status fixed_size(double size, int64_t axis, dim *result) {
    if (size > (double)MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_LIMIT, "axis %d would be longer than 2^40", (int)axis);
    }
    *result = dim_of((int64_t)size);
    return SPRAT_OK;
}

/* A symbolic size is followed through the scales whose products are exact. */
static dim scaled_symbol(dim size, double scale) {
    for (int64_t divisor = 1; divisor <= 256 && scale <= 65536; divisor *= 2) {
        double multiple = scale * (double)divisor;
        if (multiple == floor(multiple)) {
            return dim_div(dim_mul(size, dim_of((int64_t)multiple)), dim_of(divisor));
        }
    }
    return dim_unknown();
}

static status apply_scales(geometry *g) {
    const fact *scales = g->in[RESIZE_INPUT_SCALES];
    TRY(check_length(scales, "scales", g->count));
    for (int i = 0; scales->data && i < g->count; i++) {
        int64_t axis = g->listed[i];
        dim size = g->in[RESIZE_INPUT_X]->shape[axis];
        double scale = element_f64(scales->type, scales->data, i);
        if (!(scale > 0) || isinf(scale)) {
            return fail(SPRAT_ERROR_SHAPE, "scales must be finite and above zero, not %g", scale);
        }
        g->axes[axis].numerator = scale;
        g->shape[axis] = scaled_symbol(size, scale);
        if (dim_is_fixed(size) && !dim_is_fixed(g->shape[axis])) {
            /* Rounded as a float, so that 10 times 0.7 is 7, as exporters and ONNX Runtime have it.
             */
            TRY(fixed_size((float)((double)size.value * scale), axis, &g->shape[axis]));
        }
    }
    return SPRAT_OK;
}

/* Gives every listed axis the least, or the greatest, of their scales. */
static status keep_aspect(geometry *g) {
    const fact *x = g->in[RESIZE_INPUT_X];
    bool known = true;
    resize_axis chosen = {.numerator = 1, .denominator = 0};
    for (int i = 0; i < g->count; i++) {
        int64_t axis = g->listed[i];
        const resize_axis *own = &g->axes[axis];
        known = known && dim_is_fixed(x->shape[axis]) && dim_is_fixed(g->shape[axis]);
        bool less = own->numerator * chosen.denominator < chosen.numerator * own->denominator;
        if (chosen.denominator == 0 ||
            (own->denominator != 0 && less == (g->attrs->aspect == RESIZE_NOT_LARGER))) {
            chosen = *own;
        }
        g->shape[axis] = dim_unknown();
    }
    for (int i = 0; known && i < g->count; i++) {
        resize_axis *own = &g->axes[g->listed[i]];
        double size = own->input ? (double)own->input * chosen.numerator / chosen.denominator : 0;
        TRY(fixed_size(size + 0.5, g->listed[i], &g->shape[g->listed[i]]));
        own->numerator = chosen.numerator;
        own->denominator = chosen.denominator;
    }
    return SPRAT_OK;
}

static status apply_sizes(geometry *g) {
    const fact *sizes = g->in[RESIZE_INPUT_SIZES];
    TRY(check_length(sizes, "sizes", g->count));
    for (int i = 0; i < g->count; i++) {
        int64_t axis = g->listed[i];
        dim size = g->shape[axis] = fact_item(sizes, i);
        if (dim_less(size, dim_of(0))) {
            return fail(SPRAT_ERROR_SHAPE, "a size is negative: %s", dim_label(size).text);
        }
        g->axes[axis].numerator = (double)size.value;
        g->axes[axis].denominator = (double)g->axes[axis].input;
    }
    return g->attrs->aspect == RESIZE_STRETCH ? SPRAT_OK : keep_aspect(g);
}

static status apply_roi(geometry *g) {
    const fact *roi = g->in[RESIZE_INPUT_ROI];
    if (g->attrs->coordinates != RESIZE_CROP || !has_elements(roi)) {
        return SPRAT_OK;
    }
    TRY(check_length(roi, "roi", 2 * g->count));
    for (int i = 0; roi->data && i < g->count; i++) {
        resize_axis *axis = &g->axes[g->listed[i]];
        axis->roi_start = element_f64(roi->type, roi->data, i);
        axis->roi_end = element_f64(roi->type, roi->data, g->count + i);
        if (!(fabs(axis->roi_start) + fabs(axis->roi_end) < 0x1p128)) {
            return fail(SPRAT_ERROR_SHAPE, "roi must be finite");
        }
    }
    return SPRAT_OK;
}

/* The input's rank must be known. */
static status read_geometry(const resize_attrs *attrs, const fact *const *in, geometry *g) {
    const fact *x = in[RESIZE_INPUT_X];
    const fact *scales = in[RESIZE_INPUT_SCALES];
    const fact *sizes = in[RESIZE_INPUT_SIZES];
    *g = (geometry){.attrs = attrs, .in = in};
    bool known = false;
    TRY(axes_or_all(in[RESIZE_INPUT_AXES], x->rank, g->listed, &g->count, &known));
    for (int axis = 0; axis < x->rank; axis++) {
        g->shape[axis] = known ? x->shape[axis] : dim_unknown();
        g->axes[axis] = (resize_axis){.input = x->shape[axis].value,
                                      .output = 0,
                                      .numerator = 1,
                                      .denominator = 1,
                                      .roi_start = 0,
                                      .roi_end = 1};
    }
    if (!known || g->count == 0) {
        return SPRAT_OK;
    }
    for (int i = 0; i < g->count; i++) {
        g->shape[g->listed[i]] = dim_unknown();
    }
    if ((has_elements(scales) && has_elements(sizes)) ||
        (!may_have_elements(scales) && !may_have_elements(sizes))) {
        return fail(SPRAT_ERROR_SHAPE, "exactly one of scales and sizes must be given");
    }
    if (has_elements(scales) || !may_have_elements(sizes)) {
        TRY(apply_scales(g));
    } else if (has_elements(sizes) || !may_have_elements(scales)) {
        TRY(apply_sizes(g));
    }
    return apply_roi(g);
}

static status check_types(const inference *c) {
    const resize_attrs *attrs = c->attrs;
    dtype type = c->in[RESIZE_INPUT_X]->type;
    if (attrs->mode != RESIZE_NEAREST && type != SPRAT_F32 && type != SPRAT_F64 &&
        type != SPRAT_U8 && type != SPRAT_I8) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "%s cannot be interpolated", dtype_label(type).text);
    }
    for (int i = RESIZE_INPUT_ROI; i <= RESIZE_INPUT_SCALES; i++) {
        if (may_have_elements(c->in[i]) && c->in[i]->type != SPRAT_F32 &&
            c->in[i]->type != SPRAT_F64) {
            return fail(SPRAT_ERROR_MODEL, "roi and scales must be float32 or float64");
        }
    }
    if (may_have_elements(c->in[RESIZE_INPUT_SIZES]) &&
        !dtype_fits_int64(c->in[RESIZE_INPUT_SIZES]->type)) {
        return fail(SPRAT_ERROR_MODEL, "sizes must be int64");
    }
    const fact *fill = c->in[RESIZE_INPUT_FILL];
    if (attrs->coordinates == RESIZE_CROP &&
        (fill->type != type || dim_differ(fact_count(fill), dim_of(1)))) {
        return fail(SPRAT_ERROR_MODEL, "a crop needs one element of the input's type to fill with");
    }
    return SPRAT_OK;
}

static status resize_infer(inference *c) {
    TRY(check_types(c));
    const fact *x = c->in[RESIZE_INPUT_X];
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    geometry g;
    TRY(read_geometry(c->attrs, c->in, &g));
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, x->rank));
    memcpy(y->shape, g.shape, (size_t)x->rank * sizeof(dim));
    if (dim_is(fact_count(x), 0) && dim_less(dim_of(0), fact_count(y))) {
        return fail(SPRAT_ERROR_SHAPE, "an empty tensor cannot be resized to one with elements");
    }
    return SPRAT_OK;
}

status resize_axes_of(const step *s, resize_axis axes[MAX_RANK]) {
    fact facts[RESIZE_INPUT_COUNT];
    const fact *in[RESIZE_INPUT_COUNT];
    for (int i = 0; i < RESIZE_INPUT_COUNT; i++) {
        facts[i] = fact_of_input(s, i);
        in[i] = &facts[i];
    }
    geometry g;
    TRY(read_geometry(s->attrs, in, &g));
    for (int axis = 0; axis < s->out[0].rank; axis++) {
        axes[axis] = g.axes[axis];
        axes[axis].output = s->out[0].shape[axis];
    }
    return SPRAT_OK;
}

static int resize_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const resize_attrs *attrs = c->attrs;
    geometry g;
    if (input != RESIZE_INPUT_X || attrs->coordinates == RESIZE_CROP ||
        read_geometry(attrs, c->in, &g) != SPRAT_OK ||
        !dim_equal(g.shape[axis], c->in[RESIZE_INPUT_X]->shape[axis])) {
        return AXIS_NONE;
    }
    bool stretched_to_size =
        attrs->aspect == RESIZE_STRETCH && has_elements(c->in[RESIZE_INPUT_SIZES]);
    return stretched_to_size || g.axes[axis].numerator == g.axes[axis].denominator ? axis
                                                                                   : AXIS_NONE;
}

/* ---- Planning ---- */

/* One or two axes that are neighbours in memory, resampled in one pass. */
typedef struct axis_pair {
    int outer, inner; /* places in the memory order; equal for a single axis */
    double growth;
} axis_pair;

typedef struct resize_params {
    resize_table tables[MAX_RANK]; /* by axis; without `starts` where the axis is kept */
    resize_pass *passes[MAX_RANK];
    int pass_count;
    size_t stage_bytes; /* of each of the two tensors that lie between passes */
} resize_params;

static void resize_arrange(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[RESIZE_INPUT_X], order);
    view_set_order(&s->in[RESIZE_INPUT_X], order);
    /* Again, since this is what `prepare` will see where the input is copied. */
    view_order(&s->in[RESIZE_INPUT_X], order);
    view_set_order(&s->out[0], order);
    for (int i = RESIZE_INPUT_ROI; i < RESIZE_INPUT_COUNT; i++) {
        view_set_order(&s->in[i], NULL);
    }
}

static double growth_of(const resize_table *table) {
    return (double)table->output / (double)table->input;
}

/* Those that shrink come first, so no stage is larger than both the input and the output. */
static int pair_axes(const resize_table *const *tables, int rank, axis_pair *pairs) {
    int count = 0;
    for (int inner = rank - 1; inner >= 0; inner--) {
        if (!tables[inner]) {
            continue;
        }
        axis_pair pair = {.outer = inner, .inner = inner, .growth = growth_of(tables[inner])};
        if (inner > 0 && tables[inner - 1]) {
            pair.outer = --inner;
            pair.growth *= growth_of(tables[inner]);
        }
        int place = count++;
        for (; place > 0 && pairs[place - 1].growth > pair.growth; place--) {
            pairs[place] = pairs[place - 1];
        }
        pairs[place] = pair;
    }
    return count;
}

static int64_t product(const int64_t *sizes, int begin, int end) {
    int64_t result = 1;
    for (int i = begin; i < end; i++) {
        result *= sizes[i];
    }
    return result;
}

/* The axes in memory order, less those of one position, with the sizes that they have so far. */
typedef struct layout {
    int rank;
    int64_t sizes[MAX_RANK];
    const resize_table *tables[MAX_RANK];
} layout;

static layout layout_of(const step *s, const resize_params *p) {
    const view *x = &s->in[RESIZE_INPUT_X];
    int order[MAX_RANK];
    view_order(x, order);
    layout l = {0};
    for (int i = 0; i < x->rank; i++) {
        int axis = order[i];
        if (x->shape[axis] > 1 || s->out[0].shape[axis] > 1) {
            l.sizes[l.rank] = x->shape[axis];
            l.tables[l.rank++] = p->tables[axis].starts ? &p->tables[axis] : NULL;
        }
    }
    return l;
}

/* Describes the pass over `pair`, and gives the layout the sizes that it leaves. */
static resize_pass_spec take_pair(layout *l, axis_pair pair) {
    enum { LONG_PIXEL = 64 };
    resize_pass_spec spec = {
        .kernels = KERNELS(resize_kernels),
        .planes = product(l->sizes, 0, pair.outer),
        .channels = product(l->sizes, pair.inner + 1, l->rank),
    };
    if (pair.outer != pair.inner || spec.channels >= LONG_PIXEL) {
        spec.rows = l->tables[pair.outer];
    }
    if (pair.outer != pair.inner || spec.channels < LONG_PIXEL) {
        spec.columns = l->tables[pair.inner];
    }
    l->sizes[pair.outer] = l->tables[pair.outer]->output;
    l->sizes[pair.inner] = l->tables[pair.inner]->output;
    return spec;
}

static status plan_passes(step *s, resize_params *p, arena *plan) {
    dtype type = s->out[0].type;
    bool nearest = ((const resize_attrs *)s->attrs)->mode == RESIZE_NEAREST;
    dtype staged = nearest || type == SPRAT_F64 ? type : SPRAT_F32;
    layout l = layout_of(s, p);
    axis_pair pairs[MAX_RANK];
    p->pass_count = pair_axes(l.tables, l.rank, pairs);
    int64_t worker_bytes = 0;
    int64_t stage_count = 0;
    for (int i = 0; i < p->pass_count; i++) {
        bool last = i == p->pass_count - 1;
        resize_pass_spec spec = take_pair(&l, pairs[i]);
        spec.from = i == 0 ? type : staged;
        spec.to = last ? type : staged;
        spec.truncates = resize_truncates(s->attrs);
        TRY(resize_pass_plan(&spec, plan, &p->passes[i]));
        worker_bytes = max_i64(worker_bytes, (int64_t)resize_pass_scratch(p->passes[i]));
        stage_count = max_i64(stage_count, last ? 0 : product(l.sizes, 0, l.rank));
    }
    p->stage_bytes = (size_t)round_up(stage_count * (int64_t)dtype_size(staged), CACHE_LINE);
    s->scratch_bytes = 2 * p->stage_bytes + (size_t)(worker_bytes * s->threads);
    return SPRAT_OK;
}

static status resize_prepare(step *s, arena *plan) {
    resize_params *p = s->params = arena_new(plan, resize_params, 1);
    if (!p) {
        return fail_memory();
    }
    resize_axis axes[MAX_RANK];
    TRY(resize_axes_of(s, axes));
    for (int axis = 0; axis < s->out[0].rank; axis++) {
        if (!resize_axis_is_kept(s->attrs, axes, s->out[0].rank, axis)) {
            TRY(resize_table_build(s->attrs, &axes[axis], plan, &p->tables[axis]));
        }
    }
    return plan_passes(s, p, plan);
}

/* ---- Running ---- */

static void fill_positions(const step *s, int axis, int64_t begin, int64_t end, thread_pool *pool) {
    static const int64_t repeat[MAX_RANK];
    if (begin == end) {
        return;
    }
    view part = s->out[0];
    size_t size = dtype_size(part.type);
    part.shape[axis] = end - begin;
    copy_strided(size, part.rank, part.shape,
                 (char *)part.data + (size_t)(begin * part.strides[axis]) * size, part.strides,
                 s->in[RESIZE_INPUT_FILL].data, repeat, pool);
}

static status resize_run(const step *s, const run_context *c) {
    const resize_params *p = s->params;
    const view *y = &s->out[0];
    const void *from = s->in[RESIZE_INPUT_X].data;
    char *scratch = s->scratch;
    if (p->pass_count == 0) {
        memcpy(y->data, from, view_bytes(y));
    }
    for (int i = 0; i < p->pass_count; i++) {
        void *to = i == p->pass_count - 1 ? y->data : scratch + (size_t)(i % 2) * p->stage_bytes;
        resize_pass_run(p->passes[i], to, from,
                        p->stage_bytes ? scratch + 2 * p->stage_bytes : scratch, c->pool);
        from = to;
    }
    for (int axis = 0; axis < y->rank; axis++) {
        const resize_table *table = &p->tables[axis];
        fill_positions(s, axis, 0, table->inside_begin, c->pool);
        fill_positions(s, axis, table->inside_end, table->output, c->pool);
    }
    return SPRAT_OK;
}

static void resize_cost(const inference *c, cost *total) {
    /* Two axes without antialiasing, which is what nearly every model has. */
    static const int64_t taps[] = {[RESIZE_NEAREST] = 0, [RESIZE_LINEAR] = 4, [RESIZE_CUBIC] = 8};
    total->multiply_adds =
        dim_mul(fact_count(&c->out[0]), dim_of(taps[((const resize_attrs *)c->attrs)->mode]));
}

const op op_resize = {
    .name = "resize",
    .min_inputs = 1,
    .max_inputs = RESIZE_INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(resize_attrs),
    .fields =
        (const field[]){
            ENUM_FIELD(resize_attrs, mode, resize_mode_names),
            ENUM_FIELD(resize_attrs, coordinates, resize_coordinate_names),
            ENUM_FIELD(resize_attrs, rounding, resize_rounding_names),
            ENUM_FIELD(resize_attrs, aspect, resize_aspect_names),
            FIELD(resize_attrs, cubic_a),
            FIELD(resize_attrs, antialias),
            FIELD(resize_attrs, exclude_outside),
            {0},
        },
    .value_inputs = 1 << RESIZE_INPUT_ROI | 1 << RESIZE_INPUT_SCALES | 1 << RESIZE_INPUT_SIZES |
                    1 << RESIZE_INPUT_AXES,
    .infer = resize_infer,
    .arrange = resize_arrange,
    .prepare = resize_prepare,
    .run = resize_run,
    .cost = resize_cost,
    .map_axis = resize_map_axis,
};
