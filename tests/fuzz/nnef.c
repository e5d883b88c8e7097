/* NNEF graphs with their files, and archives. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "targets.h"

enum { TAR_BLOCK = 512, TAR_SIZE = 124, TAR_CHECKSUM = 148, TAR_MAGIC = 257 };

static const char FILE_MARK[] = "\n--- ";

static void sign_header(char *header) {
    enum { CHECKSUM_SIZE = 8 };
    memset(header + TAR_CHECKSUM, ' ', CHECKSUM_SIZE);
    unsigned sum = 0;
    for (int i = 0; i < TAR_BLOCK; i++) {
        sum += (uint8_t)header[i];
    }
    sprintf(header + TAR_CHECKSUM, "%06o", sum);
}

static void add_member(text *tar, const char *name, int name_size, const char *bytes, size_t size) {
    char header[TAR_BLOCK] = {0};
    snprintf(header, 100, "%.*s", name_size, name);
    sprintf(header + TAR_SIZE, "%011zo", size);
    sprintf(header + TAR_CHECKSUM, "        0");
    sprintf(header + TAR_MAGIC, "ustar%c00", 0);
    sign_header(header);
    text_append(tar, header, TAR_BLOCK);
    text_append(tar, bytes, size);
    text_append(tar, (char[TAR_BLOCK]){0}, -size % TAR_BLOCK);
}

outcome fuzz_nnef(const uint8_t *data, size_t size) {
    const char *next = (const char *)data, *end = next + size, *name = "graph.nnef";
    int name_size = (int)strlen(name);
    text tar = {0};
    while (next) {
        const char *mark = memmem(next, (size_t)(end - next), FILE_MARK, strlen(FILE_MARK));
        add_member(&tar, name, name_size, next, (size_t)((mark ? mark : end) - next));
        name = mark ? mark + strlen(FILE_MARK) : end;
        next = memchr(name, '\n', (size_t)(end - name));
        name_size = next ? (int)(next++ - name) : 0;
    }
    text_append(&tar, (char[TAR_BLOCK]){0}, TAR_BLOCK); /* the end of the archive */
    outcome result = fuzz_model((const uint8_t *)tar.data, tar.size);
    text_free(&tar);
    return result;
}

/* The first mark at or after `start`, or else the end. */
static size_t next_mark(const mutation *m, size_t start) {
    const uint8_t *mark = memmem(m->data + start, m->size - start, FILE_MARK, strlen(FILE_MARK));
    return mark ? (size_t)(mark - m->data) : m->size;
}

static void change_range(mutation *m, size_t start, size_t end) {
    size_t after = m->size - end;
    uint8_t *parked = memmove(m->data + m->capacity - after, m->data + end, after);
    mutation range = {.data = m->data + start,
                      .size = end - start,
                      .capacity = m->capacity - after - start,
                      .seed = m->seed};
    if (range.capacity > 0) {
        m->change_bytes(&range);
    }
    memmove(range.data + range.size, parked, after);
    m->size = start + range.size + after;
    m->seed = range.seed;
}

void change_graph_text(mutation *m) {
    change_range(m, 0, next_mark(m, 0));
}

void change_files(mutation *m) {
    size_t chosen = m->size, count = 0;
    for (size_t mark = next_mark(m, 0); mark < m->size; mark = next_mark(m, mark + 1)) {
        chosen = draw(&m->seed, ++count) == 0 ? mark + 1 : chosen;
    }
    const uint8_t *name_end = memchr(m->data + chosen, '\n', m->size - chosen);
    size_t start = name_end ? (size_t)(name_end + 1 - m->data) : m->size;
    change_range(m, start, next_mark(m, start));
}

/* Most changed headers get a right checksum, within a gzip file's stored block too. */
void change_archive(mutation *m) {
    m->change_bytes(m);
    bool signs = draw(&m->seed, 8) != 0;
    for (size_t at = 0; signs && at + TAR_BLOCK <= m->size; at++) {
        if (m->data[at + TAR_MAGIC] == 'u' && memcmp(m->data + at + TAR_MAGIC, "ustar", 5) == 0) {
            sign_header((char *)m->data + at);
        }
    }
}
