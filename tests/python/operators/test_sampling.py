"""Sampling images, pooling regions, suppressing boxes, and random numbers."""

import numpy as np
import pytest

import sprat
from helpers import check, make_model, node, run_onnxruntime, run_reference, run_sprat


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("seed", range(6))
def test_grid_sample_matches_the_reference(mode, padding, seed):
    rng = np.random.default_rng(seed)
    axes = seed % 3 + 1
    dtype = np.float64 if seed in (0, 4) else np.float32
    feeds = {
        "x": rng.normal(size=(2, 2, *rng.integers(2, 6, axes))).astype(dtype),
        "grid": rng.uniform(-2.5, 2.5, (2, *[[40], [3, 5], [2, 1, 3]][axes - 1], axes)).astype(
            dtype
        ),
    }
    sample = node("GridSample", "x grid", mode=mode, padding_mode=padding, align_corners=seed % 2)
    expected = run_reference
    if (mode, padding) == ("cubic", "border"):
        expected = sampled_with_repeated_border(feeds, align_corners=seed % 2)
    check(make_model(sample, feeds), feeds, expected)


def sampled_with_repeated_border(feeds, align_corners):
    """The reference moves a point onto the border, so it gets an image that holds them all."""
    margin = 8
    x, grid = feeds["x"], feeds["grid"].astype(np.float64)
    spans = np.array(x.shape[:1:-1]) - align_corners
    wider = {
        "x": np.pad(x, [(0, 0)] * 2 + [(margin, margin)] * len(spans), "edge").astype(np.float64),
        "grid": grid * spans / (spans + 2 * margin),
    }
    sample = node("GridSample", "x grid", mode="cubic", align_corners=align_corners)
    return [run_reference(make_model(sample, wider), wider)[0].astype(x.dtype)]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_on_ties_and_edges(mode, padding, align_corners):
    points = np.meshgrid(np.arange(-40, 41) / 20, np.arange(-24, 25) / 12)
    feeds = {
        "x": np.random.default_rng(0).normal(size=(1, 2, 4, 5)).astype(np.float32),
        "grid": np.stack(points, -1)[None].astype(np.float32),
    }
    sample = node(
        "GridSample", "x grid", mode=mode, padding_mode=padding, align_corners=align_corners
    )
    check(make_model(sample, feeds), feeds, run_onnxruntime)


@pytest.mark.parametrize("channels", [1, 3, 16, 21, 85])
@pytest.mark.parametrize("points", [2, 37])
def test_grid_sample_of_an_affine_grid(channels, points):
    rng = np.random.default_rng(channels)
    feeds = {
        "x": rng.normal(size=(2, channels, 19, 23)).astype(np.float32),
        "theta": rng.normal(size=(2, 2, 3)).astype(np.float32) / 2,
    }
    nodes = [node("AffineGrid", "theta size", "grid"), node("GridSample", "x grid")]
    model = make_model(
        nodes, feeds, constants={"size": np.int64([2, channels, points, 5])}, opset=20
    )
    check(model, feeds, run_onnxruntime)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_points_far_outside_read_nothing(mode):
    feeds = {
        "x": np.full((1, 2, 3, 3), np.inf, np.float32),
        "grid": np.float32([[[[9, 0], [0, -1e30], [np.inf, 0], [np.nan, 0]]]]),
    }
    model = make_model(node("GridSample", "x grid", mode=mode), feeds)
    check(model, feeds, [np.zeros((1, 2, 1, 4), np.float32)])


def random_regions(rng, count, side):
    corner = rng.uniform(-0.2 * side, side, (count, 2))
    return np.hstack([corner, corner + rng.uniform(0, side, (count, 2))])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("seed", range(12))
def test_roi_align(mode, seed):
    rng = np.random.default_rng(seed)
    dtype = np.float64 if seed % 4 == 3 else np.float32
    feeds = {
        "x": rng.normal(size=(2, rng.choice([1, 19]), 11, 14)).astype(dtype),
        "regions": random_regions(rng, 6, 24).astype(dtype),
        "images": rng.integers(0, 2, 6),
    }
    align = node(
        "RoiAlign",
        list(feeds),
        mode=mode,
        output_height=3,
        output_width=2,
        sampling_ratio=seed % 3,
        spatial_scale=0.5,
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"][seed % 2],
    )
    check(make_model(align, feeds, opset=16), feeds, run_onnxruntime)


