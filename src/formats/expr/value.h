/* Tensors with named dimensions, alone or in batches: an index of labels and a block of cells. */
#pragma once

#include "base/map.h"
#include "base/memory.h"
#include "formats/expr/type.h"

/* ---- Labels ---- */

#define LABEL_REACH ((int64_t)1 << 62)

static inline bool label_is_word(int64_t code) {
    return code < -LABEL_REACH;
}

/* The labels that are not integers. It starts as {0}, and numbers its own after its base's. */
typedef struct vocabulary {
    const struct vocabulary *base;
    size_t first;
    LIST(sprat_string) words;
    map codes;
    arena memory;
} vocabulary;

vocabulary vocabulary_extend(const vocabulary *base);
status vocabulary_code(vocabulary *v, sprat_string name, int64_t *code);
/* Recodes labels of `from` for `to`. */
status vocabulary_translate(vocabulary *to, const vocabulary *from, const int64_t *labels,
                            int64_t count, int64_t *translated);
void vocabulary_free(vocabulary *v);

typedef struct digits {
    char text[24];
} digits;

/* An integer's text is put in `room`. */
sprat_string label_text(const vocabulary *v, int64_t code, digits *room);

/* ---- Values ---- */

struct sprat_value {
    sprat_value_parts parts;
    tensor_type type;
    int width; /* of an address: the number of mapped dimensions */
    size_t row_bytes;
    int64_t shape[MAX_RANK]; /* of the cells */
    vocabulary words;
    arena memory;
    buffer cells, offsets, labels; /* what it owns of its parts */
    map rows;                      /* by address, while a tensor is being read */
};

static inline int64_t value_first_row(const sprat_value *v, int64_t index) {
    return v->width ? v->parts.offsets[index] : index;
}

static inline void *value_row(const sprat_value *v, int64_t row) {
    return (char *)v->parts.cells.data + (size_t)row * v->row_bytes;
}

/* The labels of `count` tensors, which the value may leave implied, coded for `to`. */
status value_labels(const sprat_value *v, int64_t first, int64_t count, vocabulary *to,
                    int64_t *labels);

/* A batch of no tensors. */
status value_create(const tensor_type *type, sprat_value **result);
void value_free(sprat_value *v);

/* Makes room for that many more. */
status value_reserve(sprat_value *v, int64_t tensors, int64_t rows);

/* Adds copies of some of the tensors of a value of the same type. */
status value_append(sprat_value *v, const sprat_value *from, int64_t first, int64_t count);

/* Adds a tensor of zeros, or one without subspaces. */
status value_append_empty(sprat_value *v);

/* One such tensor, for a reader to fill. */
status value_create_single(const tensor_type *type, sprat_value **result);

/* Finds a subspace of that tensor, or adds one of zeros. With `fresh`, it must not exist yet. */
status value_subspace(sprat_value *v, const int64_t *address, bool fresh, int64_t *row);

/* A batch of copies of the chosen tensors; of the first one, if `ids` is NULL. */
status value_pick(const sprat_value *from, const int64_t *ids, int64_t count, sprat_value **result);

/* Stores `v` in *result if `outcome` is SPRAT_OK, and else frees it. Returns `outcome`. */
status value_deliver(sprat_value *v, status outcome, sprat_value **result);

/* Cells are numbered across the rows. A number that is stored is narrowed as Vespa does it. */
double value_cell(const sprat_value *v, int64_t index);
void value_set_cell(sprat_value *v, int64_t index, double number);

/* Cells as the bytes of the binary form, and as hexadecimal digits: the highest come first. */
void swap_cell_bytes(void *to, const void *from, dtype cell, int64_t count);
status cells_from_hex(void *to, sprat_string hex, dtype cell, int64_t count);

/* ---- The forms. `declared` may be NULL ---- */

status check_declared(const tensor_type *found, const tensor_type *declared);

/* Reads the cell with this number, in the place of a plain number. */
typedef struct cell_reader {
    double (*read)(void *context, int64_t index);
    void *context;
} cell_reader;

/* Reads what follows the colon of a literal into a new value. NULL after a failure. */
sprat_value *scan_cells(scanner *s, const tensor_type *written, const cell_reader *reader);

/* Reads a number, a string, or a tensor with or without its type. NULL after a failure. */
sprat_value *scan_literal(scanner *s, const tensor_type *declared);

status read_binary(const uint8_t *bytes, size_t size, const tensor_type *declared,
                   sprat_value **result);
status read_json(const char *bytes, size_t size, const tensor_type *declared, sprat_value **result);
status value_read(const void *bytes, size_t size, sprat_form form, const tensor_type *declared,
                  sprat_value **result);

/* These take a value of one tensor that has its labels. */
void write_binary(text *out, const sprat_value *v);
void write_text(text *out, const sprat_value *v, sprat_form form);
