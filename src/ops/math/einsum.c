#include "ops/math/einsum.h"

#include <string.h>

#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/shape/check.h"
#include "ops/shape/shape.h"

/* Axes are labelled by numbers: those of an ellipsis, counted from its end, then A-Z, then a-z. */
enum { FIRST_LETTER = MAX_RANK, LABELS = FIRST_LETTER + 52, MOST_OPERANDS = 1024 };
_Static_assert(LABELS <= 64, "a set of labels is one word");

typedef uint64_t label_set;

typedef struct einsum_operand {
    value *value;
    int rank;
    int labels[MAX_RANK];
    int letters, before_ellipsis; /* of an operand, as it is written */
} einsum_operand;

static label_set set_of(int name) {
    return (label_set)1 << name;
}

static label_set labels_of(const einsum_operand *t) {
    label_set set = 0;
    for (int axis = 0; axis < t->rank; axis++) {
        set |= set_of(t->labels[axis]);
    }
    return set;
}

static int axis_of(const einsum_operand *t, int name) {
    int axis = 0;
    while (axis < t->rank && t->labels[axis] != name) {
        axis++;
    }
    return axis;
}

/* Appends the labels of `from` that are in `set`, in its order. */
static void append_labels(builder *b, einsum_operand *to, const einsum_operand *from,
                          label_set set) {
    for (int axis = 0; axis < from->rank; axis++) {
        if (!(set & set_of(from->labels[axis]))) {
            continue;
        }
        if (to->rank == MAX_RANK) {
            builder_fail(b, SPRAT_ERROR_UNSUPPORTED, "a partial result has over %d axes", MAX_RANK);
            return;
        }
        to->labels[to->rank++] = from->labels[axis];
    }
}

/* ---- Reading the equation ---- */

/* Reads the letters up to a comma, an arrow or the end. `ellipsis` is where one stood, or -1. */
static status read_term(const char **cursor, einsum_operand *t, int *ellipsis) {
    const char *c = *cursor;
    *ellipsis = -1;
    for (; *c && *c != ',' && strncmp(c, "->", 2) != 0; c++) {
        bool upper = *c >= 'A' && *c <= 'Z', lower = *c >= 'a' && *c <= 'z';
        if (*ellipsis < 0 && strncmp(c, "...", 3) == 0) {
            *ellipsis = t->rank;
            c += 2;
        } else if ((upper || lower) && t->rank < MAX_RANK) {
            t->labels[t->rank++] = FIRST_LETTER + (upper ? *c - 'A' : *c - 'a' + 26);
        } else if (*c != ' ') {
            return fail(SPRAT_ERROR_MODEL, "a term may hold %d letters and one '...'", MAX_RANK);
        }
    }
    *cursor = c;
    return SPRAT_OK;
}

static status insert_ellipsis(einsum_operand *t, int at, int count) {
    if (t->rank + count > MAX_RANK) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "the result has over %d axes", MAX_RANK);
    }
    memmove(t->labels + at + count, t->labels + at, (size_t)(t->rank - at) * sizeof(int));
    for (int i = 0; i < count; i++) {
        t->labels[at + i] = count - 1 - i;
    }
    t->rank += count;
    return SPRAT_OK;
}

static status read_operand(const char **cursor, einsum_operand *t, int index, int *ellipsis_rank) {
    int at = 0, rank = t->value->fact.rank;
    TRY(read_term(cursor, t, &at));
    if (rank == RANK_UNKNOWN) { /* merge_ellipses() has removed any */
        return SPRAT_OK;
    }
    if (at < 0 ? rank != t->rank : rank < t->rank) {
        return fail(SPRAT_ERROR_SHAPE, "operand %d has %d axes, but its term has %d letters", index,
                    rank, t->rank);
    }
    *ellipsis_rank = (int)max_i64(*ellipsis_rank, rank - t->rank);
    return at < 0 ? SPRAT_OK : insert_ellipsis(t, at, rank - t->rank);
}

