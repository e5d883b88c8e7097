/* Numbers to strings and back, the same in every locale. */
#pragma once

#include "base/arena.h"
#include "kernels/cast.h"
#include "tensor/dtype.h"

/* Floats get the fewest digits that read back as the same f32 or f64, or "NaN", "INF" or "-INF". */
status cast_to_text(sprat_string *to, dtype type, const void *from, int64_t count, arena *heap);

/* Fails on a string that is not a number. */
status cast_from_text(dtype type, void *to, const sprat_string *from, int64_t count,
                      cast_options options, arena *heap);
