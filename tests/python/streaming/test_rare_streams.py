"""Operators that seldom lie in a signal's path stream along the axes that they leave alone."""

import random

import numpy as np
import pytest

import sprat
from helpers import assert_same, make_model, node, run_onnxruntime
from nnef_files import noise
from random_signals import stream_in_pieces

LENGTH = 12


def streamed(model, feeds, axis, pulse):
    loaded = sprat.load(model.SerializeToString(), threads=1)
    pieces = stream_in_pieces(lambda: loaded.stream("T", pulse), feeds, axis, random.Random(0))
    return [pieces[output.name] for output in loaded.outputs]


def indices_below(top):
    return [
        node("Mul", "x gain", "spread"),
        node("Cast", "spread", "whole", to=7),
        node("Mod", f"whole {top}", "i"),
    ]


CONSTANTS = {
    "gain": np.float32(1000),
    "two": np.int64([2]),
    "count": np.int64(2),
    "one": np.int64(1),
    "table": noise(2, 2, 5),
    "picks": np.int64([[1], [0], [1]]),
    "image": noise(2, 3, 4, 5),
    "filters": noise(2, 3, 2, 2),
    "scales": np.float32([0.1, 0.03]),
    "zeros": np.int8([0, 3]),
}


@pytest.mark.parametrize(
    ("nodes", "free_axes"),
    [
        ([node("ArgMax", "x", axis=1, keepdims=0)], [0, 2, 3]),
        ([node("ArgMin", "x", axis=-2)], [0, 1, 3]),
        ([node("TopK", "x two", "y places", axis=1)], [0, 2, 3]),
        ([node("DFT", "x _ one")], [0, 2]),
        ([node("Det", "x")], [0, 1]),
        ([node("GatherND", "x picks")], [1, 2, 3]),
        ([*indices_below("count"), node("GatherND", "table i")], [0, 1, 2]),
        (
            [*indices_below("count"), node("ScatterElements", "x i x", axis=1, reduction="add")],
            [0, 2, 3],
        ),
        ([node("GridSample", "image x")], [1, 2]),
        ([node("GridSample", "x x")], [0]),
        ([node("ConvTranspose", "x filters", strides=[2, 1])], [0, 2, 3]),
        ([node("QuantizeLinear", "x scales zeros", axis=1)], [0, 2, 3]),
    ],
    ids=lambda value: value[-1].op_type if hasattr(value[-1], "op_type") else "",
)
def test_a_stream_is_right_or_refused(nodes, free_axes):
    used = {name: x for name, x in CONSTANTS.items() if any(name in n.input for n in nodes)}
    for axis in range(4):
        shape = ["T" if a == axis else 2 for a in range(4)]
        model = make_model(nodes, {"x": (np.float32, shape)}, constants=used, opset=21)
        feeds = {"x": noise(*[LENGTH if a == axis else 2 for a in range(4)])}
        if axis in free_axes:
            assert_same(streamed(model, feeds, axis, 2), run_onnxruntime(model, feeds))
        else:
            with pytest.raises(sprat.Error):
                streamed(model, feeds, axis, 2)


def test_time_that_is_folded_into_the_batch_is_delayed():
    nodes = [
        node("Conv", "x w", "late", pads=[1, 1]),
        *(node("Transpose", name, f"{name}_turned", perm=[0, 2, 1]) for name in ("x", "late")),
        *(node("Reshape", f"{name}_turned rows", f"{name}_rows") for name in ("x", "late")),
        node("Sub", "x_rows late_rows", "both"),
        node("Reshape", "both apart"),
    ]
    constants = {"w": noise(3, 3, 3), "rows": np.int64([-1, 3]), "apart": np.int64([2, -1, 3])}
    model = make_model(nodes, {"x": (np.float32, [2, 3, "T"])}, constants=constants)
    feeds = {"x": noise(2, 3, LENGTH)}
    assert_same(streamed(model, feeds, 2, 4), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_to_a_length_that_is_computed_in_floats(mode):
    nodes = [
        node("Shape", "x", "length", start=2),
        node("Cast", "length", "real", to=1),
        node("Mul", "real half_more", "longer"),
        node("Add", "longer longer", "thrice"),
        node("Sub", "thrice real", "twice"),
        node("Cast", "twice", "wanted", to=7),
        node("Concat", "front wanted", "sizes", axis=0),
        node("Resize", "x _ _ sizes", mode=mode),
    ]
    constants = {"half_more": np.float32(1.5), "front": np.int64([1, 3])}
    model = make_model(nodes, {"x": (np.float32, [1, 3, "T"])}, constants=constants, opset=19)
    feeds = {"x": noise(1, 3, LENGTH)}
    assert_same(streamed(model, feeds, 2, 3), run_onnxruntime(model, feeds))
