/* A check whose condition is known to hold does nothing. */
#include "ops/shape/check.h"

#include "passes/simplify/rules.h"

static void drop_proven_check(builder *b, node *n) {
    if (fact_is_all_true(node_input_fact(n, 1))) {
        builder_replace(b, n->outputs[0], n->inputs[0]);
    }
}

const rewrite check_rewrites[] = {{&op_check, drop_proven_check}, {0}};
