#include "kernels/norm.h"
#include "kernels/isa/vec_math.h"
#include "kernels/isa/vec_rows.h"
#include "kernels/reduce.h"

/* Each pass over a row waits for a sum across lanes from the one before. Short rows go through a
 * pass several at a time, so that those waits overlap. */
enum { BATCH_ROWS = 8, BATCH_ELEMENTS = 2048 };

/* A running sum in f32 takes at most this many terms before it is set aside. */
enum { SUM_TERMS = 128 };

static int64_t batch_size(int64_t length) {
    return clamp_i64(BATCH_ELEMENTS / length, 1, BATCH_ROWS);
}

/* ---- Softmax. A NaN that the maximum misses still reaches every result through the sum. ---- */

ALWAYS_INLINE float row_largest(const float *x, int64_t length) {
    int64_t tail = length % LANES, whole = length - tail, i = 0;
    vf largest = vf_keep_first(vf_load_n(x + whole, tail), tail, -INFINITY);
    for (; i + 4 * LANES <= whole; i += 4 * LANES) {
        vf front = vf_max(vf_load(x + i), vf_load(x + i + LANES));
        vf back = vf_max(vf_load(x + i + 2 * LANES), vf_load(x + i + 3 * LANES));
        largest = vf_max(largest, vf_max(front, back));
    }
    for (; i < whole; i += LANES) {
        largest = vf_max(largest, vf_load(x + i));
    }
    return vf_largest(largest);
}

/* A logarithm needs only the sum of the terms, for which the cheaper form is accurate enough. */
ALWAYS_INLINE vf softmax_term(vf below, bool log) {
    return log ? vf_exp2_nonpositive(below * LOG2_E) : vf_exp_nonpositive(below);
}

/* What to add to the sum. For a logarithm each lane holds back its largest term so far, since the
 * term of 1 would swallow the tiny ones. */
ALWAYS_INLINE vf softmax_addend(vf term, vf *held, bool log) {
    if (!log) {
        return term;
    }
    vf lesser = vf_min(*held, term);
    *held = vf_max(*held, term);
    return lesser;
}

/* Sums exp(x - largest) and stores the terms. For `log` it gives that sum less 1, and stores none.
 */
ALWAYS_INLINE float row_exponentials(float *to, const float *x, int64_t length, float largest,
                                     bool log) {
    int64_t tail = length % LANES, whole = length - tail;
    vf total = vf_zero(), held = vf_zero();
    for (int64_t i = 0; i < whole;) {
        vf sum = vf_zero();
        for (int64_t end = min_i64(whole, i + SUM_TERMS * LANES); i < end; i += LANES) {
            vf e = softmax_term(vf_load(x + i) - largest, log);
            sum += softmax_addend(e, &held, log);
            if (!log) {
                vf_store(to + i, e);
            }
        }
        total += sum;
    }
    if (tail > 0) {
        vf e = softmax_term(vf_load_n(x + whole, tail) - largest, log);
        total += softmax_addend(vf_keep_first(e, tail, 0), &held, log);
        if (!log) {
            vf_store_n(to + whole, e, tail);
        }
    }
    if (!log) {
        return vf_sum(total);
    }
    vf ones = vf_select(held >= 1.0F, held, vf_zero());
    return vf_sum(total + (held - ones)) + (vf_sum(ones) - 1);
}

ALWAYS_INLINE vf softmax_result(vf x, vf largest, vf divisor, bool log) {
    return log ? x - largest - divisor : x * divisor;
}

/* For `log`, `sum` is its logarithm. */
ALWAYS_INLINE void finish_row(float *to, const float *x, int64_t length, float largest, float sum,
                              bool log) {
    vf top = vf_splat(largest), divisor = vf_splat(log ? sum : 1 / sum);
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        vf_store(to + i, softmax_result(vf_load(x + i), top, divisor, log));
    }
    if (i < length) {
        vf last = vf_load_n(x + i, length - i);
        vf_store_n(to + i, softmax_result(last, top, divisor, log), length - i);
    }
}

