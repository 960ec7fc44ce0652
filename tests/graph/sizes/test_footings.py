import warnings

import numpy as np
import onnx
import onnx_shape_inference
import pytest
from onnx.backend.test.loader import load_model_tests

from explorer import ExplorerError, Session
from explorer.graph.indexing import build_graph
from explorer.graph.inference import inferred
from explorer.graph.proto.types import TensorType
from explorer.graph.sizes import by_inference
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.storage.weights import Weights
from tests.helpers import NORM, assert_same_outputs, cli, hardswish, layernorm, model, noise, runner

OPEN = model(layernorm(), "float[N,C] x", "float[N,?] y", NORM)
RESIDUAL = "n = LayerNormalization(x, scale) y = Add(n, z)"


def test_what_stays_unknown_blocks_and_names_the_missing_shape():
    (reason,) = Session(OPEN).blocked("rule:layernorm")[0].reasons
    assert reason.startswith(
        "Cannot tell whether scale does not enlarge x (the shape of x is only known as f32[N,C]"
    )
    assert "--input-shape" in reason


def test_given_shapes_unblock_and_the_export_then_refuses_other_sizes(tmp_path):
    onnx.save(OPEN, source := tmp_path / "in.onnx")
    result = cli("apply", source, "-o", out := tmp_path / "out.onnx", "--input-shape", "x=N,4")
    assert "layernorm_bias" in result.output and "The input x is now [N,4]" in result.output
    assert runner(out)({"x": np.ones((3, 4), np.float32)})[0].shape == (3, 4)
    with pytest.raises(Exception, match="invalid dimensions"):
        runner(out)({"x": np.ones((3, 1), np.float32)})
    assert Session(OPEN, input_shapes={"x": [2, 4]}).to_proto() == OPEN


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"xx": [2, 4]}, "did you mean 'x'"), ({"x": [4]}, r"is f32\[N,C\], so it cannot be \[4\]"), ({"x": [-1, 4]}, "give sizes or names"), ({"x": 4}, "give sizes or names")],
)  # fmt: skip
def test_wrong_input_shapes_are_refused(shapes, message):
    with pytest.raises(ExplorerError, match=message):
        Session(OPEN, input_shapes=shapes)


@pytest.mark.parametrize(
    ("size", "given", "is_ready"),
    [("N", None, False), ("N", "N", True), ("?", "N", True), ("?", "?", False), ('"?"', None, False), ("-1", None, False)],
)  # fmt: skip
def test_two_sizes_of_inputs_are_equal_if_the_user_gives_them_one_name(size, given, is_ready):
    proto = model(RESIDUAL, f"float[{size},4] x, float[{size},4] z", "float[?,4] y", NORM)
    shapes = {"x": [given, 4], "z": [given, 4]} if given else None
    assert bool(Session(proto, input_shapes=shapes, target="onnxruntime").matches("layernorm")) == is_ready


def test_declared_shapes_serve_where_inference_ends():
    proto = model("r = local.Mystery(x)" + layernorm("r"), constants=NORM)
    assert Session(proto).matches("rule:layernorm") == []
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [2, 4]))
    assert len(Session(proto).matches("rule:layernorm")) == 1


def test_a_type_is_implied_by_the_constants_beside_it():
    assert len(Session(model("r = local.Mystery(x)" + hardswish("r"))).matches()) == 1


def test_stale_declared_shapes_are_not_believed():
    proto = model(
        "r = Relu(x) s = Shape(r) f = ConstantOfShape(s) y = Reshape(f, last)",
        "float[N,4] x",
        "float[?] y",
        NORM,
    )
    proto.graph.value_info.extend(onnx.helper.make_tensor_value_info(name, 1, [1, 4]) for name in "rf")
    assert Session(proto).matches() == []


def test_a_default_that_a_caller_can_override_fixes_no_shape():
    body = "f = ConstantOfShape(size) y = Reshape(f, last)"
    proto = model(body, "int64[2] size = {2, 4}", "float[8] y", NORM)
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("f", 1, [2, 4]))
    assert Session(proto).matches() == []


def test_a_failure_of_symbolic_inference_breaks_nothing(monkeypatch):
    monkeypatch.setattr(onnx_shape_inference, "infer_symbolic_shapes", lambda *_, **__: 1 / 0)
    assert Session(OPEN).blocked("rule:layernorm")[0].state == "blocked"


