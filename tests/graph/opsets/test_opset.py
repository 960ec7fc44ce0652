import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from explorer import ExplorerError, Session
from explorer.graph.opsets.converter import Convertible, convert
from explorer.graph.opsets.node_upgrades import TAKING_OLDER_NODES
from explorer.graph.proto import protos, validity
from explorer.graph.proto.types import TensorType
from tests.helpers import NORM, assert_same_outputs, hardswish, model, noise, ops, runner

FUNCTIONS = """
<domain: "local", opset_import: ["" : 11]> Soft (v) => (r) { s = Softmax<axis = 0>(v) r = ReduceSum<axes = [0]>(s) }
<domain: "local", opset_import: ["" : 11]> Leaky <a> (v) => (r) { r = Elu<alpha: float = @a>(v) }
<domain: "local", opset_import: ["" : 11]> Mean <axes> (v) => (r) { r = ReduceMean<axes: ints = @axes>(v) }
"""
BATCHED_SCAN = 'Scan<num_scan_inputs = 1, body = b (float item) => (float out) { out = Neg(item) }>("", x)'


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
        (model('a = Neg(x) [old] b = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(a, s, s) y = Neg(b)', constants="float[2] s = {1, 1}", opset=11), 14, r"Node 'old' \(Resize\).*tf_half_pixel_for_nn"),
        (model("a = Neg(x) [old] y = Affine<alpha = 2.0, beta = 1.0>(a)", opset=9), 14, r"'old' \(Affine\) is an experimental operator that ends with opset 9"),
        (model("[old] y = LayerNormalization(x, s)", "float16[2,4] x, float[4] s", opset=14), 17, "'old'.* has inputs of two types"),
        (model(f"[old] y = {BATCHED_SCAN}", opset=8), 14, r"'old' \(Scan\) has a batch axis"),
        (model("[small] y = Resize(x, s)", outputs="float[?,?] y", constants="float[2] s = {1, 0.6}", opset=10), 14, "Node 'small'"),
        (model("y = Neg(x)"), 17, "is at opset 18 and cannot go to 17"),
        (model("y = Neg(x)"), 29, "up to 28"),
    ],
    ids=range(8),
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


def upgraded(proto, target, *feeds):
    """Checks that the upgrade gives the same outputs, and is valid if the original is."""
    result = Session(proto, opset=target).to_proto()
    assert protos.opsets(result)[""] == target
    assert validity.complaint(proto, full=True) or validity.complaint(result, full=True) is None
    for feed in feeds:
        assert_same_outputs(proto, result, feed)
    return result


@pytest.mark.parametrize("target", [13, 14])
@pytest.mark.parametrize("axis", [0, 1, 2, -2])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_a_flattened_softmax_takes_an_empty_input(op, axis, target):
    proto = model(f"y = {op}<axis = {axis}>(x)", "float[A,B,C,5] x", "float[A,B,C,5] y", opset=11)
    shapes = [(2, 3, 4, 5), (0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5)]
    upgraded(proto, target, *({"x": noise(*shape)} for shape in shapes))


def test_a_free_batch_alone_needs_no_guard_at_opset_13():
    proto = model("y = Softmax(x)", "float[N,3,4] x", "float[N,3,4] y", opset=11)
    assert "If" not in ops(upgraded(proto, 13, {"x": noise(2, 3, 4)}, {"x": noise(0, 3, 4)}))


def test_a_stale_rank_does_not_change_a_softmax():
    proto = model("r = Squeeze(x) s = Softmax(r) y = Flatten(s)", "float[A,B,C] x", "float[?,?] y", opset=11)
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, ["P", "Q"]))
    upgraded(proto, 14, {"x": noise(2, 3, 4)})


@pytest.mark.parametrize(("opset", "target"), [(7, 10), (9, 14), (10, 11), (11, 12), (11, 22), (12, 22)])
def test_a_dropout_keeps_its_mask(opset, target):
    mask = "float" if opset < 10 else "bool"
    proto = model("y, mask = Dropout(x)", outputs=f"float[2,4] y, {mask}[2,4] mask", opset=opset)
    upgraded(proto, target, {"x": noise(2, 4)})


