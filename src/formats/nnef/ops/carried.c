/* What lasts from run to run: updated variables and KV caches. A run never changes a model, so each
 * becomes an input NAME and an output NAME.next, for a state to carry. */
#include <string.h>

#include "formats/nnef/operation.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/attention.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

typedef struct carried {
    const char *name;
    value *current; /* at the start of a run */
    bool is_closed;
} carried;

static carried *carried_named(const module *m, const char *name) {
    return name ? map_get(&m->carried, name, strlen(name)) : NULL;
}

static status note_carried(reader *r, const char *name, carried **result) {
    module *m = r->module;
    if (!name[0] || carried_named(m, name) || map_get(&m->ports, name, strlen(name))) {
        return fail(SPRAT_ERROR_MODEL, "'%.200s' must name one variable or cache, updated once",
                    name);
    }
    *result = arena_copy(&r->arena, &(carried){.name = name}, sizeof(carried));
    return *result ? map_put(&m->carried, name, strlen(name), *result) : fail_memory();
}

/* False fails the call. */
static bool may_close(call *c, const carried *item) {
    bool open = item && item->current && !item->is_closed && c->level == &c->r->top;
    if (!open) {
        builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED,
                     "only a variable or cache of the main graph can be updated, once, and neither "
                     "pulsed nor quantised");
    }
    return c->b->status == SPRAT_OK && open;
}

static void close_carried(call *c, carried *item, value *next) {
    item->is_closed = true;
    builder_check(c->b, list_push(&c->r->next_states, (port){.name = item->name, .value = next}));
}

/* ---- Variables ---- */

/* A state starts with no row of the input, which leaves the stored value in front. */
value *carry_if_updated(call *c, value *stored) {
    builder *b = c->b;
    reader *r = c->r;
    carried *item = carried_named(r->module, r->target);
    if (!item || item->current || c->level != &r->top) {
        return stored;
    }
    value *first = emit_unsqueeze(b, stored, 0);
    fact rows = fact_unknown(first->fact.type);
    fact_copy_shape(&rows, &first->fact);
    const char *symbol = arena_format(&r->arena, "%s_rows", item->name); /* a state needs a name */
    builder_check(b, symbol ? SPRAT_OK : fail_memory());
    rows.shape[0] = dim_fresh(r->graph->dims, symbol);
    value *input = NULL;
    if (b->status != SPRAT_OK ||
        !builder_check(b, graph_add_input(r->graph, item->name, &rows, &input))) {
        return stored;
    }
    value *both = emit_concat(b, 0, INPUTS(input, first));
    item->current = emit_reshape(b, emit_slice(b, both, 0, 0, 1), emit_shape(b, stored));
    builder_check(
        b, map_put(&r->module->variables, (const char *)&item->current, sizeof(value *), item));
    return item->current;
}

static datum load_update(call *c) {
    value *variable = tensor_argument(c, "variable");
    value *next = typed_argument(c, "value", variable->fact.type);
    carried *item = map_get(&c->r->module->variables, (const char *)&variable, sizeof(value *));
    if (may_close(c, item)) {
        if (!fact_same_shape(&variable->fact, &next->fact)) {
            refuse_argument(c, "value", "of the variable's shape");
        }
        close_carried(c, item, emit_unsqueeze(c->b, next, 0));
    }
    return give(c, next);
}

/* ---- KV caches ---- */

static status open_cache(call *c, const char *name, dtype type) {
    reader *r = c->r;
    carried *item = NULL;
    fact declared = fact_unknown(type);
    TRY(c->level == &r->top ? note_carried(r, name, &item)
                            : fail(SPRAT_ERROR_MODEL, "a cache belongs in the main graph"));
    TRY(read_declared_shape(argument(c, "past_sequence_shape"), &declared));
    fact f = fact_for_input(r, &declared);
    TRY(graph_add_input(r->graph, name, &f, &item->current));
    return bind_symbols(r, &declared, give(c, item->current));
}

static datum load_open_cache(call *c) {
    const char *name = string_argument(c, "name");
    dtype type = type_argument(c, "datum_type");
    if (c->b->status == SPRAT_OK) {
        builder_check(c->b, open_cache(c, name, type));
    }
    return datum_integer(0);
}

enum { TOKEN_AXIS = 2, EXACT_TOKENS = 4, KEY_BLOCK = 32 };
enum { PLAIN_CACHE, QUANTISED_CACHE };

