/* Failures: a status that is returned, and a message that stays with the thread. Messages quote
 * names as they come. What is not UTF-8, or would act on a terminal or a log, is escaped here. */
#pragma once

#include "base/common.h"
#include "sprat.h"

typedef sprat_status status;

/* Replaces the message. The arguments may include error_message(). */
PRINTF_LIKE(1) void error_set(const char *format, ...);

/* Puts "<text>: " in front of the message. */
PRINTF_LIKE(1) void error_prefix(const char *format, ...);

/* Adds a line to the message. It is the only way for a line break to get there. */
PRINTF_LIKE(1) void error_add_line(const char *format, ...);

const char *error_message(void);

/* Macros, so that analysers see which status comes back: `return fail(SPRAT_ERROR_SHAPE, ...)`. */
#define fail(code, ...) (error_set(__VA_ARGS__), (code))
#define fail_within(code, ...) (error_prefix(__VA_ARGS__), (code))
#define fail_memory() (mem_explain_failure(), SPRAT_ERROR_MEMORY)

/* Sets the message from this thread's last failed allocation. */
void mem_explain_failure(void);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                \
    do {                         \
        status tried = (call);   \
        if (tried != SPRAT_OK) { \
            return tried;        \
        }                        \
    } while (0)

/* Copies as much as fits, with control and bidirectional characters written as \xNN. */
void copy_escaped(char *to, size_t room, const char *from);
