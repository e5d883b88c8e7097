#include "base/digest.h"

#include <string.h>

#include "base/os/threads.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored numbers are little-endian");

enum { STRANDS = 4, STRAND_BYTES = 4 << 10 };

/* tables[k][b]: what byte b leaves behind once k more bytes have followed it. */
static uint64_t tables[8][256];

/* Multiplying a remainder by this is the same as following it with a strand of zeros. */
static uint64_t strand_shift;

/* Remainders are polynomials, with the constant term in the highest bit. */
static uint64_t times_x(uint64_t remainder) {
    return remainder >> 1 ^ (remainder & 1 ? 0xC96C5795D7870F42U : 0);
}

static uint64_t multiply(uint64_t a, uint64_t b) {
    uint64_t product = 0;
    for (; a; a <<= 1, b = times_x(b)) {
        product ^= b & -(a >> 63);
    }
    return product;
}

ALWAYS_INLINE uint64_t take_word(uint64_t state, const uint8_t *bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, 8);
    word ^= state;
    state = 0;
#pragma GCC unroll 8
    for (int k = 0; k < 8; k++) {
        state ^= tables[7 - k][word >> (8 * k) & 0xFF];
    }
    return state;
}

static void fill_tables(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint64_t remainder = (uint64_t)byte;
        for (int k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++) {
                remainder = times_x(remainder);
            }
            tables[k][byte] = remainder;
        }
    }
    strand_shift = (uint64_t)1 << 63;
    for (int at = 0; at < STRAND_BYTES; at += 8) {
        strand_shift = take_word(strand_shift, (const uint8_t[8]){0});
    }
}

/* A CRC is a serial chain, so several parts of the data are digested in parallel and then combined.
 */
static uint64_t take_strands(uint64_t state, const uint8_t *bytes) {
    uint64_t strands[STRANDS] = {state};
    for (size_t at = 0; at < STRAND_BYTES; at += 8) {
#pragma GCC unroll 4
        for (size_t k = 0; k < STRANDS; k++) {
            strands[k] = take_word(strands[k], bytes + k * STRAND_BYTES + at);
        }
    }
    state = strands[0];
    for (int k = 1; k < STRANDS; k++) {
        state = multiply(state, strand_shift) ^ strands[k];
    }
    return state;
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size) {
    enum { ALL_STRANDS = STRANDS * STRAND_BYTES };
    static once_state once;
    run_once(&once, fill_tables);
    const uint8_t *next = bytes;
    uint64_t state = ~digest;
    for (; size >= ALL_STRANDS; size -= ALL_STRANDS, next += ALL_STRANDS) {
        state = take_strands(state, next);
    }
    for (; size >= 8; size -= 8, next += 8) {
        state = take_word(state, next);
    }
    for (size_t i = 0; i < size; i++) {
        state = state >> 8 ^ tables[0][(state ^ next[i]) & 0xFF];
    }
    return ~state;
}
