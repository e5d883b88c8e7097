/* The operators of ai.onnx.ml that prepare features, and those on maps. */
#include <math.h>

#include "formats/onnx/ops/ml.h"
#include "formats/onnx/reader.h"
#include "ops/index/gather.h"
#include "ops/index/indices.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/ml/lookup.h"
#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"

/* ---- Numbers ---- */

static void import_array_feature_extractor(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    if (x->fact.rank == 1) {
        x = emit_unsqueeze(b, x, 0);
    } else if (x->fact.rank == RANK_UNKNOWN) {
        x = emit_expand(b, x, emit_i64s(b, I64S(1, 1)));
    }
    n->out[0] = emit_gather(b, x, emit_reshape_to(b, n->in[1], I64S(-1)), -1);
}

static void import_binarizer(onnx_node *n) {
    builder *b = n->b;
    dtype type = n->in[0]->fact.type;
    value *x = dtype_is_float(type) ? n->in[0] : emit_cast(b, n->in[0], SPRAT_F64);
    value *above = emit_binary_scalar(b, BINARY_GREATER, x, onnx_float(n, "threshold", 0));
    n->out[0] = emit_cast(b, above, type);
}

/* A list with one number for all features, or one for each. */
static value *per_feature(builder *b, value *list, value *x) {
    dim width = fact_dim(&x->fact, -1);
    if (ml_count(list) > 1 && dim_differ(width, dim_of(ml_count(list)))) {
        return builder_fail(b, SPRAT_ERROR_MODEL,
                            "it has numbers for %s features, but there are %s",
                            dim_label(dim_of(ml_count(list))).text, dim_label(width).text);
    }
    return emit_cast(b, ml_count(list) == 1 ? emit_squeeze(b, list, 0) : list, x->fact.type);
}

static void import_scaler(onnx_node *n) {
    builder *b = n->b;
    value *x = ml_numbers(b, n->in[0]);
    value *offset = ML_LIST(n, "offset"), *scale = ML_LIST(n, "scale");
    x = offset ? emit_binary(b, BINARY_SUB, x, per_feature(b, offset, x)) : x;
    x = scale ? emit_binary(b, BINARY_MUL, x, per_feature(b, scale, x)) : x;
    n->out[0] = emit_cast(b, x, SPRAT_F32);
}

static void import_imputer(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0], *missing = NULL;
    value *fill = ML_REQUIRED_LIST(n, "imputed_value_floats", "imputed_value_int64s");
    float real = onnx_float(n, "replaced_value_float", 0);
    int64_t integer = onnx_int(n, "replaced_value_int64", 0);
    if (fill->fact.type == SPRAT_I64) {
        missing = emit_binary(b, BINARY_EQUAL, x, emit_cast(b, emit_i64(b, integer), x->fact.type));
    } else {
        missing = isnan(real) ? emit_unary(b, UNARY_IS_NAN, ml_numbers(b, x))
                              : emit_binary_scalar(b, BINARY_EQUAL, ml_numbers(b, x), real);
    }
    n->out[0] = emit_where(b, missing, per_feature(b, fill, x), x);
}

static void import_normalizer(onnx_node *n) {
    static const char *const names[] = {"MAX", "L1", "L2", NULL};
    normalize_attrs attrs = {(row_norm)onnx_choice(n, "norm", names, NORM_MAX)};
    value *y = emit(n->b, &op_normalize, &attrs, INPUTS(ml_numbers(n->b, n->in[0])));
    n->out[0] = emit_cast(n->b, y, SPRAT_F32);
}

/* Cut, or padded with zeros, to its stated width. */
static value *features_of_width(builder *b, value *x, int64_t width) {
    if (dim_is(fact_dim(&x->fact, 1), width)) {
        return x;
    }
    value *shape = emit_concat(b, 0, INPUTS(emit_size_of_axis(b, x, 0), emit_i64s(b, I64S(width))));
    value *padded = emit_concat(b, 1, INPUTS(x, emit_expand(b, emit_f32(b, 0), shape)));
    return emit_slice(b, padded, 1, 0, width);
}

static void import_feature_vectorizer(onnx_node *n) {
    builder *b = n->b;
    const int64_t *widths = NULL;
    size_t count = onnx_ints(n, "inputdimensions", &widths);
    value **parts = (value **)onnx_allocate(n, (size_t)n->input_count, sizeof(value *));
    for (int i = 0; parts && i < n->input_count; i++) {
        if (!n->in[i] || (count > 0 && (count != (size_t)n->input_count || widths[i] < 0))) {
            builder_fail(b, SPRAT_ERROR_MODEL, "'inputdimensions' needs a width for each input");
            return;
        }
        value *x = n->in[i]->fact.rank > 2 ? emit_reshape_to(b, n->in[i], I64S(0, -1)) : n->in[i];
        x = emit_cast(b, ml_rows(b, x), SPRAT_F32);
        parts[i] = count ? features_of_width(b, x, widths[i]) : x;
    }
    n->out[0] = parts ? emit_concat(b, 1, parts, n->input_count) : NULL;
}

