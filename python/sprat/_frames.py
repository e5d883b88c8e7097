"""A model's inputs from a pandas or Polars frame. Neither library is imported here."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprat._convert import is_polars, named_columns, refuse_categorical
from sprat._core import Error, match_column
from sprat._describe import Port

_SHOWN_COLUMNS = 30


def frame_to_feeds(frame: Any, inputs: Sequence[Port]) -> dict[str, NDArray[Any]]:
    """Each input takes the column of its name, or a lone input takes all of them in order."""
    columns = named_columns(frame)
    names = [name for name, _ in columns]
    feeds = {}
    for port in inputs:
        places = _places(port, names, alone=len(inputs) == 1)
        array = np.empty((len(frame), len(places)), port.dtype)
        for index, place in enumerate(places):
            array[:, index] = _cells(*columns[place], array.dtype)
        feeds[port.name] = array[:, 0] if port.shape is not None and len(port.shape) == 1 else array
    return feeds


def _places(port: Port, names: list[str], alone: bool) -> list[int]:
    width = None if port.shape is None else 1 if len(port.shape) < 2 else port.shape[-1]
    fixed = isinstance(width, int)
    if width == 1 or not fixed:
        found = match_column(port.name, names)
        if len(found) > 1:
            raise Error(f"the columns {[names[i] for i in found]} all fit {port.name!r}")
        if found:
            return list(found)
    if alone and (width == len(names) or not fixed):
        return list(range(len(names)))
    listed = ", ".join(map(repr, names[:_SHOWN_COLUMNS])) + ", ..." * (len(names) > _SHOWN_COLUMNS)
    if width == 1 or not fixed:
        raise Error(f"the frame has no column {port.name!r}; its columns are {listed}")
    if not alone:
        raise Error(f"the input {port.name!r} takes {width} columns, so pass a dict of arrays")
    raise Error(
        f"the model takes {width} columns, in the order of its training, "
        f"but the frame has {len(names)}: {listed}"
    )


def _cells(name: str, column: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O":
        return _texts(column)
    refuse_categorical(column, f"column {name!r}")
    too_wide = is_polars(column) and str(column.dtype) in ("Int128", "UInt128")
    values: NDArray[Any] = _objects(column, np.nan) if too_wide else column.to_numpy()
    if values.dtype.kind not in "biufOUT" or values.ndim != 1:
        raise Error(f"column {name!r} holds {column.dtype}, where the model takes numbers")
    if values.dtype.kind in "OUT":
        return _parse_numbers(_objects(column, np.nan), name, dtype)
    if dtype.kind not in "biu" or values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(values.astype(dtype) != values)
    if wrong.size:
        raise _not_whole(name, int(wrong[0]), values[wrong[0]], dtype)
    return values


def _not_whole(name: str, row: int, cell: Any, dtype: np.dtype[Any]) -> Error:
    problem = "is missing" if math.isnan(cell) else f"is {cell}"
    return Error(f"column {name!r}, row {row}: the value {problem}, but must be {dtype}")


def _objects(column: Any, missing: Any) -> NDArray[Any]:
    values: NDArray[Any]
    if is_polars(column):
        values = np.fromiter(column.to_list(), object, len(column))
        absent = column.fill_nan(None) if column.dtype.is_float() else column
        values[absent.is_null().to_numpy()] = missing
    else:
        values = column.to_numpy(object, copy=True)
        values[column.isna().to_numpy()] = missing
    return np.asarray(values)


def _texts(column: Any) -> NDArray[Any]:
    if is_polars(column) and str(column.dtype) == "String":
        return np.asarray(column.fill_null("").to_numpy())
    values = _objects(column, "")
    if set(map(type, values)) <= {str, bytes}:
        return values
    # A column of whole numbers turns into floats when one is missing.
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return np.fromiter((v if isinstance(v, bytes) else str(v) for v in whole), object, len(values))


def _parse_numbers(cells: NDArray[Any], name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    whole = dtype.kind in "biu"
    numbers = np.empty(len(cells), dtype if whole else np.float64)
    for row, cell in enumerate(cells):
        try:
            number = _parse_number(cell, exact=whole)
        except (TypeError, ValueError, ArithmeticError):
            raise Error(f"column {name!r}, row {row}: {cell!r} is not a number") from None
        if whole and not _fits(number, dtype):
            raise _not_whole(name, row, number, dtype)
        numbers[row] = int(number) if whole else number
    return numbers


def _parse_number(cell: Any, exact: bool) -> float | Decimal:
    """With `exact` it keeps every digit, which a float does not past 2**53."""
    if isinstance(cell, str) and not cell.strip():
        return math.nan
    # float() takes these too, but not as they are meant.
    if isinstance(cell, np.datetime64 | np.timedelta64 | np.complexfloating) or (
        isinstance(cell, str) and "_" in cell
    ):
        raise TypeError
    rounded = float(cell)
    if exact and isinstance(cell, str | Decimal | int | np.integer):
        return Decimal(int(cell) if isinstance(cell, np.integer) else cell)
    return rounded


def _fits(number: float | Decimal, dtype: np.dtype[Any]) -> bool:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return math.isfinite(number) and least <= number <= most and number == int(number)
