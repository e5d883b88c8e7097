"""Text encoders, on full batches of a given shape and on 32 padded sentences."""

from bench.onnx_rows import zoo_row

TARGETS = {
    "minilm/1x16": 1.6,
    "minilm/1x128": 1.6,
    "minilm/8x256": 1.6,
    "bert/1x128": 1.4,
    "minilm-pooled/sentences": 2.0,
    "cross-encoder/sentences": 2.0,
}
OTHERS = ("distilbert/1x128", "t5-encoder/1x128")

ROWS = [
    *(zoo_row(name, *name.split("/"), target=x) for name, x in TARGETS.items()),
    *(zoo_row(name, *name.split("/"), target=1.0) for name in OTHERS),
]
