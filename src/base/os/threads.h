/* Threads, and waiting for them. */
#pragma once

#include "base/common.h"

/* Starts as {0}. */
typedef struct once_state {
    int state;
} once_state;

void run_once(once_state *once, void (*action)(void));

/* The one lock for what all models share. It is held briefly, while loading and planning only,
 * never twice, and a fork waits for it. */
void library_lock(void);
void library_unlock(void);

/* Has `action` called in the child of every later fork. */
void call_after_fork(void (*action)(void));

typedef uintptr_t thread_handle;

/* The thread gets no signals, which are for the program's own. False if the system refuses it. */
bool thread_start(thread_handle *thread, void *(*work)(void *argument), void *argument);
void thread_join(thread_handle thread);

/* Offers this core to another thread. */
void thread_yield(void);

/* A mutex with a condition variable. */
typedef struct monitor monitor;

/* NULL if memory runs out. */
monitor *monitor_create(void);

/* One that a forked child inherited may be held for ever, and only gives up its memory. */
void monitor_free(monitor *m, bool inherited);
void monitor_lock(monitor *m);
void monitor_unlock(monitor *m);

/* These two need the lock. */
void monitor_wait(monitor *m);
void monitor_wake_all(monitor *m);
