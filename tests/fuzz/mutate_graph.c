/* Changes to an ONNX model that leave it well formed, and often valid. */
#include <stdio.h>

#include "formats/onnx/reader.h"
#include "parts.h"
#include "targets.h"

typedef struct editor {
    part *model, *graph, *donor;
    uint64_t *seed;
} editor;

typedef bool filter(const part *p, const void *like);

static part *pick(const editor *e, part *root, filter *matches, const void *like) {
    part *chosen = NULL;
    size_t count = 0;
    for (part *p = root; p; p = part_after(p, root)) {
        chosen = matches(p, like) && draw(e->seed, ++count) == 0 ? p : chosen;
    }
    return chosen;
}

static bool is_kind(const part *p, const void *path) {
    return part_is(p, path);
}

static bool is_message(const part *p, const void *like) {
    return p->schema && (!like || p->schema == ((const part *)like)->schema);
}

static bool is_same_field(const part *p, const void *like) {
    const part *other = like;
    return p->parent && p->parent->schema == other->parent->schema && p->number == other->number;
}

static bool is_field(const part *p, const int *path, int number) {
    return p->number == number && part_is(p->parent, path);
}

static bool is_size(const part *p, const void *unused) {
    (void)unused;
    return is_field(p, A_TENSOR, TENSOR_DIMS) || is_field(p, A_DIM, DIM_VALUE);
}

static bool is_type(const part *p, const void *unused) {
    (void)unused;
    return is_field(p, A_TENSOR, TENSOR_TYPE) || is_field(p, A_TENSOR_TYPE, TENSOR_TYPE_ELEMENT);
}

static bool defines_name(const part *p, const void *unused) {
    (void)unused;
    return is_field(p, A_NODE, NODE_OUTPUT) || is_field(p, A_TENSOR, TENSOR_NAME) ||
           (is_field(p, A_PORT, VALUE_NAME) && p->parent->number == GRAPH_INPUT);
}

static bool uses_name(const part *p, const void *unused) {
    (void)unused;
    return is_field(p, A_NODE, NODE_INPUT) ||
           (is_field(p, A_PORT, VALUE_NAME) && p->parent->number == GRAPH_OUTPUT);
}

/* Every kind of field is as likely as any other, however long its list. */
static part *pick_field(const editor *e, const part *message) {
    part *chosen = NULL;
    size_t kinds = 0, count = 0;
    for (part *p = message ? message->first : NULL; p; p = p->next) {
        bool last_of_kind = !p->next || p->next->number != p->number;
        chosen = last_of_kind && draw(e->seed, ++kinds) == 0 ? p : chosen;
    }
    for (part *p = chosen ? message->first : NULL; p; p = p->next) {
        chosen = p->number == chosen->number && draw(e->seed, ++count) == 0 ? p : chosen;
    }
    return chosen;
}

static part *pick_any(const editor *e) {
    return pick_field(e, pick(e, e->model, is_message, NULL));
}

static span any_name(const editor *e) {
    const part *p = pick(e, e->graph, defines_name, NULL);
    return p ? p->bytes : (span){0};
}

static span prefixed(uint32_t prefix, span name) {
    char *bytes = parts_allocate(name.size + 8);
    size_t size = (size_t)sprintf(bytes, "%c%c", 'A' + prefix % 26, 'a' + prefix / 26 % 26);
    memcpy(bytes + size, name.size ? name.data : (const uint8_t *)"", name.size);
    return (span){(const uint8_t *)bytes, size + name.size};
}

static span fresh_name(const editor *e) {
    return prefixed(draw(e->seed, UINT32_MAX), (span){0});
}

/* ---- Any field ---- */

static uint64_t awkward_bits(const editor *e, wire_type type) {
    uint32_t choice = draw(e->seed, 1 << 16);
    uint64_t bits = (uint64_t)awkward_integer(choice);
    float single = awkward_real(choice);
    if (type == WIRE_FIXED32) {
        memcpy(&bits, &single, sizeof single);
    } else if (type == WIRE_FIXED64) {
        memcpy(&bits, &(double){single}, sizeof bits);
    }
    return bits;
}

