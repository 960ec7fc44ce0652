"""Several outputs, several results, optional and variadic holes, `@`, `unshared` and `...`, from end to end."""

import numpy as np
import onnx
import pytest

import explorer
from explorer import Const, ExplorerError, Rule, Scalar, Session, Tensor, Tensors, op, require, unshared
from explorer.matching.authoring.holes import Setting
from explorer.rulebook.rule import proposer_of
from explorer.views.diagrams import pictures
from tests.helpers import assert_same_outputs, blocked_because, model, noise, ops

X = {"x": noise(2, 4)}
WEIGHTS = "float[4,4] w = {1,2,3,4, 0,1,0,1, -1,0,2,0, 3,1,0,0}, float[4] b = {1, 2, 3, 4}"


class SwapHalves(Rule):
    x = Tensor()
    first, second = op.Split(x, axis=-1).outputs(2)
    pattern = op.Concat(-second, first, axis=-1)

    def replacement(self):
        first, second = op.Split(-self.x, axis=-1).outputs(2)
        return op.Concat(second, -first, axis=-1)


class NegateFirst(Rule):
    x = Tensor()
    first, second = op.Split(-x, axis=-1).outputs(2)
    pattern = first

    def replacement(self):
        first, second = op.Split(self.x, axis=-1).outputs(2)
        return {self.first: -first, self.second: -second}


class SkipNorm(Rule):
    x, skip = Tensor(), Tensor()
    scale = Const()
    epsilon = Scalar(example=1e-5)
    total = x + skip
    pattern = op.LayerNormalization(total, scale, epsilon=epsilon)

    def replacement(self):
        fused = op["com.microsoft"].SkipLayerNormalization(
            self.x, self.skip, self.scale, epsilon=self.epsilon
        )
        y, _, _, total = fused.outputs(4)
        return {self.pattern: y, self.total: total}


class FlattenConcat(Rule):
    before, inner, after = Tensors(), Tensors(), Tensors()
    axis = Scalar(example=0)
    pattern = op.Concat(*before, op.Concat(*inner, axis=axis), *after, axis=axis)

    def replacement(self):
        return op.Concat(*self.before, *self.inner, *self.after, axis=self.axis)


class Linear(Rule):
    x = Tensor(example=(2, 4))
    w, b = Const(example=(4, 4)), Const()
    product = unshared(x @ w)
    pattern = product + b

    def replacement(self):
        return op.Gemm(self.x, self.w, self.b)


class NegatedGemm(Rule):
    x = Tensor(example=(2, 4))
    w = Const(example=(4, 4))
    b = Tensor(default=None, example=(4,))
    pattern = -op.Gemm(x, w, b)

    def replacement(self):
        return op.Gemm(self.x, self.w, self.b, alpha=-1.0, beta=-1.0)


def accept_one(proto, rule, feed=X):
    """The rewritten model, once it has been checked and run, and undoing has given the original."""
    session = Session(proto, [rule])
    (match,) = session.matches()
    assert match.compare().verdict == "agrees"
    session.accept(match)
    result = session.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert_same_outputs(proto, result, feed)
    session.undo()
    assert session.to_proto() == proto
    return result


def explained(proto, rule, at=None):
    return [(d.node, str(d)) for d in Session(proto, [rule]).why_not(rule, at)[0].differences]


@pytest.mark.parametrize("rule", [SwapHalves, NegateFirst, SkipNorm, FlattenConcat, Linear, NegatedGemm])
def test_the_example_is_valid_matches_and_agrees(rule):
    onnx.checker.check_model(example := rule.example(), full_check=True)
    (match,) = Session(example, [rule]).matches()
    assert match.compare().verdict == "agrees"
    assert "<svg" in rule._repr_html_()


def test_an_example_has_every_result_as_an_output():
    assert [output.name for output in SkipNorm.example().graph.output] == ["y", "total"]
    assert [output.name for output in NegateFirst.example().graph.output] == ["y", "second"]


