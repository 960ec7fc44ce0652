"""Recipes and autosaves that the release 98651f3 made of published models replay to the same graphs."""

import json
import os
import shutil

import pytest

from explorer import Session, explore
from tests.promises.record_98651f3 import RECORDINGS, outcome
from tests.real.models import fetch

OUTCOMES = json.loads((RECORDINGS / "outcomes.json").read_text("utf-8"))
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", OUTCOMES["recipes"])
def test_a_recipe_gives_the_same_and_so_does_its_migration(name, tmp_path):
    (tmp_path / "minilm_int8.onnx").symlink_to(fetch("minilm_int8"))
    path = shutil.copy(RECORDINGS / f"{name}.recipe.json", tmp_path)
    for _ in ("as it was saved", "as it is saved today"):
        session = Session(fetch(name.split(".")[0]))
        session.replay(path)
        assert outcome(session) == OUTCOMES["recipes"][name]
        session.save_recipe(path)


@pytest.mark.parametrize("name", OUTCOMES["autosaves"])
def test_an_autosave_is_resumed(name):
    shutil.copytree(RECORDINGS / "jupyter-data", os.environ["JUPYTER_DATA_DIR"], dirs_exist_ok=True)
    view = explore(fetch(name))
    view._handle_custom_msg({"act": "resuming.resume"}, [])  # What the Resume button sends.
    assert outcome(view.session) == OUTCOMES["autosaves"][name]
