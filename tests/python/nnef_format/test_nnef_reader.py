"""NNEF's language, its files and containers, and what bad ones are told."""

import gzip
import json
import random
import struct
import tarfile

import numpy as np
import pytest

import sprat
from helpers import assert_same
from nnef_files import FILES, VARIABLE, X, dat, graph, noise, refusal, result, tar, write_folder

# ---- The language ----


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 ^ 2 - -7 / 2", 22),
        ("(1.0 + 2) / 4 + 2.5e-1 + 1E1", 11),
        ("2 if 1 < 2 && !(3 == 4) || false else 5", 2),
        ("1 if false else 2 if false else 3", 3),
        ("([1, 2] + [3] * 2)[3]", 3),
        ("add_n([4, 5, 6, 7][1:3]) + length_of([4, 5, 6][:1])", 12),
        ("add_n([for i in [1, 2, 3], j in [4, 5, 6] if i != 2 yield i * j])", 22),
        ("add_n(range_of('abcd'))", 6),
        ("integer(2.9) + integer('3') + integer(true) + scalar('0.5')", 6.5),
        ("integer(string(12) + '3') + integer(logical(2)) + integer(logical(''))", 124),
        ("integer(2 in [1, 2]) + integer((1, 2) in [(1, 3)]) + integer([1] == [1])", 2),
        ("length_of('it\\'s' + \"\\\"\" * 2) + integer('ab' < 'b')", 7),
        ("shape_of(x)[0]", 3),
        ("-2.0 ^ 2.0 + 2.0 ^ -1.0", -3.5),
        ("[4, 5, 6][-1] + integer('abc'[-2] == 'b') + integer(-2.9)", 5),
        ("integer(false && [1][1] == 1) + integer(true || length_of([1][2:9]) > 0)", 1),
        ("add_n([for (i, j) in [(1, 2), (3, 4)], k in [1, 10] yield i * j * k])", 122),
        ("1 # a comment ends at a form feed \f + 1", 2),
        ("-9223372036854775808 / 4611686018427387904", -2),
    ],
)
def test_expressions(expression, expected):
    assert_same(result(graph(f"y = x * scalar({expression});", X)), X["x"] * np.float32(expected))


def test_fragments():
    head = """
    fragment declared(a: tensor<>) -> (b: tensor<scalar>);
    fragment power(a: tensor<scalar>, n: integer = 2) -> (b: tensor<scalar>) {
        b = a * power(a, n = n - 1) if n > 1 else a;  # recursion
    }
    fragment filled<? = scalar>(v: ?) -> (t: tensor<?>) { t = constant<?>(shape = [3], value = [v]); }
    fragment both(a: tensor<scalar>, pair: (scalar, scalar)[]) -> (p: tensor<scalar>, q: tensor<scalar>[]) {
        [(u, v)] = pair;
        p, q = (a * u, [a + v, a - v]);
    }
    fragment relu(x: tensor<scalar>) -> (y: tensor<scalar>) { y = x + 100.0; }"""  # noqa: E501
    body = """i"a.b/0", [c, d] = both(x, pair = [(2.0, 1.0)]);
    y = power(i"a.b/0") + power(c, n = 3) + relu(d) + filled(v = 0.5);"""
    x = X["x"]
    assert_same(result(graph(body, X, head=head)), 4 * x**2 + (x + 1) ** 3 + x + 99.5)


@pytest.mark.parametrize("x", [np.int64([2**40 + 1, 0]), np.array([True, False]), noise(2)])
def test_the_generic_type_follows_from_the_arguments(x):
    head = """fragment f<?>(none: ?[], a: tensor<?>, b: tensor<scalar>=1.0) -> (c: tensor<?>) {
        c = concat([cast<?>(a), cast<?>(reshape(b, shape = [1]))], axis = 0); }"""
    text = graph("y = f([], x);", {"x": x}, head=head)
    assert_same(result(text, {"x": x}), np.append(x, 1).astype(x.dtype))


def test_a_literal_does_not_decide_for_a_tensor():
    assert_same(result(graph("y = false && x > 1.0;", X)), np.zeros(3, bool))


