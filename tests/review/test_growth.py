"""The work for a decision does not grow with the number of layers."""

from explorer import Session
from explorer.rulebook.pattern_rules import PatternProposer
from tests.benchmarks.growing import many_functions, readers
from tests.helpers import assert_same_outputs, model, noise


def test_a_fill_that_every_layer_expands_is_judged_once_for_each_layer(monkeypatch):
    layers = 30
    body = " ".join(
        f"t{i} = Shape(v{i}) e{i} = Expand(f, t{i}) v{i + 1} = Add(v{i}, e{i})" for i in range(layers)
    )
    fill = "f = ConstantOfShape<value = float[1] {2}>(row)"
    proto = model(f"{fill} {body}", "float[2,4] v0", f"float[2,4] v{layers}", "int64[2] row = {1, 4}")
    judged, assess = [], PatternProposer.assess
    monkeypatch.setattr(PatternProposer, "assess", lambda *spot: judged.append(spot) or assess(*spot))
    session = Session(proto, ["fill_expand"])
    assert len(session.matches()) == session.accept_all() == layers
    assert len(judged) == layers
    assert_same_outputs(proto, session.to_proto(), {"v0": noise(2, 4)})


def test_twins_are_not_judged_again_each_time_that_another_rule_takes_the_first(monkeypatch):
    judged, judge = [], PatternProposer._judge
    monkeypatch.setattr(PatternProposer, "_judge", lambda *spot: judged.append(spot) or judge(*spot))
    totals = []
    for layers in (100, 200):
        judged.clear()
        assert readers(layers)() == 2 * layers
        totals.append(len(judged))
    assert totals[1] < 2.2 * totals[0]


def test_new_nodes_in_many_functions_with_one_result_name_get_short_names_of_their_own():
    session = Session(many_functions(50))
    assert session.accept_all() == 50
    names = [node.name for function in session.to_proto().functions for node in function.node]
    assert len(set(names)) == 50
    assert max(map(len, names)) < 20
