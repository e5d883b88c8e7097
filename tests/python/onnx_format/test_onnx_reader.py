"""The file format: tensors, external data, the order of nodes, functions, limits and damage."""

import contextlib
import random

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import sprat
from helpers import assert_same, check, make_graph, make_model, node, run_sprat

X = np.array([1, -2, 3], np.float32)
TYPES = [t for t in TensorProto.DataType.values() if t not in (0, 8, 14, 15) and t <= 26]


def refused(model, message, **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    with pytest.raises(sprat.Error, match=message):
        sprat.load(source, **options)


def giving(tensor):
    """A model whose output is this initializer, which is named "w"."""
    model = make_model(node("Identity", "w"), {})
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    (model.graph.sparse_initializer if sparse else model.graph.initializer).append(tensor)
    return model


@pytest.mark.parametrize("code", TYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("shape", [(), (0, 2), (7,), (3, 3)])
@pytest.mark.parametrize("raw", [False, True])
def test_tensors_of_every_type(code, shape, raw):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    numbers = np.resize([1, -2, 0, 1, -1], shape)
    unsigned = dtype.name.startswith("u") or code == TensorProto.FLOAT8E8M0
    array = (np.abs(numbers) + 1 if unsigned else numbers).astype(np.float32).astype(dtype)
    if raw:
        tensor = numpy_helper.from_array(array, "w")
    else:
        tensor = helper.make_tensor("w", code, shape, array.flatten())
    (result,) = run_sprat(giving(tensor), {})
    assert_same(result, array, tolerance=0)


def test_packed_elements_fill_a_byte_from_its_low_end():
    tensor = TensorProto(name="w", data_type=TensorProto.INT4, dims=[3], raw_data=b"\x2f\xa7")
    check(giving(tensor), {}, [np.array([-1, 2, 7], ml_dtypes.int4)])


def test_any_bool_byte_above_zero_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\1\7")
    assert run_sprat(giving(tensor), {})[0].view(np.uint8).tolist() == [0, 1, 1]


def test_strings():
    words = np.array([["", "é"], ["a\0b", "word"]], object)
    check(giving(numpy_helper.from_array(words, "w")), {}, [words])


def sparse(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    expected = [np.array([[0, 5, 0], [0, 0, 7]], np.float32)]
    check(giving(sparse(indices)), {}, expected)
    check(make_model(node("Constant", "", sparse_value=sparse(indices)), {}), {}, expected)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 6]), "value 1 lies outside"),
        (sparse([[0, 3], [1, 1]]), "value 0 lies outside"),
        (sparse([1]), "do not fit 2 values"),
        (sparse([1, 2], [100_000, 100_000]), "past the limit unpacked_bytes=256M"),
        (TensorProto(name="w", data_type=1, dims=[3], raw_data=b"1234"), "12 bytes, but it has 4"),
        (TensorProto(name="w", data_type=1, dims=[2**35], float_data=[1]), "but it has 1"),
        (TensorProto(name="w", data_type=1, dims=[-1]), "negative"),
        (TensorProto(name="w", data_type=1, dims=[1] * 13), "more than 12 axes"),
        (TensorProto(name="w", data_type=14), "complex"),
        (TensorProto(name="w", data_type=99), "element type 99"),
    ],
)
def test_bad_tensors(tensor, message):
    refused(giving(tensor), f"initializer 'w': .*{message}")


