#include "runtime/carry.h"

#include <string.h>

#include "graph/evaluate.h"

void carry_free(carry *c) {
    for (size_t i = 0; i < COUNT_OF(c->rooms); i++) {
        buffer_free(&c->rooms[i].memory);
        arena_free(&c->rooms[i].heap);
    }
}

void carry_clear(carry *c) {
    c->value.type = c->marked.type = SPRAT_NONE;
}

static bool extends_in_place(const carry *c, const view *next) {
    const buffer *home = &c->rooms[c->value_room].memory;
    size_t used = (size_t)((char *)c->value.data - (char *)home->data);
    /* Strings are copied each time, so that the text of dropped frames is freed with their buffer.
     */
    return c->kind != CARRY_REPLACED && !dtype_is_indirect(next->type) &&
           view_has_order(next, c->order) && view_has_order(&c->value, c->order) &&
           view_bytes(next) <= home->capacity - used;
}

status carry_stage(carry *c, view *next, bool extends) {
    c->staged_room = c->value_room;
    if (extends && extends_in_place(c, next)) {
        next->data = c->value.data;
        c->staged = *next;
        return SPRAT_OK;
    }
    c->staged_room = 0;
    while (c->staged_room == c->value_room ||
           (c->marked.type != SPRAT_NONE && c->staged_room == c->marked_room)) {
        c->staged_room++;
    }
    /* The slack makes a move rare enough to cost a few frames for each one that was added. */
    size_t bytes = view_bytes(next);
    carry_room *room = &c->rooms[c->staged_room];
    bool needs_slack = c->kind != CARRY_REPLACED && bytes > room->memory.capacity;
    TRY(buffer_reserve(&room->memory, needs_slack ? bytes + bytes / 2 : bytes, 0));
    next->data = room->memory.data;
    c->staged = *next;
    return SPRAT_OK;
}

status carry_seal(carry *c) {
    if (!dtype_is_indirect(c->staged.type)) {
        return SPRAT_OK;
    }
    arena *heap = &c->rooms[c->staged_room].heap;
    arena_reset(heap);
    return elements_rehome(c->staged.type, c->staged.data, view_count(&c->staged), heap);
}

status carry_stage_copy(carry *c, const view *v) {
    view copy = *v;
    copy.constant = NULL;
    view_set_order(&copy, c->kind == CARRY_REPLACED ? NULL : c->order);
    TRY(carry_stage(c, &copy, false));
    if (v->data) {
        view_copy(&copy, v, NULL);
        copy_bools(copy.data, copy.data, copy.type == SPRAT_BOOL ? view_count(&copy) : 0);
    } else {
        memset(copy.data, 0, view_bytes(&copy));
    }
    return carry_seal(c);
}

void carry_commit(carry *c, int64_t frames) {
    ASSERT(c->staged.type != SPRAT_NONE && (frames < 0 || frames <= c->staged.shape[c->axis]));
    c->value_room = c->staged_room;
    c->value = c->staged;
    if (frames >= 0) {
        view_narrow(&c->value, c->axis, c->staged.shape[c->axis] - frames, frames);
    }
}

void carry_mark(carry *c) {
    c->marked = c->value;
    c->marked_room = c->value_room;
}

void carry_restore(carry *c) {
    c->value = c->marked;
    c->value_room = c->marked_room;
    carry_release_mark(c);
}

void carry_release_mark(carry *c) {
    c->marked.type = SPRAT_NONE;
}

status carry_reserve(carry *c) {
    size_t largest = 0;
    for (size_t i = 0; i < COUNT_OF(c->rooms); i++) {
        largest = c->rooms[i].memory.capacity > largest ? c->rooms[i].memory.capacity : largest;
    }
    carry_clear(c);
    for (size_t i = 0; i < COUNT_OF(c->rooms); i++) {
        if (c->rooms[i].memory.capacity < largest) {
            buffer_free(&c->rooms[i].memory);
            TRY(buffer_reserve(&c->rooms[i].memory, largest, 0));
        }
    }
    return SPRAT_OK;
}
