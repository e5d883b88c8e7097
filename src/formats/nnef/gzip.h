/* Unpacking gzip, a block at a time. libarchive's own filter checks no checksum, unpacks gzip
 * within gzip to any size, and may hand the job to another program. */
#pragma once

#include "formats/nnef/package.h"

typedef struct gzip_reader gzip_reader;

bool is_gzip(const uint8_t *bytes, size_t size);

/* So that zlib's memory counts as sprat's. */
void *zlib_allocate(void *context, unsigned count, unsigned size);
void zlib_release(void *context, void *block);

/* The file must outlive the reader. */
status gzip_open(const member *packed, gzip_reader **result);
void gzip_close(gzip_reader *g);

/* The block lasts until the next call. The checksum has been verified only once a size of 0 marks
 * the end. */
status gzip_read(gzip_reader *g, const void **block, size_t *size);
