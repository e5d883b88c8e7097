"""Single operators: the cost of a call, matrix products named MxKxN, and 8-bit convolutions."""

from functools import partial

import numpy as np

from bench.onnx_rows import ENGINES, Operator, operator_row
from bench.row import Row
from bench.zoo import Feeds

# ncnn takes the first axis for a batch, which a matrix lacks.
MATRIX_ENGINES = {name: engine for name, engine in ENGINES.items() if name != "ncnn"}


def _relu() -> Operator:
    return Operator("Relu", {"x": np.array([[1, -2, 3, -4]], np.float32)}, {}, {})


def _product(m: int, k: int, n: int, constant: bool) -> Operator:
    random = np.random.default_rng(0)
    a = {"a": random.standard_normal((m, k), np.float32)}
    b = {"b": random.standard_normal((k, n), np.float32)}
    return Operator("MatMul", a, b, {}) if constant else Operator("MatMul", a | b, {}, {})


def _product_row(m: int, k: int, n: int, constant: bool = True) -> Row:
    name = f"matmul/{m}x{k}x{n}" + ("" if constant else "-variable")
    return operator_row(name, partial(_product, m, k, n, constant), engines=MATRIX_ENGINES)


def _byte_convolution(inputs: int, outputs: int, groups: int, size: int) -> Operator:
    random = np.random.default_rng(0)
    x = random.integers(0, 128, (1, inputs, size, size), np.uint8)  # small, so no peer saturates
    constants: Feeds = {
        "x_scale": np.array(0.02, np.float32),
        "x_zero": np.array(3, np.uint8),
        "w": random.integers(-64, 64, (outputs, inputs // groups, 3, 3), np.int8),
        "w_scale": np.array(2**-6, np.float32),
        "w_zero": np.array(0, np.int8),
        "y_scale": np.array(0.3, np.float32),
        "y_zero": np.array(128, np.uint8),
    }
    return Operator("QLinearConv", {"x": x}, constants, {"group": groups})


def _byte_convolution_row(name: str, *sizes: int) -> Row:
    make = partial(_byte_convolution, *sizes)
    return operator_row(f"qlinearconv/{name}", make, engines=MATRIX_ENGINES, tolerance=1e-3)


ROWS = [
    operator_row("call", _relu, target=2.0),
    _product_row(1, 768, 3072),
    _product_row(16, 384, 1536),
    _product_row(128, 768, 768),
    _product_row(1024, 1024, 1024),
    _product_row(197, 331, 509, constant=False),
    _byte_convolution_row("3-channels", 3, 32, 1, 112),
    _byte_convolution_row("32-groups", 128, 128, 32, 28),
]
