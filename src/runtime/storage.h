/* The memory of a plan in the making: which bytes each step refers to, and where they will lie. */
#pragma once

#include "runtime/plan.h"

typedef struct reference {
    struct reference *next;
    void **pointer;
    int64_t offset;
    view *pitchable; /* the view, if its step accepts a wider gap between rows */
} reference;

typedef struct storage {
    struct storage *next;
    int boundary; /* NO_INDEX in the arena */
    int64_t size;
    int birth, death; /* the first and last call that touch it */
    /* It lies inside another: as a piece of a concatenation, or as a result made in place. */
    struct storage *parent;
    int64_t offset; /* in its parent, or in the arena */
    bool viewed;    /* a value other than its own lies in it */
    reference *references;
    struct storage *next_spare; /* while the arena is laid out */
} storage;

typedef struct storage_map {
    arena *work;
    storage *first;
    int count, reference_count;
} storage_map;

/* NULL if memory runs out. */
storage *storage_add(storage_map *m, int boundary_index, int64_t size, int birth);
status storage_refer(storage_map *m, storage *s, reference r, int call_index);

/* The outermost storage around `s`. Adds the way there to `offset`. */
storage *storage_root(storage *s, int64_t *offset);

/* Puts `s` inside `parent`, which then lives as long as either. */
void storage_nest(storage *s, storage *parent, int64_t offset);

/* Lays out the arena by lifetime, and fills in the plan's relocations. */
status storage_lay_out(const storage_map *m, plan *p);
