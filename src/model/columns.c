#include "model/columns.h"

#include <string.h>

#include "base/utf8.h"

#ifdef SPRAT_HAVE_UTF8PROC
#include <utf8proc.h>

/* Unicode's letters and numbers, which are Python's word characters, as converters use them. */
static bool is_letter_or_number(uint32_t c) {
    char kind = utf8proc_category_string((int32_t)c)[0];
    return kind == 'L' || kind == 'N';
}

static uint32_t lower_case(uint32_t c) {
    return (uint32_t)utf8proc_tolower((int32_t)c);
}
#else
/* Without Unicode's tables, a character outside ASCII matches only itself. */
static uint32_t lower_case(uint32_t c) {
    return c - 'A' < 26 ? c + ('a' - 'A') : c;
}

static bool is_letter_or_number(uint32_t c) {
    return c >= 0x80 || lower_case(c) - 'a' < 26 || c - '0' < 10;
}
#endif

typedef enum spelling { AS_WRITTEN, AS_CONVERTED, LOOSELY } spelling;

/* Reads a name as a converter would write it. */
typedef struct name_reader {
    const char *next, *end;
    bool starts_with_digit; /* so an underscore comes first */
} name_reader;

static name_reader name_reader_of(const char *name, spelling how) {
    static const char blanks[] = " \t\r\n";
    name_reader r = {.next = name, .end = name + strlen(name)};
    r.next += how == LOOSELY ? strspn(name, blanks) : 0;
    while (how == LOOSELY && r.end > r.next && strchr(blanks, r.end[-1])) {
        r.end--;
    }
    r.starts_with_digit = *r.next >= '0' && *r.next <= '9';
    return r;
}

/* All but letters, numbers and + turn into _. Gives 0 at the end. */
static uint32_t next_character(name_reader *r, spelling how) {
    if (r->starts_with_digit) {
        r->starts_with_digit = false;
        return '_';
    }
    if (r->next == r->end) {
        return 0;
    }
    uint32_t c = 0;
    size_t length = utf8_decode((const uint8_t *)r->next, (size_t)(r->end - r->next), &c);
    r->next += length ? length : 1;
    c = length && (is_letter_or_number(c) || c == '+') ? c : '_';
    return how == LOOSELY ? lower_case(c) : c;
}

static bool names_match(const char *column, const char *name, spelling how) {
    if (how == AS_WRITTEN) {
        return strcmp(column, name) == 0;
    }
    name_reader a = name_reader_of(column, how), b = name_reader_of(name, how);
    for (uint32_t c = next_character(&a, how); c == next_character(&b, how);
         c = next_character(&a, how)) {
        if (c == 0) {
            return true;
        }
    }
    return false;
}

size_t match_column(const char *name, const char *const *columns, size_t count, size_t places[2]) {
    size_t found = 0;
    for (spelling how = AS_WRITTEN; how <= LOOSELY && found == 0; how++) {
        for (size_t i = 0; i < count; i++) {
            if (names_match(columns[i], name, how) && found++ < 2) {
                places[found - 1] = i;
            }
        }
    }
    return found;
}
