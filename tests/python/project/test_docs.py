"""The snippets of the manual run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import COMMAND
from helpers import make_model, node

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(autouse=True)
def files_that_the_snippets_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = {"x": (np.float32, ["batch", 4])}
    nodes = [node("MatMul", "x w", "hidden"), node("Relu", "hidden")]
    weights = np.arange(16, dtype=np.float32).reshape(4, 4)
    onnx.save(make_model(nodes, inputs, constants={"w": weights}), "model.onnx")
    onnx.save(
        make_model(node("Scale", "x", domain="com.example", factor=2.0), inputs), "custom.onnx"
    )
    signal = {"x": (np.float32, ["B", 2, "T"])}
    taps = {"w": weights.reshape(2, 2, 4)}
    onnx.save(make_model(node("Conv", "x w"), signal, constants=taps), "signal.onnx")
    nodes = [node("ReduceMean", "input one", "output"), node("Add", "state output", "stateN")]
    ports = {"input": (np.float32, ["B", "T"]), "state": (np.float32, ["B", 8])}
    onnx.save(make_model(nodes, ports, "output stateN", {"one": [1]}), "step.onnx")
    np.save("x.npy", np.ones((2, 4), np.float32))


def snippets(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return "\n".join(found)


@pytest.mark.parametrize(
    "page",
    [
        "python.md",
        "onnxruntime.md",
        "streaming.md",
        "nnef.md",
        "ranking.md",
        "precision.md",
        "../README.md",
    ],
)
def test_python(page):
    subprocess.run([sys.executable, "-c", snippets(page, "python")], check=True)


@pytest.mark.models
def test_tutorial(monkeypatch):
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=os.pathsep)
    subprocess.run([sys.executable, "-c", snippets("tutorial.md", "python")], check=True)
    subprocess.run(["bash", "-e", "-c", snippets("tutorial.md", "sh")], check=True)


def test_links_and_paths_lead_somewhere():
    root = DOCS.parent
    for page in [*DOCS.glob("*.md"), *root.glob("*.md")]:
        text = page.read_text()
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
            assert (page.parent / target).exists(), (page.name, target)
        for path in re.findall(r"`((?:src|tests|bench|cmake|scripts)/[a-z0-9_/.]+)`", text):
            assert (root / path).exists(), (page.name, path)


def test_classical_ml(monkeypatch):
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=os.pathsep)
    example = [sys.executable, DOCS.parent / "examples/pipeline.py"]
    printed = subprocess.run(example, check=True, capture_output=True, text=True).stdout
    assert "1000 of 1000 labels" in printed
    subprocess.run([sys.executable, "-c", snippets("classical-ml.md", "python")], check=True)
    subprocess.run(["bash", "-e", "-c", snippets("classical-ml.md", "sh")], check=True)
    assert len(Path("scores.csv").read_text().splitlines()) == 1001


@pytest.mark.parametrize("page", ["command-line.md", "ranking.md", "nnef.md", "precision.md"])
def test_shell(page, monkeypatch):
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=os.pathsep)
    script = snippets(page, "sh")
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], check=True)
