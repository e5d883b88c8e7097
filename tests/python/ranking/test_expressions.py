"""Tensors and expressions: fused, unfused and NumPy agree, and bad input is explained."""

import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sprat
from sprat import Batch, Expression, Tensor


def assert_close(actual, expected):
    assert actual.type == expected.type
    assert actual.cells() == pytest.approx(expected.cells(), rel=2e-5, abs=2e-5, nan_ok=True)


def dimensions_of(type):
    return Batch.stack([], type).dimensions


def random_tensor(rng, type, labels=("a", "b", "0", "1", "a longer one")):
    sizes = dimensions_of(type).values()
    shape = [size for size in sizes if size]
    mapped = len(sizes) - len(shape)
    share = rng.choice([0, 0.3, 0.8, 1])
    addresses = [a for a in itertools.product(labels, repeat=mapped) if rng.random() < share]
    rng.shuffle(addresses)
    shape = [len(addresses), *shape] if mapped else shape
    cells = rng.integers(-128, 128, shape) if "int8" in type else rng.standard_normal(shape)
    return Tensor.from_numpy(cells, type, addresses if mapped else None)


# ---- A model of the language on dicts of cells ----


def table(tensor):
    return tensor.dimensions, tensor.cells()


def join(a, b, function):
    dimensions, cells = dict(sorted((a[0] | b[0]).items())), {}
    for (left, x), (right, y) in itertools.product(a[1].items(), b[1].items()):
        address = dict(zip(a[0], left, strict=True))
        if all(address.setdefault(d, label) == label for d, label in zip(b[0], right, strict=True)):
            cells[tuple(address[d] for d in dimensions)] = function(x, y)
    return dimensions, cells


def reduce(a, function, names):
    dimensions, groups = {d: size for d, size in a[0].items() if d not in names}, {}
    for address, x in a[1].items():
        kept = tuple(label for d, label in zip(a[0], address, strict=True) if d in dimensions)
        groups.setdefault(kept, []).append(x)
    cells = (
        {} if None in dimensions.values() else dict.fromkeys(np.ndindex(*dimensions.values()), 0)
    )
    return dimensions, cells | {address: function(xs) for address, xs in groups.items()}


def check(text, types, model, rng):
    """With each choice of inputs as batches, both evaluations give what `model` gives."""
    expressions = [Expression(text, types, plain=plain) for plain in (False, True)]
    for batched in itertools.product([False, True], repeat=len(types)):
        documents = [{n: random_tensor(rng, t) for n, t in types.items()} for _ in range(4)]
        inputs = {}
        for name, each in zip(types, batched, strict=True):
            for document in [] if each else documents:
                document[name] = documents[0][name]
            inputs[name] = [d[name] for d in documents] if each else documents[0][name]
        expected = [model(*map(table, d.values()))[1] for d in documents]
        for expression in expressions:
            results = expression.evaluate(inputs)
            for result, cells in zip(
                results if any(batched) else [results], expected, strict=False
            ):
                assert result.cells() == pytest.approx(cells, rel=2e-5, abs=2e-5), (
                    text,
                    types,
                    batched,
                )


AGGREGATORS = {
    "sum": sum,
    "avg": np.mean,
    "max": max,
    "min": min,
    "count": len,
    "median": np.median,
}


@pytest.mark.parametrize("seed", range(40))
def test_joins_and_reductions(seed):
    rng, choose = np.random.default_rng(seed), random.Random(seed)
    pool = ["k{}", "m{}", "n[1]", "x[3]", "y[2]", "z{}"]
    types = {
        name: f"tensor<{choose.choice(['double', 'float', 'bfloat16'])}>"
        f"({','.join(choose.sample(pool, choose.randint(1, 3)))})"
        for name in "ab"
    }
    names = list(dimensions_of(types["a"]) | dimensions_of(types["b"]))
    gone = choose.sample(names, choose.randint(1, len(names)))
    aggregator = "sum" if seed % 2 else choose.choice(list(AGGREGATORS))
    joined, function = (
        ("a * b", np.multiply)
        if seed % 4
        else ("join(a, b, f(p, q)(p - 2 * q))", lambda p, q: p - 2 * q)
    )
    text = f"reduce({joined}, {aggregator}, {', '.join(gone)})"
    check(
        text, types, lambda a, b: reduce(join(a, b, function), AGGREGATORS[aggregator], gone), rng
    )


