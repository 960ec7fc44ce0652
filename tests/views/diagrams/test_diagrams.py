"""What the diagrams hold. Their sizes on screen are measured in tests/browser/test_diagrams.py."""

from random import Random
from xml.etree import ElementTree

import pytest

from explorer import Const, Rule, Session, Tensor, computed, explore, op
from explorer.api.session import review_of
from explorer.rulebook.checks import State
from explorer.views.diagrams import pictures
from explorer.views.diagrams.collapsing import folded
from explorer.views.diagrams.diagram import Box, Diagram, Look
from tests.helpers import NORM, layernorm, model
from tests.large_sites import FixedHeads, attention
from tests.views.widget.user import User


def diagrams(proto, rules):
    (match,) = review_of(Session(proto, rules)).in_state(None, State.READY, State.WAITING)
    return pictures.of_match(match)


def texts(diagram):
    return [text.text for text in ElementTree.fromstring(diagram.svg).iterfind(".//{*}text")]


def conv(bias):
    attributes = "dilations = [2,2], group = 1, kernel_shape = [1,1], pads = [1,1,1,1], strides = [2,2]"
    constants = f"float[9,1,1,1] w1 = {{1,2,3,4,5,6,7,8,9}}, float[9] b = {{{','.join([bias] * 9)}}}"
    return model(
        f"y = Conv<{attributes}>(x, w1, b)", "float[1,1,4,4] x", "float[1,9,3,3] y", constants=constants
    )


def test_the_one_setting_that_changes_comes_first():
    before, after = diagrams(conv("0"), "zero_bias_conv")
    for diagram, title, line in ((before, "− Conv", "B = b[9]"), (after, "+ Conv", "no B")):
        assert [box.stressed for box in diagram.boxes if box.stressed] == [[line]]
        assert texts(diagram)[texts(diagram).index(title) + 1] == line


def test_a_weight_that_changes_only_in_its_values_is_pointed_out():
    class Halved(Rule):
        x, w, b = Tensor(), Const(), Const()
        pattern = op.Conv(x, w, b, ...)

        def replacement(self):
            return self.pattern.replace(W=computed(lambda w: w / 2, self.w))

    assert "W = f32[9,1,1,1], new values" in texts(diagrams(conv("1"), [Halved])[1])


def test_an_operator_that_waits_for_an_opset_has_names_for_its_inputs():
    waiting = model(layernorm().replace(", last)", ")"), constants=NORM, opset=13)
    for node in waiting.graph.node:
        if node.op_type == "ReduceMean":
            node.attribute.add(name="axes", ints=[-1], type="INTS")
    assert any(text.startswith("Scale = ") for text in texts(diagrams(waiting, "rule:layernorm")[1]))


def test_shape_arithmetic_is_one_box_until_it_is_opened():
    user = User(explore(attention(), [FixedHeads]))
    assert "− 21 nodes shape arithmetic" in user.text("stage")
    assert "− Gather" not in user.text("stage")
    user.press("folds.open")
    assert "− Gather" in user.text("stage")
    user.press("Fold")
    assert "− Gather" not in user.text("stage")


@pytest.mark.parametrize("seed", range(30))
def test_folding_loses_no_node_and_hides_nothing_that_is_marked(seed):
    random, whole = Random(seed), Diagram("")
    for i in range(random.randint(10, 70)):
        title = random.choice(["Add", "Cast", "Mul", "Neg", "Slice", "MatMul"])
        box = Box(title, random.choice([Look.REMOVED] * 5 + [Look.KEPT]), key=str(i))
        box.holds_sizes = random.random() < 0.1
        box.marks = [1] if random.random() < 0.05 else []
        whole.add(box)
    last = len(whole.boxes) - 1
    whole.arrows = [(i, random.randint(i + 1, min(i + 5, last)), "") for i in range(last)]

    shown = folded(whole)
    for role in ("removed", "kept"):
        drawn = sum(box.folded or 1 for box in shown.boxes if box.look == role)
        assert drawn == len([box for box in whole.boxes if box.look == role])
    assert all(box in shown.boxes for box in whole.boxes if box.marks or box.title == "MatMul")
    assert "<svg" in shown.drawn("across")
    reopened = folded(whole, {box.key for box in shown.boxes})
    assert (len(reopened.boxes), reopened.arrows) == (len(whole.boxes), whole.arrows)


def test_an_operator_ahead_of_its_opset_keeps_its_names():
    """ONNX Runtime's optimiser writes this."""
    original = model("y = Mul(x, scale)", constants=NORM, opset=13)
    proposal = model("y = LayerNormalization<stash_type = 1>(x, scale)", constants=NORM, opset=13)
    text = User(explore(original, proposal=proposal)).press("Review")
    assert "+ LayerNormalization Scale = " in text and "not standard at opset 13" in text
    assert "stash_type = 1" not in text


def test_a_result_that_is_only_stored_is_counted_as_a_constant():
    proto = model("sizes = Shape(x) y = Expand(x, sizes)")
    assert diagrams(proto, "known_sizes")[1].caption == "After · 1 constant"


def test_a_small_site_shows_the_nodes_that_stay_before_and_folds_them_after():
    proto = model(layernorm(y="a") + "y = Add(a, a_norm)", constants=NORM)
    user = User(explore(proto, "rule:layernorm"))
    before, after = user.text("stage").split("After")
    assert "= Sqrt" in before and "= 7 nodes" not in before
    assert "= 7 nodes used elsewhere" in after and "= Sqrt" not in after
