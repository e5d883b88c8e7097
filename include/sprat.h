/* sprat: a small, fast inference engine. This header is the whole C API, and its manual.
 *
 *     float x[4] = {1, -2, 3, -4};
 *     sprat_tensor input = {SPRAT_F32, 2, (int64_t[]){1, 4}, x}, output;
 *     sprat_model *model = NULL;
 *     if (sprat_model_load("model.onnx", NULL, &model) ||
 *         sprat_model_run(model, &input, &output, NULL)) {
 *         fprintf(stderr, "%s\n", sprat_last_error());
 *     } else {
 *         printf("%g\n", ((float *)output.data)[0]);
 *         sprat_tensor_free(&output);
 *     }
 *     sprat_model_free(model);
 *
 * Conventions
 *   - A function that can fail returns a sprat_status. On failure it hands over nothing that needs
 *     freeing, and sprat_last_error() says what to fix.
 *   - An options struct filled with zeros, or NULL in its place, asks for the defaults.
 *   - Options structs grow at their end, and compiled programs keep working: a function reads only
 *     the members that it was released with. Once a struct has grown, a macro of the function's
 *     name calls its *_sized twin with the struct's size. Other languages call that twin.
 *   - Arguments are borrowed for the length of the call. Text is UTF-8.
 *   - A model may be used from any number of threads at once; a state from one at a time.
 *   - Every *_free function accepts NULL.
 *   - The library never aborts, prints or exits, and leaves the floating-point flags as they were.
 */
#ifndef SPRAT_H
#define SPRAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPRAT_API __attribute__((visibility("default")))
#define SPRAT_VERSION "0.1.0"

/* ---- The library ---------------------------------------------------------------------------- */

typedef enum sprat_status {
    SPRAT_OK = 0,
    SPRAT_ERROR_ARGUMENT,    /* the call is wrong: a missing input, an unknown name, a wrong type */
    SPRAT_ERROR_IO,          /* a file could not be read or written */
    SPRAT_ERROR_MODEL,       /* the model is malformed */
    SPRAT_ERROR_UNSUPPORTED, /* the model is valid, but uses something that sprat lacks */
    SPRAT_ERROR_SHAPE,       /* shapes or values do not fit an operator */
    SPRAT_ERROR_MEMORY,      /* an allocation failed, or would pass SPRAT_LIMIT_MEMORY */
    SPRAT_ERROR_LIMIT,       /* past a stated limit of size, nesting or time */
    SPRAT_ERROR_CANCELLED,   /* the caller's callback or timeout stopped the call */
} sprat_status;

/* The message of this thread's last failure, valid until its next call into sprat. It is UTF-8, and
 * control and bidirectional characters from the input are written as \xNN. */
SPRAT_API const char *sprat_last_error(void);

/* The version of the linked library, such as "0.1.0". */
SPRAT_API const char *sprat_version(void);

/* The kernels in use: "portable", "avx2", "avx512" or "neon". The environment variable SPRAT_ISA,
 * read once, forces a lower set than the CPU's best, or turns extensions and formats on and off. */
SPRAT_API const char *sprat_isa(void);

/* ---- Limits --------------------------------------------------------------------------------- */

/* Limits hold for the whole process, and any thread may change them at any time. The defaults
 * refuse no real model. A program that takes models from strangers lowers memory and milliseconds.
 */
typedef enum sprat_limit {
    /* Bytes that sprat holds at once. Default: the machine's memory, or its cgroup's, plus swap. */
    SPRAT_LIMIT_MEMORY,
    /* Bytes of one tensor, even of one that is never stored. Default and most: 16T. */
    SPRAT_LIMIT_TENSOR_BYTES,
    /* Axes of a tensor, those that operators add inside included. Default and most: 12. */
    SPRAT_LIMIT_RANK,
    /* Core operators in a graph and its subgraphs, with functions expanded. Default: 16M. */
    SPRAT_LIMIT_NODES,
    /* Depth of subgraphs and functions; brackets and calls may nest a few times deeper.
     * Default: 64. A higher one needs a larger stack in proportion. */
    SPRAT_LIMIT_NESTING,
    /* Bytes that a file may expand to, beyond 128 times its size. Default: 256M. */
    SPRAT_LIMIT_UNPACKED_BYTES,
    /* Elements that a load may compute from constants, beyond 8 times as many as they have. Runs do
     * what is left, so this one refuses nothing. Default: 16M. */
    SPRAT_LIMIT_FOLDING,
    /* The longest that one call may load, compile or run for. Default: 0, which is no limit. */
    SPRAT_LIMIT_MILLISECONDS,
    SPRAT_LIMIT_COUNT,
} sprat_limit;

/* "memory", "tensor_bytes" and so on. NULL, and -1, if `which` is not a limit. */
SPRAT_API const char *sprat_limit_name(sprat_limit which);
SPRAT_API int64_t sprat_limit_get(sprat_limit which);
SPRAT_API sprat_status sprat_limit_set(sprat_limit which, int64_t value);

