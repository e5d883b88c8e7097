#include "runtime/storage.h"

#include <stdlib.h>

/* Once this many blocks are alive, searching their gaps would take too long. */
enum { MOST_TRACKED = 1024, SIZE_CLASSES = 64 * 4 };

#define MAX_ARENA_BYTES ((int64_t)1 << 46)

storage *storage_add(storage_map *m, int boundary_index, int64_t size, int birth) {
    storage *s = arena_new(m->work, storage, 1);
    if (s) {
        *s = (storage){.next = m->first,
                       .boundary = boundary_index,
                       .size = size,
                       .birth = birth,
                       .death = birth};
        m->first = s;
        m->count++;
    }
    return s;
}

status storage_refer(storage_map *m, storage *s, reference r, int call_index) {
    r.next = s->references;
    reference *kept = arena_copy(m->work, &r, sizeof r);
    if (!kept) {
        return fail_memory();
    }
    s->references = kept;
    m->reference_count++;
    int64_t unused = 0;
    storage *root = storage_root(s, &unused);
    root->death = root->death > call_index ? root->death : call_index;
    return SPRAT_OK;
}

storage *storage_root(storage *s, int64_t *offset) {
    for (; s->parent; s = s->parent) {
        /* Shortening the path keeps a long chain of concatenations linear. */
        if (s->parent->parent) {
            s->offset += s->parent->offset;
            s->parent = s->parent->parent;
        }
        *offset += s->offset;
    }
    return s;
}

void storage_nest(storage *s, storage *parent, int64_t offset) {
    s->parent = parent;
    s->offset = offset;
    parent->birth = s->birth < parent->birth ? s->birth : parent->birth;
    parent->death = s->death > parent->death ? s->death : parent->death;
}

static int by_birth_then_size(const void *left, const void *right) {
    const storage *a = *(storage *const *)left, *b = *(storage *const *)right;
    if (a->birth != b->birth) {
        return a->birth < b->birth ? -1 : 1;
    }
    return (a->size < b->size) - (a->size > b->size);
}

static int64_t end_of(const storage *s) {
    return s->offset + round_up(s->size, CACHE_LINE);
}

/* Puts `s` in the lowest gap among `alive`, which is sorted by offset and loses its dead. The
 * lowest memory is the likeliest to be in the cache. */
static void place_first_fit(storage *s, storage **alive, int *alive_count) {
    int kept = 0, place = NO_INDEX;
    s->offset = 0;
    for (int i = 0; i < *alive_count; i++) {
        storage *other = alive[i];
        if (other->death < s->birth) {
            continue;
        }
        if (place == NO_INDEX && end_of(s) <= other->offset) {
            place = kept;
        } else if (place == NO_INDEX) {
            s->offset = end_of(other);
        }
        alive[kept++] = other;
    }
    place = place == NO_INDEX ? kept : place;
    for (int i = kept; i > place; i--) {
        alive[i] = alive[i - 1];
    }
    alive[place] = s;
    *alive_count = kept + 1;
}

/* Four to each power of two. Rounds `size` up to the class's. */
static int size_class(int64_t *size) {
    int shift = 61 - __builtin_clzll((uint64_t)max_i64(*size, 4 * (int64_t)CACHE_LINE));
    int64_t steps = ceil_div(max_i64(*size, 1), (int64_t)1 << shift);
    *size = steps << shift;
    return 4 * shift + (int)steps;
}

static status refuse_size(void) {
    return fail(SPRAT_ERROR_LIMIT, "the run needs more than 2^46 bytes of working memory");
}

