#pragma once

#include "base/common.h"
#include "sprat.h"

/* The bytes of a number or a bool. Unlike dtype_size(), it is a constant for a constant type. */
ALWAYS_INLINE int64_t number_size(sprat_dtype type) {
    switch (type) {
    case SPRAT_F64:
    case SPRAT_I64:
    case SPRAT_U64:
        return 8;
    case SPRAT_F32:
    case SPRAT_I32:
    case SPRAT_U32:
        return 4;
    case SPRAT_F16:
    case SPRAT_BF16:
    case SPRAT_I16:
    case SPRAT_U16:
        return 2;
    default:
        return 1;
    }
}
