"""Recipes of the release 98651f3 keep their changes, also where a proposal is cut otherwise today."""

import json

import onnx
import pytest

from explorer import Session
from tests.promises.record_cuts_98651f3 import PAIRS, RECORDING, outcome

RECORDINGS = json.loads(RECORDING.read_text("utf-8"))
pytestmark = pytest.mark.filterwarnings("ignore:.*run again")


def stored(name, folder):
    onnx.save(PAIRS[name][1], folder / "proposal.onnx")
    (folder / "recipe.json").write_text(json.dumps(RECORDINGS[name]["recipe"]), "utf-8")
    return folder / "recipe.json"


@pytest.mark.parametrize("name", PAIRS)
def test_a_recipe_gives_the_same_and_so_does_its_migration(name, tmp_path):
    path = stored(name, tmp_path)
    for _ in ("as it was saved", "as it is saved today"):
        session = Session(PAIRS[name][0])
        session.replay(path)
        assert outcome(session) == RECORDINGS[name]["outcome"]
        session.save_recipe(path)


def test_a_proposal_that_is_open_is_cut_as_each_recipe_needs(tmp_path):
    name = "fused, with every epsilon"
    old = stored(name, tmp_path)
    session = Session(PAIRS[name][0], proposal=tmp_path / "proposal.onnx")
    session.save_recipe(tmp_path / "new.json")
    today = outcome(session)
    assert len(today["open"]) == 8
    session.replay(old)
    assert outcome(session) == RECORDINGS[name]["outcome"]
    session.replay(tmp_path / "new.json")
    assert outcome(session) == today
