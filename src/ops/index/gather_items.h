/* What gather_elements and gather_nd share: each index locates one item. */
#pragma once

#include "graph/builder.h"
#include "ops/index/locator.h"

status run_gather_items(const step *s, const run_context *c);

status keep_locator(step *s, arena *plan, locator l);
