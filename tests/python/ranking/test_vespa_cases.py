"""Vespa's own test data, and expressions from its sample applications."""

import itertools
import json
import math

import numpy as np
import pytest

import sprat
from sprat import Batch, Expression, RankProfile, Tensor


@pytest.fixture(scope="module")
def vespa(cases):
    return cases / "vespa"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def from_hex(digits):
    return Tensor.from_binary(bytes.fromhex(digits[2:]))


def assert_close(actual, expected, tolerance=1e-6, cells_only=False):
    assert cells_only or actual.type == expected.type
    found, wanted = (
        {tuple(map(str, address)): value for address, value in tensor.cells().items()}
        for tensor in (actual, expected)
    )
    assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance, nan_ok=True)


def failures(cases, check):
    found = []
    for case in cases:
        try:
            check(case)
        except (AssertionError, sprat.Error) as error:
            found.append(f"{str(case)[:300]}\n    {str(error)[:300]}")
    return f"{len(found)} fail:\n" + "\n".join(found[:12]) if found else ""


def check_evaluation(text, inputs, expected, **comparison):
    """Alone, without fusion, and with each input in turn as a batch."""
    types = {name: tensor.type for name, tensor in inputs.items()}
    assert_close(Expression(text, types, plain=True).evaluate(inputs), expected, **comparison)
    expression = Expression(text, types)
    assert expression.type == expected.type or comparison.get("cells_only")
    assert_close(expression.evaluate(inputs), expected, **comparison)
    batches = {name: Batch.stack([tensor] * 2) for name, tensor in inputs.items()}
    for names in [*([name] for name in list(inputs)[:2]), *([inputs] if len(inputs) > 1 else [])]:
        results = expression.evaluate(inputs | {name: batches[name] for name in names})
        assert len(results) == 2
        assert results[0].to_binary() == results[1].to_binary()
        assert_close(results[1], expected, **comparison)


def test_conformance(vespa):
    def check(case):
        inputs = {name: from_hex(digits) for name, digits in case["inputs"].items()}
        check_evaluation(case["expression"], inputs, from_hex(case["result"]["expect"]))

    cases = lines(vespa / "conformance.jsonl")
    assert len(cases) == 1590
    assert not failures(cases, check)


def test_expressions(vespa):
    def check(case):
        inputs = {name: Tensor.parse(text) for name, text in case["inputs"].items()}
        cells_only = case.get("compare") == "cells"
        check_evaluation(case["expr"], inputs, Tensor.parse(case["expect"]), cells_only=cells_only)

    cases = [case for case in lines(vespa / "cases.jsonl") if case.get("engine") != "java"]
    assert len(cases) == 614
    assert not failures(cases, check)


def canonical(type):
    return Batch.stack([], type).type


def test_types(vespa):
    def check(case):
        try:
            found = Expression(case["expr"], case["input_types"]).type
        except sprat.Error as error:
            assert case["expect_type"] == "error", error
        else:
            assert case["expect_type"] != "error"
            assert found == canonical(case["expect_type"])

    cases = lines(vespa / "type-cases.jsonl")
    assert len(cases) == 165
    assert not failures(cases, check)


def test_literals(vespa):
    for case in lines(vespa / "literal-cases.jsonl"):
        read = Tensor.parse if case["form"] == "literal" else Tensor.from_json
        assert read(case["text"], case["type"]) == Tensor.parse(case["expect"])


def test_binary_format(vespa):
    *cases, total = lines(vespa / "binary_format_test_spec.json")
    assert len(cases) == total["num_tests"]
    for case in cases:
        tensor = Tensor.from_json(case["tensor"])
        assert "0x" + tensor.to_binary().hex().upper() in case["binary"]
        for digits in case["binary"]:
            assert from_hex(digits) == tensor
        assert Tensor.parse(str(tensor)) == tensor
        for form in ("short", "long", "hex"):
            assert Tensor.from_json(json.loads(tensor.to_json(form))) == tensor


