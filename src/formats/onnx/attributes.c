/* A node's attributes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/onnx/reader.h"

/* By AttributeProto's numbers for the kinds. */
static const struct {
    int field;
    const char *words;
} kinds[] = {
    {0, "empty"},
    {ATTRIBUTE_FLOAT, "a float"},
    {ATTRIBUTE_INT, "an integer"},
    {ATTRIBUTE_STRING, "a string"},
    {ATTRIBUTE_TENSOR, "a tensor"},
    {ATTRIBUTE_GRAPH, "a graph"},
    {ATTRIBUTE_FLOATS, "a list of floats"},
    {ATTRIBUTE_INTS, "a list of integers"},
    {ATTRIBUTE_STRINGS, "a list of strings"},
    {ATTRIBUTE_TENSORS, "a list of tensors"},
    {ATTRIBUTE_GRAPHS, "a list of graphs"},
    {ATTRIBUTE_SPARSE, "a sparse tensor"},
    {ATTRIBUTE_SPARSES, "a list of sparse tensors"},
    {ATTRIBUTE_TYPE, "a type"},
    {ATTRIBUTE_TYPES, "a list of types"},
};

static const char *describe(int field_number) {
    size_t kind = COUNT_OF(kinds) - 1;
    while (kind > 0 && kinds[kind].field != field_number) {
        kind--;
    }
    return kinds[kind].words;
}

static int value_field(span message) {
    uint64_t kind = (uint64_t)wire_integer(message, ATTRIBUTE_KIND, 0);
    if (kind == 0) { /* the oldest files do not say */
        kind = COUNT_OF(kinds) - 1;
        while (kind > 0 && wire_count(message, kinds[kind].field) == 0) {
            kind--;
        }
    }
    return kind < COUNT_OF(kinds) ? kinds[kind].field : 0;
}

static int compare_names(const void *first, const void *second) {
    span a = ((const attribute *)first)->name;
    span b = ((const attribute *)second)->name;
    if (a.size != b.size) {
        return a.size < b.size ? -1 : 1;
    }
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

attribute *find_attribute(const onnx_node_source *source, span name) {
    attribute key = {.name = name};
    return bsearch(&key, source->attributes, source->attribute_count, sizeof key, compare_names);
}

/* Takes the value from the function's caller, else from its defaults. False if neither has it. */
static bool follow_reference(const onnx_node_source *call, span reference, attribute *a) {
    const attribute *given = find_attribute(call, reference);
    const span *fallback = span_get(&call->meaning->function->defaults, reference);
    if (given) {
        a->message = given->message;
        a->home = given->home;
    } else if (fallback) {
        a->message = *fallback;
    }
    return given || fallback;
}

status read_attributes(onnx_node_source *source) {
    const scope *s = source->scope;
    for (span rest = source->message, message; wire_next(&rest, NODE_ATTRIBUTE, &message);) {
        attribute a = {.name = wire_bytes(message, ATTRIBUTE_NAME), .message = message, .home = s};
        span reference = wire_bytes(message, ATTRIBUTE_REFERENCE);
        if (reference.size > 0) {
            if (!s->call) {
                return fail(SPRAT_ERROR_MODEL, "attribute '%.*s' is a reference outside a function",
                            SPAN_TEXT(a.name));
            }
            if (!follow_reference(s->call, reference, &a)) {
                continue;
            }
            TRY(reader_spend(s->r, a.message.size));
        }
        a.field = value_field(a.message);
        source->attributes[source->attribute_count++] = a;
    }
    qsort(source->attributes, source->attribute_count, sizeof(attribute), compare_names);
    for (size_t i = 1; i < source->attribute_count; i++) {
        if (span_equal(source->attributes[i - 1].name, source->attributes[i].name)) {
            return fail(SPRAT_ERROR_MODEL, "attribute '%.*s' is given twice",
                        SPAN_TEXT(source->attributes[i].name));
        }
    }
    return SPRAT_OK;
}

static attribute *find_named(const onnx_node *n, const char *name) {
    char prefixed[64];
    if (n->attribute_prefix) {
        snprintf(prefixed, sizeof prefixed, "%s%s", n->attribute_prefix, name);
    }
    return find_attribute(n->source, span_of(n->attribute_prefix ? prefixed : name));
}

static attribute *mark_used(onnx_node *n, const char *name) {
    attribute *a = find_named(n, name);
    if (a) {
        a->used = true;
    }
    return a;
}

attribute *use_attribute(onnx_node *n, const char *name, int field_number) {
    attribute *a = mark_used(n, name);
    if (a && a->field != field_number) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "attribute '%s' must be %s, but is %s", name,
                     describe(field_number), describe(a->field));
        return NULL;
    }
    return a;
}

