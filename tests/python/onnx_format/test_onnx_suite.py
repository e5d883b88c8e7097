"""ONNX's own tests, and the outside cases under SPRAT_CASES, plain, rewritten and saved."""

import re
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import sprat
from helpers import assert_same
from onnx_cases import DATA, read_data_sets
from outside import case_folders

# These must fail as unsupported, which also keeps this list from growing stale.
REFUSED = re.compile(
    "|".join(
        [
            # Training.
            r"test_(adagrad|adam|momentum|nesterov_momentum|gradient_of_add).*",
            r"test_image_decoder_.*",
        ]
    )
)

# The expected values are NumPy's random stream, so only the types and shapes can match.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


def inverse_dft(feeds):
    signal = feeds["x"].astype(np.float64)
    result = np.fft.ifft(signal[..., 0] + 1j * signal[..., 1], axis=1)
    return np.stack([result.real, result.imag], -1).astype(np.float32)


def unpool(feeds):
    result = np.zeros(feeds["output_shape"], np.float32)
    result.flat[feeds["xI"].flatten()] = feeds["xT"].flatten()
    return result


# The stored values are wrong, so these are compared with the right ones, at the same tolerance.
CORRECTED = {
    # Stored with float32 rounding errors of 1.9e-7 where the result is 0; the tolerance is 1e-7.
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
    # As corrected in onnx 1.24, with which ONNX Runtime agrees.
    "test_resize_downsample_scales_linear_align_corners": lambda _: np.float32([[[[1, 4]]]]),
    "test_resize_downsample_scales_cubic_align_corners": lambda _: np.float32(
        [[[[1, 2.5, 4], [7, 8.5, 10], [13, 14.5, 16]]]]
    ),
    "test_maxunpool_export_with_output_shape": unpool,
}


@pytest.fixture(params=["rewritten", "plain", "saved"])
def load(request, tmp_path_factory):
    def through_a_file(path):
        saved = tmp_path_factory.getbasetemp() / "model.nnef.tar"
        sprat.load(path).save(saved)
        return sprat.load(saved)

    if request.param == "saved":
        return through_a_file
    return partial(sprat.load, plain=request.param == "plain")


def folders(*roots):
    found = [path for root in roots for path in sorted(root.iterdir()) if path.is_dir()]
    return [pytest.param(path, id=path.name) for path in found]


def check_case(name, path, data_sets, load, rtol, atol):
    if REFUSED.fullmatch(name):
        with pytest.raises(sprat.Error, match="unsupported|not supported"):
            load(path).run(next(iter(data_sets))[0])
        return
    model = load(path)
    for feeds, expected in data_sets:
        results = model.run(feeds)
        if name in CORRECTED:
            expected = dict.fromkeys(expected, CORRECTED[name](feeds))
        for key, value in expected.items():
            if RANDOM.fullmatch(name):
                assert (results[key].dtype, results[key].shape) == (value.dtype, value.shape)
                continue
            compare = partial(np.testing.assert_allclose, rtol=rtol, atol=atol)
            assert_same(results[key], value, compare_floats=compare)


@pytest.mark.parametrize(
    "folder",
    folders(*(DATA / name for name in ("node", "pytorch-converted", "pytorch-operator", "simple"))),
)
def test_standard(folder, load):
    check_case(folder.name, folder / "model.onnx", read_data_sets(folder), load, 1e-3, 1e-7)


LIGHT = [pytest.param(path, id=path.stem) for path in sorted(DATA.glob("light/*.onnx"))]


@pytest.mark.parametrize("path", LIGHT)
def test_light(path, load):
    model = load(path)
    (image,) = model.inputs
    count = np.prod(image.shape)
    feeds = {image.name: (np.arange(count).reshape(image.shape) / count).astype(np.float32)}
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    (result,) = model.run(feeds).values()
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-7)


def with_random_weights(model):
    """The light models fill their weights with one number, so all their classes score the same."""
    graph = model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    reshaped = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Reshape"}
    weights = {node.input[1] for node in graph.node if node.op_type in ("Conv", "Gemm")}
    weights = {reshaped.get(name, name) for name in weights}
    # A period that is prime repeats in no two rows, and is quicker than 100 million draws.
    pattern = np.random.default_rng(0).standard_normal(100_003, np.float32)
    for node in [node for node in graph.node if node.output[0] in weights]:
        shape = numpy_helper.to_array(shapes[node.input[0]])
        fan_in = np.prod(shape) / max(shape[:2] if shape[0] == 1 else shape[:1])
        values = np.resize(pattern * np.float32((2 / fan_in) ** 0.5), shape)
        graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":  # which would hide all but the best class
        graph.node[-1].op_type = "Identity"
        del graph.node[-1].attribute[:]
    model.ir_version = max(model.ir_version, 4)
    return model


@pytest.mark.parametrize("path", LIGHT)
def test_light_with_random_weights_agrees_with_onnxruntime(path):
    content = with_random_weights(onnx.load(path)).SerializeToString()
    model = sprat.load(content)
    (image,) = model.inputs
    feeds = {image.name: np.random.default_rng(1).standard_normal(image.shape, np.float32)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(content, options).run(None, feeds)
    (result,) = model.run(feeds).values()
    # Measured against the spread of the scores, so that no constant can pass.
    assert np.linalg.norm(result - expected) < 1e-4 * np.linalg.norm(expected - expected.mean())


@pytest.mark.parametrize("folder", case_folders("reported/"))
def test_reported(folder, load):
    check_case(folder.name, folder / "model.onnx", read_data_sets(folder), load, 1e-4, 1e-4)


def read_tract_data(folder):
    arrays = dict(np.load(folder / "io.npz"))
    renamed = {
        "byte_sb_bidi_lstm": {"Add_26": "output"},
        "keras_dense": {"input": "main_input_input", "output": "dense_1"},
    }.get(folder.name, {})
    arrays = {renamed.get(key, key): value for key, value in arrays.items()}
    graph = onnx.load(folder / "model.onnx").graph
    feeds = {port.name: arrays[port.name] for port in graph.input if port.name in arrays}
    expected = {port.name: arrays[port.name] for port in graph.output if port.name in arrays}
    if folder.name.startswith("qtdnn"):
        feeds = {key: np.pad(x, [(1, 1), (0, 0)], "edge") for key, x in feeds.items()}
    if "regressor" in folder.name:
        expected = {key: y.astype(np.float32).reshape(1, 1) for key, y in expected.items()}
    assert expected
    return [(feeds, expected)]


@pytest.mark.parametrize("folder", case_folders("tract/onnx/"))
def test_tract(folder, load):
    check_case(folder.name, folder / "model.onnx", read_tract_data(folder), load, 5e-4, 1e-4)