/* False fails the call. */
static bool has_token_axis(call *c, const char *name, const value *x) {
    if (rank_of(c, x) != 4) {
        refuse_argument(c, name, "of shape [batch, heads, tokens, depth]");
    } else if (integer_argument(c, "axis") != TOKEN_AXIS) {
        refuse_argument(c, "axis", "2");
    }
    return c->b->status == SPRAT_OK;
}

static value *codes_of(builder *b, value *x, value *low, value *unit) {
    value *codes = emit_binary(b, BINARY_DIV, emit_binary(b, BINARY_SUB, x, low), unit);
    return emit_unary(b, UNARY_FLOOR, emit_binary_scalar(b, BINARY_ADD, codes, 0.5));
}

/* Rounds to `steps` equal steps from the least to the greatest along an axis. */
static value *coarsen(builder *b, value *x, int axis, int steps) {
    value *axes = emit_i64s(b, I64S(axis));
    value *low = emit_reduce(b, REDUCE_MIN, x, axes, true);
    value *span = emit_binary(b, BINARY_SUB, emit_reduce(b, REDUCE_MAX, x, axes, true), low);
    value *unit = emit_where(b, emit_binary_scalar(b, BINARY_GREATER, span, 0),
                             emit_binary_scalar(b, BINARY_DIV, span, steps), emit_f32(b, 1));
    value *codes = codes_of(b, x, low, unit);
    return emit_binary(b, BINARY_ADD, low, emit_binary(b, BINARY_MUL, codes, unit));
}

/* Where the whole blocks of a cache end. They start after the tokens that stay exact. */
static value *end_of_blocks(builder *b, value *cache, int block) {
    value *tokens = emit_size_of_axis(b, cache, TOKEN_AXIS);
    value *rest = emit_binary_scalar(b, BINARY_SUB, tokens, EXACT_TOKENS);
    rest = emit_binary_scalar(b, BINARY_MAX, rest, 0);
    return emit_binary(b, BINARY_SUB, tokens, emit_binary_scalar(b, BINARY_MOD, rest, block));
}

/* Quantises the blocks that `all` has completed since `past`, and keeps them as floats. */
static value *quantise_new_blocks(call *c, value *past, value *all) {
    builder *b = c->b;
    int64_t bits = integer_argument(c, "bits");
    if (bits != 4 && bits != 8) {
        refuse_argument(c, "bits", "4 or 8");
        return all;
    }
    bool per_channel = integer_argument(c, "per_channel") != 0;
    int block = per_channel ? KEY_BLOCK : 1;
    value *end = end_of_blocks(b, all, block);
    value *start = emit_binary_scalar(b, BINARY_MAX, end_of_blocks(b, past, block), EXACT_TOKENS);
    start = emit_binary(b, BINARY_MIN, start, end);
    value *fresh = emit_slice_between(b, all, TOKEN_AXIS, start, end);
    value *count = emit_binary_scalar(b, BINARY_DIV, emit_binary(b, BINARY_SUB, end, start), block);
    value *shape = emit_concat(b, 0,
                               INPUTS(emit_shape_range(b, all, 0, TOKEN_AXIS), count,
                                      emit_i64s(b, I64S(block)), emit_size_of_axis(b, all, 3)));
    value *blocks = emit_reshape(b, emit_cast(b, fresh, SPRAT_F32), shape);
    blocks = coarsen(b, blocks, per_channel ? -2 : -1, (1 << bits) - 1);
    fresh = emit_reshape(b, emit_cast(b, blocks, all->fact.type), emit_shape(b, fresh));
    value *before = emit_slice_between(b, all, TOKEN_AXIS, emit_i64s(b, I64S(0)), start);
    value *after =
        emit_slice_between(b, all, TOKEN_AXIS, end, emit_size_of_axis(b, all, TOKEN_AXIS));
    value *joined = emit_concat(b, TOKEN_AXIS, INPUTS(before, fresh, after));
    return emit_reshape(b, joined, emit_shape(b, all));
}

static datum load_cache(call *c) {
    carried *item = carried_named(c->r->module, string_argument(c, "name"));
    if (!may_close(c, item)) {
        return datum_integer(0);
    }
    value *fresh = typed_argument(c, "input", item->current->fact.type);
    value *all = emit_concat(c->b, axis_argument(c, "axis"), INPUTS(item->current, fresh));
    if (c->row->kind == QUANTISED_CACHE && has_token_axis(c, "input", all)) {
        all = quantise_new_blocks(c, item->current, all);
    }
    close_carried(c, item, all);
    return give(c, all);
}

