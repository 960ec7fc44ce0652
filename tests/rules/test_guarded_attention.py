"""A model that turns NaN weights into 0 gives the same after each fusion, whatever is not finite."""

import json

import numpy as np
import onnx
import pytest

from explorer import Session
from tests.helpers import noise, ops, runner

LAYER = """<ir_version: 11, opset_import: ["" : 23]>
    g (float[2,3,8] q, float[2,3,4] k, float[2,3,4] v, float[3,{keys}] mask {cache}) => (float[2,3,8] y)
    <float zero = {{0}}, float half = {{0.5}}, int64[1] two = {{2}}, int64[4] split = {{0,0,-1,2}},
     int64[5] copies = {{1,1,2,1,1}}, int64[4] heads = {{2,4,-1,2}}, int64[3] merge = {{0,0,-1}}> {{
    qh = Mul(q, half)  qs = Reshape(qh, split)  qt = Transpose<perm = [0,2,1,3]>(qs)
    ks = Reshape(k, split)  kt = Transpose<perm = [0,2,1,3]>(ks)
    vs = Reshape(v, split)  vt = Transpose<perm = [0,2,1,3]>(vs)  {append}
    ku = Unsqueeze({k}, two)  ke = Expand(ku, copies)  kr = Reshape(ke, heads)
    vu = Unsqueeze({v}, two)  ve = Expand(vu, copies)  vr = Reshape(ve, heads)
    t = Transpose<perm = [0,1,3,2]>(kr)  s = MatMul(qt, t)  m = Add(s, mask)  p = Softmax(m)
    n = IsNaN(p)  w = Where(n, zero, p)  a = MatMul(w, vr)
    at = Transpose<perm = [0,2,1,3]>(a)  y = Reshape(at, merge) }}"""
PLAIN = LAYER.format(keys=3, cache="", append="", k="kt", v="vt")
CACHED = LAYER.format(
    keys=5,
    cache=", float[2,2,2,2] pk, float[2,2,2,2] pv",
    append="ka = Concat<axis = 2>(pk, kt)  va = Concat<axis = 2>(pv, vt)",
    k="ka",
    v="va",
)
STEPS = ["attention", "attention_grouped_heads", "attention_merged_heads", "attention_scale"]
RECIPE_OF_98651F3 = {
    "format": "onnx-rewrite-explorer recipe",
    "version": 1,
    "model": "layer.onnx",
    "input_shapes": {},
    "decisions": [
        {"action": "accept", "rule": "attention", "graph": "", "root": "a", "fingerprint": "bbdf6b3a"},
        {
            "action": "accept",
            "rule": "attention_grouped_heads",
            "graph": "",
            "root": "a",
            "fingerprint": "deb0cbea",
        },
        {
            "action": "accept",
            "rule": "attention_merged_heads",
            "graph": "",
            "root": "y",
            "fingerprint": "0a0becdf",
        },
        {"action": "accept", "rule": "attention_scale", "graph": "", "root": "y", "fingerprint": "574b85d9"},
    ],
}


def feeds(proto):
    """Each input has an odd number in turn, alone and beside a NaN in the queries."""
    usual = {
        info.name: noise(*(dim.dim_value for dim in info.type.tensor_type.shape.dim)) / 4
        for info in proto.graph.input
    }
    for name in usual:
        for odd in (np.nan, np.inf, -np.inf):
            feed = {key: array.copy() for key, array in usual.items()}
            feed[name].flat[3] = odd
            yield feed
            yield feed | {"q": np.where(np.arange(3)[:, None] == 1, np.nan, feed["q"])}
    yield usual | {"mask": np.full_like(usual["mask"], -np.inf)}
    yield usual | {"q": np.abs(usual["q"]) * 1e30, "k": np.abs(usual["k"]) * 1e30}


def assert_gives_the_same(proto, result):
    before, after = runner(proto), runner(result)
    for feed in feeds(proto):
        np.testing.assert_allclose(after(feed)[0], before(feed)[0], 1e-4, 1e-5)


@pytest.mark.parametrize("text", [PLAIN, CACHED], ids=["plain", "cached"])
def test_each_fusion_keeps_the_guard(text):
    session = Session(proto := onnx.parser.parse_model(text), "attention")
    for rule in STEPS:
        (match,) = session.matches()
        assert match.rule == rule
        session.accept(match)
        assert_gives_the_same(proto, session.to_proto())
    left = {"Attention", "IsNaN", "Where", "Sub", "ReduceSum", "Gather"}
    assert (
        set(ops(session.to_proto())) - {"Reshape", "Equal"} == left
    )  # The Equal raises the mask's lowest float.


def test_the_evidence_tries_a_nan_where_a_guard_is_dropped():
    proposal = PLAIN.replace("n = IsNaN(p)  w = Where(n, zero, p)", "w = Identity(p)")
    (change,) = Session(PLAIN, rules=[], proposal=proposal).matches()
    assert change.compare().verdict == "differs"


def test_a_recipe_that_dropped_the_guard_replays_whole_and_keeps_it(tmp_path):
    (path := tmp_path / "recipe.json").write_text(json.dumps(RECIPE_OF_98651F3))
    session = Session(proto := onnx.parser.parse_model(PLAIN))
    session.replay(path)
    assert [decision.match.rule for decision in session.decisions] == STEPS
    assert_gives_the_same(proto, session.to_proto())
