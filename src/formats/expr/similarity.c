/* Finding best similarity in an expression:
 *
 *     max(sum(q * d, x), y)    min(sum(hamming(q, d), x), y)    max(1 / (1 + sum(hamming(q, d),
 * x)), y)
 *
 * and the sum of any of them over the queries. d is whichever operand has y, and may be unpacked
 * bits. Its other dimensions, such as chunks, tell sets apart. */
#include "ops/math/best_similarity.h"

#include "formats/expr/term.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

typedef struct similarity_match {
    best_similarity_attrs attrs;
    const term *queries, *vectors;
    sprat_dimension depth;
    dimension_set members; /* the vectors' dimensions that are reduced */
} similarity_match;

static bool made_by(const term *t, origin_kind kind, int choice) {
    return t->origin.kind == kind && t->origin.choice == choice;
}

/* The dimensions that are more than a size of 1. */
static dimension_set real_dimensions(const tensor_type *t) {
    dimension_set set = 0;
    for (int i = 0; i < t->count; i++) {
        set |= (dimension_set)(t->dimensions[i].size != 1) << i;
    }
    return set;
}

/* h, if `t` is 1 / (1 + h). */
static const term *inverted(const term *t) {
    if (!made_by(t, ORIGIN_APPLY, FUNCTION_DIVIDE) || !term_is_number(t->origin.operands[0], 1) ||
        !made_by(t->origin.operands[1], ORIGIN_APPLY, FUNCTION_ADD)) {
        return NULL;
    }
    const term *const *added = t->origin.operands[1]->origin.operands;
    return term_is_number(added[0], 1) ? added[1] : term_is_number(added[1], 1) ? added[0] : NULL;
}

/* The join under the scores, if reducing them by `a` is a best similarity. */
static const term *match_scores(const term *scores, aggregator a, similarity_match *p) {
    const term *distances = inverted(scores), *sums = distances ? distances : scores;
    if (!made_by(sums, ORIGIN_REDUCE, AGGREGATE_SUM)) {
        return NULL;
    }
    const term *join = sums->origin.operands[0];
    dimension_set summed = sums->origin.reduced & real_dimensions(&join->type);
    summed = summed ? summed : sums->origin.reduced;
    bool dots = made_by(join, ORIGIN_APPLY, FUNCTION_MULTIPLY) && !distances;
    if (__builtin_popcount(summed) != 1 || join->type.cell == SPRAT_F64 ||
        !(dots || made_by(join, ORIGIN_APPLY, FUNCTION_HAMMING)) ||
        a != (dots || distances ? AGGREGATE_MAX : AGGREGATE_MIN)) {
        return NULL;
    }
    p->attrs.metric = dots        ? SPRAT_METRIC_DOT
                      : distances ? SPRAT_METRIC_INVERSE_HAMMING
                                  : SPRAT_METRIC_HAMMING;
    p->depth = join->type.dimensions[__builtin_ctz(summed)];
    for (int i = 0; i < 2; i++) {
        const tensor_type *type = &join->origin.operands[i]->type;
        if (type_find(type, p->depth.name) < 0 || (!dots && type->cell != SPRAT_I8)) {
            return NULL;
        }
    }
    return !is_mapped(p->depth) && p->depth.size <= MOST_SIMILARITY_DEPTH ? join : NULL;
}

static dimension_set depth_of(const similarity_match *p, const tensor_type *t) {
    return 1U << type_find(t, p->depth.name);
}

/* Whether the operands share no other dimension. */
static bool meet_in_depth(const similarity_match *p) {
    const tensor_type *v = &p->vectors->type;
    return (type_shared(v, &p->queries->type) & real_dimensions(v) & ~depth_of(p, v)) == 0;
}

static bool match(const term *scores, aggregator a, dimension_set reduced, similarity_match *p) {
    const term *join = match_scores(scores, a, p);
    tensor_type gone = type_select(&scores->type, reduced & real_dimensions(&scores->type));
    if (!join || gone.count == 0) {
        return false;
    }
    int side = type_find(&join->origin.operands[1]->type, gone.dimensions[0].name) >= 0;
    p->vectors = join->origin.operands[side];
    p->queries = join->origin.operands[1 - side];
    p->members = type_shared(&p->vectors->type, &gone);
    return __builtin_popcount(p->members) == gone.count && meet_in_depth(p);
}

/* The cells of `t` as [rows, ..., depth], with the dimensions in `outer` first. */
static value *depth_last(compiler *c, const similarity_match *p, const term *t,
                         dimension_set outer) {
    tensor_type list = dimensions_first(&t->type, outer);
    list = dimensions_first(&list, ~depth_of(p, &list));
    return permute_cells(c, t->cells, &t->type, &list);
}

/* Stores the operator's last three inputs, and the rows that stand for the sets. False if the sets
 * do not lie in a way that it takes. */