static status implicit_result(const int uses[LABELS], int ellipsis_rank, einsum_operand *result) {
    for (int name = FIRST_LETTER; name < LABELS; name++) {
        if (uses[name] == 1) {
            if (result->rank == MAX_RANK) {
                return fail(SPRAT_ERROR_UNSUPPORTED, "the result has over %d axes", MAX_RANK);
            }
            result->labels[result->rank++] = name;
        }
    }
    return insert_ellipsis(result, 0, ellipsis_rank);
}

static status read_equation(const char *c, einsum_operand *terms, int count,
                            einsum_operand *result) {
    int uses[LABELS] = {0}, ellipsis_rank = 0, at = 0;
    for (int i = 0; i < count; i++) {
        TRY(read_operand(&c, &terms[i], i, &ellipsis_rank));
        if ((*c == ',') != (i + 1 < count)) {
            return fail(SPRAT_ERROR_MODEL, "it needs a term for each of the %d operands", count);
        }
        c += *c == ',';
        for (int axis = 0; axis < terms[i].rank; axis++) {
            uses[terms[i].labels[axis]]++;
        }
    }
    if (!*c) {
        return implicit_result(uses, ellipsis_rank, result);
    }
    c += strlen("->");
    TRY(read_term(&c, result, &at));
    bool valid = !*c;
    for (int axis = 0; axis < result->rank; axis++) {
        valid &= uses[result->labels[axis]] > 0 && axis_of(result, result->labels[axis]) == axis;
    }
    if (!valid) {
        return fail(SPRAT_ERROR_MODEL, "the result must be one term of distinct, known letters");
    }
    return at < 0 ? SPRAT_OK : insert_ellipsis(result, at, ellipsis_rank);
}

/* ---- Ellipses of unknown length ---- */

/* Puts the first `count` axes last, or brings them back. */
static value *rotate_axes(builder *b, value *x, int count, bool back) {
    for (int i = 0; i < count; i++) {
        x = back ? emit_move_axis(b, x, -1, 0) : emit_move_axis(b, x, 0, -1);
    }
    return x;
}

/* Finds each term's letters and ellipsis. Returns whether an ellipsis has an unknown length. */
static bool locate_ellipses(const char *c, einsum_operand *terms, int count) {
    bool unknown = false;
    for (int i = 0; i < count; i++, c += *c == ',') {
        einsum_operand letters = {0};
        if (read_term(&c, &letters, &terms[i].before_ellipsis) != SPRAT_OK) {
            return false; /* read_equation() says why */
        }
        terms[i].letters = letters.rank;
        unknown |= terms[i].before_ellipsis >= 0 && terms[i].value->fact.rank == RANK_UNKNOWN;
    }
    return unknown;
}

/* Broadcasts the ellipses to one shape, which it returns, and makes each of them one axis. */
static value *merge_ellipses(builder *b, einsum_operand *terms, int count) {
    value *all = emit_i64(b, 0);
    for (einsum_operand *t = terms; t < terms + count; t++) {
        if (t->before_ellipsis >= 0) {
            t->value = rotate_axes(b, t->value, t->before_ellipsis, false);
            all = emit_expand(
                b, all, emit_shape_range(b, t->value, 0, t->letters ? -t->letters : INT64_MAX));
        }
    }
    value *shape = emit_shape(b, all);
    value *size = emit_unsqueeze(b, emit_reduce(b, REDUCE_PRODUCT, shape, NULL, false), 0);
    for (einsum_operand *t = terms; t < terms + count; t++) {
        if (t->before_ellipsis >= 0) {
            value *own =
                emit_shape_range(b, t->value, t->letters ? -t->letters : INT64_MAX, INT64_MAX);
            value *x = emit_expand(b, t->value, emit_concat(b, 0, INPUTS(shape, own)));
            x = emit_reshape(
                b, x,
                emit_reshape_to(b, emit_concat(b, 0, INPUTS(size, own)), I64S(t->letters + 1)));
            t->value = rotate_axes(b, x, t->before_ellipsis, true);
        }
    }
    return shape;
}

static value *unmerge_ellipsis(builder *b, value *y, const einsum_operand *result, value *shape) {
    int axis = axis_of(result, 0);
    if (axis == result->rank) {
        return y;
    }
    value *after = emit_shape_range(b, y, axis + 1, INT64_MAX);
    return emit_reshape(b, y,
                        emit_concat(b, 0, INPUTS(emit_shape_range(b, y, 0, axis), shape, after)));
}

