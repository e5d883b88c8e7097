/* Models are loaded, described, run on made-up inputs, stepped, streamed and saved. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "base/digest.h"
#include "targets.h"

enum { MOST_PORTS = 32, MOST_ELEMENTS = 1 << 16, MOST_ITEMS = 3, ONNX_FIRST_BYTE = 8 };

typedef struct feeds {
    sprat_tensor tensors[MOST_PORTS];
    int64_t shapes[MOST_PORTS][SPRAT_MAX_RANK];
    size_t count;
} feeds;

/* In a block of just its size. One that is too large is nothing, which the run refuses. */
static sprat_tensor made_up(sprat_dtype type, int rank, const int64_t *shape, uint64_t *seed) {
    double count = 1;
    for (int i = 0; i < rank; i++) {
        count *= (double)shape[i];
    }
    if (type == SPRAT_NONE || type >= SPRAT_SEQUENCE || !(count <= MOST_ELEMENTS)) {
        return (sprat_tensor){0};
    }
    sprat_tensor t = {type, rank, shape, malloc((size_t)count * sprat_dtype_size(type))};
    fill(type, t.data, (size_t)count, seed);
    return t;
}

static sprat_tensor made_up_container(sprat_dtype type, uint64_t *seed) {
    static const int64_t sizes[MOST_ITEMS + 1] = {0, 1, 2, 3};
    bool is_map = SPRAT_KIND(type) == SPRAT_MAP;
    const int64_t *count = &sizes[is_map ? 2 : draw(seed, COUNT_OF(sizes))];
    const int64_t *length = &sizes[draw(seed, COUNT_OF(sizes))];
    sprat_tensor *items = calloc(MOST_ITEMS, sizeof *items);
    for (int64_t i = 0; i < *count; i++) {
        sprat_dtype item = is_map ? SPRAT_KIND(SPRAT_ITEM(type) >> 8 * i) : SPRAT_ITEM(type);
        items[i] = made_up(item, 1, length, seed);
    }
    return (sprat_tensor){type, 1, count, items};
}

/* Dimensions of one name get one size, and a batch is small. */
static int64_t free_size(const sprat_port *p, int axis, uint64_t salt) {
    static const int64_t sizes[] = {3, 1, 2, 1, 3, 0, 2, 3, 4, 5, 8, 16, 17, 24, 33, 70};
    const char *name = p->rank >= 0 && p->symbols[axis] ? p->symbols[axis] : "";
    uint64_t choice = digest_bytes(salt, name, strlen(name));
    return sizes[choice % (axis == 0 && p->rank > 2 ? 4 : COUNT_OF(sizes))];
}

static void make_feeds(const sprat_model *model, feeds *f, uint64_t *seed) {
    uint64_t salt = draw(seed, UINT32_MAX);
    f->count = sprat_model_input_count(model);
    for (size_t i = 0; i < f->count; i++) {
        const sprat_port *p = sprat_model_input(model, i);
        sprat_dtype type = p->dtype;
        if (SPRAT_KIND(type) == SPRAT_OPTIONAL) {
            type = draw(seed, 2) ? SPRAT_ITEM(type) : SPRAT_NONE;
        }
        int rank = p->rank >= 0 ? p->rank : (int)(salt % 5);
        for (int axis = 0; axis < rank; axis++) {
            bool fixed = p->rank >= 0 && p->shape[axis] >= 0;
            f->shapes[i][axis] = fixed ? p->shape[axis] : free_size(p, axis, salt);
        }
        f->tensors[i] = type >= SPRAT_SEQUENCE ? made_up_container(type, seed)
                                               : made_up(type, rank, f->shapes[i], seed);
    }
}

static void free_feeds(feeds *f) {
    for (sprat_tensor *t = f->tensors; t < f->tensors + f->count; t++) {
        for (int i = 0; t->dtype >= SPRAT_SEQUENCE && i < MOST_ITEMS; i++) {
            free(((sprat_tensor *)t->data)[i].data);
        }
        free(t->data);
    }
}

static bool run(sprat_model *model, const sprat_tensor *inputs) {
    sprat_tensor outputs[MOST_PORTS];
    int steps = 0;
    sprat_run_options options = limited_run(&steps);
    bool ran = worked(sprat_model_run(model, inputs, outputs, &options));
    for (size_t i = 0; ran && i < sprat_model_output_count(model); i++) {
        sprat_tensor_free(&outputs[i]);
    }
    return ran;
}

