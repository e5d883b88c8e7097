#include "passes/pulse/pulse.h"

#include <inttypes.h>
#include <string.h>

#include "base/digest.h"
#include "base/watch.h"
#include "passes/pulse/pulser.h"
#include "passes/pulse/specialise.h"

enum { DEFAULT_PULSE = 8, LONGEST_PULSE = 1 << 24 };

static status choose_pulse(pulser *p, const graph *whole, int64_t wanted) {
    int64_t unit = smallest_pulse(&p->timeline, whole);
    p->pulse = wanted ? wanted : round_up(DEFAULT_PULSE, unit);
    if (p->pulse < 0 || p->pulse > LONGEST_PULSE) {
        return fail(SPRAT_ERROR_ARGUMENT, "the pulse must be from 1 to 2^24 frames, not %" PRId64,
                    wanted);
    }
    if (p->pulse % unit == 0) {
        return SPRAT_OK;
    }
    int64_t below = p->pulse / unit * unit;
    text nearest = {0};
    if (below > 0) {
        text_format(&nearest, "%" PRId64 " or ", below);
    }
    return fail(SPRAT_ERROR_ARGUMENT,
                "a pulse of %" PRId64
                " does not fit the model's strides, which need a multiple of %" PRId64
                ": try %s%" PRId64,
                p->pulse, unit, text_finish_label(&nearest).text, below + unit);
}

static bool is_impure(const node *n) {
    bool impure = n->op->flags & OP_IMPURE;
    for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
        for (const node *inner = n->bodies[i]->first; inner && !impure; inner = inner->next) {
            impure = is_impure(inner);
        }
    }
    return impure;
}

static void translate(pulser *p, const node *n) {
    static const pulse_rule *const lists[] = {window_rules, shape_rules, recurrence_rules};
    p->node = n;
    p->b.name = n->name ? arena_string(&p->b.graph->arena, n->name) : NULL;
    bool streams = false, blocked = false;
    for (int i = 0; i < n->input_count; i++) {
        streams |= input_track(p, i)->kind == TRACK_STREAM;
        blocked |= input_track(p, i)->kind == TRACK_BLOCKED;
    }
    if ((streams || blocked) && pulse_pairs(p, n)) {
        return;
    }
    for (size_t list = 0; (streams || blocked) && list < COUNT_OF(lists); list++) {
        for (const pulse_rule *rule = lists[list]; rule->op; rule++) {
            if (rule->op == n->op && rule->apply(p, n)) {
                return;
            }
        }
    }
    value **inputs = NULL;
    if (streams) {
        pulse_mapped(p, n);
    } else if (!blocked && is_impure(n)) {
        block(p, "it would give another result in each step");
    } else if (static_inputs(p, 0, &inputs)) {
        emit_like(&p->b, n, inputs, inputs + n->input_count);
        for (int i = 0; i < n->output_count; i++) {
            *track_of(p, n->outputs[i]) =
                (track){.kind = TRACK_STATIC, .value = inputs[n->input_count + i]};
        }
    }
}

static status check_output(const port *output, const track *y) {
    if (y->kind == TRACK_BLOCKED) {
        fail_at_node(y->culprit, NULL, fail(SPRAT_ERROR_UNSUPPORTED, "%s", y->reason));
    } else if (y->kind != TRACK_STREAM) {
        error_set("it has no axis along time; select the outputs that do");
    } else if (y->outer > 1) {
        error_set("it holds several signals one after another");
    } else {
        return SPRAT_OK;
    }
    return fail_within(SPRAT_ERROR_UNSUPPORTED, "output '%s' cannot stream", output->name);
}

static bool has_usual_length(const pulser *p, const track *y) {
    enum { MOST_SAMPLES = 4096 };
    /* From no frames to well past the delay, and then a whole period of long signals. */
    int64_t shortest = p->pulse * (y->delay / y->pulse + 2),
            samples = shortest + p->timeline.period;
    for (int64_t i = 0; i < samples && samples <= MOST_SAMPLES; i++) {
        int64_t length = i < shortest ? i : p->timeline.far + i, size = 0;
        if (!size_at(&p->timeline, y->length, length, &size) ||
            max_i64(size, 0) != pulse_usual_length(length, p->pulse, y->pulse, y->delay)) {
            return false;
        }
    }
    return samples <= MOST_SAMPLES;
}

static status add_outputs(pulser *p, const graph *whole) {
    graph *g = p->b.graph;
    for (size_t i = 0; i < whole->outputs.count; i++) {
        const port *output = &whole->outputs.items[i];
        track *y = track_of(p, output->value);
        TRY(check_output(output, y));
        *y = certain(p, y);
        TRY(p->b.status);
        TRY(graph_add_output(g, output->name, y->value, NULL));
    }
    for (size_t i = 0; i < whole->outputs.count; i++) {
        const track *y = track_of(p, whole->outputs.items[i].value);
        if (!has_usual_length(p, y)) {
            const char *name = arena_format(&g->arena, PULSE_LENGTH ".%zu", i);
            value *length = emit_length(p, y->length);
            TRY(p->b.status);
            TRY(name ? graph_add_output(g, name, length, NULL) : fail_memory());
        }
    }
    for (size_t i = 0; i < p->next_states.count; i++) {
        const port *state = &p->next_states.items[i];
        const char *name = arena_format(&g->arena, "%s" PULSE_NEXT, state->name);
        TRY(name ? graph_add_output(g, name, state->value, NULL) : fail_memory());
    }
    return SPRAT_OK;
}

