/* Ranking: the phases, and the features that they read. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "ops/sparse/segment.h"
#include "rank/profile.h"

enum { MOST_DERIVATION_DEPTH = 16, RETURNING_FEATURES = PHASE_COUNT };

const char *const phase_names[PHASE_COUNT] = {"first-phase", "second-phase", "global-phase"};

/* A model's last results, which later phases reuse. */
typedef struct model_results {
    sprat_value **outputs;
    int64_t *places; /* by document: 1 more than its place in the outputs, or 0 */
} model_results;

typedef struct ranking {
    sprat_profile *p;
    const sprat_run_options *options;
    map given, returned;
    int64_t total;
    const double *first_scores; /* by document, as the expression gave them */
    double *second_scores;      /* likewise, where `rescored` */
    bool *rescored;
    const keyed_index *ranked; /* those of the documents that are being evaluated */
    model_results *models;

    /* The documents that are being evaluated, and their features so far. */
    int stage;
    const int64_t *ids; /* NULL for all */
    int64_t count;
    map known;
    int depth;

    LIST(sprat_value *) owned;
    arena memory;
} ranking;

typedef struct hits {
    sprat_hits shown;
    arena memory;
} hits;

int score_phase(const char *feature) {
    static const char *const features[] = {"firstPhase", "secondPhase", "relevanceScore"};
    for (int i = 0; i < PHASE_COUNT; i++) {
        if (strcmp(features[i], feature) == 0) {
            return i;
        }
    }
    return -1;
}

/* ---- Features ---- */

static status find_feature(void *context, const char *name, const sprat_value **found);

/* Keeps what a call has made, if anything, until the ranking ends. */
static status own(ranking *r, status made, sprat_value **v) {
    status kept = *v ? list_push(&r->owned, *v) : SPRAT_OK;
    if (kept != SPRAT_OK) {
        value_deliver(*v, kept, v);
    }
    return made ? made : kept;
}

static status evaluate(ranking *r, evaluator *e, bool may_share, sprat_value **result) {
    evaluation request = {.features = {find_feature, r},
                          .count = r->count,
                          .options = r->options,
                          .may_share = may_share};
    return own(r, evaluator_run(e, &request, result), result);
}

static status evaluate_numbers(ranking *r, evaluator *e, const double **numbers) {
    sprat_value *v = NULL;
    TRY(evaluate(r, e, false, &v));
    *numbers = v->parts.cells.data;
    return v->type.count == 0
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "a score must be a scalar, not %s", v->parts.type);
}

static status new_numbers(ranking *r, sprat_value **result) {
    TRY(own(r, value_create(&SCALAR_TYPE, result), result));
    for (int64_t i = 0; i < r->count; i++) {
        TRY(value_append_empty(*result));
    }
    return SPRAT_OK;
}

static int64_t id_at(const ranking *r, int64_t index) {
    return r->ids ? r->ids[index] : index;
}

/* As in Vespa, a number beyond the range of a float does not count for the bounds. */
static void normalise(const double *x, int64_t count, double *result) {
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        least = fabs(x[i]) < FLT_MAX ? fmin(least, x[i]) : least;
        most = fabs(x[i]) < FLT_MAX ? fmax(most, x[i]) : most;
    }
    for (int64_t i = 0; i < count; i++) {
        result[i] = most > least ? (x[i] - least) / (most - least) : isfinite(x[i]) ? 0.5 : NAN;
    }
}

static status derive_across_hits(ranking *r, const derivation *d, sprat_value **result) {
    if (r->stage != GLOBAL_PHASE) {
        return fail(SPRAT_ERROR_ARGUMENT, "a normaliser belongs in the global phase");
    }
    keyed_index *order = arena_new(&r->memory, keyed_index, 2 * r->count);
    TRY(order ? new_numbers(r, result) : fail_memory());
    double *numbers = (*result)->parts.cells.data;
    for (int k = 0; k < d->operand_count; k++) {
        const double *x = NULL;
        TRY(evaluate_numbers(r, d->operands[k], &x));
        if (d->kind == DERIVED_LINEAR) {
            normalise(x, r->count, numbers);
            continue;
        }
        for (int64_t i = 0; i < r->count; i++) {
            order[i] = (keyed_index){isnan(x[i]) ? INFINITY : -x[i], i};
        }
        sort_by_key(order, order + r->count, r->count);
        for (int64_t i = 0; i < r->count; i++) {
            numbers[order[i].index] += 1 / (d->offset + (double)(i + 1));
        }
    }
    return SPRAT_OK;
}

