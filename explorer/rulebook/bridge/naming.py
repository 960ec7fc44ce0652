"""Giving each onnxscript rule a name of its own. Theirs need none, and often share one."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from explorer.rulebook.bridge.onnxscript_proposer import OnnxscriptProposer
from explorer.rulebook.proposer import Proposer
from explorer.words import numbered


def named_proposers(item: Any, taken: Collection[str], earlier: Mapping[str, Proposer]) -> list[Proposer]:
    """One proposer for each rule. The variants that `commute=True` makes share a replacement, and count as one."""
    by_replacement: dict[int, list[Any]] = {}
    for rule in getattr(item, "rules", [item]):
        by_replacement.setdefault(id(rule._replacement_pattern), []).append(rule)

    proposers: list[Proposer] = []
    used = set(taken)
    for variants in by_replacement.values():
        rule = variants[0]
        for name in numbered(rule.name or _function_name(rule).strip("_<>") or "onnxscript_rule"):
            if name not in used and (name not in earlier or _is_a_new_version(rule, earlier[name])):
                break
        used.add(name)
        proposers.append(OnnxscriptProposer(name, _summary(rule), variants))
    return proposers


def _is_a_new_version(rule: Any, namesake: Proposer) -> bool:
    """Whether `rule` is meant to take the place of an earlier rule, rather than being called the same by chance."""
    if not isinstance(namesake, OnnxscriptProposer):
        return False
    old = namesake.variants[0]
    if rule.name or rule._replacement_pattern is old._replacement_pattern:
        return True
    return _function_name(rule) not in ("", "<lambda>") and _pattern_text(rule) == _pattern_text(old)


def _function_name(rule: Any) -> str:
    return getattr(rule._replacement_pattern._function, "__name__", "")


def _pattern_text(rule: Any) -> str:
    return re.sub(r"anonymous:\d+", "_", str(rule._target_pattern))  # The number is an address in memory.


def _summary(rule: Any) -> str:
    """The first paragraph of the docstring of the rule's class, or else of its replacement function."""
    function = rule._replacement_pattern._function
    docstring = getattr(function, "__self__", function).__doc__ or "A rule written for onnxscript."
    return " ".join(docstring.strip().split("\n\n")[0].replace("``", "").split())
