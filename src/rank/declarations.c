/* Inputs, constants, fields and models, as a schema or a profile declares them. */
#include "rank/reader.h"

/* `name` or `kind(name)`, as a feature. NULL after a failure. */
static declaration *add_declaration(sprat_profile *p, scanner *s, const char *kind,
                                    const char *name) {
    declaration *d = scan_allocate(s, 1, sizeof *d);
    name = strchr(name, '(') ? name : arena_format(s->memory, "%s(%s)", kind, name);
    if (!d || !scan_check(s, name ? list_push(&p->declarations, d) : fail_memory())) {
        return NULL;
    }
    *d = (declaration){.name = name, .type = SCALAR_TYPE};
    return d;
}

/* Takes a type if one comes. Only a field may be of every kind of number. */
static bool scan_declared_type(scanner *s, bool is_field, declaration *d) {
    static const char *const numbers[] = {"float", "long", NULL};
    static const char *const field_numbers[] = {"int", "byte", "float16", "bool", NULL};
    scanner ahead = *s;
    const char *word = is_name_start(scan_peek(&ahead)) ? scan_name(&ahead, "") : "";
    if (is(word, "tensor") || is(word, "double")) {
        /* Vespa takes the cells of a declaration in the order of the sorted dimensions. */
        tensor_type written = scan_type(s);
        d->type = type_sorted(&written);
        return true;
    }
    d->string = is(word, "string") || (is_field && is(word, "uri"));
    d->boolean = is_field && is(word, "bool");
    bool typed =
        d->string || is_among(word, numbers) || (is_field && is_among(word, field_numbers));
    *s = typed || ahead.status != SPRAT_OK ? ahead : *s;
    return typed;
}

static void scan_value(scanner *s, bool typed, declaration *d) {
    if (scan_accept_word(s, "file")) {
        scan_expect(s, ":");
        d->file = scan_token(s);
    } else if (!d->string && (scan_peek(s) == '"' || scan_peek(s) == '\'')) {
        scan_fail(s, "%.80s takes no quotes, unless its type is string", d->name);
    } else if ((d->value = scan_literal(s, typed ? &d->type : NULL)) != NULL) {
        d->type = d->value->type;
    }
}

/* Two declarations agree if their types and values do, however they are spelled. */
static void note_input(reader *r, scanner *s, const char *start, const declaration *d) {
    text content = {0};
    text_format(&content, "%s %d %d %s ", type_label(&d->type).text, d->string, d->boolean,
                d->file ? d->file : "");
    if (d->value) {
        write_text(&content, d->value, SPRAT_FORM_LITERAL);
    }
    const char *kept = content.failed ? NULL : arena_string(s->memory, text_string(&content));
    note_setting(r, s, start, kept ? d->name : NULL, kept);
    text_free(&content);
}

/* A block of `name [type] [: value]`. Several may share a line, so a word that is no type must not
 * pass for the next name. */
void scan_inputs(reader *r, scanner *s) {
    scan_expect(s, "{");
    const char *previous = NULL; /* where the one before starts */
    bool had_value = false;
    while (block_goes_on(s)) {
        const char *start = s->at, *name = scan_feature(s, scan_name(s, "a name or '}'"));
        declaration *d = add_declaration(r->p, s, "query", name);
        if (!d) {
            return;
        }
        bool is_field = feature_arguments(name, "attribute") != NULL, bare = !strchr(name, '(');
        bool input = bare || feature_arguments(name, "query");
        bool same_line = previous && !memchr(previous, '\n', (size_t)(start - previous));
        bool typed = scan_declared_type(s, is_field, d), has_value = scan_accept(s, ":");
        if (bare ? same_line && !typed && !(had_value && has_value)
                 : !input && !is_field &&
                       (has_value || !typed || feature_arguments(name, "constant"))) {
            s->at = start;
            scan_fail(s,
                      "'%.80s' is neither query(name) nor one of an input's types: double, "
                      "float, long, string and tensor",
                      name);
        }
        if (has_value) {
            scan_value(s, typed, d);
        }
        note_input(r, s, start, d);
        previous = start;
        had_value = has_value;
    }
}

void scan_constants(reader *r, scanner *s) {
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        const char *start = s->at, *name = scan_feature(s, scan_name(s, "a name or '}'"));
        declaration *d = add_declaration(r->p, s, "constant", name);
        if (!d) {
            return;
        }
        if (!feature_arguments(d->name, "constant")) {
            s->at = start;
            scan_expected(s, "a constant's name");
        }
        bool typed = scan_declared_type(s, false, d);
        if (!scan_accept(s, ":") && is_name_start(scan_peek(s)) && !typed) {
            scan_expected(s, "':', or a type: double, float, long, string or tensor");
        }
        scan_value(s, typed, d);
        note_setting(r, s, start, d->name, NULL);
    }
}

