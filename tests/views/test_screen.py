"""The widget without a browser: every action in every state leaves a whole screen."""

import re
from random import Random

import pytest

from explorer import explore
from explorer.demo import demo_model
from tests import wrong_rules
from tests.helpers import NORM, chain, layernorm, model

BUTTON = re.compile(r'<button([^>]*data-act="(\w+)"[^>]*)>')


def press(view, act, **fields):
    view._driver.handle({"act": act, "with": fields})
    assert "unexpected" not in view._driver.screen.error, (act, fields)
    return " ".join(re.sub(r"<[^>]*>", " ", " ".join(view._regions.values())).split())


@pytest.mark.parametrize("proto", [demo_model(), model("y = Relu(x)")], ids=["demo", "no matches"])
def test_any_button_on_any_screen(proto):
    view, random, pressed = explore(proto), Random(0), set()
    for _ in range(400):
        buttons = [
            (act, re.search(r' value="([^"]*)"', tag))
            for tag, act in BUTTON.findall("".join(view._regions.values()))
            if "disabled" not in tag
        ]
        act, value = random.choice([b for b in buttons if b[0] not in pressed] or buttons)
        pressed.add(act)
        if random.random() < 0.05:
            press(
                view,
                "filter",
                text=random.choice(["", "norm"]),
                show=random.choice(["matches", "blocked", "accepted"]),
                grouped=random.choice(["", "on"]),
            )
        press(view, act, **({"value": value[1]} if value else {}))
    assert {"tab", "dialog", "why"} <= pressed


def test_a_rule_with_only_blocked_matches():
    view = explore(rules="zero_bias")
    view.session.accept_all()
    only_blocked = explore(view.session.to_proto())
    assert "the bias is all zeros" in press(only_blocked, "blocked", value="zero_bias_conv")


def test_a_rewrite_that_differs_is_remembered_at_export():
    view = explore(rules=wrong_rules.LooseBound)
    press(view, "previous")
    view._driver.evidence.submit(lambda: None).result()
    assert "Accept anyway" in press(view, "close")
    press(view, "accept_all")
    assert "loose_bound at /block3/act/Div is accepted, but it differs" in press(
        view, "dialog", value="export"
    )


def test_a_group_is_taken_back_whole_and_shown_in_its_successor():
    view = explore(chain(39), rules="layernorm")
    press(view, "accept_all")
    press(view, "filter", text="", show="matches", grouped="on")
    press(view, "go", value="0:layernorm")
    assert "at n0_scaled_LayerNormalization" in press(view, "tab", value="model")
    assert "Take back all 6" in press(view, "take_back")
    press(view, "take_back", confirmed="yes")
    assert view.session.decisions == []


def test_a_site_that_shares_its_nodes_is_the_odd_one():
    body = "".join(layernorm("x", name) for name in "abcy") + "z = Neg(a_norm)"
    assert "Unlike the others: here some nodes are also used elsewhere" in press(
        explore(model(body, constants=NORM)), "close"
    )


def test_resuming_is_offered_also_when_the_explorer_opens_with_an_upgrade():
    first = explore(opset="auto")
    press(first, "accept")
    explore(opset="auto")
    third = explore(opset="auto")
    assert "You made 2 decisions on this model earlier" in press(third, "close")
    press(third, "resume")
    assert third.session.to_proto() == first.session.to_proto()
