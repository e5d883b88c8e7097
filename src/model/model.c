/* Making and freeing models. */
#include "model/model_internal.h"

#include <inttypes.h>
#include <string.h>

#include "base/cpu.h"
#include "base/digest.h"
#include "base/os/machine.h"
#include "base/os/pages.h"
#include "base/os/replace.h"
#include "base/recycle.h"
#include "base/watch.h"
#include "cpu/backend.h"
#include "formats/content_digest.h"
#include "model/precision.h"
#include "passes/simplify/simplify.h"

static void source_release(model_source *source) {
    if (!source || --source->references > 0) {
        return;
    }
    for (size_t i = 0; source->constants && i < source->graph->inputs.count; i++) {
        tensor_release(source->constants[i]);
    }
    graph_free(source->graph);
    settings_release(&source->settings);
    map_free(&source->sizes);
    arena_free(&source->arena);
    mem_free(source);
}

typedef struct symbol_binder {
    const model_source *source;
    dim_pool *pool;
    bool merged;
} symbol_binder;

static dim bind_symbol(void *context, dim symbol) {
    const symbol_binder *binder = context;
    const char *name = dim_name(symbol);
    const int64_t *size = name ? map_get(&binder->source->sizes, name, strlen(name)) : NULL;
    if (size) {
        return dim_of(*size);
    }
    return name && binder->merged ? dim_symbol(binder->pool, name) : dim_fresh(binder->pool, name);
}

static value *add_input(builder *b, const model_source *source, size_t index, bool merged) {
    if (source->constants[index]) {
        return emit_tensor(b, source->constants[index]);
    }
    const port *p = &source->graph->inputs.items[index];
    fact f = p->value->fact;
    symbol_binder binder = {.source = source, .pool = b->graph->dims, .merged = merged};
    for (int axis = 0; axis < f.rank; axis++) {
        dim size = dim_substitute(f.shape[axis], bind_symbol, &binder);
        /* A run checks sizes and shared dimensions, but not formulas. */
        f.shape[axis] = dim_is_fixed(size) || dim_is_symbol(size) ? size : dim_unknown();
    }
    value *input = NULL;
    builder_check(b, graph_add_input(b->graph, p->name, &f, &input));
    return input;
}

static status fill_graph(const sprat_model *m, sprat_stage stage, bool merged, graph *g,
                         exposed_delays *delays) {
    const graph *original = m->source->graph;
    value **inputs = arena_new(&g->arena, value *, original->inputs.count);
    value **wanted = arena_new(&g->arena, value *, m->output_count);
    value **outputs = arena_new(&g->arena, value *, m->output_count);
    if (!inputs || !wanted || !outputs) {
        return fail_memory();
    }
    g->target = (graph_target){.backend = &cpu_backend,
                               .fast = m->source->settings.precision != SPRAT_PRECISION_FULL,
                               .rounds_attention = m->source->rounds_attention,
                               .plain = m->source->settings.plain,
                               .cache = m->source->settings.cache};
    builder b = {.graph = g};
    for (size_t i = 0; i < original->inputs.count; i++) {
        inputs[i] = add_input(&b, m->source, i, merged);
    }
    for (size_t i = 0; i < m->output_count; i++) {
        wanted[i] = m->wanted[i].value;
    }
    TRY(b.status);
    emit_graph(&b, original, inputs, wanted, m->output_count, outputs);
    TRY(b.status);
    for (size_t i = 0; i < m->output_count; i++) {
        TRY(graph_add_output(g, m->wanted[i].name, outputs[i], NULL));
    }
    for (size_t i = 0; i < original->properties.count; i++) {
        const property *p = &original->properties.items[i];
        TRY(graph_add_property(g, p->key, p->value));
    }
    g->fingerprint = m->source->fingerprint;
    graph_prune(g);
    if (stage >= SPRAT_STAGE_SIMPLIFIED) {
        TRY(g->target.plain ? keep_intermediates_wide(g) : simplify(g));
    }
    if (stage < SPRAT_STAGE_LOWERED) {
        return SPRAT_OK;
    }
    TRY(expose_delays(g, delays));
    return g->target.plain ? SPRAT_OK : g->target.backend->lower(g);
}

