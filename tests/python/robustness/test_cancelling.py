"""A callback, a timeout or the process's limit ends any call, within one long step too."""

import os
import signal
import threading

import numpy as np
import pytest

import sprat
from helpers import assert_same, make_graph, make_model, node, run_sprat

F32 = np.float32


def load(proto, **options):
    return sprat.load(proto.SerializeToString(), **options)


def endless_loop(carried="x", result="y"):
    ports = {"i": (np.int64, []), "go": (bool, []), "a": (F32, [1])}
    body = make_graph([node("Identity", "go", "more"), node("Neg", "a", "b")], ports, "more b")
    return node("Loop", f"_ _ {carried}", result, body=body)


@pytest.fixture
def endless():
    return load(make_model(endless_loop(), {"x": F32([1])}))


def test_a_callback_ends_an_endless_loop(endless):
    answers = iter([False, True])
    with pytest.raises(sprat.Error, match="cancelled"):
        endless.run(F32([1]), cancelled=lambda: next(answers))


@pytest.mark.parametrize("timeout", [0.01, 0, -1])
def test_a_timeout_ends_an_endless_loop(endless, timeout):
    for runner in endless, endless.state():
        with pytest.raises(sprat.Error, match="cancelled") as error:
            runner.run(F32([1]), timeout=timeout)
        assert error.value.code == "cancelled"


def test_a_timeout_must_be_a_number(endless):
    with pytest.raises(sprat.Error, match="timeout must be a positive number"):
        endless.run(F32([1]), timeout=float("nan"))
    with pytest.raises(TypeError):
        endless.run(F32([1]), timeout="1")


def test_the_limit_ends_calls_that_have_no_timeout(endless):
    nodes = [endless_loop("start", "gain"), node("Mul", "x gain")]
    signals = load(make_model(nodes, {"x": (F32, ["T"])}, None, {"start": F32([1])}))
    before = sprat.set_limits(milliseconds=20)
    try:
        for call in (
            lambda: endless.run(F32([1]), timeout=3600),
            lambda: endless.profile(F32([1])),
            lambda: endless.run_states([endless.state()], [F32([1])]),
            lambda: signals.stream("T").push(np.ones(8, F32)),
        ):
            with pytest.raises(sprat.Error, match="past the limit milliseconds=20") as error:
                call()
            assert error.value.code == "limit"
    finally:
        sprat.set_limits(**before)


def test_a_timeout_that_does_not_pass_changes_nothing():
    model = load(make_model(node("Neg", "x"), {"x": (F32, ["T"])}), timeout=3600)
    assert model.run(F32([2]), timeout=float("inf"))["y"] == -2
    assert model.stream("T", pulse=1).push(F32([2]), timeout=3600)["y"] == -2
    assert float(sprat.Expression("1 + 2", {}).evaluate(timeout=3600)) == 3


def long_ranking_calls(threads):
    """Each takes many minutes, on a few MB."""
    vectors = np.ones((8192, 128), F32)
    slow = "sum(tensor(i[1000],j[1000])(sin(i * j + attribute(a))))"
    column, ids = np.arange(1e6), np.zeros(10**6, np.int64)
    expression = sprat.Expression(slow, {"attribute(a)": "double"}, threads=threads)
    profile = sprat.RankProfile(
        f"rank-profile p {{ first-phase {{ expression: {slow} }} }}", threads=threads
    )
    return [
        lambda **more: sprat.maxsim(vectors, [vectors], ids=ids, threads=threads, **more),
        lambda **more: expression.evaluate({"attribute(a)": column}, **more),
        lambda **more: profile.rank({}, {"a": column}, **more),
    ]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_and_timeouts_end_ranking(threads):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for call in long_ranking_calls(threads):
            with pytest.raises(sprat.Error, match="cancelled"):
                call(timeout=0.01)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                call()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_load_can_be_ended():
    count = "a = [0] * 1200; n = length_of([for i in a yield length_of([for j in a yield j])]);"
    text = f"version 1.0; graph g(x) -> (y) {{ x = external(shape = [1]); {count} y = -x; }}"
    with pytest.raises(sprat.Error, match=r"cancelled by its timeout of 0\.001 s"):
        sprat.load(text.encode(), timeout=0.001)
    with pytest.raises(sprat.Error, match="cancelled"):
        sprat.load(text.encode(), cancelled=lambda: True)


def boxes(count):
    """No two of them overlap."""
    corner = np.arange(count, dtype=F32)[None, :, None] * 2
    return np.concatenate([corner, corner, corner + 1, corner + 1], 2)


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def lstm(n):
    return {"x": ones(40 * n, 1, 1), "w": ones(1, 4 * n, 1), "r": ones(1, 4 * n, n) / n}


