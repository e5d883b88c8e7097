#include "kernels/matrix/format.h"

#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
#include "kernels/matrix/isa/balance.h"
#include "kernels/survey.h"

bool ISA_NAME(may_balance)(const gemm_request *r) {
    enum { LEAST_SIDE = 64, MOST_DEPTH = 1 << 24 };
    const gemm_weights *w = &r->weights;
    return is_plain_f32(r) && r->constant && w->depth >= LEAST_SIDE && w->depth <= MOST_DEPTH &&
           w->columns >= LEAST_SIDE && w->columns <= UINT32_MAX;
}

void ISA_NAME(make_room_for_tables)(gemm_b *b, const gemm_weights *weights) {
    int64_t vectors = ceil_div(weights->columns, LANES);
    int64_t tables = 1 + ceil_div(weights->depth, LANES) + 2 * vectors + ceil_div(vectors, LANES);
    b->bytes += (size_t)round_up(tables * (int64_t)sizeof(vf), CACHE_LINE);
}

/* One vector of a panel's columns. */
typedef struct column_vector {
    float *data;
    int64_t pitch;
} column_vector;

static column_vector strip_at(const gemm_b *b, int64_t column) {
    int64_t first = column - column % b->panel;
    return (column_vector){.data = (float *)panel_data(b, first) + (column - first),
                           .pitch = panel_pitch(b, first)};
}

/* The scales of a panel's columns, with each row times its factor if there are any. */
static bool measure_panel(const gemm_b *b, int64_t first, const float *factors, float *scales) {
    int64_t pitch = panel_pitch(b, first);
    const float *row = (float *)panel_data(b, first);
    row_measure m[F32_VECTORS] = {0};
    for (int64_t k = 0; k < b->depth; k++, row += pitch) {
        UNROLL for (int64_t v = 0; v < F32_VECTORS; v++) {
            vf x = vf_load(row + min_i64(v * LANES, pitch - LANES));
            measure(&m[v], factors ? x * factors[k] : x);
        }
    }
    bool fit = true;
    UNROLL for (int64_t v = 0; v < F32_VECTORS; v++) {
        /* Trained networks have columns that are all but dead, whose squares may vanish. */
        vf scale = vf_max(vf_splat(LEAST_COLUMN_SCALE), scale_for(m[v].energy, b->depth));
        fit &= !vi_any(scale > LARGEST_SCALE);
        scale = vf_select(m[v].peak == 0, vf_zero(), scale);
        vf_store(scales + v * LANES, scale);
    }
    return fit;
}

/* Replaces the scales of a panel's columns, unless the new ones are out of range. */
static bool update_scales(const gemm_b *b, const balance_tables *tables, int64_t first,
                          const float *factors) {
    float scales[F32_VECTORS * LANES];
    bool fit = measure_panel(b, first, factors, scales);
    if (fit) {
        memcpy(tables->column_scales + first, scales,
               (size_t)panel_pitch(b, first) * sizeof(float));
    }
    return fit;
}

/* Adds the energy of each row of a panel whose columns are normalised. A row that is not all zeros
 * gets at least a little, so that only true zeros are dropped. */
static void add_row_energies(const gemm_b *b, int64_t first, const float *scales, float *energies) {
    int64_t pitch = panel_pitch(b, first);
    vf factors[F32_VECTORS];
    for (int64_t c = 0; c < pitch; c += LANES) {
        factors[c / LANES] = inverse_or_zero(vf_load(scales + first + c));
    }
    const float *row = (float *)panel_data(b, first);
    for (int64_t k = 0; k < b->depth; k++, row += pitch) {
        vf energy = vf_zero();
        vi present = {0};
        for (int64_t c = 0; c < pitch; c += LANES) {
            vf x = vf_load(row + c);
            present |= x != 0;
            x *= factors[c / LANES];
            energy = vf_fma(x, x, energy);
        }
        energies[k] += vi_any(present) ? vf_sum(energy) + 0x1p-80F : 0.0F;
    }
}

/* Rounding keeps zeros and signs, so only integers need the plain tile then. */
static bool needs_plain_tile(const gemm_b *b, int64_t first, bool rounds) {
    weight_columns panel = {.data = (const float *)panel_data(b, first),
                            .depth = b->depth,
                            .columns = panel_columns(b, first),
                            .row_stride = panel_pitch(b, first),
                            .column_stride = 1};
    weight_survey survey = {0};
    ISA_NAME(survey_kernels).add_columns(&survey, &panel);
    bool masks = survey.finer_than_f16 ? survey.zeros > 0
                                       : !has_few_zeros(&survey, b->depth * panel.columns);
    return survey.integers || (!rounds && (survey.one_signed || masks));
}