/* Sets all the limits in a text such as "memory=2G,milliseconds=500", or none of them. K, M, G and
 * T are powers of 1024. The environment variable SPRAT_LIMITS, read once, has the same form; if it
 * is malformed, nothing loads or runs. */
SPRAT_API sprat_status sprat_limits_parse(const char *text);

/* The bytes that SPRAT_LIMIT_MEMORY counts, results that the caller has not freed among them. */
SPRAT_API int64_t sprat_memory_used(void);

/* ---- Tensors -------------------------------------------------------------------------------- */

#define SPRAT_MAX_RANK 12

/* An element type, numbered as in ONNX. The 4- and 2-bit types take one byte for each element, with
 * the value in the low bits and the rest zero. */
typedef uint32_t sprat_dtype;
enum {
    SPRAT_NONE = 0, /* no value: an input left out, or an optional that is absent */
    SPRAT_F32 = 1,
    SPRAT_U8 = 2,
    SPRAT_I8 = 3,
    SPRAT_U16 = 4,
    SPRAT_I16 = 5,
    SPRAT_I32 = 6,
    SPRAT_I64 = 7,
    SPRAT_STRING = 8, /* elements are sprat_string */
    SPRAT_BOOL = 9,   /* one byte: results are 0 or 1, and any other that is given means 1 */
    SPRAT_F16 = 10,
    SPRAT_F64 = 11,
    SPRAT_U32 = 12,
    SPRAT_U64 = 13,
    SPRAT_BF16 = 16,
    SPRAT_F8E4M3FN = 17,
    SPRAT_F8E4M3FNUZ = 18,
    SPRAT_F8E5M2 = 19,
    SPRAT_F8E5M2FNUZ = 20,
    SPRAT_U4 = 21,
    SPRAT_I4 = 22,
    SPRAT_F4E2M1 = 23,
    SPRAT_F8E8M0 = 24,
    SPRAT_U2 = 25,
    SPRAT_I2 = 26,

    /* Containers, whose elements are sprat_tensor. The macros below add the type of the items. */
    SPRAT_SEQUENCE = 128, /* shape [n] */
    SPRAT_MAP = 129,      /* shape [2]: a vector of keys, and a vector of their values */
    SPRAT_OPTIONAL = 130, /* in a sprat_port only: pass, or receive, the item or SPRAT_NONE */
};
#define SPRAT_SEQUENCE_OF(item) ((sprat_dtype)SPRAT_SEQUENCE | (sprat_dtype)(item) << 8)
#define SPRAT_OPTIONAL_OF(item) ((sprat_dtype)SPRAT_OPTIONAL | (sprat_dtype)(item) << 8)
#define SPRAT_MAP_OF(key, value) \
    ((sprat_dtype)SPRAT_MAP | (sprat_dtype)(key) << 8 | (sprat_dtype)(value) << 16)
#define SPRAT_KIND(dtype) ((sprat_dtype)(dtype)&0xFF) /* SPRAT_F32, SPRAT_SEQUENCE, ... */
#define SPRAT_ITEM(dtype) ((sprat_dtype)(dtype) >> 8) /* of a map: key | value << 8 */

/* Bytes of text, with no terminator. */
typedef struct sprat_string {
    const char *data;
    size_t size;
} sprat_string;

/* Dense, row-major elements, aligned to their own size. sprat never writes to an input. */
typedef struct sprat_tensor {
    sprat_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    void *data;
} sprat_tensor;

/* The bytes of one element, or 0 if `dtype` is not a type. */
SPRAT_API size_t sprat_dtype_size(sprat_dtype dtype);

/* NumPy's and ml_dtypes' name for the type's kind ("float32", "bfloat16"), or "string", "sequence",
 * "map", "optional" or "none". NULL if `dtype` is not a type. */
SPRAT_API const char *sprat_dtype_name(sprat_dtype dtype);

/* The number of elements. */
SPRAT_API size_t sprat_tensor_count(const sprat_tensor *tensor);

/* Converts `count` numbers or bools to another such type, as ONNX's Cast does without `saturate`:
 * floats round to the nearest, and integers wrap. The two arrays must not overlap. */
SPRAT_API sprat_status sprat_convert(sprat_dtype to_type, void *to, sprat_dtype from_type,
                                     const void *from, size_t count);

/* The relative L2 error of floats, where NaN and infinities must match; the absolute one if all
 * that is expected is 0. For other types it is 0 or, at any difference, infinite, as it is when
 * shapes differ. For a container it is that of the worst item. */
SPRAT_API double sprat_tensor_error(const sprat_tensor *actual, const sprat_tensor *expected);

/* Frees a tensor that sprat handed over, with its shape, strings and items, and zeroes it. Only
 * `data` is read, so {.data = data} frees a tensor of which nothing else was kept. */
SPRAT_API void sprat_tensor_free(sprat_tensor *tensor);

/* ---- Custom operators ----------------------------------------------------------------------- */

/* One call of a custom operator, valid inside its callbacks. */
typedef struct sprat_call sprat_call;

