#include "kernels/trees.h"

#include "kernels/isa/vec.h"

enum {
    BYTES = LANES * 4,
    LATER_STEPS = 3,
};

typedef uint8_t vb __attribute__((vector_size(BYTES)));
typedef uint8_t narrow_lanes __attribute__((vector_size(LANES)));

static void keys_of_floats(uint32_t *bits, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vi x = (vi)vf_load(bits + i);
        vi magnitude = x & INT32_MAX, negative = x >> 31;
        vu key = (vu)((magnitude ^ negative) - negative) + ZERO_KEY;
        vf_store(bits + i, (vf)(key | (vu)(magnitude > 0x7F800000)));
    }
}

/* ---- Walks ---- */

/* Gives the number of lanes that are still on their way, and moves those to the front. */
static int64_t walk_once(const walk_node *nodes, const uint32_t *keys, walk_lane *lanes,
                         int64_t count, int steps, uint32_t *payloads) {
    for (int j = 0; j < WALK_GROUP; j++) {
        lanes[count + j] = lanes[count - 1];
    }
    walk_lane *kept = lanes;
    for (int64_t i = 0; i < count; i += WALK_GROUP) {
        const walk_lane *group = lanes + i;
        size_t at[WALK_GROUP];
#pragma GCC unroll 16
        for (int j = 0; j < WALK_GROUP; j++) {
            at[j] = group[j].node;
        }
        for (int step = 0; step < steps; step++) {
#pragma GCC unroll 16
            for (int j = 0; j < WALK_GROUP; j++) {
                const walk_node *n = &nodes[at[j]];
                at[j] = n->next + (keys[n->column + group[j].keys] - n->low < n->count);
            }
        }
#pragma GCC unroll 16
        for (int j = 0; j < WALK_GROUP; j++) {
            walk_lane lane = {
                .node = (uint32_t)at[j], .keys = group[j].keys, .result = group[j].result};
            payloads[lane.result] = nodes[at[j]].low;
            *kept = lane;
            kept += nodes[at[j]].count != 0;
        }
    }
    /* Lanes past the end are copies of the last one, and finish when it does. */
    int64_t copies = round_up(count, WALK_GROUP) - count, left = kept - lanes;
    return left > copies && copies > 0 && kept[-1].result == kept[-2].result ? left - copies : left;
}

static void walk(const walk_node *nodes, const uint32_t *keys, walk_lane *lanes, int64_t count,
                 int steps, uint32_t *payloads) {
    for (; count > 0; steps = LATER_STEPS) {
        count = walk_once(nodes, keys, lanes, count, steps, payloads);
    }
}

/* ---- Scans ---- */

ALWAYS_INLINE vu load_lanes(const uint32_t *from) {
    return (vu)vf_load(from);
}

/* table[index] for each lane, from registers where the set can shuffle enough of them. */
ALWAYS_INLINE vu look_up(const uint32_t *table, int count, vi index) {
    vu found = {0};
#if defined(SPRAT_AVX512)
    for (int first = 0; first < count; first += 2 * LANES) {
        __m512i part = _mm512_permutex2var_epi32((__m512i)load_lanes(table + first), (__m512i)index,
                                                 (__m512i)load_lanes(table + first + LANES));
        __mmask16 reached = _mm512_cmpge_epi32_mask((__m512i)index, _mm512_set1_epi32(first));
        found = first ? (vu)_mm512_mask_mov_epi32((__m512i)found, reached, part) : (vu)part;
    }
#elif defined(SPRAT_AVX2)
    if (count > 8 * LANES) {
        return (vu)_mm256_i32gather_epi32((const int *)table, (__m256i)index, sizeof *table);
    }
    for (int first = 0; first < count; first += LANES) {
        vf part = _mm256_permutevar8x32_ps(vf_load(table + first), (__m256i)index);
        found = (vu)_mm256_blendv_ps(part, (vf)found, (vf)(index - first));
    }
#else
    (void)count;
    found = (vu){table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
#endif
    return found;
}

ALWAYS_INLINE vi widen_states(const uint8_t *states) {
#if defined(SPRAT_AVX512)
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)states));
#elif defined(SPRAT_AVX2)
    return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)states));
#else
    return (vi){states[0], states[1], states[2], states[3]};
#endif
}

