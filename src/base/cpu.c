#include "base/cpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

static cpu_info info = {.l1_bytes = 32 << 10, .l2_bytes = 512 << 10};
static isa best_isa;
static atomic_bool detected;

const char *isa_name(isa set) {
    static const char *const names[ISA_COUNT] = {"portable", "avx2", "avx512", "neon"};
    return names[set];
}

#if defined(__x86_64__)

typedef struct cpuid_result {
    unsigned a, b, c, d;
} cpuid_result;

static cpuid_result cpuid(unsigned leaf, unsigned subleaf) {
    cpuid_result r = {0};
    __get_cpuid_count(leaf, subleaf, &r.a, &r.b, &r.c, &r.d);
    return r;
}

static void detect_caches(bool amd) {
    for (unsigned index = 0; index < 4; index++) {
        cpuid_result r = cpuid(amd ? 0x8000001D : 4, index);
        unsigned type = r.a & 31, level = (r.a >> 5) & 7;
        size_t ways = (r.b >> 22) + 1, line = (r.b & 4095) + 1, sets = (size_t)r.c + 1;
        bool holds_data = type == 1 || type == 3;
        if (holds_data && level <= 2) {
            *(level == 1 ? &info.l1_bytes : &info.l2_bytes) = ways * line * sets;
        }
    }
}

static void detect_features(void) {
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2") && (cpuid(1, 0).c & bit_F16C)) {
        info.isa = ISA_AVX2;
        info.vnni = (cpuid(7, 1).a & bit_AVXVNNI) != 0;
    }
#ifndef SPRAT_WITHOUT_AVX512
    if (info.isa == ISA_AVX2 && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        info.isa = ISA_AVX512;
        info.vnni = __builtin_cpu_supports("avx512vnni") != 0;
        info.bf16 = __builtin_cpu_supports("avx512bf16") != 0;
        info.vbmi = __builtin_cpu_supports("avx512vbmi") != 0;
        info.vpopcnt = __builtin_cpu_supports("avx512vpopcntdq") != 0;
    }
#endif
    bool amd = __builtin_cpu_is("amd") != 0;
    info.separate_add_pipes = amd && info.isa != ISA_PORTABLE;
    detect_caches(amd);
}

/* The C library reads and prints numbers by the rounding mode of the x87 unit. */
enum { USUAL_X87_CONTROL = 0x37F };

static void set_x87_control(uint16_t control) {
    __asm__ volatile("fldcw %0" : : "m"(control));
}

float_mode float_mode_enter(void) {
    enum { TRAPS_MASKED = 0x1F80 };
    uint16_t x87 = 0;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    if (x87 != USUAL_X87_CONTROL) {
        set_x87_control(USUAL_X87_CONTROL);
    }
    float_mode saved = {.control = (uint64_t)x87 << 32 | _mm_getcsr()};
    _mm_setcsr(TRAPS_MASKED | (saved.control & 0x3F));
    return saved;
}

void float_mode_leave(float_mode saved) {
    _mm_setcsr((unsigned)saved.control);
    if (saved.control >> 32 != USUAL_X87_CONTROL) {
        set_x87_control((uint16_t)(saved.control >> 32));
    }
}

enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };

bool flushes_denormals(void) {
    return (_mm_getcsr() & FLUSH_TO_ZERO) != 0;
}

void set_flushes_denormals(bool flushes) {
    const unsigned both = FLUSH_TO_ZERO | DENORMALS_ARE_ZERO;
    _mm_setcsr((_mm_getcsr() & ~both) | (flushes ? both : 0));
}

#elif defined(__aarch64__)

static void detect_features(void) {
    info.isa = ISA_NEON;
#ifdef __linux__
    info.vnni = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

enum { FLUSH_TO_ZERO = 1 << 24 };

bool flushes_denormals(void) {
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return (control & FLUSH_TO_ZERO) != 0;
}

void set_flushes_denormals(bool flushes) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(flushes ? FLUSH_TO_ZERO : 0)));
}

float_mode float_mode_enter(void) {
    float_mode saved;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(saved.control), "=r"(saved.flags));
    set_flushes_denormals(false);
    return saved;
}

void float_mode_leave(float_mode saved) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(saved.control), "r"(saved.flags));
}

#else
#error "sprat needs an x86-64 or AArch64 processor"
#endif

static bool is_within(isa set, isa best) {
    return set == ISA_PORTABLE || set == best || (set == ISA_AVX2 && best == ISA_AVX512);
}

static void detect(void) {
    detect_features();
    best_isa = info.isa;
    const char *forced = getenv("SPRAT_ISA");
    for (isa set = ISA_PORTABLE; forced && set < ISA_COUNT; set++) {
        if (strcmp(forced, isa_name(set)) == 0 && set != best_isa && is_within(set, best_isa)) {
            info.isa = set;
            info.vnni = info.bf16 = info.vbmi = info.vpopcnt = false;
            info.separate_add_pipes = info.separate_add_pipes && set != ISA_PORTABLE;
        }
    }
    atomic_store_explicit(&detected, true, memory_order_release);
}

const cpu_info *cpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!atomic_load_explicit(&detected, memory_order_acquire)) {
        pthread_once(&once, detect);
    }
    return &info;
}

bool cpu_supports(isa set) {
    cpu();
    return is_within(set, best_isa);
}
