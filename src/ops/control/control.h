/* Control flow. A node's last `capture_count` inputs go, unchanged, to the last inputs of a body.
 */
#pragma once

#include "graph/builder.h"

/* (condition, captures...): runs body 0 if it holds, else body 1. Their outputs' shapes may differ.
 */
extern const op op_if;

/* (trip_count?, condition?, carried..., captures...) -> (carried..., stacked...)
 * The body maps (iteration, condition, carried..., captures...) to (condition, carried...,
 * rows...). The iteration is an int64 scalar and the condition a bool scalar. Carried values may
 * change shape; the rows of all iterations are stacked on a new first axis. Without a `condition`
 * input the first is true, and the body's still ends the loop. */
extern const op op_loop;

/* (carried..., scanned..., captures...) -> (carried..., stacked...)
 * The body maps (carried..., rows..., captures...) to (carried..., rows...), forwards along the
 * first axis. Other axes and directions are views around it. */
extern const op op_scan;
typedef struct scan_attrs {
    int carried_count;
} scan_attrs;
