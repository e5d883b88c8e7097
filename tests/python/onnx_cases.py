"""Reading test cases in the layout of ONNX's own."""

from pathlib import Path

import onnx
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend/test/data"


def read_value(path, declared):
    kind = declared.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))


def read_data_sets(folder):
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in weights]
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        yield tuple(
            {p.name: read_value(data / f"{kind}_{i}.pb", p.type) for i, p in enumerate(ports)}
            for kind, ports in (("input", inputs), ("output", graph.output))
        )
