"""The tables and the chart of docs/precision.md, from the rows of the family "precision"."""

import math
from html import escape
from statistics import geometric_mean

from bench.measure import Result
from bench.rows.precision import CONVOLUTIONAL, MOBILE, MODELS, TRANSFORMER

Results = dict[tuple[str, int], Result]

FP32_PEERS = ("onnxruntime", "openvino", "ncnn")
INT8_PEERS = ("onnxruntime int8", "openvino int8")
COLUMNS = {
    "sprat full": "`full`",
    "sprat fast": "`fast`",
    "sprat": "`int8`",
    "sprat quantize": "`quantize`",
    "openvino bf16": "OpenVINO, bf16",
    "onnxruntime int8": "ONNX Runtime, 8-bit file",
    "openvino int8": "OpenVINO, 8-bit file",
}
# What is compared: a title, sprat's engine, those that it is set against, the models, the target.
GOALS = (
    ("`fast`, over OpenVINO's bf16", "sprat fast", ("openvino bf16",), None, 1.4),
    ("`int8` on transformers, over the fastest fp32 peer", "sprat", FP32_PEERS, TRANSFORMER, 3.5),
    ("and over the fastest on an 8-bit file", "sprat", INT8_PEERS, TRANSFORMER, 1.8),
    ("`int8` on ResNets, over the fastest fp32 peer", "sprat", FP32_PEERS, CONVOLUTIONAL, 3.8),
    ("and over the fastest on an 8-bit file", "sprat", INT8_PEERS, CONVOLUTIONAL, 1.15),
    ("`int8` on mobile networks, over `fast`", "sprat", ("sprat fast",), MOBILE, 1),
    ("`quantize` to 0.06, over the fastest fp32 peer", "sprat quantize", FP32_PEERS, None, 4.2),
)
COLOURS = ("#555", "#2a7ab0", "#1b9e5a", "#0b4f2c", "#d98a2b", "#c0392b", "#8e44ad")


def _speed(result: Result, engine: str, others: tuple[str, ...] = FP32_PEERS) -> float:
    return min(result.figures.get(other, math.inf) for other in others) / result.figures[engine]


def _measured(results: Results, threads: int, kind: str | None = None) -> list[Result]:
    names = [f"int8/{name}" for name, (_, its) in MODELS.items() if kind in (None, its)]
    return [results[name, threads] for name in names if (name, threads) in results]


def _cell(result: Result, engine: str) -> str:
    if engine not in result.figures:
        return ""
    return f"{_speed(result, engine):.2f}x, {result.distances[engine]:.2g}"


def tables(results: Results) -> str:
    lines = [f"| model | {' | '.join(COLUMNS.values())} |", "|---" * (1 + len(COLUMNS)) + "|"]
    for result in _measured(results, 1):
        cells = [result.row.name.removeprefix("int8/"), *(_cell(result, e) for e in COLUMNS)]
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "| geometric mean | 1 thread | 2 threads | target |", "|---|---|---|---|"]
    for title, engine, others, kind, target in GOALS:
        cells = [title]
        for threads in (1, 2):
            rows = [r for r in _measured(results, threads, kind) if engine in r.figures]
            mean = geometric_mean(_speed(result, engine, others) for result in rows)
            cells.append(f"**{mean:.2f}**" if mean < target else f"{mean:.2f}")
        lines.append(f"| {' | '.join(cells)} | {target:g} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """A dot for each model and engine at one thread, on logarithmic axes."""

    def x(speed: float) -> float:
        return round(250 + 150 * math.log2(min(max(speed, 0.45), 6)), 1)

    def y(error: float) -> float:
        return round(30 - 50 * math.log10(min(max(error, 1e-7), 2)), 1)

    parts = ['<rect width="840" height="440" fill="white"/>']
    for speed in (0.5, 1, 1.5, 2, 3, 4, 6):
        parts.append(f'<path d="M{x(speed)} 15V385" stroke="#ddd"/>')
        parts.append(f'<text x="{x(speed)}" y="402" text-anchor="middle">{speed}x</text>')
    for power in range(8):
        parts.append(f'<path d="M70 {y(10**-power)}H645" stroke="#ddd"/>')
        parts.append(f'<text x="62" y="{y(10**-power) + 4}" text-anchor="end">1e{-power}</text>')
    for index, (engine, title) in enumerate(COLUMNS.items()):
        places = [
            (x(_speed(result, engine)), y(result.distances[engine]))
            for result in _measured(results, 1)
            if engine in result.figures
        ]
        for left, top in [*places, (668, 30 + 22 * index)]:
            parts.append(f'<circle cx="{left}" cy="{top}" r="5" fill="{COLOURS[index]}"/>')
        label = "sprat, " + title.strip("`") if engine.startswith("sprat") else title
        parts.append(f'<text x="680" y="{34 + 22 * index}">{escape(label)}</text>')
    parts.append('<text x="250" y="426">speed, over the fastest fp32 peer</text>')
    parts.append('<text transform="rotate(-90)" x="-250" y="18">relative L2 error</text>')
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 440" {font}>'
    return "\n".join([opening, *parts, "</svg>", ""])