# Each is one step that takes a good part of a second or more at n = 1024, on inputs of a few MB.
LONG_STEPS = {
    "product": (
        node("MatMul", "a b"),
        lambda n: {"a": ones(4 * n, 2 * n), "b": ones(2 * n, 4 * n)},
    ),
    "product f64": (
        node("MatMul", "a a"),
        lambda n: {"a": ones(2 * n, 2 * n, dtype=np.float64)},
    ),
    "product int8": (node("MatMulInteger", "a a"), lambda n: {"a": ones(4 * n, 4 * n, dtype="u1")}),
    "conv": (node("Conv", "x w"), lambda n: {"x": ones(1, 8, 64 * n), "w": ones(32, 8, 16 * n)}),
    "depthwise": (
        node("Conv", "x w", group=16),
        lambda n: {"x": ones(1, 16, 128 * n), "w": ones(16, 1, 64 * n)},
    ),
    "deconv": (
        node("ConvTranspose", "x w"),
        lambda n: {"x": ones(1, 2, 64 * n), "w": ones(2, 2, 64 * n)},
    ),
    "pool": (
        node("MaxPool", "x", kernel_shape=[200, 200]),
        lambda n: {"x": ones(1, 4, n + 199, n + 199)},
    ),
    "attention": (node("Attention", "q q q"), lambda n: {"q": ones(1, 1, 64 * n, 16)}),
    "recurrence": (node("LSTM", "x w r", "_ y"), lstm),
    "determinant": (node("Det", "x"), lambda n: {"x": np.eye(3 * n, dtype=F32) + 1 / n}),
    "deconv f64": (
        node("ConvTranspose", "x x"),
        lambda n: {"x": ones(1, 1, 64 * n, dtype=np.float64)},
    ),
    "regions": (
        node("RoiAlign", "x r i"),
        lambda n: {"x": ones(1, 1, n, n), "r": F32([[0, 0, n, n]] * n), "i": np.zeros(n, np.int64)},
    ),
    "n-grams": (
        node(
            "TfIdfVectorizer",
            "x",
            mode="TF",
            min_gram_length=300,
            max_gram_length=300,
            max_skip_count=9,
            ngram_counts=[0] * 300,
            ngram_indexes=[0],
            pool_int64s=[1] * 300,
        ),
        lambda n: {"x": np.ones(128 * n, np.int64)},
    ),
    "suppression": (
        node("NonMaxSuppression", "b s most"),
        lambda n: {"b": boxes(200 * n), "s": ones(1, 1, 200 * n), "most": np.int64([2**30])},
    ),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG_STEPS)
def test_a_timeout_ends_one_long_step_and_the_state_stays_right(name, threads):
    step, make_feeds = LONG_STEPS[name]
    large, small = make_feeds(1024), make_feeds(4)
    proto = make_model(step, {key: (x.dtype, [None] * x.ndim) for key, x in small.items()})
    state = load(proto, threads=threads).state()
    with pytest.raises(sprat.Error, match="cancelled by its timeout"):
        state.run(large, timeout=0.02)
    assert_same([state.run(small)["y"]], run_sprat(proto, small, plain=True))


@pytest.mark.parametrize(
    "step",
    [
        node("Equal", "many other"),
        node("RegexFullMatch", "many", pattern="a*"),
        node("StringSplit", "many", "pieces y"),
        node("Unique", "many"),
        node("LabelEncoder", "many", domain="ai.onnx.ml", classes_strings=["a" * 2**20]),
    ],
    ids=lambda step: step.op_type,
)
def test_a_timeout_ends_a_step_on_many_views_of_one_long_text(step):
    inputs = {"one": (object, [1]), "other": (object, [1]), "count": (np.int64, [1])}
    model = load(make_model([node("Expand", "one count", "many"), step], inputs, "y"))
    with pytest.raises(sprat.Error, match="cancelled by its timeout"):
        model.run({"one": ["a" * 2**20], "other": ["a" * 2**20], "count": [2**16]}, timeout=0.02)


def test_a_timeout_ends_an_expression():
    kind = "tensor<float>(x[512],y[512])"
    product = sprat.Expression("sum(a * rename(a, (x, y), (y, z)), y)", {"a": kind})
    with pytest.raises(sprat.Error, match="cancelled by its timeout"):
        product.evaluate({"a": ones(64, 512, 512)}, timeout=0.001)
