"""Shows that the tests can fail: removes each condition and guard in turn, and expects a test to go red.

python -m tests.mutants [engine] [conditions]

A mutant is a patch of one public name. Making it fails if that name is gone, which tests/test_mutants.py notices.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import pytest

from explorer.graph import constants, indexing
from explorer.graph.edit import splice
from explorer.graph.proto import protos
from explorer.matching.authoring import formulas
from explorer.matching.patterns import copies, literals
from explorer.matching.patterns.found import producer
from explorer.matching.search import goals
from explorer.rulebook import guards
from explorer.rulebook.catalog import installed

PROPERTIES = "tests/rules/test_properties.py"
EXAMPLES = [
    "tests/rulebook/test_guards.py",
    "tests/matching/authoring/test_language.py",
    "tests/matching/authoring/test_formulas.py",
    "tests/rules/test_cases.py",
    "tests/rules/test_look_alikes.py",
    "tests/rules/test_edge_numbers.py",
    *sorted(str(path) for path in Path("tests/rules").glob("test_conditions*.py")),
    "tests/graph/edit/test_removal.py",
]


class Mutant(NamedTuple):
    patch: Callable[[], AbstractContextManager]
    selections: tuple[list[str], ...] = (EXAMPLES, [PROPERTIES])  # Arguments for pytest, tried in turn.


def replacing(owner, name, careless):
    return Mutant(partial(patch.object, owner, name, careless))


def without_guard(table, sentence):
    return Mutant(partial(patch.dict, table, {sentence: lambda subject: None}))


@contextmanager
def without_condition(sentence):
    before = {rule: rule.definition.conditions for rule in installed()}
    for rule, conditions in before.items():
        rule.definition.conditions = [each for each in conditions if each.sentence != sentence]
    yield
    for rule, conditions in before.items():
        rule.definition.conditions = conditions


def removing_what_others_read(redefined, still_read, root, careful=splice.unused_after):
    removed, dropped = careful(redefined, still_read, root)
    read = [value for node in removed for value in node.inputs if value and value not in still_read]
    return removed | {value.producer: None for value in read if value.producer}, dropped


def ignoring_references(node, careful=goals.attributes_of):
    """An attribute that a function's caller supplies then reads as zero."""
    attributes = careful(node)
    for each in node.proto.attribute:
        if each.ref_attr_name:
            attributes[each.name] = constants.from_attribute(type(each)(name=each.name, type=each.type))
    return attributes


def taking_any_cast_for_a_copy(found):
    node = producer(found)
    return node if node and node.op in copies.COPYING_OPS else None


ENGINE = {
    **{sentence: without_guard(table, sentence) for table in (guards.GUARDS, guards.FURTHER_INPUT_GUARDS) for sentence in table},
    "nothing else reads an unshared part": replacing(guards, "is_unshared", lambda *_: True),
    "a constant has the pattern's value": replacing(literals, "is_equal", lambda *_: True),
    "an attribute that is not mentioned is at its default": replacing(goals.Audition, "unmentioned", lambda *_: []),
    "a default that can be overridden is no constant": replacing(indexing, "overridable_names", lambda *_: set()),
    "a function's attribute reference is no constant": replacing(goals, "attributes_of", ignoring_references),
    "another domain is another operator": replacing(protos, "op_name", lambda node: node.op_type),
    "a sum is a mean only with the right count": replacing(formulas, "literals", SimpleNamespace(holds=lambda *_: True)),
    "a Cast to another type is no copy": replacing(copies, "copier", taking_any_cast_for_a_copy),
    "a node that others read stays": replacing(splice, "unused_after", removing_what_others_read),
}  # fmt: skip
CONDITIONS = {
    sentence: Mutant(
        partial(without_condition, sentence), ([PROPERTIES, "-k", rule.about.family[:4]], EXAMPLES)
    )
    for rule in installed()
    for sentence in rule.about.requirements
}
GROUPS = {"engine": ENGINE, "conditions": CONDITIONS}
MUTANTS = ENGINE | CONDITIONS


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    """As a plugin, this file runs the tests with one mutant."""
    with MUTANTS[os.environ["MUTANT"]].patch():
        return (yield)


def run_tests(selection, mutant=None):
    command = [sys.executable, "-m", "pytest", "-qx", "-m", "not slow", "-p", "no:cacheprovider", *selection]
    if mutant:
        command += ["-p", "tests.mutants"]
    return subprocess.run(command, env=os.environ | {"MUTANT": mutant or ""}, capture_output=True, text=True)


@cache
def passes_unharmed(test):
    return run_tests([test]).returncode == pytest.ExitCode.OK


def killer(name):
    """The first test that fails, or None."""
    for selection in MUTANTS[name].selections:
        done = run_tests(selection, name)
        if failed := re.search(r"^FAILED (\S+\.py::\w+)", done.stdout, re.MULTILINE):
            if not passes_unharmed(failed[1]):
                sys.exit(f"{failed[1]} fails even without a mutant; mend that first.")
            return failed[1]
        if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            sys.exit(f"The tests did not run without {name!r}:\n{done.stdout}{done.stderr}")
    return None


def main(groups):
    survivors = 0
    for name in (name for group in groups or GROUPS for name in GROUPS[group]):
        test = killer(name)
        print(f"{name}: {test or 'SURVIVED'}", flush=True)
        if test is None:
            survivors += 1
    return survivors


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
