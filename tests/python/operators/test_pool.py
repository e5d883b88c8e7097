"""Pools, unpooling and the normalisations of convolutional networks."""

import numpy as np
import pytest

import sprat
import window_reference as reference
from helpers import check, check_threads, make_model, node, run_onnxruntime, run_sprat


def random_case(seed):
    rng = np.random.default_rng(seed)
    sizes = reference.random_sizes(rng)
    kernel, attributes = reference.random_window(rng, sizes, 5 if len(sizes) < 3 else 3)
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(rng.integers(2))}
    shape = (int(rng.integers(1, 3)), int(rng.choice([1, 3, 16, 21, 85])), *sizes)
    x = rng.standard_normal(shape).astype(np.float64 if seed % 7 == 0 else np.float32)
    return rng, x, attributes


@pytest.mark.parametrize("seed", range(60))
def test_random_max_pool(seed):
    rng, x, attributes = random_case(seed)
    if seed % 3 == 1:
        x = rng.integers(256, size=x.shape).astype(np.int8 if seed % 2 else np.uint8)
    elif seed % 3 == 2:
        x[rng.random(x.shape) < 0.02] = np.nan
    y = reference.max_pool(x, **attributes)
    y = np.maximum(y, np.iinfo(x.dtype).min) if x.dtype.kind in "iu" else y
    attributes["storage_order"] = int(rng.integers(2))
    expected = [y.astype(x.dtype), reference.max_pool_indices(x, **attributes)]
    check(make_model(node("MaxPool", "x", "y i", **attributes), {"x": x}), {"x": x}, expected, 0)


@pytest.mark.parametrize("seed", range(60))
def test_random_average_and_lp_pool(seed):
    rng, x, attributes = random_case(seed)
    if seed % 3:
        attributes["count_include_pad"] = int(rng.integers(2))
        op, y = "AveragePool", reference.average_pool(x, **attributes)
    else:
        attributes["p"] = int(rng.integers(1, 4))
        op, y = "LpPool", reference.lp_pool(x, **attributes)
    check(make_model(node(op, "x", **attributes), {"x": x}), {"x": x}, [y.astype(x.dtype)])


@pytest.mark.parametrize(
    "attributes",
    [{"pads": [4, 2, 4, 3]}, {"auto_pad": "SAME_LOWER"}, {"strides": [2, 3], "ceil_mode": 1}],
)
def test_large_max_pool(attributes):
    x = np.random.default_rng(0).standard_normal((2, 20, 14, 13)).astype(np.float32)
    model = make_model(node("MaxPool", "x", kernel_shape=[9, 5], **attributes), {"x": x})
    check(model, {"x": x}, [reference.max_pool(x, [9, 5], **attributes).astype(np.float32)], 0)


@pytest.mark.parametrize("declared", [None, ("n", 5, "h", "w")])
def test_global_pools(declared):
    x = np.random.default_rng(0).standard_normal((2, 5, 3, 7)).astype(np.float32)
    for op, reduced in [
        ("GlobalAveragePool", x.mean(axis=(2, 3))),
        ("GlobalMaxPool", x.max(axis=(2, 3))),
        ("GlobalLpPool", np.linalg.norm(x, axis=(2, 3))),
    ]:
        model = make_model(node(op, "x"), {"x": (np.float32, declared)})
        check(model, {"x": x}, [reduced[..., None, None]])


@pytest.mark.parametrize("first", ["Relu", "Neg"])
@pytest.mark.parametrize(("width", "fill"), [(1, 0), (3, 0), (1, -np.inf), (1, 2)])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"ceil_mode": 1, "strides": [3, 3]}),
        ("AveragePool", {}),
        ("AveragePool", {"pads": [1, 0, 0, 1]}),
        ("AveragePool", {"pads": [1, 0, 0, 1], "count_include_pad": 1}),
    ],
)
def test_pad_before_pool(first, width, fill, op, attributes):
    x = np.random.default_rng(0).standard_normal((1, 2, 6, 7)).astype(np.float32)
    nodes = [
        node(first, "x", "a"),
        node("Pad", "a pads fill", "b"),
        node(op, "b", kernel_shape=[2, 2], **attributes),
    ]
    constants = {"pads": np.array([0, 0, width, width] * 2), "fill": np.float32(fill)}
    widths = [(0, 0), (0, 0), (width, width), (width, width)]
    padded = np.pad(np.maximum(x, 0) if first == "Relu" else -x, widths, constant_values=fill)
    pool = reference.max_pool if op == "MaxPool" else reference.average_pool
    expected = pool(padded, [2, 2], **attributes).astype(np.float32)
    check(make_model(nodes, {"x": x}, constants=constants), {"x": x}, [expected])


