/* Every part of the API, as workloads on objects that threads may share. Each workload gives a
 * digest of its results, which depends on its size alone. None does floating-point arithmetic
 * itself. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "mixed_model.h"
#include "ops/math/matmul.h"
#include "signal_model.h"

enum { SIZES = 4 };

static const int64_t lengths[SIZES] = {1, 2, 7, 20};
static const char TOKENS[] = "tensor<float>(t{},x[4])";
static atomic_int mistakes;

/* Defined by each test, and called after each call into the library. */
static void after_call(const char *call);

static bool succeeded(sprat_status result, const char *call) {
    after_call(call);
    if (result != SPRAT_OK) {
        mistakes++;
        print_error("%s: %s\n", call, sprat_last_error());
    }
    return result == SPRAT_OK;
}

#define CALL(call) succeeded(call, #call)

typedef struct commons {
    int threads;
    sprat_model *network, *signal, *mixed;
    sprat_expression *expression;
    sprat_profile *profile;
} commons;

/* The product's weights are large enough to share a slab, and both are large enough to drop. */
enum { NETWORK_CHANNELS = 96, NETWORK_WIDTH = 768 };

static float network_numbers[NETWORK_CHANNELS * NETWORK_WIDTH];

static sprat_model *make_network(int threads) {
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(network_numbers); i++) {
        network_numbers[i] = random_float(&seed) / 4;
    }
    builder b = {0};
    assert_ok(graph_create(NULL, &b.graph));
    fact signal = fact_of_shape(SPRAT_F32, 3, (int64_t[]){1, NETWORK_CHANNELS, 0});
    signal.shape[2] = dim_fresh(b.graph->dims, "T");
    value *x = NULL;
    assert_ok(graph_add_input(b.graph, "x", &signal, &x));
    value *taps = emit_data(&b, SPRAT_F32, 3, (int64_t[]){NETWORK_CHANNELS, NETWORK_CHANNELS, 3},
                            network_numbers);
    conv_attrs same = {{.rank = 1, .pad_before = {1}, .pad_after = {1}}, 1};
    x = emit_unary(&b, UNARY_TANH, emit(&b, &op_conv, &same, INPUTS(x, taps)));
    x = emit_matmul(
        &b, emit_transpose(&b, x, ORDER(0, 2, 1)),
        emit_data(&b, SPRAT_F32, 2, (int64_t[]){NETWORK_CHANNELS, NETWORK_WIDTH}, network_numbers));
    sprat_model *model = NULL;
    assert_ok(load_graph(finish_graph(&b, INPUTS(x)), threads, &model));
    return model;
}

static sprat_expression *compile_similarity(int threads) {
    sprat_expression *expression = NULL;
    CALL(sprat_expression_compile("sum(max(sum(rename(q, t, u) * d, x), t)) / 3",
                                  (sprat_feature[]){{"q", TOKENS}, {"d", TOKENS}}, 2,
                                  &(sprat_expression_options){.threads = threads}, &expression));
    return expression;
}

static sprat_profile *parse_profile(int threads) {
    sprat_profile *profile = NULL;
    CALL(sprat_profile_parse("rank-profile p {\n inputs { query(w) double: 0.1 }\n"
                             "first-phase { expression: sum(attribute(d)) * query(w) }\n"
                             "global-phase { expression: normalize_linear(firstPhase) }\n"
                             "match-features: attribute(d)\n}",
                             &(sprat_profile_options){.threads = threads}, &profile));
    return profile;
}

static commons make_commons(int threads) {
    commons c = {
        .threads = threads, .network = make_network(threads), .mixed = make_mixed_model(threads)};
    assert_ok(make_signal_model(threads, &c.signal));
    c.expression = compile_similarity(threads);
    c.profile = parse_profile(threads);
    return c;
}

static void free_commons(const commons *c) {
    sprat_model_free(c->network);
    sprat_model_free(c->signal);
    sprat_model_free(c->mixed);
    sprat_expression_free(c->expression);
    sprat_profile_free(c->profile);
}

static uint64_t digest_tensor(uint64_t digest, const sprat_tensor *t) {
    return digest_bytes(digest, t->data, sprat_tensor_count(t) * sprat_dtype_size(t->dtype));
}

static uint64_t digest_and_free(uint64_t digest, sprat_tensor *t) {
    digest = digest_tensor(digest, t);
    sprat_tensor_free(t);
    return digest;
}

/* ---- Models ---- */

static uint64_t run_signal(sprat_model *model, int64_t channels, int64_t length) {
    sprat_tensor x = {SPRAT_F32, 3, (int64_t[]){1, channels, length}, network_numbers}, y;
    return CALL(sprat_model_run(model, &x, &y, NULL)) ? digest_and_free(0, &y) : 0;
}

static uint64_t run_network(const commons *c, int size) {
    return run_signal(c->network, NETWORK_CHANNELS, lengths[size]);
}

static uint64_t select_output(const commons *c, int size) {
    sprat_model *selection = NULL;
    uint64_t digest = CALL(sprat_model_select(c->network, (const char *[]){"a"}, 1, &selection))
                          ? run_signal(selection, NETWORK_CHANNELS, lengths[size])
                          : 0;
    sprat_model_free(selection);
    return digest;
}

static uint64_t quantize(const commons *c, int size) {
    sprat_tensor samples = {SPRAT_F32, 4, (int64_t[]){2, 1, NETWORK_CHANNELS, 3}, network_numbers};
    sprat_quantize_options options = {.tolerance = size % 2 ? 0.5 : 0.003};
    sprat_model *small = NULL;
    uint64_t digest = CALL(sprat_model_quantize(c->network, &samples, 1, &options, &small, NULL))
                          ? run_signal(small, NETWORK_CHANNELS, lengths[size])
                          : 0;
    sprat_model_free(small);
    return digest;
}

static uint64_t describe(const commons *c, int size) {
    sprat_description *d = NULL;
    const char *work = CALL(sprat_model_describe(size % 2 ? c->network : c->signal, size % 3, &d))
                           ? d->cost.multiply_adds.formula
                           : "";
    uint64_t digest = digest_bytes(0, work, strlen(work));
    sprat_description_free(d);
    return digest;
}

static uint64_t trim(const commons *c, int size) {
    sprat_model_trim(size == 0 ? c->signal : size == 1 ? c->mixed : c->network);
    after_call("sprat_model_trim");
    return run_network(c, size);
}

static uint64_t save_and_load(const commons *c, int size) {
    static atomic_int saves;
    char path[64];
    (void)snprintf(path, sizeof path, "workload-%d-%d.tar", (int)getpid(), saves++);
    sprat_model *loaded = NULL;
    bool made = CALL(sprat_model_save(c->network, path)) &&
                CALL(sprat_model_load(path, &(sprat_load_options){.threads = c->threads}, &loaded));
    unlink(path);
    uint64_t digest = made ? run_signal(loaded, NETWORK_CHANNELS, lengths[size]) : 0;
    sprat_model_free(loaded);
    return digest;
}

/* Every other size breaks the tie between x and z. */
static uint64_t run_mixed(const commons *c, int size) {
    int64_t rows = 40 * lengths[size], turns = size;
    sprat_tensor outputs[MIXED_OUTPUTS];
    sprat_tensor inputs[MIXED_INPUTS] = {
        {SPRAT_F32, 2, (int64_t[]){rows, MIXED_WIDTH}, network_numbers},
        {SPRAT_F32, 2, (int64_t[]){size % 2 ? 1 : rows, MIXED_WIDTH}, numbers},
        {.dtype = SPRAT_I64, .data = &turns},
        {SPRAT_STRING, 1, (int64_t[]){size + 1}, (void *)some_words},
    };
    uint64_t digest = 0;
    bool ran = CALL(sprat_model_run(c->mixed, inputs, outputs, NULL));
    for (int i = 0; ran && i < MIXED_OUTPUTS; i++) {
        digest = digest_and_free(digest, &outputs[i]);
    }
    return digest;
}

/* ---- States and streams ---- */

static uint64_t step_states(const commons *c, int size) {
    sprat_state *states[2] = {0};
    sprat_state_options options = {.contexts = &(sprat_context){.input = "x", .frames = 6},
                                   .context_count = 1};
    sprat_tensor x = {SPRAT_F32, 3, (int64_t[]){1, CHANNELS, 8 + lengths[size]}, numbers};
    sprat_tensor y[2], frozen = {0}, carried = {0};
    bool ran = CALL(sprat_state_create(c->signal, &options, &states[0])) &&
               CALL(sprat_state_run(states[0], &x, y, NULL)) &&
               CALL(sprat_state_clone(states[0], &states[1])) &&
               CALL(sprat_state_freeze(states[0], &frozen)) &&
               CALL(sprat_state_thaw(states[1], frozen.data, sprat_tensor_count(&frozen))) &&
               CALL(sprat_states_run(states, 2, (sprat_tensor[]){x, x}, y, NULL)) &&
               CALL(sprat_state_carried(states[1], "x", &carried));
    uint64_t digest = ran ? digest_and_free(digest_tensor(0, &y[1]), &carried) : 0;
    sprat_tensor_free(&frozen);
    sprat_state_free(states[0]);
    sprat_state_free(states[1]);
    return digest;
}

static uint64_t push_stream(const commons *c, int size) {
    sprat_stream *stream = NULL, *clone = NULL;
    sprat_stream_options options = {.symbol = "T", .pulse = 8 << size % 2};
    sprat_tensor x = {SPRAT_F32, 3, (int64_t[]){1, CHANNELS, 20 + lengths[size]}, numbers};
    sprat_tensor y, frozen = {0};
    bool ran = CALL(sprat_stream_create(c->signal, &options, &stream)) &&
               CALL(sprat_stream_push(stream, &x, &y, NULL)) &&
               CALL(sprat_stream_clone(stream, &clone)) &&
               CALL(sprat_stream_freeze(stream, &frozen)) &&
               CALL(sprat_stream_thaw(clone, frozen.data, sprat_tensor_count(&frozen))) &&
               CALL(sprat_stream_finish(clone, &y, NULL));
    uint64_t digest = ran ? digest_tensor(0, &y) : 0;
    sprat_tensor_free(&frozen);
    sprat_stream_free(stream);
    sprat_stream_free(clone);
    return digest;
}

/* ---- Ranking ---- */

static uint64_t score_documents(const commons *c, int size) {
    sprat_tensor query = {SPRAT_F32, 2, (int64_t[]){8, 32}, numbers}, scores;
    sprat_tensor vectors = {SPRAT_F32, 3, (int64_t[]){4 * lengths[size], 16, 32}, network_numbers};
    return CALL(sprat_maxsim(&query, &(sprat_documents){.tensors = &vectors, .tensor_count = 1},
                             &(sprat_maxsim_options){.threads = c->threads}, &scores))
               ? digest_and_free(0, &scores)
               : 0;
}

/* A query, a document, and a batch of both and of two without cells. */
typedef struct documents {
    sprat_value *query, *one, *empty, *batch;
} documents;

static bool make_documents(documents *d, int size, int64_t *offsets) {
    static const char literal[] = "{a:[0.1,2,3,4],b:[1e-3,0,-1,0.7]}";
    offsets[1] = lengths[size];
    sprat_value_parts parts = {.type = TOKENS,
                               .batch = false,
                               .count = 1,
                               .cells = {SPRAT_F32, 2, (int64_t[]){offsets[1], 4}, numbers},
                               .offsets = offsets};
    return CALL(
               sprat_value_read(literal, strlen(literal), SPRAT_FORM_LITERAL, TOKENS, &d->query)) &&
           CALL(sprat_value_wrap(&parts, &d->one)) && CALL(sprat_value_empty(TOKENS, &d->empty)) &&
           CALL(sprat_value_stack(TOKENS, (const sprat_value *[]){d->query, NULL, d->one, d->empty},
                                  4, &d->batch));
}

static void free_documents(const documents *d) {
    sprat_value_free(d->query);
    sprat_value_free(d->one);
    sprat_value_free(d->empty);
    sprat_value_free(d->batch);
}

static uint64_t evaluate(const commons *c, int size) {
    documents d = {0};
    int64_t offsets[2] = {0};
    sprat_value *result = NULL, *item = NULL;
    sprat_tensor written;
    sprat_expression *own = size == 0 ? compile_similarity(c->threads) : NULL;
    bool ran = make_documents(&d, size, offsets) &&
               CALL(sprat_expression_evaluate(
                   own ? own : c->expression,
                   (sprat_named_value[]){{"q", d.query}, {"d", size % 2 ? d.one : d.batch}}, 2,
                   NULL, &result)) &&
               CALL(sprat_value_item(result, 0, &item)) &&
               CALL(sprat_value_write(item, 0, (sprat_form)size, &written));
    uint64_t digest = ran ? digest_tensor(0, &sprat_value_parts_of(result)->cells) : 0;
    sprat_value_free(item);
    sprat_value_free(result);
    sprat_expression_free(own);
    free_documents(&d);
    return ran ? digest_and_free(digest, &written) : 0;
}

static uint64_t rank(const commons *c, int size) {
    documents d = {0};
    int64_t offsets[2] = {0};
    sprat_hits *hits = NULL;
    sprat_profile *own = size == 0 ? parse_profile(c->threads) : NULL;
    bool ran =
        make_documents(&d, size, offsets) &&
        CALL(sprat_profile_rank(own ? own : c->profile,
                                &(sprat_rank_request){.query = NULL,
                                                      .query_count = 0,
                                                      .columns = &(sprat_named_value){"d", d.batch},
                                                      .column_count = 1},
                                NULL, &hits));
    uint64_t digest = ran ? digest_bytes(0, hits->scores, hits->count * sizeof(double)) : 0;
    sprat_hits_free(hits);
    sprat_profile_free(own);
    free_documents(&d);
    return digest;
}

static uint64_t (*const workloads[])(const commons *c, int size) = {
    run_network, select_output, describe,        trim,     save_and_load, run_mixed,
    step_states, push_stream,   score_documents, evaluate, rank,          quantize,
};

typedef uint64_t digests[COUNT_OF(workloads)][SIZES];

static void run_every_workload(const commons *c, digests results) {
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        for (int size = 0; size < SIZES; size++) {
            results[i][size] = workloads[i](c, size);
        }
    }
}
