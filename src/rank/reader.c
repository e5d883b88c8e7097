/* The syntax of schemas and rank profiles. */
#include "rank/reader.h"

#include <math.h>

#include "base/os/folder.h"

/* ---- Expressions and functions ---- */

/* What follows the word `expression`. `r` is NULL outside a profile. */
static scanner scan_expression_or_file(scanner *s, const reader *r) {
    scanner whole = scan_expression_text(s), line = whole;
    if (s->status != SPRAT_OK || !scan_accept_word(&line, "file") || !scan_accept(&line, ":")) {
        return whole;
    }
    const char *name = scan_token(&line);
    scan_expect_end(&line);
    if (!r) {
        scan_fail(&line, "only a rank profile can name a file");
    }
    if (!r || line.status != SPRAT_OK) {
        s->status = line.status;
        return whole;
    }
    const char *path = NULL, *suffix = has_extension(name, ".expression") ? "" : ".expression";
    input_file file = {0};
    status opened = profile_path(r->p, r->current->folder,
                                 arena_format(s->memory, "%s%s", name, suffix), &path);
    opened = opened ? opened : file_open_inside(r->p->root, path, false, &file);
    whole = scan_opened(opened, &file, s->memory);
    s->at = whole.status == SPRAT_OK ? s->at : line.at;
    scan_check(s, whole.status);
    return whole;
}

static function_text *scan_function(scanner *s, const reader *r) {
    function_text f = {0};
    definition *d = &f.definition;
    d->name = scan_name(s, "the function's name");
    if (is(d->name, "inline") && scan_peek(s) != '(') {
        d->name = scan_name(s, "the function's name");
    }
    for (int i = 0; (i > 0 || scan_accept(s, "(")) && scan_more(s, i, ")"); i++) {
        const char *parameter = scan_name(s, "a parameter's name");
        SCAN_APPEND(s, d->parameters, d->parameter_count, parameter);
    }
    scan_expect(s, "{");
    if (!scan_accept_word(s, "expression")) {
        scan_expected(s, "'expression'");
    }
    f.body = scan_expression_or_file(s, r);
    scan_expect(s, "}");
    function_text *kept = scan_allocate(s, 1, sizeof f);
    return kept ? memcpy(kept, &f, sizeof f) : NULL;
}

status link_functions(library *l, function_text *const *functions, size_t count) {
    for (size_t i = 0; i < count; i++) {
        definition *d = &functions[i]->definition;
        TRY(map_put(&l->functions, d->name, strlen(d->name), d));
    }
    for (size_t i = 0; i < count; i++) {
        function_text *f = functions[i];
        if (library_function(l, f->definition.name) == &f->definition) {
            f->definition.body = scan_expression(&f->body, l, &f->definition);
            TRY(f->body.status);
        }
    }
    return SPRAT_OK;
}

status define_functions(expression_set *set, const char *written) {
    scanner s = scanner_open(written, strlen(written), &set->library.memory);
    function_text **functions = NULL;
    int count = 0;
    while (scan_accept_word(&s, "function")) {
        function_text *f = scan_function(&s, NULL);
        scan_append(&s, &functions, &count, &f, sizeof(function_text *));
    }
    scan_expect_end(&s);
    TRY(s.status);
    return link_functions(&set->library, functions, (size_t)count);
}

/* ---- Profiles ---- */

static double scan_setting(scanner *s, bool count) {
    scan_expect(s, ":");
    const char *start = s->at;
    double sign = !count && scan_accept(s, "-") ? -1 : 1, number = 0;
    if (!scan_number(s, &number) || (count && number != floor(number))) {
        s->at = start;
        scan_expected(s, count ? "a whole number" : "a number");
    }
    return count ? fmin(number, 0x1p62) : sign * number;
}

static void scan_phase(reader *r, scanner *s, int stage) {
    phase *f = &r->p->phases[stage];
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        const char *start = s->at, *word = scan_word(s, "'expression' or '}'");
        /* There is one node, so its count is the total. */
        const char *name =
            word + (strncmp(word, "total-", strlen("total-")) ? 0 : strlen("total-"));
        double number = 0;
        if (is(word, "expression")) {
            f->expression.text = scan_expression_or_file(s, r);
        } else if (stage != FIRST_PHASE && is(name, "rerank-count")) {
            f->rerank_count = (int64_t)(number = scan_setting(s, true));
        } else if (stage == FIRST_PHASE && is(name, "keep-rank-count")) {
            f->keep_count = (int64_t)(number = scan_setting(s, true));
        } else if (is(word, "rank-score-drop-limit")) {
            f->drops = true;
            f->drop_limit = number = scan_setting(s, false);
        } else {
            refuse_word(s, word, phase_names[stage]);
        }
        note_setting(r, s, start, arena_format(s->memory, "the %s of %s", name, phase_names[stage]),
                     is(word, "expression") ? NULL : arena_format(s->memory, "%a", number));
    }
}