def test_unpooling_restores_an_odd_size():
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 7)).astype(np.float32)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("MaxPool", "x", "pooled i", **window),
        node("Shape", "x", "shape"),
        node("MaxUnpool", "pooled i shape", **window),
    ]
    check(make_model(nodes, {"x": x}, opset=17), {"x": x}, run_onnxruntime)


@pytest.mark.parametrize("size", [1, 2, 5, 40])
@pytest.mark.parametrize("beta", [0.6, 0.75])
def test_lrn(size, beta):
    x = np.random.default_rng(0).standard_normal((2, 23, 3, 4)).astype(np.float32)
    squares = np.pad(
        x.astype(np.float64) ** 2, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)]
    )
    sums = sum(squares[:, i : i + 23] for i in range(size))
    model = make_model(node("LRN", "x", size=size, alpha=0.5, beta=beta, bias=2.0), {"x": x})
    check(model, {"x": x}, [(x / (2 + 0.5 / size * sums) ** beta).astype(np.float32)])


@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 5), (2, 3, 3, 3)])
@pytest.mark.parametrize("known_rank", [True, False])
@pytest.mark.parametrize("training", [0, 1])
def test_batch_norm(shape, known_rank, training):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape).astype(np.float32)
    constants = {name: rng.uniform(0.5, 2, 3).astype(np.float32) for name in "sbmv"}
    outputs = "y mean variance" if training else "y"
    norm = node("BatchNormalization", "x s b m v", outputs, training_mode=training, momentum=0.7)
    declared = {"x": (np.float32, shape if known_rank else None)}
    check(make_model(norm, declared, constants=constants, opset=15), {"x": x}, run_onnxruntime)


def test_col2im_refuses_a_wrong_number_of_blocks():
    feeds = {"x": np.ones((1, 4, 8), np.float32)}
    constants = {"image": np.array([4, 4]), "block": np.array([2, 2])}
    with pytest.raises(sprat.Error, match="one place for each block"):
        run_sprat(make_model(node("Col2Im", "x image block"), feeds, constants=constants), feeds)


@pytest.mark.parametrize("seed", range(80))
def test_pools_of_large_planes(seed):
    rng = np.random.default_rng(seed)
    sizes = [[9000], [90], [70, 75], [120, 64], [3, 4500], [6, 7, 80]][seed % 6]
    kernel, attributes = reference.random_window(rng, sizes, 5 if len(sizes) < 3 else 3)
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(rng.integers(2))}
    x = rng.standard_normal((int(rng.integers(1, 3)), int(rng.choice([1, 3, 9])), *sizes))
    if rng.random() < 0.5:
        attributes["count_include_pad"] = int(rng.integers(2))
        x = x.astype(rng.choice([np.float32, np.float64]))
        op, y = "AveragePool", reference.average_pool(x, **attributes)
    else:
        x = (x * 30).clip(-127, 127).astype(rng.choice([np.float32, np.float64, np.int8]))
        x.flat[77] = np.nan if x.dtype.kind == "f" else 0
        op, y = "MaxPool", reference.max_pool(x, **attributes)
        y = np.maximum(y, -128) if x.dtype == np.int8 else y
    # Along the channels and the rows, a concatenation would have its pieces written in place.
    axis = int(rng.choice([1, -1]))
    model = make_model(
        [node(op, "x", "p", **attributes), node("Neg", "p", "q"), node("Concat", "p q", axis=axis)],
        {"x": x},
    )
    y = y.astype(x.dtype)
    check(model, {"x": x}, [np.concatenate([y, -y], axis)])
    check_threads(model, {"x": x})
