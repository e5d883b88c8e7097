"""SPRAT_ISA turns each instruction set, extension and weight format on or off."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import sprat
from helpers import make_model, node, relative_error

RUN = """
import sys, numpy as np, sprat
model = sprat.load(sys.argv[1] + "/model.onnx", threads=1, precision=sys.argv[2])
np.save(sys.argv[1] + "/y.npy", model.run({"x": np.load(sys.argv[1] + "/x.npy")})["y"])
print(sprat.isa(), model.precision)
"""


def run(folder, setting, precision="full"):
    command = [sys.executable, "-c", RUN, folder, precision]
    environment = os.environ | {"SPRAT_ISA": setting}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "y.npy"), *done.stdout.split()


def write(folder, operator, x_shape, w_shape):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in (x_shape, w_shape))
    model = make_model(node(operator, "x w"), {"x": (np.float32, x_shape)}, constants={"w": w})
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", x)


@pytest.mark.parametrize(
    ("on", "off", "precision", "flag"),
    [
        ("avx512,+paired", "avx512,-paired", "full", "avx512f"),
        ("avx512,+vnni", "avx512,+vnni,-int16", "fast", "avx512_vnni"),
        ("avx2", "avx2,-int16", "fast", "avx2"),
        ("avx512,+vnni", "avx512,-vnni", "fast", "avx512_vnni"),
    ],
)
def test_a_switch_changes_how_a_product_rounds(on, off, precision, flag, tmp_path):
    with open("/proc/cpuinfo") as file:
        if flag not in file.read().split():
            pytest.skip(f"this CPU lacks {flag}")
    write(tmp_path, "MatMul", (128, 384), (384, 384))
    first, second = (run(tmp_path, setting, precision)[0] for setting in (on, off))
    assert 0 < np.linalg.norm(first - second) < 1e-3 * np.linalg.norm(second)


@pytest.mark.parametrize(
    ("setting", "asked", "given"),
    [
        ("portable", "int8", "full"),
        ("portable", "fast", "full"),
        ("avx2,-rotated", "int8", "fast"),
        ("avx2", "int8", "int8"),
    ],
)
def test_a_model_says_which_precision_it_runs_at(setting, asked, given, tmp_path):
    if setting != "portable" and sprat.isa() not in ("avx2", "avx512"):
        pytest.skip("this CPU lacks AVX2")
    write(tmp_path, "MatMul", (8, 128), (128, 128))
    assert run(tmp_path, setting, asked)[2] == given


def test_a_quantised_file_runs_on_any_cpu(tmp_path):
    write(tmp_path, "MatMul", (8, 384), (384, 128))
    x = np.load(tmp_path / "x.npy")
    small = sprat.quantize(tmp_path / "model.onnx", [x], 0.2, verbose=False)
    expected = sprat.load(tmp_path / "model.onnx").run(x)["y"]
    small.save(tmp_path / "small.tar")
    (tmp_path / "small.tar").replace(tmp_path / "model.onnx")
    for setting in ("portable", "avx2", "avx512,-vnni", "neon,-vnni"):
        assert 0 < relative_error(run(tmp_path, setting)[0], expected) < 0.05


def test_winograd_can_be_turned_off(tmp_path):
    write(tmp_path, "Conv", (1, 64, 34, 34), (64, 64, 3, 3))
    first, second = (run(tmp_path, setting)[0] for setting in ("portable", "portable,-winograd"))
    assert 0 < np.linalg.norm(first - second) < 1e-5 * np.linalg.norm(second)


def test_a_lower_set_can_be_forced(tmp_path):
    write(tmp_path, "MatMul", (2, 4), (4, 4))
    assert run(tmp_path, "portable")[1] == "portable"


@pytest.mark.parametrize("word", ["avx3", "-pared", "+"])
def test_an_unknown_word_is_refused(word, tmp_path):
    write(tmp_path, "MatMul", (2, 4), (4, 4))
    with pytest.raises(AssertionError, match="sprat.Error.*SPRAT_ISA"):
        run(tmp_path, f"portable,{word}")
