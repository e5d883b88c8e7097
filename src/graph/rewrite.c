#include "graph/rewrite.h"

#include "base/watch.h"
#include "graph/links.h"

/* Rewrites only make a graph faster, so bounding the work on a strange one loses nothing else. */
enum { MAX_SWEEPS = 12, PATCHES_PER_VALUE = 8, PATCHES_AT_LEAST = 1024 };

typedef struct rewriter {
    graph *graph;
    const rewrite *const *lists;
    int64_t patches_left;
} rewriter;

/* A rewrite may give up after it has emitted nodes, which would then count as readers. */
static void remove_leftovers(graph *g, node *n, const node *previous) {
    for (node *fresh = n->previous; fresh && fresh != previous; fresh = fresh->previous) {
        graph_remove_unused(g, fresh);
        if (previous && previous->removed) {
            return;
        }
    }
}

static status patch_node(const rewriter *r, node *n, bool *patched) {
    const node *previous = n->previous;
    for (const rewrite *const *list = r->lists; *list; list++) {
        for (const rewrite *rule = *list; rule->apply; rule++) {
            if (rule->op && rule->op != n->op) {
                continue;
            }
            builder b = {.graph = r->graph, .before = n, .name = n->name};
            rule->apply(&b, n);
            if (b.status != SPRAT_OK || b.replacements > 0) {
                *patched = true;
                return b.status;
            }
            remove_leftovers(r->graph, n, previous);
        }
    }
    return SPRAT_OK;
}

static status sweep(rewriter *r) {
    for (node *n = r->graph->first; n;) {
        TRY(watch_spend(NODE_WORK));
        if (n->stale) {
            TRY(node_refresh(r->graph, n));
        }
        const node *previous = n->previous;
        bool patched = false;
        if (r->patches_left > 0) {
            TRY(patch_node(r, n, &patched));
        }
        r->patches_left -= patched;
        /* After a patch, its new nodes get their turn. */
        n = patched ? graph_node_after(r->graph, previous) : n->next;
    }
    graph_prune(r->graph);
    return SPRAT_OK;
}

/* Every node is linked both ways, and reads only values whose producers are still in the graph. */
static inline bool is_well_linked(const graph *g) {
    for (const node *n = g->first, *previous = NULL; n; previous = n, n = n->next) {
        bool linked = !n->removed && n->previous == previous && (n->next || g->last == n);
        for (int i = 0; linked && i < n->input_count; i++) {
            const value *v = n->inputs[i];
            linked =
                !v || (v->uses && n->uses[i].node == n && !(v->producer && v->producer->removed));
        }
        if (!linked) {
            return false;
        }
    }
    return true;
}

status graph_rewrite(graph *g, const rewrite *const *lists) {
    rewriter r = {.graph = g,
                  .lists = lists,
                  .patches_left = (int64_t)g->value_count * PATCHES_PER_VALUE + PATCHES_AT_LEAST};
    graph_prune(g);
    int64_t before = 0;
    for (int i = 0; i < MAX_SWEEPS && before != r.patches_left; i++) {
        before = r.patches_left;
        TRY(sweep(&r));
        ASSERT(is_well_linked(g));
    }
    for (node *n = g->first; n; n = n->next) {
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            TRY(graph_rewrite(n->bodies[i], lists));
        }
    }
    return SPRAT_OK;
}
