#include "tensor/formula.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/arena.h"
#include "base/map.h"
#include "base/memory.h"
#include "tensor/tensor.h"

struct dim_pool {
    atomic_long references;
    arena arena;
    map symbols, atoms, formulas;
    int next_id;
    bool exhausted;
};

static const formula unknown = {.bounds = {-INFINITY, INFINITY}};

status dim_pool_create(dim_pool **pool) {
    *pool = mem_calloc(1, sizeof **pool);
    if (!*pool) {
        return fail_memory();
    }
    (*pool)->references = 1;
    return SPRAT_OK;
}

dim_pool *dim_pool_retain(dim_pool *pool) {
    pool->references++;
    return pool;
}

void dim_pool_release(dim_pool *pool) {
    if (pool && --pool->references == 0) {
        map_free(&pool->symbols);
        map_free(&pool->atoms);
        map_free(&pool->formulas);
        arena_free(&pool->arena);
        mem_free(pool);
    }
}

status dim_pool_check(const dim_pool *pool) {
    return pool->exhausted ? fail_memory() : SPRAT_OK;
}

static dim exhaust(dim_pool *pool) {
    pool->exhausted = true;
    return dim_unknown();
}

dim dim_unknown(void) {
    return (dim){0, &unknown};
}

bool dim_is_unknown(dim d) {
    return d.formula == &unknown;
}

bounds dim_bounds(dim d) {
    return d.formula ? d.formula->bounds : (bounds){(double)d.value, (double)d.value};
}

void dim_assume_size(dim d) {
    if (d.formula && d.formula != &unknown && d.formula->bounds.low < 0) {
        ((formula *)d.formula)->bounds.low = 0;
    }
}

sum sum_of(dim d) {
    sum s = {.unknown = dim_is_unknown(d)};
    if (d.formula) {
        s.pool = d.formula->pool;
        s.count = d.formula->count;
        memcpy(s.terms, d.formula->terms, (size_t)s.count * sizeof(monomial));
    } else if (d.value != 0) {
        s.terms[s.count++].coefficient = d.value;
    }
    return s;
}

static int compare_factors(const monomial *a, const monomial *b) {
    for (int i = 0; i < MAX_FACTORS; i++) {
        int left = a->factors[i] ? a->factors[i]->id : INT32_MAX;
        int right = b->factors[i] ? b->factors[i]->id : INT32_MAX;
        if (left != right) {
            return left < right ? -1 : 1;
        }
    }
    return 0;
}

void sum_add(sum *s, monomial t) {
    int place = 0;
    while (place < s->count && compare_factors(&s->terms[place], &t) < 0) {
        place++;
    }
    monomial *at = s->terms + place;
    size_t bytes_from_here = (size_t)(s->count - place) * sizeof t;
    if (place < s->count && compare_factors(at, &t) == 0) {
        s->unknown |= __builtin_add_overflow(at->coefficient, t.coefficient, &at->coefficient);
        if (at->coefficient == 0) {
            memmove(at, at + 1, bytes_from_here - sizeof t);
            s->count--;
        }
    } else if (s->count == MAX_TERMS) {
        s->unknown = true;
    } else if (t.coefficient != 0) {
        memmove(at + 1, at, bytes_from_here);
        *at = t;
        s->count++;
    }
}

monomial term_product(const monomial *a, const monomial *b) {
    monomial product = {0};
    int i = 0, j = 0;
    for (int count = 0;; count++) {
        const atom *left = i < MAX_FACTORS ? a->factors[i] : NULL;
        const atom *right = j < MAX_FACTORS ? b->factors[j] : NULL;
        if (!left && !right) {
            break;
        }
        if (count == MAX_FACTORS) {
            return (monomial){0};
        }
        bool left_first = left && (!right || left->id <= right->id);
        product.factors[count] = left_first ? a->factors[i++] : b->factors[j++];
    }
    bool overflow = __builtin_mul_overflow(a->coefficient, b->coefficient, &product.coefficient);
    return overflow ? (monomial){0} : product;
}

static bounds multiply_bounds(bounds a, bounds b) {
    double corners[] = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
    bounds product = {INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(corners); i++) {
        double corner = isnan(corners[i]) ? 0 : corners[i];
        product = (bounds){fmin(product.low, corner), fmax(product.high, corner)};
    }
    return product;
}

/* Returns the weight. */
static int measure(const sum *s, bounds *total) {
    int weight = 0;
    *total = (bounds){0, 0};
    for (const monomial *t = s->terms; t < s->terms + s->count; t++) {
        bounds product = dim_bounds(dim_of(t->coefficient));
        for (int i = 0; i < MAX_FACTORS && t->factors[i]; i++) {
            product = multiply_bounds(product, t->factors[i]->bounds);
            weight += t->factors[i]->weight;
        }
        *total = (bounds){total->low + product.low, total->high + product.high};
    }
    return weight;
}

