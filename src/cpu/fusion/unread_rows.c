/* A walk back from the outputs finds, for each f32 value, the reasons for which its rows are read.
 * A walk forward turns the reasons into flags, which the run computes, for the heavy operators.
 * Other rows may then hold anything, so they must only ever pass through arithmetic. */
#include "cpu/fusion/rules.h"

#include <float.h>

#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/attention.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { MOST_REASONS = 8, MOST_HOISTED = 6 };

typedef enum reason_kind {
    REASON_PICKED,   /* `source` is the token that a gather takes */
    REASON_SLICED,   /* `source` is a slice of the tokens */
    REASON_WEIGHTED, /* `source` is [batch, tokens], and not zero where a row counts */
    REASON_ATTENDED, /* `source` is the mask of an attention that has the rows as keys */
} reason_kind;

typedef struct reason {
    reason_kind kind;
    value *source;
} reason;

/* All zeros: nothing reads the value yet. The batch is always axis 0. */
typedef struct demand {
    bool everything;
    bool repeatable; /* attention blends the unread rows with weight 0, so they need fixed bits */
    unsigned reasons;
    int token_axis;
} demand;

typedef struct value_notes {
    demand demand;
    int position; /* of its producer, counted from 1 */
} value_notes;

typedef struct row_analysis {
    value_notes *notes;
    int known_values; /* later ones are this pass's own */
    reason reasons[MOST_REASONS];
    int reason_count;
    value *flags[1 << MOST_REASONS]; /* [batch or 1, tokens], by set of reasons */
    dim flag_tokens[1 << MOST_REASONS];
    bool skips;
} row_analysis;

static const demand everything = {.everything = true};

/* ---- Backwards ---- */

static demand because(row_analysis *p, reason_kind kind, value *source, int token_axis) {
    int index = 0;
    while (index < p->reason_count &&
           (p->reasons[index].kind != kind || p->reasons[index].source != source)) {
        index++;
    }
    if (index == MOST_REASONS) {
        return everything;
    }
    p->reasons[index] = (reason){kind, source};
    p->reason_count += index == p->reason_count;
    return (demand){.reasons = 1U << index, .token_axis = token_axis};
}

static void add_demand(row_analysis *p, const value *v, demand more) {
    demand *d = &p->notes[v->id].demand;
    d->everything |= more.everything || v->fact.type != SPRAT_F32 ||
                     (d->reasons && d->token_axis != more.token_axis);
    d->repeatable |= more.repeatable;
    d->reasons |= more.reasons;
    d->token_axis = more.token_axis;
}

static bool runs_along(const node *n, int input, int axis, int output_axis) {
    return node_map_axis(n, input, axis, 0) == output_axis &&
           dim_equal(n->inputs[input]->fact.shape[axis], n->outputs[0]->fact.shape[output_axis]);
}

/* The [batch, tokens] value that is zero wherever `weights` is, if there is one. */
static value *token_weights(value *weights) {
    for (int i = 0; i < MOST_HOISTED && weights->producer; i++) {
        const node *n = weights->producer;
        value *x = n->inputs[0];
        if (n->op == &op_unsqueeze && x->fact.rank == 2 && weights->fact.rank == 3 &&
            runs_along(n, 0, 0, 0) && runs_along(n, 0, 1, 1)) {
            return dtype_is_integer(x->fact.type) || x->fact.type == SPRAT_F32 ||
                           x->fact.type == SPRAT_BOOL
                       ? x
                       : NULL;
        }
        if ((n->op != &op_cast && n->op != &op_expand) || x->fact.rank != weights->fact.rank) {
            return NULL;
        }
        weights = x;
    }
    return NULL;
}

/* For a product that is summed at once: the weights of the rows of `input`, or NULL. */
static value *pooling_weights(const node *n, int input) {
    const node *reader = n->op == &op_binary ? value_sole_reader(n->outputs[0]) : NULL;
    bool pools = reader && reader->op == &op_reduce &&
                 ((const binary_attrs *)n->attrs)->kind == BINARY_MUL &&
                 n->inputs[input]->fact.rank == 3 &&
                 fact_same_shape(&n->inputs[input]->fact, &n->outputs[0]->fact);
    return pools && !token_weights(n->inputs[input]) ? token_weights(n->inputs[1 - input]) : NULL;
}

static bool slices_tokens_only(const node *n) {
    for (int i = 1; i < n->input_count; i++) {
        if (n->inputs[i] && !n->inputs[i]->constant) {
            return false;
        }
    }
    return runs_along(n, 0, 0, 0) && runs_along(n, 0, 2, 2);
}

static demand keys_demand(row_analysis *p, const node *n, int input) {
    const attention_attrs *attrs = n->attrs;
    value *mask = n->inputs[ATTENTION_MASK];
    /* A window changes which key is the best in a row, and so which are hidden. */
    if (!mask || mask->fact.rank != 4 || n->inputs[input]->fact.rank != 4 ||
        n->outputs[0]->fact.rank != 4 || attrs->left_window != WINDOW_OPEN ||
        attrs->right_window != WINDOW_OPEN || n->inputs[ATTENTION_LENGTHS] ||
        !runs_along(n, input, 0, 0)) {
        return everything;
    }
    demand d = because(p, REASON_ATTENDED, mask, 2);
    d.repeatable = input == ATTENTION_V;
    return d;
}

