/* Where indices point in a tensor: what gathering and scattering by element or by tuple share. */
#pragma once

#include "graph/op.h"

/* Shape rules. Each checks that the indices fit `x`, and sets the shape of what they point at. */
status infer_by_element(const fact *x, const fact *indices, int axis, fact *picked);
status infer_by_tuple(const fact *x, const fact *indices, int batch_axes, fact *picked);

/* The indices, which are row-major, name `count` items of `unit` elements each. */
typedef struct locator {
    int64_t count, unit;
    int length;                                 /* how many indices name one item */
    int64_t sizes[MAX_RANK], strides[MAX_RANK]; /* of the axes that those index; in items */
    int rank;                                   /* of the walk that gives the other coordinates */
    int64_t walk[MAX_RANK], walk_steps[MAX_RANK];
} locator;

/* `x` may have any strides for the first, and is row-major for the second. */
locator locator_by_element(const view *x, const view *indices, int axis);
locator locator_by_tuple(const view *x, const view *indices, int batch_axes);

enum { LOCATE_BATCH = 512 };

/* The positions in x, counted in items, of up to LOCATE_BATCH items from `first` on. False if an
 * index is out of range: locator_fail() then fails with the details. */
bool locate(const locator *l, const view *indices, int64_t first, int64_t count,
            int64_t *positions);
status locator_fail(const locator *l, const view *indices);
