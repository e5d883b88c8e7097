/* Models. A function with a namesake in sprat.h does what that says. Here arguments are valid,
 * options are never NULL, and the caller has entered the library (api/entry.h). */
#pragma once

#include "base/os/file.h"
#include "base/pool.h"
#include "graph/graph.h"
#include "tensor/view.h"

/* How a model runs. Models that are made from one another, or for one profile, share the pool. */
typedef struct model_settings {
    thread_pool *pool;
    bool plain;
    sprat_precision precision;
    const char *cache; /* an absolute path, or NULL. Each model keeps its own copy */
} model_settings;

/* The arguments are those of sprat_load_options. Release the result, after a failure too. */
status settings_create(int threads, bool plain, sprat_precision precision, model_settings *result);
/* Makes the folder if need be, checks that it can be written, and gives its path in `room`. */
status settings_use_cache(model_settings *settings, const char *folder, char room[PATH_BYTES]);
status check_precision(sprat_precision precision);
void settings_release(model_settings *settings);
const model_settings *settings_of(const sprat_model *m);

/* These take from `options` what to fix, and the custom operators. Unless `folder` is NULL, the
 * model must lie inside it. */
status model_load(const char *folder, const char *path, const model_settings *settings,
                  const sprat_load_options *options, sprat_model **model);
status model_load_bytes(const void *bytes, size_t size, const model_settings *settings,
                        const sprat_load_options *options, sprat_model **model);

/* Takes over `g`, on failure too. */
status model_from_graph(graph *g, const model_settings *settings, sprat_model **result);

status model_select(sprat_model *model, const char *const *names, size_t count,
                    sprat_model **selection);
sprat_precision model_precision(const sprat_model *m);
status model_save(const sprat_model *model, const char *path);
void model_trim(sprat_model *model);
void model_free(sprat_model *model);

/* Makes a private copy of the model's graph at some stage. With `merged`, input dimensions of one
 * name are one symbol. Safe from any thread. */
status model_graph(const sprat_model *m, sprat_stage stage, bool merged, graph **result);

status model_describe(sprat_model *model, sprat_stage stage, sprat_description **result);
void description_free(sprat_description *shown);
bool model_metadata(const sprat_model *model, size_t index, const char **key, const char **content);

/* ---- Ports ---- */

typedef struct port_list {
    const sprat_port *items;
    size_t count;
} port_list;

port_list model_inputs(const sprat_model *m);
port_list model_outputs(const sprat_model *m);
status model_find_input(const sprat_model *model, const char *name, size_t *index);
status model_find_output(const sprat_model *model, const char *name, size_t *index);

/* NULL if the index is out of range. */
static inline const sprat_port *port_at(port_list ports, size_t index) {
    return index < ports.count ? &ports.items[index] : NULL;
}

/* Checks a caller's tensor against a port, and views it. An optional is viewed as a box around it.
 */
status port_accept(const sprat_port *p, const sprat_tensor *t, view *result);

/* ---- Running ---- */

status model_run(sprat_model *model, const sprat_tensor *inputs, sprat_tensor *outputs,
                 const sprat_run_options *options);
