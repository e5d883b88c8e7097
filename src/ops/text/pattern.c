#include "ops/text/pattern.h"

#ifdef SPRAT_HAVE_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/memory.h"
#include "base/os/stack.h"
#include "base/utf8.h"
#include "base/watch.h"
#include "ops/text/re2_syntax.h"

enum { WORKSPACE_INTS = 4096, WORK_PER_BYTE = 2, SPARE_BYTES = 256 };
enum { REPORTED_STEPS = 4096, STEP_WORK = 8 };

typedef struct pattern {
    pcre2_code *code;
    /* Backtracking, which is compiled to machine code, finds the first match and not the longest.
     * That is as good if the match is whole, or the pattern offers no choice. */
    bool backtracks;
} pattern;

struct pattern_set {
    bool whole;
    size_t code_bytes;
    int64_t count;
    pattern items[];
};

static label describe_error(int code) {
    label words = {{0}};
    pcre2_get_error_message(code, (PCRE2_UCHAR *)words.text, sizeof words.text);
    return words;
}

static void *allocate(size_t size, void *unused) {
    (void)unused;
    return mem_alloc(size);
}

static void release(void *block, void *unused) {
    (void)unused;
    mem_free(block);
}

static int stack_runs_out(uint32_t depth, void *ran_out) {
    return *(bool *)ran_out = stack_is_short((int)depth);
}

