/* Cancels a load, a run and a stream at each point in turn where they ask. Nothing leaks, nothing
 * half made is kept, and the next call gives the right bits. */
#include "testing.h"

#include <string.h>

#include "base/digest.h"
#include "base/text.h"

/* Long enough for the watch to be asked inside the product. The weights come from folding. */
static const char GRAPH[] =
    "version 1.0; extension sprat_core 1; extension tract_symbol T; graph g(x) -> (y) {"
    "  x = external<scalar>(shape = [T, 256]);"
    "  r = tile(reshape([for i in range_of([0] * 256) yield scalar(i) / 99.0], shape = [1, 256]),"
    "           repeats = [256, 1]);"
    "  w = matmul(sin(r * transpose(r, axes = [1, 0])), cos(r));"
    "  y = matmul(tanh(matmul(x, w)), w);"
    "}";

enum { WIDTH = 256, FRAMES = 2048, STEPS = 2 };

static float signal[FRAMES * WIDTH];
static const sprat_tensor input = {SPRAT_F32, 2, (const int64_t[]){FRAMES, WIDTH}, signal};

/* Says yes once only: the library has to remember. */
static bool on_turn(void *countdown) {
    return (*(int *)countdown)-- == 0;
}

static uint64_t digest_of(const sprat_tensor *t) {
    return digest_bytes(0, t->data, sprat_tensor_count(t) * sizeof(float));
}

static sprat_model *load(int threads) {
    sprat_model *model = NULL;
    assert_ok(sprat_model_load_bytes(GRAPH, strlen(GRAPH),
                                     &(sprat_load_options){.threads = threads}, &model));
    return model;
}

static uint64_t digest_of_run(sprat_model *model) {
    sprat_tensor y;
    assert_ok(sprat_model_run(model, &input, &y, NULL));
    uint64_t digest = digest_of(&y);
    sprat_tensor_free(&y);
    return digest;
}

static int fill_signal(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(signal); i++) {
        signal[i] = random_float(&seed) / 64;
    }
    return 0;
}

static void loads(void **state) {
    (void)state;
    text chain = {0};
    text_format(&chain, "version 1.0; graph g(v0) -> (v1000) { v0 = external(shape = [2]);");
    for (int i = 0; i < 1000; i++) {
        text_format(&chain, "v%d = sin(v%d);", i + 1, i);
    }
    text_format(&chain, "}");
    int64_t before = sprat_memory_used();
    sprat_model *model = NULL;
    int turn = 0;
    for (; !model; turn++) {
        assert_int_equal(sprat_memory_used(), before);
        int countdown = turn;
        sprat_load_options options = {.threads = 1, .cancelled = on_turn, .context = &countdown};
        status loaded = sprat_model_load_bytes(chain.data, chain.size, &options, &model);
        assert_int_equal(loaded, countdown < 0 ? SPRAT_ERROR_CANCELLED : SPRAT_OK);
    }
    assert_true(turn > 4);
    sprat_model_free(model);
    text_free(&chain);
}

static void runs(void **state) {
    (void)state;
    int64_t before = sprat_memory_used();
    for (int threads = 1; threads <= 2; threads++) {
        sprat_model *model = load(threads);
        uint64_t expected = digest_of_run(model);
        sprat_model_free(model);
        int turn = 0;
        for (status ran = SPRAT_ERROR_CANCELLED; ran != SPRAT_OK; turn++) {
            model = load(threads); /* anew, so that planning and packing are cancelled too */
            int countdown = turn;
            sprat_tensor y;
            ran = sprat_model_run(
                model, &input, &y,
                &(sprat_run_options){.cancelled = on_turn, .profile = NULL, .context = &countdown});
            assert_int_equal(ran, countdown < 0 ? SPRAT_ERROR_CANCELLED : SPRAT_OK);
            assert_int_equal(ran == SPRAT_OK ? digest_of(&y) : digest_of_run(model), expected);
            sprat_tensor_free(&y);
            sprat_model_free(model);
        }
        assert_true(threads > 1 || turn > 2 * (STEPS + 1));
    }
    assert_int_equal(sprat_memory_used(), before);
}

static void streams(void **state) {
    (void)state;
    sprat_model *model = load(1);
    sprat_stream *stream = NULL;
    sprat_stream_options options = {
        .symbol = "T", .pulse = 500, .cancelled = on_turn, .context = &(int){0}};
    assert_int_equal(sprat_stream_create(model, &options, &stream), SPRAT_ERROR_CANCELLED);
    assert_ok(sprat_stream_create(model, &options, &stream));
    sprat_tensor y;
    assert_ok(sprat_stream_push(stream, &input, &y, NULL));
    uint64_t expected = digest_of(&y);
    sprat_stream_reset(stream);
    int turn = 0;
    for (status pushed = SPRAT_ERROR_CANCELLED; pushed != SPRAT_OK; turn++) {
        int countdown = turn;
        pushed = sprat_stream_push(
            stream, &input, &y,
            &(sprat_run_options){.cancelled = on_turn, .profile = NULL, .context = &countdown});
        assert_int_equal(pushed, countdown < 0 ? SPRAT_ERROR_CANCELLED : SPRAT_OK);
    }
    assert_true(turn > 4 * STEPS);
    assert_int_equal(digest_of(&y), expected);
    sprat_stream_free(stream);
    sprat_model_free(model);
}

/* Finding the most that it pads takes a look at each of a million lengths. */
static void the_search_of_a_long_period(void **state) {
    (void)state;
    static const char padded[] =
        "version 1.0; extension tract_symbol T; graph g(x) -> (y) { x = external(shape = [T]);"
        "  y = pad(x, padding = [(0, (T + 999999) / 1000000 * 1000000 - T)]); }";
    sprat_model *model = NULL;
    sprat_stream *stream = NULL;
    assert_ok(sprat_model_load_bytes(padded, strlen(padded), &(sprat_load_options){.threads = 1},
                                     &model));
    sprat_stream_options options = {.symbol = "T", .cancelled = on_turn, .context = &(int){20}};
    assert_int_equal(sprat_stream_create(model, &options, &stream), SPRAT_ERROR_CANCELLED);
    sprat_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loads),
        cmocka_unit_test(runs),
        cmocka_unit_test(streams),
        cmocka_unit_test(the_search_of_a_long_period),
    };
    return cmocka_run_group_tests(tests, fill_signal, NULL);
}
