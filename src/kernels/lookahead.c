#include "kernels/lookahead.h"

void lookahead_add(lookahead *a, const float *data, int64_t at, int64_t pitch, int64_t rows,
                   int64_t columns) {
    if (a->count == LOOKAHEAD_RUNS || rows <= 0) {
        return;
    }
    int64_t lines = ceil_div(columns, CACHE_LINE / sizeof(float));
    a->runs[a->count++] = (struct lookahead_run){.at = (uintptr_t)(data + at),
                                                 .step = (uintptr_t)pitch * sizeof(float),
                                                 .rows = rows,
                                                 .lines = lines};
    a->lines += rows * lines;
}

void lookahead_fetch(lookahead *a, int64_t shares) {
    int64_t left = a->lines, goal = left - left / shares;
    while (left > goal) {
        struct lookahead_run run = a->runs[a->first];
        for (; run.rows > 0 && left > goal; run.rows--, run.at += run.step, left -= run.lines) {
            for (int64_t line = 0; line < run.lines; line++) {
                // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is never read
                __builtin_prefetch((const void *)(run.at + (uintptr_t)line * CACHE_LINE), 0, 2);
            }
        }
        a->runs[a->first] = run;
        a->first += run.rows == 0;
    }
    a->lines = left;
}
