"""Estimates each network's efficiency on many cores, from task times that are measured on one.

A model is planned for that many threads. Its tasks then run one by one, and are laid side by side
in the shares that the pool starts with. So the estimate counts serial steps, uneven and repeated
work, and hand-overs. It leaves out what cores share: memory bandwidth, caches and clock speed.
"""

import argparse
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench import zoo
from bench.onnx_rows import ENGINES
from bench.row import families

ROUNDS = 7


def _use_simulated_pool() -> None:
    package = find_spec("sprat")
    assert package and package.origin
    folder = Path(package.origin).parents[2] / "simulated"
    if not (folder / "sprat/_core.abi3.so").exists():
        sys.exit("build the target sprat_simulated first, as `make bench` does")
    sys.path.insert(0, str(folder))


def _seconds_by_operator(models: list[Any], feeds: zoo.Feeds) -> list[dict[str, float]]:
    """For each model. They take turns, and each step counts with its best time."""
    runs = [[model.profile(feeds) for model in models] for _ in range(ROUNDS)]
    totals: list[dict[str, float]] = [defaultdict(float) for _ in models]
    for total, profiles in zip(totals, zip(*runs, strict=True), strict=True):
        for steps in zip(*profiles, strict=True):
            total[steps[0].op] += min(step.seconds for step in steps)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("rows", nargs="*", help="names of networks' rows (default: all)")
    parser.add_argument("-t", "--threads", type=int, default=16)
    options = parser.parse_args()
    _use_simulated_pool()
    import sprat

    print(
        f"| network | one thread, ms | estimate at {options.threads}, ms "
        "| efficiency | loses most in |"
    )
    print("|---" * 5 + "|")
    for row in (row for family in families().values() for row in family):
        if row.network and row.engines is ENGINES and row.name in (options.rows or [row.name]):
            job = row.prepare(Path())
            models = [sprat.load(job.path, threads=count) for count in (1, options.threads)]
            one, many = _seconds_by_operator(models, job.feeds)
            worst = max(many, key=lambda op: many[op] - one[op] / options.threads)
            alone, shared = sum(one.values()), sum(many.values())
            share = alone / shared / options.threads
            print(
                f"| {row.name} | {alone * 1e3:.1f} | {shared * 1e3:.2f} | {share:.0%} | {worst} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
