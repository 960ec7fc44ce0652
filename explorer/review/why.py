"""Answering "why didn't it match?"."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from explorer.errors import count
from explorer.graph.graph import Graph, Node
from explorer.matching.patterns.pieces import last_calls, shortest_spelling
from explorer.matching.search.differences import Difference
from explorer.matching.search.near_misses import Candidate, is_everyday, retells
from explorer.matching.search.terrain import Terrain
from explorer.matching.sites.site import Site
from explorer.review.index.match import Finding, Match
from explorer.review.index.match_index import MatchIndex
from explorer.review.search import nodes_to_ask_at
from explorer.rulebook.checks import BUILDS, Answer, Outcome, State
from explorer.rulebook.conditions import Condition
from explorer.rulebook.guards import FURTHER_INPUT_GUARDS, GUARDS
from explorer.rulebook.proposer import Proposer

CONDITION = "condition"
_ANSWERS_AT_A_NODE = 5  # For one rule. Where all are asked, each gives its best.


class NearMiss(Finding):
    """A site and all that keeps a rule from matching it. `match` is set where the pattern itself fits."""

    def __init__(
        self,
        proposer: Proposer,
        site: Site,
        differences: tuple[Difference, ...],
        match: Match | None = None,
        note: str = "",
    ) -> None:
        super().__init__(proposer, site)
        self.differences = differences
        self.match = match
        self.is_remote = False  # Whether it is given only because every rule answers at a node.
        self._note = note

    @property
    def headline(self) -> str:
        if not self.differences:
            return f"{self.rule} {self._note or 'matches'}"
        if self.match and self.match.is_other_case:
            return f"{self.rule} does not apply"
        if self.match:
            return f"{self.rule} fits but is blocked"
        return f"Far from {self.rule}" if self.is_remote else f"Almost {self.rule}"

    def __str__(self) -> str:
        lines = [f"  ({i}) {difference}" for i, difference in enumerate(self.differences, 1)]
        return "\n".join([f"{self.headline} at {self.place}{':' if lines else '.'}", *lines])


class NearMisses(list[NearMiss]):
    """A list of near misses, best first, that also says what was found when it is empty."""

    def __init__(self, misses: Iterable[NearMiss], summary: str) -> None:
        super().__init__(misses)
        self.summary = summary

    def groups(self) -> list[list[NearMiss]]:
        """Sites with the same differences, together."""
        groups: dict[object, list[NearMiss]] = {}
        for miss in self:
            groups.setdefault((miss.rule, *(d.summary for d in miss.differences)), []).append(miss)
        return list(groups.values())

    def helpful_groups(self) -> list[list[NearMiss]]:
        """Asked at a node, every rule answers. The remote ones help only if there is nothing else."""
        groups = self.groups()
        return [group for group in groups if not group[0].is_remote] or groups[:1]

    def __str__(self) -> str:
        parts = [
            f"{first}" + (f"\n  The same at {count(len(rest), 'more site')}." if rest else "")
            for first, *rest in self.helpful_groups()
        ]
        return "\n\n".join([self.summary, *parts])


def everywhere(
    graph: Graph, index: MatchIndex, proposers: Sequence[Proposer], *, are_named: bool
) -> NearMisses:
    sweep = Sweep(graph, index, proposers, are_named=are_named)
    while sweep.step():
        pass
    return sweep.so_far()


class Sweep:
    """The search of a whole model, one site at a time, so that a screen can show what it has so far.

    Sites that are simply another case are listed only if the user has named the rules. The graph must not change.
    """

    def __init__(
        self, graph: Graph, index: MatchIndex, proposers: Sequence[Proposer], *, are_named: bool
    ) -> None:
        self._index = index
        self._proposers = proposers
        self._are_named = are_named
        self._terrain = Terrain(graph)
        self._found: dict[Proposer, list[Candidate]] = {}
        self._searches = deque(
            (each, self._search(each)) for each in proposers if self._is_sought(each, graph)
        )

    @property
    def unfinished(self) -> list[str]:
        """The names of the rules that it has yet to finish."""
        return sorted(proposer.name for proposer, _ in self._searches)

    def step(self) -> bool:
        """The rules take turns, so that a slow one holds up no other. False once nothing is left."""
        if self._searches:
            try:
                next(self._searches[0][1])
                self._searches.rotate(-1)
            except StopIteration:
                self._searches.popleft()
        return bool(self._searches)

    def so_far(self) -> NearMisses:
        index, proposers = self._index, self._proposers
        matches = [match for proposer in proposers for match in index.by_state(State.BLOCKED, proposer)]
        blocked = [_from_match(match) for match in matches if not match.is_other_case]
        other_cases = [_from_match(match) for match in matches if self._are_named and match.is_other_case]
        candidates = [(proposer, each) for proposer in proposers for each in self._found.get(proposer, ())]
        candidates.sort(key=lambda pair: pair[1].rank)
        if not self._are_named:  # An RMSNorm is no failed LayerNorm.
            candidates = [pair for pair in candidates if not _is_another_rules_site(index, pair[1])]
        if len(proposers) > 1:
            candidates = _one_for_each_site(candidates)
        misses = [_from_candidate(proposer, candidate) for proposer, candidate in candidates]
        summary = _summary(index, proposers, len(misses), len(blocked), len(other_cases))
        return NearMisses([*misses, *blocked, *other_cases], summary)

    def _is_sought(self, proposer: Proposer, graph: Graph) -> bool:
        catalog = self._index.catalog
        if not proposer.pattern or self._are_named:
            return proposer.pattern is not None
        is_noise = proposer.name in catalog.unasked and is_everyday(proposer.pattern.piece)
        return not (is_noise or catalog.is_idle(proposer, graph))

    def _search(self, proposer: Proposer) -> Iterator[None]:
        assert proposer.pattern
        barred, shared = _spoken_for(self._index, proposer)
        found = yield from proposer.pattern.near_misses(self._terrain, barred, shared)
        self._found[proposer] = [
            each
            for each in found
            if not (retells(each, shared) or _is_a_siblings_match(self._index, proposer, each))
        ]


def _one_for_each_site(candidates: list[tuple[Proposer, Candidate]]) -> list[tuple[Proposer, Candidate]]:
    """Without those that mostly retell a better near miss."""
    kept: list[tuple[Proposer, Candidate]] = []
    told: set[Node] = set()
    for proposer, candidate in candidates:
        if not retells(candidate, told):
            kept.append((proposer, candidate))
            told.update(candidate.nodes)
    return kept


def _is_another_rules_site(index: MatchIndex, candidate: Candidate) -> bool:
    """Whether one match has most of its nodes, and among them most of those that it finds fault with."""
    faulty = [fault.node for fault in candidate.alignment.faults]
    for match in index.at(faulty[0]):
        nodes = set(match.site.nodes)
        has_most_nodes = 2 * len(nodes.intersection(candidate.nodes)) > len(candidate.nodes)
        has_most_faults = 2 * len([node for node in faulty if node in nodes]) > len(faulty)
        if has_most_nodes and has_most_faults and not match.is_other_case:
            return True
    return False


def _summary(
    index: MatchIndex, proposers: Sequence[Proposer], misses: int, blocked: int, other_cases: int
) -> str:
    families = {proposer.about.family for proposer in proposers}
    name = proposers[0].name if len(proposers) == 1 else families.pop() if len(families) == 1 else ""
    words = {State.READY: "ready", State.WAITING: "waiting for a newer opset", State.REJECTED: "rejected"}
    totals = {
        word: sum(len(index.by_state(state, each)) for each in proposers) for state, word in words.items()
    }
    matches = [f"{total:,} {word}" for word, total in totals.items() if total]
    sentences = list(
        dict.fromkeys(each.about.why_no_pattern for each in proposers if each.about.why_no_pattern)
    )
    counts = [count(misses, "near miss", "near misses")] if misses else []
    if blocked:
        counts.append(count(blocked, "blocked match", "blocked matches"))
    if other_cases:
        counts.append(f"{count(other_cases, 'site')} where it does not apply")
    if counts:
        sentences.insert(0, f"{name or 'All rules'}: {' and '.join(counts)}.")
    elif proposers and not matches and all(each.about.way_out for each in proposers):
        sentences.append(
            f"No node that {name} could rewrite is in the target's way, and it is offered nowhere else."
        )
    elif not sentences:
        sentences.append(
            f"{'Nothing else' if matches else 'Nothing'} in this model resembles {name or 'any rule'}."
        )
    if len(proposers) == 1 and proposers[0].about.needs:
        sentences.append(proposers[0].about.needs)
    if matches:
        sentences.insert(len(sentences) if counts else 0, f"Matches: {', '.join(matches)}.")
    return " ".join(sentences)


class _Closeness(IntEnum):
    FITS = 0
    FITS_JUST_BEFORE = 1
    SIMILAR = 2
    OTHER_CASE = 3
    REMOTE = 4
    NOTHING_ALIKE = 5


class _Answer(NamedTuple):
    closeness: _Closeness
    rank: tuple[int, ...]  # Among answers that are as close. Lower is better.
    miss: NearMiss


def at(graph: Graph, index: MatchIndex, proposers: Sequence[Proposer], name: str) -> NearMisses:
    targets = nodes_to_ask_at(graph, name)
    each = _ANSWERS_AT_A_NODE if len(proposers) == 1 else 1
    answers = [answer for proposer in proposers for answer in _answers_at(index, proposer, targets)[:each]]
    answers.sort(key=attrgetter("closeness", "rank"))
    for answer in answers:
        answer.miss.is_remote = answer.closeness >= _Closeness.REMOTE
    summary = f"At {name}, best first."
    before = _matches_just_before(index, targets)
    if before and answers and answers[0].closeness is not _Closeness.FITS:
        summary += (
            f" It reads the result of a match of {before[0].rule}; more may match once that is accepted."
        )
    if len(proposers) == 1 and not proposers[0].pattern:
        summary += f" {proposers[0].about.why_no_pattern or proposers[0].about.needs}"
    return NearMisses([answer.miss for answer in answers], summary)


def _answers_at(index: MatchIndex, proposer: Proposer, targets: list[Node]) -> list[_Answer]:
    answers: list[_Answer] = []
    for match in dict.fromkeys(m for node in targets for m in index.at(node) if m.proposer is proposer):
        note = "matches, and was rejected," if match in index.by_state(State.REJECTED, proposer) else ""
        rank = (-len(match.site.nodes), match.state is not State.READY)
        closeness = _Closeness.OTHER_CASE if match.is_other_case else _Closeness.FITS
        answers.append(_Answer(closeness, rank, _from_match(match, note)))
    pattern = proposer.pattern
    if pattern and not answers:
        barred, shared = _spoken_for(index, proposer)
        if any(node in barred or node in shared for node in targets):
            barred = set()
        for candidate in pattern.near_misses_around(targets, barred):
            if candidate.alignment.faults:
                closeness = _Closeness.SIMILAR if candidate.is_similar else _Closeness.REMOTE
                answers.append(_Answer(closeness, candidate.rank, _from_candidate(proposer, candidate)))
            elif assessment := proposer.assess(candidate.root):
                note = f"fits, but gives way to {' or '.join(proposer.about.yields_to)},"
                if not index.catalog.is_called_for(proposer, candidate.root):
                    note = "fits, but is offered only where the target cannot run the node,"
                miss = _from_match(Match(proposer, assessment), note)
                answers.append(_Answer(_Closeness.FITS, (-len(candidate.nodes),), miss))
    if all(answer.closeness is _Closeness.REMOTE for answer in answers):
        note = f"ends just before {targets[0].label}, and matches"
        before = [match for match in _matches_just_before(index, targets) if match.proposer is proposer]
        misses = [NearMiss(proposer, match.site, (), match, note) for match in before]
        answers = [_Answer(_Closeness.FITS_JUST_BEFORE, (), miss) for miss in misses] or answers
    return answers or [_Answer(_Closeness.NOTHING_ALIKE, (), _nothing_alike(proposer, targets[0]))]


def _matches_just_before(index: MatchIndex, targets: list[Node]) -> list[Match]:
    """Those whose result a target reads, as the Add of a bias reads a LayerNorm's."""
    makers = dict.fromkeys(value.producer for node in targets for value in node.inputs if value)
    return [
        match
        for maker in makers
        if maker
        for match in index.at(maker)
        if match.site.root is maker and match.state is not State.BLOCKED
    ]