static bool ran_out(sprat_status status) {
    return status == SPRAT_ERROR_MEMORY || status == SPRAT_ERROR_LIMIT ||
           status == SPRAT_ERROR_CANCELLED;
}

/* A file in a folder of its own, so that a model finds nothing beside it. */
typedef struct scratch {
    char folder[PATH_MAX], path[PATH_MAX + 32];
} scratch;

static void scratch_create(scratch *s, const char *suffix) {
    const char *parent = getenv("TMPDIR");
    snprintf(s->folder, sizeof s->folder, "%s/sprat-fuzz-XXXXXX", parent ? parent : P_tmpdir);
    require(mkdtemp(s->folder) != NULL, "a folder can be made");
    snprintf(s->path, sizeof s->path, "%s/model%s", s->folder, suffix);
}

static void scratch_remove(const scratch *s) {
    remove(s->path);
    require(remove(s->folder) == 0, "nothing else is written");
}

/* A large ONNX file has a reader of its own. A long comment in front makes this one large. */
static void load_as_large_file(const void *data, size_t size, bool loads_from_bytes) {
    static const uint8_t front[(1 << 16) + 6] = {0x08, 10, 0x32, 0x80, 0x80, 0x04};
    scratch s;
    scratch_create(&s, ".onnx");
    FILE *file = fopen(s.path, "wb");
    require(file && fwrite(front, sizeof front, 1, file) && fwrite(data, size, 1, file) &&
                fclose(file) == 0,
            "a file can be written");
    sprat_model *model = NULL;
    sprat_status status =
        sprat_model_load(s.path, &(sprat_load_options){.threads = 1, .plain = true}, &model);
    require(worked(status) || ran_out(status) || !loads_from_bytes, "a file loads if its bytes do");
    sprat_model_free(model);
    scratch_remove(&s);
}

/* Reading the copy may prove that shapes never fit, where the original found out only by running.
 */
static void save_and_reload(const sprat_model *model, const sprat_tensor *inputs, bool plain,
                            bool ran) {
    scratch s;
    scratch_create(&s, ".tar");
    sprat_model *copy = NULL;
    if (worked(sprat_model_save(model, s.path))) {
        sprat_status status =
            sprat_model_load(s.path, &(sprat_load_options){.threads = 1, .plain = plain}, &copy);
        bool misfit = status == SPRAT_ERROR_SHAPE && !ran;
        require(worked(status) || ran_out(status) || misfit, "a saved model loads");
    }
    scratch_remove(&s);
    if (copy) {
        require(sprat_model_input_count(copy) == sprat_model_input_count(model) &&
                    sprat_model_output_count(copy) == sprat_model_output_count(model),
                "a saved model keeps its ports");
        run(copy, inputs);
    }
    sprat_model_free(copy);
}

/* Time is the first input's last free axis, unless the model is left to say. */
static sprat_status create_stream(sprat_model *model, uint64_t *seed, sprat_stream **stream) {
    const sprat_port *p = sprat_model_input(model, 0);
    sprat_stream_options options = {.pulse = draw(seed, 2) ? 0 : 4 << draw(seed, 3)};
    for (int axis = draw(seed, 2) && p ? p->rank - 1 : -1; axis >= 0 && !options.symbol; axis--) {
        options.symbol = p->symbols[axis];
    }
    return sprat_stream_create(model, &options, stream);
}

static void try_streaming(sprat_model *model, const sprat_tensor *inputs, uint64_t *seed) {
    sprat_stream *stream = NULL, *clone = NULL;
    sprat_tensor outputs[MOST_PORTS];
    int steps = 0;
    sprat_run_options options = limited_run(&steps);
    if (worked(create_stream(model, seed, &stream)) &&
        worked(sprat_stream_push(stream, inputs, outputs, &options))) {
        bool cloned = draw(seed, 4) == 0 && worked(sprat_stream_clone(stream, &clone));
        worked(sprat_stream_push(cloned ? clone : stream, inputs, outputs, &options));
        worked(sprat_stream_finish(stream, outputs, &options));
    }
    sprat_stream_free(clone);
    sprat_stream_free(stream);
}

