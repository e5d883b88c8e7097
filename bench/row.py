"""What a row of the benchmark is. Each module of `bench.rows` lists its own in ROWS."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench import rows

# One unit of work. It returns an array, or a sequence or mapping of arrays in an agreed order.
Run = Callable[[], Any]
# Takes the row's job and a thread count, and loads what it needs. It runs in a process of its own
# and imports its library there. If it raises, the engine is left out, and the table says why.
Engine = Callable[[Any, int], Run]
# The many small cases. They share their engines' processes, and have only their own mean.
GENERATED = "generated cases"


@dataclass(frozen=True)
class Row:
    name: str
    # Called once, with a scratch folder. It returns the job, which is pickled for each engine.
    prepare: Callable[[Path], Any]
    # "sprat" and its peers, named after their packages.
    engines: Mapping[str, Engine]
    # Takes the job, and returns the right result. Without it, the first peer that runs is trusted.
    reference: Callable[[Any], Any] | None = None
    # The relative L2 distance from the reference past which an engine is not timed.
    tolerance: float = 1e-4
    # Other ways to run the row on sprat. Every other engine is a peer, and the fastest counts.
    own: tuple[str, ...] = ()
    # Engines that do other work, to show a limit: they are neither checked nor part of the ratio.
    yardsticks: tuple[str, ...] = ()
    # "time": a warm run. "load": loading, and the first run's excess. "memory": the peak.
    measure: Literal["time", "load", "memory"] = "time"
    target: float | None = None
    # A whole neural network, at the precision of its file.
    network: bool = False
    # The name of a mean that it counts in, besides that of all rows.
    group: str = ""


def families() -> dict[str, list[Row]]:
    names = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    return {name: importlib.import_module(f"{rows.__name__}.{name}").ROWS for name in names}


def find(name: str) -> Row:
    return next(row for family in families().values() for row in family if row.name == name)


def arrays(result: Any) -> list[NDArray[Any]]:
    """What a Run returned, as a list."""
    if isinstance(result, Mapping):
        result = list(result.values())
    return [np.asarray(item) for item in (result if isinstance(result, list | tuple) else [result])]


def distance(result: NDArray[Any], reference: NDArray[Any]) -> float:
    """The relative L2 distance. NaN, or a different number of elements, is infinitely far."""
    if result.size != reference.size:
        return np.inf
    if np.array_equal(result.ravel(), reference.ravel()):
        return 0.0
    if reference.dtype.kind not in "fiub" or not reference.any():
        return np.inf
    expected = reference.ravel().astype(np.float64)
    error = np.linalg.norm(result.ravel() - expected) / np.linalg.norm(expected)
    return float(np.nan_to_num(error, nan=np.inf))
