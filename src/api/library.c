/* The library's own facts, limits and tensors. */
#include "base/cpu.h"
#include "base/limits.h"
#include "base/memory.h"
#include "model/compare.h"
#include "model/handover.h"
#include "ops/math/arithmetic.h"
#include "ops/math/elementwise.h"

const char *sprat_last_error(void) {
    return error_message();
}

const char *sprat_version(void) {
    return SPRAT_VERSION;
}

const char *sprat_isa(void) {
    return isa_name(cpu()->isa);
}

size_t sprat_dtype_size(sprat_dtype type) {
    return dtype_size(type);
}

const char *sprat_dtype_name(sprat_dtype type) {
    return dtype_name(type);
}

size_t sprat_tensor_count(const sprat_tensor *t) {
    return element_count(t);
}

static bool is_convertible(dtype type) {
    return dtype_size(type) > 0 && dtype_is_number_or_bool(type);
}

sprat_status sprat_convert(sprat_dtype to_type, void *to, sprat_dtype from_type, const void *from,
                           size_t count) {
    if (!is_convertible(to_type) || !is_convertible(from_type)) {
        return fail(SPRAT_ERROR_ARGUMENT, "cannot convert %s to %s: both must be numbers or bools",
                    dtype_label(from_type).text, dtype_label(to_type).text);
    }
    float_mode mode = float_mode_enter();
    convert_elements(to_type, to, from_type, from, (int64_t)count);
    float_mode_leave(mode);
    return SPRAT_OK;
}

double sprat_tensor_error(const sprat_tensor *actual, const sprat_tensor *expected) {
    float_mode mode = float_mode_enter();
    double error = tensor_error(actual, expected);
    float_mode_leave(mode);
    return error;
}

void sprat_tensor_free(sprat_tensor *t) {
    if (t) {
        handover_free(t);
    }
}

const char *sprat_limit_name(sprat_limit which) {
    return (unsigned)which < SPRAT_LIMIT_COUNT ? limit_name(which) : NULL;
}

int64_t sprat_limit_get(sprat_limit which) {
    return (unsigned)which < SPRAT_LIMIT_COUNT ? limit_of(which) : -1;
}

sprat_status sprat_limit_set(sprat_limit which, int64_t number) {
    return limit_set(which, number);
}

sprat_status sprat_limits_parse(const char *written) {
    return written ? limits_parse(written) : fail(SPRAT_ERROR_ARGUMENT, "the limits' text is NULL");
}

int64_t sprat_memory_used(void) {
    return mem_used();
}
