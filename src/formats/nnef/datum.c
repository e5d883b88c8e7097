#include <math.h>
#include <string.h>

#include "formats/nnef/reader.h"
#include "kernels/cast.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

enum { MOST_ITEMS = 1 << 22, DEEPEST_LIST = 32 };

datum datum_integer(int64_t integer) {
    return (datum){DATUM_INTEGER, .integer = integer};
}

datum datum_scalar(double scalar) {
    return (datum){DATUM_SCALAR, .scalar = scalar};
}

datum datum_logical(bool logical) {
    return (datum){DATUM_LOGICAL, .integer = logical};
}

datum datum_string(const char *string) {
    return (datum){DATUM_STRING, .string = string};
}

datum datum_tensor(level *home, value *v) {
    return (datum){DATUM_TENSOR, .level = home, .value = v};
}

static status check_extent(size_t items, int nesting) {
    if (items > MOST_ITEMS || nesting > DEEPEST_LIST) {
        return fail(SPRAT_ERROR_LIMIT,
                    "an array is past the limit of %d items in all, nested %d deep", MOST_ITEMS,
                    DEEPEST_LIST);
    }
    return SPRAT_OK;
}

status datum_items(reader *r, size_t count, datum **items) {
    TRY(check_extent(count, 0));
    TRY(allowance_spend(&r->allowance, count * sizeof(datum)));
    *items = arena_new(&r->arena, datum, count);
    return *items ? SPRAT_OK : fail_memory();
}

status datum_list(const datum *items, size_t count, datum *result) {
    datum list = {DATUM_LIST, 1, count, .items = items, .count = count};
    for (const datum *item = items; item < items + count; item++) {
        list.nesting = (int)max_i64(list.nesting, item->nesting + 1);
        list.weight += item->weight;
        if (item->level &&
            (!list.level || item->level->b.graph->depth > list.level->b.graph->depth)) {
            list.level = item->level;
        }
    }
    *result = list;
    return check_extent(list.weight, list.nesting);
}

const char *datum_description(const datum *d) {
    static const char *const descriptions[] = {
        [DATUM_INTEGER] = "an integer", [DATUM_SCALAR] = "a scalar", [DATUM_LOGICAL] = "a logical",
        [DATUM_STRING] = "a string",    [DATUM_SIZE] = "a symbol",   [DATUM_LIST] = "an array",
        [DATUM_TENSOR] = "a tensor",
    };
    return descriptions[d->kind];
}

bool datum_number(const datum *d, double *number) {
    const tensor *t = d->kind == DATUM_TENSOR ? d->value->constant : NULL;
    if (t && t->count == 1 && !dtype_is_indirect(t->type)) {
        cast_row(SPRAT_F64, number, t->type, t->data, 1);
        return true;
    }
    *number = d->kind == DATUM_SCALAR ? d->scalar : (double)d->integer;
    return d->kind <= DATUM_LOGICAL;
}

bool datum_whole(const datum *d, int64_t *whole) {
    if (d->kind == DATUM_INTEGER || d->kind == DATUM_LOGICAL) {
        *whole = d->integer;
        return true;
    }
    if (d->kind == DATUM_TENSOR && dim_is(fact_count(&d->value->fact), 1) &&
        dim_is_fixed(fact_item(&d->value->fact, 0))) {
        *whole = fact_item(&d->value->fact, 0).value;
        return true;
    }
    double number = 0;
    bool is_whole = datum_number(d, &number) && number == trunc(number) && fabs(number) < 0x1p63;
    *whole = is_whole ? (int64_t)number : 0;
    return is_whole;
}

dtype datum_type(const datum *d) {
    static const dtype own[] = {[DATUM_INTEGER] = SPRAT_I64,
                                [DATUM_SCALAR] = SPRAT_F32,
                                [DATUM_LOGICAL] = SPRAT_BOOL,
                                [DATUM_STRING] = SPRAT_STRING,
                                [DATUM_SIZE] = SPRAT_I64};
    if (d->kind != DATUM_LIST) {
        return d->kind == DATUM_TENSOR ? d->value->fact.type : own[d->kind];
    }
    dtype type = SPRAT_I64;
    for (size_t i = 0; i < d->count && !dtype_is_float(type); i++) {
        type = datum_type(&d->items[i]);
    }
    return type;
}

/* ---- Data as tensors ---- */

static status store_item(const datum *d, dtype type, void *element) {
    if ((d->kind == DATUM_STRING) != (type == SPRAT_STRING) || d->kind > DATUM_STRING ||
        dtype_is_container(type)) {
        return fail(SPRAT_ERROR_MODEL, "%s cannot be an element of a tensor of %s",
                    datum_description(d), dtype_name(type));
    }
    if (d->kind == DATUM_STRING) {
        *(sprat_string *)element = (sprat_string){d->string, strlen(d->string)};
    } else {
        cast_row(type, element, d->kind == DATUM_SCALAR ? SPRAT_F64 : SPRAT_I64, &d->integer, 1);
    }
    return SPRAT_OK;
}

static status store_items(const datum *d, tensor *t, int axis, int64_t *filled) {
    if (axis == t->rank) {
        return store_item(d, t->type, (char *)t->data + (size_t)(*filled)++ * dtype_size(t->type));
    }
    if (d->kind != DATUM_LIST || (int64_t)d->count != t->shape[axis]) {
        return fail(SPRAT_ERROR_MODEL, "the rows of an array must have one length");
    }
    for (size_t i = 0; i < d->count; i++) {
        TRY(store_items(&d->items[i], t, axis + 1, filled));
    }
    return SPRAT_OK;
}

static status literal_tensor(const datum *d, dtype type, tensor **result) {
    int64_t shape[DEEPEST_LIST];
    int64_t count = 0;
    int rank = 0;
    for (const datum *row = d; row && row->kind == DATUM_LIST;
         row = row->count ? row->items : NULL) {
        shape[rank++] = (int64_t)row->count;
    }
    TRY(shape_count(rank, shape, &count));
    if ((size_t)count > d->weight + 1) {
        return fail(SPRAT_ERROR_MODEL, "the rows of an array must have one length");
    }
    TRY(tensor_create(type, rank, shape, result));
    TRY(store_items(d, *result, 0, &(int64_t){0}));
    return elements_rehome(type, (*result)->data, count, &(*result)->heap);
}

static value *stacked(level *at, const datum *list, dtype type) {
    builder *b = &at->b;
    value **rows = arena_new(&b->graph->arena, value *, list->count);
    if (!rows) {
        return builder_fail_memory(b);
    }
    for (size_t i = 0; i < list->count; i++) {
        rows[i] = emit_unsqueeze(b, emit_cast(b, datum_value(at, &list->items[i], type), type), 0);
    }
    return emit_concat(b, 0, rows, (int)list->count);
}

value *datum_value(level *at, const datum *d, dtype literal_type) {
    if (d->kind == DATUM_TENSOR) {
        return level_borrow(at, d->level, d->value);
    }
    dtype type = literal_type == SPRAT_NONE ? datum_type(d) : literal_type;
    if (d->level) {
        return stacked(at, d, type);
    }
    tensor *t = NULL;
    bool made = at->b.status == SPRAT_OK && builder_check(&at->b, literal_tensor(d, type, &t));
    value *v = made ? emit_tensor(&at->b, t) : emit_i64(&at->b, 0);
    tensor_release(t);
    return v;
}
