"""Rewrites of elementwise work fire where they should, only there, and change no result."""

import re

import numpy as np
import pytest
from onnx import parser

import sprat
from helpers import check, make_model, node, run_sprat
from layouts import laid_out


def model_of(body, shape=(2, 6, 20), dtype="float", **constants):
    """From ONNX's text form, in which a number stands for a constant of the input's type."""
    numpy_type = np.dtype({"float": np.float32}.get(dtype, dtype))

    def name_number(match):
        name = f"number{len(constants)}"
        constants[name] = numpy_type.type(match[0])
        return name

    body = re.sub(r"(?<=[( ])-?[\d.]+(?:e-?\d+)?(?=[,)])", name_number, body)
    graph = parser.parse_graph(f"g (float x) => (float y) {{ {body.replace(';', ' ')} }}")
    rng = np.random.default_rng(0)
    feeds = {name: (3 * rng.normal(size=shape)).astype(numpy_type) for name in "xr"}
    inputs = dict.fromkeys(feeds, (numpy_type, ["N", *shape[1:]]))
    return make_model(list(graph.node), inputs, "y", constants, 17), feeds


def operators(model, stage):
    """Unary operators go by their kind, and views and shape arithmetic are left out."""
    nodes = sprat.load(model.SerializeToString()).describe(stage).nodes
    names = [re.match(r"kind=(\w+)", n.attributes)[1] if n.op == "unary" else n.op for n in nodes]
    free = {"shape", "reshape", "transpose", "concat", "slice", "identity"}
    return " ".join(name for name in names if name not in free)


def verify(body, expected, stage="simplified", tolerance=1e-6, **options):
    model, feeds = model_of(body, **options)
    assert operators(model, stage) == expected
    check(model, feeds, run_sprat(model, feeds, plain=True), tolerance)


ERF = "a = Div(x, 1.4142135); e = Erf(a);"
CUBIC = "p = Pow(x, 3); q = Mul(p, 0.044715); s = Add(x, q); a = Mul(s, 0.7978846);"
FACTORED = (
    "p = Mul(x, 0.044715); q = Mul(p, x); s = Add(q, 1); u = Mul(x, 0.797885); a = Mul(u, s);"
)
TANH = "t = Tanh(a); g = Add(t, 1); h = Mul(x, 0.5); y = Mul(h, g)"
RAMP = "a = Add(x, 3); c = Clip(a, 0, 6);"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ERF + "g = Add(e, 1); m = Mul(x, g); y = Mul(m, 0.5)", "gelu"),
        (ERF + "g = Add(1, e); m = Mul(0.5, g); y = Mul(m, x)", "gelu"),
        (ERF + "h = Div(x, 2); m = Mul(h, e); y = Add(h, m)", "gelu"),
        (ERF + "g = Add(e, 1); m = Mul(r, g); y = Mul(m, 0.5)", "binary erf binary binary binary"),
        (
            ERF + "g = Add(e, 1.001); m = Mul(x, g); y = Div(m, 2)",
            "binary erf binary binary binary",
        ),
        (CUBIC + TANH, "gelu_tanh"),
        (FACTORED + TANH, "gelu_tanh"),
        ("g = Sigmoid(x); y = Mul(g, x)", "swish"),
        ("a = Mul(x, 1.702); g = Sigmoid(a); y = Mul(x, g)", "swish"),
        ("a = Mul(x, 2); g = Sigmoid(a); y = Mul(a, g)", "binary swish"),
        ("a = Add(x, 1); g = Sigmoid(a); y = Mul(x, g)", "binary sigmoid binary"),
        ("g = HardSigmoid(x); y = Mul(x, g)", "hard_swish"),
        (RAMP + "m = Mul(x, c); y = Div(m, 6)", "hard_swish"),
        (RAMP + "m = Div(c, 6); y = Mul(x, m)", "hard_swish"),
        (RAMP + "y = Div(c, 6)", "hard_sigmoid"),
        (RAMP + "y = Div(c, 5)", "binary clip binary"),
        ("a = Add(x, 0); m = Mul(1, a); p = Pow(m, 1); y = Abs(p)", "abs"),
        ("y = Sub(0, x)", "binary"),
        ("y = Pow(x, -0.5)", "rsqrt"),
        ("y = Clip(x, 2, -1)", "clip"),
        ("a = Relu(x); y = Min(a, 6)", "clip"),
        ("a = Cast<to=11>(x); y = Cast<to=1>(a)", ""),
        ("a = Cast<to=10>(x); y = Cast<to=1>(a)", "cast cast"),
        ("s = Shape(x); e = Expand(3, s); y = Mul(x, e)", "binary"),
    ],
)
def test_arithmetic(body, expected):
    verify(body, expected)


def test_a_neutral_operand_that_broadcasts_stays():
    verify("y = Mul(x, ones)", "binary", ones=np.ones((3, 1, 1, 1), np.float32))


