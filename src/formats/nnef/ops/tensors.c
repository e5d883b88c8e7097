/* Where tensors come from: inputs, variables, constants and inner models. */
#include <inttypes.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"
#include "ops/math/elementwise.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

static dtype own_type_argument(call *c) {
    dtype type = SPRAT_F32;
    const char *name = string_argument(c, "type");
    bool known = c->b->status == SPRAT_OK && builder_check(c->b, type_named(name, &type));
    return known ? type : SPRAT_F32;
}

/* ---- Inputs ---- */

status read_declared_shape(const datum *shape, fact *f) {
    if (shape->kind == DATUM_LOGICAL) {
        return SPRAT_OK;
    }
    TRY(shape->kind == DATUM_LIST ? fact_set_rank(f, (int64_t)shape->count)
                                  : fail(SPRAT_ERROR_MODEL, "'shape' must be an array"));
    int64_t sizes[MAX_RANK];
    for (int axis = 0; axis < f->rank; axis++) {
        const datum *size = &shape->items[axis];
        sizes[axis] = 1;
        if (size->kind != DATUM_SIZE && !datum_whole(size, &sizes[axis])) {
            return fail(SPRAT_ERROR_MODEL, "a size must be an integer or a formula of symbols");
        }
        f->shape[axis] = size->kind == DATUM_SIZE ? size->size : dim_of(sizes[axis]);
    }
    return shape_count(f->rank, sizes, &(int64_t){0});
}

fact fact_for_input(reader *r, const fact *declared) {
    fact f = *declared;
    for (int axis = 0; axis < f.rank; axis++) {
        f.shape[axis] = symbol_for_input(r, declared->shape[axis]);
    }
    return f;
}

status bind_symbols(reader *r, const fact *declared, datum input) {
    for (int axis = 0; axis < declared->rank; axis++) {
        TRY(symbol_bind(r, declared->shape[axis], input, axis));
    }
    return SPRAT_OK;
}

static status declare_input(call *c, dtype type, datum *result) {
    reader *r = c->r;
    port_slot *slot = r->target ? map_get(&r->module->ports, r->target, strlen(r->target)) : NULL;
    if (!slot || slot->input || (!slot->argument && c->level != &r->top)) {
        return fail(SPRAT_ERROR_MODEL, "it must be assigned, once, to an input of the graph");
    }
    dtype codes = SPRAT_NONE;
    TRY(quantised_type(r, r->target, &codes));
    fact declared = fact_unknown(codes == SPRAT_NONE ? type : codes);
    TRY(read_declared_shape(argument(c, "shape"), &declared));
    fact f = fact_for_input(r, &declared);
    if (slot->argument) {
        slot->input = datum_value(c->level, slot->argument, SPRAT_NONE);
    } else {
        TRY(graph_add_input(r->graph, NULL, &f, &slot->input));
    }
    *result = give(c, slot->input);
    return bind_symbols(r, &declared, *result);
}

static datum input_of_type(call *c, dtype type) {
    datum input = datum_integer(0);
    return c->b->status == SPRAT_OK ? give_checked(c, declare_input(c, type, &input), &input)
                                    : input;
}

static datum load_external(call *c) {
    return input_of_type(c, generic_type(c));
}

static datum load_tract_external(call *c) {
    const char *name = string_argument(c, "datum_type");
    dtype codes = SPRAT_U8;
    if (!is_quantised_type(name)) {
        return input_of_type(c, type_argument(c, "datum_type"));
    }
    builder_check(c->b, quantised_type_codes(c->r, name, &codes));
    datum input = input_of_type(c, codes);
    return c->b->status == SPRAT_OK ? give_checked(c, quantise_as(c->r, name, &input), &input)
                                    : input;
}

static datum load_own_external(call *c) {
    return input_of_type(c, own_type_argument(c));
}

static const char *symbol_text(writer *w, dim size) {
    const char *name = dim_name(size);
    const char *identifier = name ? map_get(&w->symbol_identifiers, name, strlen(name)) : NULL;
    if (!identifier) {
        identifier = new_identifier(w, name ? name : "size");
        note_name(&w->symbol_names, identifier, name ? name : "");
        text_format(&w->symbols, "extension tract_symbol %s;\n", identifier);
        writer_check(w,
                     name ? map_put(&w->symbol_identifiers, name, strlen(name), (void *)identifier)
                          : SPRAT_OK);
    }
    return identifier;
}

static const char *input_text(writer *w, const fact *f) {
    if (f->rank == RANK_UNKNOWN) {
        return writer_format(w, "sprat_external(type = '%s')", type_text(w, f->type));
    }
    text sizes = {0};
    for (int axis = 0; axis < f->rank; axis++) {
        dim size = f->shape[axis];
        text_format(&sizes, "%s%s", axis ? ", " : "",
                    dim_is_fixed(size) ? writer_format(w, "%" PRId64, size.value)
                                       : symbol_text(w, size));
    }
    const char *shape = writer_keep(w, &sizes);
    const char *standard = f->type == SPRAT_F32    ? "scalar"
                           : f->type == SPRAT_I64  ? "integer"
                           : f->type == SPRAT_BOOL ? "logical"
                                                   : NULL;
    if (standard && fact_is_fixed(f)) {
        return writer_format(w, "external<%s>(shape = [%s])", standard, shape);
    }
    if (tract_type_name(f->type)) {
        return writer_format(w, "tract_core_external(datum_type = '%s', shape = [%s])",
                             tract_type_name(f->type), shape);
    }
    return writer_format(w, "sprat_external(type = '%s', shape = [%s])", type_text(w, f->type),
                         shape);
}

