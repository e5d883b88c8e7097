/* Matching elementwise nodes and their constant operands. */
#pragma once

#include "ops/math/elementwise.h"

/* The node that computes `v`, which may be NULL, if it is of that kind. */
static inline node *from_unary(const value *v, unary_kind kind) {
    node *n = value_from(v, &op_unary);
    return n && ((const unary_function *)n->attrs)->kind == kind ? n : NULL;
}

static inline node *from_binary(const value *v, binary_kind kind) {
    node *n = value_from(v, &op_binary);
    return n && ((const binary_attrs *)n->attrs)->kind == kind ? n : NULL;
}

/* Whether broadcasting `small` against `large` provably leaves the shape of `large`. */
static inline bool broadcasts_into(const fact *small, const fact *large) {
    bool fits = small->rank == 0 || (small->rank > 0 && small->rank <= large->rank);
    for (int back = 1; fits && back <= small->rank; back++) {
        dim size = fact_dim(small, -back);
        fits = dim_is(size, 1) || dim_equal(size, fact_dim(large, -back));
    }
    return fits;
}

/* Reads a constant with one element that adds no axis to `beside`. */
static inline bool scalar_beside(const value *v, const value *beside, double *number) {
    return fact_scalar(&v->fact, number) && broadcasts_into(&v->fact, &beside->fact);
}
