#include "base/os/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void take(void) {
    pthread_mutex_lock(&mutex);
}

static void watch_forks(void) {
    pthread_atfork(take, library_unlock, library_unlock);
}

void library_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    take();
}

void library_unlock(void) {
    pthread_mutex_unlock(&mutex);
}