static status make_graph(const sprat_model *m, sprat_stage stage, bool merged, graph **result,
                         exposed_delays *delays) {
    TRY(graph_create(NULL, result));
    status filled = fill_graph(m, stage, merged, *result, delays);
    filled = filled == SPRAT_OK ? watch_status() : filled;
    filled = dim_pool_check((*result)->dims) == SPRAT_OK ? filled : SPRAT_ERROR_MEMORY;
    if (filled != SPRAT_OK) {
        graph_free(*result);
        *result = NULL;
    }
    return filled;
}

status model_graph(const sprat_model *m, sprat_stage stage, bool merged, graph **result) {
    exposed_delays delays = {0};
    status made = make_graph(m, stage, merged, result, &delays);
    mem_free(delays.items);
    return made;
}

static void variant_free(variant *v) {
    if (v) {
        mem_free(v->delays.items);
        program_free(v->program);
        graph_free(v->graph);
        mem_free(v);
    }
}

static status variant_create(const sprat_model *m, bool merged, variant **result) {
    variant *v = mem_calloc(1, sizeof *v);
    if (!v) {
        return fail_memory();
    }
    status made = make_graph(m, SPRAT_STAGE_LOWERED, merged, &v->graph, &v->delays);
    made = made == SPRAT_OK ? program_create(v->graph, &v->program) : made;
    if (made == SPRAT_OK) {
        graph_unpin_constants(v->graph, false);
        *result = v;
    } else {
        variant_free(v);
    }
    return made;
}

status model_general_variant(sprat_model *m, const variant **result) {
    variant *fresh = NULL, *none = NULL;
    if (!m->general) {
        TRY(variant_create(m, false, &fresh));
        if (!atomic_compare_exchange_strong(&m->general, &none, fresh)) {
            variant_free(fresh);
        }
    }
    *result = m->general;
    return SPRAT_OK;
}

static status fill_model(sprat_model *m, const port *wanted) {
    m->wanted = arena_new(&m->arena, port, m->output_count);
    for (size_t i = 0; m->wanted && i < m->output_count; i++) {
        m->wanted[i] = wanted[i];
        m->wanted[i].name = arena_string(&m->arena, wanted[i].name);
        if (!m->wanted[i].name) {
            return fail_memory();
        }
    }
    TRY(m->wanted ? variant_create(m, true, &m->main) : fail_memory());
    return model_describe_ports(m);
}

static status model_create(model_source *source, const port *wanted, size_t count,
                           sprat_model **result) {
    sprat_model *m = mem_calloc(1, sizeof *m);
    if (!m) {
        return fail_memory();
    }
    m->references = 1;
    m->source = source;
    m->output_count = count;
    source->references++;
    status filled = fill_model(m, wanted);
    if (filled == SPRAT_OK) {
        *result = m;
    } else {
        model_free(m);
    }
    return filled;
}

typedef struct symbol_list {
    LIST(const char *) names;
    map seen;
    status status;
} symbol_list;

static dim collect_symbol(void *context, dim symbol) {
    symbol_list *list = context;
    const char *name = dim_name(symbol);
    if (name && list->status == SPRAT_OK && !map_get(&list->seen, name, strlen(name))) {
        list->status = list_push(&list->names, name);
        list->status = list->status ? list->status : map_put(&list->seen, name, strlen(name), list);
    }
    return symbol;
}

static status fix_size(model_source *source, const name_index *symbols, const sprat_size *given) {
    size_t index = 0;
    TRY(name_index_find(symbols, given->symbol, &index));
    if (given->size < 0 || given->size > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_ARGUMENT, "the dimension '%s' cannot have size %" PRId64,
                    given->symbol, given->size);
    }
    const char *name = symbols->first[index];
    int64_t *size = arena_copy(&source->arena, &given->size, sizeof given->size);
    return size ? map_put(&source->sizes, name, strlen(name), size) : fail_memory();
}

static status fix_sizes(model_source *source, const sprat_load_options *options) {
    symbol_list list = {0};
    for (size_t i = 0; options->shape_count > 0 && i < source->graph->inputs.count; i++) {
        const fact *f = &source->graph->inputs.items[i].value->fact;
        for (int axis = 0; axis < f->rank; axis++) {
            dim_substitute(f->shape[axis], collect_symbol, &list);
        }
    }
    name_index symbols = {.what = "symbolic dimension",
                          .first = list.names.items,
                          .count = list.names.count,
                          .stride = sizeof(char *)};
    status result = list.status ? list.status : name_index_fill(&symbols);
    for (size_t i = 0; i < options->shape_count && result == SPRAT_OK; i++) {
        result = fix_size(source, &symbols, &options->shapes[i]);
    }
    map_free(&symbols.places);
    map_free(&list.seen);
    mem_free(list.names.items);
    return result;
}

