/* What a custom operator's callbacks may ask. */
#include "ops/control/custom.h"

size_t sprat_call_attribute_count(const sprat_call *call) {
    return call->attribute_count;
}

const char *sprat_call_attribute(const sprat_call *call, size_t index, sprat_tensor *result) {
    bool exists = index < call->attribute_count;
    if (result) {
        *result = exists ? call->attribute_values[index] : (sprat_tensor){.dtype = SPRAT_NONE};
    }
    return exists ? call->attribute_names[index].data : NULL;
}

sprat_status sprat_call_output(sprat_call *call, size_t index, sprat_tensor *output) {
    return custom_provide_output(call, index, output);
}

sprat_status sprat_call_fail(sprat_call *call, const char *message) {
    (void)call;
    return fail(SPRAT_ERROR_ARGUMENT, "%s", message ? message : "the custom operator failed");
}
