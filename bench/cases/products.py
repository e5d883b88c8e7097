"""Matrix products, and the operators that are made of them."""

from itertools import product

from bench.cases import Cases, Tensor, case, f16, f32, f64, i8, i32, i64, u8, weights

# Rows, depth and columns.
SIZES = [
    (256, 256, 256),
    (1, 768, 768),
    (4, 768, 768),
    (100000, 3, 3),
    (20000, 10, 1),
    (10000, 30, 2),
    (4096, 64, 10),
    (4096, 8, 64),
    (1024, 768, 1),
    (3, 3, 50000),
    (3, 50000, 3),
    (1, 100000, 1),
    (512, 1, 512),
]


def _matmul() -> Cases:
    for dtype, (m, k, n) in product((f32, f64), SIZES):
        a = Tensor((m, k), dtype)
        yield case("MatMul", a, weights(k, n, dtype=dtype))
        yield case("MatMul", a, Tensor((k, n), dtype), note="variable")
    for dtype, (m, k, n) in product((i32, i64, f16), (SIZES[0], SIZES[1], SIZES[3])):
        yield case("MatMul", Tensor((m, k), dtype), Tensor((k, n), dtype, constant=True))
    for data, m in product(("sparse", "one-hot", "offset", "tones"), (8, 256)):
        yield case("MatMul", Tensor((m, 512), data=data), weights(512, 512))
    for batch, m, k, n in (
        (10000, 3, 3, 3),
        (10000, 4, 4, 1),
        (1000, 16, 16, 16),
        (12, 128, 64, 128),
        (96, 1, 64, 200),
    ):
        for dtype in (f32, f64):
            yield case("MatMul", Tensor((batch, m, k), dtype), Tensor((batch, k, n), dtype))
    for dtype, (m, k, n) in product((f32, f64), (SIZES[0], SIZES[1], SIZES[6])):
        a, bias = Tensor((m, k), dtype), weights(n, dtype=dtype)
        yield case("Gemm", a, weights(n, k, dtype=dtype), bias, transB=1)
        yield case("Gemm", a, Tensor((n, k), dtype), transB=1, note="variable")
        yield case("Gemm", Tensor((k, m), dtype), Tensor((k, n), dtype), transA=1, note="transA")


def _integers() -> Cases:
    for m, k, n in (SIZES[0], SIZES[1], SIZES[6]):
        a, b = Tensor((m, k), u8, 128), Tensor((k, n), i8, 64, constant=True)
        yield case("MatMulInteger", a, b, u8(3))
        scales = f32(2**-6), i8(0), f32(4), u8(0)
        yield case("QLinearMatMul", a, f32(2**-6), u8(3), b, *scales)
    x, w = Tensor((1, 64, 28, 28), u8, 128), Tensor((64, 64, 3, 3), i8, 64, constant=True)
    yield case("ConvInteger", x, w, u8(3))
    yield case("QLinearConv", x, f32(2**-6), u8(3), w, f32(2**-6), i8(0), f32(4), u8(0))


def _einsum() -> Cases:
    for equation, *shapes in (
        ("bhid,bhjd->bhij", (2, 8, 64, 64), (2, 8, 64, 64)),
        ("ij,ij->i", (256, 768), (256, 768)),
        ("ij,ij->i", (65536, 3), (65536, 3)),
        ("bij,bj->bi", (10000, 3, 3), (10000, 3)),
        ("i,j->ij", (256,), (768,)),
        ("bchw,ck->bkhw", (1, 64, 32, 32), (64, 64)),
        ("bii->b", (64, 64, 64)),
    ):
        yield case("Einsum", *map(Tensor, shapes), equation=equation)
    for shape in ((10000, 3, 3), (4, 64, 64)):
        yield case("Det", Tensor(shape, data="fractions"))


def _recurrent() -> Cases:
    sizes = ((100, 1, 128, 128), (20, 16, 128, 256), (1000, 1, 1, 16), (1, 1, 256, 256))
    for (name, gates), (steps, batch, inputs, n) in product(
        (("LSTM", 4), ("GRU", 3), ("RNN", 1)), sizes
    ):
        layer = weights(1, gates * n, inputs), weights(1, gates * n, n), weights(1, 2 * gates * n)
        yield case(name, Tensor((steps, batch, inputs)), *layer, hidden_size=n)


def _attention() -> Cases:
    for batch, heads, queries, keys, width in (
        (1, 12, 128, 128, 64),
        (64, 3, 49, 49, 32),
        (1, 12, 1, 512, 64),
        (512, 4, 8, 8, 16),
    ):
        q, kv = Tensor((batch, heads, queries, width)), Tensor((batch, heads, keys, width))
        yield case("Attention", q, kv, kv, opset=23)
    x, angles = Tensor((1, 12, 256, 64)), Tensor((1, 256, 32))
    yield case("Attention", x, x, x, is_causal=1, opset=23, note="causal")
    for interleaved in (0, 1):
        note = "interleaved" * interleaved
        yield case(
            "RotaryEmbedding", x, angles, angles, interleaved=interleaved, opset=23, note=note
        )


def _fourier() -> Cases:
    for dtype, shape in product(
        (f32, f64), ((64, 512, 1), (64, 400, 2), (4096, 8, 2), (1, 32768, 1))
    ):
        yield case("DFT", Tensor(shape, dtype), None, i64(1))
    for frame in (400, 512):
        yield case("STFT", Tensor((1, 16000, 1)), i64(160), weights(frame))


def cases() -> Cases:
    for family in (_matmul, _integers, _einsum, _recurrent, _attention, _fourier):
        yield from family()