SHAPES = [
    ("q{},", "t{},", "t"),
    ("q[3],", "t{},", "t"),
    ("q{},", "t[4],", "t"),
    ("q[3],", "z[4],", "z"),
    ("", "t{},", "t"),
    ("p[2],q{},", "t{},n[1],", "t"),
    ("q{},z[1],", "t{},z[1],", "t"),
    ("q{},", "c{},t{},", "t"),
    ("q[2],", "t{},u{},", "t"),
    ("q{},", "c{},t{},", "c,t"),
    ("q{},", "c{},t[3],", "t"),
    ("q{},", "c[2],t[3],", "t"),
    ("q{},", "c[2],t{},", "t"),
    ("q{},", "c[2],t{},", "c,t"),
    ("c{},q[2],", "c{},t{},", "t"),
]


def hamming(x, y):
    return ((int(x) ^ int(y)) & 0xFF).bit_count()


@pytest.mark.parametrize(("queries", "vectors", "over"), SHAPES)
def test_best_similarity(queries, vectors, over):
    rng = np.random.default_rng(len(queries + vectors + over))
    cell = rng.choice(["float", "bfloat16"])

    def inverse(h):
        return h[0], {address: 1 / (1 + x) for address, x in h[1].items()}

    forms = [
        ("sum(b * a, x)", "max", "float", cell, np.multiply, lambda s: s),
        ("sum(hamming(a, b), x)", "min", "int8", "int8", hamming, lambda s: s),
        ("1 / (1 + sum(hamming(b, a), x))", "max", "int8", "int8", hamming, inverse),
    ]
    for scores, aggregator, left, right, function, finish in forms:
        types = {"a": f"tensor<{left}>({queries}x[3])", "b": f"tensor<{right}>({vectors}x[3])"}
        text = f"reduce({scores}, {aggregator}, {over})"

        def best(a, b, function=function, finish=finish, aggregator=aggregator):
            sums = finish(reduce(join(a, b, function), sum, "x"))
            return reduce(sums, AGGREGATORS[aggregator], over)

        check(text, types, best, rng)
        if queries:
            check(
                f"sum({text}, q)", types, lambda a, b, best=best: reduce(best(a, b), sum, "q"), rng
            )


@pytest.mark.parametrize("left", ["", "q{},", "q[2],z[1],", "t{},"])
@pytest.mark.parametrize("right", ["", "t{},", "c{},y[2],"])
def test_hamming_distances(left, right):
    types = {"a": f"tensor<int8>({left}x[5])", "b": f"tensor<int8>({right}x[5])"}
    rng = np.random.default_rng(0)
    check("sum(hamming(a, b), x)", types, lambda a, b: reduce(join(a, b, hamming), sum, "x"), rng)


MAXSIM = "sum(max(sum(q * {}, x), t), q)"


@pytest.mark.parametrize(
    ("cell", "operand"),
    [("float", "d"), ("bfloat16", "d"), ("int8", "d"), ("int8", "unpack_bits(d)")],
)
def test_an_expression_is_maxsim(cell, operand):
    """The same bits, which an unfused evaluation would not give."""
    rng = np.random.default_rng(0)
    size = 9 if "unpack" in operand else 72
    query = rng.standard_normal((21, 72), "f")
    offsets = np.cumsum([0, 0, *rng.integers(300, size=20)])
    type = f"tensor<{cell}>(t{{}},x[{size}])"
    vectors = Tensor.from_numpy(rng.random((offsets[-1], size)) * 250 - 125, type).to_numpy()
    types = {"q": "tensor<float>(q{},x[72])", "d": type}
    inputs = {"q": query, "d": Batch.from_numpy(vectors, type, offsets)}
    scores = np.asarray(Expression(MAXSIM.format(operand), types).evaluate(inputs))
    assert np.array_equal(scores, sprat.maxsim(query, vectors, offsets=offsets))
    plain = np.asarray(Expression(MAXSIM.format(operand), types, plain=True).evaluate(inputs))
    assert plain == pytest.approx(scores, rel=1e-5)
    assert not np.array_equal(plain, scores)


INPUTS = {
    "s": "double",
    "v": "tensor<float>(x[4])",
    "k": "tensor(k{})",
    "l": "tensor(k{})",
    "m": "tensor<bfloat16>(k{},x[4])",
    "w": "tensor<int8>(j{},k{},x[2])",
}


