"""Nothing is decided that the user did not see, and nothing that they decided is lost."""

import pytest

from explorer import Rule, Tensor, explore, op
from explorer.demo import demo_model
from explorer.rules import HardSwish
from tests.helpers import NORM, chain, hardswish, layernorm, model
from tests.views.widget.user import User


def decided(user):
    return list(map(str, user.view.session.decisions))


@pytest.mark.parametrize(
    "steps",
    [
        ["Accept"],
        ["Reject"],
        ["Accept", "Accept", "Undo"],
        ["Accept", "Accept", "Undo", "Undo", "Redo"],
        ["Accept", "Accept", "Previous", "Take back"],
        ["Accept", "Accept", "History", "Take back decision 1"],
        ["Accept", "Accept", "History", "Take back decision 2"],
        ["Accept all of this rule"],
    ],
    ids=" ".join,
)
def test_a_repeated_click_does_nothing(steps):
    user = User(explore(rules="hardswish"))
    for step in steps:
        user.press(button := user.find(step))
    once = decided(user)
    user.press(button)
    assert decided(user) == once
    assert not user.view._driver.screen.desk.error


def test_a_click_for_a_match_that_is_out_of_view_does_nothing():
    user = User(explore(rules="hardswish"))
    accept, everything = user.find("Accept"), user.find("Accept everything")
    user.press("Next")
    assert "so it decided nothing" in user.press(accept)
    assert decided(user) == []
    user.press("Reject")
    user.press(everything)
    assert decided(user) == ["reject hardswish at /block1/act/Div"]


def test_with_a_filter_only_what_is_shown_is_accepted():
    user = User(explore(rules="hardswish"))
    assert "Accept everything" not in user.press("review.filter", text="block")
    user.press("Accept the 2 shown")
    assert decided(user) == [f"accept hardswish at /block{n}/act/Div" for n in (1, 2)]
    assert "Accept all" not in user.press("review.filter", text="", show="accepted")


def test_undo_says_what_it_undid():
    user = User(explore(rules="hardswish"))
    user.press("Accept")
    assert "Undid: accept hardswish at /stem/act/Div." in user.press("Undo")
    user.press("Accept everything")
    assert "Undid: 3 decisions." in user.press("Undo")


def upgraded_twice():
    """With `g` at the HardSwish, and then by accepting everything."""
    body = hardswish(y="h") + "s = Sigmoid(h) y = Mul(h, s)"
    user = User(explore(model(body, opset=13), ["hardswish", "swish"], target=24))
    user.press("Upgrade to opset 14")
    user.press("Accept everything")
    return user


def test_a_step_that_upgrades_and_accepts_is_told_whole():
    user = upgraded_twice()
    history = user.press("History")
    assert "1 upgrade to opset 14" in history and "2 upgrade to opset 24" in history
    assert "Undid: 2 decisions and the step from opset 14 to 24." in user.press("Undo")
    assert "Redid: 2 decisions and the step from opset 14 to 24." in user.press("Redo")


def test_a_lower_target_takes_back_what_is_beyond_it_and_undo_brings_both_back():
    user = upgraded_twice()
    before = decided(user)
    text = user.press("screen.use_target", target="20")
    assert "the target is 20, so the upgrade stops there" in text and "accept swish" in text
    assert user.view.session.opset == 20
    user.press("Go on")
    assert "Undid: the step to the target 20" in user.press("Undo")
    assert decided(user) == before and str(user.view.session._review.target) == "24"
    user.press("Redo")
    assert user.view.session.opset == 20
    user.press("review.filter", show="blocked")
    assert "swish" in user.text("side") and "Upgrade to opset" not in user.text()


def test_accepting_names_only_the_caveats_of_what_it_took():
    user = User(explore(rules=["hardswish", "groupnorm_ort"]))
    user.view.session.accept_all("groupnorm_ort")
    assert user.view._driver.screen.desk.standing.caveats
    user.press("hardswish")
    user.press("Accept all of this rule")
    assert user.text("banner") == "Accepted 3 matches."


def test_accept_all_explains_a_count_that_the_list_did_not_have():
    body = "a = Neg(x) b = Neg(x) c = Abs(a) d = Abs(b) e = Neg(x) y = Sum(c, d, e)"
    user = User(explore(model(body), "duplicate"))
    assert "Accepted 3 matches. The list had 2, but" in user.press("Accept all of this rule")


