/* What the loaders of operations ask of their call. */
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

const datum *argument(const call *c, const char *name) {
    static const datum left_out = {.kind = DATUM_LOGICAL};
    const datum *d = c->arguments;
    for (const parameter *p = c->signature->parameters; p; p = p->next, d++) {
        if (strcmp(p->name, name) == 0) {
            return d;
        }
    }
    return &left_out;
}

bool has_argument(const call *c, const char *name) {
    return argument(c, name)->kind != DATUM_LOGICAL || argument(c, name)->integer;
}

void refuse_argument(call *c, const char *name, const char *wanted) {
    builder_fail(c->b, SPRAT_ERROR_MODEL, "'%s' must be %s", name, wanted);
}

value *tensor_argument(call *c, const char *name) {
    value *v = datum_value(c->level, argument(c, name), SPRAT_NONE);
    return c->row->flags & WIDENS ? emit_widen(c->b, v) : v;
}

value *optional_argument(call *c, const char *name) {
    return has_argument(c, name) ? tensor_argument(c, name) : NULL;
}

value *typed_argument(call *c, const char *name, dtype type) {
    return emit_cast(c->b, datum_value(c->level, argument(c, name), type), type);
}

value *codes_argument(call *c, const char *name) {
    const datum *d = argument(c, name);
    return d->kind == DATUM_TENSOR && d->codes ? level_borrow(c->level, d->level, d->codes)
                                               : tensor_argument(c, name);
}

static value *flat_sizes(call *c, const datum *d) {
    if (d->kind != DATUM_LIST || d->count == 0 || (!d->level && d->nesting == 1)) {
        value *v = emit_cast(c->b, datum_value(c->level, d, SPRAT_I64), SPRAT_I64);
        return v->fact.rank == 1   ? v
               : v->fact.rank == 0 ? emit_unsqueeze(c->b, v, 0)
                                   : emit_reshape_to(c->b, v, I64S(-1));
    }
    value **pieces = call_new(c, value *, d->count);
    for (size_t i = 0; pieces && i < d->count; i++) {
        pieces[i] = flat_sizes(c, &d->items[i]);
    }
    return emit_concat(c->b, 0, pieces, pieces ? (int)d->count : 0);
}

value *sizes_argument(call *c, const char *name) {
    return flat_sizes(c, argument(c, name));
}

int64_t integer_argument(call *c, const char *name) {
    int64_t whole = 0;
    if (!datum_whole(argument(c, name), &whole)) {
        refuse_argument(c, name, "a fixed integer");
    }
    return whole;
}

int axis_argument(call *c, const char *name) {
    int64_t axis = integer_argument(c, name);
    if (axis < -MAX_RANK || axis >= MAX_RANK) {
        refuse_argument(c, name, "an axis");
        return 0;
    }
    return (int)axis;
}

double scalar_argument(call *c, const char *name) {
    double number = 0;
    if (!datum_number(argument(c, name), &number)) {
        refuse_argument(c, name, "a fixed number");
    }
    return number;
}

const char *string_argument(call *c, const char *name) {
    const datum *d = argument(c, name);
    if (d->kind != DATUM_STRING) {
        refuse_argument(c, name, "a string");
        return "";
    }
    return d->string;
}

const datum *list_argument(call *c, const char *name) {
    static const datum empty = {.kind = DATUM_LIST};
    const datum *d = argument(c, name);
    if (d->kind != DATUM_LIST) {
        refuse_argument(c, name, "an array");
        return &empty;
    }
    return d;
}

dtype type_argument(call *c, const char *name) {
    dtype type = SPRAT_F32;
    const char *spelled = string_argument(c, name);
    bool known = c->b->status == SPRAT_OK && builder_check(c->b, tract_type_named(spelled, &type));
    return known ? type : SPRAT_F32;
}

dtype generic_type(const call *c) {
    const char *name = c->type ? c->type : "scalar";
    return strcmp(name, "integer") == 0   ? SPRAT_I64
           : strcmp(name, "logical") == 0 ? SPRAT_BOOL
           : strcmp(name, "string") == 0  ? SPRAT_STRING
                                          : SPRAT_F32;
}

int choice_argument(call *c, const char *name, const char *const *choices) {
    const char *given = string_argument(c, name);
    text listed = {0};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], given) == 0) {
            return i;
        }
    }
    for (int i = 0; choices[i]; i++) {
        text_format(&listed, "%s'%s'", i ? ", " : "", choices[i]);
    }
    builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED, "'%s' must be one of %s, not '%.100s'", name,
                 text_finish_label(&listed).text, given);
    return 0;
}

pad_mode border_argument(call *c) {
    static const char *const names[] = {"constant", "ignore",       "replicate", "replicated",
                                        "reflect",  "reflect-even", NULL};
    static const pad_mode modes[] = {PAD_CONSTANT, PAD_CONSTANT, PAD_EDGE,
                                     PAD_EDGE,     PAD_REFLECT,  PAD_SYMMETRIC};
    return modes[choice_argument(c, "border", names)];
}

static bool append_integers(const datum *d, integers *list) {
    int room = (int)COUNT_OF(list->at) - list->count;
    int added = 0;
    if (d->kind == DATUM_TENSOR &&
        fact_integers(&d->value->fact, list->at + list->count, room, &added)) {
        list->count += added;
        return true;
    }
    if (d->kind != DATUM_LIST) {
        return room > 0 && datum_whole(d, &list->at[list->count++]);
    }
    bool all = true;
    for (size_t i = 0; all && i < d->count; i++) {
        all = append_integers(&d->items[i], list);
    }
    return all;
}

integers integers_argument(call *c, const char *name) {
    integers list = {0};
    if (!append_integers(argument(c, name), &list)) {
        refuse_argument(c, name, "a short array of fixed integers");
        list.count = 0;
    }
    return list;
}

const fragment *body_named(call *c, const datum *name) {
    const char *spelled = name->kind == DATUM_STRING ? name->string : "";
    const fragment *f = map_get(&c->r->module->fragments, spelled, strlen(spelled));
    if (!f || !f->body) {
        builder_fail(c->b, SPRAT_ERROR_MODEL, "there is no fragment '%.100s'", spelled);
    }
    return c->b->status == SPRAT_OK ? f : NULL;
}

int rank_of(call *c, const value *v) {
    if (v->fact.rank == RANK_UNKNOWN) {
        builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED, "the rank of its input must be known");
        return 0;
    }
    return v->fact.rank;
}

void *call_allocate(call *c, size_t count, size_t size) {
    if (c->b->status != SPRAT_OK ||
        !builder_check(c->b, allowance_spend(&c->r->allowance, count * size))) {
        return NULL;
    }
    void *memory = arena_alloc(&c->r->arena, count, size);
    builder_check(c->b, memory ? SPRAT_OK : fail_memory());
    return memory;
}

datum give(const call *c, value *v) {
    return datum_tensor(c->level, v);
}

datum give_checked(call *c, status code, const datum *d) {
    return builder_check(c->b, code) ? *d : datum_integer(0);
}

datum give_list(call *c, value *const *values, int count) {
    datum *items = call_new(c, datum, count);
    datum list = datum_integer(0);
    for (int i = 0; items && i < count; i++) {
        items[i] = give(c, values[i]);
    }
    return items ? give_checked(c, datum_list(items, (size_t)count, &list), &list) : list;
}

datum give_several(call *c, value *const *values, int count) {
    return count == 1 && c->b->status == SPRAT_OK ? give(c, values[0])
                                                  : give_list(c, values, count);
}