def attention(attributes, dtype="float", has_scores=False, mask="float"):
    results, scores = ('y, "", "", s', f", {dtype}[1,2,3,3] s") if has_scores else ("y", "")
    inputs = f"{dtype}[1,2,3,4] x, {mask}[3,3] mask"
    body = f"{results} = Attention<{attributes}>(x, x, x, mask)"
    return model(body, inputs, f"{dtype}[1,2,3,4] y{scores}", opset=24)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize(
    "attributes", ["is_causal = 1", "qk_matmul_output_mode = 2", "qk_matmul_output_mode = 3"]
)
def test_attention_still_gives_zeros_for_a_row_that_the_lowest_float_masks(attributes, name, dtype):
    proto = attention(attributes, name, has_scores="mode" in attributes, mask=name)
    mask = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 0]], dtype) * np.finfo(dtype).min
    feed = {"x": noise(1, 2, 3, 4, dtype=dtype) / 4, "mask": mask}
    before, after = runner(proto)(feed), runner(Session(proto, [], opset=25).to_proto())(feed)
    assert not after[0][:, :, 0].any()
    for want, got in zip(before, after, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    ("causal", "more", "last_keys"),
    [(0, "", [3, 3]), (1, "", [0, 1]), (1, ", past, past", [2, 3]), (0, ', "", "", n', [2, 2]), (1, ', "", "", n', [1, 2])],
)  # fmt: skip
def test_a_score_still_makes_up_for_the_lowest_half_unless_its_query_sees_no_other(causal, more, last_keys):
    is_cached, keys = "past" in more, np.float16([65504, 0, 32, 65472]).reshape(1, 1, 4, 1)
    body = f"y{', a, b' * is_cached} = Attention<is_causal = {causal}>(q, k, k, mask{more})"
    inputs = "float16[1,1,2,1] q, float16[1,1,K,1] k, float16[1,1,2,1] past, float16[2,4] mask, int64[1] n"
    run = runner(Session(model(body, inputs, "float16[1,1,2,1] y", opset=24), [], opset=25).to_proto())
    feed = {"q": np.ones((1, 1, 2, 1), np.float16), "k": keys[:, :, 2 * is_cached :], "past": keys[:, :, :2]}
    for shown in range(4):  # The mask has the lowest half for each other key.
        mask = np.float16([np.where(np.arange(4) == shown, 0, -65504)] * 2)
        scores = [(keys.ravel() + mask[0].astype(float))[: last + 1] for last in last_keys]
        weights = [np.exp(row - row.max()) for row in scores]
        wanted = [np.average(keys.ravel()[: len(row)], weights=row) * (shown < len(row)) for row in weights]
        np.testing.assert_allclose(run(feed | {"mask": mask, "n": np.array([3])})[0].ravel(), wanted, 1e-3)


def test_attention_with_a_boolean_mask_stays_and_one_with_a_negative_softcap_is_refused():
    assert ops(Session(attention("softcap = 2.0", mask="bool"), [], opset=25).to_proto()) == {"Attention": 1}
    with pytest.raises(ExplorerError, match="has a negative softcap"):
        Session(attention("softcap = -2.0"), [], opset=25)


@pytest.mark.parametrize(
    ("body", "constants", "opset", "dtype"),
    [
        ("y = Clip<max = 0.3>(x)", "", 10, "float16"),
        ("y = Pad<pads = [0, 1, 0, 1], value = 0.3>(x)", "", 10, "float16"),
        ('y = Pad<pads = [0, 1, 0, 1], mode = "edge", value = 0.0>(x)', "", 10, "float"),
        ("y = Upsample<scales = [1.0, 1.5]>(x)", "", 7, "float"),
        ("y = Scatter<axis = 1>(x, i, u)", "int64[1,1] i = {2}, float[1,1] u = {7}", 9, "float"),
        ('y, rest = Split<axis = 1>(x, "")', "", 13, "float"),
        ("y = ThresholdedRelu<alpha = 0.5>(x)", "", 9, "float"),
        ("n = LayerNormalization<axis = 1, epsilon = 0.1>(x, scale, bias) y = ReduceSum<axes = [0]>(n)", NORM, 11, "float"),
        ("n = SimplifiedLayerNormalization(x, scale) y = Softmax(n)", NORM, 12, "float"),
    ],
    ids=range(9),
)  # fmt: skip
def test_a_node_that_the_converter_alone_gets_wrong_or_refuses(body, constants, opset, dtype):
    proto = model(body, f"{dtype}[2,4] x", f"{dtype}[?,?] y", constants, opset)
    upgraded(proto, 21, {"x": noise(2, 4, dtype=np.float16 if dtype == "float16" else np.float32)})


@pytest.mark.parametrize("target", [19, 21])
def test_a_group_normalization_of_opset_18_gets_one_weight_per_channel(target):
    weights = "float[2] s = {2, 3}, float[2] b = {-1, 1}"
    proto = model(
        "y = GroupNormalization<num_groups = 2>(x, s, b)", "float[2,4,3] x", "float[2,4,3] y", weights
    )
    result = upgraded(proto, target, {"x": noise(2, 4, 3)})
    assert (validity.complaint(result, full=True) is None) == (target == 21)


@pytest.mark.parametrize("before", range(3))
@pytest.mark.parametrize("inside", range(5))
def test_new_names_in_a_subgraph_do_not_collide_with_those_outside(before, inside):
    def negated(name, source, times):
        steps = [f"{name}0 = Neg({source})", *(f"{name}{i + 1} = Neg({name}{i})" for i in range(times))]
        return f"{' '.join(steps)} {name} = ReduceSum<axes = [1]>({name}{times})"

    body = f"""{negated("a", "x", before)}
        y = If(c) <then_branch = p () => (float[2,1] t) {{ {negated("t", "a", inside)} }},
                   else_branch = q () => (float[2,1] e) {{ a_Constant = Neg(a) e = Neg(a_Constant) }}>"""
    proto = model(body, "float[2,4] x, bool c", "float[2,1] y", opset=11)
    del proto.graph.initializer[:]  # The converter numbers its names by the values that a graph has.
    upgraded(proto, 13, *({"x": noise(2, 4), "c": np.array(flag)} for flag in (True, False)))


