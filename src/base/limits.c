#include "base/limits.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/os/machine.h"
#include "base/os/stack.h"
#include "base/os/threads.h"
#include "base/text.h"

#define KIB(count) ((int64_t)(count) << 10)
#define MIB(count) ((int64_t)(count) << 20)
#define TIB(count) ((int64_t)(count) << 40)

static const char VARIABLE[] = "SPRAT_LIMITS";
static const char SEPARATORS[] = ",; \t\r\n";
static const char MULTIPLES[] = "KMGT";

/* The largest values are more than any machine has, and keep later sums from overflowing. */
static const struct {
    const char *name;
    int64_t usual, most;
} rules[SPRAT_LIMIT_COUNT] = {
    [SPRAT_LIMIT_MEMORY] = {.name = "memory", .usual = TIB(16), .most = TIB(16)},
    [SPRAT_LIMIT_TENSOR_BYTES] = {.name = "tensor_bytes", .usual = TIB(16), .most = TIB(16)},
    [SPRAT_LIMIT_RANK] = {.name = "rank", .usual = SPRAT_MAX_RANK, .most = SPRAT_MAX_RANK},
    [SPRAT_LIMIT_NODES] = {.name = "nodes", .usual = MIB(16), .most = MIB(256)},
    [SPRAT_LIMIT_NESTING] = {.name = "nesting", .usual = 64, .most = KIB(4)},
    [SPRAT_LIMIT_UNPACKED_BYTES] = {.name = "unpacked_bytes", .usual = MIB(256), .most = TIB(16)},
    [SPRAT_LIMIT_FOLDING] = {.name = "folding", .usual = MIB(16), .most = TIB(1)},
    [SPRAT_LIMIT_MILLISECONDS] = {.name = "milliseconds", .usual = 0, .most = TIB(1)},
};

static _Atomic int64_t values[SPRAT_LIMIT_COUNT];
static atomic_bool initialised;
static bool readable;

static status check_value(sprat_limit which, int64_t value) {
    if ((unsigned)which >= SPRAT_LIMIT_COUNT) {
        return fail(SPRAT_ERROR_ARGUMENT, "%d is not a limit", (int)which);
    }
    if (value < 0 || value > rules[which].most) {
        return fail(SPRAT_ERROR_ARGUMENT, "the limit '%s' must be from 0 to %" PRId64,
                    rules[which].name, rules[which].most);
    }
    return SPRAT_OK;
}

static status parse_name(const char **next, sprat_limit *which) {
    size_t length = strcspn(*next, "=,; \t\r\n");
    for (*which = 0; *which < SPRAT_LIMIT_COUNT; ++*which) {
        const char *name = rules[*which].name;
        if (strlen(name) == length && same_letters_within(name, *next, length)) {
            *next += length;
            return SPRAT_OK;
        }
    }
    error_set("'%.*s' is not a limit; those are", (int)min_i64((int64_t)length, 64), *next);
    for (int i = 0; i < SPRAT_LIMIT_COUNT; i++) {
        error_set("%s%s %s", error_message(), i ? "," : "", rules[i].name);
    }
    return SPRAT_ERROR_ARGUMENT;
}

/* Skips "G", "GB" or "GiB", in either case, and gives its power of two. */
static int parse_multiple(const char **next) {
    const char *letter = **next ? strchr(MULTIPLES, toupper((unsigned char)**next)) : NULL;
    if (!letter) {
        return 0;
    }
    const char *rest = *next + 1;
    *next = rest + (same_letters_within(rest, "ib", 2) ? 2 : same_letters_within(rest, "b", 1));
    return 10 * (int)(letter - MULTIPLES + 1);
}

static status parse_value(const char **next, sprat_limit which, int64_t *value) {
    const char *equals = *next + strspn(*next, " ");
    char *end = NULL;
    int64_t number = *equals == '=' ? strtoll(equals + 1, &end, 10) : 0;
    bool has_digits = end && end > equals + 1;
    *next = has_digits ? end : "";
    int shift = parse_multiple(next);
    if (!has_digits || !strchr(SEPARATORS, **next)) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "write the limit as a whole number, such as %s=64 or %s=2G", rules[which].name,
                    rules[which].name);
    }
    *value = __builtin_mul_overflow(number, (int64_t)1 << shift, &number) ? -1 : number;
    return check_value(which, *value);
}

/* Checks the text, and stores its limits in `to` unless that is NULL. */
static status parse(const char *next, _Atomic int64_t *to) {
    while (*(next += strspn(next, SEPARATORS))) {
        sprat_limit which = 0;
        int64_t value = 0;
        TRY(parse_name(&next, &which));
        TRY(parse_value(&next, which, &value));
        if (to) {
            to[which] = value;
        }
    }
    return SPRAT_OK;
}

static status apply(const char *written) {
    TRY(parse(written, NULL));
    return parse(written, values);
}

static void initialise(void) {
    for (int i = 0; i < SPRAT_LIMIT_COUNT; i++) {
        values[i] = rules[i].usual;
    }
    values[SPRAT_LIMIT_MEMORY] = min_i64(machine_memory(), rules[SPRAT_LIMIT_MEMORY].most);
    const char *written = getenv(VARIABLE);
    readable = !written || apply(written) == SPRAT_OK;
    initialised = true;
}

static void make_ready(void) {
    static once_state once;
    if (!atomic_load_explicit(&initialised, memory_order_acquire)) {
        run_once(&once, initialise);
    }
}

int64_t limit_of(sprat_limit which) {
    make_ready();
    return atomic_load_explicit(&values[which], memory_order_relaxed);
}

bool limits_are_readable(void) {
    make_ready();
    return readable;
}

status limits_refuse_environment(void) {
    const char *written = getenv(VARIABLE);
    error_set("it was malformed when the process first used sprat");
    (void)parse(written ? written : "", NULL);
    return fail_within(SPRAT_ERROR_ARGUMENT, "cannot read %s", VARIABLE);
}

void limit_explain(sprat_limit which, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    int64_t value = limit_of(which);
    int multiples = 0;
    for (; value > 0 && value % 1024 == 0 && MULTIPLES[multiples]; multiples++) {
        value /= 1024;
    }
    error_set("%s, past the limit %s=%" PRId64 "%.*s", cause, rules[which].name, value,
              multiples > 0, &MULTIPLES[multiples - (multiples > 0)]);
}

status limit_depth(int depth, int per_level, const char *what) {
    int64_t most = limit_of(SPRAT_LIMIT_NESTING) * per_level;
    if (stack_is_short(depth)) {
        return fail(SPRAT_ERROR_LIMIT, "%s nest %d deep, which is too much for this thread's stack",
                    what, depth);
    }
    return depth <= most
               ? SPRAT_OK
               : fail_limit(SPRAT_LIMIT_NESTING, "%s nest more than %" PRId64 " deep", what, most);
}

const char *limit_name(sprat_limit which) {
    return rules[which].name;
}

status limit_set(sprat_limit which, int64_t value) {
    make_ready();
    TRY(check_value(which, value));
    values[which] = value;
    return SPRAT_OK;
}

status limits_parse(const char *written) {
    make_ready();
    return apply(written);
}
