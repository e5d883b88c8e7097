"""A floor under every operator: the cases of `bench.cases`, each against ONNX Runtime."""

import math

from bench.cases import (
    Case,
    Tensor,
    control,
    elementwise,
    f16,
    movement,
    products,
    reductions,
    tabular,
    windows,
)
from bench.onnx_rows import ENGINES, operator_row
from bench.row import GENERATED, Row

CASES = [
    case
    for family in (elementwise, reductions, products, windows, movement, tabular, control)
    for case in family.cases()
]


def _row(case: Case) -> Row:
    halves = any(isinstance(x, Tensor) and x.dtype is f16 for x in case.inputs)
    return operator_row(
        f"generated/{case.name}",
        case.operator,
        engines={name: ENGINES[name] for name in ("sprat", "onnxruntime")},
        tolerance=math.inf if case.op_type in control.RANDOM else 5e-3 if halves else 1e-4,
        target=1.0,
        group=GENERATED,
    )


ROWS = [_row(case) for case in CASES]
