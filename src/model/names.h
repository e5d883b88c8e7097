/* Finding one of many names at once. */
#pragma once

#include "base/map.h"

/* An index of `count` names that lie `stride` bytes apart, and outlive it. */
typedef struct name_index {
    const char *what; /* for errors */
    const char *const *first;
    size_t count, stride;
    map places;
} name_index;

/* The first four members are set. End with map_free() of the last, on failure too. */
status name_index_fill(name_index *names);

/* The first place of a name. False if it has none. */
bool name_index_has(const name_index *names, const char *name, size_t *index);

/* As find_name(). */
status name_index_find(const name_index *names, const char *name, size_t *index);
