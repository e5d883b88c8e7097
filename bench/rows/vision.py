"""Image models, on one photograph."""

from bench.onnx_rows import zoo_row

TARGETS = {
    "resnet18": 2.0,
    "vgg16": 2.0,
    "unet": 2.0,
    "resnet50": 1.4,
    "vit": 1.4,
    "mobilenetv2": 1.4,
    "mobilenetv3": 1.8,
    "efficientnet-b0": 1.8,
}

ROWS = [
    *(zoo_row(name, name, "1", target=target) for name, target in TARGETS.items()),
    *(zoo_row(name, name, "1", target=1.0) for name in ("dinov2", "detr")),
]
