"""Lower precision by the caller's choice: sprat's precision="fast" against OpenVINO's bf16."""

from functools import partial

from bench import engines
from bench.onnx_rows import one_run, zoo_row

ENGINES = {
    "sprat": one_run(partial(engines.sprat, precision="fast")),
    "onnxruntime": one_run(engines.onnxruntime),
    "openvino": one_run(partial(engines.openvino, precision="bf16")),
}

# ONNX Runtime stays at fp32, as the reference for the error.
ROWS = [
    zoo_row(
        f"fast/{model}",
        model,
        case,
        engines=ENGINES,
        network=False,
        tolerance=5e-2,
        target=1.3,
    )
    for model, case in (("resnet50", "1"), ("bert", "1x128"))
]
