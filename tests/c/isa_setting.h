/* For the tests that ctest runs once for each SPRAT_ISA of interest. */
#pragma once

#include "base/cpu.h"

/* ctest reports a program that exits with this as skipped. */
enum { SKIPPED = 77 };

/* Whether this CPU has all that SPRAT_ISA asks for. */
static inline bool setting_runs_here(void) {
    return !cpu()->lacks_setting;
}
