#include "cpu/conv/matrices.h"

#include <string.h>

#include "base/slab.h"

static size_t header_bytes(const conv_layer *l) {
    return whole_lines(sizeof(conv_matrices) + (size_t)l->groups * sizeof(gemm_b));
}

gemm_b conv_matrices_format(const conv_layer *l) {
    return conv_choose_format(l, conv_matrix_rows(l, window_tap_count(&l->window)), l->outputs,
                              l->packed_variant);
}

size_t conv_matrices_bytes(const conv_layer *l) {
    return header_bytes(l) + (size_t)l->groups * conv_matrices_format(l).bytes;
}

size_t conv_matrices_pack(const conv_layer *l, const void *weights, void *packed) {
    conv_matrices *m = packed;
    m->type = l->weight_type;
    m->count = l->groups;
    m->taps = window_tap_count(&l->window);
    bool exact = l->all_of_constant && m->taps == conv_full_taps(l);
    size_t group_bytes =
        (size_t)(l->outputs * l->inputs * conv_full_taps(l)) * dtype_size(l->weight_type);
    gemm_b format = conv_matrices_format(l);
    size_t used = header_bytes(l);
    for (size_t group = 0; group < (size_t)l->groups; group++) {
        gemm_b *b = &m->groups[group];
        *b = format;
        b->data = (char *)packed + used;
        gemm_b_start(b);
        conv_fill(l, (const char *)weights + group * group_bytes, b, 1);
        gemm_b_seal(b);
        exact = exact && gemm_b_is_exact(b);
        used += b->bytes;
    }
    m->source = (char *)weights;
    m->exact = exact;
    return used;
}

void conv_matrices_relink(const conv_layer *l, const void *weights, void *start, relinking r) {
    conv_matrices *m = start;
    m->source = r.restores ? (char *)weights : NULL;
    for (int64_t group = 0; group < l->groups; group++) {
        relink_matrix(r, &m->groups[group]);
    }
}

static bool holds_all(const void *form) {
    return ((const conv_matrices *)form)->exact;
}

/* Transposes `count` matrices [taps, inputs] in place, since restoring cannot ask for memory. Each
 * cycle of the permutation is turned once, from its least member. */
static void put_taps_last(char *weights, int64_t unit, int64_t count, int64_t taps,
                          int64_t inputs) {
    int64_t size = taps * inputs;
    for (int64_t start = 1; start < size - 1; start++) {
        int64_t member = start;
        do {
            member = member % inputs * taps + member / inputs;
        } while (member > start);
        for (int64_t to = start % inputs * taps + start / inputs; member == start && to != start;
             to = to % inputs * taps + to / inputs) {
            for (char *w = weights; w < weights + count * size * unit; w += size * unit) {
                char displaced[sizeof(double)];
                memcpy(displaced, w + to * unit, (size_t)unit);
                memcpy(w + to * unit, w + start * unit, (size_t)unit);
                memcpy(w + start * unit, displaced, (size_t)unit);
            }
        }
    }
}

static void restore(const void *form) {
    const conv_matrices *m = form;
    int64_t depth = m->groups->depth, outputs = m->groups->columns;
    int64_t unit = (int64_t)dtype_size(m->type);
    for (int64_t group = 0; group < m->count; group++) {
        gemm_b_unpack(&m->groups[group], m->type, m->source + group * outputs * depth * unit, 1,
                      depth);
    }
    put_taps_last(m->source, unit, m->count * outputs, m->taps, depth / m->taps);
}

const packing conv_matrices_packing = {
    .build = conv_build_packed, .destroy = slab_free, .holds_all = holds_all, .restore = restore};