/* An operator that the caller supplies. It takes the place of a built-in one of the same name.
 * The callbacks may run on several threads at once. */
typedef struct sprat_custom_op {
    const char *domain; /* "" for ONNX's own */
    const char *name;
    /* Called at load with the inputs' types. `outputs` comes filled with the first input's type.
     * May be NULL. */
    sprat_status (*types)(void *context, sprat_call *call, const sprat_dtype *inputs,
                          size_t input_count, sprat_dtype *outputs, size_t output_count);
    /* Computes the outputs, asking sprat_call_output() for the memory of each. */
    sprat_status (*run)(void *context, sprat_call *call, const sprat_tensor *inputs,
                        size_t input_count, size_t output_count);
    void *context; /* must outlive the model and its states */
} sprat_custom_op;

/* The node's attributes, each as a tensor: a scalar for one number or string, a vector for a list.
 */
SPRAT_API size_t sprat_call_attribute_count(const sprat_call *call);
SPRAT_API const char *sprat_call_attribute(const sprat_call *call, size_t index,
                                           sprat_tensor *value);

/* Sets an output's type and shape from `output`, and stores where to write it in output->data.
 * The text of string elements is copied when `run` returns. */
SPRAT_API sprat_status sprat_call_output(sprat_call *call, size_t index, sprat_tensor *output);

/* Records why a callback fails, and returns the status for it to return. */
SPRAT_API sprat_status sprat_call_fail(sprat_call *call, const char *message);

/* ---- Models --------------------------------------------------------------------------------- */

typedef struct sprat_model sprat_model;

typedef struct sprat_size {
    const char *symbol;
    int64_t size;
} sprat_size;

typedef struct sprat_named_tensor {
    const char *name;
    sprat_tensor tensor;
} sprat_named_tensor;

typedef enum sprat_precision {
    SPRAT_PRECISION_FULL,
    /* Attention, and large products and convolutions with constant weights, round to 16-bit
     * integers. Each then has a relative error of about 3e-4, and turns infinity into NaN. */
    SPRAT_PRECISION_FAST,
    /* The same with 8 bits, and an error of about 1e-2. Weights are rounded at load, and each row
     * or pixel as it comes. A layer that would gain nothing, or lose much, runs as above. */
    SPRAT_PRECISION_INT8,
} sprat_precision;

typedef struct sprat_load_options {
    /* The most threads that one run uses. 0: SPRAT_THREADS if it is set, else what the affinity
     * mask and the cgroup's quota allow. The results have the same bits at any count. */
    int threads;
    /* Runs the graph as it was read, with no rewrite: slower, and a check on the rewrites. */
    bool plain;
    /* Fixes symbolic dimensions, such as {"batch", 1}. */
    const sprat_size *shapes;
    size_t shape_count;
    /* Fixes inputs, which then leave the list of inputs, with every branch that they rule out. */
    const sprat_named_tensor *constants;
    size_t constant_count;
    const sprat_custom_op *custom_ops;
    size_t custom_op_count;
    sprat_precision precision;
    /* These end a load, as those of sprat_run_options end a run. */
    bool (*cancelled)(void *context);
    void *context;
    double timeout;
    /* A folder that keeps packed weights, or NULL. Later loads map them from there, which is
     * quicker and lets processes share one copy. It is made if need be, and must be writable: runs
     * fill it. Its files may be deleted at any time, but not changed while a model uses them. */
    const char *cache;
} sprat_load_options;

/* Loads a model: ONNX, or NNEF as a folder, a tar or a gzipped tar. Its content tells which.
 * It no longer depends on the file, or on the bytes, once the call returns. A file that changes
 * before that gives SPRAT_ERROR_IO.
 * External data is read from the model's folder, so a model that has any must be loaded by path. */
SPRAT_API sprat_status sprat_model_load(const char *path, const sprat_load_options *options,
                                        sprat_model **model);
SPRAT_API sprat_status sprat_model_load_bytes(const void *bytes, size_t size,
                                              const sprat_load_options *options,
                                              sprat_model **model);

/* These also read `cache`: see the conventions above. */
SPRAT_API sprat_status sprat_model_load_sized(size_t options_size, const char *path,
                                              const sprat_load_options *options,
                                              sprat_model **model);
SPRAT_API sprat_status sprat_model_load_bytes_sized(size_t options_size, const void *bytes,
                                                    size_t size, const sprat_load_options *options,
                                                    sprat_model **model);

static inline sprat_status
sprat_model_load_current(const char *path, const sprat_load_options *options, sprat_model **model) {
    return sprat_model_load_sized(sizeof *options, path, options, model);
}
#define sprat_model_load sprat_model_load_current

static inline sprat_status sprat_model_load_bytes_current(const void *bytes, size_t size,
                                                          const sprat_load_options *options,
                                                          sprat_model **model) {
    return sprat_model_load_bytes_sized(sizeof *options, bytes, size, options, model);
}
#define sprat_model_load_bytes sprat_model_load_bytes_current