/* Visits each panel once, while it is in the cache: sets its columns' scales, adds its rows'
 * energies to depth_scales, and marks it if it needs the plain tile. Gives false if most do. */
static bool measure_panels(const gemm_b *b, const balance_tables *tables, bool rounds) {
    int64_t plain = 0;
    memset(tables->depth_scales, 0, (size_t)round_up(b->depth, LANES) * sizeof(float));
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        if (!update_scales(b, tables, first, NULL)) {
            return false;
        }
        add_row_energies(b, first, tables->column_scales, tables->depth_scales);
        bool is_plain = needs_plain_tile(b, first, rounds);
        tables->least_energies[first / b->panel] = is_plain ? -1.0F : 0.0F;
        plain += is_plain;
    }
    return 2 * plain <= ceil_div(b->columns, b->panel);
}

/* Turns the rows' energies in depth_scales into the inverses of what those will be. */
static bool find_row_factors(const gemm_b *b, const balance_tables *tables) {
    float *energies = tables->depth_scales;
    /* No depth scale is above 1, so that scaling a row of A cannot overflow. */
    vf largest = vf_zero();
    for (int64_t k = 0; k < b->depth; k += LANES) {
        largest = vf_max(largest, scale_for(vf_load(energies + k), b->columns));
    }
    for (int64_t k = 0; k < b->depth; k += LANES) {
        vf scale = scale_for(vf_load(energies + k), b->columns);
        vf_store(energies + k, inverse_or_zero(scale) * vf_largest(largest));
    }
    /* With the sign of every other pair flipped, the corrections of positive data cancel. */
    for (int64_t k = 3; k < b->depth; k += 6) {
        energies[k] = -energies[k];
    }
    return vf_largest(largest) > 0;
}

/* Gives whether the strip is fit for pairing. */
static bool balance_strip(const gemm_b *b, const balance_tables *tables, int64_t column) {
    column_vector s = strip_at(b, column);
    const float *factors = tables->depth_scales;
    vf scale = vf_load(tables->column_scales + column);
    vf correction = vf_zero(), drift = vf_zero(), previous = vf_zero();
    vi quiet = {0}, lost = {0};
    vf inverse = inverse_or_zero(scale);
    int64_t paired = b->depth - b->depth % 3, live = 0;
    for (int64_t k = 0, phase = 0; k < b->depth; k++, phase = phase == 2 ? 0 : phase + 1) {
        vf original = vf_load(s.data + k * s.pitch), x = original * inverse * factors[k];
        lost |= (vi)(x * (factors[k] != 0 ? 1 / factors[k] : factors[k]) * scale) ^ (vi)original;
        vf_store(s.data + k * s.pitch, x);
        if (factors[k] != 0) {
            quiet -= vf_abs(x) < QUIET;
            live++;
        }
        if (phase == 1 && k < paired) {
            correction = vf_fma(previous, x, correction);
            drift = vf_max(drift, vf_abs(correction));
        }
        previous = x;
    }

    vf_store(tables->column_corrections + column, correction);
    *tables->exact &= !vi_any(lost != 0);
    vi sparse = (vf_from_int(quiet) > 0.5F * (float)live) & (scale != 0);
    return !vi_any(sparse | (drift > drift_limit(b->depth)));
}

static bool scale_panels(const gemm_b *b, const balance_tables *tables) {
    *tables->exact = true;
    if (!find_row_factors(b, tables)) {
        return false;
    }
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        bool fit = update_scales(b, tables, first, tables->depth_scales) &&
                   tables->least_energies[first / b->panel] >= 0;
        vf energy = vf_zero();
        for (int64_t c = first; c < first + panel_columns(b, first); c += LANES) {
            fit &= balance_strip(b, tables, c);
            vf scale = vf_load(tables->column_scales + c);
            energy = vf_fma(scale, scale, energy);
        }
        /* Unrelated operands give depth * energy, with an error of 4e-7. Allow 12 times less. */
        float least = vf_sum(energy) * (float)b->depth / (12 * 12);
        tables->least_energies[first / b->panel] = fit ? least : -1.0F;
    }
    for (int64_t k = 0; k < b->depth; k += LANES) {
        vf_store(tables->depth_scales + k, inverse_or_zero(vf_load(tables->depth_scales + k)));
    }
    return true;
}

bool ISA_NAME(balance)(gemm_b *b, bool rounds) {
    balance_tables tables = tables_of(b);
    bool suits = measure_panels(b, &tables, rounds) && scale_panels(b, &tables);
    b->format = suits ? b->format : &ISA_NAME(f32_format);
    return suits;
}
#endif
