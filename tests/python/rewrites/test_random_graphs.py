"""Rewrites, layouts and memory planning change nothing."""

import numpy as np
import pytest

from helpers import run_onnxruntime, run_sprat
from random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(300))
def test_a_random_graph_agrees_with_its_plain_self_and_with_onnxruntime(seed):
    graph = RandomGraph(seed)
    model = graph.model(steps=4 + seed % 20)
    expected = run_onnxruntime(model, graph.feeds)
    plain = run_sprat(model, graph.feeds, plain=True, threads=1)
    rewritten = run_sprat(model, graph.feeds, threads=1)
    threaded = run_sprat(model, graph.feeds, threads=3)
    for peer, a, b, c in zip(expected, plain, rewritten, threaded, strict=True):
        # Sums cancel, so the error is measured against the inputs' scale too.
        tolerance = 1e-4 * max(1.0, np.abs(peer).max())
        np.testing.assert_allclose(a, peer, rtol=0, atol=tolerance, strict=True)
        np.testing.assert_allclose(b, a, rtol=0, atol=tolerance, strict=True)
        assert b.tobytes() == c.tobytes()