bool onnx_has(onnx_node *n, const char *name) {
    return find_named(n, name) != NULL;
}

bool onnx_require(onnx_node *n, const char *name) {
    if (!onnx_has(n, name)) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "attribute '%s%s' is missing",
                     n->attribute_prefix ? n->attribute_prefix : "", name);
        return false;
    }
    return true;
}

void onnx_accept(onnx_node *n, const char *name) {
    mark_used(n, name);
}

int64_t onnx_int(onnx_node *n, const char *name, int64_t fallback) {
    const attribute *a = use_attribute(n, name, ATTRIBUTE_INT);
    return a ? wire_integer(a->message, ATTRIBUTE_INT, 0) : fallback;
}

int onnx_axis(onnx_node *n, const char *name, int fallback) {
    int64_t axis = onnx_int(n, name, fallback);
    if (axis != fallback && (axis < -MAX_RANK || axis > MAX_RANK)) {
        builder_fail(n->b, SPRAT_ERROR_MODEL,
                     "attribute '%s' is %" PRId64 ", which is out of range", name, axis);
        return fallback;
    }
    return (int)axis;
}

bool onnx_flag(onnx_node *n, const char *name, bool fallback) {
    return onnx_int(n, name, fallback) != 0;
}

float onnx_float(onnx_node *n, const char *name, float fallback) {
    const attribute *a = use_attribute(n, name, ATTRIBUTE_FLOAT);
    if (a) {
        uint32_t bits = (uint32_t)wire_integer(a->message, ATTRIBUTE_FLOAT, 0);
        memcpy(&fallback, &bits, sizeof bits);
    }
    return fallback;
}

void *onnx_allocate(onnx_node *n, size_t count, size_t size) {
    void *memory = arena_alloc(&n->source->scope->r->arena, count, size);
    if (!memory) {
        builder_fail_memory(n->b);
    }
    return memory;
}

const char *onnx_string(onnx_node *n, const char *name, const char *fallback) {
    const attribute *a = use_attribute(n, name, ATTRIBUTE_STRING);
    if (!a) {
        return fallback;
    }
    span bytes = wire_bytes(a->message, ATTRIBUTE_STRING);
    char *string = onnx_allocate(n, bytes.size + 1, 1);
    if (string && bytes.size > 0) {
        memcpy(string, bytes.data, bytes.size);
    }
    if (string && strlen(string) != bytes.size) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "attribute '%s' holds a zero byte", name);
    }
    return string ? string : "";
}

dtype onnx_dtype(onnx_node *n, const char *name, dtype fallback) {
    int64_t number = onnx_int(n, name, 0);
    if (number != 0 && n->b->status == SPRAT_OK) {
        status read = read_element_type(number, &fallback);
        if (read != SPRAT_OK) {
            builder_check(n->b, fail_within(read, "attribute '%s'", name));
        }
    }
    return fallback;
}

dtype onnx_type(onnx_node *n, const char *name) {
    const attribute *a = use_attribute(n, name, ATTRIBUTE_TYPE);
    fact f = fact_unknown(SPRAT_NONE);
    if (a && n->b->status == SPRAT_OK) {
        span message = wire_bytes(a->message, ATTRIBUTE_TYPE);
        builder_check(n->b, read_type(n->source->scope->r, message, n->b->graph->dims, &f));
    }
    return f.type;
}

int onnx_choice(onnx_node *n, const char *name, const char *const *names, int fallback) {
    const attribute *a = use_attribute(n, name, ATTRIBUTE_STRING);
    if (!a) {
        return fallback;
    }
    span chosen = wire_bytes(a->message, ATTRIBUTE_STRING);
    for (int i = 0; names[i]; i++) {
        if (span_is(chosen, names[i])) {
            return i;
        }
    }
    text choices = {0};
    for (int i = 0; names[i]; i++) {
        text_format(&choices, "%s'%s'", i ? ", " : "", names[i]);
    }
    builder_fail(n->b, SPRAT_ERROR_MODEL, "attribute '%s' is '%.*s', but must be one of %s", name,
                 SPAN_TEXT(chosen), text_string(&choices));
    text_free(&choices);
    return fallback;
}

