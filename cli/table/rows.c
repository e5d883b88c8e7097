#include "table/rows.h"

#include <csv.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { BLOCK_BYTES = 1 << 20, MOST_ROW_BYTES = 16 << 20, BAR_WIDTH = 30 };

typedef struct row_reader {
    const char *path;
    row_handler *handle;
    void *context;
    bool stopped;
    size_t line, lines_inside;
    int last_ending;

    /* The cells of the row so far. The text is reserved once, and only what is used is resident. */
    sprat_string *cells;
    size_t count, most_cells;
    char *text;
    size_t used;
} row_reader;

static size_t read_block(csv_file *file) {
    file->size = fread(file->block, 1, BLOCK_BYTES, file->stream);
    if (ferror(file->stream)) {
        die("cannot read %s: %s", file->path, strerror(errno));
    }
    return file->size;
}

csv_file open_csv(const char *path) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    bool standard = strcmp(path, "-") == 0;
    csv_file file = {.path = standard ? "the input" : path,
                     .stream = standard ? stdin : fopen(path, "rb")};
    if (!file.stream) {
        die("cannot open %s: %s", path, strerror(errno));
    }
    struct stat about;
    if (fstat(fileno(file.stream), &about) == 0 && S_ISREG(about.st_mode)) {
        file.total = (size_t)about.st_size;
    }
    file.block = allocate(BLOCK_BYTES, 1);
    if (memchr(file.block, 0, (size_t)read_block(&file))) {
        die("%s is not UTF-8 text; save it as \"CSV UTF-8\"", file.path);
    }
    size_t mark = strlen(byte_order_mark);
    if (file.size >= mark && memcmp(file.block, byte_order_mark, mark) == 0) {
        file.size -= mark;
        memmove(file.block, file.block + mark, file.size);
    }
    return file;
}

static _Noreturn void refuse_long_row(const row_reader *r) {
    die("%s, line %zu: the row is longer than %d MB; is a quote left open?", r->path, r->line,
        MOST_ROW_BYTES >> 20);
}

static void end_cell(void *bytes, size_t size, void *context) {
    row_reader *r = context;
    if (size >= MOST_ROW_BYTES - r->used) {
        refuse_long_row(r);
    }
    if (r->count == r->most_cells) {
        r->cells = grow(r->cells, r->most_cells++, sizeof *r->cells);
    }
    char *cell = r->text + r->used;
    for (size_t i = 0; i < size; i++) {
        cell[i] = ((const char *)bytes)[i];
        r->lines_inside += cell[i] == '\n';
    }
    cell[size] = '\0';
    r->cells[r->count++] = (sprat_string){cell, size};
    r->used += size + 1;
}

static void end_row(int ending, void *context) {
    row_reader *r = context;
    bool second_half = ending == '\n' && r->last_ending == '\r' && r->count == 0;
    if (!second_half && !r->stopped) {
        r->stopped = !r->handle(r->context,
                                &(csv_row){.cells = r->cells, .count = r->count, .line = r->line});
        r->line += 1 + r->lines_inside;
    }
    r->last_ending = ending;
    r->count = r->used = r->lines_inside = 0;
}

/* Blanks are part of a cell, as they were for the reader of the training data. */
static int is_never_trimmed(unsigned char character) {
    (void)character;
    return 0;
}

static row_reader start_reading(const csv_file *file, struct csv_parser *parser, char separator,
                                unsigned char options) {
    csv_init(parser, options | CSV_REPALL_NL);
    csv_set_delim(parser, (unsigned char)separator);
    csv_set_space_func(parser, is_never_trimmed);
    csv_set_blk_size(parser, BLOCK_BYTES);
    return (row_reader){.path = file->path, .line = 1, .text = allocate(MOST_ROW_BYTES, 1)};
}

void preview_rows(const csv_file *file, char separator, row_handler *handle, void *context) {
    enum { PIECE = 4096 };
    struct csv_parser parser;
    row_reader r = start_reading(file, &parser, separator, 0);
    r.handle = handle;
    r.context = context;
    for (size_t at = 0; at < file->size && !r.stopped; at += PIECE) {
        size_t size = file->size - at < PIECE ? file->size - at : PIECE;
        csv_parse(&parser, file->block + at, size, end_cell, end_row, &r);
    }
    csv_fini(&parser, end_cell, end_row, &r);
    csv_free(&parser);
}

static void show_progress(const csv_file *file, size_t done, size_t line) {
    static const char full[] = "##############################";
    if (file->total < done) {
        progress("scoring line %zu", line);
        return;
    }
    int filled = (int)(BAR_WIDTH * done / file->total);
    progress("[%-*.*s] %3zu%%  line %zu", BAR_WIDTH, filled, full, 100 * done / file->total, line);
}

void read_rows(csv_file *file, char separator, row_handler *handle, void *context) {
    struct csv_parser parser;
    row_reader r = start_reading(file, &parser, separator, CSV_STRICT | CSV_STRICT_FINI);
    r.handle = handle;
    r.context = context;
    for (size_t done = 0; file->size > 0; read_block(file)) {
        if (csv_parse(&parser, file->block, file->size, end_cell, end_row, &r) != file->size) {
            die("%s, line %zu: %s", file->path, r.line,
                csv_error(&parser) == CSV_EPARSE
                    ? "a quote must enclose a whole cell, and be doubled inside one"
                    : csv_strerror(csv_error(&parser)));
        }
        if (csv_get_buffer_size(&parser) > MOST_ROW_BYTES) {
            refuse_long_row(&r);
        }
        done += file->size;
        show_progress(file, done, r.line);
    }
    if (csv_fini(&parser, end_cell, end_row, &r) != 0) {
        die("%s, line %zu: a quote is left open", file->path, r.line);
    }
    csv_free(&parser);
    if (file->stream != stdin) {
        fclose(file->stream);
    }
}
