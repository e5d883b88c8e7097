"""The extension keeps CPython's and DLPack's rules, and misuse is an error, not a crash."""

import copy
import ctypes
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

import sprat
from bench.growth.job import onnx_model

X = np.ones((1, 1, 8), np.float32)
SIGNAL = onnx_model("float[1,1,T] x", "y", "y = Conv<pads=[1,0]>(x, w)", "float[1,1,2] w = {1, 2}")
CUSTOM = onnx_model("float[1,1,T] x", "y", "y = local.Op(x)")
LONG = onnx_model(
    "float[512,512] x",
    "y",
    """y = Loop<body = b (int64 i, bool go, float[512,512] v) => (go, w) {
        w = MatMul(v, v)
    }>("", "", x)""",
)


def custom(function):
    return sprat.load(CUSTOM, custom_ops={"local.Op": function})


def uses_of(stateful):
    frozen = stateful.freeze()
    uses = [stateful.reset, stateful.freeze, stateful.clone, lambda: stateful.thaw(frozen)]
    if isinstance(stateful, sprat.Stream):
        return [*uses, lambda: stateful.push(X), stateful.finish, lambda: stateful.pulsed]
    together = lambda: stateful.model.run_states([stateful], [X])  # noqa: E731
    return [*uses, lambda: stateful.run(X), lambda: stateful.carried("x"), together]


@pytest.fixture(params=["state", "stream"])
def stateful(request):
    model = sprat.load(SIGNAL)
    return model.state(context={"x": 1}) if request.param == "state" else model.stream("T")


@pytest.mark.parametrize("caller", ["another thread", "a callback", "an input"])
def test_every_use_during_a_run_is_refused(stateful, caller):
    uses, refused = uses_of(stateful), []

    def misuse():
        for use in uses:
            with pytest.raises(sprat.Error, match="in use"):
                use()
        refused.append(True)

    class Input:
        def __array__(self, dtype=None, copy=None):
            misuse()
            return X

    run = stateful.push if isinstance(stateful, sprat.Stream) else stateful.run
    with ThreadPoolExecutor(1) as other:
        if caller == "an input":
            run(Input())
        else:
            run(X, misuse if caller == "a callback" else lambda: other.submit(misuse).result())
    assert refused
    assert run(X)["y"].size > 0


def test_threads_that_fight_over_a_state_leave_it_whole(stateful):
    uses, frozen = uses_of(stateful), stateful.freeze()

    def fight(first):
        for turn in range(300):
            with suppress(sprat.Error):
                uses[(first + turn) % len(uses)]()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fight, range(4)))
    stateful.reset()
    assert stateful.freeze() == frozen


def test_a_model_can_be_run_from_its_own_operator():
    model = custom(lambda x: model.run(x[..., 1:])["y"] + 1 if x.size > 1 else x)
    assert model.run(X)["y"].item() == 8


def test_a_state_cannot_pose_as_a_stream():
    with pytest.raises(TypeError):
        sprat.load(SIGNAL).state().__class__ = sprat.Stream
    with pytest.raises(TypeError):
        type("Both", (sprat.State, sprat.Stream), {})


def test_no_object_exists_without_its_handle():
    finalised = []

    class Careful(sprat.State):
        def __del__(self):
            finalised.append(self.freeze())

    model = sprat.load(SIGNAL)
    with pytest.raises(sprat.Error, match="no output"):
        Careful(model, ("y",), (("none", "x"),), ())
    state = Careful(model, ("y",), (), ())
    with pytest.raises(sprat.Error, match="in use"):
        state.run(X, state.clone)
    assert not finalised
    for instance in model, state, model.stream("T"):
        with pytest.raises(TypeError):
            object.__new__(type(instance))
        with pytest.raises(TypeError):
            copy.copy(instance)


def test_a_cycle_through_an_operator_is_collected():
    class Server:
        def step(self, x):
            return x

    server = Server()
    server.state = custom(server.step).select("y").state()
    server.state.run(X)
    alive = weakref.ref(server)
    del server
    gc.collect()
    assert alive() is None


