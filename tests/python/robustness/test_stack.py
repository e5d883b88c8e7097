"""Length takes no stack, nesting takes a stated amount, and a small stack never overflows."""

import os
import resource
from functools import partial

import numpy as np
import onnx
import pytest

import sprat
from bench.growth import JOBS
from bench.growth.job import each, onnx_model
from bench.growth.stack import on_stack_of, with_stack_used
from command import call
from helpers import make_graph, make_model, node

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
measured = pytest.mark.skipif(SANITIZED, reason="the sanitizer makes frames larger")

MUSL_KIB = 128
ENOUGH_KIB = 640
X = np.ones((1, 8), np.float32)


def every_stage(job):
    loaded = job.load()
    for stage in (job.run, *job.others.values()):
        stage(loaded)


@pytest.mark.fuzz
@pytest.mark.parametrize("name", JOBS)
def test_every_job_of_the_growth_benchmark_runs(name):
    every_stage(JOBS[name][0](100 if name == "ranked_documents" else 12))


@measured
@pytest.mark.parametrize(
    "name",
    [
        *("chain", "view_chain", "unsorted_chain", "concat_chain", "size_formulas"),
        *("nnef_chain", "nnef_sum", "deep_tree", "long_sum", "tensor_product", "members"),
    ],
)
def test_length_takes_no_stack(name):
    # The smallest possible frame, for each of these, would exceed it.
    _, used = with_stack_used(partial(every_stage, JOBS[name][0](3000)))
    assert used < 56


@measured
def test_a_chain_of_100_000_nodes_runs_on_a_small_stack():
    steps = "a@ = Neg(v@)\nb@ = Transpose(a@)\nc@ = CumSum(b@, axis)\nv^ = Identity(c@)"
    source = onnx_model("float[1,n] v0", "v25000", each(steps, 25_000), "int64 axis = {0}")
    result = on_stack_of(MUSL_KIB << 10, lambda: sprat.load(source).run(np.float32([[3]])))
    assert result["v25000"].item() == 3


def test_a_long_sum_in_nnef_keeps_its_order():
    text = f"y = x - {each('^.0', 2000, ' - ')};"
    assert (run_nnef(text)["y"] == 1 - 2000 * 2001 / 2).all()


def evaluate(text, functions=None):
    types = {"x": "double", "t": "tensor(x[2])"}
    return sprat.Expression(text, types, functions=functions).evaluate({"x": 0, "t": [0, 0]})


def brackets(opening, closing, depth):
    return evaluate(opening * depth + "x" + closing * depth)


def calls(body, depth):
    functions = {f"f{i}(a)": body.replace("^", str(i + 1)) for i in range(depth)}
    return evaluate("f0(x)", {**functions, f"f{depth}(a)": "a"})


def run_nnef(body, head=""):
    text = f"version 1.0;\n{head}\ngraph g(x) -> (y) {{ x = external(shape = [1, 8]); {body} }}"
    return sprat.load(text.encode()).run(X)


def nnef_brackets(opening, closing, depth):
    return run_nnef(f"y = {opening * depth}x{closing * depth};")


def nnef_fragments(depth):
    head = "fragment f@(a: tensor<scalar>) -> (b: tensor<scalar>) { b = f^(a); }"
    last = head.replace("@", str(depth)).replace("f^", "sin")
    return run_nnef("y = f0(x);", each(head, depth) + last)


def load_subgraphs(depth):
    """Built from the outside in, since protobuf copies a message by parsing it, to a low limit."""
    model = make_model(node("Sin", "x"), {"x": X, "c": np.array(True)})
    graph = model.graph
    del graph.node[:]
    for level in range(depth):
        branch = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        other = branch.attribute.add(name="else_branch", type=onnx.AttributeProto.GRAPH)
        other.g.CopyFrom(make_graph(node("Cos", "x", "other"), {}))
        graph = branch.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"inner{level}")
    graph.node.add(op_type="Sin", input=["x"], output=[graph.output[0].name])
    return sprat.load(on_stack_of(8 << 20, model.SerializeToString))


def subgraphs(depth):
    model = load_subgraphs(depth)
    return model.describe(), model.run({"x": X, "c": True})