@pytest.mark.parametrize(
    ("rule", "lines", "arrows"),
    [
        (SwapHalves, {"Split": ["axis = -1", "2 outputs"]}, {"output 1: first", "output 2: second"}),
        (FlattenConcat, {"inner": ["any number"]}, set()),
        (Linear, {"MatMul": ["B = w", "nothing else reads this"]}, {"product"}),
        (NegatedGemm, {"b": ["optional"]}, set()),
    ],
)
def test_the_pattern_is_drawn(rule, lines, arrows):
    diagram = pictures.pattern(proposer_of(rule), "Pattern")
    assert {box.title: box.lines for box in diagram.boxes if box.title in lines} == lines
    assert {text for _, _, text in diagram.arrows if text} == arrows
    assert "<svg" in diagram.svg


def test_the_new_forms_add_no_members_to_the_public_classes():
    for name in ("Expr", "Tensor", "Tensors", "Const", "Scalar", "Ints"):
        item = explorer.near(1) if name == "Expr" else getattr(explorer, name)()
        assert [member for member in dir(item) if not member.startswith("_")] == []


# Several outputs

SWAP = "a, c = Split<axis = -1, num_outputs = 2>(x) n = Neg(c) y = Concat<axis = -1>(n, a)"


@pytest.mark.parametrize(("opset", "body"), [(18, SWAP), (13, SWAP.replace(", num_outputs = 2", ""))])
def test_a_split_is_matched_and_built_at_any_opset(opset, body):
    assert ops(accept_one(model(body, opset=opset), SwapHalves)) == {"Split": 1, "Neg": 2, "Concat": 1}


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("Neg(c)", "Neg(a)", ("n", "n reads output 1 of a; the rule needs output 2.")),
        ("a, c = Split<axis = -1, num_outputs = 2>", "a, c, d, e = Split<axis = -1, num_outputs = 4>", ("a", "a has 4 outputs; the rule needs 2.")),
        ("Neg(c)", "Neg(x)", ("n", "n reads x; the rule needs output 2 of a Split.")),
        ("n = Neg(c)", "r = Relu(c) n = Neg(r)", ("r", "r, a Relu, stands between c and n; the rule has no such node.")),
    ],
)  # fmt: skip
def test_a_wrong_output_is_explained(old, new, difference):
    proto = model(SWAP.replace(old, new), outputs="float[2,N] y")
    assert Session(proto, [SwapHalves]).matches() == []
    assert explained(proto, SwapHalves) == [difference]


def test_the_outputs_of_two_different_splits_are_not_those_of_one():
    body = SWAP.replace("n = Neg(c)", "r = Relu(x) d, e = Split<axis = -1, num_outputs = 2>(r) n = Neg(e)")
    assert Session(model(body), [SwapHalves]).matches() == []


def test_a_pattern_may_end_in_a_later_output():
    class LastHalf(Rule):
        x = Tensor()
        _, pattern = op.Split(x, axis=1).outputs(2)

        def replacement(self):
            return op.Slice(self.x, [2], [4], [1])

    split = "a, y = Split<axis = 1, num_outputs = 2>(x)"
    assert ops(accept_one(model(split, outputs="float[2,2] y"), LastHalf))["Split"] == 0
    both = model(split, outputs="float[2,2] y, float[2,2] a")
    assert "also makes a, which is in use" in blocked_because(both, LastHalf)


@pytest.mark.parametrize("maker", ["Split<axis = 1, num_outputs = 2>(x)", "TopK(x, k)"])
def test_a_copy_beside_its_original_keeps_the_outputs_that_its_operator_needs(maker):
    class Copy(Rule):
        x = Tensor()
        first = (op.Split | op.TopK)(x, ...)
        pattern = -first

        def replacement(self):
            return self.first.replace(axis=-1) * -1

    body = f"a, c = {maker} y = Neg(a)"
    accept_one(model(body, outputs="float[2,2] y, float[2,2] a", constants="int64[1] k = {2}"), Copy)


def test_a_rewrite_enables_a_match_through_a_later_output():
    class SplitFromSlices(Rule):
        x = Tensor()
        pattern = op.Relu(x)

        def replacement(self):
            return op.Split(op.Concat(self.x, op.Abs(self.x), axis=-1), axis=-1).outputs(2)[1]

    class NegatedSecond(Rule):
        x = Tensor()
        pattern = -op.Split(x, axis=-1).outputs(2)[1]

        def replacement(self):
            return op.Split(-self.x, axis=-1).outputs(2)[1]

    session = Session(model("r = Relu(x) y = Neg(r)"), [SplitFromSlices, NegatedSecond])
    session.accept(*session.matches())
    assert [match.rule for match in session.matches()] == ["negated_second"]


