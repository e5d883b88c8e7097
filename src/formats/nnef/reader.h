/* Reading a graph means running its text: expressions give data, and operations emit nodes. */
#pragma once

#include "formats/nnef/package.h"
#include "formats/nnef/syntax.h"
#include "graph/builder.h"

/* One core graph under construction: the model's own, or a body. */
typedef struct level {
    builder b;
    struct level *outer;
    bool hoists;            /* what does not depend on its inputs is computed outside */
    LIST(value *) captures; /* values of the outer level, each with an input here */
    map borrowed;           /* from the address of such a value to what stands for it here */
} level;

typedef enum datum_kind {
    DATUM_INTEGER,
    DATUM_SCALAR,
    DATUM_LOGICAL,
    DATUM_STRING,
    DATUM_SIZE, /* a formula of symbols, in the shape of an input */
    DATUM_LIST, /* an array or a tuple */
    DATUM_TENSOR,
} datum_kind;

/* The value of an expression. */
typedef struct datum {
    datum_kind kind;
    int nesting;
    size_t weight; /* the items in it, at any depth */
    level *level;  /* the innermost that a tensor in it belongs to, or NULL */
    union {
        int64_t integer; /* a logical too */
        double scalar;
        const char *string;
        dim size;
        struct {
            const struct datum *items;
            size_t count;
        };
        struct {
            value *value;
            value *codes; /* if it is quantised: the integers that `value` is decoded from */
        };
    };
} datum;

typedef struct scope {
    map names; /* to data */
    const struct scope *outer;
    const char *file; /* NULL in a built-in operation */
    const char *type; /* what `?` stands for */
    bool is_graph;    /* its names are those of graph.quant, and of the model's tensors */
    bool names_nodes;
} scope;

/* One graph with the files around it: the model, or a model inside it. */
typedef struct module {
    package *package;
    const char *folder;
    document document;
    bool is_tract;    /* it is in tract's dialect, where a few operations differ */
    map fragments;    /* by name */
    map quantisation; /* from a tensor's name to the call in graph.quant */
    map safetensors;
    bool has_read_safetensors;
    map ports;            /* from the name of each input to a port_slot */
    map symbols;          /* from a symbol's name to where its size is found */
    map carried;          /* updated variables and KV caches, by name */
    map variables;        /* the former, by the address of their value */
    int depth;            /* 0 for the model itself */
    uint64_t name_digest; /* of the labels that lead to it; 0 for the model itself */
} module;

typedef struct port_slot {
    const datum *argument; /* for an inner model */
    value *input;          /* once it is declared */
} port_slot;

/* From graph.sprat: maps from identifiers to data. */
typedef struct saved_names {
    bool present;
    map tensors, nodes, symbols, shapes;
} saved_names;

/* Where the valid frames of a pulsed tensor end: after so many `frames`, or as those of `like`. */
typedef struct noted_end {
    value *value, *frames, *like;
} noted_end;

typedef struct file_digests {
    fingerprint own; /* of the files that have been read */
    map terms;       /* of own.whole, so that each file counts once */
    /* From graph.sprat, or 0: the model that was saved, and own.whole as it was then. */
    fingerprint saved;
    uint64_t saved_files;
} file_digests;

typedef struct reader {
    arena arena;
    allowance allowance;
    graph *graph;
    level top, *level;
    module *module;
    saved_names names;
    map builtins; /* those that have been parsed */
    file_digests digests;

    int depth;
    bool located;   /* the failure has its place in the message */
    bool declaring; /* unknown names are symbols */
    const char *target, *node_name;

    bool is_pulsed;
    value *position, *length; /* the inputs that a stream serves, once they are needed */
    LIST(port) next_states;
    LIST(noted_end) signal_ends;
} reader;

static inline source_text text_of(const member *m, const char *name) {
    return (source_text){.file = name, .data = (const char *)m->data, .size = m->size};
}

/* ---- datum.c ---- */

datum datum_integer(int64_t integer);
datum datum_scalar(double scalar);
datum datum_logical(bool logical);
datum datum_string(const char *string);
datum datum_tensor(level *home, value *v);

/* Room for the items of a list, and the list once they are set. */
status datum_items(reader *r, size_t count, datum **items);
status datum_list(const datum *items, size_t count, datum *result);

/* "an array", for messages. */
const char *datum_description(const datum *d);

/* A known number, of a literal or of a constant with one element. */
bool datum_number(const datum *d, double *number);
bool datum_whole(const datum *d, int64_t *whole);

/* The type that a literal has on its own. */
dtype datum_type(const datum *d);

