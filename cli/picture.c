/* From a decoded picture to the tensor that a model wants. */
#include "media.h"
#include "output.h"
#include "resample.h"

#include <math.h>

enum { LONGEST_SIDE = 1 << 14 };

const option_group media_options = {
    "Pictures and sound",
    (const option_spec[]){
        {"resize", 0, "N|WxH", "scale the shorter side to N, or stretch to W by H"},
        {"crop", 0, "N|WxH", "keep the middle (default: the model's input size)"},
        {"filter", 0, "NAME", "bilinear, or bicubic (the default)"},
        {"normalize", 0, "NAME",
         "unit (0 to 1, the default), imagenet, symmetric (-1 to 1),"
         "\n                             bytes (0 to 255), or for sound "
         "standard (mean 0, variance 1)"},
        {"mean", 0, "R,G,B", "subtract this from values between 0 and 1"},
        {"std", 0, "R,G,B", "then divide by this"},
        {"bgr", 0, NULL, "put blue first"},
        {"rate", 0, "HZ", "resample sound to this rate"},
        {0},
    },
};

typedef struct extent {
    int64_t width, height;
} extent;

typedef struct layout {
    int32_t rank;
    bool channels_last;
    int64_t channels;
    extent size; /* -1 where the model leaves it open */
} layout;

typedef struct normalisation {
    double mean[3], deviation[3];
} normalisation;

static layout port_layout(const sprat_port *port) {
    sprat_dtype dtype = present_dtype(port);
    if ((!is_real(dtype) && dtype != SPRAT_U8) ||
        (port->rank >= 0 && port->rank != 3 && port->rank != 4)) {
        die("'%s' is %s, which is no picture", port->name, port_type(port));
    }
    if (port->rank < 0) {
        return (layout){.rank = 4, .channels_last = false, .channels = 3, .size = {-1, -1}};
    }
    const int64_t *sizes = port->shape + port->rank - 3;
    bool first = sizes[0] == 3 || (sizes[0] == 1 && sizes[2] != 3);
    if (!first && (sizes[2] == 3 || sizes[2] == 1)) {
        return (layout){.rank = port->rank,
                        .channels_last = true,
                        .channels = sizes[2],
                        .size = {sizes[1], sizes[0]}};
    }
    if (!first && sizes[0] >= 0) {
        die("'%s' is %s, with no axis of 1 or 3 channels", port->name, port_type(port));
    }
    return (layout){.rank = port->rank,
                    .channels_last = false,
                    .channels = first ? sizes[0] : 3,
                    .size = {sizes[2], sizes[1]}};
}

static size_t option_extent(const char *name, extent *result) {
    int64_t sizes[2];
    size_t count = option_given(name) ? parse_sizes(name, option_text(name), sizes, 2) : 0;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] < 1 || sizes[i] > LONGEST_SIDE) {
            die_of_usage("--%s takes sizes from 1 to %d", name, LONGEST_SIDE);
        }
    }
    if (count > 0) {
        *result = (extent){sizes[0], sizes[count - 1]};
    }
    return count;
}

/* The smallest size of the picture's proportions that covers `frame`. */
static extent cover(picture source, extent frame) {
    if (frame.width * source.height >= frame.height * source.width) {
        return (extent){frame.width, frame.width * source.height / source.width};
    }
    return (extent){frame.height * source.width / source.height, frame.height};
}

static sampling axis_sampling(int64_t source, int64_t resized, int64_t kept) {
    static const char *const filters[] = {"bilinear", "bicubic", NULL};
    double step = (double)source / (double)resized;
    double skipped = nearbyint((double)(resized - kept) / 2);
    return (sampling){.filter = (filter_kind)option_choice("filter", filters, FILTER_BICUBIC),
                      .start = (skipped + 0.5) * step - 0.5,
                      .step = step,
                      .count = kept};
}