# Several results

RESIDUAL = "r = Relu(x) s = Add(x, r) y = LayerNormalization(s, b)"
X3 = {"x": noise(2, 3, 4)}


def residual(body, outputs="float[2,3,4] y, float[2,3,4] z"):
    return model(body, "float[2,3,4] x", outputs, WEIGHTS)


@pytest.mark.parametrize(
    "body", [f"{RESIDUAL} z = Mul(s, y)", RESIDUAL.replace("y =", "z = Neg(s) y ="), "r = Relu(x) z = Add(x, r) y = LayerNormalization(z, b)"]
)  # fmt: skip
def test_a_further_result_serves_the_other_readers_of_an_inner_value(body):
    result = accept_one(residual(body), SkipNorm, X3)
    assert (ops(result)["Add"], ops(result)["com.microsoft.SkipLayerNormalization"]) == (0, 1)


def test_every_output_of_a_node_can_be_a_result():
    body = "n = Neg(x) y, z = Split<axis = -1, num_outputs = 2>(n)"
    assert ops(accept_one(model(body, outputs="float[2,2] y, float[2,2] z"), NegateFirst))["Neg"] == 2


class Doubled(Rule):
    x, y = Tensor(), Tensor()
    twice = x + x
    pattern = op.Relu(twice) * y

    def replacement(self):
        return {self.pattern: op.Relu(self.x) * self.y * 2, self.twice: op.Sum(self.x, self.x)}


def test_a_further_result_that_nothing_reads_is_not_built():
    assert ops(accept_one(model("t = Add(x, x) r = Relu(t) y = Mul(r, x)"), Doubled))["Sum"] == 0


def test_the_site_s_own_nodes_do_not_keep_a_replacement_from_its_place():
    body = "t = Add(x, x) r = Relu(t) late = Exp(x) y = Mul(r, late) z = Neg(t)"
    result = accept_one(model(body, outputs="float[2,4] y, float[2,4] z"), Doubled)
    assert (ops(result)["Add"], ops(result)["Sum"]) == (0, 1)


def test_results_that_cannot_be_ordered_are_blocked_until_the_early_reader_goes():
    class SubtractItself(Rule):
        x = Tensor()
        pattern = x - x

        def replacement(self):
            return np.zeros(self.x.shape.sizes, np.float32)

    body = "t = Add(x, x) early = Sub(t, t) r = Relu(t) late = Exp(x) y = Mul(r, late) z = Add(early, t)"
    session = Session(model(body, outputs="float[2,4] y, float[2,4] z"), [Doubled, SubtractItself])
    (miss,) = session.why_not(Doubled)
    assert "one result is read before all inputs are ready" in str(miss)
    session.accept(*session.matches())
    assert [match.rule for match in session.matches()] == ["doubled"]


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        (lambda m: {m.twice: m.x * 2}, "add self.pattern as a key"),
        (lambda m: {m.pattern: m.x, m.x: m.y}, "x is not made by an operator of the pattern"),
        (lambda m: {m.pattern: m.x, Doubled.twice: m.y}, "is `self.` missing?"),
        (lambda m: (m.x * 2, m.y), "Several results need their places"),
        (lambda m: {m.pattern: m.twice * m.y, m.twice: m.x * 2}, "reads t, which it defines"),
        (lambda m: {m.pattern: m.x, m.twice: op.Transpose(m.x)}, "t is f32[2,4] and would be f32[4,2]"),
    ],
)
def test_wrong_results_are_blocked(returned, reason):
    class Wrong(Doubled):
        replacement = returned

    proto = model("t = Add(x, x) r = Relu(t) y = Mul(r, x)", outputs="float[2,4] y, float[2,4] t")
    assert reason in blocked_because(proto, Wrong)


# Optional and variadic holes


@pytest.mark.parametrize("inputs", ["x, w", "x, w, b"])
def test_an_optional_hole_is_passed_on_whether_or_not_it_is_filled(inputs):
    (gemm,) = accept_one(model(f"g = Gemm({inputs}) y = Neg(g)", constants=WEIGHTS), NegatedGemm).graph.node
    assert ", ".join(gemm.input) == inputs