static dtype element_type(const attribute *a) {
    switch (a->field) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return SPRAT_F32;
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS:
        return SPRAT_I64;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS:
        return SPRAT_STRING;
    default:
        return SPRAT_NONE;
    }
}

static wire_numbers numbers_of(const attribute *a) {
    return (wire_numbers){.rest = a->message,
                          .number = a->field,
                          .type = element_type(a) == SPRAT_F32 ? WIRE_FIXED32 : WIRE_VARINT};
}

static bool is_list(const attribute *a) {
    return a->field == ATTRIBUTE_FLOATS || a->field == ATTRIBUTE_INTS ||
           a->field == ATTRIBUTE_STRINGS;
}

static size_t count_elements(const attribute *a) {
    if (!is_list(a)) {
        return 1;
    }
    return a->field == ATTRIBUTE_STRINGS ? wire_count(a->message, a->field)
                                         : wire_count_numbers(numbers_of(a));
}

/* Into zeroed memory, since a writer may leave out a zero. Strings point into the file. */
static void read_elements(const attribute *a, uint8_t *to) {
    size_t size = dtype_size(element_type(a));
    size_t stride = is_list(a) ? size : 0;
    if (element_type(a) == SPRAT_STRING) {
        for (span rest = a->message, bytes; wire_next(&rest, a->field, &bytes); to += stride) {
            memcpy(to, &(sprat_string){(const char *)bytes.data, bytes.size}, size);
        }
        return;
    }
    wire_numbers numbers = numbers_of(a);
    for (uint64_t bits = 0; wire_next_number(&numbers, &bits); to += stride) {
        memcpy(to, &bits, size); /* its low bytes */
    }
}

static const void *read_list(onnx_node *n, const char *name, int field_number, size_t *count) {
    const attribute *a = use_attribute(n, name, field_number);
    *count = a ? count_elements(a) : 0;
    void *list = a ? onnx_allocate(n, *count, dtype_size(element_type(a))) : NULL;
    if (list) {
        read_elements(a, list);
    } else {
        *count = 0;
    }
    return list;
}

size_t onnx_ints(onnx_node *n, const char *name, const int64_t **values) {
    size_t count = 0;
    *values = read_list(n, name, ATTRIBUTE_INTS, &count);
    return count;
}

size_t onnx_floats(onnx_node *n, const char *name, const float **values) {
    size_t count = 0;
    *values = read_list(n, name, ATTRIBUTE_FLOATS, &count);
    return count;
}

size_t onnx_strings(onnx_node *n, const char *name, const sprat_string **values) {
    size_t count = 0;
    *values = read_list(n, name, ATTRIBUTE_STRINGS, &count);
    return count;
}

status attribute_tensor(reader *r, const attribute *a, tensor **result) {
    *result = NULL;
    if (a->field == ATTRIBUTE_TENSOR || a->field == ATTRIBUTE_SPARSE) {
        TRY(read_tensor(r, wire_bytes(a->message, a->field), a->field == ATTRIBUTE_SPARSE, result));
        tensor_retain(*result);
        return SPRAT_OK;
    }
    if (element_type(a) == SPRAT_NONE) {
        return fail(SPRAT_ERROR_MODEL, "it is %s, where numbers, text or a tensor must be",
                    describe(a->field));
    }
    int64_t count = (int64_t)count_elements(a);
    TRY(tensor_create(element_type(a), is_list(a), &count, result));
    tensor *t = *result;
    read_elements(a, memset(t->data, 0, tensor_bytes(t)));
    return elements_rehome(t->type, t->data, count, &t->heap);
}

value *onnx_constant(onnx_node *n, const char *name) {
    const attribute *a = mark_used(n, name);
    if (!a) {
        return NULL;
    }
    tensor *t = NULL;
    if (n->b->status == SPRAT_OK) {
        status read = attribute_tensor(n->source->scope->r, a, &t);
        if (read != SPRAT_OK) {
            builder_check(n->b, fail_within(read, "attribute '%s'", name));
        }
    }
    value *v = n->b->status == SPRAT_OK ? emit_tensor(n->b, t) : emit_i64(n->b, 0);
    tensor_release(t);
    return v;
}

value *onnx_input_or_attribute(onnx_node *n, int index, const char *name, int moved_in) {
    if (n->opset >= moved_in) {
        return n->in[index];
    }
    if (n->in[index]) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "before opset %d, '%s' is an attribute, not an input",
                     moved_in, name);
    }
    return onnx_constant(n, name);
}
