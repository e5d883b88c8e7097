/* Rank profiles. They are read as written (reader.c), linked (profile.c) and run (rank.c). */
#pragma once

#include <stdatomic.h>

#include "rank/evaluator.h"
#include "rank/rank.h"

/* An expression that is parsed once every function is known. */
typedef struct expression_text {
    scanner text; /* its `source` is NULL if there is none */
    evaluator *evaluator;
} expression_text;

typedef struct named_expression {
    const char *name;
    expression_text expression;
} named_expression;

typedef struct function_text {
    definition definition;
    scanner body;
} function_text;

/* A query's input, a field or a constant, under its name as a feature. */
typedef struct declaration {
    const char *name;
    tensor_type type;
    bool string, boolean;
    const char *file;   /* of a constant, until it is read */
    sprat_value *value; /* the constant, or the default */
} declaration;

/* A default from the rank-properties. */
typedef struct query_default {
    const char *input, *text;
    bool yields; /* it is spelled $name, so any other default comes first */
    place place;
} query_default;

enum { FIRST_PHASE, SECOND_PHASE, GLOBAL_PHASE, PHASE_COUNT };
enum { FEATURE_LISTS = 2 }; /* match and summary features */

extern const char *const phase_names[PHASE_COUNT];

typedef struct phase {
    expression_text expression;
    int64_t rerank_count, keep_count;
    bool drops;
    double drop_limit;
} phase;

typedef struct output_alias {
    const char *output, *alias;
} output_alias;

typedef struct ranking_model {
    const char *name, *file;
    named_expression *sources;
    output_alias *aliases;
    int source_count, alias_count;

    /* Once a feature mentions it. */
    sprat_model *model;
    port_list input_ports, output_ports;
    evaluator **inputs;
    bool *wanted; /* by output */
    _Atomic(struct shortcuts *) shortcuts;
} ranking_model;

typedef enum derivation_kind { DERIVED_OUTPUT, DERIVED_LINEAR, DERIVED_RANKS } derivation_kind;

/* A feature that is computed outside the graph: a model's output, or a normaliser. */
typedef struct derivation {
    derivation_kind kind;
    size_t model, output;
    evaluator **operands;
    int operand_count;
    double offset; /* k, in 1 / (k + rank) */
} derivation;

/* In the lists, a later entry overrides an earlier one of its name. */
struct sprat_profile {
    expression_set expressions;
    sprat_precision precision; /* of its models */
    bool from_file;
    /* Of its file, and of the application that holds that. NULL if it may read no file. */
    const char *folder, *root;
    const char *schema_path; /* of the schema that its folder is named after, or NULL */
    LIST(function_text *) functions;
    LIST(declaration *) declarations;
    LIST(ranking_model *) models;
    LIST(query_default) defaults;
    LIST(named_expression) features[FEATURE_LISTS];
    phase phases[PHASE_COUNT];

    map declared, derived, listed; /* by name: declarations, derivations, and what `inputs` has */
    LIST(sprat_feature) inputs;
};

/* ---- reader.c ---- */

/* Fills the lists and the phases from a schema or from profiles: a file, or without `path` text. */
status read_profile(sprat_profile *p, const char *written, const char *path, const char *name);

/* Adds definitions to the set's library. */
status define_functions(expression_set *set, const char *written);
status link_functions(library *l, function_text *const *functions, size_t count);

/* ---- profile.c ---- */

/* What follows "name(" in a feature, or NULL if it is another. */
const char *feature_arguments(const char *feature, const char *name);

/* Where a file lies that the profile names from one of its folders. Fails if it has none. A NULL
 * `file` is a lack of memory. */
status profile_path(sprat_profile *p, const char *folder, const char *file, const char **path);
status link_expression(sprat_profile *p, expression_text *written);

/* ---- rank.c ---- */

/* The phase whose score a feature is, such as firstPhase; else -1. */
int score_phase(const char *feature);

/* ---- expression.c ---- */

/* Fails, and suggests one of the names that lie `stride` bytes apart. */
status refuse_unknown(const char *what, const char *name, const char *const *first, size_t count,
                      size_t stride);

/* Checks the type, if one is declared, and that batches have one count, which it stores. */
status accept_value(const sprat_named_value *given, const tensor_type *declared, int64_t *count);

/* ---- models.c ---- */

/* Loads the model if it is the first mention, and finds the output of that alias, or the first. */
status link_model(sprat_profile *p, ranking_model *m, const char *alias, size_t *output);

void ranking_model_free(ranking_model *m);

/* Runs it on values, one for each input, and stores one for each wanted output. They are batches of
 * `count` if any input is. The caller frees them, on failure too. */
status run_ranking_model(ranking_model *m, sprat_value *const *inputs, int64_t count,
                         const sprat_run_options *options, sprat_value **outputs);
