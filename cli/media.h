/* Pictures and sound as a model's input. */
#pragma once

#include "options.h"
#include "tensors.h"

enum { MOST_PIXELS = 1 << 27 };

extern const option_group media_options;

/* Rows of red, green and blue samples, upright. */
typedef struct picture {
    int64_t width, height;
    int sample_size; /* 1 byte, or 2 with the high one first */
    uint8_t *pixels;
} picture;

bool is_picture(file_contents file);
picture decode_picture(file_contents file);

/* Resizes, crops and normalises as the options say, in the port's type and layout. */
sprat_tensor picture_to_tensor(picture source, const sprat_port *port);

/* False if the file is not sound. */
bool read_sound(file_contents file, const sprat_port *port, sprat_tensor *tensor);
