#include "kernels/norm_f64.h"
#include "kernels/isa/vec_typed.h"

/* The first n lanes of `v`, and `rest` in the others. */
ALWAYS_INLINE vd keep_first(vd v, int64_t n, double rest) {
    return (vd)vf_select(vi_lane_numbers() < (int32_t)(2 * n), (vf)v, (vf)vd_splat(rest));
}

/* Vectors `step` apart: along one row, or down some columns. Only the last of a row is short. */
typedef struct vector_line {
    int64_t start, count, step, lanes, last_lanes;
    bool is_row;
} vector_line;

static int64_t line_count(const matrix_span *m, bool along_rows) {
    return along_rows ? m->rows : ceil_div(m->columns, DOUBLES);
}

ALWAYS_INLINE vector_line line_of(const matrix_span *m, bool along_rows, int64_t i) {
    if (along_rows) {
        return (vector_line){.start = i * m->pitch,
                             .count = (m->columns + DOUBLES - 1) / DOUBLES,
                             .step = DOUBLES,
                             .lanes = DOUBLES,
                             .last_lanes = (m->columns - 1) % DOUBLES + 1,
                             .is_row = true};
    }
    int64_t n = min_i64(DOUBLES, m->columns - i * DOUBLES);
    return (vector_line){
        .start = i * DOUBLES, .count = m->rows, .step = m->pitch, .lanes = n, .last_lanes = n};
}

/* ---- Softmax. A NaN that the maximum misses still reaches every result through the sum. ---- */

static void softmax_line(double *to, const double *x, vector_line l, bool log) {
    vd largest = vd_splat(-INFINITY), sum = vd_splat(0), peaks = sum;
    for (int64_t i = 0; i < l.count; i++) {
        int64_t n = i + 1 < l.count ? l.lanes : l.last_lanes;
        largest = vd_max(keep_first(vd_load_n(x + i * l.step, n), n, -INFINITY), largest);
    }
    largest = l.is_row ? vd_spread(largest, true) : largest;
    /* The peaks are counted apart, so that the logarithm keeps a tiny sum. */
    for (int64_t i = 0; i < l.count; i++) {
        int64_t n = i + 1 < l.count ? l.lanes : l.last_lanes;
        vd below = keep_first(vd_load_n(x + i * l.step, n) - largest, n, -INFINITY);
        vd term = ISA_NAME(vd_exp)(below);
        peaks += vd_select(below == 0, term, vd_splat(0));
        sum += vd_select(below == 0, vd_splat(0), term);
        vd_store_n(to + i * l.step, log ? below : term, n);
    }
    sum = l.is_row ? vd_spread(sum, false) : sum;
    peaks = l.is_row ? vd_spread(peaks, false) : peaks;
    vd divisor = log ? ISA_NAME(vd_log1p)(keep_first(sum + (peaks - 1), l.lanes, 0)) : sum + peaks;
    for (int64_t i = 0; i < l.count; i++) {
        int64_t n = i + 1 < l.count ? l.lanes : l.last_lanes;
        vd y = vd_load_n(to + i * l.step, n);
        vd_store_n(to + i * l.step, log ? y - divisor : y / divisor, n);
    }
}

static void softmax(double *to, const matrix_span *m, bool along_rows, bool log) {
    for (int64_t i = 0, lines = line_count(m, along_rows); i < lines; i++) {
        vector_line l = line_of(m, along_rows, i);
        softmax_line(to + l.start, (const double *)m->data + l.start, l, log);
    }
}

/* ---- Normalisation ---- */

ALWAYS_INLINE vd sum_around(const double *x, int64_t length, vd centre, bool square) {
    int64_t tail = length % DOUBLES, whole = length - tail;
    vd sum = keep_first(vd_load_n(x + whole, tail) - centre, tail, 0);
    sum = square ? sum * sum : sum;
    for (int64_t i = 0; i < whole; i += DOUBLES) {
        vd distance = vd_load(x + i) - centre;
        sum += square ? distance * distance : distance;
    }
    return vd_spread(sum, false);
}

/* The scale or bias of n elements of a row. */
ALWAYS_INLINE vd parameter_at(const norm_rows *job, const double *parameter, double absent,
                              int64_t row, int64_t i, int64_t n) {
    return !parameter    ? vd_splat(absent)
           : job->period ? vd_splat(parameter[row % job->period])
                         : vd_load_n(parameter + i, n);
}

static void layer_norm(const norm_rows *job, int64_t begin, int64_t end) {
    int64_t length = job->length;
    for (int64_t r = begin; r < end; r++) {
        const double *x = (const double *)job->from + r * length;
        double *to = (double *)job->to + r * length;
        /* Around the first element, so that equal numbers have an exact mean. */
        double mean =
            job->rms ? 0 : x[0] + sum_around(x, length, vd_splat(x[0]), false)[0] / (double)length;
        double variance = sum_around(x, length, vd_splat(mean), true)[0] / (double)length;
        double factor = 1 / sqrt(variance + job->epsilon);
        for (int64_t i = 0; i < length; i += DOUBLES) {
            int64_t n = min_i64(DOUBLES, length - i);
            vd y =
                (vd_load_n(x + i, n) - mean) * factor * parameter_at(job, job->scale, 1, r, i, n);
            vd_store_n(to + i, y + parameter_at(job, job->bias, 0, r, i, n), n);
        }
    }
}

ALWAYS_INLINE vd load_as_doubles(bool wide, const void *x, int64_t i, int64_t n) {
    return wide ? vd_load_n((const double *)x + i, n)
                : vd_from_floats(vf_load_n((const float *)x + i, n), 0);
}

/* Sums in f64, where no square of an f32 overflows. */
ALWAYS_INLINE void unit_line(row_norm norm, bool wide, void *to, const void *x, vector_line l) {
    vd total = vd_splat(0);
    for (int64_t i = 0; i < l.count; i++) {
        vd a = vd_abs(load_as_doubles(wide, x, l.start + i * l.step,
                                      i + 1 < l.count ? l.lanes : l.last_lanes));
        total = norm == NORM_MAX ? vd_max(a, total) : total + (norm == NORM_L2 ? a * a : a);
    }
    total = !l.is_row ? total : norm == NORM_MAX ? vd_spread(total, true) : vd_spread(total, false);
    vd length = vd_select(total == 0, vd_splat(1), norm == NORM_L2 ? vd_sqrt(total) : total);
    vd inverse = wide ? length : 1 / length;
    for (int64_t i = 0; i < l.count; i++) {
        int64_t at = l.start + i * l.step, n = i + 1 < l.count ? l.lanes : l.last_lanes;
        vd y = load_as_doubles(wide, x, at, n);
        if (wide) {
            vd_store_n((double *)to + at, y / length, n);
        } else {
            vf_store_n((float *)to + at, vf_from_doubles(y * inverse, y * inverse), n);
        }
    }
}

static void unit_lines(row_norm norm, void *to, const matrix_span *from, bool along_rows) {
    const matrix_span m = *from;
    for (int64_t i = 0, lines = line_count(&m, along_rows); i < lines; i++) {
        if (m.type == SPRAT_F64) {
            unit_line(norm, true, to, m.data, line_of(&m, along_rows, i));
        } else {
            unit_line(norm, false, to, m.data, line_of(&m, along_rows, i));
        }
    }
}

const norm_f64_kernels ISA_NAME(norm_f64_kernels) = {
    .softmax = softmax, .layer_norm = layer_norm, .unit_lines = unit_lines};
