/* Frozen states: named tensors as versioned, checksummed bytes. docs/streaming.md has the format.
 */
#pragma once

#include "base/memory.h"
#include "tensor/view.h"

typedef struct frozen_entry {
    const char *name;
    view value; /* of type SPRAT_NONE if there is none yet */
} frozen_entry;

typedef struct frozen {
    uint64_t fingerprint; /* of the graph */
    bool is_sampled;      /* it was read from version 1, whose fingerprint is the sampled one */
    LIST(frozen_entry) entries;
    size_t first_untaken;
    arena memory; /* of what was read */
} frozen;

void frozen_free(frozen *f);

/* Appends the bytes to `out`. */
status frozen_write(const frozen *f, text *out);

/* `f` starts as {0}, and is to be freed whatever happens. */
status frozen_read(const void *bytes, size_t size, frozen *f);

/* Takes the first entry of a name that has not been taken yet. */
status frozen_take(frozen *f, const char *name, const view **result);
status frozen_check_all_taken(const frozen *f);
