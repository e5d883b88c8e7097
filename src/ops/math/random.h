/* Random numbers. Other distributions are composed from these two operators. */
#pragma once

#include "graph/builder.h"

/* (like): numbers spread evenly over [0, 1), in the shape of the input. Each run of a state gives
 * new ones; with a seed, every new state gives the same series. Not for secrets. */
extern const op op_random;
typedef struct random_attrs {
    dtype type; /* f32 or f64 */
    bool seeded;
    int64_t seed;
} random_attrs;

/* (logits [batch, classes], chances [batch, samples]): for each number from op_random, in f64, the
 * class that it draws when the logits are the logarithms of the classes' weights. Gives int64. */
extern const op op_draw;
