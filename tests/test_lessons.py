"""Each lesson runs from the copy that a learner gets, and its exercise tells right from wrong."""

import json
import os
import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

SOFTSIGN = """
class Attempt(Rule):
    x, other = Tensor(), {other}
    pattern = {pattern}

    def replacement(self):
        return op.{result}(self.x)

check("rule", Attempt)
"""
ONE_CONDITION = """
class Attempt(LateFactor):
    @require("it suits")
    def suits(self):
        return {}

check("breaking", Attempt)
"""
WAY_OUT = """
class Attempt(SpellOutTanh):
    way_out = {}

    def replacement(self):
        x = self.x
        return {}

check("lowering", Attempt)
"""
# For each lesson: wrong answers, and what the learner must be told about each.
WRONG = {
    "01-tour": {
        'check("device", session)': "has a HardSwish",
        'check("device", targeted)': "opset 21",
        's = explore().session; s.reject(*s.matches("hardswish")); s.accept_all(); check("device", s)': "gelu_erf",
    },
    "02-hardswish": {
        'check("look_alike", (0, 7))': "The test catches that. At x = 5",
        'check("look_alike", (0, 6))': "a real HardSwish",
        'check("look_alike", 3)': "a pair of numbers",
    },
    "03-layernorm": {
        'check("layernorm", [1, 1.2, 1.5, 2], real, look_alike)': "at most",
        'check("layernorm", [0, 0.001, 0, 0.001], real, look_alike)': "between 1 and 2",
    },
    "04-groupnorm": {
        'check("grouping", ((1, 4, 3, 3), 2), group_norm)': "a real GroupNorm",
        'check("grouping", ((1, 4, 3, 3), 5), group_norm)': "does not run",
        'check("grouping", ((1, 4, 3, 3), 0), group_norm)': "above 0",
    },
    "05-zero-bias": {
        'check("zero_bias", ["a", "c", "d", "e"], quiz)': "'d' is no node",
        'check("zero_bias", ["a"], quiz)': "there are more",
    },
    "06-fill-folding": {
        'check("reordering", order, chain, order)': "more steps can fold",
        'check("reordering", ["negate", "scale", "shift", "slope"], chain, order)': "changes the result",
        'check("reordering", ["negate"], chain, order)': "each of these steps once",
    },
    "07-debugging-a-match": {
        'check("debugging", broken.replace("Sub(mean, x)", "Sub(x, mean)"))': "exponent",
        'check("debugging", sound)': "another input",
        'check("debugging", broken.replace("Sub(", "Sub(("))': "cannot be used",
    },
    "08-writing-a-rule": {
        'check("rule", Leaky)': "does not match",
        'check("rule", "Softsign")': "class itself",
        SOFTSIGN.format(other="None", pattern="x / (1 + op.Abs(x))", result="Not"): "The pattern fits, but",
        SOFTSIGN.format(other="None", pattern="x / (1 + op.Abs(x))", result="Tanh"): "not the same function",
        SOFTSIGN.format(other="Scalar()", pattern="x / (other + op.Abs(x))", result="Softsign"): "2 + |x|",
        SOFTSIGN.format(other="Tensor()", pattern="x / (1 + op.Abs(other))", result="Softsign"): "1 + |z|",
    },
    "09-a-published-model": {
        'check("published", session)': "should stay",
        'check("published", Session(path))': "13 LayerNorms",
    },
    "10-what-an-optimiser-did": {
        'check("optimiser", ("a", "shape"), quiz)': "is 'agrees'",
        'check("optimiser", ("b", "values"), quiz)': "not in its values",
        'check("optimiser", ("b", "Types"), quiz)': "not in its type.",
        'check("optimiser", ("b", "size"), quiz)': '"values", "shape" or "type"',
        'check("optimiser", ("x", "shape"), quiz)': "no change at 'x'",
    },
    "11-the-transformer-block": {
        'check("padding", np.tri(5), fused_decoder)': "token 2",
        'check("padding", [[0, 0, 1, 1, 1]] * 5, fused_decoder)': "token 2",
        'check("padding", np.eye(5), fused_decoder)': "token 3",
        'check("padding", np.tri(3), fused_decoder)': "five rows of five",
    },
    "12-which-layers-to-quantise": {
        'check("quantise", ["layer3"], model, quantised, inputs)': "has only",
        'check("quantise", ["layer1", "layer2", "layer4", "layer5"], model, quantised, inputs)': "has only",
        'check("quantise", ["layer5"], model, quantised, inputs)': "more layers can",
        'check("quantise", ["w1"], model, quantised, inputs)': "no layer called 'w1'",
    },
    "13-breaking-a-rule": {
        'check("breaking", LateFactor)': "fails",
        ONE_CONDITION.format("self.factor > 0"): "fails",
        ONE_CONDITION.format("self.x.dtype.kind == 'f'"): "fails",
        ONE_CONDITION.format("self.factor == 2"): "should still move a factor of 0.125",
    },
    "14-lowering-for-a-device": {
        'check("lowering", SpellOutTanh)': "At x = 100 yours gives nan",
        WAY_OUT.format(True, "(op.Exp(2 * x) - 1) / (op.Exp(2 * x) + 1)"): "At x = 50 yours gives nan",
        WAY_OUT.format(True, "(1 - op.Exp(-2 * x)) / (1 + op.Exp(-2 * x))"): "At x = -50 yours gives nan",
        WAY_OUT.format(True, "2 * op.Sigmoid(2 * x) - 1"): "Sigmoid is still in the way",
        WAY_OUT.format(False, "1 - 2 / (op.Exp(2 * x) + 1)"): "even where Tanh is not in the way",
    },
    "15-the-layer-that-overflows": {
        'check("overflow", 0.01, scaled_norm, quiet, loud)': "On the loud row the output has only 0 dB",
        'check("overflow", 0.001, scaled_norm, quiet, loud)': "On the quiet row",
        'check("overflow", -1, scaled_norm, quiet, loud)': "has to be positive",
    },
}
# What the prose relies on. Timings are left out, since the prose must hold whatever they are.
SHOWN = {
    "01-tour": ["Agrees on", "the same model: True", "added: ['Gelu', 'GroupNormalization']", "→ Gelu"],
    "02-hardswish": [
        "Needs: opset 14",
        "Agrees on",
        "is 7; the rule needs 6",
        "Needs: x is not double",
        "0.6666666716",
    ],
    "03-layernorm": [
        "enables: layernorm_bias",
        "['LayerNormalization']",
        "Agrees on",
        "Almost layernorm",
        "Needs: the reduced axes",
        "[[-1. -1. -1. -1.]",
    ],
    "04-groupnorm": ["retires: groupnorm_ort", "Agrees on", "Needs: no group spans two samples"],
    "05-zero-bias": [
        "Agrees on",
        "an input that a caller can set",
        "Needs: the bias is all zeros",
        "-13.82",
        "-inf",
    ],
    "06-fill-folding": [
        "['Shape', 'ConstantOfShape', 'Max']",
        "Agrees on",
        "a constant with one element",
        "gives (4, 3), and the folded one (1, 3)",
    ],
    "07-debugging-a-match": ["extra node", "Needs: the reduced axes", "Cannot tell whether", "ready."],
    "08-writing-a-rule": ["first to blame: ('large', 'second')", "Needs: the slope", "LeakyRelu refuses"],
    "09-a-published-model": [
        "'agrees': 13",
        "'layernorm_bias': 13",
        "the exported model: True",
        "The 13 sites of layernorm take",
    ],
    "10-what-an-optimiser-did": [
        "first   agrees",
        "second  differs",
        "FusedGemm",
        "The keepdims of second_mean is 0",
        "the whole model agrees",
        "a default session changes the outputs of the original too",
    ],
    "11-the-transformer-block": [
        "accepted without a target: 0",
        "12 nodes: RMSNormalization MatMul MatMul MatMul Attention MatMul Add RMSNormalization MatMul Gelu",
        "The whole block agrees",
        "SkipSimplifiedLayerNormalization",
        "<rmsnorm at",
        "<attention_merged_heads at",
        "<rotary at",
        "token 3 changes     [0.   0.   0.   0.",
        "all move 7 places   [0. 0. 0. 0. 0.]",
        "Needs: the softmax runs over the keys",
        "fused:     [1. 1. 1. 1. 1.]",
    ],
    "12-which-layers-to-quantise": [
        "MatMulInteger",
        "layer5: own error 4.",
        "accepted: 4",
        "in float: ['layer3']",
    ],
    "13-breaking-a-rule": [
        "On its example it agrees",
        "fails: wrong numbers",
        "It is right when ReduceSum",
        "wrong when the opset is",
        "last_axis holds",
        "Needs: the sum runs along the last axis",
    ],
    "14-lowering-for-a-device": [
        "the list has no Softmax. Way out: lower_softmax",
        "textbook: [ 0. nan nan]",
        "way out:  [0.    0.269 0.731]",
        "opset 13 with 0 nodes in the way",
        "The whole model agrees",
        "approximate_erf is taken only when it is named",
        "largest difference there: 0.0004",
    ],
    "15-the-layer-that-overflows": [
        "float16: [0. 0. 0. 0.]",
        "norm2: 0 dB",
        "256 squared is inf",
        "in float: ['norm1', 'norm2', 'norm3']",
    ],
}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    subprocess.run([sys.executable, "-m", "explorer", "lessons", folder], check=True, capture_output=True)
    return folder


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def outputs(*cells):
    return [output for cell in cells for output in cell.get("outputs", ())]