static bool emit_sets(compiler *c, similarity_match *p, value **inputs, term *sets) {
    builder *b = &c->b;
    const term *t = p->vectors;
    dimension_set depth = depth_of(p, &t->type), kept = ~(p->members | depth);
    if (t->origin.kind == ORIGIN_UNPACK && p->attrs.metric == SPRAT_METRIC_DOT &&
        type_indexed(&t->type) < 2 * depth) {
        p->attrs.bits = (bit_order)t->origin.choice;
        t = t->origin.operands[0];
    }
    tensor_type members = type_select(&t->type, p->members), others = type_select(&t->type, kept);
    int64_t per_row = type_subspace(&members), size = t->type.dimensions[__builtin_ctz(depth)].size;
    grouping g = group_rows(c, t, ~kept);
    if (g.bounds && (type_subspace(&others) > 1 || (g.order && per_row > 1))) {
        return false;
    }
    value *cells = depth_last(c, p, t, kept);
    inputs[0] = g.bounds ? emit_reshape_to(b, cells, I64S(-1, size))
                         : emit_reshape_to(b, cells, I64S(-1, per_row, size));
    inputs[1] = g.bounds && per_row > 1
                    ? emit_binary_scalar(b, BINARY_MUL, g.bounds, (double)per_row)
                    : g.bounds;
    inputs[2] = g.order;
    *sets = g.rows;
    sets->cells = g.rows.labels == t->labels ? t->cells : NULL; /* for its number of rows */
    return true;
}

/* Where an operand has no subspaces, a result with a mapped dimension has none either. */
static const term *unless_empty(compiler *c, const term *result, const term *operand) {
    builder *b = &c->b;
    if (!has_index(result) || !has_index(operand)) {
        return result;
    }
    value *filled = emit_binary(b, BINARY_LESS, emit_slice(b, operand->bounds, 0, 0, -1),
                                emit_slice(b, operand->bounds, 0, 1, INT64_MAX));
    return keep_items(c, result, filled, operand->frame);
}

static const term *emit_best(compiler *c, similarity_match *p, const tensor_type *type) {
    builder *b = &c->b;
    value *inputs[4];
    term sets, queries = *p->queries;
    queries.type = type_select(&queries.type, ~depth_of(p, &queries.type));
    if (!emit_sets(c, p, inputs + 1, &sets)) {
        return NULL;
    }
    /* Queries that vary by item need one set, or one for each and a fixed number of them. */
    bool own = queries.frame != 0 && sets.frame != 0;
    if ((queries.frame != 0 && real_dimensions(&sets.type)) ||
        (own && (has_index(&queries) || queries.frame != sets.frame)) ||
        (queries.frame != 0 && !own && p->attrs.summed)) {
        return NULL;
    }
    value *cells = depth_last(c, p, p->queries, 0);
    cells = p->attrs.metric == SPRAT_METRIC_DOT ? emit_cast(b, cells, SPRAT_F32) : cells;
    inputs[0] =
        own ? emit_reshape_to(b, cells, I64S(0, type_subspace(&queries.type), p->depth.size))
            : emit_reshape_to(b, cells, I64S(-1, p->depth.size));
    value *best = emit(b, &op_best_similarity, &p->attrs, inputs, 4);
    if (!p->attrs.summed && queries.frame == 0) {
        note_growth(c, inputs[2] ? NULL : best,
                    type_subspace(type) * (has_index(&queries) ? USUAL_SUBSPACES : 1));
        const term *result = outer_term(c, &sets, &queries, best, type);
        return has_index(&sets) ? result : unless_empty(c, result, p->vectors);
    }
    const term *rows = p->attrs.summed ? &sets : &queries;
    best = emit_reshape_to(b, best, I64S(-1, type_subspace(type)));
    const term *result = term_keep(c, term_over(c, rows, type, permute_cells(c, best, type, type)));
    return unless_empty(c, result, p->attrs.summed ? p->queries : p->vectors);
}

/* Hamming distances are those to sets of one vector. */
static const term *fuse_distances(compiler *c, const term *join, dimension_set reduced,
                                  const tensor_type *type) {
    similarity_match p = {.attrs = {.empty_is_zero = true}};
    term sums = {.origin = {.kind = ORIGIN_REDUCE,
                            .choice = AGGREGATE_SUM,
                            .operands = {join},
                            .reduced = reduced}};
    if (!match_scores(&sums, AGGREGATE_MIN, &p)) {
        return NULL;
    }
    int side = join->origin.operands[1]->frame != 0;
    p.vectors = join->origin.operands[side];
    p.queries = join->origin.operands[1 - side];
    return meet_in_depth(&p) && p.queries->frame == 0 ? emit_best(c, &p, type) : NULL;
}

const term *fuse_similarity(compiler *c, const term *t, aggregator a, dimension_set reduced,
                            const tensor_type *type) {
    similarity_match p = {.attrs = {.empty_is_zero = true}};
    if (a != AGGREGATE_SUM) {
        return match(t, a, reduced, &p) ? emit_best(c, &p, type) : NULL;
    }
    if (made_by(t, ORIGIN_APPLY, FUNCTION_HAMMING)) {
        return fuse_distances(c, t, reduced, type);
    }
    if (t->origin.kind != ORIGIN_REDUCE ||
        !match(t->origin.operands[0], (aggregator)t->origin.choice, t->origin.reduced, &p)) {
        return NULL;
    }
    dimension_set real = real_dimensions(&t->type);
    p.attrs.summed = true;
    return (reduced & real) == (type_shared(&t->type, &p.queries->type) & real)
               ? emit_best(c, &p, type)
               : NULL;
}
