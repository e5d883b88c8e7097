/* Padding and cropping, for any element type. */
#pragma once

#include "graph/builder.h"

/* (x, pads, fill?, axes?): `pads` holds what goes before each of `axes`, then what goes after each.
 * Without `axes` it covers them all. Negative pads crop, before the others are added. `fill` is one
 * element, for PAD_CONSTANT; without it that is zero. */
extern const op op_pad;
typedef enum pad_mode {
    PAD_CONSTANT,
    PAD_EDGE,      /* a a | a b c | c c */
    PAD_REFLECT,   /* c b | a b c | b a */
    PAD_WRAP,      /* b c | a b c | a b */
    PAD_SYMMETRIC, /* b a | a b c | c b */
} pad_mode;
typedef struct pad_attrs {
    pad_mode mode;
} pad_attrs;

extern const char *const pad_mode_names[];

/* Which of `n` elements stands at position `i`, which may lie outside them; -1 for the fill. */
int64_t pad_source(pad_mode mode, int64_t i, int64_t n);

typedef struct pad_amount {
    dim before, after;
} pad_amount;

/* The pads of each axis of a pad node's input, which may be symbolic or unknown. False if the
 * input's rank or the axes are unknown. */
bool pad_amounts(const node *n, pad_amount amounts[MAX_RANK]);

/* What a pad node fills with. False unless it is PAD_CONSTANT, with a known number. */
bool pad_fill(const node *n, double *fill);

/* `fill` and `axes` may be NULL. */
value *emit_pad(builder *b, pad_mode mode, value *x, value *pads, value *fill, value *axes);

/* Pads one axis. */
value *emit_pad_axis(builder *b, pad_mode mode, value *x, int axis, int64_t before, int64_t after,
                     value *fill);