static status run_for_documents(ranking *r, ranking_model *m, model_results *results) {
    sprat_value **inputs = arena_new(&r->memory, sprat_value *, m->input_ports.count);
    model_results fresh = {arena_new(&r->memory, sprat_value *, m->output_ports.count),
                           arena_new(&r->memory, int64_t, r->total)};
    TRY(inputs && fresh.outputs && fresh.places ? SPRAT_OK : fail_memory());
    for (size_t i = 0; i < m->input_ports.count; i++) {
        TRY(evaluate(r, m->inputs[i], true, &inputs[i]));
    }
    status result = run_ranking_model(m, inputs, r->count, r->options, fresh.outputs);
    for (size_t i = 0; i < m->output_ports.count; i++) {
        result = own(r, result, &fresh.outputs[i]);
    }
    for (int64_t i = 0; i < r->count; i++) {
        fresh.places[id_at(r, i)] = i + 1;
    }
    *results = fresh;
    return result ? fail_within(result, "the onnx-model '%s'", m->name) : SPRAT_OK;
}

static status derive_output(ranking *r, const derivation *d, sprat_value **result) {
    model_results *results = &r->models[d->model];
    int64_t *places = arena_new(&r->memory, int64_t, r->count);
    TRY(places ? SPRAT_OK : fail_memory());
    bool covered = results->outputs != NULL;
    for (int64_t i = 0; covered && results->outputs[d->output]->parts.batch && i < r->count; i++) {
        places[i] = results->places[id_at(r, i)] - 1;
        covered = places[i] >= 0;
    }
    TRY(covered ? SPRAT_OK : run_for_documents(r, r->p->models.items[d->model], results));
    *result = results->outputs[d->output];
    return covered && (*result)->parts.batch
               ? own(r, value_pick(*result, places, r->count, result), result)
               : SPRAT_OK;
}

static status derive(ranking *r, const char *name, const derivation *d, sprat_value **result) {
    if (r->depth == MOST_DERIVATION_DEPTH) {
        return fail(SPRAT_ERROR_LIMIT, "%s depends on itself, or on more than %d others in a row",
                    name, MOST_DERIVATION_DEPTH);
    }
    r->depth++;
    status derived =
        d->kind == DERIVED_OUTPUT ? derive_output(r, d, result) : derive_across_hits(r, d, result);
    r->depth--;
    return derived;
}

/* secondPhase is that phase's expression, for a hit that the phase skipped too. */
static status complete_second_scores(ranking *r) {
    bool complete = true;
    for (int64_t i = 0; i < r->count; i++) {
        complete &= r->rescored[id_at(r, i)];
    }
    if (complete) {
        return SPRAT_OK;
    }
    int stage = r->stage;
    map known = r->known;
    const double *numbers = NULL;
    r->stage = SECOND_PHASE;
    r->known = (map){0};
    status result = evaluate_numbers(r, r->p->phases[SECOND_PHASE].expression.evaluator, &numbers);
    map_free(&r->known);
    r->known = known;
    r->stage = stage;
    for (int64_t i = 0; result == SPRAT_OK && i < r->count; i++) {
        int64_t id = id_at(r, i);
        r->second_scores[id] = r->rescored[id] ? r->second_scores[id] : numbers[i];
    }
    return result;
}

static status earlier_scores(ranking *r, const char *name, sprat_value **result) {
    int wanted = score_phase(name);
    /* relevanceScore is the score that a hit has so far. */
    bool latest = wanted == GLOBAL_PHASE && r->stage > SECOND_PHASE;
    wanted = wanted == GLOBAL_PHASE ? FIRST_PHASE : wanted;
    if (wanted >= r->stage) {
        return fail(SPRAT_ERROR_ARGUMENT, "%s is not known before its phase ends", name);
    }
    TRY(wanted == SECOND_PHASE ? complete_second_scores(r) : SPRAT_OK);
    TRY(new_numbers(r, result));
    const double *scores = wanted == SECOND_PHASE ? r->second_scores : r->first_scores;
    for (int64_t i = 0; i < r->count; i++) {
        value_set_cell(*result, i, latest ? -r->ranked[i].key : scores[id_at(r, i)]);
    }
    return SPRAT_OK;
}

