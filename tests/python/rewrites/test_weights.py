"""Weights are kept once, packed, and come back whenever something needs them as they were."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sprat
from helpers import make_graph, make_model, node, normal, relative_error

X = (np.float32, ["rows", 300])


def weights_of_kind(kind):
    w = normal(np.random.default_rng(0), 300, 300)
    w[7], w[:, 9], w[3, 3] = 0, -0.0, 1e-42 if kind == "denormal" else 1
    return w.astype(np.float16).astype(np.float32) if kind == "halves" else w


@pytest.mark.parametrize("kind", ["floats", "halves", "denormal"])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("order", [(9, 1), (1, 9)])
def test_weights_come_back(kind, transposed, order):
    w, rng = weights_of_kind(kind), np.random.default_rng(1)
    proto = make_model(node("Gemm", "x w", transB=transposed), {"x": X}, constants={"w": w})
    model = sprat.load(proto.SerializeToString())
    for rows in order * 2:
        x = normal(rng, rows, 300)
        assert relative_error(model.run({"x": x})["y"], x @ (w.T if transposed else w)) < 1e-6
        model.describe()
    assert model.run({"x": x}, outputs=["w"])["w"].tobytes() == w.tobytes()


def test_weights_with_another_reader_stay():
    w = weights_of_kind("floats")
    nodes = [node("MatMul", "x w", "p"), node("Gather", "w i", "g"), node("Add", "p g")]
    feeds = {"x": normal(np.random.default_rng(1), 5, 300), "i": np.arange(5) * 60}
    model = sprat.load(make_model(nodes, feeds, constants={"w": w}).SerializeToString())
    for _ in range(2):
        assert relative_error(model.run(feeds)["y"], feeds["x"] @ w + w[::60]) < 1e-6


def test_a_product_that_the_plan_computes():
    w = weights_of_kind("floats")
    nodes = [
        node("MatMul", "x w", "p"),
        node("Shape", "x", "shape"),
        node("Expand", "one shape", "ones"),
        node("MatMul", "ones w", "q"),
        node("Add", "p q"),
    ]
    proto = make_model(nodes, {"x": X}, constants={"w": w, "one": np.float32(1)})
    model = sprat.load(proto.SerializeToString())
    for rows in (400, 2):
        x = normal(np.random.default_rng(rows), rows, 300)
        assert relative_error(model.run({"x": x})["y"], (x + 1) @ w) < 2e-6


def test_threads_race_to_drop_and_restore():
    w = weights_of_kind("floats")
    proto = make_model(node("MatMul", "x w"), {"x": X}, constants={"w": w}).SerializeToString()

    def use(model, rows):
        x = normal(np.random.default_rng(rows), rows, 300)
        if rows % 3 == 0:
            model.describe()
        if rows == 8:
            assert model.run({"x": x}, outputs=["w"])["w"].tobytes() == w.tobytes()
        return relative_error(model.run({"x": x})["y"], x @ w)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            assert max(pool.map(use, [sprat.load(proto, threads=1)] * 10, range(1, 11))) < 1e-6


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_packing_does_not_double_the_memory():
    rng = np.random.default_rng(0)
    weights = {f"w{i}": rng.random((1500, 1500), np.float32) / 750 for i in range(4)}
    nodes = [node("MatMul", f"x{i} w{i}", f"x{i + 1}") for i in range(4)]
    feeds = {"x0": normal(rng, 4, 1500)}
    model = sprat.load(make_model(nodes, feeds, constants=weights).SerializeToString(), threads=1)
    before = resident_bytes()
    model.run(feeds)
    assert resident_bytes() - before < sum(w.nbytes for w in weights.values()) / 2


def test_a_weight_of_both_branches_is_held_once():
    w, x = normal(np.random.default_rng(0), 1024, 2048), (np.float32, ["rows", 1024])
    first = make_graph(node("MatMul", "x w", "p"), {})
    second = make_graph([node("Relu", "x", "r"), node("MatMul", "r w", "q")], {})
    choice = node("If", "c", then_branch=first, else_branch=second)
    source = make_model(choice, {"x": x, "c": (bool, [])}, constants={"w": w}).SerializeToString()
    before = sprat.memory_used()
    model = sprat.load(source, threads=1)
    ones = np.ones((9, 1024), np.float32)
    for condition in (True, False):
        assert relative_error(model.run({"x": ones, "c": condition})["y"], ones @ w) < 1e-6
    model.trim()
    assert sprat.memory_used() - before < 1.3 * w.nbytes
