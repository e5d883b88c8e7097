/* Each allocation fails in turn. The call then says so or copes, and the same call later gives the
 * right result. The sanitized build finds what leaks. */
#include "signal_model.h"

#include <string.h>

#include "ops/math/matmul.h"

static const sprat_tensor chunk = {SPRAT_F32, 3, (const int64_t[]){1, CHANNELS, MAX_PUSH}, numbers};
static const sprat_run_options hand_over = {.hand_over = true};

/* Tries a call with each of its allocations failing, until it succeeds. */
#define until_it_works(call)                                                         \
    for (long failing = 0, done = 0; !done; failing++) {                             \
        mem_fail_after(failing);                                                     \
        status tried = (call);                                                       \
        bool injected = mem_fail_after(-1) < 0;                                      \
        assert_true(tried == SPRAT_OK || (injected && tried == SPRAT_ERROR_MEMORY)); \
        done = tried == SPRAT_OK;                                                    \
    }

static void assert_same_and_free(sprat_tensor *a, sprat_tensor *b) {
    assert_true(sprat_tensor_count(a) > 0);
    assert_int_equal(sprat_tensor_count(a), sprat_tensor_count(b));
    assert_memory_equal(a->data, b->data, sprat_tensor_count(a) * sprat_dtype_size(a->dtype));
    sprat_tensor_free(a);
    sprat_tensor_free(b);
}

/* Everything from the start, so that no allocation hides behind one that an earlier try kept. */
static status whole_life(sprat_tensor *result) {
    sprat_model *model = NULL;
    sprat_stream *stream = NULL, *clone = NULL;
    sprat_description *description = NULL;
    sprat_tensor whole = {0}, frozen = {0}, y;
    status s = make_signal_model(2, &model);
    s = s ? s : sprat_model_run(model, &chunk, &whole, NULL);
    s = s ? s : sprat_model_describe(model, SPRAT_STAGE_LOWERED, &description);
    s = s ? s
          : sprat_stream_create(model, &(sprat_stream_options){.symbol = "T", .pulse = 4}, &stream);
    s = s ? s : sprat_stream_clone(stream, &clone);
    s = s ? s : sprat_stream_push(stream, &chunk, &y, NULL);
    s = s ? s : sprat_stream_freeze(stream, &frozen);
    s = s ? s : sprat_stream_thaw(clone, frozen.data, sprat_tensor_count(&frozen));
    s = s ? s : sprat_stream_finish(clone, result, &hand_over);
    sprat_tensor_free(&whole);
    sprat_tensor_free(&frozen);
    sprat_description_free(description);
    sprat_stream_free(clone);
    sprat_stream_free(stream);
    sprat_model_free(model);
    return s;
}

static void no_failure_crashes_or_changes_the_result(void **state) {
    (void)state;
    sprat_tensor expected;
    assert_ok(whole_life(&expected));
    long failures = 0;
    for (bool injected = true; injected; failures++) {
        sprat_tensor result = {0};
        mem_fail_after(failures);
        status s = whole_life(&result);
        injected = mem_fail_after(-1) < 0;
        if (s == SPRAT_OK) {
            assert_int_equal(sprat_tensor_count(&result), sprat_tensor_count(&expected));
            assert_memory_equal(result.data, expected.data,
                                sprat_tensor_count(&result) * sizeof(float));
            sprat_tensor_free(&result);
        } else if (!injected || s != SPRAT_ERROR_MEMORY) {
            print_error("allocation %ld\n", failures);
            assert_ok(s);
        }
    }
    assert_true(failures > 200);
    sprat_tensor_free(&expected);
}

static void models_states_and_streams_stay_usable(void **state) {
    (void)state;
    sprat_model *models[2];
    sprat_stream *streams[2];
    sprat_state *states[2];
    sprat_tensor calm, troubled;
    for (int i = 0; i < 2; i++) {
        assert_ok(make_signal_model(1, &models[i]));
        assert_ok(sprat_stream_create(models[i], &(sprat_stream_options){.symbol = "T", .pulse = 4},
                                      &streams[i]));
        assert_ok(sprat_state_create(
            models[i],
            &(sprat_state_options){.carries = NULL,
                                   .carry_count = 0,
                                   .contexts = &(sprat_context){.input = "x", .frames = 6},
                                   .context_count = 1},
            &states[i]));
    }
    assert_ok(sprat_model_run(models[0], &chunk, &calm, NULL));
    until_it_works(sprat_model_run(models[1], &chunk, &troubled, NULL));
    assert_same_and_free(&calm, &troubled);
    for (int turn = 0; turn < 2; turn++) {
        assert_ok(sprat_state_run(states[0], &chunk, &calm, &hand_over));
        until_it_works(sprat_state_run(states[1], &chunk, &troubled, &hand_over));
        assert_same_and_free(&calm, &troubled);
        assert_ok(sprat_stream_push(streams[0], &chunk, &calm, &hand_over));
        until_it_works(sprat_stream_push(streams[1], &chunk, &troubled, &hand_over));
        assert_same_and_free(&calm, &troubled);
    }
    assert_ok(sprat_stream_finish(streams[0], &calm, &hand_over));
    until_it_works(sprat_stream_finish(streams[1], &troubled, &hand_over));
    assert_same_and_free(&calm, &troubled);
    for (int i = 0; i < 2; i++) {
        sprat_stream_free(streams[i]);
        sprat_state_free(states[i]);
        sprat_model_free(models[i]);
    }
}

static void quantising_fails_cleanly(void **state) {
    (void)state;
    enum { WIDTH = 96 };
    static float weights[WIDTH * WIDTH];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        weights[i] = random_float(&seed);
    }
    builder b = {0};
    assert_ok(graph_create(NULL, &b.graph));
    fact row = fact_of_shape(SPRAT_F32, 2, (int64_t[]){1, WIDTH});
    value *x = NULL;
    assert_ok(graph_add_input(b.graph, "x", &row, &x));
    x = emit_matmul(&b, x, emit_data(&b, SPRAT_F32, 2, (int64_t[]){WIDTH, WIDTH}, weights));
    assert_ok(graph_add_output(b.graph, "y", x, NULL));
    sprat_model *model = NULL, *small = NULL;
    assert_ok(load_graph(b.graph, 1, &model));
    sprat_tensor samples = {SPRAT_F32, 2, (int64_t[]){2, WIDTH}, weights};
    sprat_quantize_report *report = NULL;
    until_it_works(sprat_model_quantize(
        model, &samples, 1, &(sprat_quantize_options){.tolerance = 0.002}, &small, &report));
    assert_int_equal(report->layers[0].bits, 16);
    assert_int_equal(report->held_out_count, 1);
    sprat_quantize_report_free(report);
    sprat_model_free(small);
    sprat_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_failure_crashes_or_changes_the_result),
        cmocka_unit_test(models_states_and_streams_stay_usable),
        cmocka_unit_test(quantising_fails_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