@pytest.mark.parametrize(("second", "is_ready"), [("float[5,4] z", True), ("float[5,1] z", False)])
def test_a_function_matches_only_if_it_does_for_every_caller(second, is_ready):
    constants = "two = Constant<value_float = 2.0>() eps = Constant<value_float = 1e-5>() last = Constant<value_ints = [-1]>()"
    function = f'<domain: "local", opset_import: ["" : 18]> Norm (v, scale, bias) => (r) {{ {constants} {layernorm("v", "r")} }}'
    body = "y = local.Norm(x, scale, bias) w = local.Norm(z, scale, bias)"
    session = Session(
        model(body, f"float[2,4] x, {second}", "float[2,4] y, float[5,4] w", NORM, functions=function)
    )
    (match,) = session.matches("rule:layernorm") or session.blocked("rule:layernorm")
    assert (match.where, match.state == "ready") == ("function local.Norm (2 callers)", is_ready)


GROWING = """v = Loop(two_trips, "", x) <body = step (int64 i, bool go, float[] a) => (bool again, float[] b) {
    again = Identity(go)  b = Concat<axis = 0>(a, a) }>"""
ROW_OF_A_MATRIX = """s0 = Shape(x) rows = Unsqueeze(s0, first) row = Gather(rows, first) n = Squeeze(row, first)
    v = ConstantOfShape(n)"""
SLICE_FROM_ANYWHERE = """s0 = Shape(x) start = Abs(last) n = Slice(s0, start, far) v = ConstantOfShape(n)"""
NAMESAKES = """no = Constant<value = bool {0}>() v = If(no) <
    then_branch = p () => (float[] a) { n = Shape(x) a = ConstantOfShape(n) },
    else_branch = q () => (float[] b) { s0 = Shape(x) n = Max(s0, far) b = ConstantOfShape(n) }>"""


@pytest.mark.parametrize(
    ("step", "declared", "sizes"),
    [
        ("v = Resize(x, , shrink)", "10,10", (10, 10)),
        (
            "v = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
            "1,1,5",
            (1, 1, 5),
        ),
        ("v = Slice(x, far, largest, first, last)", "6", (6,)),
        ("v = Slice(x, first, far)", "N", (2,)),
        (GROWING, "4", (4,)),
        ("s0 = Shape(x) b = Cast<to = 9>(s0) n = Cast<to = 7>(b) v = ConstantOfShape(n)", "2,3", (2, 3)),
        ("s0 = Shape(x) b = Cast<to = 3>(s0) n = Cast<to = 7>(b) v = ConstantOfShape(n)", "259", (259,)),
        (SLICE_FROM_ANYWHERE, "2,3,4", (2, 3, 4)),
        (NAMESAKES, "2,3", (2, 3)),
    ],
    ids=["resize", "pool", "backward", "truncation", "loop", "bool", "int8", "start", "namesakes"],
)
def test_a_size_that_inference_gets_wrong_is_never_stored(step, declared, sizes):
    numbers = "float[2] shrink = {0.7, 0.7}, int64[1] far = {3}, int64[1] first = {0}, int64 two_trips = {2}"
    body = f"{step} s = Shape(v) f = ConstantOfShape(s) flat = Reshape(f, last) {layernorm('v')}"
    constants = f"{NORM}, {numbers}, int64[1] largest = {{9223372036854775807}}"
    proto = model(
        body.partition("y_scaled")[0], f"float[{declared}] x", "float[?] flat, float[] y_norm", constants
    )
    session = Session(proto)
    is_derived = (
        "Cast<to = 9>" in step or step == SLICE_FROM_ANYWHERE
    )  # The true sizes are, and those are stored.
    has_several_numbers = "Cast<to = 9>" not in step  # A norm of a single one is not portable.
    assert (session.accept_all("fill"), session.accept_all("layernorm")) == (is_derived, has_several_numbers)
    assert_same_outputs(proto, session.to_proto(), {"x": noise(*sizes)})
    session = Session(proto)
    session.accept_all()
    assert_same_outputs(proto, session.to_proto(), {"x": noise(*sizes)})


FLAT_FILL = "s = Shape(v) f = ConstantOfShape(s) y = Reshape(f, last)"
HELPERS = f"""
<domain: "local", opset_import: ["" : 18]> Plain (a) => (r) {{ r = Relu(a) }}
<domain: "local", opset_import: ["" : 18]> Pool (a) => (r) {{ r = MaxPool<kernel_shape = [2], ceil_mode = 1>(a) }}
<domain: "local", opset_import: ["" : 18]> Flat (v) => (y) {{ last = Constant<value_ints = [-1]>() {FLAT_FILL} }}
"""
BRANCHES = "v = If(c) <then_branch = p () => (float[] a) { a = Relu(x) }, else_branch = q () => (float[] b) { b = %s(x) }>"


