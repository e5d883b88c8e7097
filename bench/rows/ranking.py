"""MaxSim, sparse joins and scalar formulas, beside what a search engineer would use instead."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import engines
from bench.row import Engine, Row, Run

Array = NDArray[Any]
DEPTH = 128
QUERY_VECTORS = 32
VOCABULARY = 30522


class Corpus(NamedTuple):
    query: Array
    vectors: Array
    offsets: Array

    def documents(self) -> list[Array]:
        return np.split(self.vectors, self.offsets[1:-1])

    def is_fixed(self) -> bool:
        return len(set(np.diff(self.offsets))) == 1

    def padded(self) -> Array:
        """Repeating a document's last vector spares the peers a mask."""
        steps = np.arange(np.diff(self.offsets).max())
        rows = np.minimum(self.offsets[:-1, None] + steps, self.offsets[1:, None] - 1)
        return np.asarray(self.vectors[rows])


def _corpus(count: int, shortest: int, longest: int, _: Path) -> Corpus:
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(shortest, longest + 1, count)])
    vectors = rng.standard_normal((QUERY_VECTORS + offsets[-1], DEPTH), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return Corpus(vectors[:QUERY_VECTORS], vectors[QUERY_VECTORS:], offsets)


def _bits(query_too: bool, folder: Path) -> Corpus:
    query, vectors, offsets = _corpus(250, 1030, 1030, folder)
    query = np.packbits(query > 0, axis=1) if query_too else query
    return Corpus(query, np.packbits(vectors > 0, axis=1), offsets)


def _unpacked(job: Corpus) -> Corpus:
    return job._replace(vectors=np.unpackbits(job.vectors, axis=1).astype(np.float32))


def _in_float64(job: Corpus) -> Array:
    return np.array([(d @ job.query.T.astype(np.float64)).max(0).sum() for d in job.documents()])


def _maxsim(job: Corpus, threads: int, **options: Any) -> Run:
    import sprat

    query, vectors, offsets = job
    return partial(sprat.maxsim, query, vectors, offsets=offsets, threads=threads, **options)


def _expression(text: str, job: Corpus, threads: int) -> Run:
    import sprat

    def type_of(name: str, array: Array) -> str:
        cell = "float" if array.dtype == np.float32 else "int8"
        return f"tensor<{cell}>({name}{{}},x[{array.shape[1]}])"

    types = {"q": type_of("qt", job.query), "d": type_of("dt", job.vectors)}
    inputs = {
        "q": sprat.Tensor.from_numpy(job.query, types["q"]),
        "d": sprat.Batch.from_numpy(job.vectors, types["d"], job.offsets),
    }
    expression = sprat.Expression(f"sum(reduce({text}, max, dt), qt)", types, threads=threads)
    return partial(expression.evaluate, inputs)


def _numpy(job: Corpus, threads: int, prepare: Callable[[Array], Array] = np.asarray) -> Run:
    """In blocks of documents that stay in cache, which is its fastest."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    step = max(1, 2048 * (len(job.offsets) - 1) // len(job.vectors))
    blocks = [job.offsets[i : i + step + 1] for i in range(0, len(job.offsets) - 1, step)]

    def score(offsets: Array) -> Array:
        scores = job.query @ prepare(job.vectors[offsets[0] : offsets[-1]]).T
        return np.asarray(np.maximum.reduceat(scores, offsets[:-1] - offsets[0], axis=1).sum(0))

    return lambda: np.concatenate([score(offsets) for offsets in blocks])


def _torch(job: Corpus, threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    query, documents = torch.from_numpy(job.query), torch.from_numpy(job.padded())
    blocks = documents.split(max(1, 8192 // documents.shape[1]))
    return lambda: torch.cat([(block @ query.T).amax(1).sum(1) for block in blocks]).numpy()


def _maxsim_cpu(job: Corpus, threads: int) -> Run:
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    import maxsim_cpu
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    if job.is_fixed():
        return partial(maxsim_cpu.maxsim_scores, job.query, job.padded())
    return partial(maxsim_cpu.maxsim_scores_variable, job.query, job.documents())


def _onnx(loader: engines.Loader, job: Corpus, threads: int) -> Run:
    import tempfile

    import onnx

    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        maxsim (float[N, T, {DEPTH}] d, float[{DEPTH}, Q] q) => (float[N] y)
        <int64[1] one = {{1}}> {{
            scores = MatMul(d, q)
            best = ReduceMax<axes = [1], keepdims = 0>(scores)
            y = ReduceSum<keepdims = 0>(best, one)
        }}""")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        session = loader(Path(file.name), threads, None)
    return partial(session.call, {"d": job.padded(), "q": job.query.T.copy()})


