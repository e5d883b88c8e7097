"""Odd models, of kinds that fuzzing found, give the right result or message."""

import gc

import numpy as np
import pytest
from onnx import TensorProto

import sprat
from helpers import check, make_graph, make_model, node, run_sprat


def bytes_kept_after(model, feeds):
    gc.collect()
    sprat.load(make_model(node("Relu", "x"), {"x": np.float32(1)}).SerializeToString())
    before = sprat.memory_used()
    result = sprat.load(model.SerializeToString(), threads=1).run(feeds)["y"].tolist()
    gc.collect()
    return result, sprat.memory_used() - before


def test_ngram_tables_that_are_one_constant_are_freed():
    x = np.zeros(3, np.int64)
    tables = {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [0]}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    model = make_model(node("TfIdfVectorizer", "x", mode="TF", **tables, **lengths), {"x": x})
    assert bytes_kept_after(model, {"x": x}) == ([3], 0)


def core_graph(body, inputs=""):
    return f"version 1.0; extension sprat_core 1; graph g({inputs}) -> (y) {{ {body} }}".encode()


@pytest.mark.parametrize(
    "result",
    [
        "sprat_slice(sprat_container([[2], [2.0]], 'map<int64,float32>', [2]), [0], [1])",
        "sprat_box(type = 'sequence<float32>')",
    ],
)
def test_a_broken_container_is_refused_by_the_run_after_saving_too(result, tmp_path):
    model = sprat.load(core_graph(f"y = {result};"))
    model.save(tmp_path / "saved")
    for each in model, sprat.load(tmp_path / "saved"):
        with pytest.raises(sprat.Error, match="output 'y'"):
            each.run({})


def test_a_sequence_with_a_gap_cannot_be_joined():
    body = "y = sprat_sequence_join(sprat_box(type = 'sequence<float32>'), new_axis = true);"
    with pytest.raises(sprat.Error, match="item 0 of the sequence is missing"):
        sprat.load(core_graph(body)).run({})


def test_a_custom_operator_gets_no_sequence_of_another_rank():
    x = [np.ones(2, np.float32)]
    nodes = [node("Squeeze", "x zero", "s"), node("Count", "a s", domain="own")]
    model = make_model(nodes, {"a": x[0], "x": x}, constants={"zero": [0]})
    loaded = sprat.load(model.SerializeToString(), custom_ops={"own.Count": lambda a, _: a})
    with pytest.raises(sprat.Error, match="input 1 is not a whole sequence"):
        loaded.run({"a": x[0], "x": x})


def test_a_mask_may_broadcast_one_key_to_many():
    x = np.array([[1, 2]], np.float32)
    nodes = [
        node("Transpose", "x", "keys"),
        node("MatMul", "x keys", "scores"),
        node("Concat", "x more", "values", axis=0),
        node("Transpose", "values", "columns"),
        node("MatMul", "x columns", "mask"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights values"),
    ]
    more = np.array([[3, 1], [0, 2]], np.float32)
    check(make_model(nodes, {"x": (np.float32, ["T", 2])}, constants={"more": more}), {"x": x})


@pytest.mark.parametrize("decides_a_shape", [False, True])
def test_strings_that_follow_from_shapes_outlive_the_plans_of_a_long_loop(decides_a_shape):
    nodes = [
        node("Shape", "words", "count"),
        node("Cast", "count", "word", to=TensorProto.STRING),
        node("Cast", "word", "size", to=TensorProto.INT64),
        node("Reshape", ["words", "size" if decides_a_shape else "count"], "same"),
        node("Concat", "same word", "more", axis=0),
    ]
    ports = {"i": (np.int64, []), "go": (bool, []), "words": (object, ["N"])}
    loop = node("Loop", "trips _ x", body=make_graph(nodes, ports, "go more"))
    model = make_model(loop, {"x": (object, ["M"])}, constants={"trips": 200})
    (y,) = run_sprat(model, {"x": np.array(["0"], object)})
    assert y.tolist() == [str(i) for i in range(201)]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        ("CumSum", "x n", []),
        ("DFT", "x _ n", []),
        ("STFT", "x n _ n", []),
        ("MelWeightMatrix", "n n n f f", []),
        ("TopK", "x n", [1]),
        ("Pad", "x n", [6]),
        ("Resize", "x _ _ n", [3]),
        ("SplitToSequence", "x n", []),
    ],
)
def test_an_axis_or_a_size_past_int64_is_refused(op, inputs, shape, constant):
    feeds = {"x": np.ones((1, 4, 1), np.float32), "f": np.float32(1)}
    vast = {"n": np.full(shape, 2**63 + 2**31, np.uint64)}
    feeds |= {} if constant else vast
    outputs = "y z" if op == "TopK" else "y"
    model = make_model(node(op, inputs, outputs), feeds, constants=vast if constant else {})
    with pytest.raises(sprat.Error, match="int64"):
        run_sprat(model, feeds)
