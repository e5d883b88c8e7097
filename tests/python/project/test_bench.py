"""The benchmark does not time a wrong answer, and reports what it left out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sprat
from bench import page, report
from bench.measure import Result, check
from bench.row import Row, arrays, families
from bench.rows.generated import CASES
from helpers import make_model, node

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


# They give constants or take containers, the `tabular` rows time them, or they are retired or too
# new for ONNX Runtime.
WITHOUT_CASES = """
Affine CastMap CausalConvWithState ConcatFromSequence Constant Crop DequantizePacked DictVectorizer
DynamicSlice Expm1 GeGLU GroupedMatMul ImageScaler LinearAttention Log1p LogCumSumExp
MelWeightMatrix Optional OptionalGetElement OptionalHasElement Pack ParametricSoftplus SVMClassifier
Scale ScaledTanh SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
SequenceLength SequenceMap SwiGLU TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor Unpack
ZipMap
"""


def test_every_other_operator_has_a_generated_case():
    listed = (Path(__file__).parents[3] / "docs/operators.md").read_text()
    operators = set(
        re.findall(
            r"(\w+) \(\d+\)",
            listed[listed.index("### ai.onnx") : listed.index("### ai.onnx.preview")],
        )
    )
    assert operators - {case.op_type.split(".")[-1] for case in CASES} == set(WITHOUT_CASES.split())
    assert len({case.name for case in CASES}) == len(CASES)


def test_generated_cases_agree_with_onnxruntime(tmp_path):
    for row in families()["generated"]:
        job = row.prepare(tmp_path)
        result = Result(row, threads=2)
        check(result, job, {name: arrays(start(job, 2)()) for name, start in row.engines.items()})
        assert not result.left_out, row.name


def test_simulated_threads_keep_the_result():
    folder = Path(sprat.__file__).parents[2] / "simulated"
    if not (folder / "sprat/_core.abi3.so").exists():
        pytest.skip("the target sprat_simulated is not built")
    script = """
import sys, numpy, sprat
source, x = sys.stdin.buffer.read(), numpy.linspace(0, 9, 1 << 18, dtype="f").reshape(512, 512)
one, many = (sprat.load(source, threads=count).run(x)["y"] for count in (1, 16))
assert "simulated" in sprat.__file__ and (one == many).all()
"""
    source = make_model(node("MatMul", "x x"), {"x": (np.float32, [512, 512])}).SerializeToString()
    subprocess.run(
        [sys.executable, "-c", script],
        input=source,
        env=os.environ | {"PYTHONPATH": str(folder)},
        check=True,
    )