def test_an_exception_stays_the_cause_whatever_its_repr_does():
    class NoisyError(Exception):
        def __repr__(self):
            with suppress(sprat.Error):
                sprat.load(b"")
            return "noisy"

    def fail(x):
        raise NoisyError

    with pytest.raises(sprat.Error, match="noisy") as caught:
        custom(fail).run(X)
    assert isinstance(caught.value.__cause__, NoisyError)


def test_an_error_while_comparing_keys_is_not_lost():
    class Key(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        sprat.load(SIGNAL).run({Key("x"): X})


def test_a_name_does_not_end_at_a_null_character():
    with pytest.raises(sprat.Error, match="null character"):
        sprat.load(SIGNAL).state(context={"x": 1}).carried("x\0")


def test_a_map_of_sequences_comes_back():
    model = sprat.load(onnx_model("map(int64, seq(float)) x", "x", ""))
    assert model.run({"x": {1: X}})["x"][1].shape == X.shape


def test_python_callbacks_compute_with_denormals():
    tiny, seen = float("5e-324"), []

    def look(*_):
        seen.append(repr(tiny * 2))
        return X

    custom(look).run(X)
    endless = 'y = Loop<body = b (int64 i, bool go, float v) => (go, w) { w = Neg(v) }>("", "", x)'
    with pytest.raises(sprat.Error, match="cancelled"):
        sprat.load(onnx_model("float x", "y", endless)).run(
            1, None, lambda: look().any() and seen[2:]
        )
    assert seen == ["1e-323"] * 3


def test_buffers_cannot_be_resized_while_they_are_read():
    source, x = bytearray(CUSTOM), X.copy()

    def types(dtype):
        with pytest.raises(BufferError):
            source.clear()
        return dtype

    def run(given):
        with pytest.raises(ValueError, match="cannot resize"):
            feeds["x"].resize(0)
        feeds.clear()
        return given

    feeds = {"x": x}
    del x
    model = sprat.load(source, custom_ops={"local.Op": sprat.CustomOp(run, types)})
    np.testing.assert_array_equal(model.run(feeds)["y"], X)


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class ManagedTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
    ]


def test_a_dlpack_capsule_is_renamed_and_its_tensor_deleted_once():
    new_capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))
    x, deleted, capsules, name = np.arange(3).astype(ml_dtypes.bfloat16), [], [], b"dltensor"
    tensor = ManagedTensor(x.ctypes.data, (1, 0), 1, (4, 16, 1, 0), (ctypes.c_int64 * 1)(3))
    tensor.deleter = Deleter(deleted.append)

    class Producer:
        def __dlpack__(self, **options):
            if options:
                raise BufferError("only the first version")
            capsules.append(new_capsule(ctypes.addressof(tensor), name, None))
            return capsules[-1]

    model = sprat.load(onnx_model("bfloat16[3] x", "y", "y = Identity(x)"))
    np.testing.assert_array_equal(model.run(Producer())["y"], x)
    assert deleted == [ctypes.addressof(tensor)]
    assert "used_dltensor" in repr(capsules[-1])


def test_the_interpreter_ends_while_daemon_threads_run():
    script = f"""
import os, threading, time, numpy, sprat
class SlowToGo:
    def __del__(self, sleep=time.sleep, stat=os.stat):
        sleep(0.25)
        stat(self.task)  # Workers may read that thread's stack, so it must not have ended.
time.slow_to_go = SlowToGo()
x, running = numpy.ones((1, 1, 50000), "f"), threading.Barrier(4)
def forever(work):
    work(x)
    running.wait()
    while True:
        work(x)
signal = sprat.load({SIGNAL!r}, threads=2)
custom = sprat.load({CUSTOM!r}, custom_ops={{"local.Op": abs}})
for work in signal.run, signal.stream("T").push, custom.run:
    threading.Thread(target=forever, args=[work], daemon=True).start()
long = sprat.load({LONG!r}, threads=3)
caller = threading.Thread(target=long.run, args=[numpy.zeros((512, 512), "f")], daemon=True)
caller.start()
time.slow_to_go.task = "/proc/self/task/%d" % caller.native_id
running.wait()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
