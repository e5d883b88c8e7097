"""MaxSim, ranking expressions and rank profiles."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sprat import _core
from sprat._convert import refuse_masked
from sprat._core import Error
from sprat._model import Precision, precision_number
from sprat._tensor import Batch, Tensor, integers, to_tensor, to_value, within

_METRICS = ("dot", "hamming", "inverse_hamming")


def _vectors(values: Any) -> Any:
    refuse_masked(values, "an array of vectors")
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.float64:
        return np.asarray(values, np.float32)
    return values


def maxsim(
    query: ArrayLike,
    documents: ArrayLike | Sequence[ArrayLike],
    *,
    offsets: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    metric: Literal["dot", "hamming", "inverse_hamming"] = "dot",
    bitorder: Literal["big", "little"] = "big",
    threads: int | None = None,
    timeout: float | None = None,
) -> NDArray[np.float64]:
    """For each document, the sum over the query's vectors of their best similarity to its own.

    `query` is [Q, D]. `documents` is a list of [n, D] arrays, one [N, n, D] array, or with
    `offsets` one [total, D] array of which document i has the rows offsets[i]:offsets[i + 1].
    `ids` picks the documents to score. An empty document scores 0.

    Contiguous float32, float16, bfloat16, int8 and uint8 are read in place, from a memmap too.
    Bytes of size D / 8 are bits, as from `numpy.packbits`. The hamming metrics take such bits on
    both sides: "hamming" sums the smallest distances, and "inverse_hamming" 1 / (1 + each).
    `timeout` stops the work after that many seconds.
    """
    if metric not in _METRICS or bitorder not in ("big", "little"):
        raise Error(f"the metric is one of {_METRICS}, and the bit order 'big' or 'little'")
    if isinstance(documents, list | tuple):
        fits = set(map(type, documents)) == {np.ndarray} and _vectors(documents[0]) is documents[0]
        arrays = tuple(documents if fits else map(_vectors, documents))
        if len(arrays) == 1 and np.ndim(arrays[0]) != 2:
            raise Error("each document of a list must have 2 axes")
    else:
        arrays = (_vectors(documents),)
        if offsets is None and np.ndim(arrays[0]) != 3:
            raise Error("an array of documents needs 3 axes, or 2 and offsets")
    return _core.maxsim(
        _vectors(query),
        arrays,
        None if offsets is None else integers(offsets, "the offsets"),
        None if ids is None else integers(ids, "the ids"),
        threads or 0,
        _METRICS.index(metric),
        bitorder == "little",
        timeout,
    )


def _bare(name: str) -> str:
    return "".join(name.split())


def _handles(values: Mapping[str, Tensor | Batch]) -> tuple[tuple[str, object], ...]:
    return tuple((name, value._handle) for name, value in values.items())


class Expression:
    """An expression in Vespa's ranking language, compiled for the types of its inputs.

    `functions` maps signatures, such as "norm(t)", to their bodies. `plain` turns fusion off.
    """

    def __init__(
        self,
        text: str,
        inputs: Mapping[str, str] | None = None,
        *,
        functions: Mapping[str, str] | None = None,
        threads: int | None = None,
        plain: bool = False,
    ) -> None:
        self.text = text
        self.inputs = dict(inputs or {})
        self._types = {_bare(name): type for name, type in self.inputs.items()}
        definitions = "".join(
            f"function {signature} {{ expression {{ {body}\n}} }} "
            for signature, body in (functions or {}).items()
        )
        self._handle, self.type = _core.expression_compile(
            text, tuple(self.inputs.items()), definitions, threads or 0, plain
        )

    def evaluate(
        self, inputs: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Gives a Tensor, or a Batch if any input is one.

        An input is a Tensor, a Batch, a number, a literal, a dict or an array. A list of those, or
        an array with one more axis, is a batch. `timeout` stops the work after that many seconds.
        """
        values = {}
        for name, value in (inputs or {}).items():
            try:
                values[name] = to_value(value, self._types.get(_bare(name)))
            except Error as error:
                raise within(repr(name), error) from None
        result = _core.expression_evaluate(self._handle, _handles(values), timeout)
        batched = any(isinstance(value, Batch) for value in values.values())
        return Batch(result) if batched else Tensor(result)

    def __repr__(self) -> str:
        return f"Expression({self.text!r}, {self.inputs!r})"


class Hits(NamedTuple):
    """The best documents, best first. A scalar feature is an array, and any other a Batch."""

    indices: NDArray[np.int64]
    scores: NDArray[np.float64]
    features: dict[str, Any]


class RankProfile:
    """A Vespa rank profile, from text. `name` picks one of several.

    It reads no file unless you pass the `folder` that holds all that it names.
    `precision` is that of its ONNX models, as in `sprat.load`.

    `inputs` maps the query's inputs and the columns that it mentions to their declared types.
    """

    def __init__(
        self,
        text: str,
        name: str | None = None,
        *,
        threads: int | None = None,
        plain: bool = False,
        folder: str | os.PathLike[str] = "",
        precision: Precision = "full",
    ) -> None:
        self._open(text.encode(), False, name, threads, plain, folder, precision)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        threads: int | None = None,
        plain: bool = False,
        folder: str | os.PathLike[str] = "",
        precision: Precision = "full",
    ) -> Self:
        """Loads a .profile file or a schema, with the constants and models that it names."""
        profile = cls.__new__(cls)
        profile._open(os.fsencode(path), True, name, threads, plain, folder, precision)
        return profile

    def _open(
        self,
        source: bytes,
        is_path: bool,
        name: str | None,
        threads: int | None,
        plain: bool,
        folder: str | os.PathLike[str],
        precision: Precision,
    ) -> None:
        number = precision_number(precision)
        self._handle, inputs = _core.profile_load(
            source, is_path, name, threads or 0, plain, os.fsencode(folder), number
        )
        self.inputs: dict[str, str | None] = dict(inputs)

    def _convert(self, given: Mapping[str, Any], kind: str) -> dict[str, Tensor | Batch]:
        values: dict[str, Tensor | Batch] = {}
        for name, value in given.items():
            feature = _bare(name) if _bare(name) in self.inputs else f"{kind}({name})"
            type = self.inputs.get(feature)
            try:
                if kind == "query":
                    values[name] = to_tensor(value, type)
                elif feature in self.inputs or isinstance(value, Tensor | Batch):
                    values[name] = to_value(value, type, column=True)
                elif not values and hasattr(value, "__len__"):
                    # The profile does not read it, but it may be all that counts the documents.
                    values[name] = Batch.from_numpy(np.zeros(len(value)))
            except Error as error:
                raise within(repr(name), error) from None
        return values

    def rank(
        self,
        query: Mapping[str, Any],
        columns: Mapping[str, Any],
        top: int | None = None,
        timeout: float | None = None,
    ) -> Hits:
        """Runs the phases, and gives the `top` best documents, or all that are not dropped.

        `query` has the query's inputs, as "q" or "query(q)". `columns` has a value for each
        document under a field's name, or under a feature's such as "bm25(title)". Both take what
        `Expression.evaluate` takes. `timeout` stops the work after that many seconds.
        """
        if top is not None and top < 1:
            raise Error(f"top must be at least 1, not {top}")
        inputs, batches = self._convert(query, "query"), self._convert(columns, "attribute")
        indices, scores, handles = _core.profile_rank(
            self._handle, _handles(inputs), _handles(batches), top or 0, timeout
        )
        features = {name: Batch(handle) for name, handle in handles}
        return Hits(
            indices,
            scores,
            {name: b if b.dimensions else b.to_numpy() for name, b in features.items()},
        )
