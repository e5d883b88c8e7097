#include "base/cpu.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/os/machine.h"
#include "base/os/threads.h"
#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

static cpu_info info = {.l1_bytes = 32 << 10, .l2_bytes = 512 << 10};
static isa best_isa;
static atomic_bool detected;

enum { MOST_WORDS = 32 };
static char setting[512]; /* SPRAT_ISA, cut into words */
static const char *words[MOST_WORDS];
static int word_count;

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

static isa detect_isa(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2") || !(cpuid(1, 0).c & bit_F16C)) {
        return ISA_PORTABLE;
    }
#ifndef SPRAT_WITHOUT_AVX512
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        return ISA_AVX512;
    }
#endif
    return ISA_AVX2;
}

static void detect_extensions(void) {
    if (info.isa == ISA_AVX2) {
        info.vnni = (cpuid(7, 1).a & bit_AVXVNNI) != 0;
    } else if (info.isa == ISA_AVX512) {
        info.vnni = __builtin_cpu_supports("avx512vnni") != 0;
        info.vpopcnt = __builtin_cpu_supports("avx512vpopcntdq") != 0;
    }
    bool amd = __builtin_cpu_is("amd") != 0;
    info.separate_add_pipes = amd && info.isa != ISA_PORTABLE;
    detect_caches(amd);
}

enum { TRAPS_MASKED = 0x1F80, FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };

/* The C library reads and prints numbers by the rounding mode of the x87 unit. */
enum { USUAL_X87_CONTROL = 0x37F };

static void set_x87_control(uint16_t control) {
    __asm__ volatile("fldcw %0" : : "m"(control));
}

float_mode float_mode_enter(void) {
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

bool flushes_denormals(void) {
    return (_mm_getcsr() & FLUSH_TO_ZERO) != 0;
}

void set_flushes_denormals(bool flushes) {
    /* Reading the register would wait for the arithmetic before it, and only the flags are lost. */
    _mm_setcsr(TRAPS_MASKED | (flushes ? FLUSH_TO_ZERO | DENORMALS_ARE_ZERO : 0));
}

#elif defined(__aarch64__)

static isa detect_isa(void) {
    return ISA_NEON;
}

static void detect_extensions(void) {
    info.vnni = info.isa == ISA_NEON && machine_has_neon_dot();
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

/* ---- SPRAT_ISA ---- */

static const struct {
    const char *name;
    bool *is_on;
} extensions[] = {{"vnni", &info.vnni}, {"vpopcnt", &info.vpopcnt}};

static void read_setting(void) {
    const char *given = getenv("SPRAT_ISA");
    snprintf(setting, sizeof setting, "%s", given ? given : "");
    for (char *at = setting; *(at += strspn(at, ", ")) && word_count < MOST_WORDS;) {
        words[word_count++] = at;
        at += strcspn(at, ", ");
        if (*at) {
            *at++ = '\0';
        }
    }
}

/* The set of that name, or ISA_COUNT. */
static isa isa_named(const char *word) {
    isa set = ISA_PORTABLE;
    while (set < ISA_COUNT && !same_letters(word, isa_name(set))) {
        set++;
    }
    return set;
}

static int find_switch(const char *name) {
    int state = 0;
    for (int i = 0; i < word_count; i++) {
        if (strchr("+-", words[i][0]) && same_letters(words[i] + 1, name)) {
            state = words[i][0] == '+' ? 1 : -1;
        }
    }
    return state;
}

static bool is_within(isa set, isa best) {
    return set == ISA_PORTABLE || set == best || (set == ISA_AVX2 && best == ISA_AVX512);
}

static void detect(void) {
    best_isa = detect_isa();
    info.isa = best_isa;
    read_setting();
    for (int i = 0; i < word_count; i++) {
        isa set = isa_named(words[i]);
        if (set < ISA_COUNT) {
            info.isa = is_within(set, best_isa) ? set : info.isa;
            info.lacks_setting |= info.isa != set;
        }
    }
    detect_extensions();
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        int state = find_switch(extensions[i].name);
        info.lacks_setting |= state > 0 && !*extensions[i].is_on;
        *extensions[i].is_on &= state > 0 || (state == 0 && info.isa == best_isa);
    }
    atomic_store_explicit(&detected, true, memory_order_release);
}

const cpu_info *cpu(void) {
    static once_state once;
    if (!atomic_load_explicit(&detected, memory_order_acquire)) {
        run_once(&once, detect);
    }
    return &info;
}

bool cpu_supports(isa set) {
    cpu();
    return is_within(set, best_isa);
}

int cpu_switch(const char *name) {
    cpu();
    return find_switch(name);
}

status check_isa_setting(bool (*is_switch)(const char *name)) {
    cpu();
    for (int i = 0; i < word_count; i++) {
        bool is_signed = strchr("+-", words[i][0]) != NULL;
        bool known = is_signed ? is_switch(words[i] + 1) : isa_named(words[i]) < ISA_COUNT;
        for (size_t e = 0; is_signed && e < COUNT_OF(extensions); e++) {
            known |= same_letters(words[i] + 1, extensions[e].name);
        }
        if (!known) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "SPRAT_ISA has the word '%s', which is neither an instruction set nor an "
                        "extension or a weight format after '+' or '-'",
                        words[i]);
        }
    }
    return SPRAT_OK;
}

uint64_t cpu_digest(void) {
    const cpu_info *c = cpu();
    const int64_t facts[] = {c->isa,
                             c->vnni,
                             c->vpopcnt,
                             c->separate_add_pipes,
                             (int64_t)c->l1_bytes,
                             (int64_t)c->l2_bytes,
                             sizeof(void *)};
    return digest_bytes(digest_bytes(0, facts, sizeof facts), setting, sizeof setting);
}
