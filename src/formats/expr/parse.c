#include <string.h>

#include "base/os/stack.h"
#include "formats/expr/syntax.h"
#include "kernels/functions.h"

const definition *library_function(const library *l, const char *name) {
    return map_get(&l->functions, name, strlen(name));
}

status library_mention(library *l, const char *feature) {
    if (map_get(&l->mentioned, feature, strlen(feature))) {
        return SPRAT_OK;
    }
    TRY(map_put(&l->mentioned, feature, strlen(feature), l));
    return list_push(&l->features, feature);
}

void library_free(library *l) {
    for (size_t i = 0; i < l->literals.count; i++) {
        value_free(l->literals.items[i]);
    }
    mem_free(l->literals.items);
    mem_free(l->features.items);
    map_free(&l->mentioned);
    map_free(&l->functions);
    arena_free(&l->memory);
}

typedef struct local_names {
    const char **names;
    int count;
    const struct local_names *outer;
} local_names;

typedef struct parser {
    scanner *s;
    library *library;
    const local_names *locals;
} parser;

/* Stands in for every node after a failure. */
static _Thread_local syntax spare;

static const syntax *parse(parser *p);

static syntax *new_node(parser *p, syntax_kind kind, place where) {
    syntax *n = scan_allocate(p->s, 1, sizeof *n);
    n = n ? n : &spare;
    *n = (syntax){kind, .place = where};
    return n;
}

static void add_operand(parser *p, syntax *n, const syntax *operand) {
    scan_append(p->s, &n->operands, &n->operand_count, &operand, sizeof(syntax *));
}

static void add_name(parser *p, syntax *n, const char *name) {
    SCAN_APPEND(p->s, n->names, n->name_count, name);
}

static void parse_dimension(parser *p, syntax *n) {
    add_name(p, n, scan_name(p->s, "a dimension's name"));
}

static void parse_operand(parser *p, syntax *n, const char *following) {
    add_operand(p, n, parse(p));
    scan_expect(p->s, following);
}

static void parse_operands(parser *p, syntax *n, const char *closing) {
    for (int i = 0; scan_more(p->s, i, closing); i++) {
        add_operand(p, n, parse(p));
    }
}

static void fail_at(const parser *p, const syntax *n, const char *message) {
    p->s->at = p->s->status == SPRAT_OK ? n->place.at : p->s->at;
    scan_fail(p->s, "%s", message);
}

/* An expression in parentheses, in which the node's names are variables. */
static void parse_body(parser *p, syntax *n) {
    local_names locals = {.names = n->names, .count = n->name_count, .outer = p->locals};
    p->locals = &locals;
    scan_expect(p->s, "(");
    parse_operand(p, n, ")");
    p->locals = locals.outer;
}

/* ---- The primitives, each read from after its opening parenthesis ---- */

static const char *const aggregators[] = {"sum", "avg",    "prod",  "min",
                                          "max", "median", "count", NULL};

static void parse_with_lambda(parser *p, syntax *n) {
    int arity = n->kind == SYNTAX_JOIN || n->kind == SYNTAX_MERGE ? 2 : 1;
    for (int i = 0; i < arity; i++) {
        parse_operand(p, n, ",");
    }
    if (!scan_accept_word(p->s, "f")) {
        scan_expected(p->s, arity == 1 ? "a lambda, such as f(a)(a + 1)"
                                       : "a lambda, such as f(a, b)(a + b)");
    }
    scan_expect(p->s, "(");
    for (int i = 0; i < arity; i++) {
        add_name(p, n, scan_name(p->s, "a parameter's name"));
        scan_expect(p->s, i + 1 < arity ? "," : ")");
    }
    if (n->name_count == 2 && strcmp(n->names[0], n->names[1]) == 0) {
        fail_at(p, n, "the lambda's parameters must differ");
    }
    parse_body(p, n);
    scan_expect(p->s, ")");
}

static void parse_reduced_dimensions(parser *p, syntax *n) {
    for (int i = 1; scan_more(p->s, i, ")"); i++) {
        parse_dimension(p, n);
    }
}

static void parse_reduce(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    n->choice = scan_choice(p->s, aggregators, "sum, avg, prod, min, max, median or count");
    parse_reduced_dimensions(p, n);
}

static void parse_aggregate(parser *p, syntax *n) {
    add_operand(p, n, parse(p));
    parse_reduced_dimensions(p, n);
}

