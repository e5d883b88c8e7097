"""The imports that are composed from views, on shapes that are fixed, symbolic and unknown."""

import numpy as np
import pytest

import sprat
from helpers import check, make_model, node, run_sprat


@pytest.fixture(params=["fixed", "symbolic", "unknown"])
def model_of(request):
    def build(nodes, x, **more):
        symbols = [f"n{axis}" for axis in range(x.ndim)]
        shape = {"fixed": x.shape, "symbolic": symbols, "unknown": None}[request.param]
        return make_model(nodes, {"x": (x.dtype, shape)}, **more)

    return build


def numbers(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("shape", [(), (2, 3, 4), (0, 3, 4), (2, 3, 0)])
def test_flatten_and_size(model_of, shape):
    x = numbers(*shape)
    check(model_of(node("Size", "x"), x), {"x": x}, [np.array(x.size)])
    for axis in range(-x.ndim, x.ndim + 1):
        sizes = [np.prod(part, dtype=int) for part in (shape[:axis], shape[axis:])]
        check(model_of(node("Flatten", "x", axis=axis), x), {"x": x}, [x.reshape(sizes)])


@pytest.mark.parametrize("shape", [(2, 3, 1), (0, 2, 2)])
@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 1, 3), (1, 0, 2)])
def test_tile(model_of, shape, repeats):
    x = numbers(*shape)
    model = model_of(node("Tile", "x r"), x, constants={"r": repeats})
    check(model, {"x": x}, [np.tile(x, repeats)])


@pytest.mark.parametrize(
    ("split", "options", "ends"),
    [
        (node("Split", "x", "a b c", axis=-1), {"opset": 13}, [2, 4]),
        (node("Split", "x", "a b c d", axis=1, num_outputs=4), {}, [2, 4, 6]),
        (node("Split", "x", "a b c", axis=1, split=[5, 0, 1]), {"opset": 11}, [5, 5]),
        (node("Split", "x s", "a b", axis=-1), {"constants": {"s": [2, 4]}}, [2]),
    ],
)
def test_split(model_of, split, options, ends):
    x = numbers(2, 6)
    check(model_of(split, x, **options), {"x": x}, np.split(x, ends, 1))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("batch", [0, 2])
def test_blocks_of_pixels(model_of, mode, batch):
    x = numbers(batch, 18, 2, 4)
    spread = node("DepthToSpace", "x", "wide", blocksize=3, mode=mode)
    check(model_of(spread, x), {"x": x})
    back = node("SpaceToDepth", "wide", blocksize=3, mode=mode)
    check(model_of([spread, back], x, opset=28), {"x": x}, [x])


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        (node("Split", "x", "a b", axis=1), {"opset": 13}, "equal parts"),
        (node("Split", "x s", "a b"), {"constants": {"s": [1, 2]}}, "do not add up"),
        (node("Split", "x s", "a b"), {"constants": {"s": [3, -1]}}, "negative"),
        (node("Split", "x s", "a b"), {"constants": {"s": [1, 1, 0]}}, "one size for each"),
        (node("Split", "x", "a b", num_outputs=3), {}, "has 2 outputs"),
        (node("Tile", "x r"), {"constants": {"r": [1, 1, 1]}}, "one element for each axis"),
        (node("Flatten", "x", axis=3), {}, "out of range"),
        (node("Transpose", "x", perm=[0, 0]), {}, "(?i)transpose"),
        (node("Dropout", "x r t"), {"constants": {"r": 1.0, "t": True}}, "below 1"),
    ],
)
def test_bad_requests(model_of, bad, options, message):
    x = numbers(2, 3)
    for plain in (True, False):
        with pytest.raises(sprat.Error, match=message):
            run_sprat(model_of(bad, x, **options), {"x": x}, plain=plain)


def test_checks_that_are_proven_cost_nothing():
    model = make_model(
        node("Split", "x s", "a b"), {"x": (np.float32, ["n"])}, constants={"s": [2, 4]}
    )

    def operators(**options):
        description = sprat.load(model.SerializeToString(), **options).describe("simplified")
        return {step.op for step in description.nodes}

    assert "check" in operators()
    assert "check" not in operators(shapes={"n": 6})
