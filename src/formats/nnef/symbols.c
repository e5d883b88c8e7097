/* tract's symbols. In the shape of an input one names a size; elsewhere it is that size. */
#include <string.h>

#include "formats/nnef/reader.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

/* An axis of `slope * symbol + offset` positions. */
typedef struct symbol_source {
    datum tensor;
    int axis;
    int64_t slope, offset;
    value *size; /* once it is needed */
} symbol_source;

static value *emit_symbol(builder *b, const symbol_source *source) {
    value *size = emit_squeeze(b, emit_size_of_axis(b, source->tensor.value, source->axis), 0);
    size = source->offset ? emit_binary(b, BINARY_SUB, size, emit_i64(b, source->offset)) : size;
    return source->slope == 1 ? size : emit_binary(b, BINARY_DIV, size, emit_i64(b, source->slope));
}

/* A pulsed graph has no axis of the signal's length. Old files do not declare that symbol. */
static bool is_signal_length(const reader *r, const char *name) {
    bool declared = strcmp(name, "S") == 0;
    for (const extension *e = r->module->document.extensions; e; e = e->next) {
        declared |= strcmp(e->name, "tract_symbol") == 0 && strcmp(e->argument, name) == 0;
    }
    return r->is_pulsed && declared;
}

status symbol_evaluate(reader *r, const char *name, datum *result) {
    if (r->declaring) {
        *result = (datum){DATUM_SIZE, .size = dim_symbol(r->graph->dims, name)};
        return dim_is_unknown(result->size) ? fail_memory() : SPRAT_OK;
    }
    symbol_source *source = map_get(&r->module->symbols, name, strlen(name));
    if (source) {
        level *home = source->tensor.level;
        source->size = source->size ? source->size : emit_symbol(&home->b, source);
        *result = datum_tensor(home, source->size);
        return home->b.status;
    }
    if (!is_signal_length(r, name)) {
        return fail(SPRAT_ERROR_MODEL, "'%.200s' is not defined", name);
    }
    *result = pulse_length(r);
    return r->top.b.status;
}

/* Axes that share a name are checked against the real inputs, so here each has its own symbol. */
dim symbol_for_input(reader *r, dim declared) {
    if (!dim_name(declared)) {
        return declared;
    }
    const char *name = saved_name(&r->names.symbols, dim_name(declared));
    return dim_fresh(r->graph->dims, name[0] ? name : NULL);
}

typedef struct trial {
    dim symbol; /* the first that is met */
    int64_t size;
} trial;

static dim try_size(void *context, dim symbol) {
    trial *t = context;
    t->symbol = dim_is_fixed(t->symbol) ? symbol : t->symbol;
    return dim_equal(symbol, t->symbol) ? dim_of(t->size) : symbol;
}

status symbol_bind(reader *r, dim declared, datum holder, int axis) {
    trial t = {dim_of(0), 0};
    dim offset = dim_substitute(declared, try_size, &t);
    t.size = 1;
    dim slope = dim_sub(dim_substitute(declared, try_size, &t), offset);
    const char *name = dim_name(t.symbol);
    bool linear = name && dim_is_fixed(offset) && dim_is_fixed(slope) &&
                  dim_equal(declared, dim_add(dim_mul(slope, t.symbol), offset));
    if (!linear || map_get(&r->module->symbols, name, strlen(name))) {
        return SPRAT_OK;
    }
    symbol_source source = {
        .tensor = holder, .axis = axis, .slope = slope.value, .offset = offset.value};
    void *kept = arena_copy(&r->arena, &source, sizeof source);
    return kept ? map_put(&r->module->symbols, name, strlen(name), kept) : fail_memory();
}
