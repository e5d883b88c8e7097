"""Building small ONNX models, and running them on sprat and on its peers."""

import lzma

import numpy as np
import onnx
from onnx import helper, numpy_helper

import sprat

OPSET = 23


def node(op, inputs, outputs="y", domain="", **attributes):
    """`node("Gather", "x i", "y", axis=1)`. Names are a list, or a string in which `_` is a gap."""

    def names(given):
        return ["" if n == "_" else n for n in given.split()] if isinstance(given, str) else given

    attributes = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
    }
    return helper.make_node(op, names(inputs), names(outputs), domain=domain, **attributes)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def port(name, like):
    """`like` is an array, a list of arrays, `(dtype, shape)`, or None for no declared type.

    A shape holds sizes and symbols, or is None for an unknown rank.
    """
    if like is None:
        return helper.make_empty_tensor_value_info(name)
    if isinstance(like, onnx.TypeProto):
        return helper.make_value_info(name, like)
    if isinstance(like, list):
        return helper.make_tensor_sequence_value_info(name, element_type(like[0].dtype), None)
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def make_graph(nodes, inputs, outputs=None, constants=None):
    """`inputs` maps names to what `port` takes. The outputs default to the last node's."""
    nodes = nodes if isinstance(nodes, list) else [nodes]
    if outputs is None:
        outputs = [name for name in nodes[-1].output if name]
    if not isinstance(outputs, dict):
        outputs = dict.fromkeys(outputs.split() if isinstance(outputs, str) else outputs)
    return helper.make_graph(
        nodes,
        "graph",
        [port(name, like) for name, like in inputs.items()],
        [port(name, like) for name, like in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )


def make_model(nodes, inputs, outputs=None, constants=None, opset=OPSET, functions=()):
    graph = make_graph(nodes, inputs, outputs, constants)
    domains = {n.domain for n in graph.node} | {f.domain for f in functions}
    opsets = [helper.make_opsetid(d, 1) for d in sorted(domains - {""})]
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", opset), *opsets],
        functions=functions,
        ir_version=10,
    )


def run_sprat(model, feeds, **options):
    """The outputs as a list, as from the other two."""
    loaded = sprat.load(model.SerializeToString(), **options)
    results = loaded.run(feeds)
    return [results[output.name] for output in loaded.outputs]


def run_reference(model, feeds):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, feeds)


def run_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def relative_error(actual, expected):
    """In the L2 norm. Infinite unless NaNs and infinities match."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    same_elsewhere = np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    if not same_elsewhere or not np.isfinite(actual[finite]).all():
        return np.inf
    scale = np.abs(expected[finite]).max(initial=0.0)
    if scale == 0:
        return float(np.linalg.norm(actual[finite]))
    actual, expected = actual[finite] / scale, expected[finite] / scale
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def is_float(dtype):
    return "float" in dtype.name


def assert_same(actual, expected, tolerance=1e-5, compare_floats=None):
    """Types and shapes are equal, floats within the relative error, and all else exactly."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance, compare_floats)
    else:
        expected = np.asarray(expected)
        if expected.dtype.kind == "U":
            expected = expected.astype(object)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not is_float(expected.dtype):
            np.testing.assert_array_equal(actual, expected)
        elif compare_floats:
            compare_floats(actual.astype(np.float64), expected.astype(np.float64))
        else:
            assert relative_error(actual, expected) <= tolerance


def check(model, feeds, expected=run_reference, tolerance=1e-5):
    """Compares sprat, with and without rewrites, with a list of results or with a peer's."""
    if callable(expected):
        expected = expected(model, feeds)
    for plain in (True, False):
        assert_same(run_sprat(model, feeds, plain=plain), list(expected), tolerance)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def lowered(model):
    return [n.op for n in sprat.load(model.SerializeToString()).describe().nodes]


def check_threads(model, feeds):
    alone = run_sprat(model, feeds, threads=1)
    np.testing.assert_array_equal(alone[0], run_sprat(model, feeds, threads=3)[0])


def crc(data):
    """CRC-64/XZ, as liblzma puts it in front of a stream's index."""
    packed = lzma.compress(data, check=lzma.CHECK_CRC64, preset=0)
    index = 4 * (int.from_bytes(packed[-8:-4], "little") + 1)
    return packed[-12 - index - 8 : -12 - index]