/* With two operands, only their types tell a reduction from the binary function. */
static void parse_extreme(parser *p, syntax *n) {
    add_operand(p, n, parse(p));
    if (scan_accept(p->s, ",")) {
        const char *start = p->s->at;
        bool named =
            is_name_start(scan_peek(p->s)) && *scan_name(p->s, "") && scan_peek(p->s) == ',';
        p->s->at = start;
        if (!named) {
            n->kind = SYNTAX_APPLY;
            n->choice = n->choice == AGGREGATE_MIN ? FUNCTION_MIN : FUNCTION_MAX;
            parse_operand(p, n, ")");
            return;
        }
        parse_dimension(p, n);
    }
    parse_reduced_dimensions(p, n);
}

static void parse_dimension_list(parser *p, syntax *n) {
    if (!scan_accept(p->s, "(")) {
        parse_dimension(p, n);
        return;
    }
    for (int i = 0; scan_more(p->s, i, ")"); i++) {
        parse_dimension(p, n);
    }
}

static void parse_rename(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    parse_dimension_list(p, n);
    int count = n->name_count;
    scan_expect(p->s, ",");
    parse_dimension_list(p, n);
    scan_expect(p->s, ")");
    if (count == 0 || n->name_count != 2 * count) {
        fail_at(p, n, "rename needs as many new names as old ones");
    }
}

static void parse_concat(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    parse_operand(p, n, ",");
    parse_dimension(p, n);
    scan_expect(p->s, ")");
}

static void parse_cast(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    n->cell = scan_cell_type(p->s);
    scan_expect(p->s, ")");
}

static void parse_order(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    n->choice = scan_choice(p->s, (const char *const[]){"min", "max", NULL}, "min or max");
    scan_expect(p->s, ")");
}

static void parse_unpack(parser *p, syntax *n) {
    add_operand(p, n, parse(p));
    n->cell = scan_accept(p->s, ",") ? scan_cell_type(p->s) : SPRAT_F32;
    bool little = scan_accept(p->s, ",") &&
                  scan_choice(p->s, (const char *const[]){"big", "little", NULL}, "big or little");
    n->choice = little ? BITS_LITTLE : BITS_BIG;
    scan_expect(p->s, ")");
}

static void parse_if(parser *p, syntax *n) {
    parse_operand(p, n, ",");
    parse_operand(p, n, ",");
    add_operand(p, n, parse(p));
    double probability;
    if (scan_accept(p->s, ",") && !scan_number(p->s, &probability)) {
        scan_expected(p->s, "a probability");
    }
    scan_expect(p->s, ")");
}

static void parse_switch(parser *p, syntax *n) {
    parse_operand(p, n, ")");
    scan_expect(p->s, "{");
    while (scan_accept_word(p->s, "case")) {
        parse_operand(p, n, ":");
        parse_operand(p, n, ",");
    }
    if (n->operand_count < 3 || !scan_accept_word(p->s, "default")) {
        scan_expected(p->s, n->operand_count < 3 ? "'case'" : "'case' or 'default'");
    }
    scan_expect(p->s, ":");
    add_operand(p, n, parse(p));
    scan_accept(p->s, ",");
    scan_expect(p->s, "}");
}

static void set_generated_type(parser *p, syntax *n, const tensor_type *t) {
    if (t->count == 0 || type_mapped(t)) {
        fail_at(p, n, "a generated tensor must have indexed dimensions alone");
    }
    tensor_type *kept = scan_allocate(p->s, 1, sizeof *kept);
    n->type = kept ? memcpy(kept, t, sizeof *t) : NULL;
    for (int i = 0; i < t->count; i++) {
        add_name(p, n, t->dimensions[i].name);
    }
}

/* range(), diag() and random(). */
static void parse_shaped(parser *p, syntax *n) {
    tensor_type t = SCALAR_TYPE;
    scan_dimensions(p->s, &t);
    set_generated_type(p, n, &t);
    if (n->kind == SYNTAX_GENERATE && p->s->status == SPRAT_OK) {
        add_operand(p, n, generator_body(p->s, p->library, &t, n->choice));
    }
}