def save_external(folder, location, **entries):
    tensor = TensorProto(name="w", data_type=1, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(giving(tensor).SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path, monkeypatch):
    path = save_external(tmp_path, "data/w..bin", offset=3, length=12)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w..bin").write_bytes(b"pad" + X.tobytes() + b"more")
    monkeypatch.chdir(tmp_path)
    models = [sprat.load(path), sprat.load("model.onnx")]
    (tmp_path / "data/w..bin").write_bytes(b"")
    for model in models:
        assert_same(model.run({})["y"], X)
    refused(path.read_bytes(), "must be loaded by its path")


def test_external_data_past_four_gigabytes(tmp_path):
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(5 << 30)
        file.write(X.tobytes())
    assert_same(sprat.load(save_external(tmp_path, "w.bin", offset=5 << 30)).run({})["y"], X)


def test_a_file_counts_once_under_all_its_names(tmp_path):
    (tmp_path / "w").write_bytes(bytes(1 << 16))
    model = giving(sparse([1, 2], [100 << 20]))
    for i in range(200):
        tensor = model.graph.initializer.add(name=f"t{i}", data_type=1, data_location=1)
        tensor.external_data.add(key="location", value="./" * i + "w")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    refused(tmp_path / "model.onnx", "past the limit unpacked_bytes=256M")


def test_external_data_in_a_download_cache(tmp_path):
    tmp_path /= "models--owner--name"
    tmp_path.mkdir()
    save_external(tmp_path / "blobs", "model.onnx_data").rename(tmp_path / "blobs/1a")
    (tmp_path / "blobs/2b").write_bytes(X.tobytes())
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    assert_same(sprat.load(snapshot / "model.onnx").run({})["y"], X)


@pytest.mark.parametrize(
    "location", ["../model2/w", "absolute", "link", "linked/w", "./../model2/w"]
)
def test_external_data_stays_in_the_folder(tmp_path, location):
    outside = tmp_path / "model2/w"
    outside.parent.mkdir()
    outside.write_bytes(X.tobytes())
    path = save_external(tmp_path / "model", outside if location == "absolute" else location)
    (path.parent / "link").symlink_to(outside)
    (path.parent / "linked").symlink_to(outside.parent)
    refused(path, "stays inside the model's folder")


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone", {}, "gone.*No such file"),
        ("", {}, "no valid location"),
        ("w", {"offset": 4}, "which has only 12"),
        ("w", {"offset": -4}, "not a size"),
        ("w", {"offset": 2**64 + 1}, "not a size"),
        ("w", {"length": 8}, "needs 12 bytes, but it has 8"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    (tmp_path / "w").write_bytes(X.tobytes())
    refused(save_external(tmp_path, location, **entries), message)


def test_versions_alone_refuse_nothing():
    model = make_model(node("Neg", "x"), {"x": X}, opset=99)
    model.ir_version = 99
    check(model, {"x": X}, [-X])


def test_metadata():
    model = make_model(node("Neg", "x"), {"x": X})
    model.producer_name = "maker"
    helper.set_model_props(model, {"labels": "cat,dog"})
    metadata = sprat.load(model.SerializeToString()).metadata
    assert (metadata["labels"], metadata["onnx.producer_name"]) == ("cat,dog", "maker")


def test_an_input_with_an_initializer_is_a_constant():
    model = make_model(node("Add", "x w"), {"w": X, "x": X}, constants={"w": X})
    assert [port.name for port in sprat.load(model.SerializeToString()).inputs] == ["x"]
    check(model, {"x": X}, [X + X])


def test_outputs_may_be_inputs_and_constants():
    check(make_model([], {"x": X}, "x w", {"w": -X}), {"x": X}, [X, -X])


def test_every_tensor_keeps_its_name():
    nodes = [node("Neg", "x", "a"), node("Identity", "a", "b"), node("Add", "b w")]
    model = sprat.load(make_model(nodes, {"x": X}, constants={"w": X}).SerializeToString())
    results = model.run({"x": X}, outputs=["a", "b", "w"])
    assert_same(list(results.values()), [-X, -X, X])


def function(name, nodes, inputs="a", outputs="b", opset=23, **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, **more
    )


def refer(caller, name, to, kind=onnx.AttributeProto.FLOAT):
    caller.attribute.add(name=name, ref_attr_name=to, type=kind)
    return caller


def test_all_unsupported_operators_are_listed_at_once():
    branch = make_graph(node("Second", "x", "z"), {})
    nodes = [
        node("First", "x", "a", domain="far"),
        node("First", "a", "b", domain="far"),
        node("If", "c", "d", then_branch=branch, else_branch=branch),
        node("Gelu", "d", "e"),
        node("F", "e", domain="local"),
    ]
    functions = [function("F", [node("Third", "a", "b")]), function("Idle", [node("No", "a", "b")])]
    model = make_model(nodes, {"x": X, "c": np.array(True)}, opset=13, functions=functions)
    refused(model, r"unsupported operators: far.First, Second, Gelu \(at opset 13\), Third$")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (node("Neg", "z"), r"node 'y' \(Neg\): nothing defines the tensor 'z'"),
        ([node("Neg", "y", "a"), node("Neg", "a")], "cycle"),
        ([node("Neg", "x"), node("Abs", "x")], "'y' is defined twice"),
        (node("Neg", "x x"), "at most 1 input"),
        (node("Add", "x"), "input 1 is missing"),
        (node("Neg", "x", "y z"), "no output 1"),
        (node("Neg", "x", alpha=1.0), "no attribute 'alpha'"),
        (node("Flatten", "x", axis=1.0), "'axis' must be an integer, but is a float"),
        (node("Concat", "x x"), "'axis' is missing"),
        (refer(node("LeakyRelu", "x"), "alpha", "a"), "reference outside a function"),
    ],
)
def test_bad_graphs(nodes, message):
    refused(make_model(nodes, {"x": X}), message)


