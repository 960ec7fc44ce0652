"""An operator list as the target: reading its file, what it blocks, and keeping it with a review."""

import codecs
import json
from pathlib import Path

import onnx
import pytest

from explorer import ExplorerError, Session, explore
from explorer.api.session import review_of
from explorer.demo import demo_model
from explorer.rulebook.targets.choosing import target_of
from explorer.rulebook.targets.operator_list import Abilities
from tests.views.widget.user import User

TEXT = '# Für das Gerät\nopset = 18\nwithout = ["Erf", "LayerNormalization"]\nir_version = 8\n'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="npu.toml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace('"Erf"', '" ai.onnx::Erf "').strip().encode(),
    ],
)
def test_it_reads_as_any_editor_saves_it(data):
    expected = Abilities(18, without=frozenset({"Erf", "LayerNormalization"}), ir_version=8)
    assert target_of(written(data, "NPU.TOML")).abilities == expected


def test_types_and_other_domains_have_their_usual_spellings():
    text = """
        opset = 13
        operators = ["com.microsoft::Gelu", "acme.Warp", "ai.onnx.ml.Scaler"]
        types = ["FLOAT", "fp16", "tensor(int64)", "u8"]
    """
    abilities = target_of(Path(written(text))).abilities
    assert abilities.operators == {"com.microsoft.Gelu", "acme.Warp", "ai.onnx.ml.Scaler"}
    assert abilities.types == {"float32", "float16", "int64", "uint8"}


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ('opset = 13\noperators = ["Sofmax"]', "names the unknown operator 'Sofmax'; did you mean 'Softmax'?"),
        ('opset = 13\nwithout = ["RELU", "gelu"]', "'Relu'? It names the unknown operator 'gelu'; did you mean 'Gelu'?"),
        ('opset = 13\noperators = ["BiasGelu"]', "did you mean 'com.microsoft.BiasGelu'?"),
        ('opset = 13\noperators = ["com.microsft.Gelu"]', "did you mean 'com.microsoft.Gelu'?"),
        ('opset = 13\noperators = ["com.microsoft.Gleu"]', "did you mean 'com.microsoft.Gelu'?"),
        ('opset = 13\noperators = ["Xyzzy"]', "write one of another domain as its.domain.Name."),
        ('opset = 13\ntypes = ["flaot16"]', "names the unknown type 'flaot16'; did you mean 'float16'?"),
        ('opset = 13\noperator = ["Add"]', "has the unknown key 'operator'; did you mean 'operators'"),
        ("OPSET = 13", "did you mean 'opset'"),
        ("[npu]\nopset = 13", "has the heading [npu]"),
        ('without = ["Erf"]', "names no opset"),
        ('opset = "13"', "has opset = '13'; give a whole number"),
        ("opset = true", "give a whole number"),
        ("opset = 13\nir_version = 99", "has ir_version = 99; give a whole number from 3"),
        ('opset = 13\nwithout = "Erf"', "write a list of names"),
        ("opset = 13\noperators = []", "has no name among its operators"),
        ('opset = 13\noperators = ["Add"]\nwithout = ["Erf"]', "has both operators and without"),
        ('opset = 13\nwithout = ["Constant"]', "is without Constant"),
        ("opset = 13\nwithout = [Erf]", "is not valid TOML: Invalid value (at line 2, column 12)"),
    ],
)  # fmt: skip
def test_a_mistake_gets_a_sentence(text, sentence):
    with pytest.raises(ExplorerError, match=r"^npu\.toml ") as caught:
        target_of(written(text))
    assert sentence in str(caught.value)


def test_a_missing_file_is_named():
    with pytest.raises(ExplorerError, match=r"'gone\.toml' cannot be read \(No such file"):
        target_of("gone.toml")


def obstacles(text):
    model = """
        <ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>
        g (float[4] x, int64[2] at) => (float[2, 2] y, float[2] z) {
            sizes = Constant<value = int64[2] {2, 2}>()
            e = Erf(x)  y = Reshape(e, sizes)  picked = Gather(x, at)  z = com.microsoft.Gelu(picked)
        }
    """
    review = review_of(Session(model, [], target=written(f"opset = 18\n{text}")))
    return {node.op: reason for node in review.graph.nodes() if (reason := review.target.obstacle(node))}


def test_what_a_list_leaves_out_is_in_the_way():
    assert obstacles('without = ["Erf"]') == {
        "Erf": "the list has no Erf",
        "com.microsoft.Gelu": "the list has no com.microsoft.Gelu",
    }
    assert obstacles('operators = ["Erf", "Gather", "com.microsoft.Gelu"]') == {
        "Reshape": "the list has no Reshape"
    }


def test_types_count_for_data_but_not_for_constant_sizes():
    text = 'operators = ["Erf", "Gather", "Reshape", "com.microsoft.Gelu"]\ntypes = ["float32"]'
    assert obstacles(text) == {"Gather": "the list has no int64"}


def test_it_blocks_the_fusions_that_it_could_not_run():
    session = Session(demo_model(), ["hardswish", "layernorm"], target=written(TEXT))
    assert session.accept_all() > 0
    ops = {node.op_type for node in session._review.skeleton().graph.node}
    assert "HardSwish" in ops and "LayerNormalization" not in ops
    assert "the list has no LayerNormalization" in session.blocked("layernorm")[0].reasons[0]


def test_a_recipe_holds_the_list_itself():
    session = Session(demo_model(), "hardswish", target=written(TEXT))
    session.accept_all()
    session.save_recipe("r.json")
    assert json.loads(Path("r.json").read_text())["operator_list"] == {
        "opset": 18,
        "without": ["Erf", "LayerNormalization"],
        "ir_version": 8,
    }
    Path("npu.toml").unlink()
    again = Session(demo_model(), "hardswish")
    again.replay("r.json")
    assert again._review.skeleton() == session._review.skeleton()
    assert review_of(again).target == review_of(session).target


def test_a_review_resumes_whole_after_its_list_has_changed():
    onnx.save(demo_model(), "demo.onnx")
    first = User(explore("demo.onnx", "hardswish", target=written(TEXT)))
    first.press("Accept everything")
    written(TEXT.replace("Erf", "HardSwish"))
    second = User(explore("demo.onnx", "hardswish", target="npu.toml"))
    assert "the target npu.toml as it was then" in second.press("Resume")
    assert second.view.session._review.skeleton() == first.view.session._review.skeleton()
    second.press("screen.use_target", target="list")
    assert "the list has no HardSwish" in second.press("Use this list")


def test_the_dialog_stays_open_for_a_mistake():
    written('opset = 18\nwithout = ["Efr"]')
    user = User(explore())
    user.press("screen.use_target", target="list")
    assert "did you mean 'Erf'?" in user.press("Use npu.toml")
    written(TEXT)
    user.press("Use npu.toml")
    assert str(review_of(user.view.session).target) == "npu.toml" and not user.text("dialog")
