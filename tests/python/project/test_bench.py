"""The benchmark does not time a wrong answer, and reports what it left out."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import page, report
from bench.measure import Result, check
from bench.row import Row, families

RIGHT = np.array([3.0, 4.0])


def result_of(figures, **fields):
    return Result(Row("row", prepare=str, engines={}, **fields), threads=1, figures=figures)


@pytest.mark.parametrize("wrong", [[RIGHT + 1e-3], [RIGHT * np.nan], [RIGHT[:1]], [RIGHT, RIGHT]])
def test_an_engine_that_disagrees_is_left_out(wrong):
    result = result_of({"sprat": 1.0, "peer": 2.0, "other": 3.0})
    check(result, None, {"sprat": wrong, "peer": [RIGHT], "other": [RIGHT + 1e-5]})
    assert list(result.left_out) == ["sprat"]
    assert result.ratio is None


def test_a_row_with_a_reference_checks_its_first_peer_too():
    result = result_of({}, reference=lambda job: RIGHT)
    check(result, None, {"sprat": [RIGHT], "peer": [-RIGHT]})
    assert list(result.left_out) == ["peer"]


def test_the_ratio_is_against_the_best_peer_that_counts():
    figures = {"sprat": 2.0, "slow": 8.0, "fast": 3.0, "shown": 1.0, "copying": 0.5}
    assert result_of(figures, own=("shown",), yardsticks=("copying",)).ratio == 1.5


def test_no_peer_and_no_network_is_left_out_of_the_figures():
    rows = families()
    assert all(name.startswith("sprat") for f in rows.values() for row in f for name in row.own)
    networks = ["vision", "text", "speech", "decoding", "quantised", "other_architectures"]
    assert all(row.network for family in networks for row in rows[family])
    results = [result_of({"sprat": 1, "peer": 4}, network=True), result_of({"sprat": 1, "peer": 1})]
    means = {mean["name"]: mean["mean"] for mean in report.means(results)}
    assert means == pytest.approx({"networks": 4, "all rows": 2})


def test_the_command_measures_a_row_and_names_what_it_left_out(tmp_path):
    file = tmp_path / "results.json"
    options = ["call", "-e", "sprat,onnxruntime,tract", "-t", "2", "-s", "0.01", "--json", file]
    command = [sys.executable, "-m", "bench", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "tract is left out of call" in run.stdout
    (row,) = json.loads(file.read_text())["rows"]
    assert row["errors"] == {"sprat": 0}
    assert row["ratio"] == row["figures"]["onnxruntime"] / row["figures"]["sprat"]
    _, results = page.read([file])
    assert results["call", 2].ratio == row["ratio"]


def test_a_baseline_is_the_other_builds_package(tmp_path):
    package = tmp_path / "python/sprat"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise RuntimeError('the other build')")
    command = [
        sys.executable,
        "-m",
        "bench",
        "call",
        "-t",
        "1",
        "-s",
        "0.01",
        "--baseline",
        tmp_path,
    ]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert "baseline is left out of call: the other build" in run.stdout
