#include "npy.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, HEADER_ALIGNMENT = 64 };

/* The kind of each type in a header's 'descr'. bfloat16 is how ml_dtypes writes it. */
static const char kinds[] = {
    [SPRAT_F16] = 'f', [SPRAT_F32] = 'f',  [SPRAT_F64] = 'f',  [SPRAT_I8] = 'i',  [SPRAT_I16] = 'i',
    [SPRAT_I32] = 'i', [SPRAT_I64] = 'i',  [SPRAT_U8] = 'u',   [SPRAT_U16] = 'u', [SPRAT_U32] = 'u',
    [SPRAT_U64] = 'u', [SPRAT_BOOL] = 'b', [SPRAT_BF16] = 'V',
};

typedef struct npy_header {
    char kind;
    size_t item_size;
    bool big_endian, fortran_order;
    int32_t rank;
    int64_t shape[SPRAT_MAX_RANK];
    size_t count, data_offset;
} npy_header;

bool is_npy(file_contents file) {
    return file.size >= MAGIC_SIZE && memcmp(file.data, magic, MAGIC_SIZE) == 0;
}

bool is_npz(file_contents file) {
    return file.size >= 4 && memcmp(file.data, "PK", 2) == 0;
}

static const char *header_value(const char *path, const char *text, const char *key) {
    const char *found = strstr(text, key);
    found = found ? strchr(found, ':') : NULL;
    if (!found) {
        die("%s: the .npy header lacks '%s'", path, key);
    }
    return found + 1 + strspn(found + 1, " ");
}

static void parse_type(const char *path, const char *text, npy_header *header) {
    if ((text[0] != '\'' && text[0] != '"') || !text[1] || !text[2]) {
        die("%s holds records; save each field as an array of its own", path);
    }
    header->big_endian = text[1] == '>';
    header->kind = text[2];
    if (header->kind == 'O') {
        die("%s holds pickled objects; save text with array.astype(str)", path);
    }
    unsigned long size = strtoul(text + 3, NULL, 10);
    if (size == 0 || size > INT_MAX) {
        die("%s: the .npy header has a bad element size", path);
    }
    header->item_size = header->kind == 'U' ? size * sizeof(wchar_t) : size;
}

static void parse_shape(const char *path, const char *text, npy_header *header) {
    header->count = 1;
    bool valid = *text == '(';
    for (text += valid + strspn(text + valid, " "); valid && isdigit((unsigned char)*text);) {
        if (header->rank == SPRAT_MAX_RANK) {
            die("%s has more than %d axes", path, SPRAT_MAX_RANK);
        }
        char *end;
        int64_t size = strtoll(text, &end, 10);
        header->shape[header->rank++] = size;
        valid = !__builtin_mul_overflow(header->count, size, &header->count);
        text = end + strspn(end, "L, ");
    }
    if (!valid || *text != ')') {
        die("%s: the .npy header has a bad shape", path);
    }
}

static npy_header parse_header(file_contents file) {
    if (!is_npy(file) || file.size < MAGIC_SIZE + 6) {
        die("%s is not a .npy file", file.path);
    }
    int version = file.data[MAGIC_SIZE];
    if (version < 1 || version > 3) {
        die("%s: .npy version %d is unknown", file.path, version);
    }
    size_t length_size = version == 1 ? 2 : 4;
    size_t length = 0;
    memcpy(&length, file.data + MAGIC_SIZE + 2, length_size);
    size_t start = MAGIC_SIZE + 2 + length_size;
    if (length > file.size - start) {
        die("%s is cut short in its header", file.path);
    }
    const char *text = memcpy(allocate(length + 1, 1), file.data + start, length);
    npy_header header = {.data_offset = start + length};
    parse_type(file.path, header_value(file.path, text, "descr"), &header);
    parse_shape(file.path, header_value(file.path, text, "shape"), &header);
    header.fortran_order = *header_value(file.path, text, "fortran_order") == 'T';
    if (header.count > (file.size - header.data_offset) / header.item_size) {
        die("%s is cut short: its shape needs %zu elements of %zu bytes, but %zu bytes follow",
            file.path, header.count, header.item_size, file.size - header.data_offset);
    }
    return header;
}

