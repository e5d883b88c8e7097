"""Measures one row: agreement first, then the engines in turns."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.row import GENERATED, Row, arrays, distance
from bench.worker import EngineError, Worker

ROUNDS = 5
# A run that overruns its turn gets fewer rounds, and never fewer than these.
FEWEST_ROUNDS = 2
LOAD_ROUNDS = 3
# The engine that is sprat from another build.
BASELINE = "baseline"


@dataclass
class Result:
    row: Row
    threads: int
    baseline: Path | None = None
    # For each engine: seconds or bytes, the distance from the reference, or why it has neither.
    figures: dict[str, float] = field(default_factory=dict)
    distances: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """The best peer's figure over sprat's: above 1, sprat is ahead."""
        others = ("sprat", *self.row.own, *self.row.yardsticks)
        peers = [figure for engine, figure in self.figures.items() if engine not in others]
        return min(peers) / self.figures["sprat"] if peers and "sprat" in self.figures else None

    def start_request(self, engine: str, job: Any) -> tuple[Any, ...]:
        if engine == BASELINE:
            return "start", self.row.name, "sprat", job, self.threads, self.baseline
        return "start", self.row.name, engine, job, self.threads, None

    def record(self, engine: str, figure: float) -> None:
        self.figures[engine] = min(figure, self.figures.get(engine, math.inf))

    def leave_out(self, engine: str, reason: str) -> None:
        self.left_out[engine] = reason
        self.figures.pop(engine, None)

    def remaining(self, engines: list[str]) -> list[str]:
        return [engine for engine in engines if engine not in self.left_out]

    @contextmanager
    def attempt(self, engine: str) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self.leave_out(engine, str(error))


def check(result: Result, job: Any, outputs: dict[str, list[Any]]) -> None:
    checked = [engine for engine in outputs if engine not in result.row.yardsticks]
    peers = [engine for engine in checked if engine != "sprat"]
    if result.row.reference is not None:
        source, expected = "the reference", arrays(result.row.reference(job))
    elif peers:
        source, expected = peers[0], outputs[peers[0]]
        checked.remove(source)
    else:
        return
    for engine in checked:
        error = math.inf
        if len(outputs[engine]) == len(expected):
            error = max(map(distance, outputs[engine], expected))
        result.distances[engine] = error
        if error > result.row.tolerance:
            result.leave_out(engine, f"its result is {error:.1e} from that of {source}")


def _warm(
    result: Result, job: Any, engines: list[str], seconds: float, kept: dict[str, Worker]
) -> None:
    with ExitStack() as stack:
        if result.row.group == GENERATED:
            kept |= {engine: Worker() for engine in engines if engine not in kept}
            workers = {engine: kept[engine] for engine in engines}
        else:
            workers = {engine: stack.enter_context(closing(Worker())) for engine in engines}
        for engine, worker in workers.items():
            worker.send(*result.start_request(engine, job))
        outputs = {}
        for engine, worker in workers.items():
            with result.attempt(engine):
                worker.receive()
                outputs[engine] = worker.ask("result")
        check(result, job, outputs)
        for turn in range(ROUNDS):
            for engine in result.remaining(engines):
                if turn < FEWEST_ROUNDS or turn * result.figures[engine] < 2 * seconds:
                    with result.attempt(engine):
                        result.record(engine, workers[engine].ask("time", seconds / ROUNDS))


def _cold(result: Result, job: Any, engines: list[str], seconds: float) -> None:
    """Every figure comes from a fresh process, with no other one alive."""
    for _ in range(LOAD_ROUNDS if result.row.measure == "load" else 1):
        outputs = {}
        for engine in result.remaining(engines):
            with closing(Worker()) as worker, result.attempt(engine):
                worker.ask(*result.start_request(engine, job))
                result.record(engine, worker.ask(result.row.measure, seconds / ROUNDS))
                outputs[engine] = worker.ask("result")
        check(result, job, outputs)


def measure(
    row: Row,
    job: Any,
    engines: list[str],
    threads: int,
    seconds: float,
    kept: dict[str, Worker],
    baseline: Path | None = None,
) -> Result:
    """`kept` holds the processes that rows share. The caller closes them."""
    result = Result(row, threads, baseline)
    if row.measure == "time":
        _warm(result, job, engines, seconds / 10 if row.group == GENERATED else seconds, kept)
    else:
        _cold(result, job, engines, seconds)
    for engine in result.left_out.keys() & kept.keys():
        kept.pop(engine).close()
    return result
