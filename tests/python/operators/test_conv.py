"""Convolutions against a float64 reference, on every path that computes them."""

import numpy as np
import pytest

import sprat
import window_reference as reference
from helpers import check, lowered, make_model, node, relative_error, run_onnxruntime, run_sprat

REFERENCES = {"Conv": reference.conv, "ConvTranspose": reference.conv_transpose}


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def assert_same_at_any_thread_count(model, feeds):
    alone, *shared = (run_sprat(model, feeds, threads=threads)[0] for threads in (1, 2, 3, 7))
    for result in shared:
        np.testing.assert_array_equal(result, alone)


def check_layer(rng, op, x, w, attributes):
    """Surrounds the layer at random with what is fused into it, or changes its input's layout."""
    channels = w.shape[0] if op == "Conv" else w.shape[1] * attributes.get("group", 1)
    bias = normal(rng, channels, dtype=x.dtype) if rng.random() < 0.7 else None
    y = REFERENCES[op](x, w, bias, **attributes)
    feeds, constants, nodes = {"x": x}, {}, []
    (feeds if rng.random() < 0.2 else constants)["w"] = w
    if bias is not None:
        constants["b"] = bias
    if rng.random() < 0.5:
        feeds["x"] = np.moveaxis(x, 1, -1).copy()
        nodes.append(node("Transpose", "x", "v0", perm=[0, x.ndim - 1, *range(1, x.ndim - 1)]))
    else:
        nodes.append(node("Identity", "x", "v0"))
    nodes.append(node(op, "v0 w" if bias is None else "v0 w b", "v1", **attributes))
    for step in rng.permutation(["Add", str(rng.choice(["Relu", "Tanh"]))])[: rng.integers(3)]:
        last, name = nodes[-1].output[0], f"v{len(nodes)}"
        if step == "Add":
            feeds["r"] = normal(rng, *y.shape, dtype=x.dtype)
            nodes.append(node("Add", ["r", last], name))
            y = y + feeds["r"]
        else:
            nodes.append(node(str(step), last, name))
            y = np.maximum(y, 0) if step == "Relu" else np.tanh(y)
    model = make_model(nodes, feeds, constants=constants)
    check(model, feeds, [y.astype(x.dtype)], 1e-5 if x.dtype == np.float32 else 1e-13)
    assert_same_at_any_thread_count(model, feeds)


def random_channels(rng):
    """Groups, and the inputs and outputs of each."""
    kind = rng.integers(5)
    if kind == 4:
        size = int(rng.choice([2, 4, 8]))
        return int(rng.integers(2, 12)), size, size
    if kind == 0:
        return int(rng.integers(2, 40)), 1, int(rng.choice([1, 1, 1, 2, 3, 17]))
    groups = int(rng.integers(2, 5)) if kind == 1 else 1
    return groups, int(rng.choice([1, 3, 4, 9, 16, 35])), int(rng.choice([1, 5, 16, 33, 70]))


def random_weights(rng, *shape, dtype=np.float32):
    return normal(rng, *shape, dtype=dtype) / dtype(np.sqrt(max(np.prod(shape[1:]), 1)))


@pytest.mark.parametrize("seed", range(120))
def test_random_conv(seed):
    rng = np.random.default_rng(seed)
    sizes, (groups, inputs, outputs) = reference.random_sizes(rng), random_channels(rng)
    kernel, attributes = reference.random_window(rng, sizes, 7 if len(sizes) < 3 else 3)
    dtype = np.float64 if seed % 10 == 0 else np.float32
    x = normal(rng, int(rng.choice([1, 1, 2, 5])), groups * inputs, *sizes, dtype=dtype)
    w = random_weights(rng, groups * outputs, inputs, *kernel, dtype=dtype)
    check_layer(rng, "Conv", x, w, attributes | {"group": groups})