static sprat_dtype header_dtype(const char *path, const npy_header *header) {
    if (header->kind == 'U' || header->kind == 'S') {
        return SPRAT_STRING;
    }
    for (sprat_dtype dtype = 1; dtype < sizeof kinds; dtype++) {
        if (kinds[dtype] == header->kind && sprat_dtype_size(dtype) == header->item_size) {
            return dtype;
        }
    }
    if (header->item_size != 1) {
        die("%s has the element type %c%zu, which sprat lacks", path, header->kind,
            header->item_size);
    }
    return SPRAT_NONE;
}

static size_t fortran_position(const npy_header *header, size_t index) {
    size_t position = 0;
    for (int32_t axis = header->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)header->shape[axis];
        position = position * size + index % size;
        index /= size;
    }
    return position;
}

/* The elements in row-major order, little-endian and aligned. */
static void *plain_elements(const npy_header *header, uint8_t *stored) {
    bool swapped = header->big_endian && header->kind != 'S';
    if (!swapped && !header->fortran_order && (uintptr_t)stored % sizeof(int64_t) == 0) {
        return stored;
    }
    size_t size = header->item_size;
    size_t flip = !swapped ? 0 : header->kind == 'U' ? sizeof(wchar_t) - 1 : size - 1;
    uint8_t *elements = allocate(header->count, size);
    for (size_t i = 0; i < header->count; i++) {
        size_t position = header->fortran_order ? fortran_position(header, i) : i;
        for (size_t byte = 0; byte < size; byte++) {
            elements[i * size + byte] = stored[position * size + (byte ^ flip)];
        }
    }
    return elements;
}

static sprat_string to_utf8(const char *path, const wchar_t *characters, size_t count) {
    char *text = allocate(count + 1, MB_CUR_MAX);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size_t length = wcrtomb(text + size, characters[i], &(mbstate_t){0});
        if (length == (size_t)-1) {
            die("%s holds text that is not Unicode", path);
        }
        size += length;
    }
    return (sprat_string){text, size};
}

static sprat_string *read_strings(const char *path, const npy_header *header, const char *items) {
    sprat_string *strings = allocate(header->count, sizeof *strings);
    for (size_t i = 0; i < header->count; i++) {
        const void *item = items + i * header->item_size;
        sprat_string string = {item, header->item_size};
        if (header->kind == 'U') {
            string = to_utf8(path, item, header->item_size / sizeof(wchar_t));
        }
        while (string.size > 0 && string.data[string.size - 1] == '\0') {
            string.size--;
        }
        strings[i] = string;
    }
    return strings;
}

sprat_tensor read_npy(file_contents file) {
    npy_header *header = allocate(1, sizeof *header);
    *header = parse_header(file);
    sprat_tensor tensor = {
        .dtype = header_dtype(file.path, header), .rank = header->rank, .shape = header->shape};
    tensor.data = plain_elements(header, file.data + header->data_offset);
    if (tensor.dtype == SPRAT_STRING) {
        tensor.data = read_strings(file.path, header, tensor.data);
    }
    for (size_t i = 0; tensor.dtype == SPRAT_BOOL && i < header->count; i++) {
        ((uint8_t *)tensor.data)[i] = ((uint8_t *)tensor.data)[i] != 0;
    }
    return tensor;
}

void name_opaque_type(sprat_named_tensor *array, sprat_dtype expected) {
    if (array->tensor.dtype != SPRAT_NONE) {
        return;
    }
    if (expected <= SPRAT_BF16 || !is_numeric(expected)) {
        die("the file does not say what the bytes of '%s' mean", array->name);
    }
    array->tensor.dtype = expected;
}

