"""Every version of ONNX's operators, on each type that it allows, against two other engines.

SPRAT_SEEDS=30 makes it a long campaign.
"""

import os
import warnings
from itertools import groupby

import numpy as np
import onnx
import pytest

import schema_arrays  # noqa: F401 (registers recipes)
import schema_layers  # noqa: F401
from helpers import assert_same, is_float, run_onnxruntime, run_reference, run_sprat
from schema_cases import Case, schemas

SEEDS = range(int(os.environ.get("SPRAT_SEEDS", "2")))
OLD_REFERENCE = onnx.defs.onnx_opset_version() < 29  # onnx 1.24 mended some operators
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
BY_NAME = {name: list(group) for name, group in groupby(schemas(), lambda schema: schema.name)}


def reference_is_wrong(case):
    """Where ONNX's reference evaluator departs from the operator's text."""
    name, version = case.schema.name, case.version
    types = {x.dtype for x in case.operands() if x is not None}
    return any(
        [
            # It knows only the later meaning.
            version < 7
            and ("broadcast" in case.schema.attributes or "Pool" in name or name == "PRelu"),
            version < 13 and name in ("Softmax", "LogSoftmax", "Hardmax"),
            # It pads strings with the number 0.
            np.dtype(object) in types and name in ("CenterCropPad", "GridSample", "Pad", "Trilu"),
            # Its results have other types.
            name in ("LinearRegressor", "Normalizer") and types != {np.dtype(np.float32)},
            name in ("BatchNormalization", "RMSNormalization") and len(types) > 1,
            name == "ReduceSumSquare" and not is_float(case.type_of(0)),
            # It gives capped scores for raw ones, and divides in the wider of two types.
            name == "Attention" and case.outputs == 4 and "softcap" in case.values,
            name == "QuantizeLinear" and case.type_of(0) != case.type_of(1),
            # With no strides, its indices start again in each channel.
            name == "MaxPool" and version >= 8 and max(case.values.get("strides", [1])) == 1,
            # It finds the bands' edges in 16 bits, which moves some by a bin.
            name == "MelWeightMatrix" and case.type_of(3).itemsize == 2,
            # It moves a point onto the border, where PyTorch and ONNX Runtime move each tap.
            name == "GridSample"
            and "cubic" in case.values["mode"]
            and case.values.get("padding_mode") == "border",
            # It truncates 8-bit floats to integers.
            name == "QLinearMatMul" and any("float8" in dtype.name for dtype in types),
            # It mixes up the axes of one-dimensional signals, and the biases of groups.
            name == "QLinearConv" and case.values[0].ndim == 3,
            name == "ConvTranspose" and case.values["group"] > 1,
            OLD_REFERENCE and name in ("LRN", "OneHot"),
            OLD_REFERENCE
            and name in ("RNN", "GRU", "LSTM")
            and case.values["direction"] != "forward",
            OLD_REFERENCE
            and name in ("AffineGrid", "Det", "LayerNormalization")
            and case.type_of(0) != np.float32,
        ]
    )


def runtime_is_wrong(case):
    """Where ONNX Runtime departs from the text, or docs/ says that we follow the reference."""
    name, values = case.schema.name, case.values
    return any(
        [
            name == "Normalizer" and values["norm"] == "MAX",
            name == "ReduceLogSumExp" and not is_float(case.type_of(0)),
        ]
    )


def compare(actual, expected, case):
    arrays = [x for x in (*actual, *case.operands()) if isinstance(x, np.ndarray)]
    tolerance = max(TOLERANCES.get(x.dtype.name, 2e-5) for x in arrays)

    def close(a, b):
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)

    assert_same(actual, list(expected), compare_floats=close)


def compare_with_peers(result, case):
    """One must agree, if any can run the case. Returns whether one could."""
    disagreement = None
    peers = {run_reference: reference_is_wrong(case), run_onnxruntime: runtime_is_wrong(case)}
    for peer in (peer for peer, wrong in peers.items() if not wrong):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = peer(*case.model("shapes"))
        except Exception:
            continue
        try:
            compare(result, expected, case)
            return True
        except AssertionError as error:
            disagreement = error
    if disagreement:
        raise disagreement
    return False


@pytest.mark.parametrize("name", BY_NAME)
def test_operator(name):
    compared = 0
    for case, seed in ((Case(schema, seed), seed) for schema in BY_NAME[name] for seed in SEEDS):
        try:
            result = run_sprat(*case.model("shapes"), plain=True, threads=1)
            compared += compare_with_peers(result, case)
            for knowledge in ("values", "ranks", "nothing"):
                compare(run_sprat(*case.model(knowledge), threads=1), result, case)
        except Exception as error:
            error.add_note(f"{name}-{case.version}, seed {seed}: {case.values}")
            raise
    assert compared > 0
