/* Prints when somebody speaks, in raw 16-bit mono sound at 16 kHz on standard input:
 *
 *     cc voice_activity.c $(pkg-config --cflags --libs sprat) -o voice_activity
 *     arecord -q -t raw -f S16_LE -r 16000 | ./voice_activity silero_vad.onnx
 *
 * The model is Silero VAD (https://github.com/snakers4/silero-vad). */
#include <sprat.h>
#include <stdio.h>

enum { RATE = 16000, CHUNK = 512 };

static sprat_status listen_to_input(sprat_state *state) {
    int16_t raw[CHUNK];
    float samples[CHUNK];
    /* The second input and the second output are carried. */
    sprat_tensor inputs[2] = {{SPRAT_F32, 2, (int64_t[]){1, CHUNK}, samples}}, outputs[2];
    bool speaking = false;
    for (long index = 0; fread(raw, sizeof raw, 1, stdin) == 1; index++) {
        for (int i = 0; i < CHUNK; i++) {
            samples[i] = (float)raw[i] / 32768;
        }
        sprat_status status = sprat_state_run(state, inputs, outputs, NULL);
        if (status) {
            return status;
        }
        /* Two thresholds keep the answer from flickering. */
        float probability = *(const float *)outputs[0].data;
        if (speaking ? probability < 0.35F : probability > 0.5F) {
            speaking = !speaking;
            printf("%.2f s: %s\n", (double)index * CHUNK / RATE, speaking ? "speech" : "silence");
            fflush(stdout);
        }
    }
    return SPRAT_OK;
}

int main(int count, char **words) {
    if (count != 2) {
        fprintf(stderr, "usage: %s silero_vad.onnx < samples\n", words[0]);
        return 2;
    }
    sprat_named_tensor rate = {"sr", {SPRAT_I64, 0, NULL, &(int64_t){RATE}}};
    sprat_load_options options = {.threads = 1, .constants = &rate, .constant_count = 1};
    sprat_state_options carried = {.carries = &(sprat_carry){"stateN", "state"},
                                   .carry_count = 1,
                                   .contexts = &(sprat_context){.input = "input", .frames = 64},
                                   .context_count = 1};
    sprat_model *model = NULL;
    sprat_state *state = NULL;
    bool failed = sprat_model_load(words[1], &options, &model) ||
                  sprat_state_create(model, &carried, &state) || listen_to_input(state);
    if (failed) {
        fprintf(stderr, "%s\n", sprat_last_error());
    }
    sprat_state_free(state);
    sprat_model_free(model);
    return failed;
}
