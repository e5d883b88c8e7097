/* Reading the literal forms. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/os/stack.h"
#include "base/text.h"
#include "formats/expr/value.h"

typedef struct literal {
    scanner *s;
    sprat_value *value;
    const cell_reader *reader;
    tensor_type nesting; /* the dimensions, outermost first */
    /* For each of those: its stride in a subspace, or if it is mapped its place in an address. */
    int64_t places[MAX_DIMENSIONS];
    int64_t address[MAX_DIMENSIONS];
} literal;

static double scan_scalar(scanner *s) {
    if (scan_peek(s) == '"' || scan_peek(s) == '\'') {
        return string_number(scan_quoted(s));
    }
    double sign = scan_accept(s, "-") ? -1 : (scan_accept(s, "+"), 1), number = 0;
    if (scan_number(s, &number)) {
        return sign * number;
    }
    const char *start = s->at, *word = scan_name(s, "a number");
    if (same_letters(word, "inf") || same_letters(word, "infinity")) {
        return sign * INFINITY;
    }
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0) {
        return sign * (word[0] == 't');
    }
    if (!same_letters(word, "nan")) {
        s->at = start;
        scan_expected(s, "a number");
    }
    return copysign(NAN, sign);
}

static void scan_cell(const literal *l, int64_t index) {
    double number = l->reader ? l->reader->read(l->reader->context, index) : scan_scalar(l->s);
    if (l->s->status == SPRAT_OK) {
        value_set_cell(l->value, index, number);
    }
}

/* The number of the first cell at the current address. */
static int64_t open_subspace(const literal *l, bool fresh) {
    int64_t row = 0;
    if (l->s->status == SPRAT_OK) {
        scan_check(l->s, value_subspace(l->value, l->address, fresh, &row));
    }
    return row * type_subspace(&l->nesting);
}

/* Reads a label of one dimension, and gives the offset that it adds within the subspace. */
static int64_t scan_coordinate(literal *l, int level) {
    scanner *s = l->s;
    sprat_dimension d = l->nesting.dimensions[level];
    const char *start = scan_place(s).at;
    sprat_string name = scan_label(s);
    int64_t code = 0;
    if (s->status != SPRAT_OK || !scan_check(s, vocabulary_code(&l->value->words, name, &code))) {
        return 0;
    }
    if (is_mapped(d)) {
        l->address[l->places[level]] = code;
        return 0;
    }
    if (code < 0 || code >= d.size) {
        s->at = start;
        scan_fail(s, "'%s' takes an index from 0 to %" PRId64, d.name, d.size - 1);
        return 0;
    }
    return code * l->places[level];
}

static void scan_addressed_cell(literal *l) {
    scanner *s = l->s;
    dimension_set named = 0;
    int64_t offset = 0;
    const char *start = scan_place(s).at;
    scan_expect(s, "{");
    for (int i = 0; scan_more(s, i, "}"); i++) {
        int level = type_find(&l->nesting, scan_name(s, "a dimension's name"));
        if (level < 0 || named >> level & 1) {
            named = ~0U;
            break;
        }
        scan_expect(s, ":");
        offset += scan_coordinate(l, level);
        named |= 1U << level;
    }
    if (named != type_all(&l->nesting)) {
        s->at = start;
        scan_fail(s, "an address must name each dimension of %s once", l->value->parts.type);
    }
    scan_expect(s, ":");
    scan_cell(l, open_subspace(l, false) + offset);
}

/* Where the cell lies that comes at `position` of a flat list of the dimensions from `level` on. */
static int64_t flat_offset(const literal *l, int level, int64_t position) {
    int64_t offset = 0;
    for (int i = l->nesting.count - 1; i >= level; i--) {
        offset += position % l->nesting.dimensions[i].size * l->places[i];
        position /= l->nesting.dimensions[i].size;
    }
    return offset;
}

static void scan_hex(const literal *l, int level, int64_t first, int64_t count) {
    scanner *s = l->s;
    size_t size = dtype_size(l->nesting.cell);
    const char *start = scan_place(s).at;
    sprat_string hex = scan_label(s);
    char *cells = scan_allocate(s, hex.size, 1);
    status read = cells ? cells_from_hex(cells, hex, l->nesting.cell, count) : s->status;
    s->at = read == SPRAT_OK ? s->at : start;
    for (int64_t i = 0; i < count && scan_check(s, read); i++) {
        memcpy((char *)l->value->cells.data + (size_t)(first + flat_offset(l, level, i)) * size,
               cells + (size_t)i * size, size);
    }
}

/* Takes what comes before item `index` of a list that must have `count`. */
static bool list_goes_on(scanner *s, int64_t index, int64_t count) {
    const char *start = s->at;
    bool more = scan_more(s, index, "]");
    if (more != (index < count)) {
        s->at = start;
        scan_fail(s, "this list must have %" PRId64 " items", count);
    }
    return more && s->status == SPRAT_OK;
}

