"""sprat.load, Model and State."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sprat
from helpers import assert_same, make_graph, make_model, node

WEIGHTS = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)
X = np.random.default_rng(1).standard_normal((5, 4)).astype(np.float32)
FEEDS = {"features": X, "shift": np.array(0.5, np.float32)}
EXPECTED = np.maximum(X @ WEIGHTS + FEEDS["shift"], 0)


@pytest.fixture(scope="module")
def source():
    nodes = [
        node("MatMul", "features w", "product", name="dense"),
        node("Add", "product shift", "sum"),
        node("Relu", "sum", "y"),
    ]
    inputs = {"features": (np.float32, ["batch", 4]), "shift": (np.float32, [])}
    model = make_model(nodes, inputs, constants={"w": WEIGHTS})
    model.metadata_props.add(key="licence", value="MIT")
    return model.SerializeToString()


@pytest.fixture(scope="module")
def model(source):
    return sprat.load(source, threads=2)


def endless_model():
    scalars = {"i": (np.int64, []), "go": (np.bool_, []), "a": (np.float32, [])}
    body = make_graph([node("Identity", "go", "on"), node("Neg", "a", "b")], scalars, "on b")
    loop = node("Loop", "_ start x", body=body)
    model = make_model(loop, {"x": (np.float32, [])}, constants={"start": True})
    return model.SerializeToString()


def test_sources(source, tmp_path):
    path = tmp_path / "mødel.onnx"
    path.write_bytes(source)
    for given in (path, str(path), source, bytearray(source), memoryview(source)):
        assert_same(sprat.load(given).run(FEEDS)["y"], EXPECTED)


def test_ports_and_properties(model):
    assert model.inputs[0] == ("features", np.float32, ("batch", 4), "float32")
    assert model.outputs == [("y", np.float32, ("batch", 3), "float32")]
    assert model.metadata["licence"] == "MIT"
    assert model.threads == 2
    assert repr(model) == (
        "<sprat.Model (features: float32[batch,4], shift: float32[]) -> (y: float32[batch,3])>"
    )


def test_shapes_and_constants(source):
    model = sprat.load(source, shapes={"batch": 5}, constants={"shift": 0.5})
    assert [(port.name, port.shape) for port in model.inputs] == [("features", (5, 4))]
    assert_same(model.run(X)["y"], EXPECTED)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_a_python_constant_takes_the_inputs_type(dtype):
    source = make_model(node("Neg", "x"), {"x": (dtype, [2])}).SerializeToString()
    assert_same(sprat.load(source, constants={"x": [1, 2]}).run({})["y"], np.array([-1, -2], dtype))


def test_inner_tensors(model):
    for _ in range(2):
        results = model.run(FEEDS, outputs=["y", "product"])
        assert list(results) == ["y", "product"]
        assert_same(results["product"], X @ WEIGHTS)
    assert [port.name for port in model.select(["sum"]).outputs] == ["sum"]
    assert list(model.run(FEEDS, "sum")) == ["sum"]


def test_describe_and_profile(source, model):
    graph = model.describe("source")
    assert graph.nodes[0].name == "dense"
    assert graph.nodes[0].inputs[0] == graph.inputs[0]
    assert sum(graph.ops.values()) == len(graph.nodes) >= len(model.describe().nodes)
    assert graph.cost.parameter_bytes >= WEIGHTS.nbytes
    assert "batch" in graph.cost.multiply_adds
    assert sprat.load(source, shapes={"batch": 5}).describe("source").nodes[0].cost[0] == 60
    steps = model.profile(FEEDS)
    assert max(step.multiply_adds for step in steps) >= 60
    assert sum(step.seconds for step in steps) > 0


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        (lambda m: m.run({"feature": X, "shift": 1}), "argument", "features"),
        (lambda m: m.run({"features": X}), "argument", "shift"),
        (lambda m: m.run({**FEEDS, 3: X}), "argument", "must be a str"),
        (lambda m: m.run({**FEEDS, "shift\0": X}), "argument", "null"),
        (lambda m: m.run(X), "argument", "2 inputs"),
        (lambda m: m.run(FEEDS, ["prodct"]), "argument", "prodct"),
        (lambda m: m.describe("fused"), "argument", "lowered"),
        (lambda m: m.run(FEEDS, cancelled=lambda: True), "cancelled", "cancelled"),
        (lambda m: sprat.load("missing.onnx"), "io", "missing.onnx"),
        (lambda m: sprat.load(b"\x08"), "model", "."),
    ],
)
def test_errors(model, call, code, message):
    with pytest.raises(sprat.Error, match=message) as raised:
        call(model)
    assert raised.value.code == code == pickle.loads(pickle.dumps(raised.value)).code


def test_wrong_arguments(model):
    for call in (
        model.run,
        lambda: model.run(FEEDS, None, None, None, None),
        lambda: model.run(FEEDS, output=["y"]),
        lambda: model.run(FEEDS, feeds=FEEDS),
        lambda: sprat.load(3),
    ):
        with pytest.raises(TypeError):
            call()


def test_threads_share_a_model(model):
    def run(rows):
        return model.run({**FEEDS, "features": X[:rows]})["y"]

    sizes = [1, 5, 3, 2] * 50
    with ThreadPoolExecutor(4) as pool:
        for rows, y in zip(sizes, pool.map(run, sizes), strict=True):
            assert_same(y, EXPECTED[:rows])


def test_a_run_frees_the_gil_and_a_state_refuses_a_second_thread():
    state = sprat.load(endless_model()).state()
    running, stop = threading.Event(), threading.Event()

    def cancelled():
        running.set()
        return stop.is_set()

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(state.run, 1, cancelled)
        try:
            assert running.wait(30)
            with pytest.raises(sprat.Error, match="in use"):
                state.run(1, lambda: True)
        finally:
            stop.set()
        assert first.exception().code == "cancelled"


def test_ctrl_c_stops_a_run():
    model = sprat.load(endless_model())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run(1)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_importing_loads_no_other_package():
    script = (
        "import sys, numpy; before = set(sys.modules); import sprat;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    added = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(added) - sys.stdlib_module_names == {"sprat"}


def test_versions_agree():
    root = Path(__file__).parents[3]
    assert (
        tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
        == sprat.__version__
    )
    assert f"project(sprat VERSION {sprat.__version__} " in (root / "CMakeLists.txt").read_text()
