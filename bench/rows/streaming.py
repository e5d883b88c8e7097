"""Silero VAD a chunk at a time, alone and for many callers, and pulsed networks beside tract's.

A run is a stretch of signal from a fresh state, with each engine's own way of carrying it along.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import engines, zoo
from bench.row import Row, Run
from bench.zoo import Unavailable, samples

CHUNK, CONTEXT = 512, 64
RATE = np.array(16000)
SILERO_STATE: dict[str, Any] = {"carry": {"stateN": "state"}, "context": {"input": CONTEXT}}
FRAMES = 400

Chunks = NDArray[np.float32]


def silero_path() -> Path:
    if "SPRAT_CASES" not in os.environ:
        raise Unavailable("SPRAT_CASES does not name the folder with silero/silero_vad.onnx")
    return Path(os.environ["SPRAT_CASES"], "silero", "silero_vad.onnx")


def speech_chunks(steps: int, callers: int) -> Chunks:
    """[step, caller, sample]. Each caller hears another part of the recording."""
    silero_path()
    chunks = samples.speech(60)[: 1800 * CHUNK].reshape(-1, CHUNK)
    return chunks[(np.arange(steps)[:, None] + 3 * np.arange(callers)) % len(chunks)]


def _silero_on_sprat(chunks: Chunks, threads: int) -> Run:
    import sprat

    model = sprat.load(silero_path(), threads=threads)
    states = [model.state(**SILERO_STATE) for _ in chunks[0]]
    steps = [[{"input": chunk[None], "sr": RATE} for chunk in step] for step in chunks]

    def run() -> Any:
        for state in states:
            state.reset()
        if len(states) == 1:
            return np.array([states[0].run(feeds)["output"] for (feeds,) in steps])
        return np.array(
            [[result["output"] for result in model.run_states(states, step)] for step in steps]
        )

    return run


def _silero_on_peer(loader: engines.Loader, chunks: Chunks, threads: int) -> Run:
    # The peers get their context joined beforehand, and all callers in one array.
    earlier = np.concatenate([np.zeros_like(chunks[:1]), chunks[:-1]])[..., -CONTEXT:]
    steps = list(np.concatenate([earlier, chunks], axis=2))
    zeros = np.zeros((2, chunks.shape[1], 128), np.float32)
    example = {"input": steps[0], "state": zeros, "sr": RATE}
    call = loader(silero_path(), threads, example if loader is engines.tract else None).call

    def run() -> Any:
        state, outputs = zeros, []
        for step in steps:
            results = call({"input": step, "state": state, "sr": RATE})
            state = results[1]
            outputs.append(results[0])
        return np.array(outputs)

    return run


def _silero_row(name: str, steps: int, callers: int, target: float) -> Row:
    peers = ("onnxruntime", "openvino", "tract") if callers == 1 else ("onnxruntime",)
    runners = {peer: partial(_silero_on_peer, engines.LOADERS[peer]) for peer in peers}
    return Row(
        name,
        lambda _: speech_chunks(steps, callers),
        {"sprat": _silero_on_sprat, **runners},
        target=target,
    )


class Pulsed(NamedTuple):
    path: Path
    chunks: list[Chunks]
    # Every engine has given this many frames by the last chunk, whatever its delay.
    expected: Chunks


def pulsed_job(name: str, pulse: int, _: Path | None = None) -> Pulsed:
    x = zoo.feeds(name, "signal")["x"][..., :FRAMES]
    (y,) = engines.onnxruntime(zoo.model(name), 1).run({"x": x}).values()
    chunks = [np.ascontiguousarray(chunk) for chunk in np.split(x, FRAMES // pulse, axis=-1)]
    return Pulsed(zoo.model(name), chunks, y[..., : y.shape[-1] * 3 // 4])


def _pulsed_on_sprat(job: Pulsed, threads: int) -> Run:
    import sprat

    stream = sprat.load(job.path, threads=threads).stream("T", job.chunks[0].shape[-1])

    def run() -> Any:
        stream.reset()
        frames = [stream.push(chunk)["y"] for chunk in job.chunks]
        return np.concatenate(frames, axis=-1)[..., : job.expected.shape[-1]]

    return run


def _pulsed_on_tract(job: Pulsed, threads: int) -> Run:
    if threads > 1:
        raise Unavailable("its Python package runs on one thread")
    import tract

    *sizes, pulse = job.chunks[0].shape
    source = tract.onnx().load(job.path)
    source.set_input_fact(0, ",".join([*map(str, sizes), "T", "f32"]))
    source.set_output_fact(0, None)
    model = source.into_model()
    model.transform(tract.Pulse(pulse, symbol="T"))
    delay = int(model.property("pulse.delay").to_numpy()[0])
    runnable = model.into_runnable()

    def run() -> Any:
        state = runnable.spawn_state()
        frames = [state.run([chunk])[0].to_numpy() for chunk in job.chunks]
        return np.concatenate(frames, axis=-1)[..., delay : delay + job.expected.shape[-1]]

    return run


def _pulsed_row(name: str, pulse: int) -> Row:
    return Row(
        f"pulsed/{name}-{pulse}",
        partial(pulsed_job, name, pulse),
        {"sprat": _pulsed_on_sprat, "tract": _pulsed_on_tract},
        reference=lambda job: job.expected,
        target=2.0,
    )


ROWS = [
    _silero_row("silero/100-chunks", 100, 1, target=3.0),
    _silero_row("silero/4x500-states", 4, 500, target=2.0),
    *(_pulsed_row(name, pulse) for name in ("wake-word", "codec") for pulse in (1, 8)),
]
