/* Recursive descent. After a failure the lexer is at its end, so every loop stops. */
#include <string.h>

#include "base/limits.h"
#include "formats/nnef/lexer.h"
#include "ops/text/cast_text.h"

enum { BRACKETS_PER_LEVEL = 2, POWER_PRECEDENCE = 6 };

typedef struct parser {
    lexer l;
    int depth;
    expression *calls;
    bool is_tract; /* there a minus sign is part of its number, even before ^ */
    /* Stands for whatever could not be allocated. */
    union {
        expression expression;
        fragment fragment;
    } spare;
} parser;

static void *allocate(parser *p, size_t size) {
    void *memory = arena_alloc(p->l.memory, 1, size);
    if (!memory) {
        lexer_fail(&p->l, fail_memory());
    }
    return memory ? memory : &p->spare;
}

static bool going(const parser *p) {
    return p->l.status == SPRAT_OK;
}

static bool descend(parser *p) {
    p->depth++;
    if (going(p) &&
        limit_depth(p->depth, BRACKETS_PER_LEVEL, "brackets and operators") != SPRAT_OK) {
        lexer_fail(&p->l, SPRAT_ERROR_LIMIT);
    }
    return going(p);
}

static bool at_name(const parser *p) {
    return p->l.kind == TOKEN_NAME || p->l.kind == TOKEN_ESCAPED_NAME;
}

static const char *take_text(parser *p) {
    const char *taken = lexer_text(&p->l);
    lexer_advance(&p->l);
    return taken;
}

static const char *parse_name(parser *p) {
    if (!at_name(p)) {
        lexer_expected(&p->l, "a name");
    }
    return take_text(p);
}

/* ---- Expressions ---- */

static expression *parse_expression(parser *p);
static expression *parse_primary(parser *p);
static expression *parse_binary(parser *p, int least_precedence);

static expression *make(parser *p, expression_kind kind) {
    expression *e = allocate(p, sizeof *e);
    *e = (expression){kind, .at = p->l.at};
    return e;
}

/* Adds a part after `last`, which is NULL for the first, and returns it. */
static expression *append(expression *whole, expression *last, expression *part) {
    *(last ? &last->next : &whole->first) = part;
    whole->count++;
    return part;
}

static expression *parse_number(parser *p, bool negative) {
    expression *e = make(p, p->l.kind == TOKEN_INTEGER ? EXPRESSION_INTEGER : EXPRESSION_SCALAR);
    bool fits = e->kind == EXPRESSION_INTEGER;
    for (size_t i = 0; fits && i < p->l.size; i++) {
        int digit = p->l.start[i] - '0';
        fits = !__builtin_mul_overflow(e->integer, 10, &e->integer) &&
               !__builtin_add_overflow(e->integer, negative ? -digit : digit, &e->integer);
    }
    /* tract writes large floats without a point. */
    if (!fits) {
        status read = cast_from_text(SPRAT_F64, &e->scalar, &(sprat_string){p->l.start, p->l.size},
                                     1, (cast_options){0}, p->l.memory);
        if (read != SPRAT_OK) {
            lexer_fail(&p->l, read);
        }
        e->kind = EXPRESSION_SCALAR;
        e->scalar = negative ? -e->scalar : e->scalar;
    }
    lexer_advance(&p->l);
    return e;
}

static bool at_number(const parser *p) {
    return p->l.kind == TOKEN_INTEGER || p->l.kind == TOKEN_SCALAR;
}

static bool is_followed_by(const parser *p, const char *sign) {
    lexer ahead = p->l;
    lexer_advance(&ahead);
    return lexer_is(&ahead, sign);
}

static const char *parse_argument_name(parser *p) {
    if (!at_name(p) || !is_followed_by(p, "=")) {
        return NULL;
    }
    const char *name = parse_name(p);
    lexer_advance(&p->l);
    return name;
}

static void parse_items(parser *p, expression *whole, const char *closing) {
    for (expression *last = NULL; going(p) && !lexer_accept(&p->l, closing);) {
        const char *name = whole->kind == EXPRESSION_CALL ? parse_argument_name(p) : NULL;
        last = append(whole, last, parse_expression(p));
        last->label = name;
        if (!lexer_accept(&p->l, ",") && !lexer_is(&p->l, closing)) {
            lexer_expected(&p->l, closing[0] == ')' ? "',' or ')'" : "',' or ']'");
        }
    }
}

