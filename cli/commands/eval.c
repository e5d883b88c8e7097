#include "values.h"

#include <stdlib.h>

static int run(void) {
    text_list words = operands();
    if (words.count == 0) {
        die_of_usage("eval needs an expression\nsee 'sprat eval --help'");
    }
    size_t count = words.count - 1;
    sprat_named_value *inputs = allocate(count, sizeof *inputs);
    sprat_feature *types = allocate(count, sizeof *types);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = read_named_value(words.items[i + 1], NULL);
        types[i] = (sprat_feature){inputs[i].name, sprat_value_parts_of(inputs[i].value)->type};
    }
    sprat_expression_options options = {.threads = (int)option_integer("threads", 0, 1, 1024),
                                        .plain = option_given("plain")};
    sprat_expression *expression = NULL;
    sprat_value *result = NULL;
    check(sprat_expression_compile(words.items[0], types, count, &options, &expression));
    check(sprat_expression_evaluate(expression, inputs, count, NULL, &result));
    if (option_given("json")) {
        print_json(value_to_json(result, 0));
    } else {
        puts(shown(value_text(result, 0, SPRAT_FORM_LITERAL)));
    }
    sprat_value_free(result);
    sprat_expression_free(expression);
    for (size_t i = 0; i < count; i++) {
        sprat_value_free((sprat_value *)inputs[i].value);
    }
    return EXIT_SUCCESS;
}

const command eval_command = {
    .name = "eval",
    .summary = "evaluate a ranking expression",
    .operands = "EXPRESSION [NAME=VALUE]...",
    .details = "Evaluates an expression in Vespa's ranking language, and prints the result.\n\n"
               "A VALUE is a number, a tensor literal, or @FILE: .json, .tbf or a literal.\n"
               "Put -- before an expression that starts with a minus.",
    .examples = "  sprat eval 'sum(q * d)' 'q=tensor(k{}):{a:1,b:2}' 'd=tensor(k{}):{b:3}'\n"
                "  sprat eval 'softmax(w, x)' w=@weights.tbf --json",
    .groups = {&engine_options},
    .run = run,
};
