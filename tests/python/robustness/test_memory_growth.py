"""Memory stops growing, whatever a program keeps doing."""

import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sprat
from bench.growth import JOBS
from bench.growth.job import onnx_model

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
NUMBERS = np.ones(4096, np.float32)
WORDS = np.array([f"Word {i}" for i in range(200)], object)

# Sizes that are computed from shapes, a size that depends on data, a loop and strings.
CHANGING = onnx_model(
    "float[a,b] x, int64 turns, string[m] words",
    "y, pieces",
    """shape = Shape(x)
    count = ReduceProd(shape)
    flat = Reshape(x, count)
    y = Loop<body = turn (int64 i, bool go, float[n] v) => (go, w) {
        w = Concat<axis=0>(v, half)
    }>(turns, "", flat)
    pieces, counts = StringSplit(words)""",
    "float[1] half = {0.5}",
)
SIGNAL = onnx_model(
    "float[B,1,T] x", "y", "c = Conv<pads=[2,0]>(x, w)\ny = Tanh(c)", "float[1,1,3] w = {1, 2, 3}"
)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def in_a_fresh_process(test):
    """After other tests, the resident size moves as the pages that they freed are reused."""

    @functools.wraps(test)
    def wrapper(**arguments):
        code = f"from {__name__} import *; {test.__name__}.__wrapped__(**{arguments!r})"
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)

    return test if SANITIZED else wrapper


def assert_flat(step, count):
    """The first half of the steps may fill caches. The second may keep under 8 bytes for each."""

    def after(steps):
        for index in steps:
            step(index)
        gc.collect()
        return np.array([sprat.memory_used(), sys.getallocatedblocks(), resident_bytes()])

    half = min(count // 2, 2500) if SANITIZED else count // 2
    before = after(range(half))
    library, objects, resident = after(range(half, 2 * half)) - before
    assert library <= 8 * half
    assert objects < half / 4 + 30
    assert SANITIZED or resident < 1 << 20


@in_a_fresh_process
def test_runs_of_changing_shapes():
    model = sprat.load(CHANGING, threads=1)
    inputs = [NUMBERS[: a * b].reshape(a, b) for a in range(1, 51) for b in range(1, 51)]

    def step(i):
        x = inputs[i % 2500]
        y = model.run({"x": x, "turns": turns[i % 2], "words": WORDS[: i % 5]})["y"]
        assert len(y) == x.size + i % 2

    turns = np.array(0), np.array(1)
    assert_flat(step, 100_000)


@pytest.mark.parametrize(
    "use", ["y = MatMul(x, part)", "t = Transpose(part)\ny = Flatten<axis=0>(t)"]
)
@in_a_fresh_process
def test_weights_that_are_cut_to_each_length(use):
    weights = np.arange(400 * 16, dtype=np.float32).reshape(400, 16) % 7
    source = onnx_model(
        "float[4,n] x, float[400,16] w",
        "y",
        f"n = Shape<start=1>(x)\npart = Slice(w, zero, n)\n{use}",
        "int64[1] zero = {0}",
    )
    model = sprat.load(source, constants={"w": weights}, threads=1)

    def step(i):
        x, part = NUMBERS[: 4 * (400 - i)].reshape(4, -1), weights[: 400 - i]
        expected = x @ part if "MatMul" in use else part.T.reshape(1, -1)
        np.testing.assert_array_equal(model.run(x)["y"], expected)

    assert_flat(step, 200)


@in_a_fresh_process
def test_loads_and_frees():
    source = JOBS["layers"][0](3).load
    x = NUMBERS[:64].reshape(8, 8)
    assert_flat(lambda _: (source().run(x), sprat.load(CHANGING, threads=2)), 1000)


@in_a_fresh_process
def test_selections_states_and_streams():
    model = sprat.load(SIGNAL, threads=1)

    def step(i):
        x = NUMBERS[: (1 + i % 32) * 9].reshape(-1, 1, 9)
        model.run(x, outputs=["c"] * (1 + i % 32))
        for stateful in model.stream("T", pulse=1 + i % 32), model.state(context={"x": 2}):
            (stateful.run if isinstance(stateful, sprat.State) else stateful.push)(x)
            stateful.clone().thaw(stateful.freeze())

    assert_flat(step, 640)


@in_a_fresh_process
def test_one_long_stream():
    stream = sprat.load(SIGNAL, threads=1).stream("T")
    assert_flat(lambda i: stream.push(NUMBERS[: i % 50].reshape(1, 1, -1)), 10_000)


@in_a_fresh_process
def test_a_state_that_carries_strings():
    source = onnx_model(
        "string[1] last, string[1] x", "kept, y", "kept = Identity(x)\ny = StringConcat(last, x)"
    )
    state = sprat.load(source).state({"kept": "last"})
    assert_flat(lambda i: state.run({"x": np.array([f"{i:08}"], object)}), 4000)


@in_a_fresh_process
def test_ever_new_labels():
    kind = "tensor(w{})"
    expression = sprat.Expression("a * b", {"a": kind, "b": kind}, threads=1)
    profile = sprat.RankProfile(
        "rank-profile p { first-phase { expression: sum(attribute(a) * query(q)) }\n"
        "match-features: attribute(a)\n}"
    )

    def step(i):
        a = sprat.Tensor.parse(f"{kind}:{{new{i:08}: 2}}")
        assert expression.evaluate({"a": a, "b": a}).labels() == [(f"new{i:08}",)]
        assert profile.rank({"q": a}, {"a": sprat.Batch.stack([a])}).scores == [4]

    assert_flat(step, 1000)


@in_a_fresh_process
def test_errors():
    def refuse(x):
        raise ValueError("no")

    custom = onnx_model("float[n] x", "y", "y = local.Refuse(x)")
    model, signal = sprat.load(CHANGING), sprat.load(SIGNAL)
    refusing, stream = sprat.load(custom, custom_ops={"local.Refuse": refuse}), signal.stream("T")
    x = NUMBERS[:4].reshape(2, 2)
    mistakes = [
        lambda: sprat.load(CHANGING[:-9]),
        lambda: sprat.load(CHANGING, constants={"turns": x}),
        lambda: model.run({"x": x, "turns": 1, "words": [1]}),
        lambda: model.run({"x": x, "words": WORDS, "other": x}),
        lambda: model.run({"x": x}, outputs=["none"]),
        lambda: model.state({"y": "turns"}),
        lambda: model.stream("a"),
        lambda: signal.run_states([signal.state()], [x]),
        lambda: refusing.run(NUMBERS),
        lambda: stream.push(x),
        lambda: stream.thaw(stream.freeze()[:-1]),
        lambda: sprat.maxsim(x, [x, NUMBERS]),
        lambda: sprat.Expression("sum(x, y)", {"x": "tensor(x[1])"}),
        lambda: sprat.RankProfile("rank-profile p {}").rank({}, {"a": NUMBERS}),
    ]

    def step(_):
        for mistake in mistakes:
            with pytest.raises(sprat.Error):
                mistake()

    held = [x, NUMBERS, WORDS, model, signal, stream]
    references = list(map(sys.getrefcount, held))
    assert_flat(step, 400)
    assert list(map(sys.getrefcount, held)) == references


def test_dead_tensors_are_reused_however_many_others_are_alive():
    count = 1500
    job = JOBS["live_tensors"][0](count)
    model = job.load()
    before = sprat.memory_used()
    y = job.run(model)["y"]
    assert sprat.memory_used() - before < count * y[0, :8192].nbytes
    np.testing.assert_allclose(y, [[1] * 8192 + [1] * 8 * count], 1e-5)
