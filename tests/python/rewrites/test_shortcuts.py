"""Fast algorithms and folds keep what plain arithmetic keeps: exact sums of integers, the sign of
one-signed terms, no effect through zero weights, and finite results."""

from typing import NamedTuple

import numpy as np
import pytest

import sprat
from helpers import make_model, node, relative_error, run_onnxruntime, run_sprat

f32 = np.float32
SEEDS = range(2)


class Layer(NamedTuple):
    """Sizes at which trained weights get a fast algorithm."""

    op: str
    x: tuple
    w: tuple
    attributes: dict = {}  # noqa: RUF012

    @property
    def output_axis(self):
        """Of the weights."""
        return int(self.op == "ConvTranspose" or self.op == "MatMul")

    def node(self, output="y", x="x"):
        return node(self.op, [x, "w"], output, **self.attributes)

    def run(self, x, w, **options):
        model = make_model(self.node(), {"x": x}, None, {"w": w.astype(f32)})
        return run_sprat(model, {"x": x}, **options)[0]

    def exact(self, x, w):
        """In float64, which has no fast algorithm."""
        x, w = x.astype(float), w.astype(f32).astype(float)
        return run_sprat(make_model(self.node(), {"x": x}, None, {"w": w}), {"x": x})[0]


LAYERS = {
    "paired": Layer("MatMul", (64, 256), (256, 192)),
    "paired, transposed": Layer("Gemm", (64, 256), (192, 256), {"transB": 1}),
    "pointwise": Layer("Conv", (1, 192, 8, 8), (192, 192, 1, 1)),
    "strided": Layer("Conv", (1, 64, 12, 12), (64, 64, 3, 3), {"strides": [2, 2]}),
    "transposed": Layer("ConvTranspose", (1, 128, 6, 6), (128, 64, 2, 2), {"strides": [2, 2]}),
    "3x3": Layer("Conv", (1, 32, 24, 24), (32, 32, 3, 3), {"pads": [1] * 4}),
    "3x3 on a small map": Layer("Conv", (1, 128, 7, 7), (128, 128, 3, 3), {"pads": [1] * 4}),
    "dilated": Layer("Conv", (1, 32, 28, 28), (32, 32, 3, 3), {"dilations": [2, 2]}),
    "grouped": Layer("Conv", (1, 64, 24, 24), (64, 32, 3, 3), {"group": 2}),
    "5x5": Layer("Conv", (1, 32, 20, 20), (32, 32, 5, 5), {"pads": [2] * 4}),
    "signal": Layer("Conv", (1, 48, 400), (48, 48, 7)),
    "volume": Layer("Conv", (1, 16, 4, 16, 16), (32, 16, 3, 3, 3), {"pads": [1] * 6}),
    "first layer": Layer("Conv", (1, 3, 96, 96), (64, 3, 7, 7), {"strides": [2, 2]}),
}
every_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
every_seed = pytest.mark.parametrize("seed", SEEDS)
one_output_or_all = pytest.mark.parametrize("outputs", ["one", "all"])


def among_trained(layer, special, outputs, rng):
    """Weights that are `special` in some outputs and bell-shaped in the others, and their index."""
    w = rng.standard_normal(layer.w)
    chosen = slice(None) if outputs == "all" else int(rng.integers(layer.w[layer.output_axis]))
    index = (slice(None),) * layer.output_axis + (chosen,)
    w[index] = special[index]
    return w.astype(f32), (slice(None), chosen)


@every_layer
def test_the_float64_oracle_agrees_with_onnxruntime(layer):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(layer.x, f32), rng.standard_normal(layer.w, f32)
    model = make_model(layer.node(), {"x": x}, None, {"w": w}, opset=20)
    assert relative_error(run_onnxruntime(model, {"x": x})[0], layer.exact(x, w)) < 1e-5


@every_layer
@every_seed
@one_output_or_all
@pytest.mark.parametrize("kind", ["counts", "signs", "eighths", "powers of two"])
def test_sums_of_integers_are_exact(layer, seed, outputs, kind):
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], layer.w)
    special = {
        "counts": rng.integers(0, 3, layer.w),
        "signs": signs,
        "eighths": signs * (2 * rng.integers(0, 20, layer.w) + 1) / 8,
        "powers of two": signs * 2.0 ** rng.integers(0, 12, layer.w),
    }[kind]
    w, chosen = among_trained(layer, special, outputs, rng)
    x = rng.integers(-3, 4, layer.x).astype(f32)
    np.testing.assert_array_equal(layer.run(x, w)[chosen], layer.exact(x, w)[chosen])


