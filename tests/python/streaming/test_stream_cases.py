"""tract's cases of attention under a block or banded mask, streamed."""

from pathlib import Path

import numpy as np
import pytest

import sprat
from nnef_files import streamed

# Each case's least delay at a pulse of 2.
DELAYS = {
    "ex01-block-diag-reduce": 0,
    "ex01-blockified": 0,
    "ex02-block-diag-bilinear": 0,
    "ex03-banded-reduce": 2,
    "ex04-banded-causal": 0,
    "ex06-block-diag-sdpa": 0,
    "ex07-banded-causal-sdpa": 0,
    "ex08-block-diag-select-sdpa": 0,
    "ex10-conv-then-sdpa": 2,
    "ex13-padmask-broadcast-transpose": 0,
}


@pytest.mark.parametrize("name", DELAYS)
def test_masked_attention_streams(cases, name):
    folder = Path(cases, "tract", "pulse-multi-axis", name)
    model, arrays = sprat.load(folder), np.load(folder / "io.npz")
    feeds = {port.name: arrays[port.name].astype(port.dtype) for port in model.inputs}
    stream = model.stream([(port.name, 0) for port in model.inputs], pulse=2)
    assert stream.delay == {"output": DELAYS[name]}
    result = streamed(stream, feeds, 1)["output"]
    np.testing.assert_allclose(result, arrays["output"], rtol=5e-4, atol=1e-4)