/* Saves a model, simplified, as NNEF: a gzipped tar for a path that ends in .tgz or .gz, a tar for
 * .tar, and else a folder. The same model gives the same bytes, which every later release opens.
 * What is at the path stays whole until the new model takes its place. A model with custom
 * operators cannot be saved. To save a stream's pulsed model, see sprat_stream_model(). */
SPRAT_API sprat_status sprat_model_save(const sprat_model *model, const char *path);

/* Makes a model with the same inputs and weights, whose outputs are the named tensors: outputs or
 * inner ones. It computes only what they need. Either model may be freed first. */
SPRAT_API sprat_status sprat_model_select(sprat_model *model, const char *const *names,
                                          size_t count, sprat_model **selection);

/* Returns cached memory to the system: the plans and working memory that sprat_model_run() keeps
 * between calls, and freed results. Runs may go on meanwhile. `model` may be NULL. */
SPRAT_API void sprat_model_trim(sprat_model *model);

/* Gives up the caller's hold on a model. Its states keep working until they are freed. */
SPRAT_API void sprat_model_free(sprat_model *model);

/* An input or an output. It lives as long as its model. */
typedef struct sprat_port {
    const char *name;
    sprat_dtype dtype;
    int32_t rank;               /* -1 if unknown */
    const int64_t *shape;       /* -1 where the size is not fixed */
    const char *const *symbols; /* for those axes a name or a formula; NULL where there is none */
} sprat_port;

SPRAT_API size_t sprat_model_input_count(const sprat_model *model);
SPRAT_API size_t sprat_model_output_count(const sprat_model *model);
/* NULL if the index is out of range. */
SPRAT_API const sprat_port *sprat_model_input(const sprat_model *model, size_t index);
SPRAT_API const sprat_port *sprat_model_output(const sprat_model *model, size_t index);

/* Finds a port by name. The error suggests the nearest name and lists the others. */
SPRAT_API sprat_status sprat_model_find_input(const sprat_model *model, const char *name,
                                              size_t *index);
SPRAT_API sprat_status sprat_model_find_output(const sprat_model *model, const char *name,
                                               size_t *index);

/* Finds which of a table's columns feeds the input `name`: the one of that name, else one that
 * converters such as skl2onnx rename to it ("home.dest" to "home_dest"), else the same in any
 * letter case and without blanks around it. Returns how many fit equally well, and stores the first
 * two. */
SPRAT_API size_t sprat_match_column(const char *name, const char *const *columns, size_t count,
                                    size_t places[2]);

/* The model's properties, such as its producer. False once `index` is past the last. */
SPRAT_API bool sprat_model_metadata(const sprat_model *model, size_t index, const char **key,
                                    const char **value);

SPRAT_API int sprat_model_threads(const sprat_model *model);

/* The precision that the model runs at: a higher one than was asked for where this CPU or this
 * model would gain nothing, and a lower one if it comes from sprat_model_quantize(). */
SPRAT_API sprat_precision sprat_model_precision(const sprat_model *model);

/* ---- Quantising ----------------------------------------------------------------------------- */

typedef struct sprat_quantize_options {
    /* The relative L2 error that any output may have on any sample. 0: 0.01. */
    double tolerance;
    /* The fewest bits that a layer may get: 16, 8, 7, or 4 for a decoder's weights. 0: 7. */
    int bits;
    /* Called on the calling thread. `total` counts the steps of that stage, or the most of them. */
    void (*progress)(void *context, const char *stage, size_t done, size_t total);
    /* These end the call, as those of sprat_run_options end a run. */
    bool (*cancelled)(void *context);
    void *context;
    double timeout;
} sprat_quantize_options;

typedef struct sprat_layer {
    const char *name; /* the model's own, or "" */
    const char *kind; /* "product", "convolution" or "table" */
    int64_t weights;
    int bits; /* 32 if it was left as it was */
} sprat_layer;

typedef struct sprat_quantize_report {
    const sprat_layer *layers;
    size_t layer_count;
    /* The worst error on the samples that chose the bits, and on those that were held out. */
    double error, held_out_error;
    size_t sample_count, held_out_count;
    double seconds, full_seconds; /* for one sample, after and before */
    const char *text;             /* all of that as a table, with control characters escaped */
} sprat_quantize_report;

/* Makes a model in which each layer has the fastest form, on this CPU, that keeps the outputs
 * within the tolerance. It saves at its smaller size, and the file loads on any CPU. `model` must
 * have been loaded at full precision.
 *
 * `samples` has the inputs of sprat_model_run() for one sample after another. Inputs with one axis
 * more than their ports are a stack of samples, and a lone batch is cut into several. Every fourth
 * sample is held out of the choice, and checks it. `report` may be NULL. */
SPRAT_API sprat_status sprat_model_quantize(sprat_model *model, const sprat_tensor *samples,
                                            size_t sample_count,
                                            const sprat_quantize_options *options,
                                            sprat_model **result, sprat_quantize_report **report);
SPRAT_API void sprat_quantize_report_free(sprat_quantize_report *report);

/* ---- Running -------------------------------------------------------------------------------- */

