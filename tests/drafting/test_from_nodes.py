"""A rule that is drafted from chosen nodes matches them, and builds them again."""

import onnx
import pytest

from explorer import ExplorerError, Rule, Session
from explorer.api.session import review_of
from explorer.demo import demo_model
from explorer.drafting.draft import draft
from explorer.graph.region import Region
from tests.helpers import assert_same_outputs, model, noise, renamed

WEIGHTS = "float[4,4] w = {1,2,3,4, 0,1,0,1, -1,0,2,0, 3,1,0,0}, float[4] b = {1, 2, 3, 4}"


def rule_in(source):
    exec(source, names := {"__name__": "draft"})
    (rule,) = (item for item in names.values() if isinstance(item, type) and Rule in item.__bases__)
    return rule


@pytest.mark.parametrize(
    ("body", "outputs", "nodes", "lines"),
    [
        ("a, c = Split<axis = -1, num_outputs = 2>(x) n = Neg(c) y = Concat<axis = -1>(n, a)", "float[2,4] y", "a n y", ["split_out, split_out_2 = op.Split(x, axis=-1).outputs(2)"]),
        ("y, z = Split<axis = 1, num_outputs = 2>(x)", "float[2,2] y, float[2,2] z", "y", ["return {self.pattern: pattern, self.split_out: split_out}"]),
        ("a, y = Split<axis = 1, num_outputs = 2>(x)", "float[2,2] y", "a", ["split_out, pattern = op.Split(x, axis=1).outputs(2)", "return pattern"]),
        ("y = Split<num_outputs = 1>(x)", "float[2,4] y", "y", ["(pattern,) = op.Split(x).outputs(1)"]),
        ("r = Relu(x) s = Add(x, r) y = LayerNormalization(s, b) z = Mul(s, y)", "float[2,4] z", "s y", ["return {self.pattern: pattern, self.add_out: add_out}"]),
        ("s = Neg(x) z = Abs(s) y = Mul(s, x)", "float[2,4] y, float[2,4] z", "s y", ["return neg_out * self.x"]),
        ("p = MatMul(x, w) y = Add(p, b)", "float[2,4] y", "p y", ["matmul_out = unshared(x @ matmul_b)", "matmul_out = self.x @ self.matmul_b"]),
        ("y = Gemm(x, w, b)", "float[2,4] y", "y", ["gemm_c = Const(default=None, example=(4,))"]),
        ("r = Relu(x) s = Abs(x) e = Exp(x) n = Neg(e) y = Concat<axis = 0>(r, s, n)", "float[6,4] y", "n y", ["parts = Tensors(example=[(2, 4), (2, 4)])", "pattern = op.Concat(*parts, neg_out, axis=0)"]),
        ("y = LayerNormalization(x, b, b)", "float[2,4] y", "y", ["pattern = op.LayerNormalization(x, scale, scale)"]),
        ("n = Neg(x) a = Abs(x) s = Sub(x, n) y = PRelu(s, a)", "float[2,4] y", "s y", ["sub_out = x - sub_b", "pattern = op.PRelu(sub_out, slope)"]),
    ],
)  # fmt: skip
def test_a_draft_uses_the_form_that_its_nodes_call_for(body, outputs, nodes, lines):
    proto = model(body, outputs=outputs, constants=WEIGHTS)
    source = Session(proto).draft_rule(nodes.split(), "Draft")
    assert set(lines) <= {line.strip() for line in source.splitlines()}, source
    rule = rule_in(source)
    session = Session(proto, [rule])
    (match,) = session.matches()
    assert match.compare().verdict == "agrees"
    session.accept(match)
    onnx.checker.check_model(session.to_proto(), full_check=True)
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})
    assert len(Session(rule.example(), [rule]).matches()) == 1


def test_a_drafted_rule_matches_the_nodes_it_was_drafted_from():
    session = Session(demo_model())
    sites = [match.nodes for match in session.matches()] + [("/tokens/Reshape", "/tokens/Transpose")]
    for nodes in sites:
        drafted = Session(demo_model(), rule_in(session.draft_rule(nodes)))
        (match,) = (match for match in drafted.matches() if match.nodes == nodes)
        assert match.compare().verdict == "agrees"


def test_a_draft_keeps_text_from_the_model_as_text():
    hostile = "a'\"\n__import__('sys').exit()"
    proto = renamed(model("y = Relu(x)"), {"x": hostile})
    proto.graph.node[0].CopyFrom(
        onnx.helper.make_node("F\n1/0", [hostile], ["y"], domain=hostile, **{hostile: hostile})
    )
    proto.opset_import.add(domain=hostile, version=1)
    assert len(Session(proto, rule_in(Session(proto).draft_rule(["y"]))).matches()) == 1


def test_a_draft_needs_connected_nodes():
    with pytest.raises(ExplorerError, match="'e' does not lead to 'y'"):
        Session(model("e = Exp(x) s = Add(e, two) y = Log(s)")).draft_rule(["e", "y"])


def test_weights_that_are_equal_by_chance_get_a_hole_each():
    body = "p = Mul(x, b) y = Add(p, c)"
    source = Session(model(body, constants=WEIGHTS + ", float[4] c = {1, 2, 3, 4}")).draft_rule(["p", "y"])
    assert (
        len(
            Session(
                model(body, constants=WEIGHTS + ", float[4] c = {0, 0, 3, 4}"), [rule_in(source)]
            ).matches()
        )
        == 1
    )


def test_like_sites_give_one_rule_in_which_only_what_varies_is_a_hole():
    body = "a = Mul(x, two) b = Pow(a, two) c = Mul({}, b) y = Pow(c, {})"
    values = review_of(Session(model(body.format("three", "two")))).graph.main.values
    sites = [Region([values[name].producer for name in names]) for names in ("ab", "cy")]
    rule = rule_in(draft(sites, name="Draft"))
    assert len(Session(model(body.format("six", "two")), [rule]).matches()) == 2
    assert len(Session(model(body.format("six", "three")), [rule]).matches()) == 1
