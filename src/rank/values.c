/* Values that callers make, read and write. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/expr/value.h"
#include "model/handover.h"
#include "rank/rank.h"

static status create_of_type(const char *written, bool single, sprat_value **result) {
    arena names = {0};
    tensor_type type;
    *result = NULL;
    status made = type_parse(written, &names, &type);
    made = made ? made : (single ? value_create_single : value_create)(&type, result);
    arena_free(&names);
    return made;
}

status value_empty(const char *type, sprat_value **value) {
    return create_of_type(type, true, value);
}

static status check_cells(const sprat_value *v, const sprat_tensor *cells) {
    int64_t count = 0;
    bool fits =
        cells->dtype == v->type.cell && cells->rank == v->parts.cells.rank && cells->shape &&
        memcmp(cells->shape + 1, v->shape + 1, (size_t)(cells->rank - 1) * sizeof(int64_t)) == 0;
    if (!fits) {
        bool shown = cells->shape && cells->rank >= 0 && cells->rank <= MAX_RANK;
        return fail(SPRAT_ERROR_ARGUMENT, "rows of %s are %s%s, but the cells are %s%s",
                    v->parts.type, dtype_name(v->type.cell),
                    shape_label(v->parts.cells.rank - 1, v->shape + 1).text,
                    dtype_label(cells->dtype).text,
                    shape_label(shown ? cells->rank : 0, cells->shape).text);
    }
    TRY(shape_count(cells->rank, cells->shape, &count));
    if (count > 0 && (!cells->data || (uintptr_t)cells->data % dtype_size(cells->dtype) != 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the cells are NULL or not aligned");
    }
    return SPRAT_OK;
}

static status check_offsets(const sprat_value_parts *parts) {
    int64_t rows = parts->cells.shape[0];
    for (int64_t i = 0; i <= parts->count; i++) {
        if (!parts->offsets || parts->offsets[i] < (i ? parts->offsets[i - 1] : 0) ||
            parts->offsets[i] > rows) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "the offsets must rise from 0 to at most %" PRId64 ", but offset %" PRId64
                        " does not",
                        rows, i);
        }
    }
    return SPRAT_OK;
}

/* The caller's words may repeat or spell integers, so they get codes of the value's own. */
static status adopt_labels(sprat_value *v, const sprat_value_parts *parts) {
    int64_t count = parts->labels ? parts->offsets[parts->count] * v->width : 0;
    int64_t *codes = arena_new(&v->memory, int64_t, parts->word_count);
    TRY(codes ? SPRAT_OK : fail_memory());
    for (size_t i = 0; i < parts->word_count; i++) {
        TRY(vocabulary_code(&v->words, parts->words[i], &codes[i]));
    }
    TRY(buffer_reserve(&v->labels, parts->word_count ? (size_t)count * sizeof(int64_t) : 0, 0));
    for (int64_t i = parts->offsets[0] * v->width; i < count; i++) {
        int64_t code = parts->labels[i];
        bool word = label_is_word(code) && (uint64_t)(code - SPRAT_WORD(0)) < parts->word_count;
        if (!word && (code <= -LABEL_REACH || code >= LABEL_REACH)) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "the label %" PRId64 " is neither a word nor below 2^62 in size", code);
        }
        if (parts->word_count) {
            ((int64_t *)v->labels.data)[i] = word ? codes[code - SPRAT_WORD(0)] : code;
        }
    }
    v->parts.labels = parts->word_count && parts->labels ? v->labels.data : parts->labels;
    v->parts.words = v->words.words.items;
    v->parts.word_count = v->words.words.count;
    return SPRAT_OK;
}

static status check_distinct(sprat_value *v, int64_t index) {
    const int64_t *labels = v->parts.labels, first = v->parts.offsets[index],
                  end = v->parts.offsets[index + 1];
    bool rising = true;
    for (int64_t row = first + 1; row < end; row++) {
        rising &= labels[(row - 1) * v->width] < labels[row * v->width];
    }
    if (rising) {
        return SPRAT_OK;
    }
    map_free(&v->rows);
    v->rows = (map){0};
    for (int64_t row = first; row < end; row++) {
        TRY(map_put(&v->rows, labels + row * v->width, (size_t)v->width * sizeof(int64_t), v));
    }
    return (int64_t)v->rows.count == end - first
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "tensor %" PRId64 " has an address twice", index);
}

