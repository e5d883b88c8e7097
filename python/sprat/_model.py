from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from time import monotonic
from typing import Any, Literal

import numpy as np

from sprat import _core
from sprat._custom import CustomOp, to_definition
from sprat._describe import Description, Port, QuantizeReport, Timing, to_description, to_port
from sprat._state import State, Stream

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
Axis = tuple[str, int]
Stage = Literal["source", "simplified", "lowered"]
_STAGES = ("source", "simplified", "lowered")
Precision = Literal["full", "fast", "int8"]
_PRECISIONS: tuple[Precision, ...] = ("full", "fast", "int8")


def precision_number(precision: str) -> int:
    """Its number in the C API."""
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be 'full', 'fast' or 'int8', not {precision!r}")
    return _PRECISIONS.index(precision)


class Model(_core.Model):
    """A loaded model, which any number of threads may share. Made by `sprat.load`."""

    report: QuantizeReport | None = None
    """Set by `sprat.quantize`."""

    @cached_property
    def inputs(self) -> list[Port]:
        """The inputs that a run takes."""
        return [to_port(*port) for port in self._ports()[0]]

    @cached_property
    def outputs(self) -> list[Port]:
        """The outputs that a run gives."""
        return [to_port(*port) for port in self._ports()[1]]

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The file's properties, such as its producer."""
        return dict(self._metadata())

    @property
    def precision(self) -> Precision:
        """The precision that it runs at, which is higher than was asked where nothing is gained."""
        return _PRECISIONS[self._precision()]

    def state(
        self,
        carry: Mapping[str, str] | None = None,
        context: Mapping[str, int | tuple[int, int]] | None = None,
    ) -> State:
        """A new state, for a model that was exported a step at a time.

        Args:
            carry: Feeds outputs back as inputs, as in `{"stateN": "state"}`. Such an input starts
                as zeros, or empty if it grows, unless it is given. Such an output is not returned.
            context: Puts an input's last frames in front of its next value, as in `{"input": 64}`.
                They lie along its last axis of free size, or give `(frames, axis)`.
        """
        carry = carry or {}
        names = tuple(None if port.name in carry else port.name for port in self.outputs)
        contexts = tuple(
            (name, *frames) if isinstance(frames, tuple) else (name, frames)
            for name, frames in (context or {}).items()
        )
        return State(self, names, tuple(carry.items()), contexts)

    def run_states(self, states: Iterable[State], feeds: Iterable[Any]) -> list[dict[str, Any]]:
        """Steps many states, each on its own feeds, as one batch where the model allows that."""
        return self._run_states(tuple(states), tuple(feeds))

    def stream(
        self, time: str | Axis | Sequence[Axis] | None = None, pulse: int | None = None
    ) -> Stream:
        """A stream, which runs a model that was made for whole signals on chunk after chunk.

        Args:
            time: An input's symbolic dimension, as "T"; an input and its axis, as `("x", 2)`; or a
                list of those pairs. By default the only dimension that can be time.
            pulse: The frames in one step. By default the least multiple of the strides from 8 up.

        Raises:
            sprat.Error: A node cannot stream, or the pulse does not fit the strides.
        """
        if pulse is not None and pulse < 1:
            raise _core.Error(f"the pulse must be at least 1, not {pulse}")
        if time is None or isinstance(time, str):
            return Stream(self, time, (), pulse or 0)
        axes: Any = [time] if time and isinstance(time[0], str) else time
        return Stream(self, None, tuple(map(tuple, axes)), pulse or 0)

    def without_maps(self) -> Model:
        """This model, with a classifier's list of dicts as two arrays, which is much faster.

        In the place of such an output NAME come NAME.keys, the classes, and NAME.values, a matrix
        with a row of probabilities for each input row.
        """
        names = []
        for port in self.outputs:
            halves = (".keys", ".values") if port.type.startswith("sequence<map") else ("",)
            names += [port.name + half for half in halves]
        return self.select(names)

    def describe(self, stage: Stage = "lowered") -> Description:
        """The graph as it was read ("source"), once "simplified", or as it runs ("lowered")."""
        if stage not in _STAGES:
            raise _core.Error(f"the stage is one of {', '.join(_STAGES)}, not {stage!r}")
        return to_description(*self._describe(_STAGES.index(stage)))

    def profile(self, feeds: Any) -> list[Timing]:
        """Runs once to warm up, and returns the time of each step of a second run."""
        self.run(feeds)
        return [Timing(*row) for row in self._profile(feeds)]

    def __repr__(self) -> str:
        inputs = ", ".join(map(str, self.inputs))
        outputs = ", ".join(map(str, self.outputs))
        return f"<sprat.Model ({inputs}) -> ({outputs})>"


def load(
    source: Source,
    *,
    threads: int | None = None,
    shapes: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    precision: Precision = "full",
    cache: str | os.PathLike[str] | None = None,
    device: Literal["cpu"] = "cpu",
    plain: bool = False,
    custom_ops: Mapping[str, CustomOp | Callable[..., Any]] | None = None,
    cancelled: Callable[[], bool] | None = None,
    timeout: float | None = None,
) -> Model:
    """Loads an ONNX or NNEF model from a path or from bytes.

    Args:
        source: The model's path, or the contents of its file.
        threads: The most threads that one run uses. By default SPRAT_THREADS, or else as many
            as the process may use. The results are the same at any count.
        shapes: Fixes symbolic dimensions, as in `{"batch": 1}`.
        constants: Fixes inputs, which then leave `Model.inputs`.
        precision: "fast" lets products, convolutions and attention round to 16-bit integers, and
            "int8" to 8 bits where that pays. Outputs then err by about 1e-3, and 2e-2.
        cache: A folder that keeps packed weights. Later loads map them from there, which is
            quicker and lets processes share one copy.
        device: Where the model runs. This release has only "cpu".
        plain: Runs the graph with no rewrite: slower, and a check on the rewrites.
        custom_ops: Operators written in Python, by "domain.Name". See `CustomOp`.
        cancelled: Called ten times a second; stops the load by returning True.
        timeout: Stops the load after this many seconds.

    Raises:
        sprat.Error: The file is unreadable, malformed, or uses something that sprat lacks.
    """
    number = precision_number(precision)
    if device != "cpu":
        raise _core.Error(f"this release has no back end for the device {device!r}, only 'cpu'")
    definitions = tuple(to_definition(*item) for item in (custom_ops or {}).items())
    types: dict[str, int] = {}
    if constants and not all(isinstance(v, np.ndarray | np.generic) for v in constants.values()):
        # Lists and numbers take their inputs' types, which only the file knows.
        started = monotonic()
        unfixed = Model(
            source,
            threads=1,
            plain=True,
            custom_ops=definitions,
            cancelled=cancelled,
            timeout=timeout,
        )
        types = {name: code for name, code, _ in unfixed._ports()[0]}
        del unfixed
        if timeout is not None:
            timeout -= monotonic() - started
    return Model(
        source,
        threads=threads or 0,
        plain=plain,
        precision=number,
        shapes=tuple((shapes or {}).items()),
        constants=tuple((k, v, types.get(k, 0)) for k, v in (constants or {}).items()),
        custom_ops=definitions,
        cancelled=cancelled,
        timeout=timeout,
        cache=None if cache is None else os.fsencode(cache),
    )
