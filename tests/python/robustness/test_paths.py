"""What a model or a profile may read, and files that change under a load."""

import os
import resource
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import sprat
from command import call_json
from helpers import make_graph, make_model, node

W = np.float32([1, 2, 3])
HASH = "ab" + "0123456789" * 6 + "cd"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def naming(*locations):
    """An ONNX model that sums the files' floats."""
    model = make_model(node("Sum", [f"w{i}" for i in range(len(locations))]), {})
    for i, location in enumerate(locations):
        tensor = model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[3], data_location=1)
        tensor.external_data.add(key="location", value=str(location))
    return model.SerializeToString()


def result(path):
    return sprat.load(path).run({})["y"].tolist()


def refused(path):
    with pytest.raises(sprat.Error, match=r"stays inside|leads out") as caught:
        sprat.load(path)
    assert caught.value.code == "model"


@pytest.fixture(autouse=True)
def secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "private/w", W.tobytes())


@pytest.fixture
def cache():
    """The folder of a snapshot, whose model names the file `data`."""
    write(Path("hub/models--owner--name/blobs/1a"), naming("data"))
    folder = Path("hub/models--owner--name/snapshots/0f3c/onnx")
    link(folder / "model.onnx", "../../../blobs/1a")
    return folder


def test_a_cache_entry_and_the_store_that_entries_share(cache):
    blob = write(cache.parents[2] / "blobs/2b", W.tobytes())
    link(cache / "data", "../../../blobs/2b")
    assert result(cache / "model.onnx") == [1, 2, 3]
    assert result(link(Path("current"), cache) / "model.onnx") == [1, 2, 3]
    blob.rename(write(Path(f"hub/blobs/ab/{HASH}"), b""))
    link(blob, f"../../blobs/ab/{HASH}")
    assert result(cache / "model.onnx") == [1, 2, 3]


@pytest.mark.parametrize(
    "target",
    [
        "private/w",
        "hub/token",
        "hub/models--owner--other/blobs/2b",
        "hub/models--owner--name2/blobs/2b",
        "hub/models--owner--name/refs/main",
        "hub/models--owner--name/blobs2/2b",
        "hub/blobs/notes",
        f"other/blobs/ab/{HASH}",
    ],
)
def test_nothing_else_of_a_cache(cache, target):
    link(cache / "data", write(Path(target), W.tobytes()).resolve())
    refused(cache / "model.onnx")


def test_a_folder_that_only_looks_like_a_cache(secret):
    folder = Path("models--a--b/snapshots/main")
    link(Path("models--a--b/blobs"), secret.parent)
    link(folder / "data", "../../blobs/w")
    refused(write(folder / "model.onnx", naming("data")))
    write(Path("home/blobs/w"), W.tobytes())
    link(Path("home/snapshots/new/data"), "../../blobs/w")
    refused(write(Path("home/snapshots/new/model.onnx"), naming("data")))


def test_a_linked_model_opens_no_other_folder(secret):
    target = write(secret.with_name("downloaded.onnx"), naming("w"))
    link(Path("model/w"), secret)
    refused(link(Path("model/model.onnx"), target))
    assert result(target) == [1, 2, 3]


def test_links_that_stay_inside():
    """As Kubernetes lays out a volume."""
    write(Path("volume/..2027/model.onnx"), naming("w"))
    write(Path("volume/..2027/w"), W.tobytes())
    link(Path("volume/..data"), "..2027")
    link(Path("volume/w"), "..data/w")
    assert result(link(Path("volume/model.onnx"), "..data/model.onnx")) == [1, 2, 3]


def test_a_pipe_is_refused_and_not_waited_for():
    os.mkfifo("pipe")
    with pytest.raises(sprat.Error, match="not a file"):
        sprat.load(write(Path("model.onnx"), naming("pipe")))


def test_more_files_than_can_be_open():
    count = 200
    for i in range(count):
        write(Path(f"model/{i}"), W.tobytes())
    path = write(Path("model/model.onnx"), naming(*range(count)))
    weights = {f"w{i}": np.float32([i] * 99) for i in range(count)}
    nodes = [node("Mul", ["x", name], f"p{name}") for name in weights]
    nodes.append(node("Sum", [f"p{name}" for name in weights]))
    x = np.ones(99, np.float32)
    sprat.load(make_model(nodes, {"x": x}, constants=weights).SerializeToString()).save("nnef")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 20, limits[1]))
    try:
        assert result(path) == (W * count).tolist()
        assert sprat.load("nnef").run({"x": x})["y"][0] == sum(range(count))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


