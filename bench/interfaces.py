"""Times some networks through Python, and through the C interface as `sprat bench` calls it."""

import json
import statistics
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import sprat
from bench.row import find

COMMAND = Path(sprat.__file__).parents[2] / "sprat"
ROWS = [
    "call",
    "minilm/1x16",
    "mobilenetv2",
    "resnet50",
    "bert/1x128",
    "16/mobilenetv2",
    "16/minilm",
]
ROUNDS, SECONDS = 5, 0.3


def _through_c(path: Path, inputs: Path, threads: int) -> float:
    options = ["--threads", str(threads), "--seconds", str(SECONDS), "--warmup", "1", "--json"]
    output = subprocess.check_output([COMMAND, "bench", path, inputs, *options])
    return float(json.loads(output)["seconds"]["p50"])


def _through_python(timer: timeit.Timer) -> float:
    timer.timeit(1)
    runs = max(int(SECONDS / timer.timeit(1)), 3)
    return statistics.median(timer.repeat(min(runs, 10000), 1))


def main() -> None:
    print("| row | threads | Python, ms | C, ms | C over Python |\n|---|---|---|---|---|")
    for name in ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            job, inputs = find(name).prepare(Path(scratch)), Path(scratch, "inputs.npz")
            np.savez(inputs, allow_pickle=False, **job.feeds)
            for threads in (1, 2):
                timer = timeit.Timer(partial(sprat.load(job.path, threads=threads).run, job.feeds))
                rounds = [
                    (_through_python(timer), _through_c(job.path, inputs, threads))
                    for _ in range(ROUNDS)
                ]
                python, c = map(min, zip(*rounds, strict=True))
                print(
                    f"| {name} | {threads} | {python * 1e3:.3g} | {c * 1e3:.3g} "
                    f"| {c / python:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
