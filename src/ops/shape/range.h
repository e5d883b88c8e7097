/* Evenly spaced numbers. */
#pragma once

#include "graph/builder.h"

/* (start, limit, stride): scalars, all int16, int32, int64, f32 or f64. */
extern const op op_range;

value *emit_range(builder *b, value *start, value *limit, value *stride);

/* 0, 1, ... up to the size of an axis of x, as int64. */
value *emit_positions(builder *b, value *x, int axis);

/* From axis `first` on, leaving out the last `spared`. */
value *emit_axes(builder *b, value *x, int first, int spared);
