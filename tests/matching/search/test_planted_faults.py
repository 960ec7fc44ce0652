"""Plant up to three faults in a site of each rule. The top near miss names each faulty node, and no other."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from explorer import Session
from explorer.rulebook.catalog import installed
from tests.rules import sites
from tests.seeding import seeds

CATALOG = installed()
KINDS = [
    "wrong constant",
    "wrong value",
    "wrong operator",
    "wrong attribute",
    "swapped pair",
    "extra node",
    "missing node",
]
FEED_HOLES = (
    "Shape",
    "Where",
)  # A node after these changes only what a hole finds, such as attention's mask.


def readers(s, step):
    return [other for other in s.steps if step.output in other.inputs]


def plant(s, step, kind):
    """Returns the faulty step, or None if this kind of fault cannot be planted there."""
    made = {other.output: other for other in s.steps}
    numbers = [name for name in step.inputs if name in s.numbers]
    needed = [name for name in step.inputs if name in s.needed_constants]
    if kind in s.spared_faults or s.spared_values & {step.output, *step.inputs}:
        return None
    if kind == "wrong constant" and numbers:
        s.constants[numbers[-1]] = s.constants[numbers[-1]] + np.ones_like(s.constants[numbers[-1]])
    elif kind == "wrong value" and needed:
        array = s.constants[needed[-1]]
        step.inputs[step.inputs.index(needed[-1])] = s.input(array.shape, array.dtype)
    elif kind == "wrong operator" and step.op in ("Add", "Sub", "Div", "Sqrt", "Sigmoid"):
        step.op = "Max" if len(step.inputs) == 2 else "Softsign"
    elif kind == "wrong attribute" and step.op in ("ReduceMean", "HardSigmoid"):
        step.attributes |= {"keepdims": 0} if step.op == "ReduceMean" else {"alpha": 0.25}
    elif kind == "swapped pair" and step.op in ("Sub", "Div") and len(set(step.inputs)) == 2:
        step.inputs.reverse()
    elif kind == "extra node" and (
        inner := [n for n in step.inputs if n in made and made[n].op not in FEED_HOLES]
    ):
        extra = sites.Step(s.extra_op, inner[:1], f"before_{step.output}", {})
        step.inputs[step.inputs.index(inner[0])] = extra.output
        s.steps.insert(s.steps.index(step), extra)
        return extra
    elif kind == "missing node" and step.op == "Sqrt":
        (reader,) = readers(s, step)
        reader.inputs[reader.inputs.index(step.output)] = step.inputs[0]
        s.steps.remove(step)
        return reader
    else:
        return None
    return step


def is_harmless(rule, seed, output, kind):
    """Behind a part that the pattern can do without, such as the queries' factor, a hole takes an extra node."""
    if kind != "extra node":
        return False
    s = sites.Site(rule, Random(seed), is_plain=True)
    step = next(step for step in s.steps if step.output == output)
    return bool(
        plant(s, step, kind) and Session(sites.to_model(s, plain=True), CATALOG).matches(f"rule:{rule}")
    )


def with_faults(rule, seed):
    """Faults sit at nodes that do not touch, since two at one edge have more than one true account."""
    s = sites.Site(rule, Random(seed), is_plain=True)
    wanted, faults, near = s.pick(1, 2, 3), {}, set()
    spots = [(step, kind) for step in s.steps for kind in KINDS]
    for step, kind in s.random.sample(spots, len(spots)):
        around = {step.output, *step.inputs, *(reader.output for reader in readers(s, step))}
        if len(faults) == wanted or step.output in near or is_harmless(rule, seed, step.output, kind):
            continue
        if faulty := plant(s, step, kind):
            faults[f"{faulty.output}_node"] = kind
            near |= around | {reader.output for reader in readers(s, faulty)}
    return sites.to_model(s, plain=True), faults


def has_near_misses(rule):
    """A writer lists as `TOO_SMALL_TO_MISS` the rules of which nothing is left to recognise after one fault."""
    return rule not in getattr(sites.writer_of(rule), "TOO_SMALL_TO_MISS", ())


@pytest.mark.parametrize("rule", list(filter(has_near_misses, sites.WRITTEN)))
@seeds(quick=3, full=40)
def test_the_top_near_miss_names_exactly_the_faulty_nodes(rule, seeds):
    for seed in seeds:
        model, faults = with_faults(rule, seed)
        session = Session(model, CATALOG)
        assert faults
        for at in (None, *faults):
            found = session.why_not(f"rule:{rule}", at)
            assert found and {d.node for d in found[0].differences} == set(faults), (seed, at, faults, found)


@pytest.mark.parametrize("rule", ["layernorm", "hardswish", "groupnorm", "fill_scale", "zero_bias_conv"])
def test_the_list_for_all_rules_loses_no_faulty_site(rule):
    for seed in range(12):
        model, faults = with_faults(rule, seed)
        found = Session(model, CATALOG).why_not()
        assert {d.node for miss in found for d in miss.differences} & set(faults), (seed, faults, found)


def test_the_faults_cover_every_kind_and_number():
    planted = [with_faults(rule, seed)[1] for rule in ("layernorm", "hardswish") for seed in range(40)]
    assert set(Counter(kind for faults in planted for kind in faults.values())) == set(KINDS)
    assert set(np.unique([len(faults) for faults in planted])) == {1, 2, 3}
