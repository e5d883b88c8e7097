"""sprat.maxsim, and the same pattern in ONNX graphs, against NumPy in float64."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import sprat
from helpers import check, make_model, node


def reference(query, documents):
    query = np.asarray(query, np.float64)
    return np.array(
        [(np.asarray(d, np.float64) @ query.T).max(0).sum() if len(d) else 0 for d in documents]
    )


def assert_scores(scores, query, documents):
    """Within float32's rounding of the largest products, which a wrong winner would exceed."""
    norm = np.linalg.norm(np.asarray(query, np.float64), axis=1).sum()
    reach = [np.linalg.norm(np.asarray(d, np.float64), axis=1).max(initial=0) for d in documents]
    assert scores.dtype == np.float64
    assert np.all(np.abs(scores - reference(query, documents)) <= 4e-7 * norm * np.array(reach))


def lengths(rng):
    return [0, *rng.choice([1, 2, 23, 24, 25, 63, 100, 192, 193, 450], 4), 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8])
def test_every_way_to_pass_documents(dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        depth = rng.choice([1, 7, 31, 32, 48, 64, 100, 128, 130, 384])
        query = rng.standard_normal((rng.choice([0, 1, 4, 5, 16, 17, 32, 33, 150]), depth), "f")
        documents = [
            (rng.random((n, depth)) * 200 - 100).astype("i2").astype(dtype) for n in lengths(rng)
        ]
        scores = sprat.maxsim(query, documents, threads=1)
        assert_scores(scores, query, documents)
        offsets = np.cumsum([0, *map(len, documents)])
        ids = rng.integers(len(documents), size=9)
        picked = sprat.maxsim(query, np.concatenate(documents), offsets=offsets, ids=ids, threads=3)
        assert np.array_equal(picked, scores[ids])
        assert np.array_equal(sprat.maxsim(query, np.stack([documents[1]] * 2)), scores[[1, 1]])


def hard_cases(rng):
    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    query, vectors = normal(32, 128), normal(300, 128)
    outliers = np.where(np.arange(128) == 5, 300, 1).astype("f")
    yield "negative", np.abs(query), -np.abs(vectors)
    yield "near duplicates", query, vectors[:1] + 1e-3 * vectors
    yield (
        "a few close winners",
        query,
        np.concatenate([vectors, query + 1e-3 * normal(32, 128), query]),
    )
    yield "ties", query, np.repeat(vectors[:3], 100, axis=0)
    yield "zero padding", np.abs(query), np.concatenate([-np.abs(vectors), 0 * vectors])
    chunk = np.zeros((192, 128), "f")
    yield "a chunk of zeros wins", np.abs(query), np.concatenate([-np.abs(vectors[:192]), chunk])
    yield "a chunk of zeros loses", query, np.concatenate([vectors[:192], chunk])
    yield "zeros up to the last element", query, np.eye(1, 64 * 128, 8191, "f").reshape(64, 128)
    yield "zero queries", query * (np.arange(32) % 2).astype("f")[:, None], -np.abs(vectors)
    yield "outlying elements", query * outliers, vectors / outliers
    yield "outliers on the other side", query / outliers, vectors * outliers
    yield "mixed norms", query, vectors * np.exp(5 * normal(300, 1))
    for scale in (1e-30, 1e-13, 1e11, 1e30):
        yield f"scaled by {scale}", query / np.float32(scale), vectors * np.float32(scale)
        yield f"vectors alone by {scale}", query, vectors * np.float32(scale)
    # Rounding takes all that it can from the winner, and gives as much to the runner-up.
    signs = np.tile(np.sign(query[:1]), (8, 1))
    steps = np.zeros((64, 128), "f")
    steps[:, 0] = 127
    steps[2:, 1:] = -100
    steps[0, 1:] = 10.5 - 2**-7
    steps[1, 1:] = np.where(np.arange(127) < 124, 10.5, 9.5) + 2**-7
    yield "adverse rounding of vectors", signs, steps * signs[0]
    yield (
        "adverse rounding of queries",
        np.tile(steps[:1], (8, 1)),
        np.concatenate(
            [
                np.eye(1, 128, dtype="f") * 10.3,
                np.ones((1, 128), "f") - np.eye(1, 128, dtype="f"),
                -np.ones((62, 128), "f"),
            ]
        ),
    )


def test_screening_never_loses_the_winner():
    for name, query, vectors in hard_cases(np.random.default_rng(1)):
        print(name)
        assert_scores(sprat.maxsim(query, [vectors]), query, [vectors])


def test_nan_never_wins_and_stays_in_its_document():
    rng = np.random.default_rng(2)
    query, documents = rng.random((9, 64), "f"), rng.random((4, 50, 64), "f")
    expected = reference(query, [documents[0, 1:], *documents[1:]])
    documents[0, 0, 3], documents[1], documents[2, 7, 0] = np.nan, np.nan, np.inf
    expected[1:3] = -np.inf, np.inf
    assert sprat.maxsim(query, documents) == pytest.approx(expected)


@pytest.mark.parametrize("bitorder", ["big", "little"])
def test_float_query_against_bits(bitorder):
    rng = np.random.default_rng(3)
    for size in (1, 3, 4, 9, 16, 96):
        query = rng.standard_normal((rng.choice([1, 20, 32, 40]), 8 * size), "f")
        documents = [rng.integers(256, size=(n, size), dtype="u1") for n in lengths(rng)]
        unpacked = [np.unpackbits(d, axis=1, bitorder=bitorder) for d in documents]
        assert_scores(sprat.maxsim(query, documents, bitorder=bitorder), query, unpacked)


def test_adverse_rounding_against_bits():
    query = np.array([[127, *[10.49] * 63, *[10.51] * 64]], "f")
    vectors = np.zeros((64, 128), "u1")
    vectors[0, 1:64] = vectors[1, 64:126] = 1
    assert_scores(sprat.maxsim(query, [np.packbits(vectors, axis=1)]), query, [vectors])


def test_hamming():
    rng = np.random.default_rng(4)
    for size in (1, 3, 4, 16, 17, 128, 300):
        query = rng.integers(256, size=(rng.choice([1, 20, 33, 130]), size), dtype="u1")
        documents = [rng.integers(256, size=(n, size), dtype="u1") for n in [0, 1, 7, 200]]
        documents.append(~query[:1])
        least = [np.bitwise_count(d[:, None] ^ query).sum(2).min(0) for d in documents[1:]]
        sums = sprat.maxsim(query, documents, metric="hamming")
        assert sums.tolist() == [0, *(distances.sum() for distances in least)]
        inverse = sprat.maxsim(query.view("i1"), documents, metric="inverse_hamming")
        assert inverse == pytest.approx([0, *((1 / (1 + distances)).sum() for distances in least)])


def test_a_mapped_index_is_read_in_place(tmp_path):
    """A terabyte, of which only the candidates exist on the disk."""
    rows = 2**31
    index = np.memmap(tmp_path / "index", np.float32, "w+", shape=(rows, 128))
    index[rows - 40 :] = vectors = np.random.default_rng(5).standard_normal((40, 128), "f")
    scores = sprat.maxsim(vectors[:8], index, offsets=[0, rows - 40, rows], ids=[1])
    (tmp_path / "index").unlink()
    assert_scores(scores, vectors[:8], [vectors])


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_other_instruction_sets(isa):
    if os.environ.get("SPRAT_ISA"):
        pytest.skip("the set is forced already")
    tests = "every_way and float32 or bits or hamming or nan"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        tests,
    ]
    subprocess.run(command, env=os.environ | {"SPRAT_ISA": isa}, check=True)


