"""One formula matches every spelling of itself, and nothing else."""

from itertools import permutations

import pytest

from explorer import (
    Axes,
    ExplorerError,
    Rule,
    Session,
    Tensor,
    mean,
    op,
    product_of,
    require,
    rsqrt,
    see_through,
    square,
    sum_of,
    unshared,
)
from tests.helpers import assert_same_outputs, model, noise, ops

NUMBERS = """float one = {1}, float half = {0.5}, float four = {4}, float quarter = {0.25},
             float minus_half = {-0.5}, int64[1] last = {-1}, int64[1] first = {0}, int64[1] third = {2}"""
x = Tensor()


def rule(formula, **members):
    """Its replacement is wrong. It serves to see what matches."""
    return type(
        "Probe", (Rule,), {"pattern": formula, "replacement": lambda self: op.Abs(self.x), "x": x, **members}
    )


def session(body, formula, shape="float[2,3,4]", **members):
    return Session(model(body, f"{shape} x", "float[?,?,?] y", NUMBERS, 18), rules=[rule(formula, **members)])


def matched(body, formula):
    return [list(match.nodes) for match in session(body, formula).matches()]


@pytest.mark.parametrize(("combine", "name"), [(product_of, "Mul"), (sum_of, "Add")])
def test_four_operands_in_any_order_and_bracketing(combine, name):
    formula = combine(op.Sin(x), op.Cos(x), x, 2)
    for a, b, c, d in permutations(["s", "c", "x", "two"]):
        start = f"s = Sin(x) c = Cos(x) p = {name}({a}, {b})"
        assert matched(f"{start} q = {name}({c}, p) y = {name}(q, {d})", formula)
        assert matched(f"{start} q = {name}({c}, {d}) y = {name}(p, q)", formula)
        assert not matched(f"{start} q = {name}({c}, {a}) y = {name}(p, q)", formula)


@pytest.mark.parametrize(
    ("body", "formula", "is_found"),
    [
        ("y = Div(x, two)", product_of(x, 0.5), True),
        ("y = Div(two, x)", product_of(x, 0.5), False),
        ("y = Div(x, half)", product_of(x, 0.5), False),
        ("y = Mul(half, x)", product_of(x, over=2), True),
        ("y = Mul(two, x)", product_of(x, over=2), False),
        ("s = Sin(x) r = Reciprocal(s) y = Mul(r, x)", product_of(x, over=op.Sin(x)), True),
        ("s = Sin(x) y = Div(s, x)", product_of(x, over=op.Sin(x)), False),
        ("s = Mul(x, x) y = Mul(x, s)", product_of(x, x, x), True),
        ("r = Sqrt(x) k = Div(two, r) y = Mul(x, k)", product_of(x, rsqrt(x), 2), True),
        ("r = Pow(x, minus_half) y = Mul(x, r)", product_of(x, rsqrt(x)), True),
        ("r = Sqrt(x) i = Div(one, r) y = Mul(x, i)", product_of(x, rsqrt(x)), True),
        ("r = Sqrt(x) y = Mul(x, r)", product_of(x, rsqrt(x)), False),
    ],
)
def test_dividing_and_multiplying(body, formula, is_found):
    assert bool(matched(body, formula)) == is_found


@pytest.mark.parametrize(
    ("body", "axes"),
    [
        ("q = Pow(x, two) y = ReduceMean(q, third)", (-1,)),
        ("q = Mul(x, x) y = ReduceMean(q, first)", (-3,)),
        ("q = Mul(x, x) y = ReduceMean(q)", (-3, -2, -1)),
        ("q = Mul(x, x) y = GlobalAveragePool(q)", (-1,)),
        ("q = Mul(x, x) s = ReduceSum(q, last) y = Mul(quarter, s)", (-1,)),
        ("s = ReduceSumSquare(x, first) y = Div(s, two)", (-3,)),
        ("s = ReduceSumSquare(x, last) y = Div(s, two)", None),
        ("s = ReduceSumSquare(x, last) y = Mul(s, four)", None),
    ],
)
def test_a_mean_knows_its_axes_and_its_count(body, axes):
    hole, seen = Axes(), []

    def replacement(self):
        seen.append(self.axes)
        return op.ReduceMean(self.x * self.x, axes=list(self.axes))

    found = session(body, mean(square(x), hole), axes=hole, replacement=replacement)
    if axes is None:
        assert "divided by the number of its elements" in found.blocked()[0].reasons[0]
    else:
        assert found.matches()[0].compare().verdict == "agrees"
        assert seen == [axes]


