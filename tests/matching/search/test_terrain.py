"""A site that looks like an earlier one must get the near miss that its own search would give."""

from random import Random

import pytest
from onnx import helper

from explorer import Session
from explorer.matching.search import near_misses, terrain
from tests.helpers import chain, model
from tests.matching.search.test_trails import WITH_A_PATTERN, side_by_side

QUICK = {"hardswish", "gelu_erf", "fold_conv_add", "fold_linear_mul", "reshape_chain", "no_op_arithmetic"}


@pytest.fixture
def searched(monkeypatch):
    """The roots at which a search has run."""
    roots, search = [], near_misses.align
    monkeypatch.setattr(near_misses, "align", lambda *given: roots.append(given[1]) or search(*given))
    return roots


@pytest.mark.parametrize(
    "rule",
    [pytest.param(rule, marks=() if rule.name in QUICK else pytest.mark.slow) for rule in WITH_A_PATTERN],
    ids=lambda rule: rule.name,
)
def test_lookalikes_get_what_the_search_gives(rule, monkeypatch):
    def told():
        return [(miss.nodes, str(miss)) for miss in session.why_not(f"rule:{rule.name}")]

    session = Session(side_by_side(rule.example(), Random(rule.name)))
    retraced = told()
    monkeypatch.setattr(terrain, "can_be_retraced", lambda pieces: False)
    assert told() == retraced


def test_more_layers_need_no_more_searches(searched):
    def searches(nodes):
        searched.clear()
        Session(chain(nodes)).why_not()
        return len(searched)

    assert 0 < searches(200) == searches(600)


def test_a_node_without_outputs_is_no_site():
    source = model("a = Add(x, one)  y = Relu(a)", "float[2] x", "float[2] y", "float one = {1}")
    source.graph.node.append(helper.make_node("Print", ["a"], [], domain="debugging"))
    source.opset_import.append(helper.make_opsetid("debugging", 1))
    assert not Session(source).why_not("rule:no_op_arithmetic")


def test_a_node_with_hundreds_of_outputs_is_not_described(monkeypatch):
    """Each of its readers would compare them all with each other."""
    parts = [f"part{i}" for i in range(200)]
    body = f"{', '.join(parts)} = Split(x)  shaped = Reshape(part0, sizes)  y = Relu(shaped)"
    described, look = [], terrain.Terrain.look
    monkeypatch.setattr(
        terrain.Terrain, "look", lambda self, node: described.append(node.op) or look(self, node)
    )
    Session(model(body, "float[200] x", "float[1] y", "int64[1] sizes = {1}")).why_not("rule:reshape_chain")
    assert "Reshape" in described
    assert "Split" not in described
