"""States that carry outputs and context, alone and in batches."""

import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import sprat
from command import COMMAND, call
from helpers import make_model, node

SILERO = {"carry": {"stateN": "state"}, "context": {"input": 64}}
RATE = np.array(16000)


def load(nodes, inputs, outputs=None, **constants):
    return sprat.load(make_model(nodes, inputs, outputs, constants).SerializeToString(), threads=1)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture(scope="module")
def silero_folder(cases):
    return cases / "silero"


@pytest.fixture(scope="module")
def chunks(silero_folder):
    with wave.open(str(silero_folder / "speech.wav")) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
    return (samples[: len(samples) // 512 * 512] / np.float32(32768)).reshape(-1, 1, 512)


@pytest.fixture(scope="module")
def speech(silero_folder, chunks):
    """ONNX Runtime's probability of speech for each chunk."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(silero_folder / "silero_vad.onnx", options)
    state, context, results = np.zeros((2, 1, 128), np.float32), np.zeros((1, 64), np.float32), []
    for chunk in chunks:
        feeds = {"input": np.hstack([context, chunk]), "state": state, "sr": RATE}
        output, state = session.run(None, feeds)
        context = chunk[:, -64:]
        results.append(output.item())
    return np.array(results)


@pytest.mark.parametrize("fixed_rate", [False, True])
def test_silero_matches_onnxruntime(silero_folder, chunks, speech, fixed_rate):
    rate = {"sr": 16000}
    model = sprat.load(silero_folder / "silero_vad.onnx", constants=rate if fixed_rate else None)
    state = model.state(**SILERO)
    results = [state.run({"input": c} | ({} if fixed_rate else rate)) for c in chunks]
    assert results[0].keys() == {"output"}
    np.testing.assert_allclose([r["output"].item() for r in results], speech, atol=1e-4)


def test_silero_states_run_as_a_batch(silero_folder, chunks):
    model = sprat.load(silero_folder / "silero_vad.onnx", threads=1)
    together, alone = ([model.state(**SILERO) for _ in range(101)] for _ in range(2))
    for step in range(4):
        feeds = [{"input": chunks[7 * i + step], "sr": RATE} for i in range(101)]
        batched = [result["output"] for result in model.run_states(together, feeds)]
        single = [state.run(feed)["output"] for state, feed in zip(alone, feeds, strict=True)]
        np.testing.assert_allclose(batched, single, atol=1e-5, strict=True)


THAW_ELSEWHERE = """
import sys, numpy as np, sprat
state = sprat.load(sys.argv[1]).state(carry={"stateN": "state"}, context={"input": 64})
state.thaw(sys.stdin.buffer.read())
print(state.run({"input": np.load(sys.argv[2]), "sr": 16000})["output"].item())
"""


def test_a_state_thaws_in_another_process_on_other_kernels(silero_folder, chunks, speech, tmp_path):
    path = silero_folder / "silero_vad.onnx"
    state = sprat.load(path).state(**SILERO)
    for chunk in chunks[:50]:
        state.run({"input": chunk, "sr": RATE})
    np.save(tmp_path / "next.npy", chunks[50])
    command = [sys.executable, "-c", THAW_ELSEWHERE, path, tmp_path / "next.npy"]
    environment = os.environ | {"SPRAT_ISA": "portable"}
    printed = subprocess.check_output(command, input=state.freeze(), env=environment)
    assert float(printed) == pytest.approx(speech[50], abs=1e-5)


def test_the_command_and_the_examples_hear_the_same(silero_folder, chunks, speech, tmp_path):
    model, sound = silero_folder / "silero_vad.onnx", silero_folder / "speech.wav"
    raw = (chunks * 32768).astype("<i2").tobytes()
    options = ["--chunk=512", "--context=64", "--carry=stateN=state", "--constant=sr=16000"]
    for done in (
        call("stream", model, sound, *options),
        call("stream", model, *options, input=raw),
    ):
        printed = [float(line.split("\t")[2]) for line in done.stdout.splitlines()]
        np.testing.assert_allclose(printed[: len(speech)], speech, atol=1e-4)
    assert (
        "not raw samples"
        in call("stream", model, *options, input=sound.read_bytes(), code=1).stderr
    )

    examples = Path(__file__).parents[3] / "examples"
    python = subprocess.check_output([sys.executable, examples / "voice_activity.py", model, sound])
    assert python.startswith(f"{np.argmax(speech > 0.5) * 512 / 16000:.2f} s: speech\n".encode())
    c = subprocess.check_output([COMMAND.with_name("voice_activity"), model], input=raw)
    assert c == python


def attention_step():
    nodes = [
        node("Concat", "past k", "present", axis=2),
        node("Transpose", "present", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "k keys", "y"),
    ]
    inputs = {"k": (np.float32, ["B", 2, "S", 4]), "past": (np.float32, ["B", 2, "P", 4])}
    return load(nodes, inputs, "y present")


def test_a_cache_starts_empty_grows_and_survives_copies():
    model, past = attention_step(), np.zeros((3, 2, 0, 4), np.float32)
    state = model.state(carry={"present": "past"})
    assert state.carried("past") is None
    for step, count in enumerate([5, 1, 1, 9, 0, *[1] * 40]):
        k = noise(3, 2, count, 4, seed=step)
        past = np.concatenate([past, k], 2)
        np.testing.assert_allclose(state.run({"k": k})["y"], k @ past.swapaxes(2, 3), atol=1e-5)
        np.testing.assert_array_equal(state.carried("past"), past)
        if step % 10 == 3:
            frozen, state = state.freeze(), model.state(carry={"present": "past"})
            state.thaw(frozen)
        elif step % 10 == 8:
            state = state.clone()
    state.run({"k": k, "past": past[:, :, :2]})
    assert state.carried("past").shape == (3, 2, 3, 4)
    state.reset()
    assert state.run({"k": k[:1]})["y"].shape == (1, 2, 1, 1)


def test_a_failed_run_changes_nothing():
    state = attention_step().state(carry={"present": "past"})
    state.run({"k": noise(1, 2, 3, 4)})
    before = state.freeze()
    for bad in (noise(2, 2, 1, 4), noise(1, 2, 1, 5)):
        with pytest.raises(sprat.Error):
            state.run({"k": bad})
    assert state.freeze() == before


@pytest.mark.parametrize("dtype", [np.float32, np.int8, object])
def test_context_lies_along_the_free_axis(dtype):
    x = np.arange(1, 25).reshape(2, 6, 2)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    state = load(node("Identity", "x"), {"x": (dtype, ["B", "T", 2])}).state(context={"x": 3})
    padded = np.concatenate([np.full((2, 3, 2), "" if dtype is object else 0, dtype), x], 1)
    for start, end in [(0, 1), (1, 5), (5, 5), (5, 6)]:
        y = state.run(x[:, start:end].copy())["y"]
        np.testing.assert_array_equal(y, padded[:, start : end + 3], strict=True)
    with pytest.raises(sprat.Error, match="'x' with its context.*does not continue"):
        state.run(x[:1])


MIXERS = {
    "rows apart": [node("Tanh", "sum", "y")],
    "softmax across rows": [node("Softmax", "sum", "y", axis=0)],
    "running total": [node("CumSum", "sum zero", "y")],
    "batch size as data": [
        node("Shape", "sum", "n", end=1),
        node("Cast", "n", "scale", to=1),
        node("Mul", "sum scale", "y"),
    ],
    "row numbers": [
        node("Shape", "sum", "shape"),
        node("Gather", "shape zero", "n"),
        node("Range", "zero n one", "rows"),
        node("Cast", "rows", "floats", to=1),
        node("Unsqueeze", "floats last", "column"),
        node("Add", "sum column", "y"),
    ],
}


@pytest.mark.parametrize("kind", MIXERS)
def test_states_in_a_batch_never_affect_each_other(kind):
    rows = (np.float32, ["B", 3])
    nodes = [node("Add", "x h", "sum"), *MIXERS[kind]]
    model = load(nodes, {"x": rows, "h": rows}, "y sum", zero=0, one=1, last=[1])
    together, alone = ([model.state(carry={"sum": "h"}) for _ in range(4)] for _ in range(2))
    for step in range(3):
        feeds = [{"x": noise(2, 3, seed=4 * step + i)} for i in range(4)]
        for result, state, feed in zip(
            model.run_states(together, feeds), alone, feeds, strict=True
        ):
            np.testing.assert_allclose(result["y"], state.run(feed)["y"], atol=1e-6, strict=True)
    before = [state.freeze() for state in together]
    with pytest.raises(sprat.Error, match="state 3"):
        model.run_states(together, [*feeds[:3], {"x": noise(2, 4)}])
    with pytest.raises(sprat.Error, match="listed twice"):
        model.run_states([together[0]] * 2, feeds[:2])
    assert [state.freeze() for state in together] == before


def test_bad_options_and_foreign_bytes_are_named():
    model = attention_step()
    with pytest.raises(sprat.Error, match="did you mean 'present'"):
        model.state(carry={"presnt": "past"})
    with pytest.raises(sprat.Error, match="carried twice"):
        model.state(carry={"present": "past"}, context={"past": 2})
    with pytest.raises(sprat.Error, match="does not carry 'past'"):
        model.state(carry={"present": "past"}).thaw(model.state().freeze())
    other = load(node("Relu", "x"), {"x": (np.float32, [1])})
    with pytest.raises(sprat.Error, match="another model"):
        model.state().thaw(other.state().freeze())
