/* The model as a whole: its files, extensions and ports, and the models inside it. */
#include <string.h>

#include "formats/content_digest.h"
#include "formats/nnef/lexer.h"
#include "formats/nnef/reader.h"
#include "graph/pulse_ports.h"

enum { DEEPEST_MODEL = 16, TREE_BYTES_PER_CHARACTER = 8 };

bool nnef_recognise(const uint8_t *bytes, size_t size) {
    if (is_archive(bytes, size)) {
        return true;
    }
    lexer l =
        lexer_start((source_text){.file = "", .data = (const char *)bytes, .size = size}, NULL);
    return lexer_accept(&l, "version") && (l.kind == TOKEN_SCALAR || l.kind == TOKEN_INTEGER);
}

/* ---- Modules ---- */

static bool is_among(const lexer *l, const char *const *names) {
    while (*names && !lexer_is(l, *names)) {
        names++;
    }
    return *names != NULL;
}

/* A line of the standard may list several extensions. */
static status check_standard_extensions(const char *listed) {
    static const char *const known[] = {"KHR_enable_fragment_definitions",
                                        "KHR_enable_operator_expressions", ",", NULL};
    lexer l = lexer_start(
        (source_text){.file = "extension", .data = listed, .size = strlen(listed)}, NULL);
    while (is_among(&l, known)) {
        lexer_advance(&l);
    }
    return l.kind == TOKEN_END
               ? l.status
               : fail(SPRAT_ERROR_UNSUPPORTED, "the extension '%.*s' is not supported",
                      (int)min_i64((int64_t)l.size, 100), l.start);
}

/* tract ignores an extension that it does not know, but not a registry of operators. */
static status check_extension(const module *m, const extension *e) {
    static const char *const registries[] = {"tract_nnef",         "tract_core",  "tract_resource",
                                             "tract_pulse",        "pulse",       "tract_onnx",
                                             "tract_transformers", "tract_extra", NULL};
    if (strcmp(e->name, "sprat_core") == 0) {
        return check_extension_version(e->argument);
    }
    if (!m->is_tract) {
        TRY(check_standard_extensions(e->name));
        return check_standard_extensions(e->argument);
    }
    lexer l = lexer_start(
        (source_text){.file = "extension", .data = e->argument, .size = strlen(e->argument)}, NULL);
    return strcmp(e->name, "tract_registry") != 0 || is_among(&l, registries)
               ? SPRAT_OK
               : fail(SPRAT_ERROR_UNSUPPORTED, "tract's registry '%.100s' is not supported",
                      e->argument);
}

static status index_fragments(module *m) {
    m->is_tract = m->document.has_tract_extension;
    for (fragment *f = m->document.fragments; f; f = f->next) {
        m->is_tract = m->is_tract || strcmp(f->name, "tract_core_properties") == 0;
    }
    for (const extension *e = m->document.extensions; e; e = e->next) {
        TRY(check_extension(m, e));
    }
    /* Of two definitions, tract takes the first. */
    for (fragment *f = m->document.fragments; f; f = f->next) {
        const fragment *earlier = map_get(&m->fragments, f->name, strlen(f->name));
        if (!earlier || !earlier->body) {
            TRY(map_put(&m->fragments, f->name, strlen(f->name), f));
        } else if (f->body && !m->is_tract) {
            return fail(SPRAT_ERROR_MODEL, "the fragment '%.200s' is defined twice", f->name);
        }
    }
    return SPRAT_OK;
}

static status note_text(reader *r, const module *m, const char *name, const member *file) {
    TRY(digest_text_file(r, m, name, file));
    return allowance_spend(&r->allowance, file->size * TREE_BYTES_PER_CHARACTER);
}

static status read_quantisation(reader *r, module *m) {
    member *file = NULL;
    statement *lines = NULL;
    TRY(package_find(m->package, m->folder, NNEF_QUANT_FILE, "", &file));
    if (file) {
        TRY(note_text(r, m, NNEF_QUANT_FILE, file));
        TRY(parse_statements(text_of(file, NNEF_QUANT_FILE), ":", &r->arena, &lines));
    }
    for (const statement *line = lines; line; line = line->next) {
        const char *name = line->target->text;
        if (!name || line->source->kind != EXPRESSION_CALL) {
            return fail_at(fail(SPRAT_ERROR_MODEL, "expected a tensor's name and a quantisation"),
                           NNEF_QUANT_FILE, line->target->at);
        }
        if (map_get(&m->quantisation, name, strlen(name))) {
            return fail_at(fail(SPRAT_ERROR_MODEL, "'%.200s' is listed twice", name),
                           NNEF_QUANT_FILE, line->target->at);
        }
        TRY(map_put(&m->quantisation, name, strlen(name), line->source));
    }
    return SPRAT_OK;
}