def test_nodes_in_any_order():
    # The first branch's own "late" must not be mistaken for the outer one.
    branches = {
        "then_branch": make_graph([node("Neg", "late", "z"), node("Abs", "a", "late")], {}, "z"),
        "else_branch": make_graph(node("Identity", "b", "z"), {}),
    }
    nodes = [
        node("Neg", "x", "a"),
        node("Add", "a a", "b"),
        node("If", "c", "d", **branches),
        node("Add", "d b", "late"),
    ]
    for seed in range(8):
        random.Random(seed).shuffle(nodes)
        model = make_model(nodes, {"x": X, "c": np.array(True)}, "late")
        check(model, {"x": X, "c": np.array(False)}, [-4 * X])
        check(model, {"x": X, "c": np.array(True)}, [-abs(X) - 2 * X])


@pytest.mark.parametrize("backwards", [False, True])
def test_a_hundred_thousand_nodes(backwards):
    count = 100_000
    model = make_model([], {"t0": X, "one": X}, [f"t{count}"])
    for i in reversed(range(count)) if backwards else range(count):
        model.graph.node.add(op_type="Add", input=[f"t{i}", "one"], output=[f"t{i + 1}"])
    assert_same(run_sprat(model, {"t0": X, "one": X}), [X * (count + 1)])


