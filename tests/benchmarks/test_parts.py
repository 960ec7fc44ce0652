"""The benchmark reaches into the widget and is seldom run, so this keeps it runnable. It judges no time."""

import onnx

from rules import Attention
from tests.benchmarks import runtime
from tests.benchmarks.finding import loader
from tests.benchmarks.screens import steps
from tests.helpers import chain


def test_it_can_load_and_step(tmp_path, capsys):
    onnx.save(chain(400), path := tmp_path / "chain.onnx")
    assert loader(path, target=24)().accept_all() == 90
    steps({"1,000": path, "100,000": path})
    rows = capsys.readouterr().out.strip().splitlines()[2:]
    assert [row.split(" | ")[0] for row in rows] == [
        "| accept",
        "| undo",
        "| next",
        "| `accept(m); matches()`",
    ]


def test_it_counts_the_nodes_that_a_default_session_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "SECONDS_PER_SESSION", 0)
    onnx.save(Attention.example(), path := tmp_path / "attention.onnx")
    nodes = {variant: int(count) for _, variant, count, _ in runtime.measure("attention", path)}
    assert nodes["original"] > nodes["all"] == nodes["attention"] == 1
