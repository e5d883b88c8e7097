#include <inttypes.h>
#include <string.h>

#include "ops/text/pattern.h"
#include "ops/text/pieces.h"
#include "ops/text/strings.h"

status patterns_of_node(const node *n, int64_t most, bool whole, const pattern_set **result) {
    tensor *sources = n->inputs[1]->constant;
    if (!sources || sources->count < 1 || sources->count > most) {
        return fail(SPRAT_ERROR_MODEL, "it takes from 1 to %" PRId64 " constant patterns", most);
    }
    return patterns_of(sources, whole, result);
}

status add_piece(cutter *k, sprat_string piece) {
    size_t used = k->total * sizeof piece;
    if (used + sizeof piece > k->pieces->capacity) {
        TRY(buffer_reserve(k->pieces, 2 * used + sizeof piece, used));
    }
    ((sprat_string *)k->pieces->data)[k->total++] = piece;
    return SPRAT_OK;
}

status infer_pieces(inference *c, int strings) {
    const fact *x = c->in[0], *last = c->in[strings - 1];
    TRY(infer_on_strings(c, strings));
    if (dim_differ(fact_count(last), dim_of(1))) {
        return fail(SPRAT_ERROR_SHAPE, "its last input must be one string");
    }
    if (x->rank != RANK_UNKNOWN) {
        TRY(fact_set_rank(c->out, x->rank + 1));
        memcpy(c->out->shape, x->shape, (size_t)x->rank * sizeof(dim));
    }
    return SPRAT_OK;
}

status cut_into_pieces(cutter *k, const run_context *c, cut_fn *cut, sprat_string padding) {
    const view *x = k->s->in;
    int64_t count = view_count(x), longest = 0;
    TRY(c->buffers(c, 2, &k->pieces));
    k->counts = k->pieces + 1;
    TRY(buffer_reserve(k->counts, (size_t)count * sizeof(int64_t), 0));
    int64_t *counts = k->counts->data;
    for (int64_t i = 0; i < count; i++) {
        sprat_string subject = ((const sprat_string *)x->data)[i];
        TRY(watch_spend(CALL_WORK + (int64_t)subject.size));
        size_t before = k->total;
        status result = cut(k, subject);
        if (result != SPRAT_OK) {
            return fail_within(result, "element %" PRId64, i);
        }
        counts[i] = (int64_t)(k->total - before);
        longest = max_i64(longest, counts[i]);
    }
    int64_t shape[MAX_RANK + 1];
    memcpy(shape, x->shape, sizeof x->shape);
    shape[x->rank] = longest;
    void *output = NULL;
    TRY(step_output(k->s, c, 0, x->rank + 1, shape, &output));
    const sprat_string *from = k->pieces->data;
    sprat_string *to = output;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t j = 0; j < longest; j++) {
            *to++ = j < counts[i] ? *from++ : padding;
        }
    }
    return SPRAT_OK;
}
