"""Wherever a path is taken, a bad one gets a sentence and writes nothing."""

from pathlib import Path

import pytest

from explorer import ExplorerError, Session
from tests.helpers import hardswish, model

READERS = {
    "model": lambda session, path: Session(path),
    "rules": lambda session, path: session.add_rules(f"{path}.py"),
    "recipe": lambda session, path: session.replay(path),
    "inputs": lambda session, path: session.compare(path),
}
WRITERS = {
    "export": lambda session, path: session.export(path),
    "save_recipe": lambda session, path: session.save_recipe(path),
    "site": lambda session, path: session.matches()[0].save(path),
}


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    return Session(model(hardswish()))


@pytest.mark.parametrize("use", [*READERS, *WRITERS])
@pytest.mark.parametrize("path", ["~no-such-user/m.onnx", "loop", "loop/m.onnx", "newdir/", "a\0b"])
def test_a_bad_path_gets_a_sentence(session, tmp_path, use, path):
    with pytest.raises(ExplorerError):
        (READERS | WRITERS)[use](session, path)
    assert [file.name for file in tmp_path.iterdir()] == ["loop"]


def test_a_tilde_is_the_home_folder_or_else_part_of_the_name(session, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for typed, meant in (("~/m.onnx", home / "m.onnx"), ("~backup.onnx", tmp_path / "~backup.onnx")):
        session.export(typed)
        assert meant.is_file()
        assert Session(typed).accept_all() == 1
