#include "formats/expr/scanner.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/digest.h"
#include "base/limits.h"
#include "ops/text/cast_text.h"

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

bool is_name_start(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '@';
}

bool is_name_part(char c) {
    return is_name_start(c) || is_digit(c) || c == '$';
}

scanner scanner_open(const char *bytes, size_t size, arena *memory) {
    source_text *source = arena_new(memory, source_text, 1);
    char *copy = arena_text(memory, size ? bytes : "", size);
    if (!source || !copy) {
        static const char nothing[] = "";
        return (scanner){.source = NULL,
                         .at = nothing,
                         .end = nothing,
                         .memory = memory,
                         .status = fail_memory()};
    }
    for (size_t i = 0; i < size; i++) {
        copy[i] = (char)(copy[i] == '\r' && copy[i + 1] != '\n' ? '\n' : copy[i]);
    }
    bool marked = size >= 3 && memcmp(copy, "\xEF\xBB\xBF", 3) == 0;
    *source = (source_text){copy + (marked ? 3 : 0), copy + size};
    return (scanner){.source = source, .at = source->start, .end = source->end, .memory = memory};
}

static bool continues_character(char c) {
    return (c & 0xC0) == 0x80;
}

status point_at(place where, status code) {
    enum { CONTEXT = 40 };
    if (!where.source) {
        return code;
    }
    int line = 1, column = 1, indent = 0;
    for (const char *at = where.source->start; at < where.at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + !continues_character(*at);
    }
    const char *first = where.at;
    while (first > where.source->start && first[-1] != '\n' && indent < CONTEXT) {
        indent += !continues_character(*--first);
    }
    char excerpt[8 * CONTEXT];
    size_t size = 0;
    for (const char *at = first; at < where.source->end && *at != '\n' && *at != '\r'; at++) {
        if (size + 1 == sizeof excerpt || (at > where.at + CONTEXT && !continues_character(*at))) {
            break;
        }
        excerpt[size++] = (char)((unsigned char)*at < ' ' || *at == 0x7F ? ' ' : *at);
    }
    error_prefix("line %d, column %d", line, column);
    error_add_line("  %.*s", (int)size, excerpt);
    error_add_line("  %*s^", indent, "");
    return code;
}

bool scan_check(scanner *s, status result) {
    if (s->status == SPRAT_OK && result != SPRAT_OK) {
        s->status = point_at(scan_place(s), result);
        s->at = s->end;
    }
    return s->status == SPRAT_OK;
}

void scan_fail(scanner *s, const char *format, ...) {
    if (s->status == SPRAT_OK) {
        char message[512];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        scan_check(s, fail(SPRAT_ERROR_ARGUMENT, "%s", message));
    }
}

void scan_expected(scanner *s, const char *what) {
    scan_peek(s);
    scan_fail(s, "expected %s%s", what, s->at == s->end ? ", but the text ends" : "");
}

void *scan_allocate(scanner *s, size_t count, size_t size) {
    void *memory = s->status == SPRAT_OK ? arena_alloc(s->memory, count, size) : NULL;
    if (!memory && s->status == SPRAT_OK) {
        scan_check(s, fail_memory());
    }
    return memory;
}

void scan_append(scanner *s, void *array, int *count, const void *item, size_t size) {
    char *items;
    memcpy(&items, array, sizeof items);
    size_t used = (size_t)*count;
    if ((used & (used - 1)) == 0) {
        char *larger = scan_allocate(s, used ? 2 * used : 1, size);
        if (!larger) {
            return;
        }
        items = used ? memcpy(larger, items, used * size) : larger;
        memcpy(array, &items, sizeof items);
    }
    memcpy(items + used * size, item, size);
    ++*count;
}

bool scan_descend(scanner *s) {
    enum { BRACKETS_PER_LEVEL = 4 };
    if (s->status == SPRAT_OK) {
        scan_check(s, limit_depth(s->depth + 1, BRACKETS_PER_LEVEL, "brackets and operators"));
    }
    s->depth += s->status == SPRAT_OK;
    return s->status == SPRAT_OK;
}

char scan_peek(scanner *s) {
    s->at = s->status == SPRAT_OK ? s->at : s->end;
    for (bool comment = false; s->at < s->end; s->at++) {
        comment = *s->at == '#' || (comment && *s->at != '\n');
        if (!comment && !is_space(*s->at)) {
            return *s->at;
        }
    }
    return 0;
}

place scan_place(scanner *s) {
    scan_peek(s);
    return (place){s->source, s->at};
}

bool scan_accept(scanner *s, const char *token) {
    size_t size = strlen(token);
    bool found = scan_peek(s) == token[0] && (size_t)(s->end - s->at) >= size &&
                 memcmp(s->at, token, size) == 0;
    s->at += found ? size : 0;
    return found;
}

bool scan_accept_word(scanner *s, const char *word) {
    const char *start = scan_place(s).at;
    if (scan_accept(s, word) && (s->at == s->end || !is_name_part(*s->at))) {
        return true;
    }
    s->at = start;
    return false;
}

void scan_expect(scanner *s, const char *token) {
    if (!scan_accept(s, token)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", token);
        scan_expected(s, quoted);
    }
}

void scan_expect_end(scanner *s) {
    if (scan_place(s).at != s->end) {
        scan_fail(s, "unexpected text");
    }
}

bool scan_more(scanner *s, int64_t index, const char *closing) {
    bool separated = index == 0 || scan_accept(s, ",");
    if (scan_accept(s, closing)) {
        return false;
    }
    if (!separated) {
        char choices[32];
        snprintf(choices, sizeof choices, "',' or '%s'", closing);
        scan_expected(s, choices);
    }
    return s->status == SPRAT_OK;
}

