/* Models as features. Vespa runs one for each document. Here documents of like length share a run,
 * without their padding, where that provably gives the same results. */
#include <string.h>

#include "base/watch.h"
#include "kernels/cast.h"
#include "model/handover.h"
#include "ops/sparse/segment.h"
#include "passes/padding.h"
#include "rank/profile.h"

enum { BATCH_DOCUMENTS = 256, BATCH_TOKENS = 1024, BATCH_CELLS = 1 << 20 };

/* ---- Linking ---- */

static status link_inputs(sprat_profile *p, ranking_model *m) {
    for (int i = 0; i < m->source_count; i++) {
        size_t index = 0;
        TRY(model_find_input(m->model, m->sources[i].name, &index));
        if (m->inputs[index]) {
            return fail(SPRAT_ERROR_ARGUMENT, "its input '%s' has two sources", m->sources[i].name);
        }
        TRY(link_expression(p, &m->sources[i].expression));
        m->inputs[index] = m->sources[i].expression.evaluator;
    }
    for (size_t i = 0; i < m->input_ports.count; i++) {
        const sprat_port *input = &m->input_ports.items[i];
        if (dtype_is_indirect(input->dtype)) {
            return fail(SPRAT_ERROR_UNSUPPORTED, "its input '%s' is not numeric", input->name);
        }
        if (!m->inputs[i] && !library_function(&p->expressions.library, input->name)) {
            return fail(SPRAT_ERROR_ARGUMENT, "its input '%s' has no source", input->name);
        }
        TRY(m->inputs[i] ? SPRAT_OK : evaluator_parse(&p->expressions, input->name, &m->inputs[i]));
    }
    return SPRAT_OK;
}

static status load_model(sprat_profile *p, ranking_model *m) {
    arena *memory = &p->expressions.library.memory;
    TRY(m->file ? SPRAT_OK : fail(SPRAT_ERROR_ARGUMENT, "it names no file"));
    const char *path = NULL;
    TRY(profile_path(p, p->root, m->file, &path));
    model_settings settings = p->expressions.settings;
    settings.precision = p->precision;
    TRY(model_load(p->root, path, &settings, &(sprat_load_options){0}, &m->model));
    m->input_ports = model_inputs(m->model);
    m->output_ports = model_outputs(m->model);
    for (int i = 0; i < m->alias_count; i++) {
        TRY(model_find_output(m->model, m->aliases[i].output, &(size_t){0}));
    }
    m->inputs = arena_new(memory, evaluator *, m->input_ports.count);
    m->wanted = arena_new(memory, bool, m->output_ports.count);
    return m->inputs && m->wanted ? link_inputs(p, m) : fail_memory();
}

/* Without an alias, an output goes by its name with '_' for what a feature cannot spell. */
static bool spells(const char *alias, const char *name) {
    while (*name && *alias == (is_name_part(*name) ? *name : '_')) {
        alias++, name++;
    }
    return *alias == 0 && *name == 0;
}

status link_model(sprat_profile *p, ranking_model *m, const char *alias, size_t *output) {
    TRY(m->model ? SPRAT_OK : load_model(p, m));
    const char *name = alias;
    for (size_t i = 0; alias && i < m->output_ports.count; i++) {
        name = spells(alias, m->output_ports.items[i].name) ? m->output_ports.items[i].name : name;
    }
    for (int i = 0; alias && i < m->alias_count; i++) {
        name = strcmp(m->aliases[i].alias, alias) == 0 ? m->aliases[i].output : name;
    }
    *output = 0;
    TRY(name ? model_find_output(m->model, name, output) : SPRAT_OK);
    if (m->output_ports.count == 0 || dtype_is_indirect(m->output_ports.items[*output].dtype)) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "its output is not numeric");
    }
    m->wanted[*output] = true;
    return SPRAT_OK;
}

/* ---- Staging ---- */

/* What has been proven for inputs of some shapes. */
typedef struct shortcuts {
    struct shortcuts *next;
    bool batches;
    sprat_model *probe; /* NULL if no padding may be cut off */
    size_t mask_count;
    int64_t shapes[][MAX_RANK]; /* by input, filled up with zeros */
} shortcuts;

