#include "ops/nn/resize_table.h"

#include <math.h>

#include "kernels/sampling.h"

static bool keeps_size(const resize_axis *axis) {
    return axis->input == axis->output && axis->roi_start == 0 && axis->roi_end == 1;
}

/* A scale such as 1.1 may leave a size as it is. PyTorch and ONNX Runtime then both ignore it if
 * they antialias, or if no size changes and the mode is not cubic. */
bool resize_axis_is_kept(const resize_attrs *attrs, const resize_axis *axes, int rank, int axis) {
    bool copies = attrs->mode != RESIZE_CUBIC;
    for (int i = 0; i < rank; i++) {
        copies = copies && keeps_size(&axes[i]);
    }
    return keeps_size(&axes[axis]) &&
           (axes[axis].numerator == axes[axis].denominator || attrs->antialias || copies);
}

/* Where output position `index` lies in the input, by ONNX's formulas. */
static double exact_coordinate(resize_coordinates mode, const resize_axis *axis, int64_t index) {
    double i = (double)index;
    double input = (double)axis->input;
    double length = input * axis->numerator / axis->denominator; /* before it is made whole */
    double centre = (i + 0.5) * axis->denominator / axis->numerator;
    double steps = (double)axis->output - 1;
    bool single = axis->output == 1;
    switch (mode) {
    case RESIZE_HALF_PIXEL:
        return centre - 0.5;
    case RESIZE_HALF_PIXEL_SYMMETRIC:
        return input / 2 * (1 - (double)axis->output / length) + centre - 0.5;
    case RESIZE_PYTORCH_HALF_PIXEL:
        return single ? 0 : centre - 0.5;
    case RESIZE_ALIGN_CORNERS:
        return single ? 0 : i * (input - 1) / steps;
    case RESIZE_ASYMMETRIC:
        return i * axis->denominator / axis->numerator;
    case RESIZE_TF_HALF_PIXEL:
        return centre;
    case RESIZE_CROP:
        break;
    }
    double extent = (axis->roi_end - axis->roi_start) * (input - 1);
    return axis->roi_start * (input - 1) + (single ? extent / 2 : i * extent / steps);
}

/* The same in f32, step for step as ONNX Runtime has it. PyTorch and TensorFlow multiply by the
 * `inverse` of the scale where it divides. */
static float f32_coordinate(resize_coordinates mode, const resize_axis *axis, int64_t index,
                            bool inverse) {
    float scale = (float)(axis->numerator / axis->denominator);
    float input = (float)axis->input, output = (float)axis->output;
    if (mode == RESIZE_CROP) {
        float start = (float)axis->roi_start, end = (float)axis->roi_end;
        if (axis->output == 1) {
            return (start + end) / 2 * (input - 1);
        }
        return start * (input - 1) + (float)index * (end - start) * (input - 1) / (output - 1);
    }
    if (mode == RESIZE_HALF_PIXEL_SYMMETRIC) {
        float offset = input / 2 * (1 - output / (scale * input));
        return (float)(offset + ((double)index + 0.5) / scale - 0.5);
    }
    float i = (float)index + (mode == RESIZE_ASYMMETRIC ? 0 : 0.5F);
    float x = inverse ? i * (float)(axis->denominator / axis->numerator) : i / scale;
    return mode == RESIZE_ASYMMETRIC || mode == RESIZE_TF_HALF_PIXEL ? x : x - 0.5F;
}

/* Whether the formula holds no rounded number, or f32 could not tell the pixels apart. */
static bool needs_exact_coordinates(resize_coordinates mode, const resize_axis *axis) {
    double reach = fmax(1, fmax(fabs(axis->roi_start), fabs(axis->roi_end)));
    if (fmax((double)axis->input * reach, (double)axis->output) > 0x1p24) {
        return true;
    }
    if (mode == RESIZE_CROP) {
        return false;
    }
    return mode == RESIZE_ALIGN_CORNERS || fmod(axis->numerator, axis->denominator) == 0 ||
           (mode == RESIZE_PYTORCH_HALF_PIXEL && axis->output == 1);
}

/* A file holds 1/3 as an f32, by which a step is not quite 3 pixels. Frameworks and engines compute
 * in f32 too, where that error mostly vanishes, so their result decides which pixel is meant. */
static double source_coordinate(const resize_attrs *attrs, const resize_axis *axis, int64_t index) {
    const double tie_width = 1e-6, pixel_width = 1e-3;
    resize_coordinates mode = attrs->coordinates;
    double exact = exact_coordinate(mode, axis, index);
    if (needs_exact_coordinates(mode, axis)) {
        return exact;
    }
    double divided = f32_coordinate(mode, axis, index, false);
    if (attrs->mode != RESIZE_NEAREST) {
        bool on_pixel = divided == floor(divided) && fabs(divided - exact) < pixel_width;
        return on_pixel && axis->denominator == 1 ? divided : exact;
    }
    double tie = floor(divided) + 0.5;
    divided = fabs(divided - tie) <= tie_width ? tie : divided;
    if (axis->denominator == 1 || mode == RESIZE_CROP) {
        return divided;
    }
    /* Sizes give the true ratio, which is overruled only where both of the others agree. */
    double multiplied = f32_coordinate(mode, axis, index, true);
    return fmin(fmax(exact, fmin(divided, multiplied)), fmax(divided, multiplied));
}