static status module_open(reader *r, module *m, const member *graph_file) {
    TRY(note_text(r, m, NNEF_GRAPH_FILE, graph_file));
    TRY(parse_document(text_of(graph_file, NNEF_GRAPH_FILE), &r->arena, &m->document));
    TRY(index_fragments(m));
    return read_quantisation(r, m);
}

static void module_free(module *m) {
    map_free(&m->fragments);
    map_free(&m->quantisation);
    map_free(&m->safetensors);
    map_free(&m->ports);
    map_free(&m->symbols);
    map_free(&m->carried);
    map_free(&m->variables);
}

static port_slot *slot_of(const module *m, const char *name) {
    return map_get(&m->ports, name, strlen(name));
}

/* `arguments` is NULL for the model itself. */
static status open_ports(reader *r, module *m, const datum *arguments) {
    for (const parameter *p = m->document.graph->parameters; p; p = p->next) {
        if (slot_of(m, p->name)) {
            return fail(SPRAT_ERROR_MODEL, "the graph has two inputs named '%s'", p->name);
        }
        port_slot slot = {.argument = arguments ? arguments++ : NULL};
        void *kept = arena_copy(&r->arena, &slot, sizeof slot);
        TRY(kept ? map_put(&m->ports, p->name, strlen(p->name), kept) : fail_memory());
    }
    return SPRAT_OK;
}

static status collect_outputs(reader *r, const scope *s, datum *result) {
    const fragment *g = r->module->document.graph;
    for (const parameter *p = g->parameters; p; p = p->next) {
        if (!slot_of(r->module, p->name)->input) {
            return fail(SPRAT_ERROR_MODEL, "the input '%s' is never declared as external", p->name);
        }
    }
    datum *outputs = NULL;
    size_t count = 0;
    TRY(datum_items(r, (size_t)g->result_count, &outputs));
    for (const parameter *p = g->results; p; p = p->next) {
        const datum *d = map_get(&s->names, p->name, strlen(p->name));
        if (!d) {
            return fail(SPRAT_ERROR_MODEL, "the output '%s' is never assigned", p->name);
        }
        outputs[count++] = *d;
    }
    TRY(guard_by_assertions(r, outputs, count));
    return datum_list(outputs, count, result);
}

static status run_module(reader *r, const datum *arguments, datum *outputs) {
    scope s = {.file = NNEF_GRAPH_FILE, .is_graph = true, .names_nodes = true};
    status ran = open_ports(r, r->module, arguments);
    bool may_carry = r->module->depth == 0 && !r->is_pulsed;
    ran = ran == SPRAT_OK && may_carry ? find_carried(r, &s) : ran;
    ran = ran == SPRAT_OK ? run_statements(r, &s, r->module->document.graph->body) : ran;
    ran = ran == SPRAT_OK ? collect_outputs(r, &s, outputs) : ran;
    map_free(&s.names);
    return ran;
}

/* ---- Inner models ---- */

static status find_inner_model(reader *r, const char *name, module *inner, member **graph_file) {
    static const char *const suffixes[] = {".nnef.tar", ".nnef.tgz", ".nnef.tar.gz"};
    const module *outer = r->module;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        member *file = NULL;
        TRY(package_find(outer->package, outer->folder, name, suffixes[i], &file));
        if (file) {
            nnef_source source = {.bytes = file->data, .size = file->size};
            TRY(file->nested ? SPRAT_OK : package_open(&source, &r->allowance, &file->nested));
            inner->package = file->nested;
            inner->folder = file->nested->root;
            *graph_file = file->nested->graph;
            return SPRAT_OK;
        }
    }
    inner->package = outer->package;
    inner->folder = arena_format(&r->arena, "%s%s/", outer->folder, name);
    TRY(inner->folder ? package_find(inner->package, inner->folder, NNEF_GRAPH_FILE, "", graph_file)
                      : fail_memory());
    return *graph_file ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "its archive or folder is missing");
}

static status run_inner(reader *r, const char *name, module *inner, const datum *arguments,
                        size_t count, datum *result) {
    if (inner->depth > DEEPEST_MODEL) {
        return fail(SPRAT_ERROR_LIMIT, "models nest more than %d deep", DEEPEST_MODEL);
    }
    member *graph_file = NULL;
    TRY(find_inner_model(r, name, inner, &graph_file));
    TRY(module_open(r, inner, graph_file));
    if ((size_t)inner->document.graph->parameter_count != count) {
        return fail(SPRAT_ERROR_MODEL, "it has %d inputs, but is given %zu",
                    inner->document.graph->parameter_count, count);
    }
    r->module = inner;
    return run_module(r, arguments, result);
}

