/* From the tensors that the caller has to single samples. */
#include "model/quantize/quantizer.h"

enum { MOST_PIECES = 32, HELD_OUT_EVERY = 4 };

/* How the first axis of some inputs is cut. Scalars go whole into each piece. */
typedef struct cut {
    int64_t rows, piece_rows; /* 0 if it is not */
    bool drops_axis;
} cut;

static bool has_rows(const sprat_tensor *t) {
    return t->dtype != SPRAT_NONE && t->rank > 0;
}

static cut find_cut(port_list ports, const sprat_tensor *inputs, bool alone) {
    cut c = {.drops_axis = true};
    bool is_batch = true, has_matrix = false;
    int64_t batch = 0; /* the ports' own first size */
    for (size_t i = 0; i < ports.count; i++) {
        const sprat_tensor *t = &inputs[i];
        const sprat_port *p = &ports.items[i];
        if (!has_rows(t)) {
            continue;
        }
        if (dtype_is_container(t->dtype) || !t->shape || t->rank > MAX_RANK || t->shape[0] < 1 ||
            (c.rows && c.rows != t->shape[0])) {
            return (cut){0};
        }
        c.rows = t->shape[0];
        c.drops_axis &= p->rank >= 0 && t->rank == p->rank + 1;
        is_batch = is_batch && t->rank == p->rank && (!batch || batch == p->shape[0]);
        batch = is_batch ? p->shape[0] : 0;
        has_matrix |= t->rank > 1;
    }
    if (c.drops_axis) {
        c.piece_rows = c.rows > 0;
    } else if (is_batch && has_matrix && batch > 0) {
        c.piece_rows = c.rows % batch == 0 ? batch : 0;
    } else if (is_batch && has_matrix && alone) {
        c.piece_rows = ceil_div(c.rows, MOST_PIECES);
    }
    return c;
}

static status cut_piece(arena *memory, cut c, int64_t row, const sprat_tensor *whole,
                        sprat_tensor *piece) {
    *piece = *whole;
    if (!has_rows(whole) || !whole->data) {
        return SPRAT_OK;
    }
    int64_t *shape = arena_copy(memory, whole->shape, (size_t)whole->rank * sizeof *shape);
    if (!shape) {
        return fail_memory();
    }
    shape[0] = min_i64(c.piece_rows, c.rows - row);
    size_t row_bytes = element_count(whole) / (size_t)c.rows * dtype_size(whole->dtype);
    piece->rank -= c.drops_axis;
    piece->shape = shape + c.drops_axis;
    piece->data = (char *)whole->data + (size_t)row * row_bytes;
    return SPRAT_OK;
}

static status add_pieces(quantizer *q, port_list ports, const sprat_tensor *inputs, cut c) {
    for (int64_t row = 0; row < c.rows; row += c.piece_rows) {
        sprat_tensor *pieces = arena_new(&q->arena, sprat_tensor, ports.count);
        TRY(pieces ? list_push(&q->samples, (sample){.inputs = pieces}) : fail_memory());
        for (size_t i = 0; i < ports.count; i++) {
            TRY(cut_piece(&q->arena, c, row, &inputs[i], &pieces[i]));
        }
    }
    return SPRAT_OK;
}

status list_samples(quantizer *q, port_list ports, const sprat_tensor *given, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const sprat_tensor *inputs = given + i * ports.count;
        cut c = find_cut(ports, inputs, count == 1);
        TRY(c.piece_rows ? add_pieces(q, ports, inputs, c)
                         : list_push(&q->samples, (sample){.inputs = inputs}));
    }
    for (size_t i = 0; i < q->samples.count; i++) {
        q->samples.items[i].index = i;
    }
    size_t every = (size_t)clamp_i64((int64_t)q->samples.count, 2, HELD_OUT_EVERY);
    for (size_t i = every - 1; i < q->samples.count; i += every) {
        q->samples.items[i].held_out = true;
        q->held_out_count++;
    }
    return SPRAT_OK;
}
