#include "ops/text/pattern.h"
#include "ops/text/pieces.h"
#include "ops/text/strings.h"

enum { MOST_PATTERNS = 256 };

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
    cutter k = {.s = s};
    TRY(token_patterns(s->node, &patterns));
    TRY(matcher_create(patterns, c->heap, &k.matcher));
    return cut_into_pieces(&k, c, cut_tokens, *(const sprat_string *)s->in[2].data);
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
