#include "ops/text/strings.h"

#ifdef SPRAT_HAVE_UTF8PROC
#include <string.h>
#include <utf8proc.h>

enum {
    DOTTED_I = 0x130,
    DOTLESS_I = 0x131,
    COMBINING_DOT = 0x307,
    SHARP_S = 0xDF,
    SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    MOST_GROWTH = 2, /* in bytes, from "i" to its dotted capital */
};

static bool is_cased(int32_t c) {
    utf8proc_category_t kind = utf8proc_category(c);
    return kind == UTF8PROC_CATEGORY_LU || kind == UTF8PROC_CATEGORY_LL ||
           kind == UTF8PROC_CATEGORY_LT;
}

/* Accents, and the punctuation inside words. */
static bool is_passed_over(int32_t c) {
    utf8proc_category_t kind = utf8proc_category(c);
    return kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME ||
           kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_LM ||
           kind == UTF8PROC_CATEGORY_SK || c == '\'' || c == '.' || c == ':' || c == 0xB7 ||
           c == 0x2018 || c == 0x2019;
}

/* Whether the nearest character that counts, from `at` on in one direction, is a cased letter. */
static bool letter_is_next(const uint8_t *bytes, int64_t size, int64_t at, int direction) {
    for (; at >= 0 && at < size; at += direction) {
        int32_t c = 0;
        bool starts_one = utf8proc_iterate(bytes + at, size - at, &c) > 0;
        if (starts_one && !is_passed_over(c)) {
            return is_cased(c);
        }
    }
    return false;
}

static int32_t change_letter(const letter_case_attrs *attrs, int32_t c) {
    if (attrs->upper) {
        return attrs->turkic && c == 'i' ? DOTTED_I : c == SHARP_S ? c : utf8proc_toupper(c);
    }
    return attrs->turkic && c == 'I' ? DOTLESS_I : utf8proc_tolower(c);
}

/* Lower case is Unicode's full mapping, as in Python, with which vocabularies are made. */
static size_t change_text(const letter_case_attrs *attrs, const uint8_t *from, int64_t size,
                          uint8_t *to) {
    const uint8_t *start = to;
    uint8_t first = attrs->upper ? 'a' : 'A';
    for (int64_t at = 0; at < size;) {
        int32_t c = from[at];
        int64_t length =
            c < 0x80 && !attrs->turkic ? 0 : utf8proc_iterate(from + at, size - at, &c);
        if (length <= 0) {
            *to++ = from[at] ^ ((uint8_t)(from[at] - first) < 26 ? 'a' ^ 'A' : 0);
            at++;
            continue;
        }
        bool ends_word = c == SIGMA && !attrs->upper && letter_is_next(from, size, at - 1, -1) &&
                         !letter_is_next(from, size, at + length, 1);
        to += utf8proc_encode_char(ends_word ? FINAL_SIGMA : change_letter(attrs, c), to);
        if (c == DOTTED_I && !attrs->upper && !attrs->turkic) {
            to += utf8proc_encode_char(COMBINING_DOT, to);
        }
        at += length;
    }
    return (size_t)(to - start);
}

static status run_letter_case(const step *s, const run_context *c) {
    const sprat_string *from = s->in->data;
    sprat_string *to = s->out->data;
    for (int64_t i = 0, count = view_count(s->out); i < count; i++) {
        uint8_t *bytes = arena_alloc(c->heap, from[i].size, MOST_GROWTH);
        if (!bytes) {
            return fail_memory();
        }
        to[i].size =
            change_text(s->attrs, (const uint8_t *)from[i].data, (int64_t)from[i].size, bytes);
        to[i].data = (const char *)bytes;
    }
    return SPRAT_OK;
}

static status infer_letter_case(inference *c) {
    return infer_on_strings(c, 1);
}
#else
#define run_letter_case NULL

static status infer_letter_case(inference *c) {
    (void)c;
    return fail(SPRAT_ERROR_UNSUPPORTED,
                "this build cannot change the case of text: install libutf8proc-dev and rebuild");
}
#endif

const op op_letter_case = {
    .name = "letter_case",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(letter_case_attrs),
    .fields =
        (const field[]){FIELD(letter_case_attrs, upper), FIELD(letter_case_attrs, turkic), {0}},
    .infer = infer_letter_case,
    .run = run_letter_case,
    .map_axis = map_axis_of_strings,
};
