from explorer import Session
from tests.helpers import model


def test_the_only_reader_of_a_value_gets_a_twin_when_a_rewrite_brings_another():
    session = Session(model("n = Neg(x) a = Relu(n) m = Neg(x) b = Relu(m) y = Add(a, b)"))
    (negs,) = session.matches()
    session.accept(negs)
    (relus,) = session.matches()
    assert relus.rule == negs.rule
    assert relus.id != negs.id
    session.undo()
    assert [match.id for match in session.matches()] == [negs.id]