/* A column has NaN where a field is unset. Vespa's bool is then false, and its string empty. */
static status fill_unset(ranking *r, const declaration *d, sprat_value **result) {
    const sprat_value *column = *result;
    double unset = d->string ? string_number((sprat_string){"", 0}) : 0;
    TRY(new_numbers(r, result));
    for (int64_t i = 0; i < r->count; i++) {
        double cell = value_cell(column, column->parts.batch ? id_at(r, i) : 0);
        value_set_cell(*result, i, isnan(cell) ? unset : cell);
    }
    return SPRAT_OK;
}

static status make_feature(ranking *r, const char *name, sprat_value **result) {
    const declaration *declared = map_get(&r->p->declared, name, strlen(name));
    const derivation *derived = map_get(&r->p->derived, name, strlen(name));
    *result = map_get(&r->given, name, strlen(name));
    if (*result && declared && (declared->boolean || declared->string) &&
        feature_arguments(name, "attribute")) {
        return fill_unset(r, declared, result);
    }
    if (*result) {
        bool whole = !r->ids || !(*result)->parts.batch;
        return whole ? SPRAT_OK : own(r, value_pick(*result, r->ids, r->count, result), result);
    }
    if (derived) {
        return derive(r, name, derived, result);
    }
    if (score_phase(name) >= 0 && !declared) {
        return earlier_scores(r, name, result);
    }
    *result = declared ? declared->value : NULL;
    if (!*result && feature_arguments(name, "query")) {
        return own(r, value_create_single(declared ? &declared->type : &SCALAR_TYPE, result),
                   result);
    }
    return *result ? SPRAT_OK
                   : fail(SPRAT_ERROR_ARGUMENT, "there is no column or function '%s'", name);
}

static status find_feature(void *context, const char *name, const sprat_value **found) {
    ranking *r = context;
    sprat_value *v = map_get(&r->known, name, strlen(name));
    if (!v) {
        TRY(make_feature(r, name, &v));
        const char *key = arena_string(&r->memory, name);
        TRY(key ? map_put(&r->known, key, strlen(key), v) : fail_memory());
    }
    *found = v;
    return SPRAT_OK;
}

/* ---- The request ---- */

static status accept_named(ranking *r, const sprat_named_value *given, bool column) {
    const char *name = feature_name(given->name, &r->memory);
    if (name && !strchr(name, '(') && !(column && map_get(&r->p->listed, name, strlen(name)))) {
        name = arena_format(&r->memory, column ? "attribute(%s)" : "query(%s)", name);
    }
    TRY(name ? SPRAT_OK : fail_memory());
    if (!column && !map_get(&r->p->listed, name, strlen(name))) {
        return refuse_unknown("input", name, (const char *const *)r->p->inputs.items,
                              r->p->inputs.count, sizeof(sprat_feature));
    }
    const declaration *declared = map_get(&r->p->declared, name, strlen(name));
    TRY(accept_value(&(sprat_named_value){name, given->value}, declared ? &declared->type : NULL,
                     &r->total));
    if (!column && given->value->parts.batch) {
        return fail(SPRAT_ERROR_ARGUMENT, "'%s' must be one tensor, not a batch", name);
    }
    if (map_get(&r->given, name, strlen(name))) {
        return fail(SPRAT_ERROR_ARGUMENT, "'%s' is given twice", name);
    }
    return map_put(&r->given, name, strlen(name), (void *)given->value);
}

static status accept_request(ranking *r, const sprat_rank_request *request) {
    for (size_t i = 0; i < request->query_count; i++) {
        TRY(accept_named(r, &request->query[i], false));
    }
    for (size_t i = 0; i < request->column_count; i++) {
        TRY(accept_named(r, &request->columns[i], true));
    }
    if (r->total == NO_BATCH) {
        return fail(SPRAT_ERROR_ARGUMENT, "ranking needs a column with a value for each document");
    }
    r->models = arena_new(&r->memory, model_results, r->p->models.count);
    return r->models ? SPRAT_OK : fail_memory();
}

/* ---- Phases ---- */

/* The hits so far: documents under their negated scores, best first. */
typedef struct ranked_hits {
    keyed_index *items;
    int64_t count;
} ranked_hits;

static status begin_stage(ranking *r, int stage, const ranked_hits *s, int64_t count) {
    int64_t *ids = stage == FIRST_PHASE ? NULL : arena_new(&r->memory, int64_t, count);
    TRY(ids || stage == FIRST_PHASE ? SPRAT_OK : fail_memory());
    for (int64_t i = 0; ids && i < count; i++) {
        ids[i] = s->items[i].index;
    }
    r->stage = stage;
    r->ranked = s->items;
    r->ids = ids;
    r->count = count;
    map_free(&r->known);
    r->known = (map){0};
    return SPRAT_OK;
}

