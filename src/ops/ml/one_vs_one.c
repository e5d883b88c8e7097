#include <math.h>
#include <string.h>

#include "ops/ml/tabular.h"

enum { MOST_CLASSES = 1 << 15 };

static int64_t pair_count(int64_t classes) {
    return classes * (classes - 1) / 2;
}

static status infer_one_vs_one(inference *c) {
    int classes = ((const one_vs_one_attrs *)c->attrs)->classes;
    if (c->in[0]->type != SPRAT_F32 || classes < 2 || classes > MOST_CLASSES) {
        return fail(SPRAT_ERROR_MODEL, "it takes float32, and from 2 to %d classes", MOST_CLASSES);
    }
    if (dim_differ(fact_dim(c->in[0], -1), dim_of(pair_count(classes)))) {
        return fail(SPRAT_ERROR_SHAPE, "a row needs one number for each pair of classes");
    }
    return infer_rows(c, 0, dim_of(classes));
}

static void count_wins(const float *decisions, int64_t classes, float *wins) {
    for (int64_t i = 0; i < classes; i++) {
        wins[i] = (float)i; /* less its losses to the earlier classes, below */
    }
    for (int64_t i = 0; i < classes; i++) {
        int won = 0;
        for (int64_t j = i + 1; j < classes; j++) {
            int first_wins = *decisions++ > 0;
            won += first_wins;
            wins[j] -= (float)first_wins;
        }
        wins[i] += (float)won;
    }
}

/* The matrix Q for which p'Qp measures how far probabilities p are from explaining the decisions.
 */
static void fill_disagreement(const float *decisions, int64_t classes, double *q) {
    const double least = 1e-7;
    memset(q, 0, (size_t)(classes * classes) * sizeof *q);
    for (int64_t i = 0; i < classes; i++) {
        for (int64_t j = i + 1; j < classes; j++, decisions++) {
            double win = *decisions < least       ? least
                         : *decisions > 1 - least ? 1 - least
                                                  : *decisions;
            q[i * classes + i] += (1 - win) * (1 - win);
            q[j * classes + j] += win * win;
            q[i * classes + j] = q[j * classes + i] = -win * (1 - win);
        }
    }
}

/* Sets slopes = Qp, and gives p'Qp. */
static double measure(const double *q, const double *p, int64_t classes, double *slopes) {
    double total = 0;
    for (int64_t i = 0; i < classes; i++) {
        double slope = 0;
        for (int64_t j = 0; j < classes; j++) {
            slope += q[i * classes + j] * p[j];
        }
        slopes[i] = slope;
        total += slope * p[i];
    }
    return total;
}

/* The second method of Wu, Lin and Weng (2004): minimises p'Qp one class at a time. It stops as
 * early as LIBSVM does, since that is what the training library reports. */
static void couple(const float *decisions, int64_t classes, double *work, float *probabilities) {
    double *p = work, *slopes = p + classes, *q = slopes + classes;
    fill_disagreement(decisions, classes, q);
    for (int64_t i = 0; i < classes; i++) {
        p[i] = 1 / (double)classes;
    }
    for (int64_t round = 0; round < max_i64(100, classes); round++) {
        double total = measure(q, p, classes, slopes);
        bool settled = true;
        for (int64_t i = 0; i < classes; i++) {
            settled &= fabs(slopes[i] - total) * (double)classes < 0.005;
        }
        if (settled) {
            break;
        }
        for (int64_t i = 0; i < classes; i++) {
            const double *row = q + i * classes;
            double change = (total - slopes[i]) / row[i], shrink = 1 / (1 + change);
            total = (total + change * (change * row[i] + 2 * slopes[i])) * shrink * shrink;
            p[i] += change;
            for (int64_t j = 0; j < classes; j++) {
                slopes[j] = (slopes[j] + change * row[j]) * shrink;
                p[j] *= shrink;
            }
        }
    }
    for (int64_t i = 0; i < classes; i++) {
        probabilities[i] = (float)p[i];
    }
}

static int64_t work_doubles(const one_vs_one_attrs *attrs) {
    return attrs->probabilities ? round_up((int64_t)attrs->classes * (attrs->classes + 2), 8) : 0;
}

static status prepare_one_vs_one(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = (size_t)(work_doubles(s->attrs) * s->threads) * sizeof(double);
    return SPRAT_OK;
}

static void decisions_range(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const one_vs_one_attrs *attrs = s->attrs;
    for (int64_t i = begin; i < end; i++) {
        const float *decisions = (const float *)s->in->data + i * pair_count(attrs->classes);
        float *to = (float *)s->out->data + i * attrs->classes;
        if (attrs->probabilities) {
            couple(decisions, attrs->classes, (double *)s->scratch + worker * work_doubles(attrs),
                   to);
        } else {
            count_wins(decisions, attrs->classes, to);
        }
    }
}

static status run_one_vs_one(const step *s, const run_context *c) {
    const one_vs_one_attrs *attrs = s->attrs;
    pool_long_ranges(c->pool, view_count(s->out) / attrs->classes,
                     4 * pair_count(attrs->classes) + 32 * work_doubles(attrs), decisions_range,
                     (void *)s);
    return SPRAT_OK;
}

const op op_one_vs_one = {
    .name = "duels", /* as saved models spell it */
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(one_vs_one_attrs),
    .fields = (const field[]){FIELD(one_vs_one_attrs, classes),
                              FIELD(one_vs_one_attrs, probabilities),
                              {0}},
    .infer = infer_one_vs_one,
    .prepare = prepare_one_vs_one,
    .run = run_one_vs_one,
    .map_axis = map_axis_of_rows,
};
