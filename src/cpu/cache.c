/* An entry is a file whose name is a digest of its weights, their packing, the library's source and
 * the CPU. It is written beside its place and renamed, so processes may fill a folder together. Its
 * checksum is verified whenever it is mapped, so a file that a crash left incomplete is only a
 * miss.
 */
#include "cpu/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "base/os/pages.h"
#include "base/os/replace.h"
#include "base/slab.h"
#include "base/source_digest.h"
#include "base/watch.h"
#include "kernels/content_digest.h"

enum { LEAST_CACHED_BYTES = 64 << 10 }; /* a smaller form is quicker to pack than to open */

typedef struct entry_header {
    _Alignas(SLAB_PREFIX_BYTES) uint64_t checksum;
    uint8_t unused[SLAB_PREFIX_BYTES - sizeof(uint64_t)];
} entry_header;

typedef struct cache_entry {
    uint64_t key;
    char name[32], path[PATH_BYTES + 32];
} cache_entry;

void relink_pointer(relinking r, void *pointer) {
    uintptr_t address;
    memcpy(&address, pointer, sizeof address);
    address = r.restores ? address + (uintptr_t)r.form : address - (uintptr_t)r.form;
    memcpy(pointer, &address, sizeof address);
}

void relink_matrix(relinking r, gemm_b *b) {
    relink_pointer(r, (void *)&b->data);
    gemm_b_relink_format(b, r.restores);
}

static void name_entry(const form_recipe *r, cache_entry *e) {
    static const char build[] = SPRAT_VERSION " " SPRAT_SOURCE_DIGEST;
    e->key = content_digest(cpu_digest(), build, sizeof build);
    e->key = content_digest(content_digest_number(e->key, r->most_bytes), r->key, r->key_size);
    for (size_t i = 0; i < COUNT_OF(r->sources); i++) {
        const tensor *t = r->sources[i];
        e->key = content_digest_number(e->key, t ? t->type : SPRAT_NONE);
        e->key = t ? content_digest(e->key, t->data, tensor_bytes(t)) : e->key;
    }
    (void)snprintf(e->name, sizeof e->name, "%016" PRIx64 ".packed", e->key);
    (void)snprintf(e->path, sizeof e->path, "%s/%s", r->cache, e->name);
}

/* NULL unless the entry is there, whole, and the one that its name says. */
static void *map_entry(const form_recipe *r, const cache_entry *e) {
    input_file file;
    if (file_open(e->path, &file) != SPRAT_OK) {
        return NULL;
    }
    size_t size = file.size;
    bool fits = size > sizeof(entry_header) && size - sizeof(entry_header) <= r->most_bytes;
    entry_header *header = fits ? pages_map(file.descriptor, size) : NULL;
    file_close(&file);
    if (!header) {
        return NULL;
    }
    if (header->checksum != content_digest(e->key, header + 1, size - sizeof *header)) {
        pages_unmap(header, size);
        return NULL;
    }
    void *form = slab_adopt(header, size);
    r->relink(r->context, (relinking){.form = form, .restores = true});
    return form;
}

static status store_entry(const form_recipe *r, const cache_entry *e, void *form, size_t size) {
    r->relink(r->context, (relinking){.form = form, .restores = false});
    entry_header header = {.checksum = content_digest(e->key, form, size)};
    status stored =
        put_cached_file(r->cache, &(file_content){.name = e->name,
                                                  .head = {(const char *)&header, sizeof header},
                                                  .rest = {form, size}});
    r->relink(r->context, (relinking){.form = form, .restores = true});
    return stored == SPRAT_OK ? stored
                              : fail_within(stored, "cannot write to the cache '%s'", r->cache);
}

status form_create(const form_recipe *r, void **form) {
    bool cached = r->cache && r->most_bytes >= LEAST_CACHED_BYTES;
    cache_entry entry;
    if (cached) {
        name_entry(r, &entry);
        *form = map_entry(r, &entry);
        if (*form) {
            return SPRAT_OK;
        }
    }
    void *own = slab_alloc(r->most_bytes);
    if (!own) {
        return fail_memory();
    }
    /* What packing leaves unwritten must not carry other memory into a file. */
    size_t size = r->pack(r->context, cached ? memset(own, 0, r->most_bytes) : own);
    status made = watch_status();
    made = cached && made == SPRAT_OK ? store_entry(r, &entry, own, size) : made;
    /* The process that filled the entry shares it too, unless it has gone again. */
    *form = cached && made == SPRAT_OK ? map_entry(r, &entry) : NULL;
    if (made != SPRAT_OK || *form) {
        slab_free(own);
        return made;
    }
    slab_shrink(own, size);
    *form = own;
    return SPRAT_OK;
}