void write_input(writer *w, const char *identifier, const fact *f) {
    write_assignment(w, identifier, input_text(w, f));
}

/* ---- Variables ---- */

static status find_safetensor(module *m, const char *name, member **result) {
    member_list files = {0};
    status read = m->has_read_safetensors
                      ? SPRAT_OK
                      : package_list(m->package, m->folder, ".safetensors", &files);
    m->has_read_safetensors = true;
    for (size_t i = 0; i < files.count && read == SPRAT_OK; i++) {
        read = safetensors_decode(m->package, files.items[i], &m->safetensors);
        member_close(files.items[i]);
    }
    mem_free((void *)files.items);
    *result = map_get(&m->safetensors, name, strlen(name));
    return read;
}

static status find_stored(reader *r, const char *name, member **result) {
    TRY(package_find_unread(r->module->package, r->module->folder, name, ".dat", result));
    TRY(*result ? SPRAT_OK : find_safetensor(r->module, name, result));
    if (!*result) {
        return fail(SPRAT_ERROR_MODEL, "the tensor file '%.200s.dat' is missing", name);
    }
    status decoded = dat_decode(*result);
    if (decoded != SPRAT_OK) {
        return fail_within(decoded, "the tensor file '%.200s.dat'", name);
    }
    return digest_variable(r, name, *result);
}

/* Axes of size 1 do not count. */
static bool same_extents(const tensor *t, const integers *shape) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < t->rank && t->shape[i] == 1) {
            i++;
        }
        while (j < shape->count && shape->at[j] == 1) {
            j++;
        }
        if (i == t->rank || j == shape->count || t->shape[i] != shape->at[j]) {
            return i == t->rank && j == shape->count;
        }
    }
}

/* With a `type`, the file holds only the bits. */
static status check_stored(const char *name, const member *m, const integers *shape, dtype type) {
    const tensor *t = m->elements;
    int64_t count = 0;
    TRY(shape_count(shape->count, shape->at, &count));
    bool flattened = m->scales || type != SPRAT_NONE;
    if (flattened ? count != t->count : !same_extents(t, shape)) {
        return fail(SPRAT_ERROR_MODEL, "the tensor file '%.200s.dat' has the shape %s, not %s",
                    name, shape_label(t->rank, t->shape).text,
                    shape_label(shape->count, shape->at).text);
    }
    if (type == SPRAT_NONE || (type == t->type && !m->scales)) {
        return SPRAT_OK;
    }
    bool fits = !dat_has_type(type) && !dtype_is_container(type) && dtype_is_integer(t->type) &&
                dtype_size(type) == dtype_size(t->type) && !m->scales;
    for (int64_t i = 0; fits && dtype_bits(type) < 8 && i < count; i++) {
        fits = ((const uint8_t *)t->data)[i] >> dtype_bits(type) == 0;
    }
    return fits ? SPRAT_OK
                : fail(SPRAT_ERROR_MODEL, "the tensor file '%.200s.dat' does not hold %s", name,
                       dtype_name(type));
}

static value *stored_value(call *c, const member *m, const integers *shape, dtype type) {
    tensor *t = m->elements;
    builder *b = c->b;
    if (m->scales) {
        value *codes = emit_tensor(b, t);
        value *x = emit(b, &op_dequantize,
                        &(quantize_attrs){.axis = 1, .block = Q4_BLOCK, .to = SPRAT_F32},
                        INPUTS(codes, emit_tensor(b, m->scales)));
        return emit_reshape_to(b, x, shape->at, shape->count);
    }
    type = type == SPRAT_NONE ? t->type : type;
    if (type == t->type && shape->count == t->rank &&
        memcmp(shape->at, t->shape, (size_t)t->rank * sizeof(int64_t)) == 0) {
        return emit_tensor(b, t);
    }
    tensor *seen = NULL;
    builder_check(b, tensor_reinterpret(t, t->data, type, shape->count, shape->at, &seen));
    value *v = emit_tensor(b, seen);
    tensor_release(seen);
    return v;
}

/* In the standard a scalar is one type, however it is stored. In tract the file decides. */
static value *as_declared(call *c, const char *name, const member *m, value *stored) {
    const reader *r = c->r;
    if (r->module->is_tract || r->names.present || generic_type(c) != SPRAT_F32 ||
        has_argument(c, "type")) {
        return stored;
    }
    if (m->holds_codes && !is_quantised(r, r->target)) {
        builder_fail(c->b, SPRAT_ERROR_MODEL,
                     "the tensor file '%.200s.dat' is quantised, and " NNEF_QUANT_FILE
                     " does not say how",
                     name);
    }
    return dtype_is_float(stored->fact.type) ? emit_cast(c->b, stored, SPRAT_F32) : stored;
}

