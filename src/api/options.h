/* Reading a caller's options, which may have been compiled against an older, shorter struct. */
#pragma once

#include <string.h>

#include "base/error.h"

#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof((type){0}.member))

/* The members that each struct was first released with. A function that is not told a size reads
 * only these, so the numbers never change. */
enum {
    LOAD_OPTIONS_SIZE = SIZE_THROUGH(sprat_load_options, timeout),
    RUN_OPTIONS_SIZE = SIZE_THROUGH(sprat_run_options, timeout),
    QUANTIZE_OPTIONS_SIZE = SIZE_THROUGH(sprat_quantize_options, timeout),
    STATE_OPTIONS_SIZE = SIZE_THROUGH(sprat_state_options, context_count),
    STREAM_OPTIONS_SIZE = SIZE_THROUGH(sprat_stream_options, timeout),
    MAXSIM_OPTIONS_SIZE = SIZE_THROUGH(sprat_maxsim_options, little_endian_bits),
    EXPRESSION_OPTIONS_SIZE = SIZE_THROUGH(sprat_expression_options, functions),
    PROFILE_OPTIONS_SIZE = SIZE_THROUGH(sprat_profile_options, name),
    RANK_REQUEST_SIZE = SIZE_THROUGH(sprat_rank_request, top),
};

/* Copies the first `size` bytes of `given`, which may be NULL, into a struct of zeros. */
static inline void options_copy(void *own, const void *given, size_t size) {
    if (given) {
        memcpy(own, given, size);
    }
}

/* The same for a size that the caller states. A newer program may have members that this library
 * lacks, which is an error unless they are zero. */
static inline status options_copy_sized(void *own, size_t own_size, const void *given,
                                        size_t size) {
    for (size_t i = own_size; given && i < size; i++) {
        if (((const char *)given)[i] != 0) {
            return fail(SPRAT_ERROR_UNSUPPORTED,
                        "an option is set that sprat " SPRAT_VERSION " lacks: link a newer one");
        }
    }
    options_copy(own, given, size < own_size ? size : own_size);
    return SPRAT_OK;
}