GRAPH = "version 1.0; graph g() -> (y) {{ {} }}"
VARIABLE = "y = variable(shape = [3], label = 'w');"


@pytest.mark.parametrize(
    "name", ["graph.nnef", "graph.quant", "graph.sprat", "w.dat", "w.safetensors"]
)
def test_the_files_of_nnef(secret, name):
    if name != "graph.nnef":
        write(Path("model/graph.nnef"), GRAPH.format(VARIABLE))
    link(Path("model") / name, secret)
    refused("model")


@pytest.mark.parametrize("how", ["inner.nnef.tar", "inner", "../private"])
def test_the_inner_models_of_nnef(secret, how):
    inner = write(secret.with_name("graph.nnef"), "version 1.0; graph g(x) -> (x) {}")
    call = f"y = tract_core_submodel([x], label = '{how.removesuffix('.nnef.tar')}');"
    head = "version 1.0; extension tract_registry tract_core; graph g(x) -> (y)"
    write(Path("model/graph.nnef"), f"{head} {{ x = external(shape = [1]); {call} }}")
    link(Path("model/inner.nnef.tar" if "tar" in how else "model/inner"), inner.parent)
    refused("model")


# ---- Profiles ----

USES = {
    "json": "constants {{ c tensor(x[1]): file: {} }} "
    "first-phase {{ expression: sum(constant(c)) }}",
    "expression": "first-phase {{ expression: file: {}\n }}",
    "onnx": "onnx-model m {{ file: {}\n }} first-phase {{ expression: sum(onnx(m)) }}",
}


def write_seven(path):
    model = make_model(node("Identity", "c"), {}, constants={"c": np.float32([7])})
    contents = {".json": "[7]", ".expression": "7", ".onnx": model.SerializeToString()}
    return write(path, contents[path.suffix])


def score(profile):
    return profile.rank({}, {"id": [0]}).scores.tolist()


@pytest.mark.parametrize("kind", USES)
@pytest.mark.parametrize("place", ["app/p.profile", "app/schemas/p.profile", "app/schemas/d/p.sd"])
def test_a_profile_reads_only_its_application(kind, place):
    start = Path(place).parent if kind == "expression" else Path("app")

    def load(name):
        text = "rank-profile p { " + USES[kind].format(name) + " }"
        return sprat.RankProfile.load(write(Path(place), text))

    inside, outside = (write_seven(Path(f"{f}/seven.{kind}")) for f in ("app/files", "app2"))
    assert score(load(os.path.relpath(inside, start))) == [7]
    link(start / f"link.{kind}", outside.resolve())
    link(start / "linked", outside.parent.resolve())
    for name in (os.path.relpath(outside, start), f"link.{kind}", f"linked/seven.{kind}"):
        with pytest.raises(sprat.Error, match="leads out of the folder"):
            load(name)
    with pytest.raises(sprat.Error, match=r"leads out of the folder|No such file"):
        load(outside.resolve())


@pytest.mark.parametrize("kind", USES)
def test_a_profile_in_text_reads_only_the_folder_that_it_is_given(kind):
    path = write_seven(Path(f"files/seven.{kind}"))
    for name in (path, path.resolve(), f"missing.{kind}"):
        text = "rank-profile p { " + USES[kind].format(name) + " }"
        with pytest.raises(sprat.Error, match=r"reads no file: pass the folder .* as `folder`"):
            sprat.RankProfile(text)
    text = "rank-profile p { " + USES[kind].format(path.resolve()) + " }"
    with pytest.raises(sprat.Error, match="leads out of the folder"):
        sprat.RankProfile(text, folder="private")
    assert score(sprat.RankProfile(text, folder="files")) == [7]


def test_the_command_takes_another_folder():
    write_seven(Path("files/seven.json"))
    path = write(
        Path("app/p.profile"), "rank-profile p { " + USES["json"].format("seven.json") + " }"
    )
    hits = call_json("rank", path, "-", "--folder", "files", input=b"{}")["hits"]
    assert hits[0]["score"] == 7


