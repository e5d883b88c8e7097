from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from sprat import _core
from sprat._describe import Layer, QuantizeReport
from sprat._model import Model, Source, load


class _Progress:
    """A passing line on a terminal, and elsewhere one line for each stage."""

    def __init__(self) -> None:
        self._passing = sys.stderr.isatty()
        self._stage = ""

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._passing:
            print(f"\r\x1b[K{stage}: {done + 1} of {total}", end="", file=sys.stderr, flush=True)
        elif stage != self._stage:
            print(f"{stage}...", file=sys.stderr, flush=True)
        self._stage = stage

    def end(self) -> None:
        if self._passing:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def quantize(
    source: Source | Model,
    samples: Iterable[Any] | Mapping[str, Any],
    tolerance: float = 0.01,
    *,
    bits: Literal[4, 7, 8, 16] = 7,
    threads: int | None = None,
    verbose: bool = True,
) -> Model:
    """A model whose layers have the fastest forms that keep its outputs within the tolerance.

    It saves at its smaller size. Its `report` says what was chosen and measured.

    Args:
        source: A model's path or bytes, or a model that was loaded at full precision.
        samples: Feeds like those that the model will meet; a few dozen are enough. They may also
            be one stack or batch of samples. Every fourth is held out of the choice, and checks it.
        tolerance: The relative L2 error that any output may have on any sample.
        bits: The fewest bits that a layer may get. 4 is for a decoder's weights.
        threads: As in `sprat.load`, unless the model is loaded already.
        verbose: Shows progress on standard error, and then prints the report.
    """
    if not tolerance > 0:
        raise _core.Error(f"the tolerance must be above 0, not {tolerance}")
    if isinstance(source, Model) and threads not in (None, source.threads):
        raise _core.Error("the threads of a loaded model cannot change: pass them to sprat.load")
    model = source if isinstance(source, Model) else load(source, threads=threads)
    is_one = isinstance(samples, Mapping) or hasattr(samples, "shape")
    feeds = (samples,) if is_one else tuple(samples)
    progress = _Progress() if verbose else None
    try:
        small, layers, rest = model._quantize(feeds, tolerance, bits, progress)
    finally:
        if progress:
            progress.end()
    small.report = QuantizeReport([Layer(*layer) for layer in layers], *rest)
    if verbose:
        print(small.report, end="")
    return small
