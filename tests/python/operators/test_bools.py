"""A bool whose byte is neither 0 nor 1 is true, wherever it comes from."""

import numpy as np
import onnx
import pytest

import sprat
from command import call, read_as
from helpers import crc, make_model, node, run_reference, run_sprat
from nnef_files import dat, graph, write_folder


def raw_bools(seed, *shape):
    random = np.random.default_rng(seed)
    return random.choice(np.uint8([0, 0, 0, 1, 2, 128, 254, 255]), shape).view(bool)


def clean(x):
    return x.view(np.uint8) != 0


def assert_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == np.ascontiguousarray(expected).tobytes()


def load(nodes, inputs, outputs=None, **options):
    return sprat.load(make_model(nodes, inputs, outputs).SerializeToString(), **options)


@pytest.mark.parametrize(
    "operator",
    [
        *(node(op, "a b") for op in ("And", "Or", "Xor", "Equal")),
        *(node(op, "a") for op in ("Not", "Identity", "Transpose", "ReduceMax", "ReduceMin")),
        *(node("Cast", "a", to=to) for to in (1, 2, 7)),
        node("Where", "a b a"),
        node("Concat", "a b", axis=1),
        node("NonZero", "a"),
    ],
    ids=lambda operator: operator.op_type,
)
@pytest.mark.parametrize("width", [1, 37])
def test_inputs_and_constants(operator, width):
    raw = {"a": raw_bools(0, 5, width), "b": raw_bools(1, 5, width)}
    source, before = make_model(operator, raw), raw["a"].tobytes()
    (expected,) = run_reference(source, {name: clean(x) for name, x in raw.items()})
    for plain in (True, False):
        assert_bits(*run_sprat(source, raw, plain=plain), expected)
        assert_bits(*run_sprat(source, {}, constants=raw, plain=plain), expected)
        assert_bits(*run_sprat(make_model(operator, {}, constants=raw), {}, plain=plain), expected)
    assert raw["a"].tobytes() == before


def test_bools_that_are_stored_as_numbers(tmp_path):
    source = make_model(node("Identity", "c"), {})
    source.graph.initializer.add(name="c", data_type=9, dims=[3], int32_data=[0, 2, 256])
    assert_bits(*run_sprat(source, {}), np.array([False, True, True]))
    x = raw_bools(0, 20)
    text = graph("y = variable<logical>(label = 'c', shape = [20]);")
    write_folder(tmp_path, {"graph.nnef": text, "c.dat": dat(x)})
    assert_bits(sprat.load(tmp_path).run({})["y"], clean(x))


def test_items_of_containers():
    x = raw_bools(0, 20)
    nodes = [node("ConcatFromSequence", "items", "joined", axis=0), node("Cast", "joined", to=2)]
    assert_bits(load(nodes, {"items": [x]}).run({"items": [x]})["y"], clean(x).view(np.uint8))
    optional = onnx.helper.make_optional_type_proto(onnx.helper.make_tensor_type_proto(9, [20]))
    nodes = [node("OptionalGetElement", "maybe", "item"), node("Cast", "item", to=2)]
    assert_bits(load(nodes, {"maybe": optional}).run({"maybe": x})["y"], clean(x).view(np.uint8))


def test_dlpack_and_custom_operators():
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    x = raw_bools(0, 20)
    assert_bits(load(node("Identity", "x"), {"x": x}).run({"x": Foreign()})["y"], clean(x))
    nodes = [node("Mask", "x", "mask", domain="my"), node("Cast", "mask", to=2)]
    model = load(nodes, {"x": x}, custom_ops={"my.Mask": lambda _: x})
    assert_bits(model.run(x)["y"], clean(x).view(np.uint8))


def test_states():
    x, ports = raw_bools(0, 1, 24), dict.fromkeys(["x", "seen"], (bool, ["B", "T"]))
    model = load(node("Xor", "x seen", "next"), ports)
    states = [model.state(carry={"next": "seen"}) for _ in range(3)]
    model.run_states(states, [{"x": x, "seen": ~clean(x)}] * 3)
    assert_bits(states[2].carried("seen"), np.ones_like(x))
    head = states[0].freeze()[: -8 - x.size] + x.tobytes()
    states[1].thaw(head + crc(head))
    assert_bits(states[1].carried("seen"), clean(x))

    state = load(node("Identity", "x"), {"x": ports["x"]}).state(context={"x": 24})
    state.run({"x": x})
    assert_bits(state.run({"x": x})["y"], np.tile(clean(x), 2))


def test_streams():
    x = raw_bools(0, 1, 21)
    streams = [load(node("Cast", "x", to=1), {"x": (bool, [1, "T"])}).stream("T", 8) for _ in "ab"]
    first = streams[0].push({"x": x})["y"]
    streams[1].push({"x": clean(x)})
    assert streams[0].freeze() == streams[1].freeze()
    assert_bits(np.hstack([first, streams[0].finish()["y"]]), clean(x).astype(np.float32))


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = raw_bools(0, 20)
    np.save("x.npy", x)
    assert_bits(read_as(x, "x.npy"), clean(x))
    call("verify", "identity.onnx", "x.npy", "--expect", "x.npy")
