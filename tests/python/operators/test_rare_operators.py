"""Types, layouts and forms of the core operators that common models do not reach."""

import numpy as np
import pytest
from scipy import special

import sprat
from helpers import assert_same, check, make_graph, make_model, node, run_sprat
from nnef_files import noise


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, str])
def test_joining_a_sequence_that_is_an_input(dtype, axis, new_axis):
    shapes = [[3, 3] for _ in range(3)]
    for shape, size in zip(shapes, (2, 0, 4), strict=True):
        shape[axis] = 2 if new_axis else size
    items = [(9 * noise(*shape) + i).astype(dtype) for i, shape in enumerate(shapes)]
    items = [x.astype(object) if dtype is str else x for x in items]
    model = make_model(node("ConcatFromSequence", "s", axis=axis, new_axis=new_axis), {"s": items})
    check(model, {"s": items}, [(np.stack if new_axis else np.concatenate)(items, axis)])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "is empty"),
        ([(2, 3), (2, 4)], "item 1.*does not fit"),
        ([(2, 3), (2,)], "does not fit"),
    ],
)
def test_sequences_that_cannot_be_joined(shapes, message):
    model = make_model(node("ConcatFromSequence", "s", axis=0), {"s": [noise(1)]})
    with pytest.raises(sprat.Error, match=message):
        run_sprat(model, {"s": [noise(*shape) for shape in shapes]})


def run_core(call, x):
    declaration = f"x = sprat_external(type = '{x.dtype}', shape = {list(x.shape)});"
    text = f"version 1.0; graph g(x) -> (y) {{ {declaration} y = {call}; }}"
    return sprat.load(text.encode()).run(x)["y"]


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("reciprocal", lambda x: 1 / x),
        ("rsqrt", lambda x: x**-0.5),
        ("hard_sigmoid", lambda x: np.clip(x / 4 + 0.5, 0, 1)),
        ("hard_swish", lambda x: x * np.clip(x / 4 + 0.5, 0, 1)),
        ("swish", lambda x: x * special.expit(x / 4)),
        ("softplus", lambda x: np.logaddexp(x, 0)),
        ("gelu", lambda x: x * special.ndtr(x)),
        ("gelu_tanh", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    ],
)
def test_activations_in_float64(kind, reference):
    x = np.linspace(0.1 if kind == "rsqrt" else -9, 8, 41)
    y = run_core(f"sprat_unary(x, kind = '{kind}', alpha = 0.25, beta = 0.5)", x)
    assert_same(y, reference(x), 1e-14)


@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative_log_sum_exp(axis):
    x = np.float64(300 * noise(5, 40))
    x[0, :2] = x[1, 0] = -np.inf
    y = run_core(f"sprat_cumulative(x, {axis}, kind = 'log_sum_exp')", x)
    assert_same(y, np.logaddexp.accumulate(x, axis), 1e-14)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_products_of_small_integers_wrap(dtype):
    feeds = {
        "a": np.int64(999 * noise(3, 5)).astype(dtype),
        "b": np.int64(99 * noise(5, 4)).astype(dtype),
    }
    model = make_model(node("Einsum", "a b", equation="ik,kj->ij"), feeds)
    check(model, feeds, [feeds["a"] @ feeds["b"]])


def test_sizes_pass_through_unary_and_logical_operators():
    nodes = [
        node("Shape", "x", "size", end=1),
        node("Neg", "size", "negative"),
        node("Abs", "negative", "again"),
        node("Relu", "negative", "none"),
        node("GreaterOrEqual", "again none", "always"),
        node("Less", "again none", "never"),
        node("Or", "always never", "either"),
        node("And", "either never", "both"),
        node("Where", "both none again", "chosen"),
        node("Expand", "chosen two", "sizes"),
        node("Expand", "one sizes"),
    ]
    constants = {"two": np.int64([2]), "one": np.float32(1)}
    model = make_model(nodes, {"x": (np.float32, ["N"])}, constants=constants)
    assert sprat.load(model.SerializeToString()).outputs[0].shape == ("N", "N")
    check(model, {"x": noise(3)}, [np.ones((3, 3), np.float32)])


