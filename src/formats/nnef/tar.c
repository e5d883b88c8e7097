/* Reading the members of a tar, or of a gzipped one, into a package. */
#include <errno.h>
#include <string.h>

#include "base/os/locale.h"
#include "formats/nnef/gzip.h"
#include "formats/nnef/package.h"

enum { TAR_BLOCK = 512 };

bool is_archive(const uint8_t *bytes, size_t size) {
    enum { TAR_MAGIC = 257 };
    return is_gzip(bytes, size) ||
           (size >= TAR_BLOCK && (memcmp(bytes + TAR_MAGIC, "ustar", 6) == 0 ||
                                  memcmp(bytes + TAR_MAGIC, "ustar  ", 8) == 0));
}

const char *tar_name(package *p, const char *path) {
    char *name = arena_string(&p->arena, path);
    char *to = name;
    for (const char *from = path; name && *from; from++) {
        bool starts_part = to == name || to[-1] == '/';
        if (!starts_part || (from[0] != '/' && (from[0] != '.' || from[1] != '/'))) {
            *to++ = *from;
        }
    }
    if (name) {
        *to = '\0';
    }
    return name;
}

status tar_check_member(const member *m, const char *name) {
    return m && m->is_link ? fail(SPRAT_ERROR_MODEL,
                                  "the archive holds a link in place of '%.200s': pack the files "
                                  "themselves, as tar -h does",
                                  name)
                           : SPRAT_OK;
}

#ifdef SPRAT_HAVE_ARCHIVE

#include <archive.h>
#include <archive_entry.h>

typedef struct tar {
    package *package;
    member file;
    struct archive *archive;
    status feeding;    /* how reading or unpacking the file for libarchive has gone */
    gzip_reader *gzip; /* or NULL */
    bool prepaid;      /* what is being unpacked has been taken from the allowance */
    size_t position;   /* in a plain tar that is not in memory, whose data is passed over */
    uint8_t block[8 * TAR_BLOCK];
    const char *rival; /* the folder of another graph, as deep as the package's */
} tar;

static status fail_archive(const tar *t) {
    const char *cause = archive_error_string(t->archive);
    if (t->feeding != SPRAT_OK) {
        return fail_within(t->feeding, "cannot read the tar archive");
    }
    return fail(archive_errno(t->archive) == ENOMEM ? SPRAT_ERROR_MEMORY : SPRAT_ERROR_MODEL,
                "cannot read the tar archive: %s", cause ? cause : "it is cut short");
}

static la_ssize_t unpack_block(struct archive *a, void *context, const void **block) {
    (void)a;
    tar *t = context;
    size_t size = 0;
    t->feeding = t->feeding == SPRAT_OK ? gzip_read(t->gzip, block, &size) : t->feeding;
    if (t->feeding == SPRAT_OK && !t->prepaid) {
        t->feeding = allowance_spend(t->package->allowance, size);
    }
    return t->feeding == SPRAT_OK ? (la_ssize_t)size : ARCHIVE_FATAL;
}

static la_ssize_t read_block(struct archive *a, void *context, const void **block) {
    (void)a;
    tar *t = context;
    size_t size = (size_t)min_i64((int64_t)(t->file.size - t->position), sizeof t->block);
    t->feeding =
        t->feeding == SPRAT_OK ? member_read(&t->file, t->position, size, t->block) : t->feeding;
    t->position += size;
    *block = t->block;
    return t->feeding == SPRAT_OK ? (la_ssize_t)size : ARCHIVE_FATAL;
}

static la_int64_t skip_bytes(struct archive *a, void *context, la_int64_t wanted) {
    (void)a;
    tar *t = context;
    int64_t skipped = min_i64(wanted, (int64_t)(t->file.size - t->position));
    t->position += (size_t)skipped;
    return skipped;
}

/* A member of a plain tar stays where it is. Passing over it checks that it is whole. */
static status place_member(tar *t, member *m) {
    size_t start = (size_t)archive_filter_bytes(t->archive, 0);
    if (archive_read_data_skip(t->archive) != ARCHIVE_OK ||
        m->size > (size_t)archive_filter_bytes(t->archive, 0) - start) {
        return fail_archive(t);
    }
    *m = t->file.data
             ? (member){.data = t->file.data + start, .size = m->size}
             : (member){.data = NULL, .size = m->size, .file = t->file.file, .offset = start};
    return SPRAT_OK;
}

/* The blocks of a sparse member leave out its zeros. */
static status unpack_member(tar *t, bool sparse, member *m) {
    TRY(allowance_spend(t->package->allowance, m->size));
    TRY(tensor_create(SPRAT_U8, 1, (int64_t[]){(int64_t)m->size}, &m->storage));
    m->data = m->storage->data;
    for (size_t filled = 0; filled < m->size;) {
        const void *block = NULL;
        size_t size = 0;
        la_int64_t offset = 0;
        int outcome = archive_read_data_block(t->archive, &block, &size, &offset);
        bool rest_is_zeros = sparse && outcome == ARCHIVE_EOF;
        size_t start = rest_is_zeros ? m->size : (size_t)offset;
        if ((outcome != ARCHIVE_OK && !rest_is_zeros) || start < filled ||
            start > (sparse ? m->size : filled) || size > m->size - start) {
            return fail_archive(t);
        }
        memset((uint8_t *)m->storage->data + filled, 0, start - filled);
        memcpy((uint8_t *)m->storage->data + start, size ? block : "", size);
        filled = start + size;
    }
    return SPRAT_OK;
}

