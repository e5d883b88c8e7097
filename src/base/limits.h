/* The limits that sprat.h lets a program adjust. They hold for the whole process. */
#pragma once

#include "base/error.h"

const char *limit_name(sprat_limit which);
int64_t limit_of(sprat_limit which);
status limit_set(sprat_limit which, int64_t value);
status limits_parse(const char *written);

/* Sets the message "<text>, past the limit nodes=1000", and gives SPRAT_ERROR_LIMIT. */
PRINTF_LIKE(2) void limit_explain(sprat_limit which, const char *format, ...);
#define fail_limit(which, ...) (limit_explain(which, __VA_ARGS__), SPRAT_ERROR_LIMIT)

/* For a recursive reader at `depth`, of whose levels `per_level` count as one level of nesting.
 * `what` is a plural, such as "brackets". */
status limit_depth(int depth, int per_level, const char *what);

/* False if SPRAT_LIMITS is malformed. Nothing may run then, since the intended limits are unknown.
 */
bool limits_are_readable(void);
status limits_refuse_environment(void);