def _is_a_siblings_match(index: MatchIndex, proposer: Proposer, candidate: Candidate) -> bool:
    """Every HardSwish is almost a HardSigmoid, and that is no news."""
    assert proposer.pattern
    return any(
        match.proposer.about.family == proposer.about.family
        and match.state is not State.BLOCKED
        and match.site.root is candidate.root
        and len(match.site.nodes) > len(shortest_spelling(proposer.pattern.piece))
        for match in index.at(candidate.root)
    )


def _spoken_for(index: MatchIndex, proposer: Proposer) -> tuple[set[Node], set[Node]]:
    """The nodes in a match of this rule, or of one that it gives way to: a match's own, and those that it shares.

    A near miss may have the latter too, as all layers have one mask and one table of cosines.
    """
    matches = index.of(proposer)
    for other in index.catalog.yielded_to_by(proposer):
        matches += [match for match in index.of(other) if match.state is not State.BLOCKED]
    shared = {node for match in matches for node in _shared_nodes(match.site)}
    shared.difference_update(match.site.root for match in matches)
    return {node for match in matches for node in match.site.nodes} - shared, shared


def _shared_nodes(site: Site) -> set[Node]:
    """Those from which something outside the site is computed, other than through the site's end or a Shape."""
    own = set(site.nodes)
    for node in reversed(site.nodes):
        users = (user for value in node.outputs for user in value.users)
        if node is not site.root and any(user not in own and user.op != "Shape" for user in users):
            own.remove(node)
    return set(site.nodes) - own


