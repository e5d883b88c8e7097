"""sprat.onnxruntime and sprat.backend. Tests that take `ort` run on ONNX Runtime itself too."""

import importlib
import json
import multiprocessing
import pickle
import queue
import subprocess
import sys
import threading
from operator import methodcaller
from pathlib import Path

import numpy as np
import onnx.backend.test
import onnxruntime
import pytest
from onnx import TensorProto, helper

import sprat
import sprat.backend
import sprat.onnxruntime
from helpers import assert_same, make_model, node
from test_python_model import endless_model

X = np.array([[1, -2, 3]], np.float32)


def two_outputs():
    model = make_model(
        [node("Relu", "x", "y"), node("Cast", "x", "z", to=TensorProto.INT64)],
        {"x": (np.float32, ["batch", 3])},
        {"y": (np.float32, ["batch", 3]), "z": (np.int64, ["batch", 3])},
    )
    model.producer_name, model.doc_string, model.domain = "maker", "words", "com.example"
    model.model_version = 7
    model.metadata_props.add(key="rate", value="16000")
    return model


SOURCE = two_outputs().SerializeToString()
Y, Z = np.maximum(X, 0), X.astype(np.int64)


@pytest.fixture(params=[sprat.onnxruntime, onnxruntime], ids=["sprat", "onnxruntime"])
def ort(request):
    return request.param


def exceptions(ort):
    if ort is onnxruntime:
        return importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state")
    return ort


