"""What is saved loads as the same model, here and in every later release."""

import re
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import sprat
from command import call, failure
from helpers import assert_same, make_graph, make_model, node
from nnef_files import X, dat, graph, noise, streamed, write_folder
from random_signals import RandomNetwork

ROOT = Path(__file__).parents[3]
RELEASES = sorted((ROOT / "tests/saved").iterdir())
FORMS = ["model.nnef.tgz", "model.nnef.tar", "model"]
ROWS = {"x": (np.float32, ["batch", 4])}


def load(nodes, inputs=ROWS, outputs=None, constants=None, **options):
    return sprat.load(make_model(nodes, inputs, outputs, constants).SerializeToString(), **options)


def layer(size=4):
    return load(
        [node("MatMul", "x w", "hidden"), node("Relu", "hidden")], constants={"w": noise(4, size)}
    )


def reloaded(model, folder):
    model.save(folder / "saved.tar")
    return sprat.load(folder / "saved.tar")


def content(path):
    return {p.name: p.read_bytes() for p in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_the_same_model_gives_the_same_bytes(form, tmp_path):
    layer(8).save(tmp_path / form)
    layer().save(tmp_path / form)
    first = content(tmp_path / form)
    layer().save(tmp_path / form)
    assert content(tmp_path / form) == first
    assert [path.name for path in tmp_path.iterdir()] == [form]
    assert_same(sprat.load(tmp_path / form).run(noise(3, 4))["y"], layer().run(noise(3, 4))["y"], 0)
    if form.endswith("tgz"):
        assert first[4:8] == bytes(4), "gzip's time stamp"


@pytest.mark.parametrize(
    "name",
    [
        '"); y = x; #',
        "a\nb\\x41'\x1b[2J",
        "../../up",
        "é 日本",
        "graph",
        "inf",
        "7",
        "_1",
        "X",
        "$0@1%s",
        "n" * 999,
    ],
    ids=lambda name: ascii(name[:12]),
)
def test_names_stay_text(name, tmp_path):
    nodes = [
        node("Add", [name, f"{name}w"], [f"{name} inner"], name=f"{name} first"),
        node("Mul", [f"{name} inner", "x"], [f"{name}."], name=name),
    ]
    source = make_model(
        nodes,
        {name: (np.float32, [name, None]), "x": (np.float32, [name, 4])},
        {f"{name}.": (np.float32, ["rows", 4])},
        {f"{name}w": noise(4)},
    )
    onnx.helper.set_model_props(source, {name: name})
    model = sprat.load(source.SerializeToString())
    model.save(tmp_path / "model")
    saved = sprat.load(tmp_path / "model")
    assert (saved.inputs, saved.outputs, saved.metadata) == (
        model.inputs,
        model.outputs,
        model.metadata,
    )
    assert [n.name for n in saved.describe("simplified").nodes] == [f"{name} first", name]
    feeds = {name: noise(2, 4), "x": noise(2, 4)}
    assert_same(saved.run(feeds, [f"{name} inner"])[f"{name} inner"], noise(2, 4) + noise(4))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert b"\x1b" not in (tmp_path / "model/graph.sprat").read_bytes()


def test_dimensions_of_one_name_may_still_differ(tmp_path):
    nodes = [node("Shape", "a", "m"), node("Shape", "b", "n"), node("Sub", "m n")]
    model = reloaded(load(nodes, dict.fromkeys("ab", (np.float32, ["N"]))), tmp_path)
    assert model.run({"a": noise(5), "b": noise(3)})["y"] == 2


def test_choices_made_at_load_are_saved(tmp_path):
    source = make_model(node("Mul", "x gain"), ROWS | {"gain": (np.float32, [])})
    model = sprat.load(source.SerializeToString(), shapes={"batch": 2}, constants={"gain": 3})
    saved = reloaded(model, tmp_path)
    assert list(map(str, saved.inputs)) == ["x: float32[2,4]"]
    assert_same(saved.run(noise(2, 4))["y"], noise(2, 4) * 3)


@pytest.mark.parametrize(
    "constant",
    [
        noise(*[1, 2] * 5),
        np.zeros((3, 0), np.float32),
        np.array(["", "a\0b"], object),
        np.float32(7.038531e-26),
        np.float32(np.nan),
        np.float32(-0.0),
        np.uint64([2**64 - 1]),
        np.arange(11) % 3 == 0,
    ],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
def test_constants_keep_their_bits(constant, tmp_path):
    model = load(
        [node("Identity", "c", "y"), node("Identity", "c", "z")], {}, "y z", {"c": constant}
    )
    expected = model.run({})["y"]
    for result in reloaded(model, tmp_path).run({}).values():
        assert_same(result, expected, 0)
        assert result.dtype == object or result.tobytes() == expected.tobytes()


def test_a_constant_sequence(tmp_path):
    nodes = [node("SequenceConstruct", "a b", "items"), node("SequenceInsert", "items x")]
    model = load(nodes, constants={"a": noise(2), "b": np.float32(3)})
    assert_same(
        reloaded(model, tmp_path).run(noise(1, 4))["y"], [noise(2), np.float32(3), noise(1, 4)]
    )


def test_a_loop_whose_value_grows(tmp_path):
    steps = [node("Concat", "so_far x", "longer", axis=0), node("Size", "so_far", "size")]
    ports = {"i": (np.int64, []), "go": (bool, []), "so_far": None}
    body = make_graph(steps, ports, "go longer size")
    loop = node("Loop", "count _ x", "y sizes", body=body)
    model = load(loop, {"x": noise(1, 4)}, constants={"count": np.int64(3)})
    assert reloaded(model, tmp_path).run(noise(1, 4))["sizes"].tolist() == [4, 8, 12]


def test_every_core_operator_is_in_the_catalogue():
    sources = "".join(path.read_text() for path in (ROOT / "src/ops").rglob("*.c"))
    listed = re.findall(r"&(op_\w+)", (ROOT / "src/ops/catalogue.c").read_text())
    assert set(re.findall(r"^const op (op_\w+)", sources, re.M)) == {*listed, "op_custom"}


# ---- Failures ----


def test_a_custom_operator_cannot_be_saved(tmp_path):
    model = load(
        node("Twice", "x", domain="my", name="mine"), custom_ops={"my.Twice": lambda x: 2 * x}
    )
    with pytest.raises(sprat.Error, match="node 'mine'.*a custom operator is code"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", FORMS)
def test_a_failed_write_leaves_the_old_model(form, tmp_path):
    layer().save(tmp_path / form)
    before, large, limits = (
        content(tmp_path / form),
        layer(1 << 15),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(sprat.Error, match="cannot save.*File too large"):
            large.save(tmp_path / form)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert content(tmp_path / form) == before
    assert [path.name for path in tmp_path.iterdir()] == [form]


def test_nothing_but_a_model_is_replaced(tmp_path):
    layer().save(tmp_path / "model")
    for name in ("model/notes.txt", "data/only.dat", "plain"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
        with pytest.raises(sprat.Error, match="no part of a model|Not a directory"):
            layer().save(tmp_path / name.split("/")[0])
        assert (tmp_path / name).read_text() == "mine"
    with pytest.raises(sprat.Error, match="saved as NNEF"):
        layer().save(tmp_path / "model.onnx")
    with pytest.raises(sprat.Error, match="No such file"):
        layer().save(tmp_path / "absent/model.tar")


def foreign_files(folder):
    return {
        "mine.dat": lambda path: path.write_text("mine"),
        "copy.dat": lambda path: path.write_bytes((folder / "w.dat").read_bytes()),
        "W.DAT": lambda path: path.write_text("mine"),
        "graph.quant": lambda path: path.write_text(""),
        "inner.dat": Path.mkdir,
        "link.dat": lambda path: path.symlink_to("nowhere"),
        "w.dat": lambda path: path.symlink_to(path.rename(folder.parent / "moved")),
        "graph.nnef": lambda path: path.write_text("variable(label = 'w') is not a graph"),
    }


@pytest.mark.parametrize("name", foreign_files(None))
def test_a_file_that_the_old_graph_does_not_name_stays(name, tmp_path):
    def listing():
        return {path: path.lstat().st_ino for path in tmp_path.rglob("*")}

    folder = tmp_path / "model"
    layer().save(folder)
    foreign_files(folder)[name](folder / name)
    before = listing()
    with pytest.raises(sprat.Error, match="no part of a model") as refusal:
        layer(8).save(folder)
    assert name in str(refusal.value) or name == "graph.nnef"
    assert listing() == before


def test_any_folder_that_is_just_a_model_is_replaced(tmp_path):
    variables = "v = variable<scalar>([3], './v'); w = variable(label = 'w', shape = [3]);"
    files = {"graph.nnef": graph(f"{variables} y = x * w + v;", X), "graph.quant": ""}
    write_folder(tmp_path / "other", files | dict.fromkeys(["v.dat", "w.dat"], dat(X["x"])))
    shutil.copytree(RELEASES[0] / "pulsed", tmp_path / "released")
    for folder in list(tmp_path.iterdir()):
        layer().save(folder)
        assert sorted(content(folder)) == ["graph.nnef", "graph.sprat", "w.dat"]


@pytest.mark.parametrize("form", FORMS)
def test_a_link_that_leads_nowhere_stays(form, tmp_path):
    (tmp_path / form).symlink_to("unmounted/model")
    with pytest.raises(sprat.Error, match="leads nowhere"):
        layer().save(tmp_path / form)
    assert (tmp_path / form).is_symlink()


def test_links_and_permissions_stay(tmp_path):
    layer().save(tmp_path / "real.tar")
    (tmp_path / "real.tar").chmod(0o600)
    (tmp_path / "link.tar").symlink_to("real.tar")
    layer(8).save(tmp_path / "link.tar")
    assert sprat.load(tmp_path / "real.tar").outputs[0].shape == ("batch", 8)
    assert (tmp_path / "real.tar").stat().st_mode & 0o777 == 0o600


# ---- States and streams ----


def accumulator():
    nodes = [
        node("MatMul", "x w", "new"),
        node("Add", "new total", "sum"),
        node("Tanh", "sum", "y"),
    ]
    return load(nodes, ROWS | {"total": ROWS["x"]}, "y sum", {"w": noise(4, 4)})


def speech():
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1]),
        node("Transpose", "c", "t", perm=[2, 0, 1]),
        node("GRU", "t into within", "y", hidden_size=3),
    ]
    weights = {"w": noise(4, 2, 3), "b": noise(4), "into": noise(1, 9, 4), "within": noise(1, 9, 3)}
    return load(nodes, {"x": (np.float32, [1, 2, "T"])}, constants=weights)


def test_a_state_thaws_in_the_saved_model(tmp_path):
    state = accumulator().state(carry={"sum": "total"})
    state.run({"x": noise(2, 4)})
    other = reloaded(reloaded(accumulator(), tmp_path), tmp_path).state(carry={"sum": "total"})
    other.thaw(state.freeze())
    assert_same(other.run({"x": noise(2, 4)})["y"], state.run({"x": noise(2, 4)})["y"], 0)


@pytest.mark.parametrize("seed", range(60))
def test_a_stream_goes_on_in_its_saved_form(seed, tmp_path):
    network = RandomNetwork(seed)
    model = sprat.load(network.model(steps=1 + seed % 5).SerializeToString(), threads=1)
    feeds = network.signal(211)
    stream = model.stream("T")
    stream.push(feeds)
    stream.save(tmp_path / "pulsed.tar")
    saved = sprat.load(tmp_path / "pulsed.tar").stream()
    assert (saved.pulse, saved.delay, saved.axes) == (stream.pulse, stream.delay, stream.axes)
    saved.thaw(stream.freeze())
    assert_same(list(streamed(saved, feeds, 5).values()), list(streamed(stream, feeds, 5).values()))


def test_convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    speech().save("whole.tar")
    call("convert", "whole.tar", "fixed", "--shape", "T=9")
    assert sprat.load("fixed").inputs[0].shape == (1, 2, 9)
    call("convert", "whole.tar", "pulsed.nnef.tgz", "--pulse", 4)
    stream, feeds = sprat.load("pulsed.nnef.tgz").stream(), {"x": noise(1, 2, 11)}
    assert stream.pulse == 4
    assert_same(streamed(stream, feeds, 3)["y"], speech().run(feeds)["y"])
    assert "the file or folder to write" in failure("convert", "whole.tar", code=2)


# ---- What each release saved ----


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_model_and_state(release):
    arrays = np.load(release / "expected.npz")
    state = sprat.load(release / "model.nnef.tgz").state(carry={"sum": "total"})
    state.thaw((release / "state.frozen").read_bytes())
    assert_same(state.run({"x": arrays["x"]})["y"], arrays["y"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_stream(release):
    arrays = np.load(release / "expected.npz")
    stream = sprat.load(release / "pulsed").stream()
    stream.thaw((release / "stream.frozen").read_bytes())
    assert_same(streamed(stream, {"x": arrays["signal"]}, 3)["y"], arrays["frames"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_they_thaw_after_saving_again(release, tmp_path):
    def twice(name):
        return reloaded(reloaded(sprat.load(release / name), tmp_path), tmp_path)

    arrays = np.load(release / "expected.npz")
    state, stream = twice("model.nnef.tgz").state(carry={"sum": "total"}), twice("pulsed").stream()
    state.thaw((release / "state.frozen").read_bytes())
    stream.thaw((release / "stream.frozen").read_bytes())
    again = sprat.load(release / "pulsed").stream()
    again.thaw(stream.freeze())
    assert_same(state.run({"x": arrays["x"]})["y"], arrays["y"])
    assert_same(streamed(again, {"x": arrays["signal"]}, 3)["y"], arrays["frames"])


def save_release(folder):
    """The expected values come from whole runs, and not from what is saved."""
    folder.mkdir()
    x, signal = noise(2, 4), noise(1, 2, 24)
    accumulator().save(folder / "model.nnef.tgz")
    state = accumulator().state(carry={"sum": "total"})
    state.run({"x": x})
    (folder / "state.frozen").write_bytes(state.freeze())
    stream = speech().stream("T", 4)
    given = len(stream.push({"x": signal[..., :13]})["y"])
    stream.save(folder / "pulsed")
    (folder / "stream.frozen").write_bytes(stream.freeze())
    y, frames = np.tanh(2 * x @ noise(4, 4)), speech().run(signal)["y"][given:]
    np.savez(folder / "expected.npz", x=x, y=y, signal=signal[..., 13:], frames=frames)


if __name__ == "__main__":
    save_release(ROOT / "tests/saved" / (sys.argv[1] if sys.argv[1:] else sprat.__version__))
