"""The examples of serving and of batch scoring give what a plain run gives."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import make_model, node

EXAMPLES = Path(__file__).parents[3] / "examples"
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def model(tmp_path):
    proto = make_model(node("MatMul", "x w"), {"x": (np.float32, ["n", 4])}, None, {"w": WEIGHTS})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_serving(model):
    command = [sys.executable, EXAMPLES / "serve.py", model, "0", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rsplit(":", 1)[1])

            def ask(rows):
                connection = HTTPConnection("127.0.0.1", port, timeout=30)
                connection.request("POST", "/", json.dumps(rows))
                return json.load(connection.getresponse())

            requests = [[[i, 1, 2, 3]] * (1 + i % 3) for i in range(20)]
            with ThreadPoolExecutor(4) as threads:
                for rows, answer in zip(requests, threads.map(ask, requests), strict=True):
                    np.testing.assert_array_equal(answer["y"], rows @ WEIGHTS)
            assert "float32[n,4]" in ask([[1, 2]])["error"]
        finally:
            server.terminate()


def test_batch_scoring(model, tmp_path):
    rows = np.random.default_rng(0).integers(0, 9, (10_000, 4)).astype(np.float32)
    np.save(tmp_path / "rows.npy", rows)
    files = [model, tmp_path / "rows.npy", tmp_path / "scores.npy"]
    subprocess.run([sys.executable, EXAMPLES / "batch_scoring.py", *files], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), rows @ WEIGHTS)
