/* The inner loop of formats/content_digest.h. Every instruction set gives the same bits. */
#pragma once

#include "kernels/dispatch.h"

enum { DIGEST_LANES = 64, DIGEST_STRIPE = DIGEST_LANES * sizeof(uint64_t) };

typedef struct digest_kernels {
    /* For each stripe, each lane takes one word: with x = lane ^ word, it becomes the product of
     * the halves of x, plus x with its halves swapped. */
    void (*absorb)(uint64_t lanes[DIGEST_LANES], const void *bytes, size_t stripes);
} digest_kernels;
DECLARE_KERNELS(digest_kernels);
