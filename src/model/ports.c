/* A model's inputs and outputs, and checking tensors against them. */
#include <inttypes.h>
#include <string.h>

#include "model/model_internal.h"

static status formula_of(dim size, label *formula) {
    text written = {0};
    dim_print(&written, size);
    bool failed = written.failed;
    *formula = text_finish_label(&written);
    return failed ? fail_memory() : SPRAT_OK;
}

/* The file's own name for a size is the one that users know. */
static status shown_size(const fact *f, const fact *declared, int axis, dim *size, label *formula) {
    *size = fact_dim(f, axis);
    if (dim_is_fixed(*size)) {
        return SPRAT_OK;
    }
    TRY(formula_of(*size, formula));
    bool comparable = declared && (f->rank == RANK_UNKNOWN || f->rank == declared->rank);
    if (!comparable || (!strchr(formula->text, '?') && !dim_name(declared->shape[axis]))) {
        return SPRAT_OK;
    }
    *size = declared->shape[axis];
    return formula_of(*size, formula);
}

status port_describe(const char *name, const fact *f, const fact *declared, arena *memory,
                     sprat_port *result) {
    /* An optional's own shape says nothing about its item's. */
    fact known = SPRAT_KIND(f->type) == SPRAT_OPTIONAL ? fact_unknown(f->type) : *f;
    declared = dtype_is_container(f->type) ? NULL : declared;
    int rank = known.rank == RANK_UNKNOWN && declared ? declared->rank : known.rank;
    int64_t *shape = arena_new(memory, int64_t, MAX_RANK);
    const char **symbols = arena_new(memory, const char *, MAX_RANK);
    if (!shape || !symbols) {
        return fail_memory();
    }
    for (int axis = 0; axis < rank; axis++) {
        dim size;
        label formula;
        TRY(shown_size(&known, declared, axis, &size, &formula));
        shape[axis] = dim_is_fixed(size) ? size.value : -1;
        if (dim_name(size)) {
            symbols[axis] = dim_name(size);
        } else if (!dim_is_fixed(size) && !strchr(formula.text, '?')) {
            symbols[axis] = formula.text[0] ? arena_string(memory, formula.text) : NULL;
            TRY(symbols[axis] ? SPRAT_OK : fail_memory());
        }
    }
    *result = (sprat_port){
        .name = name, .dtype = f->type, .rank = rank, .shape = shape, .symbols = symbols};
    return SPRAT_OK;
}

static status find_shared_dimensions(sprat_model *m, map *first_seen) {
    for (size_t i = 0; i < m->main->graph->inputs.count; i++) {
        const fact *f = &m->main->graph->inputs.items[i].value->fact;
        for (int axis = 0; axis < f->rank; axis++) {
            const char *name = dim_name(f->shape[axis]);
            const shared_dimension *first = name ? map_get(first_seen, name, strlen(name)) : NULL;
            if (first) {
                TRY(list_push(&m->shared_dimensions,
                              (shared_dimension){.input = i,
                                                 .first_input = first->input,
                                                 .axis = axis,
                                                 .first_axis = first->axis}));
            } else if (name) {
                shared_dimension *here =
                    arena_copy(&m->arena,
                               &(shared_dimension){
                                   .input = i, .first_input = i, .axis = axis, .first_axis = axis},
                               sizeof(shared_dimension));
                TRY(here ? map_put(first_seen, name, strlen(name), here) : fail_memory());
            }
        }
    }
    return SPRAT_OK;
}

status model_describe_ports(sprat_model *m) {
    const graph *g = m->main->graph;
    m->input_count = g->inputs.count - m->main->delays.count;
    m->inputs = arena_new(&m->arena, sprat_port, g->inputs.count);
    m->outputs = arena_new(&m->arena, sprat_port, m->output_count);
    if (!m->inputs || !m->outputs) {
        return fail_memory();
    }
    for (size_t i = 0; i < g->inputs.count; i++) {
        const port *p = &g->inputs.items[i];
        TRY(port_describe(p->name, &p->value->fact, NULL, &m->arena, &m->inputs[i]));
    }
    for (size_t i = 0; i < m->output_count; i++) {
        const port *p = &g->outputs.items[i];
        TRY(port_describe(p->name, &p->value->fact, m->wanted[i].declared, &m->arena,
                          &m->outputs[i]));
    }
    m->input_names = (name_index){.what = "input",
                                  .first = &m->inputs->name,
                                  .count = m->input_count,
                                  .stride = sizeof(sprat_port)};
    m->output_names = (name_index){.what = "output",
                                   .first = &m->outputs->name,
                                   .count = m->output_count,
                                   .stride = sizeof(sprat_port)};
    TRY(name_index_fill(&m->input_names));
    TRY(name_index_fill(&m->output_names));
    map first_seen = {0};
    status found = find_shared_dimensions(m, &first_seen);
    map_free(&first_seen);
    return found;
}

status find_name(const char *name, const char *const *first, size_t count, size_t stride,
                 const char *what, size_t *index) {
    enum { MOST_LISTED = 24 };
    name = name ? name : "";
    for (*index = 0; *index < count; ++*index) {
        if (strcmp(*(const char *const *)((const char *)first + *index * stride), name) == 0) {
            return SPRAT_OK;
        }
    }
    text hint = {0};
    const char *nearest = nearest_name(name, first, count, stride);
    if (nearest) {
        text_format(&hint, " (did you mean '%s'?)", nearest);
    }
    text_format(&hint, "; it has %s", count ? "" : "none");
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        text_format(&hint, "%s'%s'", i ? ", " : "",
                    *(const char *const *)((const char *)first + i * stride));
    }
    if (count > MOST_LISTED) {
        text_format(&hint, " and %zu more", count - MOST_LISTED);
    }
    error_set("the model has no %s '%s'%s", what, name, text_string(&hint));
    text_free(&hint);
    return SPRAT_ERROR_ARGUMENT;
}