/* One executed step of a profiled run. */
typedef struct sprat_timing {
    const char *node; /* the model's own name for it */
    const char *op;
    double seconds;
    int64_t multiply_adds;
    int64_t bytes; /* of its inputs and outputs */
    /* Multiply-adds that were done again, because a fast algorithm could not keep its accuracy.
     * Those of runs on other threads at the same time count too. */
    int64_t recomputed;
} sprat_timing;

typedef struct sprat_run_options {
    /* Asked on the calling thread: at the start, at each turn of a loop, and after every few
     * milliseconds of work, within a long step too. True ends the call with SPRAT_ERROR_CANCELLED.
     */
    bool (*cancelled)(void *context);
    /* Called after each step, on the calling thread. */
    void (*profile)(void *context, const sprat_timing *timing);
    void *context;
    /* Makes sprat_state_run() hand over the outputs that are not bound, as sprat_model_run() does.
     */
    bool hand_over;
    /* Seconds after which the call ends with SPRAT_ERROR_CANCELLED; 0 for none. */
    double timeout;
} sprat_run_options;

/* Runs the model. `inputs` and `outputs` have one entry for each port, in the ports' order.
 * The caller owns each output, and frees it with sprat_tensor_free(). */
SPRAT_API sprat_status sprat_model_run(sprat_model *model, const sprat_tensor *inputs,
                                       sprat_tensor *outputs, const sprat_run_options *options);

/* A state holds all that a run changes: plans, working memory and outputs. Once it is warm, a
 * one-thread run with unchanged, data-independent shapes makes no allocation, lock or system call.
 */
typedef struct sprat_state sprat_state;

/* Feeds an output back as an input: a recurrent state, or a KV cache, which grows in place. */
typedef struct sprat_carry {
    const char *output, *input;
} sprat_carry;

/* Puts the last `frames` frames of an input, zeros at first, in front of what the next run gets. */
typedef struct sprat_context {
    const char *input;
    int64_t frames;
    int axis;      /* may count from the end */
    bool has_axis; /* else: the last axis of free size but the first, or failing that the last */
} sprat_context;

typedef struct sprat_state_options {
    const sprat_carry *carries;
    size_t carry_count;
    const sprat_context *contexts;
    size_t context_count;
} sprat_state_options;

SPRAT_API sprat_status sprat_state_create(sprat_model *model, const sprat_state_options *options,
                                          sprat_state **state);
SPRAT_API void sprat_state_free(sprat_state *state);

/* Runs the state's model. The outputs belong to the state, and last until its next run, whose
 * inputs they may be. A failed run leaves the state as it was.
 *
 * A carried output stays inside, and comes back as SPRAT_NONE. A carried input is SPRAT_NONE too,
 * unless it is to be replaced. It starts as zeros: a size that is not fixed is that of another
 * input with the same symbol, else 0 if the model changes it, else the first input's first size. */
SPRAT_API sprat_status sprat_state_run(sprat_state *state, const sprat_tensor *inputs,
                                       sprat_tensor *outputs, const sprat_run_options *options);

/* Makes later runs write a numeric output straight into `buffer`, which must not overlap an input.
 * A run fails if the output needs more than `capacity` bytes. NULL undoes the binding. */
SPRAT_API sprat_status sprat_state_bind_output(sprat_state *state, size_t index, void *buffer,
                                               size_t capacity);

/* Steps several states of one model. `inputs` and `outputs` hold the
 * arrays of sprat_state_run() for one state after another. Where the shapes agree and the items of
 * a batch provably do not affect each other, they run as one batch. If it fails, no state changes.
 */
SPRAT_API sprat_status sprat_states_run(sprat_state *const *states, size_t count,
                                        const sprat_tensor *inputs, sprat_tensor *outputs,
                                        const sprat_run_options *options);

/* Hands over a copy of what a state keeps for an input: SPRAT_NONE before the first run. */
SPRAT_API sprat_status sprat_state_carried(const sprat_state *state, const char *input,
                                           sprat_tensor *tensor);

/* Forgets what is carried, and keeps plans and memory. */
SPRAT_API void sprat_state_reset(sprat_state *state);

/* An independent state that carries the same. Bound outputs are not copied. */
SPRAT_API sprat_status sprat_state_clone(const sprat_state *state, sprat_state **clone);

/* Hands over what is carried as versioned, checksummed bytes: a vector of SPRAT_U8. They thaw in
 * any process and on any CPU, into a state of the same model and options. Bytes that are damaged or
 * from another model are refused, and the state stays as it was. */
SPRAT_API sprat_status sprat_state_freeze(const sprat_state *state, sprat_tensor *frozen);
SPRAT_API sprat_status sprat_state_thaw(sprat_state *state, const void *frozen, size_t size);

/* ---- Streaming ------------------------------------------------------------------------------ */

/* Runs a model that was made for whole signals on one chunk after another. What the pushes and the
 * finish give, joined along each output's axis, is the result of one run on the whole signal.
 * Like a state, a stream serves one thread at a time, and keeps its model alive. */
