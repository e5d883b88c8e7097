"""Lower precision by the caller's choice: every precision of every engine, on trained models.

The row's own figure is precision="int8" on the fp32 file. The peers' 8-bit files are made by ONNX
Runtime's tools. `bench.precision_page` works out the other ratios.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench import engines, zoo
from bench.engines import Loader
from bench.row import Engine, Row, Run
from bench.zoo import Feeds

QUANTIZE_TOLERANCE = 0.06
TRANSFORMER, CONVOLUTIONAL, MOBILE = "transformers", "convolutional", "mobile"
MODELS = {
    "minilm": ("1x128", TRANSFORMER),
    "bert": ("1x128", TRANSFORMER),
    "t5-encoder": ("1x128", TRANSFORMER),
    "vit": ("1", TRANSFORMER),
    "dinov2": ("1", TRANSFORMER),
    "whisper-encoder": ("30s", TRANSFORMER),
    "wav2vec2": ("1s", TRANSFORMER),
    "resnet18": ("1", CONVOLUTIONAL),
    "resnet50": ("1", CONVOLUTIONAL),
    "mobilenetv3": ("1", MOBILE),
    "efficientnet-b0": ("1", MOBILE),
}
TEXT_ENCODERS = ("minilm", "bert", "t5-encoder")
TARGETS = {TRANSFORMER: 1.8, CONVOLUTIONAL: 1.15, MOBILE: None}


class Job(NamedTuple):
    files: dict[str, Path]
    feeds: Feeds


def peers_file(name: str, kind: str, folder: Path) -> Path:
    from bench.zoo import quantised

    path = folder / f"{name}-int8.onnx"
    (quantised.dynamic_int8 if kind == TRANSFORMER else quantised.qdq)(path, name)
    return path


def _quantize(name: str, folder: Path) -> Path:
    """From eight passages, cut to 128 tokens with their closing one."""
    import sprat

    places = [*range(127), -1]
    passages = {key: x[:, places] for key, x in zoo.feeds(name, "8x256").items()}
    path = folder / "quantized.nnef.tar"
    sprat.quantize(zoo.model(name), passages, QUANTIZE_TOLERANCE, verbose=False).save(path)
    return path


def _prepare(name: str, folder: Path) -> Job:
    case, kind = MODELS[name]
    files = {"fp32": zoo.model(name), "int8": peers_file(name, kind, folder)}
    if name in TEXT_ENCODERS:
        files["quantized"] = _quantize(name, folder)
    return Job(files, zoo.feeds(name, case))


def _on(file: str, loader: Loader) -> Engine:
    def engine(job: Job, threads: int) -> Run:
        return partial(loader(job.files[file], threads, job.feeds).call, job.feeds)

    return engine


def _reference(job: Job) -> Any:
    return engines.onnxruntime(job.files["fp32"], 1).call(job.feeds)


def _row(name: str, kind: str) -> Row:
    runners = {
        "sprat": _on("fp32", partial(engines.sprat, precision="int8")),
        "sprat full": _on("fp32", engines.sprat),
        "sprat fast": _on("fp32", partial(engines.sprat, precision="fast")),
        "onnxruntime": _on("fp32", engines.onnxruntime),
        "openvino": _on("fp32", engines.openvino),
        "openvino bf16": _on("fp32", partial(engines.openvino, precision="bf16")),
        "onnxruntime int8": _on("int8", engines.onnxruntime),
        "openvino int8": _on("int8", engines.openvino),
    }
    if name in TEXT_ENCODERS:
        runners["sprat quantize"] = _on("quantized", engines.sprat)
    if kind != TRANSFORMER:
        runners["ncnn"] = _on("fp32", engines.ncnn)
    own = tuple(engine for engine in runners if engine.startswith("sprat "))
    # Errors are a result here, so hardly any is too large to be timed.
    return Row(
        f"int8/{name}",
        partial(_prepare, name),
        runners,
        reference=_reference,
        tolerance=2,
        own=own,
        target=TARGETS[kind],
    )


ROWS = [_row(name, kind) for name, (_, kind) in MODELS.items()]
