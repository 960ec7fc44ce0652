"""Which constants of a model a number in a pattern stands for."""

import pytest

from explorer import Rule, Session, Tensor, near
from tests.helpers import model


@pytest.mark.parametrize("order", [("almost", "two"), ("two", "almost")])
def test_a_number_used_twice_is_exact_as_an_exponent_and_rounded_elsewhere(order):
    class Scaled(Rule):
        x = Tensor()
        two = near(2)
        pattern = (x**two) * two

        def replacement(self):
            return self.x * self.x * 2

    for exponent in order:
        body = f"p = Pow(x, {exponent}) y = Mul(p, almost)"
        session = Session(model(body, constants="float almost = {2.0000002}"), [Scaled])
        assert len(session.matches()) == (1 if exponent == "two" else 0)


def test_a_choice_of_numbers_used_twice_is_exact_as_an_exponent():
    class Scaled(Rule):
        x = Tensor()
        power = near(2) | near(3)
        pattern = (x**power) * power

        def replacement(self):
            return self.x

    def matches(name):
        body = f"p = Pow(x, {name}) y = Mul(p, {name})"
        return len(Session(model(body, constants="float almost = {2.0000002}"), [Scaled]).matches())

    assert (matches("two"), matches("almost")) == (1, 0)
