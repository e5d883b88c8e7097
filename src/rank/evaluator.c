#include "rank/evaluator.h"

#include <string.h>

#include "model/handover.h"

/* Documents go through the graph in slices, which bounds its memory and keeps that in cache. */
enum { SLICE_DOCUMENTS = 1 << 14, SLICE_CELLS = 1 << 18, SLICE_ROWS_IN_PLACE = 1 << 21 };

typedef struct version {
    compiled compiled;
    sprat_model *model;
    struct version *next;
} version;

struct evaluator {
    const expression_set *set;
    const syntax *tree;
    bool refuses_ambiguity;
    _Atomic(version *) versions;
};

static void version_free(version *v) {
    for (version *next = NULL; v; v = next) {
        next = v->next;
        model_free(v->model);
        compiled_free(&v->compiled);
        mem_free(v);
    }
}

status expression_set_open(expression_set *set, int threads, bool plain) {
    return settings_create(threads, plain, SPRAT_PRECISION_FULL, &set->settings);
}

void expression_set_free(expression_set *set) {
    for (size_t i = 0; i < set->evaluators.count; i++) {
        version_free(set->evaluators.items[i]->versions);
    }
    mem_free(set->evaluators.items);
    settings_release(&set->settings);
    library_free(&set->library);
}

evaluator *evaluator_scan(expression_set *set, scanner *s) {
    const syntax *tree = scan_expression(s, &set->library, NULL);
    evaluator *e = scan_allocate(s, 1, sizeof *e);
    if (!e || !scan_check(s, list_push(&set->evaluators, e))) {
        return NULL;
    }
    *e = (evaluator){.set = set, .tree = tree};
    return e;
}

status evaluator_parse(expression_set *set, const char *written, evaluator **result) {
    scanner s = scanner_open(written, written ? strlen(written) : 0, &set->library.memory);
    *result = evaluator_scan(set, &s);
    return s.status;
}

void evaluator_refuse_ambiguity(evaluator *e) {
    if (e) {
        e->refuses_ambiguity = true;
    }
}

/* ---- Choosing a version ---- */

static status version_fits(const compiled *c, feature_source features, bool *fits) {
    for (size_t i = 0; *fits && i < c->inputs.count; i++) {
        const compiled_input *input = &c->inputs.items[i];
        const sprat_value *v = NULL;
        TRY(features.find(features.context, input->name, &v));
        *fits = v->parts.batch == input->batch && type_equal(&v->type, &input->type);
    }
    return SPRAT_OK;
}

static status build_version(const evaluator *e, feature_source features, version *v) {
    TRY(compile_expression(&e->set->library, e->tree, features, &v->compiled));
    graph *g = v->compiled.graph;
    v->compiled.graph = NULL;
    return model_from_graph(g, &e->set->settings, &v->model);
}

static status find_version(evaluator *e, feature_source features, bool batched,
                           const version **result) {
    for (*result = e->versions; *result; *result = (*result)->next) {
        bool fits = (*result)->compiled.batched == batched;
        TRY(version_fits(&(*result)->compiled, features, &fits));
        if (fits) {
            return SPRAT_OK;
        }
    }
    version *v = mem_calloc(1, sizeof *v);
    if (!v) {
        return fail_memory();
    }
    v->compiled = (compiled){.batched = batched,
                             .plain = e->set->settings.plain,
                             .refuses_ambiguity = e->refuses_ambiguity};
    status built = build_version(e, features, v);
    if (built != SPRAT_OK) {
        version_free(v);
        return built;
    }
    while (!atomic_compare_exchange_weak(&e->versions, &v->next, v)) {
    }
    *result = v;
    return SPRAT_OK;
}

status evaluator_type(evaluator *e, feature_source features, tensor_type *type) {
    const version *v = NULL;
    TRY(find_version(e, features, false, &v));
    *type = v->compiled.type;
    return SPRAT_OK;
}

/* ---- Running ---- */

typedef struct feed {
    const sprat_value *value;
    int64_t shapes[3][MAX_RANK];
    buffer offsets, labels;
} feed;

typedef struct run {
    const compiled *compiled;
    sprat_model *model;
    feed *feeds;
    sprat_tensor *inputs;
    int64_t documents_shape[2], label_count;
    vocabulary words; /* extends the inputs' largest, whose labels need no new codes */
    arena memory;
} run;

static status begin_run(run *r, feature_source features) {
    const compiled *c = r->compiled;
    r->feeds = arena_new(&r->memory, feed, c->inputs.count);
    r->inputs = arena_new(&r->memory, sprat_tensor, model_inputs(r->model).count);
    int64_t *labels = arena_new(&r->memory, int64_t, c->labels.count);
    TRY(r->feeds && r->inputs && labels ? SPRAT_OK : fail_memory());
    const vocabulary *largest = NULL;
    for (size_t i = 0; i < c->inputs.count; i++) {
        TRY(features.find(features.context, c->inputs.items[i].name, &r->feeds[i].value));
        const vocabulary *words = &r->feeds[i].value->words;
        largest = !largest || words->words.count > largest->words.count ? words : largest;
    }
    r->words = vocabulary_extend(largest);
    r->label_count = (int64_t)c->labels.count;
    r->inputs[INPUT_DOCUMENTS] =
        (sprat_tensor){.dtype = SPRAT_U8, .rank = 2, .shape = r->documents_shape};
    r->inputs[INPUT_LABELS] = (sprat_tensor){SPRAT_I64, 1, &r->label_count, labels};
    return vocabulary_translate(&r->words, &c->words, c->labels.items, r->label_count, labels);
}

