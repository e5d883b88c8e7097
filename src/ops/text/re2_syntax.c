#include "ops/text/re2_syntax.h"

#ifdef SPRAT_HAVE_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/utf8.h"

enum { MOST_REPEATS = 1000, UNBOUNDED = -1, DEEPEST_GROUP = 200, LAST_CHARACTER = 0x10FFFF };

/* Since 10.40 a bare script's name also takes in the characters that it shares with others. */
static const char *const SCRIPT = PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40 ? "sc:" : "";

typedef enum item_kind { NOTHING, CHARACTER, ASSERTION, GROUP } item_kind;

typedef struct pattern_parser {
    const char *at, *end;
    translation *result;
    text item; /* the latest, held back for a repeat that may follow */
    item_kind kind;
    bool repeated; /* anything so far */
    int depth;
    bool caseless[DEEPEST_GROUP + 1];
} pattern_parser;

static status invalid(const char *why) {
    return fail(SPRAT_ERROR_MODEL, "%s", why);
}

static bool next_is(const pattern_parser *p, const char *word) {
    return (size_t)(p->end - p->at) >= strlen(word) && memcmp(p->at, word, strlen(word)) == 0;
}

static bool take(pattern_parser *p, const char *word) {
    bool found = next_is(p, word);
    p->at += found ? strlen(word) : 0;
    return found;
}

/* Takes the next byte if it is in `set`, and gives its place there; else -1. */
static int take_one_of(pattern_parser *p, const char *set) {
    const char *found = p->at < p->end && *p->at ? strchr(set, *p->at) : NULL;
    p->at += found != NULL;
    return found ? (int)(found - set) : -1;
}

static bool is_alphanumeric(uint32_t c) {
    return c - '0' < 10 || (c | 0x20) - 'a' < 26;
}

static sprat_string take_name(pattern_parser *p) {
    const char *start = p->at;
    while (p->at < p->end && (is_alphanumeric((uint8_t)*p->at) || *p->at == '_' || *p->at & 0x80)) {
        p->at++;
    }
    return (sprat_string){start, (size_t)(p->at - start)};
}

static void start_item(pattern_parser *p, item_kind kind, const char *opening) {
    text_append(&p->result->pattern, text_string(&p->item), p->item.size);
    p->item.size = 0;
    p->kind = kind;
    text_append(&p->item, opening, strlen(opening));
}

/* ---- Characters ---- */

/* Gives the number of digits, which is at most `most`. A number past any character stays so. */
static int take_digits(pattern_parser *p, const char *digits, int most, uint32_t *number) {
    int count = 0;
    *number = 0;
    for (int digit; count < most && (digit = take_one_of(p, digits)) >= 0; count++) {
        int64_t base = min_i64((int64_t)strlen(digits), 16);
        *number = (uint32_t)min_i64(*number * base + (digit < 16 ? digit : digit - 6), INT32_MAX);
    }
    return count;
}

static status take_hexadecimal(pattern_parser *p, uint32_t *c) {
    bool braced = take(p, "{");
    int count = take_digits(p, "0123456789abcdefABCDEF", braced ? INT32_MAX : 2, c);
    bool valid = braced ? count > 0 && *c <= LAST_CHARACTER && take(p, "}") : count == 2;
    return valid ? SPRAT_OK : invalid("\\x needs two hexadecimal digits, or a character in braces");
}

static status take_plain(pattern_parser *p, uint32_t *c) {
    size_t size = p->at < p->end ? utf8_decode((const uint8_t *)p->at, p->end - p->at, c) : 0;
    p->at += size;
    return size ? SPRAT_OK : invalid(p->at < p->end ? "it is not UTF-8" : "it ends too soon");
}

static status take_character(pattern_parser *p, uint32_t *c) {
    if (!take(p, "\\")) {
        return take_plain(p, c);
    }
    int control = take_one_of(p, "afnrtv");
    if (control >= 0) {
        *c = (uint8_t) "\a\f\n\r\t\v"[control];
        return SPRAT_OK;
    }
    if (take(p, "x")) {
        return take_hexadecimal(p, c);
    }
    int octal = take_digits(p, "01234567", 3, c);
    if (octal > 0) {
        return octal > 1 || *c == 0 ? SPRAT_OK : invalid("RE2 has no back references");
    }
    TRY(take_plain(p, c));
    if (*c == 'C') {
        return fail(SPRAT_ERROR_UNSUPPORTED, "\\C, which matches one byte, is not supported");
    }
    return *c < 0x80 && !is_alphanumeric(*c) ? SPRAT_OK : invalid("RE2 has no such escape");
}

static void write_character(pattern_parser *p, uint32_t c) {
    text_format(&p->item, "\\x{%x}", c);
}

/* ---- Classes ---- */

/* Several members, which need brackets around them if they have none. */
static void write_members(pattern_parser *p, const char *members, bool bracketed) {
    text_format(&p->item, bracketed ? "%s" : "[%s]", members);
}