static status compile_translation(const translation *t, pattern *p) {
    /* A callout before each item lets us count the work. */
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX |
                       PCRE2_AUTO_CALLOUT | (t->unicode ? PCRE2_UCP : 0);
    pcre2_general_context *memory =
        t->pattern.failed ? NULL : pcre2_general_context_create(allocate, release, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int error = PCRE2_ERROR_HEAP_FAILED;
    bool too_deep = false;
    if (context) {
        size_t offset = 0;
        pcre2_set_newline(context, PCRE2_NEWLINE_LF); /* the default depends on the build */
        pcre2_set_compile_recursion_guard(context, stack_runs_out, &too_deep);
        pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
        p->code = pcre2_compile((PCRE2_SPTR)text_string(&t->pattern), t->pattern.size, options,
                                &error, &offset, context);
    }
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    if (p->code) {
        return SPRAT_OK;
    }
    if (too_deep) {
        return fail(SPRAT_ERROR_LIMIT, "its groups nest too deeply for this thread's stack");
    }
    return error == PCRE2_ERROR_HEAP_FAILED
               ? fail_memory()
               : fail(error == PCRE2_ERROR_PATTERN_TOO_LARGE ? SPRAT_ERROR_LIMIT
                                                             : SPRAT_ERROR_MODEL,
                      "%s", describe_error(error).text);
}

static status compile_pattern(pattern_set *set, sprat_string source, pattern *p) {
    translation t = {0};
    if (set->whole) { /* machine code ignores PCRE2_ENDANCHORED */
        text_format(&t.pattern, "\\A(?:");
    }
    status result = translate_re2(source, &t);
    if (set->whole) {
        text_format(&t.pattern, ")\\z");
    }
    result = result == SPRAT_OK ? compile_translation(&t, p) : result;
    text_free(&t.pattern);
    if (result != SPRAT_OK) {
        return fail_within(result, "the pattern '%.*s'%s", (int)min_i64((int64_t)source.size, 200),
                           source.size ? source.data : "",
                           result == SPRAT_ERROR_MODEL ? " is invalid" : "");
    }
    size_t bytes = 0;
    pcre2_pattern_info(p->code, PCRE2_INFO_SIZE, &bytes);
    set->code_bytes += bytes;
    p->backtracks = set->whole || !t.offers_choice;
    if (p->backtracks) { /* where this fails, the pattern is interpreted */
        pcre2_jit_compile(p->code, PCRE2_JIT_COMPLETE);
    }
    return SPRAT_OK;
}

static void destroy_set(void *form) {
    pattern_set *set = form;
    for (int64_t i = 0; i < set->count; i++) {
        pcre2_code_free(set->items[i].code);
    }
    mem_free(set);
}

typedef struct request {
    const tensor *sources;
    bool whole;
} request;

static status build_set(void *context, void **form) {
    const request *r = context;
    pattern_set *set = *form =
        mem_calloc(1, sizeof *set + (size_t)r->sources->count * sizeof(pattern));
    if (!set) {
        return fail_memory();
    }
    *set = (pattern_set){.whole = r->whole, .count = r->sources->count};
    status result = SPRAT_OK;
    for (int64_t i = 0; i < set->count && result == SPRAT_OK; i++) {
        result = compile_pattern(set, ((const sprat_string *)r->sources->data)[i], &set->items[i]);
    }
    if (result != SPRAT_OK) {
        destroy_set(set);
    }
    return result;
}

status patterns_of(tensor *sources, bool whole, const pattern_set **result) {
    static const packing compiling = {.build = build_set, .destroy = destroy_set};
    return tensor_packed(sources, &compiling, &whole, sizeof whole, &(request){sources, whole},
                         (const void **)result);
}

typedef struct match_budget {
    int64_t left;
    size_t position; /* at the last callout */
} match_budget;

struct matcher {
    const pattern_set *set;
    pcre2_match_context *context;
    pcre2_match_data *data;
    match_budget backtracking, stepping, *current;
    int64_t unreported; /* steps not yet reported to the watch */
};

static void *take_from_heap(size_t size, void *heap) {
    return arena_alloc(heap, 1, size);
}

static void leave_in_heap(void *block, void *heap) {
    (void)block, (void)heap;
}

/* A repeat of one character runs with no callout, so the distance that it covers counts too. */
static int count_work(pcre2_callout_block *callout, void *context) {
    matcher *m = context;
    match_budget *a = m->current;
    size_t now = callout->current_position;
    int64_t steps = 1 + (int64_t)(now > a->position ? now - a->position : 0);
    a->left -= steps;
    a->position = now;
    m->unreported += steps;
    if (m->unreported >= REPORTED_STEPS) {
        a->left = watch_stops(STEP_WORK * m->unreported) ? -1 : a->left;
        m->unreported = 0;
    }
    return a->left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

status matcher_create(const pattern_set *patterns, arena *heap, matcher **result) {
    enum { HEAP_KIB = 1024 };
    pcre2_general_context *memory =
        pcre2_general_context_create(take_from_heap, leave_in_heap, heap);
    matcher *m = *result = memory ? arena_new(heap, matcher, 1) : NULL;
    if (!m) {
        return fail_memory();
    }
    *m = (matcher){.set = patterns,
                   .context = pcre2_match_context_create(memory),
                   .data = pcre2_match_data_create(1, memory)};
    if (!m->context || !m->data) {
        return fail_memory();
    }
    pcre2_set_callout(m->context, count_work, m);
    pcre2_set_heap_limit(m->context, HEAP_KIB);
    return SPRAT_OK;
}

status matcher_begin(matcher *m, sprat_string subject) {
    /* PCRE2 would check the rest of the text again for every token. */
    const uint8_t *bytes = (const uint8_t *)subject.data;
    for (size_t at = 0, length = 0; at < subject.size; at += length) {
        uint32_t character = 0;
        length = utf8_decode(bytes + at, subject.size - at, &character);
        if (length == 0) {
            return fail(SPRAT_ERROR_SHAPE, "the text is not UTF-8 at byte %zu", at);
        }
    }
    size_t work = WORK_PER_BYTE * (subject.size + SPARE_BYTES) * m->set->code_bytes;
    m->backtracking.left = m->stepping.left = (int64_t)work;
    return SPRAT_OK;
}

/* Follows all choices at once, so that no pattern takes exponential time. */
static int step_through(matcher *m, const pattern *p, sprat_string part, size_t from,
                        uint32_t options) {
    int workspace[WORKSPACE_INTS];
    m->current = &m->stepping;
    m->current->position = from;
    return pcre2_dfa_match(p->code, (PCRE2_SPTR)part.data, part.size, from, options, m->data,
                           m->context, workspace, WORKSPACE_INTS);
}

status matcher_find(matcher *m, int64_t index, sprat_string part, size_t from,
                    sprat_string *match) {
    const pattern *p = &m->set->items[index];
    uint32_t options = PCRE2_NO_UTF_CHECK | (m->set->whole ? 0 : PCRE2_NOTEMPTY);
    part.data = part.size ? part.data : "";
    int found = PCRE2_ERROR_CALLOUT;
    if (p->backtracks && m->backtracking.left > 0) {
        m->current = &m->backtracking;
        m->current->position = from;
        found = pcre2_match(p->code, (PCRE2_SPTR)part.data, part.size, from, options, m->data,
                            m->context);
    }
    if (found < PCRE2_ERROR_NOMATCH) {
        TRY(watch_status());
        m->backtracking.left = p->backtracks ? 0 : m->backtracking.left;
        found = step_through(m, p, part, from, options);
    }
    if (found == PCRE2_ERROR_NOMEMORY) {
        return fail_memory();
    }
    if (found < PCRE2_ERROR_NOMATCH) {
        TRY(watch_status());
        return fail(SPRAT_ERROR_LIMIT, "the pattern cannot be matched: %s",
                    found == PCRE2_ERROR_CALLOUT ? "it takes too many steps on this text"
                                                 : describe_error(found).text);
    }
    const size_t *ends = pcre2_get_ovector_pointer(m->data);
    *match =
        found >= 0 ? (sprat_string){part.data + ends[0], ends[1] - ends[0]} : (sprat_string){0};
    return SPRAT_OK;
}
#else
static status refuse(void) {
    return fail(SPRAT_ERROR_UNSUPPORTED,
                "this build lacks regular expressions: install libpcre2-dev and rebuild");
}

status patterns_of(tensor *sources, bool whole, const pattern_set **result) {
    (void)sources, (void)whole, (void)result;
    return refuse();
}

status matcher_create(const pattern_set *patterns, arena *heap, matcher **result) {
    (void)patterns, (void)heap, (void)result;
    return refuse();
}

status matcher_begin(matcher *m, sprat_string subject) {
    (void)m, (void)subject;
    return refuse();
}

status matcher_find(matcher *m, int64_t index, sprat_string part, size_t from,
                    sprat_string *match) {
    (void)m, (void)index, (void)part, (void)from, (void)match;
    return refuse();
}
#endif