/* Sorts the best `wanted` to the front, and returns how many that is. When twice as many have
 * gathered, the worse half is dropped, and the worst score that is left becomes the threshold for
 * the rest. */
static int64_t sort_best(keyed_index *items, keyed_index *spare, int64_t count, int64_t wanted) {
    int64_t kept = 0;
    bool barred = false;
    for (int64_t i = 0; i < count && wanted > 0; i++) {
        if (!barred || items[i].key < items[wanted - 1].key) {
            items[kept++] = items[i];
        }
        if (kept / 2 == wanted) {
            sort_by_key(items, spare, kept);
            kept = wanted;
            barred = true;
        }
    }
    sort_by_key(items, spare, kept);
    return min_i64(kept, wanted);
}

/* How many of the first phase's hits can reach the top. `asked` is 0 for all. As in Vespa,
 * keep-rank-count gives way to the hits that are asked for or reranked. */
static int64_t hits_in_play(const sprat_profile *p, int64_t asked, int64_t total) {
    int64_t count = asked ? asked : total;
    int64_t kept = max_i64(asked, p->phases[FIRST_PHASE].keep_count);
    for (const phase *f = p->phases + GLOBAL_PHASE; f > p->phases; f--) {
        int64_t reranked = f->expression.evaluator ? min_i64(f->rerank_count, total) : 0;
        count = f->drops ? count + reranked : max_i64(count, reranked);
        kept = max_i64(kept, reranked);
    }
    return min_i64(count, kept);
}

static bool is_dropped(const phase *f, double score) {
    return f->drops && score <= f->drop_limit;
}

static status run_first_phase(ranking *r, int64_t asked, ranked_hits *s) {
    const phase *f = &r->p->phases[FIRST_PHASE];
    int64_t kept = 0;
    TRY(begin_stage(r, FIRST_PHASE, s, r->total));
    TRY(evaluate_numbers(r, f->expression.evaluator, &r->first_scores));
    for (int64_t i = 0; i < r->total; i++) {
        double score = isfinite(r->first_scores[i]) ? r->first_scores[i] : -INFINITY;
        if (!is_dropped(f, score)) {
            s->items[kept++] = (keyed_index){-score, i};
        }
    }
    s->count = sort_best(s->items, s->items + r->total, kept, hits_in_play(r->p, asked, r->total));
    return SPRAT_OK;
}

typedef struct score_range {
    double low, high;
} score_range;

/* Of hits that are sorted. */
static score_range range_of(const keyed_index *items, int64_t count) {
    return (score_range){.low = -items[count - 1].key, .high = -items[0].key};
}

/* Vespa keeps the hits that a phase skipped below the others. If need be, it moves their scores by
 * the line that takes the others' old range to their new one, each widened to at least 1. */
static void rescale(keyed_index *skipped, int64_t count, score_range before, score_range after) {
    double scale = fmax(after.high - after.low, 1) / fmax(before.high - before.low, 1);
    scale = isfinite(before.high) && isfinite(after.high) ? scale : 1;
    for (int64_t i = 0; before.low > after.low && i < count; i++) {
        double score = (-skipped[i].key - before.low) * scale + after.low;
        skipped[i].key = isfinite(score) ? -score : INFINITY;
    }
}

static status rerank(ranking *r, int stage, int64_t count, ranked_hits *s) {
    const double *numbers = NULL;
    TRY(begin_stage(r, stage, s, count));
    TRY(evaluate_numbers(r, r->p->phases[stage].expression.evaluator, &numbers));
    score_range before = range_of(s->items, count);
    for (int64_t i = 0; i < count; i++) {
        s->items[i].key = isnan(numbers[i]) ? INFINITY : -numbers[i];
        if (stage == SECOND_PHASE && r->rescored) {
            r->second_scores[id_at(r, i)] = numbers[i];
            r->rescored[id_at(r, i)] = true;
        }
    }
    sort_by_key(s->items, s->items + r->total, count);
    rescale(s->items + count, s->count - count, before, range_of(s->items, count));
    return SPRAT_OK;
}

