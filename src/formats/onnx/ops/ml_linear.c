/* Linear models and support vector machines, composed of matrix products. */
#include <inttypes.h>

#include "formats/onnx/ops/ml.h"
#include "formats/onnx/reader.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"

static value *table_as(builder *b, value *table, dtype type) {
    return emit_table(b, emit_cast(b, table, type));
}

static value *as_matrix(builder *b, value *list, int64_t rows) {
    if (rows < 1 || ml_count(list) % rows != 0) {
        return builder_fail(b, SPRAT_ERROR_MODEL,
                            "%" PRId64 " numbers do not make %" PRId64 " rows", ml_count(list),
                            rows);
    }
    return emit_table(b, emit_reshape_to(b, list, I64S(rows, -1)));
}

/* x times each of the rows. */
static value *dot_rows(builder *b, value *x, value *rows) {
    return emit(b, &op_matmul, &(matmul_attrs){.transpose_b = true},
                INPUTS(x, table_as(b, rows, x->fact.type)));
}

static value *add_table(builder *b, value *x, value *table) {
    return table ? emit_binary(b, BINARY_ADD, x, table_as(b, table, x->fact.type)) : x;
}

/* ---- Linear models ---- */

static value *linear_scores(onnx_node *n, value *coefficients, int64_t count, value *intercepts) {
    if (ml_count(intercepts) > 1 && ml_count(intercepts) != count) {
        return builder_fail(n->b, SPRAT_ERROR_MODEL, "it needs one intercept for each score");
    }
    value *x = ml_rows(n->b, n->in[0]);
    return add_table(n->b, dot_rows(n->b, x, as_matrix(n->b, coefficients, count)), intercepts);
}

static void import_linear_regressor(onnx_node *n) {
    value *coefficients = ML_REQUIRED_LIST(n, "coefficients");
    value *y = linear_scores(n, coefficients, onnx_int(n, "targets", 1), ML_LIST(n, "intercepts"));
    n->out[0] = emit_cast(n->b, ml_transform(n->b, y, ml_post_transform(n)), SPRAT_F32);
}

static void import_linear_classifier(onnx_node *n) {
    value *classes = ML_REQUIRED_LIST(n, "classlabels_ints", "classlabels_strings");
    value *coefficients = ML_REQUIRED_LIST(n, "coefficients"),
          *intercepts = ML_LIST(n, "intercepts");
    onnx_accept(n, "multi_class"); /* how it was trained; the transform says the rest */
    bool one_row = dim_is(fact_dim(&n->in[0]->fact, -1), ml_count(coefficients));
    int64_t count = intercepts ? ml_count(intercepts) : one_row ? 1 : ml_count(classes);
    ml_classify(n, linear_scores(n, coefficients, count, intercepts), classes, false);
}

/* ---- Kernels ---- */

typedef enum kernel_kind { KERNEL_LINEAR, KERNEL_POLY, KERNEL_RBF, KERNEL_SIGMOID } kernel_kind;

/* A kernel is a function of inputs . vectors + offsets. */
typedef struct kernel {
    kernel_kind kind;
    double gamma, constant, degree;
    value *inputs;
    value *vectors, *offsets; /* a row and a number for each support vector */
} kernel;

static kernel read_kernel(onnx_node *n) {
    static const char *const names[] = {"LINEAR", "POLY", "RBF", "SIGMOID", NULL};
    kernel k = {.kind = (kernel_kind)onnx_choice(n, "kernel_type", names, KERNEL_LINEAR)};
    const float *given = NULL;
    size_t count = onnx_floats(n, "kernel_params", &given);
    if (count == 3) {
        k = (kernel){.kind = k.kind, .gamma = given[0], .constant = given[1], .degree = given[2]};
    } else if (count != 0) {
        builder_fail(n->b, SPRAT_ERROR_MODEL,
                     "'kernel_params' must be gamma, coef0 and the degree");
    }
    return k;
}

static value *table_times(builder *b, value *table, double factor) {
    return emit_table(b, emit_binary_scalar(b, BINARY_MUL, table, factor));
}

static value *table_reduced(builder *b, reduce_kind kind, value *table, int axis) {
    return emit_table(b, emit_reduce(b, kind, table, emit_i64s(b, I64S(axis)), false));
}

/* -g|x - v|^2 is [x, |x|^2] . [2gv, -g] - g|v|^2. Those terms cancel, so they are kept small by
 * measuring from the vectors' centre, and where that is not enough they are summed in f64. */
