"""Runs sprat beside its peers, and prints how many times faster or leaner it is.

The exit status is 1 if sprat failed on a row, or disagreed with the reference.
"""

import argparse
import json
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from fnmatch import fnmatch
from pathlib import Path

from bench import report
from bench.measure import BASELINE, Result, measure
from bench.row import Row, families
from bench.worker import Worker
from bench.zoo import Unavailable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], help="names or patterns of rows or families: 'resnet*'")
    add("--list", action="store_true", help="list the rows, and measure nothing")
    add(
        "-e",
        "--engines",
        type=lambda text: text.split(","),
        help="such as sprat,onnxruntime (default: all that each row has)",
    )
    add(
        "-t",
        "--threads",
        type=lambda text: [int(count) for count in text.split(",")],
        default="1,2",
        help="thread counts (default: %(default)s)",
    )
    add(
        "-s",
        "--seconds",
        type=float,
        default=0.5,
        help="of timing for each row, engine and thread count (default: %(default)s)",
    )
    add(
        "--baseline",
        type=Path,
        metavar="BUILD",
        help="in the place of the peers, time the sprat of another build folder",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results to FILE")
    return parser


def _matches(pattern: str, family: str, row: Row) -> bool:
    return pattern == family or fnmatch(row.name, pattern) or fnmatch(row.name, f"{pattern}/*")


def _select(parser: argparse.ArgumentParser, patterns: list[str]) -> dict[str, list[Row]]:
    rows = [(family, row) for family, members in families().items() for row in members]
    for pattern in patterns:
        if not any(_matches(pattern, family, row) for family, row in rows):
            parser.error(f"no row matches {pattern!r}; --list shows them")
    selection: dict[str, list[Row]] = {}
    for family, row in rows:
        if any(_matches(pattern, family, row) for pattern in patterns):
            selection.setdefault(family, []).append(row)
    return selection


def _known_engines(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(engine for row in rows for engine in row.engines))


def _engines(rows: Iterable[Row], options: argparse.Namespace) -> list[str]:
    if options.baseline:
        return ["sprat", BASELINE]
    return [name for name in _known_engines(rows) if name in (options.engines or [name])]


def _measure_row(
    row: Row, options: argparse.Namespace, kept: dict[str, Worker]
) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with redirect_stdout(sys.stderr):
                job = row.prepare(Path(scratch))
        except Unavailable as error:
            for threads in options.threads:
                yield Result(row, threads, left_out={"every engine": str(error)})
            return
        for threads in options.threads:
            yield measure(
                row, job, _engines([row], options), threads, options.seconds, kept, options.baseline
            )


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    selection = _select(parser, options.rows)
    if options.list:
        for family, rows in selection.items():
            print(f"{family}:", *(row.name for row in rows), sep="\n  ")
        return 0
    known = _known_engines(row for rows in selection.values() for row in rows)
    if unknown := set(options.engines or []) - set(known):
        parser.error(f"these rows have no engine {min(unknown)!r}; they have {', '.join(known)}")
    if options.baseline and not (options.baseline / "python/sprat").is_dir():
        parser.error(f"{options.baseline} is not a build with the Python package")

    # A stopped worker cannot notice that its parent has gone, so the parent must end it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    facts = report.machine(["sprat"] if options.baseline else options.engines or known)
    print("; ".join(f"{name} {fact}" for name, fact in facts.items()))
    results = []
    kept: dict[str, Worker] = {}
    try:
        for family, rows in selection.items():
            engines = _engines(rows, options)
            print(report.heading(family, engines))
            for row in rows:
                for result in _measure_row(row, options, kept):
                    print(report.line(result, engines), flush=True)
                    results.append(result)
    finally:
        for worker in kept.values():
            worker.close()
    print(report.footer(results))
    if options.json:
        options.json.write_text(json.dumps(report.as_json(facts, results), indent=1) + "\n")
    return int(any("sprat" in result.left_out for result in results))


if __name__ == "__main__":
    sys.exit(main())