static bool is_inside(const resize_attrs *attrs, const resize_axis *axis, int64_t index) {
    double x = source_coordinate(attrs, axis, index);
    return attrs->coordinates != RESIZE_CROP || (x >= 0 && x <= (double)(axis->input - 1));
}

/* Moves what a crop puts outside the input onto its edge, since any value will do there. */
static double sampled_coordinate(const resize_attrs *attrs, const resize_axis *axis,
                                 int64_t index) {
    double x = source_coordinate(attrs, axis, index);
    return attrs->coordinates == RESIZE_CROP ? fmin(fmax(x, 0), (double)(axis->input - 1)) : x;
}

static double round_coordinate(resize_rounding rounding, const resize_axis *axis, double x) {
    switch (rounding) {
    case RESIZE_HALF_DOWN:
        return ceil(x - 0.5);
    case RESIZE_HALF_UP:
        return floor(x + 0.5);
    case RESIZE_FLOOR:
        return floor(x);
    case RESIZE_CEIL:
        return ceil(x);
    case RESIZE_FLOOR_UNLESS_SHRINKING:
        break;
    }
    return axis->numerator < axis->denominator ? ceil(x) : floor(x);
}

/* The inputs within the kernel's reach of one output, beyond the edges too. */
typedef struct support {
    double centre;
    double squeeze; /* antialiasing widens the kernel by its inverse */
    int64_t first, last;
} support;

static support support_of(const resize_attrs *attrs, const resize_axis *axis, int64_t index) {
    double centre = sampled_coordinate(attrs, axis, index);
    double squeeze = attrs->antialias ? fmin(axis->numerator / axis->denominator, 1) : 1;
    double reach = (attrs->mode == RESIZE_CUBIC ? 2 : 1) / squeeze;
    return (support){.centre = centre,
                     .squeeze = squeeze,
                     .first = (int64_t)floor(centre - reach) + 1,
                     .last = (int64_t)ceil(centre + reach) - 1};
}

static void weigh(const resize_attrs *attrs, const support *around, resize_table *table,
                  int64_t index) {
    int64_t start = clamp_i64(around->first, 0, table->input - table->taps);
    double *weights = table->weights + index * table->taps;
    double total = 0;
    for (int64_t i = around->first; i <= around->last; i++) {
        int64_t source = clamp_i64(i, 0, table->input - 1);
        if (source != i && attrs->exclude_outside) {
            continue;
        }
        double distance = fabs((double)i - around->centre) * around->squeeze;
        double weight = attrs->mode == RESIZE_CUBIC ? cubic_weight(distance, attrs->cubic_a)
                                                    : fmax(1 - distance, 0);
        weights[source - start] += weight;
        total += weight;
    }
    for (int64_t t = 0; total != 0 && t < table->taps; t++) {
        weights[t] /= total;
    }
    table->starts[index] = start;
}

/* Shrinking by a whole factor can put every output right on an input, which is then its one tap. */
static bool only_hits_inputs(const resize_attrs *attrs, const resize_axis *axis) {
    bool whole = !attrs->antialias;
    for (int64_t i = 0; whole && i < axis->output; i++) {
        double x = sampled_coordinate(attrs, axis, i);
        whole = x == floor(x);
    }
    return whole;
}

static status build_weights(const resize_attrs *attrs, const resize_axis *axis, arena *memory,
                            resize_table *table) {
    for (int64_t i = 0; i < axis->output; i++) {
        support around = support_of(attrs, axis, i);
        int64_t taps = clamp_i64(around.last, 0, axis->input - 1) -
                       clamp_i64(around.first, 0, axis->input - 1) + 1;
        table->taps = max_i64(table->taps, taps);
    }
    table->weights =
        arena_alloc(memory, (size_t)axis->output, (size_t)table->taps * sizeof(double));
    if (!table->weights) {
        return fail_memory();
    }
    for (int64_t i = 0; i < axis->output; i++) {
        support around = support_of(attrs, axis, i);
        weigh(attrs, &around, table, i);
    }
    return SPRAT_OK;
}

status resize_table_build(const resize_attrs *attrs, const resize_axis *axis, arena *memory,
                          resize_table *table) {
    *table = (resize_table){.input = axis->input, .output = axis->output, .taps = 1};
    table->starts = arena_new(memory, int64_t, axis->output);
    if (!table->starts) {
        return fail_memory();
    }
    table->inside_end = axis->output;
    while (table->inside_end > 0 && !is_inside(attrs, axis, table->inside_end - 1)) {
        table->inside_end--;
    }
    while (table->inside_begin < table->inside_end &&
           !is_inside(attrs, axis, table->inside_begin)) {
        table->inside_begin++;
    }
    if (attrs->mode != RESIZE_NEAREST) {
        resize_attrs simplest = *attrs;
        simplest.mode = only_hits_inputs(attrs, axis) ? RESIZE_LINEAR : attrs->mode;
        return build_weights(&simplest, axis, memory, table);
    }
    for (int64_t i = 0; i < axis->output; i++) {
        double x = round_coordinate(attrs->rounding, axis, sampled_coordinate(attrs, axis, i));
        table->starts[i] = clamp_i64((int64_t)x, 0, axis->input - 1);
    }
    return SPRAT_OK;
}
