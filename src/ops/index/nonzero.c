#include "ops/index/select.h"

#include <string.h>

enum { WORD = sizeof(uint64_t) };

static status nonzero_infer(inference *c) {
    c->out[0].type = SPRAT_I64;
    if (c->in[0]->type != SPRAT_BOOL) {
        return fail(SPRAT_ERROR_MODEL, "the mask must be bool");
    }
    TRY(fact_set_rank(&c->out[0], 2));
    if (c->in[0]->rank != RANK_UNKNOWN) {
        c->out[0].shape[0] = dim_of(c->in[0]->rank);
    }
    return SPRAT_OK;
}

/* The low bit of each of up to eight bytes, with the first byte lowest. */
static inline uint64_t load_flags(const uint8_t *mask, int64_t left) {
    uint64_t word = 0;
    if (left >= WORD) {
        memcpy(&word, mask, WORD);
    } else {
        memcpy(&word, mask, (size_t)left);
    }
    return word & 0x0101010101010101U;
}

static int64_t count_true(const uint8_t *mask, int64_t size) {
    int64_t count = 0;
    for (int64_t i = 0; i < size; i += WORD) {
        count += (int64_t)(load_flags(mask + i, size - i) * 0x0101010101010101U >> 56);
    }
    return count;
}

static int64_t list_true(const uint8_t *mask, int64_t size, int64_t *positions) {
    int64_t count = 0;
    for (int64_t i = 0; i < size; i += WORD) {
        for (uint64_t flags = load_flags(mask + i, size - i); flags; flags &= flags - 1) {
            positions[count++] = i + __builtin_ctzll(flags) / 8;
        }
    }
    return count;
}

static status nonzero_run(const step *s, const run_context *c) {
    const view *x = &s->in[0];
    const uint8_t *mask = x->data;
    int64_t total = count_true(mask, view_count(x));
    void *result = NULL;
    TRY(step_output(s, c, 0, 2, (int64_t[]){x->rank, total}, &result));
    int64_t *coordinates = result;
    int last = x->rank - 1;
    int64_t at[MAX_RANK] = {0};
    for (int64_t done = 0; last >= 0 && done < total; mask += x->shape[last]) {
        int64_t found = list_true(mask, x->shape[last], coordinates + last * total + done);
        for (int axis = 0; axis < last; axis++) {
            for (int64_t i = done; i < done + found; i++) {
                coordinates[axis * total + i] = at[axis];
            }
        }
        done += found;
        for (int axis = last - 1; axis >= 0 && ++at[axis] == x->shape[axis]; axis--) {
            at[axis] = 0;
        }
    }
    return SPRAT_OK;
}

const op op_nonzero = {
    .name = "nonzero",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = nonzero_infer,
    .run = nonzero_run,
};
