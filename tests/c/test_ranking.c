/* The C API of ranking, with each allocation failing in turn. */
#include "testing.h"

#include <string.h>

#include "base/memory.h"

#define TYPE "tensor<float>(t{},x[2])"

static const char profile_text[] =
    "rank-profile p {\n"
    "  inputs { query(q) tensor<float>(q{},x[2]): {a:[1,0],b:[0,1]} }\n"
    "  function best(t) { expression: max(sum(query(q) * t, x), t_) }\n"
    "  function maxsim() { expression: sum(best(rename(attribute(d), t, t_))) }\n"
    "  function named() { expression: top(1, attribute(d){x:0}) * tensor(t{}):{w:2} }\n"
    "  first-phase { expression: maxsim }\n"
    "  global-phase { expression: firstPhase + normalize_linear(maxsim) }\n"
    "  match-features: named\n"
    "}";

typedef struct objects {
    sprat_value *read, *wrapped, *column, *result;
    sprat_expression *expression;
    sprat_profile *profile;
    sprat_hits *hits;
    sprat_tensor written, scores;
} objects;

static status use_everything(objects *o) {
    static const char literal[] = "{w:[3,4],7:[1,5]}";
    static float cells[] = {1, 2, -3, 1};
    static const int64_t shape[] = {2, 2}, offsets[] = {0, 2};
    sprat_tensor matrix = {SPRAT_F32, 2, shape, cells};
    TRY(sprat_maxsim(&matrix, &(sprat_documents){.tensors = &matrix, .tensor_count = 1},
                     &(sprat_maxsim_options){.threads = 1}, &o->scores));
    TRY(sprat_value_read(literal, strlen(literal), SPRAT_FORM_LITERAL, TYPE, &o->read));
    TRY(sprat_value_wrap(
        &(sprat_value_parts){
            .type = TYPE, .batch = false, .count = 1, .cells = matrix, .offsets = offsets},
        &o->wrapped));
    TRY(sprat_value_stack(TYPE, (const sprat_value *[]){o->wrapped, NULL, o->read}, 3, &o->column));
    sprat_named_value column = {"d", o->column};
    TRY(sprat_expression_compile("sum(d)", &(sprat_feature){"d", TYPE}, 1,
                                 &(sprat_expression_options){.threads = 1}, &o->expression));
    TRY(sprat_expression_evaluate(o->expression, &column, 1, NULL, &o->result));
    TRY(sprat_profile_parse(profile_text, &(sprat_profile_options){.threads = 1}, &o->profile));
    TRY(sprat_profile_rank(
        o->profile,
        &(sprat_rank_request){
            .query = NULL, .query_count = 0, .columns = &column, .column_count = 1, .top = 2},
        NULL, &o->hits));
    return sprat_value_write(o->hits->features[0].value, 0, SPRAT_FORM_LITERAL, &o->written);
}

static void check_results(const objects *o) {
    static const char named[] = "tensor(t{}):{w:6}";
    assert_true(((const double *)o->scores.data)[0] == 15);
    assert_memory_equal(sprat_value_parts_of(o->result)->cells.data, ((double[]){1, 0, 13}),
                        3 * sizeof(double));
    assert_int_equal(o->hits->count, 2);
    assert_memory_equal(o->hits->indices, ((int64_t[]){2, 0}), 2 * sizeof(int64_t));
    assert_memory_equal(o->hits->scores, ((double[]){9, 3.375}), 2 * sizeof(double));
    assert_int_equal(o->written.shape[0], strlen(named));
    assert_memory_equal(o->written.data, named, strlen(named));
}

static void free_objects(objects *o) {
    sprat_tensor_free(&o->written);
    sprat_tensor_free(&o->scores);
    sprat_hits_free(o->hits);
    sprat_profile_free(o->profile);
    sprat_expression_free(o->expression);
    sprat_value_free(o->result);
    sprat_value_free(o->column);
    sprat_value_free(o->wrapped);
    sprat_value_free(o->read);
}

static void running_out_of_memory_is_an_error_and_no_more(void **state) {
    (void)state;
    for (long count = 0, left = -1; left < 0; count++) {
        objects o = {0};
        mem_fail_after(count);
        status result = use_everything(&o);
        left = mem_fail_after(-1);
        if (result == SPRAT_OK) {
            check_results(&o);
        } else if (left >= 0 || result != SPRAT_ERROR_MEMORY) {
            assert_ok(result);
        }
        free_objects(&o);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_out_of_memory_is_an_error_and_no_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
