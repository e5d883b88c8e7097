/* What every call that loads, compiles or runs sets up for its thread, and undoes before it
 * returns: the floating-point mode, and the watch. */
#pragma once

#include "api/options.h"
#include "base/cpu.h"
#include "base/watch.h"

typedef struct entry {
    sprat_run_options options; /* the caller's, or the defaults */
    float_mode mode;
    watch watch;
} entry;

/* `options` may be NULL. */
static inline void entry_begin(entry *e, const sprat_run_options *options) {
    e->options = (sprat_run_options){0};
    options_copy(&e->options, options, RUN_OPTIONS_SIZE);
    e->mode = float_mode_enter();
    watch_enter(&e->watch, &e->options);
}

/* Gives back `result`, so that a function can end with: return entry_end(&e, work()). */
static inline status entry_end(const entry *e, status result) {
    watch_leave(&e->watch);
    float_mode_leave(e->mode);
    return result;
}
