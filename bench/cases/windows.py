"""Convolutions, pools and sampling."""

from itertools import product

import numpy as np

from bench.cases import Case, Cases, Shape, Tensor, case, f16, f32, f64, i8, i64, u8, weights


def _conv(
    x: Tensor, outputs: int, kernel: Shape, stride: int = 1, groups: int = 1, dilation: int = 1
) -> Case:
    w = weights(outputs, x.shape[1] // groups, *kernel, dtype=x.dtype)
    notes = [f"{name}-{n}" for name, n in (("stride", stride), ("dilation", dilation)) if n > 1]
    return case(
        "Conv",
        x,
        w,
        weights(outputs, dtype=x.dtype),
        strides=[stride] * len(kernel),
        dilations=[dilation] * len(kernel),
        pads=[dilation * (size - 1) // 2 for size in kernel] * 2,
        group=groups,
        note=",".join(notes),
    )


def _convolutions() -> Cases:
    for channels, outputs, side, size in (
        (1, 1, 512, 3), (1, 1, 256, 5), (1, 1, 256, 11), (1, 2, 256, 3), (1, 8, 128, 3),
        (1, 32, 28, 5), (3, 1, 256, 1), (3, 3, 256, 1), (3, 3, 256, 3), (3, 16, 128, 1),
        (3, 32, 128, 3), (8, 8, 128, 3), (16, 1, 128, 3), (32, 3, 128, 3), (64, 2, 128, 1),
        (64, 64, 56, 1), (64, 64, 56, 3), (512, 512, 7, 3), (1024, 256, 14, 1), (256, 256, 1, 1),
    ):  # fmt: skip
        yield _conv(Tensor((1, channels, side, side)), outputs, (size, size))
    for data, size in product(("sparse", "spots", "one-hot", "offset"), (1, 3)):
        yield _conv(Tensor((1, 128, 28, 28), data=data), 256 if size == 1 else 128, (size, size))
    for channels, outputs, side, size, stride in (
        (3, 64, 224, 7, 2), (3, 96, 224, 4, 4), (3, 384, 224, 16, 16), (64, 128, 56, 3, 2),
        (64, 128, 56, 1, 2), (1, 1, 512, 3, 2),
    ):  # fmt: skip
        yield _conv(Tensor((1, channels, side, side)), outputs, (size, size), stride)
    for channels, side, kernel, stride in (
        (3, 256, (5, 5), 1), (3, 256, (1, 11), 1), (3, 256, (11, 1), 1), (96, 56, (3, 3), 1),
        (96, 56, (3, 3), 2), (96, 28, (7, 7), 1), (960, 7, (5, 5), 1),
    ):  # fmt: skip
        yield _conv(Tensor((1, channels, side, side)), channels, kernel, stride, groups=channels)
    for groups in (2, 8, 32):
        yield _conv(Tensor((1, 128, 28, 28)), 128, (3, 3), groups=groups)
    yield _conv(Tensor((1, 64, 56, 56)), 64, (3, 3), dilation=4)
    yield _conv(Tensor((1, 64, 28, 28), f16), 64, (3, 3))
    yield _conv(Tensor((64, 1, 28, 28)), 8, (3, 3))
    yield _conv(Tensor((1, 1, 32, 32, 32)), 8, (3, 3, 3))
    yield _conv(Tensor((1, 32, 16, 16, 16)), 32, (3, 3, 3))
    for channels, outputs, length, size, stride in (
        (1, 1, 48000, 5, 1), (1, 1, 48000, 63, 1), (1, 1, 16000, 511, 1), (1, 1, 48000, 63, 4),
        (2, 2, 48000, 15, 1), (1, 512, 16000, 10, 5), (1, 258, 16000, 256, 128),
        (80, 256, 500, 3, 1), (32, 1, 16000, 7, 1), (8, 8, 16000, 3, 1), (256, 256, 200, 1, 1),
    ):  # fmt: skip
        yield _conv(Tensor((1, channels, length)), outputs, (size,), stride)
    yield _conv(Tensor((1, 1, 16000), data="tones"), 258, (256,), 128)
    yield _conv(Tensor((1, 256, 500)), 256, (31,), groups=256)
    yield _conv(Tensor((1, 2, 48000)), 2, (63,), groups=2)


def _transposed() -> Cases:
    for shape, outputs, kernel, stride, groups in (
        ((1, 64, 28, 28), 32, (2, 2), 2, 1),
        ((1, 64, 28, 28), 64, (4, 4), 2, 1),
        ((1, 32, 64, 64), 3, (4, 4), 2, 1),
        ((1, 1, 128, 128), 1, (4, 4), 2, 1),
        ((1, 21, 32, 32), 21, (4, 4), 2, 21),
        ((1, 128, 200), 64, (16,), 8, 1),
        ((1, 258, 100), 1, (256,), 64, 1),
        ((1, 1, 16000), 1, (32,), 3, 1),
    ):
        w = weights(shape[1], outputs // groups, *kernel)
        yield case("ConvTranspose", Tensor(shape), w, strides=[stride] * len(kernel), group=groups)
    yield case(
        "DeformConv",
        Tensor((1, 32, 28, 28)),
        weights(32, 32, 3, 3),
        Tensor((1, 18, 26, 26)),
        opset=22,
    )
    yield case("Col2Im", Tensor((1, 16 * 9, 54 * 54)), [56, 56], [3, 3])


def _pools() -> Cases:
    windows: list[tuple[Shape, int, int]] = [
        (shape, size, stride)
        for shape in ((1, 1, 512, 512), (1, 3, 256, 256), (1, 64, 56, 56), (1, 512, 14, 14))
        for size, stride in ((2, 2), (3, 2), (3, 1))
    ]
    windows += [((1, 1, 48000), 4, 4), ((1, 1, 48000), 65, 1), ((1, 128, 1000), 2, 2)]
    windows += [((1, 256, 20, 20), 13, 1), ((1, 16, 24, 24, 24), 2, 2), ((1, 1, 512, 512), 8, 8)]
    choices = list(product(("MaxPool", "AveragePool"), (f32,), windows))
    choices += product(("MaxPool",), (f64, f16, u8, i8), (windows[0], windows[7]))
    choices += product(("LpPool",), (f32,), (windows[0], windows[7]))
    for name, dtype, (shape, size, stride) in choices:
        axes = len(shape) - 2
        pads = [size // 2 if size % 2 else 0] * 2 * axes
        window = {"kernel_shape": [size] * axes, "strides": [stride] * axes, "pads": pads}
        yield Case(name, (Tensor(shape, dtype),), window, note=f"size-{size},stride-{stride}")
    x = Tensor((1, 64, 56, 56))
    yield case("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2, note="indices")
    corners = np.arange(64 * 56 * 56).reshape(x.shape)[..., ::2, ::2]
    yield case("MaxUnpool", Tensor(corners.shape), corners, kernel_shape=[2, 2], strides=[2, 2])
    for name, shape in product(
        ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
        ((1, 1, 512, 512), (1, 64, 56, 56), (1, 2048, 7, 7), (64, 512, 2, 2)),
    ):
        yield case(name, Tensor(shape))


def _sampling() -> Cases:
    for mode, (shape, scale) in product(
        ("nearest", "linear", "cubic"),
        (((1, 1, 256, 256), 2), ((1, 3, 512, 512), 0.4375), ((1, 256, 10, 10), 2)),
    ):
        yield case("Resize", Tensor(shape), None, f32([1, 1, scale, scale]), mode=mode, note=mode)
    for mode in ("nearest", "linear"):
        yield case(
            "Resize",
            Tensor((1, 3, 256, 256), u8, 256),
            None,
            f32([1, 1, 2, 2]),
            mode=mode,
            note=mode,
        )
        yield case("Resize", Tensor((1, 64, 1000)), None, f32([1, 1, 4]), mode=mode, note=mode)
    yield case("Upsample", Tensor((1, 64, 28, 28)), f32([1, 1, 2, 2]), opset=9)
    for mode, (channels, side) in product(
        ("nearest", "linear", "cubic"), ((1, 256), (3, 256), (64, 48))
    ):
        grid = Tensor((1, side, side, 2), data="fractions")
        yield case("GridSample", Tensor((1, channels, side, side)), grid, mode=mode, note=mode)
    yield case("AffineGrid", Tensor((4, 2, 3)), [4, 3, 128, 128])
    corners = np.random.default_rng(0).uniform(0, 20, (1000, 2))
    boxes = f32(np.concatenate([corners, corners + 6], 1))
    for channels in (3, 256):
        x = Tensor((1, channels, 32, 32))
        yield case("RoiAlign", x, boxes[:50], np.zeros(50, i64), output_height=7, output_width=7)
        yield case("MaxRoiPool", x, np.pad(boxes[:50], ((0, 0), (1, 0))), pooled_shape=[7, 7])
    for classes in (1, 20):
        scores = Tensor((1, classes, 1000), data="fractions")
        yield case("NonMaxSuppression", boxes[None], scores, [100], f32([0.5]), f32([0.3]))


def cases() -> Cases:
    for family in (_convolutions, _transposed, _pools, _sampling):
        yield from family()
