/* The runtime needs nothing of a device but its table: here it runs on a back end of plain loops.
 */
#include "testing.h"

#include <string.h>

#include "base/cpu.h"
#include "base/watch.h"
#include "graph/evaluate.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/shape/shape.h"
#include "runtime/executor.h"

enum { ROWS = 3, DEPTH = 4, COLUMNS = 2 };

static struct { int products, copies, reserved, released; } calls;

/* Row-major matrices, which is what an implementation without `arrange` gets. */
static status run_product(const step *s, const run_context *c) {
    (void)c;
    const float *left = s->in[0].data, *right = s->in[1].data;
    int64_t depth = s->in[0].shape[1], columns = s->out->shape[1];
    for (int64_t i = 0; i < view_count(s->out); i++) {
        float sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            sum += left[i / columns * depth + k] * right[k * columns + i % columns];
        }
        ((float *)s->out->data)[i] = sum;
    }
    calls.products++;
    return SPRAT_OK;
}

static const implementation *find_implementation(const op *o) {
    static const implementation product = {.run = run_product};
    return o == &op_matmul ? &product : NULL;
}

static status reserve(buffer *b, size_t bytes) {
    calls.reserved += b->data == NULL;
    return buffer_reserve(b, bytes, 0);
}

static void release(buffer *b) {
    calls.released += b->data != NULL;
    buffer_free(b);
}

static status prepare_copy(step *s, arena *plan) {
    (void)s, (void)plan;
    return SPRAT_OK;
}

static status run_copy(const step *s, const run_context *c) {
    view_copy(s->out, s->in, c->pool);
    calls.copies++;
    return SPRAT_OK;
}

static const backend loops = {
    .implementation_of = find_implementation,
    .reserve = reserve,
    .release = release,
    .copy = {.prepare = prepare_copy, .run = run_copy},
};

static float result[ROWS][COLUMNS];

static status provide_result(sink *self, int index, view *output) {
    (void)self, (void)index;
    output->data = result;
    return SPRAT_OK;
}

static void a_graph_runs_on_another_back_end(void **state) {
    (void)state;
    static float x[DEPTH][ROWS] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {10, 11, 12}};
    static const float w[DEPTH][COLUMNS] = {{1, 0}, {0, -1}, {2, 0}, {0, -1}};
    builder b = {0};
    assert_ok(graph_create(NULL, &b.graph));
    b.graph->target.backend = &loops;
    fact given = fact_of_shape(SPRAT_F32, 2, (int64_t[]){DEPTH, ROWS});
    value *input = NULL;
    assert_ok(graph_add_input(b.graph, "x", &given, &input));
    value *product = emit_matmul(&b, emit_transpose(&b, input, ORDER(1, 0)),
                                 emit_data(&b, SPRAT_F32, 2, (int64_t[]){DEPTH, COLUMNS}, w));
    assert_ok(graph_add_output(b.graph, "y", emit_unary(&b, UNARY_NEGATE, product), NULL));
    assert_ok(b.status);

    program *p = NULL;
    executor *e = NULL;
    assert_ok(program_create(b.graph, &p));
    assert_ok(executor_create(p, NULL, NULL, &e));
    view fed = view_dense(SPRAT_F32, 2, (int64_t[]){DEPTH, ROWS}, x);
    arena heap = {0};
    watch running;
    float_mode mode = float_mode_enter();
    watch_enter(&running, NULL);
    assert_ok(executor_run(
        e, &(run_request){.inputs = &fed, .outputs = &(sink){provide_result}, .heap = &heap}));
    watch_leave(&running);
    float_mode_leave(mode);
    executor_free(e);
    program_free(p);
    graph_free(b.graph);
    arena_free(&heap);

    assert_memory_equal(result, ((float[]){-15, 14, -18, 16, -21, 18}), sizeof result);
    assert_int_equal(calls.products, 1);
    assert_int_equal(calls.copies, 1);
    assert_true(calls.reserved > 0);
    assert_int_equal(calls.released, calls.reserved);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_graph_runs_on_another_back_end)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