static void expand_distances(builder *b, kernel *k) {
    const double largest_in_f32 = 32;
    value *centre = table_as(b, table_reduced(b, REDUCE_MEAN, k->vectors, 0), SPRAT_F32);
    value *v =
        emit_table(b, emit_binary(b, BINARY_SUB, k->vectors, table_as(b, centre, SPRAT_F64)));
    value *squares = emit_table(b, emit_binary(b, BINARY_MUL, v, v));
    k->offsets = table_times(b, table_reduced(b, REDUCE_SUM, squares, 1), -k->gamma);
    value *shape = emit_i64s(b, I64S(ml_count(k->offsets), 1));
    value *last = emit_table(b, emit_expand(b, emit_scalar(b, SPRAT_F64, -k->gamma), shape));
    k->vectors = emit_table(b, emit_concat(b, 1, INPUTS(table_times(b, v, 2 * k->gamma), last)));

    double lowest = 0;
    fact_scalar(&table_reduced(b, REDUCE_MIN, k->offsets, 0)->fact, &lowest);
    value *x = -lowest > largest_in_f32 ? emit_cast(b, k->inputs, SPRAT_F64) : k->inputs;
    x = emit_binary(b, BINARY_SUB, x, table_as(b, centre, x->fact.type));
    value *length =
        emit_reduce(b, REDUCE_SUM, emit_binary(b, BINARY_MUL, x, x), emit_i64s(b, I64S(1)), true);
    k->inputs = emit_concat(b, 1, INPUTS(x, length));
}

static void set_vectors(onnx_node *n, kernel *k, int64_t count) {
    builder *b = n->b;
    k->inputs = ml_rows(b, n->in[0]);
    k->vectors =
        table_as(b, as_matrix(b, ML_REQUIRED_LIST(n, "support_vectors"), count), SPRAT_F64);
    dim width = fact_dim(&k->inputs->fact, 1), wanted = fact_dim(&k->vectors->fact, 1);
    if (dim_differ(width, wanted)) {
        builder_fail(b, SPRAT_ERROR_SHAPE, "it takes %s features, not %s", dim_label(wanted).text,
                     dim_label(width).text);
    } else if (k->kind == KERNEL_RBF) {
        expand_distances(b, k);
    } else if (k->kind != KERNEL_LINEAR) {
        k->vectors = table_times(b, k->vectors, k->gamma);
        value *constant = emit_scalar(b, SPRAT_F64, k->constant);
        k->offsets = emit_table(b, emit_expand(b, constant, emit_i64s(b, I64S(count))));
    }
}

static value *table_slice(builder *b, value *table, int axis, int64_t begin, int64_t end) {
    return emit_table(b, emit_slice(b, table, axis, begin, end));
}

/* The kernel of support vectors [begin, end), summed with each row of the coefficients. */
static value *weigh(builder *b, const kernel *k, value *coefficients, int64_t begin, int64_t end) {
    value *vectors = table_slice(b, k->vectors, 0, begin, end);
    value *weights = table_slice(b, coefficients, 1, begin, end);
    if (k->kind == KERNEL_LINEAR) {
        value *plane = emit_matmul(b, table_as(b, weights, SPRAT_F64), vectors);
        return dot_rows(b, k->inputs, emit_table(b, plane));
    }
    value *y = dot_rows(b, k->inputs, vectors);
    y = add_table(b, y, table_slice(b, k->offsets, 0, begin, end));
    y = k->kind == KERNEL_POLY ? emit_binary_scalar(b, BINARY_POW, y, k->degree)
                               : emit_unary(b, k->kind == KERNEL_RBF ? UNARY_EXP : UNARY_TANH, y);
    return dot_rows(b, y, weights);
}

/* ---- Support vector machines ---- */

static void import_svm_regressor(onnx_node *n) {
    builder *b = n->b;
    kernel k = read_kernel(n);
    value *coefficients = ML_REQUIRED_LIST(n, "coefficients"), *rho = ML_LIST(n, "rho"), *y = NULL;
    int64_t count = onnx_int(n, "n_supports", 0);
    if (count == 0) {
        onnx_accept(n, "support_vectors");
        y = linear_scores(n, coefficients, 1, rho);
    } else if (count != ml_count(coefficients) || ml_count(rho) > 1) {
        y = builder_fail(b, SPRAT_ERROR_MODEL,
                         "it needs a coefficient for each vector, and one rho");
    } else {
        set_vectors(n, &k, count);
        y = add_table(b, weigh(b, &k, as_matrix(b, coefficients, 1), 0, count), rho);
    }
    if (onnx_flag(n, "one_class", false)) {
        y = emit_where(b, emit_binary_scalar(b, BINARY_GREATER, y, 0), emit_f32(b, 1),
                       emit_f32(b, -1));
    }
    n->out[0] = emit_cast(b, ml_transform(b, y, ml_post_transform(n)), SPRAT_F32);
}

/* The vectors of each class have a coefficient against each other class. A decision adds what the
 * vectors of its two classes say against one another. */