typedef struct sprat_stream sprat_stream;

typedef struct sprat_axis {
    const char *input;
    int axis; /* may count from the end */
} sprat_axis;

typedef struct sprat_stream_options {
    /* Time is the input dimensions of this name, and these axes. With neither, it is the only
     * dimension that can be, or that of a model that was saved from a stream. */
    const char *symbol;
    const sprat_axis *axes;
    size_t axis_count;
    /* The input frames that one step takes. 0: the least multiple of the strides from 8 up. */
    int64_t pulse;
    /* The most frames of a push that must be real-time safe. 0: one pulse. */
    int64_t max_push;
    /* As in sprat_run_options: creating a stream runs its model. */
    bool (*cancelled)(void *context);
    void *context;
    double timeout;
} sprat_stream_options;

/* Other free dimensions are taken to be 1, until a first push brings other sizes; that push then
 * rebuilds the stream. To avoid that, fix them at load. */
SPRAT_API sprat_status sprat_stream_create(sprat_model *model, const sprat_stream_options *options,
                                           sprat_stream **stream);
SPRAT_API void sprat_stream_free(sprat_stream *stream);

/* Takes any number of frames, the same for each streaming input, and gives the frames that are now
 * complete, maybe none. An input without time may be SPRAT_NONE to keep its last value. The outputs
 * belong to the stream until its next call, unless options->hand_over. A failed push leaves the
 * stream as it was. On one thread, a push of up to `max_push` numeric frames makes no allocation,
 * lock or system call, from the first one on. */
SPRAT_API sprat_status sprat_stream_push(sprat_stream *stream, const sprat_tensor *inputs,
                                         sprat_tensor *outputs, const sprat_run_options *options);

/* Ends the signal, and gives the remaining frames. Reset or thaw the stream to use it again. */
SPRAT_API sprat_status sprat_stream_finish(sprat_stream *stream, sprat_tensor *outputs,
                                           const sprat_run_options *options);

/* How an input or an output streams. */
typedef struct sprat_stream_port {
    int axis;           /* -1 for an input without time */
    int64_t pulse;      /* its frames in one step */
    int64_t delay;      /* after n whole steps, an output has given n * pulse - delay frames */
    int64_t max_frames; /* in a push of up to `max_push` */
    size_t frame_bytes;
} sprat_stream_port;

/* NULL if the index is out of range. They last until the stream's next push or thaw. */
SPRAT_API const sprat_stream_port *sprat_stream_input(const sprat_stream *stream, size_t index);
SPRAT_API const sprat_stream_port *sprat_stream_output(const sprat_stream *stream, size_t index);

/* The pulsed model: one step, with its delays. The caller frees it. */
SPRAT_API sprat_model *sprat_stream_model(const sprat_stream *stream);

/* As for states. A frozen stream also thaws in a stream of its saved pulsed model. */
SPRAT_API void sprat_stream_reset(sprat_stream *stream);
SPRAT_API sprat_status sprat_stream_clone(const sprat_stream *stream, sprat_stream **clone);
SPRAT_API sprat_status sprat_stream_freeze(const sprat_stream *stream, sprat_tensor *frozen);
SPRAT_API sprat_status sprat_stream_thaw(sprat_stream *stream, const void *frozen, size_t size);

/* ---- Late interaction ----------------------------------------------------------------------- */

typedef enum sprat_metric {
    SPRAT_METRIC_DOT,             /* the largest dot product */
    SPRAT_METRIC_HAMMING,         /* the smallest number of bits that differ */
    SPRAT_METRIC_INVERSE_HAMMING, /* 1 / (1 + that) */
} sprat_metric;

/* Documents' vectors, which are read where they lie. `tensors` is one of:
 *   - a matrix [vectors, size] for each document;
 *   - one tensor [documents, vectors, size];
 *   - one matrix [total, size], of which document i has the rows from offsets[i] to offsets[i + 1].
 */
typedef struct sprat_documents {
    const sprat_tensor *tensors;
    size_t tensor_count;
    const int64_t *offsets;
    size_t offset_count;
    const int64_t *ids; /* the documents to score; NULL for all */
    size_t id_count;
} sprat_documents;

typedef struct sprat_maxsim_options {
    int threads; /* as in sprat_load_options */
    sprat_metric metric;
    bool little_endian_bits; /* else a byte's highest bit comes first, as in numpy.packbits */
} sprat_maxsim_options;

/* For each document, the sum over the vectors of `query` [vectors, size] of their best similarity
 * to any of its own; 0 if it has none. Hands over a vector of SPRAT_F64.
 *
 * Dot products take f32, f16, bf16, int8 and uint8, and have the accuracy of f32. Documents of
 * bytes whose size is an eighth of the query's are packed bits, each 0 or 1. The hamming metrics
 * take bytes on both sides. */
SPRAT_API sprat_status sprat_maxsim(const sprat_tensor *query, const sprat_documents *documents,
                                    const sprat_maxsim_options *options, sprat_tensor *scores);