static void parse_comprehension(parser *p, expression *e) {
    e->kind = EXPRESSION_COMPREHENSION;
    expression *last = NULL;
    do {
        if (!at_name(p) && !lexer_is(&p->l, "(")) {
            lexer_expected(&p->l, "a name");
        }
        last = append(e, last, parse_primary(p));
        lexer_expect(&p->l, "in");
        last = append(e, last, parse_binary(p, 0));
    } while (lexer_accept(&p->l, ","));
    last = append(e, last,
                  lexer_accept(&p->l, "if") ? parse_expression(p) : make(p, EXPRESSION_OMITTED));
    lexer_expect(&p->l, "yield");
    append(e, last, parse_expression(p));
    lexer_expect(&p->l, "]");
}

static bool at_type_name(const lexer *l) {
    return lexer_is(l, "scalar") || lexer_is(l, "integer") || lexer_is(l, "logical") ||
           lexer_is(l, "string") || lexer_is(l, "?");
}

/* Tells `f<scalar>(x)` from a comparison. */
static const char *parse_call_type(parser *p) {
    lexer ahead = p->l;
    if (!lexer_accept(&ahead, "<") || !at_type_name(&ahead)) {
        return NULL;
    }
    const char *type = lexer_text(&ahead);
    lexer_advance(&ahead);
    if (!lexer_accept(&ahead, ">") || !lexer_is(&ahead, "(")) {
        return NULL;
    }
    p->l = ahead;
    return type;
}

static expression *parse_named(parser *p) {
    expression *e = make(p, EXPRESSION_NAME);
    if (lexer_is(&p->l, "true") || lexer_is(&p->l, "false")) {
        e->kind = EXPRESSION_LOGICAL;
        e->integer = lexer_is(&p->l, "true");
    }
    e->text = take_text(p);
    const char *type = parse_call_type(p);
    if (lexer_accept(&p->l, "(")) {
        e->kind = EXPRESSION_CALL;
        e->type = type;
        e->next_call = p->calls;
        p->calls = e;
        parse_items(p, e, ")");
    }
    return e;
}

static expression *parse_primary(parser *p) {
    if (at_number(p)) {
        return parse_number(p, false);
    }
    if (at_name(p)) {
        return parse_named(p);
    }
    expression *e = make(p, EXPRESSION_ARRAY);
    if (p->l.kind == TOKEN_STRING) {
        e->kind = EXPRESSION_STRING;
        e->text = take_text(p);
    } else if (lexer_accept(&p->l, "(")) {
        e->kind = EXPRESSION_TUPLE;
        parse_items(p, e, ")");
        return e->count == 1 ? e->first : e;
    } else if (!lexer_accept(&p->l, "[")) {
        lexer_expected(&p->l, "an expression");
    } else if (lexer_accept(&p->l, "for")) {
        parse_comprehension(p, e);
    } else {
        parse_items(p, e, "]");
    }
    return e;
}

static expression *parse_bound(parser *p, const char *omitted_before) {
    return lexer_is(&p->l, omitted_before) ? make(p, EXPRESSION_OMITTED) : parse_expression(p);
}

static expression *parse_subscripts(parser *p, expression *sequence) {
    while (lexer_is(&p->l, "[")) {
        expression *e = make(p, EXPRESSION_SUBSCRIPT);
        lexer_advance(&p->l);
        expression *last = append(e, append(e, NULL, sequence), parse_bound(p, ":"));
        if (lexer_accept(&p->l, ":")) {
            e->kind = EXPRESSION_RANGE;
            append(e, last, parse_bound(p, "]"));
        }
        lexer_expect(&p->l, "]");
        sequence = e;
    }
    return sequence;
}

static expression *parse_unary(parser *p) {
    const char *operation = lexer_is(&p->l, "-")   ? "neg"
                            : lexer_is(&p->l, "!") ? "not"
                            : lexer_is(&p->l, "+") ? "copy"
                                                   : NULL;
    if (!operation) {
        return parse_subscripts(p, parse_primary(p));
    }
    position at = p->l.at;
    bool negative = lexer_is(&p->l, "-");
    lexer_advance(&p->l);
    if (negative && at_number(p) && (p->is_tract || !is_followed_by(p, "^"))) {
        return parse_number(p, true);
    }
    expression *e = make(p, EXPRESSION_OPERATOR);
    e->at = at;
    e->text = operation;
    append(e, NULL, parse_binary(p, POWER_PRECEDENCE));
    return e;
}

typedef struct infix {
    const char *sign, *operation;
    int precedence;
} infix;