def test_function_attributes():
    inner = function(
        "Inner",
        [refer(node("LeakyRelu", "a", "b"), "alpha", "slope")],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    outer = function(
        "Outer", [refer(node("Inner", "a", "b", domain="local"), "slope", "s")], attributes=["s"]
    )
    bare = function("Bare", [refer(node("LeakyRelu", "a", "b"), "alpha", "s")], attributes=["s"])
    nodes = [
        node("Outer", "x", "given", domain="local", s=0.25),
        node("Outer", "x", "default", domain="local"),
        node("Bare", "x", "absent", domain="local"),
    ]
    model = make_model(nodes, {"x": X}, "given default absent", functions=[inner, outer, bare])
    check(model, {"x": X}, [np.where(X < 0, X * np.float32(s), X) for s in (0.25, 0.5, 0.01)])


def test_function_overloads_opsets_and_optional_inputs():
    functions = [
        function("F", [node("Unsqueeze", "a", "b", axes=[0])], opset=11),
        function("F", [node("Clip", "a low high", "b")], "a low high", overload="clip"),
    ]
    nodes = [node("F", "x", "u", domain="local"), node("F", "u _ top", domain="local")]
    nodes[1].overload = "clip"
    model = make_model(nodes, {"x": X}, constants={"top": np.float32(2)}, functions=functions)
    check(model, {"x": X}, [np.minimum(X, 2)[None]])


def test_a_graph_given_to_a_function_sees_the_callers_names():
    choice = node("If", "c", "b", else_branch=make_graph(node("Neg", "x", "z"), {}))
    body = [refer(choice, "then_branch", "g", onnx.AttributeProto.GRAPH)]
    call = node("F", "c twice", domain="local", g=make_graph(node("Abs", "x", "z"), {}))
    model = make_model(
        [node("Add", "x x", "twice"), call],
        {"x": X, "c": np.array(True)},
        functions=[function("F", body, "c x", attributes=["g"])],
    )
    check(model, {"x": X, "c": np.array(True)}, [abs(X)])
    check(model, {"x": X, "c": np.array(False)}, [-2 * X])


def chain_of_functions(depth, calls):
    functions = [function("F0", [node("Neg", "a", "b")])]
    names = ["a", *(f"t{i}" for i in range(calls - 1)), "b"]
    for level in range(depth):
        body = [node(f"F{level}", names[i], names[i + 1], domain="local") for i in range(calls)]
        functions.append(function(f"F{level + 1}", body))
    return make_model(node(f"F{depth}", "x", domain="local"), {"x": X}, functions=functions)


def test_limits_of_functions():
    check(chain_of_functions(10, 2), {"x": X}, [X])
    refused(chain_of_functions(40, 2), "past the limit unpacked_bytes=256M")
    refused(chain_of_functions(1000, 1), "nest more than 64 deep")
    endless = function("F", [node("F", "a", "b", domain="local")])
    model = make_model(node("F", "x", domain="local"), {"x": X}, functions=[endless])
    refused(model, "calls itself")


def field(number, content):
    size, length = len(content), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def test_the_highest_opset_counts_and_the_oldest_files_have_none():
    model = make_model(node("Celu", "x"), {"x": X}, opset=12)
    model.opset_import.append(helper.make_opsetid("ai.onnx", 9))
    check(model, {"x": abs(X)}, [abs(X)])
    model = make_model(node("Neg", "x"), {"x": X})
    del model.opset_import[:]
    refused(model, "which opset")
    model.ir_version = 2
    check(model, {"x": X}, [-X])


def test_the_parts_of_a_message_merge(tmp_path):
    """Concatenated messages are one, as protobuf's own parser reads them."""
    w = np.arange(6000, dtype=np.float32).reshape(-1, 3)
    first = make_model([], {}, outputs=[])
    tensor = TensorProto(dims=[2000], data_type=1), TensorProto(dims=[3], raw_data=w.tobytes())
    value = field(1, b"value") + b"".join(field(5, part.SerializeToString()) for part in tensor)
    constant = node("Constant", [], "w").SerializeToString() + field(5, value)
    # The type is first a sequence, and the size first 7; the later choice replaces each.
    types = field(2, field(4, b"")) + field(2, field(1, b"\x08\x01"))
    types += field(2, field(1, field(2, field(1, b"\x08\x07" + field(2, b"N")))))
    content = first.SerializeToString() + field(7, field(1, constant))
    content += field(7, field(11, field(1, b"x") + types))
    content += field(7, make_graph(node("Add", "w x"), {}).SerializeToString())
    (tmp_path / "model.onnx").write_bytes(content)
    for source in (
        content,
        tmp_path / "model.onnx",
        onnx.load_from_string(content).SerializeToString(),
    ):
        model = sprat.load(source)
        assert list(model.inputs[0].shape) == ["N"]
        assert_same(model.run({"x": X})["y"], w + X)


def test_packed_and_unpacked_numbers_mix():
    def constant(numbers):
        model = make_model(node("Neg", "w"), {}).SerializeToString()
        attribute = field(5, field(1, b"value_ints") + numbers)
        return model + field(7, field(1, node("Constant", [], "w").SerializeToString() + attribute))

    minus_one = b"\xff" * 9 + b"\x01"
    content = constant(b"\x40\x05" + field(8, b"\x06" + minus_one) + b"\x40\x07")
    assert sprat.load(content).run({})["y"].tolist() == [-5, -6, 1, -7]
    refused(constant(field(8, b"\x06\xff" + minus_one + b"\x07")), "wrong encoding")


def test_deep_nesting_is_refused():
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    refused(field(7, graph), "nested too deeply")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "not a valid ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\x08\x08", "no graph"),
    ],
)
def test_other_files(content, message):
    refused(content, message)


VARIED_FEEDS = {"x": X, "trips": np.array(2)}


def varied_model():
    scalar = (np.int64, [])
    body = make_graph(
        [node("Add", "sum x", "next"), node("F", "next", "row", domain="local")],
        {"i": scalar, "go": (bool, []), "sum": X},
        "go next row",
    )
    nodes = [
        node("Loop", "trips _ x", "total rows", body=body),
        node("Split", "rows sizes", "left right", axis=1),
        node("SequenceConstruct", "right left", "parts"),
        node("ConcatFromSequence", "parts", "joined", axis=-1),
        node("MatMul", "joined w", "product"),
        node("Transpose", "product", perm=[1, 0]),
    ]
    constants = {"sizes": [1, 2], "w": np.eye(3, dtype=np.float32)}
    functions = [function("F", [node("Softmax", "a", "b", axis=0)])]
    return make_model(nodes, VARIED_FEEDS, constants=constants, functions=functions)


def test_every_truncation_is_refused():
    content = varied_model().SerializeToString()
    sprat.load(content).run(VARIED_FEEDS)
    for size in range(len(content)):
        refused(content[:size], r"\w")


@pytest.mark.fuzz
def test_no_flipped_bit_crashes():
    content = varied_model().SerializeToString()
    ran = 0
    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        with contextlib.suppress(sprat.Error):
            sprat.load(damaged, threads=1).run(VARIED_FEEDS)
            ran += 1
    assert 0 < ran < 4 * len(content)
