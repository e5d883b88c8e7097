#include "runtime/program.h"

#include "graph/evaluate.h"

/* Marks that concern one segment hold its number, so they never need clearing. */
typedef struct value_notes {
    int segment;  /* that computes it; NO_INDEX for inputs and constants */
    int boundary; /* or NO_INDEX */
    int last_reader;
    bool from_shapes; /* it follows from shapes and constants alone */
    bool read;
    int knowable_in, needed_in, listed_in;
} value_notes;

typedef struct segmenter {
    program *program;
    value_notes *notes;
} segmenter;

static value_notes *notes_of(const segmenter *c, const value *v) {
    return &c->notes[v->id];
}

static bool is_value_input(const node *n, int input) {
    return input < 32 && n->inputs[input] && (n->op->value_inputs >> input & 1);
}

/* Sizes and counts, as opposed to data: worth a plan for each of their values. */
static bool looks_like_sizes(const fact *f) {
    bool whole = dtype_is_integer(f->type) || f->type == SPRAT_BOOL;
    return whole && f->rank <= 1 && fact_is_fixed(f) && fact_count(f).value <= MAX_RANK;
}

/* Whether planning segment `current` can know the elements of `v`. */
static bool is_knowable(const segmenter *c, const value *v, int current) {
    const value_notes *notes = notes_of(c, v);
    return v->constant || notes->from_shapes || notes->knowable_in == current ||
           (notes->segment != current && looks_like_sizes(&v->fact));
}

static bool waits_for_data(const segmenter *c, const node *n, int current) {
    for (int i = 0; i < n->input_count; i++) {
        if (is_value_input(n, i) && notes_of(c, n->inputs[i])->segment == current &&
            !is_knowable(c, n->inputs[i], current)) {
            return true;
        }
    }
    return false;
}

bool node_can_be_planned(const backend *device, const node *n) {
    bool can = node_is_foldable(device, n);
    for (int i = 0; i < n->output_count; i++) {
        can = can && !dtype_is_indirect(n->outputs[i]->fact.type);
    }
    return can;
}

static void note_node(const segmenter *c, const node *n, int current) {
    bool from_shapes = node_can_be_planned(c->program->graph->target.backend, n),
         knowable = from_shapes;
    for (int i = 0; i < n->input_count && !(n->op->flags & OP_SHAPE_ONLY); i++) {
        const value *v = n->inputs[i];
        if (is_value_input(n, i)) {
            notes_of(c, v)->knowable_in = current;
        }
        from_shapes = from_shapes && (!v || v->constant || notes_of(c, v)->from_shapes);
        knowable = knowable && (!v || is_knowable(c, v, current));
    }
    for (int i = 0; i < n->output_count; i++) {
        value_notes *notes = notes_of(c, n->outputs[i]);
        notes->segment = current;
        notes->from_shapes = from_shapes;
        notes->knowable_in = knowable ? current : NO_INDEX;
    }
}

static status cut_segments(const segmenter *c) {
    program *p = c->program;
    size_t node_count = 0;
    for (const node *n = p->graph->first; n; n = n->next) {
        node_count++;
    }
    segment_node *next = arena_new(&p->arena, segment_node, node_count);
    if (!next) {
        return fail_memory();
    }
    for (const node *n = p->graph->first; n; n = n->next) {
        int current = (int)p->segments.count - 1;
        bool dynamic = (n->op->flags & OP_DYNAMIC) != 0;
        if (current < 0 || dynamic || p->segments.items[current].dynamic ||
            waits_for_data(c, n, current)) {
            TRY(list_push(&p->segments, (segment){.nodes = next, .dynamic = dynamic}));
            current++;
        }
        *next++ = (segment_node){n, ROLE_RUN};
        segment *s = &p->segments.items[current];
        s->node_count++;
        note_node(c, n, current);
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            TRY(program_create(n->bodies[i], &s->bodies[i]));
        }
    }
    return SPRAT_OK;
}

static status add_boundary(const segmenter *c, const value *v) {
    program *p = c->program;
    value_notes *notes = notes_of(c, v);
    if (notes->boundary != NO_INDEX) {
        return SPRAT_OK;
    }
    notes->boundary = (int)p->boundaries.count;
    notes->read = true;
    TRY(list_push(&p->boundaries,
                  (boundary_value){.value = v, .output = NO_INDEX, .slot = NO_INDEX}));
    return v->producer ? list_push(&p->segments.items[notes->segment].outputs, notes->boundary)
                       : SPRAT_OK;
}

/* These come first, so that their order is that of the ports. */
static status add_ordered_boundaries(const segmenter *c) {
    program *p = c->program;
    const graph *g = p->graph;
    for (size_t i = 0; i < g->inputs.count; i++) {
        TRY(add_boundary(c, g->inputs.items[i].value));
    }
    for (const segment *s = p->segments.items; s < p->segments.items + p->segments.count; s++) {
        for (int i = 0; s->dynamic && i < s->nodes->node->output_count; i++) {
            TRY(add_boundary(c, s->nodes->node->outputs[i]));
        }
    }
    p->output_boundaries = arena_new(&p->arena, int, g->outputs.count);
    if (!p->output_boundaries) {
        return fail_memory();
    }
    for (size_t i = 0; i < g->outputs.count; i++) {
        const value *v = g->outputs.items[i].value;
        if (!v->constant) {
            TRY(add_boundary(c, v));
        }
        p->output_boundaries[i] = notes_of(c, v)->boundary;
        if (v->producer) {
            p->boundaries.items[p->output_boundaries[i]].output = (int)i;
        }
    }
    return SPRAT_OK;
}