typedef struct model_call {
    ranking_model *m;
    sprat_value *const *inputs;
    sprat_value **outputs;
    const sprat_run_options *options;
    const shortcuts *shortcuts;
    int64_t count;
    int64_t full_length; /* 0 if no input has an axis that could be cut */
    int *length_axes;    /* by input */
    keyed_index *order;  /* the documents by their lengths */
    int64_t (*shapes)[MAX_RANK];
    buffer *cells;
    sprat_tensor *tensors; /* the inputs, and then the outputs */
    arena memory;
} model_call;

static bool is_free(const sprat_port *p, int axis) {
    return p->rank > axis && p->shape[axis] < 0;
}

/* The length of an input that is one sequence, or 0. */
static int64_t sequence_length(const model_call *r, size_t input) {
    const sprat_value *v = r->inputs[input];
    bool is_sequence =
        is_free(&r->m->input_ports.items[input], 1) && v->type.count >= 2 && v->shape[1] == 1;
    return is_sequence ? v->shape[2] : 0;
}

static status begin_model_call(model_call *r) {
    const ranking_model *m = r->m;
    r->order = arena_new(&r->memory, keyed_index, 2 * r->count);
    r->length_axes = arena_new(&r->memory, int, m->input_ports.count);
    r->shapes = arena_alloc(&r->memory, m->input_ports.count, sizeof *r->shapes);
    r->cells = arena_new(&r->memory, buffer, m->input_ports.count);
    r->tensors = arena_new(&r->memory, sprat_tensor, m->input_ports.count + m->output_ports.count);
    TRY(r->order && r->length_axes && r->shapes && r->cells && r->tensors ? SPRAT_OK
                                                                          : fail_memory());
    for (size_t i = 0; i < m->input_ports.count; i++) {
        if (r->inputs[i]->width) {
            return fail(SPRAT_ERROR_ARGUMENT, "input '%s' must be dense, but is %s",
                        m->input_ports.items[i].name, r->inputs[i]->parts.type);
        }
        r->full_length = max_i64(r->full_length, sequence_length(r, i));
    }
    for (size_t i = 0; i < m->input_ports.count; i++) {
        bool longest = r->full_length > 0 && sequence_length(r, i) == r->full_length;
        r->length_axes[i] = longest ? 1 : AXIS_NONE;
    }
    return SPRAT_OK;
}

/* The documents' key is the length that they are cut to. */
static status stage_inputs(const model_call *r, const keyed_index *documents, int64_t count) {
    for (size_t i = 0; i < r->m->input_ports.count; i++) {
        const sprat_value *v = r->inputs[i];
        int64_t *shape = r->shapes[i], cells = type_subspace(&v->type);
        dtype type = r->m->input_ports.items[i].dtype;
        memcpy(shape, v->shape + 1, (size_t)v->type.count * sizeof(int64_t));
        if (r->length_axes[i] != AXIS_NONE) {
            shape[1] = (int64_t)documents->key;
            cells = cells / r->full_length * shape[1];
        }
        shape[0] *= count;
        size_t bytes = (size_t)cells * dtype_size(type);
        TRY(buffer_reserve(&r->cells[i], (size_t)count * bytes, 0));
        for (int64_t k = 0; k < count; k++) {
            cast_row(type, (char *)r->cells[i].data + (size_t)k * bytes, v->type.cell,
                     value_row(v, v->parts.batch ? documents[k].index : 0), cells);
        }
        r->tensors[i] = (sprat_tensor){type, v->type.count, shape, r->cells[i].data};
    }
    return SPRAT_OK;
}

/* ---- Shortcuts ---- */

/* If a shortcut fails, it is simply not used. A real error shows when the model itself runs. */
static status unless_refused(status outcome) {
    return outcome == SPRAT_OK || outcome == SPRAT_ERROR_MEMORY ? outcome : watch_status();
}

static status prove_batching(model_call *r, const graph *source, free_inputs inputs, shortcuts *s) {
    const ranking_model *m = r->m;
    for (size_t i = 0; i < m->input_ports.count; i++) {
        if (!is_free(&m->input_ports.items[i], 0) || inputs.views[i].shape[0] != 1) {
            return SPRAT_OK;
        }
    }
    graph *batched = NULL;
    inputs.batch_axes = arena_new(&r->memory, int, m->input_ports.count);
    inputs.length_axes = s->probe ? inputs.length_axes : NULL;
    TRY(inputs.batch_axes ? batch_graph(source, &inputs, &batched) : fail_memory());
    s->batches = batched && m->input_ports.count > 0;
    for (size_t i = 0; s->batches && i < m->output_ports.count; i++) {
        const fact *f = &batched->outputs.items[i].value->fact;
        s->batches = !r->m->wanted[i] ||
                     dim_equal(fact_dim(f, 0), fact_dim(&batched->inputs.items[0].value->fact, 0));
    }
    graph_free(batched);
    return SPRAT_OK;
}