/* These tune matching and the text features, which the caller supplies: settings with a value, with
 * a field's name as well, and with a block, and those that a block holds. */
static const char *const matching_values[] = {"approximate-threshold",
                                              "exploration-slack",
                                              "filter-first-exploration",
                                              "filter-first-threshold",
                                              "filter-threshold",
                                              "min-hits-per-thread",
                                              "num-search-partitions",
                                              "num-threads-per-search",
                                              "post-filter-threshold",
                                              "prefetch-tensors",
                                              "strict",
                                              "target-hits-max-adjustment-factor",
                                              "termwise-limit",
                                              NULL};
static const char *const matching_fields[] = {"rank", "rank-type", "weight", NULL};
static const char *const matching_blocks[] = {"match-phase", "significance", "weakand", NULL};
static const char *const matching_block_values[] = {"adjust-target",
                                                    "allow-drop-all",
                                                    "attribute",
                                                    "element-gap",
                                                    "evaluation-point",
                                                    "filter-threshold",
                                                    "max-filter-coverage",
                                                    "max-hits",
                                                    "order",
                                                    "pre-post-filter-tipping-point",
                                                    "stopword-limit",
                                                    "total-max-hits",
                                                    "use-model",
                                                    NULL};

static void skip_value(scanner *s, const char *word, const char *const *known, const char *within) {
    if (!is_among(word, known)) {
        refuse_word(s, word, within);
    }
    scan_expect(s, ":");
    scan_token(s);
}

static void skip_matching_setting(scanner *s, const char *word) {
    bool of_field = is_among(word, matching_fields);
    if (of_field) {
        scan_word(s, "a field's name");
    }
    if (is(word, "rank-features")) {
        scan_expression_text(s);
    } else if (of_field && scan_accept(s, ":")) {
        scan_token(s);
    } else if (of_field || is_among(word, matching_blocks)) {
        scan_expect(s, "{");
        while (block_goes_on(s)) {
            skip_value(s, scan_word(s, "a setting or '}'"), matching_block_values, word);
        }
    } else if (!is(word, "ignore-default-rank-features")) {
        skip_value(s, word, matching_values, "a rank profile");
    }
}

void scan_profile_setting(reader *r, scanner *s) {
    const char *word = scan_word(s, "a setting or '}'"), *start = s->at;
    for (int stage = 0; stage < PHASE_COUNT; stage++) {
        if (is(word, phase_names[stage])) {
            scan_phase(r, s, stage);
            return;
        }
    }
    if (is(word, "function") || is(word, "macro")) {
        function_text *f = scan_function(s, r);
        if (f && scan_check(s, list_push(&r->p->functions, f))) {
            note_setting(r, s, start,
                         arena_format(s->memory, "the function '%s'", f->definition.name), NULL);
        }
    } else if (is(word, "inputs")) {
        scan_inputs(r, s);
    } else if (is(word, "constants")) {
        scan_constants(r, s);
    } else if (is(word, "match-features") || is(word, "summary-features")) {
        scan_features(r, s, is(word, "summary-features"));
    } else if (is(word, "onnx-model")) {
        scan_model(r, s);
    } else if (is(word, "rank-properties")) {
        scan_properties(r, s);
    } else {
        skip_matching_setting(s, word);
    }
}

/* ---- Schemas ---- */

/* Takes `[name] [inherits names]`, and tells whether it inherits. */
static bool scan_heading(scanner *s) {
    bool inherits = scan_accept_word(s, "inherits");
    if (!inherits && scan_peek(s) != '{') {
        scan_word(s, "a name");
        inherits = scan_accept_word(s, "inherits");
    }
    for (bool more = inherits; more; more = scan_accept(s, ",")) {
        scan_word(s, "a name");
    }
    return inherits;
}

static void skip_block(scanner *s) {
    if (scan_peek(s) != '{') {
        scan_expected(s, "'{'");
    }
    scan_expression_text(s);
}

static void add_profile(reader *r, scanner *s) {
    profile_text *t = scan_allocate(s, 1, sizeof *t);
    if (!t || !scan_check(s, list_push(&r->profiles, t))) {
        return;
    }
    const char *name = scan_word(s, "the profile's name");
    *t = (profile_text){.name = name, .folder = r->folder, .text = *s};
    if (s->status == SPRAT_OK && map_get(&r->profiles_by_name, name, strlen(name))) {
        s->at -= strlen(name);
        scan_fail(s, "there are two rank profiles '%.80s'", name);
    }
    scan_check(s, s->status ? s->status : map_put(&r->profiles_by_name, name, strlen(name), t));
    skip_to(s, "{");
    scan_expression_text(s);
}

