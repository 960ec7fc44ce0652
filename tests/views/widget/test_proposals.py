"""Reviewing a second model in the explorer."""

import numpy as np
import onnx
import pytest

from explorer import explore
from tests.helpers import model
from tests.views.widget.user import User

ORIGINAL = model("a = Add(x, x) b = Sin(a) c = Add(b, b) d = Sin(c) e = Add(d, d) y = Sin(e)")


def shifted(*shifts):
    """The model, with each doubling spelt as a product, which may be a little wrong."""
    products = [
        f"Constant<value_float = {2 + shift}>() {result} = Mul({source}, k{result})"
        for shift, source, result in zip(shifts, "xbd", "ace", strict=True)
    ]
    return model("ka = {} b = Sin(a) kc = {} d = Sin(c) ke = {} y = Sin(e)".format(*products))


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return User(explore(ORIGINAL, "hardswish"))


def propose(user, proposal):
    onnx.save(proposal, "second.onnx")
    user.press("Choose a proposal")
    user.press("Compare", path="second.onnx")
    return user.wait()


def rows(user):
    return [each.text for each in user.controls() if each.act == "review.go"]


def test_what_differs_comes_first_and_is_not_accepted_with_the_rest(user):
    text = propose(user, shifted(0.0, 0.0, 0.5))
    assert "second.onnx makes 3 changes of 1 kind" in text and "1 differs" in text
    assert "Kind of change Changes" in text and "Matches" not in text
    assert "Accept anyway" in user.press("Start reviewing")
    assert rows(user) == ["○ e differs", "○ a", "○ c"]
    assert "Accept all 2 that agree" in user.text()
    user.press("Accept all that agree")
    assert rows(user) == ["○ e differs", "✓ a", "✓ c"]
    assert "0 accepted" in user.press("Undo")


def test_a_tolerance(user):
    assert "2 differ" in propose(user, shifted(0.0, 0.01, 0.5))
    user.press("Start reviewing")
    assert "is no number" in user.press("proposing.use_tolerance", atol="5%")
    user.press("proposing.use_tolerance", rtol="0.02")
    assert "Accept all 2 that agree" in user.wait()
    assert "within rtol 0.02" in user.text("header")
    assert "Accept the 1 that agrees" in user.press("proposing.use_tolerance", rtol="")


def test_a_bad_proposal_gets_a_sentence_and_loses_nothing(user):
    propose(user, shifted(0.0, 0.0, 0.0))
    user.press("Choose a proposal")
    user.press("Compare", path="missing.onnx")
    user.wait()
    assert "missing.onnx" in user.text("banner")
    user.press("Close")
    user.press("Accept all that agree")
    assert "You have decided on changes of second.onnx" in propose(user, shifted(0.0, 0.0, 0.5))
    assert "against second.onnx" in user.text() and "3 accepted" in user.text()


def test_another_model_does_not_inherit_the_changes(user):
    propose(user, shifted(0.0, 0.0, 0.0))
    user.press("Open another model")
    user.press("Open", path="second.onnx")
    assert {rule.family for rule in user.view.session.rules} == {"hardswish"}


def test_resuming_brings_the_proposal_back_and_never_takes_another_for_it(user):
    propose(user, shifted(0.0, 0.0, 0.5))
    user.press("Accept all that agree")
    again = User(explore(ORIGINAL))
    text = again.press("Resume")
    assert "against second.onnx" in text and "2 accepted" in text
    other = User(explore(ORIGINAL, proposal=shifted(0.5, 0.5, 0.5)))
    assert "It has the changes of second.onnx" in other.press("Resume")
    assert other.view.session.to_proto() == user.view.session.to_proto()


def test_the_changes_are_judged_on_the_users_inputs(user):
    propose(user, shifted(0.5, 0.0, 0.0))
    user.press("Start reviewing")
    assert "missing.npz" in user.press("proposing.use_tolerance", inputs="missing.npz")
    assert "1 differs" in user.text("side")
    np.savez("mine.npz", x=np.ones((2, 4), "float32"))
    user.press("proposing.use_tolerance", inputs="mine.npz")
    user.wait()
    details = user.press("Details of the evidence")
    assert "On the inputs in mine.npz: ✗ Differs" in details
    user.press("Close")
    assert "the usual tolerance, the inputs in mine.npz." in user.press("Export…")


def test_a_proposal_is_put_aside_only_without_decisions_on_it_and_undo_brings_it_back():
    user = User(explore(ORIGINAL, proposal=shifted(0.0, 0.0, 0.0)))
    user.press("Accept")
    user.press("Choose a proposal")
    assert "You have decided on changes" in user.press("proposing.drop")
    user.view.session.take_back(user.view.session.decisions[0])
    user.press("proposing.drop")
    assert "hardswish" in {rule.name for rule in user.view.session.rules}
    assert user.view.session.undo() and user.view.session.undo()
    assert "against test" in user.text("header") and "1 accepted" in user.text("header")


def test_the_drafts_of_two_kinds_have_two_names():
    original = model("a = Add(x, x) b = Sin(a) y = Sub(b, zero)")
    user = User(explore(original, proposal=model("a = Mul(x, two) b = Sin(a) y = Add(b, zero)")))
    assert "class MyRule(Rule)" in user.press("Make this a rule…")
    user.press("Close")
    user.press("Next")
    assert "class MyRule2(Rule)" in user.press("Make this a rule…")


ROWS = "float[4] v = {1, 2, 3, 4}, float[4] w = {2, 4, 6, 8}"


@pytest.mark.parametrize(("proposal", "is_finished"), [("y = Add(x, x)", True), ("y = Mul(x, w)", False)])
def test_a_draft_says_whether_it_is_finished_and_how_to_add_it(proposal, is_finished):
    original = model("y = Mul(x, two)" if is_finished else "a = Mul(x, v) y = Mul(a, two)", constants=ROWS)
    user = User(explore(original, proposal=model(proposal, constants=ROWS)))
    shown = user.press("Make this a rule…")
    assert ("This draft is not finished. The sites" not in shown) == is_finished
    assert "view.session.add_rules(MyRule)" in shown
    assert ("finish it, and call" not in user.press("Copy the rule")) == is_finished


def test_why_not_leads_from_a_change_to_the_rules_only_if_there_are_any(user):
    propose(user, shifted(0.0, 0.0, 0.0))
    user.press("Start reviewing")
    assert "type one of its operators" in user.press("Why not")
    alone = User(explore(ORIGINAL, proposal=shifted(0.0, 0.0, 0.0)))
    assert "type one of its operators" not in alone.press("Why not")
