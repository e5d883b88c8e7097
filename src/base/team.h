/* What pool_ranges.c needs of the threads. */
#pragma once

#include "base/pool.h"

/* As pool_run(), but it never skips a task. */
void team_run(thread_pool *pool, int64_t count, task_fn *fn, void *context);
