"""What a model costs besides its warm runs: time to load, and memory."""

from functools import partial
from pathlib import Path

from bench import engines, zoo
from bench.onnx_rows import ENGINES, Job, zoo_row
from bench.row import Row, Run

CASES = {"resnet50": "1", "mobilenetv2": "1", "minilm": "1x128", "bert": "1x128"}
# Winograd's transformed weights are larger, so a model that has them may take half as much again.
MEMORY_TARGETS = {"resnet50": 1 / 1.5}


def _row(model: str, measure: str, target: float) -> Row:
    return zoo_row(
        f"{measure}/{model}", model, CASES[model], measure=measure, target=target, network=False
    )


def _fill_cache(model: str, scratch: Path) -> Job:
    job = Job(zoo.model(model), zoo.feeds(model, CASES[model]), scratch)
    _with_cache(job, 1)()
    return job


def _with_cache(job: Job, threads: int) -> Run:
    return partial(engines.sprat(job.path, threads, cache=job.scratch).call, job.feeds)


def _cached_row(model: str) -> Row:
    cached = ENGINES | {"sprat": _with_cache}
    return Row(
        f"load/{model}-cached", partial(_fill_cache, model), cached, measure="load", target=5
    )


ROWS = [
    *(_row(model, "load", target=2.0) for model in CASES),
    *map(_cached_row, CASES),
    *(_row(model, "memory", MEMORY_TARGETS.get(model, 1.0)) for model in CASES),
]