static status add_properties(pulser *p, const graph *source, const graph *whole,
                             const pulse_input *inputs) {
    static const char *const keys[] = {PULSE_INPUT_AXES, PULSE_OUTPUT_AXES, PULSE_DELAYS};
    text lists[COUNT_OF(keys)] = {0};
    for (size_t i = 0; i < whole->inputs.count; i++) {
        text_format(&lists[0], "%s%d", i ? "," : "", inputs[i].axis);
    }
    for (size_t i = 0; i < whole->outputs.count; i++) {
        const track *y = track_of(p, whole->outputs.items[i].value);
        text_format(&lists[1], "%s%d", i ? "," : "", y->axis);
        text_format(&lists[2], "%s%" PRId64, i ? "," : "", y->delay);
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        builder_check(&p->b, lists[i].failed
                                 ? fail_memory()
                                 : graph_add_property(p->b.graph, keys[i], text_string(&lists[i])));
        text_free(&lists[i]);
    }
    for (size_t i = 0; i < source->properties.count; i++) {
        const property *kept = &source->properties.items[i];
        builder_check(&p->b, graph_add_property(p->b.graph, kept->key, kept->value));
    }
    return p->b.status;
}

/* The delays' contents depend on the pulse and on the pulsed graph, so the fingerprint covers both.
 */
static uint64_t fingerprint_of(const graph *g, uint64_t digest) {
    for (const node *n = g->first; n; n = n->next) {
        digest = digest_bytes(digest, n->op->name, strlen(n->op->name));
        for (const field *f = n->op->fields; f && f->name; f++) {
            digest = digest_bytes(digest, (const char *)n->attrs + f->offset, f->size);
        }
    }
    for (size_t i = 0; i < g->inputs.count; i++) {
        const fact *f = &g->inputs.items[i].value->fact;
        for (int axis = 0; axis < f->rank; axis++) {
            digest = digest_number(digest, f->shape[axis].value);
        }
    }
    return digest;
}

static status add_inputs(pulser *p, const graph *whole, const pulse_input *inputs) {
    for (size_t i = 0; i < whole->inputs.count; i++) {
        const port *input = &whole->inputs.items[i];
        int axis = inputs[i].axis;
        fact f = input->value->fact;
        track *x = track_of(p, input->value);
        *x = (track){.kind = TRACK_STATIC};
        if (axis != AXIS_NONE) {
            f.shape[axis] = dim_of(p->pulse);
            *x = (track){.kind = TRACK_STREAM,
                         .value = NULL,
                         .axis = axis,
                         .outer = 1,
                         .pulse = p->pulse,
                         .delay = 0,
                         .length = p->timeline.length};
        }
        TRY(graph_add_input(p->b.graph, input->name, &f, &x->value));
    }
    return SPRAT_OK;
}

static status build(pulser *p, const graph *source, const pulse_input *inputs, int64_t pulse,
                    graph *whole) {
    dim length = dim_symbol(whole->dims, "time");
    TRY(specialise(source, inputs, length, whole));
    TRY(timeline_of(whole, length, &p->timeline));
    TRY(choose_pulse(p, whole, pulse));
    p->tracks = arena_new(&whole->arena, track, whole->value_count + 1);
    TRY(p->tracks ? add_inputs(p, whole, inputs) : fail_memory());
    for (const node *n = whole->first; n && p->b.status == SPRAT_OK; n = n->next) {
        translate(p, n);
        builder_check(&p->b, watch_spend(NODE_WORK));
    }
    TRY(p->b.status);
    TRY(add_outputs(p, whole));
    graph_prune(p->b.graph);
    p->b.graph->fingerprint =
        (fingerprint){.whole = fingerprint_of(p->b.graph, source->fingerprint.whole),
                      .sampled = fingerprint_of(p->b.graph, source->fingerprint.sampled)};
    return add_properties(p, source, whole, inputs);
}

status pulse_graph(const graph *source, const pulse_input *inputs, int64_t pulse, graph **result) {
    graph *whole = NULL;
    pulser p = {0};
    status made = graph_create(NULL, &whole);
    made = made == SPRAT_OK ? graph_create(NULL, &p.b.graph) : made;
    made = made == SPRAT_OK ? build(&p, source, inputs, pulse, whole) : made;
    made = whole && dim_pool_check(whole->dims) != SPRAT_OK ? SPRAT_ERROR_MEMORY : made;
    mem_free(p.next_states.items);
    graph_free(whole);
    if (made != SPRAT_OK) {
        graph_free(p.b.graph);
    }
    *result = made == SPRAT_OK ? p.b.graph : NULL;
    return made;
}
