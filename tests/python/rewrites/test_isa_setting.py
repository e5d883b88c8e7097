"""SPRAT_ISA turns each instruction set, extension and weight format on or off."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from helpers import make_model, node

RUN = """
import sys, numpy as np, sprat
model = sprat.load(sys.argv[1] + "/model.onnx", threads=1, precision=sys.argv[2])
np.save(sys.argv[1] + "/y.npy", model.run({"x": np.load(sys.argv[1] + "/x.npy")})["y"])
print(sprat.isa())
"""


def run(folder, setting, precision="full"):
    command = [sys.executable, "-c", RUN, folder, precision]
    environment = os.environ | {"SPRAT_ISA": setting}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "y.npy"), done.stdout.strip()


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
