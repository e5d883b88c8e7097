#include <string.h>

#include "ops/text/pieces.h"
#include "ops/text/strings.h"

static sprat_string text_from(sprat_string s, size_t start) {
    return start ? (sprat_string){s.data + start, s.size - start} : s;
}

static bool is_blank(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static status cut_at_blanks(cutter *k, sprat_string subject) {
    int64_t splits = ((const split_text_attrs *)k->s->attrs)->most_splits;
    while (subject.size > 0 && is_blank(subject.data[subject.size - 1])) {
        subject.size--;
    }
    for (size_t at = 0; at<subject.size; splits -= splits> 0) {
        while (is_blank(subject.data[at])) {
            at++;
        }
        size_t start = at;
        while (at < subject.size && (splits == 0 || !is_blank(subject.data[at]))) {
            at++;
        }
        TRY(add_piece(k, (sprat_string){subject.data + start, at - start}));
    }
    return SPRAT_OK;
}

static status cut_at_delimiter(cutter *k, sprat_string rest) {
    const sprat_string *delimiter = k->s->in[1].data;
    int64_t splits = ((const split_text_attrs *)k->s->attrs)->most_splits;
    for (; splits != 0 && rest.size > 0; splits -= splits > 0) {
        const char *found = memmem(rest.data, rest.size, delimiter->data, delimiter->size);
        if (!found) {
            break;
        }
        size_t size = (size_t)(found - rest.data);
        TRY(add_piece(k, (sprat_string){rest.data, size}));
        rest = text_from(rest, size + delimiter->size);
    }
    return add_piece(k, rest);
}

static status infer_split(inference *c) {
    c->out[1].type = SPRAT_I64;
    fact_copy_shape(&c->out[1], c->in[0]);
    return infer_pieces(c, 2);
}

static status run_split(const step *s, const run_context *c) {
    const sprat_string *delimiter = s->in[1].data;
    cutter k = {.s = s};
    TRY(cut_into_pieces(&k, c, delimiter->size ? cut_at_delimiter : cut_at_blanks,
                        (sprat_string){"", 0}));
    void *counts = NULL;
    TRY(step_output(s, c, 1, s->in->rank, s->in->shape, &counts));
    if (view_count(s->in) > 0) {
        memcpy(counts, k.counts->data, (size_t)view_count(s->in) * sizeof(int64_t));
    }
    return SPRAT_OK;
}

const op op_split_text = {
    .name = "split_text",
    .flags = OP_DYNAMIC,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 2,
    .attrs_size = sizeof(split_text_attrs),
    .fields = (const field[]){FIELD(split_text_attrs, most_splits), {0}},
    .infer = infer_split,
    .run = run_split,
};
