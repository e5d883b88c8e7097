"""Resize and Upsample, on seeded random attributes, shapes, types and layouts."""

import itertools

import numpy as np
import onnxruntime
import pytest

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_reference, run_sprat

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
CORNERED = ["align_corners", "tf_crop_and_resize"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
CUT_TYPES = [np.uint8, np.int8, np.int32]


def random_case(rng, mode):
    """A shape, the attributes, and the constant inputs."""
    rank = int(rng.integers(1, 6))
    shape = rng.integers(1, [0, 200, 50, 24, 14, 7][rank], rank)
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    attributes = {
        "mode": mode,
        "axes": axes.tolist(),
        "coordinate_transformation_mode": str(rng.choice(COORDINATES)),
        "nearest_mode": str(rng.choice(ROUNDINGS)),
        "antialias": int(mode != "nearest" and rng.random() < 0.4),
        "exclude_outside": int(mode != "nearest" and rng.random() < 0.4),
        "cubic_coeff_a": float(rng.choice([-0.75, -0.5])),
        "extrapolation_value": 7.0,
    }
    # This reference misplaces the far corner unless the scaled size is whole; later ones do not.
    cornered = attributes["coordinate_transformation_mode"] in CORNERED
    # The reference rounds the ratio of two sizes, which then decides nearest's ties.
    if mode == "nearest" or rng.random() < 0.5:
        scales = rng.choice([0.25, 0.5, 1, 2, 4, *rng.uniform(0.3, 3, 5)], len(axes))
        if cornered:
            scales = np.where(scales * shape[axes] % 1 == 0, scales, np.ceil(scales))
        constants = {"scales": np.where(scales * shape[axes] < 2, 2, scales).astype(np.float32)}
    else:
        constants = {"sizes": rng.integers(2, 2 * shape[axes] + 3)}
        if not cornered and shape[axes].max() < 2 * shape[axes].min():
            policies = ["stretch", "not_larger", "not_smaller"]
            attributes["keep_aspect_ratio_policy"] = str(rng.choice(policies))
            constants["sizes"] += 2
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        constants["roi"] = rng.uniform(-0.2, 1.2, 2 * len(axes))
    return shape, attributes, constants


def resize_model(x, attributes, constants, order=None):
    """With an order, the resize reads a transposed view."""
    names = [name if name in constants else "" for name in ("roi", "scales", "sizes")]
    nodes = [node("Resize", ["x" if order is None else "view", *names], **attributes)]
    if order is not None:
        nodes.insert(0, node("Transpose", "x", "view", perm=order.tolist()))
    return make_model(nodes, {"x": x}, constants=constants)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("seed", range(50))
def test_random_resizes_match_the_reference(mode, seed):
    rng = np.random.default_rng([seed, len(mode)])
    shape, attributes, constants = random_case(rng, mode)
    order = rng.permutation(len(shape))
    dtype = np.float64 if seed % 5 == 0 else np.float32
    x = rng.normal(size=shape[np.argsort(order)]).astype(dtype)
    model = resize_model(x, attributes, constants, order)
    # The reference works out cubic weights in float32, the type of their coefficient.
    tolerance = 1e-5 if mode == "cubic" else 1e-12 if dtype == np.float64 else 1e-6
    check(model, {"x": x}, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [*CUT_TYPES, np.int16, np.uint32, np.int64])
@pytest.mark.parametrize("seed", range(9))
def test_integers_are_rounded_and_saturated(dtype, seed):
    rng = np.random.default_rng(seed)
    shape, attributes, constants = random_case(rng, ["nearest", "linear", "cubic"][seed % 3])
    reach = 2**8 if attributes["mode"] == "cubic" else 2**33
    low, high = max(np.iinfo(dtype).min, -reach), min(np.iinfo(dtype).max, reach)
    x = rng.integers(low, high, shape, endpoint=True).astype(dtype)
    wide = x.astype(np.float64)
    (exact,) = run_reference(resize_model(wide, attributes, constants), {"x": wide})
    (y,) = run_sprat(resize_model(x, attributes, constants), {"x": x})
    assert y.dtype == dtype
    exact = exact.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if dtype in CUT_TYPES and attributes["mode"] == "linear" and not attributes["antialias"]:
        exact = np.where(y == 0, exact / 2, exact - np.sign(exact) / 2)
    assert np.abs(y - exact).max() <= 0.502


@pytest.mark.parametrize("dtype", CUT_TYPES)
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize(
    "scales", [[1, 1, 2, 2], [1, 1, 0.5, 8], [1, 4, 2, 1], [1, 1, 1 / 3, 0.2], [1, 1, 1, 4]]
)
def test_linear_integers_are_cut_as_in_onnx_runtime(dtype, coordinates, scales):
    x = np.random.default_rng(0).integers(-128, 128, (2, 5, 30, 45)).astype(dtype)
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    check(resize_model(x, attributes, {"scales": np.float32(scales)}), {"x": x}, run_onnxruntime)


@pytest.mark.parametrize("dtype", CUT_TYPES)
def test_cutting_keeps_a_flat_picture_flat(dtype):
    x = np.arange(-128, 128).astype(dtype).repeat(63).reshape(256, 7, 9)
    model = resize_model(x, {"mode": "linear"}, {"sizes": np.int64([256, 23, 31])})
    check(model, {"x": x}, [np.broadcast_to(x[:, :1, :1], (256, 23, 31))])


@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_picks_the_pixels_of_onnx_runtime(coordinates, rounding):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    inputs = {"x": (np.float32, ["n"]), "scales": (np.float32, [1])}
    roi = {"roi": np.float32([0.1, 0.7])}
    model = make_model(node("Resize", "x roi scales", **attributes), inputs, constants=roi)
    ours = sprat.load(model.SerializeToString())
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    scales = {a / b for a in range(1, 12) for b in range(1, 12)} - {1}
    for size, scale in itertools.product([11, 15, 21, 100, 640], scales):
        feeds = {"x": np.arange(size, dtype=np.float32), "scales": np.float32([scale])}
        (expected,) = theirs.run(None, feeds)
        if len(expected) != size:
            np.testing.assert_array_equal(ours.run(feeds)["y"], expected, f"{size} by {scale}")


@pytest.mark.models
@pytest.mark.parametrize(
    ("mode", "coordinates", "rounding"),
    [("nearest", "asymmetric", "floor"), ("nearest-exact", "half_pixel", "round_prefer_ceil")],
)
def test_nearest_by_sizes_follows_pytorch_and_onnx_runtime(mode, coordinates, rounding):
    import torch

    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    inputs = {"x": (np.float32, [1, 1, "n"]), "sizes": (np.int64, [3])}
    model = make_model(node("Resize", "x _ _ sizes", **attributes), inputs).SerializeToString()
    ours, theirs = sprat.load(model), onnxruntime.InferenceSession(model)
    for size, wanted in itertools.product([2, 14, 30, 36, 224, 300], range(1, 100)):
        x = np.arange(size, dtype=np.float32).reshape(1, 1, -1)
        feeds = {"x": x, "sizes": np.int64([1, 1, wanted])}
        expected = torch.nn.functional.interpolate(torch.tensor(x), wanted, mode=mode).numpy()
        agreed = expected == theirs.run(None, feeds)[0]
        np.testing.assert_array_equal(ours.run(feeds)["y"][agreed], expected[agreed])


@pytest.mark.parametrize(
    ("mode", "antialias", "scales"),
    [
        ("nearest", 0, [1.1, 1.1]),
        ("linear", 0, [1.1, 1.1]),
        ("linear", 0, [1.1, 2]),
        ("cubic", 1, [1.1, 2]),
    ],
)
def test_a_scale_that_leaves_a_size_as_it_is(mode, antialias, scales):
    x = np.random.default_rng(0).normal(size=(1, 1, 8, 9)).astype(np.float32)
    attributes = {"mode": mode, "antialias": antialias, "exclude_outside": antialias}
    model = resize_model(x, attributes, {"scales": np.float32([1, 1, *scales])})
    check(model, {"x": x}, run_onnxruntime)


@pytest.mark.parametrize("dtype", [np.float16, bool, np.int64, object])
def test_nearest_takes_any_type(dtype):
    x = np.arange(6).reshape(2, 3) % 4
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    model = resize_model(x, {}, {"scales": np.float32([2, 3])})
    check(model, {"x": x}, [x.repeat(2, 0).repeat(3, 1)])


@pytest.mark.parametrize("size", [3, 40, 170])
def test_antialiasing_by_a_large_factor(size):
    x = np.random.default_rng(0).random((5, 3000, 2), np.float32)
    model = resize_model(x, {"mode": "linear", "antialias": 1}, {"sizes": np.int64([2, size, 2])})
    check(model, {"x": x})


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", CORNERED)
@pytest.mark.parametrize("scales", [(1.5, 2.3), (0.6, 0.75)])
def test_corners_align_when_the_scaled_size_is_not_whole(mode, coordinates, scales):
    x = np.random.default_rng(0).normal(size=(9, 7)).astype(np.float32)
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    constants = {"roi": np.float32([0.125, 0, 0.75, 0.5]), "scales": np.float32(scales)}
    check(resize_model(x, attributes, constants), {"x": x}, run_onnxruntime)


def test_whole_coordinates_come_out_whole():
    """49 * (1 / 49) is below one in floating point."""
    x = np.arange(49 * 3, dtype=np.float32)
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for size in range(1, 60):
        model = resize_model(x, attributes, {"sizes": np.int64([size])})
        assert_same(run_sprat(model, {"x": x}), [x[np.arange(size) * len(x) // size]])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op", "opset", "scales"),
    [
        ("Upsample", 7, [2, 1.5]),
        ("Upsample", 9, [2.75, 3]),
        ("Upsample", 9, [1.2, 4 / 3]),
        ("Resize", 10, [0.6, 1.75]),
        ("Resize", 10, [1 / 3, 0.7]),
    ],
)
def test_old_opsets_keep_their_meaning(op, opset, scales, mode):
    x = np.random.default_rng(0).normal(size=(1, 2, 9, 7)).astype(np.float32)
    scales = np.float32([1, 1, *scales])
    if opset == 7:
        resize = node(op, "x", mode=mode, scales=scales.tolist())
    else:
        resize = node(op, "x scales", mode=mode)
    model = make_model(resize, {"x": x}, constants={"scales": scales}, opset=opset)
    check(model, {"x": x}, run_onnxruntime)


def test_opset_11_takes_empty_placeholders_and_run_time_sizes():
    x = np.random.default_rng(0).normal(size=(1, 2, 6, 8)).astype(np.float32)
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    resize = node("Resize", "x none scales sizes", **attributes)
    inputs = {"x": x, "scales": (np.float32, ["a"]), "sizes": (np.int64, ["b"])}
    model = make_model(resize, inputs, constants={"none": np.float32([])}, opset=11)
    loaded = sprat.load(model.SerializeToString())
    for scales, sizes in [([], [1, 2, 3, 16]), ([1, 1, 2, 0.5], []), ([], [1, 2, 12, 4])]:
        feeds = {"x": x, "scales": np.float32(scales), "sizes": np.int64(sizes)}
        # ONNX Runtime wants unused sizes left out.
        plain = node("Resize", "x none scales" + (" sizes" if sizes else ""), **attributes)
        peer = make_model(plain, feeds, constants={"none": np.float32([])}, opset=11)
        assert_same(loaded.run(feeds)["y"], run_onnxruntime(peer, feeds)[0])


def test_symbolic_sizes_are_followed():
    model = resize_model((np.float32, ["N", "H"]), {}, {"scales": np.float32([1, 2])})
    assert list(sprat.load(model.SerializeToString()).outputs[0].shape) == ["N", "2*H"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("sizes", [[2, 700, 900, 3], [2, 90, 70, 3]])
def test_threads_do_not_change_the_bits(mode, sizes):
    x = np.random.default_rng(0).normal(size=(2, 300, 800, 3)).astype(np.float32)
    model = resize_model(x, {"mode": mode}, {"sizes": np.int64(sizes)})
    one, three = (run_sprat(model, {"x": x}, threads=threads)[0] for threads in (1, 3))
    assert np.array_equal(one, three)


def test_empty_tensors():
    x = np.zeros((0, 4), np.float32)
    model = resize_model(x, {"mode": "linear"}, {"scales": np.float32([1, 2])})
    check(model, {"x": x}, [np.zeros((0, 8), np.float32)])


@pytest.mark.parametrize(
    ("shape", "attributes", "constants", "message"),
    [
        ([4], {}, {}, "exactly one of scales and sizes"),
        ([4], {}, {"scales": np.float32([2]), "sizes": np.int64([8])}, "exactly one of"),
        ([4], {}, {"scales": np.float32([2, 2])}, "scales must have 1 elements"),
        ([4], {}, {"scales": np.float32([0])}, "above zero"),
        ([4], {}, {"scales": np.float32([np.nan])}, "above zero"),
        ([4], {}, {"scales": np.float32([1e30])}, "longer than"),
        ([4], {}, {"sizes": np.int64([-1])}, "negative"),
        ([0], {}, {"sizes": np.int64([3])}, "empty tensor"),
        ([4, 4], {"axes": [1, -1]}, {"sizes": np.int64([3, 3])}, "listed twice"),
        ([4], {"mode": "area"}, {"sizes": np.int64([3])}, "area"),
    ],
)
def test_bad_input_names_the_node(shape, attributes, constants, message):
    x = np.zeros(shape, np.float32)
    model = resize_model(x, {"name": "enlarge", **attributes}, constants)
    with pytest.raises(sprat.Error, match=f"enlarge.*{message}"):
        run_sprat(model, {"x": x})


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("order", [None, [0, 2, 3, 1]])
@pytest.mark.parametrize("rows", [19, 37, 90])
def test_antialiased_shrinking_of_wide_images(mode, order, rows):
    x = np.random.default_rng(rows).random((2, 3, 90, 2300), np.float32)
    attributes, sizes = {"mode": mode, "antialias": 1}, np.int64([2, 3, rows, 301])
    (expected,) = run_onnxruntime(resize_model(x, attributes, {"sizes": sizes}), {"x": x})
    if order:
        x, sizes, expected = x.transpose(order).copy(), sizes[order], expected.transpose(order)
    model = resize_model(x, attributes, {"sizes": sizes})
    alone, shared = (run_sprat(model, {"x": x}, threads=threads)[0] for threads in (1, 3))
    assert_same(alone, expected, 1e-4)
    np.testing.assert_array_equal(shared, alone)
