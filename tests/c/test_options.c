/* Options structs can grow without breaking compiled programs. */
#include "testing.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/options.h"

static const char PROFILE[] = "rank-profile p { constants { c tensor(x[1]): file:c.json } }";

/* sprat_profile_options as 0.1.0 had it. */
typedef struct first_profile_options {
    int threads;
    bool plain;
    const char *name;
} first_profile_options;

#define assert_has_not_grown(type, released) \
    assert_int_equal(sizeof(type), round_up(released, _Alignof(type)))

/* A member that is added to one of these would never be read. Its functions need *_sized twins, as
 * those of sprat_profile_options have. */
static void structs_without_sized_functions_have_not_grown(void **state) {
    (void)state;
    assert_has_not_grown(sprat_run_options, RUN_OPTIONS_SIZE);
    assert_has_not_grown(sprat_quantize_options, QUANTIZE_OPTIONS_SIZE);
    assert_has_not_grown(sprat_state_options, STATE_OPTIONS_SIZE);
    assert_has_not_grown(sprat_stream_options, STREAM_OPTIONS_SIZE);
    assert_has_not_grown(sprat_maxsim_options, MAXSIM_OPTIONS_SIZE);
    assert_has_not_grown(sprat_expression_options, EXPRESSION_OPTIONS_SIZE);
    assert_has_not_grown(sprat_rank_request, RANK_REQUEST_SIZE);
}

static void the_header_passes_a_new_member_on(void **state) {
    (void)state;
    sprat_profile *profile = NULL;
    assert_int_not_equal(
        sprat_profile_parse(PROFILE, &(sprat_profile_options){.threads = 1, .folder = "/absent"},
                            &profile),
        SPRAT_OK);
    assert_non_null(strstr(sprat_last_error(), "/absent"));
}

static void a_newer_struct_is_refused_only_if_it_sets_what_is_unknown(void **state) {
    (void)state;
    struct {
        sprat_profile_options known;
        int64_t unknown;
    } options = {.known.threads = 1};
    sprat_profile *profile = NULL;
    assert_ok(
        sprat_profile_parse_sized(sizeof options, "rank-profile p {}", &options.known, &profile));
    sprat_profile_free(profile);
    options.unknown = 1;
    assert_int_equal(
        sprat_profile_parse_sized(sizeof options, "rank-profile p {}", &options.known, &profile),
        SPRAT_ERROR_UNSUPPORTED);
    assert_null(profile);
}

/* From here on, calls are those of a program that was compiled against 0.1.0. */
#undef sprat_profile_parse
#undef sprat_model_load

static void an_older_program_has_no_cache(void **state) {
    (void)state;
    sprat_model *model = NULL;
    sprat_load_options options = {.threads = 1, .cache = ""};
    assert_int_equal(sprat_model_load_current("/absent", &options, &model), SPRAT_ERROR_ARGUMENT);
    assert_int_equal(sprat_model_load("/absent", &options, &model), SPRAT_ERROR_IO);
}

static void an_older_struct_is_not_read_past_its_end(void **state) {
    (void)state;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    first_profile_options *options = (first_profile_options *)(pages + page) - 1;
    *options = (first_profile_options){.threads = 1, .name = "b"};
    sprat_profile *profile = NULL;
    assert_ok(sprat_profile_parse("rank-profile a { first-phase { expression: query(a) } }\n"
                                  "rank-profile b { first-phase { expression: query(b) } }",
                                  (const sprat_profile_options *)options, &profile));
    assert_string_equal(sprat_profile_input(profile, 0)->name, "query(b)");
    sprat_profile_free(profile);
    munmap(pages, 2 * page);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(structs_without_sized_functions_have_not_grown),
        cmocka_unit_test(an_older_struct_is_not_read_past_its_end),
        cmocka_unit_test(an_older_program_has_no_cache),
        cmocka_unit_test(the_header_passes_a_new_member_on),
        cmocka_unit_test(a_newer_struct_is_refused_only_if_it_sets_what_is_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
