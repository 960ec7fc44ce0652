"""Challenging rules in the Rules tab, without a browser."""

import pytest

from explorer import challenge, explore
from explorer.views.diagrams.counterexample_pictures import before_and_after
from explorer.views.widget import challenges
from tests.challenging.careless_rules import MergeTransposes
from tests.challenging.test_challenge import INFINITE_FACTOR, DoubleRelu, FoldFactor, MaxToLeakyRelu
from tests.views.widget.user import User

STEEP = """
<ir_version: 8, opset_import: ["" : 18]>
steep (float[2,3] x) => (float[2,3] y) <float slope = {3}> { scaled = Mul(x, slope) y = Max(x, scaled) }
"""


@pytest.fixture(autouse=True)
def _short_challenges(monkeypatch):
    monkeypatch.setattr(challenges, "SECONDS", 0.5)
    monkeypatch.setattr(challenges, "CONDITION_SECONDS", 0.5)


def test_a_counterexample_is_shown_reviewed_and_left_again():
    view = explore(STEEP, rules=[MergeTransposes, DoubleRelu])
    user, session = User(view), view.session
    assert "not challenged yet" in user.press("Rules")
    assert "Pattern" in user.text("stage")  # No code of the rule runs outside the sandbox yet.
    user.press("Challenge all")
    user.wait()
    assert "merge_transposes fails" in user.text("side")
    assert "It is right when" in user.text("intro")
    assert "the smallest site that fails" in user.text("stage")
    assert "Copied a test" in user.press("Copy as a test")

    user.press("Open as a review")
    assert "Differs" in user.wait()
    user.press("screen.come_back")
    assert view.session is session
    assert "double_relu holds after" in user.send("rules.choose", rule="double_relu")
    assert "After · 1 node" in user.text("stage")


def test_the_culprit_stands_out_and_is_still_seen_to_go():
    (outcome,) = challenge(FoldFactor, models=[INFINITE_FACTOR], inputs={"x": [1, 1]}, seconds=0)
    before, _ = before_and_after(outcome.counterexample)
    assert [(box.title, box.stressed) for box in before.boxes if box.look == "marked"] == [
        ("− Mul", ["B = inf"])
    ]


def test_a_rule_that_raises_has_nothing_to_draw_after():
    class Raises(DoubleRelu):
        def replacement(self):
            raise KeyError("slip")

    user = User(explore(STEEP, rules=[Raises]))
    user.press("Rules")
    user.press("Challenge all")
    user.wait()
    assert "nothing to draw" in user.text("stage")


def test_a_rule_is_challenged_as_it_is_added():
    view = explore(STEEP, rules=[DoubleRelu])
    user = User(view)
    view.session.add_rules(MergeTransposes)
    assert "merge_transposes is wrong at some site" in user.wait()


def test_each_condition_shows_what_goes_wrong_without_it():
    user = User(explore(STEEP, rules=[MaxToLeakyRelu]))
    user.press("Rules")
    user.press("rules.challenge")
    shown = user.wait()
    assert "the slope is at most 1 Without it: wrong numbers" in shown
    assert "the slope is not 0.5 Without it: agrees at" in shown
    assert "or it is too strict" in user.press("Without it: agrees at")
    assert "without “the slope is at most 1” fails" in user.press("Without it: wrong numbers")


def test_a_blocked_match_shows_what_would_go_wrong_there():
    user = User(explore(STEEP, rules=[MaxToLeakyRelu]))
    user.press("Why not")
    user.press("What would go wrong?")
    assert "the rewrite would be wrong" in user.wait()


def test_stopping_drops_what_waits():
    user = User(explore(STEEP))
    user.press("Rules")
    with user.view._driver.screen.review.lock:
        user.press("Challenge all")
        user.press("Stop")
    assert "not challenged yet" in user.wait()


def test_no_installed_rule_is_listed_as_the_users_own():
    assert "Yours" not in User(explore()).press("Rules")
