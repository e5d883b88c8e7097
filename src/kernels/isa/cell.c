#include "kernels/cell.h"
#include "kernels/isa/vec_math.h"

/* One vector of a cell's units. `usual` is a constant: sigmoid gates, tanh elsewhere, no clip. */
typedef struct units {
    const cell *c;
    const cell_row *row;
    int64_t first, count;
    bool usual;
} units;

static __attribute__((noinline)) vf activate_any(const cell_function *f, vf x) {
    switch (f->kind) {
    case CELL_SIGMOID:
        return vf_sigmoid(x);
    case CELL_TANH:
        return vf_tanh(x);
    case CELL_RELU:
        return vf_max(vf_zero(), x);
    case CELL_HARD_SIGMOID:
        return vf_clamp(x * f->alpha + f->beta, 0, 1);
    default:
        for (int i = 0; i < LANES; i++) {
            x[i] = (float)cell_activate(f, x[i]);
        }
        return x;
    }
}

ALWAYS_INLINE vf activate(units u, int place, vf x) {
    if (u.usual) {
        return place == CELL_GATE ? vf_sigmoid(x) : vf_tanh(x);
    }
    bool clips = u.c->clip > 0 && place != CELL_OUTPUT;
    return activate_any(&u.c->functions[place], clips ? vf_clamp(x, -u.c->clip, u.c->clip) : x);
}

ALWAYS_INLINE vf load(units u, const void *gates, int gate) {
    return vf_load_n((const float *)gates + gate * u.c->size + u.first, u.count);
}

ALWAYS_INLINE void store(units u, void *to, vf x) {
    vf_store_n((float *)to + u.first, x, u.count);
}

ALWAYS_INLINE vf sum(units u, int gate) {
    return load(u, u.row->from_input, gate) + load(u, u.row->from_state, gate);
}

ALWAYS_INLINE vf lstm_gate(units u, int gate, vf memory) {
    vf x = sum(u, gate);
    if (u.row->peepholes) {
        x = vf_fma(load(u, u.row->peepholes, gate), memory, x);
    }
    return activate(u, CELL_GATE, x);
}

ALWAYS_INLINE void update_memory(units u) {
    vf memory = load(u, u.row->memory, 0);
    vf input = lstm_gate(u, 0, memory);
    vf forget = u.c->coupled ? 1 - input : lstm_gate(u, 2, memory);
    store(u, u.row->memory, vf_fma(forget, memory, input * activate(u, CELL_CANDIDATE, sum(u, 3))));
}

ALWAYS_INLINE vf lstm_state(units u) {
    vf memory = load(u, u.row->memory, 0);
    return lstm_gate(u, 1, memory) * activate(u, CELL_OUTPUT, memory);
}

ALWAYS_INLINE vf gru_state(units u) {
    vf keep = activate(u, CELL_GATE, sum(u, 0)), from_state = load(u, u.row->from_state, 2);
    if (u.c->linear_before_reset) {
        from_state *= activate(u, CELL_GATE, sum(u, 1));
    }
    vf candidate = activate(u, CELL_CANDIDATE, load(u, u.row->from_input, 2) + from_state);
    return vf_fma(1 - keep, candidate, keep * load(u, u.row->state, 0));
}

ALWAYS_INLINE void update_units(const cell *c, const cell_row *row, cell_kind kind, bool usual) {
    /* Two loops keep each chain of dependent instructions short enough to overlap the next. */
    for (int64_t i = 0; kind == CELL_LSTM && i < c->size; i += LANES) {
        update_memory((units){
            .c = c, .row = row, .first = i, .count = min_i64(LANES, c->size - i), .usual = usual});
    }
    for (int64_t i = 0; i < c->size; i += LANES) {
        units u = {
            .c = c, .row = row, .first = i, .count = min_i64(LANES, c->size - i), .usual = usual};
        vf state = kind == CELL_LSTM  ? lstm_state(u)
                   : kind == CELL_GRU ? gru_state(u)
                                      : activate(u, CELL_GATE, sum(u, 0));
        store(u, row->state, state);
        store(u, row->out, state);
    }
}

static void update(const cell *c, const cell_row *row) {
    /* Copies, which the stores cannot be taken to change. */
    cell local = *c;
    cell_row local_row = *row;
    const cell_function *f = c->functions;
    bool usual =
        !(c->clip > 0) && f[CELL_GATE].kind == CELL_SIGMOID && f[CELL_CANDIDATE].kind == CELL_TANH;
    if (usual && c->kind == CELL_LSTM && f[CELL_OUTPUT].kind == CELL_TANH) {
        update_units(&local, &local_row, CELL_LSTM, true);
    } else if (usual && c->kind == CELL_GRU) {
        update_units(&local, &local_row, CELL_GRU, true);
    } else {
        update_units(c, row, c->kind, false);
    }
}

static void reset_state(const cell *c, const cell_row *row) {
    for (int64_t i = 0; i < c->size; i += LANES) {
        units u = {
            .c = c, .row = row, .first = i, .count = min_i64(LANES, c->size - i), .usual = false};
        store(u, row->out, activate(u, CELL_GATE, sum(u, 1)) * load(u, row->state, 0));
    }
}

const cell_kernels ISA_NAME(cell_kernels) = {.update = update, .reset = reset_state};
