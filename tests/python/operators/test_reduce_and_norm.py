"""Operators that work along axes, against NumPy in float64, in every layout."""

import numpy as np
import pytest

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_sprat
from layouts import laid_out


def random_input(rng, dtypes=(np.float32, np.float32, np.float32, np.float64), min_rank=1):
    shape = list(rng.choice([1, 2, 3, 6, 17], rng.integers(min_rank, 5)))
    shape[rng.integers(len(shape))] = rng.choice([1, 5, 16, 33, 130, 600, 4500])
    if np.prod(shape) > 150_000:
        return random_input(rng, dtypes, min_rank)
    return (rng.normal(size=shape) * 4 + 1).astype(rng.choice(dtypes))


def random_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim))


def verify(rng, operator, x, expected, constants=None, opset=26, tolerance=2e-6):
    """Also checks that the thread count changes no bit."""
    nodes, feeds, slicing = laid_out(rng, x=x)
    model = make_model([*nodes, operator], feeds, None, slicing | (constants or {}), opset)
    alone = run_sprat(model, feeds, threads=1)
    assert_same(alone, expected, 1e-12 if x.dtype == np.float64 else tolerance)
    assert_same(run_sprat(model, feeds, threads=3), alone, tolerance=0)


def with_a_nan(rng, x):
    if x.dtype.kind == "f" and rng.random() < 0.3:
        x.flat[rng.integers(x.size)] = np.nan
    return x


@pytest.mark.parametrize("seed", range(120))
def test_reductions(seed):
    rng = np.random.default_rng(seed)
    x = with_a_nan(rng, np.abs(random_input(rng, [np.float32] * 3 + [np.float64, np.int32])))
    op = rng.choice(["Sum", "Mean", "Min", "Max"])
    axes = tuple(int(a) for a in rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)])
    keep = int(rng.integers(2))
    expected = getattr(np, op.lower())(x.astype(np.float64), axes, keepdims=keep).astype(x.dtype)
    verify(rng, node("Reduce" + op, "x axes", keepdims=keep), x, [expected], {"axes": axes})


