/* A chain is a short program of elementwise kernels. It runs block by block, so what lies between
 * its inputs and its output never leaves the first-level cache. */
#include "cpu/fusion/rules.h"

#include "kernels/masks.h"
#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"

/* An instruction's source is an input, or FIRST_RESULT plus the number of an earlier one. */
enum { MAX_INSTRUCTIONS = 24, FIRST_RESULT = BLOCK_INPUTS, MAX_SOURCES = 3 };

typedef enum opcode { DO_UNARY, DO_BINARY, DO_MULTIPLY_ADD, DO_CAST, DO_WHERE } opcode;

typedef struct instruction {
    opcode opcode;
    dtype source_type, type; /* of the last source, and of the result */
    int source_count, sources[MAX_SOURCES];
    unary_function unary;
    binary_kind binary;
    cast_rounding rounding;
    int saturate;
    int row; /* the spare row for its result; the last one writes the output */
} instruction;

typedef struct chain_attrs {
    int length;
    instruction program[MAX_INSTRUCTIONS];
} chain_attrs;

static void apply_to_one_source(const instruction *now, void *to, const void *from, int64_t count) {
    if (now->opcode == DO_UNARY) {
        unary_row(&now->unary, now->source_type, to, from, count);
    } else {
        cast_row_with(now->type, to, now->source_type, from, count,
                      (cast_options){now->saturate, now->rounding});
    }
}

static void execute(const instruction *now, void *to, const operand *from, int64_t count) {
    if (now->opcode == DO_BINARY && now->type == SPRAT_F32) {
        KERNELS(binary_kernels)->f32(now->binary, to, from[0], from[1], count);
    } else if (now->opcode == DO_BINARY) {
        binary_row(now->binary, now->source_type, to, from[0], from[1], count);
    } else if (now->opcode == DO_MULTIPLY_ADD) {
        KERNELS(binary_kernels)->multiply_add(now->type, to, from, count);
    } else if (now->opcode == DO_WHERE) {
        KERNELS(mask_kernels)->select(number_size(now->type), to, from[0], from[1], from[2], count);
    } else if (from[0].repeats) {
        int64_t result;
        operand repeated = {&result, true}, always = {&(uint8_t){1}, true};
        apply_to_one_source(now, &result, from[0].data, 1);
        KERNELS(mask_kernels)
            ->select(number_size(now->type), to, always, repeated, repeated, count);
    } else {
        apply_to_one_source(now, to, from[0].data, count);
    }
}

static bool run_program(const void *context, const block *b) {
    const chain_attrs *chain = ((const step *)context)->attrs;
    for (int i = 0; i < chain->length; i++) {
        const instruction *now = &chain->program[i];
        operand from[MAX_SOURCES] = {0};
        for (int k = 0; k < now->source_count; k++) {
            int earlier = now->sources[k] - FIRST_RESULT;
            from[k] =
                earlier < 0
                    ? b->from[now->sources[k]]
                    : (operand){.data = b->spare + chain->program[earlier].row * b->spare_pitch};
        }
        execute(now, i + 1 == chain->length ? b->to : b->spare + now->row * b->spare_pitch, from,
                b->count);
    }
    return true;
}

static status infer_chain(inference *c) {
    const chain_attrs *chain = c->attrs;
    c->out[0].type = chain->program[chain->length - 1].type;
    return infer_broadcast(c);
}

static status prepare_chain(step *s, arena *plan) {
    const chain_attrs *chain = s->attrs;
    loop_options options = {.takes_repeats = true};
    for (int i = 0; i < chain->length; i++) {
        const instruction *now = &chain->program[i];
        options.spare_rows = (int)max_i64(options.spare_rows, now->row + 1);
        options.spare_size = (size_t)max_i64((int64_t)options.spare_size, number_size(now->type));
        options.weight +=
            now->opcode == DO_BINARY ? binary_weight(now->binary) : unary_weight(now->unary.kind);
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
    .infer = infer_chain,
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
    /* Shape arithmetic stays as it is, so that its elements are still followed. */
    bool is_elementwise =
        n->op == &op_unary || n->op == &op_binary || n->op == &op_cast || n->op == &op_where;
    if (!is_elementwise || n->outputs[0]->fact.items) {
        return false;
    }
    instruction only = {.source_type = n->inputs[n->input_count - 1]->fact.type,
                        .type = n->outputs[0]->fact.type,
                        .source_count = n->input_count,
                        .sources = {0, 1, 2}};
    if (n->op == &op_unary) {
        only.unary = *(const unary_function *)n->attrs;
    } else if (n->op == &op_binary) {
        only.opcode = DO_BINARY;
        only.binary = ((const binary_attrs *)n->attrs)->kind;
    } else if (n->op == &op_cast) {
        const cast_attrs *cast = n->attrs;
        only.opcode = DO_CAST;
        only.saturate = cast->saturate;
        only.rounding = cast->rounding;
    } else {
        only.opcode = DO_WHERE;
    }
    chain->length = 1;
    chain->program[0] = only;
    /* Dividing integers can fail, and the error should name its node. */
    bool may_fail =
        dtype_is_integer(only.type) && (binary_divides(only.binary) || only.binary == BINARY_POW);
    return !may_fail && dtype_is_number_or_bool(only.source_type) &&
           dtype_is_number_or_bool(only.type);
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
        for (int k = 0; k < part.program[i].source_count; k++) {
            int *source = &part.program[i].sources[k];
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

/* A product that only a last sum reads is taken in the same pass. */
static void join_multiply_add(chain_attrs *chain) {
    instruction *sum = &chain->program[chain->length - 1], *product = sum - 1;
    int result = FIRST_RESULT + chain->length - 2;
    if (sum->opcode == DO_BINARY && sum->binary == BINARY_ADD && number_size(sum->type) >= 4 &&
        product->opcode == DO_BINARY && product->binary == BINARY_MUL &&
        (sum->sources[0] == result) != (sum->sources[1] == result)) {
        product->opcode = DO_MULTIPLY_ADD;
        product->sources[product->source_count++] = sum->sources[sum->sources[0] == result];
        chain->length--;
    }
}

/* Gives each result the first row whose contents no later instruction reads. */
static void assign_rows(chain_attrs *chain) {
    int last_reader[MAX_INSTRUCTIONS] = {0}, needed_until[MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < chain->length; i++) {
        for (int k = 0; k < chain->program[i].source_count; k++) {
            if (chain->program[i].sources[k] >= FIRST_RESULT) {
                last_reader[chain->program[i].sources[k] - FIRST_RESULT] = i;
            }
        }
    }
    for (int i = 0; i < chain->length; i++) {
        const instruction *now = &chain->program[i];
        /* Only elements of one size may be overwritten as they are read. */
        bool in_place = now->opcode <= DO_MULTIPLY_ADD && now->type == now->source_type;
        int row = 0;
        while (needed_until[row] > i || (needed_until[row] == i && i > 0 && !in_place)) {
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
            join_multiply_add(&d.chain);
            assign_rows(&d.chain);
            builder_replace(b, n->outputs[0],
                            emit(b, &op_chain, &d.chain, d.inputs, d.input_count));
            return;
        }
    }
}

const rewrite chain_rewrites[] = {
    {&op_unary, absorb_producer}, {&op_binary, absorb_producer}, {&op_cast, absorb_producer},
    {&op_where, absorb_producer}, {&op_chain, absorb_producer},  {0},
};
