"""Whatever a review does with the changes of a right proposal, the model stays right."""

import random

import numpy as np
import onnx
import pytest

from explorer import Session
from tests.changes.random_pairs import random_pair
from tests.helpers import assert_same_outputs, noise


@pytest.mark.parametrize("seed", range(8))
def test_any_choice_of_changes_gives_a_model_that_agrees(seed):
    before, after = random_pair(seed)
    session, chance = Session(before, "all" if seed % 2 else None, proposal=after), random.Random(seed)

    def assert_still_right():
        onnx.checker.check_model(result := session.to_proto(), full_check=True)
        for flag in (True, False):
            assert_same_outputs(before, result, {"x": noise(2, 4), "flag": np.array(flag)})

    for match in chance.sample(session.matches(), len(session.matches()) // 2):
        if match.id in [ready.id for ready in session.matches()]:
            session.accept(match.id)
    assert_still_right()
    session.upgrade(21)
    session.take_back(chance.choice(session.decisions))
    assert_still_right()
    session.accept_all()
    assert_still_right()
    while session.undo():
        pass
    assert session.to_proto() == before