/* ---- Categories ---- */

static value *emit_string(builder *b, const char *string) {
    return emit_data(b, SPRAT_STRING, 0, NULL, &(sprat_string){string, strlen(string)});
}

/* The default that goes with values of a type. The defaults for other types mean nothing. */
static value *default_for(onnx_node *n, dtype type) {
    builder *b = n->b;
    value *given = ML_LIST(n, "default_tensor");
    value *string = onnx_constant(n, "default_string");
    int64_t integer = onnx_int(n, "default_int64", -1);
    float real = onnx_float(n, "default_float", -0.0F);
    if (given) {
        return given;
    }
    if (type == SPRAT_STRING) {
        return string ? string : emit_string(b, "_Unused");
    }
    return emit_cast(b, dtype_is_float(type) ? emit_f32(b, real) : emit_i64(b, integer), type);
}

static bool counts_from_zero(const value *values) {
    bool counts = values->fact.type == SPRAT_I64;
    for (int64_t i = 0; counts && i < ml_count(values); i++) {
        counts = ((const int64_t *)values->fact.data)[i] == i;
    }
    return counts;
}

static value *translate(onnx_node *n, value *keys, value *values) {
    builder *b = n->b;
    if (ml_count(keys) != ml_count(values)) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "it needs one value for each key");
    }
    value *fallback = default_for(n, values->fact.type);
    if (counts_from_zero(values) && fallback->fact.type == SPRAT_I64 && ml_count(fallback) == 1) {
        return emit_reverse_lookup(b, n->in[0], keys, *(const int64_t *)fallback->fact.data);
    }
    return emit_direct_lookup(b, emit_reverse_lookup(b, n->in[0], keys, -1), values, fallback);
}

static void import_category_mapper(onnx_node *n) {
    value *strings = ML_REQUIRED_LIST(n, "cats_strings");
    value *numbers = ML_REQUIRED_LIST(n, "cats_int64s");
    bool from_strings = n->in[0]->fact.type == SPRAT_STRING;
    n->out[0] = from_strings ? translate(n, strings, numbers) : translate(n, numbers, strings);
}

static void import_first_label_encoder(onnx_node *n) {
    value *x = n->in[0], *classes = ML_REQUIRED_LIST(n, "classes_strings");
    value *unknown = default_for(n, SPRAT_STRING);
    n->out[0] = x->fact.type == SPRAT_STRING
                    ? emit_reverse_lookup(n->b, x, classes, onnx_int(n, "default_int64", -1))
                    : emit_direct_lookup(n->b, x, classes, unknown);
}

static value *reversed(builder *b, value *list) {
    value *back = emit_i64s(b, I64S(-1));
    return emit_table(
        b, emit(b, &op_slice, NULL, INPUTS(list, back, emit_i64s(b, I64S(INT64_MIN)), back, back)));
}

static void import_label_encoder(onnx_node *n) {
    value *keys = ML_REQUIRED_LIST(n, "keys_strings", "keys_int64s", "keys_floats", "keys_tensor");
    value *values =
        ML_REQUIRED_LIST(n, "values_strings", "values_int64s", "values_floats", "values_tensor");
    if (n->opset >= 4) { /* from here on, the last of equal keys counts */
        keys = reversed(n->b, keys);
        values = reversed(n->b, values);
    }
    n->out[0] = translate(n, keys, values);
}

static void import_one_hot_encoder(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0], *categories = ML_REQUIRED_LIST(n, "cats_strings", "cats_int64s");
    if (dtype_is_float(x->fact.type)) {
        /* As an integer, a NaN would pass for category 0. */
        x = emit_where(b, emit_unary(b, UNARY_IS_NAN, x), emit_scalar(b, x->fact.type, -INFINITY),
                       x);
    }
    x = x->fact.type == SPRAT_STRING ? x : emit_cast(b, x, SPRAT_I64);
    reverse_lookup_attrs search = {.fallback = -1, .strict = !onnx_flag(n, "zeros", true)};
    value *index = emit(b, &op_reverse_lookup, &search, INPUTS(x, categories));
    value *columns = emit_unsqueeze(b, emit_cast(b, index, SPRAT_I32), -1);
    value *ones = emit_expand(b, emit_f32(b, 1), emit_shape(b, columns));
    n->out[0] = emit(b, &op_densify, &(densify_attrs){ml_count(categories)}, INPUTS(columns, ones));
}

/* ---- Maps ---- */

