/* An expression that compiles itself for each combination of input types that it meets. */
#pragma once

#include "formats/expr/compile.h"
#include "model/model.h"

/* What the expressions of one profile share. Starts as {0}. */
typedef struct expression_set {
    library library;
    model_settings settings;
    LIST(struct evaluator *) evaluators;
} expression_set;

status expression_set_open(expression_set *set, int threads, bool plain);
void expression_set_free(expression_set *set);

typedef struct evaluator evaluator;

/* Parses all that is left to the scanner. The set owns the result, NULL after a failure. */
evaluator *evaluator_scan(expression_set *set, scanner *s);
status evaluator_parse(expression_set *set, const char *written, evaluator **result);

/* For what Vespa evaluates in Java, which groups some operators otherwise. `e` may be NULL. */
void evaluator_refuse_ambiguity(evaluator *e);

enum { NO_BATCH = -1 };

typedef struct evaluation {
    feature_source features; /* its batches have `count` tensors */
    int64_t count;           /* or NO_BATCH */
    const sprat_run_options *options;
    bool may_share; /* a result that no batch affects is left as one tensor */
} evaluation;

/* These two are safe from any thread. */
status evaluator_type(evaluator *e, feature_source features, tensor_type *type);
status evaluator_run(evaluator *e, const evaluation *request, sprat_value **result);