/* The same, which the callback or the timeout of `run` can end. `run` may be NULL. */
SPRAT_API sprat_status sprat_maxsim_cancellable(const sprat_tensor *query,
                                                const sprat_documents *documents,
                                                const sprat_maxsim_options *options,
                                                const sprat_run_options *run, sprat_tensor *scores);

/* ---- Ranking expressions -------------------------------------------------------------------- */

/* A tensor with named dimensions, or a batch of them with one for each document. It never changes,
 * so any number of threads may read it. */
typedef struct sprat_value sprat_value;

/* A label is an integer of less than 2^62 in size, or SPRAT_WORD(i) for words[i]. */
#define SPRAT_WORD(index) (INT64_MIN + (int64_t)(index))

typedef struct sprat_dimension {
    const char *name;
    int64_t size; /* 0 for a mapped dimension */
} sprat_dimension;

typedef struct sprat_value_parts {
    const char *type; /* "double", "tensor<float>(token{},x[128])" */
    bool batch;
    int64_t count; /* of tensors: 1 unless it is a batch */
    /* [rows, indexed dimensions sorted by name...], of f64, f32, bf16 or int8 as the type says.
     * Without mapped dimensions each tensor is one row, and the members below are not read. */
    sprat_tensor cells;
    const int64_t *offsets; /* tensor i has the rows from offsets[i] to offsets[i + 1] */
    /* [rows, mapped dimensions sorted by name]. With one mapped dimension, NULL numbers each
     * tensor's rows from 0. */
    const int64_t *labels;
    const sprat_string *words;
    size_t word_count;
    const sprat_dimension *dimensions; /* sorted by name; sprat_value_wrap() does not read them */
    size_t dimension_count;
} sprat_value_parts;

/* Checks the parts and makes a value of them. Its cells, offsets and labels stay the caller's, and
 * must last, unchanged, as long as the value. */
SPRAT_API sprat_status sprat_value_wrap(const sprat_value_parts *parts, sprat_value **value);

/* They last as long as the value. */
SPRAT_API const sprat_value_parts *sprat_value_parts_of(const sprat_value *value);

/* A tensor of zeros, or with no cells if the type has a mapped dimension. */
SPRAT_API sprat_status sprat_value_empty(const char *type, sprat_value **value);

/* Vespa's forms. The last two are ways to write JSON, and are read like the first. */
typedef enum sprat_form {
    SPRAT_FORM_LITERAL,
    SPRAT_FORM_BINARY,
    SPRAT_FORM_JSON,
    SPRAT_FORM_JSON_LONG,
    SPRAT_FORM_JSON_HEX,
} sprat_form;

/* Reads one tensor. `type` may be NULL if the bytes name theirs; else the two must agree. */
SPRAT_API sprat_status sprat_value_read(const void *bytes, size_t size, sprat_form form,
                                        const char *type, sprat_value **value);

/* Hands over tensor `index` of a value as a vector of SPRAT_U8. */
SPRAT_API sprat_status sprat_value_write(const sprat_value *value, int64_t index, sprat_form form,
                                         sprat_tensor *bytes);

/* A batch of copies of tensors of `type`. NULL stands for an unset field: NaN, or an empty tensor.
 */
SPRAT_API sprat_status sprat_value_stack(const char *type, const sprat_value *const *values,
                                         size_t count, sprat_value **batch);

/* A copy of one tensor of a batch. */
SPRAT_API sprat_status sprat_value_item(const sprat_value *batch, int64_t index,
                                        sprat_value **value);
SPRAT_API void sprat_value_free(sprat_value *value);

/* The name is as an expression spells it, such as "q" or "bm25(title)". */
typedef struct sprat_feature {
    const char *name;
    const char *type;
} sprat_feature;

typedef struct sprat_named_value {
    const char *name;
    const sprat_value *value;
} sprat_named_value;

typedef struct sprat_expression_options {
    int threads; /* as in sprat_load_options */
    bool plain;  /* no fusion and no rewrite: slower, and a check on them */
    /* Definitions for the expression to call, written as in a rank profile. May be NULL. */
    const char *functions;
} sprat_expression_options;

/* A compiled expression in Vespa's ranking language. Any number of threads may use it at once. */
typedef struct sprat_expression sprat_expression;

SPRAT_API sprat_status sprat_expression_compile(const char *text, const sprat_feature *inputs,
                                                size_t input_count,
                                                const sprat_expression_options *options,
                                                sprat_expression **expression);

/* The result's type. It lasts as long as the expression. */
SPRAT_API const char *sprat_expression_type(const sprat_expression *expression);

/* If any inputs are batches, they have one count, and so has the result. */
SPRAT_API sprat_status sprat_expression_evaluate(sprat_expression *expression,
                                                 const sprat_named_value *inputs,
                                                 size_t input_count,
                                                 const sprat_run_options *options,
                                                 sprat_value **result);
SPRAT_API void sprat_expression_free(sprat_expression *expression);

/* ---- Rank profiles -------------------------------------------------------------------------- */

/* Any number of threads may use a profile at once. */
typedef struct sprat_profile sprat_profile;

