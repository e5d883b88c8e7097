#include "base/os/pages.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

void *pages_allocate(size_t size) {
    bool huge = size >= HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, huge ? HUGE_PAGE : CACHE_LINE, size) != 0) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (huge) {
        madvise(block, size - size % HUGE_PAGE, MADV_HUGEPAGE);
    }
#endif
    return block;
}

size_t pages_block_size(void *block) {
    return malloc_usable_size(block);
}

void pages_discard(void *start, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start % page;
    if (size > skipped) {
        madvise((char *)start + skipped, (size - skipped) / page * page, MADV_DONTNEED);
    }
}

void pages_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void *pages_map(int descriptor, size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
    return start == MAP_FAILED ? NULL : start;
}

void pages_unmap(void *start, size_t size) {
    munmap(start, size);
}
