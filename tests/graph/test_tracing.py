"""What the trace says of a shape is what the runtime gives, and it says as much as transformers need."""

import numpy as np
import onnx
import pytest

from explorer.graph.indexing import build_graph
from explorer.graph.size_terms import Broadcast, Clamped, Named, Product, Sum
from explorer.graph.tracing import trace
from explorer.graph.weights import Weights
from tests.helpers import runner

START = """sx = Shape(x)  b = Slice(sx, zero, one)  s = Slice(sx, one, two)  sp = Shape<start = 1, end = 2>(past)
           table = Constant<value = float[1,6,1] {1, 2, 3, 4, 5, 6}>()"""
SIZES = [{"B": 2, "S": 3, "P": 4}, {"B": 1, "S": 1, "P": 1}, {"B": 3, "S": 6, "P": 0}]
B, S, P = Named("B"), Named("S"), Named("P")
TOTAL = Sum(0, frozenset({(P, 1), (S, 1)}))
UNKNOWN = None
CASES = {
    "a -1 among computed sizes": ("t = Concat<axis = 0>(b, s, last, two)  y = Reshape(x, t)", (B, S, 4, 2)),
    "a 0 that copies": ("t = Concat<axis = 0>(zero, last, two, two, two)  y = Reshape(x, t)", (B, S, 2, 2, 2)),
    "merged axes": ("y = Flatten<axis = 2>(x)", (Product(1, frozenset({(B, 1), (S, 1)})), 8)),
    "a cache": ("y = Concat<axis = 1>(past, x)", (B, TOTAL, 8)),
    "a sum in a target": (
        "c = Concat<axis = 1>(past, x)  n = Add(s, sp)  t = Concat<axis = 0>(last, n, two, two, two)  y = Reshape(c, t)",
        (B, TOTAL, 2, 2, 2),
    ),
    "positions after a cache": (
        "n = Add(s, sp)  a = Squeeze(sp)  z = Squeeze(n)  d = Squeeze(one)  y = Range(a, z, d)", (S,)
    ),
    "PyTorch's expand with -1": (
        """t = Concat<axis = 0>(b, last, two)  e = Equal(t, last)  w = Where(e, one, t)  y = Expand(table, w)""",
        (B, 6, 2),
    ),
    "a table cut to the length": ("y = Slice(table, zero, s, one)", (1, Clamped(S, 6), 1)),
    "that table added": ("c = Slice(table, zero, s, one)  y = Add(x, c)", (B, S, 8)),
    "half the width": (
        "w = Gather(sx, two)  h = Div(w, two)  y = Slice(x, h, w, last)", (B, S, 4)
    ),
    "a slice from the second token": ("y = Slice(x, one, s, one)", (B, UNKNOWN, 8)),
    "a division with a remainder": ("h = Div(s, two)  y = ConstantOfShape(h)", (UNKNOWN,)),
    "a difference that may be negative": ("h = Sub(s, sp)  y = Slice(x, zero, h, one)", (B, UNKNOWN, 8)),
    "a size cast to a boolean": (
        "f = Cast<to = 9>(s)  h = Cast<to = 7>(f)  y = ConstantOfShape(h)", (UNKNOWN,)
    ),
    "an operator that onnx infers": (
        "t = Concat<axis = 0>(b, s, last, two)  r = Reshape(x, t)  y = Transpose<perm = [0, 2, 1, 3]>(r)", (B, 4, S, 2)
    ),
}  # fmt: skip


def parsed(body):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[B,S,8] x, float[B,P,8] past) => (int64[?] shape)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] last = {{-1}}>
        {{ {START} {body}  shape = Shape(y) }}""")


def traced_shape(proto):
    return trace(build_graph(proto, Weights(proto, None), {}).scopes[""].values["y"]).shape


def value_of(term, sizes):
    match term:
        case Named(name):
            return sizes[name]
        case Product(number, factors):
            return number * np.prod([value_of(factor, sizes) ** power for factor, power in factors])
        case Sum(number, summands):
            return number + sum(value_of(summand, sizes) * times for summand, times in summands)
        case Clamped(size, limit):
            return min(value_of(size, sizes), limit)
    return term


@pytest.mark.parametrize(("body", "wanted"), CASES.values(), ids=CASES)
def test_a_traced_shape_is_the_one_at_run_time(body, wanted):
    traced = traced_shape(proto := parsed(body))
    is_made_up = [isinstance(term, Named) and term not in (B, S, P) for term in traced]
    assert (
        tuple(UNKNOWN if made_up else term for term, made_up in zip(traced, is_made_up, strict=True))
        == wanted
    )
    for sizes in SIZES:
        feed = {
            name: np.zeros((sizes["B"], sizes[n], 8), np.float32) for name, n in (("x", "S"), ("past", "P"))
        }
        (real,) = runner(proto)(feed)
        assert all(
            term is UNKNOWN or value_of(term, sizes) == size for term, size in zip(wanted, real, strict=True)
        )


def test_two_named_sizes_that_broadcast_are_neither_of_them():
    assert traced_shape(parsed("y = Add(x, past)")) == (B, Broadcast(frozenset({S, P})), 8)
