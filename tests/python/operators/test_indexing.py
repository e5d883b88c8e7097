"""Gathering, scattering, padding and selecting, against NumPy on seeded random cases."""

import numpy as np
import pytest

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_sprat

TYPES = [np.float32, np.float64, np.int64, np.int16, np.uint8, np.float16, bool, object]
seeds = pytest.mark.parametrize("seed", range(32))


def random_shape(rng, least_rank=1):
    return rng.choice([1, 2, 3, 5, 7], rng.integers(least_rank, 5))


def random_data(rng, shape, dtype):
    numbers = np.asarray(rng.integers(0, 2 if dtype is bool else 9, shape))
    return numbers.astype(str).astype(object) if dtype is object else numbers.astype(dtype)


def start(seed, least_rank=1, types=TYPES):
    rng = np.random.default_rng(seed)
    return rng, random_data(rng, random_shape(rng, least_rank), types[seed % len(types)])


def check_op(op, inputs, expected, rng=None, opset=24, **attributes):
    """With `rng`, the first input is a view in a random order, and the others may be constants."""
    feeds = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    expected = expected if isinstance(expected, list) else [expected]
    nodes, constants = [], {}
    if rng and feeds["in0"].ndim > 1:
        order = rng.permutation(feeds["in0"].ndim)
        feeds["in0"] = feeds["in0"].transpose(np.argsort(order)).copy()
        nodes.append(node("Transpose", "in0", "view", perm=order.tolist()))
        names[0] = "view"
    if rng and rng.random() < 0.5:
        constants = {name: feeds.pop(name) for name in names[1:] if name}
    nodes.append(node(op, names, [f"out{i}" for i in range(len(expected))], **attributes))
    check(make_model(nodes, feeds, constants=constants, opset=opset), feeds, expected)


@seeds
def test_gather(seed):
    rng, x = start(seed)
    axis = int(rng.integers(-x.ndim, x.ndim))
    size = x.shape[axis]
    indices = rng.integers(-size, size, rng.integers(0, 4, rng.integers(3)))
    indices = np.asarray(indices, rng.choice([np.int32, np.int64]))
    expected = np.asarray(np.take(x, indices, axis), x.dtype)
    check_op("Gather", [x, indices], expected, rng, axis=axis)


@pytest.mark.parametrize(
    "indices", [-1, 0, [2], [1, 2, 3], [4, 2, 0], [-1, -2], [1, 1], [0, 1, 3], [-1, 0]]
)
def test_gather_of_constant_indices(indices):
    x = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
    model = make_model(node("Gather", "x i", axis=1), {"x": x}, constants={"i": np.int64(indices)})
    check(model, {"x": x}, [x[:, indices]])


def test_sizes_pass_through_gather_and_range():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Range", "zero length one"),
    ]
    constants = {"zero": np.int64(0), "one": np.int64(1)}
    model = make_model(nodes, {"x": (np.float32, ["B", "S"])}, constants=constants)
    assert list(sprat.load(model.SerializeToString()).outputs[0].shape) == ["S"]
    check(model, {"x": np.zeros((2, 5), np.float32)}, [np.arange(5)])


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (np.int16([-32768, 32767, 30000]), [-32768, -2768, 27232]),
        (np.int64([-(2**63), 2**63 - 1, 2**63 - 1]), [-(2**63), -1, 2**63 - 2]),
        (np.int32([3, 3, 1]), []),
        (np.int32([5, 0, -2]), [5, 3, 1]),
        (np.float64([0, 1, 0.4]), [0, 0.4, 0.8]),
    ],
)
def test_range(bounds, expected):
    check_op("Range", list(bounds), np.array(expected, bounds.dtype))


def element_indices(rng, x):
    """An axis, indices along it, and the same places as NumPy indexes them."""
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = [rng.integers(1, size + 1) for size in x.shape]
    shape[axis] = rng.choice([0, 1, 4, 9, 200])
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape)
    places = list(np.indices(shape))
    places[axis] = indices
    return axis, indices.astype(rng.choice([np.int32, np.int64])), tuple(places)