@pytest.mark.parametrize("axis", [0, -2, 2])
def test_scales_follow_their_axis_through_a_transpose(axis):
    nodes = [
        node("DequantizeLinear", "x scales zeros", "real", axis=axis),
        node("Transpose", "real", perm=[2, 0, 1]),
    ]
    feeds = {"x": np.int8(30 * noise(3, 3, 3))}
    constants = {"scales": np.float32([0.5, 2, 7]), "zeros": np.int8([1, -9, 4])}
    check(make_model(nodes, feeds, constants=constants), feeds)


def test_rows_whose_weights_are_computed_after_them():
    nodes = [
        node("MatMul", "x w", "h"),
        node("Cast", "mask", "real", to=1),
        node("Unsqueeze", "real last", "column"),
        node("Mul", "h column", "weighted"),
        node("ReduceSum", "weighted one", keepdims=0),
    ]
    constants = {"w": noise(96, 96), "last": np.int64([-1]), "one": np.int64([1])}
    inputs = {"x": (np.float32, ["B", "S", 96]), "mask": (np.int64, ["B", "S"])}
    model = make_model(nodes, inputs, constants=constants)
    (product,) = (
        n for n in sprat.load(model.SerializeToString()).describe().nodes if "matmul" in n.op
    )
    assert product.inputs[-1].type.startswith("bool")
    check(model, {"x": noise(3, 40, 96), "mask": np.int64(noise(3, 40) > 0)})


def test_attention_on_keys_that_lie_transposed():
    feeds = {"q": noise(1, 2, 70, 16), "turned": noise(1, 2, 16, 90), "v": noise(1, 2, 90, 16)}
    nodes = [node("Transpose", "turned", "k", perm=[0, 1, 3, 2]), node("Attention", "q k v")]
    check(make_model(nodes, feeds), feeds)
    feeds["turned"] = noise(1, 2, 16, 90, 2)
    nodes[:1] = [
        node("Gather", "turned zero", "half", axis=4),
        node("Transpose", "half", "k", perm=[0, 1, 3, 2]),
    ]
    check(make_model(nodes, feeds, constants={"zero": np.int64(0)}), feeds)


def multiply_adds(nodes, feeds, **constants):
    model = make_model(nodes, feeds, constants=constants)
    return sprat.load(model.SerializeToString()).describe().cost.multiply_adds


def test_costs():
    x = {"x": noise(1, 32, 6, 6)}
    assert multiply_adds(node("Det", "x"), x) == 32 * 6**3 // 3
    assert multiply_adds(node("GridSample", "x grid"), x, grid=noise(1, 5, 7, 2)) == 32 * 35 * 4
    resize = node("Resize", "x _ scales", mode="linear")
    assert multiply_adds(resize, x, scales=np.float32([1, 1, 2, 2])) == 32 * 144 * 4
    separable = [node("Conv", "x planes", "h", group=32), node("Conv", "h points")]
    weights = {"planes": noise(32, 1, 3, 3), "points": noise(16, 32, 1, 1)}
    assert multiply_adds(separable, x, **weights) == 16 * 32 * (9 + 16)
    branch = make_graph(node("MatMul", "x x", "square"), {})
    choice = node("If", "flag", then_branch=branch, else_branch=branch)
    assert multiply_adds(choice, x | {"flag": np.array(True)}) == 2 * 32 * 6**3


def test_an_input_of_a_quantised_type_of_tract():
    text = """version 1.0; extension tract_registry tract_core; graph g(x) -> (y) {
        x = tract_core_external(datum_type = 'QU8(Z:100 S:0.25)', shape = [4]);
        y = tract_core_cast(x, to = 'f32'); }"""
    y = sprat.load(text.encode()).run(np.uint8([0, 100, 101, 255]))["y"]
    assert_same(y, np.float32([-25, 0, 0.25, 38.75]))
