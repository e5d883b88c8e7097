/* The types of tensors with named dimensions. */
#pragma once

#include "formats/expr/scanner.h"
#include "tensor/tensor.h"

enum { MAX_DIMENSIONS = 10, MAX_CELLS = 1 << 27 };

/* A scalar has no dimensions, and cells of SPRAT_F64. The names are borrowed. A type's dimensions
 * are sorted by name, but the struct also serves as a list of them in any order. */
typedef struct tensor_type {
    dtype cell;
    int count;
    sprat_dimension dimensions[MAX_DIMENSIONS];
} tensor_type;

/* Bit i stands for a type's dimension i. */
typedef uint32_t dimension_set;

#define SCALAR_TYPE ((tensor_type){.cell = SPRAT_F64})

static inline bool is_mapped(sprat_dimension d) {
    return d.size == 0;
}

static inline dimension_set type_all(const tensor_type *t) {
    return (1U << t->count) - 1;
}

dimension_set type_mapped(const tensor_type *t);

static inline dimension_set type_indexed(const tensor_type *t) {
    return type_all(t) & ~type_mapped(t);
}

static inline int type_mapped_count(const tensor_type *t) {
    return __builtin_popcount(type_mapped(t));
}

/* The product of the indexed sizes. */
int64_t type_subspace(const tensor_type *t);

/* Stores `rows` and the indexed sizes, and returns their number. */
int type_shape(const tensor_type *t, int64_t rows, int64_t shape[MAX_RANK]);

/* The index of a dimension, or -1. */
int type_find(const tensor_type *t, const char *name);

/* The dimensions of `t` that `other` has too. */
dimension_set type_shared(const tensor_type *t, const tensor_type *other);

tensor_type type_select(const tensor_type *t, dimension_set kept);

/* Adds a dimension at the end. It must be new, and within the limits. */
status type_append(tensor_type *t, sprat_dimension d);
tensor_type type_sorted(const tensor_type *t);

/* The dimensions of both, which must agree where they meet, and the cells that hold those of both.
 */
status type_unite(const tensor_type *a, const tensor_type *b, tensor_type *result);

bool type_same_dimensions(const tensor_type *a, const tensor_type *b);
bool type_equal(const tensor_type *a, const tensor_type *b);

/* The cells of a computed result. */
static inline dtype decayed(dtype cell) {
    return cell == SPRAT_F64 ? SPRAT_F64 : SPRAT_F32;
}

/* In the order of their codes in the binary form. */
extern const dtype cell_types[4];

dtype scan_cell_type(scanner *s);

/* Appends dimensions, up to a closing parenthesis. */
void scan_dimensions(scanner *s, tensor_type *t);

/* Keeps the dimensions in their written order. */
tensor_type scan_type(scanner *s);

/* Reads a whole string, and sorts. */
status type_parse(const char *written, arena *memory, tensor_type *result);

label type_label(const tensor_type *t);

/* NULL if memory runs out. */
const char *type_name(const tensor_type *t, arena *memory);