static void change_element(const editor *e, part *raw) {
    const part *type = part_field(raw->parent, TENSOR_TYPE);
    uint64_t kind = type ? type->bits : SPRAT_NONE;
    size_t unit = kind <= SPRAT_I2 && kind != SPRAT_STRING ? sprat_dtype_size(kind) : 0;
    if (unit == 0 || raw->bytes.size < unit) {
        return;
    }
    uint64_t bits = awkward_bits(e, kind == SPRAT_F32   ? WIRE_FIXED32
                                    : kind == SPRAT_F64 ? WIRE_FIXED64
                                                        : WIRE_VARINT);
    uint8_t *bytes = memcpy(parts_allocate(raw->bytes.size), raw->bytes.data, raw->bytes.size);
    memcpy(bytes + unit * draw(e->seed, raw->bytes.size / unit), &bits, unit);
    raw->bytes.data = bytes;
}

static bool has_numbers(const part *p, const void *unused) {
    (void)unused;
    return part_is(p, A_TENSOR) || part_is(p, PATH(MODEL_GRAPH, GRAPH_NODE, NODE_ATTRIBUTE));
}

static bool is_number(const part *p, const void *unused) {
    (void)unused;
    bool labels = is_type(p, NULL) || is_size(p, NULL) || p->number == ATTRIBUTE_KIND;
    return !labels && (p->type != WIRE_BYTES || is_field(p, A_TENSOR, TENSOR_RAW));
}

static void change_number(const editor *e, part *p) {
    if (p && is_field(p, A_TENSOR, TENSOR_RAW)) {
        change_element(e, p);
    } else if (p) {
        bool nearby = p->type == WIRE_VARINT && draw(e->seed, 3) == 0;
        p->bits = nearby ? p->bits + draw(e->seed, 7) - 3 : awkward_bits(e, p->type);
    }
}

static void change_any_number(const editor *e) {
    change_number(e, pick_any(e));
}

static void change_attribute_or_constant(const editor *e) {
    change_number(e, pick(e, pick(e, e->model, has_numbers, NULL), is_number, NULL));
}

static void remove_field(const editor *e) {
    part *p = pick_any(e);
    if (p) {
        part_remove(p);
    }
}

static void repeat_field(const editor *e) {
    part *p = pick_any(e);
    if (p) {
        part_add_copy(p->parent, p->number, p);
    }
}

static void invent_field(const editor *e) {
    part *message = pick(e, e->model, is_message, NULL);
    size_t count = 1;
    while (message->schema->rules[count].number) {
        count++;
    }
    part *p = part_add(message, message->schema->rules[draw(e->seed, count)].number);
    p->bits = awkward_bits(e, p->type);
    p->bytes = any_name(e);
}

static void borrow_field(const editor *e) {
    part *message = pick(e, e->model, is_message, NULL);
    const part *p = pick_field(e, pick(e, e->donor, is_message, message));
    if (p) {
        part_add_copy(message, p->number, p);
    }
}

static void replace_field(const editor *e) {
    part *old = pick_any(e);
    const part *p = old ? pick(e, e->donor, is_same_field, old) : NULL;
    if (p) {
        part *copy = part_add_copy(old->parent, p->number, p);
        part_remove(copy);
        copy->next = old->next;
        *old = *copy;
    }
}

/* ---- Shapes and types ---- */

static void forget_elements(part *message) {
    for (part *p = part_is(message, A_TENSOR) ? message->first : NULL; p; p = p->next) {
        if (holds_elements(p)) {
            part_remove_all(message, p->number);
        }
    }
}

/* Mostly wherever the old value stands, so that what agreed still does. */
static void change_alike(const editor *e, filter *matches, uint64_t bits) {
    const part *chosen = pick(e, e->model, matches, NULL);
    bool everywhere = draw(e->seed, 4) != 0;
    uint64_t old = chosen ? chosen->bits : 0;
    for (part *p = e->model; chosen && p; p = part_after(p, e->model)) {
        if (p == chosen || (everywhere && p->bits == old && matches(p, NULL))) {
            p->bits = bits;
            forget_elements(p->parent);
        }
    }
}

