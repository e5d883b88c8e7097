/* Writing a graph as text. A writer keeps its first failure, and none of its strings is NULL. */
#pragma once

#include "formats/nnef/package.h"
#include "graph/graph.h"

/* The extensions that a file declares. */
enum {
    USES_FRAGMENTS = 1 << 0,
    USES_TRACT_CORE = 1 << 1, /* also puts the file in tract's dialect */
    USES_TRACT_PULSE = 1 << 2,
    USES_TRACT_ONNX = 1 << 3,
    USES_TRACT_TRANSFORMERS = 1 << 4,
    USES_SPRAT = 1 << 5,
};

typedef struct tract_value {
    fact fact;
    bool is_size;     /* tract has its elements at load, as TDim */
    bool is_expanded; /* tract may turn its last step into a broadcast */
} tract_value;

typedef struct writer {
    arena arena;
    status status;
    unsigned extensions;
    text symbols, fragments;
    text *out;                /* the statements of the graph or body being written */
    const char **identifiers; /* of its values, by id */
    const node *node;

    tract_value *tract; /* the main graph's values, by id */
    dim_pool *dims;
    map opaque_sizes;

    map taken;  /* identifiers in lower case, since labels become the names of files */
    map labels; /* from the address of a tensor */
    map definitions, symbol_identifiers;
    int nameless_count;
    LIST(file_content) files;
    LIST(tensor *) items;                                /* of constant containers */
    text tensor_names, node_names, symbol_names, shapes; /* for graph.sprat */
} writer;

/* ---- literals.c ---- */

bool writer_check(writer *w, status result);
PRINTF_LIKE(2) const char *writer_format(writer *w, const char *format, ...);

/* Moves `t` into the writer's memory. */
const char *writer_keep(writer *w, text *t);

const char *integers_text(writer *w, const int64_t *items, int count);
const char *scalar_text(writer *w, float number);
const char *double_text(writer *w, double number);
const char *logical_text(bool logical);
const char *type_text(writer *w, dtype type);
void print_string(text *out, const char *string);

/* A new identifier that resembles the name; for NULL, one that starts with _. */
const char *new_identifier(writer *w, const char *name);

/* Lists in a table of graph.sprat that the identifier stands for the name, unless it is that. */
void note_name(text *table, const char *identifier, const char *name);

/* ---- constants.c ---- */

/* A literal for the constant, or the identifier of a statement that this writes. */
const char *write_constant(writer *w, const tensor *t, const char *name);

/* As a literal, if it is a few int64. Else NULL. */
const char *small_integers_text(writer *w, const tensor *t);

/* ---- statements.c ---- */

/* In these formats, $0 stands for input 0 of the node being written, and @0 for that input with
 * axes put in front until it has the rank of the output. */

/* Assigns the node's outputs. Returns true, for a `save` to return. */
PRINTF_LIKE(2) bool write_node(writer *w, const char *format, ...);

/* Assigns a step on the way, and returns its identifier. */
PRINTF_LIKE(2) const char *write_step(writer *w, const char *format, ...);

void write_assignment(writer *w, const char *target, const char *source);
const char *operand_text(writer *w, const value *v);

/* The same, as int64 where tract has it as TDim. */
const char *plain_operand_text(writer *w, const value *v);

/* An input of the node being written, in the type that tract needs there. */
const char *node_input_text(writer *w, int input);

/* Copies a fragment into the file, once. */
void define_fragment(writer *w, const char *definition);

/* Writes a subgraph as a fragment, and returns its name. */
const char *write_body(writer *w, const graph *body);
void write_nodes(writer *w, const graph *g);

/* ---- tract_facts.c ---- */

void tract_note_inputs(writer *w, const graph *g);

/* Whether tract can load a node of the main graph. Call it for each, in their order. */
bool tract_loads(writer *w, const node *n);

/* Whether tract's own `slice` gives what this slice node does. */
bool tract_slices(const node *n);

bool is_tract_size(const writer *w, const value *v);

/* Whether tract would merge that input's last step into the node, and get it wrong. */
bool tract_needs_barrier(const writer *w, const node *n, int input);

/* Whether that input may stay TDim. */
bool tract_wants_size(const writer *w, const node *n, int input);

/* ---- fingerprint.c ---- */

/* For graph.sprat, once all other files have their content. */
void print_saved_digests(const writer *w, fingerprint of_model, text *out);

/* ---- ops/shape.c ---- */

typedef struct slice_lists {
    int64_t axes[MAX_RANK], begins[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK];
    int count;
} slice_lists;

/* Ends that are computed are left out. */
bool read_slice_lists(const node *n, bool computed_ends, slice_lists *s);

/* ---- ops/tensors.c ---- */

void write_input(writer *w, const char *identifier, const fact *f);

/* ---- ops/pulse.c ---- */

/* Whether this input counts steps only for operators that, as tract has them, count for themselves.
 */
bool is_implied_input(const port *input);
