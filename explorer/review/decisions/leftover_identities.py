"""Replaying a decision that leaves an Identity, as a migrated recipe may ask.

The release 3bf2516 left one wherever a rule passed a value on. Such a decision is an ordinary replacement by an
ordinary Identity.
"""

from explorer.rulebook.checks import Assessment
from explorer.rulebook.guards import CHANGES_SOMETHING


class LeftoverIdentity(Assessment):
    """The type tells a recipe to record this."""


def leaving_an_identity(usual: Assessment) -> Assessment:
    """`usual` must be fresh, since its nodes are taken over. One that passes no value on stays as it is."""
    nodes = usual.new_nodes
    identities = [node for node in nodes if node.is_provisional and node.op == "Identity"]
    if not identities:
        return usual
    for node in identities:
        node.is_provisional = False
    assessment = LeftoverIdentity(usual.site, usual.opset)
    assessment.replacement = usual.replacement
    assessment.results = [result for result in usual.results if result.about != CHANGES_SOMETHING]
    return assessment
