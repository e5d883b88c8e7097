#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static bool make_room(text *t, size_t size) {
    t->failed = t->failed || list_grow(&t->data, &t->capacity, t->size + size + 1, 1) != SPRAT_OK;
    return !t->failed;
}

void text_append(text *t, const char *bytes, size_t size) {
    if (size > 0 && make_room(t, size)) {
        memcpy(t->data + t->size, bytes, size);
        t->size += size;
        t->data[t->size] = '\0';
    }
}

void text_format_list(text *t, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, arguments);
    if (size > 0 && make_room(t, (size_t)size)) {
        (void)vsnprintf(t->data + t->size, (size_t)size + 1, format, again);
        t->size += (size_t)size;
    }
    va_end(again);
}

void text_format(text *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_format_list(t, format, arguments);
    va_end(arguments);
}

const char *text_string(const text *t) {
    return t->data ? t->data : "";
}

void text_free(text *t) {
    mem_free(t->data);
    *t = (text){0};
}

label text_finish_label(text *t) {
    label result;
    int room = (int)(sizeof result.text - sizeof "...");
    while (t->size > (size_t)room && room > 0 && (t->data[room] & 0xC0) == 0x80) {
        room--; /* to the start of a character */
    }
    snprintf(result.text, sizeof result.text, "%.*s%s", room, text_string(t),
             t->size > (size_t)room ? "..." : "");
    text_free(t);
    return result;
}

enum { LONGEST_COMPARED = 127 };

static int lower_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* Levenshtein's, ignoring case. */
static int64_t edit_distance(const char *a, const char *b) {
    size_t columns = strnlen(b, LONGEST_COMPARED);
    int64_t row[LONGEST_COMPARED + 1];
    for (size_t j = 0; j <= columns; j++) {
        row[j] = (int64_t)j;
    }
    for (size_t i = 0; a[i] && i < LONGEST_COMPARED; i++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= columns; j++) {
            int64_t replaced = diagonal + (lower_case(a[i]) != lower_case(b[j - 1]));
            diagonal = row[j];
            row[j] = min_i64(replaced, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[columns];
}

const char *nearest_name(const char *name, const char *const *first, size_t count, size_t stride) {
    const char *nearest = NULL;
    int64_t least = (int64_t)(strnlen(name, LONGEST_COMPARED) + 2) / 3 + 1;
    for (size_t i = 0; i < count; i++) {
        const char *candidate = *(const char *const *)((const char *)first + i * stride);
        int64_t distance = candidate ? edit_distance(name, candidate) : least;
        if (distance < least) {
            least = distance;
            nearest = candidate;
        }
    }
    return nearest;
}

static int small_letter(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool same_letters_within(const char *a, const char *b, size_t size) {
    size_t i = 0;
    while (i < size && a[i] && small_letter(a[i]) == small_letter(b[i])) {
        i++;
    }
    return i == size || a[i] == b[i];
}

bool same_letters(const char *a, const char *b) {
    return same_letters_within(a, b, SIZE_MAX);
}

bool has_extension(const char *path, const char *extension) {
    size_t size = strlen(path), tail = strlen(extension);
    return size >= tail && same_letters(path + size - tail, extension);
}