Q, D = np.ones((2, 8), "f"), np.ones((6, 8), "f")


@pytest.mark.parametrize(
    ("query", "documents", "options", "message"),
    [
        (Q, D, {"offsets": [0, 4, 2]}, "document 1: its offsets are 4 and 2"),
        (Q, D, {"offsets": [0, 7]}, "must rise from 0 to 6"),
        (Q, D, {"offsets": [-1, 2]}, "must rise"),
        (Q, D, {"offsets": []}, "one more in number"),
        (Q, D, {"offsets": [0.0, 2.0]}, "list of integers"),
        (Q, D, {"offsets": [0, 6], "ids": [1]}, "document 1: there is no such id"),
        (Q, [D], {"ids": [-1]}, "document -1"),
        (Q, [], {"ids": [0]}, "no such id"),
        (Q, D, {}, "3 axes"),
        (Q, [D, D[:, :4]], {}, r"document 1: its vectors are float32\[4\]"),
        (Q, [D, D.astype("f2")], {}, "document 1: its vectors are float16"),
        (Q, [D, None], {}, "document 1"),
        (Q[:, :4], [D], {}, "have 4 elements, but the documents' have 8"),
        (Q[0], [D], {}, "the query: expected 2 axes"),
        (Q, [D], {"metric": "hamming"}, "packed bits"),
        (Q, [D], {"metric": "cosine"}, "the metric is one of"),
    ],
)
def test_bad_input(query, documents, options, message):
    with pytest.raises(sprat.Error, match=message):
        sprat.maxsim(query, documents, **options)