static void import_zip_map(onnx_node *n) {
    value *keys = ML_REQUIRED_LIST(n, "classlabels_strings", "classlabels_int64s");
    n->out[0] = emit(n->b, &op_zip_maps, NULL, INPUTS(keys, ml_rows(n->b, n->in[0])));
}

enum { KEYS, VALUES };

static void unzip(onnx_node *n, value *halves[2]) {
    emit_node(
        n->b,
        &(node_spec){
            .op = &op_unzip_map, .attrs = NULL, .inputs = INPUTS(n->in[0]), .output_count = 2},
        halves);
}

/* A row of `width` blanks, with the values at their places. A place of `width` is dropped. */
static value *spread(builder *b, value *places, value *values, int64_t width, value *blank) {
    value *row = emit_expand(b, blank, emit_i64s(b, I64S(width + 1)));
    row = emit(b, &op_scatter_elements, &(scatter_attrs){0}, INPUTS(row, places, values));
    return emit_unsqueeze(b, emit_slice(b, row, 0, 0, width), 0);
}

static value *blank_like(builder *b, const value *values) {
    return emit_data(b, values->fact.type, 0, NULL, zero_element(values->fact.type));
}

static void import_dict_vectorizer(onnx_node *n) {
    builder *b = n->b;
    value *halves[2], *vocabulary = ML_REQUIRED_LIST(n, "string_vocabulary", "int64_vocabulary");
    unzip(n, halves);
    int64_t width = ml_count(vocabulary);
    value *places = emit_reverse_lookup(b, halves[KEYS], vocabulary, width);
    n->out[0] = spread(b, places, halves[VALUES], width, blank_like(b, halves[VALUES]));
}

static void import_cast_map(onnx_node *n) {
    static const char *const forms[] = {"DENSE", "SPARSE", NULL};
    static const char *const targets[] = {"TO_FLOAT", "TO_STRING", "TO_INT64", NULL};
    static const dtype types[] = {SPRAT_F32, SPRAT_STRING, SPRAT_I64};
    builder *b = n->b;
    value *halves[2];
    unzip(n, halves);
    value *keys = halves[KEYS];
    value *values = emit_cast(b, halves[VALUES], types[onnx_choice(n, "cast_to", targets, 0)]);
    int64_t width = onnx_int(n, "max_map", 1);
    if (onnx_choice(n, "map_form", forms, 0) == 0) {
        value *sorted[2], *count = emit_shape(b, keys);
        emit_node(b,
                  &(node_spec){.op = &op_top_k,
                               .attrs = &(top_k_attrs){0, true},
                               .inputs = INPUTS(keys, count),
                               .output_count = 2},
                  sorted);
        n->out[0] = emit_unsqueeze(b, emit_gather(b, values, sorted[1], 0), 0);
    } else if (width < 1 || width > INT32_MAX) {
        builder_fail(b, SPRAT_ERROR_MODEL, "attribute 'max_map' is out of range");
    } else {
        value *beyond = emit_i64(b, width);
        value *places = emit_where(b, emit_binary_scalar(b, BINARY_LESS, keys, 0), beyond,
                                   emit_binary(b, BINARY_MIN, keys, beyond));
        n->out[0] =
            spread(b, places, values, width, emit_cast(b, emit_i64(b, 0), values->fact.type));
    }
}

const onnx_op_table onnx_ml_feature_ops = {
    "ai.onnx.ml",
    (const onnx_op[]){
        {"ArrayFeatureExtractor", .since = 1, .inputs = {2, 2},
         .import = import_array_feature_extractor},
        {"Binarizer", .since = 1, .inputs = {1, 1}, .import = import_binarizer},
        {"CastMap", .since = 1, .inputs = {1, 1}, .import = import_cast_map},
        {"CategoryMapper", .since = 1, .inputs = {1, 1}, .import = import_category_mapper},
        {"DictVectorizer", .since = 1, .inputs = {1, 1}, .import = import_dict_vectorizer},
        {"FeatureVectorizer", .since = 1, .inputs = {1, VARIADIC},
         .import = import_feature_vectorizer},
        {"Imputer", .since = 1, .inputs = {1, 1}, .import = import_imputer},
        {"LabelEncoder", .since = 1, .inputs = {1, 1}, .import = import_first_label_encoder},
        {"LabelEncoder", .since = 2, .inputs = {1, 1}, .import = import_label_encoder},
        {"Normalizer", .since = 1, .inputs = {1, 1}, .import = import_normalizer},
        {"OneHotEncoder", .since = 1, .inputs = {1, 1}, .import = import_one_hot_encoder},
        {"Scaler", .since = 1, .inputs = {1, 1}, .import = import_scaler},
        {"ZipMap", .since = 1, .inputs = {1, 1}, .import = import_zip_map},
        {0},
    },
};
