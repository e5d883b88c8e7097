"""Greedy decoding: a prompt, then a token at a time, with the cache fed back."""

from typing import Any

from bench.engines import LOADERS
from bench.onnx_rows import decoding, zoo_row
from bench.row import Row

STEPS = 32
# ncnn has no inputs that change their shape.
ENGINES = {name: decoding(loader, STEPS) for name, loader in LOADERS.items() if name != "ncnn"}


def _row(model: str, **fields: Any) -> Row:
    return zoo_row(model, model, "prompt", engines=ENGINES, **fields)


ROWS = [
    _row("whisper-decoder", target=2.0),
    _row("distilgpt2", target=1.3),
    _row("smollm2-q4", target=1.3),
    _row("t5-decoder", target=1.0),
]