def _numpy_hamming(job: Corpus, _: int) -> Run:
    query = job.query.view(np.uint64)

    def score(document: Array) -> float:
        words = document.view(np.uint64).T
        low, high = (np.bitwise_count(query[:, k, None] ^ words[k]) for k in (0, 1))
        return float((1 / (1.0 + (low + high).min(1))).sum())

    return lambda: np.array([score(document) for document in job.documents()])


def _float_row(name: str, count: int, shortest: int, longest: int) -> Row:
    own: dict[str, Engine] = {"sprat expression": partial(_expression, "sum(q * d, x)")}
    if shortest == longest:
        own["sprat onnx"] = partial(_onnx, engines.sprat)
    peers: dict[str, Engine] = {
        "numpy": _numpy,
        "torch": _torch,
        "maxsim_cpu": _maxsim_cpu,
        "onnxruntime": partial(_onnx, engines.onnxruntime),
    }
    prepare = partial(_corpus, count, shortest, longest)
    every = {"sprat": _maxsim} | own | peers
    return Row(name, prepare, every, _in_float64, 1e-6, tuple(own), target=2)


def _sparse(_: Path) -> tuple[Any, Any]:
    """Learned sparse vectors, whose terms are as uneven in frequency as words are."""
    from scipy import sparse

    rng = np.random.default_rng(0)

    def vectors(count: int, terms: int) -> Any:
        columns = (VOCABULARY ** rng.random(count * terms)).astype(np.int32) - 1
        cells = rng.random(count * terms, np.float32), (np.repeat(np.arange(count), terms), columns)
        return sparse.csr_array(cells, (count, VOCABULARY))

    return vectors(1, 40), vectors(10_000, 160)


def _sparse_expression(job: tuple[Any, Any], threads: int) -> Run:
    import sprat

    query, documents = job
    type = "tensor<float>(term{})"
    inputs = {
        "q": sprat.Tensor.from_numpy(query.data, type, query.indices),
        "d": sprat.Batch.from_numpy(documents.data, type, documents.indptr, documents.indices),
    }
    expression = sprat.Expression("sum(q * d)", dict.fromkeys(inputs, type), threads=threads)
    return partial(expression.evaluate, inputs)


def _scipy(job: tuple[Any, Any], _: int) -> Run:
    return lambda: job[1] @ job[0].toarray()[0]


def _columns(_: Path) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    return {name: rng.random(1_000_000) * 20 for name in ("title", "body", "clicks", "age")}


def _formula(columns: dict[str, Array], threads: int) -> Run:
    import sprat

    text = "2 * title + body + if(clicks > 1, log(clicks), 0) / (1 + age / 7)"
    expression = sprat.Expression(text, dict.fromkeys(columns, "double"), threads=threads)
    return partial(expression.evaluate, columns)


def _numpy_formula(columns: dict[str, Array], _: int) -> Run:
    title, body, clicks, age = columns.values()
    return lambda: 2 * title + body + np.where(clicks > 1, np.log(clicks), 0) / (1 + age / 7)


ROWS = [
    _float_row("maxsim", 1000, 128, 128),
    _float_row("maxsim-ragged", 1000, 20, 236),
    _float_row("maxsim-colpali", 250, 1030, 1030),
    Row(
        "maxsim-bits",
        partial(_bits, False),
        {
            "sprat": _maxsim,
            "sprat expression": partial(_expression, "sum(q * unpack_bits(d), x)"),
            "sprat on floats": lambda job, threads: _maxsim(_unpacked(job), threads),
            "numpy": partial(_numpy, prepare=lambda b: np.unpackbits(b, axis=1).astype(np.float32)),
        },
        lambda job: _in_float64(_unpacked(job)),
        own=("sprat expression", "sprat on floats"),
        target=2,
    ),
    Row(
        "maxsim-hamming",
        partial(_bits, True),
        {
            "sprat": partial(_maxsim, metric="inverse_hamming"),
            "numpy": _numpy_hamming,
            "sprat expression": partial(_expression, "1 / (1 + sum(hamming(q, d), x))"),
        },
        own=("sprat expression",),
        target=2,
    ),
    Row("sparse-dot", _sparse, {"sprat": _sparse_expression, "scipy": _scipy}),
    Row("scalar-formula", _columns, {"sprat": _formula, "numpy": _numpy_formula}),
]