def test_a_vast_region_costs_no_more_than_its_image():
    feeds = {
        "x": np.ones((1, 1, 4, 4), np.float64),
        "regions": np.float64([[-1e9, -1e9, 1e9, 1e9]]),
        "images": np.int64([0]),
    }
    inside = 6  # samples lie on whole coordinates, and count from -1 to 4
    model = make_model(node("RoiAlign", list(feeds)), feeds)
    check(model, feeds, [np.full((1, 1, 1, 1), (inside / 2e9) ** 2)])


@pytest.mark.parametrize("seed", range(6))
def test_max_roi_pool(seed):
    rng = np.random.default_rng(seed)
    regions = np.hstack([rng.integers(0, 2, (8, 1)), random_regions(rng, 8, 24)])
    feeds = {
        "x": rng.normal(size=(2, 3, 11, 14)).astype(np.float32),
        "regions": np.float32(regions),
    }
    pool = node("MaxRoiPool", list(feeds), pooled_shape=[3, 2], spatial_scale=0.5)
    check(make_model(pool, feeds, opset=16), feeds, run_onnxruntime)


@pytest.mark.parametrize("seed", range(8))
def test_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    feeds = {
        "boxes": rng.uniform(0, 9, (2, 70, 4)).astype(np.float32),
        "scores": (rng.integers(-5, 15, (2, 3, 70)) / 10).astype(np.float32),
        "most": np.int64([rng.choice([3, 2**63 - 1])]),
        "overlap": np.float32([rng.uniform(0, 0.7)]),
        "least": np.float32([0.2 if seed % 4 else -9]),
    }
    suppress = node("NonMaxSuppression", list(feeds), center_point_box=seed % 2)
    check(make_model(suppress, feeds), feeds, run_reference)


IMAGE = np.zeros((1, 1, 2, 2), np.float32)
BOX = np.float32([[0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GridSample", [IMAGE, IMAGE[..., :1]], {}, "needs a grid"),
        ("GridSample", [IMAGE[:, :, :0], IMAGE], {}, "empty image"),
        ("AffineGrid", [np.zeros((1, 2, 2), np.float32), [1, 1, 2, 2]], {}, "theta must be"),
        ("RoiAlign", [IMAGE, BOX, [1]], {}, "batch index 1"),
        ("RoiAlign", [IMAGE, BOX * np.nan, [0]], {}, "has an edge at"),
        ("RoiAlign", [IMAGE, BOX, [0]], {"output_width": 0}, "above zero"),
        ("NonMaxSuppression", [BOX[None], IMAGE[0]], {}, "boxes must be"),
        (
            "NonMaxSuppression",
            [BOX[None], BOX[None, :, :1], 1, np.float32(2)],
            {},
            "between 0 and 1",
        ),
        ("Multinomial", [BOX * np.nan], {}, "NaN"),
        ("RandomUniformLike", [[1]], {}, "float type"),
    ],
)
def test_bad_input_names_the_node(op, inputs, attributes, message):
    feeds = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs)}
    model = make_model(node(op, list(feeds), name="culprit", **attributes), feeds)
    with pytest.raises(sprat.Error, match=f"culprit.*{message}"):
        run_sprat(model, feeds)