static status take_property(pattern_parser *p, bool negated, bool bracketed) {
    sprat_string name = {p->at, 1};
    if (take(p, "{")) {
        negated ^= take(p, "^");
        name = take_name(p);
        name.size = take(p, "}") ? name.size : 0;
    } else if (take_one_of(p, "CLMNPSZ") < 0) {
        name.size = 0;
    }
    if (name.size == 0 || name.size > 64) {
        return invalid("\\p needs the name of a category or a script");
    }
    char word[65] = {0};
    memcpy(word, name.data, name.size);
    if (strcmp(word, "C") == 0) { /* RE2 leaves out what is unassigned */
        write_members(p, negated ? "\\pL\\pM\\pN\\pP\\pS\\pZ\\p{Cn}" : "\\p{Cc}\\p{Cf}\\p{Co}",
                      bracketed);
        return SPRAT_OK;
    }
    bool category = (name.size <= 2 && strchr("CLMNPSZ", word[0])) || strcmp(word, "Any") == 0;
    bool either_case =
        p->caseless[p->depth] && (strcmp(word, "Lu") == 0 || strcmp(word, "Ll") == 0);
    text_format(&p->item, "\\%c{%s%s}", negated ? 'P' : 'p', category ? "" : SCRIPT,
                either_case ? "L&" : word);
    return SPRAT_OK;
}

static bool next_is_named_class(const pattern_parser *p) {
    pattern_parser ahead = {.at = p->at, .end = p->end};
    return take(&ahead, "\\") && take_one_of(&ahead, "dDsSwWpP") >= 0;
}

static status take_named_class(pattern_parser *p, bool bracketed) {
    char letter = p->at[1];
    p->at += 2;
    if (letter == 'p' || letter == 'P') {
        return take_property(p, letter == 'P', bracketed);
    }
    if ((letter == 's' || letter == 'S') && !p->result->unicode) { /* to RE2, \v is no space */
        write_members(p,
                      letter == 's' ? "\\t\\n\\f\\r " : "\\x00-\\x08\\x0b\\x0e-\\x1f!-\\x{10ffff}",
                      bracketed);
    } else {
        text_format(&p->item, "\\%c", letter);
    }
    return SPRAT_OK;
}

/* PCRE2 checks the name of "[:name:]". */
static bool take_posix_class(pattern_parser *p) {
    const char *start = p->at;
    bool opens = take(p, "[:^") || take(p, "[:");
    if (opens && take_name(p).size > 0 && take(p, ":]")) {
        text_append(&p->item, start, (size_t)(p->at - start));
        return true;
    }
    p->at = start;
    return false;
}

static status take_range(pattern_parser *p) {
    uint32_t c = 0;
    TRY(take_character(p, &c));
    write_character(p, c);
    if (!next_is(p, "-]") && take(p, "-")) {
        TRY(take_character(p, &c));
        text_format(&p->item, "-");
        write_character(p, c);
    }
    return SPRAT_OK;
}

static status take_class(pattern_parser *p) {
    start_item(p, CHARACTER, take(p, "^") ? "[^" : "[");
    do {
        if (!take_posix_class(p)) {
            TRY(next_is_named_class(p) ? take_named_class(p, true) : take_range(p));
        }
    } while (!take(p, "]"));
    text_format(&p->item, "]");
    return SPRAT_OK;
}

/* ---- Groups ---- */

static status open_group(pattern_parser *p) {
    if (p->depth == DEEPEST_GROUP) {
        return fail(SPRAT_ERROR_LIMIT, "groups are nested more than %d deep", DEEPEST_GROUP);
    }
    p->caseless[p->depth + 1] = p->caseless[p->depth];
    p->depth++;
    text_format(&p->item, ":");
    return SPRAT_OK;
}

static status take_flags(pattern_parser *p) {
    const char *start = p->at;
    bool caseless = p->caseless[p->depth], clears = false;
    for (int flag; (flag = take_one_of(p, clears ? "imsU" : "imsU-")) >= 0;) {
        caseless = flag == 0 ? !clears : caseless;
        clears |= p->at[-1] == '-';
    }
    text_append(&p->item, start, (size_t)(p->at - start));
    if (p->at[-1] == '-' || take_one_of(p, ":)") < 0) {
        return invalid("RE2 has no such group");
    }
    if (p->at[-1] == ':') {
        TRY(open_group(p));
    } else {
        text_format(&p->item, ")");
    }
    p->caseless[p->depth] = caseless;
    return SPRAT_OK;
}

/* No group captures, since only the whole match is read. */
static status take_group_start(pattern_parser *p) {
    start_item(p, NOTHING, "(?");
    p->result->offers_choice = true;
    if (take(p, "?P<") || take(p, "?<")) {
        return take_name(p).size > 0 && take(p, ">") ? open_group(p)
                                                     : invalid("RE2 has no such group");
    }
    return take(p, "?") ? take_flags(p) : open_group(p);
}