/* Notes where each profile lies, and reads what a schema declares for all of them. */
static void scan_statement(reader *r, scanner *s, bool inside) {
    static const char *const blocks[] = {"annotation", "document-summary", "fieldset", "struct",
                                         NULL};
    static const char *const lines[] = {
        "compression", "documentid", "import", "index", "raw-as-base64-in-summary",
        "stemming",    NULL};
    scanner statement = *s;
    const char *word = scan_word(s, "'schema' or 'rank-profile'");
    if (is(word, "rank-profile")) {
        add_profile(r, s);
    } else if (inside ? is(word, "document") : is(word, "schema") || is(word, "search")) {
        r->schema = inside ? r->schema : scan_word(s, "the schema's name");
        r->inherits_schema |= scan_heading(s);
        scan_expect(s, "{");
        if (scan_descend(s)) {
            while (block_goes_on(s)) {
                scan_statement(r, s, true);
            }
            s->depth--;
        }
    } else if (!inside) {
        s->at -= s->status == SPRAT_OK ? strlen(word) : 0;
        scan_expected(s, "'schema' or 'rank-profile'");
    } else if (is(word, "field")) {
        scan_field(r, s);
    } else if (is(word, "onnx-model") || is(word, "constant") || is_among(word, blocks)) {
        scan_check(s, is_among(word, blocks) ? SPRAT_OK : list_push(&r->shared, statement));
        scan_heading(s);
        skip_block(s);
    } else if (is_among(word, lines)) {
        skip_to(s, "\n{}");
        if (scan_peek(s) == '{') {
            skip_block(s);
        }
    } else {
        refuse_word(s, word, "a schema");
    }
}

static status scan_file(reader *r, scanner *s) {
    while (scan_place(s).at != s->end) {
        scan_statement(r, s, false);
    }
    return s->status;
}

/* A missing file is no failure. */
static status scan_optional_file(reader *r, const char *path) {
    input_file file;
    status read = path ? file_open_inside(r->p->root, path, true, &file) : fail_memory();
    if (read == SPRAT_OK && file.path) {
        scanner s = scan_opened(read, &file, &r->p->expressions.library.memory);
        read = scan_file(r, &s);
    }
    return read && path ? fail_within(read, "in '%s'", strrchr(path, '/') + 1) : read;
}

/* One that the file lacks may have a file of its own, where Vespa would look for it. */
status find_profile(reader *r, const char *name, profile_text **found) {
    if (!map_get(&r->profiles_by_name, name, strlen(name)) && r->p->from_file &&
        !strchr(name, '/')) {
        TRY(scan_optional_file(r,
                               arena_format(&r->p->expressions.library.memory, "%s/%s/%s.profile",
                                            r->p->folder, r->schema ? r->schema : ".", name)));
    }
    *found = map_get(&r->profiles_by_name, name, strlen(name));
    return SPRAT_OK;
}

status refuse_profile_name(const reader *r, const char *name) {
    text names = {0};
    for (size_t i = 0; i < r->profiles.count; i++) {
        text_format(&names, "%s%s", i ? ", " : "", r->profiles.items[i]->name);
    }
    label all = text_finish_label(&names);
    if (r->profiles.count == 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "there is no rank profile");
    }
    const char *note = r->inherits_schema ? " (what a schema inherits is not read)" : "";
    return name ? fail(SPRAT_ERROR_ARGUMENT, "there is no rank profile '%s'%s, only: %s", name,
                       note, all.text)
                : fail(SPRAT_ERROR_ARGUMENT, "name one of the rank profiles: %s", all.text);
}

/* A file in schemas/NAME/ belongs to schemas/NAME.sd, whose fields and profiles it sees. */
static status scan_own_schema(reader *r) {
    const char *path = r->p->schema_path;
    if (r->schema || !path || check_folder_inside(r->p->root, path) != SPRAT_OK) {
        return SPRAT_OK;
    }
    r->folder = arena_format(&r->p->expressions.library.memory, "%s/..", r->p->folder);
    status read = r->folder ? scan_optional_file(r, path) : fail_memory();
    r->folder = r->p->folder;
    r->schema = NULL;
    return read;
}

static status choose_profile(reader *r, scanner *s, const char *name) {
    TRY(scan_file(r, s));
    profile_text *chosen = !name && r->profiles.count == 1 ? r->profiles.items[0] : NULL;
    TRY(scan_own_schema(r));
    TRY(chosen ? SPRAT_OK : find_profile(r, name ? name : "default", &chosen));
    return chosen ? apply_chosen_profile(r, chosen) : refuse_profile_name(r, name);
}

status read_profile(sprat_profile *p, const char *written, const char *path, const char *name) {
    arena *memory = &p->expressions.library.memory;
    input_file file;
    scanner s = path ? scan_opened(file_open(path, &file), &file, memory)
                     : scanner_open(written, strlen(written), memory);
    reader r = {.p = p, .folder = p->folder};
    status result = choose_profile(&r, &s, name);
    mem_free(r.profiles.items);
    map_free(&r.profiles_by_name);
    mem_free(r.applied.items);
    mem_free(r.shared.items);
    mem_free(r.settings.items);
    return result;
}
