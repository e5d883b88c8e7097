/* An `if` whose condition is known becomes the branch that it takes. */
#include "ops/control/control.h"
#include "passes/simplify/rules.h"

static void inline_taken_branch(builder *b, node *n) {
    dim condition = dim_is(fact_count(node_input_fact(n, 0)), 1)
                        ? fact_item(node_input_fact(n, 0), 0)
                        : dim_unknown();
    if (!dim_is_fixed(condition)) {
        return;
    }
    const graph *body = n->bodies[condition.value ? 0 : 1];
    value **results = arena_new(&b->graph->arena, value *, n->output_count);
    if (!results) {
        builder_check(b, fail_memory());
        return;
    }
    emit_graph(b, body, n->inputs + 1, NULL, (size_t)n->output_count, results);
    for (int i = 0; i < n->output_count; i++) {
        builder_replace(b, n->outputs[i], results[i]);
    }
}

const rewrite branch_rewrites[] = {{&op_if, inline_taken_branch}, {0}};
