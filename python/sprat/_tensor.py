"""Tensors with named dimensions, alone and in batches."""

import functools
import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sprat import _core
from sprat._convert import refuse_masked
from sprat._core import Error

_LITERAL, _BINARY, _JSON, _JSON_LONG, _JSON_HEX = range(5)
_JSON_FORMS = {"short": _JSON, "long": _JSON_LONG, "hex": _JSON_HEX}
_CELL_NAMES = {"float64": "double", "bfloat16": "bfloat16", "int8": "int8"}
_FIRST_WORD = -(2**63)
_LABEL_REACH = 2**62


class _Layout(NamedTuple):
    """How NumPy sees a type: one axis for all mapped dimensions, and then the indexed ones."""

    dtype: np.dtype[Any]
    width: int
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape) + bool(self.width)


@functools.lru_cache(maxsize=256)
def _layout(type: str) -> _Layout:
    *_, dtype, dimensions = _core.value_describe(_core.value_stack(type, ()))
    sizes = [size for _, size in dimensions]
    return _Layout(_core.numpy_dtype(dtype), sizes.count(0), tuple(filter(None, sizes)))


def _encode(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)


def _array(values: ArrayLike) -> NDArray[Any]:
    refuse_masked(values, "the array")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise Error(f"the cells do not form an array: {error}") from error
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise Error(f"cells must be numbers, not {array.dtype}")
    return array