@every_layer
@every_seed
@one_output_or_all
@pytest.mark.parametrize("kind", ["sparse", "wide", "even"])
def test_terms_of_one_sign_give_that_sign(layer, seed, outputs, kind):
    rng = np.random.default_rng(seed)
    sign, scale = (-1) ** seed, 1e-22**seed
    special = {
        "sparse": rng.random(layer.w) * (rng.random(layer.w) < 0.7),
        "wide": np.exp(-30 * rng.random(layer.w) ** 4),
        "even": 0.1 + rng.random(layer.w),
    }[kind]
    w, chosen = among_trained(layer, sign * special, outputs, rng)
    x = (scale * rng.random(layer.x) * (rng.random(layer.x) < 2 / w[0].size)).astype(f32)
    y, exact = layer.run(x, w)[chosen], layer.exact(x, w)[chosen]
    assert (sign * y >= 0).all()
    assert not y[exact == 0].any()


@every_layer
@every_seed
@one_output_or_all
@pytest.mark.parametrize("filler", [-9999, 1e9, np.finfo(f32).min])
def test_what_meets_only_zero_weights_has_no_effect(layer, seed, outputs, filler):
    rng = np.random.default_rng(seed)
    masked = rng.standard_normal(layer.w) * (rng.random(layer.w) < 0.5) / 100
    w, chosen = among_trained(layer, masked, outputs, rng)
    x = rng.standard_normal(layer.x, f32)
    filled = np.zeros(layer.x, bool)
    filled.flat[rng.choice(x.size, 3)] = True
    unmet = layer.exact(filled, w != 0)[chosen] == 0
    assert unmet.any()
    before, after = (layer.run(image, w)[chosen] for image in (x, np.where(filled, f32(filler), x)))
    np.testing.assert_array_equal(before[unmet], after[unmet])


def test_a_single_zero_weight_has_no_effect():
    layer, rng = Layer("MatMul", (64, 2048), (2048, 192)), np.random.default_rng(0)
    x, w = rng.standard_normal(layer.x, f32), rng.standard_normal(layer.w, f32)
    w[5, 7] = 0
    before = layer.run(x, w)[:, 7]
    x[:, 5] = 300
    np.testing.assert_array_equal(layer.run(x, w)[:, 7], before)


@pytest.mark.parametrize("weak", [0, 1e-30, 1e-6, 1e-3])
def test_a_loud_pixel_that_only_weak_taps_meet(weak):
    layer, rng = LAYERS["3x3"], np.random.default_rng(0)
    x, w = rng.standard_normal(layer.x, f32), rng.standard_normal(layer.w, f32)
    w[:, 5, 1:, 1:] *= weak
    x[0, 5, -1, -1] = 1e7
    assert relative_error(layer.run(x, w), layer.exact(x, w)) < 1e-5


@every_layer
@pytest.mark.parametrize(("x_scale", "w_scale"), [(1e37, 1e-6), (1e-6, 1e36), (1e18, 1e18)])
def test_finite_results_stay_finite(layer, x_scale, w_scale):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(layer.x, f32), rng.standard_normal(layer.w, f32)
    np.moveaxis(w, 1 - layer.output_axis, 0)[1] *= 30
    x, w = (x * f32(x_scale)).astype(f32), (w * f32(w_scale / 30)).astype(f32)
    assert relative_error(layer.run(x, w), layer.exact(x, w)) < 1e-5


@every_layer
def test_other_items_of_a_batch_have_no_effect(layer):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((layer.x[0] + 2, *layer.x[1:]), f32)
    w, others = rng.standard_normal(layer.w, f32), x.copy()
    others[0], others[2] = np.nan, 1e30
    np.testing.assert_array_equal(layer.run(x, w)[1], layer.run(others, w)[1])


