import onnx
import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.profiling.sections import Sections


def chain(ops, name=lambda i: "", modules=None):
    nodes = [onnx.helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], name(i)) for i, op in enumerate(ops)]
    for i, node in enumerate(nodes if modules else []):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(modules(i)))
    ends = (onnx.helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [2]) for i in (0, len(ops)))
    graph = onnx.helper.make_graph(nodes, "chain", [next(ends)], [next(ends)])
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])


def sections_of(model):
    return Sections(review_of(Session(model)).graph)


def outline(sections, section=None):
    return [(each.name, len(each.span)) for each in sections.inside(section or sections.whole)]


def test_slashes_in_names_nest_the_nodes_and_a_module_that_holds_all_is_skipped():
    places = ["embed", "layer.0/attention", "layer.0/mlp", "layer.1/attention", "layer.1/mlp"]
    sections = sections_of(chain(["Relu"] * 10, lambda i: f"/model/{places[i // 2]}/Relu_{i}"))
    assert outline(sections) == [("embed", 2), ("layer.0", 4), ("layer.1", 4)]
    assert outline(sections, sections.inside(sections.whole)[2]) == [("attention", 2), ("mlp", 2)]


def test_the_newer_exporters_modules_nest_them_too():
    def modules(i):
        return ["", "model", f"model.layers.{i // 3}", f"model.layers.{i // 3}.mlp", f"relu_{i}"]

    assert outline(sections_of(chain(["Relu"] * 6, "node_{}".format, modules))) == [
        ("layers.0", 3),
        ("layers.1", 3),
    ]


def test_a_node_without_modules_goes_with_the_one_before():
    names = ["/a/Relu", "helper", "/b/Relu", "/b/Relu_1"]
    assert outline(sections_of(chain(["Relu"] * 4, names.__getitem__))) == [("a", 2), ("b", 2)]


@pytest.mark.parametrize("layers", [3, 12])
def test_without_names_the_repeats_divide_it(layers):
    layer = ["Sin", "Cos", "Relu", "Tanh", "Relu", "Tanh", "Abs", "Neg"]
    sections = sections_of(chain(["Exp", "Log", *layer * layers, "Sqrt"]))
    assert outline(sections) == [("", 2), *[("block A", 8)] * layers, ("", 1)]


def test_a_letter_means_the_same_operators_at_every_depth():
    layer = ["Exp", "Log", "Abs", *["Sin", "Cos", "Relu", "Tanh"] * 3, "Neg"]
    sections = sections_of(chain(layer * 3))
    assert outline(sections) == [("block A", 16)] * 3
    for block in sections.inside(sections.whole):
        assert outline(sections, block) == [("", 3), *[("block B", 4)] * 3, ("", 1)]


def test_nothing_divides_what_never_repeats():
    ops = [
        "Sin",
        "Cos",
        "Relu",
        "Tanh",
        "Abs",
        "Neg",
        "Exp",
        "Log",
        "Sqrt",
        "Erf",
        "Floor",
        "Ceil",
        "Round",
        "Sign",
    ]
    assert outline(sections_of(chain(ops))) == []


def test_a_node_of_a_subgraph_shows_at_its_owner_and_one_of_a_function_at_each_call():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
            a = local.F(x)
            b = If(c) <then_branch = t () => (float[2] p) { p = Mul(a, w) }, else_branch = e () => (float[2] q) { q = Neg(a) }>
            y = local.F(b)
        }
        <domain: "local", opset_import: ["" : 18]> F (u) => (v) { v = Tanh(u) }""")
    graph = review_of(Session(model)).graph
    sections, by_op = Sections(graph), {node.op: node for node in graph.nodes()}
    assert sections.positions(by_op["Mul"]) == [1]
    assert sections.positions(by_op["Tanh"]) == [0, 2]
    assert sections.weight_bytes == [0, 8, 0]
