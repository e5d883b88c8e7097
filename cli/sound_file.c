#include "sound_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static sf_count_t stream_tell(void *stream) {
    return ftello(stream);
}

static sf_count_t stream_seek(sf_count_t offset, int whence, void *stream) {
    return fseeko(stream, offset, whence) == 0 ? ftello(stream) : -1;
}

static sf_count_t stream_length(void *stream) {
    sf_count_t position = stream_tell(stream);
    sf_count_t length = stream_seek(0, SEEK_END, stream);
    stream_seek(position, SEEK_SET, stream);
    return length;
}

static sf_count_t stream_read(void *buffer, sf_count_t count, void *stream) {
    return (sf_count_t)fread(buffer, 1, (size_t)count, stream);
}

static SNDFILE *open_stream(FILE *bytes, SF_INFO *info) {
    SF_VIRTUAL_IO io = {.get_filelen = stream_length,
                        .seek = stream_seek,
                        .read = stream_read,
                        .tell = stream_tell};
    rewind(bytes);
    return sf_open_virtual(&io, SFM_READ, info, bytes);
}

/* A program that writes a WAV to a pipe may leave its lengths at 0. If the header then claims to be
 * the whole file, all that follows it is samples. */
static void open_unfinished_wav(sound_file *sound, int coding) {
    struct {
        char magic[4];
        uint32_t size;
    } riff;
    sf_close(open_stream(sound->bytes, &(SF_INFO){0}));
    sf_count_t start = ftello(sound->bytes); /* where reading the header has left off */
    rewind(sound->bytes);
    if (fread(&riff, sizeof riff, 1, sound->bytes) == 1 && memcmp(riff.magic, "RIFF", 4) == 0 &&
        riff.size < start) {
        SF_INFO raw = {.samplerate = sound->rate,
                       .channels = sound->channels,
                       .format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | coding};
        sf_close(sound->decoder);
        sound->decoder = open_stream(sound->bytes, &raw);
        if (!sound->decoder ||
            sf_command(sound->decoder, SFC_SET_RAW_START_OFFSET, &start, sizeof start) ||
            sf_seek(sound->decoder, 0, SEEK_SET) != 0) {
            die("%s: its header gives it a length of 0", sound->path);
        }
    }
}

static ssize_t mpeg_read(void *stream, void *buffer, size_t count) {
    size_t done = fread(buffer, 1, count, stream);
    return ferror(stream) ? -1 : (ssize_t)done;
}

static off_t mpeg_seek(void *stream, off_t offset, int whence) {
    return stream_seek(offset, whence, stream);
}

/* libsndfile stops at a length that it guesses from the first frame's bit rate, unless the file
 * states one. So its own decoder, mpg123, is called without it. */
static void open_mpeg(sound_file *sound) {
    sf_close(sound->decoder);
    sound->decoder = NULL;
    rewind(sound->bytes);
    mpg123_handle *mpeg = sound->mpeg = mpg123_new(NULL, NULL);
    int layout = sound->channels == 1 ? MPG123_MONO : MPG123_STEREO;
    if (!mpeg || mpg123_param(mpeg, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_GAPLESS, 0) ||
        mpg123_param(mpeg, MPG123_RESYNC_LIMIT, -1, 0) || /* past tags of any size */
        mpg123_format_none(mpeg) || mpg123_format(mpeg, sound->rate, layout, MPG123_ENC_FLOAT_32) ||
        mpg123_param(mpeg, MPG123_REMOVE_FLAGS, MPG123_AUTO_RESAMPLE, 0) ||
        mpg123_replace_reader_handle(mpeg, mpeg_read, mpeg_seek, NULL) ||
        mpg123_open_handle(mpeg, sound->bytes) || mpg123_getformat(mpeg, NULL, NULL, NULL)) {
        die("%s: %s", sound->path, mpg123_strerror(mpeg));
    }
}

/* Whether a stream begins after the pages of another. libsndfile would end with the first. */
static bool is_chained_ogg(FILE *bytes) {
    enum { FLAGS = 5, SEGMENTS = 26, HEADER_SIZE = 27, BEGINS = 2 };
    off_t position = ftello(bytes);
    bool chained = false, past_beginnings = false;
    uint8_t header[HEADER_SIZE];
    rewind(bytes);
    while (!chained && fread(header, sizeof header, 1, bytes) == 1 &&
           memcmp(header, "OggS", 4) == 0) {
        chained = past_beginnings && (header[FLAGS] & BEGINS);
        past_beginnings = past_beginnings || !(header[FLAGS] & BEGINS);
        off_t size = 0;
        for (int i = 0; i < header[SEGMENTS]; i++) {
            size += (uint8_t)getc(bytes);
        }
        fseeko(bytes, size, SEEK_CUR);
    }
    fseeko(bytes, position, SEEK_SET);
    return chained;
}