/* Stores in `size` what was kept, which by default is the size that the model fixes. */
static float *resize_and_crop(picture source, extent *size) {
    extent resized = {source.width, source.height};
    size_t resize_count = option_extent("resize", &resized);
    if (resize_count == 1) {
        resized = cover(source, resized);
    }
    bool cropped = option_extent("crop", size) > 0;
    if (size->width > LONGEST_SIDE || size->height > LONGEST_SIDE) {
        die("the model wants a picture with a side of more than %d", LONGEST_SIDE);
    }
    if (!resize_count && !cropped && (size->width > 0 || size->height > 0)) {
        resized = cover(source, *size);
    }
    size->width = size->width > 0 ? size->width : resized.width;
    size->height = size->height > 0 ? size->height : resized.height;
    if (size->width > resized.width || size->height > resized.height) {
        die("cannot keep %lldx%lld of a %lldx%lld picture: give a larger --resize",
            (long long)size->width, (long long)size->height, (long long)resized.width,
            (long long)resized.height);
    }
    if ((double)size->width * fmax((double)size->height, (double)source.height) > MOST_PIXELS) {
        die("resizing that picture takes more than %d pixels", MOST_PIXELS);
    }
    size_t count = (size_t)(source.width * source.height * 3);
    float *values = allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *sample = source.pixels + i * (size_t)source.sample_size;
        /* On the scale of a byte: 65,535 becomes 255. */
        values[i] =
            source.sample_size == 1 ? (float)sample[0] : (float)(sample[0] << 8 | sample[1]) / 257;
    }
    values = resample(values, source.height, source.width, 3,
                      axis_sampling(source.width, resized.width, size->width));
    return resample(values, 1, source.height, size->width * 3,
                    axis_sampling(source.height, resized.height, size->height));
}

static void option_triple(const char *name, double *values) {
    size_t count = option_given(name) ? parse_numbers(name, option_text(name), values, 3) : 3;
    if (count == 2) {
        die_of_usage("--%s takes one number or three", name);
    }
    if (count == 1) {
        values[1] = values[2] = values[0];
    }
}

static normalisation chosen_normalisation(const sprat_port *port) {
    enum { UNIT, IMAGENET, SYMMETRIC, BYTES };
    static const char *const names[] = {"unit", "imagenet", "symmetric", "bytes", NULL};
    static const normalisation presets[] = {
        [UNIT] = {{0, 0, 0}, {1, 1, 1}},
        [IMAGENET] = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}},
        [SYMMETRIC] = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}},
        [BYTES] = {{0, 0, 0}, {1 / 255.0, 1 / 255.0, 1 / 255.0}},
    };
    bool takes_bytes = present_dtype(port) == SPRAT_U8;
    size_t preset = option_choice("normalize", names, takes_bytes ? BYTES : UNIT);
    if (takes_bytes && (preset != BYTES || option_given("mean") || option_given("std"))) {
        die_of_usage("'%s' takes bytes, which cannot be normalised", port->name);
    }
    normalisation result = presets[preset];
    option_triple("mean", result.mean);
    option_triple("std", result.deviation);
    if (result.deviation[0] * result.deviation[1] * result.deviation[2] == 0) {
        die_of_usage("--std cannot be zero");
    }
    return result;
}

sprat_tensor picture_to_tensor(picture source, const sprat_port *port) {
    layout form = port_layout(port);
    normalisation scaling = chosen_normalisation(port);
    const float *pixels = resize_and_crop(source, &form.size);
    int64_t planar[] = {1, form.channels, form.size.height, form.size.width};
    int64_t packed[] = {1, form.size.height, form.size.width, form.channels};
    sprat_tensor tensor = new_tensor(present_dtype(port), form.rank,
                                     (form.channels_last ? packed : planar) + 4 - form.rank);
    bool blue_first = option_given("bgr");
    int64_t area = form.size.width * form.size.height;
    for (int64_t i = 0; i < area; i++) {
        const float *rgb = pixels + i * 3;
        for (int64_t channel = 0; channel < form.channels; channel++) {
            int64_t colour = blue_first ? form.channels - 1 - channel : channel;
            double level =
                form.channels == 1 ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] : rgb[colour];
            level = fmin(fmax(level, 0), 255);
            double value = (level / 255 - scaling.mean[colour]) / scaling.deviation[colour];
            int64_t index = form.channels_last ? i * form.channels + channel : channel * area + i;
            set_number(&tensor, (size_t)index, tensor.dtype == SPRAT_U8 ? round(level) : value);
        }
    }
    return tensor;
}
