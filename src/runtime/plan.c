#include "runtime/plan.h"

#include <string.h>

void plan_free(plan *p) {
    if (p) {
        arena_free(&p->memory);
        mem_free(p);
    }
}

static bool view_fits(const view *planned, const view *given) {
    if (planned->rank != given->rank) {
        return false;
    }
    for (int axis = 0; axis < planned->rank; axis++) {
        if (planned->shape[axis] != given->shape[axis] ||
            planned->strides[axis] != given->strides[axis]) {
            return false;
        }
    }
    return !planned->data || view_count(planned) == 0 ||
           memcmp(planned->data, given->data, view_bytes(planned)) == 0;
}

bool plan_fits(const plan *p, const segment *s, const view *boundaries) {
    for (size_t i = 0; i < s->inputs.count; i++) {
        if (!view_fits(&p->inputs[i], &boundaries[s->inputs.items[i].boundary])) {
            return false;
        }
    }
    return true;
}

void plan_bind(plan *p, void *arena_base, const view *boundaries) {
    for (int i = 0; p->bound_arena != arena_base && i < p->in_arena_count; i++) {
        *p->in_arena[i].pointer = (char *)arena_base + p->in_arena[i].offset;
    }
    p->bound_arena = arena_base;
    for (const relocation *r = p->in_boundaries; r < p->in_boundaries + p->in_boundaries_count;
         r++) {
        *r->pointer = (char *)boundaries[r->boundary].data + r->offset;
    }
}

status fail_at_step(const step *s, status code) {
    if (code == SPRAT_OK) {
        return code;
    }
    fact facts[BLAMED_INPUTS];
    const fact *inputs[BLAMED_INPUTS];
    for (int i = 0; i < BLAMED_INPUTS; i++) {
        facts[i] = i < s->input_count ? fact_of_view(&s->in[i]) : fact_unknown(SPRAT_NONE);
        inputs[i] = &facts[i];
    }
    return fail_at_node(s->node, inputs, code);
}

int64_t step_multiply_adds(const step *s) {
    const op *o = s->node->op;
    size_t ports = (size_t)s->input_count + (size_t)s->output_count;
    fact *facts = o->cost ? mem_calloc(ports, sizeof(fact) + sizeof(fact *)) : NULL;
    if (!facts) {
        return 0;
    }
    const fact **inputs = (const fact **)(facts + ports);
    for (size_t i = 0; i < ports; i++) {
        facts[i] = fact_of_view(&s->in[i]);
        inputs[i] = &facts[i];
    }
    inference c = {.node = s->node,
                   .attrs = s->attrs,
                   .in = inputs,
                   .out = facts + s->input_count,
                   .input_count = s->input_count,
                   .output_count = s->output_count};
    cost total = {dim_of(0), dim_of(0)};
    o->cost(&c, &total);
    mem_free(facts);
    return dim_is_fixed(total.multiply_adds) ? total.multiply_adds.value : 0;
}
