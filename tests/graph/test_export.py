import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op
from explorer.demo import demo_model
from explorer.graph import protos
from tests.helpers import assert_same_outputs, hardswish, model, noise

FEED = {"image": noise(2, 3, 8, 8)}


def external(folder, name="model.onnx"):
    folder.mkdir(exist_ok=True)
    onnx.save(
        demo_model(), folder / name, save_as_external_data=True, location=f"{name}.data", size_threshold=0
    )
    return folder / name


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_only_the_rewritten_nodes_change():
    proto = model("r = Relu(x)" + hardswish("r", "h") + "y = Neg(h)")
    for item in (proto, proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output):
        item.doc_string = "kept"
        item.metadata_props.add(key="scope", value="block")
    proto.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, 1, [2, 4]) for name in ("h", "h_gate")
    )
    session = Session(proto)
    session.accept_all()
    expected = protos.copy(proto)
    new = onnx.helper.make_node("HardSwish", ["r"], ["h"], "h_HardSwish", "kept")
    onnx.helper.set_metadata_props(new, {"scope": "block", "onnx_rewrite_explorer.rule": "hardswish"})
    del expected.graph.node[2:5], expected.graph.value_info[1]
    expected.graph.node[1].CopyFrom(new)
    protos.remove(expected.graph.initializer, lambda tensor: tensor.name in ("zero", "three", "six"))
    assert session.to_proto() == expected


def test_external_data_works_from_any_directory(tmp_path, monkeypatch):
    source = external(tmp_path / "in")
    monkeypatch.chdir(tmp_path)
    sessions = [Session("in/model.onnx", opset="auto"), Session(ir.load(source), opset="auto")]
    (elsewhere := tmp_path / "out").mkdir()
    monkeypatch.chdir(elsewhere)
    for session in sessions:
        assert session.accept_all() == 12
        session.export("small.onnx")
        onnx.checker.check_model("small.onnx", full_check=True)
        assert_same_outputs(demo_model(), "small.onnx", FEED, 1e-4)
        assert_same_outputs(demo_model(), session.to_proto(), FEED, 1e-4)
    assert set(contents(elsewhere)) == {"small.onnx", "small.onnx.1.data"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "which is missing"),
        (lambda data: os.truncate(data, 100), "which is cut short"),
        (lambda data: data.symlink_to(data.rename(data.parents[1] / "away")), "outside the model's folder"),
    ],
)
def test_bad_external_data_gets_a_clear_error(tmp_path, damage, message):
    source = external(tmp_path / "in")
    damage(source.with_name("model.onnx.data"))
    with pytest.raises(ExplorerError, match=message):
        Session(source)


def test_a_location_outside_the_folder_is_refused(tmp_path):
    proto = onnx.load(source := external(tmp_path / "in"), load_external_data=False)
    with pytest.raises(ExplorerError, match="open the model by its path"):
        Session(proto)
    proto.graph.initializer[-1].external_data[0].value = "../secret"
    (tmp_path / "secret").write_bytes(bytes(2**16))
    source.write_bytes(proto.SerializeToString())
    with pytest.raises(ExplorerError, match="outside the model's folder"):
        Session(source)


@pytest.mark.parametrize("failing_call", [0, 1])
def test_a_full_disk_leaves_the_old_model_and_its_data_whole(tmp_path, monkeypatch, failing_call):
    session = Session(external(tmp_path / "in"))
    old = external(tmp_path / "out")
    before, calls = contents(old.parent), iter(range(9))

    def fsync(_):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ExplorerError, match="No space left"):
        session.export(old)
    assert contents(old.parent) == before


def test_the_source_is_overwritten_only_on_request(tmp_path):
    session = Session(source := external(tmp_path))
    session.accept_all()
    (link := tmp_path / "link.onnx").symlink_to(source)
    before = contents(tmp_path)
    for write in (session.export, session.save_recipe, session.decisions[0].match.save):
        for target in (source, link, tmp_path / "model.onnx.data"):
            with pytest.raises(ExplorerError, match="source model"):
                write(target)
    assert contents(tmp_path) == before
    session.export(source, overwrite_source=True)
    assert_same_outputs(demo_model(), source, FEED, 1e-4)
    session.undo()
    assert_same_outputs(demo_model(), session.to_proto(), FEED)


def test_a_source_that_was_invalid_exports_with_a_note(tmp_path):
    session = Session(model(hardswish() + "z = MatMul(x, x)"))
    session.accept_all()
    (note,) = session.export(tmp_path / "out.onnx")
    assert note.startswith("The source already failed ONNX's checker")


def test_a_result_that_is_less_valid_than_its_source_is_not_written(tmp_path):
    class Flattens(Rule):
        x = Tensor()
        pattern = op.Reshape(x, Tensor())

        def replacement(self):
            return self.x

    session = Session(
        model("r = Reshape(x, to) y = Neg(r)", "float[2,4] x, int64[N] to", "float[8] y"), [Flattens]
    )
    assert session.accept_all() == 1
    with pytest.raises(ExplorerError, match="Nothing was written"):
        session.export(tmp_path / "out.onnx")
    assert contents(tmp_path) == {}


def test_a_model_of_more_than_2_gb_needs_less_than_500_mb(tmp_path):
    rows = 600_000
    proto = model("g = Gather(table, i)" + hardswish("g"), "int64[2] i", "float[2,1024] y", opset=13)
    table = proto.graph.initializer.add(name="table", data_type=1, dims=[rows, 1024], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(last := noise(1024).tobytes())
    (tmp_path / "big.onnx").write_bytes(proto.SerializeToString())
    code = """from explorer import Session
s = Session("big.onnx", opset="auto"); assert s.accept_all() == 1; s.export("out.onnx")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""
    peak = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert int(peak) < 500_000
    data = np.memmap(tmp_path / "out.onnx.data", mode="r")
    assert len(data) == rows * 4096 > 2**31 and data[-4096:].tobytes() == last
    (tmp_path / "out.onnx.data").unlink()