static datum load_variable(call *c) {
    const char *name = string_argument(c, "label");
    integers shape = integers_argument(c, "shape");
    dtype type = has_argument(c, "type") ? own_type_argument(c) : SPRAT_NONE;
    member *m = NULL;
    bool found = c->b->status == SPRAT_OK && builder_check(c->b, find_stored(c->r, name, &m)) &&
                 m && builder_check(c->b, check_stored(name, m, &shape, type));
    return found ? give(c, carry_if_updated(
                               c, as_declared(c, name, m, stored_value(c, m, &shape, type))))
                 : datum_integer(0);
}

/* ---- Constants ---- */

static datum load_constant(call *c) {
    value *items =
        typed_argument(c, "value", c->type ? generic_type(c) : datum_type(argument(c, "value")));
    value *shape = sizes_argument(c, "shape");
    return give(c, dim_is(fact_count(&items->fact), 1)
                       ? emit_expand(c->b, emit_reshape_to(c->b, items, (int64_t[]){0}, 0), shape)
                       : emit_reshape(c->b, items, shape));
}

static status check_item(dtype container, size_t index, const sprat_tensor *items) {
    const sprat_tensor *item = &items[index];
    dtype wanted = SPRAT_ITEM(container);
    bool fits = item->dtype == wanted;
    if (SPRAT_KIND(container) == SPRAT_MAP) {
        fits = item->dtype == (index == 0 ? SPRAT_KIND(wanted) : SPRAT_ITEM(wanted)) &&
               item->rank == 1 && item->shape[0] == items[0].shape[0];
    } else if (SPRAT_KIND(container) == SPRAT_OPTIONAL) {
        fits = fits || item->dtype == SPRAT_NONE;
    }
    return fits ? SPRAT_OK
                : fail(SPRAT_ERROR_MODEL, "item %zu does not fit a %s", index,
                       dtype_label(container).text);
}

/* A container copies its items, which may be containers of copies. */
static size_t deep_bytes(const sprat_tensor *t) {
    size_t count = t->dtype == SPRAT_NONE ? 0 : element_count(t);
    size_t bytes = count * dtype_size(t->dtype);
    for (size_t i = 0; dtype_is_indirect(t->dtype) && i < count; i++) {
        bytes += t->dtype == SPRAT_STRING ? ((const sprat_string *)t->data)[i].size
                                          : deep_bytes(&((const sprat_tensor *)t->data)[i]);
    }
    return bytes;
}

static datum load_container(call *c) {
    const datum *list = list_argument(c, "items");
    dtype type = own_type_argument(c);
    integers shape = integers_argument(c, "shape");
    int64_t count = 0;
    bool is_map = SPRAT_KIND(type) == SPRAT_MAP;
    if (shape_count(shape.count, shape.at, &count) != SPRAT_OK || (size_t)count != list->count ||
        !dtype_is_container(type) || (is_map && (shape.count != 1 || count != 2))) {
        refuse_argument(c, "items", "as many as the container's type and shape say");
    }
    sprat_tensor *items = call_new(c, sprat_tensor, list->count);
    for (size_t i = 0; items && i < list->count && c->b->status == SPRAT_OK; i++) {
        const datum *item = &list->items[i];
        const tensor *t =
            item->kind == DATUM_LOGICAL ? NULL : datum_value(c->level, item, SPRAT_NONE)->constant;
        items[i] = t ? tensor_public(t) : items[i];
        builder_check(c->b, check_item(type, i, items));
        builder_check(c->b, allowance_spend(&c->r->allowance, deep_bytes(&items[i])));
    }
    return give(c, emit_data(c->b, type, shape.count, shape.at, items));
}

/* ---- Inner models ---- */

static datum load_submodel(call *c) {
    const datum *inputs = argument(c, "input");
    const char *name = string_argument(c, "label");
    bool several = inputs->kind == DATUM_LIST;
    datum outputs = datum_integer(0);
    if (c->b->status != SPRAT_OK ||
        !builder_check(c->b, run_inner_model(c->r, name, several ? inputs->items : inputs,
                                             several ? inputs->count : 1, &outputs))) {
        return outputs;
    }
    return outputs.count == 1 ? outputs.items[0] : outputs;
}

const operation tensor_operations[] = {
    {"external(shape)", .load = load_external, .flags = DECLARES},
    {"tract_core_external(datum_type, shape)", .load = load_tract_external, .flags = DECLARES},
    {"sprat_external(type, shape = false)", .load = load_own_external, .flags = DECLARES},
    {"variable(shape, label)", .load = load_variable},
    {"sprat_variable(shape, label, type)", .load = load_variable},
    {"constant(shape, value)", .load = load_constant},
    {"sprat_container(items, type, shape)", .load = load_container},
    {"tract_core_submodel(input, label)", .load = load_submodel},
    {0},
};
