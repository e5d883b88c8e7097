"""Rewrites the tables and the charts of the manual: python -m bench.page RESULTS.json ...

A later file's rows replace an earlier one's.
"""

import json
import math
import re
import statistics
import sys
from collections import defaultdict
from html import escape
from pathlib import Path

from bench import precision_page, report
from bench.measure import Result
from bench.row import GENERATED, families

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- bench.page writes from here -->", "<!-- to here -->"
# In this order; a family that is not listed comes last, under its own name.
TITLES = {
    "vision": "Images",
    "text": "Text encoders",
    "speech": "Speech",
    "decoding": "Decoding",
    "quantised": "Quantised and half-precision models",
    "other_architectures": "Other architectures, at odd sizes",
    "untuned": "Networks that were not tuned on",
    "batches": "Batches of 16",
    "streaming": "Streaming",
    "tabular": "Classical ML",
    "ranking": "Ranking",
    "resize": "Resize",
    "operators": "Single operators",
    "generated": "Generated cases",
    "programs": "Programs written for ONNX Runtime",
    "footprint": "Loading and memory",
    "nnef": "NNEF",
    "precision": '`precision="int8"`, beside every [other precision](precision.md)',
}

Results = dict[tuple[str, int], Result]


def read(paths: list[str]) -> tuple[dict[str, str], Results]:
    rows = {row.name: row for family in families().values() for row in family}
    machine: dict[str, str] = {}
    results: Results = {}
    for path in paths:
        saved = json.loads(Path(path).read_text())
        machine |= saved["machine"]
        for item in saved["rows"]:
            results[item["name"], item["threads"]] = Result(
                rows[item["name"]],
                item["threads"],
                figures=item["figures"],
                distances=item["errors"],
            )
    return machine, results


def ratio_text(result: Result | None) -> str:
    if not result or not result.ratio:
        return "-"
    text = f"{result.ratio:.2f}" if result.ratio < 10 else f"{result.ratio:.0f}"
    return f"**{text}**" if result.ratio < (result.row.target or 1) else text


def line(name: str, results: Results) -> str:
    one = results[name, 1]
    others = sorted((figure, engine) for engine, figure in one.figures.items() if engine != "sprat")
    peers = ", ".join(f"{engine} {figure / one.figures['sprat']:.2f}" for figure, engine in others)
    target = f"{one.row.target:.2g}" if one.row.target else ""
    cells = [
        name,
        report.figure_text(one, "sprat"),
        ratio_text(one),
        ratio_text(results.get((name, 2))),
        target,
        peers,
    ]
    return f"| {' | '.join(cells)} |"


def generated_lines(results: Results) -> list[str]:
    """The operators that have a case under 1, on one thread."""
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, threads), result in results.items():
        if result.row.group == GENERATED and threads == 1 and result.ratio:
            _, operator, case = name.split("/")
            ratios[operator][case] = result.ratio
    lines = ["| operator | cases | mean | under 1 | the worst | its ratio |", "|---" * 6 + "|"]
    for operator, cases in sorted(ratios.items(), key=lambda item: min(item[1].values())):
        worst, slower = min(cases, key=cases.__getitem__), sum(x < 1 for x in cases.values())
        if slower:
            mean = statistics.geometric_mean(cases.values())
            lines.append(
                f"| {operator} | {len(cases)} | {mean:.2f} | {slower} "
                f"| `{worst}` | **{cases[worst]:.2f}** |"
            )
    return lines


def tables(machine: dict[str, str], results: Results) -> str:
    lines = ["; ".join(f"{name} {fact}" for name, fact in machine.items()) + ".", ""]
    lines += ["| geometric mean | threads | ratio | worst row | rows |", "|---|---|---|---|---|"]
    for mean in report.means(list(results.values())):
        lines.append("| {name} | {threads} | {mean:.2f} | {worst:.2f} | {rows} |".format(**mean))
    found = families()
    for family in [*TITLES, *(name for name in found if name not in TITLES)]:
        lines += ["", f"### {TITLES.get(family, family)}", ""]
        if family == "generated":
            lines += generated_lines(results)
            continue
        lines += [
            "| row | sprat | ratio | at 2 threads | target | each engine, over sprat |",
            "|---" * 6 + "|",
        ]
        lines += [line(row.name, results) for row in found[family] if (row.name, 1) in results]
    return "\n".join(lines)


def chart(results: Results) -> str:
    """The networks' ratios at one thread, on a logarithmic axis, with a tick at each target."""
    shown = [r for r in results.values() if r.threads == 1 and r.ratio and r.row.network]
    shown.sort(key=lambda result: -(result.ratio or 0))
    height = 18 * len(shown) + 50

    def x(ratio: float) -> float:
        return round(360 + 180 * math.log2(max(ratio, 0.6)), 1)

    parts = [f'<rect width="840" height="{height}" fill="white"/>']
    for mark in (1, 1.5, 2, 3, 4):
        parts.append(f'<path d="M{x(mark)} 24V{height - 20}" stroke="#ccc"/>')
        parts.append(f'<text x="{x(mark)}" y="18" text-anchor="middle">{mark}x</text>')
    for index, result in enumerate(shown):
        ratio, target, y = result.ratio or 1, result.row.target or 1, 30 + 18 * index
        colour = "#2a7ab0" if ratio >= target else "#d98a2b"
        parts.append(
            f'<text x="210" y="{y + 11}" text-anchor="end">{escape(result.row.name)}</text>'
        )
        parts.append(f'<path d="M{x(1)} {y + 7}H{x(ratio)}" stroke="{colour}" stroke-width="12"/>')
        parts.append(f'<path d="M{x(target)} {y}v14" stroke="black" stroke-width="2"/>')
        parts.append(f'<text x="{x(max(ratio, target)) + 6}" y="{y + 11}">{ratio:.2f}</text>')
    caption = "times the fastest peer, one thread; the tick is the target"
    parts.append(f'<text x="360" y="{height - 5}">{caption}</text>')
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {height}" {font}>'
    return "\n".join([opening, *parts, "</svg>", ""])


def rewrite(page: Path, content: str) -> None:
    block = f"{START}\n{content}\n{END}"
    page.write_text(re.sub(f"{START}.*{END}", lambda _: block, page.read_text(), flags=re.DOTALL))


def main(paths: list[str]) -> None:
    machine, results = read(paths)
    rewrite(DOCS / "performance.md", tables(machine, results))
    (DOCS / "speed.svg").write_text(chart(results))
    rewrite(DOCS / "precision.md", precision_page.tables(results))
    (DOCS / "precision.svg").write_text(precision_page.chart(results))


if __name__ == "__main__":
    main(sys.argv[1:])
