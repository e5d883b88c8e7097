#include "tensor/dim.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/formula.h"

static bool both_fixed(dim a, dim b) {
    return !a.formula && !b.formula;
}

static bool either_unknown(dim a, dim b) {
    return dim_is_unknown(a) || dim_is_unknown(b);
}

static const atom *atom_of_kind(dim d, atom_kind kind) {
    const atom *a = dim_atom(d);
    return a && a->kind == kind ? a : NULL;
}

bool dim_is_symbol(dim d) {
    return atom_of_kind(d, ATOM_SYMBOL) != NULL;
}

const char *dim_name(dim d) {
    return dim_is_symbol(d) ? dim_atom(d)->name : NULL;
}

dim dim_add(dim a, dim b) {
    if (both_fixed(a, b)) {
        return __builtin_add_overflow(a.value, b.value, &a.value) ? dim_unknown() : a;
    }
    sum total = sum_of(a), other = sum_of(b);
    total.pool = total.pool ? total.pool : other.pool;
    total.unknown |= other.unknown;
    for (int i = 0; i < other.count; i++) {
        sum_add(&total, other.terms[i]);
    }
    return sum_finish(&total);
}

dim dim_sub(dim a, dim b) {
    if (both_fixed(a, b)) {
        return __builtin_sub_overflow(a.value, b.value, &a.value) ? dim_unknown() : a;
    }
    return dim_add(a, dim_mul(b, dim_of(-1)));
}

dim dim_mul(dim a, dim b) {
    if (both_fixed(a, b)) {
        return __builtin_mul_overflow(a.value, b.value, &a.value) ? dim_unknown() : a;
    }
    sum left = sum_of(a), right = sum_of(b);
    sum product = {.pool = left.pool ? left.pool : right.pool, .unknown = either_unknown(a, b)};
    for (int i = 0; i < left.count; i++) {
        for (int j = 0; j < right.count; j++) {
            monomial t = term_product(&left.terms[i], &right.terms[j]);
            product.unknown |= t.coefficient == 0;
            sum_add(&product, t);
        }
    }
    return sum_finish(&product);
}

/* The greatest number that divides `divisor`, which is positive, and every coefficient. */
static int64_t common_factor(const sum *s, int64_t divisor) {
    for (int i = 0; i < s->count; i++) {
        for (int64_t other = s->terms[i].coefficient % divisor; other != 0;) {
            int64_t remainder = divisor % other;
            divisor = other < 0 ? -other : other;
            other = remainder;
        }
    }
    return divisor;
}

/* (x/a + y)/b is (x + y*a)/(a*b), which keeps a stack of strided layers to one division. */
static dim divide_flat(dim numerator, int64_t divisor) {
    sum s = sum_of(numerator);
    for (const monomial *t = s.terms; t < s.terms + s.count; t++) {
        const atom *inner = t->coefficient == 1 && !t->factors[1] ? t->factors[0] : NULL;
        if (inner && inner->kind == ATOM_DIV && dim_is_fixed(inner->right)) {
            dim rest = dim_sub(numerator, dim_of_atom(s.pool, inner));
            return dim_div(dim_add(inner->left, dim_mul(rest, inner->right)),
                           dim_mul(inner->right, dim_of(divisor)));
        }
    }
    return dim_compound(ATOM_DIV, numerator, dim_of(divisor));
}

/* Takes out what divides evenly, and leaves a constant in (-divisor, 0] under the division. */
static dim divide_by_positive(dim a, int64_t divisor) {
    sum all = sum_of(a);
    sum whole = {.pool = all.pool}, rest = {.pool = all.pool};
    int64_t constant = 0;
    for (int i = 0; i < all.count; i++) {
        monomial t = all.terms[i];
        if (!t.factors[0]) {
            constant = t.coefficient;
        } else if (t.coefficient % divisor == 0) {
            t.coefficient /= divisor;
            sum_add(&whole, t);
        } else {
            sum_add(&rest, t);
        }
    }
    int64_t factor = common_factor(&rest, divisor);
    for (int i = 0; i < rest.count; i++) {
        rest.terms[i].coefficient /= factor;
    }
    divisor /= factor;
    constant = floor_div(constant, factor);
    sum_add(&whole, (monomial){.coefficient = ceil_div(constant, divisor)});
    if (rest.count == 0) {
        return sum_finish(&whole);
    }
    int64_t remainder = constant % divisor;
    sum_add(&rest, (monomial){.coefficient = remainder > 0 ? remainder - divisor : remainder});
    return dim_add(sum_finish(&whole), divide_flat(sum_finish(&rest), divisor));
}