ALWAYS_INLINE void softmax_batch(float *to, const float *from, int64_t rows, int64_t length,
                                 bool log) {
    float largest[BATCH_ROWS], sums[BATCH_ROWS];
    for (int64_t r = 0; r < rows; r++) {
        largest[r] = row_largest(from + r * length, length);
    }
    for (int64_t r = 0; r < rows; r++) {
        sums[r] = row_exponentials(to + r * length, from + r * length, length, largest[r], log);
    }
    for (int64_t r = 0; log && r < rows; r += LANES) {
        int64_t count = min_i64(LANES, rows - r);
        vf_store_n(sums + r, vf_log1p(vf_load_n(sums + r, count)), count);
    }
    for (int64_t r = 0; r < rows; r++) {
        finish_row(to + r * length, (log ? from : to) + r * length, length, largest[r], sums[r],
                   log);
    }
}

ALWAYS_INLINE void softmax_strip(float *to, const float *from, int64_t pitch, int64_t rows,
                                 int64_t lanes, bool log) {
    vf largest = vf_splat(-INFINITY), total = vf_zero(), held = vf_zero();
    for (int64_t r = 0; r < rows; r++) {
        largest = vf_max(largest, vf_load_n(from + r * pitch, lanes));
    }
    for (int64_t r = 0; r < rows;) {
        vf sum = vf_zero();
        for (int64_t end = min_i64(rows, r + SUM_TERMS); r < end; r++) {
            vf e = softmax_term(vf_load_n(from + r * pitch, lanes) - largest, log);
            sum += softmax_addend(e, &held, log);
            if (!log) {
                vf_store_n(to + r * pitch, e, lanes);
            }
        }
        total += sum;
    }
    vf divisor = log ? vf_log1p(total) : 1.0F / total;
    for (int64_t r = 0; r < rows; r++) {
        vf x = vf_load_n((log ? from : to) + r * pitch, lanes);
        vf_store_n(to + r * pitch, softmax_result(x, largest, divisor, log), lanes);
    }
}

static void softmax_columns(float *to, const float *from, int64_t pitch, int64_t rows,
                            int64_t columns, bool log) {
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        softmax_strip(to + c, from + c, pitch, rows, LANES, log);
    }
    if (c < columns) {
        softmax_strip(to + c, from + c, pitch, rows, columns - c, log);
    }
}

/* Rows that fit one vector become columns, which fill every lane and need no sum across them. */
static void softmax_short_rows(float *to, const float *from, int64_t rows, int64_t length,
                               bool log) {
    for (int64_t first = 0; first < rows; first += LANES) {
        int64_t count = min_i64(LANES, rows - first);
        vf tile[LANES];
#pragma GCC unroll 16
        for (int r = 0; r < LANES; r++) {
            tile[r] = vf_load_n(from + (first + min_i64(r, count - 1)) * length, length);
        }
        vf_transpose(tile);
        softmax_columns((float *)tile, (const float *)tile, LANES, length, LANES, log);
        vf_transpose(tile);
        for (int r = 0; r < count; r++) {
            vf_store_n(to + (first + r) * length, tile[r], length);
        }
    }
}

static void softmax_rows(float *to, const float *from, int64_t rows, int64_t length, bool log) {
    if (length <= LANES) {
        softmax_short_rows(to, from, rows, length, log);
        return;
    }
    for (int64_t r = 0, batch = batch_size(length); r < rows; r += batch) {
        int64_t count = min_i64(batch, rows - r);
        if (log) {
            softmax_batch(to + r * length, from + r * length, count, length, true);
        } else {
            softmax_batch(to + r * length, from + r * length, count, length, false);
        }
    }
}

/* ---- Normalisation. Squares are taken around the mean, so a large mean costs no accuracy. ---- */

