#include "ops/index/sort_keys.h"

#include "kernels/cast.h"

void load_sort_keys(int64_t *keys, dtype type, const void *from, int64_t count, bool reversed) {
    dtype wide = dtype_is_float(type) ? SPRAT_F64 : working_type(type);
    cast_row(wide, keys, type, from, count);
    KERNELS(locate_kernels)->make_keys(wide, keys, count, reversed);
}

status check_ranked(const fact *x, int *axis) {
    if (!dtype_is_number(x->type)) {
        return fail(SPRAT_ERROR_MODEL, "cannot rank %s", dtype_label(x->type).text);
    }
    return x->rank == RANK_UNKNOWN ? SPRAT_OK : axis_resolve(*axis, x->rank, axis);
}