@pytest.mark.parametrize(
    ("body", "is_stored"),
    [
        (f"a = Cast<to = 10>(x) b = Softmax(a) v = Transpose(b) {FLAT_FILL}", True),
        (f"a = Shape(x) b = Cast<to = 7>(a) n = Concat<axis = 0>(b, a) v = ConstantOfShape(n) {FLAT_FILL}", True),
        (f'v = Einsum<equation = "abc->cba">(x) {FLAT_FILL}', False),
        (f"first = Constant<value_ints = [0]>() {ROW_OF_A_MATRIX} {FLAT_FILL}", False),
        (f"v = local.Plain(x) {FLAT_FILL}", True),
        (f"v = local.Pool(x) {FLAT_FILL}", False),
        ("v = local.Plain(x) y = local.Flat(v)", True),
        ("v = local.Pool(x) y = local.Flat(v)", False),
        (f"{BRANCHES % 'Neg'} {FLAT_FILL}", True),
        (f"{BRANCHES % 'MeanVarianceNormalization<axes = [0]>'} {FLAT_FILL}", False),
    ],
    ids=range(10),
)  # fmt: skip
def test_a_size_is_stored_only_if_it_follows_through_trusted_operators(body, is_stored):
    functions = HELPERS if "local." in body else ""
    session = Session(model(body, "float[2,3,4] x, bool c", "float[?] y", NORM, functions=functions))
    assert bool(session.matches("fill_reshape")) == is_stored
    if not is_stored:
        assert "not certain enough to be stored" in session.blocked("fill_reshape")[0].reasons[0]


def test_every_certain_size_in_the_backend_tests_is_the_real_one():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    trusted, checked = by_inference.SIZED_BY_SHAPES | by_inference.SIZED_BY_NUMBERS, set()
    for case in cases:
        if len(case.model.graph.node) > 1 or case.model.graph.node[0].op_type not in trusted:
            continue
        proto, (inputs, outputs) = (
            onnx.ModelProto.FromString(case.model.SerializeToString()),
            case.data_sets[0],
        )
        for info, data in reversed(list(zip(proto.graph.input, inputs, strict=True))):
            if isinstance(data, np.ndarray | np.generic) and data.dtype in (np.int64, np.float32):
                proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), info.name))
                proto.graph.input.remove(info)
        graph = build_graph(proto, Weights(proto, None), {})
        for info, real in zip(proto.graph.output, outputs, strict=True):
            value = graph.scopes[""].values[info.name]
            if (sizes := fact_of(value).shape) is not None:
                shape = tuple(real.dims) if isinstance(real, onnx.TensorProto) else np.shape(real)
                assert not TensorType(0, sizes).contradicts(TensorType(0, shape)), case.name
                if all(isinstance(size, int) for size in sizes):
                    checked.add(value.producer.op)
    assert len(checked) > 130


@pytest.mark.parametrize("kinds", [20, 3])
def test_like_functions_are_inferred_once_with_only_the_functions_that_they_call(monkeypatch, kinds):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = [
        f"{header} F{i} (v) => (r) {{ e = Elu<alpha = {i % kinds}.5>(v) r = local.Inner(e) }}"
        for i in range(20)
    ]
    functions.append(f"{header} Inner (v) => (r) {{ f = Relu(v) r = Neg(f) }}")
    body = " ".join(f"v{i + 1} = local.F{i}(v{i})" for i in range(20))
    proto = model(body, "float[2,4] v0", "float[2,4] v20", functions=" ".join(functions))
    sizes, infer = [], inferred.infer
    monkeypatch.setattr(inferred, "infer", lambda part: sizes.append(len(part.functions)) or infer(part))
    graph = build_graph(proto, Weights(proto, None), {})
    assert graph.scopes["local.F7"].values["r"].type().shape == (2, 4)
    assert sorted(sizes) == [0] + [1] * kinds


def test_a_made_up_size_is_shown_as_a_question_mark_also_after_a_rewrite():
    session = Session(model(hardswish(), "float[?,4] x", "float[?,4] y"))
    (match,) = session.matches()
    assert "x is f32[?,4]" in " ".join(map(str, match.checks))
    (node,) = match._finding.assessment.replacement.nodes
    assert str(node.outputs[0].type()) == "f32[?,4]"