static _Noreturn void die_of_archive(struct archive *archive, const char *path) {
    const char *message = archive_error_string(archive);
    die("%s: %s", path, message ? message : "the archive is damaged");
}

static void read_member(struct archive *archive, struct archive_entry *entry, const char *path,
                        tensor_list *arrays) {
    const char *name = archive_entry_pathname(entry);
    if (!name || !ends_with(name, ".npy")) {
        die("%s holds '%s', which is not a .npy file", path, name ? name : "?");
    }
    size_t size = (size_t)archive_entry_size(entry);
    file_contents member = {.path = format_text("%s in %s", name, path),
                            .data = allocate(size + 1, 1)};
    /* Read on to the end, since only then does libarchive verify the checksum. */
    for (la_ssize_t count = 1; count != 0; member.size += (size_t)count) {
        count = archive_read_data(archive, member.data + member.size, size + 1 - member.size);
        if (count < 0) {
            die_of_archive(archive, member.path);
        }
    }
    if (member.size != size) {
        die("%s is damaged: its size is not the one declared", member.path);
    }
    append_tensor(arrays, format_text("%.*s", (int)(strlen(name) - strlen(".npy")), name),
                  read_npy(member));
}

tensor_list read_npz(file_contents file) {
    struct archive *archive = archive_read_new();
    archive_read_support_format_zip_seekable(archive);
    if (archive_read_open_memory(archive, file.data, file.size) != ARCHIVE_OK) {
        die("%s is not a whole .npz file", file.path);
    }
    tensor_list arrays = {0};
    struct archive_entry *entry;
    for (int result; (result = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF;) {
        if (result != ARCHIVE_OK) {
            die_of_archive(archive, file.path);
        }
        read_member(archive, entry, file.path, &arrays);
    }
    archive_read_free(archive);
    return arrays;
}

typedef struct npy_image {
    const char *header;
    size_t header_size;
    const void *data;
    size_t data_size;
} npy_image;

/* Lays strings out as NumPy's fixed-width Unicode, and returns that width. */
static size_t widen_strings(const sprat_named_tensor *array, npy_image *image) {
    const sprat_string *strings = array->tensor.data;
    size_t count = sprat_tensor_count(&array->tensor);
    size_t width = 1;
    for (size_t i = 0; i < count; i++) {
        width = strings[i].size > width ? strings[i].size : width;
    }
    wchar_t *characters = allocate(count, width * sizeof *characters);
    for (size_t i = 0; i < count; i++) {
        wchar_t *next = characters + i * width;
        for (size_t at = 0; at < strings[i].size;) {
            size_t length =
                mbrtowc(next++, strings[i].data + at, strings[i].size - at, &(mbstate_t){0});
            if (length > strings[i].size) {
                die("'%s' holds text that is not UTF-8", array->name);
            }
            at += length ? length : 1;
        }
    }
    image->data = characters;
    image->data_size = count * width * sizeof *characters;
    return width;
}

static npy_image to_image(const sprat_named_tensor *array) {
    const sprat_tensor *tensor = &array->tensor;
    size_t size = sprat_dtype_size(tensor->dtype);
    npy_image image = {.data = tensor->data, .data_size = sprat_tensor_count(tensor) * size};
    const char *type =
        tensor->dtype == SPRAT_STRING
            ? format_text("U%zu", widen_strings(array, &image))
            : format_text("%c%zu", tensor->dtype < sizeof kinds ? kinds[tensor->dtype] : 'V', size);
    const char *shape = "";
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        shape = format_text("%s%" PRId64 ", ", shape, tensor->shape[axis]);
    }
    const char *text =
        format_text("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", type, shape);
    size_t start = MAGIC_SIZE + 4;
    image.header_size =
        (start + strlen(text) + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT;
    int length = (int)(image.header_size - start);
    image.header =
        format_text("%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xFF, length >> 8, length - 1, text);
    return image;
}

static void write_all(struct archive *archive, const char *path, const char *data, size_t size) {
    while (size > 0) {
        la_ssize_t count = archive_write_data(archive, data, size);
        if (count <= 0) {
            die_of_archive(archive, path);
        }
        data += count;
        size -= (size_t)count;
    }
}

/* Names must be safe to unpack: no path that leaves the folder, and no control characters. */
static const char *member_name(const char *name) {
    name = shown(name);
    char *result = allocate(strlen(name) + sizeof ".npy", strlen("%2E")), *end = result;
    for (const char *at = name; *at; at++) {
        bool climbs = at[0] == '.' && at[1] == '.' && (at[2] == '/' || at[2] == '\\');
        end = climbs ? stpcpy(end, "%2E") : mempcpy(end, at, 1);
    }
    memcpy(end, ".npy", sizeof ".npy");
    return result;
}

static void write_member(struct archive *archive, const char *path, sprat_named_tensor array) {
    if (is_container(array.tensor.dtype)) {
        const sprat_tensor *items = array.tensor.data;
        for (size_t i = 0; i < sprat_tensor_count(&array.tensor); i++) {
            write_member(archive, path,
                         (sprat_named_tensor){format_text("%s/%zu", array.name, i), items[i]});
        }
    } else if (array.tensor.dtype != SPRAT_NONE) {
        npy_image image = to_image(&array);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, member_name(array.name));
        archive_entry_set_size(entry, (la_int64_t)(image.header_size + image.data_size));
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        if (archive_write_header(archive, entry) != ARCHIVE_OK) {
            die_of_archive(archive, path);
        }
        write_all(archive, path, image.header, image.header_size);
        write_all(archive, path, image.data, image.data_size);
        archive_entry_free(entry);
    }
}

typedef struct npz_file {
    FILE *file;
    const char *path;
} npz_file;

static la_ssize_t write_block(struct archive *archive, void *context, const void *block,
                              size_t size) {
    (void)archive;
    const npz_file *to = context;
    if (fwrite(block, 1, size, to->file) != size) {
        check_written(to->file, to->path);
    }
    return (la_ssize_t)size;
}

static void write_npz(FILE *file, const char *path, tensor_list tensors) {
    struct archive *archive = archive_write_new();
    npz_file to = {file, path};
    if (archive_write_set_format_zip(archive) != ARCHIVE_OK ||
        archive_write_zip_set_compression_store(archive) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open(archive, &to, NULL, write_block, NULL) != ARCHIVE_OK) {
        die_of_archive(archive, path);
    }
    for (size_t i = 0; i < tensors.count; i++) {
        write_member(archive, path, tensors.items[i]);
    }
    if (archive_write_close(archive) != ARCHIVE_OK) {
        die_of_archive(archive, path);
    }
    archive_write_free(archive);
}

void check_tensor_path(const char *path, size_t count) {
    if (!ends_with(path, ".npy") && !ends_with(path, ".npz")) {
        die_of_usage("the output file's name must end in .npy or .npz, unlike '%s'", path);
    }
    if (ends_with(path, ".npy") && count != 1) {
        die_of_usage("a .npy file holds one tensor, but there are %zu: write a .npz file, or "
                     "choose one with --select",
                     count);
    }
}

void write_tensors(const char *path, tensor_list tensors) {
    check_tensor_path(path, tensors.count);
    if (ends_with(path, ".npz")) {
        FILE *file = create_file(path);
        write_npz(file, path, tensors);
        close_file(file, path);
        return;
    }
    sprat_dtype dtype = tensors.items[0].tensor.dtype;
    if (dtype == SPRAT_NONE || is_container(dtype)) {
        die("'%s' is not a tensor: write a .npz file", tensors.items[0].name);
    }
    npy_image image = to_image(&tensors.items[0]);
    FILE *file = create_file(path);
    fwrite(image.header, 1, image.header_size, file);
    if (image.data_size > 0) {
        fwrite(image.data, 1, image.data_size, file);
    }
    close_file(file, path);
}
