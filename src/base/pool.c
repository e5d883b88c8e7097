#include "base/pool.h"

#include <stdatomic.h>
#include <string.h>

#include "base/cpu.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/threads.h"
#include "base/team.h"
#include "base/watch.h"

/* Long enough to bridge the serial steps of a run; waking a thread costs tens of microseconds. */
static const double SPIN_SECONDS = 500e-6;

enum {
    SPINS_BETWEEN_CHECKS = 128,
    WAIT_WORK = 1 << 17, /* what a watch is told of a round of waiting for workers */
};

/* The gate is one word: the job's number, whether workers may still join it, and how many have. So
 * the caller waits only for workers that took part, never for one that is still waking up. */
#define GATE_JOB ((uint64_t)1 << 32)
#define GATE_OPEN ((uint64_t)1 << 31)
#define GATE_JOINED (GATE_OPEN - 1)

typedef struct pool_worker {
    _Alignas(CACHE_LINE) _Atomic int64_t next; /* the first unclaimed task of this one's share */
    int64_t end;
    struct team *team;
    thread_handle thread;
} pool_worker;

/* The threads of one process. A forked child abandons its parent's team and starts its own. */
typedef struct team {
    _Alignas(CACHE_LINE) _Atomic uint64_t gate;
    task_fn *fn;
    void *context;
    const watch *watch;     /* the caller's */
    bool flushes_denormals; /* as the caller does */
    int size;
    atomic_bool stopping;

    _Alignas(CACHE_LINE) atomic_bool taken;
    atomic_int sleepers;
    unsigned fork_count;
    monitor *idle;         /* where workers sleep */
    pool_worker members[]; /* the first stands for the caller */
} team;

struct thread_pool {
    int threads;
    atomic_long references;
    _Atomic(team *) team;
};

static atomic_uint fork_count;

static void count_fork(void) {
    fork_count++;
}

static void watch_forks(void) {
    call_after_fork(count_fork);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

static void run_tasks(team *t, int worker) {
    for (int i = 0; i < t->size; i++) {
        pool_worker *share = &t->members[(worker + i) % t->size];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t task = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (task < share->end) {
                t->fn(t->context, task, worker);
            }
        }
    }
}

static bool has_news(team *t, uint64_t last_job) {
    return t->gate / GATE_JOB != last_job || t->stopping;
}

static void await_news(team *t, uint64_t last_job) {
    double deadline = clock_seconds() + SPIN_SECONDS;
    do {
        for (int spin = 0; spin < SPINS_BETWEEN_CHECKS; spin++) {
            if (has_news(t, last_job)) {
                return;
            }
            relax();
        }
        thread_yield(); /* on a busy machine, the caller may be waiting for this very core */
    } while (clock_seconds() < deadline);

    monitor_lock(t->idle);
    t->sleepers++;
    while (!has_news(t, last_job)) {
        monitor_wait(t->idle);
    }
    t->sleepers--;
    monitor_unlock(t->idle);
}

static void wake_all(team *t) {
    monitor_lock(t->idle);
    monitor_wake_all(t->idle);
    monitor_unlock(t->idle);
}

static void *work(void *argument) {
    pool_worker *self = argument;
    team *t = self->team;
    float_mode_enter();
    for (uint64_t job = 0; !t->stopping; await_news(t, job)) {
        uint64_t gate = t->gate;
        while ((gate & GATE_OPEN) && !atomic_compare_exchange_weak(&t->gate, &gate, gate + 1)) {
        }
        job = gate / GATE_JOB;
        if (gate & GATE_OPEN) {
            watch following;
            watch_follow(&following, t->watch);
            set_flushes_denormals(t->flushes_denormals);
            run_tasks(t, (int)(self - t->members));
            watch_leave(&following);
            t->gate--;
        }
    }
    return NULL;
}

