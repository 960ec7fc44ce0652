"""Rules written for `onnxscript.rewriter`. Every private name of onnxscript that we use is here.

Their matcher and the rule's check decide what matches (`attempts`), on a copy of the nodes nearby (`mirror`). What
the rule makes is built again from our nodes (`replacements`), and our guards have the last word. The pattern is
translated (`translation`) only to draw it and to explain a miss (`fitting`, `refusals`). `onnxscript_proposer` ties
these together.
"""

from collections.abc import Collection, Mapping

from explorer.rulebook.proposer import Proposer


def recognises(item: object) -> bool:
    """Whether this is a rule or a rule set of onnxscript, told without importing that optional package."""
    return any(
        base.__module__.startswith("onnxscript.") and base.__name__ in ("RewriteRule", "RewriteRuleSet")
        for base in type(item).__mro__
    )


def load(item: object, taken: Collection[str], earlier: Mapping[str, Proposer]) -> list[Proposer]:
    """`taken` names the rules that are being added with this one, and `earlier` holds those from before."""
    from explorer.rulebook.bridge.naming import named_proposers

    return named_proposers(item, taken, earlier)