static const struct primitive {
    const char *name;
    void (*parse)(parser *p, syntax *n);
    syntax_kind kind;
    int choice;
} primitives[] = {
    {"avg", parse_aggregate, SYNTAX_REDUCE, AGGREGATE_AVG},
    {.name = "cell_cast", .parse = parse_cast, .kind = SYNTAX_CAST},
    {.name = "cell_order", .parse = parse_order, .kind = SYNTAX_ORDER},
    {.name = "concat", .parse = parse_concat, .kind = SYNTAX_CONCAT},
    {"count", parse_aggregate, SYNTAX_REDUCE, AGGREGATE_COUNT},
    {"diag", parse_shaped, SYNTAX_GENERATE, true},
    {.name = "filter_subspaces", .parse = parse_with_lambda, .kind = SYNTAX_FILTER_SUBSPACES},
    {.name = "if", .parse = parse_if, .kind = SYNTAX_IF},
    {.name = "join", .parse = parse_with_lambda, .kind = SYNTAX_JOIN},
    {.name = "map", .parse = parse_with_lambda, .kind = SYNTAX_MAP},
    {.name = "map_subspaces", .parse = parse_with_lambda, .kind = SYNTAX_MAP_SUBSPACES},
    {"max", parse_extreme, SYNTAX_REDUCE, AGGREGATE_MAX},
    {"median", parse_aggregate, SYNTAX_REDUCE, AGGREGATE_MEDIAN},
    {.name = "merge", .parse = parse_with_lambda, .kind = SYNTAX_MERGE},
    {"min", parse_extreme, SYNTAX_REDUCE, AGGREGATE_MIN},
    {"prod", parse_aggregate, SYNTAX_REDUCE, AGGREGATE_PROD},
    {.name = "random", .parse = parse_shaped, .kind = SYNTAX_RANDOM},
    {"range", parse_shaped, SYNTAX_GENERATE, false},
    {.name = "reduce", .parse = parse_reduce, .kind = SYNTAX_REDUCE},
    {.name = "rename", .parse = parse_rename, .kind = SYNTAX_RENAME},
    {"sum", parse_aggregate, SYNTAX_REDUCE, AGGREGATE_SUM},
    {.name = "switch", .parse = parse_switch, .kind = SYNTAX_SWITCH},
    {.name = "unpack_bits", .parse = parse_unpack, .kind = SYNTAX_UNPACK},
};

/* ---- Atoms ---- */

typedef struct literal_parser {
    parser *p;
    syntax *n;
} literal_parser;

static double parse_cell(void *context, int64_t index) {
    const literal_parser *l = context;
    scanner *s = l->p->s;
    const char *start = s->at;
    double sign = scan_accept(s, "-") ? -1 : 1, number = 0;
    if (scan_number(s, &number) && strchr(",]}", scan_peek(s))) {
        return sign * number;
    }
    s->at = start;
    int count = l->n->operand_count;
    add_operand(l->p, l->n, parse(l->p));
    SCAN_APPEND(s, l->n->positions, count, index);
    return 0;
}

static OWN_FRAME const syntax *parse_tensor(parser *p, place where) {
    p->s->at = where.at;
    tensor_type written = scan_type(p->s);
    if (!scan_accept(p->s, ":")) {
        syntax *n = new_node(p, SYNTAX_GENERATE, where);
        if (scan_peek(p->s) != '(') {
            scan_expected(p->s, "':' and the cells, or '(' and a formula for them");
        }
        set_generated_type(p, n, &written);
        parse_body(p, n);
        return n;
    }
    literal_parser l = {p, new_node(p, SYNTAX_LITERAL, where)};
    sprat_value *cells = scan_cells(p->s, &written, &(cell_reader){parse_cell, &l});
    if (cells && !scan_check(p->s, list_push(&p->library->literals, cells))) {
        value_free(cells);
    }
    l.n->literal = p->s->status == SPRAT_OK ? cells : l.n->literal;
    return l.n;
}

static void check_arity(parser *p, const syntax *n, const char *name, int arity) {
    if (p->s->status == SPRAT_OK && n->operand_count != arity) {
        p->s->at = n->place.at;
        scan_fail(p->s, "%s takes %d argument%s, not %d", name, arity, arity == 1 ? "" : "s",
                  n->operand_count);
    }
}

