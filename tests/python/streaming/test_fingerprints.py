"""A frozen state thaws in its own model, however that is stored, and in no other."""

import itertools
import json
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sprat
from helpers import crc, make_graph, make_model, node
from nnef_files import X, dat, graph, noise, tar, write_folder


def frozen(source, **options):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return sprat.load(source, **options).state().freeze()


def thaws(state, source, **options):
    try:
        sprat.load(source, **options).state().thaw(state)
    except sprat.Error as error:
        assert "from another model" in str(error)
        return False
    return True


def weights(count):
    """The same bytes under every NumPy."""
    return (np.arange(count, dtype=np.uint32) * np.uint32(2654435761) >> 9).astype(np.float32)


def lookup(table):
    return make_model(
        node("Gather", "table i"), {"i": (np.int64, ["N"])}, constants={"table": table}
    )


def store(source, form, folder):
    """Gives what `sprat.load` takes."""
    folder.mkdir()
    if form == "bytes":
        return source.SerializeToString()
    if form.startswith("saved"):
        sprat.load(source.SerializeToString()).save(folder / form)
        return folder / form
    copy = onnx.ModelProto.FromString(source.SerializeToString())
    external = form == "external"
    onnx.save(
        copy,
        folder / "m.onnx",
        save_as_external_data=external,
        size_threshold=0,
        convert_attribute=True,
    )
    return folder / "m.onnx"


FORMS = ["bytes", "file", "external", "saved", "saved.tar", "saved.tgz"]


@pytest.mark.parametrize("count", [3, 5000, 1_300_000])
def test_every_form_of_a_model_has_one_fingerprint(count, tmp_path):
    source = lookup(weights(count))
    states = {frozen(store(source, form, tmp_path / form)) for form in FORMS}
    states |= {frozen(source, plain=True), frozen(source, threads=3, precision="fast")}
    assert len(states) == 1


@pytest.mark.parametrize("form", FORMS[:-1])
def test_one_bit_of_any_weight_counts(form, tmp_path):
    table, random = weights(1_300_001), np.random.default_rng(0)
    state = frozen(lookup(table))
    for place in [0, len(table) - 1, *random.integers(800_000, 1_000_000, 2)]:
        other = table.copy()
        other.view(np.uint32)[place] ^= np.uint32(1 << int(random.integers(32)))
        assert not thaws(state, store(lookup(other), form, tmp_path / str(place)))


def test_sparse_weights_that_differ_by_their_places():
    tables = []
    for places in itertools.combinations(range(0, 1024, 32), 2):
        tables.append(np.zeros(1024, np.float32))
        tables[-1][list(places)] = 1
    assert len({frozen(lookup(table)) for table in tables}) == len(tables)


def hidden_in(place, table):
    constant = node("Constant", "", "table", value=table)
    if place == "branch":
        body = make_graph([constant], {})
        nodes = [node("If", "go", then_branch=body, else_branch=body)]
        return make_model(nodes, {"go": (bool, [])})
    if place == "function":
        opsets = [helper.make_opsetid("", 23)]
        function = helper.make_function("my", "Table", [], ["table"], [constant], opsets)
        return make_model(node("Table", "", domain="my"), {}, functions=[function])
    source = make_model(node("Identity", "table"), {})
    if place == "list":
        source.graph.initializer.append(helper.make_tensor("table", 1, table.shape, table))
    else:
        parts = (
            numpy_helper.from_array(table, "table"),
            numpy_helper.from_array(np.arange(len(table))),
        )
        source.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [len(table) + 1]))
    return source


@pytest.mark.parametrize("place", ["branch", "function", "list", "sparse"])
@pytest.mark.parametrize("form", ["file", "external"])
def test_weights_count_wherever_they_lie(place, form, tmp_path):
    table = weights(20_000)
    state = frozen(hidden_in(place, table))
    assert thaws(state, store(hidden_in(place, table), form, tmp_path / "same"))
    table[12_345] += 1
    assert not thaws(state, store(hidden_in(place, table), form, tmp_path / "other"))


def safetensors(table):
    entry = {"dtype": "F32", "shape": [len(table)], "data_offsets": [0, table.nbytes]}
    index = json.dumps({"w": entry}).encode()
    return struct.pack("<Q", len(index)) + index + table.tobytes()


def nnef_files(kind, table):
    text = graph(f"y = variable<scalar>(label = 'w', shape = [{len(table)}]);", X)
    if kind == "inner":
        head = "extension tract_registry tract_core;"
        outer = graph("y = tract_core_submodel(x, label = 'part');", X, head=head)
        return {"graph.nnef": outer, "part/graph.nnef": text, "part/w.dat": dat(table)}
    return {"graph.nnef": text, f"w.{kind}": (dat if kind == "dat" else safetensors)(table)}


@pytest.mark.parametrize("kind", ["dat", "safetensors", "inner"])
def test_the_weights_of_an_nnef_model(kind, tmp_path):
    table = weights(1000)
    state = frozen(write_folder(tmp_path, nnef_files(kind, table)))
    assert thaws(state, tar(nnef_files(kind, table)))
    table[777] += 1
    assert not thaws(state, tar(nnef_files(kind, table)))