def _from_candidate(proposer: Proposer, candidate: Candidate) -> NearMiss:
    site = Site(candidate.root, candidate.nodes, candidate.alignment.bindings)
    assert proposer.pattern
    return NearMiss(proposer, site, proposer.pattern.differences(candidate.alignment))


def _from_match(match: Match, note: str = "") -> NearMiss:
    """Each check that stands in the way is a difference."""
    site, differences = match.site, []
    results = {
        result.sentence: result for result in match.assessment.results if result.outcome is not Outcome.PASSED
    }
    for check in match.assessment.reasons():
        result = results.get(check.sentence)
        node = _node_at_fault(site, result)
        place = next((call for call, player in site.bindings.played if player is node), None)
        summary = f"{'needs' if check.outcome is Outcome.FAILED else 'unknown'}: {check.sentence}"
        if result and _has_many_reasons(result):
            summary = _without_names(result.detail, site)
        differences.append(Difference(CONDITION, node.label, summary, str(check), node, place))
    return NearMiss(match.proposer, site, tuple(differences), match, note)


def _has_many_reasons(result: Answer) -> bool:
    """A condition or a guard asks one thing. The one line of an onnxscript rule stands for all that it asks."""
    asks_one_thing = isinstance(result.about, Condition) or result.about in GUARDS | FURTHER_INPUT_GUARDS
    return result.outcome is Outcome.FAILED and bool(result.detail) and not asks_one_thing


