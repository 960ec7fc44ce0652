"""Plant up to three faults in a site of each rule. The top near miss names each faulty node, and no other."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from explorer import Session
from explorer.rulebook.catalog import installed
from tests.rules import sites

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


def readers(s, step):
    return [other for other in s.steps if step.output in other.inputs]


def plant(s, step, kind):
    """Returns the faulty step, or None if this kind of fault cannot be planted there."""
    made = {other.output: other for other in s.steps}
    constants = [name for name in step.inputs if name in s.constants]
    is_literal = step.op in ("Clip", "Pow") or (
        s.rule.startswith("hards") and step.op in ("Add", "Div", "Mul")
    )
    if kind == "wrong constant" and constants and is_literal:
        s.constants[constants[-1]] = s.constants[constants[-1]] + s.dtype(1)
    elif kind == "wrong value" and constants and (is_literal or s.rule.startswith("zero")):
        array = s.constants[constants[-1]]
        step.inputs[step.inputs.index(constants[-1])] = s.input(array.shape, array.dtype)
    elif kind == "wrong value" and step.op == "InstanceNormalization":
        step.inputs[1] = s.input(s.constants[step.inputs[1]].shape)
    elif kind == "wrong value" and s.rule in ("fill_scale", "fill_reshape") and step is s.steps[-1]:
        array = s.constants[constants[0]]
        step.inputs[step.inputs.index(constants[0])] = s.input(array.shape, array.dtype)
    elif (
        kind == "wrong operator"
        and step.op in ("Add", "Sub", "Div", "Sqrt", "Sigmoid")
        and "fill" not in s.rule
    ):
        step.op = "Max" if len(step.inputs) == 2 else "Softsign"
    elif kind == "wrong attribute" and step.op in ("ReduceMean", "HardSigmoid"):
        step.attributes |= {"keepdims": 0} if step.op == "ReduceMean" else {"alpha": 0.25}
    elif kind == "swapped pair" and step.op in ("Sub", "Div") and "fill" not in s.rule:
        step.inputs.reverse()
    elif kind == "extra node" and (inner := [n for n in step.inputs if n in made and made[n].op != "Shape"]):
        extra = sites.Step(
            "Softplus" if "fill" not in s.rule else "Identity", inner[:1], f"before_{step.output}", {}
        )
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


def with_faults(rule, seed):
    """Faults sit at nodes that do not touch, since two at one edge have more than one true account."""
    s = sites.Site(rule, Random(seed))
    wanted, faults, near = s.pick(1, 2, 3), {}, set()
    spots = [(step, kind) for step in s.steps for kind in KINDS]
    for step, kind in s.random.sample(spots, len(spots)):
        around = {step.output, *step.inputs, *(reader.output for reader in readers(s, step))}
        if len(faults) < wanted and step.output not in near and (faulty := plant(s, step, kind)):
            faults[f"{faulty.output}_node"] = kind
            near |= around | {reader.output for reader in readers(s, faulty)}
    return sites.to_model(s, plain=True), faults


@pytest.mark.parametrize("rule", CATALOG.by_name)
def test_the_top_near_miss_names_exactly_the_faulty_nodes(rule):
    for seed in range(40):
        model, faults = with_faults(rule, seed)
        session = Session(model, CATALOG)
        assert faults
        for at in (None, *faults):
            found = session.why_not(f"rule:{rule}", at)
            assert found and {d.node for d in found[0].differences} == set(faults), (seed, at, faults, found)


def test_the_faults_cover_every_kind_and_number():
    planted = [with_faults(rule, seed)[1] for rule in ("layernorm", "hardswish") for seed in range(40)]
    assert set(Counter(kind for faults in planted for kind in faults.values())) == set(KINDS)
    assert set(np.unique([len(faults) for faults in planted])) == {1, 2, 3}