@pytest.mark.parametrize(
    ("outer", "flat"), [("i", "x r"), ("i, n", "x r n"), ("n, i", "n x r"), ("n, r, i, x, n", "n r x r x n")]
)
def test_variadic_holes_take_any_number_of_inputs(outer, flat):
    body = f"r = Relu(x) n = Neg(x) i = Concat<axis = 0>(x, r) y = Concat<axis = 0>({outer})"
    result = accept_one(model(body, outputs="float[N,4] y"), FlattenConcat)
    assert " ".join(result.graph.node[-1].input) == flat


def test_a_concat_of_a_thousand_is_matched():
    body = f"i = Concat<axis = 0>(x, x) y = Concat<axis = 0>({'x, ' * 1000} i)"
    session = Session(model(body, outputs="float[N,4] y"), [FlattenConcat])
    assert session.accept_all() == 1
    assert len(session.to_proto().graph.node[0].input) == 1002


def test_a_miss_beside_variadic_holes_is_explained():
    body = "i = Concat<axis = 1>(x, x) r = Relu(i) y = Concat<axis = 0>(r, i)"
    assert explained(model(body, outputs="float[4,8] y"), FlattenConcat) == [
        ("i", "The axis of i is 1; the rule needs the same axis as elsewhere, 0.")
    ]


def test_a_variadic_hole_that_occurs_twice_needs_the_same_inputs():
    class Range(Rule):
        parts = Tensors()
        pattern = op.Max(*parts) - op.Min(*parts)

        @require("there are two")
        def is_pair(self):
            return len(self.parts) == 2

        def replacement(self):
            return op.Abs(self.parts[0] - self.parts[1])

    def spread(greatest, least):
        return model(f"r = Neg(x) top = Max({greatest}) low = Min({least}) y = Sub(top, low)")

    assert ops(accept_one(spread("x, r", "x, r"), Range))["Abs"] == 1
    assert explained(spread("x, r", "x, x"), Range) == [
        ("low", "low reads (x, x); the rule needs the same parts as elsewhere, (x, r).")
    ]
    assert "parts is (f32[2,4])" in blocked_because(spread("x", "x"), Range)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: op.Concat(*Tensors(), *Tensors(), *Tensors()), "use two at most"),
        (lambda: Tensors() | Tensor(), r"write it as in op.Concat\(\*parts\)"),
        (lambda: op.Concat((Tensor(), Tensor()), axis=0), r"spread them with a \*"),
        (lambda: op.Relu(Tensor()).outputs(2), "Relu cannot have 2 outputs; its outputs are Y"),
        (lambda: op.Split(Tensor()).outputs(0), "give a whole number"),
        (lambda: unshared(3), "A number has no readers"),
    ],
)
def test_a_misused_form_says_how_to_write_it(write, message):
    with pytest.raises(ExplorerError, match=message):
        write()


def test_a_new_kind_of_hole_is_one_class():
    class Floats(Setting):
        _wanted = "a short list of floats"
        _usual_example = (1.0, 2.0, 3.0, 4.0)

        def _suits(self, dtype, shape):
            return len(shape) == 1 and shape[0] <= 8 and dtype.kind == "f"

        def _convert(self, array):
            return array.tolist()

    class AddNegated(Rule):
        x, shift = Tensor(), Floats()
        pattern = x - shift

        def replacement(self):
            return self.x + [-number for number in self.shift]

    assert ops(accept_one(AddNegated.example(), AddNegated, X3))["Add"] == 1
    assert explained(model("y = Sub(x, two)"), AddNegated, "y") == [
        ("y", "The operand of y is 2; the rule needs a short list of floats.")
    ]


# `@` and `unshared`

LINEAR = "p = MatMul(x, w) y = Add(p, b)"


def test_at_is_matmul_in_patterns_and_replacements():
    class Premultiply(Rule):
        x, w = Tensor(), Const()
        pattern = -(w @ x)

        def replacement(self):
            return -self.w.array @ self.x

    proto = model("p = MatMul(m, x) y = Neg(p)", constants="float[2,2] m = {1, 2, 3, 4}")
    assert [(n.op_type, n.input[1]) for n in accept_one(proto, Premultiply).graph.node if n.input] == [
        ("MatMul", "x")
    ]


