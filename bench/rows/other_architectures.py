"""Architectures unlike those of the other rows, at odd sizes: a check that the speed is general."""

from bench.onnx_rows import zoo_row

NAMES = ("convnext", "densenet", "swin", "regnet", "inception", "ghostnet")
ROWS = [zoo_row(name, name, "1", target=1.2) for name in NAMES]
