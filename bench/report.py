"""The benchmark's results, as Markdown and as JSON."""

import importlib.metadata
import math
import os
import platform
import re
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.measure import Result
from bench.row import GENERATED

NAME_WIDTH = 34
CELL_WIDTH = 16


def machine(engines: Iterable[str]) -> dict[str, str]:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    cpu = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        cpu += f" (family {facts['cpu family']}, model {facts['model']})"
    found = {"cpu": f"{cpu}, {len(os.sched_getaffinity(0))} cores"}
    found["python"] = platform.python_version()
    for engine in engines:
        if engine == "sprat":
            import sprat

            found[engine] = f"{sprat.__version__} ({sprat.isa()})"
        else:
            for distribution in importlib.metadata.distributions(name=engine):
                found[engine] = distribution.version
    return found


def figure_text(result: Result, engine: str) -> str:
    if engine not in result.figures:
        return "FAILED" if engine == "sprat" and engine in result.left_out else "-"
    figure = result.figures[engine]
    if result.row.measure == "memory":
        text = f"{figure / 1e6:.1f} MB"
    else:
        scale, unit = (1e6, "us") if figure < 1e-3 else (1e3, "ms") if figure < 1 else (1, "s")
        text = f"{figure * scale:.{2 if figure * scale < 10 else 1}f} {unit}"
    if engine != "sprat" and "sprat" in result.figures:
        text += f" {figure / result.figures['sprat']:.2f}x"
    return text


def _line(name: str, threads: str, figures: Iterable[str], summary: Iterable[str]) -> str:
    cells = [name.ljust(NAME_WIDTH), threads.rjust(7)]
    cells += [cell.rjust(CELL_WIDTH) for cell in figures] + [cell.rjust(6) for cell in summary]
    return f"| {' | '.join(cells)} |"


def heading(family: str, engines: list[str]) -> str:
    titles = _line(family, "threads", engines, ["ratio", "target", "error"])
    return f"\n{titles}\n{re.sub(r'[^|]', '-', titles)}"


def line(result: Result, engines: list[str]) -> str:
    error = result.distances.get("sprat")
    summary = [
        f"{result.ratio:.2f}x" if result.ratio else "-",
        f"{result.row.target:.2g}x" if result.row.target else "",
        "-" if error is None else f"{error:.0e}",
    ]
    figures = [figure_text(result, engine) for engine in engines]
    return _line(result.row.name, str(result.threads), figures, summary)


def means(results: list[Result]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, int], list[Result]] = defaultdict(list)
    for result in results:
        if result.row.group != GENERATED:
            groups["all rows", result.threads].append(result)
        if result.row.group:
            groups[result.row.group, result.threads].append(result)
        if result.row.network:
            groups["networks", result.threads].append(result)
    found = []
    for (name, threads), members in sorted(groups.items()):
        if ratios := [member.ratio for member in members if member.ratio]:
            group = {"name": name, "threads": threads, "rows": len(ratios), "of": len(members)}
            found.append(group | {"mean": statistics.geometric_mean(ratios), "worst": min(ratios)})
    return found


def footer(results: list[Result]) -> str:
    lines = [""]
    for mean in means(results):
        template = "- Geometric mean, {name}, threads={threads}: {mean:.2f}x, at worst {worst:.2f}x"
        lines.append(f"{template} ({{rows}} of {{of}} rows)".format(**mean))
    reasons: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for result in results:
        for engine, reason in result.left_out.items():
            reasons[engine, reason][result.row.name] = None
    for (engine, reason), names in sorted(reasons.items()):
        where = ", ".join(names) if len(names) < 10 else f"{len(names)} rows"
        reason = reason if engine == "sprat" else textwrap.shorten(reason, 200)
        lines.append(f"- {engine} is left out of {where}: {reason}")
    return "\n".join(lines)


def as_json(facts: dict[str, str], results: list[Result]) -> dict[str, Any]:
    rows = [
        {
            "name": result.row.name,
            "threads": result.threads,
            "unit": "bytes" if result.row.measure == "memory" else "seconds",
            "figures": result.figures,
            "ratio": result.ratio,
            "target": result.row.target,
            "errors": {name: x for name, x in result.distances.items() if math.isfinite(x)},
            "left_out": result.left_out,
        }
        for result in results
    ]
    return {"machine": facts, "rows": rows, "means": means(results)}