static void scan_block(const literal *l, int level, int64_t first) {
    scanner *s = l->s;
    tensor_type rest = type_select(&l->nesting, ~0U << level);
    if (rest.count == 0) {
        scan_cell(l, first);
    } else if (!scan_accept(s, "[")) {
        scan_hex(l, level, first, type_subspace(&rest));
    } else if (rest.count > 1 && scan_peek(s) == '[') {
        for (int64_t i = 0; list_goes_on(s, i, rest.dimensions[0].size); i++) {
            scan_block(l, level + 1, first + i * l->places[level]);
        }
    } else {
        for (int64_t i = 0; list_goes_on(s, i, type_subspace(&rest)); i++) {
            scan_cell(l, first + flat_offset(l, level, i));
        }
    }
}

static void scan_nested(literal *l, int level, int64_t offset, bool fresh) {
    scanner *s = l->s;
    if (type_mapped(&l->nesting) >> level == 0) {
        scan_block(l, level, open_subspace(l, fresh) + offset);
    } else if (is_mapped(l->nesting.dimensions[level])) {
        scan_expect(s, "{");
        for (int64_t i = 0; scan_more(s, i, "}"); i++) {
            scan_coordinate(l, level);
            scan_expect(s, ":");
            scan_nested(l, level + 1, offset, fresh);
        }
    } else {
        scan_expect(s, "[");
        for (int64_t i = 0; list_goes_on(s, i, l->nesting.dimensions[level].size); i++) {
            scan_nested(l, level + 1, offset + i * l->places[level], false);
        }
    }
}

static OWN_FRAME void choose_nesting(literal *l, const tensor_type *written, bool mapped_first) {
    const tensor_type *sorted = &l->value->type;
    l->nesting = (tensor_type){.cell = written->cell};
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < written->count; i++) {
            sprat_dimension d = written->dimensions[i];
            if ((mapped_first && !is_mapped(d)) != pass) {
                continue;
            }
            int index = type_find(sorted, d.name);
            tensor_type inner = type_select(sorted, ~1U << index);
            l->places[l->nesting.count] = is_mapped(d)
                                              ? l->value->width - 1 - type_mapped_count(&inner)
                                              : type_subspace(&inner);
            l->nesting.dimensions[l->nesting.count++] = d;
        }
    }
}

sprat_value *scan_cells(scanner *s, const tensor_type *written, const cell_reader *reader) {
    tensor_type sorted = type_sorted(written);
    literal l = {.s = s, .value = NULL, .reader = reader};
    if (s->status != SPRAT_OK || !scan_check(s, value_create_single(&sorted, &l.value))) {
        return NULL;
    }
    const char *start = s->at;
    bool braced = scan_accept(s, "{");
    choose_nesting(&l, written, braced);
    if (braced && (scan_peek(s) == '{' || scan_peek(s) == '}')) {
        for (int64_t i = 0; scan_more(s, i, "}"); i++) {
            scan_addressed_cell(&l);
        }
    } else {
        s->at = start;
        scan_nested(&l, 0, 0, true);
    }
    value_deliver(l.value, s->status, &l.value);
    return l.value;
}

/* Every dimension of the first address, as mapped. */
static tensor_type type_of_address(scanner *s) {
    const char *start = s->at;
    tensor_type t = SCALAR_TYPE;
    scan_expect(s, "{");
    if (scan_peek(s) != '}' && !scan_accept(s, "{")) {
        scan_fail(s, "a tensor in a short form needs its type");
    }
    for (int i = 0; scan_more(s, i, "}"); i++) {
        const char *name = scan_name(s, "a dimension's name");
        scan_check(s,
                   s->status == SPRAT_OK ? type_append(&t, (sprat_dimension){name, 0}) : SPRAT_OK);
        scan_expect(s, ":");
        scan_label(s);
    }
    s->at = start;
    return t;
}

sprat_value *scan_literal(scanner *s, const tensor_type *declared) {
    const char *start = scan_place(s).at;
    tensor_type written = declared ? *declared : SCALAR_TYPE;
    if (scan_accept_word(s, "tensor") || scan_accept_word(s, "double")) {
        s->at = start;
        written = scan_type(s);
        tensor_type sorted = type_sorted(&written),
                    expected = type_sorted(declared ? declared : &written);
        scan_expect(s, ":");
        if (s->status == SPRAT_OK && !type_equal(&sorted, &expected)) {
            s->at = start;
            scan_check(s, check_declared(&sorted, &expected));
        }
    } else if (!declared && scan_peek(s) == '{') {
        written = type_of_address(s);
    } else if (!declared && scan_peek(s) == '[') {
        scan_fail(s, "a tensor in a short form needs its type");
    }
    return scan_cells(s, &written, NULL);
}
