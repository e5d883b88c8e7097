"""Names from a model stay text, wherever they are written."""

import csv
import json
import subprocess
import unicodedata
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import sprat
from command import COMMAND
from helpers import make_model, node

HOSTILE = [
    b"\x1b[2J\x07\r\nforged",
    "\u202egnp.exe\u2066\u200f\u061c\u2028\u009b".encode(),
    b"\xff\xc3(\xed\xa0\x80\xf4\x90\x80\x80\xf8\x88\x80\x80\x80\xef\xbf\xbf",
    b'=cmd|"/c x"!A1,<b>&amp;\\N"];%s%n{}',
    b"../../up\\..\\up",
]
SLOTS = {letter: letter * 48 for letter in "IOSNKVL"}


def is_text(string):
    harmful = set("\u202e\u2066\u200f\u061c\u2028")
    return not any(
        c in harmful or unicodedata.category(c) in ("Cc", "Cs") for c in string if c not in "\n\t"
    )


def with_names(model, name):
    """protobuf takes only UTF-8, so the names are put in afterwards."""
    content = model.SerializeToString()
    for letter, slot in SLOTS.items():
        content = content.replace(slot.encode(), name.ljust(len(slot), letter.encode()))
    return content


@pytest.fixture(params=HOSTILE, ids=["terminal", "direction", "malformed", "markup", "path"])
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given, result, symbol, label = (SLOTS[letter] for letter in "IOSL")
    nodes = [
        node("Neg", [given], [result]),
        node("LabelEncoder", [given], "y", "ai.onnx.ml", keys_floats=[1.0], values_strings=[label]),
    ]
    nodes[0].name = SLOTS["N"]
    model = make_model(nodes, {given: (np.float32, [symbol])}, [result, "y"])
    model.opset_import[1].version = 2
    model.metadata_props.add(key=SLOTS["K"], value=SLOTS["V"])
    Path("model.onnx").write_bytes(with_names(model, request.param))
    np.save("x.npy", np.float32([1]))
    return request.param


def printed(*arguments, code=0):
    done = subprocess.run([COMMAND, *arguments], capture_output=True)
    assert done.returncode == code, done.stderr
    text = (done.stdout + done.stderr).decode()
    assert is_text(text) and "\nforged" not in text
    return done.stdout.decode()


def test_the_terminal_and_json(name):
    for command in ("info --nodes", "run x.npy", "profile --runs 1", "verify x.npy"):
        verb, *rest = command.split()
        printed(verb, "model.onnx", *rest)
        json.loads(printed(verb, "model.onnx", *rest, "--json"))
    printed("run", "model.onnx", code=1)
    printed("run", "model.onnx", "--select", "none", code=1)


def test_traces_and_pictures(name):
    printed("profile", "model.onnx", "--runs", "1", "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text("ascii"))["traceEvents"]
    assert any(event["args"]["node"].endswith("NNN") for event in events)
    nodes = len(sprat.load("model.onnx").describe("source").nodes)
    graph = printed("info", "model.onnx", "--stage", "source", "--dot", "-")
    drawn = subprocess.run(["dot", "-Tsvg"], input=graph.encode(), capture_output=True, check=True)
    picture = ElementTree.fromstring(drawn.stdout)
    assert len(picture.findall(".//*[@class='node']")) == nodes + 3
    assert not drawn.stderr and not picture.findall(".//{*}b")


def test_tables(name):
    Path("rows.csv").write_text("1\n")
    printed("run", "model.onnx", "--csv", "rows.csv", "--no-header", "-o", "out.csv")
    with open("out.csv", newline="", encoding="latin-1") as file:
        header, row = csv.reader(file)
    guard = "'" if name.startswith(b"=") else ""
    assert header == [guard + name.ljust(48, b"O").decode("latin-1"), "y"]
    assert row == ["-1", guard + name.ljust(48, b"L").decode("latin-1")]


def test_arrays(name):
    model = make_model(node("Neg", "x", [SLOTS["O"]]), {"x": (np.float32, [1])})
    Path("model.onnx").write_bytes(with_names(model, name))
    printed("run", "model.onnx", "x.npy", "-o", "out.npz")
    with zipfile.ZipFile("out.npz") as archive:
        (member,) = archive.namelist()
    assert is_text(member) and ".." not in member.replace("\\", "/").split("/")
    with np.load("out.npz") as arrays:
        assert [array.tolist() for array in arrays.values()] == [[-1]]


def test_saved_models_and_python(name):
    model = sprat.load("model.onnx")
    model.save("saved")
    assert sprat.load("saved").inputs == model.inputs
    assert sprat.load("saved").metadata == model.metadata
    for path in Path("saved").iterdir():
        assert path.name.replace(".", "_").isidentifier()
        assert path.suffix == ".dat" or is_text(path.read_text("utf-8"))
    for shown in (model, model.state(), model.describe(), model.inputs[0]):
        assert all(is_text(text) and "\n" not in text for text in (str(shown), repr(shown)))


def message(operator):
    with pytest.raises(sprat.Error) as caught:
        sprat.load(operator)
    return str(caught.value)


def test_messages(name):
    text = message(with_names(make_model(node("Neg", [SLOTS["I"]]), {}), name))
    assert is_text(text) and "\n" not in text and "\ufffd" not in text
    quoted = text.encode()
    for byte in range(256):
        quoted = quoted.replace(b"\\x%02x" % byte, bytes([byte]))
    assert name + b"I" in quoted
    with pytest.raises(sprat.Error) as caught:
        sprat.load("model.onnx").run({})
    assert is_text(str(caught.value)) and "\n" not in str(caught.value)


@pytest.mark.parametrize("start", ["", "a", "ab"])
def test_a_long_name_is_cut_between_characters(start):
    text = message(make_model(node("Neg", [start + "\u20ac" * 5000]), {}).SerializeToString())
    assert "\u20ac\u20ac'" in text and "\\x" not in text


def test_an_excerpt_keeps_its_lines():
    with pytest.raises(sprat.Error) as caught:
        sprat.Expression("1 + ? '\u202e'", {})
    assert str(caught.value).splitlines()[1:] == ["  1 + ? '\\xe2\\x80\\xae'", "      ^"]
