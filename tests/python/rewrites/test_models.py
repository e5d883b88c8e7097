"""Real models on real inputs: sprat agrees with ONNX Runtime, and with its own plain graph.

Models that need PyTorch have the marker `models`. `make test-models` runs a small one of each kind,
and `make test-all-models` the `large` ones too.
"""

import random
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

import sprat
from bench import engines, zoo
from bench.row import distance
from bench.zoo.catalogue import CATALOGUE, tolerance
from bench.zoo.decoding import decode
from random_signals import stream_in_pieces

SMALL = (
    "minilm",
    "minilm-int8",
    "minilm-int8-cut",
    "minilm-fp16",
    "minilm-q4",
    "piper",
    "piper-cut",
)
ONE_OF_EACH_KIND = (
    "resnet18",
    "resnet18-qdq",
    "mobilenetv3",
    "dinov2",
    "cross-encoder",
    "distilgpt2",
    "t5-decoder",
    "whisper-encoder",
    "whisper-decoder",
    "wake-word",
)
LARGE_CASES = ("8x256", "sentences")
DECODING_STEPS = 6
# Rounding alone changes Kokoro's waveform, so its values are compared in "kokoro-cut".
COMPARABLE = [name for name in CATALOGUE if name != "kokoro"]


class Subject:
    def __init__(self, name):
        self.name = name
        self.path = zoo.model(name)
        self.cases = {case: x for case, x in zoo.cases(name).items() if case not in LARGE_CASES}

    def results(self, session):
        if "prompt" in self.cases:
            return {"decoding": decode(session.run, self.cases["prompt"], DECODING_STEPS)}
        return {case: session.run(feeds) for case, feeds in self.cases.items()}

    @cached_property
    def rewritten(self):
        return self.results(engines.sprat(self.path, threads=1))


def marked(name):
    marks = [pytest.mark.models] + [pytest.mark.large] * (name not in ONE_OF_EACH_KIND)
    return pytest.param(name, marks=() if name in SMALL else marks)


@pytest.fixture(scope="module", params=[marked(name) for name in COMPARABLE])
def subject(request):
    try:
        return Subject(request.param)
    except zoo.Unavailable as error:
        pytest.skip(str(error))


def assert_agree(results, references, limit):
    assert results
    for case, reference in references.items():
        assert list(results[case]) == list(reference)
        for name, expected in reference.items():
            result = results[case][name]
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), (case, name)
            assert distance(result, expected) <= limit, (case, name)


def test_agrees_with_onnxruntime(subject):
    expected = subject.results(engines.onnxruntime(subject.path, threads=1, exact=True))
    assert_agree(subject.rewritten, expected, tolerance(subject.name))


def test_rewritten_graph_agrees_with_plain(subject):
    plain = subject.results(engines.sprat(subject.path, threads=1, plain=True))
    assert_agree(subject.rewritten, plain, tolerance(subject.name))


def test_saved_model_agrees_with_its_source(subject, tmp_path):
    sprat.load(subject.path).save(tmp_path / "model.nnef.tar")
    saved = subject.results(engines.sprat(tmp_path / "model.nnef.tar", threads=1))
    (tmp_path / "model.nnef.tar").unlink()
    assert_agree(saved, subject.rewritten, tolerance(subject.name))


def test_threads_do_not_change_the_bits(subject):
    assert_agree(subject.results(engines.sprat(subject.path, threads=2)), subject.rewritten, 0)


@pytest.mark.models
@pytest.mark.large
def test_kokoro_as_published_speaks_for_as_long_as_in_onnxruntime():
    path, feeds = zoo.model("kokoro"), zoo.feeds("kokoro", "word")
    (expected,) = engines.onnxruntime(path, threads=1).run(feeds).values()
    (waveform,) = engines.sprat(path, threads=1).run(feeds).values()
    assert waveform.shape == expected.shape
    assert np.isfinite(waveform).all()


@pytest.fixture(scope="module")
def minilm():
    return engines.sprat(zoo.model("minilm"), threads=2)


def test_minilm_at_any_batch_and_length_with_padding(minilm):
    reference = engines.onnxruntime(zoo.model("minilm"), threads=1)
    passages = zoo.feeds("minilm", "8x256")
    random = np.random.default_rng(0)
    for batch, length in [(1, 1), (5, 1), (1, 2), (8, 7), (3, 33), (2, 65), (1, 255), (1, 2)]:
        feeds = {name: array[:batch, :length] for name, array in passages.items()}
        lengths = random.integers(1, length, (batch, 1), endpoint=True)
        feeds["attention_mask"] = (np.arange(length) < lengths).astype(np.int64)
        case = f"{batch}x{length}"
        assert_agree({case: minilm.run(feeds)}, {case: reference.run(feeds)}, 1e-4)


def test_padding_does_not_leak_into_real_tokens(minilm):
    feeds = zoo.feeds("minilm", "padded")
    real = feeds["attention_mask"] == 1
    assert not real.all()
    altered = feeds | {"input_ids": np.where(real, feeds["input_ids"], 2023)}
    before, after = (minilm.run(x)["last_hidden_state"][real] for x in (feeds, altered))
    np.testing.assert_array_equal(after, before)


def test_demo_ranks_the_answer_first():
    demo = Path(__file__).parents[3] / "examples" / "demo.py"
    output = subprocess.run([sys.executable, demo], capture_output=True, text=True, check=True)
    assert "Sprats and herring" in output.stdout.splitlines()[2]


@pytest.mark.models
@pytest.mark.parametrize(
    "name", [n for n in CATALOGUE if CATALOGUE[n].function.startswith("signals.")]
)
@pytest.mark.parametrize("pulses", [1, 8])
def test_pytorch_exports_stream_without_edits(name, pulses):
    feeds = zoo.feeds(name, "signal")
    expected = engines.onnxruntime(zoo.model(name), threads=1).run(feeds)
    model = sprat.load(zoo.model(name))
    pulse = pulses * (model.stream("T").pulse if "denoiser" in name else 1)
    streamed = stream_in_pieces(lambda: model.stream("T", pulse), feeds, -1, random.Random(pulses))
    assert_agree({"signal": streamed}, {"signal": expected}, 1e-4)
