"""Each limit refuses what is past it, names itself, and can be moved."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper

import sprat
from command import call, failure
from helpers import make_graph, make_model, node

MB = 2**20


@pytest.fixture(autouse=True)
def restored_limits():
    before = sprat.limits()
    yield
    sprat.set_limits(**before)


def load(proto, **options):
    return sprat.load(proto.SerializeToString(), threads=1, **options)


def refusal(action, code="limit"):
    with pytest.raises(sprat.Error) as error:
        action()
    assert error.value.code == code
    return str(error.value)


def ones_then_sum():
    """Holds as many floats as its input says."""
    nodes = [
        node("ConstantOfShape", "size", "ones", value=np.float32([1])),
        node("CumSum", "ones axis", "counts"),
        node("ReduceMax", "counts", keepdims=0),
    ]
    return make_model(nodes, {"size": (np.int64, [1])}, None, {"axis": 0})


def test_defaults():
    limits = sprat.limits()
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < limits.pop("memory") < 100 * machine
    assert limits == {
        "tensor_bytes": 2**44,
        "rank": 12,
        "nodes": 2**24,
        "nesting": 64,
        "unpacked_bytes": 256 * MB,
        "folding": 2**24,
        "milliseconds": 0,
    }


@pytest.mark.parametrize("written", [3 * 2**30, "3G", "3g", "3GB", "3GiB", "3072M", " 3145728k"])
def test_sizes_as_people_write_them(written):
    before = sprat.limits()["memory"]
    assert sprat.set_limits(memory=written) == {"memory": before}
    assert sprat.limits()["memory"] == 3 * 2**30


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"memroy": 1}, "'memroy' is not a limit; those are memory, tensor_bytes"),
        ({"memory": "1.5G"}, "whole number"),
        ({"memory": ""}, "whole number"),
        ({"memory": "2X"}, "whole number"),
        ({"memory": -1}, "must be from 0 to"),
        ({"memory": "99999999999T"}, "must be from 0 to"),
        ({"memory": 10**30}, "must be from 0 to"),
        ({"rank": 13}, "'rank' must be from 0 to 12"),
    ],
)
def test_a_wrong_limit_changes_none(wrong, message):
    before = sprat.limits()
    assert message in refusal(lambda: sprat.set_limits(nodes=5, **wrong), "argument")
    assert sprat.limits() == before


def test_by_default_a_run_cannot_ask_for_more_than_the_machine_has():
    size = sprat.limits()["memory"] // 4 + 1
    assert "past the limit memory=" in refusal(lambda: load(ones_then_sum()).run([size]), "memory")


def test_memory():
    model = load(ones_then_sum())
    model.trim()
    base = sprat.memory_used()
    sprat.set_limits(memory=base + 40 * MB)
    message = refusal(lambda: model.run({"size": [20 * MB]}), "memory")
    assert "bytes are needed" in message and "past the limit memory=" in message
    assert sprat.memory_used() == base
    assert model.run({"size": [MB]})["y"] == MB


def test_a_loop_that_keeps_growing_meets_the_memory_limit():
    ports = {"i": (np.int64, []), "go": (bool, []), "a": (np.float32, [None])}
    nodes = [node("Identity", "go", "more"), node("Concat", "a a", "b", axis=0)]
    loop = node("Loop", "_ _ x", body=make_graph(nodes, ports, "more b"))
    model = load(make_model(loop, {"x": (np.float32, [None])}))
    sprat.set_limits(memory=sprat.memory_used() + 8 * MB)
    assert "limit memory=" in refusal(lambda: model.run(np.float32([1])), "memory")


def test_memory_is_counted_once_and_all_comes_back():
    weights = np.random.default_rng(0).standard_normal((2048, 2048)).astype(np.float32)
    proto = make_model(
        node("MatMul", "x w"), {"x": (np.float32, ["n", 2048])}, None, {"w": weights}
    )
    load(proto).trim()
    base = sprat.memory_used()
    model = load(proto)
    result = model.run(np.ones((8, 2048), np.float32))
    assert 16 * MB <= sprat.memory_used() - base < 24 * MB
    model.describe()
    del model
    assert 8 * 2048 * 4 <= sprat.memory_used() - base < MB
    del result
    load(ones_then_sum()).trim()
    assert sprat.memory_used() == base


def test_trim_returns_what_runs_left_behind():
    model = load(ones_then_sum())
    model.trim()
    base = sprat.memory_used()
    model.run({"size": [4 * MB]})
    model.run({"size": [4 * MB]}, outputs=["counts"])
    assert sprat.memory_used() > base + 32 * MB
    model.trim()
    assert sprat.memory_used() == base
    assert model.run({"size": [5]})["y"] == 5


def test_tensor_bytes():
    model = load(ones_then_sum())
    sprat.set_limits(tensor_bytes="4K")
    assert model.run({"size": [1024]})["y"] == 1024
    message = refusal(lambda: model.run({"size": [1025]}))
    assert "float32[1025] takes 4100 bytes, past the limit tensor_bytes=4K" in message
    large = np.zeros(1025, np.float32)
    weighted = make_model(node("Add", "x w"), {"x": (np.float32, [1])}, None, {"w": large})
    assert "tensor_bytes=4K" in refusal(lambda: load(weighted))
    nonzero = load(make_model(node("NonZero", "x"), {"x": (bool, ["n"])}))
    assert "tensor_bytes=4K" in refusal(lambda: nonzero.run(np.ones(513, bool)))
    assert "tensor_bytes=4K" in refusal(lambda: nonzero.run(np.zeros(4097, bool)))


def test_rank():
    model = load(make_model(node("Neg", "x"), {"x": (np.float32, None)}))
    sprat.set_limits(rank=3)
    assert model.run(np.ones((1, 1, 1), np.float32))["y"] == -1
    message = refusal(lambda: model.run(np.ones((1, 1, 1, 1), np.float32)))
    assert "4 axes, past the limit rank=3" in message


def chain(count, first="x"):
    names = [first, *(f"{first}{i}" for i in range(count))]
    return [node("Sin", [a], [b]) for a, b in pairwise(names)]


def test_nodes_count_those_of_subgraphs():
    x = {"x": np.float32([1])}
    sprat.set_limits(nodes=100)
    load(make_model(chain(100), x))
    assert "past the limit nodes=100" in refusal(lambda: load(make_model(chain(101), x)))
    branch = make_graph(chain(60), {})
    choice = node("If", "c", then_branch=branch, else_branch=branch)
    assert "nodes=100" in refusal(lambda: load(make_model(choice, {"c": np.bool_(1), **x})))


def nested_functions(depth):
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("own", 1)]
    bodies = [node(f"F{i + 1}", "x", domain="own") for i in range(depth - 1)] + [node("Neg", "x")]
    functions = [
        helper.make_function("own", f"F{i}", ["x"], ["y"], [body], opsets)
        for i, body in enumerate(bodies)
    ]
    return make_model(node("F0", "x", domain="own"), {"x": np.float32([1])}, functions=functions)


def test_nesting():
    def nnef(depth):
        body = f"x = external(shape = [1]); y = {'(' * depth}-x{')' * depth};"
        return sprat.load(f"version 1.0; graph g(x) -> (y) {{ {body} }}".encode())

    def expression(depth):
        return sprat.Expression(f"{'(' * depth}-1{')' * depth}", {})

    readers = [(lambda depth: load(nested_functions(depth)), 70), (nnef, 140), (expression, 280)]
    for read, depth in readers:
        sprat.set_limits(nesting=64)
        assert "past the limit nesting=64" in refusal(lambda: read(depth))  # noqa: B023
        sprat.set_limits(nesting=80)
        read(depth)
        sprat.set_limits(nesting=4)
        assert "past the limit nesting=4" in refusal(lambda: read(depth // 4))  # noqa: B023


def test_unpacked_bytes():
    proto = make_model(node("ReduceSum", "w", keepdims=0), {})
    values = onnx.numpy_helper.from_array(np.float32([7]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([5]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [MB]))
    sprat.set_limits(unpacked_bytes="3M")
    assert "past the limit unpacked_bytes=3M" in refusal(lambda: load(proto))
    sprat.set_limits(unpacked_bytes="5M")
    assert load(proto).run({})["y"] == 7


def test_what_is_not_folded_is_computed_by_the_run():
    nodes = [node("Range", "zero count one", "r"), node("Sqrt", "r", "s"), node("Add", "s x")]
    constants = {"zero": np.float32(0), "count": np.float32(5000), "one": np.float32(1)}
    proto = make_model(nodes, {"x": np.float32([1])}, None, constants)
    for folding, folded in (2**24, True), (1000, False):
        sprat.set_limits(folding=folding)
        model = load(proto)
        assert (len(model.describe("simplified").nodes) == 1) == folded
        np.testing.assert_allclose(model.run([1])["y"], np.sqrt(np.arange(5000)) + 1, 1e-6)


def test_an_operators_own_tables_need_no_allowance():
    keys = list(range(5000))
    encoder = node(
        "LabelEncoder", "x", domain="ai.onnx.ml", keys_int64s=keys, values_int64s=keys[::-1]
    )
    proto = make_model(encoder, {"x": np.int64([0, 0])})
    proto.opset_import[1].version = 4
    sprat.set_limits(folding=0)
    assert load(proto).run([1, 4000])["y"].tolist() == [4998, 999]


def test_a_small_file_cannot_have_its_load_do_a_long_convolution():
    """The operands are cheap to fold, and their 2^38 products are not."""
    nodes = [node("Range", "zero count one", "r"), node("Reshape", "r shape", "v0")]
    nodes += [node("Concat", f"v{i} v{i}", f"v{i + 1}", axis=2) for i in range(4)]
    nodes += [node("Conv", "v4 v3", "c"), node("Add", "c x")]
    constants = {"zero": 0.0, "count": 65536.0, "one": 1.0, "shape": [1, 1, -1]}
    sprat.set_limits(folding="4M")
    model = load(make_model(nodes, {"x": np.float64([1])}, None, constants))
    assert [n.op for n in model.describe("simplified").nodes].count("conv") == 1


def test_subgraphs_share_one_allowance_for_folding():
    def table(name):
        return [node("Range", "zero count one", f"{name}r"), node("Sqrt", f"{name}r", name)]

    nodes = [
        node("If", "c", f"y{i}", then_branch=body, else_branch=body)
        for i in range(100)
        for body in [make_graph(table(f"t{i}"), {})]
    ]
    constants = {"zero": np.float32(0), "count": np.float32(60000), "one": np.float32(1)}
    proto = make_model(nodes, {"c": np.bool_(1)}, [f"y{i}" for i in range(100)], constants)
    sprat.set_limits(folding=MB)
    base = sprat.memory_used()
    model = load(proto)
    assert sprat.memory_used() - base < 12 * MB
    assert model.run(True)["y99"][40000] == 200


def test_the_command_and_the_environment_set_limits(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(make_model(chain(3), {"x": np.float32([1])}), path)
    call("info", path, "--limit", "nodes=3")
    assert "past the limit nodes=2" in failure("info", path, "--limit", "memory=1G, Nodes = 2")
    assert "'node' is not a limit" in failure("info", path, "--limit", "node=2", code=2)
    for written, message in ("nodes=2", "nodes=2"), ("nodes", "cannot read SPRAT_LIMITS: write"):
        done = call("info", path, code=1, env={**os.environ, "SPRAT_LIMITS": written})
        assert message in done.stderr


def test_the_environment_sets_limits_for_python():
    script = "import sprat; print(sprat.limits()['memory'])"
    environment = {**os.environ, "SPRAT_LIMITS": "memory=1G"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 2**30
