"""tract's and Khronos' own cases, under SPRAT_CASES. Their INDEX.md says what each should do."""

import re

import numpy as np
import pytest

import sprat
from helpers import assert_same
from nnef_files import dat, run_tract, streamed, tract_nnef, write_folder
from outside import CASES, case_folders

APPROXIMATE = {"atol": 1e-4, "rtol": 5e-4}
# tract's limits for half precision, and for weights whose reference was not quantised.
TOLERANCES = {
    "conv-q40": {"atol": 5e-2, "rtol": 1e-2},
    "qwen35|f16|upcast": {"atol": 1e-3, "rtol": 5e-3},
}


def case_name(folder):
    return str(folder.relative_to(CASES / "tract"))


def model_in(folder):
    return folder if (folder / "graph.nnef").exists() else folder / "model.nnef.tgz"


def random_feeds(model, size=8):
    random = np.random.default_rng(0)
    return {
        port.name: random.normal(
            size=[n if isinstance(n, int) else size for n in port.shape]
        ).astype(port.dtype)
        for port in model.inputs
    }


def saved(model, folder):
    model.save(folder / "saved.nnef.tar")
    return sprat.load(folder / "saved.nnef.tar")


@pytest.mark.parametrize(
    "folder", case_folders("tract/nnef-test-cases/", "tract/pulse-multi-axis/")
)
def test_expected_outputs(folder, tmp_path):
    arrays = np.load(folder / "io.npz")
    limits = [value for key, value in TOLERANCES.items() if re.search(key, case_name(folder))]
    rewritten = sprat.load(model_in(folder))
    for model in (sprat.load(model_in(folder), plain=True), rewritten, saved(rewritten, tmp_path)):
        results = model.run({p.name: arrays[p.name].astype(p.dtype) for p in model.inputs})
        assert results
        for name, result in results.items():
            assert result.shape == arrays[name].shape
            np.testing.assert_allclose(result, arrays[name], **[*limits, APPROXIMATE][0])


@pytest.mark.parametrize(
    "name",
    [
        "cmp-operators",
        "conv-bias",
        "conv-then-shape-of-mask",
        "conv-with-batch",
        "copy-identity",
        "dyn_slice",
        "export-scan-state",
        "parallel-ops",
        "pool-padding",
        "pow-const",
        "pulse-sync-inputs-multi-delay",
        "q40_linear_followed_slice",
        "range-slice-dyn-tile",
        "reshape",
        "reshape_with_bc",
        "scan-body-stream-drift",
        "slice-of-static-with-streaming-size",
        "slice-over-slice-optim-loop",
        "softmax/softmax-change-axis",
        "softmax/softmax-change-axis-1",
        "tdim-cmp",
        "tile-with-tdim",
    ],
)
def test_cases_without_outputs_agree_with_tract(cases, name, tmp_path):
    path = model_in(cases / "tract/nnef-test-cases" / name)
    model = sprat.load(path)
    feeds = random_feeds(model)
    expected = run_tract(path, feeds.values())
    for form in (model, sprat.load(path, plain=True), saved(model, tmp_path)):
        assert_same(list(form.run(feeds).values()), expected, 1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "conv-then-shape-of-mask",
        "export-scan-state",
        "pulse-sync-inputs-multi-delay",
        "scan-body-stream-drift",
        "slice-of-static-with-streaming-size",
    ],
)
def test_pulsed_against_whole(cases, name):
    model = sprat.load(cases / "tract/nnef-test-cases" / name)
    feeds = random_feeds(model, 22)
    results = streamed(model.stream("S", pulse=4), feeds, 3)
    assert_same(list(results.values()), list(model.run(feeds).values()))


@pytest.mark.parametrize("name", ["parallel-bin", "parallel-matmul", "parallel-ops"])
def test_threads_give_the_same_bits(cases, name):
    serial, threaded = (
        sprat.load(cases / "tract/nnef-test-cases" / name, threads=n) for n in (1, 2)
    )
    feeds = random_feeds(serial)
    assert_same(list(threaded.run(feeds).values()), list(serial.run(feeds).values()), 0)