static bool can_skip(const node *n, demand d) {
    if (d.everything || !d.reasons) {
        return false;
    }
    int rank = n->outputs[0]->fact.rank;
    if (n->op == &op_attention) {
        return rank == 4 && d.token_axis == 2 && !d.repeatable && !n->inputs[ATTENTION_WANTED];
    }
    fused f;
    if (rank != 3 || d.token_axis != 1 || !fused_of(n, &f) || fused_convolves(&f.attrs)) {
        return false;
    }
    return n->outputs[0]->fact.type == SPRAT_F32 && f.in[FUSED_WEIGHTS]->constant &&
           (f.attrs.core == &op_block_matmul || f.in[FUSED_WEIGHTS]->fact.rank > 1) &&
           !(f.attrs.core == &op_matmul && f.attrs.matmul.transpose_result);
}

static demand input_demand(row_analysis *p, const node *n, int input) {
    if (n->output_count != 1) {
        return everything;
    }
    demand d = p->notes[n->outputs[0]->id].demand;
    const fact *x = &n->inputs[input]->fact;
    if (n->op == &op_attention && (input == ATTENTION_K || input == ATTENTION_V)) {
        /* Hidden keys are worth skipping only where the queries skip some rows too. */
        return can_skip(n, d) ? keys_demand(p, n, input) : everything;
    }
    if (n->op == &op_gather && input == 0 && x->rank == 3 && n->inputs[1]->constant &&
        n->inputs[1]->fact.rank <= 1 &&
        axis_from_front(((const gather_attrs *)n->attrs)->axis, 3) == 1) {
        return because(p, REASON_PICKED, n->inputs[1], 1);
    }
    if (n->op == &op_slice && input == 0 && x->rank == 3 && slices_tokens_only(n)) {
        return because(p, REASON_SLICED, n->outputs[0], 1);
    }
    value *weights = pooling_weights(n, input);
    if (weights) {
        return because(p, REASON_WEIGHTED, weights, 1);
    }
    if (d.everything || !d.reasons || x->rank < 2 || !runs_along(n, input, 0, 0) ||
        (n->op == &op_attention && input != ATTENTION_Q)) {
        return everything;
    }
    for (int axis = 1; axis < x->rank; axis++) {
        if (runs_along(n, input, axis, d.token_axis)) {
            return (demand){.everything = false,
                            .repeatable = d.repeatable && !can_skip(n, d),
                            .reasons = d.reasons,
                            .token_axis = axis};
        }
    }
    return everything;
}

static void find_demands(row_analysis *p, const graph *g) {
    for (size_t i = 0; i < g->outputs.count; i++) {
        add_demand(p, g->outputs.items[i].value, everything);
    }
    int position = g->value_count + 1;
    for (const node *n = g->last; n; n = n->previous, position--) {
        for (int i = 0; i < n->output_count; i++) {
            p->notes[n->outputs[i]->id].position = position;
        }
        for (int i = 0; i < n->input_count && !(n->op->flags & OP_SHAPE_ONLY); i++) {
            if (n->inputs[i]) {
                add_demand(p, n->inputs[i], input_demand(p, n, i));
            }
        }
    }
}

/* ---- Forwards ---- */

/* `v`, or a copy that is computed before the builder's place. NULL if that would take real work. */
static value *hoisted(const row_analysis *p, builder *b, value *v, int depth) {
    const node *n = v->producer;
    int here = p->notes[b->before->outputs[0]->id].position;
    if (!n || v->id >= p->known_values || p->notes[v->id].position < here) {
        return v;
    }
    value *inputs[MOST_HOISTED] = {0}, *copy = NULL;
    if (depth == MOST_HOISTED || n->input_count > MOST_HOISTED || n->output_count != 1 ||
        !(n->op->flags & (OP_ELEMENTWISE | OP_VIEW | OP_SHAPE_ONLY)) ||
        (n->op->flags & OP_IMPURE)) {
        return NULL;
    }
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = n->inputs[i] ? hoisted(p, b, n->inputs[i], depth + 1) : NULL;
        if (n->inputs[i] && !inputs[i]) {
            return NULL;
        }
    }
    emit_like(b, n, inputs, &copy);
    return copy;
}

static value *any_along(builder *b, value *flags, value *axes) {
    return emit_reduce(b, REDUCE_MAX, flags, axes, false);
}

/* The same test as the attention kernel's, for all queries together. */
static value *attended_keys(builder *b, value *mask) {
    if (mask->fact.type != SPRAT_BOOL) {
        value *best = emit_reduce(b, REDUCE_MAX, mask, emit_i64s(b, I64S(-1)), true);
        value *cutoff = emit_binary_scalar(b, BINARY_SUB, best, ATTENTION_HIDDEN_GAP);
        cutoff = emit_binary_scalar(b, BINARY_MAX, cutoff, -FLT_MAX);
        mask = emit_unary(b, UNARY_NOT, emit_binary(b, BINARY_LESS, mask, cutoff));
    }
    return any_along(b, mask, emit_i64s(b, I64S(1, 2)));
}

