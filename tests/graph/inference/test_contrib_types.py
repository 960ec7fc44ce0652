"""Types behind ONNX Runtime's fused operators are inferred, and are what that runtime gives."""

import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.sizes.derivation import fact_of
from tests.helpers import noise, runner

STORED = "float[5] row = {1, 2, 3, 4, 5}, float[1,3,1,1] kernel = {1, 2, 3}"


@pytest.mark.parametrize(
    "body",
    [
        "v = com.microsoft.BiasGelu(x, row)",
        "v = LayerNormalization(x, row)",
        "v = SimplifiedLayerNormalization(x, row)",
        'v = com.microsoft.FusedConv<activation = "Relu", strides = [2, 2]>(x, kernel)',
        "v = com.microsoft.FusedMatMul<transA = 1>(x, x)",
        "v = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
        "v = com.microsoft.FusedMatMul<transB = 1, transBatchA = 1, transBatchB = 1>(x, x)",
        "v = com.microsoft.FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, x)",
        'r = ReduceSum<axes = [0], keepdims = 0>(x)  n, "", "", v = com.microsoft.SkipLayerNormalization(r, r, row)',
    ],
)
def test_the_type_is_that_of_a_run(body):
    session = Session(f"""
        <ir_version: 6, opset_import: ["" : 11, "com.microsoft" : 1]>
        g (float[2,3,4,5] x) => (float y) <{STORED}> {{ {body}  y = Neg(v) }}
    """)
    model = session.to_proto()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (y,) = runner(model)({"x": noise(2, 3, 4, 5)})
    value = review_of(session).graph.main.values["v"]
    assert value.type() == (1, y.shape)
    assert fact_of(value).shape == (None if "Fused" in body else y.shape)
    assert not model.functions


@pytest.mark.parametrize("node", ["FusedMatMul<transA = 1>(x, x)", "Gelu()", "FusedConv(x)"])
def test_a_node_that_cannot_be_told_hides_no_other_type(node):
    session = Session(f"""
        <ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>
        g (float[5] x) => (float y, float[5] z) {{ y = com.microsoft.{node}  v = Neg(x)  z = Neg(v) }}
    """)
    assert review_of(session).graph.main.values["v"].type() == (1, (5,))
