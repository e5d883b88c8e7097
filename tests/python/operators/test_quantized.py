"""Integer products against NumPy, and quantised graphs against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_reference, run_sprat

BYTES = [np.uint8, np.int8]
MICROSOFT = "com.microsoft"


def codes(rng, dtype, shape=()):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(rng, shape=(), size=0.01):
    return np.asarray(rng.uniform(size, 2 * size, shape), np.float32)


def split_model(nodes, arrays, fed, **options):
    feeds = {name: arrays[name] for name in fed.split()}
    constants = {name: array for name, array in arrays.items() if name not in feeds}
    return make_model(nodes, feeds, constants=constants, **options), feeds


def check_codes(model, feeds, share=0.01):
    """Products that are rounded in another order may fall on the other side of a tie."""
    (expected,) = run_onnxruntime(model, feeds)
    for plain in (True, False):
        (actual,) = run_sprat(model, feeds, plain=plain)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        gaps = np.abs(actual.astype(int) - expected)
        assert gaps.max() <= 1
        assert gaps.sum() <= max(1, share * gaps.size)


def operators(model):
    return [n.op for n in sprat.load(model.SerializeToString()).describe().nodes]


@pytest.mark.parametrize(
    "dtype", [*BYTES, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2]
)
@pytest.mark.parametrize("seed", range(9))
def test_conversions(dtype, seed):
    rng = np.random.default_rng(seed)
    shape, axis = list(rng.integers(2, 24, 3)), seed % 3
    block = int(rng.integers(2, 9)) if seed >= 6 else 0
    scale_shape = [] if seed < 3 else [shape[axis]]
    if block:
        scale_shape = [-(-n // block) if i == axis else n for i, n in enumerate(shape)]
    arrays = {
        "x": (rng.integers(-600, 600, shape) / 8).astype(np.float32),
        "s": np.asarray(rng.choice([0.25, 0.3, 9], scale_shape), np.float32),
        "z": codes(rng, dtype, scale_shape),
    }
    nodes = [
        node("QuantizeLinear", "x s z", "q", axis=axis, block_size=block),
        node("DequantizeLinear", "q s z", "y", axis=axis - 3, block_size=block),
    ]
    check(*split_model(nodes, arrays, "x", outputs="q y", opset=25), tolerance=0)


def test_huge_numbers_saturate():
    arrays = {"x": np.float32([np.inf, -np.inf, 1e30, -1e30]), "s": np.float32(1), "z": np.int8(3)}
    check(*split_model(node("QuantizeLinear", "x s z"), arrays, "x"), [np.int8([127, -128] * 2)])


@pytest.mark.parametrize("count", [1, 15, 33, 100_003])
@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_dynamic_quantization(count, shift):
    x = np.random.default_rng(count).standard_normal(count, np.float32) + shift
    check(make_model(node("DynamicQuantizeLinear", "x", "y s z"), {"x": x}), {"x": x}, tolerance=0)


def test_dynamic_quantization_of_zeros():
    feeds = {"x": np.zeros(3, np.float32)}
    check(make_model(node("DynamicQuantizeLinear", "x", "y s z"), feeds), feeds, run_onnxruntime)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("seed", range(16))
def test_matmul_integer(left, right, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, [40, 150, 150])
    a_shape, b_shape = [
        ((m, k), (k, n)),
        ((2, 3, m, k), (k, n)),
        ((2, 1, m, k), (3, k, n)),
        ((m, k), (2, k, n)),
        ((k,), (2, k, n)),
        ((2, m, k), (k,)),
        ((m, 0), (0, n)),
        ((150 + m, 4 * k), (4 * k, n)),
    ][seed % 8]
    arrays = {
        "a": codes(rng, left, a_shape),
        "b": codes(rng, right, b_shape),
        "az": codes(rng, left, (m,) if seed == 8 else ()),
        "bz": codes(rng, right, (n,) if seed % 3 == 0 and len(b_shape) > 1 else ()),
    }
    a, b = arrays["a"].astype(np.int32), arrays["b"].astype(np.int32)
    if seed % 5:
        a, b = a - (arrays["az"][:, None] if seed == 8 else arrays["az"]), b - arrays["bz"]
    product = node("MatMulInteger", "a b az bz" if seed % 5 else "a b")
    check(*split_model(product, arrays, "a" if seed < 8 else "a b az bz"), [a @ b])


def random_convolution(rng, x_type, w_type):
    rank = rng.choice([1, 2, 2, 3])
    groups, inputs, outputs = [(1, 3, 20), (1, 16, 70), (3, 5, 2), (37, 1, 1), (4, 1, 2)][
        rng.integers(5)
    ]
    arrays = {
        "x": codes(rng, x_type, (rng.integers(1, 3), groups * inputs, *rng.integers(5, 10, rank))),
        "w": codes(rng, w_type, (groups * outputs, inputs, *rng.integers(1, 4, rank))),
        "xz": codes(rng, x_type),
        "wz": codes(rng, w_type),
    }
    attributes = {
        "group": groups,
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": (rng.integers(0, 3, 2 * rank) * rng.integers(2)).tolist(),
    }
    return arrays, attributes


@pytest.mark.parametrize("seed", range(60))
def test_conv_integer(seed):
    rng = np.random.default_rng(seed)
    arrays, attributes = random_convolution(rng, BYTES[seed % 2], BYTES[seed // 2 % 2])
    w = arrays["w"]
    if seed % 3 == 0:
        arrays["wz"] = codes(rng, w.dtype, len(w))
    # The sums stay below 2^24, so floats hold them exactly.
    centred = {
        "x": arrays["x"].astype(np.float32) - arrays["xz"],
        "w": w.astype(np.float32) - arrays["wz"].reshape(-1, *[1] * (w.ndim - 1)),
    }
    (expected,) = run_onnxruntime(make_model(node("Conv", "x w", **attributes), centred), centred)
    conv = node("ConvInteger", "x w xz wz", **attributes)
    check(*split_model(conv, arrays, "x" if seed % 5 else "x w wz"), [expected.astype(np.int32)])


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    ("groups", "inputs"), [(1, 1), (1, 2), (1, 3), (1, 4), (1, 30), (1, 601), (5, 4), (2, 7)]
)
def test_conv_integer_on_any_number_of_channels(left, right, size, groups, inputs):
    """Dilation changes how the weights are packed, and both layers have the same ones."""
    rng = np.random.default_rng(inputs)
    arrays = {
        "x": codes(rng, left, (2, groups * inputs, 7, 8)),
        "w": codes(rng, right, (groups * 67, inputs, size, size)),
        "xz": codes(rng, left),
        "wz": codes(rng, right) if right == np.uint8 else right(0),
    }
    x = (arrays["x"].astype(np.float64) - arrays["xz"]).reshape(2, groups, inputs, 7, 8)
    w = (arrays["w"].astype(np.float64) - arrays["wz"]).reshape(groups, 67, inputs, size, size)
    nodes, expected = [], []
    for step, name in enumerate("yz", 1):
        nodes.append(node("ConvInteger", "x w xz wz", name, group=groups, dilations=[step] * 2))
        windows = np.lib.stride_tricks.sliding_window_view(x, [(size - 1) * step + 1] * 2, (3, 4))
        sums = np.einsum("bgcyxij,gocij->bgoyx", windows[..., ::step, ::step], w, optimize=True)
        expected.append(sums.reshape(2, -1, *sums.shape[3:]).astype(np.int32))
    check(*split_model(nodes, arrays, "x", outputs="y z"), expected, tolerance=0)


@pytest.mark.parametrize("shape", [(1, 0, 3, 3), (0, 3, 3, 3)])
def test_conv_integer_on_empty_inputs(shape):
    arrays = {"x": np.zeros(shape, np.int8), "w": np.ones((2, shape[1], 1, 1), np.int8)}
    expected = np.zeros((shape[0], 2, 3, 3), np.int32)
    check(*split_model(node("ConvInteger", "x w"), arrays, "x"), [expected])


@pytest.mark.parametrize("seed", range(20))
def test_qlinear_conv(seed):
    rng = np.random.default_rng(seed)
    # Without VNNI, ONNX Runtime is exact only where both operands have one signedness.
    dtype = BYTES[seed % 2]
    arrays, attributes = random_convolution(rng, np.uint8, np.uint8)
    channels = len(arrays["w"])
    arrays |= {
        "xs": scales(rng),
        "ws": scales(rng, channels if seed % 3 else ()),
        "ys": scales(rng, size=0.2),
        "yz": codes(rng, np.uint8),
        "bias": rng.integers(-9999, 9999, channels, np.int32),
    }
    conv = node("QLinearConv", "x xs xz w ws wz ys yz bias", **attributes)
    model, feeds = split_model(conv, arrays, "x")
    if dtype == np.uint8:
        check_codes(model, feeds)
        return
    signed = {k: np.asarray(v ^ 128).view(dtype) for k, v in arrays.items() if v.dtype == np.uint8}
    (expected,) = run_sprat(model, feeds)
    check(*split_model(conv, arrays | signed, "x"), [(expected ^ 128).view(dtype)])


def round_trip(source, name):
    return [
        node("QuantizeLinear", f"{source} {name}_s {name}_z", f"{name}_q"),
        node("DequantizeLinear", f"{name}_q {name}_s {name}_z", name),
    ]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_qdq_block_runs_on_codes(dtype, activation):
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.standard_normal((2, 20, 9, 9), np.float32),
        "w": codes(rng, np.int8, (20, 20, 3, 3)),
        "ws": scales(rng, 20, 0.001),
        "b": rng.integers(-999, 999, 20, np.int32),
        "bs": scales(rng, 20, 0.0001),
        "m": codes(rng, np.int8, (7, 320)),
        "ms": scales(rng, 7, 0.0005),
    }
    for name, scale in {"a": 0.03, "c": 0.04, "s": 0.05, "p": 0.05, "f": 0.05, "y": 0.1}.items():
        arrays |= {
            f"{name}_s": np.float32(scale),
            f"{name}_z": dtype(100 if dtype == np.uint8 else -9),
        }
    nodes = [
        *round_trip("x", "a"),
        node("DequantizeLinear", "w ws", "wf", axis=0),
        node("DequantizeLinear", "b bs", "bf", axis=0),
        node("DequantizeLinear", "m ms", "mf", axis=0),
        node("Conv", "a wf bf", "conv", pads=[1] * 4),
        node(activation, "conv", "active"),
        *round_trip("active", "c"),
        node("Add", "c a", "sum"),
        node("Relu", "sum", "positive"),
        *round_trip("positive", "s"),
        node("MaxPool", "s", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        *round_trip("pooled", "p"),
        node("Flatten", "p", "flat"),
        *round_trip("flat", "f"),
        node("Gemm", "f mf", "dense", transB=1),
        node("QuantizeLinear", "dense y_s y_z"),
    ]
    model, feeds = split_model(nodes, arrays, "x")
    check_codes(model, feeds)
    assert "dequantize" not in operators(model)


@pytest.mark.parametrize("dtype", BYTES)
def test_dynamic_layer_is_one_product(dtype):
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.standard_normal((2, 90, 100), np.float32),
        "w": codes(rng, dtype, (100, 100)),
        "ws": scales(rng, 100, 0.001),
        "wz": codes(rng, dtype, 100),
        "bias": scales(rng, 100, 1),
    }
    nodes = [
        node("DynamicQuantizeLinear", "x", "q xs xz"),
        node("MatMulInteger", "q w xz wz", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "xs ws", "scale"),
        node("Mul", "floats scale", "scaled"),
        node("Add", "bias scaled", "biased"),
        node("Add", "biased x", "residual"),
        node("Gelu", "residual"),
    ]
    model, feeds = split_model(nodes, arrays, "x")
    check(model, feeds, run_reference, 1e-6)
    assert_same(run_sprat(model, feeds, threads=3), run_sprat(model, feeds, threads=1), 0)
    assert operators(model)[-1] == "int8_product"


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("DynamicQuantizeMatMul", "x w ws wz bias", {}),
        ("MatMulIntegerToFloat", "a w s ws z wz bias", {}),
        ("QGemm", "a s z w ws wz c", {"alpha": 0.5}),
        ("QGemm", "a s z w ws wz c ys z", {"transA": 1, "transB": 1}),
    ],
)
def test_microsoft_products(op, inputs, attributes):
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.standard_normal((33, 33), np.float32),
        "a": codes(rng, np.uint8, (33, 33)),
        "w": codes(rng, np.uint8, (33, 33)),
        "s": scales(rng),
        "z": np.uint8(120),
        "ws": scales(rng, 33),
        "wz": codes(rng, np.uint8, 33),
        "bias": scales(rng, 33, 1),
        "c": rng.integers(-9999, 9999, 33, np.int32),
        "ys": np.float32(0.3),
    }
    model, feeds = split_model(node(op, inputs, "y", MICROSOFT, **attributes), arrays, inputs[0])
    if "ys" in inputs:
        check_codes(model, feeds)
    else:
        check(model, feeds, run_onnxruntime)


@pytest.mark.parametrize("causal", [0, 1])
def test_quantized_attention(causal):
    rng = np.random.default_rng(0)
    arrays = {
        "x": codes(rng, np.uint8, (2, 5, 24)),
        "w": codes(rng, np.uint8, (24, 72)),
        "bias": scales(rng, 72, 0.1),
        "xs": scales(rng),
        "ws": scales(rng, 72, 0.002),
        "lengths": np.int32([8, 6] if causal else [5, 3]),
        "z": np.uint8(125),
        "past": rng.standard_normal((2, 2, 3, 3, 8), np.float32),
    }
    inputs, outputs = "x w bias xs ws lengths z z" + " past" * causal, "y" + " present" * causal
    layer = node("QAttention", inputs, outputs, MICROSOFT, num_heads=3, unidirectional=causal)
    check(*split_model(layer, arrays, "x lengths"), run_onnxruntime)


WINDOW = {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 1, 1, 0]}


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Add", "a s z b t u ys yz", {}),
        ("Add", "a s z row t u ys yz", {}),
        ("Mul", "a s z b t u ys yz", {}),
        ("Sigmoid", "a s z ys yz", {}),
        ("LeakyRelu", "a s z ys yz", {"alpha": 0.2}),
        ("AveragePool", "a s z ys yz", WINDOW),
        ("AveragePool", "a s z ys yz", WINDOW | {"channels_last": 1, "count_include_pad": 1}),
        ("GlobalAveragePool", "a s z ys yz", {}),
        ("GlobalAveragePool", "a s z ys yz", {"channels_last": 1}),
        ("Concat", "ys yz a s z b ys yz", {"axis": 1}),
        ("Softmax", "a s z unit yz", {"axis": 2, "opset": 13}),
        ("Softmax", "a s z unit yz", {"axis": 2, "opset": 11}),
        ("Where", "mask a s z b t u ys yz", {}),
    ],
)
def test_qlinear_family(dtype, op, inputs, attributes):
    rng = np.random.default_rng(0)
    shape = (2, 5, 6, 7)
    arrays = {name: codes(rng, dtype, shape) for name in "ab"}
    arrays |= {name: codes(rng, dtype) for name in ["z", "u", "yz"]}
    arrays |= {name: scales(rng) for name in ["s", "t", "ys"]}
    arrays |= {"row": codes(rng, dtype, 7), "mask": rng.random(shape) < 0.5}
    arrays["unit"] = np.float32(1 / 256)
    check_codes(
        *split_model(node("QLinear" + op, inputs, "y", MICROSOFT, **attributes), arrays, "a")
    )


def test_qlinear_reduce_mean():
    """ONNX Runtime has its schema, but no kernel."""
    arrays = {"a": np.uint8([[3, 7], [11, 19]]), "s": np.float32(2), "z": np.uint8(1)}
    mean = node("QLinearReduceMean", "a s z s", "y", MICROSOFT, axes=[1], keepdims=0)
    check(*split_model(mean, arrays, "a"), [np.uint8([4, 14])])


def unpack(packed, bits, count):
    fields = packed[..., None] >> np.arange(0, 8, bits, np.uint8) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)[..., :count].astype(np.float64)


def random_block_product(rng, bits, zeros, rows):
    block, k, n = (
        int(rng.choice([16, 32, 128])),
        int(rng.integers(1, 700)),
        int(rng.integers(1, 150)),
    )
    blocks = -(-k // block)
    arrays = {
        "x": rng.standard_normal((1, rows, k), np.float32),
        "w": codes(rng, np.uint8, (n, blocks, block * bits // 8)),
        "s": scales(rng, (n, blocks)) * rng.choice(np.float32([-1, 1]), (n, blocks)),
        "bias": scales(rng, n, 1),
    }
    centres = np.full((n, blocks), 2 ** (bits - 1))
    if zeros == "packed":
        arrays["z"] = codes(rng, np.uint8, (n, -(-blocks * bits // 8)))
        centres = unpack(arrays["z"], bits, blocks)
    elif zeros == "float":
        centres = arrays["z"] = scales(rng, (n, blocks), 2)
    group = np.arange(k) // block
    weights = unpack(arrays["w"].reshape(n, -1), bits, k) - centres[:, group]
    expected = arrays["x"] @ (weights * arrays["s"][:, group]).T + arrays["bias"]
    return arrays, {"K": k, "N": n, "bits": bits, "block_size": block}, expected.astype(np.float32)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed", "float"])
@pytest.mark.parametrize("rows", [1, 2, 3, 9, 270])
def test_matmul_nbits(bits, zeros, rows):
    rng = np.random.default_rng([bits, rows, len(zeros)])
    arrays, attributes, expected = random_block_product(rng, bits, zeros, rows)
    inputs = f"x w s {'z' if 'z' in arrays else '_'} _ bias"
    for level, tolerance in [(0, 2e-6), (4, 0.02)]:
        product = node("MatMulNBits", inputs, "y", MICROSOFT, accuracy_level=level, **attributes)
        model, feeds = split_model(product, arrays, "x w" if rows == 2 else "x")
        check(model, feeds, [expected], tolerance)
        assert_same(run_sprat(model, feeds, threads=3), run_sprat(model, feeds, threads=1), 0)


@pytest.mark.parametrize("rows", [1, 7])
def test_matmul_nbits_rounds_activations_as_onnxruntime_does(rows):
    arrays, attributes, _ = random_block_product(np.random.default_rng(rows), 4, "packed", rows)
    product = node("MatMulNBits", "x w s z", "y", MICROSOFT, accuracy_level=4, **attributes)
    model, feeds = split_model(product, arrays, "x")
    check(model, feeds, run_onnxruntime)
    feeds["x"][0, 0, 0] = np.nan
    (y,) = run_sprat(model, feeds)
    assert np.isnan(y[0, 0]).all()
    assert not np.isnan(y[0, 1:]).any()


@pytest.mark.parametrize("dtype", [*BYTES, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("inputs", ["w s", "w s z"])
def test_dequantized_blocks_stay_packed(dtype, transposed, inputs):
    rng = np.random.default_rng(0)
    arrays = {"w": codes(rng, dtype, (96, 70)), "s": scales(rng, (3, 70))}
    arrays["z"] = codes(rng, dtype, (3, 70))
    arrays = {name: array.T.copy() if transposed else array for name, array in arrays.items()}
    arrays["x"] = rng.standard_normal((5, 96), np.float32)
    nodes = [
        node("DequantizeLinear", inputs, "weights", axis=transposed, block_size=32),
        node("Gemm", "x weights", transB=transposed),
    ]
    model, feeds = split_model(nodes, arrays, "x", opset=25)
    check(model, feeds)
    assert operators(model) == ["block_matmul"]


@pytest.mark.parametrize("level", [None, 0, 4])
def test_rows_under_a_zero_weight_are_skipped(level):
    rng = np.random.default_rng(0)
    arrays, attributes, _ = random_block_product(rng, 4, "none", 1)
    arrays |= {
        "x": rng.standard_normal((3, 101, attributes["K"]), np.float32),
        "mask": (rng.random((3, 101)) < 0.7).astype(np.float32),
        "bytes": codes(rng, np.int8, (attributes["K"], 70)),
        "scale": scales(rng),
        "last": [2],
        "tokens": [1],
    }
    if level is None:
        product = node("DynamicQuantizeMatMul", "x bytes scale", "p", MICROSOFT)
    else:
        product = node("MatMulNBits", "x w s", "p", MICROSOFT, accuracy_level=level, **attributes)
    nodes = [
        product,
        node("Unsqueeze", "mask last", "weights"),
        node("Mul", "p weights", "weighted"),
        node("ReduceSum", "weighted tokens"),
    ]
    model, feeds = split_model(nodes, arrays, "x mask")
    assert_same(run_sprat(model, feeds), run_sprat(model, feeds, plain=True))
    lowered = sprat.load(model.SerializeToString()).describe().nodes
    (flagged,) = [n for n in lowered if n.op in ("int8_product", "block_matmul")]
    assert flagged.inputs[-1].type.startswith("bool")


def test_empty_weights_give_zeros():
    arrays = {"x": np.ones((2, 16), np.float32), "w": np.ones((3, 0, 8), np.uint8)}
    arrays |= {"s": np.ones(0, np.float32), "z": np.ones(0, np.uint8), "b": np.float32([1, 2, 3])}
    product = node("MatMulNBits", "x w s z _ b", "y", MICROSOFT, K=16, N=3, block_size=16)
    check(*split_model(product, arrays, "x"), [np.float32([[1, 2, 3]] * 2)])
    side = 2**18
    arrays = {"x": np.ones((1, 0, 1, 1), np.uint8), "w": np.ones((2, 0, side, side), np.uint8)}
    conv = node("ConvInteger", "x w", pads=[side, side, 0, 0])
    check(*split_model(conv, arrays, "x"), [np.zeros((1, 2, 2, 2), np.int32)])


def test_matmul_nbits_with_reordered_groups():
    rng = np.random.default_rng(0)
    arrays, attributes, _ = random_block_product(rng, 4, "packed", 3)
    arrays["g"] = rng.integers(0, arrays["s"].shape[1], attributes["K"], np.int32)
    group = arrays["g"]
    codes_by_row = unpack(arrays["w"].reshape(attributes["N"], -1), 4, attributes["K"])
    weights = (codes_by_row - unpack(arrays["z"], 4, None)[:, group]) * arrays["s"][:, group]
    product = node("MatMulNBits", "x w s z g", "y", MICROSOFT, **attributes)
    check(*split_model(product, arrays, "x"), [(arrays["x"] @ weights.T).astype(np.float32)])


@pytest.mark.parametrize("with_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "block_axis"),
    [
        (np.uint8, 4, 0, 1),
        (np.uint8, 8, 0, 1),
        (ml_dtypes.int4, 4, 0, 1),
        (ml_dtypes.int4, 4, 1, 0),
        (ml_dtypes.uint4, 4, 0, 0),
    ],
)
def test_gather_block_quantized(with_zeros, dtype, bits, gather_axis, block_axis):
    rng = np.random.default_rng(0)
    per_byte = 8 // bits if dtype == np.uint8 else 1
    blocks = [3 if axis == block_axis else 48 for axis in range(2)]
    arrays = {
        "table": codes(rng, dtype, (48, 48 // per_byte)),
        "i": rng.integers(-48, 48, (2, 5)),
        "s": scales(rng, blocks),
        "z": codes(rng, dtype, (blocks[0], -(-blocks[1] // per_byte))),
    }
    attributes = {"bits": bits, "gather_axis": gather_axis, "quantize_axis": block_axis}
    inputs = "table i s z" if with_zeros else "table i s"
    gather = node("GatherBlockQuantized", inputs, "y", MICROSOFT, block_size=16, **attributes)
    check(*split_model(gather, arrays, "i"), run_onnxruntime)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("QuantizeLinear", "x three"), "scale must be one number or float32.4"),
        (node("DequantizeLinear", "a one codes"), "zero point must have the scale's shape"),
        (node("MatMulInteger", "a a _ codes"), "one for each output channel"),
        (node("MatMulInteger", "x a"), "int8 or uint8"),
        (
            node("MatMulNBits", "x a one", "y", MICROSOFT, K=4, N=4, block_size=16),
            "weights must be",
        ),
        (node("QLinearAdd", "a one _ a one", "y", MICROSOFT), "input 6 is missing"),
    ],
)
def test_bad_models_are_refused(bad, message):
    arrays = {
        "x": np.ones((4, 4), np.float32),
        "a": np.ones((4, 4), np.uint8),
        "one": np.float32(1),
        "three": np.ones(3, np.float32),
        "codes": np.ones(3, np.uint8),
    }
    with pytest.raises(sprat.Error, match=message):
        run_sprat(*split_model(bad, arrays, "x a"))
