#include "base/os/stack.h"

#include <limits.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* For what the innermost level may do, such as folding a convolution or reporting an error. */
    RESERVED_BYTES = 56 << 10,
    ALWAYS_ALLOWED_DEPTH = 8,
};

/* It grows on demand, down from where the kernel put the program's name. 0 if it has no limit. */
static uintptr_t lowest_of_main_thread(void) {
    struct rlimit size;
    uintptr_t top = getauxval(AT_EXECFN) + PATH_MAX;
    return getrlimit(RLIMIT_STACK, &size) == 0 && size.rlim_cur < top ? top - size.rlim_cur : 0;
}

/* The thread that forks a child is that child's main one, on the stack that it had before. */
static OWN_FRAME uintptr_t lowest_address(void) {
    uintptr_t first = lowest_of_main_thread();
    if (syscall(SYS_gettid) == getpid() && (uintptr_t)__builtin_frame_address(0) > first) {
        return first;
    }
    pthread_attr_t attributes;
    void *lowest = NULL;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    return (uintptr_t)lowest;
}

bool stack_is_short(int depth) {
    static _Thread_local uintptr_t lowest;
    static _Thread_local bool known;
    if (depth <= ALWAYS_ALLOWED_DEPTH) {
        return false;
    }
    if (!known) {
        lowest = lowest_address();
        known = true;
    }
    /* A coroutine's own stack lies elsewhere, and so never counts as short. */
    return (uintptr_t)__builtin_frame_address(0) - lowest < RESERVED_BYTES;
}