static const infix *find_infix(const lexer *l) {
    static const infix all[] = {
        {"in", "in", 1}, {"&&", "and", 2},
        {"||", "or", 2}, {"<", "lt", 3},
        {"<=", "le", 3}, {">", "gt", 3},
        {">=", "ge", 3}, {"==", "eq", 3},
        {"!=", "ne", 3}, {"+", "add", 4},
        {"-", "sub", 4}, {"*", "mul", 5},
        {"/", "div", 5}, {"^", "pow", POWER_PRECEDENCE},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (lexer_is(l, all[i].sign)) {
            return &all[i];
        }
    }
    return NULL;
}

static expression *parse_binary(parser *p, int least_precedence) {
    expression *left = descend(p) ? parse_unary(p) : make(p, EXPRESSION_OMITTED);
    for (const infix *o = find_infix(&p->l); o && o->precedence >= least_precedence;
         o = find_infix(&p->l)) {
        expression *e = make(p, EXPRESSION_OPERATOR);
        e->text = o->operation;
        lexer_advance(&p->l);
        append(e, append(e, NULL, left), parse_binary(p, o->precedence + 1));
        left = e;
    }
    p->depth--;
    return left;
}

static expression *parse_expression(parser *p) {
    expression *first = parse_binary(p, 0);
    if (!lexer_is(&p->l, "if")) {
        return first;
    }
    expression *e = make(p, EXPRESSION_CHOICE);
    lexer_advance(&p->l);
    expression *last = append(e, append(e, NULL, first), parse_binary(p, 0));
    lexer_expect(&p->l, "else");
    if (descend(p)) {
        append(e, last, parse_expression(p));
    }
    p->depth--;
    return e;
}

/* ---- Statements and fragments ---- */

static statement *parse_statement(parser *p, const char *separator) {
    statement *s = allocate(p, sizeof *s);
    if (!at_name(p) && p->l.kind != TOKEN_STRING && !lexer_is(&p->l, "(") &&
        !lexer_is(&p->l, "[")) {
        lexer_expected(&p->l, "an assignment");
    }
    expression *target = parse_primary(p);
    if (lexer_is(&p->l, ",")) {
        expression *last = target;
        target = make(p, EXPRESSION_TUPLE);
        for (append(target, NULL, last); lexer_accept(&p->l, ",");) {
            last = append(target, last, parse_primary(p));
        }
    }
    lexer_expect(&p->l, separator);
    expression *source = parse_expression(p);
    lexer_expect(&p->l, ";");
    *s = (statement){.target = target, .source = source};
    return s;
}

static statement *parse_body(parser *p) {
    statement *first = NULL;
    lexer_expect(&p->l, "{");
    for (statement **end = &first; going(p) && !lexer_accept(&p->l, "}"); end = &(*end)->next) {
        *end = parse_statement(p, "=");
    }
    return first;
}

static bool accept_type_name(parser *p, parameter *typed) {
    bool found = at_type_name(&p->l);
    typed->is_generic = lexer_is(&p->l, "?");
    if (found) {
        lexer_advance(&p->l);
    }
    return found;
}

/* Types are not enforced, as in tract. */
static void parse_type(parser *p, parameter *typed) {
    typed->is_tensor = lexer_accept(&p->l, "tensor");
    if (typed->is_tensor) {
        lexer_expect(&p->l, "<");
        accept_type_name(p, typed);
        if (lexer_is(&p->l, ">=")) { /* the start of a default value */
            p->l.start++;
            p->l.size--;
            return;
        }
        lexer_expect(&p->l, ">");
    } else if (lexer_accept(&p->l, "(")) {
        for (bool more = descend(p); more; more = lexer_accept(&p->l, ",")) {
            parse_type(p, &(parameter){0});
        }
        p->depth--;
        lexer_expect(&p->l, ")");
    } else if (!accept_type_name(p, typed)) {
        lexer_expected(&p->l, "a type");
    }
    for (; lexer_accept(&p->l, "["); typed->is_tensor = false) {
        lexer_expect(&p->l, "]");
    }
}

static parameter *parse_parameters(parser *p, int *count) {
    parameter *first = NULL;
    lexer_expect(&p->l, "(");
    for (parameter **end = &first; going(p) && !lexer_accept(&p->l, ")"); end = &(*end)->next) {
        parameter item = {.name = parse_name(p)};
        if (lexer_accept(&p->l, ":")) {
            parse_type(p, &item);
        }
        item.fallback = lexer_accept(&p->l, "=") ? parse_expression(p) : NULL;
        if (!lexer_accept(&p->l, ",") && !lexer_is(&p->l, ")")) {
            lexer_expected(&p->l, "',' or ')'");
        }
        *end = allocate(p, sizeof item);
        **end = item;
        ++*count;
    }
    return first;
}