@pytest.mark.parametrize(
    "text",
    [
        "if(s > 0, k, l)",
        "if(k, m, cell_cast(m * 2, bfloat16))",
        "merge(k, l, f(a, b)(a - b))",
        "concat(m, k, x)",
        "concat(s, v, y)",
        "m{x:(s * 3)}",
        "m{k:(s + 1)}",
        "w{k:a, x:1}",
        "w{j:'a longer one', k:(s)}",
        "top(2 + s, k)",
        "cell_order(v * k, min)",
        "tensor(i[3], j[2])(v{x:(i + j * s)} + k{k:(j)})",
        "tensor(i[2])(sum(filter_subspaces(k - i, f(a)(a > 0)) * l))",
        "tensor(i[2])(tensor(j[3])(i * j + s){j:(i + 1)})",
        "tensor(i[2])(sum(w{k:(i)}) + max(m{x:(i)}))",
        "tensor(k{}, x[2]):{a:[s, 1], new:[sum(k), 2]} * rename(l, k, j)",
        "map_subspaces(m, f(a)(sum(tensor(u{}):{p:1, q:2} * a, u)))",
        "map_subspaces(unpack_bits(w, int8, little), f(a)(concat(a, a{x:3}, x)))",
        "rename(w, (j, k), (k, j)) * k",
        "softmax(m, k) + l2_normalize(v, x)",
        "switch(floor(s)) { case 0: k, case -1: l, default: k * l }",
        "reduce(w, median, j, x) in [1, s]",
    ],
)
def test_a_batch_gives_what_its_documents_give(text):
    rng = np.random.default_rng(len(text))
    expression, plain = Expression(text, INPUTS), Expression(text, INPUTS, plain=True)
    for _ in range(6):
        shared = {n: random_tensor(rng, t) for n, t in INPUTS.items() if rng.random() < 0.4}
        shared.pop(rng.choice(list(INPUTS)), None)
        columns = {
            n: [random_tensor(rng, t) for _ in range(5)]
            for n, t in INPUTS.items()
            if n not in shared
        }
        for index, result in enumerate(expression.evaluate(shared | columns)):
            assert_close(result, plain.evaluate(shared | {n: c[index] for n, c in columns.items()}))
        assert (
            len(expression.evaluate(shared | {n: Batch.stack([], INPUTS[n]) for n in columns})) == 0
        )


def test_many_documents_run_in_slices():
    rng = np.random.default_rng(0)
    count, type = 40_000, "tensor<float>(k{})"
    offsets = np.cumsum([0, *rng.integers(4, size=count)])
    labels = np.arange(offsets[-1]) % 7
    cells, weights, boosts = rng.random(offsets[-1], "f"), rng.random(7, "f"), rng.random(count)
    expression = Expression("b * sum(q * d)", {"b": "double", "q": type, "d": type})
    owners = np.repeat(np.arange(count), np.diff(offsets))
    expected = boosts * np.bincount(owners, cells * weights[labels], count)
    for names in (np.arange(7), np.array(list("abcdefg"))):
        query = Tensor.from_numpy(weights[::-1], type, names[::-1])
        inputs = {
            "b": boosts,
            "q": query,
            "d": Batch.from_numpy(cells, type, offsets, names[labels]),
        }
        with ThreadPoolExecutor(3) as threads:
            for scores in threads.map(expression.evaluate, [inputs] * 3):
                np.testing.assert_allclose(scores, expected, 1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2 + 2*7%4", "6"),
        ("floor(log10(1000))", "3"),
        ("min(0/0, 1) != min(0/0, 1) && max(1, 0/0) == 1", "1"),
        ("round(-2.5) + round(2.5)", "1"),
        ("ldexp(2^-1000, 2000.9) == 2^1000", "1"),
        ("1 # a comment\n + 1", "2"),
        ("tensor<float>(x[1]):[0.1] == 0.1", "tensor<float>(x[1]):[0]"),
        (
            "cell_cast(tensor(x[2]):[1.999, -1.999], bfloat16)",
            "tensor<bfloat16>(x[2]):[1.9921875,-1.9921875]",
        ),
        ("2 ^ tensor(x[1],y[1]):[[2]] ^ tensor(z[1]):[2]", "tensor(x[1],y[1],z[1]):[16]"),
        ("tensor(x[2],k{}):[{a:1},{a:2,b:3}]", "tensor(k{},x[2]):{a:[1,2],b:[0,3]}"),
        ("tensor(k{}):{07:1,7:2}{k:(7.9)}", "2"),
        (
            "tokenInputIds(8, tensor(d0[3]):[7,8,0], tensor(d0[2]):[9,0])",
            "tensor<float>(d0[1],d1[8]):[101,7,8,102,9,102,0,0]",
        ),
        (
            "customTokenInputIds(1, 2, 5, tensor(d0[1]):[7], tensor(d0[2]):[8,9])",
            "tensor<float>(d0[1],d1[5]):[1,7,2,8,9]",
        ),
        (
            "tokenTypeIds(7, tensor(d0[3]):[7,8,0], tensor(d0[2]):[9,0])",
            "tensor<float>(d0[1],d1[7]):[0,0,0,0,1,1,0]",
        ),
        (
            "tokenAttentionMask(7, tensor(d0[3]):[7,8,0], tensor(d0[2]):[9,0])",
            "tensor<float>(d0[1],d1[7]):[1,1,1,1,1,1,0]",
        ),
        ("+".join(["1"] * 5000), "5000"),
    ],
    ids=lambda text: text[:30],
)
def test_corners(text, expected):
    assert Expression(text).evaluate() == Tensor.parse(expected)


