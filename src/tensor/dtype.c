#include "tensor/dtype.h"

#include <stdio.h>

#include <math.h>

typedef enum family { OTHER, UNSIGNED, SIGNED, FLOAT } family;

typedef struct dtype_traits {
    const char *name;
    int bits;
    family family;
} dtype_traits;

static const dtype_traits *describe(dtype type) {
    static const dtype_traits elements[] = {
        [SPRAT_NONE] = {.name = "none", .bits = 0, .family = OTHER},
        [SPRAT_BOOL] = {.name = "bool", .bits = 8, .family = OTHER},
        [SPRAT_STRING] = {.name = "string", .bits = 8 * sizeof(sprat_string), .family = OTHER},
        [SPRAT_U2] = {.name = "uint2", .bits = 2, .family = UNSIGNED},
        [SPRAT_U4] = {.name = "uint4", .bits = 4, .family = UNSIGNED},
        [SPRAT_U8] = {.name = "uint8", .bits = 8, .family = UNSIGNED},
        [SPRAT_U16] = {.name = "uint16", .bits = 16, .family = UNSIGNED},
        [SPRAT_U32] = {.name = "uint32", .bits = 32, .family = UNSIGNED},
        [SPRAT_U64] = {.name = "uint64", .bits = 64, .family = UNSIGNED},
        [SPRAT_I2] = {.name = "int2", .bits = 2, .family = SIGNED},
        [SPRAT_I4] = {.name = "int4", .bits = 4, .family = SIGNED},
        [SPRAT_I8] = {.name = "int8", .bits = 8, .family = SIGNED},
        [SPRAT_I16] = {.name = "int16", .bits = 16, .family = SIGNED},
        [SPRAT_I32] = {.name = "int32", .bits = 32, .family = SIGNED},
        [SPRAT_I64] = {.name = "int64", .bits = 64, .family = SIGNED},
        [SPRAT_F4E2M1] = {.name = "float4_e2m1fn", .bits = 4, .family = FLOAT},
        [SPRAT_F8E4M3FN] = {.name = "float8_e4m3fn", .bits = 8, .family = FLOAT},
        [SPRAT_F8E4M3FNUZ] = {.name = "float8_e4m3fnuz", .bits = 8, .family = FLOAT},
        [SPRAT_F8E5M2] = {.name = "float8_e5m2", .bits = 8, .family = FLOAT},
        [SPRAT_F8E5M2FNUZ] = {.name = "float8_e5m2fnuz", .bits = 8, .family = FLOAT},
        [SPRAT_F8E8M0] = {.name = "float8_e8m0fnu", .bits = 8, .family = FLOAT},
        [SPRAT_F16] = {.name = "float16", .bits = 16, .family = FLOAT},
        [SPRAT_BF16] = {.name = "bfloat16", .bits = 16, .family = FLOAT},
        [SPRAT_F32] = {.name = "float32", .bits = 32, .family = FLOAT},
        [SPRAT_F64] = {.name = "float64", .bits = 64, .family = FLOAT},
    };
    static const dtype_traits containers[] = {
        {"sequence", 8 * sizeof(sprat_tensor), OTHER},
        {"map", 8 * sizeof(sprat_tensor), OTHER},
        {"optional", 8 * sizeof(sprat_tensor), OTHER},
    };
    static const dtype_traits invalid = {.name = NULL, .bits = 0, .family = OTHER};
    if (type < COUNT_OF(elements)) {
        return &elements[type];
    }
    dtype container = SPRAT_KIND(type) - SPRAT_SEQUENCE;
    return container < COUNT_OF(containers) ? &containers[container] : &invalid;
}

size_t dtype_size(dtype type) {
    return (size_t)(describe(type)->bits + 7) / 8;
}

int dtype_bits(dtype type) {
    return describe(type)->bits;
}

const char *dtype_name(dtype type) {
    return describe(type)->name;
}

/* Needs no memory, since descriptions and saved files hold it too. */
label dtype_label(dtype type) {
    label result;
    const char *name = dtype_name(type);
    dtype item = SPRAT_ITEM(type);
    if (!name) {
        (void)snprintf(result.text, sizeof result.text, "type %u", type);
    } else if (item == SPRAT_NONE) {
        (void)snprintf(result.text, sizeof result.text, "%s", name);
    } else if (SPRAT_KIND(type) == SPRAT_MAP) {
        (void)snprintf(result.text, sizeof result.text, "%s<%.20s,%.100s>", name,
                       dtype_label(SPRAT_KIND(item)).text, dtype_label(SPRAT_ITEM(item)).text);
    } else {
        (void)snprintf(result.text, sizeof result.text, "%s<%.100s>", name, dtype_label(item).text);
    }
    return result;
}

bool dtype_is_float(dtype type) {
    return describe(type)->family == FLOAT;
}

bool dtype_is_integer(dtype type) {
    return describe(type)->family == UNSIGNED || describe(type)->family == SIGNED;
}

bool dtype_fits_int64(dtype type) {
    return dtype_is_integer(type) && type != SPRAT_U64;
}

bool dtype_is_signed(dtype type) {
    return describe(type)->family == SIGNED;
}

static int64_t saturate(double x) {
    if (isnan(x)) {
        return 0;
    }
    return x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

int64_t element_i64(dtype type, const void *data, int64_t index) {
    switch (type) {
    case SPRAT_BOOL:
    case SPRAT_U2:
    case SPRAT_U4:
    case SPRAT_U8:
        return ((const uint8_t *)data)[index];
    case SPRAT_I2:
    case SPRAT_I4:
    case SPRAT_I8: {
        int sign = 1 << (dtype_bits(type) - 1);
        return ((((const uint8_t *)data)[index] & (2 * sign - 1)) ^ sign) - sign;
    }
    case SPRAT_U16:
        return ((const uint16_t *)data)[index];
    case SPRAT_I16:
        return ((const int16_t *)data)[index];
    case SPRAT_U32:
        return ((const uint32_t *)data)[index];
    case SPRAT_I32:
        return ((const int32_t *)data)[index];
    case SPRAT_U64:
    case SPRAT_I64:
        return ((const int64_t *)data)[index];
    case SPRAT_F32:
        return saturate(((const float *)data)[index]);
    case SPRAT_F64:
        return saturate(((const double *)data)[index]);
    default:
        return 0;
    }
}

double element_f64(dtype type, const void *data, int64_t index) {
    switch (type) {
    case SPRAT_F32:
        return ((const float *)data)[index];
    case SPRAT_F64:
        return ((const double *)data)[index];
    case SPRAT_U64:
        return (double)((const uint64_t *)data)[index];
    default:
        return (double)element_i64(type, data, index);
    }
}