/* The limit holds for the hits that the phase skipped too. */
static status run_later_phase(ranking *r, int stage, ranked_hits *s) {
    const phase *f = &r->p->phases[stage];
    int64_t count = min_i64(f->rerank_count, s->count);
    TRY(count > 0 ? rerank(r, stage, count, s) : SPRAT_OK);
    while (s->count > 0 && is_dropped(f, -s->items[s->count - 1].key)) {
        s->count--;
    }
    return SPRAT_OK;
}

static status add_feature(ranking *r, const named_expression *feature, hits *h) {
    sprat_named_value *features = (sprat_named_value *)h->shown.features;
    if (map_get(&r->returned, feature->name, strlen(feature->name))) {
        return SPRAT_OK;
    }
    TRY(map_put(&r->returned, feature->name, strlen(feature->name), h));
    sprat_value *v = NULL;
    const char *name = arena_string(&h->memory, feature->name);
    evaluation request = {.features = {find_feature, r}, .count = r->count, .options = r->options};
    status result =
        name ? evaluator_run(feature->expression.evaluator, &request, &v) : fail_memory();
    TRY(result ? fail_within(result, "the feature %s", feature->name) : SPRAT_OK);
    features[h->shown.feature_count++] = (sprat_named_value){name, v};
    return SPRAT_OK;
}

static status fill_hits(ranking *r, const ranked_hits *s, int64_t count, hits *h) {
    const sprat_profile *p = r->p;
    int64_t *indices = arena_new(&h->memory, int64_t, count);
    double *scores = arena_new(&h->memory, double, count);
    h->shown = (sprat_hits){.count = (size_t)count,
                            .indices = indices,
                            .scores = scores,
                            .features = arena_new(&h->memory, sprat_named_value,
                                                  p->features[0].count + p->features[1].count)};
    TRY(indices && scores && h->shown.features ? SPRAT_OK : fail_memory());
    for (int64_t i = 0; i < count; i++) {
        indices[i] = s->items[i].index;
        scores[i] = -s->items[i].key;
    }
    TRY(begin_stage(r, RETURNING_FEATURES, s, count));
    for (size_t list = 0; list < COUNT_OF(p->features) && count > 0; list++) {
        for (size_t i = 0; i < p->features[list].count; i++) {
            TRY(add_feature(r, &p->features[list].items[i], h));
        }
    }
    return SPRAT_OK;
}

static status rank(ranking *r, const sprat_rank_request *request, hits *h) {
    TRY(accept_request(r, request));
    int64_t asked = request->top < (size_t)r->total ? (int64_t)request->top : r->total;
    ranked_hits s = {arena_new(&r->memory, keyed_index, 2 * r->total), r->total};
    TRY(s.items ? SPRAT_OK : fail_memory());
    if (map_get(&r->p->expressions.library.mentioned, "secondPhase", strlen("secondPhase"))) {
        r->second_scores = arena_new(&r->memory, double, r->total);
        r->rescored = arena_new(&r->memory, bool, r->total);
        TRY(r->second_scores && r->rescored ? SPRAT_OK : fail_memory());
    }
    for (int stage = 0; stage < PHASE_COUNT && s.count > 0; stage++) {
        status result = stage == FIRST_PHASE                       ? run_first_phase(r, asked, &s)
                        : r->p->phases[stage].expression.evaluator ? run_later_phase(r, stage, &s)
                                                                   : SPRAT_OK;
        TRY(result ? fail_within(result, "%s", phase_names[stage]) : SPRAT_OK);
    }
    return fill_hits(r, &s, asked ? min_i64(asked, s.count) : s.count, h);
}

status profile_rank(sprat_profile *profile, const sprat_rank_request *request,
                    const sprat_run_options *options, sprat_hits **result) {
    hits *h = mem_calloc(1, sizeof *h);
    ranking r = {.p = profile, .options = options, .total = NO_BATCH};
    status outcome = h ? rank(&r, request, h) : fail_memory();
    for (size_t i = 0; i < r.owned.count; i++) {
        value_free(r.owned.items[i]);
    }
    mem_free(r.owned.items);
    map_free(&r.given);
    map_free(&r.returned);
    map_free(&r.known);
    arena_free(&r.memory);
    *result = outcome == SPRAT_OK ? &h->shown : NULL;
    if (outcome != SPRAT_OK) {
        hits_free((sprat_hits *)h);
    }
    return outcome;
}

void hits_free(sprat_hits *shown) {
    if (shown) {
        for (size_t i = 0; i < shown->feature_count; i++) {
            value_free((sprat_value *)shown->features[i].value);
        }
        arena_free(&((hits *)shown)->memory);
        mem_free(shown);
    }
}
