#include "formats/nnef/package.h"

#include <string.h>

#include "base/os/folder.h"
#include "base/os/listing.h"
#include "formats/content_digest.h"

member *package_add(package *p) {
    member *m = arena_new(&p->arena, member, 1);
    return m && list_push(&p->all, m) == SPRAT_OK ? m : NULL;
}

status member_read(const member *m, size_t offset, size_t size, void *to) {
    if (!m->data) {
        return file_read(m->file, m->offset + offset, size, to);
    }
    memcpy(to, m->data + offset, size);
    return SPRAT_OK;
}

status member_read_digesting(const member *m, size_t offset, size_t size, void *to,
                             uint64_t *digest) {
    if (!m->data) {
        return content_digest_read(digest, m->file, m->offset + offset, size, to);
    }
    *digest = content_digest_copy(*digest, to, m->data + offset, size);
    return SPRAT_OK;
}

status member_load(member *m) {
    if (!m->data) {
        TRY(tensor_create(SPRAT_U8, 1, (int64_t[]){(int64_t)m->size}, &m->storage));
        TRY(member_read(m, 0, m->size, m->storage->data));
        m->data = m->storage->data;
    }
    return SPRAT_OK;
}

void member_close(member *m) {
    file_close(&m->own_file);
}

const char *without_dots(const char *name) {
    while (name[0] == '/' || (name[0] == '.' && name[1] == '/')) {
        name++;
    }
    return name;
}

/* macOS keeps a file's attributes in another, whose name starts with "._". */
static bool is_listed(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcmp(name + length - strlen(suffix), suffix) == 0 &&
           strncmp(name, "._", 2) != 0;
}

member member_of_source(const nnef_source *source) {
    bool partly_read = source->file && source->file->size > source->size;
    return partly_read ? (member){.data = NULL, .size = source->file->size, .file = source->file}
                       : (member){.data = source->bytes, .size = source->size};
}

/* ---- Folders ---- */

static status find_in_folder(package *p, const char *name, member **result) {
    member *m = package_add(p);
    TRY(m ? file_open_beside(p->anchor, name, true, &m->own_file) : fail_memory());
    if (!m->own_file.path) {
        return SPRAT_OK;
    }
    /* The key must last, and closing a file forgets it. */
    const void *identity = arena_copy(&p->arena, &m->own_file.identity, sizeof(file_identity));
    TRY(identity ? SPRAT_OK : fail_memory());
    member *known = map_get(&p->members, identity, sizeof(file_identity));
    if (known) {
        member_close(known);
        known->own_file = m->own_file;
        m->own_file = (input_file){0};
        *result = known;
        return SPRAT_OK;
    }
    m->size = m->own_file.size;
    m->file = &m->own_file;
    *result = m;
    allowance_add(p->allowance, m->size);
    return map_put(&p->members, identity, sizeof(file_identity), m);
}

typedef struct listing {
    package *package;
    const char *folder, *suffix;
    member_list *result;
} listing;

static status list_entry(void *context, const folder_entry *entry) {
    const listing *l = context;
    member *m = NULL;
    if (is_listed(entry->name, l->suffix)) {
        TRY(package_find_unread(l->package, l->folder, entry->name, "", &m));
    }
    return m ? list_push(l->result, m) : SPRAT_OK;
}

static status list_folder(package *p, const char *folder, const char *suffix, member_list *result) {
    char root[PATH_BYTES];
    path_folder(p->anchor->path, root);
    const char *path = arena_format(&p->arena, "%s%s", root, folder);
    listing l = {.package = p, .folder = folder, .suffix = suffix, .result = result};
    return path ? folder_list(path, list_entry, &l) : fail_memory();
}

/* ---- Either ---- */

status package_find_unread(package *p, const char *folder, const char *name, const char *suffix,
                           member **result) {
    *result = NULL;
    const char *whole = arena_format(&p->arena, "%s%s%s", folder, without_dots(name), suffix);
    TRY(whole ? allowance_spend(p->allowance, strlen(whole)) : fail_memory());
    if (p->anchor) {
        return find_in_folder(p, whole, result);
    }
    whole = tar_name(p, whole);
    *result = whole ? map_get(&p->members, whole, strlen(whole)) : NULL;
    return whole ? tar_check_member(*result, whole) : fail_memory();
}

status package_find(package *p, const char *folder, const char *name, const char *suffix,
                    member **result) {
    TRY(package_find_unread(p, folder, name, suffix, result));
    if (*result) {
        TRY(member_load(*result));
        member_close(*result);
    }
    return SPRAT_OK;
}

status package_list(package *p, const char *folder, const char *suffix, member_list *result) {
    if (p->anchor) {
        return list_folder(p, folder, suffix, result);
    }
    TRY(allowance_spend(p->allowance, p->members.capacity * sizeof(map_entry)));
    for (size_t i = 0; i < p->members.capacity; i++) {
        const char *name = p->members.entries[i].key;
        if (name && strncmp(name, folder, strlen(folder)) == 0 &&
            !strchr(name + strlen(folder), '/') && is_listed(name + strlen(folder), suffix)) {
            TRY(tar_check_member(p->members.entries[i].value, name));
            TRY(list_push(result, p->members.entries[i].value));
        }
    }
    return SPRAT_OK;
}

static status fill_package(package *p, const nnef_source *source) {
    if (is_archive(source->bytes, source->size)) {
        TRY(tar_read(p, source));
        return member_load(p->graph);
    }
    p->anchor = source->file;
    p->graph = package_add(p);
    if (!p->graph) {
        return fail_memory();
    }
    *p->graph = member_of_source(source);
    return member_load(p->graph);
}

status package_open(const nnef_source *source, allowance *limit, package **result) {
    *result = NULL;
    package *p = mem_calloc(1, sizeof *p);
    if (!p) {
        return fail_memory();
    }
    *p = (package){.allowance = limit, .root = ""};
    status filled = fill_package(p, source);
    if (filled == SPRAT_OK) {
        *result = p;
    } else {
        package_close(p);
    }
    return filled;
}

void package_close(package *p) {
    if (!p) {
        return;
    }
    for (size_t i = 0; i < p->all.count; i++) {
        member *m = p->all.items[i];
        package_close(m->nested);
        tensor_release(m->elements);
        tensor_release(m->scales);
        tensor_release(m->storage);
        member_close(m);
    }
    mem_free((void *)p->all.items);
    map_free(&p->members);
    arena_free(&p->arena);
    mem_free(p);
}