static status fix_input(model_source *source, const name_index *names,
                        const sprat_named_tensor *given) {
    const port *inputs = source->graph->inputs.items;
    size_t index = 0;
    TRY(name_index_find(names, given->name, &index));
    sprat_port expected;
    view accepted;
    TRY(port_describe(given->name, &inputs[index].value->fact, NULL, &source->arena, &expected));
    TRY(port_accept(&expected, &given->tensor, &accepted));
    uint64_t digest = digest_number(0, (int64_t)index);
    if (!dtype_is_indirect(accepted.type)) {
        digest = digest_bytes(digest, accepted.data, view_bytes(&accepted));
    }
    source->fingerprint.sampled ^= digest;
    tensor_release(source->constants[index]);
    return tensor_from(&(sprat_tensor){accepted.type, accepted.rank, accepted.shape, accepted.data},
                       &source->constants[index]);
}

static status fix_inputs(model_source *source, const sprat_load_options *options) {
    const graph *g = source->graph;
    name_index names = {.what = "input",
                        .first = (const char *const *)g->inputs.items,
                        .count = g->inputs.count,
                        .stride = sizeof(port)};
    status result = options->constant_count > 0 ? name_index_fill(&names) : SPRAT_OK;
    for (size_t i = 0; i < options->constant_count && result == SPRAT_OK; i++) {
        result = fix_input(source, &names, &options->constants[i]);
    }
    map_free(&names.places);
    return result;
}

static uint64_t digest_tensor(uint64_t digest, const sprat_tensor *t) {
    digest = content_digest_number(digest, SPRAT_KIND(t->dtype));
    if (t->dtype == SPRAT_NONE) {
        return digest;
    }
    digest = content_digest(digest, t->shape, (size_t)t->rank * sizeof(int64_t));
    size_t count = element_count(t);
    if (!dtype_is_indirect(t->dtype)) {
        return content_digest(digest, t->data, count * dtype_size(t->dtype));
    }
    for (size_t i = 0; i < count; i++) {
        if (t->dtype == SPRAT_STRING) {
            const sprat_string *s = (const sprat_string *)t->data + i;
            digest = content_digest(content_digest_number(digest, s->size), s->data, s->size);
        } else {
            digest = digest_tensor(digest, (const sprat_tensor *)t->data + i);
        }
    }
    return digest;
}

/* A sum, so that the order in which they were given does not count. */
static uint64_t digest_constants(const model_source *source) {
    uint64_t sum = 0;
    for (size_t i = 0; i < source->graph->inputs.count; i++) {
        if (source->constants[i]) {
            sprat_tensor constant = tensor_public(source->constants[i]);
            sum += digest_tensor(i, &constant);
        }
    }
    return sum;
}

static status apply_options(model_source *source, const sprat_load_options *options) {
    TRY(dim_pool_check(source->graph->dims));
    source->constants = arena_new(&source->arena, tensor *, source->graph->inputs.count);
    const char *cache = source->settings.cache;
    source->settings.cache = cache ? arena_string(&source->arena, cache) : NULL;
    if (!source->constants || (cache && !source->settings.cache)) {
        return fail_memory();
    }
    TRY(fix_sizes(source, options));
    TRY(fix_inputs(source, options));
    source->fingerprint.whole += digest_constants(source);
    return SPRAT_OK;
}

status model_from_graph_fixing(graph *g, const model_settings *settings,
                               const sprat_load_options *options, sprat_model **result) {
    *result = NULL;
    model_source *source = mem_calloc(1, sizeof *source);
    if (!source) {
        graph_free(g);
        return fail_memory();
    }
    *source = (model_source){.references = 1,
                             .graph = g,
                             .settings = *settings,
                             .rounding = precision_of_weights(g),
                             .rounds_attention = may_round_attention(g, settings->precision),
                             .fingerprint = g->fingerprint};
    pool_retain(settings->pool);
    status made = apply_options(source, options);
    if (made == SPRAT_OK) {
        made = model_create(source, g->outputs.items, g->outputs.count, result);
        graph_unpin_constants(g, true);
    }
    source_release(source);
    return made;
}

