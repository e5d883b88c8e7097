/* jansson takes a failed allocation for bad syntax, or carries on without a byte of the token, so
 * errno is all that tells. It clears errno at the end of each number, so it is fed up to there. */
#include "base/error.h"

#ifdef SPRAT_HAVE_JANSSON

#include <errno.h>
#include <string.h>

#include "base/limits.h"
#include "formats/json.h"

typedef struct json_input {
    const char *at, *end;
    bool starved;
} json_input;

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static size_t feed_up_to_a_number(void *buffer, size_t room, void *context) {
    json_input *f = context;
    f->starved = f->starved || errno == ENOMEM;
    size_t most = f->starved ? 0 : (size_t)min_i64((int64_t)room, f->end - f->at);
    size_t size = 0;
    while (size < most && !is_digit(f->at[size])) {
        size++;
    }
    while (size < most && (is_digit(f->at[size]) || f->at[size] == '.')) {
        size++;
    }
    memcpy(buffer, f->at, size);
    f->at += size;
    return size;
}

/* jansson recurses, and its own limit is more than a small stack holds. */
static status check_nesting(const char *at, const char *end) {
    bool quoted = false, escaped = false;
    for (int depth = 0; at < end && depth >= 0; at++) {
        if (quoted || *at == '"') {
            quoted = quoted != (*at == '"' && !escaped);
            escaped = *at == '\\' && !escaped;
        } else if (*at == '[' || *at == '{') {
            TRY(limit_depth(++depth, 1, "the JSON's brackets"));
        } else {
            depth -= *at == ']' || *at == '}';
        }
    }
    return SPRAT_OK;
}

status parse_json(const char *bytes, size_t size, size_t flags, json_t **json,
                  json_error_t *error) {
    *json = NULL;
    TRY(check_nesting(bytes, bytes + size));
    /* An allocation that gets its memory in a second way leaves ENOMEM behind too. */
    for (int attempt = 0; attempt < 2; attempt++) {
        json_input f = {.at = bytes, .end = bytes + size};
        errno = 0;
        *json = json_load_callback(feed_up_to_a_number, &f, flags, error);
        if (!f.starved && errno != ENOMEM) {
            return SPRAT_OK;
        }
        json_decref(*json);
    }
    *json = NULL;
    return fail_memory();
}

#endif
