/* Turns a forest's nodes into the steps of a scan.
 *
 * A row's state names the node that it has reached. The tests of a tree come in an order with
 * parents first, and each moves the rows in its range to a new state. The others keep theirs, which
 * from then on stands for the other child. So a tree needs as many states as it has leaves. */
#include <stdlib.h>
#include <string.h>

#include "ops/ml/forest.h"

enum {
    MOST_CUTS = SCAN_STATES - 2, /* the last rank is NaN's */
    MOST_TESTS = 2 * SCAN_STATES,
    EVERY_RANK = SCAN_STATES - 1,
};

/* What is known of one test. It stands for the pair of nodes that it leads to. */
typedef struct test_notes {
    uint32_t parents;
    uint32_t listed_for; /* the last tree that it was listed for, plus one */
    int state;           /* in that tree; negative until it has one */
} test_notes;

typedef struct pending_range {
    uint32_t column, low, high;
    uint32_t step;
} pending_range;

typedef struct scan_builder {
    const forest *f;
    forest_scan *scan;
    test_notes *notes;
    LIST(pending_range) ranges;
    bool too_large;

    /* The current tree. Its tests are listed with children first. */
    const walk_node *tests[MOST_TESTS];
    int entered, listed, states;
    uint32_t payloads[SCAN_STATES];
} scan_builder;

static test_notes *notes_of(const scan_builder *s, const walk_node *n) {
    return &s->notes[(n->next - s->f->trees) / 2];
}

static uint32_t repeated(uint32_t byte) {
    return (byte & 0xFF) * 0x01010101U;
}

static void list_tests(scan_builder *s, const walk_node *n, uint32_t tree) {
    if (n->count == 0 || notes_of(s, n)->listed_for == tree + 1) {
        return;
    }
    if (++s->entered > MOST_TESTS) {
        s->too_large = true;
        return;
    }
    notes_of(s, n)->listed_for = tree + 1;
    notes_of(s, n)->state = -1;
    list_tests(s, &s->f->nodes[n->next], tree);
    list_tests(s, &s->f->nodes[n->next + 1], tree);
    s->tests[s->listed++] = n;
}

static void give_state(scan_builder *s, const walk_node *n, int state) {
    if (n->count == 0) {
        s->payloads[state % SCAN_STATES] = n->low;
    } else {
        notes_of(s, n)->state = state;
    }
}

static int own_state(scan_builder *s, const walk_node *n) {
    if (n->count != 0 && notes_of(s, n)->state >= 0) {
        return notes_of(s, n)->state;
    }
    give_state(s, n, s->states);
    return s->states++;
}

/* Until its range is set, the step takes every rank. */
static status add_step(scan_builder *s, int state, const walk_node *target) {
    scan_step move = {.state = repeated((uint32_t)state), .span = repeated(EVERY_RANK)};
    move.target = repeated((uint32_t)own_state(s, target));
    return list_push(&s->scan->steps, move);
}

static status add_test(scan_builder *s, const walk_node *n) {
    int state = notes_of(s, n)->state;
    const walk_node *other = &s->f->nodes[n->next];
    TRY(list_push(&s->ranges, (pending_range){.column = n->column,
                                              .low = n->low,
                                              .high = n->low + (n->count - 1),
                                              .step = (uint32_t)s->scan->steps.count}));
    TRY(add_step(s, state, other + 1));
    if (other->count != 0 && notes_of(s, other)->parents > 1) {
        return add_step(s, state, other);
    }
    give_state(s, other, state);
    return SPRAT_OK;
}

static status add_tree(scan_builder *s, uint32_t tree) {
    forest_scan *scan = s->scan;
    scan_tree added = {.first_step = scan->steps.count, .first_payload = scan->payloads.count};
    s->entered = s->listed = s->states = 0;
    list_tests(s, &s->f->nodes[tree], tree);
    own_state(s, &s->f->nodes[tree]);
    for (int i = s->listed - 1; i >= 0 && !s->too_large; i--) {
        TRY(add_test(s, s->tests[i]));
    }
    /* Trees that share their nodes could need far more steps than the file has bytes. */
    s->too_large |= s->states > SCAN_STATES || (int64_t)scan->steps.count > 2 * s->f->node_count;
    for (int i = 0; i < round_up(s->states, TABLE_PADDING) && !s->too_large; i++) {
        TRY(list_push(&scan->payloads, s->payloads[i]));
    }
    added.steps = (int)(scan->steps.count - added.first_step);
    added.states = s->states;
    return list_push(&scan->trees, added);
}

