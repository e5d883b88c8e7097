"""The command says when it cannot write, and leaves an earlier result whole."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from command import COMMAND, call
from helpers import make_model, node

WRITERS = {
    "out.npy": "run x.npy -o",
    "out.npz": "run x.npy -o",
    "out.csv": "run --csv rows.csv -o",
    "out.dot": "info --dot",
    "out.json": "profile --runs 1 --trace",
    "out.tar": "convert",
}
PRINTERS = ["run x.npy", "run x.npy --json", "run --csv rows.csv", "info", "info --help"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros(9000, np.float32))
    Path("rows.csv").write_text("x\n" + "1\n" * 9000)
    model = make_model(node("Neg", "x"), {"x": (np.float32, ["n"])})
    Path("model.onnx").write_bytes(model.SerializeToString())


def words(command):
    verb, *rest = command.split()
    return [verb, "model.onnx", *rest]


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))


@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_spares_the_old_file(name):
    Path(name).write_text("old")
    Path(name).chmod(0o640)
    before = sorted(os.listdir())
    done = call(*words(WRITERS[name]), name, code=1, preexec_fn=fill_the_disk)
    assert name in done.stderr and "File too large" in done.stderr
    assert Path(name).read_text() == "old" and sorted(os.listdir()) == before
    call(*words(WRITERS[name]), name)
    assert Path(name).stat().st_size > 50 and Path(name).stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("command", PRINTERS)
def test_a_full_or_closed_standard_output(command):
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full", "wb") as full, open(writing, "wb") as closed:
        complaint = b"sprat: cannot write the output: No space left on device\n"
        # As in `sprat ... | head`, a reader that has had enough is no cause for a message.
        for output, ending in ((full, (1, complaint)), (closed, (-signal.SIGPIPE, b""))):
            done = subprocess.run([COMMAND, *words(command)], stdout=output, stderr=subprocess.PIPE)
            assert (done.returncode, done.stderr) == ending


def test_a_bad_row_or_a_signal_spares_the_old_results():
    Path("out.csv").write_text("old")
    before = sorted(os.listdir())
    rows = Path("rows.csv").read_bytes()
    arguments = words("run --csv - -o out.csv")
    call(*arguments, code=1, input=rows + b"word\n")
    with subprocess.Popen([COMMAND, *arguments], stdin=subprocess.PIPE) as process:
        process.stdin.write(rows + b"1.0000000000000000000000000000000\n" * 100_000)
        assert len(os.listdir()) == len(before) + 1
        process.terminate()
        assert process.wait() == -signal.SIGTERM
        process.stdin.raw.close()
    assert Path("out.csv").read_text() == "old" and sorted(os.listdir()) == before


def test_a_link_that_leads_nowhere_stays():
    Path("link.csv").symlink_to("unmounted/scores.csv")
    assert "leads nowhere" in call(*words("run --csv rows.csv -o link.csv"), code=1).stderr
    assert Path("link.csv").is_symlink()


def test_links_and_devices_are_written_through():
    Path("real.csv").write_text("old")
    Path("link.csv").symlink_to("real.csv")
    call(*words("run --csv rows.csv -o link.csv"))
    assert Path("link.csv").is_symlink()
    printed = call(*words("run --csv rows.csv -o /dev/stdout")).stdout
    assert printed == Path("real.csv").read_text() == "y\n" + "-1\n" * 9000
