/* Tensors that the caller comes to own, and frees with sprat_tensor_free(). */
#pragma once

#include "tensor/view.h"

/* Allocates a tensor of the type and shape of `v`. */
status handover_create(const view *v, sprat_tensor *result);

/* Once it is filled: makes it own whatever its elements point to. */
status handover_seal(const sprat_tensor *t);

/* Both of those, with the elements of `v`. */
status handover_copy(const view *v, sprat_tensor *result);

/* Also zeroes `t`. */
void handover_free(sprat_tensor *t);
