/* Reading Vespa's JSON forms of tensors. */
#include "formats/expr/value.h"

#ifndef SPRAT_HAVE_JANSSON

status read_json(const char *bytes, size_t size, const tensor_type *declared,
                 sprat_value **result) {
    (void)bytes, (void)size, (void)declared, (void)result;
    return fail(SPRAT_ERROR_UNSUPPORTED,
                "this build cannot read JSON: install libjansson-dev, and build sprat again");
}

#else

#include <inttypes.h>
#include <string.h>

#include "formats/json.h"
#include "ops/text/cast_text.h"

static sprat_string string_of(const json_t *json) {
    return (sprat_string){json_string_value(json), json_string_length(json)};
}

static status read_cell(sprat_value *v, int64_t index, const json_t *json) {
    double number = json_is_null(json)   ? __builtin_nan("")
                    : json_is_true(json) ? 1
                                         : json_number_value(json);
    if (json_is_string(json)) {
        sprat_string word = string_of(json);
        status read = cast_from_text(SPRAT_F64, &number, &word, 1, (cast_options){0}, &v->memory);
        TRY(read == SPRAT_ERROR_SHAPE ? fail(read, "a cell is a string that is not a number")
                                      : read);
    } else if (!json || json_is_array(json) || json_is_object(json)) {
        return fail(SPRAT_ERROR_ARGUMENT, "a cell must be a number");
    }
    value_set_cell(v, index, number);
    return SPRAT_OK;
}

/* The cells of the indexed axes from `axis` on: nested or flat. */
static status read_list(sprat_value *v, int axis, int64_t first, int64_t count,
                        const json_t *list) {
    bool nested = axis + 1 < v->parts.cells.rank && json_is_array(json_array_get(list, 0));
    int64_t items = nested ? v->shape[axis] : count;
    if (!json_is_array(list) || (int64_t)json_array_size(list) != items) {
        return fail(SPRAT_ERROR_ARGUMENT, "expected an array of %" PRId64 " items", items);
    }
    for (int64_t i = 0; i < items; i++) {
        const json_t *item = json_array_get(list, (size_t)i);
        TRY(nested ? read_list(v, axis + 1, first + i * (count / items), count / items, item)
                   : read_cell(v, first + i, item));
    }
    return SPRAT_OK;
}

static status read_block(sprat_value *v, const int64_t *address, const json_t *json) {
    int64_t row = 0, count = type_subspace(&v->type);
    TRY(value_subspace(v, address, true, &row));
    if (!type_indexed(&v->type) && !json_is_array(json)) {
        return read_cell(v, row, json);
    }
    return json_is_string(json)
               ? cells_from_hex(value_row(v, row), string_of(json), v->type.cell, count)
               : read_list(v, 1, row * count, count, json);
}

static status read_label(sprat_value *v, const json_t *json, int64_t *code) {
    if (json_is_string(json)) {
        return vocabulary_code(&v->words, string_of(json), code);
    }
    double number = json_number_value(json);
    if (!json_is_number(json) || number >= 0x1p53 || number <= -0x1p53 ||
        (double)(int64_t)number != number) {
        return fail(SPRAT_ERROR_ARGUMENT, "a label must be a string or an integer below 2^53");
    }
    *code = (int64_t)number;
    return SPRAT_OK;
}

static status read_address(sprat_value *v, const json_t *json, dimension_set named,
                           int64_t *address, int64_t *offset) {
    tensor_type t = type_select(&v->type, named);
    if (json_object_size(json) != (size_t)t.count) {
        return fail(SPRAT_ERROR_ARGUMENT, "an address must have %d labels", t.count);
    }
    for (const sprat_dimension *d = t.dimensions; d < t.dimensions + t.count; d++) {
        const json_t *name = json_object_get(json, d->name);
        int64_t code = 0;
        TRY(name ? read_label(v, name, &code)
                 : fail(SPRAT_ERROR_ARGUMENT, "an address lacks '%s'", d->name));
        if (is_mapped(*d)) {
            *address++ = code;
        } else if (code < 0 || code >= d->size) {
            return fail(SPRAT_ERROR_ARGUMENT, "'%s' takes an index from 0 to %" PRId64, d->name,
                        d->size - 1);
        } else {
            *offset = *offset * d->size + code;
        }
    }
    return SPRAT_OK;
}

