/* What the shape rules of the view operators share. */
#pragma once

#include "graph/op.h"

/* Checks that an input, if it is there, is a list of integers. `length` is -1 if it is unknown. */
status integer_list_length(const fact *list, const char *name, int *length);

/* Gives the output the symbolic elements of input 0, in the same order. */
void pass_items(inference *c);
