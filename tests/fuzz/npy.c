/* The command's reader of .npy and .npz files. It exits on bad input and never frees, so its
 * sources are compiled with the functions below in the place of the usual ones. */
#include "npy.h"

#include <archive.h>
#include <locale.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "targets.h"

enum { MOST_BYTES = 64 << 20, MOST_BLOCKS = 1 << 20 };

_Noreturn void command_exit(int code);
void *command_calloc(size_t count, size_t size);
struct archive *command_archive_new(void);
int command_archive_free(struct archive *unused);

static jmp_buf refusal;
static void *blocks[MOST_BLOCKS];
static size_t block_count, bytes_held;
static struct archive *archive;

void command_exit(int code) {
    longjmp(refusal, code);
}

void *command_calloc(size_t count, size_t size) {
    if (block_count == MOST_BLOCKS || size > (MOST_BYTES - bytes_held) / count) {
        return NULL;
    }
    bytes_held += count * size;
    return blocks[block_count++] = calloc(count, size);
}

struct archive *command_archive_new(void) {
    return archive = archive_read_new();
}

int command_archive_free(struct archive *unused) {
    (void)unused;
    return ARCHIVE_OK;
}

static void free_everything(void) {
    while (block_count > 0) {
        free(blocks[--block_count]);
    }
    bytes_held = 0;
    archive_read_free(archive);
    archive = NULL;
}

static void touch_last_element(const sprat_tensor *t) {
    size_t count = sprat_tensor_count(t);
    if (count > 0 && is_numeric(t->dtype)) {
        get_number(t, count - 1);
    } else if (count > 0 && t->dtype == SPRAT_STRING) {
        const sprat_string *last = (const sprat_string *)t->data + count - 1;
        shown_bytes(last->data, last->size);
    }
}

static void use_npy(file_contents file) {
    sprat_tensor t = read_npy(file);
    touch_last_element(&t);
}

static void use_npz(file_contents file) {
    tensor_list arrays = read_npz(file);
    for (size_t i = 0; i < arrays.count; i++) {
        touch_last_element(&arrays.items[i].tensor);
    }
}

static bool survives(void (*use)(file_contents), const uint8_t *data, size_t size) {
    if (setjmp(refusal) != 0) {
        return false;
    }
    use((file_contents){
        .path = "input", .data = memcpy(allocate(size + 1, 1), data, size), .size = size});
    return true;
}

static outcome read_as_command(void (*use)(file_contents), const uint8_t *data, size_t size) {
    static locale_t utf8;
    utf8 = utf8 ? utf8 : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t usual_locale = uselocale(utf8);
    char message[256] = "";
    FILE *usual_stderr = stderr;
    stderr = fmemopen(message, sizeof message - 1, "w");
    bool read = survives(use, data, size);
    fclose(stderr);
    stderr = usual_stderr;
    uselocale(usual_locale);
    free_everything();
    require(read || strlen(message) > strlen("sprat: \n"), "the command says why it exits");
    return read ? WORKED : REFUSED;
}

outcome fuzz_npy(const uint8_t *data, size_t size) {
    return read_as_command(use_npy, data, size);
}

outcome fuzz_npz(const uint8_t *data, size_t size) {
    return read_as_command(use_npz, data, size);
}
