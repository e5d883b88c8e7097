"""The files that `sprat` reads and writes, against NumPy and Pillow."""

import io
import json
import wave
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageOps

from command import call, call_json, failure, read_as, save_identity
from helpers import assert_same

X = np.arange(24).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "x",
    [
        *(
            X.astype(code)
            for code in [
                "?",
                "i1",
                "u1",
                "i2",
                "u2",
                "i4",
                "u4",
                "i8",
                "u8",
                "f2",
                "f4",
                "f8",
                ">f4",
                ">i8",
                ">f2",
            ]
        ),
        np.asfortranarray(X),
        np.asfortranarray(X.astype(">i2")),
        np.array(2.5),
        X[:, :0],
    ],
)
def test_npy(x):
    np.save("x.npy", x)
    native = x.dtype.newbyteorder("=")
    assert_same(read_as((native, None), "x.npy"), x.astype(native), 0)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions_from_a_pipe(version):
    file = io.BytesIO()
    np.lib.format.write_array(file, X, version)
    result = call_json("run", save_identity(X), "x=-", input=file.getvalue())
    assert result["outputs"] == [
        {"name": "y", "dtype": "int64", "shape": [2, 3, 4], "data": X.tolist()}
    ]


@pytest.mark.parametrize("code", ["U", ">U5", "S"])
def test_strings(code):
    words = ["", "naïve", "𝄞 x"]
    np.save("x.npy", np.array([w.encode() for w in words] if code == "S" else words, code))
    assert read_as((object, None), "x.npy").tolist() == words


@pytest.mark.parametrize(
    "name",
    [
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
        "float4_e2m1fn",
        "int4",
        "uint4",
        "int2",
    ],
)
def test_every_value_of_the_small_types(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    x = np.arange(0, 2**bits, 1 if bits < 16 else 8).astype(f"u{dtype.itemsize}").view(dtype)
    np.save("x.npy", x)
    printed = call_json("run", save_identity(x), "x.npy")["outputs"][0]["data"]
    with np.errstate(invalid="ignore"):
        values = x.astype(np.float32)
    np.testing.assert_array_equal([float(value) for value in printed], values)

    Path("x.json").write_text(json.dumps(printed))
    again = call_json("run", save_identity(x), "x.json")["outputs"][0]["data"]
    assert again == printed
    if "float" in name:
        assert "cannot hold" in failure("run", save_identity((dtype, None)), "x=1e39")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    save("in.npz", x=X)
    call("run", save_identity(X), "in.npz", "--select", "y", "--select", "x", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert_same([saved[name] for name in ("x", "y")], [X, X])


def test_json_inputs():
    assert_same(read_as((np.float32, None), "x=[[1, 2.5]]"), np.float32([[1, 2.5]]), 0)
    Path("in.json").write_text('\ufeff{"x": -9007199254740993}')
    assert_same(read_as((np.int64, None), "in.json"), np.array(-9007199254740993))
    sequence = helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(TensorProto.INT8, None)
    )
    call("run", save_identity(sequence), "x=[[1], [2, 3]]", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"y/0": [1], "y/1": [2, 3]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[1], [1, 2]]", "differ in length"),
        ("[1, [2]]", "differ in length"),
        ("[1.5]", "cannot hold 1.5"),
        ("[256]", "cannot hold 256"),
        ("nowhere.npy", "neither a file nor JSON"),
    ],
)
def test_bad_json(text, message):
    assert message in failure("run", save_identity((np.uint8, None)), f"x={text}")


def picture(width=40, height=30):
    smooth = np.random.default_rng(0).integers(40, 215, (6, 8, 3), np.uint8)
    return Image.fromarray(smooth).resize((width, height), Image.Resampling.BILINEAR)


