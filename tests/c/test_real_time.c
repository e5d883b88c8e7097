/* Warm runs and pushes make no allocation, take no lock and make no system call. */
#include "testing.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mixed_model.h"
#include "signal_model.h"

enum { PLENTY = 1000000 };
enum { CLEAN, CALL_FAILED, ALLOCATED, LOCKED, NO_FILTER };

/* A sanitizer's own runtime allocates, locks and maps memory. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define WATCH_THE_SYSTEM 0
#else
#define WATCH_THE_SYSTEM 1
#endif

static volatile int locks_taken;

#if WATCH_THE_SYSTEM
int pthread_mutex_lock(pthread_mutex_t *mutex) {
    int (*real)(pthread_mutex_t *) = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    locks_taken++;
    return real(mutex);
}
#endif

/* From here on, any system call but the exit kills the process. */
static bool forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {COUNT_OF(rules), rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

/* Does the work in a child, and gives one of the outcomes above, or -1 if it was killed. */
static int outcome_of(bool (*work)(void *), void *subject) {
    pid_t child = fork();
    if (child == 0) {
        if (WATCH_THE_SYSTEM && !forbid_system_calls()) {
            _exit(NO_FILTER);
        }
        int locks = locks_taken;
        mem_fail_after(PLENTY);
        bool worked = work(subject);
        _exit(!worked                        ? CALL_FAILED
              : mem_fail_after(-1) != PLENTY ? ALLOCATED
              : locks_taken != locks         ? LOCKED
                                             : CLEAN);
    }
    int outcome = 0;
    waitpid(child, &outcome, 0);
    return WIFEXITED(outcome) ? WEXITSTATUS(outcome) : -1;
}

static bool push_many(void *stream) {
    uint64_t seed = 5;
    int64_t most = sprat_stream_output(stream, 0)->max_frames, given = 0;
    for (int i = 0; i < 500; i++) {
        sprat_tensor x = {SPRAT_F32, 3,
                          (int64_t[]){1, CHANNELS, random_between(&seed, 0, MAX_PUSH)}, numbers},
                     y;
        if (sprat_stream_push(stream, &x, &y, NULL) != SPRAT_OK || y.shape[2] > most) {
            return false;
        }
        given += y.shape[2];
    }
    return given > 10000;
}

static void a_stream_is_safe_from_its_first_push(void **state) {
    (void)state;
    sprat_model *model = NULL;
    assert_ok(make_signal_model(1, &model));
    sprat_stream *stream = NULL;
    assert_ok(sprat_stream_create(
        model, &(sprat_stream_options){.symbol = "T", .pulse = 4, .max_push = MAX_PUSH}, &stream));
    sprat_model_free(model);
    assert_int_equal(outcome_of(push_many, stream), CLEAN);
    sprat_stream_free(stream);
}

static bool run_thrice(void *state) {
    sprat_tensor x = {SPRAT_F32, 3, (int64_t[]){1, CHANNELS, MAX_PUSH}, numbers}, y;
    bool worked = true;
    for (int i = 0; i < 3; i++) {
        worked = worked && sprat_state_run(state, &x, &y, NULL) == SPRAT_OK;
    }
    return worked;
}

static void a_state_is_safe_once_warm(void **unused) {
    (void)unused;
    sprat_model *model = NULL;
    assert_ok(make_signal_model(1, &model));
    sprat_state *state = NULL;
    assert_ok(sprat_state_create(
        model,
        &(sprat_state_options){.carries = NULL,
                               .carry_count = 0,
                               .contexts = &(sprat_context){.input = "x", .frames = 6},
                               .context_count = 1},
        &state));
    sprat_model_free(model);
    assert_int_not_equal(outcome_of(run_thrice, state), CLEAN);
    assert_true(run_thrice(state));
    assert_int_equal(outcome_of(run_thrice, state), CLEAN);
    sprat_state_free(state);
}

static bool run_mixed(void *state) {
    sprat_tensor x = {SPRAT_F32, 2, (int64_t[]){20, MIXED_WIDTH}, numbers}, y[MIXED_OUTPUTS];
    sprat_tensor turns = {.dtype = SPRAT_I64, .data = &(int64_t){3}};
    sprat_tensor words = {SPRAT_STRING, 1, (int64_t[]){COUNT_OF(some_words)}, (void *)some_words};
    return sprat_state_run(state, (sprat_tensor[]){x, x, turns, words}, y, NULL) == SPRAT_OK;
}

static void so_is_one_with_control_flow_trees_and_strings(void **unused) {
    (void)unused;
    sprat_model *model = make_mixed_model(1);
    sprat_state *state = NULL;
    assert_ok(sprat_state_create(model, NULL, &state));
    sprat_model_free(model);
    for (int i = 0; i < 4; i++) {
        assert_true(run_mixed(state));
    }
    assert_int_equal(outcome_of(run_mixed, state), CLEAN);
    sprat_state_free(state);
}

static uint8_t flags[40];

static bool negate_flags(void *state) {
    sprat_tensor x = {.dtype = SPRAT_BOOL,
                      .rank = 1,
                      .shape = (int64_t[]){sizeof flags},
                      .data = flags},
                 y;
    bool right = sprat_state_run(state, &x, &y, NULL) == SPRAT_OK;
    for (size_t i = 0; right && i < sizeof flags; i++) {
        right = ((const uint8_t *)y.data)[i] == !flags[i];
    }
    return right;
}

static void so_is_one_that_first_meets_other_bools_than_0_and_1(void **unused) {
    (void)unused;
    static const char source[] = "version 1.0; graph g(x) -> (y) {"
                                 " x = external<logical>(shape = [40]); y = not(x); }";
    sprat_model *model = NULL;
    sprat_state *state = NULL;
    assert_ok(sprat_model_load_bytes(source, sizeof source - 1, &(sprat_load_options){.threads = 1},
                                     &model));
    assert_ok(sprat_state_create(model, NULL, &state));
    sprat_model_free(model);
    assert_true(negate_flags(state) && negate_flags(state));
    for (size_t i = 0; i < sizeof flags; i++) {
        flags[i] = (uint8_t)(i * 32);
    }
    assert_int_equal(outcome_of(negate_flags, state), CLEAN);
    sprat_state_free(state);
}

static bool take_a_lock(void *mutex) {
    return pthread_mutex_lock(mutex) == 0;
}

static bool call_the_system(void *unused) {
    (void)unused;
    return getppid() > 0;
}

static void the_watch_notices_locks_and_system_calls(void **state) {
    (void)state;
    if (!WATCH_THE_SYSTEM) {
        skip();
    }
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    assert_int_equal(outcome_of(take_a_lock, &mutex), LOCKED);
    assert_int_equal(outcome_of(call_the_system, NULL), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_is_safe_from_its_first_push),
        cmocka_unit_test(a_state_is_safe_once_warm),
        cmocka_unit_test(so_is_one_with_control_flow_trees_and_strings),
        cmocka_unit_test(so_is_one_that_first_meets_other_bools_than_0_and_1),
        cmocka_unit_test(the_watch_notices_locks_and_system_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
