"""Elementwise operators and casts against NumPy, in every layout."""

import ml_dtypes
import numpy as np
import pytest

import sprat
from helpers import check, element_type, lowered, make_model, node, run_onnxruntime, run_sprat
from layouts import laid_out

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NARROW_FLOATS = [
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
}


def run(op, *arrays, **attributes):
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    return run_sprat(make_model(node(op, list(feeds), **attributes), feeds, opset=28), feeds)[0]


def cast(x, dtype, **attributes):
    return run("Cast", x, to=element_type(dtype), **attributes)


def broadcast_operand(rng, shape, dtype):
    own = [1 if rng.random() < 0.3 else size for size in shape[rng.integers(0, 2) :]]
    x = np.round(rng.normal(size=own) * 4).astype(dtype)
    return np.where(rng.random(own) < 0.02, np.nan, x).astype(dtype)


def random_shape(rng):
    shape = list(rng.choice([1, 2, 3, 5, 17], rng.integers(1, 5)))
    shape[rng.integers(len(shape))] = rng.choice([0, 1, 7, 64, 300, 2100])
    return shape if np.prod(shape) < 200_000 else random_shape(rng)


@pytest.mark.parametrize("seed", range(150))
def test_broadcasting_is_exact_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), rng.choice([np.float32, np.float32, np.float64, np.float16])
    a, b, c = (broadcast_operand(rng, shape, dtype) for _ in range(3))
    op = rng.choice(list(BINARY))
    nodes, feeds, constants = laid_out(rng, a=a, b=b, c=c, mask=np.asarray(c > 0))
    nodes += [node(op, "a b", "y"), node("Where", "mask a b", "z")]
    with np.errstate(all="ignore"):
        expected = [BINARY[op](a, b), np.where(c > 0, a, b)]
    model = make_model(nodes, feeds, "y z", constants)
    for options in ({"plain": True}, {"threads": 2}):
        for got, wanted in zip(run_sprat(model, feeds, **options), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_never_trap(dtype):
    info = np.iinfo(dtype)
    numbers = [n for n in (info.min, info.min + 1, -7, -1, 1, 2, 7, info.max) if n >= info.min]
    numbers = [n for n in numbers if n != 0]
    a, b = np.array(numbers, dtype)[:, None], np.array(numbers, dtype)

    def truncated(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def shift(y):
        return y if 0 <= y < info.bits else info.bits

    for op, attributes, exact in [
        ("Add", {}, lambda x, y: x + y),
        ("Sub", {}, lambda x, y: x - y),
        ("Mul", {}, lambda x, y: x * y),
        ("Div", {}, truncated),
        ("Mod", {}, lambda x, y: x % y),
        ("Mod", {"fmod": 1}, lambda x, y: x - truncated(x, y) * y),
        ("Min", {}, min),
        ("Max", {}, max),
        ("Less", {}, lambda x, y: x < y),
        ("BitwiseXor", {}, lambda x, y: x ^ y),
        ("BitShift", {"direction": "LEFT"}, lambda x, y: x << shift(y)),
        ("BitShift", {"direction": "RIGHT"}, lambda x, y: x >> shift(y)),
    ]:
        wrapped = np.array([[exact(x, y) % 2**64 for y in numbers] for x in numbers], np.uint64)
        np.testing.assert_array_equal(run(op, a, b, **attributes), wrapped.astype(dtype), op)
    for op in ("Div", "Mod"):
        with pytest.raises(sprat.Error, match="division by zero"):
            run(op, a, np.zeros(1, dtype))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_floats_round_once_to_the_nearest_even(dtype):
    size = np.dtype(dtype).itemsize
    codes = np.arange(256**size).astype(f"u{size}").view(dtype)
    with np.errstate(invalid="ignore"):
        values = codes.astype(np.float32)
    np.testing.assert_array_equal(cast(codes, np.float32), values)
    ladder = np.unique(values[np.isfinite(values) & (values > 1e-30)]).astype(np.float64)
    ties = (ladder[:-1] + ladder[1:]) / 2
    for sign in (1, -1):
        for x, expected in [
            (ties.astype(np.float32), ties.astype(np.float32).astype(dtype)),
            (np.nextafter(ties, 0), ladder[:-1]),
            (np.nextafter(ties, np.inf), ladder[1:]),
        ]:
            got = cast(sign * x, dtype).astype(np.float64)
            np.testing.assert_array_equal(got, sign * expected.astype(np.float64))


def test_large_integers_round_once():
    just_past_a_tie = np.array([2**60 + 2**52 + 1, -(2**60 + 2**52 + 1)])
    expected = [2**60 + 2**53, -(2**60 + 2**53)]
    assert cast(just_past_a_tie, ml_dtypes.bfloat16).astype(np.float64).tolist() == expected


@pytest.mark.parametrize("source", [*INTEGERS, np.bool_, np.float16, np.float32, np.float64])
def test_casts_between_numpy_types(source):
    rng = np.random.default_rng(0)
    is_float = np.dtype(source).kind == "f"
    x = (rng.random(700) * 127 if is_float else rng.integers(-(2**62), 2**62, 700)).astype(source)
    x[::5] = 0
    for target in [*INTEGERS, np.bool_, np.float32, np.float64]:
        np.testing.assert_array_equal(cast(x, target), x.astype(target), strict=True)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("target", [np.int32, np.int64])
def test_floats_out_of_range_saturate(source, target):
    info = np.iinfo(target)
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 1e30, -2.9], source), 9)
    assert cast(x, target).tolist() == [0, info.max, info.min, info.max, -2] * 9


