"""What `check` says of an answer of the wrong kind, and of the exercises of lessons that were released."""

import numpy as np
import pytest

from explorer import ExplorerError
from explorer.lessons import check
from explorer.lessons._exercises import _EXERCISES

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


@pytest.mark.parametrize("name", _EXERCISES)
def test_an_answer_of_the_wrong_kind_is_told_what_is_wanted(name, capsys):
    for answer in NO_ANSWERS:
        check(name, answer)
        said = capsys.readouterr().out
        assert said.startswith(f"Not yet. The answer should be {_EXERCISES[name].wanted.words}.\nHint: ")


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