def test_a_saved_model_that_was_edited_is_another(tmp_path):
    table = weights(1000)
    folder = store(lookup(table), "saved", tmp_path / "model")
    state = frozen(folder)
    write_folder(folder, {"table.dat": dat(table + 1)})
    assert not thaws(state, folder)
    retrained = frozen(folder)
    sprat.load(folder).save(tmp_path / "again.tar")
    assert thaws(retrained, tmp_path / "again.tar")
    write_folder(folder, {"table.dat": dat(table)})
    assert thaws(state, folder) and not thaws(retrained, folder)
    text = (folder / "graph.nnef").read_text()
    write_folder(folder, {"graph.nnef": text.replace("axis = 0", "axis = 1 - 1")})
    assert not thaws(state, folder)


def test_inputs_fixed_at_load_count_and_sizes_do_not():
    inputs = {"x": (np.float32, ["M", "N"]), "word": (object, ["K"])}
    source = make_model([node("Identity", "x"), node("Identity", "word", "z")], inputs, "y z")
    choices = [{}]
    choices += [{"constants": {"x": noise(6).reshape(rows, -1)}} for rows in (2, 3)]
    choices += [{"constants": {"word": words}} for words in (["a", "b"], ["ab", ""], ["a", "c"])]
    assert len({frozen(source, **choice) for choice in choices}) == len(choices)
    assert frozen(source, shapes={"M": 2}) == frozen(source)


def test_a_stream_of_a_retrained_model_is_refused(tmp_path):
    def stream(w, name):
        source = make_model(
            node("Conv", "x w"), {"x": (np.float32, [1, 2, "T"])}, constants={"w": w}
        )
        return sprat.load(store(source, "external", tmp_path / name)).stream("T", 4)

    with pytest.raises(sprat.Error, match="another model"):
        stream(noise(4, 2, 3), "old").thaw(stream(noise(4, 2, 3) * 2, "new").freeze())


# ---- What never changes ----


def empty_state(version, fingerprint):
    head = b"SPRATFRZ" + struct.pack("<q", version) + fingerprint + bytes(8)
    return head + crc(head)


@pytest.mark.parametrize("count", [3, 50_000, 1_700_000])
def test_version_1_thaws_in_the_model_and_its_saved_copies(count, tmp_path):
    source = lookup(weights(count))
    data, mega = source.SerializeToString(), 1 << 20
    samples = [data[at : at + 64] for at in range(3 * mega, len(data) - mega, mega)]
    covered = b"".join([data[: 3 * mega], *samples, data[-mega:]]) if samples else data
    state = empty_state(1, crc(struct.pack("<q", len(data)) + covered))
    for form in ("bytes", "file", "saved"):
        assert thaws(state, store(source, form, tmp_path / form))
    write_folder(tmp_path / "saved/saved", {"table.dat": dat(weights(count) + 1)})
    assert not thaws(state, tmp_path / "saved/saved")
    assert not thaws(state, lookup(weights(count + 1)).SerializeToString())


def test_fingerprints_that_sprat_0_1_0_gave():
    table = weights(200_003)
    for kind, fingerprint in [("dat", "af231c9a8fc6f687"), ("inner", "51f0a0141368f063")]:
        assert thaws(empty_state(1, bytes.fromhex(fingerprint)), tar(nnef_files(kind, table)))
    state, source = (
        empty_state(1, bytes.fromhex("6547bf4ca2c1ddf9")),
        lookup(table).SerializeToString(),
    )
    assert thaws(state, source, constants={"i": [1, 2]})
    assert not thaws(state, source, constants={"i": [1, 3]})


def test_a_later_version_is_refused():
    with pytest.raises(sprat.Error, match="version 3, and this release reads up to version 2"):
        sprat.load(lookup(weights(3)).SerializeToString()).state().thaw(empty_state(3, bytes(8)))


FREEZE = "import sprat, sys; print(sprat.load(sys.argv[1]).state().freeze().hex())"


@pytest.mark.parametrize("isa", ["portable", "avx2", ""])
@pytest.mark.parametrize(
    ("kind", "fingerprint"),
    [
        ("onnx", "b5b192d39f62cee4"),
        ("dat", "4d37d952d6aad327"),
        ("safetensors", "fa2f76fb7f651916"),
        ("inner", "77a9ef7b274e370d"),
    ],
)
def test_version_2_is_the_same_everywhere(isa, kind, fingerprint, tmp_path):
    table = weights(200_003)
    if kind == "onnx":
        path = store(lookup(table), "file", tmp_path / "model")
    else:
        path = write_folder(tmp_path, nnef_files(kind, table))
    env = os.environ | ({"SPRAT_ISA": isa} if isa else {})
    printed = subprocess.check_output([sys.executable, "-c", FREEZE, path], env=env, text=True)
    assert printed.strip() == empty_state(2, bytes.fromhex(fingerprint)).hex()
