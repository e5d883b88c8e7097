#include "formats/nnef/lexer.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_SHOWN = 40 };

status fail_at(status code, const char *file, position at) {
    return fail_within(code, "%s, line %d, column %d", file, at.line, at.column);
}

void lexer_fail(lexer *l, status code) {
    l->status = l->status == SPRAT_OK ? fail_at(code, l->source.file, l->at) : l->status;
    l->kind = TOKEN_END;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_hexadecimal(char c) {
    return is_digit(c) || (c >= 'A' && c <= 'F');
}

static char peek(const lexer *l, size_t ahead) {
    return (char)(l->next + ahead < l->source.size ? l->source.data[l->next + ahead] : 0);
}

static bool at_end(const lexer *l) {
    return l->next >= l->source.size;
}

static bool at_line_end(const lexer *l) {
    return peek(l, 0) == '\n' || (peek(l, 0) == '\r' && peek(l, 1) != '\n');
}

static void step(lexer *l) {
    if (at_line_end(l) && l->line < INT32_MAX) {
        l->line++;
        l->line_start = l->next + 1;
    }
    l->next++;
}

static void skip_space(lexer *l) {
    for (bool in_comment = false; !at_end(l); step(l)) {
        char c = peek(l, 0);
        in_comment = (in_comment || c == '#') && !at_line_end(l) && c != '\f';
        if (!in_comment && c != ' ' && (c < '\t' || c > '\r')) {
            return;
        }
    }
}

static void skip_digits(lexer *l) {
    while (is_digit(peek(l, 0))) {
        l->next++;
    }
}

static token_kind scan_number(lexer *l) {
    skip_digits(l);
    size_t whole_end = l->next;
    if (peek(l, 0) == '.') {
        l->next++;
        skip_digits(l);
    }
    size_t sign = peek(l, 1) == '-' || peek(l, 1) == '+';
    if ((peek(l, 0) == 'e' || peek(l, 0) == 'E') && is_digit(peek(l, 1 + sign))) {
        l->next += 1 + sign;
        skip_digits(l);
    }
    return l->next == whole_end ? TOKEN_INTEGER : TOKEN_SCALAR;
}

static token_kind scan_quoted(lexer *l, token_kind kind) {
    char quote = peek(l, 0);
    for (l->next++; peek(l, 0) != quote; step(l)) {
        l->next += peek(l, 0) == '\\';
        if (peek(l, 0) == '\0') {
            lexer_fail(l, fail(SPRAT_ERROR_MODEL, "expected a %c to end this string", quote));
            return TOKEN_END;
        }
    }
    l->next++;
    return kind;
}

static token_kind scan(lexer *l) {
    char c = peek(l, 0);
    char second = peek(l, 1);
    if (c == 'i' && second == '"') {
        l->next++;
        return scan_quoted(l, TOKEN_ESCAPED_NAME);
    }
    if (c == '"' || c == '\'') {
        return scan_quoted(l, TOKEN_STRING);
    }
    if (is_digit(c)) {
        return scan_number(l);
    }
    if (is_letter(c)) {
        while (is_letter(peek(l, 0)) || is_digit(peek(l, 0))) {
            l->next++;
        }
        return TOKEN_NAME;
    }
    bool compares = second == '=' && (c == '<' || c == '>' || c == '=' || c == '!');
    bool doubled = second == c && (c == '&' || c == '|');
    l->next += compares || doubled || (c == '-' && second == '>') ? 2 : 1;
    return TOKEN_SIGN;
}

void lexer_advance(lexer *l) {
    if (l->status != SPRAT_OK) {
        return;
    }
    skip_space(l);
    l->at = (position){l->line, (int)min_i64((int64_t)(l->next - l->line_start) + 1, INT32_MAX)};
    l->start = l->source.data + l->next;
    l->kind = at_end(l) ? TOKEN_END : scan(l);
    l->size = (size_t)(l->source.data + l->next - l->start);
}

lexer lexer_start(source_text source, arena *memory) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t skipped = source.size >= 3 && memcmp(source.data, byte_order_mark, 3) == 0 ? 3 : 0;
    lexer l = {
        .source = source, .memory = memory, .next = skipped, .line_start = skipped, .line = 1};
    lexer_advance(&l);
    return l;
}

bool lexer_is(const lexer *l, const char *spelling) {
    return (l->kind == TOKEN_NAME || l->kind == TOKEN_SIGN) && l->start[0] == spelling[0] &&
           strlen(spelling) == l->size && memcmp(l->start, spelling, l->size) == 0;
}

bool lexer_accept(lexer *l, const char *spelling) {
    bool found = lexer_is(l, spelling);
    if (found) {
        lexer_advance(l);
    }
    return found;
}

static void refuse(lexer *l, const char *quote, const char *what) {
    if (l->status != SPRAT_OK) {
        return;
    }
    int shown = 0;
    while (shown < (int)min_i64((int64_t)l->size, LONGEST_SHOWN) && l->start[shown] >= ' ' &&
           l->start[shown] <= '~') {
        shown++;
    }
    if (l->kind == TOKEN_END) {
        error_set("the end of the file");
    } else if (shown == 0) {
        error_set("the byte 0x%02X", (uint8_t)l->start[0]);
    } else {
        error_set("'%.*s'", shown, l->start);
    }
    lexer_fail(l, fail(SPRAT_ERROR_MODEL, "expected %s%s%s, but found %s", quote, what, quote,
                       error_message()));
}

void lexer_expected(lexer *l, const char *what) {
    refuse(l, "", what);
}

void lexer_expect(lexer *l, const char *spelling) {
    if (!lexer_accept(l, spelling)) {
        refuse(l, "'", spelling);
    }
}

/* A backslash keeps the next character; \xHH, which only sprat writes, is that byte. */
static void unescape(char *string) {
    char *to = string;
    for (const char *from = string; *from; from++) {
        bool escaped = *from == '\\';
        from += escaped;
        *to = *from;
        if (escaped && *from == 'x' && is_hexadecimal(from[1]) && is_hexadecimal(from[2])) {
            *to = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
            from += 2;
        }
        to++;
    }
    *to = '\0';
}

static char *copy(lexer *l, const char *start, size_t size) {
    char *string = l->status == SPRAT_OK ? arena_text(l->memory, start, size) : NULL;
    if (!string && l->status == SPRAT_OK) {
        lexer_fail(l, fail_memory());
    }
    return string;
}

const char *lexer_text(lexer *l) {
    size_t opening = l->kind == TOKEN_ESCAPED_NAME ? 2 : l->kind == TOKEN_STRING;
    char *string = copy(l, l->start + opening, l->size - opening - (opening > 0));
    if (string && opening) {
        unescape(string);
    }
    return string ? string : "";
}

const char *lexer_raw(lexer *l) {
    if (l->kind == TOKEN_END || lexer_is(l, ";")) {
        return "";
    }
    while (!at_end(l) && peek(l, 0) != ';') {
        step(l);
    }
    const char *raw = copy(l, l->start, (size_t)(l->source.data + l->next - l->start));
    lexer_advance(l);
    return raw ? raw : "";
}