def tuple_indices(rng, x, batch):
    length = rng.integers(1, x.ndim - batch + 1)
    shape = (*x.shape[:batch], *rng.choice([1, 3, 30], rng.integers(0, 3)))
    parts = [rng.integers(-size, size, shape) for size in x.shape[batch : batch + length]]
    return np.stack(parts, -1), (*np.indices(shape)[:batch], *parts)


@seeds
def test_gather_elements_and_nd(seed):
    rng, x = start(seed)
    axis, indices, places = element_indices(rng, x)
    check_op("GatherElements", [x, indices], x[places], rng, axis=axis)
    batch = int(rng.integers(x.ndim))
    indices, places = tuple_indices(rng, x, batch)
    check_op("GatherND", [x, indices], np.asarray(x[places], x.dtype), rng, batch_dims=batch)


def scattered(x, places, updates, reduction):
    y = x.copy()
    if reduction == "none":
        y[places] = updates[()]
    elif reduction == "mean":
        sums = scattered(x.astype(np.float64), places, updates, "add")
        means = sums / scattered(np.ones(x.shape), places, np.ones(updates.shape), "add")
        y = (means if x.dtype.kind == "f" else np.floor(means)).astype(x.dtype)
    else:
        functions = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        functions[reduction].at(y, places, updates)
    return y


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min", "mean"])
@pytest.mark.parametrize("seed", range(16))
def test_scatter(seed, reduction):
    numbers = [np.float32, np.float64, np.int64, np.int8, np.uint32]
    rng, x = start(seed, types=TYPES if reduction == "none" else numbers)
    axis, indices, places = element_indices(rng, x)
    cases = [
        ("ScatterElements", indices, places, {"axis": axis}),
        ("ScatterND", *tuple_indices(rng, x, 0), {}),
    ]
    for op, indices, places, attributes in cases:
        shape = np.shape(x[places]) if x.dtype != object else np.zeros(x.shape)[places].shape
        updates = random_data(rng, shape, TYPES[seed % 8] if reduction == "none" else x.dtype)
        if reduction != "none":
            updates = np.asarray(updates.astype(np.int64) % 3 - (x.dtype.kind != "u"), x.dtype)
        expected = scattered(x, places, updates, reduction)
        check_op(op, [x, indices, updates], expected, rng, 29, reduction=reduction, **attributes)


def test_scatter_may_overwrite_any_of_its_inputs():
    rng = np.random.default_rng(0)
    feeds = {"x": rng.integers(0, 9, 700), "i": -rng.permutation(700), "u": rng.integers(0, 9, 700)}
    expected = scattered(feeds["x"], -feeds["i"], -feeds["u"], "none")
    for name, other in ["iu", "ui"]:
        given = {**feeds, other: -feeds[other]}
        operands = ["x", *("negated" if n == name else n for n in "iu")]
        nodes = [
            node("Neg", name, "negated"),
            node("ScatterElements", operands, "s"),
            node("Abs", "s"),
        ]
        check(make_model(nodes, given), given, [np.abs(expected)])


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize("axis", [1, -2, 3])
def test_tensor_scatter(mode, axis):
    rng = np.random.default_rng(0)
    cache = rng.normal(size=(2, 5, 5, 5)).astype(np.float32)
    update = rng.normal(size=np.take(cache, [0, 1], axis).shape).astype(np.float32)
    starts = np.int64([3, 0] if mode == "linear" else [4, 7])
    expected = cache.copy()
    for item, first in enumerate(starts):
        rows = np.moveaxis(update, axis, 1)[item]
        np.moveaxis(expected, axis, 1)[item, (first + np.arange(2)) % 5] = rows
    check_op("TensorScatter", [cache, update, starts], expected, rng, mode=mode, axis=axis)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@seeds
