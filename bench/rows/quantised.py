"""Models with 8-bit, 4-bit and half-precision weights."""

from bench.onnx_rows import zoo_row

ROWS = [
    zoo_row("minilm-int8", "minilm-int8", "1x128", target=1.6),
    zoo_row("distilbert-int8", "distilbert-int8", "1x128", target=1.6),
    zoo_row("resnet18-qdq", "resnet18-qdq", "1", target=1.3),
    zoo_row("minilm-fp16", "minilm-fp16", "1x128", target=1.0),
    zoo_row("minilm-q4", "minilm-q4", "1x128", target=1.0),
]
