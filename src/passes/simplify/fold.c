/* Constant folding. */
#include "base/limits.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

enum {
    /* All folding together may compute SPRAT_LIMIT_FOLDING elements, and this multiple of the
     * model's own. What is left is computed by the run, so a small file cannot demand much at load.
     */
    ALLOWANCE_PER_ELEMENT = 8,
};

/* Elements that many values share count once. */
static status credit_constants(graph *g, map *seen) {
    for (size_t i = 0; i < g->constants.count; i++) {
        value *v = g->constants.items[i];
        tensor *const *owner = v->constant->base ? &v->constant->base : &v->constant;
        if (!map_get(seen, owner, sizeof(tensor *))) {
            TRY(map_put(seen, owner, sizeof(tensor *), v));
            g->root->foldable_elements += (*owner)->count * ALLOWANCE_PER_ELEMENT;
        }
    }
    for (const node *n = g->first; n; n = n->next) {
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            TRY(credit_constants(n->bodies[i], seen));
        }
    }
    return SPRAT_OK;
}

status allow_folding(graph *g) {
    map seen = {0};
    g->root->foldable_elements = limit_of(SPRAT_LIMIT_FOLDING);
    status credited = credit_constants(g, &seen);
    map_free(&seen);
    return credited;
}

static void fold_early(builder *b, node *n) {
    const tensor *first = n->input_count > 0 && n->inputs[0] ? n->inputs[0]->constant : NULL;
    bool permutes = n->op == &op_transpose || n->op == &op_move_axis;
    if (!(n->op->flags & OP_FOLD_LATE) && !(permutes && first && first->count > ALWAYS_FOLDED)) {
        fold_node(b, n);
    }
}

const rewrite fold_rewrites[] = {{NULL, fold_early}, {0}};
const rewrite fold_view_rewrites[] = {{&op_transpose, fold_node}, {0}};
