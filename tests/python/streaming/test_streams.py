"""A stream gives what the whole run gives, however the signal is cut."""

import functools
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import sprat
from command import call
from helpers import make_graph, make_model, node
from random_signals import TIME, RandomNetwork, stream_in_pieces

SIGNAL = {"x": (np.float32, [1, 2, "T"])}


def load(nodes, inputs=SIGNAL, outputs=None, **constants):
    return sprat.load(make_model(nodes, inputs, outputs, constants).SerializeToString(), threads=1)


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def assert_streams(model, feeds, time="T", pulse=None, axis=TIME, seed=0):
    whole = model.run(feeds)
    new_stream = functools.partial(model.stream, time, pulse)
    streamed = stream_in_pieces(new_stream, feeds, axis, random.Random(seed))
    assert streamed.keys() == whole.keys()
    for name, expected in whole.items():
        if expected.dtype.kind == "f":
            tolerance = 2e-5 * max(1.0, np.abs(expected).max(initial=0))
            np.testing.assert_allclose(streamed[name], expected, 0, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(streamed[name], expected, strict=True)


def smallest_pulse(model):
    try:
        return model.stream("T", 1).pulse
    except sprat.Error as error:
        return int(re.search(r"multiple of (\d+)|$", str(error)).group(1) or 1)


def is_long_enough(model, feeds):
    try:
        return all(y.size > 0 for y in model.run(feeds).values())
    except sprat.Error:
        return False


@pytest.mark.parametrize("seed", range(400))
def test_a_random_network_streams(seed):
    network = RandomNetwork(seed)
    proto = network.model(steps=1 + seed % 5).SerializeToString()
    model = sprat.load(proto, threads=1, plain=seed % 7 == 0)
    pulse = smallest_pulse(model) * network.random.choice([1, 1, 2, 5])
    # Every tensor is checked, so that no layer is asked to pad an empty signal.
    layers = model.select([name for name in network.channels if name not in "ab"])
    lengths = [*range(1, 16, 2 + seed % 3), 60 + seed % 23, 400 + seed % 17, 1500]
    signals = [feeds for feeds in map(network.signal, lengths) if is_long_enough(layers, feeds)]
    assert signals
    for feeds in signals[:3] + signals[3:-2][-1:]:
        assert_streams(model, feeds, pulse=pulse, seed=seed)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.int64, bool, object])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_delays_take_any_type_and_axis(dtype, axis):
    x = (noise(21, 22, 23) * 9).astype(np.int8)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    along = np.int64([axis])
    nodes = [
        node("Slice", "x five far along", "late"),
        node("Slice", "x zero back along", "early"),
        node("Concat", "late early", axis=(axis + 1) % 3),
    ]
    bounds = {"five": [5], "far": [2**62], "zero": [0], "back": [-5]}
    shape = ["T" if i == axis else n for i, n in enumerate(x.shape)]
    model = load(nodes, {"x": (dtype, shape)}, along=along, **bounds)
    assert model.stream("T", 2).delay == {"y": 5}
    assert_streams(model, {"x": x}, pulse=2, axis=axis)


def test_a_causal_network_has_no_delay_and_reports_its_buffers():
    model = load(node("Conv", "x w", dilations=[50], pads=[100, 0]), w=noise(3, 2, 3))
    stream = model.stream("T", 1)
    assert (stream.pulse, stream.delay, stream.axes) == (1, {"y": 0}, {"y": 2})
    assert stream.push(noise(1, 2, 7))["y"].shape == (1, 3, 7)
    assert stream.finish()["y"].shape == (1, 3, 0)
    for stage in ("source", "simplified", "lowered"):
        assert stream.pulsed.describe(stage).cost.buffer_bytes == 100 * 2 * 4


def test_the_default_pulse_and_axis():
    model = load(
        node("Conv", "x w", strides=[3]), {"x": (np.float32, ["B", 2, "T"])}, w=noise(3, 2, 4)
    )
    assert model.stream().pulse == 9
    assert_streams(model, {"x": noise(3, 2, 50)}, time=None)


