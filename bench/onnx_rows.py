"""Rows that run an ONNX file on every engine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench import zoo
from bench.engines import LOADERS, Loader
from bench.row import Engine, Row, Run
from bench.zoo import Feeds
from bench.zoo.catalogue import tolerance
from bench.zoo.decoding import decode

ML_OPSET = 3


class Job(NamedTuple):
    path: Path
    feeds: Feeds
    scratch: Path | None = None


def one_run(loader: Loader) -> Engine:
    def engine(job: Job, threads: int) -> Run:
        return partial(loader(job.path, threads, job.feeds).call, job.feeds)

    return engine


def decoding(loader: Loader, steps: int) -> Engine:
    def engine(job: Job, threads: int) -> Run:
        return partial(decode, loader(job.path, threads, None).run, job.feeds, steps)

    return engine


ENGINES = {name: one_run(loader) for name, loader in LOADERS.items()}


def zoo_row(name: str, model: str, case: str, **fields: Any) -> Row:
    """`fields` are those of Row."""
    fields.setdefault("engines", ENGINES)
    fields.setdefault("tolerance", tolerance(model))
    fields.setdefault("network", True)
    return Row(name, lambda _: Job(zoo.model(model), zoo.feeds(model, case)), **fields)


class Operator(NamedTuple):
    """A graph of one node."""

    # After its domain and a dot, unless that is ONNX's own.
    op_type: str
    feeds: Feeds
    constants: Feeds
    attributes: dict[str, Any]
    # In order, with "" for one that is left out. By default the feeds, then the constants.
    inputs: list[str] | None = None
    outputs: int = 1
    opset: int = 17


def write_graph(operator: Operator, folder: Path) -> Job:
    import onnx
    from onnx import helper, numpy_helper

    domain, _, op_type = operator.op_type.rpartition(".")
    names = operator.inputs or [*operator.feeds, *operator.constants]
    results = [f"y{index}" for index in range(operator.outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **operator.attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in operator.feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    constants = [numpy_helper.from_array(x, name) for name, x in operator.constants.items()]
    graph = helper.make_graph([node], op_type, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", operator.opset)]
    opsets += [helper.make_opsetid(domain, ML_OPSET)] if domain else []
    model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
    path = folder / "operator.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return Job(path, operator.feeds)


def operator_row(name: str, make: Callable[[], Operator], **fields: Any) -> Row:
    """`fields` are those of Row."""
    fields = {"engines": ENGINES} | fields
    return Row(name, lambda folder: write_graph(make(), folder), **fields)
