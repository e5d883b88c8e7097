"""What a model says about itself."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from sprat import _core

# The kinds of container in a sprat_dtype, whose higher bytes hold the items' types.
SEQUENCE, MAP, OPTIONAL = 128, 129, 130


def shown(text: str) -> str:
    """Text from a model, with what would act on a terminal, or cannot be encoded, escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Port(NamedTuple):
    """An input or an output.

    `dtype` is the type of the elements: object for strings, and the innermost for a container.
    `shape` has a str for a symbolic size and None for an unknown one, or is None if the rank is
    unknown. `type` is the whole type as text: "float32", "sequence<map<string,float32>>".
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    type: str

    def __str__(self) -> str:
        if self.shape is None or self.type.startswith(("sequence", "map")):
            return shown(f"{self.name}: {self.type}")
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        return shown(f"{self.name}: {self.type}[{sizes}]")


class Cost(NamedTuple):
    """Amounts of work and memory: each a number, or a formula of the symbolic dimensions."""

    multiply_adds: int | str
    parameter_bytes: int | str
    buffer_bytes: int | str


class Edge(NamedTuple):
    """A tensor of a graph. `id` is the same at every mention, and -1 for an input left out."""

    id: int
    name: str | None
    type: str | None
    constant: bool


class Node(NamedTuple):
    """One operator of a graph."""

    name: str
    op: str
    attributes: str
    inputs: list[Edge]
    outputs: list[Edge]
    cost: Cost


class Description(NamedTuple):
    """A model's graph at one stage, in running order, with its total cost."""

    nodes: list[Node]
    inputs: list[Edge]
    outputs: list[Edge]
    cost: Cost

    @property
    def ops(self) -> Counter[str]:
        """How often each operator occurs."""
        return Counter(node.op for node in self.nodes)

    def __repr__(self) -> str:
        ops = ", ".join(f"{count} {shown(op)}" for op, count in self.ops.most_common())
        return f"<sprat.Description of {len(self.nodes)} nodes: {ops}>"


class Timing(NamedTuple):
    """One step of a profiled run.

    `bytes` counts its inputs and outputs. `recomputed` counts the multiply-adds that were done
    again, because a fast algorithm could not keep its accuracy.
    """

    node: str
    op: str
    seconds: float
    multiply_adds: int
    bytes: int
    recomputed: int


def element_dtype(code: int) -> np.dtype[Any] | None:
    """The NumPy type of a sprat_dtype's innermost elements, if that is known."""
    if code & 0xFF in (SEQUENCE, OPTIONAL):
        return element_dtype(code >> 8)
    if code & 0xFF == MAP:
        return element_dtype(code >> 16)
    return _core.numpy_dtype(code) if code else None


def _type_text(code: int) -> str:
    name = _core.dtype_name(code & 0xFF)
    if code & 0xFF in (SEQUENCE, OPTIONAL):
        return f"{name}<{_type_text(code >> 8)}>"
    if code & 0xFF == MAP:
        return f"{name}<{_type_text(code >> 8 & 0xFF)},{_type_text(code >> 16)}>"
    return name


def to_port(name: str, code: int, shape: tuple[int | str | None, ...] | None) -> Port:
    return Port(name, element_dtype(code), shape, _type_text(code))


def _to_edges(edges: Any) -> list[Edge]:
    return [Edge(*edge) for edge in edges]


def _to_node(name: str, op: str, attributes: str, inputs: Any, outputs: Any, cost: Any) -> Node:
    return Node(name, op, attributes, _to_edges(inputs), _to_edges(outputs), Cost(*cost))


def to_description(nodes: Any, inputs: Any, outputs: Any, cost: Any) -> Description:
    named = [_to_node(*node) for node in nodes]
    return Description(named, _to_edges(inputs), _to_edges(outputs), Cost(*cost))


class Layer(NamedTuple):
    """A layer with weights. `kind` is "product", "convolution" or "table"."""

    name: str
    kind: str
    weights: int
    bits: int


class QuantizeReport(NamedTuple):
    """What `sprat.quantize` chose and measured. It prints as a table.

    The errors are the worst on the samples that chose the bits, and on those held out. The times
    are for one sample, after and before.
    """

    layers: list[Layer]
    error: float
    held_out_error: float
    samples: int
    held_out: int
    seconds: float
    full_seconds: float
    text: str

    def __str__(self) -> str:
        return self.text
