"""The widget without a browser: every action in every state leaves a whole screen."""

from pathlib import Path
from random import Random
from threading import Event

import onnx
import pytest

from explorer import explore
from explorer.demo import demo_model
from explorer.views.widget.screen import Screen
from tests import wrong_rules
from tests.challenging.careless_rules import MergeTransposes
from tests.challenging.test_challenge import MaxToLeakyRelu
from tests.helpers import NORM, chain, layernorm, model
from tests.large_sites import FixedHeads, attention
from tests.views.widget import test_budgets, test_first_difference, test_map
from tests.views.widget.test_rules_tab import STEEP
from tests.views.widget.user import User


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_declared_action_is_pressed(monkeypatch):
    monkeypatch.setattr("explorer.views.widget.tabs.history.PAGE_SIZE", 2)
    monkeypatch.setattr("explorer.views.widget.netron.FEW_NODES", 20)
    onnx.save(spoiled := demo_model(), "demo.onnx")
    next(node for node in spoiled.graph.node if node.op_type == "Sqrt").op_type = "Abs"
    onnx.save(spoiled, "spoiled.onnx")
    Path("npu.toml").write_text('opset = 18\nwithout = ["HardSwish", "Pow"]')
    user = User(
        explore("demo.onnx", ["hardswish", "layernorm", "groupnorm", "lowering", wrong_rules.LooseBound])
    )
    # What to press, what to type, and what the screen then says.
    tour = [
        ("Help", {}, "Keys and signs"),
        ("Close", {}, "match 1 of 3"),
        ("Overview", {}, "What to try next"),
        ("screen.use_target", {"target": "18"}, "Excluded by the target"),
        ("screen.use_target", {"target": "list"}, "An operator list as the target"),
        ("Use npu.toml", {}, "the list has no"),
        ("Spell out Pow ›", {}, "A small whole power is a product"),
        ("Overview", {}, ""),
        ("screen.use_target", {"target": "13"}, "No node is in the way of opset 13"),
        ("Lower to opset 13", {}, "Nothing is in the way of opset 13"),
        ("Undo", {}, "Lower to opset 13"),
        ("screen.use_target", {"target": ""}, "A newer opset is needed"),
        ("Input shapes of this model", {}, "f32[batch,"),
        ("Use these shapes", {}, "input shapes"),
        ("Run every match", {}, "that agree"),
        ("Accept all that agree", {}, "Accepted"),
        ("Undo", {}, "0 accepted"),
        ("Start reviewing", {}, "match 1 of"),
        ("hardswish", {}, "match 1 of 3"),
        ("Details of the evidence", {}, "Cosine similarity"),
        ("Close", {}, ""),
        ("Next", {}, "match 2 of 3"),
        ("review.go", {}, "match 1 of 3"),
        ("review.about_rule", {}, "class HardSwish"),
        ("Close", {}, ""),
        ("Expand HardSwish", {}, "What HardSwish stands for"),
        ("Expand HardSigmoid", {}, "inside HardSwish"),
        ("Back", {}, "What HardSwish stands for"),
        ("Back", {}, "match 1 of 3"),
        ("Accept", {}, "1 accepted"),
        ("Reject", {}, "1 rejected"),
        ("Undo", {}, "0 rejected"),
        ("Redo", {}, "1 rejected"),
        ("Take back", {}, "0 rejected"),
        ("review.filter", {"text": "nothing"}, "Nothing fits"),
        ("Clear the filter", {}, "match 1 of"),
        ("groupnorm", {}, "Upgrade to opset 21"),
        ("review.upgrade", {}, "Raised the opset to 21"),
        ("Accept", {}, "2 accepted"),
        ("History", {}, ""),
        ("Take back decision 2", {}, "cannot stand without upgrade to opset 21"),
        ("Take back all 2", {}, "1 accepted"),
        ("Review", {}, ""),
        ("review.filter", {"text": "block2/act"}, ""),
        ("hardswish", {}, ""),
        ("review.accept_shown", {}, "Accepted 1 match"),
        ("review.filter", {"text": ""}, ""),
        ("Overview", {}, ""),
        ("Accept everything", {}, "Accepted"),
        ("History", {}, "Older"),
        ("Older", {}, "Newer"),
        ("Newer", {}, ""),
        ("history.unfold", {}, "▴"),
        ("history.compare", {}, "Differs"),
        ("Find the rewrite at fault", {}, "first differ after this rewrite"),
        ("History", {}, ""),
        ("Undo", {}, ""),
        ("Export…", {}, "each run by itself"),
        ("Run what is missing", {}, "The whole model, on generated inputs"),
        ("Save the recipe", {"path": "r.json"}, "Wrote"),
        ("Export…", {}, ""),
        ("Save the recipe", {}, "r.json exists"),
        ("Overwrite", {}, "Wrote"),
        ("Earlier reviews…", {}, "5 accepted"),
        ("Close", {}, ""),
        ("Replay a recipe…", {}, ""),
        ("Replay", {"path": "r.json"}, "Replayed"),
        ("Open another model", {}, ""),
        ("Open", {"path": "demo.onnx"}, "on this model earlier"),
        ("Start afresh", {}, "0 accepted"),
        ("Why not", {}, ""),
        ("why.ask", {"rule": "hardswish"}, "the rule needs 6"),
        ("why.choose", {}, "Site 1 of"),
        ("Next", {}, "the rule needs 6"),
        ("Draft a rule…", {}, "class FuseAddClipMul"),
        ("drafting.drop", {}, "class FuseClipMulDiv"),
        ("drafting.type", {"text": "Sqrt"}, "2 nodes"),
        ("drafting.pick", {}, "does not lead to"),
        ("Start again", {}, "Start from any node"),
        ("drafting.pick", {}, "class FuseSqrt"),
        ("Copy the rule", {}, "Copied FuseSqrt"),
        ("Why not", {}, "the rule needs 6"),
        ("why.ask", {"at": "Clip"}, "Which node?"),
        ("why.ask_at", {}, "hardswish matches"),
        ("Save site…", {}, "Save this site"),
        ("Save the site", {}, "site.onnx."),
        ("Show in model", {}, "The current model"),
        ("Back to why not", {}, "hardswish matches"),
        ("Review", {}, ""),
        ("Show in model", {}, ""),
        ("Original", {}, "The original model"),
        ("Next", {}, "at /block1/act/Div"),
        ("model.find", {"text": "block3 clip"}, "1 node"),
        ("model.visit", {}, "at /block3/act/Clip"),
        ("Expand Clip", {}, "What Clip stands for"),
        ("Back", {}, "at /block3/act/Clip"),
        ("Draw more nodes", {}, "Draw fewer nodes"),
        ("Open another model", {}, ""),
        ("Open", {"path": "demo.onnx"}, ""),
        ("Resume", {}, "to review"),
        ("Choose a proposal", {}, ""),
        ("Compare", {"path": "missing.onnx"}, "missing.onnx"),
        ("Run onnxruntime", {}, "onnxruntime makes"),
        ("Start reviewing", {}, "change 1 of"),
        ("Make this a rule…", {}, "op.LayerNormalization("),
        ("Copy the rule", {}, "Copied the rule"),
        ("Close", {}, ""),
        ("Choose a proposal", {}, ""),
        ("Compare", {"path": "spoiled.onnx"}, "1 differs"),
        ("proposing.use_tolerance", {"atol": "0.1"}, ""),
        ("Choose a proposal", {}, ""),
        ("proposing.drop", {}, "Put spoiled.onnx aside"),
    ]
    waits = ("hardswish", "history.compare", "Find the rewrite at fault", "Run what is missing")
    waits += ("Run every match", "Compare", "Run onnxruntime")
    for name, typed, expected in tour:
        user.press(name, **typed)
        if name in waits:
            user.wait()
        assert expected in user.text(), name
    user.send("model.send", key="any")  # No button sends this, but the frame that shows Netron.
    user.send("model.click", label="any")
    other = User(explore(attention(), [FixedHeads]))
    other.press("folds.open")
    other.press("Fold")
    author = User(explore(STEEP, [MergeTransposes, MaxToLeakyRelu]))
    monkeypatch.setattr("explorer.views.widget.challenges.SECONDS", 0.3)
    author.press("Rules")
    with author.view._driver.screen.review.lock:
        author.press("Challenge all")
        author.press("Stop")
    for name in ("rules.challenge", "Copy as a test", "Open as a review", "screen.come_back", "○ max_to"):
        author.press(name)
        author.wait()
    author.press("Try without it")
    author.press("Why not")
    author.press("why.ask", rule="max_to_leaky_relu")
    author.press("What would go wrong?")
    author.wait()
    on_the_map = test_map.tour(monkeypatch).pressed
    user.pressed |= test_budgets.tour().pressed | test_first_difference.tour().pressed
    assert user.pressed | other.pressed | author.pressed | on_the_map == set(
        user.view._driver.screen.actions.by_name
    )


