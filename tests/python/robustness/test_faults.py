"""Each allocation, read and write fails in turn, in the program of tests/faults.

The call then gives the fitting status or the right result, leaks nothing, and works when repeated.
Run as a script, this does the same to all of ONNX's operator tests whose names match a pattern;
without one, to a test of each operator.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sprat
from command import COMMAND
from helpers import make_model, node

PROGRAM = COMMAND.with_name("fail_each")
OPERATOR_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
MEMORY = [("memory", "once"), ("memory", "onward")]
FILES = [("file", "once"), ("file", "onward"), ("interrupted", "once"), ("short", "onward")]
CHANGES = [("cut", "once"), ("overwritten", "once")]
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def fail_each(faults, job, *arguments):
    for fault in faults:
        done = subprocess.run([PROGRAM, *fault, job, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, f"{fault} {job} {done.returncode}: {done.stderr}"
        assert int(done.stdout) > 0


def save_inputs(path, values):
    """As the outputs of a model, which the program runs to get them."""
    nodes, constants = [], {}
    for i, value in enumerate(values):
        items = value if isinstance(value, list) else [value]
        names = [f"c{i}_{k}" for k in range(len(items))]
        constants |= dict(zip(names, items, strict=True))
        nodes.append(node("SequenceConstruct" if items is value else "Identity", names, f"y{i}"))
    onnx.save(make_model(nodes, {}, [n.output[0] for n in nodes], constants), path)
    return path


def saved(folder, model, *inputs, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx", save_inputs(folder / "inputs.onnx", inputs)


def fail_every_job(paths, folder, jobs=("load", "run", "inspect", "state", "save")):
    (folder / "saved").mkdir(exist_ok=True)
    for job in jobs:
        fail_each(MEMORY, job, *paths, folder / "saved/model.tar")


def operator_test(name, folder):
    model = OPERATOR_TESTS / name / "model.onnx"
    values = []
    for i, port in enumerate(onnx.load(model).graph.input):
        data = (model.parent / f"test_data_set_0/input_{i}.pb").read_bytes()
        if port.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(data)))
    return model, save_inputs(folder / "inputs.onnx", values)


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("ai_onnx_ml_tree_ensemble_set_membership", "load run save"),
        ("attention_4d_gqa_causal", "load run"),
        ("einsum_batch_matmul", "load run"),
        ("if", "load run inspect"),
        ("loop11", "run"),
        ("lstm_with_peepholes", "run"),
        ("qlinearconv", "run"),
        ("regex_full_match_email_domain", "load run"),
        ("resize_upsample_scales_cubic", "load run inspect"),
        ("sequence_map_add_2_sequences", "load run state"),
        ("string_split_basic", "run state"),
        ("strnormalizer_export_monday_insensintive_upper_twodim", "run"),
    ],
)
def test_memory_in_operators(name, jobs, tmp_path):
    fail_every_job(operator_test(f"test_{name}", tmp_path), tmp_path, jobs.split())


def test_memory_in_a_text_classifier(tmp_path):
    ml = {"domain": "ai.onnx.ml"}
    split = {"mark": 0, "mincharnum": 1, "pad_value": "", "tokenexp": "(?:[a-z]|é)+"}
    nodes = [
        node("Tokenizer", "x", "words", domain="com.microsoft", **split),
        node(
            "LabelEncoder", "words", "f", keys_strings=["a", "bé"], values_floats=[1.0, 2.0], **ml
        ),
        node(
            "LinearClassifier",
            "f",
            "label p",
            coefficients=[1.0, 2.0, 3.0, -4.0],
            intercepts=[0.0, 1.0],
            classlabels_strings=["no", "yes"],
            **ml,
        ),
        node("ZipMap", "p", "y", classlabels_strings=["no", "yes"], **ml),
        node("Cast", "p", "text", to=onnx.TensorProto.STRING),
    ]
    x = np.array(["a bé", "bé c"], object)
    model = make_model(nodes, {"x": (object, ["n"])}, "label y text")
    next(o for o in model.opset_import if o.domain == ml["domain"]).version = 2
    fail_every_job(saved(tmp_path, model, x), tmp_path, ["load", "run"])


def test_memory_in_a_function_with_a_growing_cache(tmp_path):
    body = [node("Concat", "b a", "c", axis=2), node("Softmax", "c", "d")]
    function = helper.make_function(
        "local", "Step", ["a", "b"], ["d", "c"], body, [helper.make_opsetid("", 23)]
    )
    ports = {"x": (np.float32, ["n", 2, "T"]), "past": (np.float32, ["n", 2, "P"])}
    model = make_model(node("Step", "x past", "y all", domain="local"), ports, functions=[function])
    fail_every_job(saved(tmp_path, model, floats(1, 2, 3), floats(1, 2, 1)), tmp_path)


def signal_model(channels):
    nodes = [
        node("Conv", "x w", "h", pads=[2, 1], dilations=[2]),
        node("Relu", "h", "r"),
        node("ConvTranspose", "r v", "y", strides=[2]),
    ]
    weights = {name: floats(channels, channels, 3) for name in "wv"}
    return make_model(nodes, {"x": (np.float32, ["n", channels, "T"])}, constants=weights)


def test_memory_in_a_stream(tmp_path):
    fail_every_job(saved(tmp_path, signal_model(4), floats(2, 4, 10)), tmp_path, ["stream"])


# Large enough to be read in parts.
@pytest.fixture
def large(tmp_path):
    return saved(tmp_path, signal_model(64), floats(1, 64, 4))


def test_loading_onnx(large):
    fail_each(MEMORY + FILES + CHANGES, "load", *large)


def test_loading_external_data(tmp_path):
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False}
    paths = saved(tmp_path, signal_model(16), floats(1, 16, 4), **options)
    fail_each(MEMORY + FILES + CHANGES, "load", *paths)


@pytest.mark.parametrize("name", ["folder", "model.tar", "model.tgz"])
def test_loading_nnef(large, name, tmp_path):
    sprat.load(large[0]).save(tmp_path / name)
    fail_each(MEMORY + FILES + CHANGES, "load", tmp_path / name, large[1])


@pytest.mark.parametrize("what", ["file", "folder on the way", "model"])
def test_a_path_that_changes_once_it_is_checked(what, tmp_path, monkeypatch):
    """What takes its place leads to other weights, which must never be read."""
    location = {"file": "this", "folder on the way": "this/w", "model": "w"}[what]
    for name in ("inside", "outside"):
        folder = tmp_path / name / ("this" if what == "model" else "")
        (folder / location).parent.mkdir(parents=True)
        options = {"save_as_external_data": True, "location": location}
        saved(folder, signal_model(16), floats(1, 16, 4), **options)
    monkeypatch.chdir(tmp_path / "inside")
    Path("that").symlink_to("../outside/this")
    model = "this/model.onnx" if what == "model" else "model.onnx"
    fail_each([("swapped", "once")], "load", model, save_inputs(tmp_path / "x", [floats(1, 16, 4)]))


def test_loading_safetensors(tmp_path):
    (tmp_path / "graph.nnef").write_text("""version 1.0; graph g(x) -> (y) {
        x = external(shape = [2]); w = variable(shape = [2], label = 'weights_of_the_layer');
        y = x * w; }""")
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    index = json.dumps({"weights_of_the_layer": entry}).encode()
    content = len(index).to_bytes(8, "little") + index + floats(2).tobytes()
    (tmp_path / "w.safetensors").write_bytes(content)
    inputs = save_inputs(tmp_path / "inputs.onnx", [floats(2)])
    fail_each(MEMORY + FILES + CHANGES, "load", tmp_path, inputs)


@pytest.mark.parametrize("name", ["folder", "model.tar", "model.tgz"])
def test_saving(name, tmp_path):
    paths = saved(
        tmp_path,
        make_model(node("Mul", "x w"), {"x": floats(99)}, constants={"w": floats(99)}),
        floats(99),
    )
    (tmp_path / "saved").mkdir()
    fail_each(MEMORY + FILES, "save", *paths, tmp_path / "saved" / name)


def test_memory_in_values_and_maxsim():
    fail_each(MEMORY, "values")


@pytest.mark.parametrize(
    "expression",
    [
        "sum(reduce(sum(tensor<float>(q{},x[2]):{a:[1,2]} * d, x), max, t), q)",
        "merge(twice(d), map(d, f(v)(if(v > 1, v, 0))), f(a, b)(a * b))",
        "map_subspaces(d, f(v)(softmax(v, x)))",
    ],
)
def test_memory_in_expressions(expression):
    fail_each(MEMORY[:1], "values", expression)


def test_profiles(tmp_path):
    (tmp_path / "bias.json").write_text('{"cells": {"u": 2}}')
    (tmp_path / "late.expression").write_text("sum(reduce(attribute(d), max, t))")
    (tmp_path / "base.profile").write_text("""rank-profile base {
        constants { bias tensor(t{}): file: bias.json }
        function late() { expression: file: late } }""")
    (tmp_path / "p.profile").write_text("""rank-profile p inherits base {
        onnx-model m { file: m.onnx  input x: pooled }
        function pooled() { expression: sum(attribute(d), t) }
        first-phase { expression: sum(attribute(d) * constant(bias)) }
        second-phase { expression: late + sum(onnx(m)) }
        global-phase { expression: normalize_linear(late) + reciprocal_rank(firstPhase) }
        match-features: late }""")
    onnx.save(make_model(node("Neg", "x"), {"x": floats(2)}), tmp_path / "m.onnx")
    fail_each(MEMORY[:1] + FILES + CHANGES, "profile", tmp_path / "p.profile")


def test_a_profile_that_cuts_padding(tmp_path):
    (tmp_path / "p.sd").write_text("""schema s {
        rank-profile a { inputs { w float: 2 } match-features: firstPhase }
        rank-profile b { rank-properties { $v: 3 } match-features: secondPhase }
        onnx-model m { file: m.onnx }
        rank-profile default inherits a, b {
            function x() { expression: tensor<float>(d0[1],d1[12])(d1 < count(attribute(d))) }
            first-phase { expression: query(w) * sum(onnx(m)) }
            second-phase { expression: query(v) \n rerank-count: 1 }
            match-features inherits a, b {} } }""")
    nodes = [node("Unsqueeze", "x two", "column"), node("MatMul", "column w", "rows")]
    nodes += [node("Mul", "rows column", "terms"), node("ReduceSum", "terms one")]
    constants = {"w": floats(1, 2), "one": [1], "two": [2]}
    model = make_model(nodes, {"x": (np.float32, ["B", "T"])}, "y", constants)
    onnx.save(model, tmp_path / "m.onnx")
    fail_each(MEMORY[:1], "profile", tmp_path / "p.sd")


def sweep(pattern=None):
    seen = set()
    for test in sorted(OPERATOR_TESTS.iterdir()):
        operators = {n.op_type for n in onnx.load(test / "model.onnx").graph.node}
        if re.search(pattern, test.name) if pattern else len(operators) == 1 and operators - seen:
            seen |= operators
            with tempfile.TemporaryDirectory() as folder:
                try:
                    fail_every_job(operator_test(test.name, Path(folder)), Path(folder))
                except Exception as error:
                    print(test.name, error, flush=True)
    print(len(seen), "operators")


if __name__ == "__main__":
    sweep(*sys.argv[1:])
