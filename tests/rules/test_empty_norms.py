"""Norms of tensors that the model itself makes empty."""

import numpy as np
import pytest

from explorer import Session
from tests.helpers import layernorm, model, noise, ops
from tests.rules.test_properties import default_session

LAST = "int64[1] last = {-1}"
RMS_NORM = "q = Mul(t, t) m = ReduceMean(q, last) p = Add(m, eps) r = Sqrt(p) n = Div(t, r) y = Mul(n, scale)"
GROUP_NORM = """g = Reshape(t, grouping)  n = InstanceNormalization(g, ones, zeros)  z = Shape(t)
                r = Reshape<allowzero = 1>(n, z)  s = Mul(r, weight)  y = Add(s, weight)"""
GROUPS = "float[2] ones = {1, 1}, float[2] zeros = {0, 0}, float[4,1] weight = {1, 2, 3, 4}"


@pytest.mark.parametrize("target", [24, "onnxruntime"])
@pytest.mark.parametrize(
    ("body", "axis", "constants", "is_fused"),
    [
        (layernorm("t"), 2, f"{LAST}, float scale = {{2}}, float bias = {{1}}", False),
        (layernorm("t"), 2, f"{LAST}, float[4,1] scale = {{1, 2, 3, 4}}, float bias = {{1}}", False),
        (layernorm("t"), 0, f"{LAST}, float scale = {{2}}, float bias = {{1}}", True),
        (RMS_NORM, 2, f"{LAST}, float scale = {{2}}", False),
        (RMS_NORM, 1, f"{LAST}, float scale = {{2}}", True),
        (GROUP_NORM, 0, f"{GROUPS}, int64[3] grouping = {{0, 2, 8}}", False),
    ],
    ids=range(6),
)
def test_nothing_found_gives_an_empty_result(body, axis, constants, is_fused, target):
    inputs = "float[4,4,4] x, bool[4] found"
    proto = model(f"t = Compress<axis = {axis}>(x, found) {body}", inputs, "float[?,?,?] y", constants)
    session = Session(proto, target=target)
    session.accept_all()
    result, feed = session.to_proto(), {"x": noise(4, 4, 4), "found": np.zeros(4, bool)}
    assert default_session(result)(feed)[0].shape == default_session(proto)(feed)[0].shape
    if target == 24:
        assert ops(result).keys().isdisjoint({"Sqrt", "InstanceNormalization"}) == is_fused


def test_a_group_norm_that_took_no_empty_batch_before_is_fused():
    constants = f"{GROUPS}, int64[3] grouping = {{0, 2, -1}}"
    body = f"t = Compress<axis = 0>(x, found) {GROUP_NORM}"
    proto = model(body, "float[4,4,4] x, bool[4] found", "float[?,?,?] y", constants, 21)
    assert Session(proto, "groupnorm").accept_all() == 1
