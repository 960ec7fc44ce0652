"""For each condition, a look-alike that it alone blocks, and the sentence that the user reads."""

import pytest

from tests.rules import test_conditions, test_conditions_cleanup, test_conditions_fusions
from tests.rules.look_alikes import assert_blocked_for_one_reason

LOOK_ALIKES = [
    *test_conditions.LOOK_ALIKES,
    *test_conditions_cleanup.LOOK_ALIKES,
    *test_conditions_fusions.LOOK_ALIKES,
]


@pytest.mark.parametrize(
    ("rule", "proto", "sentence"), LOOK_ALIKES, ids=[f"{r}-{s[:30]}" for r, _, s in LOOK_ALIKES]
)
def test_look_alike_is_blocked_for_its_one_reason(rule, proto, sentence):
    assert_blocked_for_one_reason(proto, rule, sentence)