static void change_sizes(const editor *e) {
    static const uint64_t sizes[] = {0,  1,  1,  2,  3,  4,  7,  8,  15,
                                     16, 17, 31, 32, 33, 64, 65, 96, 130};
    uint64_t size = sizes[draw(e->seed, COUNT_OF(sizes))];
    change_alike(e, is_size, draw(e->seed, 8) ? size : awkward_bits(e, WIRE_VARINT));
}

static uint64_t huge_size(const editor *e) {
    static const int bits[] = {10, 12, 14, 16, 18, 20, 22, 24, 31, 32, 36};
    return (UINT64_C(1) << bits[draw(e->seed, COUNT_OF(bits))]) - draw(e->seed, 2);
}

/* Such a tensor takes no memory, but a careless loop over it takes time. */
static void make_empty_and_huge(const editor *e) {
    change_alike(e, is_size, 0);
    change_alike(e, is_size, huge_size(e));
}

static void change_types(const editor *e) {
    change_alike(e, is_type, 1 + draw(e->seed, draw(e->seed, 2) ? SPRAT_F64 : SPRAT_I2));
}

static void free_a_size(const editor *e) {
    static const char *const names[] = {"T", "T", "N", ""};
    part *d = pick(e, e->model, is_kind, A_DIM);
    if (d) {
        d->first = NULL;
        part_add_text(d, DIM_NAME, span_of(names[draw(e->seed, COUNT_OF(names))]));
    }
}

static part *add_port(part *g, int number, span name) {
    part *p = part_add(g, number);
    part_add_text(p, VALUE_NAME, name);
    return p;
}

/* Gives its shape, which has no axis yet. */
static part *add_input(part *g, span name, uint64_t element) {
    part *type = part_add(part_add(add_port(g, GRAPH_INPUT, name), VALUE_TYPE), TYPE_TENSOR);
    part_add_number(type, TENSOR_TYPE_ELEMENT, element);
    return part_add(type, TENSOR_TYPE_SHAPE);
}

static void constant_to_input(const editor *e) {
    part *t = pick(e, e->graph, is_kind, A_TENSOR);
    const part *name = part_field(t, TENSOR_NAME), *type = part_field(t, TENSOR_TYPE);
    if (!name || !type) {
        return;
    }
    part *shape = add_input(e->graph, name->bytes, type->bits);
    for (const part *p = t->first; p; p = p->next) {
        if (p->number == TENSOR_DIMS) {
            part_add_number(part_add(shape, SHAPE_DIM), DIM_VALUE, p->bits);
        }
    }
    part_remove(t);
}

static void input_to_constant(const editor *e) {
    part *input = pick(e, e->graph, is_kind, A_PORT);
    const part *name = part_field(input, VALUE_NAME);
    if (!name || input->number != GRAPH_INPUT) {
        return;
    }
    part *t = part_add(input->parent, GRAPH_INITIALIZER);
    part_add_text(t, TENSOR_NAME, name->bytes);
    for (const part *p = input; p; p = part_after(p, input)) {
        if (is_type(p, NULL)) {
            part_add_number(t, TENSOR_TYPE, p->bits);
        } else if (part_is(p->parent, A_DIM)) {
            part_add_number(t, TENSOR_DIMS, p->number == DIM_VALUE ? p->bits : 3);
        }
    }
    part_remove(input);
}