static char *copy_since(scanner *s, const char *start) {
    char *copy = scan_allocate(s, (size_t)(s->at - start) + 1, 1);
    return copy ? memcpy(copy, start, (size_t)(s->at - start)) : NULL;
}

const char *scan_name(scanner *s, const char *what) {
    if (!is_name_start(scan_peek(s))) {
        scan_expected(s, what);
    }
    const char *start = s->at;
    while (s->at < s->end && is_name_part(*s->at)) {
        s->at++;
    }
    const char *name = copy_since(s, start);
    return name ? name : "";
}

int scan_choice(scanner *s, const char *const *choices, const char *what) {
    for (int i = 0; choices[i]; i++) {
        if (scan_accept_word(s, choices[i])) {
            return i;
        }
    }
    scan_expected(s, what);
    return 0;
}

static const char *past_digits(const char *at, const char *end) {
    while (at < end && is_digit(*at)) {
        at++;
    }
    return at;
}

bool scan_number(scanner *s, double *number) {
    if (!is_digit(scan_peek(s))) {
        return false;
    }
    const char *at = past_digits(s->at, s->end);
    at = at < s->end && *at == '.' ? past_digits(at + 1, s->end) : at;
    if (at + 1 < s->end && (*at | 0x20) == 'e') {
        const char *digits = at + 1 + (at[1] == '+' || at[1] == '-');
        at = past_digits(digits, s->end) > digits ? past_digits(digits, s->end) : at;
    }
    sprat_string digits = {s->at, (size_t)(at - s->at)};
    s->at = at;
    return scan_check(s,
                      cast_from_text(SPRAT_F64, number, &digits, 1, (cast_options){0}, s->memory));
}

int hex_digit(char c) {
    return is_digit(c)                              ? c - '0'
           : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10
                                                    : -1;
}

/* The closing quote, or the end. */
static const char *end_of_quoted(const char *at, const char *end) {
    char quote = *at++;
    while (at < end && *at != quote) {
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    }
    return at;
}

static char scan_escape(scanner *s, const char *end) {
    static const char letters[] = "\"'\\fnrt", meanings[] = "\"'\\\f\n\r\t";
    const char *at = s->at, *letter = memchr(letters, at[1], sizeof letters - 1);
    if (letter) {
        s->at += 2;
        return meanings[letter - letters];
    }
    if (at[1] == 'x' && end - at >= 4 && hex_digit(at[2]) >= 0 && hex_digit(at[3]) >= 0) {
        s->at += 4;
        return (char)(hex_digit(at[2]) * 16 + hex_digit(at[3]));
    }
    scan_fail(s, "unknown escape");
    return 0;
}

sprat_string scan_quoted(scanner *s) {
    const char *end = scan_peek(s) ? end_of_quoted(s->at, s->end) : s->end;
    if (end == s->end) {
        scan_fail(s, "the string does not end");
    }
    char *bytes = scan_allocate(s, (size_t)(end - s->at), 1);
    size_t size = 0;
    for (s->at += bytes != NULL; s->at < end;) {
        bytes[size++] = (char)(*s->at == '\\' ? scan_escape(s, end) : *s->at++);
    }
    s->at += s->status == SPRAT_OK;
    return (sprat_string){bytes ? bytes : "", size};
}

sprat_string scan_label(scanner *s) {
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        return scan_quoted(s);
    }
    const char *start = s->at;
    while (s->at < s->end && !is_space(*s->at) && !strchr(",:{}[]()'\"", *s->at)) {
        s->at++;
    }
    if (s->at == start) {
        scan_expected(s, "a label");
        return (sprat_string){"", 0};
    }
    return (sprat_string){start, (size_t)(s->at - start)};
}

static char *without_spaces(char *name) {
    const char *end = name + strlen(name);
    char *to = name;
    for (const char *at = name; at < end;) {
        const char *last = *at == '"' ? end_of_quoted(at, end) : at;
        size_t size = (size_t)(last - at) + (last < end);
        if (!is_space(*at)) {
            to = (char *)memmove(to, at, size) + size;
        }
        at += size;
    }
    *to = 0;
    return name;
}

const char *scan_feature(scanner *s, const char *name) {
    const char *start = s->at;
    if (scan_peek(s) != '(') {
        s->at = s->status == SPRAT_OK ? start : s->at;
    } else {
        const char *at = s->at;
        for (int open = 0; at < s->end && (open += (*at == '(') - (*at == ')')) > 0;) {
            at = *at == '"' ? end_of_quoted(at, s->end) : at;
            at += at < s->end;
        }
        if (at == s->end) {
            scan_fail(s, "this '(' is not closed");
            return "";
        }
        s->at = at + 1;
    }
    while (s->at + 1 < s->end && *s->at == '.' && is_name_part(s->at[1])) {
        do {
            s->at++;
        } while (s->at < s->end && is_name_part(*s->at));
    }
    char *whole = arena_format(s->memory, "%s%.*s", name, (int)(s->at - start), start);
    return scan_check(s, whole ? SPRAT_OK : fail_memory()) ? without_spaces(whole) : "";
}

const char *feature_name(const char *name, arena *memory) {
    char *copy = arena_string(memory, name ? name : "");
    return copy ? without_spaces(copy) : NULL;
}

double string_number(sprat_string string) {
    /* The exponent keeps clear of denormals, infinities and everyday numbers. */
    uint64_t digest =
        digest_bytes(digest_number(0, (int64_t)string.size), string.data, string.size);
    uint64_t bits = (digest & 0x8FFFFFFFFFFFFFFFU) | 0x5000000000000000U;
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}
