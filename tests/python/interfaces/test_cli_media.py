"""Deep and turned pictures against Pillow, and sound files whose headers mislead."""

import ctypes
import ctypes.util
import io
import struct
import wave
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from command import call, read_as, save_identity
from helpers import assert_same


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# ---- PNG ----

PICTURE = (np.float32, ["h", "w", 3])
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(samples, depth, before=b"", after=b"", colour_type=None):
    height, width, channels = samples.shape
    bits = np.unpackbits(samples.astype(">u2").view(np.uint8)).reshape(height, -1, 16)
    rows = np.packbits(bits[..., -depth:].reshape(height, -1), axis=1)
    kind = colour_type or COLOUR_TYPES[channels]
    head = chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, depth, kind))
    pixels = chunk(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes()))
    Path("x.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + head + before + pixels + after + chunk(b"IEND", b"")
    )


def random_samples(depth, channels):
    return np.random.default_rng(depth).integers(0, 1 << depth, (7, 11, channels))


@pytest.mark.parametrize("channels", COLOUR_TYPES)
def test_sixteen_bits_stay(channels):
    samples = random_samples(16, channels)
    write_png(samples, 16, before=chunk(b"gAMA", struct.pack(">I", 100_000)))
    expected = samples[..., :3] if channels > 2 else samples[..., [0, 0, 0]]
    np.testing.assert_allclose(read_as(PICTURE, "x.png") * 65535, expected, atol=0.02)
    assert_same(read_as((np.uint8, PICTURE[1]), "x.png"), np.uint8(np.round(expected / 257)))


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_they_stay_through_resizing(name):
    samples = random_samples(6, 1) + 30_000
    write_png(samples, 16)
    expected = Image.open("x.png").convert("F").resize((5, 16), Image.Resampling[name.upper()])
    actual = read_as(PICTURE, "x.png", "--resize", "5x16", "--filter", name)
    np.testing.assert_allclose(actual[..., 0] * 65535, np.asarray(expected), atol=0.05)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
@pytest.mark.parametrize("palette", [False, True])
def test_few_bits_with_gamma_and_transparency(depth, palette):
    colours = np.random.default_rng(0).bytes(3 << depth)
    extras = chunk(b"gAMA", struct.pack(">I", 100_000)) + chunk(b"PLTE", colours) * palette
    write_png(random_samples(depth, 1), depth, extras + chunk(b"tRNS", b"\0\1"), b"", 3 * palette)
    expected = np.asarray(Image.open("x.png").convert("RGBA"))[..., :3]
    assert_same(read_as((np.uint8, PICTURE[1]), "x.png"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["before", "after", "prefixed", "text"])
def test_png_comes_upright(orientation, form):
    exif = Image.Exif()
    exif[0x112] = orientation
    data = exif.tobytes()
    profile = f"Raw profile type exif\0\nexif\n{len(data):8}\n{data[:9].hex()}\n{data[9:].hex()}\n"
    tag = chunk(b"eXIf", data if form == "prefixed" else data.removeprefix(b"Exif\0\0"))
    tag = chunk(b"tEXt", profile.encode()) if form == "text" else tag
    write_png(random_samples(16, 1), 16, **{"after" if form == "after" else "before": tag})
    expected = np.asarray(ImageOps.exif_transpose(Image.open("x.png")))
    np.testing.assert_allclose(read_as(PICTURE, "x.png")[..., 0] * 65535, expected, atol=0.02)


def test_a_png_may_end_with_its_pixels():
    write_png(random_samples(8, 3), 8)
    Path("x.png").write_bytes(Path("x.png").read_bytes()[:-12])
    assert_same(read_as((np.uint8, PICTURE[1]), "x.png"), np.asarray(Image.open("x.png")))


# ---- Sound ----

SOUND = (np.float32, [1, "T"])
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 20_000).astype("<i2")


def read_both_ways(content):
    Path("x.sound").write_bytes(content)
    whole = read_as(SOUND, "x.sound")[0]
    lines = call("stream", "identity.onnx", "x.sound", "--pulse", 500).stdout.splitlines()
    np.testing.assert_allclose([float(line.split()[2]) for line in lines], whole, rtol=1e-5)
    return whole


def encode(kind):
    library = ctypes.CDLL(ctypes.util.find_library("sndfile"))
    library.sf_open.restype = ctypes.c_void_p
    code = {"flac": 0x170002, "ogg": 0x200060, "mp3": 0x230082}[kind]
    info, writing = struct.pack("q6i", 0, 16000, 1, code, 0, 0, 0), 0x20
    file = ctypes.c_void_p(library.sf_open(b"encoded", writing, ctypes.create_string_buffer(info)))
    library.sf_writef_short(file, SAMPLES.tobytes(), ctypes.c_int64(len(SAMPLES)))
    assert library.sf_close(file) == 0
    return Path("encoded").read_bytes()


def silent_frames(kilobits, count):
    """Of MPEG-1 layer III, in one channel at 44,100 Hz. Each has 1,152 samples."""
    header = bytes([0xFF, 0xFB, {32: 0x10, 320: 0xE0}[kilobits], 0xC0])
    return header.ljust(144_000 * kilobits // 44100, b"\0") * count


@pytest.mark.parametrize("tail", [b"", b"TAG" + bytes(125), b"APETAGEX" + b"x" * 5000], ids=len)
@pytest.mark.parametrize("rates", [(320, 32), (32, 320)])
def test_an_mp3_of_varying_bit_rate_is_read_whole(rates, tail):
    content = silent_frames(rates[0], 3) + silent_frames(rates[1], 37) + tail
    assert len(read_both_ways(content)) == 40 * 1152


def test_an_mp3_that_states_its_length():
    content = encode("mp3")
    samples = read_both_ways(content)
    assert len(samples) == len(SAMPLES) and np.corrcoef(samples, SAMPLES)[0, 1] > 0.7
    assert len(read_both_ways(content * 2)) >= 2 * len(SAMPLES)
    Path("x.sound").write_bytes(content + silent_frames(32, 9))
    assert "sample rate changes" in call("run", "identity.onnx", "x.sound", code=1).stderr


@pytest.mark.parametrize("sizes", [(2**32 - 1, 2**32 - 1), (2**31 + 36, 2**31), (36, 0), (0, 0)])
def test_a_wav_that_was_written_to_a_pipe(sizes):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(SAMPLES.tobytes())
    struct.pack_into("<I", content.getbuffer(), 4, sizes[0])
    struct.pack_into("<I", content.getbuffer(), 40, sizes[1])
    assert_same(read_both_ways(content.getvalue()), SAMPLES / np.float32(32768), 0)


def test_a_flac_without_a_length():
    content = encode("flac")
    unknown = content[:22] + bytes(4) + content[26:]
    assert_same(read_both_ways(unknown), SAMPLES / np.float32(32768), 0)


def test_what_would_be_read_in_part_is_refused():
    assert len(read_both_ways(encode("ogg"))) == len(SAMPLES)
    for content, message in [(encode("ogg") * 2, "several Ogg"), (encode("flac")[:-999], "flac")]:
        Path("x.sound").write_bytes(content)
        for command in ("run", "stream"):
            assert message in call(command, save_identity(SOUND), "x.sound", code=1).stderr
