#pragma once

#include "tensor/tensor.h"

/* See sprat_tensor_error(). */
double tensor_error(const sprat_tensor *actual, const sprat_tensor *expected);
