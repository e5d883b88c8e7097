/* Rewriting a pattern in RE2's syntax as one with the same meaning to PCRE2. The two read some
 * patterns differently, and what only PCRE2 has could lift its limits or end a match early. */
#pragma once

#include "base/text.h"
#include "sprat.h"

typedef struct translation {
    text pattern;
    bool unicode;       /* a leading "(?u)" asks for Unicode's \w, \d, \s and \b */
    bool offers_choice; /* if not, the first match that backtracking finds is the longest */
} translation;

/* Appends to `result->pattern`. */
status translate_re2(sprat_string source, translation *result);
