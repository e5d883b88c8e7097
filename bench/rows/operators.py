"""Single operators: the cost of a call from Python, and matrix products named MxKxN."""

from functools import partial

import numpy as np

from bench.onnx_rows import ENGINES, Operator, operator_row
from bench.row import Row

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


ROWS = [
    operator_row("call", _relu, target=2.0),
    _product_row(1, 768, 3072),
    _product_row(16, 384, 1536),
    _product_row(128, 768, 768),
    _product_row(1024, 1024, 1024),
    _product_row(197, 331, 509, constant=False),
]
