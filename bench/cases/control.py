"""Control flow, and operators that make tensors from sizes or by chance."""

from functools import partial
from typing import Any

from bench.cases import Cases, Tensor, case, f32, f64, i64

RANDOM = (
    "RandomNormal",
    "RandomUniform",
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)


def _body(text: str) -> Any:
    from onnx import parser

    return parser.parse_graph(text)


def _control() -> Cases:
    for width in (4, 1024):
        state = Tensor((width,))
        loop = """body (int64 i, bool c, float[N] h) => (bool d, float[N] g)
            { d = Identity(c) g = Tanh(h) }"""
        yield case("Loop", Tensor((), i64, (200,)), True, state, body=partial(_body, loop))
        scan = """body (float[N] h, float[N] x) => (float[N] g, float[N] y)
            { g = Add(h, x) y = Neg(g) }"""
        yield case(
            "Scan",
            state,
            Tensor((200, width)),
            body=partial(_body, scan),
            num_scan_inputs=1,
            outputs=2,
        )
    branch = partial(_body, "branch () => (bool y) { y = Not(x0) }")
    yield case("If", Tensor((), bool), then_branch=branch, else_branch=branch)
    yield case("SplitToSequence", Tensor((64, 768)))


def _made() -> Cases:
    yield case("ConstantOfShape", Tensor((2,), i64, (256, 768)))
    for name in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield case(name, Tensor((), i64, (4096,)))
    for name in ("RandomNormal", "RandomUniform"):
        yield case(name, shape=[256, 768])
        for dtype in (f32, f64):
            yield case(f"{name}Like", Tensor((256, 768), dtype))
    yield case("Bernoulli", Tensor((256, 768), data="fractions"))
    for shape in ((1, 50000), (4096, 10)):
        yield case("Multinomial", Tensor(shape))


def cases() -> Cases:
    yield from _control()
    yield from _made()
