"""Resize, beside the time that it takes to copy its input and its output."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bench.onnx_rows import ENGINES, Job, Operator, operator_row, write_graph
from bench.row import Row, Run
from bench.zoo import Feeds

# Channels, the input's sides, and the output's.
SIZES = {"up": (21, (64, 64), (512, 512)), "down": (3, (1080, 1920), (360, 480))}
CUBIC_SIZES = SIZES | {"up": (3, (256, 256), (512, 512))}


def _shapes(mode: str, direction: str, layout: str) -> list[tuple[int, ...]]:
    channels, *sides = (CUBIC_SIZES if mode == "cubic" else SIZES)[direction]
    return [(1, channels, *hw) if layout == "planar" else (1, *hw, channels) for hw in sides]


def _resize(mode: str, source: tuple[int, ...], result: tuple[int, ...]) -> Operator:
    x = np.random.default_rng(0).random(source, np.float32)
    constants: Feeds = {"sizes": np.array(result, np.int64)}
    attributes = {"mode": mode}
    if mode == "nearest":
        # As PyTorch exports it.
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return Operator("Resize", {"x": x}, constants, attributes, ["x", "", "", "sizes"])


def _through_planar(mode: str, direction: str, job: Job) -> Any:
    """The result for a channels-last image. Some peers refuse that layout, or get it wrong."""
    planar = _resize(mode, *_shapes(mode, direction, "planar"))
    planar.feeds["x"][:] = job.feeds["x"].transpose(0, 3, 1, 2)
    with tempfile.TemporaryDirectory() as folder:
        (result,) = ENGINES["onnxruntime"](write_graph(planar, Path(folder)), 1)()
    return result.transpose(0, 2, 3, 1)


def _copy(result: tuple[int, ...], job: Job, threads: int) -> Run:
    sources = [job.feeds["x"], np.ones(result, np.float32)]
    pairs = [(np.empty_like(source), source) for source in sources]

    def run() -> Any:
        for destination, source in pairs:
            np.copyto(destination, source)
        return []

    return run


def _row(mode: str, direction: str, layout: str) -> Row:
    source, result = _shapes(mode, direction, layout)
    return operator_row(
        f"resize/{mode}/{direction}/{layout}",
        partial(_resize, mode, source, result),
        engines=ENGINES | {"copying": partial(_copy, result)},
        reference=None if layout == "planar" else partial(_through_planar, mode, direction),
        yardsticks=("copying",),
        target=1.0 if mode == "nearest" else 4.0,
    )


ROWS = [
    _row(*choice)
    for choice in product(
        ("linear", "cubic", "nearest"), ("up", "down"), ("planar", "channels-last")
    )
]