/* Has an input or a constant stored with 1 for each size `old`, and expanded from there. */
static void expand(const editor *e, part *source, part *name, uint64_t old, uint64_t size) {
    part *shape = part_add(e->graph, GRAPH_INITIALIZER);
    uint64_t rank = 0;
    bool changed = false;
    for (part *p = source; p; p = part_after(p, source)) {
        if (is_size(p, NULL) || is_field(p, A_DIM, DIM_NAME)) {
            bool chosen = is_size(p, NULL) && p->bits == old;
            part_add_number(shape, TENSOR_INT64S, chosen ? size : 1);
            p->bits = chosen ? 1 : p->bits;
            changed |= chosen;
            rank++;
        }
    }
    if (!changed) {
        part_remove(shape);
        return;
    }
    forget_elements(source);
    part *n = part_add(e->graph, GRAPH_NODE);
    part_add_text(n, NODE_OP_TYPE, span_of("Expand"));
    part_add_text(n, NODE_OUTPUT, name->bytes);
    name->bytes = part_add_text(n, NODE_INPUT, prefixed(size % 26, name->bytes))->bytes;
    part_add_text(shape, TENSOR_NAME,
                  part_add_text(n, NODE_INPUT, prefixed(0, name->bytes))->bytes);
    part_add_number(shape, TENSOR_TYPE, SPRAT_I64);
    part_add_number(shape, TENSOR_DIMS, rank);
}

/* Views can be huge at no cost in memory. */
static void broadcast_a_size(const editor *e) {
    const part *chosen = pick(e, e->graph, is_size, NULL);
    uint64_t old = chosen ? chosen->bits : 0, size = huge_size(e);
    part *end = part_add(e->graph, GRAPH_DOC);
    for (part *p = e->graph->first; p != end; p = p->next) {
        part *name = p->number == GRAPH_INPUT         ? part_field(p, VALUE_NAME)
                     : p->number == GRAPH_INITIALIZER ? part_field(p, TENSOR_NAME)
                                                      : NULL;
        if (name) {
            expand(e, p, name, old, size);
        }
    }
    part_remove(end);
}

/* ---- Nodes ---- */

static void rewire(const editor *e) {
    part *reading = pick(e, e->graph, uses_name, NULL);
    if (reading) {
        reading->bytes = draw(e->seed, 16) ? any_name(e) : (span){0};
    }
}

static void expose(const editor *e) {
    add_port(e->graph, GRAPH_OUTPUT, any_name(e));
}

static void import_domain(const editor *e, const char *domain) {
    for (const part *p = e->model->first; p; p = p->next) {
        const part *name = part_field(p, OPSET_DOMAIN);
        if (p->number == MODEL_OPSET && span_is(name ? name->bytes : (span){0}, domain)) {
            return;
        }
    }
    part *opset = part_add(e->model, MODEL_OPSET);
    part_add_text(opset, OPSET_DOMAIN, span_of(domain));
    part_add_number(opset, OPSET_VERSION, 1 + draw(e->seed, 5));
}

static void change_opset(const editor *e) {
    part *version = part_field(pick(e, e->model, is_kind, PATH(MODEL_OPSET)), OPSET_VERSION);
    if (version) {
        version->bits = 1 + draw(e->seed, 26);
    }
}

static const onnx_op *name_any_operator(const editor *e, part *n) {
    const onnx_op *chosen = onnx_op_tables[0]->ops;
    const char *domain = "";
    size_t count = 0;
    for (const onnx_op_table *const *table = onnx_op_tables; *table; table++) {
        for (const onnx_op *row = (*table)->ops; row->name; row++) {
            if (draw(e->seed, ++count) == 0) {
                chosen = row;
                domain = (*table)->domain;
            }
        }
    }
    part_remove_all(n, NODE_OP_TYPE);
    part_remove_all(n, NODE_DOMAIN);
    part_add_text(n, NODE_OP_TYPE, span_of(chosen->name));
    part_add_text(n, NODE_DOMAIN, span_of(domain));
    import_domain(e, domain);
    return chosen;
}

static void change_operator(const editor *e) {
    part *n = pick(e, e->model, is_kind, A_NODE);
    if (n) {
        name_any_operator(e, n);
    }
    if (n && draw(e->seed, 2)) {
        part_remove_all(n, NODE_ATTRIBUTE);
    }
}

