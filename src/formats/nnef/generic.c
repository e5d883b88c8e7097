/* Any core operator as `sprat_<name>(inputs..., field = value, ...)`, driven by its table of
 * fields. A field that is left out is zero, and an input that is left out is `false`. */
#include <inttypes.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"
#include "ops/catalogue.h"
#include "ops/control/control.h"
#include "ops/control/custom.h"

enum { MOST_OUTPUTS = 1 << 16 };

static bool is_array(const field *f) {
    return f->size > field_item_size(f->kind);
}

static int body_count(const op *o) {
    return o == &op_if ? 2 : o == &op_loop || o == &op_scan;
}

/* ---- Reading fields ---- */

static status read_enum(const field *f, const datum *d, int *item) {
    for (*item = 0; d->kind == DATUM_STRING && f->names[*item]; ++*item) {
        if (strcmp(f->names[*item], d->string) == 0) {
            return SPRAT_OK;
        }
    }
    if (d->kind != DATUM_STRING) {
        return fail(SPRAT_ERROR_MODEL, "expected a string");
    }
    return fail(SPRAT_ERROR_UNSUPPORTED,
                "'%.100s' is unknown; the file may be from a newer version of sprat", d->string);
}

static status read_item(const field *f, const datum *d, void *item) {
    int64_t whole = 0;
    double number = 0;
    if (f->kind == FIELD_ENUM) {
        return read_enum(f, d, item);
    }
    if (f->kind == FIELD_DTYPE && d->kind == DATUM_STRING) {
        return type_named(d->string, item);
    }
    if (f->kind == FIELD_F32 && datum_number(d, &number)) {
        *(float *)item = (float)number;
    } else if (f->kind == FIELD_F64 && datum_number(d, &number)) {
        *(double *)item = number;
    } else if (f->kind == FIELD_BOOL && d->kind == DATUM_LOGICAL) {
        *(bool *)item = d->integer;
    } else if (f->kind == FIELD_I64 && datum_whole(d, &whole)) {
        *(int64_t *)item = whole;
    } else if (f->kind == FIELD_INT && datum_whole(d, &whole) && whole == (int)whole) {
        *(int *)item = (int)whole;
    } else {
        return fail(SPRAT_ERROR_MODEL, "%s of this kind or size does not fit it",
                    datum_description(d));
    }
    return SPRAT_OK;
}

static status read_field(const field *f, const datum *d, char *attrs) {
    size_t item_size = field_item_size(f->kind);
    if (!is_array(f)) {
        return read_item(f, d, attrs + f->offset);
    }
    if (d->kind != DATUM_LIST || d->count > f->size / item_size) {
        return fail(SPRAT_ERROR_MODEL, "expected an array of up to %zu items", f->size / item_size);
    }
    for (size_t i = 0; i < d->count; i++) {
        TRY(read_item(f, &d->items[i], attrs + f->offset + i * item_size));
    }
    return SPRAT_OK;
}

/* What a node has besides its operator's fields. */
typedef struct frame {
    int outputs, captures;
    const datum *bodies;
} frame;

static const field *find_field(const field *fields, const char *name) {
    for (const field *f = fields; f && f->name; f++) {
        if (strcmp(f->name, name) == 0) {
            return f;
        }
    }
    return NULL;
}

static status read_named(const op *o, const char *name, const datum *d, void *attrs, frame *extra) {
    static const field frame_fields[] = {FIELD(frame, outputs), FIELD(frame, captures), {0}};
    if (find_field(o->fields, name)) {
        return read_field(find_field(o->fields, name), d, attrs);
    }
    if (find_field(frame_fields, name)) {
        return read_field(find_field(frame_fields, name), d, (char *)extra);
    }
    if (strcmp(name, "bodies") == 0 && d->kind == DATUM_LIST) {
        extra->bodies = d;
        return SPRAT_OK;
    }
    return fail(SPRAT_ERROR_UNSUPPORTED,
                "there is no such attribute; the file may be from a newer version of sprat");
}

/* ---- Reading bodies ---- */

/* The facts of a body's inputs follow from the node's, and are never taken from the file. */
static fact body_input_fact(const node_spec *spec, int index) {
    if (spec->op == &op_loop && index < 2) {
        return fact_of_shape(index == 0 ? SPRAT_I64 : SPRAT_BOOL, 0, NULL);
    }
    const fact *f = &spec->inputs[index]->fact;
    bool scanned =
        spec->op == &op_scan && index >= ((const scan_attrs *)spec->attrs)->carried_count;
    return scanned ? fact_of_row(f) : *f;
}

