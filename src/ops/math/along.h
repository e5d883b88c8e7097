/* For operators that work along one axis, in whatever order their input lies in memory. */
#pragma once

#include "graph/op.h"
#include "kernels/reduce.h"

/* A dense tensor as [outer, length, inner] in memory, around one axis. */
typedef struct axis_split {
    int64_t outer, length, inner;
} axis_split;

axis_split split_at_axis(const view *v, int axis);

/* Has input 0 dense in the order closest to its own, and writes every output in that order. An
 * output of a lower rank lacks the axes whose bits are set in `dropped`. */
void arrange_like_input(step *s, uint32_t dropped);

/* Where `axis` goes when the axes in `involved` are worked on and, unless `kept`, removed. */
int axis_beside(int axis, uint32_t involved, bool kept);

/* The shape rule of an operator on f32 or f64 whose output is shaped like input 0. */
status infer_floats_along(inference *c, int axis);

/* Asks for the input with `axis` innermost, and the other axes as they lie. */
void put_innermost(view *x, int axis);

/* Up to this length, lines fill a vector's lanes better side by side than each along its own. */
enum { SHORT_LINE = 16 };

/* Likewise asks for `axis` innermost, if it is long and too few elements lie inside it. */
void avoid_narrow_columns(view *x, int axis);

/* So many short rows are turned into columns at a time. */
enum { COLUMN_STAGE = 128 };
typedef struct column_stage {
    _Alignas(CACHE_LINE) char bytes[sizeof(double) * SHORT_LINE * COLUMN_STAGE];
} column_stage;

/* Turns the adjacent rows from `first` on. */
matrix_span rows_as_columns(column_stage *room, const matrix_span *rows, int64_t first);

/* to[c * rows + r] = from[r * columns + c], for elements of that size. */
void transpose_dense(size_t size, void *to, const void *from, int64_t rows, int64_t columns);
