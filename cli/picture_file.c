/* Decoding PNG and JPEG. Transparency and colour profiles are left out, as training code does. */
#include "media.h"

#include <jpeglib.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

static bool is_png(file_contents file) {
    return file.size >= 8 && png_sig_cmp(file.data, 0, 8) == 0;
}

bool is_picture(file_contents file) {
    return is_png(file) || (file.size >= 3 && memcmp(file.data, "\xFF\xD8\xFF", 3) == 0);
}

static picture new_picture(const char *path, int64_t width, int64_t height, int sample_size) {
    if (width * height > MOST_PIXELS) {
        die("%s has more than %d pixels", path, MOST_PIXELS);
    }
    return (picture){.width = width,
                     .height = height,
                     .sample_size = sample_size,
                     .pixels = allocate((size_t)(width * height), 3 * (size_t)sample_size)};
}

/* An unsigned field of a TIFF block, or 0 if it lies outside. */
static size_t tiff_field(const uint8_t *tiff, size_t size, size_t offset, size_t width) {
    size_t value = 0;
    for (size_t i = 0; i < width && offset + width <= size; i++) {
        value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : width - 1 - i)];
    }
    return value;
}

static const char exif_prefix[] = "Exif\0";

static bool has_exif_prefix(const uint8_t *exif, size_t size) {
    return size >= sizeof exif_prefix && memcmp(exif, exif_prefix, sizeof exif_prefix) == 0;
}

static size_t exif_orientation(const uint8_t *exif, size_t size) {
    enum { ENTRY_SIZE = 12, ORIENTATION_TAG = 0x112, TYPE_LONG = 4 };
    size_t prefix = has_exif_prefix(exif, size) ? sizeof exif_prefix : 0;
    const uint8_t *tiff = exif + prefix;
    size -= prefix;
    size_t directory = tiff_field(tiff, size, 4, 4);
    for (size_t i = 0; i < tiff_field(tiff, size, directory, 2); i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        if (tiff_field(tiff, size, entry, 2) == ORIENTATION_TAG) {
            bool is_long = tiff_field(tiff, size, entry + 2, 2) == TYPE_LONG;
            return tiff_field(tiff, size, entry + 8, is_long ? 4 : 2);
        }
    }
    return 1;
}

static picture turn_upright(const char *path, picture stored, size_t orientation) {
    if (orientation < 2 || orientation > 8) {
        return stored;
    }
    bool transposed = orientation >= 5;
    bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    picture result = transposed
                         ? new_picture(path, stored.height, stored.width, stored.sample_size)
                         : new_picture(path, stored.width, stored.height, stored.sample_size);
    int64_t size = 3 * (int64_t)stored.sample_size;
    for (int64_t y = 0; y < stored.height; y++) {
        for (int64_t x = 0; x < stored.width; x++) {
            int64_t across = flip_x ? stored.width - 1 - x : x;
            int64_t down = flip_y ? stored.height - 1 - y : y;
            int64_t to = transposed ? across * result.width + down : down * result.width + across;
            memcpy(result.pixels + to * size, stored.pixels + (y * stored.width + x) * size,
                   (size_t)size);
        }
    }
    return result;
}

static void png_failed(png_structp png, const char *message) {
    die("%s: %s", (const char *)png_get_error_ptr(png), message);
}

static void png_warned(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

/* ImageMagick's form: a line with a name, a line with the length, and lines of hexadecimal. */
static size_t raw_profile_orientation(const char *profile) {
    int start = 0;
    sscanf(profile, "%*s %*s%n", &start);
    uint8_t *exif = allocate(strlen(profile), 1);
    size_t size = 0;
    for (const char *at = profile + start; *(at += strspn(at, " \r\n")) && at[1]; at += 2) {
        exif[size++] = (uint8_t)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
    }
    return exif_orientation(exif, size);
}

static size_t png_orientation(png_structp png, png_infop info) {
    png_unknown_chunkp chunks = NULL;
    if (png_get_unknown_chunks(png, info, &chunks) > 0) {
        return exif_orientation(chunks->data, chunks->size);
    }
    png_textp texts = NULL;
    for (int i = 0, count = png_get_text(png, info, &texts, NULL); i < count; i++) {
        if (strcmp(texts[i].key, "Raw profile type exif") == 0) {
            return raw_profile_orientation(texts[i].text);
        }
    }
    return 1;
}

static void png_gave_up(png_structp png, const char *message) {
    (void)message;
    png_longjmp(png, 1);
}

/* EXIF data may come after the pixels. Those are whole by now, so damage there is no failure. */
static void read_last_chunks(png_structp png, png_infop info) {
    png_set_error_fn(png, NULL, png_gave_up, png_warned);
    if (setjmp(png_jmpbuf(png)) == 0) {
        png_read_end(png, info);
    }
}

static picture decode_png(file_contents file) {
    FILE *stream = fmemopen(file.data, file.size, "rb");
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)file.path, png_failed, png_warned);
    png_infop info = png_create_info_struct(png);
    if (!stream || !info) {
        die("out of memory");
    }
    png_init_io(png, stream);
    /* As it is, since libpng's own reader drops one that has the prefix of JPEG's. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    picture result =
        new_picture(file.path, png_get_image_width(png, info), png_get_image_height(png, info),
                    png_get_bit_depth(png, info) == 16 ? 2 : 1);
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int64_t row = 0; row < passes * result.height; row++) {
        png_read_row(
            png, result.pixels + row % result.height * result.width * 3 * result.sample_size, NULL);
    }
    read_last_chunks(png, info);
    size_t orientation = png_orientation(png, info);
    png_destroy_read_struct(&png, &info, NULL);
    fclose(stream);
    return turn_upright(file.path, result, orientation);
}

static void jpeg_failed(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    die("%s: %s", (const char *)jpeg->client_data, message);
}

/* Level -1 is damage, which libjpeg would fill in with grey. */
static void jpeg_reported(j_common_ptr jpeg, int level) {
    if (level < 0) {
        jpeg_failed(jpeg);
    }
}

static size_t jpeg_orientation(jpeg_saved_marker_ptr marker) {
    while (marker && !has_exif_prefix(marker->data, marker->data_length)) {
        marker = marker->next;
    }
    return marker ? exif_orientation(marker->data, marker->data_length) : 1;
}

static picture decode_jpeg(file_contents file) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors),
                                          .client_data = (void *)file.path};
    errors.error_exit = jpeg_failed;
    errors.emit_message = jpeg_reported;
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, file.data, file.size);
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg, TRUE);
    if (jpeg.num_components == 4) {
        die("%s is in CMYK; convert it to RGB", file.path);
    }
    size_t orientation = jpeg_orientation(jpeg.marker_list);
    picture stored = new_picture(file.path, jpeg.image_width, jpeg.image_height, 1);
    jpeg.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < jpeg.output_height) {
        JSAMPROW row = stored.pixels + jpeg.output_scanline * stored.width * 3;
        jpeg_read_scanlines(&jpeg, &row, 1);
    }
    jpeg_destroy_decompress(&jpeg);
    return turn_upright(file.path, stored, orientation);
}

picture decode_picture(file_contents file) {
    return is_png(file) ? decode_png(file) : decode_jpeg(file);
}
