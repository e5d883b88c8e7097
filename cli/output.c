#include "output.h"

#include <inttypes.h>
#include <math.h>

enum { ELEMENTS_SHOWN = 10 };

const char *dtype_text(sprat_dtype dtype) {
    const char *kind = sprat_dtype_name(SPRAT_KIND(dtype));
    sprat_dtype item = SPRAT_ITEM(dtype);
    if (SPRAT_KIND(dtype) == SPRAT_MAP) {
        return format_text("%s<%s,%s>", kind, dtype_text(SPRAT_KIND(item)),
                           dtype_text(SPRAT_ITEM(item)));
    }
    return item ? format_text("%s<%s>", kind, dtype_text(item)) : kind;
}

const char *port_type(const sprat_port *port) {
    if (port->rank < 0 || port->dtype == SPRAT_NONE || is_container(present_dtype(port))) {
        return dtype_text(port->dtype);
    }
    const char *sizes = "";
    for (int32_t axis = 0; axis < port->rank; axis++) {
        const char *size = port->symbols && port->symbols[axis] ? shown(port->symbols[axis]) : "?";
        if (port->shape[axis] >= 0) {
            size = format_text("%" PRId64, port->shape[axis]);
        }
        sizes = format_text("%s%s%s", sizes, axis ? "," : "", size);
    }
    return format_text("%s[%s]", dtype_text(port->dtype), sizes);
}

const char *tensor_type(const sprat_tensor *tensor) {
    return port_type(&(sprat_port){
        .name = "", .dtype = tensor->dtype, .rank = tensor->rank, .shape = tensor->shape});
}

const char *duration_text(double seconds) {
    if (seconds >= 0.9995) {
        return format_text("%.2f s", seconds);
    }
    return seconds >= 0.9995e-3 ? format_text("%.3g ms", seconds * 1e3)
                                : format_text("%.3g us", seconds * 1e6);
}

const char *quantity_text(double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t power = 0;
    for (; amount >= 999.5 && power + 1 < sizeof prefixes / sizeof *prefixes; power++) {
        amount /= 1000;
    }
    return format_text("%.3g%s%s%s", amount, power || *unit ? " " : "", prefixes[power], unit);
}

static void print_element(const sprat_tensor *tensor, size_t index) {
    if (tensor->dtype == SPRAT_STRING) {
        sprat_string string = ((const sprat_string *)tensor->data)[index];
        printf(" \"%s\"", shown_bytes(string.data, string.size));
    } else if (is_real(tensor->dtype)) {
        printf(" %.6g", get_number(tensor, index));
    } else if (tensor->dtype == SPRAT_BOOL) {
        printf(" %s", get_integer(tensor, index) ? "true" : "false");
    } else {
        printf(tensor->dtype == SPRAT_U64 ? " %" PRIu64 : " %" PRId64, get_integer(tensor, index));
    }
}

static void print_range(const sprat_tensor *tensor, size_t count) {
    double least = INFINITY;
    double most = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double value = get_number(tensor, i);
        least = fmin(least, value);
        most = fmax(most, value);
        sum += value;
    }
    printf("  min %.6g, mean %.6g, max %.6g\n", least, sum / (double)count, most);
}

void print_tensor(const char *name, const sprat_tensor *tensor) {
    printf("%s: %s\n", shown(name), tensor_type(tensor));
    size_t count = tensor->dtype == SPRAT_NONE ? 0 : sprat_tensor_count(tensor);
    bool nested = is_container(tensor->dtype);
    for (size_t i = 0; i < count && i < ELEMENTS_SHOWN; i++) {
        if (nested) {
            print_tensor(format_text("%s/%zu", name, i), (const sprat_tensor *)tensor->data + i);
        } else {
            printf("%s", i == 0 ? " " : "");
            print_element(tensor, i);
        }
    }
    if (count > ELEMENTS_SHOWN) {
        printf(" ... (%zu more)\n", count - ELEMENTS_SHOWN);
    } else if (count > 0 && !nested) {
        putchar('\n');
    }
    if (count > ELEMENTS_SHOWN && is_numeric(tensor->dtype)) {
        print_range(tensor, count);
    }
}