static label port_label(const sprat_port *p) {
    text out = {0};
    text_format(&out, "%s", dtype_label(p->dtype).text);
    for (int axis = 0; axis < p->rank; axis++) {
        text_format(&out, "%s", axis ? "," : "[");
        if (p->shape[axis] >= 0) {
            text_format(&out, "%" PRId64, p->shape[axis]);
        } else {
            text_format(&out, "%s", p->symbols[axis] ? p->symbols[axis] : "?");
        }
    }
    text_format(&out, "%s", p->rank > 0 ? "]" : p->rank == 0 ? "[]" : "");
    return text_finish_label(&out);
}

static status check_tensor(dtype expected, const sprat_tensor *t);

static status check_items(dtype type, const sprat_tensor *t) {
    const sprat_tensor *items = t->data;
    if (t->rank != 1 || (SPRAT_KIND(type) == SPRAT_MAP && t->shape[0] != 2)) {
        return fail(SPRAT_ERROR_ARGUMENT, "a %s cannot have the shape %s", dtype_name(type),
                    shape_label(t->rank, t->shape).text);
    }
    if (SPRAT_KIND(type) == SPRAT_MAP) {
        TRY(check_tensor(SPRAT_KIND(SPRAT_ITEM(type)), &items[0]));
        TRY(check_tensor(SPRAT_ITEM(SPRAT_ITEM(type)), &items[1]));
        bool paired =
            items[0].rank == 1 && items[1].rank == 1 && items[0].shape[0] == items[1].shape[0];
        return paired ? SPRAT_OK : fail(SPRAT_ERROR_ARGUMENT, "a map needs one value for each key");
    }
    for (int64_t i = 0; i < t->shape[0]; i++) {
        status checked = check_tensor(SPRAT_ITEM(type), &items[i]);
        if (checked != SPRAT_OK) {
            return fail_within(checked, "item %" PRId64, i);
        }
    }
    return SPRAT_OK;
}

static status check_tensor(dtype expected, const sprat_tensor *t) {
    if (SPRAT_KIND(expected) == SPRAT_OPTIONAL) {
        return t->dtype == SPRAT_NONE ? SPRAT_OK : check_tensor(SPRAT_ITEM(expected), t);
    }
    if (t->dtype == SPRAT_NONE) {
        return fail(SPRAT_ERROR_ARGUMENT, "it is missing");
    }
    if (SPRAT_KIND(t->dtype) != SPRAT_KIND(expected)) {
        return fail(SPRAT_ERROR_ARGUMENT, "it has type %s", dtype_label(t->dtype).text);
    }
    if (t->rank > 0 && !t->shape) {
        return fail(SPRAT_ERROR_ARGUMENT, "its shape is NULL");
    }
    int64_t count = 0;
    TRY(shape_check(t->dtype, t->rank, t->shape, &count));
    size_t alignment = dtype_is_indirect(expected) ? sizeof(void *) : dtype_size(expected);
    if (count > 0 && (!t->data || ((uintptr_t)t->data & (alignment - 1)) != 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "its data is %s", t->data ? "not aligned" : "NULL");
    }
    return dtype_is_container(expected) ? check_items(expected, t) : SPRAT_OK;
}

static status check_shape(const sprat_port *p, const sprat_tensor *t) {
    bool fits = p->rank == RANK_UNKNOWN || p->rank == t->rank;
    for (int axis = 0; fits && axis < p->rank; axis++) {
        fits = p->shape[axis] < 0 || p->shape[axis] == t->shape[axis];
    }
    return fits
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "it has shape %s", shape_label(t->rank, t->shape).text);
}

status port_accept(const sprat_port *p, const sprat_tensor *t, view *result) {
    static _Alignas(CACHE_LINE) const char no_elements[CACHE_LINE];
    status checked = check_tensor(p->dtype, t);
    checked = checked == SPRAT_OK ? check_shape(p, t) : checked;
    if (checked != SPRAT_OK) {
        return fail(checked, "input '%s' must be %s, but %s", p->name, port_label(p).text,
                    error_message());
    }
    if (SPRAT_KIND(p->dtype) == SPRAT_OPTIONAL) {
        *result = view_dense(p->dtype, 0, NULL, (void *)t);
    } else {
        *result = view_dense(p->dtype, t->rank, t->shape, t->data ? t->data : (void *)no_elements);
    }
    return SPRAT_OK;
}

status port_check_view(const sprat_port *p, const view *v) {
    view unused;
    return port_accept(p, &(sprat_tensor){v->type, v->rank, v->shape, v->data}, &unused);
}

port_list model_inputs(const sprat_model *m) {
    return (port_list){.items = m->inputs, .count = m->input_count};
}

port_list model_outputs(const sprat_model *m) {
    return (port_list){.items = m->outputs, .count = m->output_count};
}

status model_find_input(const sprat_model *model, const char *name, size_t *index) {
    return name_index_find(&model->input_names, name, index);
}

status model_find_output(const sprat_model *model, const char *name, size_t *index) {
    return name_index_find(&model->output_names, name, index);
}