def test_an_array_of_tensors_is_a_tensor():
    assert_same(result(graph("y = sub([x, x * x], 1.0);", X)), np.stack([X["x"], X["x"] ** 2]) - 1)


def test_inputs_come_in_the_order_of_the_head_and_inner_tensors_have_names():
    text = """version 1.0; graph g(b, a) -> (y, a) {
        a = external(shape = [1]); b = external<integer>(shape = [2]);
        h = a * 2.0; y = h + 1.0; }"""
    model = sprat.load(text.encode())
    assert list(map(str, model.inputs)) == ["b: int64[2]", "a: float32[1]"]
    assert model.run({"a": [3], "b": [0, 0]}, outputs=["h"])["h"] == 6


def test_symbols_and_properties():
    text = """version 1.0; extension tract_symbol S; extension tract_assert tg: S >= 1;
    fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[]) {
        properties = [("a", "text"), ("b", tract_core_cast([1, -2], to = "i64"))]; }
    graph g(x) -> (y) {
        x = tract_core_external(shape = [B, 2 * S + 1], datum_type = 'F32');
        y = reshape(slice(x, axes = [1], begin = [1], end = [0]), shape = [B * S, 2]); }"""
    model = sprat.load(text.encode())
    assert model.metadata == {"a": "text", "b": "1,-2"}
    assert_same(model.run(noise(2, 7))["y"], noise(2, 7)[:, 1:].reshape(6, 2))
    assert sprat.load(text.encode(), shapes={"B": 1, "S": 2}).inputs[0].shape == (1, 5)


@pytest.mark.parametrize("change", [("\n", "\r\n"), ("\n", " # é\r"), ("version", "\ufeffversion")])
def test_text_from_any_editor(change):
    assert_same(result(graph("y = x;", X).replace(*change)), X["x"])


# ---- Tensor files ----


def stored(content, shape, head="extension tract_registry tract_core;"):
    text = graph(f"y = variable(label = 'w', shape = {list(shape)});", head=head)
    return result(tar({"graph.nnef": text, "w.dat": content}), {})


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_item_types(dtype):
    array = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    assert_same(stored(dat(array), array.shape), array)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_scalars_compute_in_float32_however_they_are_stored(dtype):
    body = """w = variable<scalar>(label = 'w', shape = [1, 3]);
    y = matmul(exp(w), unsqueeze(x, axes = [1]));"""
    weights = noise(1, 3).astype(dtype)
    files = {"graph.nnef": graph(body, X), "w.dat": dat(weights)}
    assert_same(result(tar(files)), np.exp(np.float32(weights)) @ X["x"][:, None], 1e-6)


def with_range(content, low, high):
    return content[:52] + struct.pack("<ff", low, high) + content[60:]


def test_codes_with_their_range_in_the_header():
    content = with_range(dat(np.uint8([0, 0, 0]), b"\x05\xf0", 4, 2), -1, 2)
    assert_same(stored(content, [3], head=""), np.float32([-1, 0, 2]))


def test_packed_items_and_strings():
    assert_same(
        stored(dat(np.int32([0, 0]), b"\1\2\3\xfe\xff\xff", 24), [2]), np.int32([0x30201, -2])
    )
    bits = np.array([1, 0, 0, 1, 1, 1, 0, 1, 1], bool)
    assert_same(stored(dat(bits, np.packbits(bits).tobytes(), 1), [9]), bits)
    assert_same(stored(dat(np.int8([0] * 3), b"\x7f\x80", 4), [3]), np.int8([7, -1, -8]))
    payload = struct.pack("<I", 0) + struct.pack("<I", 2) + "é".encode()
    strings = dat([0, 0], payload, 0xFFFFFFFF, 0x1000, 0x5452)
    assert list(stored(strings, [2])) == ["", "é"]