@pytest.mark.parametrize("proto", [demo_model(), model("y = Relu(x)")], ids=["demo", "no matches"])
def test_any_button_on_any_screen_also_when_it_is_stale(proto, monkeypatch):
    monkeypatch.setattr("explorer.views.widget.dialogs.saving.EXPORT_PATIENCE", 0)
    user, random, seen = User(explore(proto)), Random(0), []
    slow = (
        "saving.save",
        "saving.run_missing",
        "history.compare",
        "proposing.run_optimizer",
        "overview.run_every_match",
    )
    for _ in range(200):
        controls = [each for each in user.controls() if each.act not in slow]
        seen += controls
        fresh = [each for each in controls if each.act not in user.pressed]
        control = random.choice(seen if random.random() < 0.2 else fresh or controls)
        if control.act == "review.filter":
            show = random.choice(["matches", "blocked", "accepted"])
            user.press(control, text=random.choice(["", "norm"]), show=show, grouped=random.random() < 0.5)
        else:
            user.press(control)
        assert user.text("header")


def test_what_is_kept_between_steps_is_what_a_new_explorer_shows():
    """Neighbours in the chain change each other's diagrams, and every decision the figures in the list."""
    user, random = User(explore(chain(52))), Random(0)
    cursor = user.view._driver.screen.desk.cursor
    steps = ("review.accept", "review.reject", "review.step", "review.go", "review.open_rule", "history.undo")
    with user.view.session._review.lock:  # No evidence arrives between the two screens.
        for _ in range(60):
            user.press(random.choice([each for each in user.controls() if each.act in steps]))
            new = Screen(user.view.session._review, user.view._driver)
            new.desk.cursor.go(cursor.rule, cursor.index)
            for area in ("side", "stage"):
                assert user.view._areas[area] == new.html(area)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"act": "review.acept"}, "there is no action 'review.acept'"),
        ({"act": "review.effects"}, "there is no action 'review.effects'"),
        ({"act": "review.step", "with": {"by": "far"}}, "review.step got a wrong 'by'"),
        ({"act": "review.accept"}, "review.accept got a wrong 'match'"),
    ],
)
def test_an_action_that_is_not_declared_so_is_an_error(message, cause):
    view = explore()
    view._driver.handle(message)
    assert cause in User(view).text("banner")