def test_functions_take_dimensions_and_fields():
    functions = {"norm(t, d)": "sqrt(sum(t * t, d))", "of(field)": "norm(attribute(field), x)"}
    expression = Expression("of(v)", {"attribute( v )": "tensor(x[2])"}, functions=functions)
    assert float(expression.evaluate({"attribute(v)": [3, 4]})) == 5


def test_a_sparse_matrix_is_a_batch():
    from scipy import sparse

    matrix = sparse.random_array((50, 900), density=0.4, rng=0)
    weights = np.random.default_rng(0).random(900)
    expression = Expression("sum(q * d)", {"q": "tensor(k{})", "d": "tensor(k{})"})
    np.testing.assert_allclose(expression.evaluate({"q": weights, "d": matrix}), matrix @ weights)


def test_random_differs_between_documents():
    first, second = Expression("s * random(x[50])", {"s": "double"}).evaluate({"s": [1, 1]})
    assert first != second and 0.3 < first.to_numpy().mean() < 0.7


def test_a_type_error_points_at_the_place():
    with pytest.raises(sprat.Error) as error:
        Expression("1 +\n sum(a * b)", {"a": "tensor(x[2])", "b": "tensor<float>(x[3])"})
    assert str(error.value) == (
        "line 2, column 8: the dimension 'x' differs between tensor(x[2]) and tensor<float>(x[3])\n"
        "   sum(a * b)\n"
        "         ^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected a number, a name or '\\(', but the text ends"),
        ("(1 + 2", "expected '\\)'"),
        ("1 2", "column 3: unexpected text"),
        ("'abc", "the string does not end"),
        ("cos(1, 2)", "cos takes 1 argument, not 2"),
        ("1 + vector", "column 5: .*'vector'"),
        ("softmax(v, y)", r"column 1: tensor<float>\(x\[4\]\) has no dimension 'y'"),
        ("cosine_similarity(k, k, k)", "no indexed dimension 'k'"),
        ("map(v, f(a)(a + s))", "column 17: a lambda sees only its own parameters"),
        ("if(s, v, k)", r"tensor<float>\(x\[4\]\) and tensor\(k{}\)"),
        ("v{x:4}", "an index from 0 to 3"),
        ("tensor(x[2]):[1]", "must have 2 items"),
        ("unpack_bits(v)", "needs int8"),
        ("(" * 300 + "1" + ")" * 300, "nest more than 256 deep"),
        ("-" * 100_000 + "1", "nest more than"),
        ("v" + "{x:0}" * 100_000, "nest more than"),
        ("tensor(x[100000],y[100000])(1)", "at most 134217728 cells"),
        ("tensor(x[100000])(sum(tensor(y[100000])(x * y)))", "nested generators are limited"),
        ("sum(range(x[100000]) * range(y[100000]))", "at most 134217728 cells"),
        ("loop", "'loop' calls itself"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_expressions(text, message):
    with pytest.raises(sprat.Error, match=message):
        Expression(text, INPUTS, functions={"loop": "1 + loop"})


def test_calls_cannot_multiply_without_end():
    functions = {f"f{i}(a)": f"f{i + 1}(a) + f{i + 1}(a)" for i in range(60)} | {"f60(a)": "a"}
    with pytest.raises(sprat.Error, match="limited to|nest more than") as error:
        Expression("f0(1)", functions=functions)
    assert error.value.code == "limit"


def test_a_huge_join_is_refused_at_once():
    types = {"a": "tensor(i{})", "b": "tensor(j{})"}
    with pytest.raises(sprat.Error, match="the join has more than"):
        Expression("a + b", types).evaluate({"a": np.ones(10**5), "b": np.ones(10**5)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"s": 1}, "the input 'v' is missing"),
        ({"s": 1, "v": np.ones(4), "vv": 1}, "'vv'"),
        (
            {"s": 1, "v": Tensor.parse("tensor(x[4]):[1,2,3,4]")},
            r"'v': expected tensor<float>\(x\[4\]\)",
        ),
        ({"s": 1, "v": [np.ones(4), np.ones(3)]}, "'v': document 1: rows of"),
        ({"s": 1, "v": [None, Tensor.parse("1")]}, "'v': document 1: expected tensor<float>"),
        ({"s": [1, 2, 3], "v": np.ones((2, 4))}, "it has 2 documents, but those before it have 3"),
        ({"s": "one", "v": np.ones(4)}, "'s': .*expected a number"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(sprat.Error, match=message):
        Expression("s * v", INPUTS).evaluate(inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3), "tensor(k{})", [0, 2, 1]), "offset 2"),
        ((np.ones(3), "tensor(k{})", [0, 4]), "at most 3"),
        ((np.ones(3), "tensor(k{})", []), "a count of -1"),
        ((np.ones(3), "tensor(k{})", [0, 1, 3], ["a", 1, "1"]), "tensor 1 has an address twice"),
        ((np.ones(3), "tensor(k{})", [0, 3], ["a"]), "for each of 3 rows"),
        ((np.ones(1), "tensor(k{})", [0, 1], [0.5]), "a str or an int"),
        ((np.ones(3), "tensor(j{},k{})", [0, 3]), "needs labels"),
        (([[300]], "tensor<int8>(x[1])"), "between -128 and 127"),
    ],
)
def test_bad_batches(arguments, message):
    with pytest.raises(sprat.Error, match=message):
        Batch.from_numpy(*arguments)


