"""Matrix products and Einsum against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import sprat
from helpers import (
    assert_same,
    check,
    check_threads,
    lowered,
    make_model,
    node,
    normal,
    run_onnxruntime,
    run_sprat,
)
from layouts import laid_out

SIZES = [1, 1, 2, 3, 7, 16, 33, 50, 100, 130]


def stored(rng, name, array, nodes):
    """The array as an input in a random order of axes, with a Transpose that restores it."""
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else np.arange(array.ndim)
    nodes.append(node("Transpose", f"{name}0", name, perm=np.argsort(order).tolist()))
    return np.ascontiguousarray(array.transpose(order))


@pytest.mark.parametrize("seed", range(6))
def test_shapes_layouts_and_epilogues(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        m, k, n = rng.choice(SIZES, 3)
        batch = rng.integers(1, 4, rng.integers(0, 3))
        leading = [[s if rng.random() < 0.7 else 1 for s in batch][rng.integers(3) :] for _ in "ab"]
        a = normal(rng, k) if rng.random() < 0.1 else normal(rng, *leading[0], m, k)
        b = normal(rng, k) if rng.random() < 0.1 else normal(rng, *leading[1], k, n)
        nodes = []
        arrays = {"a0": stored(rng, "a", a, nodes), "b0": stored(rng, "b", b, nodes)}
        nodes.append(node("MatMul", "a b", "y0"))
        y = np.asarray(a.astype(np.float64) @ b)
        for i, kind in enumerate(rng.choice(["Add", "Add", "Mul", "Relu", "Sin"], rng.integers(5))):
            if kind == "Add":
                shape = [s if rng.random() < 0.7 else 1 for s in y.shape][rng.integers(3) :]
                arrays[f"c{i}"] = normal(rng, *shape)
                y = y + arrays[f"c{i}"]
            elif kind == "Mul":
                arrays[f"c{i}"] = rng.random(y.shape[-1:][: rng.integers(2)]).astype(np.float32)
                y = y * arrays[f"c{i}"]
            else:
                y = np.maximum(y, 0) if kind == "Relu" else np.sin(y)
            operands = f"y{i} c{i}" if f"c{i}" in arrays else f"y{i}"
            nodes.append(node(kind, operands, f"y{i + 1}"))
        constants = {name: x for name, x in arrays.items() if rng.random() < 0.45}
        feeds = {name: x for name, x in arrays.items() if name not in constants}
        model = make_model(nodes, feeds, constants=constants)
        for plain in (True, False):
            [actual] = run_sprat(model, feeds, plain=plain)
            assert actual.shape == y.shape
            np.testing.assert_allclose(actual, y, rtol=0, atol=3e-6 * np.sqrt(k) + 1e-6)
        check_threads(model, feeds)


@pytest.mark.parametrize("shape", [(300, 500, 200), (1, 700, 900), (700, 900, 1), (2, 64, 4000)])
@pytest.mark.parametrize("constant", ["a", "b", ""])
def test_large_products_share_threads(shape, constant):
    rng = np.random.default_rng(0)
    feeds = {"a": normal(rng, *shape[:2]), "b": normal(rng, *shape[1:])}
    expected = (feeds["a"].astype(np.float64) @ feeds["b"]).astype(np.float32)
    constants = {constant: feeds.pop(constant)} if constant else {}
    model = make_model(node("MatMul", "a b"), feeds, constants=constants)
    check(model, feeds, [expected], 1e-6)
    check_threads(model, feeds)


@pytest.mark.parametrize("bits", ["float16", "bfloat16", "all but one"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_weights_that_fit_in_16_bits(bits, transposed):
    rng = np.random.default_rng(0)
    w = normal(rng, 421, 139) * np.float32(10.0) ** rng.integers(-6, 2, 139)
    w = w.astype(np.float16 if bits == "float16" else ml_dtypes.bfloat16).astype(np.float32)
    if bits == "all but one":
        w[-1, -1] = 1000.123
    constants = {"w": w.T.copy() if transposed else w, "c": normal(rng, 139) * w[0]}
    for rows in (1, 3):
        feeds = {"x": normal(rng, rows, 421)}
        model = make_model(node("Gemm", "x w c", transB=transposed), feeds, constants=constants)
        error = run_sprat(model, feeds)[0] - (feeds["x"].astype(np.float64) @ w + constants["c"])
        assert (np.abs(error) < 3e-6 * np.linalg.norm(w, axis=0)).all()
        check_threads(model, feeds)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64, np.uint32, np.uint64])
def test_other_types_are_exact(dtype):
    rng = np.random.default_rng(0)
    top = 2**20 if dtype == np.float64 else np.iinfo(dtype).max
    a, b = (rng.integers(0, top, s, np.uint64).astype(dtype) for s in [(2, 5, 7), (9, 7)])
    nodes = [node("Transpose", "b", "t"), node("MatMul", "a t")]
    check(make_model(nodes, {"a": a, "b": b}), {"a": a, "b": b}, [a @ b.T], 0)


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 40), (3, 4, 0), (200, 0, 1)])
def test_empty_operands(shape):
    m, k, n = shape
    feeds = {"a": np.ones((m, k), np.float32)}
    constants = {"b": np.ones((k, n), np.float32), "c": np.arange(n, dtype=np.float32)}
    model = make_model(node("Gemm", "a b c"), feeds, constants=constants)
    check(model, feeds, [np.zeros((m, n), np.float32) + constants["c"]])


def test_repeated_elements():
    rng = np.random.default_rng(0)
    feeds = {"a": normal(rng, 20, 1), "b": normal(rng, 1, 1)}
    nodes = [node("Expand", "a s", "l"), node("Expand", "b s", "r"), node("MatMul", "l r")]
    check(make_model(nodes, feeds, constants={"s": np.array([20, 20])}), feeds)


def test_a_layer_becomes_one_step():
    rng = np.random.default_rng(0)
    nodes = [
        node("Reshape", "x flat", "rows"),
        node("Gemm", "rows w c", "product", transB=1, alpha=0.5),
        node("Shape", "x", "shape"),
        node("Reshape", "product shape", "parted", allowzero=1),
        node("Gelu", "parted", "active"),
        node("Add", "x active"),
    ]
    constants = {"flat": np.array([-1, 96]), "w": normal(rng, 96, 96), "c": normal(rng, 96)}
    model = make_model(nodes, {"x": (np.float32, ["B", "S", 96])}, constants=constants)
    assert lowered(model) == ["fused_matmul"]
    check(model, {"x": normal(rng, 2, 9, 96)}, run_onnxruntime)


def test_fused_matmul_and_gemm():
    rng = np.random.default_rng(0)
    feeds = {"a": normal(rng, 5, 2, 3, 4), "b": normal(rng, 6, 2, 3, 5)}
    flags = dict.fromkeys(["transA", "transB", "transBatchA", "transBatchB"], 1)
    fused = node("FusedMatMul", "a b", domain="com.microsoft", alpha=0.5, **flags)
    check(make_model(fused, feeds), feeds, run_onnxruntime)
    feeds = {"a": normal(rng, 5, 3), "b": normal(rng, 3, 4), "c": normal(rng, 4)}
    activation = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    fused = node("FusedGemm", "a b c", domain="com.microsoft", **activation)
    check(make_model(fused, feeds), feeds, run_onnxruntime)


def test_mismatched_sizes_are_named():
    model = make_model(node("MatMul", "a b"), dict.fromkeys("ab", (np.float32, None)))
    with pytest.raises(sprat.Error, match="have 3 and 4"):
        run_sprat(model, {"a": np.ones((2, 3), np.float32), "b": np.ones((4, 5), np.float32)})


def random_equation(rng):
    sizes = dict(zip("abcDE", rng.integers(1, 5, 5), strict=True))
    dots = rng.random() < 0.3
    terms, shapes = [], []
    for _ in range(rng.integers(1, 5)):
        letters = list(rng.choice(list(sizes), rng.integers(0, 4)))
        squeezed = rng.choice(list(sizes)) if rng.random() < 0.2 else ""
        shape = [1 if letter == squeezed else sizes[letter] for letter in letters]
        if dots:
            at = rng.integers(len(letters) + 1)
            letters.insert(at, "...")
            shape[at:at] = [rng.choice([1, 2]), 3][rng.integers(3) :]
        terms.append("".join(letters))
        shapes.append(shape)
    used = sorted(set("".join(terms)) - {"."})
    result = [*rng.permutation(used)[: rng.integers(len(used) + 1)], *["..."] * dots]
    arrow = " -> " + "".join(rng.permutation(result)) if rng.random() < 0.7 else ""
    return ",".join(terms) + arrow or "->", shapes


@pytest.mark.parametrize("seed", range(4))
def test_einsum(seed):
    rng = np.random.default_rng(seed)
    for case in range(80):
        equation, shapes = random_equation(rng)
        dtype = [np.float32, np.float64, np.int32][case % 3]
        feeds = {f"x{i}": np.asarray(rng.integers(-4, 5, s), dtype) for i, s in enumerate(shapes)}
        ports = {k: (dtype, [None] * x.ndim) for k, x in feeds.items()} if case % 2 else feeds
        model = make_model(node("Einsum", list(feeds), equation=equation), ports)
        expected = np.asarray(np.einsum(equation, *feeds.values()), dtype)
        assert_same(run_sprat(model, feeds), [expected], 0)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ijk", "ij->k", "ij->ii", "i.j", "ii->i"])
def test_bad_equations(equation):
    feeds = {"x": np.ones((2, 3), np.float32)}
    with pytest.raises(sprat.Error, match="equation|one size"):
        run_sprat(make_model(node("Einsum", "x", equation=equation), feeds), feeds)


@pytest.mark.parametrize("seed", range(60))
def test_narrow_and_shallow_products(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64][seed % 2]
    long, few, some = int(rng.integers(64, 3000)), int(rng.integers(1, 5)), int(rng.integers(1, 40))
    m, k, n = [(long, some, few), (long, few, some), (some, few, long), (few, some, long)][
        seed // 2 % 4
    ]
    batch = [(), (3,)][rng.integers(2)]
    a, b = rng.normal(size=(*batch, m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    nodes, feeds, constants = laid_out(rng, a=a)
    (feeds if rng.random() < 0.5 else constants)["b"] = b
    nodes.append(node("MatMul", "a b", "p"))
    y = a.astype(np.float64) @ b
    if rng.random() < 0.6:
        constants["c"], feeds["r"] = (
            rng.normal(size=n).astype(dtype),
            rng.normal(size=y.shape).astype(dtype),
        )
        nodes += [node("Add", "p c", "q"), node("Add", "q r", "s"), node("Tanh", "s")]
        y = np.tanh(y + constants["c"] + feeds["r"])
    model = make_model(nodes, feeds, constants=constants)
    check(model, feeds, [y.astype(dtype)], 1e-5 if dtype is np.float32 else 1e-13)
    check_threads(model, feeds)


def test_sparse_and_one_hot_rows_among_others_are_computed_once():
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal((500, 200), np.float32), rng.standard_normal((90, 500), np.float32)
    kinds = rng.integers(4, size=90)
    x[kinds == 1] *= rng.random((np.sum(kinds == 1), 500)) < 0.02
    x[kinds == 2] = np.eye(500)[rng.integers(500, size=np.sum(kinds == 2))]
    x[kinds == 3, 7] = 1e6
    proto = make_model(
        node("MatMul", "x w"), {"x": (np.float32, ["rows", 500])}, constants={"w": w}
    )
    model = sprat.load(proto.SerializeToString())
    y, exact = model.run(x)["y"], x.astype(np.float64) @ w
    np.testing.assert_array_equal(y[kinds == 2], exact[kinds == 2])
    assert (np.linalg.norm(y - exact, axis=1) <= 2e-6 * np.linalg.norm(exact, axis=1)).all()
    np.testing.assert_array_equal(model.run(x[::-1].copy())["y"], y[::-1])
    assert sum(step.recomputed for step in model.profile(x)) < 0.02 * x.size * 200
