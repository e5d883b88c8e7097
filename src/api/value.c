/* The header's functions on values. */
#include "api/entry.h"
#include "rank/rank.h"

static status check_form(sprat_form form) {
    return (unsigned)form <= SPRAT_FORM_JSON_HEX ? SPRAT_OK
                                                 : fail(SPRAT_ERROR_ARGUMENT, "unknown form");
}

sprat_status sprat_value_wrap(const sprat_value_parts *parts, sprat_value **value) {
    return value_wrap(parts, value);
}

const sprat_value_parts *sprat_value_parts_of(const sprat_value *value) {
    return &value->parts;
}

sprat_status sprat_value_empty(const char *type, sprat_value **value) {
    return value_empty(type, value);
}

sprat_status sprat_value_read(const void *bytes, size_t size, sprat_form form, const char *type,
                              sprat_value **value) {
    *value = NULL;
    TRY(bytes || size == 0 ? check_form(form) : fail(SPRAT_ERROR_ARGUMENT, "the bytes are NULL"));
    float_mode mode = float_mode_enter();
    status result = value_read_as(bytes, size, form, type, value);
    float_mode_leave(mode);
    return result;
}

sprat_status sprat_value_write(const sprat_value *value, int64_t index, sprat_form form,
                               sprat_tensor *bytes) {
    *bytes = (sprat_tensor){0};
    TRY(check_form(form));
    float_mode mode = float_mode_enter();
    status result = value_write(value, index, form, bytes);
    float_mode_leave(mode);
    return result;
}

sprat_status sprat_value_stack(const char *type, const sprat_value *const *values, size_t count,
                               sprat_value **batch) {
    return value_stack(type, values, count, batch);
}

sprat_status sprat_value_item(const sprat_value *batch, int64_t index, sprat_value **value) {
    return value_item(batch, index, value);
}

void sprat_value_free(sprat_value *value) {
    value_free(value);
}
