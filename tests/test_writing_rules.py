"""The code in docs/writing-rules.md runs, and does what the page says."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from onnx.numpy_helper import to_array

from explorer import Operand, Rule, Session, rules

PAGE = (Path(__file__).parents[1] / "docs" / "writing-rules.md").read_text("utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def page():
    """The names that the page's code defines, without the block that downloads a model."""
    return run(block for block in BLOCKS if "hf_hub_download" not in block)


def run(blocks):
    names = {"__name__": "writing_rules"}
    for block in blocks:
        exec(block, names)
    return names


def gelu(inner="Div(x, root)", outer="a = Mul(x, gate) y = Mul(a, half)", dtype="float"):
    return f"""
        <ir_version: 10, opset_import: ["" : 20]>
        g ({dtype}[8] x, {dtype}[8] z) => ({dtype}[8] y)
        <{dtype} root = {{1.4142135623730951}}, {dtype} inverse = {{0.7071067811865476}},
         {dtype} rough = {{1.41}}, {dtype} one = {{1}}, {dtype} half = {{0.5}}>
        {{ scaled = {inner} erf = Erf(scaled) gate = Add(erf, one) {outer} }}
    """


def test_the_rule_matches_its_example_and_agrees(page):
    assert page["match"].rule == "gelu"
    assert page["match"].compare().verdict == "agrees"


@pytest.mark.slow
def test_the_rule_fuses_all_six_sites_of_minilm():
    page = run(BLOCKS)
    operators = [node.op_type for node in page["minilm"].to_proto().graph.node]
    assert (page["minilm"].opset, operators.count("Gelu"), operators.count("Erf")) == (20, 6, 0)


@pytest.mark.parametrize("inner", ["Div(x, root)", "Mul(inverse, x)"])
@pytest.mark.parametrize(
    "outer",
    [
        "a = Mul(x, gate) y = Mul(a, half)",
        "a = Mul(half, x) y = Mul(a, gate)",
        "a = Mul(gate, half) y = Mul(a, x)",
    ],
)
def test_every_spelling_matches_and_agrees(page, inner, outer):
    (match,) = Session(gelu(inner, outer), rules=[page["Gelu"]]).matches()
    assert match.compare().verdict == "agrees"


@pytest.mark.parametrize("inner", ["Div(x, rough)", "Div(z, root)"])
def test_a_look_alike_is_a_near_miss(page, inner):
    session = Session(gelu(inner), rules=[page["Gelu"]])
    assert not session.matches()
    assert session.why_not(page["Gelu"])


def test_the_condition_blocks_double(page):
    (blocked,) = Session(gelu(dtype="double"), rules=[page["Gelu"]]).blocked()
    assert "x is float or float16" in blocked.reasons[0]


def test_the_first_block_is_a_rule_file(tmp_path):
    (file := tmp_path / "gelu.py").write_text(BLOCKS[0])
    session = Session(gelu(), rules=["all", str(file)])
    assert session.accept_all() == 1
    assert [decision.match.rule for decision in session.decisions] == ["gelu"]


def test_the_draft_matches_the_nodes_that_it_came_from(page):
    names = {"__name__": "draft"}
    exec(page["session"].draft_rule(page["match"].nodes, "Draft"), names)
    (match,) = Session(page["Gelu"].example(), rules=[names["Draft"]]).matches()
    assert match.nodes == page["match"].nodes


def test_the_reference_names_every_public_member():
    members = {*vars(Operand), *vars(Rule), *Rule.__annotations__}
    missing = [name for name in members if name[0] != "_" and not re.search(rf"[`. ]{name}[`(]", PAGE)]
    assert missing == []


def test_the_removing_and_the_computing_rule_do_what_the_page_says(page):
    text = """<ir_version: 10, opset_import: ["" : 20]> g (float[1,2] x) => (float[1,1] y)
        <float[2,1] w = {1, 2}, float one = {1}, float three = {3}> { a = Mul(x, one) m = MatMul(a, w) y = Mul(m, three) }"""
    session = Session(text, [page["TimesOne"], page["FoldFactor"]])
    assert session.accept_all() == 2
    graph = session.to_proto().graph
    assert [node.op_type for node in graph.node] == ["MatMul"]
    assert [to_array(tensor).tolist() for tensor in graph.initializer] == [[[3], [6]]]


@pytest.mark.parametrize(
    ("name", "after"),
    [("FlattenConcat", ["Concat"]), ("SkipNorm", ["SkipLayerNormalization"]), ("Linear", ["Gemm"])],
)
def test_the_rules_for_the_further_forms_rewrite_their_examples(page, name, after):
    session = Session(page[name].example(), [page[name]])
    assert session.accept_all() == 1
    assert [node.op_type for node in session.to_proto().graph.node if node.input] == after
    assert session.compare().verdict == "agrees"


@pytest.mark.parametrize("module", sorted({getattr(rules, name).__module__ for name in rules.__all__}))
def test_a_copy_of_a_built_in_file_loads_and_replaces_its_rules(module, tmp_path):
    copy = shutil.copy(sys.modules[module].__file__, tmp_path / "mine.py")
    built_in = Session(gelu()).rules
    with_copy = Session(gelu(), rules=["all", copy]).rules
    assert [rule.name for rule in with_copy] == [rule.name for rule in built_in]
    assert {rule.name for rule in with_copy if rule not in built_in} == {
        rule.name for rule in built_in if rule.__module__ == module
    }
