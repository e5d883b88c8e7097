"""Corners of ONNX's operators where no other engine runs, or where those disagree. The expected
values follow from each operator's text."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import sprat
from helpers import check, make_model, node, run_onnxruntime, run_sprat

f16, f32, f64 = np.float16, np.float32, np.float64
E5M2 = partial(np.array, dtype=ml_dtypes.float8_e5m2)
BIG = 2**62 + 1
CUBE = np.arange(12, dtype=f32).reshape(2, 3, 2)
ONES = np.ones((1, 1, 2, 1), f32)
VALUES = f32([2, 4]).reshape(ONES.shape)
RAMP = f32([[[0, 1, 2, 3, 4, 5]]])


def model_of(op, opset, inputs, outputs="y", ranks=True, **attributes):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    ports = feeds if ranks else {name: (x.dtype, None) for name, x in feeds.items()}
    return make_model(node(op, list(feeds), outputs, **attributes), ports, opset=opset), feeds


CORNERS = {
    "the first Tile": ("Tile", 1, [CUBE, f32(2), f32(1)], {}, np.tile(CUBE, (1, 2, 1))),
    "the first Clip has no default bound": (
        "Clip",
        1,
        [f64([1e300, -1])],
        {"min": 0.0},
        f64([1e300, 0]),
    ),
    "a legacy broadcast": (
        "Sub",
        6,
        [CUBE, f32([1, 2, 3])],
        {"broadcast": 1, "axis": 1},
        CUBE - f32([[1], [2], [3]]),
    ),
    "a legacy slope": ("PRelu", 6, [-CUBE[:, :2], f32([1, 2])], {}, -CUBE[:, :2] * f32([[1], [2]])),
    "an odd exponent past 2^24": ("Pow", 15, [f32([-1]), [2**24 + 1]], {}, f32([-1])),
    "an exponent finer than f32": ("Pow", 15, [f32([-2]), f64([2 + 1e-9])], {}, f32([np.nan])),
    "Shrink past 2^53": (
        "Shrink",
        9,
        [[BIG, -BIG, 0]],
        {"bias": 2.0},
        np.array([BIG - 2, 2 - BIG, 0]),
    ),
    "Gemm past 2^53": (
        "Gemm",
        13,
        [[[BIG]], [[1]], [3]],
        {"alpha": -1.0, "beta": -2.0},
        np.array([[-BIG - 6]]),
    ),
    "a cast to the same type saturates": (
        "Cast",
        24,
        [E5M2([np.inf, -np.inf, np.nan, 1])],
        {"to": TensorProto.FLOAT8E5M2},
        E5M2([57344, -57344, np.nan, 1]),
    ),
    "Hardmax of empty rows": ("Hardmax", 13, [np.zeros((2, 0), f32)], {}, np.zeros((2, 0), f32)),
    "zero points by row": (
        "MatMulInteger",
        10,
        [np.uint8([[1, 2], [3, 4]]), np.eye(2, dtype=np.uint8), np.uint8([1, 3])],
        {},
        np.int32([[0, 1], [0, 1]]),
    ),
    # The quotient is 125.49, which f16 rounds to 125.5.
    "division in the scale's type": (
        "QuantizeLinear",
        23,
        [f16([1001]), f16(7.977)],
        {},
        np.uint8([126]),
    ),
    "division in f64": (
        "QuantizeLinear",
        23,
        [np.int32([2**25 + 1]), f32(2**26)],
        {"precision": TensorProto.DOUBLE},
        np.uint8([1]),
    ),
    "a mask that broadcasts over keys": (
        "Attention",
        23,
        [ONES, ONES, VALUES, [[True], [False]]],
        {},
        f32([3, 0]).reshape(ONES.shape),
    ),
    "a mask that is short of keys": (
        "Attention",
        24,
        [ONES, ONES, VALUES, [[True], [False]]],
        {},
        f32([2, 0]).reshape(ONES.shape),
    ),
    "values of their own type": ("Attention", 23, [ONES, ONES, f16(VALUES)], {}, 3 * ONES),
    "a number of heads beside their axis": (
        "Attention",
        23,
        [ONES, ONES, VALUES],
        {"q_num_heads": 1, "kv_num_heads": 1},
        3 * ONES,
    ),
    "an overhang is not padding": (
        "AveragePool",
        19,
        [RAMP[..., :5]],
        {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
        f32([[[0.5, 2.5, 4]]]),
    ),
    "SAME never crops": (
        "MaxPool",
        12,
        [RAMP],
        {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"},
        f32([[[0, 3]]]),
    ),
    "ellipses that broadcast": (
        "Einsum",
        12,
        [CUBE, CUBE[0, :1].T],
        {"equation": "...i,i...->...i"},
        CUBE * CUBE[0, 0],
    ),
}


@pytest.mark.parametrize("name", CORNERS)
@pytest.mark.parametrize("ranks", [True, False], ids=["shapes", "no ranks"])
def test_corner(name, ranks):
    op, opset, inputs, attributes, expected = CORNERS[name]
    check(*model_of(op, opset, inputs, ranks=ranks, **attributes), [expected])


def test_a_rotation_from_an_offset_of_unknown_rank():
    tables = np.random.default_rng(0).normal(size=(2, 8, 1)).astype(f32)
    inputs = [CUBE[None], [2], *tables]
    model, feeds = model_of("RotaryEmbedding", 21, inputs, domain="com.microsoft")
    expected = run_onnxruntime(model, feeds)
    model.graph.input[1].type.tensor_type.ClearField("shape")
    check(model, feeds, expected)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [3, 16, 37, 2100])
def test_log_probabilities_near_zero(dtype, axis, length):
    x = np.full((5, length), -50, dtype)
    x[0, -1] = x[1, 0] = x[2, :2] = 0
    x[1, 1], x[3, 1], x[4, 2] = -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        below = f64(x) - x.max(1, keepdims=True)
        expected = below - np.log1p(np.sort(np.exp(below))[:, :-1].sum(1, keepdims=True))
    expected[3:] = np.nan
    (result,) = run_sprat(*model_of("LogSoftmax", 13, [x if axis else x.T], axis=axis))
    np.testing.assert_allclose(result if axis else result.T, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gemm", [CUBE[0, :1], CUBE[0, :2], CUBE[0]], {}, "C is float32.3,2., which does not"),
        ("Einsum", [CUBE], {"equation": "ijk\0->k"}, "holds a zero byte"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(sprat.Error, match=message):
        run_sprat(*model_of(op, 21, inputs, **attributes))


def test_a_slice_backwards_to_the_largest_end_is_empty():
    x = np.arange(5, dtype=np.float32)
    constants = {"start": [4], "end": [2**63 - 1], "axis": [0], "step": [-1]}
    model = make_model(node("Slice", "x start end axis step"), {"x": x}, constants=constants)
    check(model, {"x": x}, [x[4 : 2**63 - 1 : -1]])
