import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op
from explorer.demo import demo_model
from explorer.graph.proto import protos
from tests.helpers import assert_same_outputs, hardswish, model, noise, runner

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
        assert session.accept_all() == 13
        session.export("small.onnx")
        onnx.checker.check_model("small.onnx", full_check=True)
        assert_same_outputs(demo_model(), "small.onnx", FEED, 1e-4)
        assert_same_outputs(demo_model(), session.to_proto(), FEED, 1e-4)
    assert set(contents(elsewhere)) == {"small.onnx", "small.onnx.data"}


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


@pytest.mark.slow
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


def dense(seed=0):
    proto = model("y = MatMul(x, w)", "float[2,64] x", "float[2,64] y")
    weight = np.random.default_rng(seed).normal(size=(64, 64)).astype(np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return proto


def save_external(proto, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=f"{path.name}.data", convert_attribute=True)
    return path


def assert_runs_like(expected, path, x):
    """In a default session, as a user would run it."""
    (got,) = ort.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(got, runner(expected)({"x": x})[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("in_place", [True, False])
def test_weights_that_changed_under_an_open_session_are_refused(tmp_path, in_place):
    session = Session(save_external(dense(0), tmp_path / "in/m.onnx"))
    other = save_external(dense(1), tmp_path / "other/m.onnx").with_name("m.onnx.data")
    if in_place:
        (tmp_path / "in/m.onnx.data").write_bytes(other.read_bytes())
    else:
        other.replace(tmp_path / "in/m.onnx.data")
    for use in (session.to_proto, lambda: session.export(tmp_path / "out.onnx")):
        with pytest.raises(ExplorerError, match="has changed since the model was opened"):
            use()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "other"]


@pytest.mark.parametrize("interrupted_call", [0, 1])
def test_an_export_that_another_overtakes_is_whole(tmp_path, monkeypatch, interrupted_call):
    first, second = (Session(save_external(dense(i), tmp_path / f"in{i}/m.onnx")) for i in range(2))
    out, calls = tmp_path / "out.onnx", iter(range(9))

    def fsync(_):
        if next(calls) == interrupted_call:
            second.export(out)
            assert_runs_like(dense(1), out, noise(2, 64))
            shutil.copy(out, tmp_path / "second.onnx")

    monkeypatch.setattr(os, "fsync", fsync)
    first.export(out)
    assert_runs_like(dense(0), out, noise(2, 64))
    assert_runs_like(dense(1), tmp_path / "second.onnx", noise(2, 64))


def test_exporting_again_leaves_a_copy_of_the_earlier_export_working(tmp_path):
    first, second = (Session(save_external(dense(i), tmp_path / f"in{i}/m.onnx")) for i in range(2))
    (folder := tmp_path / "out").mkdir()
    first.export(out := folder / "out.onnx")
    shutil.copy(out, folder / "copy.onnx")
    first.export(out)
    assert set(contents(folder)) == {"copy.onnx", "out.onnx", "out.onnx.data"}
    assert "does not use out.onnx.data" in second.export(out)[-1]
    assert_runs_like(dense(0), folder / "copy.onnx", noise(2, 64))
    assert_runs_like(dense(1), out, noise(2, 64))


def test_external_data_exported_onto_a_link_into_another_folder_loads(tmp_path):
    session = Session(save_external(dense(0), tmp_path / "in/m.onnx"))
    real = save_external(dense(1), tmp_path / "store/real.onnx")
    (link := tmp_path / "link.onnx").symlink_to(real)
    assert "was a link to" in session.export(link)[0]
    assert_runs_like(dense(0), link, noise(2, 64))
    assert_runs_like(dense(1), real, noise(2, 64))


def with_sparse_weight():
    proto = model("y = Add(x, s)", "float[2000] x", "float[2000] y")
    values = onnx.numpy_helper.from_array(noise(1500), "s")
    indices = onnx.numpy_helper.from_array(np.arange(1500), "where")
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2000]))
    return proto


def test_a_sparse_initializer_takes_its_external_data_along(tmp_path):
    (folder := tmp_path / "in").mkdir()
    sparse = (proto := with_sparse_weight()).graph.sparse_initializer[0]
    for tensor in (sparse.values, sparse.indices):
        (folder / tensor.name).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, tensor.name)
        tensor.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    Session(folder / "m.onnx").export(tmp_path / "out.onnx")
    assert_runs_like(with_sparse_weight(), tmp_path / "out.onnx", noise(2000))