static status feed_index(run *r, feed *f, bool reads_labels, int64_t first, int64_t count,
                         sprat_tensor *ports) {
    const sprat_value *v = f->value;
    const int64_t *offsets = v->parts.offsets + first, *labels = v->parts.labels;
    int64_t start = offsets[0], rows = reads_labels ? offsets[count] - start : 0;
    if (start > 0) {
        TRY(buffer_reserve(&f->offsets, (size_t)(count + 1) * sizeof(int64_t), 0));
        for (int64_t i = 0; i <= count; i++) {
            ((int64_t *)f->offsets.data)[i] = offsets[i] - start;
        }
        offsets = f->offsets.data;
    }
    if (labels && (v->parts.word_count == 0 || r->words.base == &v->words)) {
        labels += start * v->width;
    } else if (reads_labels) {
        TRY(buffer_reserve(&f->labels, (size_t)(rows * v->width) * sizeof(int64_t), 0));
        TRY(value_labels(v, first, count, &r->words, f->labels.data));
        labels = f->labels.data;
    }
    f->shapes[1][0] = count + 1;
    f->shapes[2][0] = rows;
    f->shapes[2][1] = v->width;
    ports[0] = (sprat_tensor){SPRAT_I64, 1, f->shapes[1], (void *)offsets};
    ports[1] = (sprat_tensor){SPRAT_I64, 2, f->shapes[2], (void *)labels};
    return SPRAT_OK;
}

static status feed_slice(run *r, int64_t slice_first, int64_t slice_count) {
    sprat_tensor *next = r->inputs + FIRST_FEATURE_INPUT;
    r->documents_shape[0] = slice_count;
    for (size_t i = 0; i < r->compiled->inputs.count; i++) {
        feed *f = &r->feeds[i];
        const sprat_value *v = f->value;
        int64_t first = v->parts.batch ? slice_first : 0, count = v->parts.batch ? slice_count : 1;
        int64_t start = value_first_row(v, first);
        int rank = type_shape(&v->type, value_first_row(v, first + count) - start, f->shapes[0]);
        *next++ = (sprat_tensor){v->type.cell, rank, f->shapes[0], value_row(v, start)};
        if (v->width) {
            TRY(feed_index(r, f, r->compiled->inputs.items[i].reads_labels, first, count, next));
            next += 2;
        }
    }
    return SPRAT_OK;
}

/* Each slice indexes the query's labels anew, so a very large query gets larger slices. */
static int64_t most_documents(const run *r) {
    int64_t most = SLICE_DOCUMENTS;
    for (size_t i = 0; i < r->compiled->inputs.count; i++) {
        const sprat_value *v = r->feeds[i].value;
        most = v->parts.batch ? most : max_i64(most, v->shape[0]);
    }
    return most;
}

static int64_t slice_size(const run *r, int64_t first, int64_t total) {
    int64_t widest = r->compiled->widest;
    int64_t rows = widest == 1 ? SLICE_ROWS_IN_PLACE : max_i64(SLICE_CELLS / widest, 1);
    int64_t count = min_i64(total - first, min_i64(rows, most_documents(r)));
    for (size_t i = 0; i < r->compiled->inputs.count; i++) {
        const sprat_value *v = r->feeds[i].value;
        const int64_t *offsets = v->parts.batch ? v->parts.offsets : NULL;
        while (offsets && count > 1 && offsets[first + count] - offsets[first] > rows) {
            count -= ceil_div(count, 4);
        }
    }
    return count;
}

static status run_slices(run *r, int64_t total, const sprat_run_options *options,
                         sprat_value *result) {
    TRY(value_reserve(result, total, result->width ? 0 : total));
    for (int64_t first = 0, count = 0; first < total; first += count) {
        count = slice_size(r, first, total);
        TRY(feed_slice(r, first, count));
        sprat_tensor outputs[3] = {0};
        TRY(model_run(r->model, r->inputs, outputs, options));
        sprat_value slice = {
            .parts = {.cells = outputs[0], .offsets = outputs[1].data, .labels = outputs[2].data},
            .width = result->width,
            .row_bytes = result->row_bytes,
            .words = vocabulary_extend(&r->words),
        };
        status appended = value_append(result, &slice, 0, count);
        for (size_t i = 0; i < COUNT_OF(outputs); i++) {
            handover_free(&outputs[i]);
        }
        TRY(appended);
    }
    return SPRAT_OK;
}

static void end_run(run *r) {
    for (size_t i = 0; r->feeds && i < r->compiled->inputs.count; i++) {
        buffer_free(&r->feeds[i].offsets);
        buffer_free(&r->feeds[i].labels);
    }
    vocabulary_free(&r->words);
    arena_free(&r->memory);
}

status evaluator_run(evaluator *e, const evaluation *request, sprat_value **result) {
    const version *v = NULL;
    sprat_value *made = NULL;
    *result = NULL;
    TRY(find_version(e, request->features, request->count != NO_BATCH, &v));
    TRY(value_create(&v->compiled.type, &made));
    bool each = made->parts.batch = v->compiled.per_document;
    run r = {.compiled = &v->compiled, .model = v->model};
    status outcome = begin_run(&r, request->features);
    outcome = outcome ? outcome : run_slices(&r, each ? request->count : 1, request->options, made);
    end_run(&r);
    if (outcome != SPRAT_OK || each || request->count == NO_BATCH || request->may_share) {
        return value_deliver(made, outcome, result);
    }
    outcome = value_pick(made, NULL, request->count, result);
    value_free(made);
    return outcome;
}
