"""What `check` says of an answer of the wrong kind, and of the exercises of earlier lessons."""

import numpy as np
import pytest

from explorer import ExplorerError, Session
from explorer.demo import demo_model
from explorer.lessons import check
from explorer.lessons._check import EXERCISES
from explorer.rules import GeluErf

NO_ANSWERS = [
    True,
    float("nan"),
    10**400,
    1j,
    b"ab",
    {"a": 1},
    [None],
    (None, None),
    [[["a"]]],
    ("a", 1, None),
    np.array(1.5),
    np.zeros((2, 2, 2)),
    iter("ab"),
    print,
    int,
    ...,
]


@pytest.mark.parametrize("name", EXERCISES)
def test_an_answer_of_the_wrong_kind_is_told_what_is_wanted(name, capsys):
    for answer in NO_ANSWERS:
        check(name, answer)
        said = capsys.readouterr().out
        assert said.startswith(f"Not yet. The answer should be {EXERCISES[name].wanted.words}.\nHint: ")


@pytest.mark.parametrize(
    ("name", "answer", "wanted"),
    [
        ("zero_bias", "ace", "a list of names"),
        ("hardswish", ("1/6", "0.5"), "a pair of numbers"),
        ("hardswish", {1 / 6, 0.5}, "a pair of numbers"),
        ("layernorm", [1, 1, 1], "four numbers"),
        ("debugging", "Sub(x, mean)", "the whole text"),
        ("published", "model.onnx", "a Session"),
        ("optimiser", "b", "a name and a fault"),
    ],
)
def test_a_likely_slip_is_told_what_is_wanted(name, answer, wanted, capsys):
    check(name, answer)
    assert wanted in capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize("answer", [(1 / 6, 0.5), [1 / 6, 0.5], np.float32([1 / 6, 0.5])])
def test_any_container_will_do(answer, capsys):
    check("hardswish", answer)
    assert capsys.readouterr().out.startswith("Right.")


def test_a_misspelt_exercise_is_named():
    with pytest.raises(ExplorerError, match="did you mean 'optimiser'"):
        check("optimizer", None)


FILL = """
<ir_version: 8, opset_import: ["" : 17]>
quiz () => (int64[2] y) <int64[1] size = {2}, int64 two = {2}>
{ fill = ConstantOfShape <value = int64[1] {-7}> (size)  y = Div(fill, two) }
"""


def group_norm(shape, groups):
    def filled(name, dims):
        return f"float{dims} {name} = {{{', '.join([str(int(name != 'zeros'))] * dims[0])}}}"

    return f"""
    <ir_version: 8, opset_import: ["" : 17]>
    norm (float{list(shape)} x) => (float{list(shape)} y)
    <int64[3] grouping = {{0, {groups}, -1}}, {filled("ones", [groups])}, {filled("zeros", [groups])},
     {filled("weight", [shape[1], 1, 1])}>
    {{
        grouped = Reshape(x, grouping)  normalized = InstanceNormalization(grouped, ones, zeros)
        size = Shape(x)  restored = Reshape(normalized, size)
        scaled = Mul(restored, weight)  y = Add(scaled, weight)
    }}
    """


@pytest.mark.parametrize(
    ("name", "given", "answers"),
    [
        (
            "tour",
            lambda: [Session(demo_model())],
            {"/block3/act/Clip": "Right.", "/stem/act/Clip": "no complaint"},
        ),
        (
            "hardswish",
            list,
            {(1 / 6, 0.5): "Right.", (0.2, 0.5): "yours gives", (0.1667, 0.5): "yours gives"},
        ),
        (
            "groupnorm",
            lambda: [group_norm],
            {
                (1, 2, 3, 6): "Right.",
                (2, 4): "With 4 groups",
                (2, 3): "2 other numbers do",
                (1, 2, 3): "1 other number does",
            },
        ),
        ("fill", lambda: [FILL], {-3: "Right.", -4: "not filled with -4"}),
        ("transformer", lambda: [GeluErf.example()], {1: "Right.", 0: "More nodes", 5: "Fewer nodes"}),
    ],
)
def test_an_exercise_of_an_earlier_lesson_is_still_judged(name, given, answers, capsys):
    for answer, phrase in answers.items():
        check(name, answer, *given())
        assert phrase in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("word", ["shape", "shapes", " Shapes"])
def test_a_fault_may_be_named_in_the_plural(word, capsys):
    quiz = """
    <ir_version: 8, opset_import: ["" : 17]>
    quiz (float[2, 3, 4] x) => (float[1, 2, 3, 4] b)
    <float two = {2}, float[1, 1, 1, 1] tiny = {1e-6}, float[4] scale = {1, 2, 3, 4}>
    {
        mean = ReduceMean <axes = [-1]> (x)  d = Sub(x, mean)  square = Pow(d, two)
        variance = ReduceMean <axes = [-1]> (square)  padded = Add(variance, tiny)  std = Sqrt(padded)
        normalized = Div(d, std)  scaled = Mul(normalized, scale)  b = Add(scaled, scale)
    }
    """
    check("optimiser", ("b", word), quiz)
    assert capsys.readouterr().out.startswith("Right.")
