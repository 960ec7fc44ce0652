"""The overview and the list say what was found, and no more than is so."""

import re

import pytest

from explorer import Rule, Session, Tensor, explore, op
from explorer.api.session import review_of
from explorer.views.labels import distinct_parts, shortened_kinds
from tests.helpers import chain, hardswish, model, ops
from tests.views.widget.user import User


def test_the_nodes_that_a_rule_would_save_are_those_that_it_saves():
    user = User(explore(rules="hardswish"))
    before = len(user.view.session.to_proto().graph.node)
    assert "Fuse HardSwish 3 ~9" in user.press("Overview")
    user.press("Accept everything")
    assert before - len(user.view.session.to_proto().graph.node) == 9
    assert "Nothing is left to review" in user.text()


def test_accepted_matches_count_the_nodes_that_they_shared():
    shared = "c = Constant<value_floats = [1.0]>() a = Mul(x, c) n = Neg(a) b = Mul(n, c) y = Neg(b)"
    user = User(explore(model(shared), "no_op_arithmetic"))
    assert "~2 nodes fewer" in user.text("side")
    assert "5 → 2 nodes" in user.press("Accept all of this rule")
    assert "~3 nodes fewer" in user.text("side")


def test_a_draft_that_builds_the_same_nodes_saves_none():
    proto = model("c = Constant<value_float = 0.25>() a = Mul(x, c) y = Neg(a)")
    names = {}
    exec(Session(proto).draft_rule(["a", "y"], "Same"), names)
    assert "about as many nodes" in User(explore(proto, [names["Same"]])).text("side")


def test_a_row_is_found_by_the_name_that_it_shows():
    proto = chain(39)
    for node in proto.graph.node:
        node.name = f"/the/long/encoder/{node.output[0].partition('_')[0]}/inner/{node.op_type}"
    next(node for node in proto.graph.node if node.output[0] == "v1").name = "/the/long/decoder/v1/inner/Div"
    user = User(explore(proto, "hardswish"))
    assert "encoder / v2" in user.text("side")
    assert "match 1 of 1 · /the/long/encoder/v2/inner/Div" in user.press("review.filter", text="encoder / v2")
    assert "Nothing fits" in user.press("review.filter", text="v2 / encoder")


def test_a_model_without_a_match_opens_on_what_to_try():
    user = User(explore(model("y = Relu(x)")))
    assert "No rule matches this model" in user.text() and "What to try next" in user.text()
    rules = [rule for rule in user.view.session.rules if rule.family != "lowering"]  # Nothing is in the way.
    assert f"{len(rules)} rules without a match" in user.text()


def test_an_ordinary_bias_is_not_blocked():
    view = explore(rules="zero_bias")
    view.session.accept_all()
    assert view.session.blocked()
    user = User(explore(view.session.to_proto(), "zero_bias"))
    assert "blocked" not in user.text("stage")
    user.press("Review")
    assert "blocked" not in user.text("side")


def test_a_filter_does_not_say_that_a_family_has_no_matches():
    user = User(explore(rules=["hardswish", "layernorm"]))
    user.press("review.filter", text="block1/act")
    assert "The filter hides 1 rule with matches" in user.text("side")
    assert "match 1 of 1 · /block1/act/Div" in user.text("intro")


def test_a_target_tells_what_it_excludes_and_one_that_is_too_low_is_refused():
    user = User(explore(rules="groupnorm"))
    assert "Any runtime for opset 21" in user.press("Overview")
    text = user.press("screen.use_target", target="18")
    assert "Excluded by the target" in text and "this needs opset 21, and the target is 18" in text
    assert "none is lowered below 11" in user.press("screen.use_target", target="9")
    assert user.find("screen.use_target").fields == {"target": "18"}
    user.press("screen.use_target", target="21")
    assert re.search(
        r"to 21. That added \d+ nodes?, mostly Constants. Accepted", user.press("Accept everything")
    )


def test_reviewing_starts_at_the_largest_rewrite_even_if_it_waits_for_an_opset():
    user = User(explore(rules=["zero_bias", "groupnorm"]))
    user.press("Overview")
    user.press("Start reviewing")
    assert "Fuse GroupNorm waiting" in user.text("intro")


def test_a_cell_opens_at_the_first_rule_of_the_list_even_if_it_waits():
    assert "Fuse GroupNorm waiting" in User(explore(rules=["groupnorm", "zero_bias"])).text("intro")


def test_what_waits_for_an_opset_is_counted_and_leads_to_a_target():
    user = User(explore(model("a = Identity(x)" + hardswish("a"), opset=13)))
    assert "A newer opset is needed for hardswish. Say where the model will run" in user.press("Overview")
    assert "Accepted 1 match. 1 match waits for a newer opset." in user.press("Accept everything")
    user.press("Any runtime for opset 14")
    assert "Accepted 1 match" in user.press("Accept everything")
    assert ops(user.view.session.to_proto()) == {"HardSwish": 1}


