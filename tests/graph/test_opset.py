import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from tests.helpers import assert_same_outputs, hardswish, model, noise, ops

FUNCTIONS = """
<domain: "local", opset_import: ["" : 11]> Soft (v) => (r) { s = Softmax<axis = 0>(v) r = ReduceSum<axes = [0]>(s) }
<domain: "local", opset_import: ["" : 11]> Leaky <a> (v) => (r) { r = Elu<alpha: float = @a>(v) }
<domain: "local", opset_import: ["" : 11]> Mean <axes> (v) => (r) { r = ReduceMean<axes: ints = @axes>(v) }
"""


def test_auto_goes_to_the_lowest_opset_that_serves_and_can_be_undone():
    session = Session(proto := model(hardswish(), opset=11))
    (waiting,) = session.blocked()
    session.upgrade("auto")
    assert (session.opset, session.matches()) == (14, [waiting])
    session.upgrade("auto")
    assert len(session.decisions) == 1
    session.undo()
    assert session.to_proto() == proto


def test_functions_survive_unless_their_conversion_depends_on_the_caller():
    body = "a = local.Soft(x) b = local.Leaky<a = 0.5>(x) c = local.Mean<axes = [1]>(x) y = Sum(a, b, c)"
    proto = model(body, opset=11, functions=FUNCTIONS)
    onnx.checker.check_model(result := Session(proto, opset=21).to_proto(), full_check=True)
    assert [function.name for function in result.functions] == ["Soft", "Leaky"]
    assert_same_outputs(proto, result, {"x": noise(2, 4)})


def test_names_metadata_and_subgraphs_survive_and_no_inferred_shape_is_added():
    branch = "{0} () => (float[?,?] {0}_out) {{ [{0}_node] {0}_out = ReduceMax<axes = [1]>(r) }}"
    body = f"[relu] r = Relu(x) [choice] y = If(yes) <then_branch = {branch.format('p')}, else_branch = {branch.format('q')}>"
    proto = model(body, outputs="float[?,?] y", constants="bool yes = {1}", opset=11)
    for item in (proto, proto.graph, proto.graph.node[0], proto.graph.input[0]):
        item.doc_string = "kept"
        item.metadata_props.add(key="k", value="v")
    result = Session(proto, opset=21).to_proto()
    assert_same_outputs(proto, result, {"x": noise(2, 4)})
    assert result.graph.node[0] == proto.graph.node[0]
    assert result.graph.node[1].attribute[0].g.node[-1].name == "p_node"
    for changed in (proto, result):
        del changed.graph.node[:], changed.opset_import[:]
        changed.ir_version = 0
    assert result == proto


def test_weights_of_ir_version_3_stay_constants():
    proto = model(hardswish(), opset=11)
    proto.ir_version = 3
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, 1, []) for t in proto.graph.initializer
    )
    session = Session(proto, opset="auto")
    assert session.accept_all() == 1
    assert [info.name for info in session.to_proto().graph.input] == ["x"]


@pytest.mark.parametrize(
    ("proto", "target", "message"),
    [
        (model("a = Relu(x) [odd] y = Unheard(a)", opset=11), 14, "Node 'odd' is no valid Unheard"),
        (model("a = Neg(x) [old] b = Clip<min = 0.0>(a) y = Neg(b)", "float16[2] x", "float16[2] y", opset=10), 14, r"node 'old' \(Clip\)"),
        (model("[small] y = Resize(x, s)", outputs="float[?,?] y", constants="float[2] s = {1, 0.6}", opset=10), 14, "Node 'small'"),
        (model("y = Neg(x)"), 17, "is at opset 18 and cannot go to 17"),
        (model("y = Neg(x)"), 29, "up to 28"),
    ],
    ids=range(5),
)  # fmt: skip
def test_a_refusal_names_the_cause_and_leaves_the_session_as_it_was(proto, target, message):
    session = Session(proto)
    with pytest.raises(ExplorerError, match=message):
        session.upgrade(target)
    assert (session.to_proto(), session.decisions, session.undo()) == (proto, [], False)


def test_the_converter_really_does_change_a_shrinking_resize():
    """When this fails, onnx has mended it, and the refusal above can go."""
    proto = model("y = Resize(x, s)", outputs="float[?,?] y", constants="float[2] s = {1, 0.6}", opset=10)
    with pytest.raises(AssertionError):
        feed = {"x": np.arange(8, dtype=np.float32).reshape(2, 4)}
        assert_same_outputs(proto, onnx.version_converter.convert_version(proto, 14), feed)


@pytest.mark.parametrize(("axis", "is_wrapped"), [(2, False), (1, True)])
def test_a_softmax_is_wrapped_only_if_its_axis_is_not_the_last(axis, is_wrapped):
    body = f"s = Shape(x) r = Reshape(x, s) y = Softmax<axis = {axis}>(r)"
    proto = model(body, "float[N,3,4] x", "float[?,?,?] y", opset=11)
    result = Session(proto, opset=17).to_proto()
    assert ("Flatten" in ops(result)) == is_wrapped
    assert_same_outputs(proto, result, {"x": noise(2, 3, 4)})


def test_inlining_keeps_defaults_and_forwarded_attributes():
    functions = """
    <domain: "local", opset_import: ["" : 13]> Leaky <a: float = 0.5> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }
    <domain: "local", opset_import: ["" : 13]> Top <axes> (v) => (r) { r = ReduceMax<axes: ints = @axes>(v) }
    <domain: "local", opset_import: ["" : 13, "local" : 1]> Outer <k> (v) => (r) { r = local.Top<axes: ints = @k>(v) }
    """
    proto = model(
        "a = local.Leaky(x) b = local.Outer<k = [1]>(x) y = Add(a, b)", opset=13, functions=functions
    )
    assert_same_outputs(proto, Session(proto, opset=18).to_proto(), {"x": noise(2, 4)})


def test_a_function_that_lags_behind_its_model_is_upgraded():
    constants = "zero = Constant<value_float = 0.0>() three = Constant<value_float = 3.0>() six = Constant<value_float = 6.0>()"
    function = (
        f'<domain: "local", opset_import: ["" : 13]> Act (v) => (r) {{ {constants} {hardswish("v", "r")} }}'
    )
    session = Session(model("y = local.Act(x)", opset=14, functions=function), opset="auto")
    assert (session.opset, session.accept_all()) == (14, 1)