/* Puts a node between a value and one of its uses. */
static void insert_node(const editor *e) {
    part *reading = pick(e, e->graph, uses_name, NULL);
    if (!reading) {
        return;
    }
    const part *borrowed = draw(e->seed, 2) ? pick(e, e->donor, is_kind, A_NODE) : NULL;
    part *g = part_is(reading->parent->parent, A_GRAPH) ? reading->parent->parent : e->graph;
    part *n = borrowed ? part_add_copy(g, GRAPH_NODE, borrowed) : part_add(g, GRAPH_NODE);
    int inputs = borrowed ? 0 : name_any_operator(e, n)->inputs.least;
    for (const part *p = n->first; p; p = p->next) {
        inputs += p->number == NODE_INPUT;
    }
    part_remove_all(n, NODE_INPUT);
    part_remove_all(n, NODE_OUTPUT);
    for (int i = 0; i < inputs; i++) {
        part_add_text(n, NODE_INPUT, i == 0 || draw(e->seed, 2) ? reading->bytes : any_name(e));
    }
    reading->bytes = part_add_text(n, NODE_OUTPUT, fresh_name(e))->bytes;
}

static void copy_fields(part *to, int to_number, const part *from, int from_number) {
    for (const part *p = from->first; p; p = p->next) {
        if (p->number == from_number) {
            part_add_copy(to, to_number, p);
        }
    }
}

/* Adds the donor's whole graph, whose first input becomes one of our values. */
static void splice(const editor *e) {
    part *g = part_field(e->donor, MODEL_GRAPH);
    part *input = part_field(g, GRAPH_INPUT);
    const part *input_name = part_field(input, VALUE_NAME);
    if (!input_name) {
        return;
    }
    part_remove(input);
    span joint = any_name(e);
    uint32_t prefix = draw(e->seed, UINT32_MAX);
    for (part *p = g; p; p = part_after(p, g)) {
        if ((defines_name(p, NULL) || uses_name(p, NULL)) && p->bytes.size > 0) {
            p->bytes = span_equal(p->bytes, input_name->bytes) ? joint : prefixed(prefix, p->bytes);
        }
    }
    for (const part *p = g->first; p; p = p->next) {
        part_add_copy(e->graph, p->number, p);
    }
    copy_fields(e->model, MODEL_FUNCTION, e->donor, MODEL_FUNCTION);
    import_domain(e, "ai.onnx.ml");
    import_domain(e, "com.microsoft");
}

/* ---- Subgraphs and functions ---- */

/* Moves a node, or all of a graph's, into `inner`, and leaves one of `op_type` in their place. */
static part *wrap(const editor *e, part *n, part *inner, const char *op_type) {
    part *g = n->parent;
    bool whole = draw(e->seed, 2);
    part *call = part_add(g, GRAPH_NODE);
    part_remove(call);
    for (const part *p = g->first; p; p = p->next) {
        if (whole ? p->number == GRAPH_NODE : p == n) {
            part_add_copy(inner, GRAPH_NODE, p);
        }
        const part *name = part_field(p, VALUE_NAME);
        if (whole && p->number == GRAPH_OUTPUT && name) {
            part_add_text(call, NODE_OUTPUT, name->bytes);
        }
    }
    if (whole) {
        part_remove_all(g, GRAPH_NODE);
    } else {
        copy_fields(call, NODE_OUTPUT, n, NODE_OUTPUT);
        part_remove(n);
    }
    for (const part *p = call->first; p; p = p->next) {
        add_port(inner, GRAPH_OUTPUT, p->bytes);
    }
    part_add_text(call, NODE_OP_TYPE, span_of(op_type));
    return part_add_copy(g, GRAPH_NODE, call);
}

static part *loose_graph(const editor *e) {
    part *g = part_add(e->model, MODEL_GRAPH);
    part_remove(g);
    return g;
}

static void add_subgraph(part *n, const char *name, const part *g) {
    enum { KIND_GRAPH = 5 };
    part *a = part_add(n, NODE_ATTRIBUTE);
    part_add_text(a, ATTRIBUTE_NAME, span_of(name));
    part_add_number(a, ATTRIBUTE_KIND, KIND_GRAPH);
    part_add_copy(a, ATTRIBUTE_GRAPH, g);
}

static void feed(const editor *e, part *n, sprat_dtype type) {
    add_input(e->graph, part_add_text(n, NODE_INPUT, fresh_name(e))->bytes, type);
}

