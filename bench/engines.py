"""Each engine's way to run an ONNX file in fp32, on a given number of threads."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.row import arrays
from bench.zoo import Feeds, Unavailable


class Session(NamedTuple):
    # The engine's own call, with nothing around it to add to its time.
    call: Callable[[Feeds], Any]
    outputs: list[str]

    def run(self, feeds: Feeds) -> Feeds:
        return dict(zip(self.outputs, arrays(self.call(feeds)), strict=True))


# `fixed` is the only input that the session will see, if there is one. Peers that gain from knowing
# its shapes are told them; sprat and ONNX Runtime take the model as it is.
Loader = Callable[[Path, int, Feeds | None], Session]


def sprat(path: Path, threads: int, fixed: Feeds | None = None, **options: Any) -> Session:
    import sprat

    model = sprat.load(path, threads=threads, **options)
    return Session(model.run, [port.name for port in model.outputs])


def onnxruntime(
    path: Path, threads: int, fixed: Feeds | None = None, exact: bool = False
) -> Session:
    """Unless `exact`, its 8-bit products saturate on x86 CPUs without VNNI, which is faster."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Session(partial(session.run, None), [port.name for port in session.get_outputs()])


def openvino(path: Path, threads: int, fixed: Feeds | None, precision: str = "f32") -> Session:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    outputs = [port.any_name for port in model.outputs]
    if fixed is not None:
        model.reshape({name: list(array.shape) for name, array in fixed.items()})
    settings = {
        # Left alone, it computes in bf16 where the CPU can, and quantises beside 4-bit weights.
        "INFERENCE_PRECISION_HINT": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    # Outputs that are fed back must be copies.
    call = partial(request.infer, share_inputs=True, share_outputs=fixed is not None)
    return Session(call, outputs)


def tract(path: Path, threads: int, fixed: Feeds | None) -> Session:
    if threads > 1:
        raise Unavailable("its Python package runs on one thread")
    import onnx
    import tract

    # tract refuses fixed inputs beside the symbolic shapes that a file notes for inner tensors.
    source = onnx.load(path)
    source.graph.ClearField("value_info")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(source, file.name)
        model = tract.onnx().load(file.name)
    inputs = [model.input_name(index) for index in range(model.input_count())]
    outputs = [model.output_name(index) for index in range(model.output_count())]
    if fixed is not None:
        for index, name in enumerate(inputs):
            array = fixed[name]
            fact = [*map(str, array.shape), f"{array.dtype.kind}{8 * array.itemsize}"]
            model.set_input_fact(index, ",".join(fact))
    for index in range(len(outputs)):
        model.set_output_fact(index, None)
    state = model.into_model().into_runnable().spawn_state()

    def call(feeds: Feeds) -> Any:
        return [tensor.to_numpy() for tensor in state.run([feeds[name] for name in inputs])]

    return Session(call, outputs)


def _convert_for_ncnn(path: Path, fixed: Feeds) -> Path:
    """The folder of ncnn's form of the model, made once by pnnx. It is empty if pnnx failed."""
    shapes = ("x".join(map(str, array.shape)) for array in fixed.values())
    folder = path.parent / "ncnn" / "-".join([path.stem, *shapes])
    if folder.exists():
        return folder
    # Importing the package would import PyTorch, which its program does not need.
    package = find_spec("pnnx")
    if package is None or package.origin is None:
        raise Unavailable("its converter, pnnx, is not installed")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        Path(scratch, "model.onnx").symlink_to(path.resolve())
        program = Path(package.origin).with_name("pnnx")
        samples = [f"{scratch}/{index}.npy" for index in range(len(fixed))]
        for sample, array in zip(samples, fixed.values(), strict=True):
            np.save(sample, array)
        command = [str(program), "model.onnx", f"input={','.join(samples)}", "fp16=0"]
        subprocess.run(command, cwd=scratch, capture_output=True, check=False)
        folder.mkdir(parents=True)
        for file in Path(scratch).glob("model.ncnn.*"):
            file.replace(folder / file.name)
    return folder


def ncnn(path: Path, threads: int, fixed: Feeds | None) -> Session:
    if fixed is None or any(array.shape[:1] != (1,) for array in fixed.values()):
        raise Unavailable("it takes fixed shapes and a batch of one")
    import ncnn

    folder = _convert_for_ncnn(path, fixed)
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(f"{folder}/model.ncnn.param") or net.load_model(f"{folder}/model.ncnn.bin"):
        raise Unavailable("pnnx could not convert the model")
    outputs = sorted(net.output_names())

    def call(feeds: Feeds) -> Any:
        items = [x[0].astype(np.int32) if x.dtype == np.int64 else x[0] for x in feeds.values()]
        with net.create_extractor() as extractor:
            for index, item in enumerate(items):
                extractor.input(f"in{index}", ncnn.Mat(item).clone())
            return [np.asarray(extractor.extract(name)[1]) for name in outputs]

    return Session(call, outputs)


LOADERS: dict[str, Loader] = {
    "sprat": sprat,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "tract": tract,
    "ncnn": ncnn,
}
