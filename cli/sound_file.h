/* Decoding a sound file to its end, as one channel of samples between -1 and 1. */
#pragma once

#include "support.h"

#include <mpg123.h>
#include <sndfile.h>

enum { MOST_CHANNELS = 1024, BLOCK_SAMPLES = 4096 };

typedef struct sound_file {
    const char *path;
    int channels, rate;
    SNDFILE *decoder;
    mpg123_handle *mpeg; /* in the decoder's place, for MP3 */
    FILE *bytes;         /* NULL for a pipe */
    bool started;
} sound_file;

sound_file open_sound_path(const char *path);

/* False if the bytes are not sound. */
bool open_sound_bytes(file_contents file, sound_file *sound);

/* Reads up to `count` samples. Gives 0 only at the end. */
int64_t read_sound_block(sound_file *sound, float *samples, int64_t count);

void close_sound(sound_file *sound);

void mix_channels(const float *frames, int64_t count, int channels, float *samples);
