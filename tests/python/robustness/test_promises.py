"""A good guest: threads, forks, files, and what the library asks of the system."""

import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import sprat
from command import COMMAND
from helpers import make_model, node

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def network():
    nodes = [
        node("MatMul", "x w", "h"),
        node("Gelu", "h", "g"),
        node("MatMul", "g v", "s"),
        node("Softmax", "s"),
    ]
    constants = {"w": noise(64, 384), "v": noise(384, 96) / 20}
    return make_model(nodes, {"x": (np.float32, ["n", 64])}, None, constants)


def test_sixteen_threads_with_mixed_shapes_get_the_same_bits():
    proto = network().SerializeToString()
    inputs = [noise(rows, 64) for rows in range(1, 200, 4)] * 4
    alone, shared = sprat.load(proto, threads=1), sprat.load(proto, threads=3)
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(shared.run, inputs))
    for x, result in zip(inputs, results, strict=True):
        assert result["y"].tobytes() == alone.run(x)["y"].tobytes()


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own allocator is not safe across a fork")
def test_a_child_forked_during_a_run_works():
    model, x = sprat.load(network().SerializeToString(), threads=2), noise(300, 64)
    expected, stop = model.run(x)["y"].tobytes(), threading.Event()

    def keep_running():
        while not stop.is_set():
            model.run(x)

    runner = threading.Thread(target=keep_running)
    runner.start()
    try:
        for _ in range(5):
            child = os.fork()
            if child == 0:
                same = model.run(x)["y"].tobytes() == expected
                os._exit(0 if same and len(os.listdir("/proc/self/task")) == 2 else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        runner.join()


def threads_of_process():
    return set(os.listdir("/proc/self/task"))


def private_kilobytes():
    return int(
        re.findall(r"Private_Dirty:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[0]
    )


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(SANITIZED, reason="the sanitizer writes to memory of its own")
def test_a_child_shares_the_packed_weights_and_starts_threads_only_when_it_needs_them():
    weights = np.resize(noise(1000), (2048, 4096))
    proto = make_model(
        node("MatMul", "x w"), {"x": (np.float32, ["n", 2048])}, None, {"w": weights}
    )
    model, x = sprat.load(proto.SerializeToString(), threads=3), noise(8, 2048)
    expected = model.run(x)["y"].tobytes()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            model.run(x[:0])
            threads, before = len(threads_of_process()), private_kilobytes()
            same = model.run(x)["y"].tobytes() == expected and model.run(x[:7])["y"].any()
            copied = private_kilobytes() - before
            os.write(writing, f"{same:d} {threads} {len(threads_of_process())} {copied}".encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as report:
        *facts, copied = map(int, report.read().split())
    os.waitpid(child, 0)
    assert facts == [True, 1, 3]
    assert copied < weights.nbytes / 1024 / 4


def test_the_threads_of_an_idle_model_sleep_and_end_with_it():
    others = threads_of_process()
    model = sprat.load(network().SerializeToString(), threads=3)
    assert threads_of_process() <= others
    model.run(noise(300, 64))
    workers = threads_of_process() - others
    assert len(workers) == 2

    def activity():
        reports = (Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers)
        return [re.findall(r"(?:State|ctxt_switches):\s*(\w+)", report) for report in reports]

    def wait_until(condition):
        for _ in range(3000):
            if condition():
                return
            time.sleep(0.01)
        pytest.fail("the threads never came to rest")

    wait_until(lambda: all(state == "S" for state, *_ in activity()))
    asleep = activity()
    time.sleep(0.1)
    assert activity() == asleep
    del model
    wait_until(lambda: not workers & threads_of_process())


@pytest.mark.skipif(SANITIZED, reason="that build has assertions, which end the process")
def test_the_library_imports_nothing_that_prints_ends_the_process_or_changes_it():
    listing = ["nm", "--dynamic", "--undefined-only", COMMAND.with_name("libsprat.so")]
    names = set(re.findall(r" [Uw] (\w+)", subprocess.check_output(listing, text=True)))
    assert "pthread_create" in names
    if b"__gcov" in listing[-1].read_bytes():
        pytest.skip("the code that records coverage prints its own errors")
    printing = "v?[fd]?printf|f?puts|f?putc|putchar|perror|stdout|stderr|v?syslog|v?(err|warn)x?"
    ending = "abort|exit|Exit|quick_exit|assert_fail|raise|kill|pthread_exit"
    changing = "signal|sigaction|setlocale|setenv|chdir|umask|s?rand|strtok|fork|system|atexit"
    forbidden = re.compile(f"_*({printing}|{ending}|{changing})(_chk)?")
    assert not set(filter(forbidden.fullmatch, names))


def test_a_model_does_not_depend_on_its_file(tmp_path):
    path, x = tmp_path / "model.onnx", noise(5, 64)
    onnx.save(network(), path)
    expected, model = sprat.load(path).run(x, outputs=["g", "y"]), sprat.load(path)
    path.write_bytes(b"\xff" * 100)
    np.testing.assert_array_equal(model.run(x)["y"], expected["y"])
    path.unlink()
    np.testing.assert_array_equal(model.run(x, outputs=["g"])["g"], expected["g"])


def spoil(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(b"\xff" * path.stat().st_size)
            path.unlink()


@pytest.mark.parametrize(
    "name", ["external.onnx", "folder.nnef", "model.nnef.tar", "model.nnef.tgz"]
)
def test_nor_does_a_model_depend_on_the_files_around_it(tmp_path, name):
    path, x = tmp_path / name, noise(16, 64)
    original = sprat.load(network().SerializeToString())
    if name.endswith("onnx"):
        onnx.save(network(), path, save_as_external_data=True, location="weights")
    else:
        original.save(path)
    model = sprat.load(path)
    spoil(tmp_path)
    expected = original.run(x)["y"]
    np.testing.assert_array_equal(model.run(x)["y"], expected)
    np.testing.assert_allclose(model.stream("n").push(x)["y"], expected, 1e-3, 1e-6)
    model.save(tmp_path / "again.nnef")
    np.testing.assert_array_equal(sprat.load(tmp_path / "again.nnef").run(x)["y"], expected)


def test_nor_does_a_profile(tmp_path):
    onnx.save(make_model(node("Neg", "x"), {"x": np.float32([1, 2])}), tmp_path / "neg.onnx")
    (tmp_path / "c.json").write_text('{"values": [3, 4]}')
    (tmp_path / "score.expression").write_text("sum(onnx(m) * constant(c))")
    (tmp_path / "p.profile").write_text("""rank-profile p {
        inputs { attribute(a) tensor<float>(d0[2]) }
        constants { c tensor<float>(d0[2]): file: c.json }
        onnx-model m { file: neg.onnx \n input x: attribute(a) \n }
        first-phase { expression: file: score }
    }""")
    profile = sprat.RankProfile.load(tmp_path / "p.profile")
    spoil(tmp_path)
    assert profile.rank({}, {"a": np.float32([[1, 1], [-1, 0]])}).scores.tolist() == [3, -7]


def test_results_that_are_held_are_never_reused():
    model = sprat.load(make_model(node("Neg", "x"), {"x": (np.float32, ["n"])}).SerializeToString())

    def churn(seed):
        held = {}
        for step in range(300):
            x = np.full(9000 + step % 7 * 3000, 1000 * seed + step, np.float32)
            held[step * 5 % 13] = x, model.run(x)["y"]
            assert all(np.array_equal(y, -x) for x, y in held.values())

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))


def test_the_profile_counts_what_a_guard_has_done_again():
    x = noise(1, 64, 32, 32)
    proto = make_model(
        node("Conv", "x w", pads=[1] * 4), {"x": x}, None, {"w": noise(64, 64, 3, 3)}
    )
    model = sprat.load(proto.SerializeToString())
    calm = sum(step.recomputed for step in model.profile(x))
    x[0, 0, 9, 9] = np.inf
    assert sum(step.recomputed for step in model.profile(x)) >= calm + 9 * 64 * 64 * 9


def test_asking_for_a_gpu_never_gives_the_cpu():
    with pytest.raises(sprat.Error, match="no back end for the device 'cuda'"):
        sprat.load(network().SerializeToString(), device="cuda")
