import os
import time

import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from explorer.changes import optimizers
from explorer.review.proposing import use_optimizer, use_proposal
from tests.helpers import cli, model, ops

MODEL = model("a = Identity(x) b = Mul(two, three) y = Add(a, b)")


@pytest.mark.parametrize("name", optimizers.KNOWN)
def test_each_optimiser_proposes(name):
    session = Session(MODEL, optimizer=name)
    assert session.accept_agreeing() == 2
    assert ops(session.to_proto()) == {"Add": 1}


def test_a_recipe_runs_its_optimiser_again(tmp_path):
    session = Session(MODEL, optimizer="onnxruntime")
    assert session.accept_all() == 2
    session.save_recipe(tmp_path / "review.json")
    (again := Session(MODEL)).replay(tmp_path / "review.json")
    assert again.to_proto() == session.to_proto()


def test_a_function_of_ones_own(tmp_path):
    def subtract(proto):
        proto.graph.node[-1].op_type = "Sub"
        return proto

    session = Session(MODEL, optimizer=subtract)
    assert [(match.rule, match.compare().verdict) for match in session.matches()] == [
        ("Add → Sub", "differs")
    ]
    session.accept_all()
    session.save_recipe(tmp_path / "review.json")
    with pytest.raises(ExplorerError, match="reviews 'subtract', which was no file"):
        Session(MODEL).replay(tmp_path / "review.json")


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (lambda proto: os._exit(1), "the optimiser crashed"),
        (lambda proto: 1 / 0, "failed with ZeroDivisionError"),
        (lambda proto: None, "returned NoneType instead of a ModelProto"),
        ("onnxslm", "No optimiser is called 'onnxslm'.*onnxslim"),
    ],
    ids=["crash", "error", "no result", "misspelt"],
)
def test_an_optimiser_that_fails_gets_one_sentence_and_loses_nothing(optimizer, message):
    session = Session(MODEL, proposal=model("b = Mul(two, three) y = Add(x, b)"))
    before = session.matches()
    with pytest.raises(ExplorerError, match=message):
        use_optimizer(review_of(session), optimizer)
    assert session.matches() == before != []


def test_an_optimiser_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(optimizers, "_LEAST_SECONDS", 1)
    with pytest.raises(ExplorerError, match="gave no answer within 1 s and was stopped"):
        Session(MODEL, optimizer=lambda proto: time.sleep(600))


def test_decisions_on_one_proposal_are_not_lost_to_another():
    session = Session(MODEL, proposal=model("b = Mul(two, three) y = Add(x, b)"))
    session.accept_all()
    with pytest.raises(ExplorerError, match="take those decisions back"):
        use_proposal(review_of(session), MODEL)


def test_a_review_has_one_proposal():
    with pytest.raises(ExplorerError, match="but not both"):
        Session(MODEL, proposal=MODEL, optimizer="onnxslim")
    assert "either a second model or --optimizer" in cli("diff", "model.onnx").output