def test_numbers_and_text():
    x = np.array([0.1, -2, 1e20, np.nan, -np.inf, 3.1415927], np.float32)
    text = cast(x, object)
    assert text.tolist() == ["0.1", "-2", "1e+20", "NaN", "-INF", "3.1415927"]
    np.testing.assert_array_equal(cast(text, np.float32), x)
    integers = np.array(["9007199254740993", "-5", "100.5"], object)
    assert cast(integers, np.int64).tolist() == [9007199254740993, -5, 100]
    with pytest.raises(sprat.Error, match='element 1, "1,5", is not a number'):
        cast(np.array(["1", "1,5"], object), np.float32)


@pytest.mark.parametrize("op", ["Exp", "Log", "Tanh", "Atanh", "Sin", "Sqrt", "Sign", "Ceil"])
def test_f64_keeps_its_precision(op):
    x = np.random.default_rng(0).random(300)
    function = getattr(np, {"Atanh": "arctanh"}.get(op, op.lower()))
    np.testing.assert_allclose(run(op, x), function(x), rtol=1e-14)


@pytest.mark.parametrize("shape", [[2, 3, 4, 5], None])
def test_broadcasting_from_an_axis_before_opset_7(shape):
    rng = np.random.default_rng(0)
    feeds = {"x": rng.random((2, 3, 4, 5), np.float32), "b": rng.random((3, 4), np.float32)}
    inputs = {"x": (np.float32, shape), "b": (np.float32, shape and [3, 4])}
    model = make_model(node("Sub", "x b", broadcast=1, axis=1), inputs, opset=6)
    check(model, feeds, [feeds["x"] - feeds["b"][..., None]], tolerance=0)


@pytest.mark.parametrize(
    ("op", "inputs"), [("Gelu", "x"), ("QuickGelu", "x"), ("BiasGelu", "x b"), ("FastGelu", "x b")]
)
def test_microsoft_activations(op, inputs):
    rng = np.random.default_rng(0)
    feeds = {"x": rng.normal(size=(3, 37)).astype(np.float32), "b": rng.random(37, np.float32)}
    model = make_model(node(op, inputs, domain="com.microsoft"), feeds, opset=17)
    check(model, feeds, run_onnxruntime, tolerance=1e-6)