@pytest.mark.parametrize("type", [*INPUTS.values(), "tensor(j{},k{})", "tensor(a[2],b{},c[3])"])
def test_forms_round_trip(type):
    rng = np.random.default_rng(1)
    for _ in range(5):
        tensor = random_tensor(
            rng, type, ["", "-3", "07", "cells", "type", "é\"'\\\n\x1b#", "x" * 200]
        )
        assert Tensor.parse(str(tensor)) == tensor == pickle.loads(pickle.dumps(tensor))
        assert "\x1b" not in str(tensor)
        for form in ("short", "long", "hex"):
            assert Tensor.from_json(tensor.to_json(form)) == tensor
        assert Tensor.from_numpy(tensor.to_numpy(), type, tensor.labels() or None) == tensor


@pytest.mark.fuzz
def test_damaged_input_is_read_or_refused():
    choose = random.Random(0)
    tensor = Tensor.parse("tensor<float>(j{},k{},x[2]):{a:{b:[1,2]},c:{d:[3,4]}}")
    texts = [
        "sum(top(2, k) * m{x:(s)}, k) + if(s in [1, 'a'], tensor(x[4])(v[x] ^ 2), 1 * v){1}",
        "merge(k, tensor(k{}):{a:s}, f(a, b)(max(a, b))) * rename(concat(w, s, x), (j), (i))",
    ]
    samples = [
        (Tensor.from_binary, tensor.to_binary()),
        (Tensor.parse, str(tensor).encode()),
        (Tensor.from_json, tensor.to_json().encode()),
        *((lambda text: Expression(text.decode("latin1"), INPUTS), t.encode()) for t in texts),
    ]
    for read, sample in samples:
        refused = 0
        for _ in range(400):
            first = choose.randrange(len(sample))
            patch = bytes(choose.choices(sample, k=choose.randint(0, 2)))
            try:
                read(sample[:first] + patch + sample[first + choose.choice([1, 2, 9, 999]) :])
            except sprat.Error:
                refused += 1
        assert 200 < refused < 400
