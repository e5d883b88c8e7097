/* Writing a ustar archive, maybe gzipped. Not with libarchive, which ends the process when it runs
 * out of memory. With no time or owner in it, the same model gives the same bytes. */
#include "formats/nnef/gzip.h"

#ifdef SPRAT_HAVE_ARCHIVE

#include <stdio.h>
#include <string.h>
#include <zlib.h>

typedef struct tar_header {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8];
    char kind, link[100], magic[6], version[2], rest[247];
} tar_header;
_Static_assert(sizeof(tar_header) == 512, "a header is one block");

typedef struct outlet {
    int descriptor;
    bool gzip;
    z_stream stream;
    uint8_t block[1 << 16];
} outlet;

static status compress_input(outlet *o, int flush) {
    do {
        o->stream.next_out = o->block;
        o->stream.avail_out = sizeof o->block;
        deflate(&o->stream, flush);
        sprat_string packed = {(const char *)o->block, sizeof o->block - o->stream.avail_out};
        TRY(write_bytes(o->descriptor, packed));
    } while (o->stream.avail_out == 0);
    return SPRAT_OK;
}

static status put(outlet *o, sprat_string bytes) {
    enum { MOST_AT_ONCE = 1 << 30 };
    if (!o->gzip) {
        return write_bytes(o->descriptor, bytes);
    }
    for (size_t done = 0; done < bytes.size; done += MOST_AT_ONCE) {
        o->stream.next_in = (Bytef *)bytes.data + done;
        o->stream.avail_in = (uInt)min_i64((int64_t)(bytes.size - done), MOST_AT_ONCE);
        TRY(compress_input(o, Z_NO_FLUSH));
    }
    return SPRAT_OK;
}

static status put_zeros(outlet *o, size_t size) {
    static const char zeros[2 * sizeof(tar_header)];
    return put(o, (sprat_string){zeros, size});
}

static status put_file(outlet *o, const file_content *file) {
    tar_header h = {.name = "",
                    .mode = "0000644",
                    .owner = "0000000",
                    .group = "0000000",
                    .size = "",
                    .time = "00000000000",
                    .kind = '0',
                    .magic = "ustar",
                    .version = {'0', '0'}};
    size_t size = file->head.size + file->rest.size;
    if (snprintf(h.name, sizeof h.name, "%s", file->name) >= (int)sizeof h.name ||
        snprintf(h.size, sizeof h.size, "%011zo", size) >= (int)sizeof h.size) {
        return fail(SPRAT_ERROR_LIMIT, "'%s' does not fit in a tar: save a folder", file->name);
    }
    memset(h.checksum, ' ', sizeof h.checksum);
    uint16_t sum = 0; /* the name is ASCII, and most of the rest zeros */
    for (size_t i = 0; i < sizeof h; i++) {
        sum += ((const uint8_t *)&h)[i];
    }
    (void)snprintf(h.checksum, sizeof h.checksum, "%06o", sum);
    TRY(put(o, (sprat_string){(const char *)&h, sizeof h}));
    TRY(put(o, file->head));
    TRY(put(o, file->rest));
    return put_zeros(o, -size % sizeof h);
}

static status put_files(outlet *o, const file_content *files, size_t count) {
    for (size_t i = 0; i < count; i++) {
        TRY(put_file(o, &files[i]));
    }
    TRY(put_zeros(o, 2 * sizeof(tar_header)));
    return o->gzip ? compress_input(o, Z_FINISH) : SPRAT_OK;
}

/* Weights hardly shrink at any level, so it takes the fastest. */
status tar_write(int descriptor, bool gzip, const file_content *files, size_t count) {
    enum { GZIP_ONLY = 16, USUAL_MEMORY_LEVEL = 8 };
    outlet *o = mem_alloc(sizeof *o);
    if (!o) {
        return fail_memory();
    }
    *o = (outlet){.descriptor = descriptor,
                  .gzip = gzip,
                  .stream = {.zalloc = zlib_allocate, .zfree = zlib_release}};
    bool ready = !gzip || deflateInit2(&o->stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + GZIP_ONLY,
                                       USUAL_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
    status written = ready ? put_files(o, files, count) : fail_memory();
    deflateEnd(&o->stream);
    mem_free(o);
    return written;
}

#else

status tar_write(int descriptor, bool gzip, const file_content *files, size_t count) {
    (void)descriptor;
    (void)gzip;
    (void)files;
    (void)count;
    return fail(SPRAT_ERROR_UNSUPPORTED, NEEDS_LIBARCHIVE);
}

#endif