/* A coefficient of 0 means that `divisor` does not divide `t`. */
static monomial term_quotient(const monomial *t, const monomial *divisor) {
    monomial quotient = {0};
    int matched = 0, kept = 0;
    for (int i = 0; i < MAX_FACTORS && t->factors[i]; i++) {
        if (t->factors[i] == divisor->factors[matched]) {
            matched++;
        } else {
            quotient.factors[kept++] = t->factors[i];
        }
    }
    bool all_matched = matched == MAX_FACTORS || !divisor->factors[matched];
    if (all_matched && t->coefficient != INT64_MIN && t->coefficient % divisor->coefficient == 0) {
        quotient.coefficient = t->coefficient / divisor->coefficient;
    }
    return quotient;
}

/* Guesses the quotient from the divisor's first term, and checks it. */
static dim divide_by_formula(dim a, dim b) {
    sum all = sum_of(a), guess = {.pool = b.formula->pool};
    for (int i = 0; i < all.count; i++) {
        sum_add(&guess, term_quotient(&all.terms[i], &b.formula->terms[0]));
    }
    dim quotient = sum_finish(&guess);
    return dim_equal(dim_mul(quotient, b), a) ? quotient : dim_compound(ATOM_DIV, a, b);
}

dim dim_div(dim a, dim b) {
    if (either_unknown(a, b) || dim_is(b, 0)) {
        return dim_unknown();
    }
    if (b.formula) {
        return divide_by_formula(a, b);
    }
    if (b.value < 0) {
        return dim_div(dim_sub(dim_of(0), a), dim_sub(dim_of(0), b));
    }
    return a.formula ? divide_by_positive(a, b.value) : dim_of(floor_div(a.value, b.value));
}

dim dim_ceil_div(dim a, dim b) {
    if (dim_is_fixed(b) && b.value > 0 && !dim_is(a, INT64_MIN)) {
        return dim_add(dim_div(dim_sub(a, dim_of(1)), b), dim_of(1));
    }
    return dim_sub(dim_of(0), dim_div(dim_sub(dim_of(0), a), b));
}

bool dim_equal(dim a, dim b) {
    return a.formula == b.formula && a.value == b.value && !dim_is_unknown(a);
}

bool dim_less(dim a, dim b) {
    return both_fixed(a, b) ? a.value < b.value : dim_bounds(dim_sub(b, a)).low > 0;
}

bool dim_differ(dim a, dim b) {
    return dim_less(a, b) || dim_less(b, a);
}

bool dim_at_most(dim a, dim b) {
    if (both_fixed(a, b)) {
        return a.value <= b.value;
    }
    if (dim_bounds(dim_sub(b, a)).low >= 0) {
        return true;
    }
    const atom *least = atom_of_kind(a, ATOM_MIN), *greatest = atom_of_kind(b, ATOM_MAX);
    if (least) {
        return dim_at_most(least->left, b) || dim_at_most(least->right, b);
    }
    return greatest && (dim_at_most(a, greatest->left) || dim_at_most(a, greatest->right));
}

dim dim_min(dim a, dim b) {
    return dim_at_most(a, b) ? a : dim_at_most(b, a) ? b : dim_compound(ATOM_MIN, a, b);
}

dim dim_max(dim a, dim b) {
    return dim_at_most(a, b) ? b : dim_at_most(b, a) ? a : dim_compound(ATOM_MAX, a, b);
}

/* Whether broadcasting with `part` can only leave `whole` as it is. */
static bool absorbs(dim whole, dim part) {
    if (dim_equal(whole, part) || dim_is(part, 1) || (dim_is_fixed(whole) && whole.value != 1)) {
        return true;
    }
    /* Such as the first S rows of a table of positions, against S. */
    const atom *least = atom_of_kind(part, ATOM_MIN);
    if (least && dim_equal(least->left, whole) && dim_less(dim_of(0), least->right)) {
        return true;
    }
    const atom *joined = atom_of_kind(whole, ATOM_BROADCAST);
    return joined && (absorbs(joined->left, part) || absorbs(joined->right, part));
}