ALWAYS_INLINE vf add_term(vf sum, vf x, bool square) {
    return square ? vf_fma(x, x, sum) : sum + x;
}

/* Sums x - centre, or its square, over four vectors at a time that lie `pitch` apart. */
ALWAYS_INLINE vf sum_strip(const float *x, int64_t pitch, int64_t count, int64_t lanes, vf centre,
                           bool square) {
    vf sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) {
            sums[k] = add_term(sums[k], vf_load_n(x + (i + k) * pitch, lanes) - centre, square);
        }
    }
    for (; i < count; i++) {
        sums[0] = add_term(sums[0], vf_load_n(x + i * pitch, lanes) - centre, square);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

ALWAYS_INLINE float sum_row(const float *x, int64_t length, float centre, bool square) {
    int64_t tail = length % LANES;
    vf sum = sum_strip(x, LANES, length / LANES, LANES, vf_splat(centre), square);
    if (tail > 0) {
        vf last = vf_load_n(x + length - tail, tail) - centre;
        sum = add_term(sum, vf_keep_first(last, tail, 0), square);
    }
    return vf_sum(sum);
}

/* Where the elements hardly differ, the mean's rounding error is all that would be normalised. The
 * sum is then taken again, of the distances from the first, which are 0 in a constant row. */
ALWAYS_INLINE vi is_nearly_constant(vf mean, vf squares, int64_t count) {
    vf error = mean * MEAN_ERROR_BOUND;
    vi varies = (squares > error * error * (float)count) & (squares < INFINITY);
    return (mean != 0) & ~varies;
}

static __attribute__((noinline)) void refine_row_moments(float *mean, float *squares,
                                                         const float *x, int64_t length) {
    if (is_nearly_constant(vf_splat(*mean), vf_splat(*squares), length)[0]) {
        *mean = x[0] + sum_row(x, length, x[0], false) / (float)length;
        *squares = sum_row(x, length, *mean, true);
    }
}

/* Of up to BATCH_ROWS adjacent rows. */
ALWAYS_INLINE void row_moments(float *means, float *squares, const float *x, int64_t rows,
                               int64_t length, bool rms) {
    for (int64_t r = 0; r < rows; r++) {
        means[r] = rms ? 0 : sum_row(x + r * length, length, 0, false) / (float)length;
    }
    for (int64_t r = 0; r < rows; r++) {
        squares[r] = sum_row(x + r * length, length, means[r], true);
        if (x[r * length] == x[(r + 1) * length - 1]) { /* as in every constant row */
            refine_row_moments(&means[r], &squares[r], x + r * length, length);
        }
    }
}

ALWAYS_INLINE vf normalized(vf x, vf mean, vf factor, vf scale, vf bias) {
    return vf_fma((x - mean) * factor, scale, bias);
}

ALWAYS_INLINE void normalize_row(float *to, const float *x, float mean, float factor, cursor scale,
                                 cursor bias, int64_t count) {
    vf means = vf_splat(mean), factors = vf_splat(factor);
    for (; count >= LANES; count -= LANES, to += LANES, x += LANES) {
        vf_store(to,
                 normalized(vf_load(x), means, factors, cursor_next(&scale), cursor_next(&bias)));
    }
    if (count > 0) {
        vf y = normalized(vf_load_n(x, count), means, factors, vf_load_n(scale.at, count),
                          vf_load_n(bias.at, count));
        vf_store_n(to, y, count);
    }
}

static void layer_norm(const norm_rows *job, int64_t begin, int64_t end) {
    static const float one = 1, zero = 0;
    vf room[2];
    cursor scale = cursor_of((operand){job->scale ? job->scale : &one, !job->scale}, &room[0]);
    cursor bias = cursor_of((operand){job->bias ? job->bias : &zero, !job->bias}, &room[1]);
    int64_t length = job->length, batch = batch_size(length);
    for (int64_t first = begin; first < end; first += batch) {
        int64_t rows = min_i64(batch, end - first), offset = first * length;
        const float *x = (const float *)job->from + offset;
        if (job->residual) {
            ISA_NAME(binary_kernels)
                .f32(BINARY_ADD, job->sum + offset, (operand){.data = x},
                     (operand){.data = job->residual + offset}, rows * length);
            x = job->sum + offset;
        }
        float means[BATCH_ROWS], squares[BATCH_ROWS], factors[BATCH_ROWS];
        row_moments(means, squares, x, rows, length, job->rms);
        for (int64_t r = 0; r < rows; r++) {
            factors[r] = 1 / sqrtf(squares[r] / (float)length + job->epsilon);
        }
        for (int64_t r = 0; r < rows; r++) {
            if (job->period) {
                int64_t own = (first + r) % job->period;
                scale = cursor_of(
                    (operand){job->scale ? (const float *)job->scale + own : &one, true}, &room[0]);
                bias = cursor_of(
                    (operand){job->bias ? (const float *)job->bias + own : &zero, true}, &room[1]);
            }
            normalize_row((float *)job->to + offset + r * length, x + r * length, means[r],
                          factors[r], scale, bias, length);
        }
    }
}

ALWAYS_INLINE void strip_moments(float *means, float *squares, const float *from, int64_t pitch,
                                 int64_t rows, int64_t lanes, bool rms) {
    vf mean = rms ? vf_zero() : sum_strip(from, pitch, rows, lanes, vf_zero(), false) / (float)rows;
    vf spread = sum_strip(from, pitch, rows, lanes, mean, true);
    vi again = is_nearly_constant(mean, spread, rows);
    if (vi_any(again)) {
        vf first = vf_load_n(from, lanes);
        vf shift = sum_strip(from, pitch, rows, lanes, first, false) / (float)rows;
        mean = vf_select(again, first + shift, mean);
        spread = sum_strip(from, pitch, rows, lanes, mean, true);
    }
    vf_store_n(means, mean, lanes);
    vf_store_n(squares, spread, lanes);
}

static void moments(float *means, float *squares, const float *from, int64_t pitch, int64_t rows,
                    int64_t columns, bool rms) {
    if (pitch == 1) {
        row_moments(means, squares, from, 1, rows, rms);
        return;
    }
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        strip_moments(means + c, squares + c, from + c, pitch, rows, LANES, rms);
    }
    if (c < columns) {
        strip_moments(means + c, squares + c, from + c, pitch, rows, columns - c, rms);
    }
}