static status adopt_parts(sprat_value *v, const sprat_value_parts *parts) {
    TRY(check_cells(v, &parts->cells));
    int64_t rows = parts->cells.shape[0];
    if (parts->count < 0 || (!parts->batch && parts->count != 1) ||
        (!v->width && parts->count != rows)) {
        return fail(SPRAT_ERROR_ARGUMENT, "a count of %" PRId64 " does not fit these cells",
                    parts->count);
    }
    v->shape[0] = rows;
    v->parts.batch = parts->batch;
    v->parts.count = parts->count;
    v->parts.cells.data = rows ? parts->cells.data : v->cells.data;
    if (!v->width) {
        return SPRAT_OK;
    }
    TRY(check_offsets(parts));
    if (!parts->labels && v->width > 1 && rows > 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "%s needs labels", v->parts.type);
    }
    v->parts.offsets = parts->offsets;
    TRY(adopt_labels(v, parts));
    for (int64_t i = 0; v->parts.labels && i < parts->count; i++) {
        TRY(check_distinct(v, i));
    }
    return SPRAT_OK;
}

status value_wrap(const sprat_value_parts *parts, sprat_value **value) {
    TRY(create_of_type(parts->type, false, value));
    return value_deliver(*value, adopt_parts(*value, parts), value);
}

sprat_status value_read_as(const void *bytes, size_t size, sprat_form form, const char *type,
                           sprat_value **value) {
    arena names = {0};
    tensor_type declared;
    status read = type ? type_parse(type, &names, &declared) : SPRAT_OK;
    read = read ? read : value_read(size ? bytes : "", size, form, type ? &declared : NULL, value);
    arena_free(&names);
    return read;
}

status value_item(const sprat_value *batch, int64_t index, sprat_value **value) {
    *value = NULL;
    if (index < 0 || index >= batch->parts.count) {
        return fail(SPRAT_ERROR_ARGUMENT, "there is no tensor %" PRId64 " among %" PRId64, index,
                    batch->parts.count);
    }
    TRY(value_pick(batch, &index, 1, value));
    (*value)->parts.batch = false;
    return SPRAT_OK;
}

status value_write(const sprat_value *value, int64_t index, sprat_form form, sprat_tensor *bytes) {
    sprat_value *item = NULL;
    TRY(value_item(value, index, &item));
    text out = {0};
    if (form == SPRAT_FORM_BINARY) {
        write_binary(&out, item);
    } else {
        write_text(&out, item, form);
    }
    view written = view_dense(SPRAT_U8, 1, &(int64_t){(int64_t)out.size}, out.data);
    status result = out.failed ? fail_memory() : handover_copy(&written, bytes);
    text_free(&out);
    value_free(item);
    return result;
}

static status stack_item(sprat_value *batch, const sprat_value *item) {
    if (item) {
        TRY(check_declared(&item->type, &batch->type));
        return item->parts.batch ? fail(SPRAT_ERROR_ARGUMENT, "it is a batch, not one tensor")
                                 : value_append(batch, item, 0, 1);
    }
    TRY(value_append_empty(batch));
    if (batch->type.count == 0) {
        value_set_cell(batch, batch->parts.count - 1, NAN);
    }
    return SPRAT_OK;
}

status value_stack(const char *type, const sprat_value *const *values, size_t count,
                   sprat_value **batch) {
    TRY(create_of_type(type, false, batch));
    for (size_t i = 0; i < count; i++) {
        status stacked = stack_item(*batch, values[i]);
        if (stacked != SPRAT_OK) {
            return value_deliver(*batch, fail_within(stacked, "document %zu", i), batch);
        }
    }
    return SPRAT_OK;
}
