#include <math.h>
#include <string.h>

#include "kernels/cast.h"
#include "ops/index/sort_keys.h"
#include "ops/math/arithmetic.h"

int64_t float_sort_key(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? NAN_KEY : x == 0 ? 0 : bits < 0 ? bits ^ INT64_MAX : bits;
}

void load_sort_keys(stage *keys, dtype type, const void *from, int64_t count) {
    bool floats = dtype_is_float(type);
    cast_row(floats ? SPRAT_F64 : SPRAT_I64, keys, type, from, count);
    for (int64_t i = 0; (floats || type == SPRAT_U64) && i < count; i++) {
        keys->i64[i] = floats ? float_sort_key(keys->f64[i]) : keys->i64[i] ^ INT64_MIN;
    }
}

status check_ranked(const fact *x, int *axis) {
    if (!dtype_is_number(x->type)) {
        return fail(SPRAT_ERROR_MODEL, "cannot rank %s", dtype_label(x->type).text);
    }
    return x->rank == RANK_UNKNOWN ? SPRAT_OK : axis_resolve(*axis, x->rank, axis);
}