static void normalize(float *to, const operand from[NORM_OPERANDS], int64_t count) {
    vf room[NORM_OPERANDS];
    cursor x = cursor_of(from[NORM_X], &room[NORM_X]);
    cursor mean = cursor_of(from[NORM_MEAN], &room[NORM_MEAN]);
    cursor factor = cursor_of(from[NORM_FACTOR], &room[NORM_FACTOR]);
    cursor scale = cursor_of(from[NORM_SCALE], &room[NORM_SCALE]);
    cursor bias = cursor_of(from[NORM_BIAS], &room[NORM_BIAS]);
    for (; count >= LANES; count -= LANES, to += LANES) {
        vf_store(to, normalized(cursor_next(&x), cursor_next(&mean), cursor_next(&factor),
                                cursor_next(&scale), cursor_next(&bias)));
    }
    if (count > 0) {
        vf y = normalized(vf_load_n(x.at, count), vf_load_n(mean.at, count),
                          vf_load_n(factor.at, count), vf_load_n(scale.at, count),
                          vf_load_n(bias.at, count));
        vf_store_n(to, y, count);
    }
}

const norm_kernels ISA_NAME(norm_kernels) = {
    .softmax_rows = softmax_rows,
    .softmax_columns = softmax_columns,
    .layer_norm = layer_norm,
    .moments = moments,
    .normalize = normalize,
};
