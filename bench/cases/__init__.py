"""Generates graphs of one operator, in the element types, shapes and kinds of data that vary speed.

Each module has a function `cases`, for one family of operators.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.onnx_rows import Operator

# Lists mix these types, and call them to make arrays.
_TYPES: list[Any] = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64]
f16, f32, f64, i8, u8, i32, i64 = _TYPES

Shape = tuple[int, ...]
Array = NDArray[Any]
Random = np.random.Generator


def _one_hot(random: Random, shape: Shape) -> Array:
    return np.asarray(np.arange(shape[-1]) == random.integers(0, shape[-1], (*shape[:-1], 1)))


def _tones(random: Random, shape: Shape) -> Array:
    return np.sin(np.arange(shape[-1]) * random.uniform(0.01, 3, (*shape[:-1], 1)))


DATA: dict[str, Callable[[Random, Shape], Array]] = {
    "dense": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.uniform(1.01, 4, shape),
    "fractions": lambda random, shape: random.uniform(0.01, 0.99, shape),
    "near-one": lambda random, shape: random.uniform(0.99, 1.01, shape),
    "sparse": lambda random, shape: random.standard_normal(shape) * (random.random(shape) < 0.02),
    # A map that is zero in all channels, but at a few pixels.
    "spots": lambda random, shape: (
        random.standard_normal(shape) * (random.random(shape[2:]) < 0.02)
    ),
    "one-hot": _one_hot,
    "offset": lambda random, shape: 100 + random.standard_normal(shape),
    "tones": _tones,
    "weights": lambda random, shape: 0.05 * random.standard_normal(shape),
}


@dataclass(frozen=True)
class Tensor:
    """An input that is made when its case runs."""

    shape: Shape
    dtype: Any = f32
    # One of DATA, a number to draw whole numbers below, or the elements themselves.
    data: str | int | tuple[int, ...] = "dense"
    constant: bool = False

    def make(self, random: Random) -> Array:
        values: Array
        if isinstance(self.data, tuple):
            values = np.reshape(self.data, self.shape)
        elif isinstance(self.data, int):
            values = random.integers(0, self.data, self.shape)
        else:
            values = DATA[self.data](random, self.shape)
            if self.dtype is bool:
                values = (values > 0) if self.data == "dense" else (values != 0)
            elif np.dtype(self.dtype).kind in "iu":
                values = np.asarray(values * 20, i64)
        array = np.asarray(values).astype(self.dtype)
        return array.astype(object) if self.dtype is str else array

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) or "scalar"


def weights(*shape: int, dtype: Any = f32) -> Tensor:
    return Tensor(shape, dtype, "weights", constant=True)


@dataclass(frozen=True)
class Case:
    op_type: str
    # Each is a Tensor, a constant that NumPy can convert, or None for one that is left out.
    inputs: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 21
    # Tells apart cases whose tensors are alike.
    note: str = ""

    @property
    def name(self) -> str:
        """Such as "MatMul/float32,512x256,256x256,one-hot"."""
        tensors = [x for x in self.inputs if isinstance(x, Tensor)]
        words = [np.dtype(x.dtype).name for x in tensors[:1]] + [str(x) for x in tensors[:3]]
        words += [
            str(x.data)
            for x in tensors[:1]
            if x.data in ("sparse", "spots", "one-hot", "offset", "tones")
        ]
        return f"{self.op_type}/{','.join([*words, self.note] if self.note else words)}"

    def operator(self) -> Operator:
        random = np.random.default_rng(0)
        names = []
        feeds: dict[str, Array] = {}
        constants: dict[str, Array] = {}
        for index, given in enumerate(self.inputs):
            names.append("" if given is None else f"x{index}")
            if isinstance(given, Tensor):
                (constants if given.constant else feeds)[names[-1]] = given.make(random)
            elif given is not None:
                constants[names[-1]] = np.asarray(given)
        attributes = {name: x() if callable(x) else x for name, x in self.attributes.items()}
        return Operator(self.op_type, feeds, constants, attributes, names, self.outputs, self.opset)


def case(
    op_type: str, *inputs: Any, note: str = "", outputs: int = 1, opset: int = 21, **attributes: Any
) -> Case:
    """An attribute that is large may be a function which makes it."""
    return Case(op_type, inputs, attributes, outputs, opset, note)


Cases = Iterator[Case]
