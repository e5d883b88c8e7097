"""Lower-precision forms of other models in the zoo, made by ONNX Runtime's own tools."""

from pathlib import Path

import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

from bench import zoo
from bench.zoo import Cases, Feeds, samples


def half(path: Path, source: str) -> Cases:
    model = OnnxModel(onnx.load(zoo.model(source)))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))
    return zoo.cases(source)


def _fold_transposed_weights(graph: onnx.GraphProto) -> None:
    """Gives a tied output layer a matrix of its own, since the quantiser skips computed ones."""
    weights = {weight.name: weight for weight in graph.initializer}
    for node in [n for n in graph.node if n.op_type == "Transpose" and n.input[0] in weights]:
        order = node.attribute[0].ints if node.attribute else None
        folded = numpy_helper.to_array(weights[node.input[0]]).transpose(order)
        graph.initializer.append(numpy_helper.from_array(folded, node.output[0]))
        graph.node.remove(node)


def four_bit(path: Path, source: str) -> Cases:
    model = onnx.load(zoo.model(source))
    _fold_transposed_weights(model.graph)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
    return zoo.cases(source)


def dynamic_int8(path: Path, source: str) -> Cases:
    # ONNX Runtime's dynamically quantised convolutions are slower than its fp32 ones.
    quantization.quantize_dynamic(zoo.model(source), path, ["MatMul", "Gemm", "Gather"])
    return zoo.cases(source)


class _Photos:
    def __init__(self) -> None:
        self._photos = iter(samples.photos(len(samples.PHOTOS)))

    def get_next(self) -> Feeds | None:
        photo = next(self._photos, None)
        return None if photo is None else {"pixel_values": photo[None]}


def qdq(path: Path, source: str) -> Cases:
    quantization.quantize_static(
        zoo.model(source),
        path,
        _Photos(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return zoo.cases(source)