/* Constants take other paths than inputs do: folding, packing and most rewrites. */
static void run_with_constants(const void *data, size_t size, const sprat_model *original,
                               const feeds *f) {
    sprat_named_tensor constants[MOST_PORTS];
    sprat_load_options options = {.threads = 1, .constants = constants};
    for (size_t i = 1; i < f->count; i++) {
        constants[options.constant_count++] =
            (sprat_named_tensor){sprat_model_input(original, i)->name, f->tensors[i]};
    }
    sprat_model *model = NULL;
    if (options.constant_count && worked(sprat_model_load_bytes(data, size, &options, &model))) {
        run(model, f->tensors);
    }
    sprat_model_free(model);
}

static void describe_and_select(sprat_model *model, const sprat_tensor *inputs, uint64_t *seed) {
    sprat_description *d = NULL;
    sprat_model *selection = NULL;
    if (worked(sprat_model_describe(model, draw(seed, 3), &d)) && d->node_count > 0) {
        const sprat_node *n = &d->nodes[draw(seed, d->node_count)];
        const char *name = n->output_count > 0 ? n->outputs[0].name : NULL;
        if (name && worked(sprat_model_select(model, &name, 1, &selection))) {
            run(selection, inputs);
        }
    }
    sprat_model_free(selection);
    sprat_description_free(d);
}

/* Two states step together, twice. They may feed an output back to the last input. */
static void run_states(sprat_model *model, const feeds *f, uint64_t *seed) {
    size_t output_count = sprat_model_output_count(model);
    sprat_carry carry = {0};
    sprat_state_options options = {
        .carries = &carry, .carry_count = f->count > 0 && output_count > 0 && draw(seed, 2)};
    if (options.carry_count > 0) {
        carry = (sprat_carry){sprat_model_output(model, draw(seed, output_count))->name,
                              sprat_model_input(model, f->count - 1)->name};
    }
    sprat_state *states[2] = {0};
    sprat_tensor inputs[2 * MOST_PORTS], outputs[2 * MOST_PORTS];
    bool going = worked(sprat_state_create(model, &options, &states[0])) &&
                 worked(sprat_state_create(model, &options, &states[1]));
    for (size_t step = 0; going && step < 2; step++) {
        for (size_t i = 0; i < 2 * f->count; i++) {
            bool carried = step > 0 && options.carry_count > 0 && (i + 1) % f->count == 0;
            inputs[i] = carried ? (sprat_tensor){0} : f->tensors[i % f->count];
        }
        int steps = 0;
        sprat_run_options limited = limited_run(&steps);
        going = worked(sprat_states_run(states, 2, inputs, outputs, &limited));
    }
    sprat_state_free(states[0]);
    sprat_state_free(states[1]);
}

static bool use(sprat_model *model, const void *data, size_t size, bool plain, uint64_t *seed) {
    feeds f;
    make_feeds(model, &f, seed);
    bool ran = run(model, f.tensors);
    try_streaming(model, f.tensors, seed);
    /* One of the rest is enough for each input, since its neighbours draw the others. */
    uint32_t extra = draw(seed, 7);
    if (extra < 3) {
        run_with_constants(data, size, model, &f);
    } else if (extra == 3) {
        save_and_reload(model, f.tensors, plain, ran);
    } else if (extra == 4) {
        describe_and_select(model, f.tensors, seed);
    } else if (extra == 5) {
        run_states(model, &f, seed);
    } else {
        free_feeds(&f);
        make_feeds(model, &f, seed);
        run(model, f.tensors);
    }
    free_feeds(&f);
    return ran;
}

outcome exercise(const void *data, size_t size, uint64_t seed) {
    sprat_load_options options = {.threads = draw(&seed, 16) ? 1 : 3};
    options.plain = draw(&seed, 6) == 0;
    options.precision = draw(&seed, 3)   ? SPRAT_PRECISION_FULL
                        : draw(&seed, 2) ? SPRAT_PRECISION_FAST
                                         : SPRAT_PRECISION_INT8;
    sprat_model *model = NULL;
    bool loaded = worked(sprat_model_load_bytes(data, size, &options, &model));
    if (draw(&seed, 16) == 0 && size > 0 && *(const uint8_t *)data == ONNX_FIRST_BYTE) {
        load_as_large_file(data, size, loaded);
    }
    if (!loaded) {
        return REFUSED;
    }
    bool ran = sprat_model_input_count(model) <= MOST_PORTS &&
               sprat_model_output_count(model) <= MOST_PORTS &&
               use(model, data, size, options.plain, &seed);
    sprat_model_free(model);
    return ran ? WORKED : ACCEPTED;
}

outcome fuzz_model(const uint8_t *data, size_t size) {
    return exercise(data, size, digest_bytes(0, data, size));
}
