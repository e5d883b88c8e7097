#include "formats/onnx/ops/ml.h"

#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/ml/lookup.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"

int64_t ml_count(const value *constant) {
    return constant && fact_is_fixed(&constant->fact) ? fact_count(&constant->fact).value : 0;
}

value *ml_list(onnx_node *n, const char *const *names) {
    value *list = NULL;
    const char *chosen = NULL;
    for (; *names; names++) {
        value *given = onnx_constant(n, *names);
        if (ml_count(given) == 0) {
            continue;
        }
        if (list) {
            return builder_fail(n->b, SPRAT_ERROR_MODEL, "it has both '%s' and '%s'", chosen,
                                *names);
        }
        list = given->fact.rank == 1 ? given : emit_reshape_to(n->b, given, I64S(-1));
        chosen = *names;
    }
    return list;
}

value *ml_required_list(onnx_node *n, const char *const *names) {
    value *list = ml_list(n, names);
    return list ? list
                : builder_fail(n->b, SPRAT_ERROR_MODEL, "attribute '%s'%s is missing or empty",
                               names[0], names[1] ? ", or its like," : "");
}

value *ml_numbers(builder *b, value *x) {
    if (x->fact.type == SPRAT_STRING) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "it takes numbers, not strings");
    }
    return x->fact.type == SPRAT_F64 ? x : emit_cast(b, x, SPRAT_F32);
}

value *ml_rows(builder *b, value *x) {
    x = ml_numbers(b, x);
    if (x->fact.rank == 2) {
        return x;
    }
    value *width = emit_reshape_to(b, emit_size_of_axis(b, x, -1), I64S(1));
    return emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(-1)), width)));
}

post_transform ml_post_transform(onnx_node *n) {
    static const char *const names[] = {"NONE",         "SOFTMAX", "LOGISTIC",
                                        "SOFTMAX_ZERO", "PROBIT",  NULL};
    return (post_transform)onnx_choice(n, "post_transform", names, POST_NONE);
}

/* A softmax over the scores that are not zero. The others stay zero. */
static value *softmax_of_nonzero(builder *b, value *x) {
    dtype type = x->fact.type;
    value *zero = emit_binary_scalar(b, BINARY_LESS_EQUAL, emit_unary(b, UNARY_ABS, x), 1e-7);
    value *kept = emit_where(b, zero, emit_scalar(b, type, -INFINITY), x);
    return emit_where(b, zero, emit_scalar(b, type, 0), emit_softmax(b, kept, -1));
}

/* sqrt(2) * erfinv(2p - 1), in Winitzki's approximation, with which ONNX's reference defines it. */
static value *probit(builder *b, value *p) {
    const double a = 0.147;
    value *twice = emit_binary_scalar(b, BINARY_MUL, emit_cast(b, p, SPRAT_F64), 2);
    value *x = emit_binary_scalar(b, BINARY_SUB, twice, 1);
    value *square = emit_binary(b, BINARY_MUL, x, x);
    value *log = emit_unary(b, UNARY_LOG1P, emit_unary(b, UNARY_NEGATE, square));
    value *v = emit_binary_scalar(b, BINARY_ADD, emit_binary_scalar(b, BINARY_MUL, log, 0.5),
                                  2 / (M_PI * a));
    value *inner = emit_binary(b, BINARY_SUB, emit_binary(b, BINARY_MUL, v, v),
                               emit_binary_scalar(b, BINARY_DIV, log, a));
    value *outer = emit_binary(b, BINARY_SUB, emit_unary(b, UNARY_SQRT, inner), v);
    value *size = emit_unary(b, UNARY_SQRT, emit_binary_scalar(b, BINARY_MUL, outer, 2));
    return emit_cast(b, emit_binary(b, BINARY_MUL, emit_unary(b, UNARY_SIGN, x), size),
                     p->fact.type);
}

value *ml_transform(builder *b, value *scores, post_transform how) {
    switch (how) {
    case POST_SOFTMAX:
        return emit_softmax(b, scores, -1);
    case POST_LOGISTIC:
        return emit_unary(b, UNARY_SIGMOID, scores);
    case POST_SOFTMAX_ZERO:
        return softmax_of_nonzero(b, scores);
    case POST_PROBIT:
        return probit(b, scores);
    default:
        return scores;
    }
}

static value *class_at(builder *b, value *index, value *classes) {
    return emit_direct_lookup(b, index, classes, emit_slice(b, classes, 0, 0, 1));
}

value *ml_best_class(builder *b, value *scores, value *classes) {
    return class_at(b, emit(b, &op_arg_extreme, &(arg_extreme_attrs){.axis = -1}, INPUTS(scores)),
                    classes);
}

value *ml_both_classes(builder *b, value *score, bool probability) {
    value *first = probability
                       ? emit_binary(b, BINARY_SUB, emit_scalar(b, score->fact.type, 1), score)
                       : emit_unary(b, UNARY_NEGATE, score);
    return emit_concat(b, -1, INPUTS(first, score));
}

void ml_classify(onnx_node *n, value *scores, value *classes, bool probability) {
    builder *b = n->b;
    dim width = fact_dim(&scores->fact, -1);
    if (ml_count(classes) == 2 && dim_is(width, 1)) {
        value *second = emit_binary_scalar(b, BINARY_GREATER, emit_squeeze(b, scores, -1),
                                           probability ? 0.5 : 0);
        n->out[0] = class_at(b, emit_cast(b, second, SPRAT_I32), classes);
        scores = ml_both_classes(b, scores, probability);
    } else if (dim_is(width, ml_count(classes))) {
        n->out[0] = ml_best_class(b, scores, classes);
    } else {
        builder_fail(b, SPRAT_ERROR_MODEL, "it has %s scores for %s classes", dim_label(width).text,
                     dim_label(dim_of(ml_count(classes))).text);
    }
    n->out[1] = emit_cast(b, ml_transform(b, scores, ml_post_transform(n)), SPRAT_F32);
}
