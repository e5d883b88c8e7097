/* The operators that look inside strings: matching, splitting and tokenising. */
#include <inttypes.h>
#include <string.h>

#include "ops/text/pattern.h"
#include "ops/text/strings.h"

enum { CALL_WORK = 64 }; /* what a string counts as for the watch, on top of its bytes */

enum { MOST_PATTERNS = 256 };

static status patterns_of_node(const node *n, int64_t most, bool whole,
                               const pattern_set **result) {
    tensor *sources = n->inputs[1]->constant;
    if (!sources || sources->count < 1 || sources->count > most) {
        return fail(SPRAT_ERROR_MODEL, "it takes from 1 to %" PRId64 " constant patterns", most);
    }
    return patterns_of(sources, whole, result);
}

/* ---- Matching ---- */

static status infer_full_match(inference *c) {
    const pattern_set *patterns = NULL;
    c->out->type = SPRAT_BOOL;
    TRY(infer_on_strings(c, 2));
    return patterns_of_node(c->node, 1, true, &patterns);
}

static status prepare_full_match(step *s, arena *plan) {
    (void)plan;
    return patterns_of_node(s->node, 1, true, (const pattern_set **)&s->params);
}

static status run_full_match(const step *s, const run_context *c) {
    const sprat_string *x = s->in->data;
    matcher *m = NULL;
    TRY(matcher_create(s->params, c->heap, &m));
    for (int64_t i = 0, count = view_count(s->in); i < count; i++) {
        TRY(watch_spend(CALL_WORK + (int64_t)x[i].size));
        sprat_string match = {0};
        status result = matcher_begin(m, x[i]);
        result = result == SPRAT_OK ? matcher_find(m, 0, x[i], 0, &match) : result;
        if (result != SPRAT_OK) {
            return fail_within(result, "element %" PRId64, i);
        }
        ((bool *)s->out->data)[i] = match.data != NULL;
    }
    return SPRAT_OK;
}

const op op_full_match = {
    .name = "full_match",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_full_match,
    .prepare = prepare_full_match,
    .run = run_full_match,
    .map_axis = map_axis_of_strings,
};

/* ---- Lists of pieces ---- */

typedef struct cutter {
    const step *s;
    matcher *matcher;
    buffer *pieces, *counts;
    size_t total;
} cutter;

typedef status cut_fn(cutter *k, sprat_string subject);

static status add_piece(cutter *k, sprat_string piece) {
    size_t used = k->total * sizeof piece;
    if (used + sizeof piece > k->pieces->capacity) {
        TRY(buffer_reserve(k->pieces, 2 * used + sizeof piece, used));
    }
    ((sprat_string *)k->pieces->data)[k->total++] = piece;
    return SPRAT_OK;
}

static status infer_pieces(inference *c, int strings) {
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

/* Cuts every string, and writes output 0. */
static status cut_all(cutter *k, const run_context *c, cut_fn *cut, sprat_string padding) {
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

static sprat_string text_from(sprat_string s, size_t start) {
    return start ? (sprat_string){s.data + start, s.size - start} : s;
}

/* ---- Splitting ---- */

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
    cutter k = {s};
    TRY(cut_all(&k, c, delimiter->size ? cut_at_delimiter : cut_at_blanks, (sprat_string){"", 0}));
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

/* ---- Tokenising ---- */

static bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

static bool is_long_enough(const cutter *k, sprat_string token) {
    int64_t missing = max_i64(((const tokenize_attrs *)k->s->attrs)->least, 1);
    for (size_t i = 0; i < token.size && missing > 0; i++) {
        missing -= starts_character(token.data[i]);
    }
    return missing == 0;
}

static status take_matches(cutter *k, sprat_string subject) {
    for (size_t at = 0; at < subject.size;) {
        sprat_string match = {0};
        TRY(matcher_find(k->matcher, 0, subject, at, &match));
        if (!match.data) {
            break;
        }
        at = (size_t)(match.data - subject.data);
        if (is_long_enough(k, match)) {
            TRY(add_piece(k, match));
            at += match.size;
            continue;
        }
        do {
            at++;
        } while (at < subject.size && !starts_character(subject.data[at]));
    }
    return SPRAT_OK;
}

static status take_between(cutter *k, sprat_string part, int64_t pattern) {
    if (!is_long_enough(k, part)) {
        return SPRAT_OK;
    }
    if (pattern == view_count(&k->s->in[1])) {
        return add_piece(k, part);
    }
    for (size_t at = 0; at < part.size;) {
        sprat_string match = {0};
        TRY(matcher_find(k->matcher, pattern, part, at, &match));
        size_t end = match.data ? (size_t)(match.data - part.data) : part.size;
        TRY(take_between(k, (sprat_string){part.data + at, end - at}, pattern + 1));
        at = end + match.size;
    }
    return SPRAT_OK;
}

static status cut_tokens(cutter *k, sprat_string subject) {
    const tokenize_attrs *attrs = k->s->attrs;
    TRY(matcher_begin(k->matcher, subject));
    if (attrs->marks) {
        TRY(add_piece(k, (sprat_string){"\x02", 1}));
    }
    TRY(attrs->between ? take_between(k, subject, 0) : take_matches(k, subject));
    return attrs->marks ? add_piece(k, (sprat_string){"\x03", 1}) : SPRAT_OK;
}

static status token_patterns(const node *n, const pattern_set **result) {
    bool between = ((const tokenize_attrs *)n->attrs)->between;
    return patterns_of_node(n, between ? MOST_PATTERNS : 1, false, result);
}

static status infer_tokenize(inference *c) {
    const pattern_set *patterns = NULL;
    TRY(infer_pieces(c, 3));
    return token_patterns(c->node, &patterns);
}

static status run_tokenize(const step *s, const run_context *c) {
    const pattern_set *patterns = NULL;
    cutter k = {s};
    TRY(token_patterns(s->node, &patterns));
    TRY(matcher_create(patterns, c->heap, &k.matcher));
    return cut_all(&k, c, cut_tokens, *(const sprat_string *)s->in[2].data);
}

const op op_tokenize = {
    .name = "tokenize",
    .flags = OP_DYNAMIC,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(tokenize_attrs),
    .fields = (const field[]){FIELD(tokenize_attrs, between),
                              FIELD(tokenize_attrs, marks),
                              FIELD(tokenize_attrs, least),
                              {0}},
    .infer = infer_tokenize,
    .run = run_tokenize,
};
