/* The files of a model: a folder, or an archive that is read in memory. */
#pragma once

#include "base/map.h"
#include "base/os/replace.h"
#include "formats/allowance.h"
#include "formats/nnef/nnef.h"

typedef struct member {
    const uint8_t *data; /* NULL while it has not been read */
    size_t size;
    tensor *storage;        /* owns the data if it was read or unpacked */
    const input_file *file; /* from which it can be read, at `offset` */
    size_t offset;
    input_file own_file; /* in a folder; closed once it has been read */
    bool is_link;        /* in an archive: a symbolic one, or a hard one to nothing */

    /* What has been made of it, so that this happens once. */
    tensor *elements;
    uint64_t digest;  /* of all that the elements were made from */
    tensor *scales;   /* of elements that are quantised in blocks */
    bool holds_codes; /* that only graph.quant can explain */
    struct package *nested;
} member;

typedef struct package {
    arena arena;
    allowance *allowance;
    const input_file *anchor; /* in a folder: the graph's file */
    map members;              /* by name; in a folder, by identity */
    LIST(member *) all;
    const char *root; /* the folder in it that holds the graph: "", or a name and a slash */
    member *graph;
} package;

/* The source must outlive the package. */
status package_open(const nnef_source *source, allowance *limit, package **result);
void package_close(package *p);

/* Gives NULL if there is no such file. A name never leads outside the package. */
status package_find(package *p, const char *folder, const char *name, const char *suffix,
                    member **result);

/* The same, but the file may be left unread. Close it once it is no longer needed. */
status package_find_unread(package *p, const char *folder, const char *name, const char *suffix,
                           member **result);

/* The name without the slashes and "./" that it starts with. */
const char *without_dots(const char *name);

member member_of_source(const nnef_source *source);

/* Copies a range, which must lie in the member. */
status member_read(const member *m, size_t offset, size_t size, void *to);

/* The same, and continues a fast digest over the bytes. */
status member_read_digesting(const member *m, size_t offset, size_t size, void *to,
                             uint64_t *digest);

/* Sets `data`. */
status member_load(member *m);
void member_close(member *m);

typedef LIST(member *) member_list;

/* The files in a folder of the package whose names end in `suffix`, maybe unread. */
status package_list(package *p, const char *folder, const char *suffix, member_list *result);

/* A new, empty member that the package owns. NULL if memory runs out. */
member *package_add(package *p);

/* ---- tar.c ---- */

bool is_archive(const uint8_t *bytes, size_t size);
status tar_read(package *p, const nnef_source *source);

/* The path without a leading slash, doubled slashes or "./". NULL if memory runs out. */
const char *tar_name(package *p, const char *path);

/* Fails if the member, which may be NULL, is there but has no content. */
status tar_check_member(const member *m, const char *name);

/* ---- Writing ---- */

status package_write(const char *path, const file_content *files, size_t count);

/* Appends the name of each file in a folder, and a zero. Fails unless each is a file of the model
 * whose graph lies there. */
status list_replaceable(const char *path, text *names);

status tar_write(int descriptor, bool gzip, const file_content *files, size_t count);

#define NEEDS_LIBARCHIVE                                                                  \
    "this build of sprat has no tar archives: use a folder, or build it with libarchive " \
    "(on Debian, libarchive-dev)"
