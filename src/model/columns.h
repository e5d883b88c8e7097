/* Matching a table's columns to a model's inputs, as sprat_match_column() describes. */
#pragma once

#include "base/common.h"

size_t match_column(const char *name, const char *const *columns, size_t count, size_t places[2]);
