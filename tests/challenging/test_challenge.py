"""`challenge` finds where a rule is wrong, says so plainly, and survives whatever the rule does."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import Const, ExplorerError, Rule, Scalar, Session, Tensor, challenge, op, require
from explorer.challenging import supervision
from explorer.challenging.hunt import Order
from explorer.rulebook.catalog import catalog_of, installed
from explorer.rulebook.rule import proposer_of
from explorer.rules.fold import FoldGemm
from tests.challenging import careless_rules, subtle_rules
from tests.challenging.careless_rules import FoldGemmScale, MergeTransposes, SoftmaxOfAnyAxis

SUBTLE = catalog_of(subtle_rules)
INFINITE_FACTOR = """<ir_version: 10, opset_import: ["" : 21]> g (float[2] x) => (float[1] y)
    <float[2,1] w = {1, -2}, float factor = {inf}> { p = MatMul(x, w) y = Mul(p, factor) }"""


class DoubleRelu(Rule):
    x = Tensor()
    pattern = op.Relu(op.Relu(x))

    def replacement(self):
        return op.Relu(self.x)


class MaxToLeakyRelu(Rule):
    x, slope = Tensor(), Scalar(example=0.5)
    pattern = op.Max(x, x * slope)

    @require("the slope is at most 1")
    def is_flat(self):
        return 0 < self.slope <= 1

    @require("x is in float")
    def is_float(self):
        return self.x.dtype == "float32"

    @require("the slope is not 0.5")
    def is_not_a_half(self):
        return self.slope != 0.5

    def replacement(self):
        return op.LeakyRelu(self.x, alpha=float(self.slope))


def one(rule, **options):
    (outcome,) = challenge(rule, **options)
    return outcome


def test_rules_that_pass_their_own_example_fail_with_numbers_that_really_differ():
    outcomes = challenge(careless_rules)
    assert [outcome.verdict for outcome in outcomes] == ["fails"] * 4
    for outcome in outcomes:
        found = outcome.counterexample
        session = Session(found.to_proto(), catalog_of(careless_rules))
        assert session.accept_all(outcome.rule)
        assert session.compare(found.inputs).verdict == "differs"


def test_the_counterexample_is_small_and_one_thing_separates_it():
    found = one(SoftmaxOfAnyAxis).counterexample
    assert sum(array.size for array in found.inputs.values()) <= 4
    assert "axes" in found.separation
    assert " and " not in found.separation.replace(", and wrong", "")


def test_a_right_rule_holds_and_says_what_was_varied():
    lines = []
    outcome = one(DoubleRelu, seconds=1.5, progress=lines.append)
    assert (outcome.verdict, outcome.counterexample) == ("holds", None)
    assert outcome.sites > 50
    for word in ("ranks", "sizes 0 to", "opsets", "element types", "free sizes", "further readers"):
        assert word in " ".join(outcome.varied)
    assert lines[-1].startswith("Challenging double_relu: ")


def test_a_seed_gives_the_same_result_in_another_process():
    def told(seed):
        outcomes = challenge([MergeTransposes, DoubleRelu], seconds=0.5, seed=seed)
        return [
            (repr(each), each.varied, each.counterexample and each.counterexample.to_test())
            for each in outcomes
        ]

    first = told(1)
    supervision.SANDBOX.stop()
    assert told(1) == first != told(2)


def test_the_copied_test_fails_until_the_rule_is_mended(tmp_path):
    class Mended(MergeTransposes):
        def replacement(self):
            return op.Transpose(self.x, perm=[self.p[i] for i in self.q])

    def run_test(rule):
        names = {"MergeTransposes": rule}
        exec(found.to_test(), names)
        names["test_the_counterexample_is_mended"]()

    found = one(MergeTransposes).counterexample
    with pytest.raises(AssertionError, match="fails after 1 site"):
        run_test(MergeTransposes)
    run_test(Mended)
    found.save(tmp_path / "site.onnx")
    assert onnx.load(tmp_path / "site.onnx") == found.to_proto()


def test_a_rule_that_raises_is_a_finding():
    class Raises(Rule):
        x, w = Tensor(), Const()
        pattern = x * w

        def replacement(self):
            return self.x * self.w.array.reshape(self.w.shape[0], *self.w.shape[1:])

    found = one(Raises, seconds=1).counterexample
    assert found.fault == "the rule raises"
    assert "IndexError" in found.reason
    assert Path(__file__).name in found.reason


def test_a_rule_that_undoes_itself_is_a_finding():
    class Swaps(Rule):
        a, b = Tensor(), Tensor()
        pattern = a + b

        def replacement(self):
            return self.b + self.a

    assert one(Swaps, seconds=0.1).counterexample.fault == "the rule never ends"


@pytest.mark.slow
@pytest.mark.parametrize(("how", "fault"), [("spin", "the rule never ends"), ("exit", "the rule raises")])
def test_a_rule_that_hangs_or_ends_its_process_is_a_finding(how, fault):
    class Hostile(DoubleRelu):
        @require("it comes back")
        def comes_back(self):
            while self.x.rank == 1:
                if how == "exit":
                    os._exit(3)
            return True

    found = one(Hostile).counterexample
    assert (found.fault, found.is_fatal) == (fault, True)
    assert ("in comes_back()" in found.reason) == (how == "spin")


@pytest.mark.slow
def test_a_process_that_is_killed_from_outside_is_no_finding():
    class Unlucky(DoubleRelu):
        @require("it is left alone")
        def is_left_alone(self):
            if self.x.rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return True

    result = one(Unlucky)
    assert result.counterexample is None
    assert "ended from outside" in str(result)


def test_a_subclass_of_a_built_in_rule_reaches_the_sandbox():
    class HalvesTheBias(FoldGemm):
        def replacement(self):
            return op.Gemm(self.x, self.weight, self.bias, beta=0.5)

    assert one(HalvesTheBias).counterexample.fault == "wrong numbers"


def test_the_sites_of_a_large_model_are_starting_points():
    class DropsTheRelu(Rule):
        x = Tensor()
        pattern = op.Relu(x)

        @require("it is as wide as in one model")
        def is_wide(self):
            return self.x.rank == 2 and self.x.shape[1] == 77

        def replacement(self):
            return self.x + 0

    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(50))
    model = f'<ir_version: 8, opset_import: ["" : 18]> g (float[3,77] v0) => (float[3,77] y) {{ {chain} y = Relu(v50) }}'
    assert one(DropsTheRelu, seconds=0.2).verdict == "not tried"
    found = one(DropsTheRelu, models=[model], seconds=0.2).counterexample
    assert [node.op_type for node in found.to_proto().graph.node] == ["Relu"]
    assert [array.shape for array in found.inputs.values()] == [(1, 77)]


def test_a_condition_is_shown_to_be_needed_or_not():
    def without(index):
        return supervision.run(Order(proposer_of(MaxToLeakyRelu), 1, left_out=index))

    found = without(0).counterexample
    slopes = [onnx.numpy_helper.to_array(t) for t in found.to_proto().graph.initializer if t.name == "slope"]
    assert found.fault == "wrong numbers"
    assert not 0 < slopes[0].item() <= 1
    assert re.match(r"It is right when slope is (1|0\.\d+), and wrong when slope is", found.separation)
    assert without(2).verdict == "holds"


def test_a_rules_own_fault_is_not_laid_to_a_condition():
    class DropsAbs(Rule):
        x = Tensor()
        pattern = op.Abs(x)

        @require("x is no matrix")
        def is_no_matrix(self):
            return self.x.rank != 2

        def replacement(self):
            return self.x + 0

    outcome = supervision.run(Order(proposer_of(DropsAbs), 1, left_out=0))
    assert outcome.counterexample is None
    assert outcome.note.startswith("The rule is wrong with it too.")


def test_a_condition_that_keeps_a_rule_off_its_own_result_is_needed():
    outcome = supervision.run(Order(installed().by_name["softmax_axis"], 0.5, left_out=0))
    assert outcome.counterexample.fault == "the rule never ends"


def test_a_condition_on_size_tells_how_much_the_model_would_grow():
    site = """<ir_version: 10, opset_import: ["" : 21]> g () => (float[2000] y)
        <float two = {2}, int64[1] n = {2000}> { y = Expand(two, n) }"""
    outcome = supervision.run(Order(installed().by_name["constant_result"], 0, models=[site], left_out=1))
    assert re.fullmatch(r"Without it: the model grows\. .* added up to [78],\d{3} bytes\.", outcome.note)


class FoldFactor(Rule):
    x, w, factor = Tensor(), Const(), Scalar()
    pattern = (x @ w) * factor

    def replacement(self):
        return self.x @ (self.w * self.factor)


def test_a_site_that_is_only_excused_is_not_called_right():
    """In float16 an infinite result counts as an overflow, so there anything would agree."""
    found = one(FoldFactor, models=[INFINITE_FACTOR], inputs={"x": [1, 1]}, seconds=0).counterexample
    assert re.match(r"It is right when factor is -?\d, and wrong when factor is inf", found.separation)


def test_a_counterexample_does_not_read_one_value_twice_without_need():
    site = """<ir_version: 10, opset_import: ["" : 21]> g () => (float[2,2] y)
        <float[2,2] w = {1, -2, 3, 4}, float factor = {inf}> { p = MatMul(w, w) y = Mul(p, factor) }"""
    found = one(FoldFactor, models=[site], seconds=0).counterexample
    assert list(found.inputs) == ["x"]


def test_a_counterexample_has_an_input_if_it_can():
    class DropsAbs(Rule):
        x = Tensor()
        pattern = op.Abs(x)

        def replacement(self):
            return self.x + 0

    site = '<ir_version: 10, opset_import: ["" : 21]> g () => (float y) <float x = {-1}> { y = Abs(x) }'
    found = one(DropsAbs, models=[site], seconds=0).counterexample
    assert list(found.inputs) == ["x"]
    assert found.reason == "The output y is -1.0 instead of 1.0"


def test_a_condition_that_a_guard_covers_names_that_guard():
    class SameType(Rule):
        x, to = Tensor(), Scalar(example=1)
        pattern = op.Cast(x, to=to)

        @require("x has that type")
        def has_type(self):
            return self.x.dtype == self.pattern.dtype

        def replacement(self):
            return op.Neg(op.Neg(self.x))

    outcome = supervision.run(Order(proposer_of(SameType), 0.3, left_out=0))
    assert outcome.verdict == "not tried"
    assert outcome.note.startswith("Without it: a guard blocks what was found.")
    assert "“the result keeps its type" in outcome.note


def test_a_rule_whose_holes_describe_no_site_gets_a_generated_example():
    (match,) = Session(MaxToLeakyRelu.example(), [MaxToLeakyRelu]).matches()
    assert match.compare().verdict == "agrees"


@pytest.mark.parametrize(
    "options",
    [{"seconds": -1}, {"seconds": np.inf}, {"seed": "a"}, {"models": "a.onnx"}, {"models": ["no.onnx"]}],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ExplorerError):
        challenge(FoldGemmScale, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", SUBTLE.by_name)
def test_a_subtly_wrong_rule_fails(name):
    assert one(SUBTLE.with_rules([SUBTLE.by_name[name]])).verdict == "fails"


@pytest.mark.slow
@pytest.mark.parametrize("name", installed().by_name)
def test_a_built_in_rule_holds(name):
    outcome = one(f"rule:{name}", seconds=1)
    assert outcome.verdict == "holds", outcome