def test_pad(seed, mode):
    rng, x = start(seed)
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    pads = np.zeros((x.ndim, 2), np.int64)
    for axis in axes:
        pads[axis, 0] = rng.integers(1 - x.shape[axis], 9) * (rng.random() < 0.8)
        pads[axis, 1] = rng.integers(1 - x.shape[axis] - min(pads[axis, 0], 0), 4)
    crops = np.maximum(-pads, 0)
    kept = x[tuple(slice(a, n - b) for n, (a, b) in zip(x.shape, crops, strict=True))]
    fill = random_data(rng, (), TYPES[seed % len(TYPES)])
    options = {"constant_values": fill[()]} if mode == "constant" else {}
    expected = np.pad(kept, np.maximum(pads, 0), mode, **options)
    if x.dtype == object:
        expected = expected.astype(str).astype(object)
    check_op("Pad", [x, pads[axes].T.ravel(), fill, axes - x.ndim], expected, rng, mode=mode)


def test_pad_of_nothing_is_all_fill():
    check_op(
        "Pad",
        [np.zeros((0, 2), np.float32), [1, 0, 1, 1], np.float32(3)],
        np.full((2, 3), 3, np.float32),
    )
    check_op("Pad", [np.ones(3, np.int32), [-5, 4]], np.zeros(2, np.int32))


@seeds
def test_selection_by_the_data(seed):
    rng, x = start(seed, types=TYPES[:-1])
    check_op("NonZero", [x], np.array(np.nonzero(x)), rng)
    axis = int(rng.integers(-x.ndim, x.ndim))
    mask = rng.random(rng.integers(x.shape[axis] + 1)) < 0.6
    check_op("Compress", [x, mask], np.compress(mask, x, axis), rng, axis=axis)
    check_op("Compress", [x, mask], np.compress(mask, x), rng)


@seeds
def test_unique(seed):
    rng, x = start(seed, types=[np.float32, np.int64, np.float64, np.int8])
    x = x % 3 - 1
    attributes = {"axis": int(rng.integers(-x.ndim, x.ndim))} if seed % 3 else {}
    axis = attributes.get("axis")
    y, firsts, groups, counts = np.unique(x, True, True, True, axis)
    check_op("Unique", [x], [y, firsts, groups.ravel(), counts], rng, **attributes)
    order = np.argsort(firsts)
    expected = [
        np.take(y, order, axis),
        firsts[order],
        np.argsort(order)[groups.ravel()],
        counts[order],
    ]
    check_op("Unique", [x], expected, rng, sorted=0, **attributes)


def test_unique_strings_and_special_floats():
    check_op(
        "Unique",
        [np.array(["b", "", "ab", "a", "b"], object)],
        np.array(["", "a", "ab", "b"], object),
    )
    x = np.float32([np.nan, 0, -np.inf, -0.0, -np.nan, 1])
    check_op("Unique", [x], np.float32([-np.inf, 0, 1, np.nan]))


@seeds
def test_operators_made_from_ranges(seed):
    rng, x = start(seed, 2, TYPES[:-1])
    k = int(rng.integers(-6, 7))
    check_op("Trilu", [x, k], np.triu(x, k), rng)
    check_op("Trilu", [x, k], np.tril(x, k), rng, upper=0)
    matrix = x.reshape(x.shape[0], -1)
    check_op("EyeLike", [matrix], np.eye(*matrix.shape, k, x.dtype), k=k)

    indices = rng.integers(-7, 7, x.shape)
    axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
    hot = (indices[..., None] == np.arange(5)) | (indices[..., None] == np.arange(-5, 0))
    expected = np.moveaxis(np.where(hot, 3, 2), -1, axis).astype(np.float32)
    check_op("OneHot", [indices, np.float32(5), np.float32([2, 3])], expected, rng, axis=axis)

    time = seed % 2
    lengths = rng.integers(0, x.shape[time] + 1, x.shape[1 - time])
    expected = x.copy()
    for item, length in zip(np.moveaxis(expected, 1 - time, 0), lengths, strict=True):
        item[:length] = item[:length][::-1].copy()
    check_op("ReverseSequence", [x, lengths], expected, rng, time_axis=time, batch_axis=1 - time)