def test_two_spellings_of_a_gather_agree(cases):
    model = sprat.load(cases / "tract/nnef-test-cases/gather-elements-last-axis")
    assert model.run(random_feeds(model))["mismatch"].item() == 0


def test_copy_requantises(cases):
    (result,) = (
        sprat.load(cases / "tract/nnef-test-cases/copy-requant")
        .run(np.uint8([[0, 1, 128, 255]]))
        .values()
    )
    assert_same(result, np.int8([[-128, -127, 0, 127]]))


@pytest.mark.parametrize("form", ["model", "expected"])
def test_quantised_softmax_over_an_implied_axis(cases, form):
    model = sprat.load(cases / "tract/nnef-test-cases/softmax/softmax-quant" / form)
    (result,) = model.run(np.arange(6, dtype=np.uint8).reshape(2, 1, 3)).values()
    assert_same(result, np.full((2, 1, 3), 255, np.uint8))


def test_inner_models(cases):
    model = sprat.load(cases / "tract/nnef-test-cases/submodel")
    feeds = random_feeds(model)
    assert_same(
        list(model.run(feeds).values()),
        run_tract(cases / "tract/nnef-test-cases/submodel", feeds.values()),
    )


def test_an_input_inside_a_fragment_is_refused(cases):
    with pytest.raises(sprat.Error, match=r"line \d+.*external has no parameter 'label'"):
        sprat.load(cases / "tract/nnef-test-cases/variable-in-fragment")


def with_random_weights(source, folder):
    text = (source / "graph.nnef").read_text()
    random = np.random.default_rng(0)
    files = {"graph.nnef": text}
    for call in re.findall(r"= variable(?:<scalar>)?\((.*)\);", text):
        label = re.search(r"label = ['\"](.*?)['\"]", call)[1]
        shape = [int(n) for n in re.search(r"shape = \[(.*?)\]", call)[1].split(",")]
        weights = (random.random(shape, np.float32) - 0.5) * 3 / np.sqrt(np.prod(shape[1:]))
        files[f"{label}.dat"] = dat(np.float32(weights**2 + 1 if "variance" in label else weights))
    return write_folder(folder, files)


@pytest.mark.parametrize(
    ("name", "pulse", "delay"),
    [("hey_snips_v4_model17", 8, 182), ("mdl-en-2019-Q3-librispeech", 24, 6)],
)
def test_networks_that_tract_pulsed(cases, name, pulse, delay, tmp_path):
    path = with_random_weights(cases / "tract/pre-optimized-graphs" / name, tmp_path / "model")
    model = sprat.load(path)
    (source, *_) = model.inputs
    signal = np.random.default_rng(1).normal(size=(240, source.shape[1])).astype(np.float32)
    state = tract_nnef().load(path).into_runnable().spawn_state()
    steps = [state.run([chunk])[0].to_numpy() for chunk in np.split(signal, len(signal) // pulse)]
    for stream in (model.stream(), saved(model, tmp_path).stream()):
        assert (stream.pulse, *stream.delay.values()) == (pulse, delay)
        (result,) = streamed(stream, {source.name: signal}, 7).values()
        assert_same(result, np.concatenate(steps)[delay:], 1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "googlenet",
        pytest.param("alexnet", marks=[pytest.mark.models, pytest.mark.large]),
        pytest.param("resnet", marks=pytest.mark.models),
        pytest.param("vgg", marks=[pytest.mark.models, pytest.mark.large]),
    ],
)
def test_khronos_examples_agree_with_tract(cases, name, tmp_path):
    path = with_random_weights(cases / "khronos" / name, tmp_path)
    model = sprat.load(path)
    feeds = random_feeds(model)
    assert_same(list(model.run(feeds).values()), run_tract(path, feeds.values()), 1e-4)
