"""Operators that work on each element alone, and casts."""

from itertools import product
from typing import Any

import numpy as np

from bench.cases import Cases, Shape, Tensor, case, f16, f32, f64, i8, i32, i64, u8

SHAPE = (256, 768)
FLOATS, NUMBERS = (f32, f64, f16), (f32, f64, f16, i32, i64)

# The types are those that ONNX Runtime takes.
UNARY = {
    "Abs Neg Sign": ("dense", (*NUMBERS, i8)),
    "Relu Clip": ("dense", (*FLOATS, i32, i8)),
    "Ceil Floor Round Exp Sigmoid Tanh Sin Cos IsNaN IsInf": ("dense", FLOATS),
    "Sqrt Log Reciprocal": ("positive", FLOATS),
    "Erf Gelu HardSwish HardSigmoid LeakyRelu Elu Selu Softplus Softsign Mish": (
        "dense",
        (f32, f16),
    ),
    "Celu ThresholdedRelu Shrink Tan Atan Sinh Cosh Asinh": ("dense", (f32,)),
    "Asin Acos Atanh": ("fractions", (f32,)),
    "Acosh": ("positive", (f32,)),
    "Not": ("dense", (bool,)),
    "BitwiseNot": ("dense", (u8, i32, i64)),
    "Identity Dropout": ("dense", (f32,)),
}
BINARY = {
    "Add Sub Mul Div Max Min Equal Less Greater LessOrEqual GreaterOrEqual": NUMBERS,
    "Pow": (f32, f64),
    "Mod": (i32, i64),
    "PRelu Sum Mean": (f32,),
    "And Or Xor": (bool,),
    "BitwiseAnd BitwiseOr BitwiseXor": (u8, i32, i64),
}
BROADCASTS = [
    (SHAPE, ()),
    (SHAPE, (768,)),
    (SHAPE, (256, 1)),
    ((256, 1), (1, 768)),
    ((65536, 3), (3,)),
    ((65536, 3), (65536, 1)),
    ((1, 3, 256, 256), (3, 1, 1)),
    ((1, 512, 7, 7), (1, 512, 1, 1)),
    ((8, 12, 64, 64), (8, 1, 1, 64)),
]
CAST_TYPES = (f32, f64, f16, i32, i64, u8, bool)
# ONNX's numbers for them.
TYPE_NUMBERS = {f32: 1, u8: 2, i32: 6, i64: 7, str: 8, bool: 9, f16: 10, f64: 11}


def _unary() -> Cases:
    for names, (data, types) in UNARY.items():
        for name, dtype in product(names.split(), types):
            bounds = (dtype(0), dtype(6)) if name == "Clip" else ()
            yield case(name, Tensor(SHAPE, dtype, data), *bounds)
    yield case("Gelu", Tensor(SHAPE), approximate="tanh", note="tanh")
    yield case("Swish", Tensor(SHAPE), opset=24)
    for name in ("Sin", "Exp", "Tanh", "Erf"):
        yield case(name, Tensor(SHAPE, data="sparse"))
    yield case("Sin", Tensor(SHAPE, data="offset"))


def _binary() -> Cases:
    for names, types in BINARY.items():
        for name, dtype in product(names.split(), types):
            a = Tensor(SHAPE, dtype, "positive" if name == "Pow" else "dense")
            divides = name in ("Div", "Mod")
            yield case(name, a, Tensor(SHAPE, dtype, "positive" if divides else "dense"))
    for name, dtype in (("Add", f32), ("Mul", f64), ("Div", f32), ("Sub", i64), ("Less", f32)):
        for a_shape, b_shape in BROADCASTS:
            yield case(name, Tensor(a_shape, dtype), Tensor(b_shape, dtype, "positive"))
    for name, dtype in product(("Div", "Mod"), (i32, i64)):
        yield case(name, Tensor(SHAPE, dtype), dtype(7), note="by-7")
    for dtype in (f32, f64):
        yield case("Mod", Tensor(SHAPE, dtype), Tensor(SHAPE, dtype, "positive"), fmod=1)
        for exponent in (2, 3, 0.5, -1, 1.7):
            yield case("Pow", Tensor(SHAPE, dtype, "positive"), dtype(exponent), note=str(exponent))
    yield case("Pow", f32(10000), Tensor(SHAPE, data="fractions"), note="exponents")
    yield case("Pow", Tensor(SHAPE, i64), i64(2), note="2")
    yield case("PRelu", Tensor((1, 64, 56, 56)), Tensor((64, 1, 1), constant=True))
    yield case("Sum", *[Tensor(SHAPE)] * 4)
    for dtype in (u8, np.uint32, np.uint64):
        yield case("BitShift", Tensor(SHAPE, dtype, 200), Tensor(SHAPE, dtype, 7), direction="LEFT")


def _where() -> Cases:
    for dtype in (f32, f64, i64, u8):
        note = np.dtype(dtype).name
        yield case("Where", Tensor(SHAPE, bool), *[Tensor(SHAPE, dtype)] * 2, note=note)
    yield case("Where", Tensor(SHAPE, bool, "sparse"), f32(0), Tensor(SHAPE))
    yield case("Where", Tensor((8, 1, 1, 64), bool), Tensor((8, 12, 64, 64)), f32(-1e9))
    yield case("Where", Tensor((65536, 1), bool), Tensor((65536, 3)), Tensor((3,)))


def _casts() -> Cases:
    pairs: list[tuple[Any, Any, Shape]] = [
        (a, b, SHAPE) for a, b in product(CAST_TYPES, repeat=2) if a is not b
    ]
    pairs += [pair for a in (i64, i32, f32) for pair in ((a, str, (10000,)), (str, a, (10000,)))]
    for a, b, shape in pairs:
        source = Tensor(shape, a, 100000 if str in (a, b) else "dense" if a is bool else "positive")
        yield case("Cast", source, to=TYPE_NUMBERS[b], note=f"to-{np.dtype(b).name}")
    yield case("BitCast", Tensor(SHAPE), to=TYPE_NUMBERS[i32], opset=26)
    yield case("CastLike", Tensor(SHAPE), f64(0))


def _quantising() -> Cases:
    for dtype in (u8, i8):
        name = np.dtype(dtype).name
        yield case("QuantizeLinear", Tensor(SHAPE), f32(2**-5), dtype(3), note=name)
        yield case("DequantizeLinear", Tensor(SHAPE, dtype), f32(0.02), dtype(3))
    for shape in ((1, 64, 56, 56), (65536, 3)):
        scales = np.full(shape[1], 2**-5, f32), np.zeros(shape[1], i8)
        yield case("QuantizeLinear", Tensor(shape), *scales)
        yield case("DequantizeLinear", Tensor(shape, i8), *scales)
    yield case("DynamicQuantizeLinear", Tensor(SHAPE), outputs=3)


def cases() -> Cases:
    for family in (_unary, _binary, _where, _casts, _quantising):
        yield from family()
