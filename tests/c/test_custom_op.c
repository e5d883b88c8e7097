/* Custom operators, through the public API. */
#include <string.h>

#include "testing.h"

/* y, words = my.Repeat<times = 3>(x), where x is float[n]. */
static const char model_bytes[] = "\x3a\x46"                        /* the graph */
                                  "\x0a\x27"                        /* a node */
                                  "\x0a\x01x\x12\x01y\x12\x05words" /* its input and outputs */
                                  "\x22\x06Repeat\x3a\x02my"        /* its operator */
                                  "\x2a\x0c\x0a\x05times\x18\x03\xa0\x01\x02" /* its attribute */
                                  "\x5a\x0d\x0a\x01x\x12\x08\x0a\x06\x08\x01\x12\x02\x0a\x00"
                                  "\x62\x03\x0a\x01y\x62\x07\x0a\x05words";

typedef enum fault { NO_FAULT, FAILS, WRONG_TYPE, ASKS_TWICE, SKIPS_OUTPUT } fault;

static sprat_status repeat_types(void *context, sprat_call *call, const sprat_dtype *inputs,
                                 size_t input_count, sprat_dtype *outputs, size_t output_count) {
    (void)context;
    assert_int_equal(sprat_call_attribute_count(call), 1);
    assert_true(input_count == 1 && inputs[0] == SPRAT_F32);
    assert_true(output_count == 2 && outputs[0] == SPRAT_F32);
    outputs[1] = SPRAT_STRING;
    return SPRAT_OK;
}

static char word[] = "done";

static sprat_status repeat_run(void *context, sprat_call *call, const sprat_tensor *inputs,
                               size_t input_count, size_t output_count) {
    fault planned = *(const fault *)context;
    sprat_tensor times;
    assert_true(input_count == 1 && output_count == 2);
    assert_string_equal(sprat_call_attribute(call, 0, &times), "times");
    if (planned == FAILS) {
        return sprat_call_fail(call, "no luck");
    }
    int64_t shape[] = {*(const int64_t *)times.data, inputs[0].shape[0]};
    sprat_tensor y = {
        .dtype = planned == WRONG_TYPE ? SPRAT_I32 : SPRAT_F32, .rank = 2, .shape = shape};
    TRY(sprat_call_output(call, 0, &y));
    for (int64_t row = 0; row < shape[0]; row++) {
        memcpy((float *)y.data + row * shape[1], inputs[0].data, shape[1] * sizeof(float));
    }
    if (planned == SKIPS_OUTPUT) {
        return SPRAT_OK;
    }
    sprat_tensor words = {.dtype = SPRAT_STRING};
    TRY(sprat_call_output(call, planned == ASKS_TWICE ? 0 : 1, &words));
    *(sprat_string *)words.data = (sprat_string){word, strlen(word)};
    return SPRAT_OK;
}

static sprat_status run_with(fault planned, sprat_tensor *outputs) {
    sprat_custom_op repeat = {.domain = "my",
                              .name = "Repeat",
                              .types = repeat_types,
                              .run = repeat_run,
                              .context = &planned};
    sprat_load_options options = {.custom_ops = &repeat, .custom_op_count = 1};
    sprat_model *model = NULL;
    assert_ok(sprat_model_load_bytes(model_bytes, sizeof model_bytes - 1, &options, &model));
    memset(&repeat, 0, sizeof repeat); /* it was only borrowed */
    sprat_tensor x = {SPRAT_F32, 1, (int64_t[]){2}, (float[]){5, 7}};
    sprat_status result = sprat_model_run(model, &x, outputs, NULL);
    sprat_model_free(model);
    return result;
}

static void computes_outputs_of_its_own_shapes_and_types(void **state) {
    (void)state;
    sprat_tensor outputs[2];
    assert_ok(run_with(NO_FAULT, outputs));
    assert_true(outputs[0].rank == 2 && outputs[0].shape[0] == 3 && outputs[0].shape[1] == 2);
    assert_memory_equal(outputs[0].data, ((float[]){5, 7, 5, 7, 5, 7}), 6 * sizeof(float));
    const sprat_string *words = outputs[1].data;
    assert_ptr_not_equal(words->data, word);
    assert_memory_equal(words->data, "done", 4);
    sprat_tensor_free(&outputs[0]);
    sprat_tensor_free(&outputs[1]);
}

static void its_faults_are_reported(void **state) {
    (void)state;
    const char *const messages[] = {[FAILS] = "no luck",
                                    [WRONG_TYPE] = "declared as float32",
                                    [ASKS_TWICE] = "twice",
                                    [SKIPS_OUTPUT] = "did not give output 1"};
    for (fault planned = FAILS; planned <= SKIPS_OUTPUT; planned++) {
        sprat_tensor outputs[2];
        assert_int_equal(run_with(planned, outputs), SPRAT_ERROR_ARGUMENT);
        assert_non_null(strstr(sprat_last_error(), messages[planned]));
    }
}

typedef struct nesting {
    fault planned; /* first, for repeat_run() */
    bool inside;
    int asked;
} nesting;

static bool never_from_inside(void *context) {
    nesting *n = context;
    assert_false(n->inside);
    n->asked++;
    return false;
}

static sprat_status run_a_model_first(void *context, sprat_call *call, const sprat_tensor *inputs,
                                      size_t input_count, size_t output_count) {
    nesting *n = context;
    sprat_tensor outputs[2];
    n->inside = true;
    assert_ok(run_with(NO_FAULT, outputs));
    n->inside = false;
    sprat_tensor_free(&outputs[0]);
    sprat_tensor_free(&outputs[1]);
    return repeat_run(context, call, inputs, input_count, output_count);
}

/* The outer callback may take a lock that the operator holds, as Python's does. */
static void its_own_calls_do_not_ask_the_callers_callback(void **state) {
    (void)state;
    nesting n = {.planned = NO_FAULT};
    sprat_custom_op repeat = {.domain = "my",
                              .name = "Repeat",
                              .types = repeat_types,
                              .run = run_a_model_first,
                              .context = &n};
    sprat_load_options options = {.custom_ops = &repeat, .custom_op_count = 1};
    sprat_model *model = NULL;
    assert_ok(sprat_model_load_bytes(model_bytes, sizeof model_bytes - 1, &options, &model));
    sprat_tensor x = {SPRAT_F32, 1, (int64_t[]){2}, (float[]){5, 7}}, outputs[2];
    assert_ok(sprat_model_run(
        model, &x, outputs,
        &(sprat_run_options){.cancelled = never_from_inside, .profile = NULL, .context = &n}));
    assert_true(n.asked > 0);
    sprat_tensor_free(&outputs[0]);
    sprat_tensor_free(&outputs[1]);
    sprat_model_free(model);
}

static void is_unsupported_unless_it_is_registered(void **state) {
    (void)state;
    sprat_model *model = NULL;
    assert_int_equal(sprat_model_load_bytes(model_bytes, sizeof model_bytes - 1, NULL, &model),
                     SPRAT_ERROR_UNSUPPORTED);
    assert_non_null(strstr(sprat_last_error(), "my.Repeat"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(computes_outputs_of_its_own_shapes_and_types),
        cmocka_unit_test(its_faults_are_reported),
        cmocka_unit_test(its_own_calls_do_not_ask_the_callers_callback),
        cmocka_unit_test(is_unsupported_unless_it_is_registered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