static fragment parse_head(parser *p) {
    fragment f = {.name = parse_name(p)};
    if (lexer_accept(&p->l, "<")) {
        lexer_expect(&p->l, "?");
        f.default_type = lexer_accept(&p->l, "=") ? parse_name(p) : NULL;
        lexer_expect(&p->l, ">");
    }
    f.parameters = parse_parameters(p, &f.parameter_count);
    return f;
}

static fragment *keep(parser *p, fragment f) {
    fragment *kept = allocate(p, sizeof f);
    *kept = f;
    return kept;
}

static fragment *parse_fragment(parser *p, bool may_be_declared) {
    fragment f = parse_head(p);
    lexer_expect(&p->l, "->");
    f.results = parse_parameters(p, &f.result_count);
    f.body = may_be_declared && lexer_accept(&p->l, ";") ? NULL : parse_body(p);
    return keep(p, f);
}

static void parse_version(parser *p) {
    lexer_expect(&p->l, "version");
    if (p->l.kind != TOKEN_SCALAR) {
        lexer_expected(&p->l, "a version such as 1.0");
    } else if (strcmp(lexer_text(&p->l), "1.0") != 0) {
        lexer_fail(&p->l, fail(SPRAT_ERROR_UNSUPPORTED,
                               "the file is in version %.20s of NNEF, and sprat reads 1.0",
                               lexer_text(&p->l)));
    }
    lexer_advance(&p->l);
    lexer_expect(&p->l, ";");
}

status parse_document(source_text source, arena *memory, document *result) {
    parser p = {.l = lexer_start(source, memory)};
    *result = (document){0};
    parse_version(&p);
    for (extension **end = &result->extensions; lexer_accept(&p.l, "extension");
         end = &(*end)->next) {
        const char *name = parse_name(&p);
        p.is_tract = p.is_tract || strncmp(name, "tract_", strlen("tract_")) == 0;
        *end = allocate(&p, sizeof **end);
        **end = (extension){.name = name, .argument = lexer_raw(&p.l)};
        lexer_expect(&p.l, ";");
    }
    for (fragment **end = &result->fragments; lexer_accept(&p.l, "fragment"); end = &(*end)->next) {
        *end = parse_fragment(&p, true);
    }
    if (!lexer_accept(&p.l, "graph")) {
        lexer_expected(&p.l, "'fragment' or 'graph'");
    }
    result->graph = parse_fragment(&p, false);
    if (p.l.kind != TOKEN_END) {
        lexer_expected(&p.l, "the end of the file");
    }
    result->calls = p.calls;
    result->has_tract_extension = p.is_tract;
    return p.l.status;
}

status parse_statements(source_text source, const char *separator, arena *memory,
                        statement **result) {
    parser p = {.l = lexer_start(source, memory)};
    *result = NULL;
    for (statement **end = result; p.l.kind != TOKEN_END; end = &(*end)->next) {
        *end = parse_statement(&p, separator);
    }
    return p.l.status;
}

status parse_lone_expression(source_text source, arena *memory, expression **result) {
    parser p = {.l = lexer_start(source, memory)};
    *result = parse_expression(&p);
    if (p.l.kind != TOKEN_END) {
        lexer_expected(&p.l, "the end of the expression");
    }
    return p.l.status;
}

status parse_builtin(const char *definition, arena *memory, fragment **result) {
    static parameter sole_result = {.name = "result"};
    static expression sole_target = {EXPRESSION_NAME, .text = "result"};
    parser p = {
        .l = lexer_start(
            (source_text){.file = definition, .data = definition, .size = strlen(definition)},
            memory)};
    fragment f = parse_head(&p);
    if (lexer_accept(&p.l, "->")) {
        f.results = parse_parameters(&p, &f.result_count);
        f.body = parse_body(&p);
    } else if (lexer_accept(&p.l, "=")) {
        f.results = &sole_result;
        f.result_count = 1;
        f.body = allocate(&p, sizeof *f.body);
        *f.body = (statement){.target = &sole_target, .source = parse_expression(&p)};
    }
    if (p.l.kind != TOKEN_END) {
        lexer_expected(&p.l, "the end of the definition");
    }
    *result = keep(&p, f);
    return p.l.status;
}
