"""What is derived of a shape for inputs that are not empty is what the runtime gives, and is all that transformers need."""

import numpy as np
import onnx
import pytest

from explorer.graph.indexing import build_graph
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing
from explorer.graph.storage.weights import Weights
from tests.helpers import runner

START = """sx = Shape(x)  b = Slice(sx, zero, one)  s = Slice(sx, one, two)  sp = Shape<start = 1, end = 2>(past)
           table = Constant<value = float[1,6,1] {1, 2, 3, 4, 5, 6}>()"""
SIZES = [(2, 3, 4), (1, 1, 1), (3, 6, 0)]  # B, S and P.
B, S, TOTAL = "B", "S", "P + S"
UNKNOWN = None
CASES = {
    "a -1 among computed sizes": ("t = Concat<axis = 0>(b, s, last, two)  y = Reshape(x, t)", (B, S, 4, 2)),
    "a 0 that copies": ("t = Concat<axis = 0>(zero, last, two, two, two)  y = Reshape(x, t)", (B, S, 2, 2, 2)),
    "merged axes": ("y = Flatten<axis = 2>(x)", ("B * S", 8)),
    "a cache": ("y = Concat<axis = 1>(past, x)", (B, TOTAL, 8)),
    "a sum in a target": (
        "c = Concat<axis = 1>(past, x)  n = Add(s, sp)  t = Concat<axis = 0>(b, n, two, two, two)  y = Reshape(c, t)",
        (B, TOTAL, 2, 2, 2),
    ),
    "positions after a cache": (
        "n = Add(s, sp)  a = Squeeze(sp)  z = Squeeze(n)  d = Squeeze(one)  y = Range(a, z, d)", (S,)
    ),
    "PyTorch's expand with -1": (
        """t = Concat<axis = 0>(b, last, two)  e = Equal(t, last)  w = Where(e, one, t)  y = Expand(table, w)""",
        (B, 6, 2),
    ),
    "a table cut to the length": ("y = Slice(table, zero, s, one)", (1, UNKNOWN, 1)),
    "that table added": ("c = Slice(table, zero, s, one)  y = Add(x, c)", (B, S, 8)),
    "half the width": (
        "w = Gather(sx, two)  h = Div(w, two)  y = Slice(x, h, w, last)", (B, S, 4)
    ),
    "a slice from the second token": ("y = Slice(x, one, s, one)", (B, UNKNOWN, 8)),
    "a division with a remainder": ("h = Div(s, two)  y = ConstantOfShape(h)", (UNKNOWN,)),
    "a difference that may be negative": ("h = Sub(s, sp)  y = Slice(x, zero, h, one)", (B, UNKNOWN, 8)),
    "a size cast to a boolean": (
        "f = Cast<to = 9>(s)  h = Cast<to = 7>(f)  t = Concat<axis = 0>(h, two)  y = ConstantOfShape(t)", (UNKNOWN, 2)
    ),
    "a tiled table": ("t = Concat<axis = 0>(b, two, s)  y = Tile(table, t)", (B, 12, S)),
    "a root that is cast back": (
        "f = Cast<to = 1>(two)  g = Mul(f, f)  r = Sqrt(g)  h = Cast<to = 7>(r)  y = Slice(x, zero, h, last)", (B, S, 2)
    ),
    "heads moved to the front": (
        "t = Concat<axis = 0>(b, s, last, two)  r = Reshape(x, t)  y = Transpose<perm = [0, 2, 1, 3]>(r)", (B, 4, S, 2)
    ),
}  # fmt: skip


def parsed(body):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[B,S,8] x, float[B,P,8] past) => (int64[?] shape)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] last = {{-1}}>
        {{ {START} {body}  shape = Shape(y) }}""")


def terms(batch, length, past):
    return {B: batch, S: length, "P": past, TOTAL: past + length, "B * S": batch * length}


def derived(value):
    return fact_of(value, Footing.NOT_EMPTY)


def derived_shape(proto):
    """Each size as a number, as one of the `terms`, or else as UNKNOWN."""
    values = build_graph(proto, Weights(proto, None), {"x": ["B", "S", 8], "past": ["B", "P", 8]}).main.values
    known = terms(*derived(values["x"]).shape[:2], derived(values["past"]).shape[1])
    names = {size: name for name, size in known.items()}
    return tuple(size if isinstance(size, int) else names.get(size) for size in derived(values["y"]).shape)


@pytest.mark.parametrize(("body", "wanted"), CASES.values(), ids=CASES)
def test_a_derived_shape_is_the_one_at_run_time(body, wanted):
    assert derived_shape(proto := parsed(body)) == wanted
    for batch, length, past in SIZES:
        feed = {"x": np.zeros((batch, length, 8), np.float32), "past": np.zeros((batch, past, 8), np.float32)}
        (real,) = runner(proto)(feed)
        for term, size in zip(wanted, real, strict=True):
            assert term is UNKNOWN or terms(batch, length, past).get(term, term) == size


def test_two_named_sizes_that_broadcast_are_neither_of_them():
    assert derived_shape(parsed("y = Add(x, past)")) == (B, UNKNOWN, 8)
