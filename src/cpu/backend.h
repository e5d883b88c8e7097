/* The CPU back end: fusion, and the tuned products, convolutions, attention and recurrences. */
#pragma once

#include "graph/backend.h"

extern const backend cpu_backend;

/* Each is in the file or folder of its name. */
extern const implementation cpu_matmul, cpu_conv, cpu_attention, cpu_recurrent, cpu_best_similarity;
