#pragma once

#include "graph/builder.h"

/* (x, condition, message): x itself, but fails with the message unless every element of the bool
 * condition holds. It lets a composed operator refuse what its parts would accept. */
extern const op op_check;

/* Gives x itself if the condition is known to hold. */
value *emit_check(builder *b, value *x, value *condition, const char *message);

bool fact_is_all_true(const fact *condition);
