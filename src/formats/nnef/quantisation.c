/* graph.quant, and tract's quantised types. A quantised tensor is its codes and the numbers that
 * they stand for. Operations take the numbers, and lowering turns those that it can into integer
 * arithmetic. */
#include <string.h>

#include "formats/nnef/reader.h"
#include "ops/math/elementwise.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"
#include "ops/text/cast_text.h"

typedef struct quantised_type_parameters {
    datum zero, scale;
    int64_t bits;
    bool is_signed, symmetric;
} quantised_type_parameters;

static const scope quant_scope = {.file = NNEF_QUANT_FILE};

static const expression *entry_for(const reader *r, const char *name) {
    return name ? map_get(&r->module->quantisation, name, strlen(name)) : NULL;
}

bool is_quantised(const reader *r, const char *name) {
    return entry_for(r, name) != NULL;
}

static bool has_zero_point(const expression *entry) {
    return entry && strcmp(entry->text, "zero_point_linear_quantize") == 0;
}

/* Leaves `result` as it is if the entry has no such argument. */
static status entry_argument(reader *r, const expression *entry, const char *name, datum *result) {
    for (const expression *part = entry->first; part; part = part->next) {
        if (part->label && strcmp(part->label, name) == 0) {
            return evaluate_expression(r, &quant_scope, part, result);
        }
    }
    return SPRAT_OK;
}

static status read_bits(reader *r, const expression *entry, int64_t *bits) {
    datum given = datum_integer(0);
    TRY(entry_argument(r, entry, "bits", &given));
    if (!datum_whole(&given, bits) || *bits < 1 || *bits > 32) {
        return fail_at_place(r, &quant_scope, entry->at,
                             fail(SPRAT_ERROR_MODEL, "'bits' must be from 1 to 32"));
    }
    return SPRAT_OK;
}

static status read_coding(reader *r, const expression *entry, quantised_type_parameters *result) {
    datum flags[2] = {datum_string(""), datum_logical(false)};
    *result = (quantised_type_parameters){.zero = datum_string(""), .scale = datum_string("")};
    TRY(entry_argument(r, entry, "zero_point", &result->zero));
    TRY(entry_argument(r, entry, "scale", &result->scale));
    TRY(entry_argument(r, entry, "signed", &flags[0]));
    TRY(entry_argument(r, entry, "symmetric", &flags[1]));
    if (result->zero.kind == DATUM_STRING || result->scale.kind == DATUM_STRING ||
        flags[0].kind != DATUM_LOGICAL || flags[1].kind != DATUM_LOGICAL) {
        return fail_at_place(
            r, &quant_scope, entry->at,
            fail(SPRAT_ERROR_MODEL, "expected zero_point, scale, bits and signed"));
    }
    result->is_signed = flags[0].integer;
    result->symmetric = flags[1].integer;
    return read_bits(r, entry, &result->bits);
}

static dtype code_type(const quantised_type_parameters *c) {
    static const dtype types[2][3] = {{SPRAT_U8, SPRAT_U16, SPRAT_U32},
                                      {SPRAT_I8, SPRAT_I16, SPRAT_I32}};
    return types[c->is_signed][(c->bits > 8) + (c->bits > 16)];
}

status quantised_type(reader *r, const char *name, dtype *type) {
    const expression *entry = entry_for(r, name);
    quantised_type_parameters c;
    *type = SPRAT_NONE;
    if (has_zero_point(entry)) {
        TRY(read_coding(r, entry, &c));
        *type = code_type(&c);
    }
    return SPRAT_OK;
}

static double highest_code(const quantised_type_parameters *c) {
    return (double)(((int64_t)1 << (c->bits - c->is_signed)) - 1);
}

/* tract ignores `symmetric`. */
static double lowest_code(const reader *r, const quantised_type_parameters *c) {
    return c->is_signed ? -highest_code(c) - (!c->symmetric || r->module->is_tract) : 0;
}

/* A bit for each axis along which a parameter varies. */
static uint32_t varying_axes(const value *v) {
    uint32_t axes = 0;
    for (int axis = 0; axis < v->fact.rank; axis++) {
        axes |= (uint32_t)!dim_is(v->fact.shape[axis], 1) << axis;
    }
    return axes;
}

static bool is_among_codes(const value *zero, const quantised_type_parameters *c) {
    const tensor *t = zero->constant;
    double high = highest_code(c);
    bool among = t && t->type == SPRAT_F64;
    for (int64_t i = 0; among && i < t->count; i++) {
        double code = ((const double *)t->data)[i];
        among = code <= high && code >= (c->is_signed ? -high - 1 : 0);
    }
    return among;
}

/* A type's own range needs no clamp. */
static value *clamp_codes(const reader *r, builder *b, value *codes,
                          const quantised_type_parameters *c) {
    double low = lowest_code(r, c);
    if (c->bits == dtype_bits(codes->fact.type) && low != -highest_code(c)) {
        return codes;
    }
    codes = emit_binary_scalar(b, BINARY_MIN, codes, highest_code(c));
    return c->is_signed ? emit_binary_scalar(b, BINARY_MAX, codes, low) : codes;
}

