#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

enum { MESSAGE_SIZE = 4096, PREFIX_SIZE = MESSAGE_SIZE / 4, LONG_NAME = 32 };

/* Fixed, so that reporting a lack of memory needs none. */
static _Thread_local char message[MESSAGE_SIZE];

/* Formats such as "'%.200s'" cut a long name, maybe in a character. Gives what is left of that. */
static size_t stump_length(const char *at, size_t name_length) {
    size_t length = 1;
    while (length < 3 && (at[length] & 0xC0) == 0x80) {
        length++;
    }
    bool starts_one = (uint8_t)at[0] >= 0xC2 && (uint8_t)at[0] <= 0xF4;
    return starts_one && name_length >= LONG_NAME && strchr("'.", at[length]) ? length : 0;
}

/* Backslashes stay as they are, so text that has been through here once passes unchanged. */
void copy_escaped(char *to, size_t room, const char *from) {
    char *last = to + room - sizeof "\\xff";
    const char *end = from + strlen(from), *name = from;
    while (from < end && to <= last) {
        uint32_t c = 0;
        size_t length = utf8_decode((const uint8_t *)from, (size_t)(end - from), &c);
        size_t stump = length ? 0 : stump_length(from, (size_t)(from - name));
        name = c == '\'' ? from : name;
        if (stump) {
            from += stump;
        } else if (length == 0 || is_control_character(c)) {
            to += sprintf(to, "\\x%02x", (uint8_t)*from++);
        } else {
            to = mempcpy(to, from, length);
            from += length;
        }
    }
    *to = '\0';
}

static void format_escaped(char *to, size_t room, const char *format, va_list arguments) {
    char raw[MESSAGE_SIZE];
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    copy_escaped(to, room, raw);
}

void error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    format_escaped(message, sizeof message, format, arguments);
    va_end(arguments);
}

void error_prefix(const char *format, ...) {
    char prefix[PREFIX_SIZE];
    va_list arguments;
    va_start(arguments, format);
    format_escaped(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    size_t length = strlen(prefix), rest = strlen(message) + 1;
    /* Deep nesting must not push the cause out of the message. */
    if (length + 2 + rest <= MESSAGE_SIZE) {
        memmove(message + length + 2, message, rest);
        memcpy(mempcpy(message, prefix, length), (char[]){':', ' '}, 2);
    }
}

void error_add_line(const char *format, ...) {
    char line[PREFIX_SIZE];
    va_list arguments;
    va_start(arguments, format);
    format_escaped(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t length = strlen(message);
    if (length + 1 + strlen(line) < MESSAGE_SIZE) {
        message[length] = '\n';
        memcpy(message + length + 1, line, strlen(line) + 1);
    }
}

const char *error_message(void) {
    return message;
}
