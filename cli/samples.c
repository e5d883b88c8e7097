#include "samples.h"

#include <string.h>

const option_group sample_options = {
    "Sound",
    (const option_spec[]){
        {"format", 0, "s16|f32", "of raw, little-endian samples on standard input (default: s16)"},
        {"channels", 0, "N", "of raw samples; they are averaged (default: 1)"},
        {"rate", 0, "HZ", "refuse a file that is sampled at another rate"},
        {0},
    },
};

sample_source open_samples(const char *path) {
    if (strcmp(path, "-") == 0) {
        static const char *const formats[] = {"s16", "f32", NULL};
        return (sample_source){.channels = (int)option_integer("channels", 1, 1, MOST_CHANNELS),
                               .floats = option_choice("format", formats, 0) == 1};
    }
    sound_file file = open_sound_path(path);
    if (option_integer("rate", file.rate, 1, 1000000) != file.rate) {
        die("%s is sampled at %d Hz, not %s: resample it first", path, file.rate,
            option_text("rate"));
    }
    if (!option_given("rate")) {
        note("%s is sampled at %d Hz", path, file.rate);
    }
    return (sample_source){.file = file};
}

static int64_t read_raw(sample_source *source, float *samples, int64_t count) {
    float block[BLOCK_SAMPLES];
    int16_t shorts[BLOCK_SAMPLES];
    int64_t most = BLOCK_SAMPLES / source->channels, frames = count < most ? count : most;
    void *target = source->floats ? (void *)block : shorts;
    size_t frame_bytes =
        (source->floats ? sizeof *block : sizeof *shorts) * (size_t)source->channels;
    size_t bytes = fread(target, 1, (size_t)frames * frame_bytes, stdin);
    if (!source->started && bytes >= 4 &&
        (memcmp(target, "RIFF", 4) == 0 || memcmp(target, "fLaC", 4) == 0 ||
         memcmp(target, "OggS", 4) == 0 || memcmp(target, "ID3\3", 4) == 0 ||
         memcmp(target, "ID3\4", 4) == 0)) {
        die("standard input holds a sound file, not raw samples: give its path");
    }
    if (ferror(stdin) || bytes % frame_bytes != 0) {
        die("standard input %s", ferror(stdin)
                                     ? "cannot be read"
                                     : "ends inside a sample: check --format and --channels");
    }
    source->started = true;
    for (size_t i = 0; !source->floats && i < bytes / sizeof *shorts; i++) {
        block[i] = (float)shorts[i] / 32768;
    }
    frames = (int64_t)(bytes / frame_bytes);
    mix_channels(block, frames, source->channels, samples);
    return frames;
}

int64_t read_samples(sample_source *source, float *samples, int64_t count) {
    int64_t filled = 0;
    for (int64_t frames = 1; frames > 0 && filled < count; filled += frames) {
        frames = source->file.path
                     ? read_sound_block(&source->file, samples + filled, count - filled)
                     : read_raw(source, samples + filled, count - filled);
    }
    return filled;
}
