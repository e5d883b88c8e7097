"""precision="fast" and "int8"."""

import numpy as np
import onnx
import pytest
from scipy.linalg import block_diag, hadamard

import sprat
import sprat.onnxruntime
from command import call_json
from helpers import make_model, node, normal, relative_error, run_onnxruntime
from nnef_files import dat, write_folder
from precision_models import WIDTH, encoder, load, needs, product, sentences, weights

# The errors of one layer lie between these. The lower one shows that it was rounded at all.
ERRORS = {"fast": (1e-5, 1.5e-3), "int8": (2e-3, 0.03)}
both = pytest.mark.parametrize("precision", [pytest.param(p, marks=needs(p)) for p in ERRORS])


def assert_rounded(actual, expected, precision):
    low, high = ERRORS[precision]
    assert low < relative_error(actual, expected) < high


def check_rounded(model, x, precision):
    one, three = (load(model, precision, threads=t).run(x)["y"] for t in (1, 3))
    np.testing.assert_array_equal(one, three)
    feeds = {model.graph.input[0].name: x}
    assert_rounded(one, run_onnxruntime(model, feeds)[0], precision)


@both
@pytest.mark.parametrize("seed", range(12))
def test_products(precision, seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.integers(41, 150), 4 * rng.integers(24, 230), rng.integers(96, 300)
    transposed = seed % 2
    w = weights(rng, columns, depth)
    nodes = [
        node("Gemm", "x w b", "sum", transB=transposed, alpha=0.5),
        node(["Relu", "Tanh", "Identity"][seed % 3], "sum"),
    ]
    constants = {"w": w if transposed else w.T, "b": normal(rng, columns) / 10}
    x = normal(rng, rows, depth)
    check_rounded(make_model(nodes, {"x": x}, constants=constants), x, precision)


@both
@pytest.mark.parametrize("seed", range(16))
def test_convolutions(precision, seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 2
    taps = [int(rng.choice([1, 2, 3, 5])) for _ in range(rank)]
    inputs, outputs = 4 * rng.integers(24, 50), rng.integers(96, 150)
    attributes = {
        "strides": rng.integers(1, 3, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": [int(rng.integers(0, size)) for size in taps * 2],
    }
    x = normal(rng, 2, inputs, *([90] if rank == 1 else [10, 10]))
    constants = {"w": weights(rng, outputs, inputs, *taps), "b": normal(rng, outputs) / 10}
    nodes = [node("Conv", "x w b", "sum", **attributes), node("Relu", "sum")]
    check_rounded(make_model(nodes, {"x": x}, constants=constants), x, precision)


@both
def test_an_encoder(precision):
    check_rounded(encoder(), sentences(2, 70), precision)


@needs("int8")
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_few_rows(rows):
    check_rounded(product(200, 130), normal(np.random.default_rng(1), rows, 200), "int8")


@needs("int8")
def test_loud_channels_do_not_drown_the_others():
    rng = np.random.default_rng(1)
    x, w = normal(rng, 50, 384), weights(rng, WIDTH, 384).T
    x[:, [5, 200]] *= 60
    w[[5, 200]] /= 10
    check_rounded(product(384, w=w), x, "int8")


@both
@pytest.mark.parametrize("other", [0, 1e-30, 1e25, np.inf, np.nan])
def test_no_row_affects_another(precision, other):
    model, x = load(product(400), precision), normal(np.random.default_rng(1), 60, 400)
    before = model.run(x)["y"]
    x[7] *= np.float32(other)
    after = model.run(x)["y"]
    np.testing.assert_array_equal(np.delete(after, 7, 0), np.delete(before, 7, 0))
    if np.isfinite(other):
        assert relative_error(after[7], before[7].astype(float) * other) < ERRORS[precision][1]
    else:
        assert np.isnan(after[7]).all()


@both
@pytest.mark.parametrize("taps", [1, 3])
def test_nan_passes_a_convolution_and_its_relu(precision, taps):
    rng = np.random.default_rng(1)
    x = normal(rng, 2, WIDTH, 9, 9)
    nodes = [node("Conv", "x w", "sum"), node("Relu", "sum")]
    model = make_model(nodes, {"x": x}, constants={"w": weights(rng, WIDTH, WIDTH, taps, taps)})
    x[0, 17, 4, 4] = np.nan
    y = load(model, precision).run(x)["y"]
    np.testing.assert_array_equal(np.isnan(y), np.isnan(load(model).run(x)["y"]))
    assert np.isnan(y).sum() == WIDTH * taps * taps


@both
def test_no_item_of_a_batch_affects_another(precision):
    model, ids = load(encoder(), precision), sentences(3, 64)
    before = model.run(ids)["y"]
    ids[1:] = sentences(2, 64, seed=2)
    np.testing.assert_array_equal(model.run(ids)["y"][0], before[0])


@both
def test_exact_sums_and_certain_signs_are_kept(precision):
    rng = np.random.default_rng(1)
    w, x = normal(rng, 256, WIDTH), np.round(8 * normal(rng, 50, 256))
    y = load(product(256, w=np.round(3 * w)), precision).run(x)["y"]
    np.testing.assert_array_equal(y, x @ np.round(3 * w))
    y = load(product(256, w=np.maximum(w - 1, 0)), precision).run(np.maximum(x - 16, 0))["y"]
    assert y.min() == 0


@needs("int8")
def test_a_layer_that_would_lose_much_stays_wider():
    rng = np.random.default_rng(1)
    sizes = np.logspace(-3, 3, WIDTH, dtype=np.float32)
    model = product(w=weights(rng, WIDTH, WIDTH) / sizes[:, None])
    x = normal(rng, 50, WIDTH) * sizes
    assert relative_error(load(model, "int8").run(x)["y"], load(model).run(x)["y"]) < 1.5e-3


@needs("int8")
@pytest.mark.parametrize(("bits", "most_bytes"), [(8, 1.2), (16, 5)])
def test_the_fp32_weights_are_not_kept(bits, most_bytes):
    model, x = product(2048, 2560), np.ones((50, 2048), np.float32)
    before = sprat.memory_used()
    if bits == 8:
        loaded = load(model, "int8", threads=1)
    else:
        loaded = sprat.quantize(load(model, threads=1), [x], bits=16, verbose=False)
    loaded.run(x)
    loaded.trim()
    assert sprat.memory_used() - before < most_bytes * 2048 * 2560


@needs("int8")
def test_weights_that_are_gone_cannot_be_selected():
    with pytest.raises(sprat.Error, match="'w' is not kept"):
        load(product(), "int8").select(["w"])


@needs("int8")
def test_a_saved_model_has_the_same_results(tmp_path):
    model = load(encoder(), "int8")
    model.save(tmp_path / "small.tar")
    assert (tmp_path / "small.tar").stat().st_size < 0.4 * encoder().ByteSize()
    again = sprat.load(tmp_path / "small.tar", precision="int8")
    np.testing.assert_array_equal(again.run(sentences(2))["y"], model.run(sentences(2))["y"])
    assert sprat.load(tmp_path / "small.tar").precision == "int8"


@pytest.mark.parametrize(("bits", "most"), [(7, 63), (8, 127)])
def test_stored_codes_mean_what_the_manual_says(bits, most, tmp_path):
    rng, blocks = np.random.default_rng(1), [128, 128, 128, 64, 32, 16, 4, 4]
    codes = rng.integers(-most, most + 1, (WIDTH, sum(blocks)), np.int8)
    scales, factors = (rng.uniform(1, 2, count).astype(np.float32) for count in codes.shape)
    body = f"""x = external<scalar>(shape = [50, {sum(blocks)}]);
        c = variable<integer>(label = 'c', shape = {list(codes.shape)});
        s = variable<scalar>(label = 's', shape = [{WIDTH}]);
        f = variable<scalar>(label = 'f', shape = [{sum(blocks)}]);
        w = sprat_decode_weights(c, s, f, bits = {bits});
        y = matmul(x, w, transposeB = true);"""
    text = f"version 1.0; extension sprat_core 1; graph g(x) -> (y) {{ {body} }}"
    files = {"graph.nnef": text, "c.dat": dat(codes), "s.dat": dat(scales), "f.dat": dat(factors)}
    write_folder(tmp_path, files)
    x = normal(rng, 50, sum(blocks))
    expected = x @ (codes @ block_diag(*map(hadamard, blocks)) * factors * scales[:, None]).T
    assert relative_error(sprat.load(tmp_path, plain=True).run(x)["y"], expected) < 1e-5
    assert relative_error(sprat.load(tmp_path).run(x)["y"], expected) < ERRORS["int8"][1]


@both
def test_a_quantised_file_keeps_its_arithmetic(precision):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 256, (50, 256), np.uint8)
    w = rng.integers(-128, 128, (256, WIDTH), np.int8)
    model = make_model(node("MatMulInteger", "x w"), {"x": x}, constants={"w": w})
    np.testing.assert_array_equal(load(model, precision).run(x)["y"], x.astype(int) @ w)


@both
def test_a_stream(precision, tmp_path):
    rng = np.random.default_rng(1)
    nodes = [node("Conv", "x w", "h", pads=[4, 0], dilations=[2]), node("Conv", "h v")]
    constants = {"w": weights(rng, WIDTH, WIDTH, 3), "v": weights(rng, WIDTH, WIDTH, 1)}
    model = make_model(nodes, {"x": (np.float32, [1, WIDTH, "T"])}, constants=constants)
    x = normal(rng, 1, WIDTH, 192)
    stream = load(model, precision).stream("T", 64)
    first = stream.push(x[..., :64])["y"]
    stream.save(tmp_path / "pulsed.tar")
    thawed = sprat.load(tmp_path / "pulsed.tar", precision=precision).stream()
    thawed.thaw(stream.freeze())
    rest = stream.push(x[..., 64:])["y"]
    np.testing.assert_array_equal(thawed.push(x[..., 64:])["y"], rest)
    assert_rounded(np.concatenate([first, rest], 2), load(model).run(x)["y"], precision)


@both
def test_a_rank_profile(precision, tmp_path):
    rng = np.random.default_rng(1)
    nodes = [node("MatMul", "x w", "h"), node("ReduceMax", "h axes", keepdims=0)]
    constants = {"w": weights(rng, WIDTH, WIDTH), "axes": np.array([1])}
    model = make_model(nodes, {"x": (np.float32, ["n", WIDTH])}, constants=constants)
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "p.profile").write_text(
        'rank-profile p {\n onnx-model m {\n file: m.onnx\n input "x": attribute(x)\n }\n'
        " first-phase { expression: sum(onnx(m).y) }\n}"
    )
    x = normal(rng, 64, 1, WIDTH)
    column = sprat.Batch.from_numpy(x, f"tensor<float>(d0[1],d1[{WIDTH}])")
    profile = sprat.RankProfile.load(tmp_path / "p.profile", precision=precision)
    hits = profile.rank({}, {"x": column}, top=64)
    assert_rounded(hits.scores, (x[hits.indices, 0] @ constants["w"]).max(1), precision)


@both
def test_the_other_interfaces(precision, tmp_path):
    onnx.save(product(), tmp_path / "m.onnx")
    x = normal(np.random.default_rng(1), 50, WIDTH)
    options = sprat.onnxruntime.SessionOptions()
    options.add_session_config_entry("sprat.precision", precision)
    (y,) = sprat.onnxruntime.InferenceSession(tmp_path / "m.onnx", options).run(None, {"x": x})
    np.testing.assert_array_equal(y, load(product(), precision).run(x)["y"])
    info = call_json("info", tmp_path / "m.onnx", "--precision", precision)
    assert info["precision"] == precision


def test_the_default_is_full():
    assert load(encoder()).precision == "full"


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="'full', 'fast' or 'int8'"):
        sprat.load(b"", precision="half")