@pytest.mark.parametrize("suffix", ["npy", "npz", "png", "jpg"])
def test_a_file_that_is_cut_short_is_refused(suffix):
    path = Path(f"x.{suffix}")
    if suffix.startswith("np"):
        np.save(path, X) if suffix == "npy" else np.savez(path, x=X)
    else:
        picture().save(path)
    model = save_identity(X if suffix.startswith("np") else (np.uint8, ["h", "w", 3]))
    whole = path.read_bytes()
    for size in [0, 3, 7, 11, *range(20, len(whole) - 30, len(whole) // 8)]:
        path.write_bytes(whole[:size])
        assert path.name in failure("run", model, path)


def test_damaged_and_unusable_arrays():
    model = save_identity(X)
    for array, message in [
        (X.astype(object), "pickled"),
        (X.astype(complex), "c16"),
        (np.zeros(2, "i4,f4"), "records"),
    ]:
        np.save("x.npy", array)
        assert message in failure("run", model, "x.npy")
    with open("x.npy", "wb") as file:
        header = {"descr": "<i8", "fortran_order": False, "shape": (2**40, 2**40)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "bad shape" in failure("run", model, "x.npy")
    np.savez("x.npz", x=X)
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(b"\x17\0\0", b"\x18\0\0", 1))
    assert "CRC" in failure("run", model, "x.npz")


BYTES = (np.uint8, ["h", "w", 3])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png(mode):
    picture().convert(mode).save("x.png")
    assert_same(read_as(BYTES, "x.png"), np.asarray(Image.open("x.png").convert("RGB")))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_comes_upright(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    picture().save("x.jpg", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open("x.jpg")))
    np.testing.assert_allclose(read_as(BYTES, "x.jpg").astype(int), expected, atol=2)


@pytest.mark.parametrize("size", [(17, 11), (90, 75)])
@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_resizing_agrees_with_pillow(size, name):
    picture().save("x.png")
    actual = read_as(BYTES, "x.png", "--resize", "{}x{}".format(*size), "--filter", name)
    expected = np.asarray(picture().resize(size, Image.Resampling[name.upper()]))
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


def test_cropping_and_normalising():
    picture().save("x.png")
    planar = (np.float32, ["n", 3, 12, 12])
    pixels = np.asarray(picture().resize((20, 15)).crop((4, 2, 16, 14))) / 255
    expected = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    actual = read_as(planar, "x.png", "--resize", 15, "--normalize", "imagenet")
    np.testing.assert_allclose(actual, expected.transpose(2, 0, 1)[None], atol=0.025)

    pixels = np.asarray(picture().resize((16, 12)).crop((2, 0, 14, 12))) / 255
    actual = read_as(planar, "x.png", "--mean", "0.5", "--std", "1,2,4", "--bgr")
    expected = ((pixels - 0.5) / [1, 2, 4]).transpose(2, 0, 1)[None, ::-1]
    np.testing.assert_allclose(actual, expected, atol=0.005)

    grey = read_as((np.float32, [1, 1, 30, 40]), "x.png")
    np.testing.assert_allclose(grey[0, 0], np.asarray(picture().convert("L")) / 255, atol=0.003)
    assert "larger --resize" in failure("run", "identity.onnx", "x.png", "--resize", 8)
    assert "pixels" in failure("run", save_identity(BYTES), "x.png", "--resize", 16384)


def test_sound():
    def tone(hertz, rate):
        return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)

    channels = np.stack([tone(440, 44100), tone(12000, 44100)], axis=1)
    with wave.open("x.wav", "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes(np.round(channels * 32768).astype("<i2").tobytes())
    like = (np.float32, [1, "samples"])
    np.testing.assert_allclose(read_as(like, "x.wav")[0], channels.mean(axis=1), atol=1e-4)
    # The high tone is past the new rate's limit, so it must vanish and leave no alias.
    slower = read_as(like, "x.wav", "--rate", 16000)[0]
    np.testing.assert_allclose(slower[20:-20], tone(440, 16000)[20:-20] / 2, atol=1e-3)
    standard = read_as(like, "x.wav", "--normalize", "standard")
    np.testing.assert_allclose([standard.mean(), standard.std()], [0, 1], atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\nélan",
        "\ufeffcat\r\nsea lion\r\nélan\r\n\r\n",
        '["cat", "sea lion", "élan"]',
        '{"id2label": {"2": "élan", "0": "cat", "1": "sea lion"}}',
    ],
)
def test_labels(text):
    Path("labels").write_bytes(text.encode())
    model = save_identity((np.float32, None))
    top = call_json(
        "run", model, "x=[[0, 2, 1], [0.7, 0.1, 0.2]]", "--labels", "labels", "--top", 2
    )["top"]
    assert [[entry["label"] for entry in row] for row in top] == [
        ["sea lion", "élan"],
        ["cat", "élan"],
    ]
    probabilities = [row[0]["probability"] for row in top]
    assert probabilities == pytest.approx([np.e**2 / np.exp([0, 2, 1]).sum(), 0.7])
    Path("labels.json").write_text("```\n[]\n```")
    assert "line 1" in failure("run", model, "x=[1, 2, 3]", "--labels", "labels.json")
    assert "2 classes, but there are 3 labels" in failure(
        "run", model, "x=[1, 2]", "--labels", "labels"
    )