def test_run(ort, tmp_path):
    (tmp_path / "m.onnx").write_bytes(SOURCE)
    for source in (SOURCE, tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        session = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
        assert_same(session.run(None, {"x": X}), [Y, Z])
    assert_same(session.run([], {"x": X.tolist()}), [Y, Z])
    assert_same(session.run(["z", "y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)}), [Z, Y])
    assert_same(session.run(output_names=["z"], input_feed={"x": X}), [Z])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_what_a_session_says_of_itself(ort):
    session = ort.InferenceSession(SOURCE)
    ports = session.get_inputs() + session.get_outputs()
    assert [(port.name, port.type, port.shape) for port in ports] == [
        ("x", "tensor(float)", ["batch", 3]),
        ("y", "tensor(float)", ["batch", 3]),
        ("z", "tensor(int64)", ["batch", 3]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.description, meta.domain) == ("maker", "words", "com.example")
    assert (meta.graph_name, meta.version, meta.custom_metadata_map) == (
        "graph",
        7,
        {"rate": "16000"},
    )


def tensor_of(element, shape=None):
    return helper.make_tensor_type_proto(element, shape)


@pytest.mark.parametrize(
    "declared",
    [
        tensor_of(TensorProto.DOUBLE, [None, 2]),
        tensor_of(TensorProto.STRING, []),
        tensor_of(TensorProto.BFLOAT16),
        tensor_of(TensorProto.FLOAT8E4M3FN, [1]),
        helper.make_sequence_type_proto(tensor_of(TensorProto.INT32, [2])),
        helper.make_optional_type_proto(tensor_of(TensorProto.FLOAT)),
    ],
)
def test_types_are_spelt_alike(declared):
    source = make_model(node("Identity", "x"), {"x": declared}, {"y": declared}).SerializeToString()
    ours, theirs = (
        m.InferenceSession(source).get_inputs()[0] for m in (sprat.onnxruntime, onnxruntime)
    )
    assert (ours.type, ours.shape) == (theirs.type, theirs.shape)


def test_exceptions(ort):
    session, errors = ort.InferenceSession(SOURCE), exceptions(ort)
    for expected, call in [
        (ValueError, lambda: session.run(None, {})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X, "w": X})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": Z})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.T})),
        (errors.InvalidArgument, lambda: session.run(["w"], {"x": X})),
        (errors.NoSuchFile, lambda: ort.InferenceSession("missing.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(SOURCE[:-3])),
    ]:
        with pytest.raises(expected):
            call()


def test_session_options(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 1)
    options.add_free_dimension_override_by_name("not in the model", 4)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert ort.InferenceSession(SOURCE, options).get_inputs()[0].shape == [1, 3]
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_options_are_honoured_or_refused():
    ort = sprat.onnxruntime
    assert (
        ort.InferenceSession(SOURCE, ort.SessionOptions(intra_op_num_threads=3)).model.threads == 3
    )
    for call in (
        lambda: ort.SessionOptions().add_session_config_entry("session.x64quantprecision", "0"),
        lambda: ort.SessionOptions().add_initializer("w", None),
        lambda: ort.SessionOptions().register_custom_ops_library("ops.so"),
        lambda: ort.InferenceSession(SOURCE, ort.SessionOptions(optimized_model_filepath="o.onnx")),
        lambda: ort.InferenceSession(SOURCE, ort.SessionOptions(enable_profiling=True)),
        lambda: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
        lambda: ort.set_seed(1),
    ):
        with pytest.raises(ort.NotImplemented):
            call()
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        ort.InferenceSession(SOURCE, providers=[("TensorrtExecutionProvider", {})])


def test_terminate(ort):
    options = ort.RunOptions()
    session = ort.InferenceSession(SOURCE)
    assert_same(session.run(["y"], {"x": X}, options), [Y])
    options.terminate = True
    with pytest.raises(exceptions(ort).Fail):
        session.run(None, {"x": X}, options)


def test_terminate_during_a_run():
    options = sprat.onnxruntime.RunOptions()
    session = sprat.onnxruntime.InferenceSession(endless_model())
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(sprat.onnxruntime.Fail):
        session.run(None, {"x": 1}, options)


def test_ort_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([1, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.is_tensor()) == (
        "cpu",
        x.ctypes.data,
        True,
    )
    value.update_inplace(-X)
    results = ort.InferenceSession(SOURCE).run_with_ort_values(["z"], {"x": value})
    assert_same(results[0].numpy(), -Z)


def test_io_binding(ort):
    session = ort.InferenceSession(SOURCE)
    x, z = X.copy(), np.zeros_like(Z)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, TensorProto.INT64, z.shape, z.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [Z, Y])
    x *= 2
    session.run_with_iobinding(binding)
    assert_same(z, 2 * Z)

    binding.clear_binding_outputs()
    y = ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_same([y.numpy(), binding.get_outputs()[0].numpy()], [Y, Y])


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, answers = ort.InferenceSession(SOURCE, options), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    results, user_data, error = answers.get(timeout=30)
    assert_same(results, [Y])
    assert (user_data, error) == ("mine", "")


def test_a_session_pickles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(SOURCE)
    options = sprat.onnxruntime.SessionOptions(intra_op_num_threads=3)
    sessions = [sprat.onnxruntime.InferenceSession(s, options) for s in (SOURCE, "m.onnx")]
    monkeypatch.undo()
    assert pickle.loads(pickle.dumps(sessions[1])).model.threads == 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.map(methodcaller("run", None, {"x": X}), sessions), [[Y, Z], [Y, Z]])


PROGRAM = """
import importlib.metadata, importlib.util, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.quantization import QuantType
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
session = onnxruntime.InferenceSession(sys.argv[1])
try:
    session.run(None, {"x": [1]})
except InvalidArgument:
    print(type(session).__module__, session.run(["z"], {"x": [[1, 2, 3]]})[0].tolist())
"""


def test_a_program_runs_unchanged(tmp_path):
    (tmp_path / "m.onnx").write_bytes(SOURCE)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "sprat.onnxruntime",
        tmp_path / "program.py",
        tmp_path / "m.onnx",
    ]
    output = subprocess.check_output(command, text=True)
    assert output == "sprat.onnxruntime._session [[1, 2, 3]]\n"


@pytest.mark.models
def test_published_programs_agree_with_onnxruntime(cases, tmp_path):
    options = ["programs", "-t", "1", "-s", "0.01", "--json", tmp_path / "results.json"]
    subprocess.run(
        [sys.executable, "-m", "bench", *options], check=True, cwd=Path(__file__).parents[3]
    )
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [row["errors"]["sprat"] <= 1e-4 for row in rows] == [True] * 4


def test_installing_too_late_is_refused():
    with pytest.raises(sprat.Error, match="imported already"):
        sprat.onnxruntime.install()


def test_backend():
    outputs = sprat.backend.prepare(two_outputs()).run([X])
    assert_same([*outputs, outputs["z"]], [Y, Z, Z])
    assert_same(list(sprat.backend.run_model(two_outputs(), X)), [Y, Z])
    assert_same(list(sprat.backend.run_node(node("Sub", "a b"), [X, Y])), [X - Y])
    assert sprat.backend.is_compatible(two_outputs())
    assert not sprat.backend.is_compatible(make_model(node("Unheard", "x"), {"x": X}))
    assert not sprat.backend.supports_device("CUDA")


def test_backend_under_the_standard_runner():
    runner = onnx.backend.test.BackendTest(sprat.backend)
    for name in ("test_relu_cpu", "test_identity_sequence_cpu"):
        getattr(runner.tests(name), name)()
