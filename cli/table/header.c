#include "table/header.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TITLE_LINES = 50, SHOWN_COLUMNS = 30 };

sprat_string trimmed(sprat_string cell) {
    while (cell.size > 0 && isblank((unsigned char)cell.data[0])) {
        cell = (sprat_string){cell.data + 1, cell.size - 1};
    }
    while (cell.size > 0 && isblank((unsigned char)cell.data[cell.size - 1])) {
        cell.size--;
    }
    return cell;
}

/* ---- Names ---- */

static const char *list_columns(const table_layout *layout) {
    const char *list = "";
    for (size_t i = 0; i < layout->width && i < SHOWN_COLUMNS; i++) {
        list = format_text("%s%s'%.60s'", list, i ? ", " : "", layout->names[i]);
    }
    return format_text("%s%s", list, layout->width > SHOWN_COLUMNS ? ", ..." : "");
}

size_t column_named(const table_layout *layout, const char *name) {
    size_t places[2], found = sprat_match_column(name, layout->names, layout->width, places);
    if (found == 0) {
        die("there is no column '%s'%s\nline %zu has %s\n--columns names the ones to use", name,
            suggest(name, layout->names, layout->width), layout->line, list_columns(layout));
    }
    if (found > 1) {
        die("line %zu: columns %zu and %zu, '%s' and '%s', both fit '%s'", layout->line,
            places[0] + 1, places[1] + 1, layout->names[places[0]], layout->names[places[1]], name);
    }
    return places[0];
}

/* ---- The header ---- */

/* Each row near the top is tried as the header, with each separator. */
typedef struct header_search {
    text_list wanted; /* without items, only their count is known */
    char separator;
    table_layout best;
    size_t best_score;
    bool any_row;
} header_search;

static size_t filled_cells(const csv_row *row) {
    size_t filled = 0;
    for (size_t i = 0; i < row->count; i++) {
        filled += trimmed(row->cells[i]).size > 0;
    }
    return filled;
}

static table_layout layout_of(const csv_row *row, char separator) {
    table_layout layout = {.separator = separator, .line = row->line, .width = row->count};
    layout.names = (const char **)allocate(row->count, sizeof *layout.names);
    for (size_t i = 0; i < row->count; i++) {
        layout.names[i] = format_text("%s", row->cells[i].data);
    }
    return layout;
}

static void consider(header_search *c, const table_layout *layout, size_t score) {
    if (!c->any_row || score > c->best_score) {
        c->best = *layout;
        c->best_score = score;
        c->any_row = true;
    }
}

static bool try_named(void *context, const csv_row *row) {
    header_search *c = context;
    table_layout layout = layout_of(row, c->separator);
    size_t found = 0;
    /* Past a few, more names would cost time and hardly change the winner. */
    size_t tried = c->wanted.count < SHOWN_COLUMNS ? c->wanted.count : SHOWN_COLUMNS;
    for (size_t i = 0; i < tried; i++) {
        size_t places[2];
        found += sprat_match_column(c->wanted.items[i], layout.names, layout.width, places) > 0;
    }
    if (row->count > 0) {
        consider(c, &layout, 2 * found + (filled_cells(row) > 1));
    }
    return found < tried && row->line < MOST_TITLE_LINES;
}

/* Some programs end every line with a separator. */
static size_t named_width(const table_layout *layout) {
    bool trailing = !option_given("no-header") && layout->names[layout->width - 1][0] == '\0';
    return layout->width - trailing;
}

/* With no names to go by, only a line with one cell filled can be told for a title. */
static bool try_unnamed(void *context, const csv_row *row) {
    header_search *c = context;
    size_t filled = filled_cells(row);
    if (filled == 0) {
        return row->line < MOST_TITLE_LINES;
    }
    bool is_title = filled == 1 && c->wanted.count > 1 && !option_given("no-header");
    table_layout layout = layout_of(row, c->separator);
    bool fits = named_width(&layout) == c->wanted.count;
    consider(c, &layout, is_title ? 0 : fits ? SIZE_MAX : row->count);
    return is_title && row->line < MOST_TITLE_LINES;
}

static table_layout find_header(const csv_file *file, text_list wanted, row_handler *judge) {
    const char *separators = option_given("separator") ? option_text("separator") : ",;\t|";
    if (strcmp(separators, "tab") == 0 || strcmp(separators, "\\t") == 0) {
        separators = "\t";
    }
    if (option_given("separator") && (strlen(separators) != 1 || strchr("\"\r\n", *separators))) {
        die_of_usage("--separator takes one character, or 'tab'");
    }
    header_search c = {.wanted = wanted};
    for (; *separators; separators++) {
        c.separator = *separators;
        preview_rows(file, c.separator, judge, &c);
    }
    if (!c.any_row) {
        die("%s has no header in its first %d lines", file->path, MOST_TITLE_LINES);
    }
    c.best.places = allocate(wanted.count, sizeof *c.best.places);
    return c.best;
}

table_layout find_columns(const csv_file *file, text_list wanted) {
    table_layout layout = find_header(file, wanted, try_named);
    for (size_t i = 0; i < wanted.count; i++) {
        layout.places[i] = column_named(&layout, wanted.items[i]);
        const char *name = layout.names[layout.places[i]];
        sprat_string bare = trimmed((sprat_string){name, strlen(name)});
        /* Blanks that the model's own name accounts for are no padding. */
        const char *spellings[] = {format_text("%.*s", (int)bare.size, bare.data), name};
        size_t places[2];
        sprat_match_column(wanted.items[i], spellings, 2, places);
        layout.padded |= bare.size < strlen(name) && places[0] == 0;
    }
    return layout;
}

/* pandas numbers the columns of a frame that has no names. */
static bool looks_like_data(const table_layout *layout) {
    bool any_number = false, numbered = layout->width > 2;
    for (size_t i = 0; i < layout->width; i++) {
        char *end = NULL;
        strtod(layout->names[i], &end);
        any_number |= end != layout->names[i] && (*end == '\0' || *end == ',' || *end == ' ');
        numbered &= strcmp(layout->names[i], format_text("%zu", i)) == 0;
    }
    return any_number && !numbered;
}

table_layout find_unnamed_columns(const csv_file *file, size_t count) {
    table_layout layout = find_header(file, (text_list){NULL, count}, try_unnamed);
    if (layout.width == 0 || named_width(&layout) != count) {
        die("the model takes %zu columns, but line %zu has %zu: %s\n--columns names the ones to "
            "use",
            count, layout.line, layout.width, list_columns(&layout));
    }
    bool headless = option_given("no-header");
    if (!headless && looks_like_data(&layout)) {
        die("line %zu has numbers where the header belongs\n"
            "pass --no-header if it is data, or name the columns with --columns",
            layout.line);
    }
    for (size_t i = 0; i < count; i++) {
        layout.places[i] = i;
        layout.names[i] = headless ? format_text("%zu", i + 1) : layout.names[i];
    }
    if (!headless) {
        note("the model does not name its features, so they are taken in this order: %s",
             list_columns(&layout));
    }
    layout.line = headless ? 0 : layout.line;
    return layout;
}