dim dim_broadcast(dim a, dim b) {
    return absorbs(a, b) ? a : absorbs(b, a) ? b : dim_compound(ATOM_BROADCAST, a, b);
}

static dim substitute_atom(dim_pool *pool, const atom *a, dim_replace_fn *replace, void *context) {
    static dim (*const combine[])(dim, dim) = {
        [ATOM_DIV] = dim_div,
        [ATOM_MIN] = dim_min,
        [ATOM_MAX] = dim_max,
        [ATOM_BROADCAST] = dim_broadcast,
    };
    if (a->kind == ATOM_SYMBOL) {
        return replace(context, dim_of_atom(pool, a));
    }
    dim left = dim_substitute(a->left, replace, context);
    return combine[a->kind](left, dim_substitute(a->right, replace, context));
}

dim dim_substitute(dim d, dim_replace_fn *replace, void *context) {
    if (dim_is_fixed(d) || dim_is_unknown(d)) {
        return d;
    }
    dim total = dim_of(0);
    for (const monomial *t = d.formula->terms; t < d.formula->terms + d.formula->count; t++) {
        dim product = dim_of(t->coefficient);
        for (int i = 0; i < MAX_FACTORS && t->factors[i]; i++) {
            product =
                dim_mul(product, substitute_atom(d.formula->pool, t->factors[i], replace, context));
        }
        total = dim_add(total, product);
    }
    return total;
}

bool dim_mentions(dim d, dim symbol) {
    for (int i = 0; d.formula && i < d.formula->count; i++) {
        const atom *const *factors = d.formula->terms[i].factors;
        for (int j = 0; j < MAX_FACTORS && factors[j]; j++) {
            if (factors[j] == dim_atom(symbol) || dim_mentions(factors[j]->left, symbol) ||
                dim_mentions(factors[j]->right, symbol)) {
                return true;
            }
        }
    }
    return false;
}

static void print_operand(text *out, dim d) {
    bool bare = dim_is_fixed(d) || dim_is_symbol(d);
    text_format(out, "%s", bare ? "" : "(");
    dim_print(out, d);
    text_format(out, "%s", bare ? "" : ")");
}

static void print_atom(text *out, const atom *a, bool alone) {
    if (a->kind == ATOM_SYMBOL) {
        text_format(out, "%s", a->name ? a->name : "?");
    } else if (a->kind == ATOM_DIV) {
        text_format(out, "%s", alone ? "" : "(");
        print_operand(out, a->left);
        text_format(out, "/");
        print_operand(out, a->right);
        text_format(out, "%s", alone ? "" : ")");
    } else {
        text_format(out, "%s(",
                    a->kind == ATOM_MIN   ? "min"
                    : a->kind == ATOM_MAX ? "max"
                                          : "broadcast");
        dim_print(out, a->left);
        text_format(out, ",");
        dim_print(out, a->right);
        text_format(out, ")");
    }
}

static void print_term(text *out, const monomial *t, bool first) {
    uint64_t magnitude = t->coefficient < 0 ? -(uint64_t)t->coefficient : (uint64_t)t->coefficient;
    text_format(out, "%s", t->coefficient < 0 ? "-" : first ? "" : "+");
    bool with_number = magnitude != 1 || !t->factors[0];
    if (with_number) {
        text_format(out, "%" PRIu64, magnitude);
    }
    for (int i = 0; i < MAX_FACTORS && t->factors[i]; i++) {
        text_format(out, "%s", with_number || i > 0 ? "*" : "");
        print_atom(out, t->factors[i], t->coefficient == 1 && !t->factors[1]);
    }
}

void dim_print(text *out, dim d) {
    if (dim_is_fixed(d)) {
        text_format(out, "%" PRId64, d.value);
    } else if (dim_is_unknown(d)) {
        text_format(out, "?");
    } else {
        for (int i = 0; i < d.formula->count; i++) {
            print_term(out, &d.formula->terms[i], i == 0);
        }
    }
}

label dim_label(dim d) {
    text out = {0};
    dim_print(&out, d);
    return text_finish_label(&out);
}