@pytest.mark.parametrize(
    "labels",
    [
        {"/stem/act/Div": "/stem/act/Div", "/block1/act/Div": "/block1/act/Div"},
        {
            "/embeddings/LayerNorm/Mul": "embeddings",
            "/encoder/layer.0/attention/output/LayerNorm/Mul": "layer.0 / attention",
            "/encoder/layer.0/output/LayerNorm/Mul": "layer.0 / output",
            "/encoder/layer.1/attention/output/LayerNorm/Mul": "layer.1 / attention",
            "/encoder/layer.1/output/LayerNorm/Mul": "layer.1 / output",
        },
        {"/model/layers.0/self_attn/Mul": "Mul", "/model/layers.0/self_attn/Mul_1": "Mul_1"},
        {"/model/layers.0/self_attn/Softmax": "model / layers.0 / self_attn / Softmax"},
        {"a_long_name_without_any_folders": "a_long_name_without_any_folders", "/": "/"},
        {
            "node_scaled_dot_product_attention": "…attention",
            "node_scaled_dot_product_attention_1": "…attention_1",
        },
    ],
)
def test_rows_are_named_by_what_tells_them_apart(labels):
    assert distinct_parts(tuple(labels)) == list(labels.values())


def test_a_long_kind_keeps_the_operators_that_tell_it_apart():
    start = "Shape, Gather, Unsqueeze, Concat"
    names = (f"{start}, Div, Reshape → Slice", f"{start}, Mul ×2, Reshape → Slice", "Cast → nothing")
    assert list(shortened_kinds(names).values()) == [
        "… Shape, Div, Reshape → Slice",
        "… Shape, Mul ×2, Reshape → Slice",
        "Cast → nothing",
    ]
    quantised = "MatMul → DynamicQuantizeLinear, Mul ×2, MatMulInteger, Cast"
    assert shortened_kinds((quantised,))[quantised] == "MatMul → … DynamicQuantizeLinear, Cast"


def test_the_header_counts_a_rejection_whose_site_has_gone():
    user = User(explore(model("a = Neg(x) b = Neg(x) c = Neg(x) y = Sum(a, b, c)"), "duplicate"))
    session = user.view.session
    session.add_rules(NegAsProduct)
    session.reject(session.matches("duplicate")[0])
    session.accept(session.matches("neg_as_product")[1])
    assert "1 accepted, 1 rejected" in user.text("header")


class NegAsProduct(Rule):
    x = Tensor()
    pattern = op.Neg(x)

    def replacement(self):
        return self.x * -1


def test_an_upgrade_is_a_button_among_the_checks_and_explains_the_nodes_that_it_adds():
    user = User(
        explore(model("s = ReduceSum<axes = [1]>(x) t = Add(x, s)" + hardswish("t"), opset=11), "hardswish")
    )
    assert "session.upgrade" not in user.press("More")
    assert "That added 1 node" in user.press("Upgrade to opset 14")
    assert "· 7 nodes (+1 by upgrade)" in user.text("header")
    assert user.text("dialog") == ""


def test_a_rule_that_matches_again_afterwards_is_no_conflict():
    class DoubleNeg(Rule):
        x = Tensor()
        pattern = op.Neg(op.Neg(x))

        def replacement(self):
            return op.Neg(self.x * -1)

    user = User(explore(model("a = Neg(x) y = Neg(a)"), [DoubleNeg, NegAsProduct]))
    assert "Enables neg_as_product" in user.text("intro")
    assert "Conflicts" not in user.text("intro")


def test_a_rank_that_is_unknown_elsewhere_makes_no_site_odd():
    body = "hidden = local.unknown(x)" + "".join(hardswish("hidden", name) for name in "abc") + hardswish()
    proto = model(body)
    for name in ("hidden", "a", "b", "c"):
        proto.graph.value_info.add(name=name).type.tensor_type.elem_type = 1
    user = User(explore(proto, "hardswish"))
    assert "0 / 4" in user.text("side") and "odd" not in user.text("side")


def test_a_large_model_shows_its_first_diagrams_before_every_rule_is_asked():
    session = Session(chain(600))
    with review_of(session).lock:  # Holds back the work in the background.
        view = explore(session)
        first = view._areas
    view._driver.wait()
    assert "<svg" in first["stage"]
    assert "Finding the other matches" in first["intro"]
    assert "92 to review" in view._areas["header"]
    assert view._areas["stage"] == first["stage"]


@pytest.mark.parametrize("text", ["block2 clip", "Fuse HardSwish block2", "hardswish  BLOCK2"])
def test_the_filter_takes_several_words_and_a_rules_title(text):
    user = User(explore())
    assert "Fuse HardSwish match 1 of 1 · /block2/act/Div" in user.press("review.filter", text=text)


def test_a_look_at_blocked_sites_leaves_the_filter_alone():
    user = User(explore(target=18))
    assert "blocked" in user.send("review.open_rule", rule="groupnorm", show="blocked").split("match 1 of")[0]
    assert user.find("review.filter").fields["show"] == "matches"
    assert "match 1 of 3" in user.press("hardswish")


def test_a_match_that_overlaps_a_rejected_site_says_so_and_is_no_work_that_is_left():
    view = explore(
        model("a = Cast<to = 1>(x) b = Cast<to = 1>(x) y = Add(a, b)"), ["no_op_cast", "duplicate"]
    )
    user = User(view)
    view.session.reject(view.session.matches("no_op_cast")[1])
    assert "1 rejected, 1 to review" in user.text()
    assert "This overlaps a site that you rejected" in user.press("duplicate")


def test_an_odd_site_names_element_types():
    casts = " ".join(f"c{i} = Cast<to = 1>(x)" for i in range(4))
    body = f"{casts} i = Cast<to = 7>(x) j = Cast<to = 7>(i) k = Cast<to = 1>(j) y = Sum(c0, c1, c2, c3, k)"
    user = User(explore(model(body), ["no_op_cast"]))
    assert "here Cast to = i64" in user.press("Previous")
