"""Shows that the tests can fail: removes each condition and guard in turn, and expects a test to go red.

python -m tests.mutants
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from explorer.graph import constants, index, splice
from explorer.matching import goals, literals
from explorer.rulebook import guards
from explorer.rulebook.catalog import installed

PROPERTIES = ["tests/rules/test_properties.py"]
EXAMPLES = [
    *sorted(str(path) for path in Path("tests/rules").glob("test_conditions*.py")),
    "tests/rulebook/test_guards.py",
    "tests/rules/test_cases.py",
    "tests/matching/test_language.py",
]


def without_condition(sentence):
    for rule in installed():
        definition = rule.definition
        definition.conditions = [each for each in definition.conditions if each.sentence != sentence]


def trusting_defaults():
    fill = index.Graph._fill

    def careless(self, scope, body, order):
        fill(self, scope, body, order)
        for tensor in getattr(body, "initializer", ()):
            scope.values[tensor.name].stored = tensor

    index.Graph._fill = careless


def removing_what_others_read():
    unused = splice._unused

    def careless(redefined, still_read, root):
        removed, dropped = unused(redefined, still_read, root)
        makers = (
            value.producer for node in removed for value in node.inputs if value and value not in still_read
        )
        return removed | dict.fromkeys(filter(None, makers)), dropped

    splice._unused = careless


def ignoring_references():
    """An attribute that a function's caller supplies then reads as zero."""
    read = goals.attributes_of

    def careless(node):
        attributes = read(node)
        for a in node.proto.attribute:
            if a.ref_attr_name:
                attributes[a.name] = constants.from_attribute(type(a)(name=a.name, type=a.type))
        return attributes

    goals.attributes_of = careless


MUTANTS = {
    c.sentence: (rule.about.family, partial(without_condition, c.sentence))
    for rule in installed()
    for c in rule.definition.conditions
}
MUTANTS |= {
    sentence: ("", partial(guards.GUARDS.__setitem__, sentence, lambda _: None)) for sentence in guards.GUARDS
}
MUTANTS |= {
    sentence: ("", partial(guards.FURTHER_INPUT_GUARDS.__setitem__, sentence, lambda _: None))
    for sentence in guards.FURTHER_INPUT_GUARDS
}
MUTANTS |= {
    "nothing else reads an unshared part": ("", lambda: setattr(guards, "is_unshared", lambda *_: True)),
    "a constant has the pattern's value": ("", lambda: setattr(literals, "is_equal", lambda *_: True)),
    "an attribute that is not mentioned is at its default": (
        "",
        lambda: setattr(goals.Pairing, "unmentioned", lambda *_: []),
    ),
    "a default that can be overridden is no constant": ("", trusting_defaults),
    "a function's attribute reference is no constant": ("", ignoring_references),
    "another domain is another operator": (
        "",
        lambda: setattr(index.protos, "op_name", lambda node: node.op_type),
    ),
    "a node that others read stays": ("", removing_what_others_read),
}


def pytest_configure():
    MUTANTS[os.environ["MUTANT"]][1]()


def killer(name):
    """The first test that fails. The property tests get the first chance."""
    family = MUTANTS[name][0][:4]
    for paths in ([*PROPERTIES, "-k", family], EXAMPLES):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-qx",
            "-p",
            "tests.mutants",
            "-p",
            "no:cacheprovider",
            *paths,
        ]
        output = subprocess.run(
            command, env=os.environ | {"MUTANT": name}, capture_output=True, text=True
        ).stdout
        if failed := re.search(r"^FAILED tests/\S+/(\w+)\.py", output, re.MULTILINE):
            return failed[1]
    return None


if __name__ == "__main__":
    survivors = 0
    with ThreadPoolExecutor(2) as pool:
        for name, test in zip(MUTANTS, pool.map(killer, MUTANTS), strict=True):
            print(f"{test or 'SURVIVED':16} {name}", flush=True)
            survivors += not test
    sys.exit(survivors)