static value *flags_for_reason(const row_analysis *p, builder *b, reason r, value *rows,
                               int token_axis) {
    if (r.kind == REASON_WEIGHTED || r.kind == REASON_ATTENDED) {
        value *source = hoisted(p, b, r.source, 0);
        return !source                     ? NULL
               : r.kind == REASON_ATTENDED ? attended_keys(b, source)
                                           : emit_cast(b, source, SPRAT_BOOL);
    }
    /* The same gather or slice, of the tokens' numbers. */
    value *tokens =
        emit_unsqueeze(b, emit_unsqueeze(b, emit_positions(b, rows, token_axis), 0), -1);
    value *taken = NULL;
    if (r.kind == REASON_PICKED) {
        taken = emit_gather(b, tokens, r.source, 1);
    } else {
        const node *slice = r.source->producer;
        emit_like(b, slice,
                  (value *[]){tokens, slice->inputs[1], slice->inputs[2], slice->inputs[3],
                              slice->inputs[4]},
                  &taken);
    }
    value *matches = emit_binary(b, BINARY_EQUAL, tokens, emit_reshape_to(b, taken, I64S(-1)));
    return any_along(b, matches, emit_i64s(b, I64S(-1)));
}

/* NULL if a reason cannot be known before the builder's place. */
static value *flags_for(row_analysis *p, builder *b, unsigned reasons, value *rows,
                        int token_axis) {
    dim tokens = fact_dim(&rows->fact, token_axis);
    if (p->flags[reasons] && dim_equal(p->flag_tokens[reasons], tokens)) {
        return p->flags[reasons];
    }
    unsigned rest = reasons & (reasons - 1);
    value *flags =
        rest ? flags_for(p, b, reasons - rest, rows, token_axis)
             : flags_for_reason(p, b, p->reasons[__builtin_ctz(reasons)], rows, token_axis);
    if (flags && rest) {
        value *others = flags_for(p, b, rest, rows, token_axis);
        flags = others ? emit_binary(b, BINARY_OR, flags, others) : NULL;
    }
    p->flag_tokens[reasons] = tokens;
    p->flags[reasons] = flags;
    return flags;
}

static void skip_rows(row_analysis *p, builder *b, const node *n, demand d) {
    bool attends = n->op == &op_attention;
    value *flags = runs_along(n, 0, d.token_axis, d.token_axis)
                       ? flags_for(p, b, d.reasons, n->inputs[0], d.token_axis)
                       : NULL;
    fused f;
    if (flags && attends) {
        value *inputs[ATTENTION_INPUTS];
        for (int i = 0; i < ATTENTION_INPUTS; i++) {
            inputs[i] = i == ATTENTION_WANTED ? emit_unsqueeze(b, flags, 1) : n->inputs[i];
        }
        builder_replace(b, n->outputs[0],
                        emit(b, &op_attention, n->attrs, inputs, ATTENTION_INPUTS));
    } else if (flags && fused_of(n, &f)) {
        f.in[FUSED_WANTED] = flags;
        f.attrs.fusion.unwanted_unread = !d.repeatable;
        builder_replace(b, n->outputs[0], emit_fused(b, &f));
    }
    p->skips |= flags != NULL;
}

/* A skipped row may hold NaN, and 0 * NaN is NaN, so such rows must be zeroed. */
static void silence_unread(builder *b, const node *n) {
    for (int input = 0; input < 2; input++) {
        if (pooling_weights(n, input)) {
            value *weights = n->inputs[1 - input], *zero = emit_f32(b, 0);
            value *rows =
                emit_where(b, emit_binary(b, BINARY_EQUAL, weights, zero), zero, n->inputs[input]);
            builder_replace(b, n->outputs[0], emit_binary(b, BINARY_MUL, rows, weights));
            return;
        }
    }
}

static status apply_demands(row_analysis *p, graph *g) {
    for (node *n = g->first, *next = NULL; n; n = next) {
        next = n->next;
        builder b = {.graph = g, .before = n, .name = n->name};
        if (n->output_count != 1 || n->outputs[0]->fact.type != SPRAT_F32) {
            continue;
        }
        demand d = p->notes[n->outputs[0]->id].demand;
        if (can_skip(n, d)) {
            skip_rows(p, &b, n, d);
        } else if (p->skips && n->op == &op_binary) {
            silence_unread(&b, n);
        }
        TRY(b.status);
    }
    graph_prune(g);
    return SPRAT_OK;
}

status skip_unread_rows(graph *g) {
    row_analysis *p = mem_calloc(1, sizeof *p);
    value_notes *notes = mem_calloc((size_t)g->value_count, sizeof *notes);
    status result = SPRAT_OK;
    if (p && notes) {
        p->notes = notes;
        p->known_values = g->value_count;
        find_demands(p, g);
        result = apply_demands(p, g);
    } else {
        result = fail_memory();
    }
    mem_free(notes);
    mem_free(p);
    return result;
}