def _cells(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Dense cells, narrowed as Vespa does it. An array that fits already is not copied."""
    array = _array(values)
    if array.dtype == np.uint8 and dtype == np.int8:
        array = array.view(np.int8)
    elif array.dtype != dtype and dtype.name == "bfloat16":
        array = (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(dtype)
    elif array.dtype != dtype and dtype == np.int8 and not np.all((array > -129) & (array < 128)):
        raise Error("int8 cells must lie between -128 and 127")
    return np.require(array, dtype, ["C", "A"])


def integers(values: ArrayLike, name: str) -> NDArray[np.int64]:
    refuse_masked(values, name)
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Error(f"{name} must be a flat list of integers")
    return array.astype(np.int64, copy=False)


def _code_labels(labels: Any, rows: int, width: int) -> tuple[NDArray[np.int64], Any]:
    array = labels if isinstance(labels, np.ndarray) else np.array(list(labels), object)
    if array.size != rows * width or len(array) != rows:
        raise Error(f"expected {width} label(s) for each of {rows} rows, not {array.shape}")
    if array.dtype.kind in "iu" and (not array.size or array.max() < _LABEL_REACH):
        return array.astype(np.int64, order="C"), None
    words: dict[str | bytes, int] = {}
    codes = []
    for label in array.flat:
        if not isinstance(label, str | bytes | numbers.Integral):
            raise Error(f"a label must be a str or an int, not {label!r}")
        word = label if isinstance(label, str | bytes) else str(int(label))
        codes.append(words.setdefault(word, _FIRST_WORD + len(words)))
    return np.array(codes, np.int64), np.array(list(words), object)


class _Value:
    __slots__ = ("_borrowed", "_count", "_dimensions", "_handle", "type")

    type: str

    def __init__(self, handle: object, borrowed: object = None) -> None:
        self._handle = handle
        self._borrowed = borrowed
        self.type, _, self._count, _, self._dimensions = _core.value_describe(handle)

    @classmethod
    def _wrap(cls, type: str, cells: ArrayLike, offsets: Any = None, labels: Any = None) -> Self:
        layout = _layout(type)
        cells = _cells(cells, layout.dtype)
        if not layout.width and (offsets is not None or labels is not None):
            raise Error(f"{type} has no mapped dimension, so it takes no offsets or labels")
        if cells.size == 0 and cells.shape[1:] != layout.shape:
            cells = cells.reshape(0, *layout.shape)
        # The library checks the offsets once, so they must be a private copy.
        offsets = None if offsets is None else integers(offsets, "the offsets").copy()
        words = None
        if labels is not None:
            labels, words = _code_labels(labels, len(cells) if cells.ndim else 0, layout.width)
        handle = _core.value_wrap(type, cls is not Tensor, cells, offsets, labels, words)
        return cls(handle, (cells, offsets, labels))

    @property
    def dimensions(self) -> dict[str, int | None]:
        """The sizes by sorted name; None for a mapped dimension."""
        return {name: size or None for name, size in self._dimensions}


class Tensor(_Value):
    """A tensor of Vespa's ranking language, whose dimensions are named, and indexed or mapped."""

    __slots__ = ()

    @classmethod
    def parse(cls, text: str, type: str | None = None) -> Self:
        """Reads a literal, such as "tensor(k{},x[2]):{a:[1,2]}". `type` may supply its type."""
        return cls(_core.value_read(_encode(text), _LITERAL, type))

    @classmethod
    def from_binary(cls, data: bytes, type: str | None = None) -> Self:
        """Reads Vespa's binary format, as in a .tbf file."""
        return cls(_core.value_read(_encode(data), _BINARY, type))

    @classmethod
    def from_json(cls, json: Any, type: str | None = None) -> Self:
        """Reads any of Vespa's JSON forms: text, or what `json.loads` made of it."""
        if not isinstance(json, str | bytes):
            json = _dump(json)
        return cls(_core.value_read(_encode(json), _JSON, type))

    @classmethod
    def from_numpy(cls, array: ArrayLike, type: str | None = None, labels: Any = None) -> Self:
        """Takes an array whose axes are the indexed dimensions, sorted by name.

        Mapped dimensions share one more axis in front. `labels` has a label, or a tuple of them,
        for each of its rows; without it they count from 0. Without `type`, the dimensions are d0,
        d1 and so on. An array of the right element type is not copied.
        """
        array = _array(array)
        if type is None:
            cell = _CELL_NAMES.get(array.dtype.name, "float") if array.ndim else "double"
            sizes = ",".join(f"d{axis}[{size}]" for axis, size in enumerate(array.shape))
            type = f"tensor<{cell}>({sizes})"
        if _layout(type).width:
            return cls._wrap(type, array, [0, len(array) if array.ndim else 0], labels)
        return cls._wrap(type, array[np.newaxis], None, labels)

    def to_binary(self) -> bytes:
        return _core.value_write(self._handle, _BINARY)

    def to_json(self, form: Literal["short", "long", "hex"] = "short") -> str:
        if form not in _JSON_FORMS:
            raise Error(f"the form is 'short', 'long' or 'hex', not {form!r}")
        return _core.value_write(self._handle, _JSON_FORMS[form]).decode(errors="surrogateescape")

    def to_numpy(self) -> NDArray[Any]:
        """The cells, laid out as `from_numpy` takes them."""
        cells, offsets, _, _ = _core.value_arrays(self._handle)
        return cells.reshape(cells.shape[1:]) if offsets is None else cells

    def labels(self) -> list[tuple[str, ...]]:
        """The labels of the mapped dimensions, for each row of `to_numpy()`."""
        cells, offsets, codes, words = _core.value_arrays(self._handle)
        if offsets is None:
            return []
        if codes is None:
            return [(str(row),) for row in range(len(cells))]
        names = [words[c - _FIRST_WORD] if c < -_LABEL_REACH else str(c) for c in codes.tolist()]
        width = _layout(self.type).width
        return [tuple(names[first : first + width]) for first in range(0, len(names), width)]

    def cells(self) -> dict[tuple[str | int, ...], float]:
        """Each value by its address: a str for a mapped dimension, an int for an indexed one."""
        layout = _layout(self.type)
        blocks = self.to_numpy().astype(np.float64).reshape(-1, *layout.shape)
        result = {}
        for labels, block in zip(self.labels() if layout.width else [()], blocks, strict=True):
            for index in np.ndindex(layout.shape):
                mapped, indexed = iter(labels), iter(index)
                address: tuple[str | int, ...] = tuple(
                    next(indexed) if size else next(mapped) for _, size in self._dimensions
                )
                result[address] = float(block[index])
        return result

    def __float__(self) -> float:
        if self._dimensions:
            raise TypeError(f"{self.type} is not a scalar")
        return float(self.to_numpy())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        return self.type == other.type and self.cells() == other.cells()

    __hash__ = None  # type: ignore[assignment]

    def __str__(self) -> str:
        return _core.value_write(self._handle, _LITERAL).decode(errors="surrogateescape")

    def __repr__(self) -> str:
        return f"Tensor.parse({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.from_binary, (self.to_binary(),)


class Batch(_Value):
    """One tensor for each document, all of one type. Make it once for a column that is reused."""

    __slots__ = ()

    @classmethod
    def from_numpy(
        cls, array: ArrayLike, type: str = "double", offsets: Any = None, labels: Any = None
    ) -> Self:
        """Takes the documents' arrays along a first axis, without a copy if the element type fits.

        With `offsets`, document i instead has the rows `array[offsets[i]:offsets[i + 1]]`.
        `labels` is as for `Tensor.from_numpy`.
        """
        array = _array(array)
        if _layout(type).width and offsets is None:
            if array.ndim < 2:
                raise Error(f"a batch of {type} needs offsets, or an axis of rows")
            count, rows, *shape = array.shape
            offsets, array = np.arange(count + 1) * rows, array.reshape(count * rows, *shape)
        return cls._wrap(type, array, offsets, labels)

    @classmethod
    def stack(cls, items: Sequence[Any], type: str | None = None) -> Self:
        """Copies tensors, or what stands for them. None is an unset field: NaN, or empty."""
        tensors: list[Tensor | None] = []
        for index, item in enumerate(items):
            try:
                tensors.append(None if item is None else to_tensor(item, type))
            except Error as error:
                raise within(f"document {index}", error) from None
        if type is None:
            type = next((tensor.type for tensor in tensors if tensor is not None), "double")
        handles = tuple(None if tensor is None else tensor._handle for tensor in tensors)
        return cls(_core.value_stack("double" if type == "string" else type, handles))

    def to_numpy(self) -> NDArray[Any]:
        """The cells, with the documents along the first axis. The type must be dense."""
        if _layout(self.type).width:
            raise Error(f"{self.type} has a mapped dimension: take the tensors one by one")
        cells: NDArray[Any] = _core.value_arrays(self._handle)[0]
        return cells

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Tensor:
        return Tensor(_core.value_item(self._handle, range(self._count)[operator.index(index)]))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(self._count))

    def __repr__(self) -> str:
        return f"<sprat.Batch of {self._count} {self.type}>"


