#include "ops/index/indices.h"

#include <inttypes.h>

#include "graph/evaluate.h"
#include "kernels/index.h"

status indices_check_type(const fact *indices) {
    if (indices->type != SPRAT_I32 && indices->type != SPRAT_I64) {
        return fail(SPRAT_ERROR_MODEL, "indices must be int32 or int64, not %s",
                    dtype_label(indices->type).text);
    }
    return SPRAT_OK;
}

status read_integer_operand(const fact *f, const char *what, dim *number) {
    if (!dtype_fits_int64(f->type) || dim_differ(fact_count(f), dim_of(1))) {
        return fail(SPRAT_ERROR_MODEL, "%s must be one int64, but is %s", what, fact_label(f).text);
    }
    *number = fact_item(f, 0);
    return SPRAT_OK;
}

bool indices_resolve(const view *indices, int64_t first, int64_t count, int64_t size,
                     int64_t *positions) {
    const index_kernels *kernels = KERNELS(index_kernels);
    if (indices->type == SPRAT_I32) {
        return kernels->resolve32(positions, (const int32_t *)indices->data + first, count, size);
    }
    return kernels->resolve64(positions, (const int64_t *)indices->data + first, count, size);
}

status fail_on_indices(const view *indices, const int64_t *sizes, int64_t period) {
    int64_t count = view_count(indices);
    int64_t index = 0;
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) {
        index = element_i64(indices->type, indices->data, i);
        size = sizes[i % period];
        if (index < -size || index >= size) {
            break;
        }
    }
    return fail(SPRAT_ERROR_SHAPE, "index %" PRId64 " is out of range for an axis of size %" PRId64,
                index, size);
}

fact fact_of_input(const step *s, int input) {
    const view *v = &s->in[input];
    fact f = fact_of_shape(v->type, v->rank, v->shape);
    f.data = v->data;
    return f;
}

status axes_or_all(const fact *list, int rank, int64_t axes[MAX_RANK], int *count, bool *known) {
    if (!fact_is_present(list)) {
        for (int axis = 0; axis < rank; axis++) {
            axes[axis] = axis;
        }
        *count = rank;
        *known = true;
        return SPRAT_OK;
    }
    TRY(indices_check_type(list));
    if (dim_less(dim_of(rank), fact_count(list))) {
        return fail(SPRAT_ERROR_SHAPE, "more axes are listed than the input's %d", rank);
    }
    *known = fact_integers(list, axes, MAX_RANK, count);
    unsigned seen = 0;
    for (int i = 0; *known && i < *count; i++) {
        int axis = 0;
        TRY(axis_resolve(axes[i], rank, &axis));
        if (seen >> axis & 1) {
            return fail(SPRAT_ERROR_SHAPE, "axis %d is listed twice", axis);
        }
        seen |= 1U << axis;
        axes[i] = axis;
    }
    return SPRAT_OK;
}

const void *zero_element(dtype type) {
    static const sprat_string no_text = {"", 0};
    static const sprat_tensor zeros; /* the largest kind of element */
    return type == SPRAT_STRING ? (const void *)&no_text : &zeros;
}

void view_fill_with_zeros(const view *v) {
    view_copy(v, &(view){.type = v->type, .data = (void *)zero_element(v->type)}, NULL);
}
