/* A chain is a short program of unary and binary kernels. It runs block by block, so what lies
 * between its inputs and its output never leaves the first-level cache. */
#include "cpu/fusion/rules.h"

#include "kernels/unary.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"

/* An instruction's source is an input, or FIRST_RESULT plus the number of an earlier one. */
enum { MAX_INSTRUCTIONS = 24, FIRST_RESULT = BLOCK_INPUTS };

typedef struct instruction {
    int source_count, sources[2];
    unary_function unary; /* with one source */
    binary_kind binary;   /* with two */
    int row;              /* the spare row for its result; the last one writes the output */
} instruction;

typedef struct chain_attrs {
    int length;
    instruction program[MAX_INSTRUCTIONS];
} chain_attrs;

static bool run_program(const void *context, const block *b) {
    const chain_attrs *chain = ((const step *)context)->attrs;
    const unary_kernels *unaries = KERNELS(unary_kernels);
    const binary_kernels *binaries = KERNELS(binary_kernels);
    for (int i = 0; i < chain->length; i++) {
        const instruction *now = &chain->program[i];
        float *to = i + 1 == chain->length ? b->to : b->spare + now->row * b->spare_pitch;
        operand from[2];
        for (int k = 0; k < 2; k++) {
            int earlier = now->sources[k] - FIRST_RESULT;
            from[k] =
                earlier < 0
                    ? b->from[now->sources[k]]
                    : (operand){.data = b->spare + chain->program[earlier].row * b->spare_pitch};
        }
        if (now->source_count == 2) {
            binaries->f32(now->binary, to, from[0], from[1], b->count);
            continue;
        }
        if (from[0].repeats) { /* max(x, x) spreads it into a row */
            binaries->f32(BINARY_MAX, to, from[0], from[0], b->count);
            from[0].data = to;
        }
        unaries->apply(&now->unary, to, 0, from[0].data, 0, 1, b->count);
    }
    return true;
}

static status prepare_chain(step *s, arena *plan) {
    const chain_attrs *chain = s->attrs;
    loop_options options = {.takes_repeats = true};
    for (int i = 0; i < chain->length; i++) {
        const instruction *now = &chain->program[i];
        options.spare_rows = (int)max_i64(options.spare_rows, now->row + 1);
        options.weight +=
            now->source_count == 2 ? binary_weight(now->binary) : unary_weight(now->unary.kind);
    }
    return prepare_broadcast(s, plan, options);
}

static status run_chain(const step *s, const run_context *c) {
    run_broadcast(s, c, run_program);
    return SPRAT_OK;
}

static const op op_chain = {
    .name = "chain",
    .flags = OP_ELEMENTWISE | OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = VARIADIC,
    .outputs = 1,
    .attrs_size = sizeof(chain_attrs),
    .infer = infer_broadcast,
    .arrange = arrange_broadcast,
    .prepare = prepare_chain,
    .run = run_chain,
    .map_axis = map_axis_broadcast,
};

/* ---- Building ---- */

/* False if the node cannot be part of a chain. */
static bool read_program(const node *n, chain_attrs *chain) {
    if (n->op == &op_chain) {
        *chain = *(const chain_attrs *)n->attrs;
        return true;
    }
    if ((n->op != &op_unary && n->op != &op_binary) || n->outputs[0]->fact.type != SPRAT_F32) {
        return false;
    }
    chain->length = 1;
    chain->program[0] =
        (instruction){.source_count = n->input_count, .sources = {0, n->input_count - 1}};
    if (n->op == &op_unary) {
        chain->program[0].unary = *(const unary_function *)n->attrs;
    } else {
        chain->program[0].binary = ((const binary_attrs *)n->attrs)->kind;
    }
    return true;
}

typedef struct growing_chain {
    chain_attrs chain;
    value *inputs[BLOCK_INPUTS];
    int input_count;
} growing_chain;

/* -1 if there is no room for another. */
static int input_slot(growing_chain *d, value *v) {
    int slot = 0;
    while (slot < d->input_count && d->inputs[slot] != v) {
        slot++;
    }
    if (slot == BLOCK_INPUTS) {
        return -1;
    }
    d->inputs[slot] = v;
    d->input_count += slot == d->input_count;
    return slot;
}

/* Appends the program of `n`, for which `inner` is the chain's result so far. */
static bool append(growing_chain *d, const node *n, const value *inner) {
    chain_attrs part;
    int base = d->chain.length;
    if (!read_program(n, &part) || base + part.length > MAX_INSTRUCTIONS) {
        return false;
    }
    for (int i = 0; i < part.length; i++) {
        for (int *source = part.program[i].sources; source < part.program[i].sources + 2;
             source++) {
            if (*source >= FIRST_RESULT) {
                *source += base;
            } else {
                value *v = n->inputs[*source];
                *source = v == inner ? FIRST_RESULT + base - 1 : input_slot(d, v);
            }
            if (*source < 0) {
                return false;
            }
        }
        d->chain.program[d->chain.length++] = part.program[i];
    }
    return true;
}

/* Gives each result the first row whose contents no later instruction reads. */
static void assign_rows(chain_attrs *chain) {
    int last_reader[MAX_INSTRUCTIONS] = {0}, needed_until[MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < chain->length; i++) {
        for (int k = 0; k < 2; k++) {
            if (chain->program[i].sources[k] >= FIRST_RESULT) {
                last_reader[chain->program[i].sources[k] - FIRST_RESULT] = i;
            }
        }
    }
    for (int i = 0; i < chain->length; i++) {
        int row = 0;
        while (needed_until[row] > i) {
            row++;
        }
        chain->program[i].row = row;
        needed_until[row] = last_reader[i];
    }
}

static bool is_read_only_by(const value *v, const node *n) {
    for (const use *u = v->uses; u; u = u->next) {
        if (u->node != n && !(u->node->op->flags & OP_SHAPE_ONLY)) {
            return false;
        }
    }
    return v->exports == 0;
}

/* A producer with a smaller result stays apart, since each of its elements is used many times. */
static void absorb_producer(builder *b, node *n) {
    for (int i = 0; i < n->input_count; i++) {
        const value *inner = n->inputs[i];
        growing_chain d = {0};
        if (inner->producer && append(&d, inner->producer, NULL) && append(&d, n, inner) &&
            fact_same_shape(&inner->fact, &n->outputs[0]->fact) && is_read_only_by(inner, n)) {
            assign_rows(&d.chain);
            builder_replace(b, n->outputs[0],
                            emit(b, &op_chain, &d.chain, d.inputs, d.input_count));
            return;
        }
    }
}

const rewrite chain_rewrites[] = {
    {&op_unary, absorb_producer},
    {&op_binary, absorb_producer},
    {&op_chain, absorb_producer},
    {0},
};
