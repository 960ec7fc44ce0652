"""The explorer opens on the first difference, and every other view tells of it too."""

import json

import numpy as np
import onnx
import pytest

from explorer import Session, explore
from tests.evidence.test_tracing import X, fused, spelt_out
from tests.helpers import cli, renamed
from tests.views.widget.user import User

NAMED = "The epsilon is 0.01 instead of 1e-06."


def tour():
    """Presses each of this view's actions."""
    user = User(explore(spelt_out(), proposal=fused(0.01)))
    user.wait()
    assert "No such file" in user.press("Run both models on these inputs", inputs="missing.npz")
    user.press("All changes")
    user.press("Show both sides")
    user.press("Review this change")
    return user


def test_it_opens_on_both_sides_and_leads_to_the_change(tmp_path):
    user = User(explore(spelt_out(), proposal=fused(0.01)))
    user.wait()
    assert f"First difference at padded0 (Add). {NAMED}" in user.text("intro")
    assert "Original · 7 nodes" in user.text("stage") and "epsilon = 0.01" in user.text("stage")
    assert "inputs were noise" in user.text("evidence") and "data:image/png" in user.view._areas["evidence"]
    np.savez(tmp_path / "x.npz", **X)
    user.press("Run both models on these inputs", inputs=str(tmp_path / "x.npz"))
    assert NAMED in user.wait() and "inputs were noise" not in user.text()
    assert NAMED in user.press("All changes")
    user.press("Show both sides")
    user.press("Review this change")
    assert "padded0" in user.view._driver.screen.desk.cursor.match.node_names


def test_it_opens_although_the_proposal_has_upgraded_the_model():
    proposal = fused(0.01)
    proposal.opset_import[0].version += 1
    assert NAMED in User(explore(spelt_out(), proposal=proposal)).wait()


def test_it_does_not_open_without_a_difference_or_after_a_decision():
    user = User(explore(spelt_out(), proposal=fused()))
    assert "First difference" not in user.wait()
    assert "the models agree but for rounding" in user.press("Overview")
    assert "relative error of" in (user.press("Show the error along the way") and user.view._areas["stage"])
    session = Session(spelt_out(), proposal=fused(0.01))
    session.reject(session.matches()[0])
    assert "First difference" not in User(explore(session)).wait()


@pytest.fixture
def files(tmp_path):
    onnx.save(spelt_out(), tmp_path / "a.onnx")
    onnx.save(fused(0.01), tmp_path / "b.onnx")
    return tmp_path / "a.onnx", tmp_path / "b.onnx"


def test_diff_prints_it_before_any_change_is_run(files, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("explorer.cli.diffing.compare_many", interrupt)
    assert cli("diff", *files).output.startswith(f"First difference at padded0 (Add). {NAMED}")


def test_the_json_the_report_and_the_card_have_it(files, tmp_path):
    found = json.loads(cli("diff", *files, "--json").output)["first_difference"]
    assert found["nodes"] == ["padded0"] and NAMED in found["text"]
    assert json.loads(cli("diff", files[0], files[0], "--json").output)["first_difference"] is None
    cli("report", files[0], "--proposal", files[1], "-o", page := tmp_path / "page.html")
    assert NAMED in page.read_text("utf-8") and "Proposal · 1 node" in page.read_text("utf-8")
    card = Session(renamed(spelt_out(), {"padded0": "<b>"}), proposal=fused(0.01)).trace()._repr_html_()
    assert "at &lt;b&gt; (Add)" in card and "data:image/png" in card
