"""A floor under every operator: the cases of `bench.cases`, each against ONNX Runtime."""

from bench.cases import (
    Case,
    Tensor,
    elementwise,
    f16,
    movement,
    products,
    reductions,
    tabular,
    windows,
)
from bench.onnx_rows import ENGINES, operator_row
from bench.row import Row

CASES = [
    case
    for family in (elementwise, reductions, products, windows, movement, tabular)
    for case in family.cases()
]


def _row(case: Case) -> Row:
    halves = any(isinstance(x, Tensor) and x.dtype is f16 for x in case.inputs)
    return operator_row(
        f"generated/{case.name}",
        case.operator,
        engines={name: ENGINES[name] for name in ("sprat", "onnxruntime")},
        tolerance=5e-3 if halves else 1e-4,
        target=1.0,
        generated=True,
    )


ROWS = [_row(case) for case in CASES]
