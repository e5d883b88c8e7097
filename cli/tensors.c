#include "tensors.h"

#include <math.h>
#include <string.h>

static const struct {
    int bits;
    bool is_signed;
} integers[] = {
    [SPRAT_BOOL] = {.bits = 1}, [SPRAT_U2] = {.bits = 2},   [SPRAT_I2] = {2, true},
    [SPRAT_U4] = {.bits = 4},   [SPRAT_I4] = {4, true},     [SPRAT_U8] = {.bits = 8},
    [SPRAT_I8] = {8, true},     [SPRAT_U16] = {.bits = 16}, [SPRAT_I16] = {16, true},
    [SPRAT_U32] = {.bits = 32}, [SPRAT_I32] = {32, true},   [SPRAT_U64] = {.bits = 64},
    [SPRAT_I64] = {64, true},
};

void append_tensor(tensor_list *list, const char *name, sprat_tensor tensor) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = (sprat_named_tensor){name, tensor};
}

sprat_tensor new_tensor(sprat_dtype dtype, int32_t rank, const int64_t *shape) {
    int64_t *sizes = allocate((size_t)rank, sizeof *sizes);
    size_t count = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        sizes[axis] = shape[axis];
        if (__builtin_mul_overflow(count, shape[axis], &count)) {
            die("a tensor of that shape is too large");
        }
    }
    return (sprat_tensor){dtype, rank, sizes, allocate(count, sprat_dtype_size(dtype))};
}

bool is_container(sprat_dtype dtype) {
    return SPRAT_KIND(dtype) >= SPRAT_SEQUENCE;
}

bool is_real(sprat_dtype dtype) {
    return is_numeric(dtype) &&
           (dtype >= sizeof integers / sizeof *integers || integers[dtype].bits == 0);
}

bool is_numeric(sprat_dtype dtype) {
    return dtype != SPRAT_NONE && dtype != SPRAT_STRING && !is_container(dtype);
}

sprat_dtype present_dtype(const sprat_port *port) {
    return SPRAT_KIND(port->dtype) == SPRAT_OPTIONAL ? SPRAT_ITEM(port->dtype) : port->dtype;
}

/* These two rely on a little-endian CPU, as the library does. */
static uint64_t get_bits(const sprat_tensor *tensor, size_t index) {
    size_t size = sprat_dtype_size(tensor->dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + index * size, size);
    return bits;
}

static void set_bits(sprat_tensor *tensor, size_t index, uint64_t bits) {
    size_t size = sprat_dtype_size(tensor->dtype);
    memcpy((char *)tensor->data + index * size, &bits, size);
}

int64_t get_integer(const sprat_tensor *tensor, size_t index) {
    uint64_t sign = (uint64_t)integers[tensor->dtype].is_signed
                    << (integers[tensor->dtype].bits - 1);
    return (int64_t)((get_bits(tensor, index) ^ sign) - sign);
}

bool set_integer(sprat_tensor *tensor, size_t index, int64_t value) {
    set_bits(tensor, index, (uint64_t)value & (UINT64_MAX >> (64 - integers[tensor->dtype].bits)));
    return get_integer(tensor, index) == value && (value >= 0 || tensor->dtype != SPRAT_U64);
}

static void *element_at(const sprat_tensor *tensor, size_t index) {
    return (char *)tensor->data + index * sprat_dtype_size(tensor->dtype);
}

double get_number(const sprat_tensor *tensor, size_t index) {
    double value = 0;
    if (tensor->dtype == SPRAT_F32) { /* the usual type needs no call */
        return ((const float *)tensor->data)[index];
    }
    check(sprat_convert(SPRAT_F64, &value, tensor->dtype, element_at(tensor, index), 1));
    return value;
}

/* Gives what the element then holds. */
static double store_real(sprat_tensor *tensor, size_t index, double value) {
    check(sprat_convert(tensor->dtype, element_at(tensor, index), SPRAT_F64, &value, 1));
    return get_number(tensor, index);
}

static bool set_small_real(sprat_tensor *tensor, size_t index, double value) {
    /* A type with no infinity and no NaN turns all that is too large into its largest number. */
    double largest = tensor->dtype == SPRAT_F4E2M1 ? store_real(tensor, index, INFINITY) : INFINITY;
    double kept = store_real(tensor, index, value);
    if (!isfinite(value)) {
        return isnan(value) ? isnan(kept) : kept == value;
    }
    return isfinite(kept) && fabs(value) <= largest && (value > 0 || tensor->dtype != SPRAT_F8E8M0);
}

bool set_number(sprat_tensor *tensor, size_t index, double value) {
    if (tensor->dtype == SPRAT_F32) {
        ((float *)tensor->data)[index] = (float)value;
        return isfinite((float)value) || !isfinite(value);
    }
    if (tensor->dtype == SPRAT_F64) {
        ((double *)tensor->data)[index] = value;
        return true;
    }
    return is_real(tensor->dtype) ? set_small_real(tensor, index, value)
                                  : set_integer(tensor, index, (int64_t)value);
}
