"""Networks on batches of 16."""

from functools import partial
from pathlib import Path

import numpy as np

from bench import zoo
from bench.onnx_rows import ENGINES, Job
from bench.row import Row

CASES = dict.fromkeys(
    ["resnet18", "resnet50", "mobilenetv2", "mobilenetv3", "efficientnet-b0"], "3"
)
CASES |= dict.fromkeys(["minilm", "distilbert", "t5-encoder"], "1x128")


def _job(model: str, scratch: Path) -> Job:
    feeds = zoo.feeds(model, CASES[model]).items()
    return Job(zoo.model(model), {name: np.resize(x, (16, *x.shape[1:])) for name, x in feeds})


ROWS = [
    Row(f"16/{model}", partial(_job, model), ENGINES, target=1.6, group="batches of 16")
    for model in CASES
]
