#include "ops/text/cast_text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/locale.h"
#include "ops/math/arithmetic.h"
#include "tensor/tensor.h"

enum { NUMBER_TEXT = 40 };

/* `decimals` of the digits follow the point. Several times faster than snprintf. */
static int format_digits(char *out, bool negative, uint64_t digits, int decimals) {
    for (; decimals > 0 && digits % 10 == 0; decimals--) {
        digits /= 10;
    }
    int places = 1;
    for (uint64_t rest = digits; rest >= 10 || places <= decimals; rest /= 10) {
        places++;
    }
    int size = negative + places + (decimals > 0);
    *out = '-';
    char *at = out + size;
    for (int place = 0; place < places; place++, digits /= 10) {
        if (place == decimals && place > 0) {
            *--at = '.';
        }
        *--at = (char)('0' + digits % 10);
    }
    return size;
}

/* For the floats that "%g" writes without an exponent. Each product below is exact in a double. */
static int format_plain_float(char *out, double x) {
    double scale = 1;
    int decimals = 0;
    for (; fabs(x) * scale < 1e5; decimals++) { /* FLT_DIG digits, to start with */
        scale *= 10;
    }
    for (; (float)(rint(x * scale) / scale) != x; decimals++) {
        scale *= 10;
    }
    return format_digits(out, x < 0, (uint64_t)rint(fabs(x) * scale), decimals);
}

static int format_float(char *out, double x, bool wide) {
    if (!wide && fabs(x) >= 1e-4 && fabs(x) < 999999) {
        return format_plain_float(out, x);
    }
    if (!isfinite(x)) {
        return snprintf(out, NUMBER_TEXT, "%s", isnan(x) ? "NaN" : x > 0 ? "INF" : "-INF");
    }
    /* "%g" drops the zeros at the end, so fewer digits than these need no try of their own. */
    for (int digits = wide ? DBL_DIG : FLT_DIG;; digits++) {
        int size = snprintf(out, NUMBER_TEXT, "%.*g", digits, x);
        if (digits == DBL_DECIMAL_DIG || (wide ? strtod(out, NULL) : strtof(out, NULL)) == x) {
            return size;
        }
    }
}

static int format_number(char *out, dtype type, const stage *wide, int64_t i) {
    if (dtype_is_float(type)) {
        return format_float(out, wide->f64[i], type == SPRAT_F64);
    }
    uint64_t x = (uint64_t)wide->i64[i];
    bool negative = wide->i64[i] < 0 && type != SPRAT_U64;
    return format_digits(out, negative, negative ? 0 - x : x, 0);
}

status cast_to_text(sprat_string *to, dtype type, const void *from, int64_t count, arena *heap) {
    void *previous = locale_enter_plain();
    if (!previous) {
        return fail_memory();
    }
    status result = SPRAT_OK;
    for (int64_t first = 0; first < count && result == SPRAT_OK; first += STAGE_ELEMENTS) {
        int64_t part = min_i64(STAGE_ELEMENTS, count - first);
        char digits[STAGE_ELEMENTS][NUMBER_TEXT];
        stage wide;
        cast_row(dtype_is_float(type) ? SPRAT_F64 : SPRAT_I64, &wide, type,
                 element_at(type, from, first), part);
        for (int64_t i = 0; i < part; i++) {
            to[first + i] =
                (sprat_string){digits[i], (size_t)format_number(digits[i], type, &wide, i)};
        }
        result = elements_rehome(SPRAT_STRING, to + first, part, heap);
    }
    locale_leave(previous);
    return result;
}

/* Whether a conversion that stopped at `stop` read something, and left nothing but spaces. */
static bool read_all(const char *start, const char *stop, const char *end) {
    if (stop == start) {
        return false;
    }
    while (stop < end && isspace((unsigned char)*stop)) {
        stop++;
    }
    return stop == end;
}

/* Integers are read as such, since a double cannot hold them all. */
static bool parse_number(dtype type, void *to, const char *start, size_t size,
                         cast_options options) {
    char *stop;
    if (dtype_is_integer(type)) {
        errno = 0;
        int64_t x =
            strchr(start, '-') ? strtoll(start, &stop, 10) : (int64_t)strtoull(start, &stop, 10);
        if (errno == 0 && read_all(start, stop, start + size)) {
            cast_row(type, to, SPRAT_I64, &x, 1);
            return true;
        }
    }
    double x = type == SPRAT_F32 ? strtof(start, &stop) : strtod(start, &stop);
    cast_row_with(type, to, SPRAT_F64, &x, 1, options);
    return read_all(start, stop, start + size);
}

/* Shows the start of a string, without its control characters. */
static status refuse_string(char *string, size_t size, int64_t index) {
    int shown = size < NUMBER_TEXT ? (int)size : NUMBER_TEXT;
    for (int i = 0; i < shown; i++) {
        string[i] = isprint((unsigned char)string[i]) ? string[i] : (char)'?';
    }
    return fail(SPRAT_ERROR_SHAPE, "element %" PRId64 ", \"%.*s\", is not a number", index, shown,
                string);
}

status cast_from_text(dtype type, void *to, const sprat_string *from, int64_t count,
                      cast_options options, arena *heap) {
    void *previous = locale_enter_plain();
    if (!previous) {
        return fail_memory();
    }
    status result = SPRAT_OK;
    for (int64_t i = 0; i < count && result == SPRAT_OK; i++) {
        char *ended = arena_text(heap, from[i].size ? from[i].data : "", from[i].size);
        if (!ended) {
            result = fail_memory();
        } else if (!parse_number(type, element_at(type, to, i), ended, from[i].size, options)) {
            result = refuse_string(ended, from[i].size, i);
        }
    }
    locale_leave(previous);
    return result;
}