/* NULL if `name` is no function. Supplied definitions see none of the library's. */
static const syntax *parse_call(parser *p, const char *name, place where) {
    const definition *callee = p->s->source ? library_function(p->library, name) : NULL;
    for (size_t i = 0; !callee && i < COUNT_OF(primitives); i++) {
        if (strcmp(primitives[i].name, name) == 0) {
            syntax *n = new_node(p, primitives[i].kind, where);
            n->choice = primitives[i].choice;
            primitives[i].parse(p, n);
            return n;
        }
    }
    int function = callee ? -1 : function_named(name);
    if (!callee && function < 0 && !is_composite(name)) {
        return NULL;
    }
    syntax *n = new_node(p, function < 0 ? SYNTAX_CALL : SYNTAX_APPLY, where);
    n->choice = function;
    n->callee = callee;
    parse_operands(p, n, ")");
    if (!callee && function < 0) {
        define_composite(p->s, p->library, name, n);
    }
    if (p->s->status == SPRAT_OK) {
        check_arity(p, n, name,
                    function < 0 ? n->callee->parameter_count : function_arity(function));
    }
    return n;
}

static bool is_local(const parser *p, const char *name) {
    for (const local_names *l = p->locals; l; l = l->outer) {
        for (int i = 0; i < l->count; i++) {
            if (strcmp(l->names[i], name) == 0) {
                return true;
            }
        }
    }
    return false;
}

static const syntax *parse_named(parser *p, place where) {
    scanner *s = p->s;
    const char *name = scan_name(s, "a number, a name or '('"), *after = s->at;
    if (strcmp(name, "tensor") == 0 && (scan_peek(s) == '(' || scan_peek(s) == '<')) {
        return parse_tensor(p, where);
    }
    const syntax *call = scan_accept(s, "(") ? parse_call(p, name, where) : NULL;
    if (call) {
        return call;
    }
    s->at = s->status == SPRAT_OK ? after : s->at;
    syntax *n = new_node(p, SYNTAX_NAME, where);
    n->name = scan_feature(s, name);
    if (s->status == SPRAT_OK && !is_local(p, n->name) && !library_function(p->library, n->name)) {
        scan_check(s, library_mention(p->library, n->name));
    }
    return n;
}

static const syntax *parse_atom(parser *p) {
    scanner *s = p->s;
    place where = scan_place(s);
    if (scan_accept(s, "(")) {
        const syntax *inner = parse(p);
        scan_expect(s, ")");
        return inner;
    }
    double number = 0;
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        number = string_number(scan_quoted(s));
    } else if (scan_accept_word(s, "true")) {
        number = 1;
    } else if (!scan_accept_word(s, "false") && !scan_number(s, &number)) {
        return parse_named(p, where);
    }
    syntax *n = new_node(p, SYNTAX_NUMBER, where);
    n->number = number;
    return n;
}

/* ---- Slices ---- */

/* A lone word, integer or string is a label. Anything else is computed. */
static const syntax *parse_selector(parser *p) {
    scanner *s = p->s;
    place where = scan_place(s);
    sprat_string name = {s->at, 0};
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        name = scan_quoted(s);
    } else {
        s->at += s->at + 1 < s->end && s->at[0] == '-' && s->at[1] >= '0' && s->at[1] <= '9';
        while (s->at < s->end && is_name_part(*s->at)) {
            s->at++;
        }
        name.size = (size_t)(s->at - name.data);
    }
    if (s->at == where.at || (scan_peek(s) != ',' && scan_peek(s) != '}')) {
        s->at = where.at;
        return parse(p);
    }
    syntax *n = new_node(p, SYNTAX_LABEL, where);
    n->label = name;
    return n;
}

static void parse_address(parser *p, syntax *n) {
    scanner *s = p->s;
    for (int i = 0; scan_more(s, i, "}"); i++) {
        const char *start = s->at;
        const char *name = is_name_start(scan_peek(s)) ? scan_name(s, "") : NULL;
        if (name && scan_accept(s, ":")) {
            add_name(p, n, name);
        } else {
            s->at = start;
        }
        add_operand(p, n, parse_selector(p));
    }
    if (n->operand_count != 1 + max_i64(n->name_count, 1)) {
        fail_at(p, n, "a slice takes one label, or pairs of a dimension and a label");
    }
}

static const syntax *parse_sliced(parser *p) {
    const syntax *result = parse_atom(p);
    int depth = p->s->depth;
    while ((scan_peek(p->s) == '{' || scan_peek(p->s) == '[') && scan_descend(p->s)) {
        syntax *n = new_node(p, SYNTAX_SLICE, scan_place(p->s));
        add_operand(p, n, result);
        if (scan_accept(p->s, "[")) {
            parse_operand(p, n, "]");
        } else {
            scan_expect(p->s, "{");
            parse_address(p, n);
        }
        result = n;
    }
    p->s->depth = depth;
    return result;
}