static status prove_padding(const model_call *r, const graph *source, const free_inputs *inputs,
                            shortcuts *s) {
    padding_probe probe = {0};
    if (cut_length(1, r->full_length) < r->full_length) {
        TRY(find_padding_probe(source, inputs, r->full_length, r->m->wanted, &probe));
    }
    s->mask_count = probe.mask_count;
    return probe.graph ? model_from_graph(probe.graph, settings_of(r->m->model), &s->probe)
                       : SPRAT_OK;
}

static status prove_shortcuts(model_call *r, shortcuts *s) {
    const ranking_model *m = r->m;
    view *views = arena_new(&r->memory, view, m->input_ports.count);
    TRY(views ? SPRAT_OK : fail_memory());
    for (size_t i = 0; i < m->input_ports.count; i++) {
        TRY(port_accept(&m->input_ports.items[i], &r->tensors[i], &views[i]));
    }
    graph *source = NULL;
    free_inputs inputs = {.views = views, .length_axes = r->length_axes};
    TRY(model_graph(m->model, SPRAT_STAGE_SOURCE, false, &source));
    status result = unless_refused(prove_padding(r, source, &inputs, s));
    result = result ? result : prove_batching(r, source, inputs, s);
    graph_free(source);
    return result;
}

static void shortcuts_free(shortcuts *s) {
    for (shortcuts *next = NULL; s; s = next) {
        next = s->next;
        model_free(s->probe);
        mem_free(s);
    }
}

void ranking_model_free(ranking_model *m) {
    shortcuts_free(m->shortcuts);
    model_free(m->model);
}

static status find_shortcuts(model_call *r) {
    size_t bytes = r->m->input_ports.count * sizeof *r->shapes;
    TRY(stage_inputs(r, &(keyed_index){.key = (double)r->full_length}, 1));
    for (r->shortcuts = r->m->shortcuts; r->shortcuts; r->shortcuts = r->shortcuts->next) {
        if (memcmp(r->shortcuts->shapes, r->shapes, bytes) == 0) {
            return SPRAT_OK;
        }
    }
    shortcuts *s = mem_calloc(1, sizeof *s + bytes);
    TRY(s ? SPRAT_OK : fail_memory());
    memcpy(s->shapes, r->shapes, bytes);
    status proven =
        settings_of(r->m->model)->plain ? SPRAT_OK : unless_refused(prove_shortcuts(r, s));
    if (proven != SPRAT_OK) {
        shortcuts_free(s);
        return proven;
    }
    while (!atomic_compare_exchange_weak(&r->m->shortcuts, &s->next, s)) {
    }
    r->shortcuts = s;
    return SPRAT_OK;
}

static status run_probe(const model_call *r, const keyed_index *document, sprat_tensor *results) {
    TRY(stage_inputs(r, document, 1));
    return model_run(r->shortcuts->probe, r->tensors, results, r->options);
}

/* Lowers the document's key to the length that gives the same results. `results` has room for the
 * probe's outputs twice. */
static status cut_padding(const model_call *r, keyed_index *document, sprat_tensor *results) {
    size_t count = model_outputs(r->shortcuts->probe).count;
    keyed_index cut = *document;
    TRY(run_probe(r, document, results));
    cut.key = (double)probe_needed_length(results, r->shortcuts->mask_count, r->full_length);
    bool shorter = cut.key < document->key;
    status outcome = shorter ? run_probe(r, &cut, results + count) : SPRAT_OK;
    if (shorter && outcome == SPRAT_OK && probes_agree(results, results + count, count)) {
        *document = cut;
    }
    for (size_t i = 0; i < 2 * count; i++) {
        handover_free(&results[i]);
    }
    return outcome;
}

static status order_documents(model_call *r) {
    const sprat_model *probe = r->shortcuts->probe;
    sprat_tensor *results =
        arena_new(&r->memory, sprat_tensor, probe ? 2 * model_outputs(probe).count : 0);
    TRY(results ? SPRAT_OK : fail_memory());
    for (int64_t i = 0; i < r->count; i++) {
        r->order[i] = (keyed_index){.key = (double)r->full_length, .index = i};
        TRY(probe ? unless_refused(cut_padding(r, &r->order[i], results)) : SPRAT_OK);
    }
    sort_by_key(r->order, r->order + r->count, r->count);
    return SPRAT_OK;
}

