"""`cache` keeps packed weights in a folder, and never misreads one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import sprat
import sprat.onnxruntime as ort
from command import call, failure
from helpers import make_model, node, normal


def product(rng, rows=20, shape=(200, 300), dtype=np.float32):
    x = normal(rng, rows, shape[-2]).astype(dtype)
    return node("MatMul", "x w"), x, {"w": normal(rng, *shape).astype(dtype)}


def blocks(rng):
    sizes = {"K": 512, "N": 512, "bits": 4, "block_size": 32}
    codes = rng.integers(256, size=(512, 16, 16), dtype=np.uint8)
    layer = node("MatMulNBits", "x w s", domain="com.microsoft", **sizes)
    return layer, normal(rng, 5, 512), {"w": codes, "s": normal(rng, 512, 16)}


def convolution(rng, x_shape, w_shape, op="Conv", **attributes):
    return node(op, "x w", **attributes), normal(rng, *x_shape), {"w": normal(rng, *w_shape)}


LAYERS = {
    "product": product,
    "stack": lambda rng: product(rng, shape=(3, 200, 100)),
    "doubles": lambda rng: product(rng, dtype=np.float64),
    "blocks": blocks,
    "pointwise": lambda rng: convolution(rng, (1, 128, 9, 9), (256, 128, 1, 1)),
    "groups": lambda rng: convolution(rng, (1, 128, 9, 9), (64, 64, 3, 3), group=2, strides=[2, 2]),
    "winograd": lambda rng: convolution(rng, (1, 64, 40, 40), (64, 64, 3, 3)),
    "small-map": lambda rng: convolution(rng, (1, 128, 9, 9), (128, 128, 3, 3)),
    "folded": lambda rng: convolution(rng, (1, 3, 99, 99), (128, 3, 7, 7), strides=[2, 2]),
    "depthwise": lambda rng: convolution(rng, (1, 512, 9, 9), (512, 1, 7, 7), group=512),
    "transposed": lambda rng: convolution(rng, (1, 64, 9, 9), (64, 64, 3, 3), "ConvTranspose"),
}


def serialised(layer, x, constants):
    return make_model(layer, {"x": x}, constants=constants).SerializeToString()


def entries(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


def mapped(folder):
    return str(folder.resolve()) in Path("/proc/self/maps").read_text()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Leaves model.onnx and x.npy in the current folder, and gives their result."""
    monkeypatch.chdir(tmp_path)
    layer, x, constants = product(np.random.default_rng(0))
    onnx.save(make_model(layer, {"x": x}, constants=constants), "model.onnx")
    np.save("x.npy", x)
    return sprat.load("model.onnx").run(x)["y"]


def run_saved():
    return sprat.load("model.onnx", cache="cache").run(np.load("x.npy"))["y"]


@pytest.mark.parametrize("precision", ["full", "fast", "int8"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_second_load_maps_the_same_results(name, precision, tmp_path):
    layer, x, constants = LAYERS[name](np.random.default_rng(0))
    source, folder = serialised(layer, x, constants), tmp_path / "made/here"
    expected = sprat.load(source, precision=precision).run(x)["y"]
    np.testing.assert_array_equal(
        sprat.load(source, precision=precision, cache=folder).run(x)["y"], expected
    )
    filled = entries(folder)
    assert not mapped(folder)
    model = sprat.load(source, precision=precision, cache=folder)
    np.testing.assert_array_equal(model.run(x)["y"], expected)
    assert entries(folder) == filled
    if precision == "full":
        assert mapped(folder)
        np.testing.assert_array_equal(model.run(x, outputs=["w"])["w"], constants["w"])


@pytest.mark.parametrize(
    ("name", "changed"), [("product", "w"), ("blocks", "s"), ("winograd", "w")]
)
def test_one_changed_number_is_another_entry(name, changed, tmp_path):
    layer, x, constants = LAYERS[name](np.random.default_rng(0))
    for count in (1, 2):
        source = serialised(layer, x, constants)
        result = sprat.load(source, cache=tmp_path).run(x)["y"]
        np.testing.assert_array_equal(result, sprat.load(source).run(x)["y"])
        assert len(entries(tmp_path)) == count
        constants[changed].flat[4321] += 1


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:64],
        lambda data: data[:-4096],
        lambda data: data + bytes(64),
        lambda data: bytes(len(data)),
        *(lambda data, at=at: flipped(data, at) for at in (0, 300, 100_000)),
    ],
)
def test_a_damaged_entry_is_rebuilt(damage, saved):
    run_saved()
    (entry,) = Path("cache").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    np.testing.assert_array_equal(run_saved(), saved)
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_rebuilt_and_a_link_is_not_followed(saved):
    layer, x, constants = product(np.random.default_rng(1))
    sprat.load(serialised(layer, x, constants), cache="other").run(x)
    run_saved()
    (entry,), (other,) = Path("cache").iterdir(), Path("other").iterdir()
    before = other.read_bytes()
    entry.unlink()
    entry.symlink_to(other.resolve())
    np.testing.assert_array_equal(run_saved(), saved)
    assert other.read_bytes() == before


RUN = "import numpy, sprat; sprat.load('model.onnx', cache='cache').run(numpy.load('x.npy'))"


def test_processes_fill_one_folder_at_once_with_the_same_bytes(saved):
    for process in [subprocess.Popen([sys.executable, "-c", RUN]) for _ in range(4)]:
        assert process.wait() == 0
    (entry,) = Path("cache").iterdir()
    theirs = entry.read_bytes()
    entry.unlink()
    np.testing.assert_array_equal(run_saved(), saved)
    assert entry.read_bytes() == theirs


def test_other_kernels_have_other_entries(saved):
    run_saved()
    subprocess.run(
        [sys.executable, "-c", RUN], env=os.environ | {"SPRAT_ISA": "portable,-f16"}, check=True
    )
    assert len(entries(Path("cache"))) == 2


def test_the_folder_is_private_and_stays_where_it_was_named(saved, tmp_path, monkeypatch):
    model, x = sprat.load("model.onnx", cache="cache"), np.load("x.npy")
    monkeypatch.chdir("/")
    model.run(x)
    assert len(entries(tmp_path / "cache")) == 1
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("folder", ["x.npy", "x.npy/below", "/proc"])
def test_a_folder_that_cannot_be_written_is_an_error(folder, saved):
    with pytest.raises(sprat.Error, match=f"cannot write to the cache '{folder}'"):
        sprat.load("model.onnx", cache=folder)
    assert "cannot write to the cache" in failure("run", "model.onnx", "x.npy", "--cache", folder)


def test_a_run_says_when_the_folder_has_gone_and_recovers(saved):
    model = sprat.load("model.onnx", cache="cache")
    Path("cache").rmdir()
    with pytest.raises(sprat.Error, match="cannot write to the cache"):
        model.run(np.load("x.npy"))
    Path("cache").mkdir()
    np.testing.assert_array_equal(model.run(np.load("x.npy"))["y"], saved)


def test_the_command_and_the_drop_in_share_it(saved):
    call("run", "model.onnx", "x.npy", "--cache", "cache", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), saved)
    filled = entries(Path("cache"))
    options = ort.SessionOptions()
    options.add_session_config_entry("sprat.cache", "cache")
    session = ort.InferenceSession("model.onnx", options)
    np.testing.assert_array_equal(session.run(None, {"x": np.load("x.npy")})[0], saved)
    assert mapped(Path("cache"))
    assert entries(Path("cache")) == filled
