import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.review.keeping.recipe import MAX_BYTES, VERSION
from tests.helpers import assert_same_outputs, chain, cli, noise, ops

FOLDER = Path(__file__).parent / "recipes"  # What each release wrote. These files never change.
MODEL = Path(__file__).parents[2] / "cases" / "structure" / "all_families.onnxtxt"
TEXT = (FOLDER / "version1.json").read_text("utf-8")


def replayed(path, model=MODEL):
    session = Session(model)
    session.replay(path)
    return session


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_recipe_of_each_version_opens_whole(version):
    session = replayed(FOLDER / f"version{version}.json")
    assert [decision.action for decision in session.decisions] == [
        "accept",
        "reject",
        "upgrade",
        *["accept"] * 4,
    ]
    assert session.opset == 21
    assert {"LayerNormalization", "GroupNormalization", "Clip"} < set(ops(session.to_proto()))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_recipe_of_each_version_is_saved_in_the_present_one_and_gives_the_same(tmp_path, version):
    folder = Path(shutil.copytree(FOLDER, tmp_path / "moved"))
    (session := replayed(kept := folder / f"version{version}.json")).save_recipe(
        again := folder / "again.json"
    )
    assert json.loads(again.read_text("utf-8"))["version"] == VERSION
    assert replayed(again).to_proto() == session.to_proto()
    if version == VERSION:
        assert again.read_text("utf-8") == kept.read_text("utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_from_a_windows_editor_gives_the_same_bytes(tmp_path, encoding):
    (recipe := tmp_path / "recipe.json").write_text(TEXT, encoding, newline="\r\n")
    assert cli("apply", MODEL, "-o", out := tmp_path / "out.onnx", "--recipe", recipe).exit_code == 0
    assert out.read_bytes() == replayed(FOLDER / "version1.json").to_proto().SerializeToString()


def retrained(names):
    proto = onnx.load(MODEL)
    for tensor in proto.graph.initializer:
        if tensor.name in names:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(
                    onnx.numpy_helper.to_array(tensor) + np.float32(0.5), tensor.name
                )
            )
    return proto


def test_a_recipe_works_on_retrained_weights():
    proto = retrained({"w", "gamma", "beta", "scale", "bias", "eps"})
    result = replayed(FOLDER / "version1.json", proto).to_proto()
    assert_same_outputs(proto, result, {"x": noise(2, 4, 4, 4)}, 1e-4)


def test_replay_is_strict_and_names_the_decision():
    session = Session(retrained({"b"}))
    session.accept_all("fill")
    before = session.decisions
    with pytest.raises(
        ExplorerError, match=r"Decision 1 of the recipe, accept zero_bias_conv at 'c', .* all zeros"
    ):
        session.replay(FOLDER / "version1.json")
    assert session.decisions == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (TEXT[:200], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", 'lacks "format"'),
        (TEXT.replace('"version": 1', f'"version": {VERSION + 1}'), "upgrade onnx-rewrite-explorer"),
        (TEXT.replace('"opset": 21', '"opset": 21, "opset": 22'), "'opset' stands twice"),
        (TEXT.replace('"opset": 21', '"opset": "new"'), "wrong at decisions 3 upgrade opset"),
        (TEXT.replace('"root"', '"rooot"', 1), "wrong at decisions 1 accept root"),
        (TEXT.replace('"hardswish"', '"os.system"'), "there is no rule 'os.system'"),
        (TEXT.replace('"root": "c"', '"root": "d"'), "has no such value"),
        (TEXT.replace(json.loads(TEXT)["decisions"][0]["fingerprint"], "0"), "not those that were reviewed"),
    ],
    ids=range(11),
)
def test_a_damaged_recipe_gets_one_sentence(tmp_path, text, message):
    (recipe := tmp_path / "recipe.json").write_text(text)
    with pytest.raises(ExplorerError, match=message):
        replayed(recipe)


def test_a_recipe_past_the_limit_is_refused_unread(tmp_path):
    (recipe := tmp_path / "recipe.json").touch()
    os.truncate(recipe, 1000 * MAX_BYTES)
    with pytest.raises(ExplorerError, match="larger than the limit of 64 MB"):
        replayed(recipe)


def test_a_recipe_that_does_not_fit_on_the_disk_leaves_the_earlier_one(tmp_path, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    session, path = Session(chain(20)), tmp_path / "review.json"
    session.save_recipe(path)
    earlier = path.read_text()
    session.accept_all()
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ExplorerError, match="No space left"):
        session.save_recipe(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == earlier
