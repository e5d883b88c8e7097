"""sprat: a small, fast inference engine.

>>> model = sprat.load("model.onnx")
>>> model.run({"x": x})["y"]
"""

from typing import TYPE_CHECKING

from sprat._core import Error, isa, limits, memory_used
from sprat._core import version as __version__
from sprat._custom import CustomOp
from sprat._describe import Cost, Description, Edge, Layer, Node, Port, QuantizeReport, Timing
from sprat._limits import set_limits
from sprat._model import Model, load
from sprat._quantize import quantize
from sprat._state import State, Stream

if TYPE_CHECKING:
    from sprat._ranking import Expression, Hits, RankProfile, maxsim
    from sprat._tensor import Batch, Tensor
else:

    def __getattr__(name: str) -> object:
        """Ranking is imported on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'sprat' has no attribute {name!r}")
        from sprat import _ranking

        return globals().setdefault(name, getattr(_ranking, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Batch",
    "Cost",
    "CustomOp",
    "Description",
    "Edge",
    "Error",
    "Expression",
    "Hits",
    "Layer",
    "Model",
    "Node",
    "Port",
    "QuantizeReport",
    "RankProfile",
    "State",
    "Stream",
    "Tensor",
    "Timing",
    "__version__",
    "isa",
    "limits",
    "load",
    "maxsim",
    "memory_used",
    "quantize",
    "set_limits",
]
