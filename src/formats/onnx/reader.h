/* What the parts of the ONNX reader share. */
#pragma once

#include "formats/allowance.h"
#include "formats/onnx/body.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/schema.h"

typedef struct function {
    span message;
    map opsets;    /* from a domain to its version, an int */
    map defaults;  /* from an attribute's name to its message, a span */
    bool surveyed; /* for unsupported operators */
} function;

typedef struct reader {
    const onnx_source *source;
    arena arena;         /* lasts until the model has been read */
    map opsets;          /* the model's, as in a function */
    map functions;       /* by operator key */
    map operators;       /* what each operator key means, once it has been looked up */
    map tensors;         /* by the address of their message, so that each is read once */
    input_file external; /* the latest file of external data: there may be one for each tensor */
    map counted;         /* all such files, by identity: each adds to the allowance once */
    text key;            /* the latest operator key */
    allowance allowance;
    int depth; /* of subgraphs and function calls */
} reader;

/* Counts memory that the file asks for against a limit that grows with the file's size. */
static inline status reader_spend(reader *r, size_t bytes) {
    return allowance_spend(&r->allowance, bytes);
}

/* A copy that ends with a zero. */
static inline char *span_copy(arena *a, span s) {
    return arena_text(a, s.data ? (const char *)s.data : "", s.size);
}

/* A map with spans for keys, of which an absent one is the empty one. */
static inline void *span_get(const map *m, span key) {
    return map_get(m, key.data ? (const void *)key.data : "", key.size);
}

static inline status span_put(map *m, span key, void *item) {
    return map_put(m, key.data ? (const void *)key.data : "", key.size, item);
}

/* ---- tensors.c, external.c, fingerprint.c, types.c ---- */

/* The reader keeps the reference. */
status read_tensor(reader *r, span message, bool sparse, tensor **result);
void forget_tensors(reader *r);

/* For when the graph has been read, as its tensors' digests are then known. */
status digest_model(reader *r, span model, uint64_t *digest);
status digest_raw_data(reader *r, span tensor_message, uint64_t *digest);

/* Finds the `size` bytes of a tensor whose data lies in another file, which stays open until the
 * next call. */
status find_external(reader *r, span tensor_message, size_t size, const input_file **file,
                     file_range *range);
void forget_files(reader *r);

status read_element_type(int64_t number, dtype *type);

/* Each size that is not fixed is a fresh symbol of `dims`. With no type given, it is SPRAT_NONE. */
status read_type(reader *r, span message, dim_pool *dims, fact *f);

/* ---- registry.c, operators.c ---- */

/* Ends with NULL. */
extern const onnx_op_table *const onnx_op_tables[];

/* What a node calls: one of these, or none if it is unsupported. */
typedef struct meaning {
    const sprat_custom_op *custom;
    function *function;
    const onnx_op *row;
    const char *name;
    int opset;
    bool reported;
} meaning;

status read_opsets(reader *r, span message, int field_number, map *opsets);
status read_functions(reader *r, span model);
void forget_functions(reader *r);

/* `within` is the function that holds the node, or NULL. */
status find_meaning(reader *r, const function *within, span node_message, meaning **result);

/* Fails with the list of every operator that the graph needs and sprat lacks. */
status survey_operators(reader *r, span graph_message);

/* ---- scope.c ---- */

/* The names of one graph, or of one call of a function. */
typedef struct scope {
    reader *r;
    level *level;
    const struct scope *outer;
    const struct onnx_node_source *call; /* of the function that holds these nodes, or NULL */
    bool public_names;                   /* they are the model's own */
    map values;
} scope;

status scope_define(scope *s, span name, value *v);
bool scope_has(const scope *s, span name);

/* Captures the value if it belongs to an outer graph. An empty name gives NULL. */
status scope_find(const scope *s, span name, value **result);

status scope_read_initializers(scope *s, span graph_message);

/* ---- body.c ---- */

/* Makes a value of the level `home` usable in `here`, which lies within it. */
status level_reach(level *here, const level *home, value *v, value **result);

/* ---- order.c, node.c, calls.c ---- */

/* Imports the nodes of a graph or a function, each after those that it needs. */
status import_nodes(scope *s, span message, int field_number);

status import_node(scope *s, span message);

typedef struct attribute {
    span name, message;
    int field;         /* the one that holds its value */
    const scope *home; /* where it was written: a graph's names are found from there */
    bool used;
} attribute;

typedef struct onnx_node_source {
    scope *scope;
    span message;
    const meaning *meaning;
    attribute *attributes; /* sorted by name */
    size_t attribute_count;
    bool *wanted; /* for each output */
} onnx_node_source;

void import_function_call(onnx_node *n);
void import_custom_call(onnx_node *n);

/* ---- attributes.c ---- */

/* Fills in `attributes`, which has room for all that the message holds. */
status read_attributes(onnx_node_source *source);
attribute *find_attribute(const onnx_node_source *source, span name);

/* Marks the attribute as used. NULL if it is absent or, which fails the builder, of another kind.
 */
attribute *use_attribute(onnx_node *n, const char *name, int field_number);

/* Any number, string, list or tensor attribute. The caller releases it. */
status attribute_tensor(reader *r, const attribute *a, tensor **result);
