#include "passes/pulse/lengths.h"

#include "base/watch.h"
#include "ops/math/elementwise.h"
#include "tensor/formula.h"

enum { LONGEST_PERIOD = 1 << 24, MOST_SAMPLES = 256, SAMPLE_WORK = 256 };

int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : greatest_common_divisor(b, a % b);
}

/* Both of these saturate just past LONGEST_PERIOD. */
static int64_t common_multiple(int64_t a, int64_t b) {
    return min_i64(a / greatest_common_divisor(a, b) * b, LONGEST_PERIOD + 1);
}

static int64_t period_of(dim size) {
    int64_t period = 1;
    for (int i = 0; size.formula && i < size.formula->count; i++) {
        const atom *const *factors = size.formula->terms[i].factors;
        for (int j = 0; j < MAX_FACTORS && factors[j]; j++) {
            const atom *a = factors[j];
            int64_t own = common_multiple(period_of(a->left), period_of(a->right));
            if (a->kind == ATOM_DIV && dim_is_fixed(a->right)) {
                own *= clamp_i64(a->right.value, 1, LONGEST_PERIOD + 1);
            }
            period = common_multiple(period, min_i64(own, LONGEST_PERIOD + 1));
        }
    }
    return period;
}

status timeline_of(const graph *g, dim length, timeline *result) {
    int64_t period = 1;
    for (const node *n = g->first; n; n = n->next) {
        for (int i = 0; i < n->output_count; i++) {
            const fact *f = &n->outputs[i]->fact;
            for (int axis = 0; axis < f->rank; axis++) {
                period = common_multiple(period, period_of(f->shape[axis]));
            }
        }
    }
    *result = (timeline){
        .length = length, .period = period, .far = round_up((int64_t)LONGEST_PERIOD * 4, period)};
    return period <= LONGEST_PERIOD
               ? SPRAT_OK
               : fail(SPRAT_ERROR_LIMIT, "the model's strides need a pulse of over 2^24 frames");
}

typedef struct length_binding {
    dim symbol;
    int64_t number;
} length_binding;

static dim bind(void *context, dim symbol) {
    const length_binding *b = context;
    return dim_equal(symbol, b->symbol) ? dim_of(b->number) : dim_unknown();
}

bool size_at(const timeline *t, dim size, int64_t length, int64_t *result) {
    dim number = dim_substitute(size, bind, &(length_binding){t->length, length});
    *result = number.value;
    return dim_is_fixed(number);
}

static bool growth_over_period(const timeline *t, dim size, int64_t *growth) {
    int64_t sizes[3] = {0};
    for (int i = 0; i < 3; i++) {
        if (!size_at(t, size, t->far + i * t->period, &sizes[i])) {
            return false;
        }
    }
    *growth = sizes[1] - sizes[0];
    return *growth == sizes[2] - sizes[1] && *growth >= 0 && *growth <= MAX_ELEMENTS;
}

bool size_growth(const timeline *t, dim size, int64_t frames, int64_t *growth) {
    int64_t total = 0;
    if (!growth_over_period(t, size, &total) || __builtin_mul_overflow(total, frames, &total)) {
        return false;
    }
    *growth = total / t->period;
    return total % t->period == 0;
}

bool size_is_steady(const timeline *t, dim size, int64_t *result) {
    bool steady = size_at(t, size, t->far, result);
    int64_t period = dim_is_fixed(size) ? 0 : period_of(size);
    /* Spread over the period, as a size that depends on the phase may change only once in it. */
    for (int64_t phase = period; steady && phase > 0; phase -= ceil_div(period, MOST_SAMPLES)) {
        int64_t at = 0, before = 0;
        steady = size_at(t, size, t->far + phase, &at) && at == *result &&
                 size_at(t, size, t->far + phase - 1, &before) && before == *result;
    }
    return steady;
}

bool size_at_most(const timeline *t, dim size, int64_t *most) {
    int64_t growth = 0;
    if (size_is_steady(t, size, most)) {
        return true;
    }
    bool known = growth_over_period(t, size, &growth) && growth == 0;
    *most = 0;
    for (int64_t phase = period_of(size); known && phase > 0; phase--) {
        int64_t here = 0;
        known = size_at(t, size, t->far + phase, &here) && !watch_stops(SAMPLE_WORK);
        *most = max_i64(*most, here);
    }
    return known;
}

int64_t smallest_pulse(const timeline *t, const graph *g) {
    int64_t pulse = 1;
    for (const node *n = g->first; n; n = n->next) {
        for (int i = 0; i < n->output_count; i++) {
            const fact *f = &n->outputs[i]->fact;
            for (int axis = 0; axis < f->rank; axis++) {
                int64_t growth = 0;
                if (!dim_is_fixed(f->shape[axis]) &&
                    growth_over_period(t, f->shape[axis], &growth)) {
                    pulse = common_multiple(pulse,
                                            t->period / greatest_common_divisor(t->period, growth));
                }
            }
        }
    }
    return pulse;
}

static value *emit_atom(builder *b, const atom *a, value *length) {
    if (a->kind == ATOM_SYMBOL) {
        return length;
    }
    value *left = emit_size(b, a->left, length), *right = emit_size(b, a->right, length);
    if (a->kind != ATOM_DIV) {
        return emit_binary(b, a->kind == ATOM_MIN ? BINARY_MIN : BINARY_MAX, left, right);
    }
    value *multiple = emit_binary(b, BINARY_SUB, left, emit_binary(b, BINARY_MOD, left, right));
    return emit_binary(b, BINARY_DIV, multiple, right);
}

value *emit_size(builder *b, dim size, value *length) {
    value *total = NULL;
    for (int i = 0; size.formula && i < size.formula->count; i++) {
        const monomial *t = &size.formula->terms[i];
        value *product = emit_i64(b, t->coefficient);
        for (int j = 0; j < MAX_FACTORS && t->factors[j]; j++) {
            product = emit_binary(b, BINARY_MUL, emit_atom(b, t->factors[j], length), product);
        }
        total = total ? emit_binary(b, BINARY_ADD, total, product) : product;
    }
    return total ? total : emit_i64(b, size.value);
}
