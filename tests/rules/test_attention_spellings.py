"""Attention in other spellings than the usual one ends as one node, which gives what the model gave."""

import itertools

import numpy as np
import onnx
import pytest

from explorer import Session
from tests.helpers import noise, ops, runner
from tests.rules.look_alikes import assert_blocked_for_one_reason
from tests.rules.test_conditions_attention import attention, chosen, feed_for, folded

LOWEST = np.finfo(np.float32).min
# DETR adds positions that it works out from a mask, and has its heads from a -1.
IMAGE = """<ir_version: 11, opset_import: ["" : 23]>
    g (float[batch,4,height,width] x, float[batch,1,height,width] mask) => (float[?,?,?] y)
    <float[4,4,1,1] w = {1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1}, int64[1] last = {-1}, int64[1] two = {2},
     int64[1] end = {9223372036854775807}, int64[3] flat = {0, 0, -1}, int64[2] heads = {-1, 2}, float[0] none = {}> {
    sizes = Shape<start = 2>(x)  own = Shape<end = 2>(mask)  wanted = Concat<axis = 0>(own, sizes)
    resized = Resize(mask, none, none, wanted)  total = Slice(resized, last, end, two)  places = Div(resized, total)
    pf = Reshape(places, flat)  positions = Transpose<perm = [0, 2, 1]>(pf)
    c = Conv(x, w)  cf = Reshape(c, flat)  tokens = Transpose<perm = [0, 2, 1]>(cf)  placed = Add(tokens, positions)
    front = Shape<end = 2>(tokens)  split = Concat<axis = 0>(front, heads)
    qs = Reshape(placed, split)  q = Transpose<perm = [0, 2, 1, 3]>(qs)  k = Transpose<perm = [0, 2, 3, 1]>(qs)
    vs = Reshape(tokens, split)  v = Transpose<perm = [0, 2, 1, 3]>(vs)
    s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, v)  y = Reshape(a, flat) }"""


def fused(proto):
    session = Session(proto)
    session.accept_all()
    left = ops(result := session.to_proto())
    assert (left["Attention"], left["Softmax"]) == (1, 0)
    return result


def assert_gives_the_same(proto, feeds):
    before, after = runner(proto), runner(fused(proto))
    for feed in feeds:
        np.testing.assert_allclose(after(feed)[0], before(feed)[0], 1e-4, 1e-5, strict=True)


def hiding_feeds(proto):
    """Nothing, the future, the padding and everything is hidden. The last token is ordinary, huge or not finite."""
    future, padding = np.tri(3, dtype=bool), np.array([True, True, False])
    for keep, odd in itertools.product([True, future, padding, False], [1, 1e18, np.nan, np.inf]):
        feed = feed_for(proto)
        feed["x"][0, 2, 0], feed["keep"][:] = odd, keep
        yield feed
        yield feed | {"keep": ~feed["keep"]}


@pytest.mark.parametrize("hidden", ["-3.4028235e38", "-inf", "-1e9"])
@pytest.mark.parametrize("order", ["keep, s, hidden", "keep, hidden, s"])
def test_a_where_hides_what_it_hid(order, hidden):
    proto = chosen("keep, s, hidden", order, "-3.4028235e38", hidden)
    assert_gives_the_same(proto, hiding_feeds(proto))


@pytest.mark.parametrize(
    "masks", ["c = Where(keep, s, hidden)  a = Add(c, m)", "b = Add(s, m)  a = Where(keep, b, hidden)"]
)
def test_a_where_competes_with_an_added_mask_as_it_did(masks):
    proto = chosen("a = Where(keep, s, hidden)", masks, "] keep", "] keep, float[2,1,1,3] m")
    left_padding = np.array([[LOWEST, 0, 0], [LOWEST] * 3], np.float32).reshape(2, 1, 1, 3)
    assert_gives_the_same(proto, (feed | {"m": left_padding} for feed in hiding_feeds(proto)))


def test_a_condition_that_is_expanded_to_the_scores_does_not_keep_them():
    proto = chosen("a = Where(keep,", "sizes = Shape(s)  e = Expand(keep, sizes)  a = Where(e,")
    session = Session(proto, "attention")
    assert session.matches()[0].compare().verdict == "agrees"
    session.accept_all()
    assert ops(session.to_proto())["MatMul"] == 0


def test_a_where_in_float16_is_blocked():
    halves = """h = Cast<to = 10>(x)  g16 = Cast<to = 10>(gain)  w16 = Cast<to = 10>(w)  low = Cast<to = 10>(hidden)
                n = LayerNormalization(h, g16)"""
    proto = chosen(
        *("n = LayerNormalization(x, gain)", halves, "(r, w)", "(r, w16)", "s, hidden", "s, low"),
        *("-3.4028235e38", "-65504", "float[?", "float16[?"),
    )
    assert_blocked_for_one_reason(proto, "attention_where", "in float16 a hidden one could overflow")


def test_folded_heads_leave_no_reshape():
    feed = feed_for(proto := folded())
    feed["m"][0] = LOWEST
    assert_gives_the_same(proto, [feed])
    assert ops(fused(proto))["Reshape"] == 0


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf])
def test_one_head_gets_a_mask_for_each_sample(hidden):
    proto = attention("[2,2,", "[2,", "[2,1,1,5]", "[2,1,5]", "[0, 1, 3, 2]", "[0, 2, 1]", "?,?,?,?", "?,?,?")
    feed = feed_for(proto)
    feed["m"][0] = feed["m"][1, :, :2] = hidden
    assert_gives_the_same(proto, [feed])


def test_an_image_of_any_size_has_its_heads():
    sizes = [(2, 3, 5), (1, 1, 1), (1, 4, 1)]
    feeds = [{"x": noise(n, 4, h, w) / 4, "mask": np.ones((1, 1, 2, 2), np.float32)} for n, h, w in sizes]
    assert_gives_the_same(onnx.parser.parse_model(IMAGE), feeds)