def text(*cells):
    return "".join(out.get("text") or out.get("data", {}).get("text/plain", "") for out in outputs(*cells))


def test_every_lesson_is_copied_and_tested(course):
    assert sorted(path.stem for path in course.iterdir()) == list(WRONG) == list(SHOWN)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG)
def test_lesson_runs_and_checks_its_exercise(name, course, tmp_path):
    notebook = nbformat.read(course / f"{name}.ipynb", as_version=4)
    lesson = list(notebook.cells)
    solution = re.search(r"```python\n(.*?)```", tagged(notebook, "solution").source, re.DOTALL)[1]
    right, *wrong = map(nbformat.v4.new_code_cell, [solution, *WRONG[name]])
    notebook.cells += [right, *wrong]

    environment = os.environ | {"JUPYTER_DATA_DIR": str(tmp_path / "jupyter")}
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=environment)

    assert [out.text for out in outputs(*notebook.cells) if out.get("name") == "stderr"] == []
    for phrase in SHOWN[name]:
        assert phrase in text(*lesson)
    assert text(right).startswith("Right.")
    blank = tagged(notebook, "exercise")
    for cell, phrase in zip([blank, *wrong], ["no answer", *WRONG[name].values()], strict=True):
        assert text(cell).startswith("Not yet.")
        assert phrase in text(cell)
        assert "\nHint: " in text(cell)


