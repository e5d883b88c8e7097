#include "support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

/* Blocks are chained so that a leak checker sees that they are kept on purpose. */
typedef union block {
    union block *previous;
    max_align_t alignment;
} block;

static block *last_block;

static _Noreturn void die_of_memory(void) {
    fputs("sprat: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
    ptrdiff_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        die_of_memory();
    }
    block *made = calloc(1, sizeof(block) + (size_t)bytes);
    if (!made) {
        die_of_memory();
    }
    made->previous = last_block;
    last_block = made;
    return made + 1;
}

void *grow(void *array, size_t count, size_t size) {
    bool full = (count & (count - 1)) == 0;
    if (!full) {
        return array;
    }
    void *larger = allocate(count ? 2 * count : 1, size);
    return count ? memcpy(larger, array, count * size) : larger;
}

static char *format_list(const char *format, va_list list) {
    va_list copy;
    va_copy(copy, list);
    size_t size = (size_t)vsnprintf(NULL, 0, format, copy) + 1;
    va_end(copy);
    char *text = allocate(size + 1, 1);
    vsnprintf(text, size, format, list);
    return text;
}

char *format_text(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *text = format_list(format, list);
    va_end(list);
    return text;
}

bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static bool reorders_text(wchar_t character) {
    return character == 0x061C || character == 0x200E || character == 0x200F ||
           (character >= 0x2028 && character <= 0x202E) ||
           (character >= 0x2066 && character <= 0x2069);
}

/* The C library accepts characters that JSON and SVG do not allow. */
static bool is_unicode(wchar_t character) {
    return character <= 0x10FFFF && character != 0xFFFE && character != 0xFFFF;
}

const char *shown_bytes(const char *bytes, size_t size) {
    char *text = allocate(size + 1, sizeof "\\xff" - 1);
    char *end = text;
    for (size_t i = 0; i < size;) {
        wchar_t character;
        size_t length = mbrtowc(&character, bytes + i, size - i, &(mbstate_t){0});
        if (length == 0 || length > size - i || iswcntrl((wint_t)character) ||
            reorders_text(character) || !is_unicode(character)) {
            end += sprintf(end, "\\x%02x", (unsigned char)bytes[i++]);
        } else {
            end = mempcpy(end, bytes + i, length);
            i += length;
        }
    }
    return text;
}

const char *shown(const char *text) {
    return shown_bytes(text, strlen(text));
}

static void report(const char *format, va_list list) {
    progress_end();
    char *rest = format_list(format, list);
    fputs("sprat: ", stderr);
    while (rest) {
        const char *line = strsep(&rest, "\n");
        fprintf(stderr, "%s\n%s", shown(line), rest ? "  " : "");
    }
}

void note(const char *format, ...) {
    va_list list;
    va_start(list, format);
    report(format, list);
    va_end(list);
}

void die(const char *format, ...) {
    va_list list;
    va_start(list, format);
    report(format, list);
    va_end(list);
    exit(EXIT_FAILURE);
}

void die_of_usage(const char *format, ...) {
    va_list list;
    va_start(list, format);
    report(format, list);
    va_end(list);
    exit(EXIT_USAGE);
}

void check(sprat_status status) {
    if (status) {
        die("%s", sprat_last_error());
    }
}

static size_t edit_distance(const char *a, const char *b) {
    size_t length = strlen(b);
    size_t *row = allocate(length + 1, sizeof *row);
    for (size_t j = 0; j <= length; j++) {
        row[j] = j;
    }
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            size_t shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[length];
}

const char *suggest(const char *name, const char *const *candidates, size_t count) {
    const char *suggestion = "";
    size_t nearest = 3;
    for (size_t i = 0; i < count; i++) {
        size_t distance = edit_distance(name, candidates[i]);
        if (distance < nearest) {
            nearest = distance;
            suggestion = format_text("; did you mean '%s'?", candidates[i]);
        }
    }
    return suggestion;
}

file_contents read_file(const char *path) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file) {
        die("cannot read %s: %s", path, strerror(errno));
    }
    char **data = (char **)allocate(1, sizeof *data);
    size_t size = 0;
    FILE *copy = open_memstream(data, &size);
    char chunk[1 << 16];
    for (size_t count; copy && (count = fread(chunk, 1, sizeof chunk, file)) > 0;) {
        if (fwrite(chunk, 1, count, copy) != count) {
            die_of_memory();
        }
    }
    if (!copy || ferror(file) || fclose(copy) != 0) {
        die("cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    return (file_contents){.path = path, .data = (uint8_t *)*data, .size = size};
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double last_progress;
static bool progress_showing;

void progress(const char *format, ...) {
    double now = seconds_now();
    if (now - last_progress < 0.1) {
        return;
    }
    last_progress = now;
    if (isatty(STDERR_FILENO)) {
        va_list list;
        va_start(list, format);
        fprintf(stderr, "\r\033[K%.78s", shown(format_list(format, list)));
        va_end(list);
        progress_showing = true;
    }
}

void progress_end(void) {
    if (progress_showing) {
        fputs("\r\033[K", stderr);
    }
    progress_showing = false;
    last_progress = 0;
}