@pytest.mark.parametrize("seed", range(60))
def test_random_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    sizes, (groups, inputs, outputs) = reference.random_sizes(rng), random_channels(rng)
    kernel, attributes = reference.random_window(rng, sizes, 6 if len(sizes) < 3 else 2)
    strides, dilations = np.array(attributes["strides"]), attributes["dilations"]
    attributes["output_padding"] = rng.integers(strides).tolist()
    full = (np.array(sizes) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    if "pads" in attributes:
        attributes["pads"] = np.minimum(attributes["pads"], np.tile((full - 1) // 2, 2)).tolist()
    if seed % 4 == 1:
        attributes["output_shape"] = np.maximum(full + rng.integers(-3, 2, len(sizes)), 1).tolist()
    dtype = np.float64 if seed % 10 == 0 else np.float32
    x = normal(rng, int(rng.choice([1, 1, 2])), groups * inputs, *sizes, dtype=dtype)
    w = random_weights(rng, groups * inputs, outputs, *kernel, dtype=dtype)
    check_layer(rng, "ConvTranspose", x, w, attributes | {"group": groups})


# Wide enough for Winograd's algorithm: each scheme, with one batch of tiles and with many.
WIDE_LAYERS = [
    ((3, 3), (30, 27), 48, 40),
    ((3, 3), (13, 14), 100, 200),
    ((3, 3), (8, 7), 130, 96),
    ((3, 3), (61, 45), 32, 32),
    ((1, 7), (9, 60), 48, 64),
    ((7, 1), (50, 11), 50, 70),
    ((3,), (700,), 96, 80),
    ((4,), (333,), 64, 64),
    ((5,), (901,), 40, 48),
    ((7,), (1500,), 32, 32),
    ((11,), (402,), 72, 140),
    ((50,), (300,), 24, 32),
    ((3, 3), (7, 6), 112, 150),
    ((3, 3), (10, 9), 160, 64),
    ((5, 5), (21, 24), 32, 48),
    ((3, 3), (15, 14), 256, 256),
    ((3, 3, 3), (7, 12, 11), 24, 40),
    ((1, 1, 5), (2, 3, 50), 32, 48),
    ((7, 7), (24, 150), 3, 64),
]


@pytest.mark.parametrize("seed", range(3 * len(WIDE_LAYERS)))
def test_wide_layers(seed):
    rng = np.random.default_rng(seed)
    kernel, sizes, inputs, outputs = WIDE_LAYERS[seed % len(WIDE_LAYERS)]
    variant = seed // len(WIDE_LAYERS)
    groups, batch = (2, 2) if variant == 1 else (1, 1)
    attributes = {"group": groups, "pads": rng.integers(0, 4, 2 * len(sizes)).tolist()}
    if variant == 2:
        attributes["dilations"] = rng.integers(2, 4, len(sizes)).tolist()
    x = normal(rng, batch, groups * inputs, *sizes)
    check_layer(rng, "Conv", x, random_weights(rng, groups * outputs, inputs, *kernel), attributes)


@pytest.mark.parametrize(("side", "inputs", "outputs"), [(13, 256, 200), (27, 96, 150)])
def test_quiet_pixels_beside_loud_ones_on_many_threads(side, inputs, outputs):
    """Such outputs leave Winograd's algorithm, whose stages many threads take together."""
    rng = np.random.default_rng(side)
    loudness = rng.choice(np.float32([0, 1, 1e6]), (side, side), p=[0.5, 0.47, 0.03])
    feeds = {"x": normal(rng, 1, inputs, side, side) * loudness}
    w = random_weights(rng, outputs, inputs, 3, 3)
    model = make_model([node("Conv", "x w", "y", pads=[1] * 4)], feeds, constants={"w": w})
    expected = reference.conv(feeds["x"], w, None, pads=[1] * 4)
    errors = np.linalg.norm(run_sprat(model, feeds, threads=7)[0] - expected, axis=1)
    assert (errors <= 1e-4 * np.linalg.norm(expected, axis=1)).all()
    assert_same_at_any_thread_count(model, feeds)


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "attributes"),
    [
        ("Conv", (1, 3, 131, 150), (24, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ("Conv", (2, 3, 70, 201), (96, 3, 11, 11), {"strides": [4, 4], "pads": [2, 0, 1, 5]}),
        ("Conv", (1, 8, 30, 99), (70, 8, 4, 5), {"strides": [1, 2], "pads": [5, 6, 0, 1]}),
        ("Conv", (3, 40, 50, 51), (70, 40, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ("Conv", (1, 1, 30001), (40, 1, 10), {"strides": [5]}),
        ("Conv", (40, 129, 4), (128, 129, 3), {"strides": [2], "pads": [1, 1]}),
        ("Conv", (1, 50, 70, 75), (50, 1, 5, 5), {"group": 50, "pads": [2] * 4}),
        ("Conv", (1, 2, 3), (2, 2, 2), {"strides": [500], "pads": [1000, 1000]}),
        ("ConvTranspose", (1, 64, 700), (64, 32, 16), {"strides": [8], "pads": [4, 4]}),
        ("ConvTranspose", (2, 40, 37, 45), (40, 24, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
    ],
)
def test_layers_of_many_blocks(op, x_shape, w_shape, attributes):
    rng = np.random.default_rng(1)
    check_layer(rng, op, normal(rng, *x_shape), random_weights(rng, *w_shape), attributes)


def spoil(rng, kind, x, w):
    places = tuple(rng.integers(size, size=6) for size in x.shape)
    if kind == "loud channels":
        scales = (10.0 ** rng.uniform(-3, 4, x.shape[1])).reshape(-1, *[1] * (x.ndim - 2))
        return x * scales, w / scales
    if kind == "loud pixels":
        x[places] = 1e7
    elif kind == "mostly zeros":
        x *= rng.random((1, 1, *x.shape[2:])) < 0.03
    elif kind == "not finite":
        x[places] = [np.nan, np.inf, -np.inf] * 2
    elif kind == "huge":
        x[places] = 1e38
    elif kind == "NaN weight":
        w.flat[77] = np.nan
    return x, w


@pytest.mark.parametrize(
    "kind", ["loud channels", "loud pixels", "mostly zeros", "not finite", "huge", "NaN weight"]
)
@pytest.mark.parametrize(
    ("layer", "stride"), [*((i, 1) for i in [0, 2, 5, 6, 8, 10, 12, 14, 15, 16, 18]), (18, 2)]
)
def test_every_pixel_is_accurate_on_hostile_data(kind, layer, stride):
    rng = np.random.default_rng(layer)
    kernel, sizes, inputs, outputs = WIDE_LAYERS[layer]
    x, w = spoil(
        rng, kind, normal(rng, 2, inputs, *sizes), random_weights(rng, outputs, inputs, *kernel)
    )
    x, w = x.astype(np.float32), w.astype(np.float32)
    attributes = {"pads": [k // 2 for k in kernel] * 2, "strides": [stride] * len(kernel)}
    model = make_model(node("Conv", "x w", **attributes), {"x": x}, constants={"w": w})
    with np.errstate(invalid="ignore"):
        expected = reference.conv(x, w, **attributes)
    (y,) = run_sprat(model, {"x": x})
    assert relative_error(y, expected) < 1e-5
    y, expected = (np.nan_to_num(a.astype(np.float64), posinf=0, neginf=0) for a in (y, expected))
    errors, norms = np.linalg.norm(y - expected, axis=1), np.linalg.norm(expected, axis=1)
    assert (errors <= 1e-4 * norms).all()
    assert_same_at_any_thread_count(model, {"x": x})


@pytest.mark.parametrize("op", list(REFERENCES))
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty(op, batch, inputs, outputs):
    rng = np.random.default_rng(0)
    w = normal(rng, *((outputs, inputs) if op == "Conv" else (inputs, outputs)), 2, 2)
    check_layer(rng, op, normal(rng, batch, inputs, 4, 4), w, {})


@pytest.mark.parametrize("shape", [(96, 200, 1), (70, 90, 7), (66, 40, 3, 4), (64, 64, 3, 3)])
@pytest.mark.parametrize("groups", [1, 2])
def test_weights_outlast_their_packing(shape, groups):
    """Each size packs them in another way, after an earlier form may have replaced the original."""
    rng = np.random.default_rng(0)
    w, rank = random_weights(rng, *shape), len(shape) - 2
    attributes = {"group": groups, "pads": [k // 2 for k in shape[2:]] * 2}
    declared = {"x": (np.float32, [1, groups * shape[1], *"hw"[:rank]])}
    model = make_model(node("Conv", "x w", **attributes), declared, constants={"w": w})
    loaded = sprat.load(model.SerializeToString())
    for size in [5, 2, 1, 40, 3]:
        x = normal(rng, 1, groups * shape[1], *[size] * rank)
        expected = reference.conv(x, w, **attributes)
        assert relative_error(loaded.run({"x": x})["y"], expected) < 1e-5


def test_sizes_and_ranks_may_be_unknown():
    rng = np.random.default_rng(0)
    model = make_model(node("Conv", "x w"), dict.fromkeys("xw", (np.float32, None)))
    for sizes in [(9,), (5, 6), (3, 4, 5)]:
        feeds = {"x": normal(rng, 1, 2, *sizes), "w": normal(rng, 3, 2, *[2] * len(sizes))}
        check(model, feeds, [reference.conv(**feeds).astype(np.float32)])


@pytest.mark.parametrize("channels", [1, 20])
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_concatenated_layers(channels, axis):
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Conv", "a w", "b", pads=[1] * 4),
        node("Add", "a b", "c"),
        node("MaxPool", "c", "d", kernel_shape=[3, 3], pads=[1] * 4),
        node("Conv", "d each", "e", pads=[1] * 4, group=channels),
        node("ConvTranspose", "e w", "f", pads=[1] * 4),
        node("Concat", "a c d e f", "joined", axis=axis),
        node("Neg", "joined"),
    ]
    feeds = {"x": normal(rng, 1, channels, 21, 22)}
    constants = {"w": random_weights(rng, channels, channels, 3, 3)}
    constants["each"] = random_weights(rng, channels, 1, 3, 3)
    check(make_model(nodes, feeds, constants=constants, opset=17), feeds, run_onnxruntime)


@pytest.mark.parametrize("op", list(REFERENCES))
@pytest.mark.parametrize("shape", [(), (6, 1, 1), (1, 6, 1, 1), (6,), (6, 1), (1, 1, 6, 1, 1)])
@pytest.mark.parametrize("step", ["Add", "Sub", "Mul", "Div"])
def test_constants_around_a_layer(op, shape, step):
    rng = np.random.default_rng(0)
    nodes = [
        node(step, "x before", "a"),
        node(op, "a w", "b", pads=[1] * 4, group=2),
        node(step, "b after", "c"),
        node(step, "after c"),
    ]
    feeds = {"x": normal(rng, 1, 6, 6, 6)}
    constants = {"w": np.abs(normal(rng, 6, 3, 3, 3)), "after": 9 + normal(rng, *shape)}
    constants["before"] = 9 + normal(rng, *shape[-4:])
    feeds["x"] += 30
    check(make_model(nodes, feeds, constants=constants, opset=17), feeds, run_onnxruntime)


@pytest.mark.parametrize(
    ("pads", "mode", "fill"),
    [
        ([0, 0, 1, 2, 0, 0, 3, 0], "constant", 0),
        ([0, 0, 1, 2, 0, 0, 3, 0], "constant", 1),
        ([0, 0, 1, 2, 0, 0, 3, 0], "reflect", 0),
        ([0, 0, -1, 2, 0, 0, 3, 0], "constant", 0),
        ([1, 0, 1, 1, 0, 0, 1, 1], "constant", 0),
    ],
)
def test_pad_before_conv(pads, mode, fill):
    rng = np.random.default_rng(0)
    nodes = [node("Pad", "x pads fill", "a", mode=mode), node("Conv", "a w", pads=[1, 0, 0, 1])]
    feeds = {"x": normal(rng, 1, 2, 6, 7)}
    constants = {"w": normal(rng, 3, 2, 3, 3), "pads": np.array(pads), "fill": np.float32(fill)}
    check(make_model(nodes, feeds, constants=constants, opset=17), feeds, run_onnxruntime)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_microsoft_fused_conv(activation, parameters):
    rng = np.random.default_rng(0)
    attributes = {"activation": activation} | (
        {"activation_params": parameters} if parameters else {}
    )
    feeds = {"x": normal(rng, 1, 3, 6, 7), "z": normal(rng, 1, 4, 4, 5)}
    constants = {"w": normal(rng, 4, 3, 3, 3), "b": normal(rng, 4)}
    fused = node("FusedConv", "x w b z", domain="com.microsoft", **attributes)
    check(make_model(fused, feeds, constants=constants, opset=17), feeds, run_onnxruntime)


def test_deform_conv():
    rng = np.random.default_rng(0)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    feeds = {"x": normal(rng, 2, 4, 5, 6), "offsets": 2 * normal(rng, 2, 24, 3, 4)}
    feeds["mask"] = normal(rng, 2, 12, 3, 4)
    constants = {"w": normal(rng, 2, 2, 2, 3), "b": normal(rng, 2)}
    deform = node("DeformConv", "x w offsets b mask", pads=[1, 1, 0, 1], **attributes)
    check(make_model(deform, feeds, constants=constants), feeds)


@pytest.mark.parametrize(
    ("w_shape", "attributes", "message"),
    [
        ((4, 2, 3, 3), {}, "has 3 channels, but the weights take 2"),
        ((4, 1, 3, 3), {"group": 3}, "do not make 3 equal groups"),
        ((4, 3, 3, 3), {"group": 0}, "0 groups"),
        ((4, 3, 9, 3), {}, "less than the window's extent of 9"),
        ((4, 3, 3), {}, "must have 3 axes"),
        ((4, 3, 3, 3), {"kernel_shape": [2, 3]}, "that of the weights is 3"),
        ((4, 3, 3, 3), {"strides": [0, 1]}, "'strides' holds 0"),
        ((4, 3, 3, 3), {"dilations": [1, 2**62]}, "'dilations' holds"),
        ((4, 3, 3, 3), {"pads": [1, 1, 1]}, "two numbers an axis"),
        ((4, 3, 3, 3), {"pads": [1, 1], "strides": [1, 1]}, "other attributes cover 2"),
    ],
)
def test_bad_layers_are_refused(w_shape, attributes, message):
    feeds = {"x": np.ones((1, 3, 5, 5), np.float32), "w": np.ones(w_shape, np.float32)}
    with pytest.raises(sprat.Error, match=message):
        run_sprat(make_model(node("Conv", "x w", **attributes), feeds), feeds)


@pytest.mark.parametrize("seed", range(40))
def test_separable_blocks(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 70 if seed % 2 else 15, 2).tolist()
    narrow, wide = int(rng.choice([3, 16, 24])), int(rng.choice([6, 40, 150]))
    kernel, attributes = reference.random_window(rng, sizes, 7)
    y = x = normal(rng, int(rng.choice([1, 1, 2, 3])), narrow if seed % 4 else wide, *sizes)
    layers = [(random_weights(rng, wide, 1, *kernel), attributes | {"group": wide})]
    if seed % 4 and narrow == 3:
        layers.insert(0, (random_weights(rng, wide, narrow, 3, 3), {"pads": [1] * 4}))
    elif seed % 4:
        layers.insert(0, (random_weights(rng, wide, narrow, 1, 1), {}))
    if seed % 5:
        layers.append((random_weights(rng, narrow, wide, 1, 1), {}))
    nodes, constants = [node("Identity", "x", "a0")], {}
    for i, (w, layer) in enumerate(layers):
        constants |= {f"w{i}": w, f"b{i}": normal(rng, len(w))}
        activation = str(rng.choice(["Relu", "Tanh"]))
        nodes.append(node("Conv", f"a{i} w{i} b{i}", f"c{i}", **layer))
        nodes.append(node(activation, f"c{i}", f"a{i + 1}"))
        y = reference.conv(y, w, constants[f"b{i}"], **layer)
        y = np.maximum(y, 0) if activation == "Relu" else np.tanh(y)
    feeds = {"x": x, "r": normal(rng, *y.shape)}
    model = make_model([*nodes, node("Add", f"a{len(layers)} r")], feeds, constants=constants)
    check(model, feeds, [(y + feeds["r"]).astype(np.float32)])
    assert_same_at_any_thread_count(model, feeds)


@pytest.mark.parametrize("layer", range(len(WIDE_LAYERS)))
@pytest.mark.parametrize("stride", [1, 2])
def test_activation_before_a_layer(layer, stride):
    rng = np.random.default_rng(layer)
    kernel, sizes, inputs, outputs = WIDE_LAYERS[layer]
    attributes = {"pads": [2] * 2 * len(sizes), "strides": [stride] * len(sizes)}
    attributes["dilations"] = [1 + layer % 2] * len(sizes)
    x, w = normal(rng, 1, inputs, *sizes), random_weights(rng, outputs, inputs, *kernel)
    x.flat[rng.integers(x.size)] = -1e4
    nodes = [node("LeakyRelu", "x", "a", alpha=0.25), node("Conv", "a w", **attributes)]
    y = reference.conv(np.maximum(x, x / 4), w, **attributes).astype(np.float32)
    check(make_model(nodes, {"x": x}, constants={"w": w}), {"x": x}, [y])


@pytest.mark.parametrize("seed", range(25))
def test_thin_layers(seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = [(1, 3, 16), (1, 1, 37), (5, 3, 3), (4, 16, 16), (2, 24, 12)][
        seed % 5
    ]
    attributes = {"strides": rng.integers(1, 3, 2).tolist(), "pads": rng.integers(0, 2, 4).tolist()}
    attributes |= {"group": groups, "dilations": [int(rng.integers(1, 3)), 1]}
    x = normal(rng, int(rng.integers(1, 4)), groups * inputs, *rng.integers((7, 15), (30, 70)))
    w = random_weights(rng, groups * outputs, inputs, int(rng.integers(1, 5)), 3)
    check_layer(rng, "Conv", x, w, attributes)


def fused_steps(model, feeds):
    return [timing.op for timing in sprat.load(model.SerializeToString()).profile(feeds)]


@pytest.mark.parametrize("seed", range(12))
def test_batch_norm_of_joined_channels_before_a_pointwise_layer(seed):
    rng = np.random.default_rng(seed)
    batch, sizes = int(rng.integers(1, 4)), rng.integers(1, 14, 1 + seed % 3).tolist()
    widths = rng.choice([8, 19, 32, 150], rng.choice([1, 2, 5, 30]))
    feeds = {f"x{i}": normal(rng, batch, width, *sizes) for i, width in enumerate(widths)}
    channels, ones = int(widths.sum()), [1] * len(sizes)
    w = random_weights(rng, int(rng.choice([9, 128])), channels, *ones)
    scale, shift, mean = (normal(rng, channels) for _ in range(3))
    constants = {"w": w, "s": scale, "b": shift, "m": mean, "v": np.full(channels, 4, np.float32)}
    nodes = [
        node("Concat", list(feeds), "x", axis=1),
        node("BatchNormalization", "x s b m v", "n", epsilon=0.0),
        node("Relu" if seed % 2 else "Tanh", "n", "a"),
        node("Conv", "a w"),
    ]
    scale, shift, mean = (v.astype(np.float64).reshape(-1, *ones) for v in (scale, shift, mean))
    x = (np.concatenate(list(feeds.values()), 1) - mean) / 2 * scale + shift
    y = reference.conv(np.maximum(x, 0) if seed % 2 else np.tanh(x), w)
    model = make_model(nodes, feeds, constants=constants)
    check(model, feeds, [y.astype(np.float32)])
    assert_same_at_any_thread_count(model, feeds)
    assert "scaled_conv" in fused_steps(model, feeds)


@pytest.mark.parametrize("shape", [(3, 200, 1, 1), (1, 200, 1, 1), (200, 1, 1), (5, 1), (7,)])
def test_factors_of_any_shape_before_a_pointwise_layer(shape):
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, 3, 200, 5, 7), "r": normal(rng, 3, 24, 5, 7)}
    constants = {"w": random_weights(rng, 24, 200, 1, 1), "s": normal(rng, *shape)}
    nodes = [node("Mul", "s x", "m"), node("Relu", "m", "a"), node("Conv", "a w", "c")]
    y = reference.conv(np.maximum(feeds["x"] * constants["s"], 0), constants["w"]) + feeds["r"]
    model = make_model([*nodes, node("Add", "c r")], feeds, constants=constants)
    check(model, feeds, [y.astype(np.float32)])


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("counts_pads", [0, 1])
def test_average_after_a_pointwise_layer(pads, ceil_mode, counts_pads):
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, 2, 20, 10, 13)}
    constants = {"w": random_weights(rng, 12, 20, 1, 1), "b": normal(rng, 12)}
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [pads, 0, pads, 0]}
    window |= {"ceil_mode": ceil_mode, "count_include_pad": counts_pads}
    nodes = [node("Conv", "x w b", "c"), node("AveragePool", "c", **window)]
    check(make_model(nodes, feeds, constants=constants), feeds, run_onnxruntime)


def long_sizes(rng):
    choices = [[(5000,), (70,)], [(40, 90), (150, 60), (12, 9), (3, 700)], [(7, 12, 30)]]
    sizes = choices[rng.choice(3, p=[0.3, 0.5, 0.2])]
    return [int(size + rng.integers(3)) for size in sizes[rng.integers(len(sizes))]]


@pytest.mark.parametrize("seed", range(60))
def test_few_channels_on_large_planes(seed):
    rng = np.random.default_rng(seed)
    sizes, groups = long_sizes(rng), int(rng.choice([1, 1, 2]))
    kernel, attributes = reference.random_window(rng, sizes, 5 if len(sizes) < 3 else 3)
    inputs, outputs = int(rng.choice([1, 3, 20])), int(rng.integers(1, 8 // groups + 1))
    x = normal(rng, int(rng.integers(1, 3)), inputs * groups, *sizes)
    w = random_weights(rng, outputs * groups, inputs, *kernel)
    check_layer(rng, "Conv", x, w, attributes | {"group": groups})


@pytest.mark.parametrize("seed", range(30))
def test_transposed_layers_with_few_outputs_become_ordinary_ones(seed):
    rng = np.random.default_rng(seed)
    axes = int(rng.integers(1, 4))
    strides, steps = rng.integers(1, 4, axes), rng.integers(1, 3, axes)
    kernel = strides * steps
    before = rng.integers(0, kernel)
    after = rng.integers(0, kernel - before)
    attributes = {
        "strides": strides.tolist(),
        "pads": [*before.tolist(), *after.tolist()],
        "output_padding": rng.integers(0, np.minimum(after + 1, strides)).tolist(),
    }
    x = normal(rng, 2, 5, *rng.integers(1, 12, axes))
    w = random_weights(rng, 5, int(rng.integers(1, 5)), *kernel)
    check_layer(rng, "ConvTranspose", x, w, attributes)
    model = make_model(node("ConvTranspose", "x w", **attributes), {"x": x}, constants={"w": w})
    assert "conv_transpose" not in lowered(model)


def test_windows_of_zeros_give_the_bias_exactly_and_are_not_computed_twice():
    rng = np.random.default_rng(0)
    x, w, b = normal(rng, 1, 32, 40, 40), normal(rng, 32, 32, 3, 3), normal(rng, 32)
    x *= rng.random((40, 40)) < 0.02
    proto = make_model(node("Conv", "x w b"), {"x": x}, constants={"w": w, "b": b})
    model, expected = sprat.load(proto.SerializeToString()), reference.conv(x, w, b)
    y, blank = model.run(x)["y"], reference.conv(abs(x), abs(w), None) == 0
    np.testing.assert_array_equal(y[blank], expected[blank].astype(np.float32))
    assert relative_error(y, expected) < 1e-5
    assert sum(step.recomputed for step in model.profile(x)) < 0.01 * y.size * w[0].size
