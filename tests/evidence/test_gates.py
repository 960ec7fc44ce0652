"""`apply --verify`, what `apply` tells, and exports that the runtime no longer loads."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import Session
from tests import wrong_rules
from tests.helpers import cli, hardswish, model

LOOSE = ["--rules", wrong_rules.__file__, "--rule", "loose_bound"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def apply(proto, *options):
    onnx.save(proto, "in.onnx")
    done = cli("apply", "in.onnx", "-o", "out.onnx", "--json", *options)
    return done.exit_code, json.loads(done.output)


def test_apply_tells_nodes_and_bytes():
    status, told = apply(model(hardswish()), "--verify")
    assert (status, told.pop("comparison")["verdict"]) == (0, "agrees")
    assert told == {
        "model": "in.onnx", "output": "out.onnx", "written": True, "opset": 18, "rewrites": {"hardswish": 1},
        "nodes_before": 4, "nodes_after": 1, "notes": [], "snr_db": None,
        "bytes_before": Path("in.onnx").stat().st_size, "bytes_after": Path("out.onnx").stat().st_size,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("proto", "verdict"),
    [
        (model(hardswish(top="top"), constants="float top = {7}"), "differs"),
        (model(hardswish(y="h") + "y = local.Mystery(h)"), "not run"),
    ],
    ids=["differs", "not run"],
)
def test_verify_writes_nothing_unless_it_agrees(proto, verdict):
    Path("out.onnx").write_text("earlier")
    status, told = apply(proto, *LOOSE, "--verify")
    assert (status, told["written"], told["comparison"]["verdict"]) == (1, False, verdict)
    assert cli("apply", "in.onnx", "-o", "out.onnx", *LOOSE, "--verify").output.startswith("Wrote nothing")
    assert Path("out.onnx").read_text() == "earlier"


def test_verify_takes_inputs_and_a_tolerance():
    proto = model(hardswish(top="top"), constants="float top = {7}")
    np.savez("small.npz", x=np.ones((2, 4)))
    assert apply(proto, *LOOSE, "--verify", "--inputs", "small.npz")[0] == 0
    assert apply(proto, *LOOSE, "--verify", "--rtol", "0.2")[0] == 0
    assert "add --verify" in cli("apply", "in.onnx", "-o", "out.onnx", "--rtol", "0.2").stderr


@pytest.mark.parametrize(
    ("body", "inputs", "opset", "culprit"),
    [
        ("y = RandomNormalLike(x)", "float[2,4] x", 22, "RandomNormalLike"),
        ("r = RandomNormalLike(large) y = Slice(r, one, one)", "", 22, "RandomNormalLike"),
        ("q = QuantizeLinear(x, two) y = Cast<to = 1>(q)", "float[2,4] x", 28, "QuantizeLinear"),
    ],
)
def test_an_upgrade_and_an_export_that_no_longer_load_say_so(body, inputs, opset, culprit):
    proto = model(body, inputs, "float[?,?] y", "int64[1] one = {1}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "large"))
    session = Session(proto)
    assert session.upgrade(21) == session.export("out.onnx") == []
    (note,) = session.upgrade(opset)
    assert note.startswith("ONNX Runtime loads the original on a CPU, but not the result") and culprit in note
    assert session.export("out.onnx") == [note] == apply(proto, "--opset", opset)[1]["notes"]
