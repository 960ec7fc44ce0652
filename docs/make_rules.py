"""Writes docs/rules.md and its pictures from the rules themselves."""

from pathlib import Path

from explorer.rulebook.catalog import installed
from explorer.rulebook.guards import GUARDS
from explorer.rulebook.pattern_rules import PatternProposer
from explorer.views.diagrams.diagram import side_by_side
from explorer.views.html import rule_diagrams

DOCS = Path(__file__).parent
HEAD = """# The rules

<!-- Generated from the rules by `make docs`. -->

Each picture shows the rule on its example model. Operands of commutative operators match in either order, and
constants match wherever the opset keeps them. The [glossary](glossary.md) explains words such as *fill* and *guard*.

A "Needs" line is a condition of that rule, and a site that fails it is blocked. Two phrases recur. An operand
*enlarges* x if broadcasting it against x gives a larger shape. A number *survives as a float attribute* if it hardly
changes when it is rounded to 32 bits, which is how ONNX stores an attribute. A Reshape's constant target may use 0,
which keeps a size, and -1, which stands for the rest.

Beside a rule's own conditions, guards check for every match that:
"""


def section(rule: PatternProposer) -> list[str]:
    facts = []
    if rule.definition.opset > 1:
        facts.append(f"Needs opset {rule.definition.opset}.")
    if larger := " or ".join(f"`{name}`" for name in rule.about.yields_to):
        facts.append(f"Not offered inside a match of {larger}.")
    if rule.about.opt_in:
        facts.append('"Accept all" takes it only when it is named.')
    conditions = "\n".join(f"- Needs: {sentence}." for sentence in rule.about.requirements)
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
    (DOCS / "rules.md").write_text(page(), "utf-8")
    for each in installed():
        picture = side_by_side(rule_diagrams(each), "")
        (DOCS / "images" / "rules" / f"{each.name}.svg").write_text(picture, "utf-8")
