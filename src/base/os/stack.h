/* Keeping recursion within the stack of whichever thread calls the library. */
#pragma once

#include "base/common.h"

/* For a function with large variables, which must not become part of a recursive caller's frame. */
#define OWN_FRAME __attribute__((noinline))

/* True if a recursion that is `depth` deep should go no further on this thread. */
bool stack_is_short(int depth);