@pytest.mark.parametrize("name", WRONG)
def test_stored_lesson_reads_without_a_kernel(name, course):
    stored = (course / f"{name}.ipynb").read_text("utf-8")
    notebook = nbformat.reads(stored, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]

    assert len(stored.encode()) < 150_000
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert all(phrase in text(*code) for phrase in SHOWN[name])
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert all(set(cell.metadata) <= {"tags"} for cell in notebook.cells)
    assert "jupyter.widget" not in stored
    # JupyterLab strips inline SVG from a notebook that the reader has not run or trusted.
    assert not any("<svg" in out.get("data", {}).get("text/html", "") for out in outputs(*code))
    assert not re.search(r"/(tmp|home|root|Users)/", json.dumps(outputs(*code)))
    for link in re.findall(r"\]\(([\w-]+\.ipynb)\)", stored):
        assert (course / link).is_file()


@pytest.mark.parametrize("name", WRONG)
def test_lesson_uses_only_public_names(name, course):
    cells = nbformat.read(course / f"{name}.ipynb", as_version=4).cells
    source = "\n".join(cell.source for cell in cells)
    assert set(re.findall(r"(?:from|import) (explorer\S*)", source)) <= {
        "explorer",
        "explorer.lessons",
        "explorer.rules",
    }
    assert not re.search(r"\._[a-z]", source)