static sound_file start(const char *path, SNDFILE *decoder, const SF_INFO *info, FILE *bytes) {
    sound_file sound = {.path = path,
                        .channels = info->channels,
                        .rate = info->samplerate,
                        .decoder = decoder,
                        .bytes = bytes};
    int kind = info->format & SF_FORMAT_TYPEMASK, coding = info->format & SF_FORMAT_SUBMASK;
    if (info->channels > MOST_CHANNELS) {
        die("%s: it has too many channels", path);
    }
    if (bytes && coding >= SF_FORMAT_MPEG_LAYER_I && coding <= SF_FORMAT_MPEG_LAYER_III) {
        open_mpeg(&sound);
    } else if (bytes && info->frames == 0 && (kind == SF_FORMAT_WAV || kind == SF_FORMAT_WAVEX)) {
        open_unfinished_wav(&sound, coding);
    } else if (bytes && is_chained_ogg(bytes)) {
        die("%s holds several Ogg streams in a row: convert it to one", path);
    }
    return sound;
}

sound_file open_sound_path(const char *path) {
    SF_INFO info = {0};
    SNDFILE *decoder = sf_open(path, SFM_READ, &info);
    if (!decoder) {
        die("%s: %s", path, sf_strerror(NULL));
    }
    struct stat kind;
    bool is_file = stat(path, &kind) == 0 && S_ISREG(kind.st_mode);
    FILE *bytes = is_file ? fopen(path, "rb") : NULL;
    if (is_file && !bytes) {
        die("cannot read %s: %s", path, strerror(errno));
    }
    return start(path, decoder, &info, bytes);
}

bool open_sound_bytes(file_contents file, sound_file *sound) {
    SF_INFO info = {0};
    FILE *bytes = file.size ? fmemopen(file.data, file.size, "rb") : NULL;
    SNDFILE *decoder = bytes ? open_stream(bytes, &info) : NULL;
    if (decoder) {
        *sound = start(file.path, decoder, &info, bytes);
    }
    return decoder != NULL;
}

static int64_t decode(const sound_file *sound, float *block, int64_t frames) {
    if (sound->decoder) {
        frames = sf_readf_float(sound->decoder, block, frames);
        if (sf_error(sound->decoder)) {
            die("%s: %s", sound->path, sf_strerror(sound->decoder));
        }
        return frames;
    }
    size_t frame_bytes = (size_t)sound->channels * sizeof *block, done = 0;
    int outcome = mpg123_read(sound->mpeg, block, (size_t)frames * frame_bytes, &done);
    if (outcome != MPG123_OK && outcome != MPG123_DONE) {
        bool changed =
            outcome == MPG123_NEW_FORMAT || mpg123_errcode(sound->mpeg) == MPG123_BAD_OUTFORMAT;
        die("%s: %s", sound->path,
            changed ? "its sample rate changes on the way: convert it to one rate"
                    : mpg123_strerror(sound->mpeg));
    }
    return (int64_t)(done / frame_bytes);
}

int64_t read_sound_block(sound_file *sound, float *samples, int64_t count) {
    float block[BLOCK_SAMPLES];
    int64_t most = BLOCK_SAMPLES / sound->channels;
    int64_t frames = decode(sound, block, count < most ? count : most);
    if (frames == 0 && !sound->started) {
        die("%s: there is no sound in it, or its header gives it a length of 0", sound->path);
    }
    sound->started = true;
    mix_channels(block, frames, sound->channels, samples);
    return frames;
}

void close_sound(sound_file *sound) {
    if (sound->decoder) {
        sf_close(sound->decoder);
    }
    mpg123_delete(sound->mpeg);
    if (sound->bytes) {
        fclose(sound->bytes);
    }
}

void mix_channels(const float *frames, int64_t count, int channels, float *samples) {
    for (int64_t frame = 0; frame < count; frame++) {
        float sum = 0;
        for (int channel = 0; channel < channels; channel++) {
            sum += frames[frame * channels + channel];
        }
        samples[frame] = sum / (float)channels;
    }
}
