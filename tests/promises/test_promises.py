"""Scripts and recipes that were made with a release give the same results on published models."""

import json
import os
import shutil
from pathlib import Path

import onnx
import pytest

from explorer import Session, explore
from tests.helpers import model
from tests.promises import script
from tests.real.models import INPUTS, fetch

RECORDINGS = Path(__file__).parent / "recordings" / "3bf2516"
# Kokoro's norms have a scale for each row. Naming this target is the step that CHANGELOG.md gives for those.
OPTIONS = {"kokoro": {"target": "onnxruntime"}}
each_model = pytest.mark.parametrize("name", script.SHAPES)


def recorded(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text("utf-8"))


@pytest.mark.slow
@each_model
def test_the_commands_give_the_same(name, tmp_path):
    options = [f"--{option}={value}" for option, value in OPTIONS.get(name, {}).items()]
    scan = script.scan(fetch(name), *options)
    assert scan == recorded(name)["scan"]
    script.command(
        "apply",
        fetch(name),
        "-o",
        tmp_path / "out.onnx",
        "--opset",
        "auto",
        *script.ONLY_FIRST_FAMILIES,
        *options,
    )
    assert script.structure(onnx.load(tmp_path / "out.onnx")) == recorded(name)["apply"]


@pytest.mark.slow
@each_model
def test_a_script_gives_the_same(name):
    session = script.review(name, fetch(name), **OPTIONS.get(name, {}))
    # "Accept all" makes the same decisions, but takes a match that it has uncovered before older ones.
    assert sorted(script.decisions(session)) == sorted(recorded(name)["decisions"])
    assert script.structure(session.to_proto()) == recorded(name)["result"]


@pytest.mark.slow
@each_model
def test_a_recipe_gives_the_same(name):
    session = Session(fetch(name), rules=["all", script.Gelu])
    session.replay(RECORDINGS / f"{name}.recipe.json")
    result, recording = session.to_proto(), recorded(name)
    assert script.decisions(session) == recording["decisions"]
    assert script.structure(result) == recording["result"]
    for got, want in zip(script.outputs(result, INPUTS[name]), recording["outputs"], strict=True):
        assert got["shape"] == want["shape"]
        if name != "kokoro":  # Another processor's rounding changes its wave by half.
            assert got["peaks"] == pytest.approx(want["peaks"], rel=1e-2, abs=1e-4)


@pytest.mark.slow
def test_why_gives_the_same():
    assert script.why(fetch("ppocr_rec")) == recorded("why")


@pytest.mark.slow
def test_an_autosave_is_resumed():
    shutil.copytree(RECORDINGS / "jupyter-data", os.environ["JUPYTER_DATA_DIR"], dirs_exist_ok=True)
    view = explore(fetch("ppocr_cls"))
    view._handle_custom_msg({"act": "resuming.resume"}, [])  # What the Resume button sends.
    assert script.decisions(view.session) == recorded("autosave")["decisions"]
    assert script.structure(view.session.to_proto()) == recorded("autosave")["result"]


@pytest.mark.parametrize(
    ("body", "is_same"),
    [
        ("c = Constant<value = float {2}>() b = Sub(x, c) y = LeakyRelu<alpha = 0.5>(b)", True),
        ("c = Constant<value_float = 2.0>() b = Sub(x, c) y = LeakyRelu<alpha = 0.5>(b)", True),
        ("a = Sub(x, two) b = LeakyRelu<alpha = 0.5>(a) y = Identity(b)", True),
        ("a = Sub(x, three) y = LeakyRelu<alpha = 0.5>(a)", False),
        ("a = Sub(two, x) y = LeakyRelu<alpha = 0.5>(a)", False),
        ("a = Sub(x, two) y = LeakyRelu<alpha = 0.25>(a)", False),
        ("a = Sub(x, two) unused = Neg(a) y = LeakyRelu<alpha = 0.5>(a)", False),
    ],
)
def test_structure_ignores_only_names_identities_and_the_place_of_constants(body, is_same):
    original = model("a = Sub(x, two) y = LeakyRelu<alpha = 0.5>(a)")
    assert (script.structure(model(body)) == script.structure(original)) == is_same
