/* A sound file as one channel of samples between -1 and 1, along the input's last axis. */
#include "media.h"
#include "output.h"
#include "resample.h"
#include "sound_file.h"

#include <math.h>

enum { MOST_SAMPLES = 1 << 28 };

static float *read_to_end(sound_file *sound, int64_t *count) {
    float block[BLOCK_SAMPLES];
    float *samples = NULL;
    *count = 0;
    for (int64_t frames; (frames = read_sound_block(sound, block, BLOCK_SAMPLES)) > 0;) {
        for (int64_t frame = 0; frame < frames; frame++) {
            samples = grow(samples, (size_t)*count, sizeof *samples);
            samples[(*count)++] = block[frame];
        }
    }
    return samples;
}

static void standardise(float *samples, int64_t count) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < count; i++) {
        mean += samples[i] / (double)count;
    }
    for (int64_t i = 0; i < count; i++) {
        variance += (samples[i] - mean) * (samples[i] - mean) / (double)count;
    }
    for (int64_t i = 0; i < count; i++) {
        samples[i] = (float)((samples[i] - mean) / sqrt(variance + 1e-7));
    }
}

static sprat_tensor samples_to_tensor(const float *samples, int64_t count, const sprat_port *port) {
    if (!is_real(present_dtype(port)) || port->rank == 0) {
        die("'%s' is %s, which is no sound", port->name, port_type(port));
    }
    int32_t rank = port->rank < 0 ? 2 : port->rank;
    int64_t shape[SPRAT_MAX_RANK];
    for (int32_t axis = 0; axis < rank; axis++) {
        shape[axis] = axis == rank - 1 ? count : 1;
    }
    sprat_tensor tensor = new_tensor(present_dtype(port), rank, shape);
    for (int64_t i = 0; i < count; i++) {
        set_number(&tensor, (size_t)i, samples[i]);
    }
    return tensor;
}

bool read_sound(file_contents file, const sprat_port *port, sprat_tensor *tensor) {
    sound_file sound;
    if (!open_sound_bytes(file, &sound)) {
        return false;
    }
    int64_t count;
    float *samples = read_to_end(&sound, &count);
    close_sound(&sound);

    int64_t rate = option_integer("rate", sound.rate, 1, 1000000);
    if (!option_given("rate")) {
        note("%s is sampled at %d Hz; give --rate if the model wants another", file.path,
             sound.rate);
    }
    if (rate != sound.rate) {
        sampling how = {.filter = FILTER_SINC,
                        .start = 0,
                        .step = (double)sound.rate / (double)rate,
                        .count = (count * rate + sound.rate - 1) / sound.rate};
        if (how.count > MOST_SAMPLES) {
            die("%s would have more than %d samples at that rate", file.path, MOST_SAMPLES);
        }
        samples = resample(samples, 1, count, 1, how);
        count = how.count;
    }
    static const char *const normalisations[] = {"unit", "standard", NULL};
    if (option_choice("normalize", normalisations, 0) == 1) {
        standardise(samples, count);
    }
    *tensor = samples_to_tensor(samples, count, port);
    return true;
}
