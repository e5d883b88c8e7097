/* The library's own facts, and tensors. */
#include "base/cpu.h"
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
    size_t count = t->dtype != SPRAT_NONE;
    for (int axis = 0; axis < t->rank; axis++) {
        count *= (size_t)t->shape[axis];
    }
    return count;
}