/* ---- Repeats ---- */

static bool take_count(pattern_parser *p, int *count) {
    bool zero = next_is(p, "0");
    uint32_t number = 0;
    int digits = take_digits(p, "0123456789", 9, &number);
    *count = (int)number;
    return digits == 1 || (digits > 1 && !zero);
}

/* Braces that hold anything else are plain characters. */
static bool take_bounds(pattern_parser *p, int *least, int *most) {
    int sign = take_one_of(p, "*+?");
    if (sign >= 0) {
        *least = sign == 1;
        *most = sign == 2 ? 1 : UNBOUNDED;
        return true;
    }
    const char *start = p->at;
    if (take(p, "{") && take_count(p, least)) {
        *most = next_is(p, ",") ? UNBOUNDED : *least;
        if (take(p, "}") || take(p, ",}") ||
            (take(p, ",") && take_count(p, most) && take(p, "}"))) {
            return true;
        }
    }
    p->at = start;
    return false;
}

static status repeat_item(pattern_parser *p, int least, int most) {
    if (p->kind == NOTHING) {
        return invalid("there is nothing to repeat");
    }
    if (least > MOST_REPEATS || most > MOST_REPEATS || (most != UNBOUNDED && most < least)) {
        return invalid("the counts of a repeat must rise, up to 1000");
    }
    text *out = &p->result->pattern;
    const char *item = text_string(&p->item);
    /* PCRE2's stepping matcher keeps a state for each count of an x+, and none for an x*. Several
     * counts are alive at once only after a choice or a repeat. */
    if (p->kind == CHARACTER && least > 0 && most == UNBOUNDED &&
        (p->repeated || p->result->offers_choice)) {
        text_format(out, "%s{%d}", item, least);
        least = 0;
    }
    text_format(out, p->kind == ASSERTION ? "(?:%s){%d," : "%s{%d,", item, least);
    if (most != UNBOUNDED) {
        text_format(out, "%d", most);
    }
    bool lazy = take(p, "?");
    p->item.size = 0;
    start_item(p, NOTHING, lazy ? "}?" : "}");
    p->result->offers_choice |= lazy;
    p->repeated = true;
    return SPRAT_OK;
}

/* ---- The pattern ---- */

static status take_quoted(pattern_parser *p) {
    while (p->at < p->end && !take(p, "\\E")) {
        uint32_t c = 0;
        TRY(take_plain(p, &c));
        start_item(p, CHARACTER, "");
        write_character(p, c);
    }
    return SPRAT_OK;
}

static bool take_symbol(pattern_parser *p) {
    static const struct {
        const char *word;
        item_kind kind;
    } symbols[] = {{".", CHARACTER},   {"|", NOTHING},     {"^", ASSERTION},   {"$", ASSERTION},
                   {"\\A", ASSERTION}, {"\\z", ASSERTION}, {"\\b", ASSERTION}, {"\\B", ASSERTION}};
    p->result->offers_choice |= next_is(p, "|");
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        if (take(p, symbols[i].word)) {
            start_item(p, symbols[i].kind, symbols[i].word);
            return true;
        }
    }
    return false;
}

static status take_item(pattern_parser *p) {
    int least = 0, most = 0;
    if (take_symbol(p)) {
        return SPRAT_OK;
    }
    if (take_bounds(p, &least, &most)) {
        return repeat_item(p, least, most);
    }
    if (take(p, "(")) {
        return take_group_start(p);
    }
    if (take(p, ")")) {
        start_item(p, GROUP, ")");
        return p->depth-- > 0 ? SPRAT_OK : invalid("no group is open");
    }
    if (take(p, "[")) {
        return take_class(p);
    }
    if (take(p, "\\Q")) {
        return take_quoted(p);
    }
    start_item(p, CHARACTER, "");
    if (next_is_named_class(p)) {
        return take_named_class(p, false);
    }
    uint32_t c = 0;
    TRY(take_character(p, &c));
    write_character(p, c);
    return SPRAT_OK;
}

status translate_re2(sprat_string source, translation *result) {
    const char *start = source.size ? source.data : "";
    pattern_parser p = {.at = start, .end = start + source.size, .result = result};
    result->unicode = take(&p, "(?u)");
    status parsed = SPRAT_OK;
    while (p.at < p.end && parsed == SPRAT_OK) {
        parsed = take_item(&p);
    }
    if (parsed == SPRAT_OK && p.depth > 0) {
        parsed = invalid("a group is not closed");
    }
    start_item(&p, NOTHING, "");
    bool failed = p.item.failed;
    text_free(&p.item);
    if (parsed != SPRAT_OK) {
        return fail_within(parsed, "at byte %td", p.at - start);
    }
    return failed ? fail_memory() : SPRAT_OK;
}
#endif
