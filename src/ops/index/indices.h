/* What the operators that take indices share. */
#pragma once

#include "graph/op.h"

/* Indices are int32 or int64. */
status indices_check_type(const fact *indices);

/* An operand that is one axis, size or count. `what` starts the message, as in "the axis". */
status read_integer_operand(const fact *f, const char *what, dim *number);

/* Turns `count` dense indices, from `first` on, into positions on an axis of `size`. False if one
 * is out of range. Safe in a task. */
bool indices_resolve(const view *indices, int64_t first, int64_t count, int64_t size,
                     int64_t *positions);

/* Fails, naming the first index out of range. Index i belongs to an axis of sizes[i % period]. */
status fail_on_indices(const view *indices, const int64_t *sizes, int64_t period);

/* The facts of a row-major input of a step, so that `prepare` can share code with a shape rule. */
fact fact_of_input(const step *s, int input);

/* Reads an optional list of distinct axes, counted from the front; without it, all axes in order.
 * Sets `known` to whether its elements are. */
status axes_or_all(const fact *list, int rank, int64_t axes[MAX_RANK], int *count, bool *known);

/* The element that stands for nothing: zero, false or the empty string. */
const void *zero_element(dtype type);
void view_fill_with_zeros(const view *v);