dim sum_finish(const sum *s) {
    if (s->unknown) {
        return dim_unknown();
    }
    if (s->count == 0 || !s->terms[0].factors[0]) {
        return dim_of(s->count ? s->terms[0].coefficient : 0);
    }
    size_t bytes = (size_t)s->count * sizeof(monomial);
    formula *f = map_get(&s->pool->formulas, s->terms, bytes);
    if (f) {
        return (dim){0, f};
    }
    bounds range;
    int weight = measure(s, &range);
    if (weight > MAX_WEIGHT) {
        return dim_unknown();
    }
    f = arena_alloc(&s->pool->arena, 1, sizeof *f + bytes);
    if (!f) {
        return exhaust(s->pool);
    }
    *f = (formula){.pool = s->pool,
                   .id = s->pool->next_id++,
                   .weight = weight,
                   .count = s->count,
                   .bounds = range};
    memcpy(f->terms, s->terms, bytes);
    bool stored = map_put(&s->pool->formulas, f->terms, bytes, f) == SPRAT_OK;
    return stored ? (dim){0, f} : exhaust(s->pool);
}

const atom *dim_atom(dim d) {
    const formula *f = d.formula;
    bool bare = f && f->count == 1 && f->terms[0].coefficient == 1 && !f->terms[0].factors[1];
    return bare ? f->terms[0].factors[0] : NULL;
}

dim dim_of_atom(dim_pool *pool, const atom *a) {
    return a ? sum_finish(&(sum){.pool = pool, .count = 1, .terms = {{1, {a}}}}) : exhaust(pool);
}

static atom *add_atom(dim_pool *pool, atom a) {
    a.id = pool->next_id++;
    return arena_copy(&pool->arena, &a, sizeof a);
}

static atom *add_symbol(dim_pool *pool, const char *name) {
    atom symbol = {.kind = ATOM_SYMBOL, .weight = 1, .bounds = {0, (double)MAX_ELEMENTS}};
    symbol.name = name ? arena_string(&pool->arena, name) : NULL;
    return name && !symbol.name ? NULL : add_atom(pool, symbol);
}

dim dim_fresh(dim_pool *pool, const char *name) {
    return dim_of_atom(pool, add_symbol(pool, name));
}

dim dim_symbol(dim_pool *pool, const char *name) {
    atom *symbol = map_get(&pool->symbols, name, strlen(name));
    if (!symbol) {
        symbol = add_symbol(pool, name);
        if (!symbol || map_put(&pool->symbols, symbol->name, strlen(name), symbol) != SPRAT_OK) {
            return exhaust(pool);
        }
    }
    return dim_of_atom(pool, symbol);
}

static bounds compound_bounds(atom_kind kind, bounds a, bounds b) {
    switch (kind) {
    case ATOM_MIN:
        return (bounds){fmin(a.low, b.low), fmin(a.high, b.high)};
    case ATOM_MAX:
        return (bounds){fmax(a.low, b.low), fmax(a.high, b.high)};
    case ATOM_BROADCAST:
        return (bounds){0, fmax(a.high, b.high)};
    default:
        if (b.low == b.high && b.low > 0) {
            return (bounds){floor(a.low / b.low), floor(a.high / b.low)};
        }
        return a.low >= 0 && b.low >= 0 ? (bounds){0, a.high} : unknown.bounds;
    }
}

static int id_of(dim d) {
    return d.formula ? d.formula->id : INT32_MAX;
}

static int weight_of(dim d) {
    return d.formula ? d.formula->weight : 0;
}

dim dim_compound(atom_kind kind, dim left, dim right) {
    if (dim_is_unknown(left) || dim_is_unknown(right)) {
        return dim_unknown();
    }
    if (kind != ATOM_DIV && id_of(left) > id_of(right)) {
        return dim_compound(kind, right, left);
    }
    dim_pool *pool = left.formula ? left.formula->pool : right.formula->pool;
    int64_t key[] = {kind, id_of(left), left.value, id_of(right), right.value};
    atom *a = map_get(&pool->atoms, key, sizeof key);
    if (!a) {
        a = add_atom(pool, (atom){
                               .kind = kind,
                               .weight = 1 + weight_of(left) + weight_of(right),
                               .left = left,
                               .right = right,
                               .bounds = compound_bounds(kind, dim_bounds(left), dim_bounds(right)),
                           });
        const void *kept_key = arena_copy(&pool->arena, key, sizeof key);
        if (!a || !kept_key || map_put(&pool->atoms, kept_key, sizeof key, a) != SPRAT_OK) {
            return exhaust(pool);
        }
    }
    return dim_of_atom(pool, a);
}