def test_nothing_to_score():
    assert sprat.maxsim(Q, []).shape == sprat.maxsim(Q, [D], ids=[]).shape == (0,)
    assert sprat.maxsim([[1, 2]], [[[1, 1], [2, 0]]]).tolist() == [3]


@pytest.mark.parametrize(
    ("left", "right", "axis"),
    [
        ((9, 40), (5, 40, 30), -1),
        ((5, 30, 40), (40, 9), 1),
        ((5, 9, 40), (5, 40, 30), 2),
        ((5, 9, 40), (1, 40, 30), -1),
        ((5, 9, 40), (40, 30), -1),
        ((300, 40), (40, 30), 1),
        ((2, 3, 9, 40), (2, 3, 40, 30), -2),
        ((1, 1, 9, 40), (2, 3, 40, 30), -1),
    ],
)
@pytest.mark.parametrize("keep", [0, 1])
def test_onnx_pattern(left, right, axis, keep):
    rng = np.random.default_rng(6)
    feeds = {"a": rng.standard_normal(left, "f"), "b": rng.standard_normal(right, "f")}
    feeds["a"].flat[0] = np.nan
    best = (feeds["a"].astype("d") @ feeds["b"]).max(axis, keepdims=bool(keep))
    order = [*range(len(right) - 2), len(right) - 1, len(right) - 2]
    feeds["b"] = feeds["b"].transpose(order).copy()
    nodes = [
        node("Transpose", "b", "columns", perm=order),
        node("MatMul", "a columns", "scores"),
        node("ReduceMax", "scores axis", "best", keepdims=keep),
        node("ReduceSum", "best last", keepdims=keep),
    ]
    expected = {"best": best, "y": best.sum(-1, keepdims=bool(keep))}
    for output, value in expected.items():
        model = make_model(nodes, feeds, output, {"axis": [axis], "last": [-1]})
        check(model, feeds, [np.asarray(value, "f")])
        ops = [step.op for step in sprat.load(model.SerializeToString()).describe().nodes]
        assert "best_similarity" in ops and not any("matmul" in op for op in ops)


def test_onnx_pattern_survives_saving(tmp_path):
    inputs = {"q": (np.float32, ["Q", 16]), "d": (np.float32, ["N", "T", 16])}
    nodes = [
        node("Einsum", "q d", "scores", equation="qx,ntx->nqt"),
        node("ReduceMax", "scores last", "best", keepdims=0),
        node("ReduceSum", "best last", keepdims=0),
    ]
    model = sprat.load(make_model(nodes, inputs, constants={"last": [-1]}).SerializeToString())
    model.save(tmp_path / "maxsim.nnef")
    rng = np.random.default_rng(7)
    feeds = {"q": rng.random((5, 16), "f"), "d": rng.random((3, 7, 16), "f")}
    for each in (model, sprat.load(tmp_path / "maxsim.nnef")):
        assert each.run(feeds)["y"] == pytest.approx(reference(feeds["q"], feeds["d"]))


def test_masked_vectors_are_refused():
    plain = np.ones((3, 4), np.float32)
    masked = np.ma.masked_array(plain, np.eye(3, 4))
    for query, documents in (masked, [plain]), (plain, [plain, masked]), (plain, masked[None]):
        with pytest.raises(sprat.Error, match="masked elements"):
            sprat.maxsim(query, documents)
    with pytest.raises(sprat.Error, match="masked elements"):
        sprat.Tensor.from_numpy(masked, "tensor(x[3],y[4])")
    assert sprat.maxsim(plain, [np.ma.masked_array(plain)]) == [12]