@pytest.mark.parametrize("shape", [(4_000_000,), (500_000, 3)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    model = make_model(node("ReduceSum", "x axes"), {"x": x}, constants={"axes": [0]})
    check(model, {"x": x}, [x.sum(0, np.float64, keepdims=True).astype(np.float32)], 1e-6)


@pytest.mark.parametrize("noop", [0, 1])
def test_axes_that_are_empty_at_run_time(noop):
    feeds = {"x": np.ones((2, 3), np.float32), "axes": np.zeros(0, np.int64)}
    inputs = {"x": feeds["x"], "axes": (np.int64, ["n"])}
    model = make_model(node("ReduceSum", "x axes", keepdims=0, noop_with_empty_axes=noop), inputs)
    check(model, feeds, [feeds["x"] if noop else np.float32(6)])


@pytest.mark.parametrize("seed", range(80))
def test_arg_extremes(seed):
    rng = np.random.default_rng(seed)
    x = with_a_nan(rng, np.round(random_input(rng, [np.float32] * 3 + [np.float64, np.int32])))
    op, axis, last = rng.choice(["ArgMax", "ArgMin"]), random_axis(rng, x), int(rng.integers(2))
    found = getattr(np, op.lower())(np.flip(x, axis) if last else x, axis)
    expected = x.shape[axis] - 1 - found if last else found
    verify(rng, node(op, "x", axis=axis, keepdims=0, select_last_index=last), x, [expected])


@pytest.mark.parametrize("seed", range(80))
def test_top_k(seed):
    rng = np.random.default_rng(seed)
    x = random_input(rng, [np.float32] * 3 + [np.float16, np.int64])
    axis, largest = int(np.argmax(x.shape)), int(rng.integers(2))
    x = with_a_nan(rng, [x, np.round(x), np.sort(x, axis)][rng.integers(3)])
    k = min(int(rng.choice([0, 1, 5, 32, 33, 590, 3000])), x.shape[axis])
    keys = np.nan_to_num(x.astype(np.float64), nan=np.inf)
    indices = np.argsort(-keys if largest else keys, axis, kind="stable").take(range(k), axis)
    expected = [np.take_along_axis(x, indices, axis), indices]
    verify(rng, node("TopK", "x k", "y i", axis=axis, largest=largest), x, expected, {"k": [k]})


@pytest.mark.parametrize("seed", range(40))
def test_running_sums(seed):
    rng = np.random.default_rng(seed)
    x = np.round(random_input(rng, [np.float32, np.float64, np.int32]))
    axis, exclusive, reverse = random_axis(rng, x), int(rng.integers(2)), int(rng.integers(2))
    flipped = axis if reverse else ()
    expected = np.flip(np.cumsum(np.flip(x, flipped), axis, x.dtype), flipped) - exclusive * x
    operator = node("CumSum", "x axis", exclusive=exclusive, reverse=reverse)
    verify(rng, operator, x, [expected], {"axis": axis}, tolerance=0)


@pytest.mark.parametrize("seed", range(80))
def test_softmax(seed):
    rng = np.random.default_rng(seed)
    x = with_a_nan(rng, random_input(rng) - 200)
    x.flat[rng.integers(x.size)] = -np.inf
    axis, opset, log = random_axis(rng, x), int(rng.choice([11, 13])), rng.integers(2)
    axes = axis if opset == 13 else tuple(range(axis % x.ndim, x.ndim))
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.float64) - x.max(axes, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    expected = (logs if log else np.exp(logs)).astype(x.dtype)
    verify(rng, node("LogSoftmax" if log else "Softmax", "x", axis=axis), x, [expected], {}, opset)


def normalized(x, first, rms=False):
    axes = tuple(range(first % x.ndim, x.ndim))
    centred = x.astype(np.float64) - (0 if rms else x.mean(axes, np.float64, keepdims=True))
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + float(np.float32(1e-5)))


@pytest.mark.parametrize("seed", range(100))
def test_layer_norms(seed):
    rng = np.random.default_rng(seed)
    x = random_input(rng)
    axis, rms = random_axis(rng, x), rng.random() < 0.3
    shape = x.shape[axis:] if rng.integers(2) else [rng.choice([1, size]) for size in x.shape]
    scale, bias = (rng.normal(size=shape).astype(x.dtype) for _ in range(2))
    expected = (normalized(x, axis, rms) * scale + (0 if rms else bias)).astype(x.dtype)
    op, inputs = ("RMSNormalization", "x s") if rms else ("LayerNormalization", "x s b")
    verify(rng, node(op, inputs, axis=axis), x, [expected], {"s": scale, "b": bias}, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_group_norm_with_a_large_mean(seed):
    rng = np.random.default_rng(seed)
    groups, size = rng.choice([1, 2, 8]), rng.choice([1, 3, 20])
    x = (rng.normal(size=(2, groups * size, rng.choice([3, 70]), 9)) + 30).astype(np.float32)
    scale, bias = (rng.normal(size=groups * size).astype(x.dtype) for _ in range(2))
    expected = normalized(x.reshape(2, groups, -1), 2).reshape(x.shape)
    expected = (expected * scale[:, None, None] + bias[:, None, None]).astype(x.dtype)
    operator = node("GroupNormalization", "x s b", num_groups=int(groups))
    verify(rng, operator, x, [expected], {"s": scale, "b": bias}, tolerance=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "domain"),
    [
        ("SkipLayerNormalization", "x r s b c", "y _ _ sum", "com.microsoft"),
        ("SkipLayerNormalization", "x r s", "y", "com.microsoft"),
        ("SkipSimplifiedLayerNormalization", "x r s c", "y _ _ sum", "com.microsoft"),
        ("SimplifiedLayerNormalization", "x s", "y", ""),
    ],
)
def test_onnxruntime_norms(op, inputs, outputs, domain):
    rng = np.random.default_rng(0)
    feeds = {name: rng.normal(size=(2, 11, 37)).astype(np.float32) for name in "xr"}
    constants = {name: rng.normal(size=37).astype(np.float32) for name in "sbc"}
    operator = node(op, inputs, outputs, domain, epsilon=1e-3)
    check(make_model(operator, feeds, None, constants, 17), feeds, run_onnxruntime, 1e-6)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (node("TopK", "x four", "y i"), "k is 4, but axis 1 has 3 elements"),
        (node("ReduceSum", "x four"), "axis 4"),
        (node("CumSum", "x four"), "axis 4"),
        (node("Softmax", "x", axis=2), "axis 2"),
        (node("LayerNormalization", "x scale"), "scale does not broadcast"),
        (node("GroupNormalization", "x scale scale", num_groups=2), "must divide"),
    ],
)
def test_bad_parameters_are_named(operator, message):
    feeds = {"x": np.ones((2, 3), np.float32)}
    constants = {"four": [4], "scale": np.ones(2, np.float32)}
    with pytest.raises(sprat.Error, match=message):
        run_sprat(make_model(operator, feeds, None, constants), feeds)


