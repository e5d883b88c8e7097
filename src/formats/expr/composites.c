/* The composite functions, written in the language itself. */
#include <math.h>
#include <string.h>

#include "formats/expr/syntax.h"

typedef struct composite {
    const char *name;
    const char *parameters; /* a letter for each; '*' for any number of dimensions */
    const char *body;       /* where "%s" stands for those dimensions, or for the length n */
    bool pairs_vectors;
} composite;

/* A cross-encoder's input: start, a, separator, b, separator and padding. */
#define TOKENS(body) "tensor<float>(d0[1],d1[%s])(" body ")"
#define TOKEN_IDS(start, separator)                                                       \
    TOKENS("if(d1 < 1, " start ", if(d1 < 1 + sum(a > 0), a{d0:(d1 - 1)}, "               \
           "if(d1 < 2 + sum(a > 0), " separator ", if(d1 < 2 + sum(a > 0) + sum(b > 0), " \
           "b{d0:(d1 - 2 - sum(a > 0))}, if(d1 < 3 + sum(a > 0) + sum(b > 0), " separator \
           ", 0)))))")

static const composite composites[] = {
    {.name = "argmax", .parameters = "t*", .body = "t == reduce(t, max%s)"},
    {.name = "argmin", .parameters = "t*", .body = "t == reduce(t, min%s)"},
    {"cosine_similarity", "abd", "sum(a * b, d) / sqrt(sum(a * a, d) * sum(b * b, d))", true},
    {"euclidean_distance", "abd", "sqrt(sum((a - b) ^ 2, d))", true},
    {.name = "expand", .parameters = "td", .body = "t * tensor<int8>(d[1])(1)"},
    {.name = "l1_normalize", .parameters = "td", .body = "t / sum(t, d)"},
    {.name = "l2_normalize", .parameters = "td", .body = "t / sqrt(sum(t * t, d))"},
    {.name = "matmul", .parameters = "abd", .body = "sum(a * b, d)"},
    {.name = "softmax", .parameters = "td", .body = "exp(t) / sum(exp(t), d)"},
    {.name = "top",
     .parameters = "nt",
     .body = "t * filter_subspaces(cell_order(t, max) < n, f(s)(s))"},
    {.name = "xw_plus_b", .parameters = "xwbd", .body = "sum(x * w, d) + b"},
    {.name = "tokenInputIds", .parameters = "nab", .body = TOKEN_IDS("101", "102")},
    {.name = "customTokenInputIds", .parameters = "csnab", .body = TOKEN_IDS("c", "s")},
    {.name = "tokenTypeIds",
     .parameters = "nab",
     .body = TOKENS("d1 >= 2 + sum(a > 0) && d1 < 3 + sum(a > 0) + sum(b > 0)")},
    {.name = "tokenAttentionMask",
     .parameters = "nab",
     .body = TOKENS("d1 < 3 + sum(a > 0) + sum(b > 0)")},
};

static const composite *find_composite(const char *name) {
    for (size_t i = 0; i < COUNT_OF(composites); i++) {
        if (strcmp(composites[i].name, name) == 0) {
            return &composites[i];
        }
    }
    return NULL;
}

bool is_composite(const char *name) {
    return find_composite(name) != NULL;
}

/* Its nodes have no place, so that errors point at the call. */
static const syntax *scan_supplied(scanner *s, library *l, const text *body,
                                   const definition *within) {
    scanner inner = scanner_open(text_string(body), body->size, s->memory);
    inner.source = NULL;
    scan_check(&inner, body->failed ? fail_memory() : SPRAT_OK);
    const syntax *tree = scan_expression(&inner, l, within);
    scan_check(s, inner.status);
    return tree;
}

static void add_parameter(scanner *s, definition *d, const char *name) {
    if (scan_check(s, name ? SPRAT_OK : fail_memory())) {
        SCAN_APPEND(s, d->parameters, d->parameter_count, name);
    }
}

void define_composite(scanner *s, library *l, const char *name, syntax *call) {
    const composite *c = find_composite(name);
    definition *d = scan_allocate(s, 1, sizeof *d);
    if (!d) {
        return;
    }
    *d = (definition){.name = name, .pairs_vectors = c->pairs_vectors};
    call->callee = d;
    for (const char *letter = c->parameters; *letter && *letter != '*'; letter++) {
        add_parameter(s, d, arena_text(s->memory, letter, 1));
    }
    text filling = {0}, body = {0};
    for (int i = 1; strchr(c->parameters, '*') && i < call->operand_count && i <= MAX_DIMENSIONS;
         i++) {
        add_parameter(s, d, arena_format(s->memory, "d%d", i));
        text_format(&filling, ", d%d", i);
    }
    const char *gap = strstr(c->body, "%s"), *length = strchr(c->parameters, 'n');
    if (gap && length) {
        ptrdiff_t index = length - c->parameters;
        if (index >= call->operand_count || call->operands[index]->kind != SYNTAX_NUMBER) {
            s->at = call->place.at;
            scan_fail(s, "%s needs its length as a plain number", name);
            return;
        }
        text_format(&filling, "%.0f", floor(call->operands[index]->number));
    }
    text_append(&body, c->body, gap ? (size_t)(gap - c->body) : strlen(c->body));
    text_format(&body, "%s%s", text_string(&filling), gap ? gap + 2 : "");
    body.failed |= filling.failed;
    text_free(&filling);
    d->body = s->status == SPRAT_OK ? scan_supplied(s, l, &body, d) : NULL;
    text_free(&body);
}

const syntax *generator_body(scanner *s, library *l, const tensor_type *t, bool diagonal) {
    const char *names[MAX_DIMENSIONS];
    text body = {0};
    text_format(&body, "%d", diagonal);
    for (int i = 0; i < t->count; i++) {
        names[i] = t->dimensions[i].name;
        text_format(&body, diagonal ? " && %s == %s" : " + %s", names[i], names[0]);
    }
    const syntax *tree = scan_supplied(
        s, l, &body, &(definition){.name = "", .parameters = names, .parameter_count = t->count});
    text_free(&body);
    return tree;
}
