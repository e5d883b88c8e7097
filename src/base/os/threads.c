#include "base/os/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "base/memory.h"

_Static_assert(sizeof(once_state) == sizeof(pthread_once_t) && PTHREAD_ONCE_INIT == 0,
               "one stands for the other");

void run_once(once_state *once, void (*action)(void)) {
    pthread_once(&once->state, action);
}

static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;

static void take_library_mutex(void) {
    pthread_mutex_lock(&library_mutex);
}

static void hold_across_forks(void) {
    pthread_atfork(take_library_mutex, library_unlock, library_unlock);
}

void library_lock(void) {
    static once_state once;
    run_once(&once, hold_across_forks);
    take_library_mutex();
}

void library_unlock(void) {
    pthread_mutex_unlock(&library_mutex);
}

void call_after_fork(void (*action)(void)) {
    pthread_atfork(NULL, NULL, action);
}

bool thread_start(thread_handle *thread, void *(*work)(void *argument), void *argument) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t started;
    bool runs = pthread_create(&started, NULL, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    *thread = runs ? (thread_handle)started : 0;
    return runs;
}

void thread_join(thread_handle thread) {
    pthread_join((pthread_t)thread, NULL);
}

void thread_yield(void) {
    sched_yield();
}

struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

monitor *monitor_create(void) {
    monitor *m = mem_alloc(sizeof *m);
    if (m) {
        pthread_mutex_init(&m->mutex, NULL);
        pthread_cond_init(&m->condition, NULL);
    }
    return m;
}

void monitor_free(monitor *m, bool inherited) {
    if (!inherited) {
        pthread_cond_destroy(&m->condition);
        pthread_mutex_destroy(&m->mutex);
    }
    mem_free(m);
}

void monitor_lock(monitor *m) {
    pthread_mutex_lock(&m->mutex);
}

void monitor_unlock(monitor *m) {
    pthread_mutex_unlock(&m->mutex);
}

void monitor_wait(monitor *m) {
    pthread_cond_wait(&m->condition, &m->mutex);
}

void monitor_wake_all(monitor *m) {
    pthread_cond_broadcast(&m->condition);
}