/* ---- One operand ---- */

/* The value of `t` with its axes in the order of `like`, and with size 1 for those that it lacks.
 */
static value *arranged(builder *b, const einsum_operand *t, const einsum_operand *like) {
    int order[MAX_RANK] = {0}, count = 0;
    for (int axis = 0; axis < like->rank; axis++) {
        if (axis_of(t, like->labels[axis]) < t->rank) {
            order[count++] = axis_of(t, like->labels[axis]);
        }
    }
    value *x = emit_transpose(b, t->value, order, count);
    for (int axis = 0; axis < like->rank; axis++) {
        if (axis_of(t, like->labels[axis]) == t->rank) {
            x = emit_unsqueeze(b, x, axis);
        }
    }
    return x;
}

/* The size of axes [begin, end) together, of shape [1]. */
static value *span_of(builder *b, value *x, int begin, int end) {
    value *size = emit_i64s(b, I64S(1));
    for (int axis = begin; axis < end; axis++) {
        size = emit_binary(b, BINARY_MUL, size, emit_size_of_axis(b, x, axis));
    }
    return size;
}

/* Replaces two axes with their diagonal, which is every n + 1st element of the two together. */
static void take_diagonal(builder *b, einsum_operand *t, int first, int second) {
    value *x = emit_move_axis(b, emit_move_axis(b, t->value, second, -1), first, -2);
    value *side = emit_size_of_axis(b, x, -1);
    x = emit_check(b, x, emit_binary(b, BINARY_EQUAL, side, emit_size_of_axis(b, x, -2)),
                   "axes with one letter must have one size");
    value *area = span_of(b, x, -2, 0);
    x = emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, -2), area)));
    x = emit(b, &op_slice, NULL,
             INPUTS(x, emit_i64s(b, I64S(0)), area, emit_i64s(b, I64S(-1)),
                    emit_binary_scalar(b, BINARY_ADD, side, 1)));
    t->value = emit_move_axis(b, x, -1, first);
    t->rank--;
    memmove(t->labels + second, t->labels + second + 1, (size_t)(t->rank - second) * sizeof(int));
}

static void take_diagonals(builder *b, einsum_operand *t) {
    for (int axis = t->rank - 1; axis > 0; axis--) {
        if (axis_of(t, t->labels[axis]) < axis) {
            take_diagonal(b, t, axis_of(t, t->labels[axis]), axis);
        }
    }
}

static void sum_all_but(builder *b, einsum_operand *t, label_set kept) {
    int64_t axes[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < t->rank; axis++) {
        if (!(kept & set_of(t->labels[axis]))) {
            axes[count++] = axis;
        }
    }
    if (count > 0) {
        einsum_operand rest = {
            .value = emit_reduce(b, REDUCE_SUM, t->value, emit_i64s(b, axes, count), false)};
        append_labels(b, &rest, t, kept);
        *t = rest;
    }
}

/* ---- Two operands ---- */

/* Merges axes [begin, middle) into one, and [middle, rank) into another. */
static value *as_matrices(builder *b, value *x, int begin, int middle, int rank) {
    if (middle - begin == 1 && rank - middle == 1) {
        return x;
    }
    return emit_reshape(
        b, x,
        emit_concat(b, 0,
                    INPUTS(emit_shape_range(b, x, 0, begin), span_of(b, x, begin, middle),
                           span_of(b, x, middle, rank))));
}

/* Stretches the last `count` axes of x where they have size 1 and those of `other` do not. */
static value *stretched(builder *b, value *x, value *other, int count) {
    for (int axis = -count; axis < 0; axis++) {
        dim size = fact_dim(&x->fact, axis), wanted = fact_dim(&other->fact, axis);
        if (!dim_equal(size, wanted) && !dim_differ(size, dim_of(1))) {
            return emit_expand(b, x, emit_shape_range(b, other, -count, INT64_MAX));
        }
    }
    return x;
}