static status run_body(call *c, const fragment *f, const node_spec *spec, const fact *facts,
                       level *body, value **outputs) {
    int own = f->parameter_count - spec->capture_count;
    datum *ports = NULL;
    TRY(datum_items(c->r, (size_t)f->parameter_count + (size_t)f->result_count, &ports));
    TRY(allowance_spend(&c->r->allowance, (size_t)f->parameter_count * sizeof(value)));
    TRY(level_open(body, c->level, false));
    value *const *captures = spec->inputs + spec->input_count - spec->capture_count;
    for (int i = 0; i < f->parameter_count; i++) {
        ports[i] = datum_tensor(body, i < own ? level_input(body, &facts[i])
                                              : level_capture(body, captures[i - own]));
    }
    TRY(body->b.status);
    datum *results = ports + f->parameter_count;
    c->r->level = body;
    status ran = run_fragment(c->r, f, &(scope){.file = NNEF_GRAPH_FILE, .names_nodes = true},
                              ports, results);
    c->r->level = c->level;
    for (int i = 0; i < f->result_count && ran == SPRAT_OK; i++) {
        outputs[i] = datum_value(body, &results[i], SPRAT_NONE);
    }
    return ran == SPRAT_OK ? body->b.status : ran;
}

/* A loop's values may change shape, so its body is read again until its inputs' facts hold. */
static bool weaken_carried(const node_spec *spec, const fragment *f, fact *facts, value **outputs) {
    bool changed = false;
    int own = spec->op == &op_loop ? f->parameter_count - spec->capture_count : 0;
    for (int i = 2; i < own && i - 1 < f->result_count; i++) {
        changed |= fact_weaken(&facts[i], &outputs[i - 1]->fact);
    }
    return changed;
}

static graph *read_body(call *c, const datum *name, const node_spec *spec) {
    const fragment *f = body_named(c, name);
    int first = spec->op == &op_if;
    if (f && f->parameter_count != spec->input_count - first) {
        builder_fail(c->b, SPRAT_ERROR_MODEL, "'%s' must have %d parameters", f->name,
                     spec->input_count - first);
    }
    fact *facts = f ? call_new(c, fact, f->parameter_count) : NULL;
    value **outputs = f ? call_new(c, value *, f->result_count) : NULL;
    if (!facts || !outputs) {
        return NULL;
    }
    for (int i = 0; i < f->parameter_count - spec->capture_count; i++) {
        facts[i] = body_input_fact(spec, i);
    }
    graph *finished = NULL;
    while (!finished && c->b->status == SPRAT_OK) {
        level body = {0};
        if (builder_check(c->b, run_body(c, f, spec, facts, &body, outputs)) &&
            !weaken_carried(spec, f, facts, outputs)) {
            finished = level_close(&body, outputs, f->result_count);
        }
        level_free(&body);
    }
    return finished;
}

/* ---- Reading nodes ---- */

static status check_frame(const node_spec *spec, const frame *extra) {
    const op *o = spec->op;
    int own = spec->input_count - (int)max_i64(extra->captures, 0);
    bool fits = extra->outputs >= 1 && extra->outputs <= MOST_OUTPUTS && extra->captures >= 0 &&
                (extra->bodies ? (int)extra->bodies->count : 0) == body_count(o) &&
                (body_count(o) ? own >= (o == &op_loop ? 2 : 1) : extra->captures == 0) &&
                (o != &op_if || own == 1);
    if (!fits) {
        return fail(SPRAT_ERROR_MODEL,
                    "its inputs, outputs, captures and bodies do not fit together");
    }
    for (int i = o == &op_loop ? 2 : 0; o->max_inputs == VARIADIC && i < spec->input_count; i++) {
        if (!spec->inputs[i]) {
            return fail(SPRAT_ERROR_MODEL, "input %d is missing", i);
        }
    }
    return SPRAT_OK;
}