static void wrap_in_control_flow(const editor *e) {
    part *n = pick(e, e->graph, is_kind, A_NODE), *inner = loose_graph(e);
    if (n && draw(e->seed, 2)) {
        part *call = wrap(e, n, inner, "If");
        feed(e, call, SPRAT_BOOL);
        add_subgraph(call, "then_branch", inner);
        add_subgraph(call, "else_branch", inner);
    } else if (n) {
        span going = fresh_name(e);
        add_input(inner, fresh_name(e), SPRAT_I64);
        add_input(inner, going, SPRAT_BOOL);
        add_port(inner, GRAPH_OUTPUT, going);
        part *call = wrap(e, n, inner, "Loop");
        feed(e, call, SPRAT_I64);
        part_add_text(call, NODE_INPUT, (span){0});
        add_subgraph(call, "body", inner);
    }
}

static void wrap_in_function(const editor *e) {
    part *n = pick(e, e->model, is_kind, A_NODE);
    if (!n) {
        return;
    }
    span name = fresh_name(e);
    part *f = part_add(e->model, MODEL_FUNCTION);
    part_add_text(f, FUNCTION_NAME, name);
    part_add_text(f, FUNCTION_DOMAIN, span_of("local"));
    copy_fields(f, FUNCTION_INPUT, n, NODE_INPUT);
    copy_fields(f, FUNCTION_OUTPUT, n, NODE_OUTPUT);
    import_domain(e, "local");
    copy_fields(f, FUNCTION_OPSET, e->model, MODEL_OPSET);
    part *inner = part_add_copy(f, FUNCTION_NODE, n);
    for (part *p = inner->first; p; p = p->next) {
        const part *attribute_name = part_field(p, ATTRIBUTE_NAME);
        if (p->number == NODE_ATTRIBUTE && attribute_name) {
            part_add_text(f, FUNCTION_ATTRIBUTE, attribute_name->bytes);
            part_add_text(p, ATTRIBUTE_REFERENCE, attribute_name->bytes);
        }
    }
    part_remove_all(n, NODE_OP_TYPE);
    part_remove_all(n, NODE_DOMAIN);
    part_add_text(n, NODE_OP_TYPE, name);
    part_add_text(n, NODE_DOMAIN, span_of("local"));
}

typedef struct edit {
    void (*apply)(const editor *e);
    size_t weight;
} edit;

static const edit edits[] = {
    {change_attribute_or_constant, 10},
    {change_any_number, 4},
    {remove_field, 4},
    {repeat_field, 2},
    {invent_field, 1},
    {borrow_field, 3},
    {replace_field, 3},
    {change_sizes, 8},
    {make_empty_and_huge, 2},
    {broadcast_a_size, 3},
    {change_types, 3},
    {free_a_size, 3},
    {constant_to_input, 2},
    {input_to_constant, 2},
    {rewire, 3},
    {expose, 1},
    {change_opset, 1},
    {change_operator, 2},
    {insert_node, 4},
    {splice, 4},
    {wrap_in_control_flow, 1},
    {wrap_in_function, 1},
};

void mutate_graph(mutation *m) {
    parts_reset();
    editor e = {.model = parts_read(m->data, m->size),
                .graph = NULL,
                .donor = parts_read(m->donor, m->donor_size),
                .seed = &m->seed};
    e.graph = part_field(e.model, MODEL_GRAPH);
    if (!part_is(e.graph, A_GRAPH) || !e.donor) {
        m->change_bytes(m);
        return;
    }
    const edit *chosen = edits;
    size_t total = 0;
    for (const edit *each = edits; each < edits + COUNT_OF(edits); each++) {
        total += each->weight;
        chosen = draw(&m->seed, total) < each->weight ? each : chosen;
    }
    chosen->apply(&e);
    size_t size = parts_size(e.model);
    if (size <= m->capacity) {
        uint8_t *bytes = parts_allocate(size);
        parts_write(e.model, bytes);
        memcpy(m->data, bytes, size);
        m->size = size;
    }
}