/* The older form: `constant name { file: path  type: type }`. */
void scan_constant(reader *r, scanner *s) {
    const char *start = scan_place(s).at;
    declaration *d = add_declaration(r->p, s, "constant", scan_name(s, "the constant's name"));
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        bool file = scan_choice(s, (const char *const[]){"type", "file", NULL}, "'file' or 'type'");
        scan_expect(s, ":");
        d->file = file ? scan_token(s) : d->file;
        d->type = file ? d->type : scan_type(s);
    }
    note_setting(r, s, start, d ? d->name : NULL, NULL);
}

/* Vespa turns settings into these properties, so a profile could change its scores through them. */
static bool stands_for_setting(const char *key) {
    static const char *const starts[] = {
        "constant(",           "onnx(",        "rankingExpression(", "vespa.globalphase.",
        "vespa.hitcollector.", "vespa.match.", "vespa.rank.",        "vespa.summary.",
        "vespa.type."};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        found |= strncmp(key, starts[i], strlen(starts[i])) == 0;
    }
    return found;
}

static const char *scan_property_key(scanner *s) {
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        return feature_name(scan_token(s), s->memory);
    }
    const char *start = s->at;
    skip_to(s, ":\n}");
    const char *key = arena_text(s->memory, start, (size_t)(s->at - start));
    return key ? feature_name(key, s->memory) : NULL;
}

/* Apart from the defaults of the query's inputs, they tune features that the caller supplies. */
void scan_properties(reader *r, scanner *s) {
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        const char *start = s->at, *key = scan_property_key(s);
        if (!key) {
            scan_check(s, fail_memory());
            return;
        }
        if (stands_for_setting(key)) {
            s->at = start;
            scan_fail(s, "the property '%.80s' is not supported: write the setting itself", key);
        }
        scan_expect(s, ":");
        query_default given = {.place = scan_place(s), .yields = key[0] == '$'};
        if (!given.yields && !feature_arguments(key, "query")) {
            skip_to(s, ":\n}");
            if (s->at < s->end && *s->at == ':') {
                scan_fail(s, "each property needs a line of its own");
            }
            continue;
        }
        given.text = scan_token(s);
        given.input = given.yields ? arena_format(s->memory, "query(%s)", key + 1) : key;
        scan_check(s, given.input ? list_push(&r->p->defaults, given) : fail_memory());
        note_setting(r, s, start, arena_format(s->memory, "the property %s", key), given.text);
    }
}

/* A field of another type, such as an array, is no column. */
void scan_field(reader *r, scanner *s) {
    const char *name = scan_name(s, "the field's name");
    declaration typed = {.type = SCALAR_TYPE};
    if (!scan_accept_word(s, "type")) {
        scan_expected(s, "'type'");
    }
    bool known = scan_declared_type(s, true, &typed) && scan_peek(s) == '{';
    declaration *d = known ? add_declaration(r->p, s, "attribute", name) : NULL;
    if (d) {
        typed.name = d->name;
        *d = typed;
    }
    skip_to(s, "\n{}");
    if (scan_peek(s) == '{') {
        scan_expression_text(s);
    }
}

void scan_model(reader *r, scanner *s) {
    static const char *const tuning[] = {"execution-mode",  "gpu-device",     "interop-threads",
                                         "intraop-threads", "optimize-model", NULL};
    ranking_model *m = scan_allocate(s, 1, sizeof *m);
    if (!m || !scan_check(s, list_push(&r->p->models, m))) {
        return;
    }
    const char *start = scan_place(s).at;
    m->name = scan_name(s, "the model's name");
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        const char *word = scan_word(s, "'file', 'input' or 'output'");
        if (is(word, "input")) {
            named_expression source = {.name = scan_token(s)};
            source.expression.text = scan_expression_text(s);
            SCAN_APPEND(s, m->sources, m->source_count, source);
        } else if (is(word, "output")) {
            output_alias alias = {.output = scan_token(s)};
            scan_expect(s, ":");
            alias.alias = scan_token(s);
            SCAN_APPEND(s, m->aliases, m->alias_count, alias);
        } else if (is(word, "file") || is_among(word, tuning)) {
            scan_expect(s, ":");
            const char *token = scan_token(s);
            m->file = is(word, "file") ? token : m->file;
        } else {
            refuse_word(s, word, "an onnx-model");
        }
    }
    note_setting(r, s, start, arena_format(s->memory, "the onnx-model '%s'", m->name), NULL);
}