@every_layer
def test_plain_uses_no_fast_algorithm(layer):
    """Inputs that pick out single weights give those exactly, and sums of two round once."""
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal(layer.w, f32), np.zeros(layer.x, f32)
    x[(slice(None), slice(2), *(size // 2 for size in layer.x[2:]))] = 1
    np.testing.assert_array_equal(layer.run(x, w, plain=True), layer.exact(x, w).astype(f32))


@pytest.mark.parametrize("zeros", [0, 2])
def test_trained_weights_keep_winograd(zeros):
    """Also with the few zeros that fp16 leaves. Only Winograd's guard computes anything again."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 64, 24, 24), f32), rng.standard_normal((64, 64, 3, 3), f32)
    w = (w / 50).astype(np.float16).astype(f32)
    w.flat[rng.choice(w.size, zeros)] = 0
    w[7], x[0, 0, 9, 9] = 0, np.inf
    model = make_model(node("Conv", "x w"), {"x": x}, None, {"w": w}).SerializeToString()
    assert sum(step.recomputed for step in sprat.load(model).profile(x)) > 0


# ---- Folds ----

SMALL = {
    "matmul": Layer("MatMul", (40, 24), (24, 24)),
    "conv": Layer("Conv", (1, 24, 9, 9), (24, 24, 3, 3), {"pads": [1] * 4}),
    "depthwise": Layer("Conv", (1, 24, 9, 9), (24, 1, 3, 3), {"pads": [1] * 4, "group": 24}),
    "pointwise": Layer("Conv", (1, 24, 9, 9), (24, 24, 1, 1)),
    "transposed": Layer("ConvTranspose", (1, 24, 9, 9), (24, 24, 1, 1)),
}
FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@pytest.mark.parametrize("layer", SMALL.values(), ids=SMALL)
@pytest.mark.parametrize("constant_weights", [True, False])
def test_arithmetic_around_exact_sums_rounds_as_written(layer, constant_weights):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, w = rng.integers(-9, 9, layer.x).astype(f32), rng.integers(-2, 3, layer.w).astype(f32)
        feeds, constants = {"x": x * 41}, {"n": f32(41)}
        (constants if constant_weights else feeds)["w"] = w
        nodes = [node("Div", "x n", "unit"), layer.node("v0", "unit")]
        expected = layer.exact(x, w).astype(f32)
        shapes = [(), (24,) + (1,) * (x.ndim - 2), x.shape]
        for i, op in enumerate(rng.choice(list(FUNCTIONS), 3)):
            numbers = f32([3, -7, 41, 49, 0.1, 0.5, 1e-10 if op == "Add" else 2])
            constants[f"c{i}"] = np.asarray(rng.choice(numbers, shapes[rng.integers(3)]))
            nodes.append(node(op, f"v{i} c{i}", f"v{i + 1}"))
            expected = FUNCTIONS[op](expected, constants[f"c{i}"])
        nodes.append(node("Max", "v3 v3"))
        (y,) = run_sprat(make_model(nodes, feeds, None, constants), feeds)
        np.testing.assert_array_equal(y, expected, f"seed {seed}")


@pytest.mark.parametrize("layer", SMALL.values(), ids=SMALL)
@pytest.mark.parametrize("scale_first", [True, False])
@pytest.mark.parametrize(("x_scale", "other_scale"), [(1e-25, 1e25), (1e30, 1e-25)])
def test_a_folded_scale_neither_overflows_nor_vanishes(layer, scale_first, x_scale, other_scale):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(layer.x, f32) * f32(x_scale)
    constants = {"w": rng.standard_normal(layer.w, f32) * f32(other_scale), "k": f32(other_scale)}
    nodes = [layer.node("p"), node("Mul", "p k", "v")]
    if scale_first:
        nodes = [node("Mul", "x k", "p"), layer.node("v", "p")]
    model = make_model([*nodes, node("Max", "v v")], {"x": x}, None, constants)
    expected = layer.exact(x, constants["w"]) * other_scale
    assert relative_error(run_sprat(model, {"x": x})[0], expected) < 1e-5


@pytest.mark.parametrize("size", [3, 7, 41, 47])
@pytest.mark.parametrize("op", ["AveragePool", "GlobalAveragePool", "ReduceMean"])
def test_the_mean_of_equal_integers_is_exact(op, size):
    x = np.arange(1, 41, dtype=f32).reshape(40, 1, 1) * np.ones((1, 20, size), f32)
    attributes = {"AveragePool": {"kernel_shape": [size]}, "ReduceMean": {"axes": [2]}}.get(op, {})
    model = make_model(node(op, "x", **attributes), {"x": x}, opset=13)
    np.testing.assert_array_equal(run_sprat(model, {"x": x})[0], x[..., :1])


def test_an_average_stays_behind_integer_weights():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 9, shape).astype(f32) for shape in [(1, 24, 9, 9), (24, 24, 1, 1)])
    pool = node("AveragePool", "p", kernel_shape=[3, 3], strides=[3, 3])
    model = make_model([node("Conv", "x w", "p"), pool], {"x": x}, None, {"w": w})
    sums = np.einsum("chiwj,oc->ohw", x.reshape(24, 3, 3, 3, 3), w[..., 0, 0])
    np.testing.assert_array_equal(run_sprat(model, {"x": x})[0][0], sums / f32(9))


@pytest.mark.parametrize(("shift", "height"), [(0, 41), (0, 255), (-1000, 6), (20.5, 41)])
def test_a_clipped_quotient_is_not_rescaled(shift, height):
    x = np.arange(-30, 1300, 0.5, dtype=f32)
    nodes = [node("Add", "x s", "a"), node("Clip", "a zero h", "c"), node("Div", "c h")]
    model = make_model(nodes, {"x": x}, None, {"s": f32(shift), "zero": f32(0), "h": f32(height)})
    expected = np.clip(x + f32(shift), 0, height) / f32(height)
    np.testing.assert_array_equal(run_sprat(model, {"x": x})[0], expected)


@pytest.mark.parametrize("plain", [False, True])
def test_half_precision_intermediates_stay_wide(plain):
    x = np.full((2, 512), 300, np.float16)
    nodes = [node("Mul", "x x", "p"), node("Transpose", "p", "t"), node("ReduceMean", "t", "s")]
    model = make_model([*nodes, node("Sqrt", "s")], {"x": x})
    assert run_sprat(model, {"x": x}, plain=plain)[0].item() == 300
