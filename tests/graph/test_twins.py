import pytest

from explorer import Session
from tests.helpers import model, ops

UNARY = ["Sin", "Cos", "Exp", "Tanh", "Abs", "Erf"]


def test_the_only_reader_of_a_value_gets_a_twin_when_a_rewrite_brings_another():
    session = Session(model("n = Neg(x) a = Relu(n) m = Neg(x) b = Relu(m) y = Add(a, b)"))
    (negs,) = session.matches()
    session.accept(negs)
    (relus,) = session.matches()
    assert relus.rule == negs.rule
    assert relus.id != negs.id
    session.undo()
    assert [match.id for match in session.matches()] == [negs.id]


@pytest.mark.parametrize("others", range(1, 7))
def test_so_does_one_of_few_or_many_readers(others):
    readers = " ".join(f"r{i} = {op}(n)" for i, op in enumerate(UNARY[:others]))
    names = ", ".join(f"r{i}" for i in range(others))
    session = Session(
        model(f"n = Neg(x) a = Relu(n) {readers} m = Neg(x) b = Relu(m) y = Sum(a, b, {names})")
    )
    assert session.accept_all() == 2
    assert ops(session.to_proto())["Relu"] == 1
