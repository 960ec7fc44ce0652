import dataclasses
import sys

import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op, unshared
from explorer.demo import demo_model
from tests.helpers import NORM, chain, hardswish, layernorm, model, ops

GATE_FIRST = model("s = Add(x, three) c = Clip(s, zero, six) g = Div(c, six) y = Mul(g, x)")


def test_the_demo_holds_six_families_in_graph_order():
    session = Session(demo_model(), opset="auto")
    assert [match.rule for match in session.matches()] == [
        "zero_bias_conv", "hardswish", "hardswish", "zero_bias_conv", "hardswish",
        "groupnorm", "layernorm", "gelu_erf", "layernorm", "fill_scale",
    ]  # fmt: skip


def test_looking_changes_nothing():
    session = Session(proto := demo_model())
    for match in [*session.matches(), *session.blocked()]:
        assert match.rule in str(match) and match._repr_html_() and match.to_text()
        session.effects(match)
    session.why_not()
    assert (session.to_proto(), session.undo()) == (proto, False)
    with pytest.raises((AttributeError, dataclasses.FrozenInstanceError)):
        match.rule = "another"


def test_a_match_tells_what_it_enables_and_retires():
    session = Session(model(layernorm(), constants=NORM))
    (enabled,) = session.effects(session.matches()[0]).enables
    session.accept(session.matches()[0])
    assert session.matches() == [enabled]

    session = Session(GATE_FIRST)
    inner, outer = session.matches()
    assert session.effects(outer) == ([], [inner])
    session.accept(outer.id)
    with pytest.raises(ExplorerError, match="accepted, retired or not of this model"):
        session.accept(inner)


@pytest.mark.parametrize(
    "proto", [GATE_FIRST, model(layernorm(), constants=NORM)], ids=["hardswish", "layernorm"]
)
def test_no_other_rule_fuses_a_rejected_site(proto):
    for match in Session(proto).matches():
        session = Session(proto)
        session.reject(match)
        session.upgrade(21)
        assert match not in session.matches()
        assert session.accept_all() == 0
        with pytest.raises(ExplorerError, match="was rejected; take that back first"):
            session.accept(match)


def test_a_waiting_match_cannot_be_accepted_and_a_rejected_one_asks_for_no_upgrade():
    session = Session(model(hardswish(), opset=11))
    with pytest.raises(ExplorerError, match="Needs: opset 14"):
        session.accept(session.blocked()[0])
    session.reject(session.blocked()[0])
    session.upgrade("auto")
    assert session.opset == 11


def test_accept_all_is_one_step():
    session = Session(proto := demo_model())
    assert session.accept_all() == 11
    result = session.to_proto()
    assert session.undo() and session.to_proto() == proto and not session.undo()
    assert session.redo() and session.to_proto() == result and not session.redo()


def test_a_name_selects_a_family_and_asks_for_a_rule():
    proto = model(layernorm(), constants=NORM)
    assert Session(proto, ["layernorm"]).accept_all() == Session(proto).accept_all("family:layernorm") == 2
    assert Session(proto, ["rule:layernorm"]).accept_all() == Session(proto).accept_all("rule:layernorm") == 1
    with pytest.raises(
        ExplorerError, match="No rule or family is called 'layrnorm'; did you mean 'layernorm'"
    ):
        Session(proto).matches("layrnorm")


def test_taking_back_out_of_order_names_the_dependents_first():
    session = Session(demo_model(), opset=21)
    session.accept_all()
    upgrade, *decisions = session.decisions
    norm = next(decision for decision in decisions if decision.match.rule == "layernorm")
    assert list(map(str, session.dependents(norm))) == ["accept layernorm_bias at /norm1/Add_1"]
    assert list(map(str, session.dependents(upgrade))) == [
        "accept groupnorm at /group/Add",
        "accept gelu_erf at /head/act/Mul_1",
    ]
    assert len(session.take_back(norm.match)) == 1
    assert ops(session.to_proto())["LayerNormalization"] == 1
    assert session.matches() == [norm.match]
    session.undo()
    assert session.decisions == [upgrade, *decisions]


def interrupted(work, line):
    """Raise KeyboardInterrupt at the given line of our code that `work` runs. Returns whether it got that far."""
    lines = iter(range(sys.maxsize))

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if "explorer" in frame.f_globals["__name__"] else None

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("action", ["accept_all", "undo"])
def test_an_interruption_anywhere_leaves_a_consistent_session(action):
    proto = chain(26)
    start, end = Session(proto), Session(proto)
    end.accept_all()
    line = 20
    while True:
        session = Session(proto, start.rules)
        session.accept_all() if action == "undo" else session.matches()
        if not interrupted(getattr(session, action), line := line + 23 + line // 50):
            break
        expected = end if session.decisions else start
        assert (session.to_proto(), session.matches()) == (expected.to_proto(), expected.matches()), line
        session.accept_all()
        assert session.to_proto() == end.to_proto()
        assert session.undo() and session.to_proto() == proto
    assert line > 500


def test_a_match_enables_one_that_only_its_reader_blocked():
    class FusesAlone(Rule):
        x = Tensor()
        pattern = op.Abs(unshared(op.Neg(x)))

        def replacement(self):
            return op.Abs(self.x)

    body = "n = Neg(x) a = Abs(n) size = Shape(n) y = Reshape(a, size)"
    session = Session(model(body), [FusesAlone, "known_sizes"])
    (stored,) = session.matches()
    assert [match.rule for match in session.effects(stored).enables] == ["fuses_alone"]


def test_asking_for_the_effects_leaves_the_very_same_matches():
    session = Session(demo_model(), target=24, opset="auto")
    before = [match._finding for match in (*session.matches(), *session.blocked())]
    assert sum(len(session.effects(match).enables) for match in session.matches()) > 0
    after = [match._finding for match in (*session.matches(), *session.blocked())]
    assert list(map(id, after)) == list(map(id, before))


def test_asking_for_effects_leaves_the_next_match_as_it_was():
    """Trying the removal rewires the Mul, whose copy has a match at the same place."""
    session = Session(
        model("a = Identity(x)  b = Mul(a, one)  y = Neg(b)", constants="float one = {1}"), target=18
    )
    identity, product = session.matches()
    session.effects(identity)
    assert "Mul (a, one)" in session.matches()[1].to_text()
    assert session.matches()[1] is product
