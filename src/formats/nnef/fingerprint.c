/* What frozen states know an NNEF model by: its own files, or the model that it was saved from.
 * None of these digests may ever change.
 *
 * The digest of the files is a sum with one term for each, so the order of reading does not count.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "formats/content_digest.h"
#include "formats/nnef/reader.h"
#include "formats/nnef/writer.h"

static uint64_t file_term(uint64_t module_digest, const char *name, uint64_t content) {
    return content_digest_number(content_digest(module_digest, name, strlen(name)), content);
}

static status add_file(reader *r, const module *m, const char *name, uint64_t content) {
    file_digests *d = &r->digests;
    uint64_t term = file_term(m->name_digest, name, content);
    if (map_get(&d->terms, &term, sizeof term)) {
        return SPRAT_OK;
    }
    d->own.whole += term;
    void *kept = arena_copy(&r->arena, &term, sizeof term);
    return kept ? map_put(&d->terms, kept, sizeof term, kept) : fail_memory();
}

status digest_text_file(reader *r, const module *m, const char *name, const member *file) {
    r->digests.own.sampled = digest_bytes(r->digests.own.sampled, file->data, file->size);
    return add_file(r, m, name, content_digest(0, file->data, file->size));
}

status digest_variable(reader *r, const char *variable_label, const member *file) {
    enum { SAMPLE = 64, SAMPLE_EVERY = 1 << 20 };
    const tensor *t = file->elements;
    size_t size = dtype_is_indirect(t->type) ? 0 : tensor_bytes(t);
    uint64_t *sampled = &r->digests.own.sampled;
    for (size_t offset = 0; offset < size; offset += SAMPLE_EVERY) {
        *sampled = digest_bytes(*sampled, (const char *)t->data + offset,
                                (size_t)min_i64(SAMPLE, (int64_t)(size - offset)));
    }
    const char *name = arena_format(&r->arena, "%s.dat", variable_label);
    return name ? add_file(r, r->module, name, file->digest) : fail_memory();
}

void read_saved_digest(file_digests *d, const char *key, const char *digits) {
    uint64_t *entry = strcmp(key, "fingerprint") == 0     ? &d->saved.sampled
                      : strcmp(key, "fingerprint_2") == 0 ? &d->saved.whole
                      : strcmp(key, "files_digest") == 0  ? &d->saved_files
                                                          : NULL;
    if (entry) {
        *entry = strtoull(digits, NULL, 16);
    }
}

fingerprint choose_fingerprint(const file_digests *d) {
    if (d->saved_files) {
        return d->saved_files == d->own.whole ? d->saved : d->own;
    }
    /* sprat 0.1.0 saved only the sampled one, and no way to tell whether the files have changed. */
    return (fingerprint){.whole = d->own.whole,
                         .sampled = d->saved.sampled ? d->saved.sampled : d->own.sampled};
}

void print_saved_digests(const writer *w, fingerprint of_model, text *out) {
    uint64_t files = 0;
    for (const file_content *f = w->files.items; f < w->files.items + w->files.count; f++) {
        uint64_t content = content_digest(0, f->head.data, f->head.size);
        content = content_digest(content, f->rest.data, f->rest.size);
        files += strcmp(f->name, NNEF_NAMES_FILE) == 0 ? 0 : file_term(0, f->name, content);
    }
    text_format(out,
                "fingerprint = \"%016" PRIx64 "\";\nfingerprint_2 = \"%016" PRIx64
                "\";\nfiles_digest = \"%016" PRIx64 "\";\n",
                of_model.sampled, of_model.whole, files);
}
