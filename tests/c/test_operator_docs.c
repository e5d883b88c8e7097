/* Keeps the list in docs/operators.md equal to the importer's tables. `--write` updates it. */
#include <stdio.h>
#include <stdlib.h>

#include "formats/onnx/reader.h"
#include "testing.h"

static const char marker[] = "<!-- The rest is written by `test_operator_docs --write`. -->\n";

enum { LINE_WIDTH = 100, MOST_ROWS = 1024 };

typedef struct row {
    const char *domain, *name;
    int since;
} row;

static int compare_rows(const void *first, const void *second) {
    const row *a = first;
    const row *b = second;
    int order = strcmp(a->domain, b->domain);
    order = order ? order : strcmp(a->name, b->name);
    return order ? order : a->since - b->since;
}

static size_t sorted_rows(row *rows) {
    size_t count = 0;
    for (const onnx_op_table *const *table = onnx_op_tables; *table; table++) {
        for (const onnx_op *o = (*table)->ops; o->name && count < MOST_ROWS; o++) {
            rows[count++] = (row){.domain = (*table)->domain, .name = o->name, .since = o->since};
        }
    }
    qsort(rows, count, sizeof *rows, compare_rows);
    return count;
}

static void print_operators(text *out) {
    row rows[MOST_ROWS];
    size_t count = sorted_rows(rows);
    size_t column = 0;
    for (size_t i = 0; i < count; i++) {
        const row *r = &rows[i];
        char entry[LINE_WIDTH];
        size_t width = (size_t)snprintf(entry, sizeof entry, "%s (%d)", r->name, r->since);
        if (i == 0 || strcmp(r->domain, r[-1].domain) != 0) {
            text_format(out, "%s\n### %s\n\n", i ? "\n" : "", r->domain[0] ? r->domain : "ai.onnx");
            column = 0;
        } else if (strcmp(r->name, r[-1].name) == 0) {
            continue;
        } else {
            bool wraps = column + width + 3 > LINE_WIDTH;
            text_format(out, wraps ? ",\n" : ", ");
            column = wraps ? 0 : column + 2;
        }
        text_append(out, entry, width);
        column += width;
    }
    text_format(out, "\n");
}

/* The page as it is, and as it should be. */
static bool read_page(text *found, text *expected) {
    input_file file;
    uint8_t *bytes = NULL;
    if (file_open(OPERATORS_PAGE, &file) != SPRAT_OK || file_read_all(&file, &bytes) != SPRAT_OK) {
        return false;
    }
    text_append(found, (const char *)bytes, file.size);
    mem_free(bytes);
    file_close(&file);
    const char *list = strstr(text_string(found), marker);
    if (list) {
        text_append(expected, found->data, (size_t)(list - found->data) + strlen(marker));
        print_operators(expected);
    }
    return list != NULL;
}

static void page_lists_the_tables(void **state) {
    (void)state;
    text found = {0};
    text expected = {0};
    assert_true(read_page(&found, &expected));
    bool same = strcmp(text_string(&found), text_string(&expected)) == 0;
    text_free(&found);
    text_free(&expected);
    if (!same) {
        print_error("docs/operators.md is out of date: run this program with --write\n");
    }
    assert_true(same);
}

static void no_row_hides_another(void **state) {
    (void)state;
    row rows[MOST_ROWS];
    size_t count = sorted_rows(rows);
    assert_in_range(count, 1, MOST_ROWS - 1);
    for (size_t i = 1; i < count; i++) {
        if (compare_rows(&rows[i - 1], &rows[i]) == 0) {
            print_error("%s has two rows for opset %d\n", rows[i].name, rows[i].since);
        }
        assert_int_not_equal(compare_rows(&rows[i - 1], &rows[i]), 0);
    }
}

static bool write_page(void) {
    text found = {0};
    text expected = {0};
    FILE *page = read_page(&found, &expected) ? fopen(OPERATORS_PAGE, "w") : NULL;
    bool written = page && fputs(text_string(&expected), page) >= 0;
    text_free(&found);
    text_free(&expected);
    return page && fclose(page) == 0 && written;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--write") == 0) {
        return write_page() ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(page_lists_the_tables),
        cmocka_unit_test(no_row_hides_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
