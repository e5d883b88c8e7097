/* The library's own facts, limits and tensors. */
#include "base/cpu.h"
#include "base/limits.h"
#include "base/memory.h"
#include "model/handover.h"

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

sprat_status sprat_limit_set(sprat_limit which, int64_t value) {
    return limit_set(which, value);
}

sprat_status sprat_limits_parse(const char *written) {
    return written ? limits_parse(written) : fail(SPRAT_ERROR_ARGUMENT, "the limits' text is NULL");
}

int64_t sprat_memory_used(void) {
    return mem_used();
}