/* Each block takes the place of a dead one of its class, or else a new place on top. */
static status place_by_class(const storage_map *m, storage **roots, int count, plan *p) {
    storage **dying = arena_new(m->work, storage *, p->call_count + 1); /* by their last call */
    storage **dead = arena_new(m->work, storage *, SIZE_CLASSES);
    TRY(dying && dead ? SPRAT_OK : fail_memory());
    for (int i = 0, now = 0; i < count; i++) {
        storage *s = roots[i];
        for (; now < s->birth; now++) {
            for (storage *old = dying[now], *next = NULL; old; old = next) {
                storage **list = &dead[size_class(&old->size)];
                next = old->next_spare;
                old->next_spare = *list;
                *list = old;
            }
        }
        if (s->size < 0 || s->size > MAX_ARENA_BYTES - (int64_t)p->arena_bytes) {
            return refuse_size();
        }
        storage **list = &dead[size_class(&s->size)];
        s->offset = *list ? (*list)->offset : (int64_t)p->arena_bytes;
        p->arena_bytes += *list ? 0 : (size_t)s->size;
        *list = *list ? (*list)->next_spare : NULL;
        s->next_spare = dying[s->death];
        dying[s->death] = s;
    }
    return SPRAT_OK;
}

/* `roots` are in the order of their births. Each is compared with a bounded number of later ones.
 */
static inline bool live_blocks_are_disjoint(storage *const *roots, int count) {
    for (int i = 0; i < count; i++) {
        const storage *a = roots[i];
        for (int j = i + 1; j < count && j < i + MOST_TRACKED && roots[j]->birth <= a->death; j++) {
            const storage *b = roots[j];
            if (a->size > 0 && b->size > 0 && a->offset < b->offset + b->size &&
                b->offset < a->offset + a->size) {
                return false;
            }
        }
    }
    return true;
}

static status place_roots(const storage_map *m, plan *p) {
    storage **roots = arena_new(m->work, storage *, m->count);
    storage **alive = arena_new(m->work, storage *, m->count);
    if (!roots || !alive) {
        return fail_memory();
    }
    int root_count = 0, alive_count = 0;
    for (storage *s = m->first; s; s = s->next) {
        if (!s->parent && s->boundary == NO_INDEX) {
            roots[root_count++] = s;
        }
    }
    qsort(roots, (size_t)root_count, sizeof(storage *), by_birth_then_size);
    int64_t top = 0;
    int done = 0;
    for (; done < root_count && alive_count < MOST_TRACKED; done++) {
        if (roots[done]->size < 0 || roots[done]->size > MAX_ARENA_BYTES - top) {
            return refuse_size();
        }
        place_first_fit(roots[done], alive, &alive_count);
        top = max_i64(top, end_of(roots[done]));
    }
    p->arena_bytes = (size_t)top;
    TRY(done < root_count ? place_by_class(m, roots + done, root_count - done, p) : SPRAT_OK);
    ASSERT(live_blocks_are_disjoint(roots, root_count));
    return SPRAT_OK;
}

#ifdef SPRAT_EXACT_ARENAS
/* For fuzzing: each storage gets a block of its own, whose end a sanitizer sees. */
static status bind_apart(const storage_map *m, plan *p) {
    for (storage *s = m->first; s; s = s->next) {
        if (!s->parent && s->boundary == NO_INDEX) {
            s->offset = (intptr_t)arena_alloc(&p->memory, (size_t)s->size, 1);
            TRY(s->offset ? SPRAT_OK : fail_memory());
        }
    }
    return SPRAT_OK;
}
#endif

status storage_lay_out(const storage_map *m, plan *p) {
    TRY(place_roots(m, p));
#ifdef SPRAT_EXACT_ARENAS
    TRY(bind_apart(m, p));
#endif
    /* The two lists grow towards each other. */
    p->in_arena = arena_new(&p->memory, relocation, m->reference_count);
    if (!p->in_arena) {
        return fail_memory();
    }
    p->in_boundaries = p->in_arena + m->reference_count;
    for (storage *s = m->first; s; s = s->next) {
        int64_t offset = 0;
        const storage *root = storage_root(s, &offset);
        for (const reference *r = s->references; r; r = r->next) {
            relocation entry = {
                .pointer = r->pointer, .boundary = root->boundary, .offset = offset + r->offset};
            if (root->boundary == NO_INDEX) {
                entry.offset += root->offset;
#ifdef SPRAT_EXACT_ARENAS
                *entry.pointer = (void *)(intptr_t)entry.offset;
#else
                p->in_arena[p->in_arena_count++] = entry;
#endif
            } else {
                *--p->in_boundaries = entry;
                p->in_boundaries_count++;
            }
        }
    }
    return SPRAT_OK;
}