def test_history_lists_one_step_as_one_line():
    user = User(explore(rules="hardswish"))
    user.press("Accept")
    user.press("Accept all of this rule")
    assert "/block1/act/Div" not in user.press("History")
    assert "2 accept hardswish at /block1/act/Div" in user.press("2 sites")
    user.press("Take back decisions 2–3")
    assert decided(user) == ["accept hardswish at /stem/act/Div"]


def test_every_saved_review_can_be_resumed_also_after_a_decision():
    first = User(explore(rules="hardswish"))
    first.press("Accept everything")
    second = User(explore(rules="hardswish"))
    assert "You made 3 decisions" in second.text()
    assert "You made" not in second.press("Reject")
    third = User(explore(rules="hardswish"))
    listed = third.press("Choose among 2…")
    assert 0 < listed.index("0 accepted, 1 rejected") < listed.index("3 accepted, 0 rejected")
    third.press("Resume review 2")
    assert decided(third) == decided(first)
    second.press("History")
    second.press("Earlier reviews…")
    second.press("Resume review 1")
    assert decided(second) == decided(first)
    second.press("Undo")
    assert decided(second) == ["reject hardswish at /stem/act/Div"]


def test_resuming_keeps_what_applies_and_names_the_rest():
    class Mine(Rule):
        x = Tensor()
        pattern = op.Clip(x + 3, 0, 5) * x / 6

        def replacement(self):
            return op.HardSwish(self.x)

    first = explore(demo_model(), [Mine, "hardswish"])
    first.session.accept_all()
    user = User(explore(rules="hardswish"))
    text = user.press("Resume")
    assert "1 decision no longer applies" in text and "there is no rule 'mine'" in text
    assert len(decided(user)) == 3


def test_decisions_that_are_lost_for_one_reason_give_it_once():
    class Mine(HardSwish):
        name = "mine"

    User(explore(rules=Mine)).press("Accept everything")
    text = User(explore(rules="layernorm")).press("Resume")
    assert text.count("there is no rule 'mine'") == 1
    assert text.count("accept mine at") == 3


def test_resuming_brings_the_installed_rules_that_it_needs():
    User(explore(rules="hardswish")).press("Accept everything")
    assert "3 accepted" in User(explore(rules="layernorm")).press("Resume")


def test_a_damaged_autosave_does_not_hide_the_others():
    first = User(explore(rules="hardswish"))
    first.press("Accept")
    first.view._driver.screen.resuming.autosave.path.with_stem("later").write_text("{")
    assert "You made 1 decision on" in User(explore(rules="hardswish")).text()


def test_input_shapes_unblock_a_match_and_keep_the_decisions():
    body = hardswish().replace("y =", "h =") + layernorm("h", "y")
    user = User(explore(model(body, inputs="float[N, C] x", constants=NORM), ["hardswish", "layernorm"]))
    user.press("Accept")
    text = user.press("layernorm")
    assert "Give input shapes…" in text and "--input-shape" not in text
    user.press("Give input shapes…")
    assert "is no input shape" in user.press("Use these shapes", shapes="2, 4")
    assert "x=2,4" in user.press("Use these shapes", shapes="x=[2, 4]")
    user.press("Accept")
    assert [decision.match.rule for decision in user.view.session.decisions] == ["hardswish", "layernorm"]


def test_cancelling_an_overwrite_keeps_the_path_and_the_source_is_refused_at_once(tmp_path):
    (source := tmp_path / "in.onnx").write_bytes(chain(13).SerializeToString())
    (other := tmp_path / "other.onnx").write_text("mine")
    user = User(explore(source))
    user.press("Export…")
    user.press("Save the model", path=str(other))
    user.press("Cancel")
    assert user.find("Save the model").form["path"] == str(other)
    assert other.read_text() == "mine"
    text = user.press("Save the recipe", path=str(source))
    assert "give the recipe another name" in text and "Overwrite" not in text


def test_a_caveat_names_its_rule():
    class Doubling(Rule):
        caveat = "It may be slower."
        x = Tensor()
        pattern = op.Add(x, x)

        def replacement(self):
            return self.x * 2

    user = User(explore(model("a = Add(x, x) y = Add(a, a)"), Doubling))
    user.press("Accept all of this rule")
    assert "doubling: It may be slower." in user.text("banner")
    user.press("History")
    assert user.text("evidence").count("doubling: It may be slower.") == 1
    user.press("Export…")
    assert "doubling: It may be slower." in user.text("dialog")
