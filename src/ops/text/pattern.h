/* Regular expressions in RE2's syntax, in which \w, \d, \s and \b know ASCII alone. After a leading
 * "(?u)" they know all of Unicode, as in Python.
 *
 * The work on a text is at most a multiple of its length times the size of the patterns. A search
 * that would need more fails with SPRAT_ERROR_LIMIT. */
#pragma once

#include "tensor/tensor.h"

typedef struct pattern_set pattern_set;

/* Compiles each string of a constant, once. `whole`: a match must span the whole text. */
status patterns_of(tensor *sources, bool whole, const pattern_set **result);

/* One thread's searches. It lives in the heap, and is never freed. */
typedef struct matcher matcher;
status matcher_create(const pattern_set *patterns, arena *heap, matcher **result);

/* Starts on a text, which must be UTF-8. */
status matcher_begin(matcher *m, sprat_string subject);

/* Finds the first match from byte `from` on in a part of that text: the longest one, and unless it
 * is to be whole, never an empty one. match->data is NULL if there is none. */
status matcher_find(matcher *m, int64_t index, sprat_string part, size_t from, sprat_string *match);