def test_an_empty_constant_is_not_neutral():
    feeds = {"x": np.zeros(0, np.float32)}
    model = make_model(node("Less", "x c"), feeds, constants={"c": feeds["x"]})
    check(model, feeds, [np.zeros(0, bool)])


def test_halves_stay_wide_between_operators():
    body = "a = Exp(x); t = Transpose(a); y = Sqrt(t)"
    verify(body, "cast exp sqrt cast", tolerance=1e-3, dtype="float16", shape=(2, 3))


def spread(axes, mean_axes=None):
    return (
        f"m = ReduceMean<axes={mean_axes or axes}>(x); c = Sub(x, m); p = Pow(c, 2);"
        f"v = ReduceMean<axes={axes}>(p); e = Add(v, 1e-3); d = Sqrt(e);"
    )


AFFINE = "n = Div(c, d); s = Mul(n, scale); y = Add(s, bias)"
DISTRIBUTED = (
    "i = Reciprocal(d); k = Mul(i, scale); a = Mul(x, k); b = Mul(m, k); s = Sub(bias, b);"
    "y = Add(a, s)"
)
RMS = (
    "p = Mul(x, x); v = ReduceMean<axes=[2]>(p); e = Add(v, 1e-6); d = Sqrt(e); i = Div(1, d);"
    "n = Mul(x, i); y = Mul(scale, n)"
)


@pytest.mark.parametrize(
    ("body", "parameter_shape", "expected"),
    [
        (spread([-1]) + AFFINE, [20], "layer_norm"),
        (spread([1, 2]) + AFFINE, [6, 1], "layer_norm"),
        (spread([-1]) + AFFINE, [3, 1, 1, 20], "layer_norm binary binary"),
        (spread([1]) + AFFINE, [6, 1], "layer_norm binary binary"),
        (spread([2], [1]) + AFFINE, [20], "reduce binary layer_norm"),
        (spread([-1]) + DISTRIBUTED, [20], "layer_norm"),
        (RMS, [20], "layer_norm"),
    ],
)
def test_norms(body, parameter_shape, expected):
    scale, bias = np.random.default_rng(1).normal(size=[2, *parameter_shape]).astype(np.float32)
    verify(body, expected, scale=scale, bias=bias)


def test_group_norm_is_not_flattened():
    body = (
        "f = Reshape(x, flat); n = InstanceNormalization(f, scale, scale); s = Shape(x);"
        "y = Reshape(n, s)"
    )
    options = {"shape": (2, 6, 4, 5), "flat": [0, 2, -1], "scale": np.float32([2, 3])}
    verify(body, "layer_norm", **options)
    nodes = sprat.load(model_of(body, **options)[0].SerializeToString()).describe().nodes
    assert [n.inputs[0].type for n in nodes if n.op == "layer_norm"] == ["float32[N,2,3,4,5]"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Add(x, r); y = LayerNormalization(s, scale)", "residual_norm"),
        (
            "s = Add(x, r); a = Abs(s); n = LayerNormalization(s, scale); y = Mul(n, a)",
            "residual_norm chain",
        ),
        ("s = Add(x, scale); y = LayerNormalization(s, scale)", "binary layer_norm"),
        ("a = Add(x, r); t = Tanh(a); m = Mul(a, t); y = Sub(m, scale)", "chain"),
        ("m = ReduceMax<axes=[1]>(x); e = Exp(m); y = Sub(x, e)", "reduce exp binary"),
    ],
)
def test_lowering(body, expected):
    verify(body, expected, "lowered", scale=np.linspace(1, 2, 20, dtype=np.float32))


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_keep_their_bits(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([2, rng.choice([1, 3, 20]), rng.choice([5, 300, 2500])])
    shapes = [shape] + [np.where(rng.random(3) < 0.4, 1, shape) for _ in range(15)]
    arrays = {f"v{i}": rng.normal(size=s).astype(np.float32) for i, s in enumerate(shapes)}
    nodes, feeds, constants = laid_out(rng, **arrays)
    results = ["v0"]
    for i in range(rng.integers(2, 45)):
        if rng.random() < 0.4:
            op, inputs = rng.choice(["Tanh", "Abs", "Sin", "Neg"]), [results[-1]]
        else:
            other = rng.choice(results[-5:] if rng.integers(2) else list(arrays))
            op, inputs = rng.choice(["Add", "Sub", "Mul", "Max"]), [results[-1], other]
        results.append(f"t{i}")
        nodes.append(node(op, rng.permutation(inputs).tolist(), results[-1]))
    model = make_model(nodes, feeds, sorted({results[-1], rng.choice(results[1:])}), constants)
    check(model, feeds, run_sprat(model, feeds, plain=True), tolerance=0)


def test_sizes_flow_through_arithmetic():
    body = (
        "s = Shape(x); n = ReduceProd(s); h = Div(n, two); u = Equal(h, minus);"
        "w = Where(u, two, h); t = Concat<axis=0>(w, two); y = Reshape(x, t)"
    )
    model, _ = model_of(body, two=[2], minus=[-1])
    assert sprat.load(model.SerializeToString()).outputs[0].shape == ("60*N", 2)
