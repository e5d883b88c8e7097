"""Rows that no output reads are skipped, and nothing that is read changes."""

import numpy as np
import pytest

import sprat
from helpers import check, check_threads, make_model, node, normal, run_onnxruntime

WIDTH = 96
HEADS = {
    "pooled": [
        node("Unsqueeze", "mask last", "column"),
        node("Mul", "h2 column", "weighted"),
        node("ReduceSum", "weighted one", keepdims=0),
    ],
    "first": [node("Gather", "h2 zero", axis=1)],
    "last": [node("Slice", "h2 last end one")],
    "all": [node("Identity", "h2")],
}


def encoder(head, fill):
    rng = np.random.default_rng(0)
    integers = {"split": [0, 0, 3, -1], "join": [0, 0, -1], "axes": [1, 2]}
    integers |= {"last": [-1], "end": [2**40], "one": [1], "zero": 0}
    constants = {name: np.array(x) for name, x in integers.items()}
    constants |= {"fill": np.float32(fill), "nothing": np.float32(0), "gain": normal(rng, WIDTH)}
    nodes = [
        node("Unsqueeze", "mask axes", "keys"),
        node("Greater", "keys nothing", "visible"),
        node("Where", "visible nothing fill", "bias"),
    ]
    for i in range(2):
        constants |= {f"w{x}{i}": normal(rng, WIDTH, WIDTH) / 20 for x in "qkvo"}
        for x in "qkv":
            order = [0, 2, 3, 1] if x == "k" else [0, 2, 1, 3]
            nodes += [
                node("MatMul", f"h{i} w{x}{i}", f"{x}_flat{i}"),
                node("Reshape", f"{x}_flat{i} split", f"{x}_split{i}"),
                node("Transpose", f"{x}_split{i}", f"{x}{i}", perm=order),
            ]
        nodes += [
            node("MatMul", f"q{i} k{i}", f"scores{i}"),
            node("Add", f"scores{i} bias", f"masked{i}"),
            node("Softmax", f"masked{i}", f"weights{i}"),
            node("MatMul", f"weights{i} v{i}", f"blend{i}"),
            node("Transpose", f"blend{i}", f"turned{i}", perm=[0, 2, 1, 3]),
            node("Reshape", f"turned{i} join", f"joined{i}"),
            node("MatMul", f"joined{i} wo{i}", f"mixed{i}"),
            node("Add", f"mixed{i} h{i}", f"sum{i}"),
            node("LayerNormalization", f"sum{i} gain", f"h{i + 1}", epsilon=0.0),
        ]
    inputs = {"h0": (np.float32, ["B", "S", WIDTH]), "mask": (np.float32, ["B", "S"])}
    return make_model(nodes + HEADS[head], inputs, constants=constants)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -10000])
def test_results_do_not_change(head, fill):
    model, rng = encoder(head, fill), np.random.default_rng(1)
    for batch, length in [(1, 1), (5, 9), (5, 61)]:
        mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        mask[1:2] = rng.random(length) < 0.5
        mask[2:3] = np.arange(length) > length // 2
        mask[3:4] = fill == -10000  # with the lowest float, an empty item attends to every key
        feeds = {"h0": normal(rng, batch, length, WIDTH), "mask": mask.astype(np.float32)}
        check(model, feeds, run_onnxruntime)
        check_threads(model, feeds)


@pytest.mark.parametrize("head", HEADS)
def test_products_are_told_which_rows_count(head):
    nodes = sprat.load(encoder(head, -np.inf).SerializeToString()).describe().nodes
    heavy = [n for n in nodes if "matmul" in n.op or n.op == "attention"]
    told = [n for n in heavy if (n.inputs[-1].type or "").startswith("bool")]
    assert (len(heavy), len(told)) == (10, 0 if head == "all" else 10)


@pytest.mark.parametrize(
    ("head", "mask_shape"),
    [
        (HEADS["pooled"], (3, 1)),
        (HEADS["pooled"], (1, 20)),
        (HEADS["pooled"], (1, 1)),
        ([node("Gather", "h2 none", axis=1)], (3, 20)),
        ([node("Slice", "h2 one one one")], (3, 20)),
        ([node("Slice", "h2 last start one back")], (3, 20)),
    ],
)
def test_weights_that_broadcast_and_picks_of_few_rows(head, mask_shape):
    rng = np.random.default_rng(2)
    constants = {"w": normal(rng, WIDTH, WIDTH), "none": np.zeros(0, np.int64), "start": [-99]}
    constants |= {"last": [-1], "one": [1], "back": [-7]}
    feeds = {"h": normal(rng, 3, 20, WIDTH), "mask": rng.integers(2, size=mask_shape).astype("f")}
    feeds["mask"].flat[0] = 1
    for ports in (feeds, {"h": (np.float32, ["B", "S", WIDTH]), "mask": (np.float32, ["M", "N"])}):
        model = make_model([node("MatMul", "h w", "h2"), *head], ports, constants=constants)
        check(model, feeds, run_onnxruntime)