def test_a_model_traced_with_one_length_is_generalised():
    nodes = [node("Conv", "x w", "c", pads=[1, 1]), node("Reshape", "c shape")]
    traced = load(
        nodes, {"x": (np.float32, [1, 2, 20])}, w=noise(6, 2, 3), shape=np.int64([1, 2, 3, 20])
    )
    free = load(nodes, w=noise(6, 2, 3), shape=np.int64([1, 2, 3, -1]))
    x = noise(1, 2, 47)
    streamed = stream_in_pieces(lambda: traced.stream(("x", 2)), {"x": x}, TIME, random.Random(0))
    np.testing.assert_allclose(streamed["y"], free.run(x)["y"], atol=1e-5)


def test_a_start_that_tracing_counted_from_the_end_is_refused():
    traced = load(
        node("Slice", "x a b c", name="it"),
        {"x": (np.float32, [1, 2, 100])},
        a=[95],
        b=[2**62],
        c=[2],
    )
    with pytest.raises(sprat.Error, match="node 'it'.*tracing"):
        traced.stream(("x", 2))


def test_an_input_without_time_keeps_its_value():
    model = load(node("Mul", "x gain"), SIGNAL | {"gain": (np.float32, [1, 2, 1])})
    stream, x, gain = model.stream("T", 4), noise(1, 2, 6), noise(1, 2, 1)
    with pytest.raises(sprat.Error, match="'gain'.*missing"):
        stream.push({"x": x})
    pieces = [stream.push({"x": x, "gain": gain}), stream.push({"x": x}), stream.finish()]
    np.testing.assert_array_equal(np.concatenate([p["y"] for p in pieces], 2), np.tile(x * gain, 2))


def test_a_table_of_positions_streams_until_it_runs_out():
    nodes = [
        node("Shape", "x", "n", start=2),
        node("Slice", "table zero n one", "rows"),
        node("Add", "x rows"),
    ]
    model = load(nodes, table=noise(2, 30), zero=[0], one=[1])
    assert_streams(model, {"x": noise(1, 2, 30)}, pulse=4)
    with pytest.raises(sprat.Error, match="out of range"):
        model.stream("T", 4).push(noise(1, 2, 32))


GRU = {"w": noise(1, 3, 2), "r": noise(1, 3, 1)}
BY_TIME = node("Transpose", "x", "t", perm=[2, 0, 1])
REFUSED = [
    ([node("ReduceMean", "x a", name="it")], {"a": [2]}, "across time"),
    ([node("Softmax", "x", name="it")], {}, "across time"),
    (
        [BY_TIME, node("GRU", "t w r", hidden_size=1, direction="reverse", name="it")],
        GRU,
        "backwards",
    ),
    ([BY_TIME, node("GRU", "t w r", "_ y", hidden_size=1, name="it")], GRU, "last state"),
    (
        [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "t x", name="it")],
        {},
        "attention",
    ),
    ([node("Slice", "x a b c", name="it")], {"a": [-3], "b": [2**62], "c": [2]}, "final length"),
    ([node("Slice", "x a b c", name="it")], {"a": [0], "b": [100], "c": [2]}, "tracing"),
    ([node("Reshape", "x a", name="it")], {"a": [1, 200]}, "tracing"),
    ([node("Add", "x a", name="it")], {"a": noise(100)}, "tracing"),
    ([node("Concat", "x x", axis=2, name="it")], {}, "one signal after another"),
    (
        [node("Conv", "x a", strides=[2], auto_pad="SAME_UPPER", name="it")],
        {"a": noise(1, 2, 3)},
        "final length",
    ),
]


@pytest.mark.parametrize(("nodes", "constants", "reason"), REFUSED)
def test_what_cannot_stream_is_refused_with_the_node_and_the_reason(nodes, constants, reason):
    with pytest.raises(sprat.Error, match=f"output 'y' cannot stream: node 'it'.*{reason}"):
        load(nodes, **constants).stream("T")