static einsum_operand contract(builder *b, einsum_operand x, einsum_operand y, label_set kept) {
    sum_all_but(b, &x, kept | labels_of(&y));
    sum_all_but(b, &y, kept | labels_of(&x));
    label_set shared = labels_of(&x) & labels_of(&y), summed = shared & ~kept;
    einsum_operand result = {0};
    append_labels(b, &result, &x, shared & kept);
    einsum_operand left = result, right = result;
    int batch = result.rank;
    append_labels(b, &result, &x, ~shared);
    append_labels(b, &result, &y, ~shared);
    if (!summed) {
        result.value =
            emit_binary(b, BINARY_MUL, arranged(b, &x, &result), arranged(b, &y, &result));
        return result;
    }
    append_labels(b, &left, &x, ~shared);
    append_labels(b, &left, &x, summed);
    append_labels(b, &right, &y, ~shared);
    append_labels(b, &right, &x, summed);
    int count = __builtin_popcountll(summed);
    value *l = arranged(b, &x, &left), *r = arranged(b, &y, &right);
    value *rows = as_matrices(b, stretched(b, l, r, count), batch, left.rank - count, left.rank);
    value *columns =
        as_matrices(b, stretched(b, r, l, count), batch, right.rank - count, right.rank);
    result.value = emit(b, &op_matmul, &(matmul_attrs){.transpose_b = true}, INPUTS(rows, columns));
    if (left.rank - count != batch + 1 || right.rank - count != batch + 1) {
        value *shape = emit_concat(b, 0,
                                   INPUTS(emit_shape_range(b, result.value, 0, batch),
                                          emit_shape_range(b, l, batch, -count),
                                          emit_shape_range(b, r, batch, -count)));
        result.value = emit_reshape(b, result.value, shape);
    }
    return result;
}

/* Brings forward the term whose product with the first leaves the fewest axes. */
static void choose_partner(einsum_operand *terms, int count, const einsum_operand *result) {
    label_set once = 0, twice = 0, mine = labels_of(&terms[0]);
    for (int i = 1; i < count; i++) {
        twice |= once & labels_of(&terms[i]);
        once |= labels_of(&terms[i]);
    }
    int best = 1, fewest = LABELS + 1;
    for (int i = 1; i < count; i++) {
        label_set theirs = labels_of(&terms[i]), later = twice | (once & ~theirs);
        int axes = __builtin_popcountll((mine | theirs) & (later | labels_of(result)));
        if (axes < fewest) {
            fewest = axes;
            best = i;
        }
    }
    einsum_operand partner = terms[best];
    terms[best] = terms[1];
    terms[1] = partner;
}

static value *combine(builder *b, einsum_operand *terms, int count, const einsum_operand *result) {
    for (int i = 0; i < count; i++) {
        take_diagonals(b, &terms[i]);
    }
    for (; count > 1 && b->status == SPRAT_OK; terms++, count--) {
        choose_partner(terms, count, result);
        label_set kept = labels_of(result);
        for (int i = 2; i < count; i++) {
            kept |= labels_of(&terms[i]);
        }
        terms[1] = contract(b, terms[0], terms[1], kept);
    }
    sum_all_but(b, terms, labels_of(result));
    return arranged(b, terms, result);
}

value *emit_einsum(builder *b, const char *equation, value *const *operands, int count) {
    if (count > MOST_OPERANDS) {
        return builder_fail(b, SPRAT_ERROR_UNSUPPORTED, "over %d operands", MOST_OPERANDS);
    }
    einsum_operand *terms = mem_calloc((size_t)count, sizeof(einsum_operand)), result = {0};
    if (!terms) {
        return builder_fail_memory(b);
    }
    for (int i = 0; i < count; i++) {
        terms[i].value = operands[i];
    }
    bool merges = b->status == SPRAT_OK && locate_ellipses(equation, terms, count);
    value *merged = merges ? merge_ellipses(b, terms, count) : NULL;
    status read =
        b->status == SPRAT_OK ? read_equation(equation, terms, count, &result) : b->status;
    value *sum = read == SPRAT_OK
                     ? combine(b, terms, count, &result)
                     : builder_fail(b, read, "in the equation '%s', %s", equation, error_message());
    mem_free(terms);
    return merged ? unmerge_ellipsis(b, sum, &result, merged) : sum;
}
