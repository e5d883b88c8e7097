"""The subcommands of `sprat`."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import COMMAND, call, call_json, failure
from helpers import make_model, node

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((4, 3)).astype(np.float32)
X = RANDOM.standard_normal((2, 4)).astype(np.float32)
Y = np.tanh(X @ WEIGHTS) + 1


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [
        node("MatMul", "features w", "product", name="dense"),
        node("Tanh", "product", "squashed", name="squash"),
        node("Add", "squashed shift", "y", name="lift"),
    ]
    inputs = {"features": (np.float32, ["batch", 4]), "shift": (np.float32, ["batch", 1])}
    onnx.save(make_model(nodes, inputs, constants={"w": WEIGHTS}), "m.onnx")
    np.savez("in.npz", features=X, shift=np.ones((2, 1), np.float32))
    np.save("x.npy", X)


@pytest.mark.parametrize("name", ["run", "info", "bench", "profile", "verify"])
def test_help(name):
    assert f"\n  {name} " in call("--help").stdout
    text = call(name, "--help").stdout
    assert "--json" in text and f"Examples:\n  sprat {name} " in text
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("rnu m.onnx", 2, "did you mean 'run'"),
        ("run m.onnx --thraeds 2", 2, "did you mean '--threads'"),
        ("info m.onnx --stage lowerd", 2, "did you mean 'lowered'"),
        ("run", 2, "name a model"),
        ("run m.onnx in.npz --threads", 2, "needs a value"),
        ("run m.onnx in.npz --threads 0", 2, "from 1"),
        ("run m.onnx in.npz features=x.npy", 2, "twice"),
        ("run m.onnx in.npz -o out.txt", 2, ".npz"),
        ("run m.onnx in.npz --resize 8", 2, "--resize"),
        ("bench m.onnx --shape batch=-1", 2, "sizes"),
        ("run missing.onnx", 1, "missing.onnx"),
        ("run x.npy", 1, "x.npy"),
        ("run m.onnx feature=x.npy", 1, "'features'"),
        ("run m.onnx x.npy", 1, "shift"),
        ("run m.onnx features=[[1]] shift=[[1]]", 1, "features"),
        ("run m.onnx in.npz -o nowhere/out.npz", 1, "nowhere/out.npz"),
    ],
)
def test_mistakes(arguments, code, message):
    assert message in failure(*arguments.split(), code=code)


def test_run():
    (output,) = call_json("run", "m.onnx", "x.npy", "--constant", "shift=[[1],[1]]")["outputs"]
    np.testing.assert_allclose(output["data"], Y, atol=1e-6)
    heading, values = call("run", "m.onnx", "in.npz").stdout.splitlines()
    assert heading == "y: float32[2,3]"
    np.testing.assert_allclose(np.array(values.split(), float), Y.ravel(), atol=1e-5)


def test_info():
    assert "features: float32[batch,4]" in call("info", "m.onnx").stdout
    info = call_json("info", "m.onnx", "--shape", "batch=2", "--stage", "source", "--nodes")
    assert info["outputs"] == [{"name": "y", "dtype": "float32", "shape": [2, 3]}]
    assert [entry["name"] for entry in info["nodes"]] == ["dense", "squash", "lift"]
    assert info["nodes"][0]["cost"]["multiply_adds"] == 24
    assert info["cost"]["parameter_bytes"] == WEIGHTS.nbytes


def draw(*arguments):
    text = call("info", *arguments, "--dot", "-").stdout
    return json.loads(subprocess.check_output(["dot", "-Tjson"], input=text.encode()))


def test_graphviz():
    drawn = draw("m.onnx", "--stage", "source")
    assert (len(drawn["objects"]), len(drawn["edges"])) == (6, 5)


def test_names_stay_text():
    name = 'a"];\\N &lt;b\x1b[2J\n'
    onnx.save(make_model(node("Neg", [name], name=name), {name: X}), "odd.onnx")
    for arguments in (["info", "--nodes"], ["profile"], ["bench", "-n", 1]):
        assert "\x1b" not in call(arguments[0], "odd.onnx", *arguments[1:]).stdout
    assert "\x1b" not in failure("run", "odd.onnx")
    assert call_json("info", "odd.onnx")["inputs"][0]["name"] == name
    texts = [step.get("text") for step in draw("odd.onnx")["objects"][0]["_ldraw_"]]
    assert 'a"];\\N &lt;b\\x1b[2J\\x0a' in texts


@pytest.mark.parametrize(
    ("arguments", "batch"), [("", 1), ("x.npy", 2), ("-s batch=5", 5), ("-s shift=7x1", 7)]
)
def test_bench_makes_up_inputs(arguments, batch):
    result = call_json("bench", "m.onnx", *arguments.split(), "--runs", 20, "--threads", 1)
    assert [entry["shape"] for entry in result["inputs"]] == [[batch, 4], [batch, 1]]
    times = [result["seconds"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert (result["runs"], result["threads"], sorted(times)) == (20, 1, times)
    assert 0 < times[0] <= result["seconds"]["mean"] <= times[-1]


def test_progress_shows_on_a_terminal_only():
    assert call("bench", "m.onnx", "in.npz", "-n", 5).stderr == ""
    reader, terminal = pty.openpty()
    subprocess.run([COMMAND, "bench", "m.onnx", "in.npz", "-n", "5"], stderr=terminal, check=True)
    assert b"loading m.onnx" in os.read(reader, 1000)
    os.close(reader)
    os.close(terminal)


def test_profile():
    result = call_json("profile", "m.onnx", "in.npz", "--plain", "--trace", "trace.json")
    names = [row["node"] for row in result["nodes"]]
    assert names == ["dense", "squash", "lift"]
    assert sum(row["share"] for row in result["ops"]) == pytest.approx(1)
    dense = result["nodes"][0]
    assert dense["gflops"] == pytest.approx(2 * 24 / dense["seconds"] / 1e9)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [(event["ph"], event["args"]["node"]) for event in events] == [("X", n) for n in names]


def test_verify_with_saved_tensors():
    np.save("y.npy", Y)
    assert "agrees" in call("verify", "m.onnx", "in.npz", "--expect", "y.npy").stdout
    np.savez("wrong.npz", y=Y + 1, product=X @ WEIGHTS, squashed=np.tanh(X @ WEIGHTS) * 1.01)
    result = call_json("verify", "m.onnx", "in.npz", "--expect", "wrong.npz", code=1)
    assert [entry["agrees"] for entry in result["tensors"]] == [False, True, False]
    assert result["tensors"][2]["error"] == pytest.approx(0.01 / 1.01, rel=1e-3)
    assert result["first_difference"]["node"] == "squash"
    for wrong in (Y.T, np.where(np.eye(2, 3), np.nan, Y)):
        np.save("y.npy", wrong)
        assert "'lift'" in call("verify", "m.onnx", "in.npz", "--expect", "y.npy", code=1).stdout


def test_verify_finds_the_node_that_a_rewrite_changed():
    """Folding a scale into the weights rounds differently, which a tolerance of zero shows."""
    steps = ["Neg", "Neg", "Abs", "Conv", "Mul", "Neg", "Abs", "Neg"]
    extra = {"Conv": ["w"], "Mul": ["scale"]}
    nodes = [
        node(op, [f"t{i}", *extra.get(op, [])], f"t{i + 1}", name=f"{op}{i}")
        for i, op in enumerate(steps)
    ]
    constants = {
        "w": RANDOM.standard_normal((8, 8, 3, 3)).astype(np.float32),
        "scale": RANDOM.standard_normal((8, 1, 1)).astype(np.float32),
    }
    onnx.save(make_model(nodes, {"t0": (np.float32, [1, 8, 5, 5])}, constants=constants), "c.onnx")
    assert call_json("verify", "c.onnx")["agrees"]
    result = call_json("verify", "c.onnx", "--tolerance", 0, code=1)
    assert result["first_difference"]["node"] == "Mul4"