status model_from_graph(graph *g, const model_settings *settings, sprat_model **result) {
    return model_from_graph_fixing(g, settings, &(sprat_load_options){0}, result);
}

status check_precision(sprat_precision precision) {
    return (unsigned)precision <= SPRAT_PRECISION_INT8
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "%d is not a precision", (int)precision);
}

status settings_create(int threads, bool plain, sprat_precision precision, model_settings *result) {
    *result = (model_settings){.plain = plain, .precision = precision};
    TRY(check_precision(precision));
    return pool_create(threads ? threads : machine_threads(), &result->pool);
}

status settings_use_cache(model_settings *settings, const char *folder, char room[PATH_BYTES]) {
    if (!folder[0]) {
        return fail(SPRAT_ERROR_ARGUMENT, "the cache's path is empty");
    }
    status usable = make_folders(folder);
    usable = usable == SPRAT_OK ? put_cached_file(folder, NULL) : usable;
    TRY(usable == SPRAT_OK ? path_resolve(folder, room)
                           : fail_within(usable, "cannot write to the cache '%s'", folder));
    settings->cache = room;
    return SPRAT_OK;
}

void settings_release(model_settings *settings) {
    pool_release(settings->pool);
    settings->pool = NULL;
}

const model_settings *settings_of(const sprat_model *m) {
    return &m->source->settings;
}

/* Rounding removes weights, and the nodes that computed them. */
static bool is_removed(const graph *g, const value *v) {
    bool is_input = false;
    for (size_t i = 0; !v->producer && i < g->inputs.count; i++) {
        is_input |= g->inputs.items[i].value == v;
    }
    return v->producer ? v->producer->removed : !v->constant && !is_input;
}

static status find_tensor(const graph *g, const name_index *outputs, const char *name,
                          port *result) {
    size_t index = 0;
    if (name_index_has(outputs, name, &index)) {
        *result = g->outputs.items[index];
        return SPRAT_OK;
    }
    *result =
        (port){.name = name, .value = name ? graph_find_value(g, name) : NULL, .declared = NULL};
    if (result->value && is_removed(g, result->value)) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "'%s' is not kept at this precision: load the model with \"full\"", name);
    }
    return result->value ? SPRAT_OK : name_index_find(outputs, name, &index);
}

status model_select(sprat_model *model, const char *const *names, size_t count,
                    sprat_model **selection) {
    *selection = NULL;
    port *wanted = mem_calloc(count, sizeof *wanted);
    const graph *g = model->source->graph;
    name_index outputs = {.what = "output",
                          .first = (const char *const *)g->outputs.items,
                          .count = g->outputs.count,
                          .stride = sizeof(port)};
    status result = wanted ? name_index_fill(&outputs) : fail_memory();
    for (size_t i = 0; i < count && result == SPRAT_OK; i++) {
        result = find_tensor(g, &outputs, names[i], &wanted[i]);
    }
    map_free(&outputs.places);
    result = result == SPRAT_OK ? model_create(model->source, wanted, count, selection) : result;
    mem_free(wanted);
    return result;
}

void model_free_idle_states(sprat_model *m) {
    for (int i = 0; i < IDLE_STATES; i++) {
        state_destroy(m->idle[i] ? atomic_exchange(&m->idle[i], NULL) : NULL);
    }
}

void model_trim(sprat_model *model) {
    if (model) {
        model_free_idle_states(model);
        model_trim_derivatives(model);
    }
    recycled_release();
    pages_trim();
}

void model_free(sprat_model *model) {
    if (!model || --model->references > 0) {
        return;
    }
    model_free_idle_states(model);
    recycled_release();
    model_free_derivatives(model);
    variant_free(model->main);
    variant_free(model->general);
    source_release(model->source);
    mem_free(model->shared_dimensions.items);
    map_free(&model->input_names.places);
    map_free(&model->output_names.places);
    arena_free(&model->arena);
    mem_free(model);
}

bool model_metadata(const sprat_model *model, size_t index, const char **key,
                    const char **content) {
    const graph *g = model->source->graph;
    if (index < g->properties.count) {
        *key = g->properties.items[index].key;
        *content = g->properties.items[index].value;
    }
    return index < g->properties.count;
}
