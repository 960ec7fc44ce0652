"""onnxscript's rules are judged as onnxscript applies them."""

import onnx
import pytest
from onnxscript.rewriter.rules import common

from explorer import Session, challenge
from tests.challenging.onnxscript_rules import ALL, COMMON, SECONDS, confirms, is_confirmed


def test_a_rule_is_judged_without_our_guards():
    (outcome,) = challenge(ALL.with_rules([ALL.by_name["ExpandFirst_Add"]]))
    assert outcome.counterexample.fault == "wrong shape or type"
    assert confirms(outcome)


def test_the_confirmation_can_say_no():
    (outcome,) = challenge(common.successive_clip_rule)
    found = outcome.counterexample
    assert not is_confirmed([common.successive_relu_rule], found.to_proto(), found.inputs)


@pytest.mark.slow
def test_most_rules_are_tried_and_each_counterexample_is_real():
    outcomes = challenge(ALL, seconds=SECONDS)
    tried = [each for each in outcomes if each.rule in COMMON.by_name and each.verdict != "not tried"]
    failed = [each for each in outcomes if each.verdict == "fails"]
    assert len(COMMON.by_name) == 92
    assert len(tried) >= 80
    assert len(failed) >= 20
    assert [each for each in failed if not confirms(each)] == []


@pytest.mark.slow
def test_every_rule_has_a_valid_example_and_most_apply_to_it():
    examples = {rule: rule.example() for rule in ALL}
    for model in examples.values():
        onnx.checker.check_model(model, full_check=True)
    applying = [rule for rule, model in examples.items() if Session(model, ALL.with_rules([rule])).matches()]
    assert len(applying) >= 90
