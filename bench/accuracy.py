"""Errors against float64, and how often the fast algorithms fall back.

python -m bench.accuracy [MODEL.CASE ...]

The float64 result is sprat's, on a copy of the model in doubles and with no rewrite. Its plain
loops share no arithmetic with the tuned kernels, and ONNX Runtime has no float64 convolution.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import sprat
from bench import engines, zoo
from bench.row import distance

SUBJECTS = (
    "resnet18.1",
    "resnet50.1",
    "mobilenetv3.1",
    "efficientnet-b0.1",
    "minilm.1x128",
    "distilbert.1x128",
    "wav2vec2.1s",
)


def in_doubles(path: Path) -> bytes:
    model = onnx.load(path)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        if tensor.data_type == TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    for port in [*graph.input, *graph.output]:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.DOUBLE
    return bytes(model.SerializeToString())


def report(name: str, case: str) -> None:
    path, feeds = zoo.model(name), zoo.feeds(name, case)
    wide = {key: x.astype(np.float64) if x.dtype == np.float32 else x for key, x in feeds.items()}
    exact = sprat.load(in_doubles(path), plain=True).run(wide)
    model = sprat.load(path)
    results = (
        model.run(feeds),
        engines.onnxruntime(path, threads=1).run(feeds),
    )
    errors = [max(distance(result[key], exact[key]) for key in exact) for result in results]
    steps = model.profile(feeds)
    share = sum(step.recomputed for step in steps) / sum(step.multiply_adds for step in steps)
    print(
        f"| {name} | {' | '.join(f'{error:.1e}' for error in errors)} | {share:.2%} |", flush=True
    )


if __name__ == "__main__":
    print("| model | sprat | ONNX Runtime | work done again |")
    print("|---|---|---|---|")
    for subject in sys.argv[1:] or SUBJECTS:
        report(*subject.split("."))