def test_a_sum_of_an_unknown_number_of_elements_is_not_taken_for_a_mean():
    found = session("s = ReduceSum(x, last) y = Div(s, four)", mean(x, Axes()), shape="float[2,3,N]")
    assert found.blocked()[0].reasons[0].startswith("Cannot tell")


def test_a_sum_along_an_axis_that_a_scalar_lacks_is_no_mean():
    found = session("s = ReduceSum(x, last) y = Div(s, four)", mean(x, Axes()), shape="float")
    assert not found.matches()
    assert not any("IndexError" in reason for reason in found.blocked()[0].reasons)


def test_the_axes_of_an_unsqueeze_count_in_its_result():
    axes = Axes()
    is_last = require("it is the last")(lambda self: self.axes == (-1,))
    probe = rule(
        op.Unsqueeze(x, axes), axes=axes, is_last=is_last, replacement=lambda self: op.Unsqueeze(self.x, [-1])
    )
    assert Session(
        model("y = Unsqueeze(x, third)", outputs="float[2,4,1] y", constants=NUMBERS), rules=[probe]
    ).matches()


COPIED = "a = Identity(x) s = Sin(a) b = Cast<to = 1>(s) c = CastLike(b, x) d = Identity(c) y = Mul(d, x)"


def test_copies_are_seen_through_only_where_the_formula_asks():
    assert not matched(COPIED, op.Sin(x) * x)
    assert not matched(COPIED, see_through(op.Sin(x)) * x)
    (nodes,) = matched(COPIED, see_through(op.Sin(x) * x))
    assert len(nodes) == 6


def test_a_cast_to_another_type_is_no_copy():
    body = "s = Sin(x) h = Cast<to = 10>(s) f = Cast<to = 1>(h) y = Mul(f, x)"
    assert not matched(body, see_through(op.Sin(x) * x))


def test_a_formula_that_sees_through_can_still_name_a_cast():
    body = "s = Sin(x) a = Cast<to = 1>(s) b = Identity(a) y = Neg(b)"
    assert matched(body, see_through(-op.Cast(op.Sin(x), to=1)))


def test_another_reader_of_a_copy_counts_for_unshared():
    body = "s = Sin(x) a = Identity(s) n = Neg(a) y = Add(n, a)"
    assert "also read by" in session(body, see_through(-unshared(op.Sin(x)))).blocked()[0].reasons[0]


def test_a_match_that_another_rewrite_makes_is_found_beyond_copies():
    class Inner(Rule):
        value = Tensor()
        pattern = value * -1

        def replacement(self):
            return -self.value

    class Twice(Rule):
        value = Tensor()
        pattern = see_through(op.Neg(-value))

        def replacement(self):
            return op.Identity(self.value)

    proto = model(
        "m = Mul(x, k) a = Identity(m) b = Identity(a) c = Identity(b) y = Neg(c)", constants="float k = {-1}"
    )
    found = Session(proto, rules=[Inner, Twice])
    assert found.accept_all() == 2
    assert ops(found.to_proto()) == {"Identity": 1}
    assert_same_outputs(proto, found.to_proto(), {"x": noise(2, 4)})


def test_a_near_miss_blames_no_copy():
    (miss,) = session(
        "s = Sin(x) a = Identity(s) m = Max(a, x) y = Tanh(m)", see_through(op.Tanh(op.Sin(x) * x))
    ).why_not("probe")
    assert [difference.summary for difference in miss.differences] == ["Max for Mul"]


@pytest.mark.parametrize("write", [lambda: product_of(x), lambda: sum_of(*[x] * 6), lambda: mean(x, [-1])])
def test_a_misused_piece_says_so(write):
    with pytest.raises(ExplorerError, match=r"takes 2 to 5|needs a hole"):
        write()


@pytest.mark.parametrize(
    ("formula", "body", "matches"),
    [
        (x * 4 | x * 0.5, "y = Mul(half, x)", 1),
        (x * 4 | x * 0.5, "y = Mul(x, quarter)", 0),
        (x * 4, "copy = Identity(four)  y = Mul(x, copy)", 1),
        (x * 4 | x * op.Relu(x), "r = Relu(x)  y = Mul(x, r)", 1),
        (x * 4 | op.Relu(x), "y = Relu(x)", 1),
    ],
)
def test_a_number_that_one_spelling_ends_in_rules_out_no_other(formula, body, matches):
    assert len(session(body, formula).matches()) == matches
