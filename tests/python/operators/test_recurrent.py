"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_sprat

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
NAMES = ["x", "w", "r", "b", "lengths", "h0", "c0", "p"]
PARAMETERS = {
    "Sigmoid": 0,
    "Tanh": 0,
    "Relu": 0,
    "Softsign": 0,
    "Softplus": 0,
    "LeakyRelu": 1,
    "ThresholdedRelu": 1,
    "Elu": 1,
    "HardSigmoid": 2,
    "Affine": 2,
    "ScaledTanh": 2,
}


def random_layer(op, rng, time=None, batch=None, units=None):
    """The attributes, and the inputs by name."""
    time, batch = time or rng.integers(1, 6), batch or rng.integers(1, 5)
    units, features = int(units or rng.integers(1, 40)), rng.integers(1, 30)
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    ways, gates = 1 + (direction == "bidirectional"), GATES[op] * units
    shapes = {"b": (ways, 2 * gates), "h0": (ways, batch, units)}
    if op == "LSTM":
        shapes |= {"c0": (ways, batch, units), "p": (ways, 3 * units)}
    shapes = {name: shape for name, shape in shapes.items() if rng.random() < 0.7}
    shapes |= {
        "x": (time, batch, features),
        "w": (ways, gates, features),
        "r": (ways, gates, units),
    }
    arrays = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    arrays["r"] /= np.float32(units**0.5)
    if rng.random() < 0.4:
        arrays["lengths"] = rng.integers(1, time + 1, batch, np.int32)
    attributes = {"hidden_size": units, "direction": direction}
    if op != "RNN" and rng.random() < 0.5:
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = 1
    if rng.random() < 0.3:
        attributes["clip"] = 0.4
    return attributes, arrays


def layer_model(op, attributes, arrays, constant=("w", "r", "b")):
    inputs = [name if name in arrays else "" for name in NAMES[: 8 if op == "LSTM" else 6]]
    layer = node(op, inputs, "y h c" if op == "LSTM" else "y h", **attributes)
    feeds = {name: array for name, array in arrays.items() if name not in constant}
    constants = {name: array for name, array in arrays.items() if name in constant}
    return make_model(layer, feeds, constants=constants), feeds


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("seed", range(30))
def test_random_layers(op, seed):
    attributes, arrays = random_layer(op, np.random.default_rng(seed))
    model, feeds = layer_model(op, attributes, arrays, ("w", "r", "b") if seed % 3 else ())
    expected = run_onnxruntime(model, feeds)
    check(model, feeds, expected)
    doubles = {k: v if k == "lengths" else v.astype(np.float64) for k, v in arrays.items()}
    check(*layer_model(op, attributes, doubles), [e.astype(np.float64) for e in expected])


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@pytest.mark.parametrize("activation", PARAMETERS)
def test_activations(op, activation):
    attributes, arrays = random_layer(op, np.random.default_rng(len(activation)), time=3)
    names = ["HardSigmoid", activation, "Tanh"][: FUNCTIONS[op]] * len(arrays["w"])
    attributes["activations"] = names
    attributes["activation_alpha"] = [0.1 * (i + 1) for i, n in enumerate(names) if PARAMETERS[n]]
    attributes["activation_beta"] = [
        0.3 + 0.1 * i for i, n in enumerate(names) if PARAMETERS[n] > 1
    ]
    check(*layer_model(op, attributes, arrays), run_onnxruntime)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    attributes, arrays = random_layer(op, np.random.default_rng(5), time=4, batch=3)
    y, *states = run_onnxruntime(*layer_model(op, attributes, arrays))
    swapped = {
        k: v.swapaxes(0, 1).copy() if k in ("x", "h0", "c0") else v for k, v in arrays.items()
    }
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    check(*layer_model(op, attributes | {"layout": 1}, swapped), expected)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("time", "batch"), [(130, 1), (11, 29)])
def test_long_and_wide_layers_repeat_on_any_threads(op, time, batch):
    model, feeds = layer_model(op, *random_layer(op, np.random.default_rng(time), time, batch, 150))
    alone = run_sprat(model, feeds, threads=1)
    assert_same(alone, run_onnxruntime(model, feeds))
    for threads in (2, 5):
        assert_same(run_sprat(model, feeds, threads=threads), alone, 0)


def test_no_steps_keep_the_state():
    attributes, arrays = random_layer("GRU", np.random.default_rng(1), batch=2, units=3)
    arrays.pop("lengths", None)
    arrays |= {"x": arrays["x"][:0], "h0": np.ones((len(arrays["w"]), 2, 3), np.float32)}
    empty = np.zeros((0, *arrays["h0"].shape), np.float32)
    check(*layer_model("GRU", attributes, arrays), [empty, arrays["h0"]])


def test_a_length_past_the_input_is_refused():
    attributes, arrays = random_layer("LSTM", np.random.default_rng(0), time=3, batch=2)
    arrays["lengths"] = np.array([1, 4], np.int32)
    with pytest.raises(sprat.Error, match="sequence 1 has length 4"):
        run_sprat(*layer_model("LSTM", attributes, arrays))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("scale_shape", [(2,), (2, 32)])
def test_quantized_lstm(dtype, scale_shape):
    rng = np.random.default_rng(0)
    middle = 0 if dtype == np.int8 else 120
    feeds = {"x": rng.standard_normal((5, 2, 13), np.float32)}
    constants = {
        "w": rng.integers(middle - 60, middle + 60, (2, 13, 32), dtype),
        "r": rng.integers(middle - 60, middle + 60, (2, 8, 32), dtype),
        "scale": rng.uniform(0.002, 0.008, scale_shape).astype(np.float32),
        "zero": np.full(scale_shape, middle, dtype),
    }
    inputs = "x w r _ _ _ _ _ scale zero scale zero"
    layer = node(
        "DynamicQuantizeLSTM",
        inputs,
        "y",
        "com.microsoft",
        hidden_size=8,
        direction="bidirectional",
    )
    check(make_model(layer, feeds, constants=constants), feeds, run_onnxruntime)
