import onnx
import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.element_types import dtype_of
from explorer.graph.inference import inferred
from tests.helpers import chain, model


def test_a_model_whose_sizes_can_be_derived_is_rewritten_without_inferring_it(monkeypatch):
    monkeypatch.setattr(
        onnx.shape_inference, "infer_shapes", lambda *_, **__: pytest.fail("It was inferred.")
    )
    assert Session(chain(26), rules=["hardswish", "layernorm"]).accept_all() == 6


def test_a_result_has_the_type_of_the_input_that_shares_its_type_variable():
    body = "c = Less(x, x) i = Cast<to = 7>(x) w = Where(c, i, i) p = Pow(x, w) y = Neg(p)"
    values = review_of(Session(model(body))).graph.main.values
    found = {name: onnx.TensorProto.DataType.Name(dtype_of(values[name])) for name in "ywc"}
    assert found == {"y": "FLOAT", "w": "INT64", "c": "BOOL"}


def test_a_function_never_gets_the_types_of_the_main_graph(monkeypatch):
    """protobuf makes an object for `model.graph` at each reading, so another may soon get its address."""
    monkeypatch.setattr(inferred, "id", lambda _: 0, raising=False)
    function = '<domain: "local", opset_import: ["" : 18]> F (x) => (y) { t = Neg(x) y = Abs(t) }'
    source = model("t = Neg(x) i = Cast<to = 7>(t) j = local.F(i) y = Cast<to = 1>(j)", functions=function)
    scopes = review_of(Session(source, rules=[])).graph.scopes.values()
    assert [str(scope.values["t"].type()) for scope in scopes] == ["f32[2,4]", "i64[2,4]"]