def test_a_sparse_initializer_survives():
    proto = model("a = Add(x, thin) y = ReduceSum<axes = [0]>(a)", outputs="float[1,4] y", opset=11)
    values = onnx.numpy_helper.from_array(np.array([5], np.float32), "thin")
    indices = onnx.numpy_helper.from_array(np.array([2]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    result = upgraded(proto, 18, {"x": noise(2, 4)})
    assert result.graph.sparse_initializer == proto.graph.sparse_initializer


@pytest.mark.parametrize("imports", [[("", 11), ("", 11)], [("", 11), ("ai.onnx", 11)], [("", 9), ("", 11)], [("", 13), ("", 11)], [("ai.onnx", 13), ("", 11)], [("", 13), ("ai.onnx", 11)]], ids=str)  # fmt: skip
def test_the_default_domain_may_be_imported_twice(imports):
    proto = model("s = Softmax<axis = 0>(x) y = ReduceSum<axes = [0]>(s)", outputs="float[1,4] y")
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in imports)
    upgraded(proto, 18, {"x": noise(2, 4)})


@pytest.mark.parametrize("opset", [9, 12])
def test_a_mean_variance_normalization_keeps_its_default_axes(opset):
    proto = model("y = MeanVarianceNormalization(x)", "float[2,3,2,2] x", "float[2,3,2,2] y", opset=opset)
    upgraded(proto, 14, {"x": noise(2, 3, 2, 2)})


@pytest.mark.parametrize("op", ["ReduceLogSum", "ReduceLogSumExp"])
def test_a_node_whose_type_a_later_version_drops_is_named(op):
    session = Session(model(f"y = {op}(x)", "int64[2,4] x", "int64[1,1] y"), rules=[], target=28)
    with pytest.raises(ExplorerError, match=f"node 'y' \\({op}\\)"):
        session.upgrade(28)


def older_backend_models():
    """Each one-node model of onnx's backend tests, at each earlier opset that changed its operator."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        inputs = [np.asarray(data) if isinstance(data, np.generic) else data for data in case.data_sets[0][0]]
        if len(graph.node) == 1 and all(isinstance(data, np.ndarray) for data in inputs):
            for schema in protos.schemas(protos.op_name(graph.node[0])):
                proto = protos.copy(case.model)
                proto.ir_version, proto.opset_import[0].version = 10, max(schema.since_version, 7)
                if schema.since_version < 21 and validity.complaint(proto, full=True) is None:
                    yield (
                        case.name,
                        proto,
                        dict(zip((info.name for info in graph.input), inputs, strict=True)),
                    )


@pytest.mark.slow
def test_old_backend_models_compute_the_same_after_an_upgrade():
    compared, refused = set(), set()
    for name, proto, feed in older_backend_models():
        kind = (proto.graph.node[0].SerializeToString(), proto.opset_import[0].version)
        if kind in compared:
            continue
        try:
            expected = runner(proto)(feed)
        except Exception:  # ONNX Runtime has no kernel for this type at this opset.
            continue
        try:
            results = runner(Session(proto, opset=21).to_proto())(feed)
        except ExplorerError:
            refused.add(name)
            continue
        compared.add(kind)
        for want, got in zip(expected, results, strict=True):
            if isinstance(want, np.ndarray) and want.dtype.kind in "biuf" and "bernoulli" not in name:
                np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=name, strict=True)
    assert len(compared) > 800
    assert refused == {"test_scan_sum"}


def test_an_upgrade_after_rewrites_keeps_them():
    body = f"{hardswish('x', 'h')} f = ConstantOfShape(size) g = Add(f, two) s = Add(h, g) y = ReduceMax<axes = [0]>(s)"
    proto = model(body, outputs="float[1,4] y", constants="int64[2] size = {2, 4}", opset=14)
    session = Session(proto, ["hardswish", "fill"])
    assert session.accept_all() == 2
    session.upgrade(18)
    assert ops(result := session.to_proto())["HardSwish"] == 1
    assert_same_outputs(proto, result, {"x": noise(2, 4)})


@pytest.mark.parametrize(
    ("op", "version"), [(op, version) for op, versions in TAKING_OLDER_NODES.items() for version in versions]
)
def test_a_node_that_is_not_shown_to_the_converter_is_one_that_it_would_leave(op, version):
    older = protos.schema(op, version - 1)
    node = onnx.helper.make_node(op, [formal.name for formal in older.inputs], ["result"])
    node.attribute.extend(each.default_value for each in older.attributes.values() if each.default_value.name)
    if op == "Cast":
        node.attribute.append(onnx.helper.make_attribute("to", onnx.TensorProto.DOUBLE))
    request = Convertible(node, (TensorType(onnx.TensorProto.FLOAT),) * len(node.input))
    assert convert([request], version - 1, version, str) == [[node]]