/* The team is smaller than asked if the system refuses a thread. */
static team *team_start(int threads) {
    size_t bytes = sizeof(team) + (size_t)threads * sizeof(pool_worker);
    team *t = mem_alloc_aligned(bytes);
    monitor *idle = t ? monitor_create() : NULL;
    if (!idle) {
        mem_free(t);
        return NULL;
    }
    memset(t, 0, bytes);
    t->fork_count = fork_count;
    t->idle = idle;
    for (t->size = 1; t->size < threads; t->size++) {
        pool_worker *m = &t->members[t->size];
        m->team = t;
        if (!thread_start(&m->thread, work, m)) {
            break;
        }
    }
    return t;
}

static void team_stop(team *t) {
    if (!t) {
        return;
    }
    bool inherited = t->fork_count != fork_count;
    if (!inherited) {
        t->stopping = true;
        wake_all(t);
        for (int i = 1; i < t->size; i++) {
            thread_join(t->members[i].thread);
        }
    }
    monitor_free(t->idle, inherited);
    mem_free(t);
}

/* NULL if the team is busy with another caller's job, or could not be started. */
static team *take_team(thread_pool *pool) {
    team *t = pool->team;
    if (!t || t->fork_count != fork_count) {
        /* A parent's team is not freed, as another thread may be looking at it. */
        team *fresh = team_start(pool->threads);
        if (!fresh || !atomic_compare_exchange_strong(&pool->team, &t, fresh)) {
            team_stop(fresh);
            return NULL;
        }
        t = fresh;
    }
    return atomic_exchange_explicit(&t->taken, true, memory_order_acquire) ? NULL : t;
}

void team_run(thread_pool *pool, int64_t count, task_fn *fn, void *context) {
    team *t = pool && count > 1 ? take_team(pool) : NULL;
    if (!t) {
        for (int64_t task = 0; task < count; task++) {
            fn(context, task, 0);
        }
        return;
    }
    for (int i = 0; i < t->size; i++) {
        int64_t begin = ceil_div(count * i, t->size);
        atomic_store_explicit(&t->members[i].next, begin, memory_order_relaxed);
        t->members[i].end = ceil_div(count * (i + 1), t->size);
    }
    t->fn = fn;
    t->context = context;
    t->watch = watch_current();
    t->flushes_denormals = flushes_denormals();
    t->gate += GATE_JOB + GATE_OPEN;
    if (t->sleepers > 0) {
        wake_all(t);
    }
    run_tasks(t, 0);
    t->gate -= GATE_OPEN;
    for (unsigned spin = 1; t->gate & GATE_JOINED; spin++) {
        relax();
        if (spin % (16 * SPINS_BETWEEN_CHECKS) == 0) {
            thread_yield();         /* the worker may be waiting for this very core */
            watch_stops(WAIT_WORK); /* only the calling thread may poll the callback */
        }
    }
    atomic_store_explicit(&t->taken, false, memory_order_release);
}

status pool_create(int threads, thread_pool **pool) {
    static once_state once;
    *pool = NULL;
    if (threads < 1 || threads > POOL_MAX_THREADS) {
        return fail(SPRAT_ERROR_ARGUMENT, "the number of threads must be from 1 to %d, not %d",
                    POOL_MAX_THREADS, threads);
    }
    if (threads == 1) {
        return SPRAT_OK;
    }
    run_once(&once, watch_forks);
    *pool = mem_calloc(1, sizeof **pool);
    if (!*pool) {
        return fail_memory();
    }
    (*pool)->threads = threads;
    (*pool)->references = 1;
    return SPRAT_OK;
}

thread_pool *pool_retain(thread_pool *pool) {
    if (pool) {
        pool->references++;
    }
    return pool;
}

void pool_release(thread_pool *pool) {
    if (pool && --pool->references == 0) {
        team_stop(pool->team);
        mem_free(pool);
    }
}

int pool_threads(const thread_pool *pool) {
    return pool ? pool->threads : 1;
}
