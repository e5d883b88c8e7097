/* From an expression's tree to a graph of core operators. */
#pragma once

#include "formats/expr/syntax.h"

/* Gives the value of a feature, of which the compiler reads only the type and whether it is a
 * batch. */
typedef struct feature_source {
    status (*find)(void *context, const char *name, const sprat_value **found);
    void *context;
} feature_source;

typedef struct compiled_input {
    const char *name;
    tensor_type type;
    bool batch;
    value *labels;     /* while the graph lasts */
    bool reads_labels; /* else any labels will do for the run */
} compiled_input;

/* The graph's inputs are these two, and then for each feature its cells and, if it has a mapped
 * dimension, its offsets and labels. The result's parts are its outputs, in the same order. */
enum {
    INPUT_DOCUMENTS, /* bytes [documents, 0] */
    INPUT_LABELS,    /* `labels`, in the codes of this run */
    FIRST_FEATURE_INPUT,
};

/* Starts as {0}, apart from the first three. */
typedef struct compiled {
    bool batched; /* it runs for a batch of documents */
    bool plain;
    bool refuses_ambiguity; /* in chains that Vespa's two evaluators group differently */
    graph *graph;
    tensor_type type;
    bool per_document; /* else the result is one tensor */
    int64_t widest;    /* roughly the most cells that it computes from one row of its inputs */
    LIST(compiled_input) inputs;
    LIST(int64_t) labels; /* that the expression spells */
    vocabulary words;
    arena memory;
} compiled;

/* The result borrows names from the library. Free it on failure too. */
status compile_expression(const library *l, const syntax *tree, feature_source features,
                          compiled *result);
void compiled_free(compiled *c);
