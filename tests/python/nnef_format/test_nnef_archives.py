"""Tar and gzip as other tools write them, and as they arrive when something went wrong."""

import gzip
import io
import json
import struct
import subprocess
import tarfile
from pathlib import PurePosixPath

import numpy as np
import pytest

import sprat
from nnef_files import FILES, VARIABLE, X, dat, graph, refusal, result, tar, write_folder

PRODUCTS = [4, 10, 18]


@pytest.mark.parametrize("level", [0, 6])
def test_no_flipped_bit_of_a_gzip_changes_the_weights(level):
    content = gzip.compress(tar(FILES)[:3072], level)
    for bit in range(0, 8 * len(content), 1 if level else 13):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert result(damaged).tolist() == PRODUCTS
        except sprat.Error as error:
            assert str(error)


def test_the_checksum_is_found_however_far_past_the_last_member():
    content = bytearray(gzip.compress(tar(FILES) + bytes(300_000)))
    assert "the gzip data is damaged: it is cut short" in refusal(content[:-1])
    content[-8] ^= 1
    assert "the gzip data is damaged: incorrect data check" in refusal(content)


def test_gzip_in_several_members_and_padded():
    content = tar(FILES)
    members = [gzip.compress(part) for part in (content[:700], b"", content[700:1024])]
    last = gzip.compress(content[1024:])
    assert result(b"".join([*members, last, bytes(99)])).tolist() == PRODUCTS
    assert "cut short" in refusal(b"".join([*members, b"?", last]))


@pytest.mark.parametrize("short", range(4))
def test_a_large_file_whose_gzip_members_meet_at_the_end_of_a_read(short, tmp_path):
    content = tar({"filler": bytes(300_000)} | FILES)
    first = next(
        member
        for size in range(65_490, 65_536)
        if len(member := gzip.compress(content[:size], 0)) == 65_536 - short
    )
    rest = content[len(gzip.decompress(first)) :]
    (tmp_path / "model").write_bytes(first + gzip.compress(rest, 0))
    assert result(tmp_path / "model").tolist() == PRODUCTS


def test_gzip_is_unpacked_once():
    assert "cannot read the tar archive" in refusal(gzip.compress(gzip.compress(tar(FILES))))


def test_an_archive_that_ends_between_members_is_cut_short(tmp_path):
    quantised = FILES | {"graph.quant": '"w": linear_quantize(min = 0.0, max = 1.0, bits = 8);'}
    assert "cut short" in refusal(tar(quantised)[:2048])
    (tmp_path / "large").write_bytes(tar({"filler": bytes(2**20)} | quantised)[: 2**20 + 2560])
    assert "cut short" in refusal(tmp_path / "large")


def test_a_damaged_header_is_not_skipped():
    content = bytearray(tar(FILES | {"graph.quant": ""}))
    content[2048] ^= 1
    assert "cannot read the tar archive" in refusal(content)
    content = tar(FILES | {"é": ""}, tarfile.PAX_FORMAT).replace(b"11 path", b"99 path")
    assert "cannot read the tar archive" in refusal(content)


@pytest.mark.parametrize("label", ["e\u0301", "\u00e9", "a//b", "a/./b", "./.a/b."])
@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_labels_find_what_they_find_in_a_folder(label, form):
    name = str(PurePosixPath(f"{label}.dat"))
    files = {"graph.nnef": graph(VARIABLE.format(label), X), name: FILES["a/w.dat"]}
    assert result(tar(files, form)).tolist() == PRODUCTS


def with_link(name, target, kind, files=FILES):
    out = io.BytesIO(tar(files))
    with tarfile.open(fileobj=out, mode="a") as archive:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname = kind, target
        archive.addfile(entry)
    return out.getvalue()


def test_hard_links_and_members_that_come_twice():
    files = FILES | {"other": dat(np.float32([1, 1, 1]))}
    assert result(with_link("a/w.dat", "./other", tarfile.LNKTYPE, files)).tolist() == [1, 2, 3]
    assert result(tar(FILES | {"./a/w.dat": files["other"]})).tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_that_is_not_followed_is_refused_where_it_matters(kind):
    assert result(with_link("README", "../blob", kind)).tolist() == PRODUCTS
    for name in ("graph.nnef", "graph.quant", "a/w.dat"):
        assert f"a link in place of '{name}'" in refusal(with_link(name, "../blob", kind))


def test_the_least_deep_graph_is_the_model():
    files = {f"a long name/{name}": content for name, content in FILES.items()}
    deeper = {"a/b/graph.nnef": "", "a/c/graph.nnef": ""}
    assert result(tar(deeper | files)).tolist() == result(tar(files | deeper)).tolist() == PRODUCTS
    assert "two models, in 'a long name/' and 'b/'" in refusal(tar(files | {"b/graph.nnef": ""}))


@pytest.mark.parametrize("form", ["gnu", "posix"])
@pytest.mark.parametrize("option", ["--no-auto-compress", "--gzip"])
def test_sparse_members(form, option, tmp_path):
    weights = np.zeros(5000, np.float32)
    weights[2000] = 7
    text = graph("y = variable(label = 'w', shape = [5000]);")
    write_folder(tmp_path, {"graph.nnef": text})
    content = dat(weights)
    with open(tmp_path / "w.dat", "wb") as file:
        for start in (0, 8128):
            file.seek(start)
            file.write(content[start : start + 128])
        file.truncate(len(content))
    command = ["tar", "-cS", "--hole-detection=raw", f"--format={form}", option, "-f-", "."]
    packed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert result(packed, {}).tolist() == weights.tolist()


def safetensors(weights):
    index = json.dumps({"a/w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}).encode()
    return struct.pack("<Q", len(index)) + index + np.float32(weights).tobytes()


def test_the_attribute_files_of_macos_are_no_weights(tmp_path):
    files = {"graph.nnef": FILES["graph.nnef"], "w.safetensors": safetensors([4, 5, 6])}
    files |= {f"._{name}": b"\0\5\26\7" + bytes(99) for name in files}
    for source in (tar(files), write_folder(tmp_path, files)):
        assert result(source).tolist() == PRODUCTS


def test_two_safetensors_of_one_name_must_agree():
    files = {"graph.nnef": FILES["graph.nnef"], "a.safetensors": safetensors([4, 5, 6])}
    assert result(tar(files | {"b.safetensors": safetensors([4, 5, 6])})).tolist() == PRODUCTS
    assert "another of that name" in refusal(tar(files | {"b.safetensors": safetensors([4, 5, 7])}))


def test_what_follows_the_members_counts_as_unpacked():
    content = gzip.compress(tar(FILES) + bytes(4 * 2**20))
    before = sprat.set_limits(unpacked_bytes="1M")
    try:
        assert result(gzip.compress(tar(FILES))).tolist() == PRODUCTS
        assert "past the limit unpacked_bytes=1M" in refusal(content)
    finally:
        sprat.set_limits(**before)