CONSTANTS = {
    "dense.json": "tensor(x[2],y[2]):[[1,2],[3,4]]",
    "dense.tbf": "tensor(x[2],y[2]):[[1,2],[3,4]]",
    "dense-short1.json": "tensor(z[3]):[1,2,3.5]",
    "dense-short2.json": "tensor(z[3]):[1,2,3.5]",
    "dense-special.json": "tensor<float>(z[11]):[inf,inf,inf,inf,-inf,-inf,nan,nan,nan,-nan,-nan]",
    "sparse.json": "tensor(x{},y{}):{17:{42:1742},foo:{bar:1},bar:{foo:2}}",
    "sparse-short1.json": "tensor(mydim{}):{foo:1,cells:2,values:0.5,blocks:1.5}",
    "sparse-short2.json": "tensor(mydim{}):{foo:1,cells:2,values:0.5,blocks:1.5}",
    "mixed.json": "tensor(x{},y[2]):{foo:[1,2]}",
    "mixed-blocks-11.json": "tensor(x{},y[2]):{foo:[1,2]}",
    "mixed-blocks-21.json": "tensor<float>(brand{},category{},v[3]):{"
    "shiny:{foo:[1,2,3],bar:[1.25,2.25,3.25]},stylish:{bar:[1.5,2.5,3.5],foo:[1.75,2.75,3.75]}}",
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_constants(vespa, name):
    expected = Tensor.parse(CONSTANTS[name])
    profile = RankProfile(
        f"""rank-profile p {{
        constants {{ c {expected.type}: file: "{vespa / "constants" / name}" }}
        first-phase {{ expression: 0 }}
        match-features: constant(c)
    }}""",
        folder=vespa,
    )
    found = profile.rank({}, {"id": [0]}).features["constant(c)"][0]
    assert_close(found, expected, 0)
    if name == "dense-special.json":
        assert found.to_binary() == expected.to_binary()


def random_tensor(rng, type):
    sizes = Batch.stack([], type)
    mapped = sum(size is None for size in sizes.dimensions.values())
    shape = [size for size in sizes.dimensions.values() if size]
    labels = [a for a in itertools.product("abc1", repeat=mapped) if rng.random() < 0.8]
    shape = [len(labels), *shape] if mapped else shape
    cells = rng.integers(-128, 128, shape) if "int8" in type else rng.random(shape)
    return Tensor.from_numpy(cells, type, labels if mapped else None)


def test_real_expressions(vespa):
    """Each compiles to its type, and a batch gives what its documents give alone and unfused."""
    rng = np.random.default_rng(0)

    def check(case):
        functions = {
            f"{name}({','.join(f['args'])})": f["expr"] for name, f in case["functions"].items()
        }
        types = case["inputs"]
        shared = [n for n in types if n.startswith(("query(", "constant(", "onnx(query"))]
        query = {name: random_tensor(rng, types[name]) for name in shared}
        columns = {
            name: Batch.stack([random_tensor(rng, type) for _ in range(3)])
            for name, type in types.items()
            if name not in shared
        }
        if case.get("cross_hit"):
            check_fusion(case["expr"], functions, query, columns)
            return
        expression = Expression(case["expr"], types, functions=functions)
        assert expression.type == canonical(case["result_type"])
        plain = Expression(case["expr"], types, functions=functions, plain=True)
        for index, result in enumerate(expression.evaluate(query | columns) if columns else []):
            expected = plain.evaluate(query | {name: c[index] for name, c in columns.items()})
            assert all(map(math.isfinite, expected.cells().values()))
            assert_close(result, expected, 1 if "int8" in result.type else 1e-4)
        if not columns:
            assert_close(expression.evaluate(query), plain.evaluate(query), 1e-4)

    cases = lines(vespa / "real-expressions.jsonl")
    assert len(cases) == 36
    assert not failures(cases, check)


def check_fusion(text, functions, query, columns):
    # A column stands in for the model.
    columns = {name.replace("onnx(", "attribute("): column for name, column in columns.items()}
    definitions = "".join(
        f"function {name} {{ expression: {body.replace('onnx(', 'attribute(')} }}"
        for name, body in functions.items()
    )
    profile = RankProfile(f"""rank-profile p {{ {definitions}
        first-phase {{ expression: 0 }} global-phase {{ expression: {text} }} }}""")
    total = text.count("reciprocal_rank") * (1 / 61 + 1 / 62 + 1 / 63)
    assert profile.rank(query, columns).scores.sum() == pytest.approx(total)


QUERY = "tensor<float>(a[1],b[4]):[[1,2,3,4]]"
WEIGHTS = "tensor<float>(a[4],b[1]):[[5],[6],[7],[8]]"
SIX = "tensor<float>(a[2],b[3]):[[1,2,3],[4,5,6]]"


@pytest.mark.parametrize(
    ("model", "inputs", "output", "expected"),
    [
        ("simple", [QUERY, WEIGHTS, "tensor(a[1],b[1]):[[9]]"], "", "<float>(d0[1],d1[1]):[[79]]"),
        (
            "dynamic",
            [QUERY, WEIGHTS, "tensor(a[1],b[2]):[[4,5]]"],
            "",
            "<float>(d0[1],d1[1]):[[79]]",
        ),
        ("int_types", [QUERY, WEIGHTS, "tensor(a[1],b[1]):[[9]]"], "", "(d0[1],d1[1]):[[79]]"),
        ("guess_batch", ["tensor(a[3]):[1,2,3]"] * 2, ".out", "<float>(d0[3]):[2,4,6]"),
        ("probe_model", [SIX, SIX], ".out3", "<float>(d0[2],d1[3]):[[1,4,9],[16,25,36]]"),
        ("float_to_int8", ["tensor(a[7]):[1,2,3,4,5,6,-7]"], "", "<int8>(d0[7]):[1,2,3,4,5,6,-7]"),
        ("unstable_types", ["tensor(a[3]):[1,2,3]"] * 2, ".out16", "<bfloat16>(d0[3]):[1,2,3]"),
    ],
)
def test_models(vespa, model, inputs, output, expected):
    path = vespa / "onnx" / f"{model}.onnx"
    names = [port.name for port in sprat.load(path).inputs]
    sources = "\n".join(f'input "{name}": attribute({name})' for name in names)
    profile = RankProfile(
        f"""rank-profile p {{
        onnx-model m {{ file: "{path}" {sources} }}
        first-phase {{ expression: sum(onnx(m){output}) }}
        match-features: onnx(m){output}
    }}""",
        folder=vespa,
    )
    columns = {name: Batch.stack([text] * 3) for name, text in zip(names, inputs, strict=True)}
    results = profile.rank({}, columns).features[f"onnx(m){output}"]
    assert list(results) == [Tensor.parse("tensor" + expected)] * 3
