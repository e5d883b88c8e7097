/* Making a model of a graph that a test has built. */
#pragma once

#include "api/entry.h"
#include "model/model.h"

/* Takes over `g`. */
static inline status load_graph(graph *g, int threads, sprat_model **model) {
    model_settings settings;
    status result = settings_create(threads, false, SPRAT_PRECISION_FULL, &settings);
    if (result != SPRAT_OK) {
        graph_free(g);
        return result;
    }
    entry e;
    entry_begin(&e, NULL);
    result = entry_end(&e, model_from_graph(g, &settings, model));
    settings_release(&settings);
    return result;
}