@pytest.mark.parametrize("kind", USES)
@pytest.mark.parametrize(
    "content",
    ['{"key": "hunter2"}', '["hunter2"]', "hunter2", '{"hunter2": []}', '{"key" "hunter2"}'],
)
def test_an_error_does_not_quote_a_file_of_data(kind, content):
    write(Path("app/a.expression/b.json"), content)
    text = "rank-profile p { " + USES[kind].format("a.expression/b.json") + " }"
    for declared in (text, text.replace("x[1]", "x{}")):
        with pytest.raises(sprat.Error) as refusal:
            sprat.RankProfile(declared, folder="app")
        assert "hunter" not in str(refusal.value)


def test_an_inherited_profile_stays_in_the_application():
    outside = write(Path("private/base.profile"), "rank-profile base {}")
    link(Path("app/base.profile"), outside.resolve())
    with pytest.raises(sprat.Error, match="leads out of the folder"):
        sprat.RankProfile.load(write(Path("app/p.profile"), "rank-profile p inherits base {}"))


def test_an_expression_reads_no_file():
    write_seven(Path("seven.expression"))
    with pytest.raises(sprat.Error, match="only a rank profile can name a file"):
        sprat.Expression("f", {}, functions={"f()": "file: seven"})


# ---- Large files, whose weights are read apart from the rest ----


@pytest.fixture
def large():
    a, b, c, d = np.random.default_rng(0).standard_normal((4, 6000), np.float32)
    branches = {
        "then_branch": make_graph(node("Identity", "c", "t"), {}, constants={"c": c}),
        "else_branch": make_graph(node("Constant", "", "e", value=d), {}),
    }
    nodes = [
        node("Constant", "", "b", value=b),
        node("Constant", "", "list", value_floats=b.tolist()),
        node("If", "x", "chosen", **branches),
        node("Sum", "a b list listed chosen"),
    ]
    model = make_model(nodes, {"x": np.array(True)}, constants={"a": a})
    model.graph.initializer.append(onnx.helper.make_tensor("listed", 1, [6000], a))
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(20000, np.uint8), "unused"))
    return model.SerializeToString(), 2 * a + 2 * b + c, 2 * a + 2 * b + d


def test_weights_in_every_place(large):
    content, *expected = large
    model = sprat.load(write(Path("model.onnx"), content))
    for x, y in zip((True, False), expected, strict=True):
        np.testing.assert_allclose(model.run({"x": np.array(x)})["y"], y, atol=1e-5)
    sprat.load(content).state().thaw(model.state().freeze())


def outcome(source):
    try:
        return sprat.load(source, plain=True).run({"x": np.array(True)})["y"].tobytes()
    except sprat.Error as error:
        return error.code
    except KeyError:
        return "renamed"


def test_a_damaged_file_is_read_like_its_bytes(large):
    content, rng = large[0], np.random.default_rng(1)
    # The framing lies in front of each block of weights.
    starts = [i for i in range(len(content)) if content.startswith(b"\x08\xf0\x2e", i)]
    seen = set()
    for _ in range(400):
        damaged = bytearray(content)
        damaged[max(0, rng.choice(starts) + rng.integers(-40, 20))] ^= 1 << rng.integers(8)
        damaged = bytes(damaged[: len(content) if rng.random() < 0.9 else rng.integers(99999)])
        expected = outcome(damaged)
        assert outcome(write(Path("model.onnx"), damaged)) == expected
        seen.add(type(expected))
    assert seen == {bytes, str}


def test_saving_spares_what_is_no_model():
    model = sprat.load(write(Path("private/model.onnx"), naming("w")))
    model.save("folder")
    write(Path("folder/runs.dat/notes"), "mine")
    with pytest.raises(sprat.Error, match="no part of a model"):
        model.save("folder")
    shutil.rmtree("folder")
    os.mkfifo("pipe.tar")
    with pytest.raises(sprat.Error, match="neither a file nor a folder"):
        model.save("pipe.tar")
    model.save("n" * 251 + ".tar")
    assert result("n" * 251 + ".tar") == [1, 2, 3]
