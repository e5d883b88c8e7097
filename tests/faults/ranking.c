/* Jobs on values, expressions and profiles. */
#include <string.h>

#include "faults.h"

static const char TYPE[] = "tensor<float>(t{},x[2])";
static const char LITERAL[] = "{u: [1, 2.718281828459045235], 'a label of some length': [3, -4]}";

static void note_value(const sprat_value *value) {
    for (int64_t i = 0; i < sprat_value_parts_of(value)->count; i++) {
        sprat_tensor written;
        MUST(sprat_value_write(value, i, SPRAT_FORM_LITERAL, &written));
        note_tensor(&written);
        sprat_tensor_free(&written);
    }
}

static sprat_value *make_column(void) {
    sprat_value *one = NULL, *column = NULL;
    STEP(sprat_value_read(LITERAL, strlen(LITERAL), SPRAT_FORM_LITERAL, TYPE, &one));
    STEP(sprat_value_stack(TYPE, (const sprat_value *[]){one, NULL, one}, 3, &column));
    sprat_value_free(one);
    return column;
}

static void convert(const sprat_value *column) {
    for (sprat_form form = SPRAT_FORM_LITERAL; form <= SPRAT_FORM_JSON_HEX; form++) {
        sprat_tensor bytes;
        sprat_value *read = NULL;
        STEP(sprat_value_write(column, 0, form, &bytes));
        STEP(sprat_value_read(bytes.data, sprat_tensor_count(&bytes), form, TYPE, &read));
        note_value(read);
        sprat_value_free(read);
        sprat_tensor_free(&bytes);
    }
    sprat_value *made[3];
    STEP(sprat_value_item(column, 2, &made[0]));
    STEP(sprat_value_empty(TYPE, &made[1]));
    STEP(sprat_value_wrap(sprat_value_parts_of(column), &made[2]));
    for (int i = 0; i < 3; i++) {
        note_value(made[i]);
        sprat_value_free(made[i]);
    }
}

static void evaluate(const char *text, const sprat_value *column) {
    sprat_expression_options options = {.threads = 1,
                                        .functions = "function twice(v) { expression: v + v }"};
    sprat_expression *expression = NULL;
    sprat_value *result = NULL;
    STEP(sprat_expression_compile(text, &(sprat_feature){"d", TYPE}, 1, &options, &expression));
    STEP(
        sprat_expression_evaluate(expression, &(sprat_named_value){"d", column}, 1, NULL, &result));
    note_value(result);
    sprat_value_free(result);
    sprat_expression_free(expression);
}

static void score_by_maxsim(void) {
    static float numbers[] = {1, 2, 3, -4, 5, 6, -7, 8, 9, 1, 2, 3, 4, 5, 6, 7};
    static uint8_t bits[] = {1, 200, 77, 5};
    sprat_tensor query = {SPRAT_F32, 2, (int64_t[]){2, 8}, numbers}, scores;
    sprat_tensor kinds[] = {query, {SPRAT_U8, 2, (int64_t[]){2, 1}, bits}};
    for (int i = 0; i < 2; i++) {
        sprat_documents documents = {.tensors = &kinds[i],
                                     .tensor_count = 1,
                                     .offsets = (int64_t[]){0, 1, 2},
                                     .offset_count = 3};
        STEP(sprat_maxsim(&query, &documents, &(sprat_maxsim_options){.threads = 1}, &scores));
        note_tensor(&scores);
        sprat_tensor_free(&scores);
    }
}

/* The arguments are expressions of d. Without any, it converts values and scores by MaxSim. */
void job_values(char **paths) {
    sprat_value *column = make_column();
    if (!paths[0]) {
        convert(column);
        score_by_maxsim();
    }
    for (; *paths; paths++) {
        evaluate(*paths, column);
    }
    sprat_value_free(column);
}

void job_profile(char **paths) {
    sprat_value *column = make_column();
    sprat_profile *profile = NULL;
    sprat_hits *hits = NULL;
    sprat_rank_request request = {.columns = &(sprat_named_value){"d", column}, .column_count = 1};
    STEP(sprat_profile_load(paths[0], &(sprat_profile_options){.threads = 1}, &profile));
    STEP(sprat_profile_rank(profile, &request, NULL, &hits));
    note_bytes(hits->scores, hits->count * sizeof *hits->scores);
    for (size_t i = 0; i < hits->feature_count; i++) {
        note_value(hits->features[i].value);
    }
    sprat_hits_free(hits);
    sprat_profile_free(profile);
    sprat_value_free(column);
}