/* ---- Operators ---- */

enum { POWER_LEVEL = 5, PREFIX_LEVEL };

static const struct infix {
    const char *token;
    int level;
    scalar_function function;
} infixes[] = {
    {"||", 0, FUNCTION_OR},      {"&&", 1, FUNCTION_AND},
    {"==", 2, FUNCTION_EQUAL},   {"!=", 2, FUNCTION_NOT_EQUAL},
    {"~=", 2, FUNCTION_NEAR},    {"<=", 2, FUNCTION_LESS_EQUAL},
    {"<", 2, FUNCTION_LESS},     {">=", 2, FUNCTION_GREATER_EQUAL},
    {">", 2, FUNCTION_GREATER},  {"in", 2, FUNCTION_IN},
    {"+", 3, FUNCTION_ADD},      {"-", 3, FUNCTION_SUBTRACT},
    {"*", 4, FUNCTION_MULTIPLY}, {"/", 4, FUNCTION_DIVIDE},
    {"%", 4, FUNCTION_FMOD},     {"^", POWER_LEVEL, FUNCTION_POW},
};

static const struct infix *accept_infix(scanner *s, int level) {
    for (const struct infix *i = infixes; i < infixes + COUNT_OF(infixes); i++) {
        if (i->level == level &&
            (i->function == FUNCTION_IN ? scan_accept_word : scan_accept)(s, i->token)) {
            return i;
        }
    }
    return NULL;
}

static const syntax *parse_level(parser *p, int level);

static const syntax *parse_nested(parser *p, int level) {
    if (!scan_descend(p->s)) {
        return &spare;
    }
    const syntax *n = parse_level(p, level);
    p->s->depth--;
    return n;
}

static const syntax *parse_prefixed(parser *p) {
    place where = scan_place(p->s);
    bool negates = scan_accept(p->s, "-");
    if (!negates && !scan_accept(p->s, "!")) {
        return parse_sliced(p);
    }
    syntax *n = new_node(p, SYNTAX_APPLY, where);
    n->choice = negates ? FUNCTION_NEGATE : FUNCTION_NOT;
    add_operand(p, n, parse_nested(p, PREFIX_LEVEL));
    return n;
}

static const syntax *parse_right_side(parser *p, const struct infix *i) {
    if (i->function != FUNCTION_IN) {
        return i->level == POWER_LEVEL ? parse_nested(p, POWER_LEVEL)
                                       : parse_level(p, i->level + 1);
    }
    syntax *list = new_node(p, SYNTAX_LIST, scan_place(p->s));
    scan_expect(p->s, "[");
    parse_operands(p, list, "]");
    return list;
}

/* A chain is flat, so that a sum of thousands of trees is not nested. */
static const syntax *parse_chain(parser *p, const syntax *first, int level) {
    syntax *chain = NULL;
    for (;;) {
        place where = scan_place(p->s);
        const struct infix *i = accept_infix(p->s, level);
        if (!i) {
            return chain ? chain : first;
        }
        if (!chain) {
            chain = new_node(p, SYNTAX_CHAIN, first->place);
            add_operand(p, chain, first);
        }
        syntax *link = new_node(p, SYNTAX_APPLY, where);
        link->choice = (int)i->function;
        add_operand(p, link, parse_right_side(p, i));
        add_operand(p, chain, link);
    }
}

/* Takes the operators of this level, and those that bind more tightly. */
static const syntax *parse_level(parser *p, int level) {
    const syntax *result = parse_prefixed(p);
    for (int inner = POWER_LEVEL; inner >= level; inner--) {
        result = parse_chain(p, result, inner);
    }
    return result;
}

static const syntax *parse(parser *p) {
    return parse_nested(p, 0);
}

const syntax *scan_expression(scanner *s, library *l, const definition *within) {
    local_names parameters = {.names = within ? within->parameters : NULL,
                              .count = within ? within->parameter_count : 0};
    parser p = {.s = s, .library = l, .locals = &parameters};
    const syntax *tree = parse(&p);
    scan_expect_end(s);
    return s->status == SPRAT_OK ? tree : NULL;
}
