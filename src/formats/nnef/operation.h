/* The built-in operations. One row says how an operation is declared, read and written. */
#pragma once

#include <string.h>

#include "formats/nnef/reader.h"
#include "formats/nnef/writer.h"
#include "ops/shape/pad.h"

typedef struct operation operation;

/* One call of a built-in operation. Failures stay in its builder. */
typedef struct call {
    reader *r;
    level *level;
    builder *b;
    const operation *row;
    const fragment *signature;
    const datum *arguments; /* one for each parameter */
    const char *type;       /* between < and >, or NULL */
} call;

struct operation {
    /* See parse_builtin(). As in tract, a default of `false` stands for an argument left out. */
    const char *definition;
    /* Without it, the definition's body is run. With both, the body is for other engines: the
     * writer copies it into the file. */
    datum (*load)(call *c);
    int kind; /* for functions that serve several rows */
    unsigned flags;
    /* Writes a node of `op`, or declines. It only meets known ranks, tract's types and no size 0.
     */
    const op *op;
    bool (*save)(writer *w, const node *n, const operation *row);
};

enum {
    WIDENS = 1 << 0,        /* halves compute in f32 */
    DECLARES = 1 << 1,      /* its arguments may name new symbols */
    ON_LOGICALS = 1 << 2,   /* it is written for bool, and for nothing else */
    OPERANDS_ONLY = 1 << 3, /* tract has it as an elementwise function with no attributes */
};

/* Each table ends with {0}, and the list with NULL. */
extern const operation *const operation_tables[];
extern const operation attribute_operations[], tensor_operations[], elementwise_operations[],
    shape_operations[], indexing_operations[], reduce_operations[], product_operations[],
    window_operations[], sampling_operations[], scan_operations[], pulse_operations[],
    transformer_operations[], onnx_operations[], region_operations[], carried_operations[],
    extra_operations[];

/* The name that a row's definition starts with, for "%.*s". */
#define OPERATION_NAME(row) (int)strcspn((row)->definition, "("), (row)->definition

/* ---- call.c: arguments by the names of their parameters ---- */

const datum *argument(const call *c, const char *name);
bool has_argument(const call *c, const char *name);

/* Fails the call with "'name' must be <wanted>". */
void refuse_argument(call *c, const char *name, const char *wanted);

value *tensor_argument(call *c, const char *name);
value *optional_argument(call *c, const char *name); /* NULL if it is left out */
value *typed_argument(call *c, const char *name, dtype type);
value *codes_argument(call *c, const char *name); /* of a quantised tensor, its integers */
value *sizes_argument(call *c, const char *name); /* a flat int64 vector */

int64_t integer_argument(call *c, const char *name);
int axis_argument(call *c, const char *name);
double scalar_argument(call *c, const char *name);
const char *string_argument(call *c, const char *name);
const datum *list_argument(call *c, const char *name); /* never NULL */
dtype type_argument(call *c, const char *name);        /* by tract's name */

/* What the type between < and > stands for. It is scalar unless it is given. */
dtype generic_type(const call *c);

/* The index of a string among `choices`, which end with NULL. */
int choice_argument(call *c, const char *name, const char *const *choices);

/* For 'ignore' it gives PAD_CONSTANT. */
pad_mode border_argument(call *c);

typedef struct integers {
    int count;
    int64_t at[2 * MAX_RANK];
} integers;

/* Nested arrays and tuples are flattened. */
integers integers_argument(call *c, const char *name);

/* The fragment of the file that a string names. NULL fails the call. */
const fragment *body_named(call *c, const datum *name);

/* The rank of a value, which must be known. */
int rank_of(call *c, const value *v);

/* Zeroed memory that lasts until the model has been read. If it gives NULL, the call has failed. */
void *call_allocate(call *c, size_t count, size_t size);
#define call_new(c, type, count) ((type *)call_allocate((c), (size_t)(count), sizeof(type)))

datum give(const call *c, value *v);
datum give_list(call *c, value *const *values, int count);
datum give_several(call *c, value *const *values, int count); /* a list, unless there is one */

/* Records the status of a function that sets `*d`, and gives that. */
datum give_checked(call *c, status code, const datum *d);

/* ---- ops/tensors.c ---- */

/* Reads the shape of an input, which may hold formulas of symbols. */
status read_declared_shape(const datum *shape, fact *f);

/* What such an input is in the graph, and the binding of its symbols once it is added. */
fact fact_for_input(reader *r, const fact *declared);
status bind_symbols(reader *r, const fact *declared, datum input);

/* ---- ops/carried.c ---- */

/* What the variable that is being declared holds at the start of a run. */
value *carry_if_updated(call *c, value *stored);

/* ---- ops/elementwise.c ---- */

/* Tensors of one type. A literal, and else a constant, takes that of the others if it can. */
void common_operands(call *c, const datum *data, int count, value **operands);

/* Makes NumPy's broadcasting, which aligns the last axes, do NNEF's, which aligns the first. */
void align_operands(call *c, value **operands, int count);

/* `v` without the axes of size 1 that were put in front of it, down to `least_rank`. */
value *without_leading_axes(builder *b, value *v, int least_rank);

/* ---- ops/product.c ---- */

/* round(sums * factor) + zero, both f64, saturated to the type that tract's name or graph.quant
 * gives. */
datum requantise(call *c, value *sums, value *factor, value *zero, const char *type_name);

/* ---- generic.c: any core operator as sprat_<name> ---- */

#define GENERIC_PREFIX "sprat_"
#define COMPOSED_PREFIX                                                      \
    "sprat_composed_" /* of the fragments that are written for other engines \
                       */

/* A copy that tract's rewrites do not see through. */
#define OPAQUE_COPY \
    COMPOSED_PREFIX "copy(x: tensor<scalar>) -> (y: tensor<scalar>)\n{\n    y = max(x, x);\n}"

datum load_generic(call *c, const op *o, const expression *e);
void save_generic(writer *w, const node *n);

/* ---- ops/pulse.c ---- */

/* A value that a stream carries from one step to the next, and that starts as `initial`. */
value *pulse_state_open(call *c, value *initial, size_t *slot);
void pulse_state_close(call *c, size_t slot, value *next);

/* For each of the `frames` frames of a step, whether the stream is past its first `skip`. */
value *pulse_is_past(call *c, value *frames, int64_t skip);

/* ---- signal_ends.c ---- */

/* The first is for the result of an op_border. */
void note_signal_end(call *c, value *v, value *frames);
void note_same_end(call *c, value *v, value *like);
