"""The extension's slow paths: arrays from values that are not arrays yet."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprat import _core

# Kinds of number, such that each converts to the later ones without a change of meaning.
_BOOLEAN, _INTEGER, _REAL = range(3)


def refuse_masked(values: object, name: str) -> None:
    """NumPy's conversions would silently give the numbers under the mask."""
    if (
        isinstance(values, np.ndarray)
        and type(values) is not np.ndarray
        and np.ma.is_masked(values)
    ):
        raise _core.Error(f"{name} has masked elements: give them a value with .filled()")


def extra_dtype(name: str) -> np.dtype[Any]:
    """A type that NumPy lacks."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _is_frame(value: Any) -> bool:
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__)


def is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars")


def named_columns(frame: Any) -> list[tuple[str, Any]]:
    pairs = ((c.name, c) for c in frame.get_columns()) if is_polars(frame) else frame.items()
    return [(str(name), column) for name, column in pairs]


def to_feeds(feeds: Any, model: Any) -> dict[str, Any]:
    """A dict from any mapping, from a data frame, or from the bare value of a lone input."""
    if isinstance(feeds, Mapping):
        return dict(feeds)
    if _is_frame(feeds):
        from sprat._frames import frame_to_feeds

        return frame_to_feeds(feeds, model.inputs)
    names = [port.name for port in model.inputs]
    if len(names) != 1:
        raise _core.Error(
            f"the model has {len(names)} inputs, so pass a dict with the keys {names}"
        )
    return {names[0]: feeds}


def refuse_categorical(column: Any, what: str) -> None:
    """A model may have been trained on the codes or on the values, and its file does not say."""
    kind = str(getattr(column, "dtype", None) or getattr(column, "type", ""))
    if kind == "category":
        codes, values = ".cat.codes", ".astype(float)"
    elif kind.startswith(("Categorical", "Enum")):
        codes, values = ".to_physical()", ".cast(str).cast(float)"
    elif kind.startswith("dictionary<"):
        codes, values = "its indices", "its decoded values"
    else:
        return
    raise _core.Error(
        f"{what} is categorical, where the model takes numbers: pass the codes of the training "
        f"({codes}, with the same categories in the same order), "
        f"or {values} if the model was trained on the values"
    )


def to_array(value: Any, expected: int, name: str) -> NDArray[Any]:
    """An array of `value`. Only Python's own lists and numbers adapt to the expected type."""
    if isinstance(value, np.ndarray):
        refuse_masked(value, repr(name))
        return np.asarray(value)
    if expected and _core.numpy_dtype(expected).kind != "O":
        refuse_categorical(value, repr(name))
        for label, column in named_columns(value) if _is_frame(value) else ():
            refuse_categorical(column, f"column {label!r}")
    try:
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value)
        if isinstance(value, np.generic) or not isinstance(
            value, list | tuple | range | int | float | str | bytes
        ):
            return np.asarray(value)
        return _from_literal(value, _core.numpy_dtype(expected) if expected else None)
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise _core.Error(f"{name!r}: {error}") from error


def _from_dlpack(value: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (RuntimeError, BufferError):
        array = _core.array_from_dlpack(value.__dlpack__())
        if array is None:
            raise
        return array


@functools.cache  # NumPy builds a name anew each time, which is slow
def _number_kind(dtype: np.dtype[Any]) -> int:
    if dtype.kind == "b":
        return _BOOLEAN
    return _INTEGER if dtype.name.startswith(("int", "uint")) else _REAL


def _from_literal(value: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if dtype is not None and dtype.kind == "O":
        return np.array(value, dtype=object)
    found = np.array(value)
    if dtype is None:
        return found
    if found.size == 0:
        return found.astype(dtype)
    if found.dtype.kind not in "biuf" or _number_kind(found.dtype) > _number_kind(dtype):
        raise TypeError(f"expected {dtype} values, got {found.dtype}")
    array = found.astype(dtype)
    if _number_kind(dtype) == _INTEGER and not np.array_equal(array, found):
        raise OverflowError(f"a value is out of the range of {dtype}")
    return array
