/* Writing a tensor as a literal or as JSON. */
#include <math.h>
#include <string.h>

#include "formats/expr/value.h"
#include "ops/text/cast_text.h"

typedef struct value_writer {
    text *out;
    const sprat_value *v;
    sprat_form form;
    arena numbers;
} value_writer;

static void put(const value_writer *w, const char *string) {
    text_append(w->out, string, strlen(string));
}

static void write_cell(value_writer *w, int64_t index) {
    double number = value_cell(w->v, index);
    if (!isfinite(number)) {
        const char *quote = w->form == SPRAT_FORM_LITERAL ? "" : "\"";
        text_format(w->out, "%s%s%s", quote,
                    isnan(number) ? "NaN"
                    : number > 0  ? "Infinity"
                                  : "-Infinity",
                    quote);
        return;
    }
    dtype cell = w->v->type.cell;
    sprat_string written = {"", 0};
    const char *data = (const char *)w->v->parts.cells.data + (size_t)index * dtype_size(cell);
    arena_reset(&w->numbers);
    w->out->failed |= cast_to_text(&written, cell, data, 1, &w->numbers) != SPRAT_OK;
    text_append(w->out, written.data, written.size);
}

static void write_label(const value_writer *w, int64_t code) {
    digits room;
    sprat_string name = label_text(&w->v->words, code, &room);
    bool json = w->form != SPRAT_FORM_LITERAL, bare = !json && name.size > 0;
    for (size_t i = 0; i < name.size && label_is_word(code); i++) {
        bare = bare && is_name_part(name.data[i]);
    }
    put(w, bare ? "" : "\"");
    for (size_t i = 0; i < name.size; i++) {
        unsigned char c = (unsigned char)name.data[i];
        if (c < ' ' || c == 0x7F) {
            text_format(w->out, json ? "\\u%04x" : "\\x%02x", c);
        } else {
            put(w, c == '"' || c == '\\' ? "\\" : "");
            text_append(w->out, name.data + i, 1);
        }
    }
    put(w, bare ? "" : "\"");
}

static void write_nested(value_writer *w, int axis, int64_t first, int64_t count) {
    if (axis == w->v->parts.cells.rank) {
        write_cell(w, first);
        return;
    }
    int64_t items = w->v->shape[axis];
    for (int64_t i = 0; i < items; i++) {
        put(w, i ? "," : "[");
        write_nested(w, axis + 1, first + i * (count / items), count / items);
    }
    put(w, "]");
}

static void write_block(value_writer *w, int64_t row) {
    const sprat_value *v = w->v;
    if (w->form != SPRAT_FORM_JSON_HEX || !type_indexed(&v->type)) {
        write_nested(w, 1, row * type_subspace(&v->type), type_subspace(&v->type));
        return;
    }
    const uint8_t *bytes = value_row(v, row);
    size_t last = dtype_size(v->type.cell) - 1;
    put(w, "\"");
    for (size_t i = 0; i < v->row_bytes; i++) {
        text_format(w->out, "%02X", bytes[i ^ last]);
    }
    put(w, "\"");
}

/* With a negative offset, it names the mapped dimensions alone. */
static void write_address(const value_writer *w, int64_t row, int64_t offset) {
    tensor_type t = type_select(&w->v->type, offset < 0 ? type_mapped(&w->v->type) : ~0U);
    const char *quote = w->form == SPRAT_FORM_LITERAL ? "" : "\"";
    int64_t stride = type_subspace(&t), next = row * w->v->width;
    put(w, "{");
    for (int i = 0; i < t.count; i++) {
        sprat_dimension d = t.dimensions[i];
        text_format(w->out, "%s%s%s%s:", i ? "," : "", quote, d.name, quote);
        stride /= max_i64(d.size, 1);
        write_label(w, is_mapped(d) ? w->v->parts.labels[next++] : offset / stride % d.size);
    }
    put(w, "}");
}

static void write_addressed_cells(value_writer *w) {
    bool json = w->form != SPRAT_FORM_LITERAL;
    int64_t size = type_subspace(&w->v->type);
    put(w, json ? "[" : "{");
    for (int64_t i = 0; i < w->v->shape[0] * size; i++) {
        put(w, i ? "," : "");
        put(w, json ? "{\"address\":" : "");
        write_address(w, i / size, i % size);
        put(w, json ? ",\"value\":" : ":");
        write_cell(w, i);
        put(w, json ? "}" : "");
    }
    put(w, json ? "]" : "}");
}

static void write_addressed_blocks(value_writer *w) {
    put(w, "[");
    for (int64_t row = 0; row < w->v->shape[0]; row++) {
        put(w, row ? ",{\"address\":" : "{\"address\":");
        write_address(w, row, -1);
        put(w, ",\"values\":");
        write_block(w, row);
        put(w, "}");
    }
    put(w, "]");
}

static void write_by_label(value_writer *w) {
    put(w, "{");
    for (int64_t row = 0; row < w->v->shape[0]; row++) {
        put(w, row ? "," : "");
        write_label(w, w->v->parts.labels[row]);
        put(w, ":");
        write_block(w, row);
    }
    put(w, "}");
}

void write_text(text *out, const sprat_value *v, sprat_form form) {
    value_writer w = {.out = out, .v = v, .form = form};
    bool wrapped = form != SPRAT_FORM_LITERAL && v->type.count > 0;
    bool blocks = wrapped && form != SPRAT_FORM_JSON_LONG && type_indexed(&v->type);
    if (wrapped) {
        const char *wrapper = !blocks ? "cells" : v->width ? "blocks" : "values";
        text_format(out, "{\"type\":\"%s\",\"%s\":", v->parts.type, wrapper);
    } else if (v->type.count > 0) {
        text_format(out, "%s:", v->parts.type);
    }
    if ((wrapped && form == SPRAT_FORM_JSON_LONG) || (v->width > 1 && !blocks)) {
        write_addressed_cells(&w);
    } else if (v->width > 1) {
        write_addressed_blocks(&w);
    } else if (v->width == 1) {
        write_by_label(&w);
    } else {
        write_block(&w, 0);
    }
    put(&w, wrapped ? "}" : "");
    arena_free(&w.numbers);
}