def test_bad_operands_are_named():
    with pytest.raises(sprat.Error, match="float32 and int64"):
        run("Add", np.ones(2, np.float32), np.ones(2, np.int64))
    with pytest.raises(sprat.Error, match="exp is not defined for int32"):
        run("Exp", np.ones(2, np.int32))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_long_rows_divide_exactly(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (
        rng.integers(limits.min, limits.max, 4000, dtype)
        >> dtype(np.repeat(rng.integers(limits.bits, size=100), 40))
        for _ in "ab"
    )
    b[b == 0] = 1
    a[:1000] = a[:1000] // b[:1000] * b[:1000] - dtype(rng.integers(2, size=1000))
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    quotients = [abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for x, y in pairs]
    assert run("Div", a, b).tolist() == quotients
    assert run("Mod", a, b).tolist() == [x % y for x, y in pairs]
    assert run("Mod", a, b, fmod=1).tolist() == [
        x - q * y for (x, y), q in zip(pairs, quotients, strict=True)
    ]
    b[2500] = 0
    with pytest.raises(sprat.Error, match="division by zero"):
        run("Div", a, b)


@pytest.mark.parametrize("dtype", [*INTEGERS, ml_dtypes.int4, ml_dtypes.uint4])
def test_functions_of_integers(dtype):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 333).astype(dtype)
    wide = x.astype(np.uint64 if np.dtype(dtype).name.startswith("u") else np.int64)
    for op, function in {
        "Abs": abs,
        "Neg": np.negative,
        "Sign": np.sign,
        "BitwiseNot": np.invert,
    }.items():
        np.testing.assert_array_equal(run(op, x), function(wide).astype(dtype))
    np.testing.assert_array_equal(run("Relu", x), np.maximum(wide, 0).astype(dtype))


def test_powers_of_floats_round_as_those_of_doubles():
    rng = np.random.default_rng(0)
    special = np.float32([0, -0.0, 1, -1, 2, -2, 0.5, -3, 10, 1e-40, 3e38, np.inf, -np.inf, np.nan])
    x = np.concatenate([np.repeat(special, 14), rng.normal(size=999) * 30]).astype(np.float32)
    y = np.concatenate([np.tile(special, 14), rng.integers(-30, 30, 999) / 2]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), y).astype(np.float32)
    result = run("Pow", x, y)
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e5m2]
)
def test_classifying_floats(dtype):
    x = np.resize([0, -0.0, 1, -57344, np.inf, -np.inf, np.nan, -np.nan], 99).astype(dtype)
    wide = x.astype(np.float64)
    np.testing.assert_array_equal(run("IsNaN", x), np.isnan(wide))
    for positive, negative in np.ndindex(2, 2):
        found = run("IsInf", x, detect_positive=positive, detect_negative=negative)
        np.testing.assert_array_equal(
            found, (wide == np.inf) & positive | (wide == -np.inf) & negative
        )


def test_floats_become_their_shortest_text_of_six_digits_or_more():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000) * 10.0 ** rng.integers(-6, 8, 3000)
    x = np.float32(
        [*x, *x.round(2), 1e-4, 1.0001e-4, 999998.94, 999999.5, 99999.99, 0.099999994, 1e5]
    )
    texts = [next(t for n in range(6, 10) if np.float32(t := f"{v:.{n}g}") == v) for v in x]
    assert run("Cast", x, to=element_type(object)).tolist() == texts


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64, np.float16])
def test_work_of_any_type_is_one_step(dtype):
    rng = np.random.default_rng(0)
    feeds = {
        "x": (rng.normal(size=(70, 300)) * 9).round().astype(dtype),
        "r": np.arange(70).astype(dtype)[:, None],
    }
    nodes = [
        node("Mul", "x x", "a"),
        node("Add", "a r", "b"),
        node("Less", "b r2", "c"),
        node("Where", "c x r", "d"),
        node("Cast", "d", "e", to=element_type(np.float32)),
        node("Abs", "e"),
    ]
    model = make_model(nodes, feeds, constants={"r2": dtype(100)})
    x, r = feeds.values()
    check(
        model,
        feeds,
        [abs(np.where(x.astype(np.float64) ** 2 + r < 100, x, r)).astype(np.float32)],
        0,
    )
    assert lowered(model).count("chain") == 1