static size_t depth_of(const char *name) {
    size_t depth = 0;
    for (; *name; name++) {
        depth += *name == '/';
    }
    return depth;
}

/* The graph that lies least deep is the model's: people pack a folder as often as its contents. */
static status note_graph(tar *t, const char *name, member *m) {
    package *p = t->package;
    const char *slash = strrchr(name, '/');
    const char *file = slash ? slash + 1 : name;
    if (strcmp(file, NNEF_GRAPH_FILE) != 0) {
        return SPRAT_OK;
    }
    const char *folder = arena_text(&p->arena, name, (size_t)(file - name));
    if (!folder) {
        return fail_memory();
    }
    if (!p->graph || depth_of(folder) < depth_of(p->root)) {
        p->root = folder;
        t->rival = NULL;
    }
    if (strcmp(folder, p->root) == 0) {
        p->graph = m;
    } else if (depth_of(folder) == depth_of(p->root)) {
        t->rival = folder;
    }
    return SPRAT_OK;
}

/* As when it is unpacked, the last member of a name takes the place of those before it. */
static status read_entry(tar *t, struct archive_entry *entry) {
    package *p = t->package;
    const char *path = archive_entry_pathname(entry);
    const char *link = archive_entry_hardlink(entry);
    if (!path) {
        return fail(SPRAT_ERROR_MODEL, "cannot read the tar archive: a member has no name");
    }
    TRY(allowance_spend(p->allowance, TAR_BLOCK + strlen(path)));
    const char *name = tar_name(p, path);
    const char *target = link ? tar_name(p, link) : "";
    member *m = package_add(p);
    if (!name || !target || !m) {
        return fail_memory();
    }
    m->size = (size_t)archive_entry_size(entry);
    bool sparse = archive_entry_sparse_count(entry) > 0;
    t->prepaid = true;
    status read = t->gzip || sparse ? unpack_member(t, sparse, m) : place_member(t, m);
    t->prepaid = false;
    if (read != SPRAT_OK) {
        return fail_within(read, "'%s'", name);
    }
    m->is_link = link || archive_entry_filetype(entry) == AE_IFLNK;
    if (!m->is_link && archive_entry_filetype(entry) != AE_IFREG) {
        return SPRAT_OK;
    }
    member *original = link ? map_get(&p->members, target, strlen(target)) : NULL;
    m = original ? original : m;
    TRY(map_put(&p->members, name, strlen(name), m));
    return note_graph(t, name, m);
}

/* Without these checks, a member that is lost or garbled could go unnoticed. */
static status check_end(tar *t) {
    package *p = t->package;
    for (const void *block = NULL; t->gzip && unpack_block(t->archive, t, &block) > 0;) {
    }
    if (t->feeding != SPRAT_OK ||
        archive_filter_bytes(t->archive, 0) == archive_read_header_position(t->archive)) {
        archive_clear_error(t->archive);
        return fail_archive(t);
    }
    if (t->rival) {
        return fail(SPRAT_ERROR_MODEL, "the archive holds two models, in '%.200s' and '%.200s'",
                    p->root, t->rival);
    }
    return p->graph ? tar_check_member(p->graph, NNEF_GRAPH_FILE)
                    : fail(SPRAT_ERROR_MODEL, "the archive holds no " NNEF_GRAPH_FILE);
}

static int open_archive(tar *t) {
    if (t->gzip) {
        return archive_read_open(t->archive, t, NULL, unpack_block, NULL);
    }
    return t->file.data ? archive_read_open_memory(t->archive, t->file.data, t->file.size)
                        : archive_read_open2(t->archive, t, NULL, read_block, skip_bytes, NULL);
}

static status read_entries(tar *t, bool gzipped) {
    struct archive *a = t->archive;
    TRY(gzipped ? gzip_open(&t->file, &t->gzip) : SPRAT_OK);
    if (archive_read_support_format_tar(a) != ARCHIVE_OK || open_archive(t) != ARCHIVE_OK) {
        return fail_archive(t);
    }
    for (;;) {
        struct archive_entry *entry = NULL;
        int outcome = archive_read_next_header(a, &entry);
        if (outcome == ARCHIVE_EOF) {
            return check_end(t);
        }
        bool unconverted = outcome == ARCHIVE_WARN && archive_errno(a) == EILSEQ;
        TRY(outcome == ARCHIVE_OK || unconverted ? read_entry(t, entry) : fail_archive(t));
    }
}

/* libarchive converts names to the locale's encoding, and normalises them. Labels are bytes, and in
 * the C locale a name keeps its own. */
status tar_read(package *p, const nnef_source *source) {
    void *previous = locale_enter_plain();
    if (!previous) {
        return fail_memory();
    }
    tar t = {.package = p, .file = member_of_source(source), .archive = archive_read_new()};
    status read =
        t.archive ? read_entries(&t, is_gzip(source->bytes, source->size)) : fail_memory();
    archive_read_free(t.archive);
    gzip_close(t.gzip);
    locale_leave(previous);
    return read;
}

#else

status tar_read(package *p, const nnef_source *source) {
    (void)p;
    (void)source;
    return fail(SPRAT_ERROR_UNSUPPORTED, NEEDS_LIBARCHIVE);
}

#endif
