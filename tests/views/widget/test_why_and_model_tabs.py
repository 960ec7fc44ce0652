"""Asking why not, drafting a rule and looking at the model, without a browser."""

import onnx
import pytest

from explorer import Session, explore
from explorer.demo import demo_model
from explorer.views.widget import netron
from explorer.views.widget.tabs import why
from tests.helpers import chain, hardswish, model
from tests.views.widget.user import User


def opened(tab, *arguments, **options):
    user = User(explore(*arguments, **options))
    user.press(tab)
    return user


def sent_to_netron(user, monkeypatch):
    sent = []
    monkeypatch.setattr(user.view, "send", lambda message, buffers: sent.extend(buffers))
    user.send("model.send", key="any")
    return onnx.load_from_string(sent[-1])


def test_the_tab_opens_on_every_rule():
    user = opened("Why not", model("i = Identity(x) " + hardswish("i", "y", "two")))
    assert "All rules: 1 near miss" in user.text("intro")
    assert "Almost hardswish" in user.text("intro")


def test_a_large_model_shows_its_blocked_matches_at_once_and_near_misses_later(monkeypatch):
    monkeypatch.setattr(why, "_FEW_NODES", 0)
    monkeypatch.setattr(why, "_STRETCH", 0)
    user = User(explore())
    with user.view._driver.screen.review.lock:  # It keeps the search waiting.
        user.press("Why not")
        assert "fits but is blocked" in user.text("intro")
        assert "Still looking for near misses" in user.text("intro")
        user.press("why.ask", rule="hardswish")
        assert "Searching Still looking for near misses of hardswish." in user.text("stage")
    user.wait()
    assert "Almost hardswish" in user.text("intro")
    assert "Still looking" not in user.text()


def test_the_search_by_and_by_ends_in_the_same_list(monkeypatch):
    at_once = opened("Why not").text("side", "intro")
    monkeypatch.setattr(why, "_FEW_NODES", 0)
    user = opened("Why not")
    user.wait()
    assert user.text("side", "intro") == at_once


def test_an_operator_offers_its_nodes():
    user = opened("Why not")
    user.press("why.ask", rule="hardswish", at="clip")
    assert "4 nodes" in user.text("side")
    assert "The max of /block3/act/Clip is 5" in user.press("Clip /block3/act/Clip")


def test_asking_every_rule_at_a_conv_tells_of_its_missing_bias():
    user = opened("Why not", model("w = Neg(x) c = Conv(x, w) y = Add(c, two)"))
    user.press("why.ask", rule="", at="c")
    assert "Conv has no bias" in user.text("side")
    assert "layernorm" not in user.text("side")


def test_the_model_marks_the_node_at_fault_and_leads_back_to_the_site():
    body = hardswish("x", "a", "two") + hardswish("a", "y", "three")
    user = opened("Why not", model(body))
    user.press("why.ask", rule="")
    user.press("Next")
    before = user.text("intro")
    assert "Almost hardswish at y" in user.press("Show in model")
    assert "at y_gate" in user.text("intro")
    user.press("Back to why not")
    assert user.text("intro") == before


def test_the_mark_follows_an_undo():
    user = opened("Review")
    user.press("Accept")
    user.press("Previous")
    user.press("Show in model")
    assert "HardSwish" in user.text("intro")
    user.view.session.undo()
    assert "at /stem/act/Div" in user.text("intro")


def test_a_site_in_a_function_is_shown_in_that_function(monkeypatch):
    function = f"""
        <domain: "local", opset_import: ["" : 18]>
        act (x) => (y) {{
            zero = Constant<value = float {{0}}>() three = Constant<value = float {{3}}>()
            six = Constant<value = float {{6}}>() {hardswish()}
        }}"""
    user = opened("Review", model("y = local.act(x)", functions=function))
    assert "In function local.act" in user.press("Show in model")
    operators = [node.op_type for node in sent_to_netron(user, monkeypatch).graph.node]
    assert [op for op in operators if op != "Constant"] == ["Add", "Clip", "Mul", "Div"]


def test_netron_gets_only_a_part_of_a_large_model(monkeypatch):
    user = opened("Review", chain(2000), rules="layernorm")
    user.press("Previous")
    user.press("Show in model")
    mark = user.view._driver.screen.tab.view.mark.label
    for size in (netron.FEW_NODES, netron.MOST_NODES):
        names = [node.name for node in sent_to_netron(user, monkeypatch).graph.node]
        assert len(names) == size
        assert mark in names
        user.press("model.show_more")


def drafted_class(source):
    namespace = {"__name__": "cell"}
    exec(source, namespace)
    return list(namespace.values())[-1]


def test_a_second_draft_gets_another_name():
    session = Session(demo_model(), "zero_bias")
    session.add_rules(drafted_class(session.draft_rule(["/stem/act/Clip"])))
    assert "class MyRule2(Rule)" in session.draft_rule(["/stem/act/Div"])


def test_the_tab_suggests_no_name_twice_and_warns_of_one_that_is_taken():
    user = opened("Rules")
    user.press("New rule…")
    for node, name in (("/stem/act/Clip", "FuseClip"), ("/block3/act/Clip", "FuseClip2")):
        user.press("drafting.type", text="Clip")
        user.press(f"Clip {node}")
        assert f"Copied {name}." in user.press("Copy the rule")
        user.press("Start again")
    user.press("Clip /stem/act/Clip")
    assert "FuseClip fits at 3 sites" in user.text("intro")
    assert "replaces hardswish" in user.press("drafting.type", rule_name="Hardswish")


@pytest.mark.parametrize("name", ["my rule", "class", "Rule", "op"])
def test_a_name_that_cannot_be_a_class_loses_no_pick(name):
    user = opened("Rules")
    user.press("New rule…")
    user.press("drafting.type", text="Clip", rule_name=name)
    assert "cannot name a rule's class" in user.press("drafting.pick")
    assert "class Mine(Rule)" in user.press("drafting.type", rule_name="Mine")


def test_a_rule_without_near_misses_offers_to_ask_about_every_rule():
    user = User(explore(model(hardswish(top="three")), ["layernorm", "hardswish"]))
    assert "No near miss" in user.send("why.ask", rule="layernorm")
    assert "Almost hardswish" in user.press("Ask about every rule")


def test_an_answer_of_one_rule_at_a_node_leads_to_those_of_every_rule():
    user = User(explore(model(hardswish(top="three")), ["layernorm", "hardswish"]))
    assert "Almost hardswish" not in user.send("why.ask", rule="layernorm", at="y_gate")
    assert "Almost hardswish" in user.press("Ask every rule here")
