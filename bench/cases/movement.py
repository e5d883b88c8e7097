"""Operators that move elements without changing them."""

from itertools import product

from bench.cases import Cases, Shape, Tensor, case, f16, f32, f64, i32, i64, u8

WIDE, NARROW, PLANES = (256, 768), (65536, 3), (1, 64, 56, 56)


def _transposes() -> Cases:
    orders = [
        (WIDE, (1, 0)),
        (NARROW, (1, 0)),
        ((1, 256, 256, 3), (0, 3, 1, 2)),
        ((1, 3, 256, 256), (0, 2, 3, 1)),
        (PLANES, (0, 2, 3, 1)),
        ((2, 128, 12, 64), (0, 2, 1, 3)),
        ((20000, 3, 3), (0, 2, 1)),
        ((1, 2, 58, 28, 28), (0, 2, 1, 3, 4)),
        ((256, 256, 2), (1, 0, 2)),
    ]
    choices = [*product((f32,), orders), *product((u8, f16, i64), orders[:4])]
    for dtype, (shape, order) in choices:
        yield case("Transpose", Tensor(shape, dtype), perm=order)
    for mode, shape in product(("DCR", "CRD"), (PLANES, (1, 12, 128, 128))):
        yield case("DepthToSpace", Tensor(shape), blocksize=2, mode=mode, note=mode)
    for shape in (PLANES, (1, 3, 256, 256)):
        yield case("SpaceToDepth", Tensor(shape), blocksize=2)
    yield case("ReverseSequence", Tensor((64, 32, 96)), Tensor((32,), i64, 64))
    yield case("Reshape", Tensor(WIDE), [-1, 12, 64])
    yield case("Flatten", Tensor(PLANES))
    yield case("Squeeze", Tensor(PLANES), [0])
    yield case("Unsqueeze", Tensor(WIDE), [0])
    yield case("Shape", Tensor(WIDE))
    yield case("Size", Tensor(WIDE))


def _pieces() -> Cases:
    shape: Shape
    for dtype in (f32, i64, u8):
        for shape, axis, count in (
            (WIDE, 0, 2),
            (WIDE, 1, 2),
            ((65536, 1), 1, 3),
            ((8192, 3), 1, 8),
        ):
            x, note = Tensor(shape, dtype), f"axis-{axis}"
            yield case("Concat", *[x] * count, axis=axis, note=note)
        for shape in (WIDE, NARROW):
            x = Tensor(shape, dtype)
            yield case("Split", x, axis=1, num_outputs=3, outputs=3)
            yield case("Slice", x, [1], [700], [1], note="part")
            yield case("Slice", x, [0], [768], [1], [2], note="even")
            yield case("Slice", x, [-1], [-1000], [1], [-1], note="reversed")
        yield case("Expand", Tensor((65536, 1), dtype), NARROW)
        yield case("Expand", Tensor((1, 3), dtype), NARROW)
        yield case("Expand", Tensor((256, 1), dtype), WIDE)
        yield case("Expand", Tensor((1, 768), dtype), WIDE)
        yield case("Tile", Tensor((256, 96), dtype), [2, 4])
        yield case("Tile", Tensor((16384, 3), dtype), [1, 4])
    for mode, shape in product(
        ("constant", "reflect", "edge", "wrap"), (PLANES, (1, 512, 7, 7), (1, 1, 256, 256))
    ):
        yield case("Pad", Tensor(shape), [0, 0, 1, 1] * 2, mode=mode, note=mode)
    for dtype in (f32, i64, u8):
        yield case("Pad", Tensor(NARROW, dtype), [0, 0, 0, 1])
    yield case("CenterCropPad", Tensor((256, 256, 3)), [224, 224], axes=[0, 1])
    for dtype, shape in product((f32, i64, bool), ((512, 512), (4096, 8, 8))):
        yield case("Trilu", Tensor(shape, dtype))


def _indexing() -> Cases:
    shape: Shape
    for dtype in (f32, i64):
        for shape, axis, count in (
            ((5000, 384), 0, 512),
            ((5000, 3), 0, 65536),
            ((5000,), 0, 65536),
            (WIDE, 1, 256),
            (NARROW, 1, 2),
        ):
            indices = Tensor((count,), i64, shape[axis])
            yield case("Gather", Tensor(shape, dtype), indices, axis=axis, note=f"axis-{axis}")
        for shape, axis in ((WIDE, 0), (WIDE, 1), (NARROW, 1)):
            x, note = Tensor(shape, dtype), f"axis-{axis}"
            indices = Tensor(shape, i64, shape[axis])
            yield case("GatherElements", x, indices, axis=axis, note=note)
            yield case("ScatterElements", x, indices, x, axis=axis, note=note)
            yield case(
                "ScatterElements", x, indices, x, axis=axis, reduction="add", note=f"{note},add"
            )
    yield case("Gather", Tensor(NARROW), i64(1), axis=1)
    yield case("Gather", Tensor((256,), u8), Tensor((512, 512), i32, 256))
    yield case("Scatter", Tensor(WIDE), Tensor(WIDE, i64, 256), Tensor(WIDE), opset=10)
    for shape, count, depth in ((WIDE, 256, 1), (WIDE, 65536, 2), ((256, 256, 3), 32768, 2)):
        x, indices = Tensor(shape), Tensor((count, depth), i64, 256)
        updates = Tensor((count, *shape[depth:]))
        yield case("GatherND", x, indices)
        yield case("ScatterND", x, indices, updates)
        yield case("ScatterND", x, indices, updates, reduction="add", note="add")
    yield case(
        "TensorScatter",
        Tensor((1, 8, 512, 64)),
        Tensor((1, 8, 1, 64)),
        Tensor((1,), i64, 512),
        opset=24,
    )
    for data in ("dense", "sparse"):
        yield case("NonZero", Tensor(WIDE, bool, data))
        yield case("NonZero", Tensor((196608,), f32, data))
        for shape in (WIDE, NARROW, (196608,)):
            yield case(
                "Compress",
                Tensor(shape),
                Tensor(shape[:1], bool, data),
                axis=0,
                note=f"{data}-mask",
            )
    for count, depth in ((256, 768), (65536, 3)):
        yield case("OneHot", Tensor((count,), i64, depth), i64(depth), f32([0, 1]))


def _from_sizes() -> Cases:
    yield case("EyeLike", Tensor((512, 512)))
    for dtype in (f32, f64, i64):
        yield case("Range", Tensor((), dtype, 1), dtype(100000), dtype(1))


def cases() -> Cases:
    for family in (_transposes, _pieces, _indexing, _from_sizes):
        yield from family()
