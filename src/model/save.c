/* From a model to a file. */
#include "formats/nnef/nnef.h"
#include "graph/builder.h"
#include "model/model_internal.h"

status model_copy_graph(const sprat_model *m, sprat_stage stage, graph **result) {
    graph *g = NULL;
    TRY(model_graph(m, stage, false, &g));
    for (size_t i = 0; i < m->output_count; i++) {
        g->outputs.items[i].declared = m->wanted[i].declared;
    }
    status copied = graph_copy(g, result);
    graph_free(g);
    return copied;
}

status model_save(const sprat_model *model, const char *path) {
    graph *g = NULL;
    status result = model_copy_graph(model, SPRAT_STAGE_SIMPLIFIED, &g);
    result = result == SPRAT_OK ? nnef_write(g, path) : result;
    graph_free(g);
    return result == SPRAT_OK ? result : fail_within(result, "cannot save '%s'", path);
}
