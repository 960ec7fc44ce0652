"""`make mutants` is slow and seldom run, so this notices when a rename breaks it."""

import pytest

from explorer import Session
from tests.helpers import hardswish, model
from tests.mutants import MUTANTS


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_can_be_made_and_undone(name):
    with MUTANTS[name].patch():
        assert Session(model(hardswish()), ["hardswish"]).accept_all() == 1
    assert Session(model(hardswish(top="three")), ["hardswish"]).matches() == []
