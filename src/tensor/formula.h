/* The inside of symbolic dimensions: sums of products of atoms, stored once each in their pool, so
 * that equal formulas are one pointer. */
#pragma once

#include "tensor/dim.h"

enum {
    MAX_FACTORS = 6,
    MAX_TERMS = 16,
    MAX_WEIGHT = 96, /* atoms in a formula when written out, which bounds every walk over it */
};

typedef enum atom_kind { ATOM_SYMBOL, ATOM_DIV, ATOM_MIN, ATOM_MAX, ATOM_BROADCAST } atom_kind;

typedef struct bounds {
    double low, high;
} bounds;

typedef struct atom {
    atom_kind kind;
    int id, weight;
    const char *name;
    dim left, right;
    bounds bounds;
} atom;

typedef struct monomial {
    int64_t coefficient;
    const atom *factors[MAX_FACTORS]; /* by rising id, then NULL; a constant has none */
} monomial;

typedef struct formula {
    dim_pool *pool;
    int id, weight, count;
    bounds bounds;
    monomial terms[]; /* sorted, with the constant last */
} formula;

/* A formula in the making. */
typedef struct sum {
    dim_pool *pool;
    bool unknown;
    int count;
    monomial terms[MAX_TERMS];
} sum;

sum sum_of(dim d);
void sum_add(sum *s, monomial t);
dim sum_finish(const sum *s);

/* A coefficient of 0 stands for a product that is too large. */
monomial term_product(const monomial *a, const monomial *b);

bounds dim_bounds(dim d);

/* The atom that `d` is, with no coefficient and nothing added; else NULL. */
const atom *dim_atom(dim d);
dim dim_of_atom(dim_pool *pool, const atom *a);

/* One of the operands must be symbolic. */
dim dim_compound(atom_kind kind, dim left, dim right);
