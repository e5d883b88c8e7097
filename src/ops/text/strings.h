/* Operators on UTF-8 text. None depends on the host's locale. Patterns are constant strings in the
 * syntax of ops/text/pattern.h. */
#pragma once

#include "base/watch.h"
#include "graph/builder.h"

/* (x): in lower or upper case. Bytes that are not UTF-8 stay as they are. */
extern const op op_letter_case;
typedef struct letter_case_attrs {
    bool upper;
    bool turkic; /* pairs i with the dotted capital, and I with the dotless small letter */
} letter_case_attrs;

/* (a, b), of one shape: each a followed by its b. */
extern const op op_join_text;

/* (x, pattern): bool, whether the whole of each string matches. */
extern const op op_full_match;

/* The next two give the pieces of each string on a new last axis, padded to the longest list. */

/* (x, delimiter) -> (pieces, int64 counts). An empty delimiter stands for any run of ASCII white
 * space, and gives no empty piece. The padding is the empty string. */
extern const op op_split_text;
typedef struct split_text_attrs {
    int64_t most_splits; /* negative: no limit */
} split_text_attrs;

/* (x, patterns, padding): the longest matches of one pattern, from left to right; or what lies
 * between the matches of each of several in turn. */
extern const op op_tokenize;
typedef struct tokenize_attrs {
    bool between;
    bool marks;    /* puts "\x02" before the tokens and "\x03" after them */
    int64_t least; /* characters in a token */
} tokenize_attrs;

/* (tokens, pool, starts, columns) -> (columns, counts): counts the known n-grams in each row of
 * int64 token numbers, as a sparse row (ops/ml/tabular.h). No column comes twice; the padding is
 * -1, with a count of 0.
 *
 * The other inputs are constant int64 vectors. The pool lists the tokens of every 1-gram, then of
 * every 2-gram and so on, with numbers below its own length. `starts` says where each of those
 * lists starts, and `columns` has an entry for each n-gram. */
extern const op op_ngrams;
typedef struct ngrams_attrs {
    int64_t shortest, longest;
    int64_t most_skipped; /* an n-gram's tokens lie evenly apart, with up to this many between */
    int64_t width;        /* every column is below it */
} ngrams_attrs;

/* The shape rule of operators on strings: checks the first `count` inputs, and gives output 0 the
 * shape of input 0. */
status infer_on_strings(inference *c, int count);

/* Their `map_axis`. */
int map_axis_of_strings(const inference *c, int input, int axis, int output);

/* Many elements may share one long text, so reading them all can take far longer than their memory
 * suggests. True if the loop should give up before it reads this one. */
static inline bool long_text_stops(sprat_string s) {
    enum { LONG_TEXT = 128 };
    return s.size > LONG_TEXT && watch_stops((int64_t)s.size);
}