def test_a_bad_pulse_or_axis_is_refused_with_what_would_do():
    model = load(
        [node("Conv", "x w", "c", strides=[2]), node("Conv", "c w", strides=[3])], w=noise(2, 2, 3)
    )
    with pytest.raises(sprat.Error, match="multiple of 6: try 6 or 12"):
        model.stream("T", 8)
    with pytest.raises(sprat.Error, match="did you mean 'T'"):
        model.stream("t")
    with pytest.raises(sprat.Error, match="axis 3 is out of range"):
        model.stream(("x", 3))


def lookup_model(seed=0):
    nodes = [node("Gather", "table i", "rows"), node("Transpose", "rows", "x", perm=[0, 2, 1])]
    nodes += [node("Conv", "x w", "c", dilations=[4]), node("CumSum", "c axis")]
    return load(
        nodes, {"i": (np.int64, [1, "T"])}, table=noise(5, 2) + seed, w=noise(2, 2, 3), axis=2
    )


def test_a_failed_push_changes_nothing():
    stream = lookup_model().stream("T", 2)
    good = np.arange(41)[None] % 5
    stream.push(good)
    before, twin = stream.freeze(), stream.clone()
    for bad in (
        np.append(good, [[9, 9]], 1),
        good[0],
        good.astype(np.float32),
        np.tile(good, (2, 1)),
    ):
        with pytest.raises(sprat.Error):
            stream.push(bad)
        assert stream.freeze() == before
    assert stream.push(good)["y"].tobytes() == twin.push(good)["y"].tobytes()


def test_damaged_or_foreign_bytes_are_refused_and_change_nothing():
    model = lookup_model()
    stream = model.stream("T", 2)
    stream.push(np.arange(21)[None] % 5)
    frozen = stream.freeze()
    flipped = [frozen[:i] + bytes([frozen[i] ^ 4]) + frozen[i + 1 :] for i in range(len(frozen))]
    foreign = [model.stream("T", 4), lookup_model(1).stream("T", 2), model.state()]
    for bad in flipped + [frozen[:n] for n in range(len(frozen))] + [s.freeze() for s in foreign]:
        with pytest.raises(sprat.Error, match="frozen"):
            stream.thaw(bad)
    assert stream.freeze() == frozen


def test_a_finished_stream_needs_a_reset():
    stream, i = lookup_model().stream("T", 2), np.arange(21)[None] % 5
    first = stream.push(i)["y"]
    stream.finish()
    with pytest.raises(sprat.Error, match="has finished"):
        stream.push(i)
    stream.reset()
    assert stream.push(i)["y"].tobytes() == first.tobytes()


def test_the_pulsed_model_streams_and_thaws_like_its_source():
    stream, i = lookup_model().stream("T", 2), np.arange(21)[None] % 5
    stream.push(i)
    other = stream.pulsed.stream()
    other.thaw(stream.freeze())
    for action in (lambda s: s.push({"i": i}), lambda s: s.finish()):
        assert action(other)["y"].tobytes() == action(stream)["y"].tobytes()


def test_a_deconvolution_adds_its_bias_once(cases):
    case = Path(cases, "reported", "deconv-bias-stream-on-t")
    x, y = (
        onnx.numpy_helper.to_array(onnx.load_tensor(case / "test_data_set_0" / f"{name}_0.pb"))
        for name in ("input", "output")
    )
    model = sprat.load(case / "model.onnx")
    feeds = {model.inputs[0].name: x}
    (streamed,) = stream_in_pieces(
        lambda: model.stream("T", 2), feeds, TIME, random.Random(0)
    ).values()
    np.testing.assert_allclose(streamed, y, atol=1e-4, strict=True)


def test_the_command_prints_each_frame_of_a_whole_signal_model(tmp_path):
    proto = make_model(
        node("Conv", "x w", pads=[2, 2]),
        {"x": (np.float32, [1, 1, "T"])},
        None,
        {"w": noise(3, 1, 5)},
    )
    onnx.save(proto, tmp_path / "model.onnx")
    x = noise(1, 1, 45)
    done = call("stream", tmp_path / "model.onnx", "--format=f32", "--json", input=x.tobytes())
    frames = [json.loads(line)["value"] for line in done.stdout.splitlines()]
    np.testing.assert_allclose(
        frames, sprat.load(tmp_path / "model.onnx").run(x)["y"][0].T, atol=1e-5
    )