@pytest.mark.parametrize("item_type", [0x2040, 0x3040])
def test_q4_weights_stay_packed(item_type):
    codes = np.random.default_rng(0).integers(0, 16, (64, 2, 32), np.uint8)
    scales = noise(64, 2, 1).astype(np.float16)
    low, high = (
        (codes[..., ::2], codes[..., 1::2]) if item_type == 0x2040 else np.split(codes, 2, 2)
    )
    blocks = np.concatenate([scales.view(np.uint8), low | high << 4], 2).tobytes()
    feeds = {"x": noise(1, 3, 64)}
    body = "w = variable(label = 'w', shape = [64, 64]); y = linear(x, unsqueeze(w, axes = [0]));"
    weights = dat(np.empty((64, 64)), blocks, 0xFFFFFFFF, item_type, 0x5452)
    model = sprat.load(tar({"graph.nnef": graph(body, feeds), "w.dat": weights}))
    real = ((codes - 8.0) * scales).reshape(64, 64)
    assert_same(model.run(feeds)["y"], np.float32(feeds["x"] @ real.T))
    assert "block_matmul" in [node.op for node in model.describe().nodes]


def test_safetensors(tmp_path):
    index = json.dumps({"a/w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}).encode()
    content = struct.pack("<Q", len(index)) + index + np.float32([4, 5, 6]).tobytes()
    files = {"graph.nnef": FILES["graph.nnef"], "all.safetensors": content}
    for source in (tar(files), write_folder(tmp_path, files)):
        assert result(source).tolist() == [4, 10, 18]
    assert "outside the file" in refusal(tar(files | {"all.safetensors": content[:-1]}))


@pytest.mark.parametrize(
    ("entry", "content", "expected"),
    [
        (
            "zero_point_linear_quantize(zero_point = [1, 2, 3], scale = [0.5, 1.0, 2.0], bits = 8,"
            " signed = false, symmetric = false)",
            np.uint8([3, 3, 1]),
            [1, 1, -4],
        ),
        ("linear_quantize(min = -1.0, max = 4.1, bits = 8)", np.uint8([0, 50, 255]), [-1, 0, 4.1]),
        (
            "linear_quantize(min = -1.0, max = 4.1, bits = 8)",
            np.int8([-128, -78, 127]),
            [-1, 0, 4.1],
        ),
        ("linear_quantize(min = 0.0, max = 3.0, bits = 2)", np.float32([-1, 1.4, 2.6]), [0, 1, 3]),
    ],
)
def test_quantised_variables(entry, content, expected):
    files = FILES | {"a/w.dat": dat(content), "graph.quant": f'"w": {entry};'}
    assert_same(result(tar(files)), X["x"] * np.float32(expected))


@pytest.mark.parametrize(
    ("zero", "scale", "bits", "signed", "dtype"),
    [
        (3, 0.125, 4, True, "i1"),
        (128, 0.0625, 8, True, "i1"),
        (-5, 0.125, 8, False, "u1"),
        (2**31, 0.125, 32, False, "u4"),
        ([[1, 2, 3]], [0.5, 0.25], 8, False, "u1"),
        ([[1, 2, 3]], 0.25, 16, True, "i2"),
    ],
)
def test_any_zero_point_and_scale(zero, scale, bits, signed, dtype):
    feeds = {"x": 5 * noise(2, 3)}
    entry = f""""q": zero_point_linear_quantize(zero_point = {zero}, scale = {scale}, bits = {bits},
        signed = {str(signed).lower()}, symmetric = true);"""
    text = graph("q = copy(x); y = copy(q);", feeds, "q, y")
    results = sprat.load(tar({"graph.nnef": text, "graph.quant": entry})).run(feeds)
    top, scale = 2 ** (bits - signed) - 1, np.reshape(scale, (-1, 1))
    codes = np.clip(np.round(feeds["x"] / scale) + zero, -top * signed, top)
    assert_same(results["q"], codes.astype(dtype))
    assert_same(results["y"], np.float32((codes - zero) * scale))


# ---- Containers ----

LONG = "folder.with/" * 12 + "é"


@pytest.mark.parametrize(
    "files",
    [
        FILES,
        {f"./{name}": FILES[name] for name in reversed(FILES)},
        {f"model/{name}": content for name, content in FILES.items()},
        {"graph.nnef": graph(VARIABLE.format(f"/{LONG}"), X), f"{LONG}.dat": FILES["a/w.dat"]},
    ],
)
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_archives_are_known_by_content(files, form, tmp_path):
    for content in (tar(files, form), gzip.compress(tar(files, form))):
        (tmp_path / "model.onnx").write_bytes(content)
        assert result(content).tolist() == result(tmp_path / "model.onnx").tolist() == [4, 10, 18]


def test_a_folder_or_its_graph(tmp_path):
    write_folder(tmp_path, FILES)
    assert result(tmp_path).tolist() == result(tmp_path / "graph.nnef").tolist() == [4, 10, 18]


@pytest.mark.parametrize("label", ["../w", "a/../../w", "link/w", "absolute"])
def test_a_label_stays_in_the_folder(label, tmp_path):
    (tmp_path / "w.dat").write_bytes(FILES["a/w.dat"])
    label = str(tmp_path / "w") if label == "absolute" else label
    folder = write_folder(tmp_path / "model", {"graph.nnef": graph(VARIABLE.format(label), X)})
    (folder / "link").symlink_to(tmp_path)
    message = refusal(folder)
    assert ("is missing" if label[0] == "/" else "stays inside the model's folder") in message


# ---- Bad input ----


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = relu(x)", "line 7, column 1: expected ';', but found '}'"),
        ("y = relu(x;", "line 6, column 11: expected ',' or ')', but found ';'"),
        ("y = * x;", "line 6, column 5: expected an expression, but found '*'"),
        ("y = 'open;", "line 6, column 5: expected a ' to end this string"),
        ("y = \x1b;", "but found the byte 0x1B"),
        ("y = z;", "line 6, column 5: 'z' is not defined"),
        ("z = x;", "the output 'y' is never assigned"),
        ("y = one(two(x));", "unsupported operations: two, one"),
        ("y = sprat_novelty(x);", "newer version of sprat"),
        ("y = sprat_softmax(x, novelty = 1);", "newer version of sprat"),
        ("y = sprat_unary(x, kind = 'novelty');", "newer version of sprat"),
        ("y = relu(x, x);", "relu takes 1 arguments, not 2"),
        ("y = transpose(x);", "transpose needs the argument 'axes'"),
        ("y = reshape(x, shape = [2]);", "line 6, column 5: reshape: node 'y'"),
        ("y = pad(x, padding = [(1, 1)], border = 'odd');", "'border' must be one of 'constant'"),
        ("y = x; y = -x;", "line 6, column 8: 'y' has a value already"),
        ("y, z = x;", "2 names are given 1 values"),
        ("y = x * [[1.0], [1.0, 2.0]];", "the rows of an array must have one length"),
        ("y = x * [1][1];", "out of range"),
        ("y = x * (1 / 0);", "divided by 0"),
        ("y = update(x, x);", "must name one variable or cache"),
        (VARIABLE.format("w"), "the tensor file 'w.dat' is missing"),
        (f"y = {'(' * 999}x{')' * 999};", "nest more than 128 deep"),
        (f"y = x{'[0]' * 9999};", "nest more than 512 deep"),
        ("y = [0] * 9999999999;", "past the limit of 4194304 items"),
        (
            "a0 = x;" + "".join(f"a{i + 1} = [a{i}, a{i}];" for i in range(40)),
            "past the limit of 4194304 items",
        ),
        ("a = [0] * 9999; y = [for i in a yield length_of([for j in a yield j])];", "expands to"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_graphs(body, message):
    assert message in refusal(graph(body, X))


@pytest.mark.parametrize(
    ("body", "message"),
    [("f(a, n = n)", "nest more than 512"), ("f(f(a, n - 1), n - 1) if n > 0 else -a", "expands")],
)
def test_runaway_recursion(body, message):
    head = f"fragment f(a: tensor<scalar>, n: integer) -> (b: tensor<scalar>) {{ b = {body}; }}"
    assert message in refusal(graph("y = f(x, n = 50);", X, head=head))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/w.dat": FILES["a/w.dat"][:-1]}, "'a/w.dat': it is too short"),
        ({"a/w.dat": b""}, "'a/w.dat': it is too short"),
        ({"a/w.dat": bytes(200)}, "'a/w.dat': it is not an NNEF tensor file"),
        ({"a/w.dat": dat(noise(4))}, "'a/w.dat' has the shape [4], not [3]"),
        (
            {"a/w.dat": dat(noise(3), bits=16)},
            "gives 12 bytes to the shape [3], in items of 16 bits",
        ),
        ({"a/w.dat": dat(np.uint8([1, 2, 3]), item_type=2)}, "graph.quant does not say how"),
        ({"a/w.dat": with_range(dat(np.uint8([1, 2, 3]), item_type=3), 0, 4)}, "logarithmic"),
        ({"a/w.dat": dat(noise(3), item_type=9)}, "items of type 0x9"),
        ({"graph.quant": '"w" = 1;'}, "graph.quant, line 1, column 5: expected ':'"),
        ({"graph.quant": '"w": f(); "w": f();'}, "line 1, column 11: 'w' is listed twice"),
        (
            {"graph.nnef": graph("", head="fragment f() -> (y: tensor<>) { y = 1.0; }" * 2)},
            "the fragment 'f' is defined twice",
        ),
        (
            {"graph.quant": '"w": mine(min = 0.0, bits = 8);', "a/w.dat": dat(np.int8([1, 2, 3]))},
            "integers that mine made are not supported",
        ),
        ({"graph.nnef": "version 1.1;"}, "version 1.1 of NNEF, and sprat reads 1.0"),
        ({"graph.sprat": "version = 2; @"}, "a newer sprat saved it, in version 2"),
        ({"graph.nnef": graph("", head="extension sprat_core 2;")}, "a newer sprat saved it"),
        (
            {"graph.nnef": graph("y = tract_core_submodel([], label = '.');")},
            "inner model",
        ),
    ],
)
def test_bad_files(files, message, tmp_path):
    assert message in refusal(tar(FILES | files))
    assert message in refusal(write_folder(tmp_path, FILES | files))


def test_a_graph_without_its_version_is_still_taken_for_nnef(tmp_path):
    write_folder(tmp_path, {"graph.nnef": "graph g() -> () {}"})
    assert "line 1, column 1: expected 'version'" in refusal(tmp_path / "graph.nnef")
    assert "line 1, column 1: expected 'version'" in refusal(tmp_path)


def test_a_scan_that_carries_less_than_nothing():
    head = "fragment f(a: tensor<scalar>) -> (b: tensor<scalar>) { b = a; }"
    body = "y = sprat_scan(x, carried_count = -2147483648, outputs = 1, bodies = ['f']);"
    assert "do not fit together" in refusal(graph(body, X, head=head))


@pytest.mark.parametrize(
    "expression",
    [
        "sprat_expand(sprat_box(x, type = 'optional<float32>'), [99])",
        "sprat_box(x, type = 'sequence<float32>')",
        "sprat_slice(sprat_container([[1], [2.0]], 'map<int64,float32>', [2]), [0], [1])",
    ],
)
def test_a_container_of_the_wrong_shape_is_no_output(expression):
    with pytest.raises(sprat.Error, match="output 'y' is not a well-formed"):
        result(graph(f"y = {expression};", X))


def test_bad_archives():
    assert "holds no graph.nnef" in refusal(tar({"other": "text"}))
    assert "cannot read the tar archive" in refusal(gzip.compress(tar(FILES))[:60])
    assert "'a/w.dat': cannot read the tar archive" in refusal(tar(FILES)[:1600])
    huge = tarfile.TarInfo("w.dat")
    huge.size = 1 << 32
    assert "past the limit unpacked_bytes=256M" in refusal(
        gzip.compress(huge.tobuf() + bytes(9999))
    )


@pytest.mark.fuzz
def test_damaged_text_is_refused_or_runs():
    body = """a = [for i in range_of([1, 2]) if i < 2 yield x * scalar(i)];
    b = reshape(concat(a, axis = 0), shape = [1, 2, -1]);
    y = conv(b, [[[1.0], [2.0]]], padding = [(1, 0)], stride = [2], border = 'reflect');"""
    text, chance, loaded = graph(body, X), random.Random(0), 0
    for _ in range(3000):
        at = chance.randrange(len(text))
        damaged = text[:at] + chance.choice("0129-[](),;'x. ") + text[at + chance.randrange(3) :]
        try:
            result(damaged)
            loaded += 1
        except sprat.Error as error:
            assert str(error)
    assert 50 < loaded < 2500