def test_a_rewrite_that_differs_is_remembered_at_export():
    user = User(explore(rules=wrong_rules.LooseBound))
    user.press("Previous")
    assert "Accept anyway" in user.wait()
    user.press("Accept everything")
    assert "loose_bound at /block3/act/Div is accepted, but it differs" in user.press("Export…")


def test_a_group_is_taken_back_whole_and_shown_in_its_successor():
    user = User(explore(chain(39), rules="layernorm"))
    user.press("Accept everything")
    user.press("review.filter", grouped="on")
    user.send("review.open_rule", rule="layernorm")
    assert "at n0_scaled_LayerNormalization" in user.press("Model")
    user.press("Review")
    assert "cannot stand without layernorm at n0_scaled and 2 more" in user.press("Take back")
    user.press("Take back all 6")
    assert user.view.session.decisions == []


def test_a_site_that_shares_its_nodes_is_the_odd_one():
    body = "".join(layernorm("x", name) for name in "abcy") + "z = Neg(a_norm)"
    user = User(explore(model(body, constants=NORM), "layernorm"))
    assert "Unlike the others: here some nodes are also used elsewhere" in user.text()


def test_resuming_is_offered_also_when_the_explorer_opens_with_an_upgrade():
    first = User(explore(opset="auto"))
    first.press("Accept")
    explore(opset="auto")
    third = User(explore(opset="auto"))
    assert "You made 2 decisions on this model earlier" in third.text()
    third.press("Resume")
    assert third.view.session.to_proto() == first.view.session.to_proto()


def test_the_next_match_is_drawn_ahead_while_earlier_evidence_still_runs(monkeypatch):
    started, released = Event(), Event()
    monkeypatch.setattr(
        "explorer.views.widget.driver.compare_match", lambda *_: (started.set(), released.wait())
    )
    user = User(explore(rules="hardswish"))
    try:
        started.wait()
        user.press("Next")
        user.view._driver.drawing_ahead.result()
        ahead = user.view._areas["ahead"]
        user.press("Next")
        assert ahead and ahead.strip() == user.view._areas["stage"].strip()
    finally:
        released.set()
    user.wait()


def test_a_bug_of_ours_shows_with_its_traceback_and_is_no_verdict(monkeypatch):
    monkeypatch.setattr("explorer.evidence.compare_site.compare_site", lambda *_, **__: 1 / 0)
    user = User(explore(rules="hardswish"))
    user.view._driver.wait()
    assert "ZeroDivisionError" in user.text("banner") and "checking.py" in user.text("banner")
    assert "Differs" not in user.text()
