"""Writes docs/rules.md and its pictures from the rules themselves."""

import json
from functools import cache
from pathlib import Path

import onnx

from explorer.challenging import supervision
from explorer.challenging.findings import Failure
from explorer.challenging.hunt import Order
from explorer.challenging.necessity import CANNOT_BUILD, GROWS, PERHAPS
from explorer.rulebook.catalog import installed
from explorer.rulebook.guards import GUARDS
from explorer.rulebook.pattern_rules import PatternProposer
from explorer.rulebook.proposer import Proposer
from explorer.views.diagrams.diagram import side_by_side
from explorer.views.html import rule_diagrams

DOCS = Path(__file__).parent
LESSONS = DOCS / "conditions.json"
SECONDS = 2.5  # For each condition.
HEAD = """# The rules

<!-- Generated from the rules by `make docs`. -->

Each picture shows the rule on its example model. Operands of commutative operators match in either order, and
constants match wherever the opset keeps them. The [glossary](glossary.md) explains words such as *fill* and *guard*.

A "Needs" line is a condition of that rule, and a site that fails it is blocked. Two phrases recur. An operand
*enlarges* x if broadcasting it against x gives a larger shape. A number *survives as a float attribute* if it hardly
changes when it is rounded to 32 bits, which is how ONNX stores an attribute. A Reshape's constant target may use 0,
which keeps a size, and -1, which stands for the rest.

Under each condition is what a short [challenge](challenging.md#what-a-condition-is-for) finds when it is left out. It
starts from the rule's example and from the tests' look-alikes.

Beside a rule's own conditions, guards check for every match that:
"""


@cache
def lessons() -> dict[str, dict[str, str]]:
    """For each rule and condition, what goes wrong without it. It is kept in a file, since searching takes minutes."""
    return json.loads(LESSONS.read_text("utf-8")) if LESSONS.exists() else {}


def search_for_missing_lessons() -> None:
    """Those of conditions that are gone are dropped. Delete the file to have all of them found anew."""
    known = lessons()
    for rule in installed():
        old = known.get(rule.name, {})
        known[rule.name] = {
            sentence: old.get(sentence) or lesson(rule, index)
            for index, sentence in enumerate(rule.about.requirements)
        }
        LESSONS.write_text(json.dumps(known, indent=1, ensure_ascii=False) + "\n", "utf-8")


def look_alikes(rule: Proposer) -> list[onnx.ModelProto]:
    """The tests' models that one check of the rule blocks. They start the search where chance seldom leads."""
    from tests.rules import test_conditions_attention as attention  # Slow to import.
    from tests.rules.test_look_alikes import LOOK_ALIKES

    written = [
        attention.MODELS[name](*changes) for name, changes, _ in attention.LOOK_ALIKES if name == rule.name
    ]
    return written + [model for name, model, _ in LOOK_ALIKES if name == rule.name]


def lesson(rule: Proposer, index: int) -> str:
    outcome = supervision.run(Order(rule, SECONDS, models=look_alikes(rule), left_out=index))
    found = outcome.counterexample
    if found is None:
        return outcome.note
    contrast = found.separation.partition(" Nothing else")[0] if found.separation.startswith("It is") else ""
    return f"Without it: {found.fault}. {contrast}".strip()


def shows_harm(told: str) -> bool:
    return told.startswith((CANNOT_BUILD, GROWS, *(f"Without it: {fault}." for fault in Failure)))


def condition(rule: Proposer, sentence: str) -> str:
    """Where the search has found no harm, the sentence's own reason or another rule's lesson may tell it."""
    told = lessons().get(rule.name, {}).get(sentence, "")
    if not shows_harm(told):
        for name, others in lessons().items():
            if shows_harm(other := others.get(sentence, "")):
                gist = other.partition(". ")[0].removeprefix("Without it: ").removesuffix(".")
                told = f"{told.removesuffix(PERHAPS).strip()} In `{name}`, which has it too: {gist}."
                break
        if ", since " in sentence:
            told = told.removesuffix(PERHAPS).strip()
    return f"- Needs: {sentence}." + (f"<br>*{told}*" if told else "")


def section(rule: PatternProposer) -> list[str]:
    facts = []
    if rule.definition.opset > 1 and not rule.about.way_out:
        facts.append(f"Needs opset {rule.definition.opset}.")
    if rule.about.way_out:
        facts.append("Offered only at a node that is [in the target's way](lowering.md).")
    if larger := " or ".join(f"`{name}`" for name in rule.about.yields_to):
        facts.append(f"Not offered inside a match of {larger}.")
    if rule.about.opt_in:
        facts.append('"Accept all" takes it only when it is named.')
    conditions = "\n".join(condition(rule, sentence) for sentence in rule.about.requirements)
    caveats = " ".join(filter(None, [rule.about.caveat, *rule.about.remarks]))
    return [
        f"### `{rule.name}`",
        " ".join([rule.about.summary, *facts]).replace("*", r"\*"),
        f"![{rule.about.title}](images/rules/{rule.name}.svg)",
        *filter(None, [conditions, caveats and f"**Caveat.** {caveats}"]),
    ]


def page() -> str:
    parts, family = [HEAD.rstrip(), "\n".join(f"- {sentence}" for sentence in GUARDS)], ""
    for rule in installed():
        if rule.about.family != family:
            family = rule.about.family
            parts.append(f"## Family `{family}`")
        parts += section(rule)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    search_for_missing_lessons()
    (DOCS / "rules.md").write_text(page(), "utf-8")
    for each in installed():
        picture = side_by_side(rule_diagrams(each), "")
        (DOCS / "images" / "rules" / f"{each.name}.svg").write_text(picture, "utf-8")