/* As a tensor at that level. Numbers get the type `literal_type`, unless that is SPRAT_NONE. */
value *datum_value(level *at, const datum *d, dtype literal_type);

/* ---- level.c ---- */

/* Opens a body within `outer`. Its own inputs come before any capture. */
status level_open(level *body, level *outer, bool hoists);
value *level_input(level *body, const fact *like);
value *level_capture(level *body, value *outer);

/* The value of `home` as `at` sees it. */
value *level_borrow(level *at, const level *home, value *v);

/* Gives the finished graph, or NULL after failing the outer level. The captures stay. */
graph *level_close(level *body, value *const *outputs, int count);
void level_free(level *body);

/* ---- evaluate.c ---- */

status evaluate_expression(reader *r, const scope *s, const expression *e, datum *result);
status run_statements(reader *r, scope *s, const statement *first);
status scope_assign(reader *r, scope *s, const char *name, datum d);

/* Puts the place in front of the message, unless an inner place is there. */
status fail_at_place(reader *r, const scope *s, position at, status code);

/* ---- operators.c ---- */

/* Applies the operator that stands for an operation, such as "add", to one or two data. */
status apply_operator(reader *r, const char *operation, const datum *operands, int count,
                      datum *result);

/* ---- invoke.c ---- */

/* `leading`, unless NULL, goes before the call's own arguments. */
status invoke(reader *r, const scope *s, const expression *call, const datum *leading,
              datum *result);
status invoke_builtin(reader *r, const char *name, const datum *arguments, int count,
                      datum *result);

/* Runs a fragment of the file, on one argument for each parameter, and stores each result. */
status run_fragment(reader *r, const fragment *f, scope *s, const datum *arguments, datum *results);

/* ---- symbols.c ---- */

/* Fails if `name` is no symbol. */
status symbol_evaluate(reader *r, const char *name, datum *result);

/* The size that a declared shape gives an input. */
dim symbol_for_input(reader *r, dim declared);

/* Notes that an axis of a tensor has the declared size. */
status symbol_bind(reader *r, dim declared, datum holder, int axis);

/* ---- assertions.c ---- */

/* Makes the outputs of a graph fail at sizes that its `tract_assert` lines rule out. */
status guard_by_assertions(reader *r, datum *outputs, size_t count);

/* ---- quantisation.c ---- */

/* Whether graph.quant lists the name, which may be NULL. */
bool is_quantised(const reader *r, const char *name);

/* The type of the codes that graph.quant gives a port, or SPRAT_NONE. */
status quantised_type(reader *r, const char *name, dtype *type);

/* Quantises what is assigned to `name` if graph.quant says so. Integers are taken to be codes. */
status apply_quantisation(reader *r, const char *name, datum *d);

/* Quantises to a type that tract writes as "QU8(Z:128 S:0.5)". */
bool is_quantised_type(const char *type);
status quantised_type_codes(reader *r, const char *type, dtype *codes);
status quantise_as(reader *r, const char *type, datum *d);

/* ---- names.c ---- */

/* Both refuse what a newer release saved. */
status check_extension_version(const char *version);
status check_saved_version(const member *file, arena *memory);

status read_saved_names(reader *r, const member *file);
status read_tract_properties(reader *r);
void free_saved_names(saved_names *names);

/* The name that `identifier` stands for in a table of saved_names: itself, unless it is listed. */
const char *saved_name(const map *table, const char *identifier);

/* ---- fingerprint.c ---- */

status digest_text_file(reader *r, const module *m, const char *name, const member *file);
status digest_variable(reader *r, const char *variable_label, const member *file);

/* Keeps an entry of graph.sprat, if it is a digest. */
void read_saved_digest(file_digests *d, const char *key, const char *digits);

/* That of the model that was saved, unless its files have been changed since. */
fingerprint choose_fingerprint(const file_digests *d);

/* ---- model.c ---- */

/* Runs the model that lies under `label` on the arguments, and gives a list of its outputs. */
status run_inner_model(reader *r, const char *label, const datum *arguments, size_t count,
                       datum *result);

/* ---- ops/carried.c ---- */

/* Looks ahead, since the graph reads a variable, or a cache's length, before it updates them. */
status find_carried(reader *r, const scope *s);

/* ---- ops/pulse.c ---- */

/* The input of a pulsed graph that gives the signal's length. */
datum pulse_length(reader *r);

/* Adds what a stream needs after the model's own outputs. */
status add_pulse_outputs(reader *r);

/* ---- signal_ends.c ---- */

status add_length_outputs(reader *r);
