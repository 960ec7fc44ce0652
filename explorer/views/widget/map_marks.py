"""What is coloured on the map of a model."""

from collections.abc import Iterable

from explorer.graph.graph import Node
from explorer.profiling.repeats import Repeat
from explorer.review.obstacles import obstacles_of
from explorer.review.profile import Profile
from explorer.views.diagrams.model_map import Mark
from explorer.views.widget.desk import Desk

CHANGE, DIFFERS, IN_THE_WAY, REPEAT = "change", "differs", "in the way", "repeat"
FIXED_COLOURS = (CHANGE, DIFFERS, IN_THE_WAY, REPEAT)  # The other kinds of mark are families.


def marks_on(profile: Profile, desk: Desk, repeat: Repeat | None) -> dict[int, Mark]:
    """By each node's position. Of two that fall on one node, the graver or else the larger site wins."""
    marks: dict[int, Mark] = {}

    def put(mark: Mark, nodes: Iterable[Node]) -> None:
        for node in nodes:
            marks.update(dict.fromkeys(profile.sections.positions(node), mark))

    if repeat:
        for site in repeat.sites:
            put(Mark(REPEAT, "A site of the repeat", is_grave=True), site)
        return marks
    wanted = desk.review.wanted()
    matches = [match for rule in wanted for match in profile.matches.get(rule, ())]
    kinds = {rule: CHANGE if desk.survey.is_change(rule) else rule.about.family for rule in wanted}
    for node, rule in profile.later.items():
        put(Mark(kinds.get(rule, CHANGE), f"{rule.about.title}, once other matches are accepted"), [node])
    for match in sorted(matches, key=lambda each: (kinds[each.proposer] == CHANGE, len(each.site.nodes))):
        put(Mark(kinds[match.proposer], match.proposer.about.title, match), match.site.nodes)
    for each in obstacles_of(desk.review):
        put(Mark(IN_THE_WAY, each.reason, each.way_out, is_grave=True), [each.node])
    for match in filter(desk.differs, matches if desk.review.evidence.has_differences else ()):
        put(
            Mark(DIFFERS, f"{match.proposer.about.title}, which differs", match, is_grave=True),
            match.site.nodes,
        )
    return marks
