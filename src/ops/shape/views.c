#include "ops/shape/views.h"

status integer_list_length(const fact *list, const char *name, int *length) {
    *length = -1;
    if (!fact_is_present(list)) {
        return SPRAT_OK;
    }
    if (!dtype_is_integer(list->type)) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be integers, not %s", name,
                    dtype_label(list->type).text);
    }
    if (list->rank > 1) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must be a vector, not %s", name,
                    fact_label(list).text);
    }
    dim count = fact_count(list);
    if (dim_is_fixed(count) && count.value > MAX_RANK) {
        return fail(SPRAT_ERROR_LIMIT, "the %s has %s entries, past the limit of %d axes", name,
                    dim_label(count).text, MAX_RANK);
    }
    *length = dim_is_fixed(count) ? (int)count.value : -1;
    return SPRAT_OK;
}

void pass_items(inference *c) {
    if (c->in[0]->items && fact_is_fixed(c->out)) {
        c->out->items = c->in[0]->items;
    }
}
