/* A frozen stream or state is given a right checksum, thawed and run. The input's first byte picks
 * the subject. Alone, it stands for what that subject froze. */
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "base/digest.h"
#include "targets.h"

#define HEAD \
    "version 1.0; extension sprat_core 1; extension tract_symbol T; extension tract_symbol B;"

static const char FILTER[] =
    HEAD "graph g(x, h) -> (y) {"
         "  x = external<scalar>(shape = [B, 1, T]);"
         "  h = external<scalar>(shape = [B, 1, 1]);"
         "  p = pad(x + h, padding = [(0, 0), (0, 0), (2, 2)], border = 'reflect');"
         "  y = conv(p, [[[1.0, 2.0, 3.0]]], stride = [2], padding = [(1, 1)]);"
         "}";

static const char CACHE[] =
    HEAD "extension tract_symbol P; extension tract_symbol W; extension tract_symbol S;"
         "graph g(x, past, words, items) -> (present, more_words, more_items) {"
         "  x = external<scalar>(shape = [B, 1, T]);"
         "  past = external<scalar>(shape = [B, 1, P]);"
         "  words = sprat_external(type = 'string', shape = [W]);"
         "  items = sprat_external(type = 'sequence<float32>', shape = [S]);"
         "  present = concat([past, x], axis = 2);"
         "  more_words = concat([words, words], axis = 0);"
         "  more_items = concat([items, items], axis = 0);"
         "}";

static float signal[9] = {1, 2, 3};
static sprat_string word = {"word", 4};
static sprat_tensor item = {SPRAT_F32, 1, (const int64_t[]){2}, signal};
static const int64_t chunk[] = {1, 1, 9}, one[] = {1, 1, 1};

/* A state's later runs take these; what is carried is SPRAT_NONE. */
static const sprat_tensor filter_inputs[] = {{SPRAT_F32, 3, chunk, signal},
                                             {SPRAT_F32, 3, one, signal}};
static const sprat_tensor cache_inputs[4] = {{SPRAT_F32, 3, chunk, signal}};
static const sprat_tensor first_cache_inputs[] = {{SPRAT_F32, 3, chunk, signal},
                                                  {SPRAT_F32, 3, one, signal},
                                                  {SPRAT_STRING, 1, one, &word},
                                                  {SPRAT_SEQUENCE_OF(SPRAT_F32), 1, one, &item}};
static const sprat_context context = {.input = "x", .frames = 3};
static const sprat_carry carries[] = {
    {"present", "past"}, {"more_words", "words"}, {"more_items", "items"}};

typedef struct recipe {
    const char *graph;
    const sprat_tensor *first_inputs, *inputs;
    bool streams;
    sprat_state_options options;
} recipe;

static const recipe recipes[] = {
    {.graph = FILTER, .first_inputs = filter_inputs, .inputs = filter_inputs, .streams = true},
    {FILTER, filter_inputs, filter_inputs, false, {.contexts = &context, .context_count = 1}},
    {CACHE,
     first_cache_inputs,
     cache_inputs,
     false,
     {.carries = carries, .carry_count = COUNT_OF(carries)}},
};

typedef struct subject {
    const recipe *recipe;
    sprat_stream *stream;
    sprat_state *state;
} subject;

static bool step(const subject *s, const sprat_tensor *inputs) {
    sprat_tensor outputs[COUNT_OF(carries)];
    int steps = 0;
    sprat_run_options options = limited_run(&steps);
    return worked(s->stream ? sprat_stream_push(s->stream, inputs, outputs, &options)
                            : sprat_state_run(s->state, inputs, outputs, &options));
}

static subject start(uint8_t choice) {
    const recipe *r = &recipes[choice % COUNT_OF(recipes)];
    subject s = {.recipe = r};
    sprat_model *model = NULL;
    sprat_stream_options time = {.symbol = "T", .pulse = 4};
    require(!sprat_model_load_bytes(r->graph, strlen(r->graph), &(sprat_load_options){.threads = 1},
                                    &model) &&
                !(r->streams ? sprat_stream_create(model, &time, &s.stream)
                             : sprat_state_create(model, &r->options, &s.state)) &&
                step(&s, r->first_inputs),
            "the subject runs");
    sprat_model_free(model);
    return s;
}

static sprat_tensor freeze(const subject *s) {
    sprat_tensor frozen = {0};
    require(!(s->stream ? sprat_stream_freeze(s->stream, &frozen)
                        : sprat_state_freeze(s->state, &frozen)),
            "the subject freezes");
    return frozen;
}

static void stop(const subject *s) {
    sprat_stream_free(s->stream);
    sprat_state_free(s->state);
}

static size_t body_size(const sprat_tensor *frozen) {
    return sprat_tensor_count(frozen) - sizeof(uint64_t);
}

static bool thaw(const subject *s, const void *body, size_t size) {
    uint64_t checksum = digest_bytes(0, body, size);
    uint8_t *bytes = memcpy(malloc(size + sizeof checksum), body, size);
    memcpy(bytes + size, &checksum, sizeof checksum);
    size += sizeof checksum;
    bool thawed = worked(s->stream ? sprat_stream_thaw(s->stream, bytes, size)
                                   : sprat_state_thaw(s->state, bytes, size));
    free(bytes);
    return thawed;
}

static bool are_same(const sprat_tensor *a, const sprat_tensor *b) {
    return body_size(a) == body_size(b) && memcmp(a->data, b->data, body_size(a)) == 0;
}

outcome fuzz_frozen(const uint8_t *data, size_t size) {
    subject s = start(size ? data[0] : 0);
    sprat_tensor before = freeze(&s);
    bool thawed =
        size > 1 ? thaw(&s, data + 1, size - 1) : thaw(&s, before.data, body_size(&before));
    if (!thawed) {
        sprat_tensor after = freeze(&s);
        require(are_same(&before, &after), "a refused thaw changes nothing");
        sprat_tensor_free(&after);
    }
    bool ran = step(&s, s.recipe->inputs);
    require(ran || thawed, "after a refused thaw it still runs");
    if (thawed && s.stream) {
        int steps = 0;
        sprat_run_options options = limited_run(&steps);
        worked(sprat_stream_finish(s.stream, &(sprat_tensor){0}, &options));
    }
    sprat_tensor_free(&before);
    stop(&s);
    return !thawed ? REFUSED : ran ? WORKED : ACCEPTED;
}

void change_frozen(mutation *m) {
    if (m->size == 1) {
        subject s = start(m->data[0]);
        sprat_tensor frozen = freeze(&s);
        if (body_size(&frozen) < m->capacity) {
            memcpy(m->data + 1, frozen.data, body_size(&frozen));
            m->size += body_size(&frozen);
        }
        sprat_tensor_free(&frozen);
        stop(&s);
    }
    m->change_bytes(m);
}