@pytest.mark.parametrize(
    ("more", "output", "detail"),
    [
        ("z = Neg(p)", "z", "p is also read by z"),
        ("", "p", "p is an output of the main graph"),
        ("z = If(yes) <then_branch = t () => (float[2,4] u) { u = Neg(p) }, else_branch = e () => (float[2,4] v) { v = Abs(x) }>", "z", "p is also read by u"),
    ],
)  # fmt: skip
def test_another_reader_blocks_an_unshared_part(more, output, detail):
    assert ops(accept_one(model(LINEAR, constants=WEIGHTS), Linear)) == {"Gemm": 1}
    outputs, constants = f"float[2,4] y, float[2,4] {output}", WEIGHTS + ", bool yes = {1}"
    proto = model(f"{LINEAR} {more}", outputs=outputs, constants=constants)
    assert Session(proto, [Linear]).matches() == []
    assert explained(proto, Linear) == [("p", f"Needs: nothing else reads product ({detail}).")]


def test_unshared_follows_readers_that_other_rewrites_remove_and_add():
    class KnownShape(Rule):
        x = Tensor()
        pattern = op.Shape(x)

        def replacement(self):
            return list(self.x.shape.sizes)

    session = Session(model(f"{LINEAR} z = Shape(p)", outputs="float[2,4] y, int64[2] z", constants=WEIGHTS), [Linear, KnownShape])  # fmt: skip
    (shape,) = session.matches()
    session.accept(shape)
    assert [match.rule for match in session.matches()] == ["linear"]
    session.undo()
    assert [match.rule for match in session.blocked()] == ["linear"]


def test_unshared_notices_a_reader_that_a_rewrite_adds():
    class Distribute(Rule):
        a, b = Tensor(), Const()
        pattern = -(a + b)

        def replacement(self):
            return op.Sub(-self.a, self.b)

    proto = model(f"{LINEAR} z = Neg(y)", outputs="float[2,4] y, float[2,4] z", constants=WEIGHTS)
    session = Session(proto, [Linear, Distribute])
    assert len(session.matches()) == 2
    session.accept(*session.matches("distribute"))
    assert (session.matches(), [match.rule for match in session.blocked()]) == ([], ["linear"])


def test_a_weight_can_be_unshared():
    class Negate(Rule):
        x, w = Tensor(), Const()
        pattern = -(x @ unshared(w))

        def replacement(self):
            return self.x @ -self.w.array

    body = "p = MatMul(x, w) y = Neg(p)"
    accept_one(model(body, constants=WEIGHTS), Negate)
    assert "nothing else reads w (w is also read by z)" in blocked_because(
        model(f"{body} z = MatMul(y, w)", outputs="float[2,4] z", constants=WEIGHTS), Negate
    )


# `...`


def open_gemm(result):
    class OpenGemm(Rule):
        x, w = Tensor(), Tensor()
        gemm = op.Gemm(x, w, ...)
        pattern = -gemm
        replacement = result

    return OpenGemm


GEMM = model("g = Gemm(x, w, b) y = Neg(g)", constants=WEIGHTS)


def test_an_input_that_the_dots_let_through_is_not_lost_silently():
    forgetful = open_gemm(lambda m: -(m.x @ m.w))
    assert explained(GEMM, forgetful) == [
        ("g", "Needs: no input that `...` let through is lost (g also reads b as its C, and the replacement does not).")
    ]  # fmt: skip
    assert "keep it with replace()" in blocked_because(GEMM, forgetful)
    accept_one(model("g = Gemm(x, w) y = Neg(g)", constants=WEIGHTS), forgetful)


def test_an_input_is_lost_even_if_the_replacement_reads_its_value_for_another_reason():
    proto = model("g = Gemm(x, w, x) y = Neg(g)", constants=WEIGHTS)
    assert "g also reads x as its C" in blocked_because(proto, open_gemm(lambda m: -(m.x @ m.w)))


@pytest.mark.parametrize(
    "result",
    [
        lambda m: m.gemm.replace(alpha=-1.0, beta=-1.0),
        lambda m: m.gemm * -1,
        lambda m: -(m.x @ m.w + m.gemm.inputs[2]),
        lambda m: op.Gemm(m.x, m.w, -m.gemm.inputs[2].array, alpha=-1.0),
        lambda m: op.Gemm(m.x, m.w, explorer.computed(np.negative, m.gemm.inputs[2]), alpha=-1.0),
    ],
)
def test_an_input_may_be_carried_kept_or_used(result):
    accept_one(GEMM, open_gemm(result))
