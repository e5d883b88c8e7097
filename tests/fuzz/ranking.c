/* Tensors, expressions and rank profiles. */
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "targets.h"

enum { MOST_INPUTS = 16, MOST_CELLS = 1 << 12 };

static void write_and_read_back(const sprat_value *value) {
    const sprat_value_parts *parts = sprat_value_parts_of(value);
    if (sprat_tensor_count(&parts->cells) > MOST_CELLS) {
        return;
    }
    for (sprat_form form = SPRAT_FORM_LITERAL; form <= SPRAT_FORM_JSON_HEX; form++) {
        sprat_tensor bytes = {0};
        sprat_value *copy = NULL;
        if (worked(sprat_value_write(value, 0, form, &bytes))) {
            bool read = worked(
                sprat_value_read(bytes.data, sprat_tensor_count(&bytes), form, parts->type, &copy));
            require(read || form != SPRAT_FORM_BINARY, "a tensor's binary form can be read");
        }
        sprat_value_free(copy);
        sprat_tensor_free(&bytes);
    }
}

outcome fuzz_value(const uint8_t *data, size_t size) {
    static const char *const types[] = {NULL, "tensor(x{})", "tensor<int8>(x[2],y[3])",
                                        "tensor<bfloat16>(x{},y[2])", "tensor(x{},y{},z[2])"};
    bool read = false;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        for (sprat_form form = SPRAT_FORM_LITERAL; form <= SPRAT_FORM_JSON; form++) {
            sprat_value *value = NULL;
            if (worked(sprat_value_read(data, size, form, types[i], &value))) {
                write_and_read_back(value);
                read = true;
            }
            sprat_value_free(value);
        }
    }
    return read ? WORKED : REFUSED;
}

/* Three documents, of which the second lacks the field. */
static sprat_value *column_of(const sprat_value *value) {
    sprat_value *batch = NULL;
    worked(sprat_value_stack(sprat_value_parts_of(value)->type,
                             (const sprat_value *[]){value, NULL, value}, 3, &batch));
    return batch;
}

static outcome evaluate(const char *text, const sprat_named_value *inputs, size_t count,
                        bool plain) {
    sprat_feature features[MOST_INPUTS];
    for (size_t i = 0; i < count; i++) {
        features[i] = (sprat_feature){inputs[i].name, sprat_value_parts_of(inputs[i].value)->type};
    }
    sprat_expression *expression = NULL;
    sprat_value *result = NULL;
    int steps = 0;
    sprat_run_options options = limited_run(&steps);
    bool compiled = worked(sprat_expression_compile(
        text, features, count, &(sprat_expression_options){.threads = 1, .plain = plain},
        &expression));
    bool ran =
        compiled && worked(sprat_expression_evaluate(expression, inputs, count, &options, &result));
    if (ran) {
        write_and_read_back(result);
    }
    sprat_value_free(result);
    sprat_expression_free(expression);
    return ran ? WORKED : compiled ? ACCEPTED : REFUSED;
}

static void free_values(const sprat_named_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sprat_value_free((sprat_value *)values[i].value);
    }
}

outcome fuzz_expression(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size), *rest = text;
    strsep(&rest, "\n");
    sprat_named_value inputs[MOST_INPUTS];
    size_t count = 0;
    while (rest && count < MOST_INPUTS) {
        char *literal = strsep(&rest, "\n");
        const char *name = strsep(&literal, "=");
        sprat_value *value = NULL;
        if (literal &&
            worked(sprat_value_read(literal, strlen(literal), SPRAT_FORM_LITERAL, NULL, &value))) {
            inputs[count++] = (sprat_named_value){name, value};
        }
    }
    outcome result = evaluate(text, inputs, count, size % 4 == 0);
    sprat_value *batch = result == WORKED && count ? column_of(inputs[size % count].value) : NULL;
    if (batch) {
        free_values(&inputs[size % count], 1);
        inputs[size % count].value = batch;
        evaluate(text, inputs, count, false);
    }
    free_values(inputs, count);
    free(text);
    return result;
}

/* Two subspaces if the type has a mapped dimension. NULL if it is large. */
static sprat_value *made_up(const char *type) {
    enum { ROWS = 2, MOST_DIMENSIONS = 10 };
    static const int64_t offsets[] = {0, ROWS}, labels[ROWS * MOST_DIMENSIONS] = {1};
    static double cells[ROWS * MOST_CELLS];
    sprat_value *empty = NULL, *wrapped = NULL, *copy = NULL;
    if (!worked(sprat_value_empty(type ? type : "double", &empty))) {
        return NULL;
    }
    sprat_value_parts parts = *sprat_value_parts_of(empty);
    int64_t shape[SPRAT_MAX_RANK];
    memcpy(shape, parts.cells.shape, (size_t)parts.cells.rank * sizeof *shape);
    shape[0] = shape[0] == 0 ? ROWS : shape[0];
    parts.cells.shape = shape;
    parts.cells.data = cells;
    parts.offsets = offsets;
    parts.labels = labels;
    size_t count = sprat_tensor_count(&parts.cells);
    if (count <= COUNT_OF(cells)) {
        fill(parts.cells.dtype, cells, count, &(uint64_t){count});
    }
    if (count <= COUNT_OF(cells) && worked(sprat_value_wrap(&parts, &wrapped))) {
        worked(sprat_value_item(wrapped, 0, &copy));
    }
    sprat_value_free(wrapped);
    sprat_value_free(empty);
    return copy;
}

static bool rank(sprat_profile *profile, size_t top) {
    sprat_named_value columns[MOST_INPUTS], query[MOST_INPUTS];
    size_t count = 0, query_count = 0;
    const sprat_feature *input = NULL;
    for (size_t i = 0; i < MOST_INPUTS && (input = sprat_profile_input(profile, i)) != NULL; i++) {
        sprat_value *value = made_up(input->type);
        bool of_query = strncmp(input->name, "query(", strlen("query(")) == 0;
        if (value && of_query && top > 0) {
            query[query_count++] = (sprat_named_value){input->name, value};
            continue;
        }
        if (value && !of_query) {
            columns[count] = (sprat_named_value){input->name, column_of(value)};
            count += columns[count].value != NULL;
        }
        sprat_value_free(value);
    }
    sprat_hits *hits = NULL;
    int steps = 0;
    sprat_run_options options = limited_run(&steps);
    sprat_rank_request request = {.query = query,
                                  .query_count = query_count,
                                  .columns = columns,
                                  .column_count = count,
                                  .top = top};
    bool ranked = worked(sprat_profile_rank(profile, &request, &options, &hits));
    for (size_t i = 0; ranked && i < hits->count; i++) {
        require(hits->indices[i] >= 0 && hits->indices[i] < 3, "a hit is one of the documents");
    }
    sprat_hits_free(hits);
    free_values(columns, count);
    free_values(query, query_count);
    return ranked;
}

outcome fuzz_profile(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    sprat_profile *profile = NULL;
    sprat_profile_options options = {
        .threads = 1, .plain = size % 4 == 0, .folder = SAMPLES "/named"};
    bool parsed = worked(sprat_profile_parse(text, &options, &profile));
    bool ranked = parsed && rank(profile, size % 3);
    sprat_profile_free(profile);
    free(text);
    return ranked ? WORKED : parsed ? ACCEPTED : REFUSED;
}
