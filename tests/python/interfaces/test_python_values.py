"""What the Python package takes as an input, and what it gives back."""

import gc
import sys
import tracemalloc
from collections import UserDict

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import sprat
from helpers import assert_same, make_model, node

OWN_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
EXTRA_TYPES = (
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    "float4_e2m1fn int4 uint4 int2 uint2"
)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def identity(like, **options):
    if isinstance(like, type | np.dtype):
        like = (like, None)
    model = make_model(node("Identity", "x"), {"x": like})
    return sprat.load(model.SerializeToString(), **options)


@pytest.mark.parametrize("name", f"{OWN_TYPES} {EXTRA_TYPES}".split())
def test_every_element_type(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    x = np.array([[1, 1, 1], [0, 1, -2]], np.float32).astype(np.int8).astype(dtype)
    model = identity(dtype)
    y = model.run({"x": x})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x.tobytes())
    assert model.inputs[0].dtype == dtype


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[::-1, :, ::2],
        X.astype(">f4"),
        X.astype(">f4").T,
        np.broadcast_to(X[0, 0], (5, 4)),
        unaligned(X),
        X[:, :0],
        X[0, 0, 1, ...],
        X[0, 0, 1],
        memoryview(X),
    ],
)
def test_any_strides_and_byte_order(x):
    assert_same(identity(np.float32).run(x)["y"], np.array(x, np.float32), 0)


def test_a_dense_input_is_not_copied():
    model = sprat.load(
        make_model(node("Shape", "x"), {"x": (np.float32, ["n"])}).SerializeToString()
    )
    x = np.zeros(1_000_000, np.float32)
    peaks = []
    for given in (x, x[::-1]):
        tracemalloc.start()
        assert model.run(given)["y"].tolist() == [len(x)]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < x.nbytes / 100 < x.nbytes <= peaks[1]


def test_outputs_are_the_callers_own():
    model = identity(np.float32)
    state = model.state()
    x = X.copy()
    results = [runner.run(x + k)["y"] for k, runner in enumerate((model, state, state, model))]
    same = model.run(x)["y"]
    same[...] = -1
    del model, state
    gc.collect()
    np.testing.assert_array_equal(x, X)
    for k, y in enumerate(results):
        np.testing.assert_array_equal(y, X + k)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        (np.float32, [[1, 2.5]]),
        (np.float16, 3),
        (np.int32, (1, -2)),
        (np.uint8, range(3)),
        (np.uint64, [2**64 - 1]),
        (np.int64, []),
        (np.bool_, True),
        (ml_dtypes.bfloat16, [0.5]),
        (ml_dtypes.int4, [-8, 7]),
    ],
)
def test_lists_and_numbers_take_the_inputs_type(dtype, given):
    assert_same(identity(dtype).run({"x": given})["y"], np.array(given, dtype), 0)


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        (np.int64, [1.5], "expected int64 values, got float64"),
        (np.uint8, [256], "out of the range of uint8"),
        (np.uint64, [-1], "out of the range of uint64"),
        (np.int64, [2**63], "out of the range of int64"),
        (np.bool_, [2], "expected bool"),
        (np.float32, ["1"], "expected float32"),
        (np.float32, [[1], [1, 2]], "inhomogeneous"),
        (np.float32, np.zeros(2), "float64"),
        (np.float32, np.zeros(2, np.complex64), "complex64"),
        (np.float32, np.zeros((1,) * 13, np.float32), "13"),
        (np.float32, object(), "object"),
        (object, [1], "str or bytes"),
    ],
)
def test_nothing_is_converted_at_a_loss(dtype, given, message):
    with pytest.raises(sprat.Error, match=message) as raised:
        identity(dtype).run({"x": given})
    assert "'x'" in str(raised.value)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_dlpack():
    assert_same(identity(np.float32).run(OnlyDLPack(X.T))["y"], X.T, 0)


@pytest.mark.models
@pytest.mark.parametrize(
    "name",
    ["float32", "bool", "int64", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz"],
)
def test_pytorch_tensors(name):
    import torch

    x = torch.tensor(X).to(getattr(torch, name))[:, 1:].permute(2, 0, 1)
    y = identity(np.dtype(getattr(ml_dtypes, name, name))).run(x)["y"]
    np.testing.assert_array_equal(y.astype(np.float32), x.float().numpy())


WORDS = ["", "naïve", "日本語", "a\0b"]


@pytest.mark.parametrize(
    "given",
    [
        WORDS,
        np.array(WORDS),
        np.array(WORDS, object),
        np.array(WORDS, np.dtypes.StringDType()),
        np.array([word.encode() for word in WORDS]),
        np.array(WORDS[::-1], object)[::-1],
    ],
)
def test_strings(given):
    y = identity(object).run({"x": given})["y"]
    assert (y.dtype, y.tolist()) == (object, WORDS)


def test_bytes_that_are_not_utf8_survive():
    model = identity(object)
    y = model.run(model.run([b"\xff\xfe"])["y"])["y"]
    assert y[0].encode(errors="surrogateescape") == b"\xff\xfe"


@pytest.mark.parametrize("count", [0, 1, 300])
def test_sequences(count):
    model = identity(helper.make_sequence_type_proto(FLOATS))
    items = [np.full((i % 3, 2), i, np.float32).T for i in range(count)]
    assert_same(model.run({"x": items})["y"], items, 0)
    assert model.inputs[0].type == "sequence<float32>"


def test_maps():
    model = identity(helper.make_map_type_proto(TensorProto.STRING, FLOATS))
    assert model.run({"x": {"a": 1.5, "é": -2}})["y"] == {"a": 1.5, "é": -2.0}
    with pytest.raises(sprat.Error, match="pass a dict"):
        model.run({"x": [1.5]})


def test_optionals():
    model = identity(helper.make_optional_type_proto(FLOATS))
    assert model.run({})["y"] is None
    assert model.run({"x": None})["y"] is None
    assert_same(model.run({"x": X})["y"], X, 0)


def test_any_mapping_feeds():
    assert_same(identity(np.float32).run(UserDict(x=X))["y"], X, 0)


def test_a_run_keeps_no_reference():
    model = identity(np.float32)
    x, wrong = X.copy(), X.astype(np.int8)
    before = [sys.getrefcount(value) for value in (x, wrong, model)]
    dtype_before = sys.getrefcount(x.dtype)
    for _ in range(50):
        model.run({"x": x})
        model.run(x.T, ["y"])
        model.state().run(x)
        with pytest.raises(sprat.Error):
            model.run({"x": wrong})
    gc.collect()
    assert [sys.getrefcount(value) for value in (x, wrong, model)] == before
    # The whole process shares the type, so only a drift with the number of runs is a leak.
    assert abs(sys.getrefcount(x.dtype) - dtype_before) < 50
