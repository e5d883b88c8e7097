/* What the shape rules of operators with subgraphs share. */
#pragma once

#include "graph/graph.h"

/* Checks that a body exists with these numbers of ports, and that its captures have their types. */
status check_body(const inference *c, int body, int input_count, int output_count);

const fact *body_input(const node *n, int body, int index);
const fact *body_output(const node *n, int body, int index);

/* Checks that a fact, if it is present, is one element of a type. */
status check_single(const fact *f, dtype type, const char *name);
