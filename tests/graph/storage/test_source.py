import onnx
import onnx_ir as ir
import pytest

from explorer import ExplorerError, Session
from explorer.demo import demo_model
from tests.helpers import assert_same_outputs, hardswish, model, noise, ops

DEMO = demo_model().SerializeToString()


def test_every_form_of_a_model_opens_and_stays_unchanged(tmp_path):
    proto, text = demo_model(), onnx.printer.to_text(demo_model())
    (path := tmp_path / "my model.onnx").write_bytes(DEMO)
    (windows := tmp_path / "model.onnxtxt").write_text(text, "utf-8-sig", newline="\r\n")
    graph = ir.from_proto(demo_model())
    expected = [match.id for match in Session(DEMO).matches()]
    for source in (proto, text, path, str(path), windows, graph):
        session = Session(source)
        assert [match.id for match in session.matches()] == expected
        session.accept_all()
    assert proto.SerializeToString() == path.read_bytes() == DEMO
    assert len(graph.graph) == len(proto.graph.node)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty; export or download the model again"),
        (DEMO[: len(DEMO) // 2], "is truncated or damaged; export or download it again"),
        (b"hello, world\n", "is not an ONNX model"),
        (b"PK\x03\x04 a PyTorch checkpoint", "is not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"),
        (onnx.TensorProto(dims=[2]).SerializeToString(), "lacks the graph or the versions"),
    ],
    ids=range(6),
)
def test_a_bad_file_gets_one_sentence(tmp_path, data, message):
    (path := tmp_path / "bad.onnx").write_bytes(data)
    with pytest.raises(ExplorerError, match=message):
        Session(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere.onnx", "There is no file 'nowhere.onnx'; check the path"),
        (".", "cannot be read"),
        (3, "is no model"),
        ("g (float x) => (", "is not valid ONNX text"),
        (model("a = Neg(y) y = Abs(a)"), "has a cycle through node"),
        (model("y = Neg(ghost)"), "Node 'y' reads 'ghost', which nothing produces"),
        (model("z = Neg(x)"), "Nothing produces the output 'y'"),
        (model("y = Neg(x) y = Abs(x)"), "'y' is defined twice"),
        (model("y = Neg(x)", opset=99), "uses opset 99"),
        (model("y = local.F(x)", functions='<domain: "local", opset_import: ["local" : 1]> F (v) => (r) { r = local.F(v) }'), "nest more than 24 deep"),
    ],
    ids=range(10),
)  # fmt: skip
def test_a_graph_without_meaning_gets_one_sentence(source, message):
    with pytest.raises(ExplorerError, match=message):
        Session(source)


def test_an_unsorted_graph_is_sorted():
    proto = model(" ".join(reversed(hardswish().splitlines())))
    session = Session(proto)
    onnx.checker.check_model(session.to_proto())
    assert session.accept_all() == 1


@pytest.mark.parametrize(
    ("extra", "inputs"),
    [
        ("z = Unheard(x)", ""),
        ("z = Add(x)", ""),
        ("z = Clip<min = 1.0>(x)", ""),
        ("z = SequenceLength(s)", ", seq(float[2]) s"),
        ("z = OptionalHasElement(o)", ", optional(float[2]) o"),
        ("z = Identity(s)", ", string[2] s"),
        ("z = Cast<to = 1>(q)", ", int4[2] q"),
        ('[twin] z, "" = Dropout(x) [twin] w = Neg(x)', ""),
    ],
)
def test_odd_nodes_beside_a_match_survive(extra, inputs, tmp_path):
    proto = model(hardswish() + extra, "float[2,4] x" + inputs, opset=21)
    sparse = onnx.helper.make_tensor("sparse", 1, [1], [5]), onnx.helper.make_tensor("where", 7, [1], [2])
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*sparse, [4]))
    session = Session(proto)
    assert session.matches()[0].rule == "hardswish"
    assert session.accept_all("hardswish") == 1
    session.export(tmp_path / "out.onnx")
    result = onnx.load(tmp_path / "out.onnx")
    assert result.graph.node[1:] == proto.graph.node[4:]
    assert result.graph.sparse_initializer == proto.graph.sparse_initializer


def test_an_invalid_node_never_matches():
    assert (
        ops((session := Session(model(hardswish().replace("Add(", "Add<axis = 0>(")))).to_proto())["Add"] == 1
    )
    assert session.matches() == []


def nested(depth):
    body = hardswish(y=f"y{depth}")
    for i in reversed(range(depth)):
        other = f"e{i} () => (float[2,4] q{i}) {{ q{i} = Neg(x) }}"
        body = f"y{i} = If(flag) <then_branch = t{i} () => (float[2,4] y{i + 1}) {{ {body} }}, else_branch = {other}>"
    return f'<ir_version: 8, opset_import: ["" : 18]> g (float[2,4] x, bool flag) => (float[2,4] y0) <float zero = {{0}}, float three = {{3}}, float six = {{6}}> {{ {body} }}'


def test_nesting_works_up_to_its_limit_and_is_refused_past_it(tmp_path):
    session = Session(nested(24))
    assert session.matches()[0].where.startswith("then_branch of If y23, in then_branch of If y22")
    session.accept_all()
    assert session.export(tmp_path / "out.onnx") == []
    for depth in (25, 40):
        with pytest.raises(ExplorerError, match="nest more than 24 deep"):
            Session(nested(depth))


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize(
    "suffix", [".textproto", ".txtpb", ".pbtxt", ".prototxt", ".json", ".onnxjson", ".onnxtext", ".onnxtxt"]
)
def test_every_text_form_opens_whatever_the_case_of_its_suffix(tmp_path, suffix):
    onnx.save(model(hardswish()), path := tmp_path / f"m{suffix}")
    assert Session(path).accept_all() == 1
    assert Session(path := path.rename(tmp_path / f"M{suffix.upper()}")).accept_all() == 1
    path.write_text("{ not a model")
    with pytest.raises(ExplorerError, match="is not valid ONNX"):
        Session(path)
    path.write_bytes(model(hardswish()).SerializeToString())
    assert Session(path).accept_all() == 1


@pytest.mark.parametrize("imports", [[""], ["ai.onnx"], ["", "ai.onnx"]])
def test_nodes_of_the_domain_ai_onnx_are_standard_nodes(tmp_path, imports):
    proto = model("r = Neg(x)" + hardswish("r"), opset=13)
    for node in proto.graph.node:
        node.domain = "ai.onnx"
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(domain, 13) for domain in imports)
    session = Session(proto, opset="auto")
    assert session.accept_all() == 1
    assert session.export(tmp_path / "out.onnx") == []
    assert_same_outputs(proto, tmp_path / "out.onnx", {"x": noise(2, 4)})


@pytest.mark.parametrize("shapes", [[2, 64], "x=2,4", 3])
def test_input_shapes_without_names_get_one_sentence(shapes):
    with pytest.raises(ExplorerError, match="give each with its input's name"):
        Session(DEMO, input_shapes=shapes)


def test_an_operator_whose_name_is_not_text_is_refused():
    with pytest.raises(ExplorerError, match="not UTF-8"):
        Session(DEMO.replace(b"\x22\x03Erf", b"\x22\x03E\xfff"))
