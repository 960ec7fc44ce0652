"""The model is the original plus the decisions, whatever the fast paths did."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from explorer import Session
from explorer.api.session import review_of
from explorer.demo import demo_model
from explorer.review.index.match_index import MatchIndex
from explorer.rulebook.catalog import installed
from explorer.rulebook.checks import State
from tests.editing_rules import NegatedConstant, NoIdentity, TimesOne
from tests.helpers import NORM, hardswish, layernorm, model

CATALOG = installed().extended([NoIdentity, TimesOne, NegatedConstant])
TANGLE = f"""
    {layernorm("x", "a")}  second = Mul(a_norm, bias)
    s = Add(a, three)  c = Clip(s, zero, six)  g = Div(c, six)  h = Mul(g, a)
    n, mean = LayerNormalization(h, scale)  early = Neg(mean)  biased = Add(n, bias)
    f = ConstantOfShape<value = float[1] {{3}}>(one)  top = Mul(f, two)  minus = Neg(f)  less = Abs(minus)
    b = If(yes) <then_branch = p () => (float[2,4] t) {{ {hardswish("biased", "t")} }},
                 else_branch = q () => (float[2,4] e) {{ inner = Neg(top) e = Add(x, inner) }}>
    y = Sum(b, second, early, less)
"""
MODELS = [demo_model(), model(TANGLE, constants=f"{NORM}, int64[1] one = {{1}}, bool yes = {{1}}")]
REMOVABLE = f"""
    i = Identity(x)  j = Mul(i, unit)  r = Relu(j)  k = Identity(r)  low = Neg(bias)  high = Neg(low)
    s = Add(k, three)  t = Identity(s)  top = Identity(six)  c = Clip(t, zero, top)  g = Mul(c, r)  h = Div(g, six)
    flag = Identity(yes)
    b = If(flag) <then_branch = p () => (float[2,4] u) {{ {hardswish("h", "w")} v = Mul(w, unit) u = Identity(v) }},
                  else_branch = q () => (float[2,4] e) {{ e = Mul(k, unit) }}>
    sum = Sum(b, k, k, high)  y = Identity(sum)  z = Mul(y, unit)  echo = Identity(i)
"""
OUTPUTS = "float[2,4] y, float[2,4] z, float[2,4] echo"
MODELS += [model(REMOVABLE, outputs=OUTPUTS, constants=f"{NORM}, float unit = {{1}}, bool yes = {{1}}")] * 2
MODELS += [
    onnx.load(Path(__file__).parents[2] / "cases/structure" / f"{name}.onnxtxt")
    for name in ("all_families", "function_called_twice")
]
UNTIDY = """
    s = Shape(x)  n = Gather(s, i0)  un = Unsqueeze(n, at0)  r = Relu(x)  again = Relu(x)  third = Relu(x)
    t = Shape(r)  m = Gather(t, i0)  um = Unsqueeze(m, at0)  width = Gather(t, at1)  half = Div(width, i2)
    to = Concat<axis = 0>(um, half, half)  cut = Reshape(again, to)  back = Reshape(cut, s)
    wide = Concat<axis = 0>(un, width)  same = Reshape(third, wide)
    product = Mul(two, three)  a = Add(r, product)  b = Add(again, six)  c = Add(third, product)
    p, q = Split<axis = 1, num_outputs = 2>(a)  u, v = Split<axis = 1, num_outputs = 2>(c)  z = Concat<axis = 1>(q, u)
    big = Transpose(large)  also = Transpose(large)  inner = MatMul(b, big)  twice = MatMul(b, also)
    both = Add(inner, twice)  total = ReduceSum(both, at1)  y = Sum(back, same, z, total)
"""
LISTS = "int64 i0 = {0}, int64 i2 = {2}, int64[1] at0 = {0}, int64[1] at1 = {1}"
LARGE = f"float[300,4] large = {{{', '.join(['1'] * 1200)}}}"
MODELS += [model(UNTIDY, "float[N,4] x", "float[N,4] y", f"{LISTS}, {LARGE}")] * 3
index = st.integers(0, 50)


def listed(index):
    """A match on a node and one on its rewired copy have the same id, so ids alone would not tell."""
    assert all(index.is_current(match) for state in State for match in index.by_state(state))
    return [
        [match.id for match in index.by_state(state)] for state in ("ready", "waiting", "blocked", "rejected")
    ]


class Review(RuleBasedStateMachine):
    @initialize(proto=st.sampled_from(MODELS))
    def open(self, proto):
        self.original = proto.SerializeToString()
        self.session = Session(proto, CATALOG)

    @precondition(lambda self: self.session.matches())
    @rule(i=index, action=st.sampled_from(["accept", "accept", "accept", "reject", "effects"]))
    def decide(self, i, action):
        matches = self.session.matches()
        getattr(self.session, action)(matches[i % len(matches)])

    @rule(
        name=st.sampled_from(
            [None, "fill", "layernorm", "hardsigmoid", "groupnorm_ort", "duplicate", NoIdentity]
        )
    )
    def accept_all(self, name):
        self.session.accept_all(name)

    @rule(opset=st.sampled_from(["auto", 21]))
    def upgrade(self, opset):
        self.session.upgrade(opset)

    @rule(action=st.sampled_from(["undo", "undo", "redo"]))
    def travel(self, action):
        getattr(self.session, action)()

    @precondition(lambda self: self.session.decisions)
    @rule(i=index)
    def take_back(self, i):
        before = self.session.decisions
        warned = self.session.dependents(decision := before[i % len(before)])
        assert self.session.take_back(decision) == warned
        assert len(self.session.decisions) == len(before) - 1 - len(warned)

    @invariant()
    def equals_a_replay_and_a_fresh_scan(self):
        replayed, working = Session(self.original, CATALOG), review_of(self.session).model
        with TemporaryDirectory() as folder:
            self.session.save_recipe(recipe := Path(folder, "recipe.json"))
            replayed.replay(recipe)
        onnx.checker.check_model(result := self.session.to_proto(), full_check=True)
        assert result.SerializeToString() == replayed.to_proto().SerializeToString()
        assert (
            listed(review_of(self.session).index)
            == listed(MatchIndex(working.graph, CATALOG, working.rejected))
            == listed(review_of(replayed).index)
        )

    def teardown(self):
        if hasattr(self, "session"):
            while self.session.undo():
                pass
            assert self.session.to_proto().SerializeToString() == self.original


@pytest.mark.parametrize("reviews", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_any_sequence_of_steps(reviews):
    run_state_machine_as_test(Review, settings=settings(max_examples=reviews, stateful_step_count=20))