/* ---- Ranks ---- */

static int compare_ranges(const void *first, const void *second) {
    const pending_range *a = first, *b = second;
    uint64_t left = (uint64_t)a->column << 32 | a->low, right = (uint64_t)b->column << 32 | b->low;
    return (left > right) - (left < right);
}

static uint32_t rank_in(const scan_column *column, uint32_t key) {
    uint32_t at = 1;
    for (int level = 0; level < column->levels; level++) {
        at = 2 * at + (key >= column->cuts[at]);
    }
    return at - (1U << column->levels);
}

/* Lays sorted cuts out as a full search tree, padded with NaN's key. */
static void arrange_cuts(scan_column *column, const uint32_t *cuts, int count) {
    while ((1 << column->levels) < count + 2) {
        column->levels++;
    }
    for (int level = 0; level < column->levels; level++) {
        for (int i = 0; i < 1 << level; i++) {
            int place = ((2 * i + 1) << (column->levels - 1 - level)) - 1;
            column->cuts[(1 << level) + i] = place < count ? cuts[place] : NAN_KEY;
        }
    }
}

/* Makes a column for as many of the sorted ranges from `*next` on as fit in one. */
static status add_column(scan_builder *s, size_t *next) {
    const pending_range *first = &s->ranges.items[*next], *r = first;
    const pending_range *end = s->ranges.items + s->ranges.count;
    uint32_t cuts[MOST_CUTS + 2], last = 0;
    int count = 0;
    for (; r < end && r->column == first->column; r++) {
        /* A range is one key, or runs to the end. So the cuts come in order. */
        const uint32_t ends[] = {r->low, r->high + 1};
        int grown = count;
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            if (ends[i] > last && ends[i] != NAN_KEY) {
                last = cuts[grown++] = ends[i];
            }
        }
        if (grown > MOST_CUTS) {
            break;
        }
        count = grown;
    }
    scan_column column = {.feature = s->f->features[first->column]};
    arrange_cuts(&column, cuts, count);
    for (const pending_range *range = first; range < r; range++) {
        scan_step *move = &s->scan->steps.items[range->step];
        uint32_t low = rank_in(&column, range->low);
        move->ranks = (uint32_t)s->scan->columns.count * SCAN_ROWS;
        move->low = repeated(low);
        move->span = repeated(rank_in(&column, range->high) - low);
    }
    *next += (size_t)(r - first);
    return list_push(&s->scan->columns, column);
}

static status compile_scan(scan_builder *s) {
    enum { MOST_COLUMNS = 1 << 14 };
    const forest *f = s->f;
    for (const walk_node *n = f->nodes; n < f->nodes + f->node_count; n++) {
        if (n->count != 0) {
            notes_of(s, n)->parents++;
        }
    }
    for (uint32_t tree = 0; tree < f->trees && !s->too_large; tree++) {
        TRY(add_tree(s, tree));
    }
    if (s->too_large || s->ranges.count == 0) {
        s->too_large = true;
        return SPRAT_OK;
    }
    qsort(s->ranges.items, s->ranges.count, sizeof(pending_range), compare_ranges);
    for (size_t next = 0; next < s->ranges.count && !s->too_large;) {
        TRY(add_column(s, &next));
        s->too_large = s->scan->columns.count > MOST_COLUMNS;
    }
    return SPRAT_OK;
}

static void destroy_scan(void *form) {
    forest_scan *scan = form;
    if (scan) {
        mem_free(scan->trees.items);
        mem_free(scan->columns.items);
        mem_free(scan->steps.items);
        mem_free(scan->payloads.items);
    }
    mem_free(scan);
}

static status build_scan(void *context, void **form) {
    const forest *f = context;
    scan_builder s = {.f = f,
                      .scan = mem_calloc(1, sizeof(forest_scan)),
                      .notes = mem_calloc((size_t)f->node_count / 2, sizeof(test_notes))};
    status result = s.scan && s.notes ? compile_scan(&s) : fail_memory();
    mem_free(s.notes);
    mem_free(s.ranges.items);
    if (result != SPRAT_OK || s.too_large) {
        destroy_scan(s.scan);
        s.scan = NULL;
    }
    *form = s.scan;
    return result;
}

status forest_scan_of(const forest *f, const forest_scan **result) {
    static const packing compiling = {.build = build_scan, .destroy = destroy_scan};
    uintptr_t key = (uintptr_t)f;
    return tensor_packed(f->tables[TREES_BRANCHES], &compiling, &key, sizeof key, (void *)f,
                         (const void **)result);
}
