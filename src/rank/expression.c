/* Expressions on their own, outside a profile. */
#include <inttypes.h>
#include <string.h>

#include "rank/profile.h"

struct sprat_expression {
    expression_set expressions;
    evaluator *evaluator;
    LIST(sprat_named_value) inputs; /* without tensors: they stand for the declared types */
    map declared;                   /* the same, by name */
    const char *type;
};

status refuse_unknown(const char *what, const char *name, const char *const *first, size_t count,
                      size_t stride) {
    const char *near = nearest_name(name, first, count, stride);
    return near ? fail(SPRAT_ERROR_ARGUMENT, "there is no %s '%s'; did you mean '%s'?", what, name,
                       near)
                : fail(SPRAT_ERROR_ARGUMENT, "there is no %s '%s'", what, name);
}

static status find_declared(void *context, const char *name, const sprat_value **found) {
    const sprat_expression *e = context;
    *found = map_get(&e->declared, name, strlen(name));
    return *found ? SPRAT_OK
                  : refuse_unknown("input or function", name, (const char *const *)e->inputs.items,
                                   e->inputs.count, sizeof *e->inputs.items);
}

/* The first of a name counts. */
static status put_value(map *values, const char *name, const sprat_value *v) {
    size_t size = strlen(name);
    return map_get(values, name, size) ? SPRAT_OK : map_put(values, name, size, (void *)v);
}

static status declare(sprat_expression *e, const sprat_feature *input) {
    arena *memory = &e->expressions.library.memory;
    tensor_type type;
    sprat_value *v = NULL;
    const char *name = feature_name(input->name, memory);
    TRY(name ? type_parse(input->type, memory, &type) : fail_memory());
    TRY(value_create(&type, &v));
    v->parts.batch = false;
    TRY(value_deliver(v, list_push(&e->inputs, (sprat_named_value){name, v}), &v));
    return put_value(&e->declared, name, v);
}

static status fill_expression(sprat_expression *e, const char *written, const sprat_feature *inputs,
                              size_t input_count, const sprat_expression_options *options) {
    TRY(expression_set_open(&e->expressions, options->threads, options->plain));
    for (size_t i = 0; i < input_count; i++) {
        status declared = declare(e, &inputs[i]);
        TRY(declared
                ? fail_within(declared, "the type of '%s'", inputs[i].name ? inputs[i].name : "")
                : SPRAT_OK);
    }
    TRY(options->functions ? define_functions(&e->expressions, options->functions) : SPRAT_OK);
    TRY(evaluator_parse(&e->expressions, written, &e->evaluator));
    tensor_type type;
    TRY(evaluator_type(e->evaluator, (feature_source){find_declared, e}, &type));
    e->type = type_name(&type, &e->expressions.library.memory);
    return e->type ? SPRAT_OK : fail_memory();
}

status expression_compile(const char *written, const sprat_feature *inputs, size_t input_count,
                          const sprat_expression_options *options, sprat_expression **expression) {
    *expression = mem_calloc(1, sizeof **expression);
    status result = *expression
                        ? fill_expression(*expression, written, inputs, input_count, options)
                        : fail_memory();
    if (result != SPRAT_OK) {
        expression_free(*expression);
        *expression = NULL;
    }
    return result;
}

const char *expression_type(const sprat_expression *expression) {
    return expression->type;
}

void expression_free(sprat_expression *expression) {
    if (expression) {
        for (size_t i = 0; i < expression->inputs.count; i++) {
            value_free((sprat_value *)expression->inputs.items[i].value);
        }
        mem_free(expression->inputs.items);
        map_free(&expression->declared);
        expression_set_free(&expression->expressions);
        mem_free(expression);
    }
}

static status find_given(void *given, const char *name, const sprat_value **found) {
    *found = map_get(given, name, strlen(name));
    return *found ? SPRAT_OK : fail(SPRAT_ERROR_ARGUMENT, "the input '%s' is missing", name);
}

status accept_value(const sprat_named_value *given, const tensor_type *declared, int64_t *count) {
    const sprat_value *v = given->value;
    status result =
        v ? check_declared(&v->type, declared) : fail(SPRAT_ERROR_ARGUMENT, "it is NULL");
    if (result == SPRAT_OK && v->parts.batch && *count != NO_BATCH && v->parts.count != *count) {
        result = fail(SPRAT_ERROR_ARGUMENT,
                      "it has %" PRId64 " documents, but those before it have %" PRId64,
                      v->parts.count, *count);
    }
    TRY(result ? fail_within(result, "'%s'", given->name) : SPRAT_OK);
    *count = v->parts.batch ? v->parts.count : *count;
    return SPRAT_OK;
}

static status evaluate(sprat_expression *e, const sprat_named_value *inputs, size_t input_count,
                       const sprat_run_options *options, arena *memory, map *given,
                       sprat_value **result) {
    evaluation request = {.features = {find_given, given}, .count = NO_BATCH, .options = options};
    for (size_t i = 0; i < input_count; i++) {
        const sprat_value *declared = NULL;
        sprat_named_value input = {feature_name(inputs[i].name, memory), inputs[i].value};
        TRY(input.name ? find_declared(e, input.name, &declared) : fail_memory());
        TRY(accept_value(&input, &declared->type, &request.count));
        TRY(put_value(given, input.name, input.value));
    }
    return evaluator_run(e->evaluator, &request, result);
}

status expression_evaluate(sprat_expression *expression, const sprat_named_value *inputs,
                           size_t input_count, const sprat_run_options *options,
                           sprat_value **result) {
    arena memory = {0};
    map given = {0};
    *result = NULL;
    status outcome = evaluate(expression, inputs, input_count, options, &memory, &given, result);
    map_free(&given);
    arena_free(&memory);
    return outcome;
}