/* A cache that the file does not declare, named after the result and shaped like `fresh`. */
static status open_own_cache(call *c, const char *suffix, const value *fresh, carried **item) {
    reader *r = c->r;
    if (!r->target || c->level != &r->top || r->module->depth > 0 || r->is_pulsed) {
        return fail(SPRAT_ERROR_UNSUPPORTED,
                    "a cache belongs in the main graph of a model that is not pulsed");
    }
    const char *name = arena_format(&r->arena, "%s.%s", r->target, suffix);
    const char *symbol = arena_format(&r->arena, "%s_%s_past", r->target, suffix);
    TRY(name && symbol ? note_carried(r, name, item) : fail_memory());
    fact f = fact_unknown(fresh->fact.type);
    fact_copy_shape(&f, &fresh->fact);
    for (int axis = 0; axis < f.rank; axis++) {
        if (axis == TOKEN_AXIS || !dim_is_fixed(f.shape[axis])) {
            f.shape[axis] =
                dim_fresh(r->graph->dims, axis == TOKEN_AXIS ? symbol : dim_name(f.shape[axis]));
        }
    }
    return graph_add_input(r->graph, name, &f, &(*item)->current);
}

/* Such a cache with `fresh` after it. The caller closes it, unless `*item` is NULL. */
static value *extend_own_cache(call *c, const char *suffix, value *fresh, carried **item) {
    builder *b = c->b;
    if (b->status != SPRAT_OK || !builder_check(b, open_own_cache(c, suffix, fresh, item)) ||
        !*item) {
        *item = NULL;
        return fresh;
    }
    return emit_concat(b, TOKEN_AXIS, INPUTS((*item)->current, fresh));
}

static value *last_tokens(builder *b, value *x, int64_t count) {
    return emit_slice(b, x, TOKEN_AXIS, -count, INT64_MAX);
}

/* A window of 0 keeps everything. */
static value *remember(call *c, const char *suffix, value *fresh, int64_t window) {
    carried *item = NULL;
    value *kept = extend_own_cache(c, suffix, fresh, &item);
    kept = window ? last_tokens(c->b, kept, window) : kept;
    if (item) {
        close_carried(c, item, kept);
    }
    return kept;
}

static value *tokens_argument(call *c, const char *name) {
    value *x = typed_argument(c, name, SPRAT_F32);
    has_token_axis(c, name, x);
    return x;
}

static datum attend(call *c, value *keys, value *values) {
    value *inputs[ATTENTION_INPUTS] = {tokens_argument(c, "q")};
    inputs[ATTENTION_K] = keys;
    inputs[ATTENTION_V] = values;
    bool scaled = has_argument(c, "scale");
    attention_attrs attrs = {.scale = scaled ? (float)scalar_argument(c, "scale") : 1,
                             .scale_by_depth = !scaled,
                             .left_window = WINDOW_OPEN,
                             .right_window = WINDOW_OPEN};
    return give(c, emit(c->b, &op_attention, &attrs, inputs, ATTENTION_INPUTS));
}

static datum load_window_attention(call *c) {
    int64_t window = integer_argument(c, "window");
    if (window < 1) {
        refuse_argument(c, "window", "above zero");
        return datum_integer(0);
    }
    value *keys = remember(c, "k", tokens_argument(c, "k"), window);
    return attend(c, keys, remember(c, "v", tokens_argument(c, "v"), window));
}

/* For each fresh token, the least or greatest so far, earlier runs included. Each pass looks twice
 * as far back as the one before. */
static value *running_extreme(call *c, const char *suffix, binary_kind kind, value *fresh) {
    builder *b = c->b;
    carried *item = NULL;
    value *all = extend_own_cache(c, suffix, fresh, &item);
    if (!item) {
        return fresh;
    }
    dim tokens = fresh->fact.shape[TOKEN_AXIS];
    int64_t farthest = dim_is_fixed(tokens) ? min_i64(tokens.value, INT32_MAX) : INT32_MAX;
    value *positions = emit_positions(b, all, TOKEN_AXIS);
    for (int64_t back = 1; back <= farthest; back *= 2) {
        value *earlier = emit_binary_scalar(b, BINARY_SUB, positions, (double)back);
        earlier = emit_binary_scalar(b, BINARY_MAX, earlier, 0);
        all = emit_binary(b, kind, all, emit_gather(b, all, earlier, TOKEN_AXIS));
    }
    close_carried(c, item, last_tokens(b, all, 1));
    value *start = emit_size_of_axis(b, item->current, TOKEN_AXIS);
    all = emit_slice_between(b, all, TOKEN_AXIS, start, emit_size_of_axis(b, all, TOKEN_AXIS));
    return emit_reshape(b, all, emit_shape(b, fresh));
}

