"""Denormals are numbers everywhere but inside products, convolutions and recurrences."""

from itertools import product

import numpy as np
import pytest
import scipy.special

import sprat
from helpers import make_model, node, run_sprat

f32 = np.float32
EPSILON = f32(1e-38)
LEAST = float(np.finfo(f32).smallest_subnormal)


def run(nodes, feeds, constants=None, **options):
    return run_sprat(make_model(nodes, feeds, None, constants), feeds, **options)[0]


def denormals(*shape):
    return np.random.default_rng(0).integers(1, 1 << 23, shape, np.uint32).view(f32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2 * LEAST)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Log", np.log),
        ("Sqrt", np.sqrt),
        ("Sign", np.sign),
        ("Ceil", np.ceil),
        ("Relu", np.abs),
        ("Tanh", np.tanh),
        ("Sin", np.sin),
        ("Atan", np.arctan),
        ("Erf", scipy.special.erf),
    ],
)
def test_functions_of_denormals(op, function):
    x = denormals(100)
    assert_close(run(node(op, "x"), {"x": x}), function(x.astype(float)))


@pytest.mark.parametrize(
    ("op", "function"),
    [("Exp", np.exp), ("Sigmoid", scipy.special.expit), ("Softplus", scipy.special.softplus)],
)
@pytest.mark.parametrize(("dtype", "low", "high"), [(f32, -103, -80), (np.float64, -740, -700)])
def test_functions_with_denormal_results(op, function, dtype, low, high):
    x = np.linspace(low, high, 200, dtype=dtype)
    y = run(node(op, "x"), {"x": x})
    assert y.all()
    assert_close(y, function(x.astype(float)))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_logarithm_of_a_softmax_stays_finite(axis):
    x = np.moveaxis(np.tile(f32([0, -90, -95, -np.inf]), (20, 1)), 1, axis).copy()
    y = run([node("Softmax", "x", "p", axis=axis), node("Log", "p")], {"x": x})
    np.testing.assert_allclose(y, x, atol=1e-3)


def test_every_thread_and_interface_keeps_them():
    x = denormals(1, 300_000)
    proto = make_model(node("Mul", "x c"), {"x": (f32, [1, "T"])}, None, {"c": f32(1e30)})
    model = sprat.load(proto.SerializeToString(), threads=3)
    assert all(np.array_equal(model.run(x)["y"], x * f32(1e30)) for _ in range(20))
    assert np.array_equal(model.stream("T").push(x[:, :64])["y"], x[:, :64] * f32(1e30))
    scaled = sprat.Expression("x * 1e300", {"x": "double"}).evaluate({"x": [1e-310] * 2})
    assert scaled.to_numpy().tolist() == [1e-310 * 1e300] * 2


def test_constants_fold_with_them():
    nodes = [node("Log", "eps", "l"), node("Add", "x l")]
    assert_close(run(nodes, {"x": f32([0])}, {"eps": EPSILON}), np.log(float(EPSILON)))


def test_products_flush_them_on_every_thread_and_stop_there():
    x, w = denormals(512, 256), np.full((256, 256), 1.1e30, f32)
    nodes = [node("MatMul", "x w", "p"), node("Sub", "x p")]
    model = sprat.load(make_model(nodes, {"x": x}, None, {"w": w}).SerializeToString(), threads=3)
    assert all(np.array_equal(model.run(x)["y"], x) for _ in range(20))
    assert not sprat.maxsim(w[:4], x.reshape(32, -1, 256), threads=3).any()
    assert (x * 2).all()


def layers():
    """Each kind of product or convolution: its node, and the shapes of x and of its weights."""
    conv = node("Conv", "x w", "p", pads=[1] * 4)
    return {
        "matmul": (node("MatMul", "x w", "p"), (64, 256), (256, 256)),
        "one row": (node("MatMul", "x w", "p"), (1, 256), (256, 256)),
        "pointwise": (node("Conv", "x w", "p"), (1, 32, 16, 16), (32, 32, 1, 1)),
        "winograd": (conv, (1, 32, 16, 16), (32, 32, 3, 3)),
        "thin": (conv, (1, 3, 16, 16), (3, 3, 3, 3)),
        "depthwise": (
            node("Conv", "x w", "p", pads=[1] * 4, group=32),
            (1, 32, 16, 16),
            (32, 1, 3, 3),
        ),
        "transposed": (node("ConvTranspose", "x w", "p"), (1, 32, 16, 16), (32, 32, 1, 1)),
    }


@pytest.mark.parametrize("layer", layers())
@pytest.mark.parametrize(
    ("form", "ending"),
    [
        *product(
            ["scalar", "channels", "clip", "max", "exp", "sigmoid"], ["Log", "Div", "Identity"]
        ),
        *product(["input", "scale"], ["Log", "Div"]),
    ],
)
def test_an_epsilon_after_a_product_survives(layer, form, ending):
    first, shape, weight_shape = layers()[layer]
    feeds = {"x": np.zeros(shape, f32)}
    channels = (shape[1],) + (1,) * (len(shape) - 2)
    constants = {"w": np.random.default_rng(0).standard_normal(weight_shape, f32)}
    constants["e"] = np.full(channels, EPSILON) if form == "channels" else EPSILON
    small = EPSILON
    if form in ("exp", "sigmoid"):
        constants["e"], small = np.full(channels, f32(-90)), np.exp(-90.0)
        middle = [node("Add", "p e", "s"), node(form.title(), "s", "t")]
    elif form == "scale":
        constants |= {"e": np.full(channels, f32(1e-19)), "k": f32(1e-19)}
        middle = [node("Add", "p e", "s"), node("Mul", "s k", "t")]
    else:
        middle = [node({"clip": "Clip", "max": "Max"}.get(form, "Add"), "p e", "t")]
    if form == "input":
        feeds["e"] = np.full(shape, constants.pop("e"))
    last = node("Div", "p t") if ending == "Div" else node(ending, "t")
    expected = {"Log": np.log(float(small)), "Identity": small, "Div": 0}[ending]
    y = run([first, *middle, last], feeds, constants)
    np.testing.assert_allclose(y, np.full(shape, expected), rtol=1e-5)


def test_an_epsilon_in_front_of_a_convolution_survives():
    x, w = np.zeros((1, 16, 8, 8), f32), np.random.default_rng(0).random((16, 16, 1, 1), f32)
    nodes = [node("Mul", "x k", "m"), node("Add", "m e", "s"), node("Log", "s", "l")]
    constants = {"k": np.full((16, 1, 1), f32(3)), "e": np.full((16, 1, 1), EPSILON), "w": w}
    y = run([*nodes, node("Conv", "l w")], {"x": x}, constants)
    np.testing.assert_allclose(y[0, :, 0, 0], w.sum((1, 2, 3)) * np.log(float(EPSILON)), rtol=1e-5)
