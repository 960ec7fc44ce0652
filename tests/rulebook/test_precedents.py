"""A site that follows a precedent must fare as it does when the rule is asked."""

from dataclasses import replace
from random import Random

import onnx
import pytest

from explorer import Operand, Rule, Session, Tensor, op, require
from explorer.api.session import review_of
from explorer.rulebook.catalog import installed
from explorer.rulebook.checks import State
from explorer.rulebook.precedents import Precedent
from explorer.rulebook.rule import rule_of
from tests.helpers import chain, hardswish, model
from tests.matching.search.test_trails import side_by_side

WITH_A_PATTERN = [rule for rule in installed() if rule.pattern and not rule.about.way_out]


@pytest.fixture
def followed(monkeypatch):
    """The sites that have followed one."""
    sites, follow = [], Precedent.followed_at

    def noting(precedent, site, fit, names):
        if precedent.values != tuple(fit.values):
            sites.append(site)
        return follow(precedent, site, fit, names)

    monkeypatch.setattr(Precedent, "followed_at", noting)
    return sites


def outcome(source, rule):
    session = Session(source, rules=[rule_of(rule)], target=24)
    found = [
        (match.id, match.state, match.checks, [node.outputs[0].type() for node in match.assessment.new_nodes])
        for match in review_of(session).index.of(rule)
    ]
    session.accept_all()
    return found, review_of(session).skeleton()


def with_other_sizes(example, random):
    """Four copies as it is, and then some whose inputs have another size, rank or type."""
    whole = onnx.compose.add_prefix(example, "first_")
    for number in range(10):
        graph = onnx.compose.add_prefix_graph(example.graph, f"{number}_")
        if number >= 3 and graph.input:
            tensor = random.choice(graph.input).type.tensor_type
            dims = tensor.shape.dim
            if number == 3:
                tensor.elem_type = onnx.TensorProto.DOUBLE
            elif number == 4 and dims:
                del dims[0]
            elif dims:
                random.choice(dims).dim_value = random.choice([1, 7])
        whole.graph.MergeFrom(graph)
    return whole


def with_named_sizes(example, random):
    """Each copy has names of its own for one size. In the later ones, a single input has another name for it."""
    dims = [dim for info in example.graph.input for dim in info.type.tensor_type.shape.dim]
    size = random.choice(dims).dim_value if dims else 0
    whole = onnx.compose.add_prefix(example, "first_")
    for number in range(9):
        graph = onnx.compose.add_prefix_graph(example.graph, f"{number}_")
        named = [
            dim for info in graph.input for dim in info.type.tensor_type.shape.dim if dim.dim_value == size
        ]
        for dim in named:
            dim.dim_param = f"n{number}"
        if named and number >= 5:
            random.choice(named).dim_param = f"m{number}"
        for info in graph.output:
            info.type.tensor_type.ClearField("shape")
        whole.graph.MergeFrom(graph)
    return whole


SLOW_WAYS = [pytest.param(vary, marks=pytest.mark.slow) for vary in (side_by_side, with_named_sizes)]


@pytest.mark.parametrize("vary", [with_other_sizes, *SLOW_WAYS])
@pytest.mark.parametrize("rule", WITH_A_PATTERN, ids=lambda rule: rule.name)
def test_precedents_change_no_match_and_no_result(rule, vary, monkeypatch):
    source = vary(rule.example(), Random(rule.name))
    with_them = outcome(source, rule)
    monkeypatch.setattr(rule, "definition", replace(rule.definition, is_pure=False))
    assert with_them == outcome(source, rule)


def test_like_layers_follow_one(followed):
    assert len(Session(chain(130), rules=["hardswish", "layernorm"]).matches()) == 20
    assert len(followed) >= 12


def test_layers_whose_sizes_have_other_names_follow_one_and_keep_their_names(followed):
    body = " ".join(hardswish(f"x{i}", f"y{i}") for i in range(6))
    inputs, outputs = (", ".join(f"float[n{i},4] {name}{i}" for i in range(6)) for name in "xy")
    review = review_of(Session(model(body, inputs, outputs), rules=["hardswish"]))
    made = [match.assessment.new_nodes[-1].outputs[0] for match in review.index.by_state(State.READY)]
    assert [str(value.type()) for value in made] == [f"f32[n{i},4]" for i in range(6)]
    assert len(followed) == 4


def test_a_long_constant_of_another_shape_has_no_precedent():
    sixteen = f"{{{','.join('2' * 16)}}}"
    shapes = {"scale": "16", "b0": "16", "b1": "16", "b2": "16", "b3": "1,1,16"}
    constants = ", ".join(f"float[{shape}] {name} = {sixteen}" for name, shape in shapes.items())
    body = " ".join(f"n{i} = LayerNormalization(x, scale) y{i} = Add(n{i}, b{i})" for i in range(4))
    outputs = ", ".join(f"float[2,3,16] y{i}" for i in range(4))
    session = Session(model(body, "float[2,3,16] x", outputs, constants), rules=["layernorm_bias"])
    assert len(session.matches()) == 4


def test_a_type_that_inference_has_lost_still_tells_sites_apart():
    """It passes over a node that refers to an attribute which no caller gives."""
    casts = " ".join(f"v{i} = Elu<alpha: float = @a>(x{i}) c{i} = Cast<to = 1>(v{i})" for i in range(4))
    function = f"""<domain: "local", opset_import: ["" : 18]>
        F <a> (x0, x1, x2, x3) => (r) {{ {casts} r = Concat<axis = 0>(c0, c1, c2, c3) }}"""
    inputs = "float[?] x0, float[?] x1, float[?] x2, float16[?] x3"
    source = model("y = local.F(x0, x1, x2, x3)", inputs, "float[?] y", functions=function)
    matches = review_of(Session(source, rules=["no_op_cast"])).index.by_state(State.READY)
    assert [match.site.root.first_output_name for match in matches] == ["c0", "c1", "c2"]


def test_a_rule_of_the_user_is_asked_at_every_site():
    asked = []

    class Counting(Rule):
        x = Tensor()
        pattern = op.Abs(x)

        @require("it is asked")
        def is_asked(self):
            asked.append(1)
            return True

        def replacement(self):
            return op.Relu(self.x)

    body = " ".join(f"v{i} = Abs(x)" for i in range(8)) + " y = Neg(x)"
    assert len(Session(model(body), rules=[Counting]).matches()) == len(asked) == 8


def test_each_question_to_an_operand_is_known_to_be_alike_or_particular():
    """A new one has to go through `_particular`, unless like sites are sure to give one answer."""
    alike = {"dtype", "shape", "rank", "is_constant", "op", "opset", "replace"}
    examining = {"array", "inputs"}
    members = {name: getattr(each, "fget", each) for name, each in vars(Operand).items() if name[0] != "_"}
    unmarked = {name for name, member in members.items() if "_particular" not in member.__code__.co_names}
    assert unmarked == alike | examining