static void rank(const uint32_t cuts[SCAN_STATES], int levels, const uint32_t *keys, int64_t rows,
                 uint8_t *ranks) {
    enum { TOGETHER = 4 };
    for (int64_t i = 0; i < rows; i += TOGETHER * LANES) {
        vi passed[TOGETHER] = {0};
        for (int level = 0; level < levels; level++) {
#pragma GCC unroll 4
            for (int64_t j = 0; j < TOGETHER; j++) {
                vu cut = look_up(cuts + (1 << level), 1 << level, passed[j]);
                passed[j] += passed[j] - (load_lanes(keys + i + j * LANES) >= cut);
            }
        }
#pragma GCC unroll 4
        for (int64_t j = 0; j < TOGETHER; j++) {
            narrow_lanes bytes = __builtin_convertvector(passed[j], narrow_lanes);
            memcpy(ranks + i + j * LANES, &bytes, sizeof bytes);
        }
    }
}

ALWAYS_INLINE vb splat_bytes(uint32_t repeated) {
    return (vb)vi_splat((int32_t)repeated);
}

ALWAYS_INLINE vb take_step(vb states, vb ranks, vb state, vb low, vb span, vb target) {
#if defined(SPRAT_AVX512)
    __mmask64 within = _mm512_cmple_epu8_mask((__m512i)(ranks - low), (__m512i)span);
    __mmask64 moves = _mm512_mask_cmpeq_epi8_mask(within, (__m512i)states, (__m512i)state);
    return (vb)_mm512_mask_mov_epi8((__m512i)states, moves, (__m512i)target);
#else
    return states ^ ((vb)(ranks - low <= span) & (state ^ target) & (vb)(states == state));
#endif
}

ALWAYS_INLINE void scan_vectors(const scan_step *steps, int64_t count, const uint8_t *ranks,
                                int vectors, uint8_t *to) {
    vb states[8] = {0};
    for (const scan_step *s = steps; s < steps + count; s++) {
        vb state = splat_bytes(s->state), low = splat_bytes(s->low);
        vb span = splat_bytes(s->span), target = splat_bytes(s->target);
#pragma GCC unroll 8
        for (int64_t j = 0; j < vectors; j++) {
            vb column = (vb)vf_load(ranks + s->ranks + j * BYTES);
            states[j] = take_step(states[j], column, state, low, span, target);
        }
    }
#pragma GCC unroll 8
    for (int64_t j = 0; j < vectors; j++) {
        vf_store(to + j * BYTES, (vf)states[j]);
    }
}

static void scan(const scan_step *steps, int64_t count, const uint8_t *ranks, int64_t rows,
                 uint8_t *states) {
    int64_t done = 0;
    for (; rows - done > 2 * BYTES; done += 8 * BYTES) {
        scan_vectors(steps, count, ranks + done, 8, states + done);
    }
    if (done < rows) {
        scan_vectors(steps, count, ranks + done, 2, states + done);
    }
}

ALWAYS_INLINE void add_from_table(const uint32_t *weights, int count, const uint8_t *states,
                                  int64_t rows, float *sums) {
    for (int64_t i = 0; i < rows; i += LANES) {
        vf found = (vf)look_up(weights, count, widen_states(states + i));
        vf_store(sums + i, vf_load(sums + i) + found);
    }
}

static void add_states(const uint32_t *weights, int count, const uint8_t *states, int64_t rows,
                       float *sums) {
    if (count <= TABLE_PADDING) {
        add_from_table(weights, TABLE_PADDING, states, rows, sums);
    } else if (count <= 2 * TABLE_PADDING) {
        add_from_table(weights, 2 * TABLE_PADDING, states, rows, sums);
    } else {
        add_from_table(weights, count, states, rows, sums);
    }
}

static void add_rows(const float *weights, int64_t width, const uint32_t *starts, int64_t rows,
                     float *sums) {
    int64_t pitch = round_up(width, ROW_PADDING);
    for (int64_t k = 0; k < width; k += LANES) {
        int64_t count = min_i64(LANES, width - k);
        for (int64_t i = 0; i < rows; i++) {
            float *to = sums + i * pitch + k;
            vf_store(to, vf_load(to) + vf_load_n(weights + starts[i] + k, count));
        }
    }
}

const tree_kernels ISA_NAME(tree_kernels) = {
    .scan_width = BYTES,
    .keys_of_floats = keys_of_floats,
    .walk = walk,
    .rank = rank,
    .scan = scan,
    .add_states = add_states,
    .add_rows = add_rows,
};