def _without_names(text: str, site: Site) -> str:
    """So that it reads the same at every site. A name that could be an English word stays."""
    values = {value for node in site.nodes for value in node.inputs + node.outputs}
    nodes = set(site.nodes).union(*[value.users for node in site.nodes for value in node.outputs])
    names = [value.name for value in values if value] + [node.label for node in nodes]
    for name in sorted(filter(text.__contains__, names), key=len, reverse=True):
        if name and not name.isalpha():
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "…", text)
    return text


def _node_at_fault(site: Site, result: Answer | None) -> Node:
    """The node that a guard names, or else the one that reads what a condition read first."""
    if result is None or result.about == BUILDS:
        return site.root
    values = [value for piece in result.reads for value in site.bindings.values(piece)]
    readers = (node for value in values for node in site.nodes if value in node.inputs)
    return result.node or next(readers, site.root)


def _nothing_alike(proposer: Proposer, node: Node) -> NearMiss:
    if pattern := proposer.pattern:
        ops, place = ", ".join(sorted(pattern.prefilter.ops)), last_calls(pattern.piece)[0]
        sentence = f"Nothing around {node.label} ({node.op}) resembles this rule, which is made of {ops}."
    else:
        sentence, place = f"This rule has no match at {node.label} ({node.op}).", None
    difference = Difference("wrong operator", node.label, "nothing alike", sentence, node, place)
    return NearMiss(proposer, Site(node, (node,)), (difference,))