COUNT = 100_000
# Five standard errors of a mean of that many numbers with unit variance.
SLACK = 5 / COUNT**0.5


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(dtype):
    feeds = {"p": np.full(COUNT, 0.25, dtype)}
    nodes = [
        node("RandomUniformLike", "p", "uniform", low=2.0, high=3.0, seed=1.0),
        node("RandomNormalLike", "p", "normal", mean=1.0, scale=2.0, seed=2.0),
        node("Bernoulli", "p", "coins", seed=3.0),
    ]
    results = run_sprat(make_model(nodes, feeds, "uniform normal coins"), feeds)
    assert all(result.dtype == dtype for result in results)
    uniform, normal, coins = (result.astype(np.float64) for result in results)
    assert 2 <= uniform.min() < uniform.max() <= 3
    assert np.abs(np.quantile(uniform, [0.1, 0.5, 0.9]) - [2.1, 2.5, 2.9]).max() < SLACK
    standard = (normal - 1) / 2
    assert abs(standard.mean()) < SLACK
    assert abs(standard.std() - 1) < SLACK
    assert abs(np.mean(np.abs(standard) < 1) - 0.6827) < SLACK / 2
    assert abs(np.mean(standard[1:] * standard[:-1])) < SLACK
    assert set(coins) == {0, 1}
    assert abs(coins.mean() - 0.25) < SLACK / 2


def test_multinomial_follows_the_weights():
    feeds = {"logits": np.float32([[np.log(1), -np.inf, np.log(3)], [500, 500, -500]])}
    draw = node("Multinomial", "logits", sample_size=COUNT, seed=0.0)
    (classes,) = run_sprat(make_model(draw, feeds), feeds)
    shares = np.array([np.bincount(row, minlength=3) / COUNT for row in classes])
    assert classes.dtype == np.int32
    assert np.abs(shares - [[0.25, 0, 0.75], [0.5, 0.5, 0]]).max() < SLACK / 2
    assert shares[0, 1] == shares[1, 2] == 0


def series(threads, **attributes):
    """Three runs of a new state, the second on another shape."""
    random = node("RandomUniformLike", "x", **attributes)
    model = make_model(random, {"x": (np.float32, ["n"])})
    state = sprat.load(model.SerializeToString(), threads=threads).state()
    return [
        state.run({"x": np.zeros(n, np.float32)})["y"][:50_000] for n in (50_000, 60_000, 50_000)
    ]


def test_each_run_is_new_and_a_seed_repeats_the_series():
    seeded = series(1, seed=5.0)
    assert len({numbers.tobytes() for numbers in seeded}) == 3
    assert np.array_equal(seeded, series(3, seed=5.0))
    assert not np.array_equal(seeded, series(1, seed=6.0))
    assert not np.array_equal(series(1), series(1))


def test_unseeded_twins_are_not_merged():
    nodes = [node("RandomNormal", [], name, shape=[8]) for name in "ab"]
    a, b = run_sprat(make_model(nodes, {}, "a b"), {})
    assert not np.array_equal(a, b)


def dropout_model(dtype, names="x ratio on", **attributes):
    inputs = {"x": (dtype, ["n"]), "ratio": (np.float32, []), "on": (bool, [])}
    inputs = {name: inputs[name] for name in names.split() if name != "_"}
    return make_model(node("Dropout", names, "y mask", **attributes), inputs).SerializeToString()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("ratio", "on"), [(0.2, True), (0.75, True), (0, True), (0.5, False)])
def test_dropout_in_training_mode(dtype, ratio, on):
    x = np.random.default_rng(0).normal(size=20_000).astype(dtype)
    feeds = {"x": x, "ratio": np.array(ratio, np.float32), "on": np.array(on)}
    y, mask = sprat.load(dropout_model(dtype, seed=3)).run(feeds).values()
    kept = 1 - ratio * on
    assert (y.dtype, mask.dtype) == (dtype, bool)
    assert abs(mask.mean() - kept) <= 0.03 * (kept < 1)
    np.testing.assert_allclose(
        y, x * mask / kept, rtol=2e-3 if dtype == np.float16 else 1e-6, atol=1e-7
    )


def test_dropout_draws_anew_in_each_run_and_follows_its_seed():
    feeds = {"x": np.ones(1000, np.float32), "on": np.array(True)}

    def two_runs(**seed):
        state = sprat.load(dropout_model(np.float32, "x _ on", **seed)).state()
        return np.array([state.run(feeds)["y"].copy() for _ in range(2)])

    first = two_runs(seed=1)
    assert set(first.flat) == {0, 2}
    assert not np.array_equal(*first)
    assert np.array_equal(first, two_runs(seed=1))
    assert not np.array_equal(first, two_runs(seed=2))
    assert not np.array_equal(two_runs(), two_runs())
