"""sprat.quantize() and `sprat quantize`."""

import numpy as np
import onnx
import pytest

import sprat
from command import call, call_json, failure
from helpers import make_graph, make_model, node, normal, relative_error, run_onnxruntime
from precision_models import WIDTH, encoder, load, needs, product, sentences, weights

SAMPLES = [{"ids": ids[None]} for ids in sentences(8)]


def quantize(model, samples=SAMPLES, *arguments, **options):
    return sprat.quantize(model.SerializeToString(), samples, *arguments, verbose=False, **options)


def bits_of(model):
    return {layer.name: layer.bits for layer in model.report.layers}


@pytest.mark.parametrize("tolerance", [0.1, 0.01, 0.004, 1e-3, 1e-4])
def test_the_tolerance_holds_as_reported(tolerance, tmp_path):
    small = quantize(encoder(), SAMPLES, tolerance)
    small.save(tmp_path / "small.tar")
    saved = sprat.load(tmp_path / "small.tar")
    errors = []
    for feeds in SAMPLES:
        np.testing.assert_array_equal(saved.run(feeds)["y"], small.run(feeds)["y"])
        errors.append(relative_error(saved.run(feeds)["y"], run_onnxruntime(encoder(), feeds)[0]))
    assert max(errors) <= tolerance
    assert small.report.held_out_error == pytest.approx(max(errors[3::4]), abs=1e-6)
    assert small.report.error == pytest.approx(max(np.delete(errors, [3, 7])), abs=1e-6)
    assert min(bits_of(small).values()) < 32
    stored = sum(layer.weights * max(layer.bits, 8) // 8 for layer in small.report.layers)
    assert (tmp_path / "small.tar").stat().st_size < stored + 100_000


@needs("int8")
def test_a_wider_tolerance_gives_fewer_bits():
    totals = [sum(bits_of(quantize(encoder(), SAMPLES, t)).values()) for t in (0.1, 0.005, 0.001)]
    assert totals[0] <= 8 * 11 < totals[1] < totals[2] == 16 * 11


@needs("int8")
def test_the_sensitive_layer_keeps_more_bits():
    rng = np.random.default_rng(0)
    nodes = [node("MatMul", f"x {name}.w", name, name=name) for name in ("loud", "quiet")]
    constants = {"loud.w": weights(rng, WIDTH, WIDTH), "quiet.w": weights(rng, WIDTH, WIDTH) / 50}
    inputs = {"x": (np.float32, ["n", WIDTH])}
    model = make_model([*nodes, node("Add", "loud quiet")], inputs, constants=constants)
    small = quantize(model, normal(rng, 32, WIDTH), 0.002)
    assert bits_of(small) == {"loud": 16, "quiet": 8}


@needs("int8")
def test_a_miss_on_a_held_out_sample_widens_the_choice():
    rng = np.random.default_rng(0)
    w = weights(rng, WIDTH, WIDTH)
    samples = normal(rng, 4, 1, WIDTH)
    directions = np.linalg.svd(w)[0]
    samples[3, 0] = directions[:, -1] + 0.1 * directions[:, 0]  # most of it cancels
    assert quantize(product(w=w), samples[:3], 0.03).report.layers[0].bits == 8
    small = quantize(product(w=w), samples, 0.03)
    assert small.report.layers[0].bits == 16
    assert small.report.held_out_error < 0.03


def test_a_tolerance_that_only_fp32_meets_says_so(capsys):
    small = sprat.quantize(encoder().SerializeToString(), SAMPLES, tolerance=1e-9)
    printed = capsys.readouterr()
    assert "stays fp32" in printed.out
    assert "trying each layer" in printed.err
    assert set(bits_of(small).values()) == {32}
    assert small.precision == "full"
    np.testing.assert_array_equal(small.run(SAMPLES[0])["y"], load(encoder()).run(SAMPLES[0])["y"])


def test_four_bits(tmp_path):
    small = quantize(encoder(), SAMPLES, 0.3, bits=4)
    assert {layer.bits for layer in small.report.layers if layer.kind == "product"} == {4}
    small.save(tmp_path / "small.tar")
    assert (tmp_path / "small.tar").stat().st_size < 0.27 * encoder().ByteSize()
    feeds = {"ids": sentences(1, 1, seed=5)}
    y = sprat.load(tmp_path / "small.tar").run(feeds)["y"]
    assert 0.01 < relative_error(y, run_onnxruntime(encoder(), feeds)[0]) < 0.3


def test_the_same_samples_give_the_same_file(tmp_path):
    for threads in (1, 3):
        quantize(encoder(), SAMPLES, 0.005, threads=threads).save(tmp_path / f"{threads}.tar")
    assert (tmp_path / "1.tar").read_bytes() == (tmp_path / "3.tar").read_bytes()


@pytest.mark.parametrize(
    "samples",
    [{"ids": sentences(8)}, {"ids": sentences(8)[:, None]}, sentences(8), iter(SAMPLES)],
    ids=["batch", "stack", "array", "iterator"],
)
def test_forms_of_samples(samples):
    report = quantize(encoder(), samples, 0.1).report
    assert (report.samples, report.held_out) == (8, 2)
    assert report.error == quantize(encoder(), SAMPLES, 0.1).report.error


def test_one_sample_cannot_be_held_out():
    assert "none could be held out" in str(quantize(encoder(), SAMPLES[:1]).report)


def test_a_branch_that_no_sample_takes_stays_fp32():
    rng = np.random.default_rng(0)
    branches = {
        f"{name}_branch": make_graph(
            node("MatMul", f"x {name}.w", name, name=name),
            {},
            constants={f"{name}.w": weights(rng, WIDTH, WIDTH)},
        )
        for name in ("then", "else")
    }
    inputs = {"x": (np.float32, ["n", WIDTH]), "c": (np.bool_, [])}
    model = make_model(node("If", "c", **branches), inputs)
    bits = bits_of(quantize(model, {"x": normal(rng, 8, WIDTH), "c": np.array(True)}, 0.1))
    assert bits["then"] < 32 == bits["else"]


def test_labels_must_not_change():
    rng = np.random.default_rng(0)
    nodes = [node("MatMul", "x w", "scores"), node("ArgMax", "scores", axis=1)]
    inputs = {"x": (np.float32, ["n", WIDTH])}
    model = make_model(nodes, inputs, constants={"w": weights(rng, WIDTH, WIDTH)})
    x = normal(rng, 500, WIDTH)
    np.testing.assert_array_equal(quantize(model, x, 0.5).run(x)["y"], load(model).run(x)["y"])


def test_it_is_another_model_for_frozen_states():
    model = load(product())
    state = model.state(carry={"y": "x"})
    state.run({"x": np.ones((1, WIDTH), np.float32)})
    small = sprat.quantize(model, normal(np.random.default_rng(0), 8, WIDTH), 0.1, verbose=False)
    with pytest.raises(sprat.Error, match="another model"):
        small.state(carry={"y": "x"}).thaw(state.freeze())


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "needs samples"),
        ([SAMPLES[0], {"ids": np.ones((1, 3), np.float32)}], {}, "sample 2.*ids"),
        ([{"idz": sentences(1)}], {}, "idz"),
        (SAMPLES, {"tolerance": 0}, "above 0"),
        (SAMPLES, {"tolerance": np.nan}, "above 0"),
        (SAMPLES, {"bits": 5}, "4, 7, 8 or 16"),
    ],
)
def test_bad_arguments(samples, options, message):
    with pytest.raises(sprat.Error, match=message):
        quantize(encoder(), samples, **options)


def test_a_rounded_model_is_refused():
    with pytest.raises(sprat.Error, match="at full precision"):
        sprat.quantize(load(encoder(), "int8"), SAMPLES)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = encoder()
    model.graph.node[1].name = "\x1b[2Jq0"
    onnx.save(model, "model.onnx")
    np.savez("samples.npz", ids=sentences(8))
    table = call("quantize", "model.onnx", "small.nnef.tar", "samples.npz").stdout
    assert "\\x1b[2Jq0" in table and "on 2 held out" in table and "speed" in table
    quantize(model).save("same.nnef.tar")
    assert (tmp_path / "small.nnef.tar").read_bytes() == (tmp_path / "same.nnef.tar").read_bytes()
    for index, feeds in enumerate(SAMPLES[:3]):
        np.save(f"{index}.npy", feeds["ids"])
    report = call_json("quantize", "model.onnx", "s.tar", "0.npy", "1.npy", "2.npy", "--bits", 16)
    assert (report["samples"], report["held_out"]) == (3, 1)
    assert {layer["bits"] for layer in report["layers"]} == {16}
    assert "samples come after" in failure("quantize", "model.onnx", "0.npy", "1.npy", code=2)