def masked_attention(mask, form):
    """`mask` computes "seen" from the frame numbers "i" and "j"."""
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1]),
        node("Transpose", "c", "q", perm=[0, 2, 1]),
        node("Transpose", "x", "v", perm=[0, 2, 1]),
        node("Shape", "x", "shape"),
        node("Gather", "shape two", "n"),
        node("Range", "zero n one", "j"),
        node("Unsqueeze", "j last", "i"),
        *mask,
        node("MatMul", "q x", "scores"),
        node("Where", "seen scores never", "selected"),
        node("Where", "seen nought least", "bias"),
        node("Add", "scores bias", "added"),
        node("Cast", "seen", "gate", to=1),
        node("Mul", "scores gate", "product"),
        node("Softmax", "added" if form == "added" else "selected", "softmax"),
        node("Softmax", "scores", "over_all"),
        node("Mul", "over_all gate", "masked_too_late"),
        node("MatMul", [form if form in ("product", "masked_too_late") else "softmax", "v"]),
    ]
    reals = {"never": -np.inf, "nought": 0, "least": np.finfo(np.float32).min}
    constants = {"zero": 0, "one": 1, "two": 2, "four": 4, "last": [1], "w": noise(2, 2, 3)}
    return load(nodes, **constants, **{name: np.float32(x) for name, x in reals.items()})


BLOCKS = [node("Div", "i four", "bi"), node("Div", "j four", "bj")]
GAP = node("Sub", "i j", "gap")
BOUNDED = {
    "blocks": [*BLOCKS, node("Equal", "bi bj", "seen")],
    "band": [GAP, node("Abs", "gap", "far"), node("LessOrEqual", "far two", "seen")],
    "blocks looking back": [
        *BLOCKS,
        node("Sub", "bi bj", "gap"),
        node("GreaterOrEqual", "gap zero", "past"),
        node("Less", "gap two", "near"),
        node("And", "past near", "seen"),
    ],
}
UNBOUNDED = {
    "causal": [node("GreaterOrEqual", "i j", "seen")],
    "strided": [GAP, node("Mod", "gap four", "phase"), node("Equal", "phase zero", "seen")],
    "with a global frame": [
        node("Equal", "i j", "same"),
        node("Equal", "j zero", "first"),
        node("Or", "same first", "seen"),
    ],
}


@pytest.mark.parametrize("form", ["selected", "added", "product"])
@pytest.mark.parametrize("mask", BOUNDED)
def test_attention_under_a_bounded_mask_streams(mask, form):
    model = masked_attention(BOUNDED[mask], form)
    for pulse, length in [(1, 2), (1, 23), (3, 30), (4, 3), (4, 29), (8, 41)]:
        assert_streams(model, {"x": noise(1, 2, length)}, pulse=pulse, seed=length)


@pytest.mark.parametrize(
    ("mask", "form"), [*((mask, "selected") for mask in UNBOUNDED), ("band", "masked_too_late")]
)
def test_attention_without_a_bound_is_refused(mask, form):
    with pytest.raises(sprat.Error, match="every frame to every other"):
        masked_attention((BOUNDED | UNBOUNDED)[mask], form).stream("T")


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_gain_that_is_drawn_once_does_not_stream(depth):
    draw = node("RandomUniform", [], "gain0", shape=[1])
    for level in range(depth):
        branch = make_graph(draw, {})
        draw = node("If", "c", f"gain{level + 1}", then_branch=branch, else_branch=branch)
    nodes = [draw, node("Reshape", f"gain{depth} one", "g"), node("Mul", "x g")]
    model = load(nodes, {**SIGNAL, "c": np.bool_(1)}, one=[1])
    with pytest.raises(sprat.Error, match="another result in each step"):
        model.stream("T")