def spelled_out_norm(*ending):
    return [
        node("ReduceMean", "x last", "mean"),
        node("Sub", "x mean", "centred"),
        node("Mul", "centred centred", "squares"),
        node("ReduceMean", "squares last", "variance"),
        *ending,
        node("Div", "centred deviation"),
    ]


NORMS = {
    "layer": node("LayerNormalization", "x ones"),
    "instance": node("InstanceNormalization", "x channel_ones channel_zeros"),
    "group": node("GroupNormalization", "x channel_ones channel_zeros", num_groups=3),
    "skip": node("SkipLayerNormalization", "x nothing ones", domain="com.microsoft"),
    "mean and variance": node("MeanVarianceNormalization", "x", axes=[1, 2]),
    "epsilon inside": spelled_out_norm(
        node("Add", "variance epsilon", "sum"), node("Sqrt", "sum", "deviation")
    ),
    "epsilon outside": spelled_out_norm(
        node("Sqrt", "variance", "root"), node("Add", "root epsilon", "deviation")
    ),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("length", [1, 3, 7, 100, 768, 4099, 17001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_norm_of_a_constant_row_is_zero(name, length, dtype, channels_last):
    rng = np.random.default_rng(length)
    levels = [0, 0.1, -1 / 3, 1e-42, 3e38, *rng.normal(size=9) * 10.0 ** rng.uniform(-30, 30, 9)]
    x = np.array(levels, dtype).repeat(6 * length).reshape(-1, 6, length)
    constants = {
        "last": [-1],
        "epsilon": dtype(1e-12),
        "ones": np.ones(length, dtype),
        "nothing": np.zeros_like(x),
        "channel_ones": np.ones(6, dtype),
        "channel_zeros": np.zeros(6, dtype),
    }
    nodes = NORMS[name] if isinstance(NORMS[name], list) else [NORMS[name]]
    view = node("Transpose", "stored", "x", perm=[0, 2, 1] if channels_last else [0, 1, 2])
    feeds = {"stored": x.transpose(0, 2, 1).copy() if channels_last else x}
    check(make_model([view, *nodes], feeds, constants=constants), feeds, [np.zeros_like(x)], 0)


@pytest.mark.parametrize("seed", range(40))
def test_only_equal_numbers_take_the_first_for_their_mean(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 3, 5, 7, 19], 4)
    axes = rng.permutation(4)[: rng.integers(1, 4)]
    levels = rng.uniform(1, 2, [1 if i in axes else size for i, size in enumerate(shape)])
    x = np.broadcast_to(levels, shape).astype(np.float32)
    x[tuple(rng.integers(shape))] += 5e-4
    model = make_model(node("ReduceMean", "x axes"), {"x": x}, constants={"axes": axes})
    (y,) = run_sprat(model, {"x": x})
    exact = x.mean(tuple(axes), np.float64, keepdims=True)
    assert (y != exact).sum() <= 1
    assert np.abs(y - exact).max() < 1e-6


@pytest.mark.parametrize("seed", range(60))
def test_top_k_of_short_and_middling_rows(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([2, 8, 33, 64, 65, 700, 4096, 5000]))
    k, largest = int(rng.integers(1, min(length, 40) + 1)) if seed % 5 else 1, int(rng.integers(2))
    dtype = rng.choice([np.float32, np.float64, np.int64, np.int32])
    x = (rng.normal(size=(37, length)) * rng.choice([0.4, 3, 1000])).round().astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(x.shape) < 0.01] = np.nan
    keys = np.nan_to_num(x.astype(np.float64), nan=np.inf)
    order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    operator = node("TopK", "x k", "y i", largest=largest)
    verify(rng, operator, x, [np.take_along_axis(x, order, 1), order], {"k": [k]})