/* ---- Running ---- */

/* Only documents of one length share a run, so that none depends on which others there are. */
static int64_t batch_size(const model_call *r, int64_t first) {
    int64_t most = r->shortcuts->batches ? min_i64(BATCH_DOCUMENTS, r->count - first) : 1;
    for (size_t i = 0; i < r->m->input_ports.count; i++) {
        most = min_i64(most, BATCH_CELLS / type_subspace(&r->inputs[i]->type));
    }
    const keyed_index *documents = r->order + first;
    double tokens = r->shortcuts->probe ? documents->key : 0;
    int64_t count = 1;
    while (count < most && documents[count].key == documents->key &&
           tokens * (double)count < BATCH_TOKENS) {
        count++;
    }
    return count;
}

static status type_of_output(const sprat_tensor *t, int64_t count, tensor_type *type) {
    static const char *const names[] = {"d0", "d1", "d2", "d3", "d4",  "d5",
                                        "d6", "d7", "d8", "d9", "d10", "d11"};
    bool kept = t->dtype == SPRAT_I8 || t->dtype == SPRAT_BF16 || t->dtype == SPRAT_F32;
    *type = (tensor_type){.cell = t->rank == 0               ? SPRAT_F64
                                  : kept                     ? t->dtype
                                  : dtype_size(t->dtype) > 2 ? SPRAT_F64
                                                             : SPRAT_F32};
    for (int axis = 0; axis < t->rank; axis++) {
        sprat_dimension d = {names[axis], axis == 0 ? t->shape[0] / count : t->shape[axis]};
        TRY(d.size > 0 ? type_append(type, d) : fail(SPRAT_ERROR_SHAPE, "it is empty"));
    }
    return SPRAT_OK;
}

static status keep_output(const model_call *r, const sprat_tensor *t, const keyed_index *documents,
                          int64_t count, sprat_value **output) {
    tensor_type type;
    TRY(type_of_output(t, count, &type));
    TRY(*output ? check_declared(&type, &(*output)->type) : value_create(&type, output));
    while ((*output)->parts.count < r->count) {
        TRY(value_append_empty(*output));
    }
    int64_t cells = type_subspace(&type);
    for (int64_t k = 0; k < count; k++) {
        cast_row(type.cell, value_row(*output, documents[k].index), t->dtype,
                 (const char *)t->data + (size_t)(k * cells) * dtype_size(t->dtype), cells);
    }
    return SPRAT_OK;
}

static status run_batch(const model_call *r, const keyed_index *documents, int64_t count) {
    const ranking_model *m = r->m;
    sprat_tensor *results = r->tensors + m->input_ports.count;
    TRY(stage_inputs(r, documents, count));
    TRY(model_run(m->model, r->tensors, results, r->options));
    status result = SPRAT_OK;
    for (size_t i = 0; i < m->output_ports.count; i++) {
        if (result == SPRAT_OK && r->m->wanted[i] &&
            (result = keep_output(r, &results[i], documents, count, &r->outputs[i])) != SPRAT_OK) {
            error_prefix("output '%s'", m->output_ports.items[i].name);
        }
        handover_free(&results[i]);
    }
    return result;
}

status run_ranking_model(ranking_model *m, sprat_value *const *inputs, int64_t count,
                         const sprat_run_options *options, sprat_value **outputs) {
    bool each = false;
    for (size_t i = 0; i < m->input_ports.count; i++) {
        each = each || inputs[i]->parts.batch;
    }
    model_call r = {.m = m,
                    .inputs = inputs,
                    .outputs = outputs,
                    .options = options,
                    .count = each ? count : 1};
    status result = begin_model_call(&r);
    result = result ? result : find_shortcuts(&r);
    result = result ? result : order_documents(&r);
    for (int64_t first = 0, taken = 0; first < r.count && result == SPRAT_OK; first += taken) {
        taken = batch_size(&r, first);
        result = run_batch(&r, r.order + first, taken);
    }
    for (size_t i = 0; i < m->output_ports.count; i++) {
        if (outputs[i]) {
            outputs[i]->parts.batch = each;
        }
    }
    for (size_t i = 0; r.cells && i < m->input_ports.count; i++) {
        buffer_free(&r.cells[i]);
    }
    arena_free(&r.memory);
    return result;
}