typedef struct sprat_profile_options {
    int threads; /* as in sprat_load_options */
    bool plain;
    const char *name; /* which of the file's profiles; NULL: the only one, or "default" */
    /* The application's folder, which holds every file that the profile names. May be NULL. */
    const char *folder;
    sprat_precision precision; /* of its ONNX models; expressions are never rounded */
} sprat_profile_options;

/* Loads a profile, with its constants and models, from a .profile file or a schema. By default its
 * files lie in its own folder or, for a file in or just below schemas/, in the folder above that.
 */
SPRAT_API sprat_status sprat_profile_load(const char *path, const sprat_profile_options *options,
                                          sprat_profile **profile);

/* The same from text, which may read no file unless the options name a folder. */
SPRAT_API sprat_status sprat_profile_parse(const char *text, const sprat_profile_options *options,
                                           sprat_profile **profile);

/* These also read `folder` and `precision`: see the conventions above. */
SPRAT_API sprat_status sprat_profile_load_sized(size_t options_size, const char *path,
                                                const sprat_profile_options *options,
                                                sprat_profile **profile);
SPRAT_API sprat_status sprat_profile_parse_sized(size_t options_size, const char *text,
                                                 const sprat_profile_options *options,
                                                 sprat_profile **profile);

static inline sprat_status sprat_profile_load_current(const char *path,
                                                      const sprat_profile_options *options,
                                                      sprat_profile **profile) {
    return sprat_profile_load_sized(sizeof *options, path, options, profile);
}
#define sprat_profile_load sprat_profile_load_current

static inline sprat_status sprat_profile_parse_current(const char *text,
                                                       const sprat_profile_options *options,
                                                       sprat_profile **profile) {
    return sprat_profile_parse_sized(sizeof *options, text, options, profile);
}
#define sprat_profile_parse sprat_profile_parse_current

SPRAT_API void sprat_profile_free(sprat_profile *profile);

/* The query's inputs and the columns that the profile mentions; NULL past the last. A type is NULL
 * unless the profile or its schema declares it. */
SPRAT_API const sprat_feature *sprat_profile_input(const sprat_profile *profile, size_t index);

typedef struct sprat_rank_request {
    const sprat_named_value *query; /* "q" may stand for "query(q)" */
    size_t query_count;
    /* Batches of one count; "f" may stand for "attribute(f)". NaN is an unset field: false if it is
     * declared as a bool, and "" if as a string. */
    const sprat_named_value *columns;
    size_t column_count;
    size_t top; /* the most hits to give; 0 for all */
} sprat_rank_request;

/* The hits that a later phase scored come before the others, whose scores are rescaled to match. */
typedef struct sprat_hits {
    size_t count;
    const int64_t *indices; /* into the columns, best first */
    const double *scores;
    const sprat_named_value *features; /* match and summary features: batches of `count` */
    size_t feature_count;
} sprat_hits;

SPRAT_API sprat_status sprat_profile_rank(sprat_profile *profile, const sprat_rank_request *request,
                                          const sprat_run_options *options, sprat_hits **hits);
SPRAT_API void sprat_hits_free(sprat_hits *hits);

/* ---- Looking inside ------------------------------------------------------------------------- */

typedef enum sprat_stage {
    SPRAT_STAGE_SOURCE,     /* as it was read */
    SPRAT_STAGE_SIMPLIFIED, /* after the rewrites that hold on any device */
    SPRAT_STAGE_LOWERED,    /* as it runs */
} sprat_stage;

/* An amount that may depend on the inputs' sizes. */
typedef struct sprat_amount {
    int64_t value;       /* -1 if it is not fixed */
    const char *formula; /* "12", "384*batch*length", or "?" if unknown */
} sprat_amount;

typedef struct sprat_cost {
    sprat_amount multiply_adds;
    sprat_amount parameter_bytes;
    sprat_amount buffer_bytes; /* kept from one run to the next */
} sprat_cost;

typedef struct sprat_edge {
    int64_t id;       /* the same for every mention of one tensor; -1 for an input left out */
    const char *name; /* NULL if it has none */
    const char *type; /* "float32[batch,384]" */
    bool constant;
} sprat_edge;

typedef struct sprat_node {
    const char *name;
    const char *op;
    const char *attributes; /* "axis=1, keep=true" */
    const sprat_edge *inputs;
    size_t input_count;
    const sprat_edge *outputs;
    size_t output_count;
    sprat_cost cost;
} sprat_node;

/* A model's graph at one stage, in running order. */
typedef struct sprat_description {
    const sprat_node *nodes;
    size_t node_count;
    const sprat_edge *inputs; /* one for each of the model's ports */
    const sprat_edge *outputs;
    sprat_cost cost; /* the total, with each shared parameter counted once */
} sprat_description;

SPRAT_API sprat_status sprat_model_describe(sprat_model *model, sprat_stage stage,
                                            sprat_description **description);
SPRAT_API void sprat_description_free(sprat_description *description);

#ifdef __cplusplus
}
#endif
#endif
