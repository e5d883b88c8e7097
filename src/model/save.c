/* From a model to a file. */
#include "formats/nnef/nnef.h"
#include "graph/builder.h"
#include "model/model_internal.h"

static status fill_from_graph(graph *copy, const graph *source) {
    value **inputs = arena_new(&copy->arena, value *, source->inputs.count);
    if (!inputs) {
        return fail_memory();
    }
    for (size_t i = 0; i < source->inputs.count; i++) {
        const port *p = &source->inputs.items[i];
        fact f = p->value->fact;
        for (int axis = 0; axis < f.rank; axis++) {
            dim size = f.shape[axis];
            f.shape[axis] = dim_is_fixed(size) ? size : dim_fresh(copy->dims, dim_name(size));
        }
        TRY(graph_add_input(copy, p->name, &f, &inputs[i]));
    }
    for (size_t i = 0; i < source->properties.count; i++) {
        const property *p = &source->properties.items[i];
        TRY(graph_add_property(copy, p->key, p->value));
    }
    copy->fingerprint = source->fingerprint;
    return emit_graph_as_outputs(&(builder){.graph = copy}, source, inputs, NULL);
}

/* Rewrites leave facts behind that a reader could not work out, and the writer must not rely on
 * those. So it gets a copy, whose facts are inferred anew. */
static status write_simplified(const sprat_model *m, const graph *simplified, graph *copy,
                               const char *path) {
    TRY(fill_from_graph(copy, simplified));
    for (size_t i = 0; i < m->output_count; i++) {
        copy->outputs.items[i].declared = m->wanted[i].declared;
    }
    TRY(dim_pool_check(copy->dims));
    return nnef_write(copy, path);
}

status model_save(const sprat_model *model, const char *path) {
    graph *simplified = NULL;
    graph *copy = NULL;
    /* With separate symbols, so that the file too runs when dimensions of one name differ. */
    status result = model_graph(model, SPRAT_STAGE_SIMPLIFIED, false, &simplified);
    result = result == SPRAT_OK ? graph_create(NULL, &copy) : result;
    result = result == SPRAT_OK ? write_simplified(model, simplified, copy, path) : result;
    graph_free(copy);
    graph_free(simplified);
    return result == SPRAT_OK ? result : fail_within(result, "cannot save '%s'", path);
}