/* As in tract, a key is coded by its channel's range so far, in steps of at least 1, and is decoded
 * by the latest range. */
static datum load_quantised_attention(call *c) {
    builder *b = c->b;
    value *k = tokens_argument(c, "k");
    value *low = running_extreme(c, "low", BINARY_MIN, k);
    value *unit = emit_binary_scalar(b, BINARY_DIV, emit_binary(b, BINARY_SUB, k, low), UINT8_MAX);
    unit = running_extreme(c, "step", BINARY_MAX, emit_binary_scalar(b, BINARY_MAX, unit, 1));
    value *codes = remember(c, "k", codes_of(b, k, low, unit), 0);
    value *keys = emit_binary(b, BINARY_ADD, last_tokens(b, low, 1),
                              emit_binary(b, BINARY_MUL, codes, last_tokens(b, unit, 1)));
    return attend(c, keys, remember(c, "v", coarsen(b, tokens_argument(c, "v"), -1, UINT8_MAX), 0));
}

/* ---- Before the graph runs ---- */

static bool calls_builtin(const module *m, const expression *e, const char *name) {
    if (e->kind != EXPRESSION_CALL || !e->first || strcmp(e->text, name) != 0) {
        return false;
    }
    const fragment *own = map_get(&m->fragments, name, strlen(name));
    return !own || !own->body;
}

static status note_update(reader *r, const expression *e) {
    const expression *variable = e->first;
    while (variable && variable->label && strcmp(variable->label, "variable") != 0) {
        variable = variable->next;
    }
    bool named = variable && variable->kind == EXPRESSION_NAME;
    return named ? note_carried(r, variable->text, &(carried *){NULL}) : SPRAT_OK;
}

/* The same call without its input. */
static status note_cache(reader *r, const scope *s, const expression *e, const char *opener) {
    expression opening = *e;
    opening.text = opener;
    opening.first = e->first->next;
    opening.count--;
    return invoke(r, s, &opening, NULL, &(datum){0});
}

status find_carried(reader *r, const scope *s) {
    const module *m = r->module;
    for (const statement *line = m->document.graph->body; line; line = line->next) {
        const expression *e = line->source;
        if (calls_builtin(m, e, "update")) {
            TRY(fail_at_place(r, s, e->at, note_update(r, e)));
        } else if (calls_builtin(m, e, "tract_transformers_dyn_kv_cache")) {
            TRY(fail_at_place(r, s, e->at, note_cache(r, s, e, "sprat_open_cache")));
        } else if (calls_builtin(m, e, "tract_transformers_quantized_dyn_kv_cache")) {
            TRY(fail_at_place(r, s, e->at, note_cache(r, s, e, "sprat_open_quantised_cache")));
        }
    }
    return SPRAT_OK;
}

#define CACHE "name, axis, datum_type, past_sequence_shape, input_sequence_shape"
#define QUANTISED \
    "name, axis, bits, per_channel, datum_type, past_sequence_shape, input_sequence_shape"

const operation carried_operations[] = {
    {"update(variable, value)", .load = load_update},
    {"sprat_open_cache(" CACHE ")", .load = load_open_cache, .flags = DECLARES},
    {"tract_transformers_dyn_kv_cache(input, " CACHE ")", .load = load_cache, .kind = PLAIN_CACHE,
     .flags = DECLARES},
    {"sprat_open_quantised_cache(" QUANTISED ")", .load = load_open_cache, .flags = DECLARES},
    {"tract_transformers_quantized_dyn_kv_cache(input, " QUANTISED ")", .load = load_cache,
     .kind = QUANTISED_CACHE, .flags = DECLARES},
    {"tract_transformers_window_kv_sdpa(q, k, v, axis, window, scale = false)",
     .load = load_window_attention, .flags = WIDENS},
    {"tract_transformers_quantized_kv_sdpa(q, k, v, axis, scale = false)",
     .load = load_quantised_attention, .flags = WIDENS},
    {0},
};