/* For what the core operators cannot do. */
static status code_by_formula(reader *r, const quantised_type_parameters *c, datum *d) {
    datum arguments[] = {*d, c->zero, c->scale, datum_scalar(lowest_code(r, c)),
                         datum_scalar(highest_code(c))};
    if (dtype_is_float(datum_type(d))) {
        TRY(invoke_builtin(r, "sprat_encode", arguments, COUNT_OF(arguments), d));
    }
    value *codes = emit_cast(&r->level->b, datum_value(r->level, d, SPRAT_NONE), code_type(c));
    arguments[0] = datum_tensor(r->level, codes);
    TRY(invoke_builtin(r, "sprat_decode", arguments, 3, d));
    *d = datum_tensor(r->level, datum_value(r->level, d, SPRAT_NONE));
    d->codes = codes;
    return r->level->b.status;
}

static status apply_coding(reader *r, const quantised_type_parameters *c, datum *d) {
    level *at = r->level;
    builder *b = &at->b;
    b->name = r->node_name;
    TRY(allowance_spend(&r->allowance, (d->weight + c->scale.weight + c->zero.weight) * sizeof *d));
    dtype type = code_type(c);
    value *scale = datum_value(at, &c->scale, SPRAT_F32);
    value *zero = datum_value(at, &c->zero, SPRAT_F64);
    uint32_t axes = varying_axes(scale) | varying_axes(zero);
    TRY(b->status);
    if (type == SPRAT_U32 || (axes & (axes - 1)) != 0 || !is_among_codes(zero, c)) {
        return code_by_formula(r, c, d);
    }
    /* One number each, or one for each position of the axis. */
    scale = emit_reshape_to(b, scale, (int64_t[]){-1}, axes != 0);
    zero = emit_reshape_to(b, datum_value(at, &c->zero, type), (int64_t[]){-1}, axes != 0);
    scale = emit_expand(b, scale, emit_shape(b, zero));
    zero = emit_expand(b, zero, emit_shape(b, scale));
    quantize_attrs attrs = {.axis = axes ? __builtin_ctz(axes) : 0, .block = 0, .to = type};
    value *codes = datum_value(at, d, SPRAT_NONE);
    if (dtype_is_float(codes->fact.type)) {
        codes = emit(b, &op_quantize, &attrs, INPUTS(emit_cast(b, codes, SPRAT_F32), scale, zero));
        codes = clamp_codes(r, b, codes, c);
    }
    codes = emit_cast(b, codes, type);
    attrs.to = SPRAT_F32;
    *d = datum_tensor(at, emit(b, &op_dequantize, &attrs, INPUTS(codes, scale, zero)));
    d->codes = codes;
    return b->status;
}

/* Codes that spread evenly from `min` to `max`. */
static status decode_range(reader *r, const expression *entry, datum *d) {
    datum arguments[] = {*d,
                         datum_string(""),
                         datum_string(""),
                         datum_integer(0),
                         datum_logical(dtype_is_signed(datum_type(d))),
                         datum_logical(false)};
    TRY(entry_argument(r, entry, "min", &arguments[1]));
    TRY(entry_argument(r, entry, "max", &arguments[2]));
    TRY(read_bits(r, entry, &arguments[3].integer));
    TRY(entry_argument(r, entry, "symmetric", &arguments[5]));
    if (strcmp(entry->text, "linear_quantize") != 0 &&
        strcmp(entry->text, "min_max_linear_quantize") != 0) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "integers that %s made are not supported",
                    entry->text);
    }
    return invoke_builtin(r, "sprat_decode_range", arguments, COUNT_OF(arguments), d);
}

status apply_quantisation(reader *r, const char *name, datum *d) {
    const expression *entry = entry_for(r, name);
    if (has_zero_point(entry)) {
        quantised_type_parameters c;
        TRY(read_coding(r, entry, &c));
        return apply_coding(r, &c, d);
    }
    if (entry && dtype_is_integer(datum_type(d))) {
        return decode_range(r, entry, d);
    }
    /* In the standard a copy has the numbers, and in tract the codes too. */
    if (d->kind == DATUM_TENSOR && !r->module->is_tract && r->module->quantisation.count > 0) {
        d->codes = NULL;
    }
    datum given = *d;
    return entry ? fail_at_place(r, &quant_scope, entry->at,
                                 invoke(r, &quant_scope, entry, &given, d))
                 : SPRAT_OK;
}

/* ---- tract's types ---- */

bool is_quantised_type(const char *type) {
    return type[0] == 'Q';
}

static status read_after(reader *r, const char *type, const char *mark, datum *number) {
    const char *start = strstr(type, mark);
    if (!start) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "the type '%.100s' is not supported", type);
    }
    start += strlen(mark);
    *number = datum_scalar(0);
    return cast_from_text(SPRAT_F64, &number->scalar, &(sprat_string){start, strcspn(start, " )")},
                          1, (cast_options){0}, &r->arena);
}

static status parse_coding(reader *r, const char *type, quantised_type_parameters *result) {
    *result = (quantised_type_parameters){.bits = strncmp(type, "QI32", 4) == 0 ? 32 : 8,
                                          .is_signed = type[1] == 'I'};
    TRY(read_after(r, type, "Z:", &result->zero));
    return read_after(r, type, "S:", &result->scale);
}

status quantised_type_codes(reader *r, const char *type, dtype *codes) {
    quantised_type_parameters c;
    TRY(parse_coding(r, type, &c));
    *codes = code_type(&c);
    return SPRAT_OK;
}

status quantise_as(reader *r, const char *type, datum *d) {
    quantised_type_parameters c;
    TRY(parse_coding(r, type, &c));
    return apply_coding(r, &c, d);
}