def onnx_functions(depth):
    head = '<domain: "local", opset_import: ["" : 21, "local" : 1]> f@ (a) => (b)'
    rest = each(head + "{ b = local.f^(a) }", depth) + each(head + "{ b = Sin(a) }", [depth])
    return sprat.load(onnx_model("float[1,8] x", "y", "y = local.f0(x)", rest=rest))


def parents(depth):
    text = each("rank-profile p@ inherits p^ {}", depth) + f"rank-profile p{depth} {{}}"
    return sprat.RankProfile(text, "p0")


def pattern(depth):
    body = f'y = RegexFullMatch<pattern="{"(b|" * depth}a{")" * depth}">(x)'
    return sprat.load(onnx_model("string[1] x", "y", body)).run(["a"])


def json_field(depth):
    return sprat.Tensor.from_json(
        f'{{"values": [1], "more": {"[" * depth}{"]" * depth}}}', "tensor(x[1])"
    )


# Each with about the greatest depth that the limits allow.
NESTED = {
    "parentheses": (partial(brackets, "(", ")"), 190),
    "operators": (partial(brackets, "1||1&&1<1+1*(", ")"), 110),
    "literals": (partial(brackets, "tensor(x[1]):[", "][0]"), 190),
    "conditions": (partial(brackets, "if(x,1,", ")"), 190),
    "calls": (partial(calls, "f^(a)"), 280),
    "joins": (partial(calls, "join(f^(1),1,f(p,q)(p+q))"), 285),
    "slices": (partial(calls, "t{x:(f^(0))}"), 285),
    "cells": (partial(calls, "tensor(x[1]):[sum(f^(1))]"), 190),
    "nnef brackets": (partial(nnef_brackets, "[", "][0]"), 126),
    "nnef fragments": (nnef_fragments, 508),
    "subgraphs": (subgraphs, 64),
    "onnx functions": (onnx_functions, 62),
    "parents": (parents, 190),
    "pattern": (pattern, 200),
    "json": (json_field, 63),
}


@measured
@pytest.mark.parametrize("name", NESTED)
def test_the_stated_stack_is_enough_at_each_limit(name):
    work, depth = NESTED[name]
    on_stack_of(ENOUGH_KIB << 10, partial(work, depth))
    with pytest.raises(sprat.Error, match="nest"):
        work(2 * depth)


@measured
@pytest.mark.parametrize("name", NESTED)
def test_a_small_stack_takes_usual_nesting_and_refuses_what_it_cannot_hold(name):
    work, depth = NESTED[name]
    on_stack_of(MUSL_KIB << 10, partial(work, 16))
    for deep in (depth, depth // 3, depth // 2, 4 * depth):
        try:
            on_stack_of(MUSL_KIB << 10, partial(work, deep))
        except sprat.Error as error:
            assert error.code == "limit"


@measured
def test_the_refusal_names_the_stack():
    before = sprat.set_limits(nesting=200)
    try:
        model = load_subgraphs(200)
    finally:
        sprat.set_limits(**before)
    with pytest.raises(sprat.Error, match="this thread's stack"):
        on_stack_of(MUSL_KIB << 10, lambda: model.run({"x": X, "c": True}))
    with pytest.raises(sprat.Error, match="this thread's stack"):
        on_stack_of(MUSL_KIB << 10, partial(nnef_fragments, 500))


@measured
def test_a_child_that_a_thread_forked_refuses_too():
    """That thread is the child's main one, but keeps its own stack."""

    def fork_and_nest():
        child = os.fork()
        if child == 0:
            try:
                nnef_fragments(500)
            except sprat.Error as error:
                os._exit(0 if "this thread's stack" in str(error) else 1)
            finally:
                os._exit(2)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert on_stack_of(MUSL_KIB << 10, fork_and_nest) == 0


@measured
def test_the_main_thread_refuses_too(tmp_path):
    def shrink_the_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    path = tmp_path / "graph.nnef"
    head = "fragment f(a: tensor<scalar>) -> (b: tensor<scalar>) { b = f(a); }"
    body = "x = external(shape = [1]); y = f(x);"
    path.write_text(f"version 1.0; {head} graph g(x) -> (y) {{ {body} }}")
    for options in {}, {"preexec_fn": shrink_the_stack}:
        done = call("info", path, "--limit", "nesting=4K", code=1, **options)
        assert "this thread's stack" in done.stderr
