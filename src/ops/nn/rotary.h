/* Rotary embedding, composed of plain operators. */
#pragma once

#include "graph/builder.h"

/* The last axis of x holds pairs: as [2, half], or as [half, 2] if they are interleaved. The tables
 * broadcast against x in that shape. Each member of a pair has its own sines, which therefore have
 * size 1 along the pair. */
typedef struct rotary_tables {
    value *cosines, *sines[2];
    bool interleaved;
} rotary_tables;

/* Turns each pair (a, b) into (a cos - b sin, b cos + a sin). */
value *emit_rotary(builder *b, value *x, const rotary_tables *t);
