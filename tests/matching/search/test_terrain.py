"""A site that looks like an earlier one must get the near miss that its own search would give."""

from random import Random

import pytest

from explorer import Session
from explorer.matching.search import near_misses, terrain
from tests.helpers import chain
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
