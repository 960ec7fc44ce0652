"""A rule that passes a value on removes nodes, and leaves an Identity only where a name must stay."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxscript.rewriter import pattern

from explorer import ExplorerError, Rule, Session, Tensor, op
from explorer.api.results import inner_match
from explorer.views.diagrams.pictures import of_match
from tests.editing_rules import NoIdentity, TimesOne
from tests.helpers import hardswish, model, noise, ops, runner

CONSTANTS = "float one = {1}, bool yes = {1}, int64 twice = {2}"
TWO = "float[2,4] y, float[2,4] z"
FEED = {"x": noise(2, 4)}


def branches(then, otherwise="e = Neg(x)"):
    return f"""If(yes) <then_branch = p () => (float[2,4] t) {{ {then} }},
                        else_branch = q () => (float[2,4] e) {{ {otherwise} }}>"""


def loop(carried, body):
    return f"""Loop(twice, yes, x) <body = b (int64 i, bool go, float[2,4] {carried}) => (bool on, float[2,4] next)
               {{ on = Or(go, go) {body} }}>"""


def calling(body):
    function = f'<domain: "local", opset_import: ["" : 18]> F (v) => (r) {{ {body} }}'
    return model("y = local.F(x)", functions=function)


def main(body, outputs="float[2,4] y"):
    return model(body, outputs=outputs, constants=CONSTANTS)


CASES = {
    "inner": (main("a = Mul(x, one) b = Identity(a) y = Add(b, b)"), 0),
    "before an output": (main("a = Relu(x) b = Identity(a) y = Mul(b, one)"), 0),
    "an output that is also read": (main("a = Relu(x) y = Identity(a) z = Add(a, y)", TWO), 0),
    "a second output": (main("a, b = Split<num_outputs = 2, axis = 1>(x) y = Identity(b)", "float[2,2] y"), 0),
    "from input to output": (main("a = Identity(x) y = Mul(a, one)"), 1),
    "from weight to output": (main("y = Identity(one)", "float y"), 1),
    "from output to output": (main("y = Relu(x) z = Mul(y, one)", TWO), 1),
    "two names for one value": (main("a = Relu(x) y = Identity(a) z = Identity(a)", TWO), 1),
    "read in a branch": (main(f"a = Identity(x) y = {branches('t = Relu(a)', 'e = Neg(a)')}"), 0),
    "read by a loop": (main(f"a = Identity(x) y = {loop('v', 'next = Add(v, a)').replace('yes, x', 'yes, a')}"), 0),
    "renamed in a branch": (main(f"a = Relu(x) y = Identity(a) z = {branches('t = Neg(a)')}", TWO), 0),
    "a branch's output": (main(f"y = {branches('a = Relu(x) t = Mul(a, one)')}"), 0),
    "from outside to a branch's output": (main(f"a = Relu(x) y = {branches('t = Mul(a, one)')}"), 1),
    "hidden by a loop's input": (main(f"v = Relu(x) a = Identity(v) y = {loop('v', 'next = Sub(v, a)')}"), 1),
    "the name is taken in a branch": (main(f"z = {branches('y = Neg(x) t = Abs(y)')} a = Relu(z) y = Identity(a)", TWO), 1),
    "a function's output": (calling("a = Identity(v) b = Relu(a) r = Identity(b)"), 0),
    "through a function": (calling("a = Identity(v) r = Identity(a)"), 1),
}  # fmt: skip


@pytest.mark.parametrize("upgrades", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_only_the_identities_that_keep_a_name_are_left(case, upgrades):
    proto, identities = CASES[case]
    session = Session(proto, [NoIdentity, TimesOne])
    for match in session.matches():
        assert all(diagram.arrows for diagram in of_match(inner_match(match)))
    session.accept_all()
    if upgrades:
        session.upgrade(21)
    result = session.to_proto()
    assert (ops(result)["Identity"], ops(result)["Mul"], session.matches()) == (identities, 0, [])
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    onnx.checker.check_model(result, full_check=True)
    got = ort.InferenceSession(result.SerializeToString()).run(None, FEED)
    np.testing.assert_equal(got, runner(proto)(FEED))
    while session.undo():
        pass
    assert session.to_proto().SerializeToString() == proto.SerializeToString()


def test_an_identity_that_must_stay_is_blocked_and_says_why():
    (match,) = Session(main("y = Identity(x)"), [NoIdentity]).blocked()
    assert "the output y and x must both keep their names" in match.reasons[0]


def test_a_removal_enables_the_match_that_the_node_interrupted():
    body = hardswish().replace("y_shifted = Add(x, three)", "s = Add(x, three) y_shifted = Identity(s)")
    session = Session(main(body), ["hardswish", NoIdentity])
    (removal,) = session.matches(NoIdentity)
    assert "hardswish" in [match.rule for match in session.effects(removal).enables]
    session.accept_all()
    assert ops(session.to_proto()) == {"HardSwish": 1}


def test_a_removal_changes_neither_the_ids_nor_the_evidence_of_its_neighbours():
    session = Session(
        main(f"a = Identity(x) {hardswish('a', 'h')} y = Identity(h)"), [NoIdentity, "hardswish"]
    )
    first, fusion, last = (match for match in session.matches() if match.rule != "hardsigmoid")
    session.accept(last)
    session.accept(fusion.id)
    session.accept(first)
    assert ops(session.to_proto()) == {"HardSwish": 1}
    assert [decision.match.compare().verdict for decision in session.decisions] == ["agrees"] * 3


def test_the_diagrams_show_the_readers_before_and_after_accepting():
    session = Session(main("r = Relu(x) a = Mul(r, one) y = Neg(a)"), [TimesOne])
    (match,) = session.matches()

    def arrows():
        return [
            [(d.boxes[a].title, d.boxes[b].title) for a, b, _ in d.arrows]
            for d in of_match(inner_match(match))
        ]

    expected = [[("Relu", "Mul"), ("Mul", "Neg")], [("Relu", "Neg")]]
    assert arrows() == expected
    session.accept(match)
    assert arrows() == expected


def test_an_onnxscript_rule_that_returns_its_input_leaves_no_identity():
    rule = pattern.RewriteRule(lambda op, x: op.Neg(op.Neg(x)), lambda op, x: x, name="twice")
    session = Session(main("a = Neg(x) b = Neg(a) y = Relu(b)"), [rule])
    assert session.accept_all() == 1
    assert ops(session.to_proto()) == {"Relu": 1}


class ReluOfIdentity(Rule):
    x = Tensor()
    pattern = op.Relu(op.Identity(x))

    def replacement(self):
        return op.Relu(self.x)


# As the first release wrote them: each counts on an Identity that an earlier decision left.
OLD_RECIPES = {
    "inside a site": (
        [("times_one", "a", "fdbd5b40"), ("relu_of_identity", "r", "ed740aec")],
        {"Relu": 1, "Identity": 1},
    ),
    "as the site": (
        [("times_one", "a", "fdbd5b40"), ("no_identity", "a", "e80302ec")],
        {"Relu": 1, "Identity": 2},
    ),
    "for an Identity that must stay": (
        [("no_identity", "z", "d1905a62")],
        {"Mul": 1, "Relu": 1, "Identity": 1},
    ),
}


@pytest.mark.parametrize("case", OLD_RECIPES)
def test_a_recipe_that_counts_on_a_leftover_identity_still_applies(tmp_path, case):
    decisions, expected = OLD_RECIPES[case]
    entries = [
        {"action": "accept", "rule": r, "graph": "", "root": v, "fingerprint": f} for r, v, f in decisions
    ]
    recipe = {"format": "onnx-rewrite-explorer recipe", "version": 1, "decisions": entries}
    (path := tmp_path / "recipe.json").write_text(json.dumps(recipe))
    proto = main("a = Mul(x, one) r = Relu(a) s = Neg(r) y = Mul(s, one) z = Identity(x)", TWO)
    session, again = (Session(proto, [TimesOne, NoIdentity, ReluOfIdentity]) for _ in range(2))
    session.replay(path)
    session.accept(session.matches(TimesOne)[-1])
    assert ops(session.to_proto()) == expected | {"Neg": 1}
    session.save_recipe(path)
    again.replay(path)
    assert again.to_proto() == session.to_proto()
    with pytest.raises(ExplorerError, match="does not apply"):
        Session(main("a = Mul(x, one) y = Abs(a)"), session.rules).replay(path)


def test_one_of_several_results_can_be_passed_on():
    class TwoResults(Rule):
        x = Tensor()
        same = x * 1
        pattern = op.Neg(op.Neg(same))

        def replacement(self):
            return {self.pattern: self.x, self.same: self.x}

    proto = main("a = Mul(x, one) n = Neg(a) b = Neg(n) y = Add(a, b)")
    session = Session(proto, [TwoResults])
    assert session.matches()[0].compare().verdict == "agrees"
    assert session.accept_all() == 1
    assert [list(node.input) for node in session.to_proto().graph.node] == [["x", "x"]]
