/* Numbers, strings and identifiers as text. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "formats/nnef/tensor_file.h"
#include "formats/nnef/writer.h"
#include "ops/text/cast_text.h"

/* With a suffix, the name of a file must fit the 100 bytes of a plain tar. */
enum { LONGEST_STEM = 72 };

bool writer_check(writer *w, status result) {
    w->status = w->status == SPRAT_OK ? result : w->status;
    return w->status == SPRAT_OK;
}

const char *writer_keep(writer *w, text *t) {
    const char *kept = t->failed ? NULL : arena_text(&w->arena, text_string(t), t->size);
    text_free(t);
    writer_check(w, kept ? SPRAT_OK : fail_memory());
    return kept ? kept : "";
}

const char *writer_format(writer *w, const char *format, ...) {
    text out = {0};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&out, format, arguments);
    va_end(arguments);
    return writer_keep(w, &out);
}

const char *integers_text(writer *w, const int64_t *items, int count) {
    text out = {0};
    text_format(&out, "[");
    for (int i = 0; i < count; i++) {
        text_format(&out, "%s%" PRId64, i ? ", " : "", items[i]);
    }
    text_format(&out, "]");
    return writer_keep(w, &out);
}

/* Without a point, a number would be an integer. */
static const char *with_point(writer *w, const char *digits) {
    int mantissa = (int)strcspn(digits, "e");
    return strchr(digits, '.') ? digits
                               : writer_format(w, "%.*s.0%s", mantissa, digits, digits + mantissa);
}

const char *double_text(writer *w, double number) {
    sprat_string digits = {0};
    if (!isfinite(number)) {
        return isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
    }
    return writer_check(w, cast_to_text(&digits, SPRAT_F64, &number, 1, &w->arena))
               ? with_point(w, digits.data)
               : "";
}

/* The shortest digits are kept unless reading them through a double would round twice. */
const char *scalar_text(writer *w, float number) {
    sprat_string digits = {0};
    double read = 0;
    bool exact = isfinite(number) &&
                 writer_check(w, cast_to_text(&digits, SPRAT_F32, &number, 1, &w->arena)) &&
                 writer_check(w, cast_from_text(SPRAT_F64, &read, &digits, 1, (cast_options){0},
                                                &w->arena)) &&
                 (float)read == number;
    return exact ? with_point(w, digits.data) : double_text(w, number);
}

const char *logical_text(bool logical) {
    return logical ? "true" : "false";
}

/* A label is cut short when memory runs out, which a file must not be. */
const char *type_text(writer *w, dtype type) {
    label name = dtype_label(type);
    dtype read = SPRAT_NONE;
    writer_check(w, type_named(name.text, &read) == SPRAT_OK && read == type ? SPRAT_OK
                                                                             : fail_memory());
    return writer_format(w, "%s", name.text);
}

void print_string(text *out, const char *string) {
    text_append(out, "\"", 1);
    for (const char *c = string, *end = c + strlen(c); c < end;) {
        uint32_t character = 0;
        size_t length = utf8_decode((const uint8_t *)c, (size_t)(end - c), &character);
        if (length == 0 || is_control_character(character)) {
            text_format(out, "\\x%02X", (uint8_t)*c++);
        } else {
            text_append(out, "\\", *c == '"' || *c == '\\');
            text_append(out, c, length);
            c += length;
        }
    }
    text_append(out, "\"", 1);
}

void note_name(text *table, const char *identifier, const char *name) {
    if (strcmp(identifier, name) != 0) {
        text_format(table, "%s\n    (\"%s\", ", table->size ? "," : "", identifier);
        print_string(table, name);
        text_format(table, ")");
    }
}

/* ---- Identifiers ---- */

static bool is_letter(char c) {
    return (c | ' ') >= 'a' && (c | ' ') <= 'z';
}

static bool is_plain(char c) {
    return is_letter(c) || (c >= '0' && c <= '9');
}

static bool is_reserved(const char *stem) {
    static const char *const words[] = {
        "version", "extension", "fragment", "graph",    "tensor",    "integer", "scalar",
        "logical", "string",    "for",      "in",       "if",        "else",    "yield",
        "nan",     "NaN",       "shape_of", "range_of", "length_of",
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcmp(stem, words[i]) == 0) {
            return true;
        }
    }
    /* Some parsers take these for literals, whatever follows. */
    return !is_letter(stem[0]) || strncmp(stem, "inf", 3) == 0 || strncmp(stem, "true", 4) == 0 ||
           strncmp(stem, "false", 5) == 0;
}

/* The end of a long name says the most. */
static const char *stem_of(writer *w, const char *name) {
    name += max_i64((int64_t)strlen(name) - LONGEST_STEM, 0);
    while (*name && !is_plain(*name)) {
        name++;
    }
    char stem[LONGEST_STEM + 1] = {0};
    for (size_t i = 0; name[i]; i++) {
        stem[i] = (char)(is_plain(name[i]) ? name[i] : '_');
    }
    return writer_format(w, "%s%s", is_reserved(stem) ? "t_" : "", stem);
}

/* Gives NULL if the identifier was free, and else its count of numbered forms. */
static int *take(writer *w, const char *identifier) {
    size_t size = strlen(identifier);
    char *key = arena_text(&w->arena, identifier, size);
    int *count = arena_new(&w->arena, int, 1);
    if (!writer_check(w, key && count ? SPRAT_OK : fail_memory()) || !key) {
        return NULL;
    }
    for (size_t i = 0; i < size; i++) {
        key[i] = (char)(is_letter(key[i]) ? key[i] | ' ' : key[i]);
    }
    int *earlier = map_get(&w->taken, key, size);
    writer_check(w, earlier ? SPRAT_OK : map_put(&w->taken, key, size, count));
    return earlier;
}

const char *new_identifier(writer *w, const char *name) {
    if (!name) {
        return writer_format(w, "_%d", ++w->nameless_count);
    }
    const char *stem = stem_of(w, name);
    int *count = take(w, stem);
    while (count) {
        const char *numbered = writer_format(w, "%s_%d", stem, ++*count);
        if (!take(w, numbered)) {
            return numbered;
        }
    }
    return stem;
}
