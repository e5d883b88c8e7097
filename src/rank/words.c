/* The words, lines and blocks of schemas and profiles. */
#include "rank/reader.h"

const char *scan_word(scanner *s, const char *what) {
    const char *start = scan_place(s).at;
    while (s->at < s->end && (is_name_part(*s->at) || *s->at == '-' || *s->at == '.')) {
        s->at++;
    }
    if (s->at == start) {
        scan_expected(s, what);
    }
    char *word = scan_allocate(s, (size_t)(s->at - start) + 1, 1);
    return word ? memcpy(word, start, (size_t)(s->at - start)) : "";
}

bool is_among(const char *word, const char *const *words) {
    while (*words && !is(word, *words)) {
        words++;
    }
    return *words != NULL;
}

/* The last character of the comment or the string that starts at `at`. A string ends in its line.
 */
static const char *end_of_opaque(const char *at, const char *end) {
    const char *last = at;
    for (bool escaped = false; last + 1 < end && last[1] != '\n';) {
        last++;
        if (*at != '#' && *last == *at && !escaped) {
            break;
        }
        escaped = !escaped && *last == '\\';
    }
    return last;
}

void skip_to(scanner *s, const char *stops) {
    for (int64_t open = 0; s->at < s->end; s->at++) {
        char c = *s->at;
        if (open == 0 && c != 0 && strchr(stops, c)) {
            return;
        }
        if (c == '#' || c == '"' || c == '\'') {
            s->at = end_of_opaque(s->at, s->end);
        }
        open += (c == '{') - (c == '}');
    }
}

scanner scan_expression_text(scanner *s) {
    bool braced = scan_accept(s, "{");
    if (!braced && !scan_accept(s, ":")) {
        scan_expected(s, "':' or '{'");
    }
    scanner inner = *s;
    skip_to(s, braced ? "}" : "\n}");
    inner.end = s->at;
    if (braced && !scan_accept(s, "}")) {
        s->at = inner.at - (s->status == SPRAT_OK);
        scan_fail(s, "this '{' is not closed");
    }
    return inner;
}

bool block_goes_on(scanner *s) {
    if (scan_peek(s) == 0) {
        scan_expected(s, "'}'");
    }
    return s->status == SPRAT_OK && !scan_accept(s, "}");
}

const char *scan_token(scanner *s) {
    sprat_string token = {scan_place(s).at, 0};
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        token = scan_quoted(s);
    } else {
        while (s->at < s->end && !strchr(" \t\r\n:}#", *s->at)) {
            s->at++;
        }
        token.size = (size_t)(s->at - token.data);
    }
    if (token.size == 0) {
        scan_expected(s, "a name or a path");
    }
    char *copy = scan_allocate(s, token.size + 1, 1);
    return copy ? memcpy(copy, token.data, token.size) : "";
}

scanner scan_opened(status opened, input_file *file, arena *memory) {
    uint8_t *bytes = NULL;
    status read = opened ? opened : file_read_all(file, &bytes);
    scanner s =
        read ? (scanner){.source = NULL, .at = "", .end = "", .memory = memory, .status = read}
             : scanner_open((const char *)bytes, file->size, memory);
    mem_free(bytes);
    file_close(file);
    return s;
}

void refuse_word(scanner *s, const char *word, const char *within) {
    s->at -= s->status == SPRAT_OK ? strlen(word) : 0;
    scan_fail(s, "'%.80s' is not a setting of %s that sprat knows", word, within);
}