static value *sum_decisions(onnx_node *n, const kernel *k, value *coefficients,
                            const int64_t *sizes, int64_t classes) {
    builder *b = n->b;
    int64_t pairs = classes * (classes - 1) / 2;
    value **parts = (value **)onnx_allocate(n, (size_t)classes, sizeof(value *));
    int64_t *firsts = onnx_allocate(n, (size_t)pairs, 2 * sizeof *firsts);
    if (!parts || !firsts) {
        return k->inputs;
    }
    int64_t *seconds = firsts + pairs;
    for (int64_t i = 0, begin = 0, pair = 0; i < classes; begin += sizes[i++]) {
        parts[i] = weigh(b, k, coefficients, begin, begin + sizes[i]);
        for (int64_t j = i + 1; j < classes; j++, pair++) {
            firsts[pair] = i * (classes - 1) + j - 1;
            seconds[pair] = j * (classes - 1) + i;
        }
    }
    value *all = emit_concat(b, 1, parts, (int)classes);
    return emit_binary(b, BINARY_ADD, emit_gather(b, all, emit_i64s(b, firsts, (int)pairs), 1),
                       emit_gather(b, all, emit_i64s(b, seconds, (int)pairs), 1));
}

static value *decide_pairs(onnx_node *n, kernel *k, const int64_t *sizes, int64_t classes) {
    builder *b = n->b;
    value *coefficients = ML_REQUIRED_LIST(n, "coefficients"), *rho = ML_REQUIRED_LIST(n, "rho");
    int64_t count = 0;
    for (int64_t i = 0; i < classes; i++) {
        count += sizes[i] >= 0 && sizes[i] <= INT32_MAX ? sizes[i] : (int64_t)INT32_MAX + 1;
    }
    if (classes < 2 || ml_count(rho) != classes * (classes - 1) / 2 || count > INT32_MAX ||
        ml_count(coefficients) != count * (classes - 1)) {
        return builder_fail(b, SPRAT_ERROR_MODEL,
                            "'rho' or 'coefficients' does not fit 'vectors_per_class'");
    }
    set_vectors(n, k, count);
    coefficients = as_matrix(b, coefficients, classes - 1);
    value *sums = classes == 2 ? weigh(b, k, coefficients, 0, count)
                               : sum_decisions(n, k, coefficients, sizes, classes);
    return emit_cast(b, add_table(b, sums, rho), SPRAT_F32);
}

static void import_svm_classifier(onnx_node *n) {
    builder *b = n->b;
    kernel k = read_kernel(n);
    value *classes = ML_REQUIRED_LIST(n, "classlabels_ints", "classlabels_strings");
    value *slopes = ML_LIST(n, "prob_a"), *shifts = ML_LIST(n, "prob_b");
    const int64_t *sizes = NULL;
    int64_t count = (int64_t)onnx_ints(n, "vectors_per_class", &sizes);
    if (count == 0 && !slopes && !ML_LIST(n, "support_vectors")) {
        value *coefficients = ML_REQUIRED_LIST(n, "coefficients");
        ml_classify(n, linear_scores(n, coefficients, ml_count(classes), ML_LIST(n, "rho")),
                    classes, false);
        return;
    }
    if (count != ml_count(classes) || ml_count(slopes) != ml_count(shifts)) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "it needs vectors for each class, and a 'prob_b' for each 'prob_a'");
        return;
    }
    value *scores = decide_pairs(n, &k, sizes, count);
    value *wins =
        emit(b, &op_one_vs_one, &(one_vs_one_attrs){.classes = (int)count}, INPUTS(scores));
    n->out[0] = ml_best_class(b, wins, classes);
    if (slopes) {
        value *odds =
            emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, scores, slopes), shifts);
        value *chances = emit_unary(b, UNARY_SIGMOID, emit_unary(b, UNARY_NEGATE, odds));
        scores = emit(b, &op_one_vs_one, &(one_vs_one_attrs){(int)count, true}, INPUTS(chances));
    } else if (count == 2) {
        scores = ml_both_classes(b, scores, false);
    }
    n->out[1] = ml_transform(b, scores, ml_post_transform(n));
}

const onnx_op_table onnx_ml_linear_ops = {
    "ai.onnx.ml",
    (const onnx_op[]){
        {"LinearClassifier", .since = 1, .inputs = {1, 1}, .import = import_linear_classifier},
        {"LinearRegressor", .since = 1, .inputs = {1, 1}, .import = import_linear_regressor},
        {"SVMClassifier", .since = 1, .inputs = {1, 1}, .import = import_svm_classifier},
        {"SVMRegressor", .since = 1, .inputs = {1, 1}, .import = import_svm_regressor},
        {0},
    },
};