def within(context: str, error: Error) -> Error:
    error.args = (f"{context}: {error}",)
    return error


def _dump(value: Any) -> str:
    import json

    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {str(key): plain(inner) for key, inner in item.items()}
        if isinstance(item, np.ndarray | np.generic):
            return plain(item.tolist())
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        return str(item) if isinstance(item, float) and not np.isfinite(item) else item

    try:
        return json.dumps(plain(value))
    except TypeError as error:
        raise Error(str(error)) from error


def to_tensor(value: Any, type: str | None) -> Tensor:
    """One tensor from a Tensor, a literal, a dict in a JSON form, an array or a number."""
    if isinstance(value, Tensor):
        return value
    if type == "string":
        if isinstance(value, float) and np.isnan(value):  # how a data frame leaves it unset
            value = ""
        if not isinstance(value, str | bytes | numbers.Number):
            raise Error(f"expected a string, not {value!r}")
        text = _encode(value if isinstance(value, bytes) else str(value))
        return Tensor.parse('"' + "".join(f"\\x{byte:02x}" for byte in text) + '"')
    if isinstance(value, str):
        return Tensor.parse(value, type)
    if isinstance(value, Mapping):
        return Tensor.from_json(value, type)
    return Tensor.from_numpy(value, type or "double")


def to_value(value: Any, type: str | None, column: bool = False) -> Tensor | Batch:
    """As `to_tensor`, or a batch: from a list, a sparse matrix, or an array of one more axis."""
    if isinstance(value, Tensor | Batch):
        return value
    if isinstance(value, str | Mapping | numbers.Number):
        return to_tensor(value, type)
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        return Batch.from_numpy(matrix.data, type or "double", matrix.indptr, matrix.indices)
    ndim = _layout(type).ndim if type and type != "string" else 0
    if isinstance(value, list | tuple):
        nested = ndim > 0 and (column or _depth(value) > ndim)
        if type == "string" or nested or any(map(_stands_for_tensor, value)):
            return Batch.stack(value, type)
    elif type == "string" or np.asarray(value).dtype.kind in "OU":
        return Batch.stack(list(value), type)
    array = _array(value)
    if not type and array.ndim > 1:
        raise Error("its type is not declared, so pass a sprat.Batch or a sprat.Tensor")
    if array.ndim > ndim or (column and array.ndim):
        return Batch.from_numpy(array, type or "double")
    return to_tensor(array, type)


def _stands_for_tensor(item: Any) -> bool:
    return item is None or isinstance(item, Tensor | str | Mapping)


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + max(map(_depth, value), default=0)
    return int(np.ndim(value))