static node_role role_of(const segmenter *c, const node *n, int current) {
    node_role role = n->op->flags & OP_DYNAMIC ? ROLE_RUN : ROLE_SHAPE_ONLY;
    for (int i = 0; i < n->output_count; i++) {
        const value_notes *notes = notes_of(c, n->outputs[i]);
        if (notes->needed_in == current) {
            return ROLE_PLAN;
        }
        role = notes->read ? ROLE_RUN : role;
    }
    return role;
}

static status note_input(const segmenter *c, const segment_node *entry, int input, int current) {
    const node *n = entry->node;
    const value *v = n->inputs[input];
    value_notes *notes = notes_of(c, v);
    bool reads = entry->role != ROLE_SHAPE_ONLY && !(n->op->flags & OP_SHAPE_ONLY);
    notes->read |= reads;
    if (is_value_input(n, input) || (reads && entry->role == ROLE_PLAN)) {
        notes->needed_in = current;
    }
    if (notes->segment == current || notes->listed_in == current) {
        return SPRAT_OK;
    }
    notes->listed_in = current;
    notes->last_reader = notes->last_reader > current ? notes->last_reader : current;
    TRY(add_boundary(c, v));
    return list_push(&c->program->segments.items[current].inputs,
                     (segment_input){.boundary = notes->boundary});
}

/* Backwards, as what a node is for depends on its readers. */
static status link_segment(const segmenter *c, int current) {
    const segment *s = &c->program->segments.items[current];
    for (int index = s->node_count - 1; index >= 0; index--) {
        segment_node *entry = &s->nodes[index];
        entry->role = role_of(c, entry->node, current);
        for (int i = 0; i < entry->node->input_count; i++) {
            const value *v = entry->node->inputs[i];
            TRY(v && !v->constant ? note_input(c, entry, i, current) : SPRAT_OK);
        }
    }
    for (size_t i = 0; i < s->inputs.count; i++) {
        segment_input *input = &s->inputs.items[i];
        const value *v = c->program->boundaries.items[input->boundary].value;
        input->keyed = notes_of(c, v)->needed_in == current;
        if (input->keyed && dtype_is_indirect(v->fact.type)) {
            return fail(SPRAT_ERROR_UNSUPPORTED, "'%s' decides a shape, so it must be a constant",
                        v->name ? v->name : "?");
        }
    }
    return SPRAT_OK;
}

/* Values whose lives do not overlap share a buffer. */
static void assign_slots(const segmenter *c, int *idle) {
    program *p = c->program;
    int idle_count = 0;
    for (size_t current = 0; current < p->segments.count; current++) {
        const segment *s = &p->segments.items[current];
        for (size_t i = 0; i < s->outputs.count; i++) {
            boundary_value *x = &p->boundaries.items[s->outputs.items[i]];
            if (x->output == NO_INDEX) {
                x->slot = idle_count > 0 ? idle[--idle_count] : p->slot_count++;
            }
        }
        for (size_t i = 0; i < s->inputs.count; i++) {
            const boundary_value *x = &p->boundaries.items[s->inputs.items[i].boundary];
            if (x->slot != NO_INDEX && notes_of(c, x->value)->last_reader == (int)current) {
                idle[idle_count++] = x->slot;
            }
        }
    }
}

static status compile(program *p, arena *work) {
    segmenter c = {p, arena_new(work, value_notes, p->graph->value_count)};
    int *idle_slots = arena_new(work, int, p->graph->value_count);
    if (!c.notes || !idle_slots) {
        return fail_memory();
    }
    for (int id = 0; id < p->graph->value_count; id++) {
        c.notes[id] = (value_notes){.segment = NO_INDEX,
                                    .boundary = NO_INDEX,
                                    .last_reader = NO_INDEX,
                                    .knowable_in = NO_INDEX,
                                    .needed_in = NO_INDEX,
                                    .listed_in = NO_INDEX};
    }
    TRY(cut_segments(&c));
    TRY(add_ordered_boundaries(&c));
    for (int current = (int)p->segments.count - 1; current >= 0; current--) {
        TRY(link_segment(&c, current));
    }
    assign_slots(&c, idle_slots);
    return SPRAT_OK;
}

status program_create(const graph *g, program **result) {
    *result = mem_calloc(1, sizeof **result);
    if (!*result) {
        return fail_memory();
    }
    (*result)->graph = g;
    arena work = {0};
    status compiled = compile(*result, &work);
    arena_free(&work);
    if (compiled != SPRAT_OK) {
        program_free(*result);
        *result = NULL;
    }
    return compiled;
}

void program_free(program *p) {
    if (!p) {
        return;
    }
    for (size_t i = 0; i < p->segments.count; i++) {
        segment *s = &p->segments.items[i];
        mem_free(s->inputs.items);
        mem_free(s->outputs.items);
        for (int body = 0; body < MAX_BODIES; body++) {
            program_free(s->bodies[body]);
        }
    }
    mem_free(p->segments.items);
    mem_free(p->boundaries.items);
    arena_free(&p->arena);
    mem_free(p);
}