def test_trilu_takes_any_diagonal():
    x = np.ones((2, 3), np.float32)
    check_op("Trilu", [x, 2**63 - 1], 0 * x)
    check_op("Trilu", [x, -(2**63)], x)


@pytest.mark.parametrize("side", [0, 1, 2, 5, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_det(side, dtype):
    x = np.random.default_rng(side).normal(size=(2, 3, side, side)).astype(dtype)
    x[0, 0, :, :1] = 0
    check_op("Det", [x], np.linalg.det(x.astype(np.float64)).astype(dtype))


def test_threads_give_onnxruntimes_results():
    rng = np.random.default_rng(0)
    feeds = {
        "x": rng.normal(size=(300, 700)).astype(np.float32),
        "i": rng.integers(-300, 300, (300, 700)),
    }
    nodes = [
        node("GatherElements", "x i", "picked", axis=0),
        node("ScatterElements", "x i picked", "summed", axis=1, reduction="add"),
        node("Pad", "summed pads fill", "padded"),
        node("Gather", "padded i", axis=0),
    ]
    nodes[-1].input[1] = "rows"
    constants = {
        "pads": np.int64([3, 1, 2, 5]),
        "fill": np.float32(2),
        "rows": rng.permutation(305),
    }
    model = make_model(nodes, feeds, constants=constants)
    assert_same(run_sprat(model, feeds, threads=3), run_onnxruntime(model, feeds), 0)


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gather", [X, [0, 2]], {}, "index 2 is out of range for an axis of size 2"),
        ("Gather", [X, -(2**63)], {}, "out of range"),
        ("Gather", [X, 0], {"axis": 2}, "axis 2"),
        ("Gather", [X, 0.0], {}, "int32 or int64"),
        ("Gather", [X[:0], [0]], {}, "size 0"),
        ("GatherElements", [X, [[0, -4]]], {"axis": 1}, "index -4"),
        ("GatherElements", [X, [[0], [0], [0]]], {"axis": 1}, "longer than the data"),
        ("GatherND", [X, [[1, 3]]], {}, "index 3 is out of range for an axis of size 3"),
        ("GatherND", [X, [[0, 0, 0]]], {}, "more than the data has axes"),
        ("ScatterND", [X, [[2]], X[:1]], {}, "index 2"),
        ("ScatterND", [X, [[0]], X], {}, r"updates must be float32\[1,3\]"),
        ("ScatterElements", [X, [[3]], X[:1, :1]], {"axis": 1}, "index 3"),
        ("TensorScatter", [X, X[:, :2], [2, 0]], {"axis": 1}, "index 3"),
        ("TensorScatter", [X, X[:, :2], [-1, 0]], {"axis": 1}, "negative"),
        ("Pad", [X, [0, 1]], {}, "need 4 pads"),
        ("Pad", [X, [0, -2, 0, -2]], {}, "more than all of axis 1"),
        ("Pad", [X, [0, 2**62, 0, 2**62]], {}, "past 2"),
        ("Pad", [X[:0], [1, 0, 0, 0]], {"mode": "edge"}, "no elements"),
        ("Range", [0, 5, 0], {}, "step is zero"),
        ("Range", [0.0, np.inf, 1.0], {}, "more than 2"),
        ("ReverseSequence", [X, [1, 3, 1]], {}, "length is out of range"),
        ("Compress", [X, [False, False, True]], {"axis": 0}, "index 2"),
        ("Trilu", [X[0]], {}, "two axes"),
        ("Det", [X], {}, "square"),
    ],
)
def test_bad_input_names_the_node(op, inputs, attributes, message):
    feeds = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs)}
    model = make_model(node(op, list(feeds), name="culprit", **attributes), feeds, opset=24)
    with pytest.raises(sprat.Error, match=f"culprit.*{message}"):
        run_sprat(model, feeds)
