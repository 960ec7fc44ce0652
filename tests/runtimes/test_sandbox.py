"""Jobs in another process: what comes back, and that nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from explorer import Session
from explorer.evidence.verdict.experiment import Experiment
from explorer.runtimes.sandbox import SANDBOX, Bug, NotRun, Sandbox
from explorer.runtimes.worker import report
from tests.helpers import hardswish, model, with_weights


@pytest.fixture
def sandbox():
    yield (sandbox := Sandbox())
    sandbox.stop()


def test_a_crash_is_explained_and_survived(sandbox):
    with pytest.raises(NotRun, match="the runtime crashed"):
        sandbox.run(os.abort, 60)
    assert sandbox.run(os.getpid, 60) == sandbox.run(os.getpid, 60) != os.getpid()


def test_a_job_may_print_and_tell_its_progress(sandbox):
    def job():
        print("noise", flush=True)
        report("half")
        return 7

    told = []
    assert (sandbox.run(job, 60, told.append), told) == (7, ["half"])


def test_a_job_does_not_wait_for_a_long_one(sandbox, tmp_path):
    def wait():
        report("")
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(sandbox.run, wait, 60, lambda _: sandbox.run((tmp_path / "go").touch, 60))
        assert long.result() is None


def test_a_bug_of_ours_is_an_error_with_its_traceback_and_no_verdict(monkeypatch):
    def run(self):
        raise KeyError("our own")

    monkeypatch.setattr(Experiment, "run", property(lambda self: partial(run, None)))
    session = Session(model(hardswish()))
    session.accept_all()
    with pytest.raises(Bug, match=r"(?s)Traceback.*in run.*KeyError: 'our own'"):
        session.compare()


def with_a_weight(body):
    proto = model(hardswish(y="h") + body, constants="int64 forever = {9223372036854775807}")
    return with_weights(proto, w=np.ones((4096, 2, 4), np.float32))


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_no_file_of_a_comparison_stays_mapped():
    session = Session(with_a_weight("p = Mul(h, w) m = ReduceMax<keepdims = 0>(p) y = Add(h, m)"))
    assert session.matches()[0].compare().verdict == "agrees"
    session.accept_all()
    assert session.compare().verdict == "agrees"
    assert "rewrite-explorer-" not in SANDBOX.run(Path("/proc/self/maps").read_text, 60)


def has_mapped_the_weights(process):
    with suppress(psutil.NoSuchProcess):  # The optimiser's ends by itself.
        return any(mapped.path.endswith("/weights") for mapped in process.memory_maps())


ENDLESS = """m = ReduceMax<keepdims = 0>(w) s = Add(h, m)
    e = Loop(forever, "", s) <body = step (int64 i, bool go, float[2,4] v) => (bool again, float[2,4] u) {
        again = Identity(go)  u = Neg(v) }>"""


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("diff a.onnx b.onnx", signal.SIGTERM),
        pytest.param("diff a.onnx --optimizer onnxruntime", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("apply a.onnx -o out.onnx --verify", signal.SIGHUP, marks=pytest.mark.slow),
        pytest.param("compare a.onnx b.onnx", signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_command_leaves_no_file_and_no_process(tmp_path, command, stop):
    onnx.save(with_a_weight(ENDLESS + "i = Identity(e) y = Neg(i)"), tmp_path / "a.onnx")
    onnx.save(with_a_weight(ENDLESS + "y = Neg(e)"), tmp_path / "b.onnx")
    (temporary := tmp_path / "temporary").mkdir()
    process = psutil.Popen(
        [sys.executable, "-m", "explorer", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    try:
        while not any(map(has_mapped_the_weights, process.children())):
            assert process.poll() is None
            time.sleep(0.05)
        children = process.children(recursive=True)
    finally:
        process.send_signal(stop)
    assert process.communicate(timeout=60)[1] == b"Stopped.\n" and process.returncode == 130
    assert list(temporary.iterdir()) == [] and not any(child.is_running() for child in children)