status run_inner_model(reader *r, const char *name, const datum *arguments, size_t count,
                       datum *result) {
    module *outer = r->module;
    module inner = {.depth = outer->depth + 1,
                    .name_digest = content_digest(outer->name_digest, name, strlen(name))};
    const char *node_name = r->node_name;
    status ran = run_inner(r, name, &inner, arguments, count, result);
    r->module = outer;
    r->node_name = node_name;
    module_free(&inner);
    return ran == SPRAT_OK ? ran : fail_within(ran, "the inner model '%.60s'", name);
}

/* ---- The model's own ports ---- */

/* The graph's head gives the order of its inputs. Those that a stream serves come after them. */
static status order_inputs(reader *r) {
    graph *g = r->graph;
    port *ordered = arena_new(&r->arena, port, g->inputs.count);
    size_t count = 0;
    for (const parameter *p = r->module->document.graph->parameters; ordered && p; p = p->next) {
        value *input = slot_of(r->module, p->name)->input;
        input->name = arena_string(&g->arena, saved_name(&r->names.tensors, p->name));
        TRY(input->name ? SPRAT_OK : fail_memory());
        ordered[count++] = (port){.name = input->name, .value = input};
    }
    if (!ordered) {
        return fail_memory();
    }
    for (size_t i = 0; i < g->inputs.count; i++) {
        if (g->inputs.items[i].name[0]) {
            ordered[count++] = g->inputs.items[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        g->inputs.items[i] = ordered[i];
    }
    return SPRAT_OK;
}

/* The names that the source's file gave an output's sizes. */
static bool read_declared(reader *r, const char *identifier, fact *declared) {
    const datum *shape = map_get(&r->names.shapes, identifier, strlen(identifier));
    if (!shape || shape->kind != DATUM_LIST || shape->count > MAX_RANK) {
        return false;
    }
    fact_set_rank(declared, (int64_t)shape->count);
    for (size_t axis = 0; axis < shape->count; axis++) {
        const datum *size = &shape->items[axis];
        if (size->kind == DATUM_INTEGER && size->integer >= 0) {
            declared->shape[axis] = dim_of(size->integer);
        } else if (size->kind == DATUM_STRING && size->string[0]) {
            declared->shape[axis] = dim_fresh(r->graph->dims, size->string);
        }
    }
    return true;
}

static status add_outputs(reader *r, const datum *output) {
    for (const parameter *p = r->module->document.graph->results; p; p = p->next, output++) {
        bool quantised = output->kind == DATUM_TENSOR && output->codes;
        value *v = quantised ? output->codes : datum_value(&r->top, output, SPRAT_NONE);
        TRY(r->top.b.status);
        fact declared = fact_unknown(v->fact.type);
        TRY(graph_add_output(r->graph, saved_name(&r->names.tensors, p->name), v,
                             read_declared(r, p->name, &declared) ? &declared : NULL));
    }
    return SPRAT_OK;
}

static status read_model(reader *r, const nnef_source *source) {
    module *m = r->module;
    member *names = NULL;
    TRY(package_open(source, &r->allowance, &m->package));
    m->folder = m->package->root;
    TRY(package_find(m->package, m->folder, NNEF_NAMES_FILE, "", &names));
    TRY(names ? check_saved_version(names, &r->arena) : SPRAT_OK);
    TRY(module_open(r, m, m->package->graph));
    TRY(names ? read_saved_names(r, names) : read_tract_properties(r));
    r->is_pulsed = graph_property(r->graph, PULSE_DELAYS) != NULL;

    datum outputs;
    TRY(run_module(r, NULL, &outputs));
    TRY(add_outputs(r, outputs.items));
    TRY(add_pulse_outputs(r));
    r->graph->fingerprint = choose_fingerprint(&r->digests);
    return order_inputs(r);
}

status nnef_read(const nnef_source *source, graph **result) {
    module m = {0};
    reader r = {.allowance = allowance_for(source->file ? source->file->size : source->size),
                .module = &m};
    *result = NULL;
    TRY(graph_create(NULL, &r.graph));
    r.top.b.graph = r.graph;
    r.level = &r.top;
    status read = read_model(&r, source);
    package_close(m.package);
    module_free(&m);
    free_saved_names(&r.names);
    map_free(&r.builtins);
    map_free(&r.digests.terms);
    mem_free(r.next_states.items);
    mem_free(r.signal_ends.items);
    arena_free(&r.arena);
    if (read == SPRAT_OK) {
        *result = r.graph;
    } else {
        graph_free(r.graph);
    }
    return read;
}
