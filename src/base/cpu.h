/* What the processor can do. */
#pragma once

#include "base/error.h"

typedef enum isa {
    ISA_PORTABLE,
    ISA_AVX2,   /* with FMA and F16C */
    ISA_AVX512, /* F, BW, DQ and VL */
    ISA_NEON,
    ISA_COUNT,
} isa;

typedef struct cpu_info {
    isa isa; /* the best that the CPU has and SPRAT_ISA allows */
    /* Extensions of `isa`. A kernel that needs one is compiled with __attribute__((target(...))).
     */
    bool vnni; /* 8-bit dot products: AVX512-VNNI, AVX-VNNI or NEON's dotprod */
    bool vpopcnt;
    bool separate_add_pipes; /* float additions do not compete with FMAs, as on Zen */
    size_t l1_bytes, l2_bytes;
    bool lacks_setting; /* SPRAT_ISA asks for a set or an extension that this CPU does not have */
} cpu_info;

const cpu_info *cpu(void);

/* SPRAT_ISA is a list such as "avx2,+vnni,-f16": a set, and extensions, weight formats and
 * algorithms to turn on or off. A lowered set has only the extensions that are turned on.
 * This gives 1 for "+name", -1 for "-name", and else 0. */
int cpu_switch(const char *name);

/* Refuses a word of SPRAT_ISA that is no set, no extension, and unknown to `is_switch`. */
status check_isa_setting(bool (*is_switch)(const char *name));

/* Of all the above that the choice of kernels depends on, SPRAT_ISA included. */
uint64_t cpu_digest(void);

/* Whether this CPU can run a set, whatever SPRAT_ISA says. */
bool cpu_supports(isa set);
const char *isa_name(isa set);

/* Sets round-to-nearest with denormals and no traps, and returns the mode to restore. */
typedef struct float_mode {
    uint64_t control, flags;
} float_mode;
float_mode float_mode_enter(void);
void float_mode_leave(float_mode saved);

/* Whether this thread takes denormals for zero, which spares products a slowdown of up to 100 times
 * on some processors. Set it only between float_mode_enter() and float_mode_leave(). */
bool flushes_denormals(void);
void set_flushes_denormals(bool flushes);
