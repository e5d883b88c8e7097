/* What every call that loads, compiles or runs sets up for its thread, and undoes before it
 * returns. */
#pragma once

#include "base/cpu.h"
#include "base/watch.h"

typedef struct entry {
    float_mode mode;
    watch watch;
} entry;

/* `options` may be NULL. */
static inline void entry_begin(entry *e, const sprat_run_options *options) {
    e->mode = float_mode_enter();
    watch_enter(&e->watch, options);
}

static inline void entry_end(const entry *e) {
    watch_leave(&e->watch);
    float_mode_leave(e->mode);
}
