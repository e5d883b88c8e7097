"""What a model costs besides its warm runs: time to load, and memory."""

from bench.onnx_rows import zoo_row
from bench.row import Row

CASES = {"resnet50": "1", "mobilenetv2": "1", "minilm": "1x128", "bert": "1x128"}
# Winograd's transformed weights are larger, so a model that has them may take half as much again.
MEMORY_TARGETS = {"resnet50": 1 / 1.5}


def _row(model: str, measure: str, target: float) -> Row:
    return zoo_row(
        f"{measure}/{model}", model, CASES[model], measure=measure, target=target, network=False
    )


ROWS = [
    *(_row(model, "load", target=2.0) for model in CASES),
    *(_row(model, "memory", MEMORY_TARGETS.get(model, 1.0)) for model in CASES),
]
