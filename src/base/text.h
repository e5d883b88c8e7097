/* Building text. */
#pragma once

#include <stdarg.h>

#include "base/error.h"

/* Starts as {0}. A failed allocation sets `failed`, and makes later appends do nothing. */
typedef struct text {
    char *data;
    size_t size, capacity;
    bool failed;
} text;

void text_append(text *t, const char *bytes, size_t size);
PRINTF_LIKE(2) void text_format(text *t, const char *format, ...);
void text_format_list(text *t, const char *format, va_list arguments);

/* Ends with a zero, and is never NULL. */
const char *text_string(const text *t);
void text_free(text *t);

/* A short piece of a message, returned by value and cut to fit: `shape_label(...).text`. */
typedef struct label {
    char text[200];
} label;

/* Turns `t` into a label, and frees it. */
label text_finish_label(text *t);

/* These take A to Z for a to z, whatever the locale. The first compares up to `size` bytes. */
bool same_letters_within(const char *a, const char *b, size_t size);
bool same_letters(const char *a, const char *b);
bool has_extension(const char *path, const char *extension);

/* The candidate that `name` is most likely a misspelling of, or NULL. Candidates are the string
 * pointers that lie `stride` bytes apart from `first` on, such as one member of an array of
 * structs. */
const char *nearest_name(const char *name, const char *const *first, size_t count, size_t stride);