/* An array of {"address", "value"} or {"address", "values"}. */
static status read_addressed(sprat_value *v, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i), *block = json_object_get(item, "values");
        int64_t address[MAX_DIMENSIONS] = {0}, offset = 0, row = 0;
        TRY(read_address(v, json_object_get(item, "address"),
                         block ? type_mapped(&v->type) : type_all(&v->type), address, &offset));
        TRY(block ? read_block(v, address, block) : value_subspace(v, address, false, &row));
        TRY(block ? SPRAT_OK
                  : read_cell(v, row * type_subspace(&v->type) + offset,
                              json_object_get(item, "value")));
    }
    return SPRAT_OK;
}

static status read_by_label(sprat_value *v, json_t *object) {
    if (v->width != 1 && json_object_size(object) > 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "an object of labels needs exactly one mapped dimension");
    }
    size_t member = 1;
    for (void *at = json_object_iter(object); at;
         at = json_object_iter_next(object, at), member++) {
        const char *key = json_object_iter_key(at);
        int64_t code = 0;
        TRY(vocabulary_code(&v->words, (sprat_string){key, strlen(key)}, &code));
        status read = read_block(v, &code, json_object_iter_value(at));
        TRY(read ? fail_within(read, "at label number %zu", member) : SPRAT_OK);
    }
    return SPRAT_OK;
}

static bool lists_addresses(const json_t *json) {
    return json_is_array(json) &&
           (json_array_size(json) == 0 || json_is_object(json_array_get(json, 0)));
}

/* The wrappers' names are also labels, so the kind of their content decides. */
static json_t *unwrap(const sprat_value *v, json_t *json) {
    static const char *const wrappers[] = {"cells", "blocks"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        json_t *content = json_object_get(json, wrappers[i]);
        if (json_is_object(content) || lists_addresses(content)) {
            return content;
        }
    }
    json_t *values = v->width ? NULL : json_object_get(json, "values");
    return values ? values : json;
}

static status read_tensor(sprat_value *v, json_t *json) {
    json = unwrap(v, json);
    if (json_is_object(json)) {
        return read_by_label(v, json);
    }
    if (lists_addresses(json)) {
        return read_addressed(v, json);
    }
    return v->width
               ? fail(SPRAT_ERROR_ARGUMENT, "expected an object of labels, or a list of addresses")
               : read_block(v, NULL, json);
}

static status choose_type(json_t *json, const tensor_type *declared, arena *names,
                          tensor_type *type) {
    const char *written = json_string_value(json_object_get(json, "type"));
    if (written &&
        (strncmp(written, "tensor", strlen("tensor")) == 0 || strcmp(written, "double") == 0)) {
        TRY(type_parse(written, names, type));
        json_object_del(json, "type");
        return check_declared(type, declared);
    }
    if (!declared && (json_is_array(json) || json_is_object(json))) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "the tensor's type is not declared, and it has no \"type\"");
    }
    *type = declared ? *declared : SCALAR_TYPE;
    return SPRAT_OK;
}

status read_json(const char *bytes, size_t size, const tensor_type *declared,
                 sprat_value **result) {
    /* Editors add a byte order mark, and Vespa takes files that end with a comma. */
    size_t mark = size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    while (size > mark && memchr(" \t\r\n,", bytes[size - 1], 5)) {
        size--;
    }
    json_error_t error;
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES;
    json_t *json = NULL;
    TRY(parse_json(size ? bytes + mark : "", size - mark, flags, &json, &error));
    if (!json) {
        /* The rest of the parser's message quotes the text, which may be private. */
        const char *quotation = strstr(error.text, " near ");
        return fail(SPRAT_ERROR_ARGUMENT, "line %d, column %d of the JSON: %.*s", error.line,
                    error.column, quotation ? (int)(quotation - error.text) : -1, error.text);
    }
    arena names = {0};
    tensor_type type;
    sprat_value *v = NULL;
    status read = choose_type(json, declared, &names, &type);
    read = read ? read : value_create_single(&type, &v);
    if (read == SPRAT_OK && (read = read_tensor(v, json)) != SPRAT_OK) {
        error_prefix("cannot read %s", v->parts.type);
    }
    arena_free(&names);
    json_decref(json);
    return value_deliver(v, read, result);
}

#endif