datum load_generic(call *c, const op *o, const expression *e) {
    frame extra = {.outputs = o->outputs};
    value **inputs = call_new(c, value *, e->count);
    void *attrs = call_allocate(c, 1, o->attrs_size);
    node_spec spec = {.op = o, .attrs = attrs, .inputs = inputs};
    const datum *d = c->arguments;
    for (const expression *part = e->first; part && attrs && c->b->status == SPRAT_OK;
         part = part->next, d++) {
        status read = part->label ? read_named(o, part->label, d, attrs, &extra) : SPRAT_OK;
        builder_check(c->b, read == SPRAT_OK ? read : fail_within(read, "'%.100s'", part->label));
        if (!part->label) {
            bool left_out = d->kind == DATUM_LOGICAL && !d->integer;
            inputs[spec.input_count++] = left_out ? NULL : datum_value(c->level, d, SPRAT_NONE);
        }
    }
    bool valid = c->b->status == SPRAT_OK && builder_check(c->b, check_frame(&spec, &extra));
    value **outputs = valid ? call_new(c, value *, extra.outputs) : NULL;
    if (!outputs) {
        return datum_integer(0);
    }
    spec.output_count = extra.outputs;
    spec.capture_count = extra.captures;
    for (int i = 0; extra.bodies && i < body_count(o); i++) {
        spec.bodies[i] = read_body(c, &extra.bodies->items[i], &spec);
    }
    emit_node(c->b, &spec, outputs);
    return give_several(c, outputs, spec.output_count);
}

/* ---- Writing ---- */

static const char *item_text(writer *w, const field *f, const void *items, size_t index) {
    switch (f->kind) {
    case FIELD_BOOL:
        return logical_text(((const bool *)items)[index]);
    case FIELD_INT:
        return writer_format(w, "%d", ((const int *)items)[index]);
    case FIELD_I64:
        return writer_format(w, "%" PRId64, ((const int64_t *)items)[index]);
    case FIELD_F32:
        return scalar_text(w, ((const float *)items)[index]);
    case FIELD_F64:
        return double_text(w, ((const double *)items)[index]);
    case FIELD_DTYPE:
        return writer_format(w, "'%s'", type_text(w, ((const dtype *)items)[index]));
    default:
        return writer_format(w, "'%s'", f->names[((const int *)items)[index]]);
    }
}

static void print_field(writer *w, text *out, const field *f, const char *attrs) {
    static const char zeros[sizeof(int64_t)];
    size_t count = field_used_count(f, attrs);
    bool is_zero = is_array(f) ? count == 0 : memcmp(attrs + f->offset, zeros, f->size) == 0;
    /* An enum's first value has a name that tells the reader something. */
    if (is_zero && (f->kind != FIELD_ENUM || is_array(f))) {
        return;
    }
    text_format(out, ", %s = %s", f->name, is_array(f) ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        text_format(out, "%s%s", i ? ", " : "", item_text(w, f, attrs + f->offset, i));
    }
    text_format(out, "%s", is_array(f) ? "]" : "");
}

static void print_inputs(writer *w, text *out, const node *n) {
    int count = n->input_count;
    while (n->op->max_inputs != VARIADIC && count > 0 && !n->inputs[count - 1]) {
        count--;
    }
    for (int i = 0; i < count; i++) {
        const value *v = n->inputs[i];
        const char *literal = !v            ? "false"
                              : v->constant ? small_integers_text(w, v->constant)
                                            : NULL;
        text_format(out, ", %s", literal ? literal : operand_text(w, v));
    }
}

void save_generic(writer *w, const node *n) {
    if (core_op_named(n->op->name) != n->op) {
        error_set(n->op == &op_custom ? "a custom operator is code, which no file can hold"
                                      : "this operator has no saved form");
        writer_check(w, fail_at_node(n, NULL, SPRAT_ERROR_UNSUPPORTED));
        return;
    }
    text arguments = {0};
    print_inputs(w, &arguments, n);
    for (const field *f = n->op->fields; f && f->name; f++) {
        print_field(w, &arguments, f, n->attrs);
    }
    if (n->op->outputs == VARIADIC) {
        text_format(&arguments, ", outputs = %d", n->output_count);
    }
    for (int i = 0; i < body_count(n->op); i++) {
        text_format(&arguments, "%s'%s'", i ? ", " : ", bodies = [", write_body(w, n->bodies[i]));
    }
    if (body_count(n->op)) {
        text_format(&arguments, "], captures = %d", n->capture_count);
    }
    const char *listed = writer_keep(w, &arguments);
    write_node(w, GENERIC_PREFIX "%s(%s)", n->op->name, listed + strspn(listed, ", "));
}