def test_a_sparse_constant_takes_its_external_data_along(tmp_path):
    proto = with_sparse_weight()
    sparse = proto.graph.sparse_initializer.pop()
    (tmp_path / "values").write_bytes(sparse.values.raw_data)
    onnx.external_data_helper.set_external_data(sparse.values, "values")
    sparse.values.ClearField("raw_data")
    proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "out").mkdir()
    Session(tmp_path / "m.onnx").export(tmp_path / "out/m.onnx")
    assert_runs_like(with_sparse_weight(), tmp_path / "out/m.onnx", noise(2000))


def test_a_long_list_of_sizes_stays_where_inference_can_read_it(tmp_path):
    parts = ", ".join(f"part{i}" for i in range(1100))
    proto = model(f"m = Mul(x, w) {parts} = Split(m, sizes) y = Neg(part7)", "float[1100] x", "float[1] y")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(noise(1100), "w"))
    proto.graph.initializer.append(onnx.helper.make_tensor("sizes", 7, [1100], [1] * 1100))
    source = save_external(protos.copy(proto), tmp_path / "in/m.onnx")
    (note,) = Session(source).export(tmp_path / "out.onnx")
    assert note.startswith("The weights are in")
    assert_runs_like(proto, tmp_path / "out.onnx", noise(1100))


@pytest.mark.parametrize("suffix", [".ort", ".ORT", ".json", ".pbtxt", ".textproto", ".onnxtxt", ".ONNXTXT"])
def test_a_name_under_which_the_export_would_not_load_is_refused(tmp_path, suffix):
    with pytest.raises(ExplorerError, match=r"a name that ends in \.onnx"):
        Session(dense()).export(tmp_path / f"out{suffix}")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("suffix", [".onnx", ".json", ".pbtxt", ".ONNXTXT"])
def test_a_site_is_saved_in_the_form_that_its_name_says(tmp_path, suffix):
    Session(model(hardswish())).matches()[0].save(path := tmp_path / f"site{suffix}")
    assert path.read_bytes().startswith(b"\x08") == (suffix == ".onnx")
    assert Session(path).accept_all() == 1


def hugging_face_cache(root):
    saved = save_external(dense(), root / "download/m.onnx")
    (root / "blobs").mkdir()
    (snapshot := root / "snapshots/main/onnx").mkdir(parents=True)
    for blob, file in enumerate(sorted(saved.parent.iterdir())):
        file.rename(root / f"blobs/{blob}")
        (snapshot / file.name).symlink_to(f"../../../blobs/{blob}")
    return snapshot / "m.onnx"


def hard_linked(root):
    saved = save_external(dense(), root / "in/m.onnx")
    (root / "backup").hardlink_to(saved.with_name("m.onnx.data"))
    return saved


@pytest.mark.parametrize("layout", [hugging_face_cache, hard_linked])
def test_linked_data_that_onnx_runtime_loads_opens(tmp_path, layout):
    assert_runs_like(dense(), source := layout(tmp_path), noise(2, 64))
    Session(source).export(tmp_path / "out.onnx")
    assert_runs_like(dense(), tmp_path / "out.onnx", noise(2, 64))


def test_a_cached_model_cannot_reach_further_than_its_links_into_the_cache(tmp_path):
    source = hugging_face_cache(tmp_path)
    (data := source.with_name("m.onnx.data")).unlink()
    data.symlink_to(shutil.copy(tmp_path / "blobs/1", tmp_path / "unrelated"))
    with pytest.raises(ExplorerError, match="outside the model's folder"):
        Session(source)
    proto = onnx.load(source, load_external_data=False)
    for location in ("../../../blobs/1", str(tmp_path / "blobs/1")):
        proto.graph.initializer[-1].external_data[0].value = location
        source.write_bytes(proto.SerializeToString())
        with pytest.raises(ExplorerError, match="outside the model's folder"):
            Session(source)


def test_a_huge_tensor_with_too_little_data_gets_one_sentence(tmp_path):
    proto = model("y = Add(x, short)", constants="float[4] short = {1, 2, 3, 4}")
    proto.graph.initializer[-1].dims[0] = 10**9
    with pytest.raises(ExplorerError, match="'short' does not fit its shape"):
        Session(proto).export(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == []
