"""Answering "why didn't it match?"."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from explorer.errors import ExplorerError, count, suggest
from explorer.graph import protos
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node
from explorer.matching.differences import Difference
from explorer.matching.near_misses import Candidate
from explorer.matching.pieces import last_calls, shortest_spelling
from explorer.matching.site import Site
from explorer.review.match import Finding, Match
from explorer.review.match_index import MatchIndex
from explorer.rulebook.checks import BUILDS, Outcome, Result, State
from explorer.rulebook.proposer import Proposer

CONDITION = "condition"
_ANSWERS_AT_A_NODE = 5  # For one rule. Where all are asked, each gives its best.
_MOST_TARGETS = 20


class NearMiss(Finding):
    """A site and all that keeps a rule from matching it. `match` is set where the pattern itself fits."""

    def __init__(
        self,
        proposer: Proposer,
        site: Site,
        found: tuple[Difference, ...],
        match: Match | None = None,
        note: str = "",
    ) -> None:
        super().__init__(proposer, site)
        self.differences = found
        self.match = match
        self._note = note

    @property
    def headline(self) -> str:
        if not self.differences:
            return f"{self.rule} {self._note or 'matches'}"
        if self.match and self.match.is_other_case:
            return f"{self.rule} does not apply"
        return f"{self.rule} fits but is blocked" if self.match else f"Almost {self.rule}"

    def __str__(self) -> str:
        lines = [f"  ({i}) {difference}" for i, difference in enumerate(self.differences, 1)]
        return "\n".join([f"{self.headline} at {self.place}{':' if lines else '.'}", *lines])


class NearMisses(list[NearMiss]):
    """A list of near misses, best first, that also says what was found when it is empty."""

    def __init__(self, found: Iterable[NearMiss], summary: str) -> None:
        super().__init__(found)
        self.summary = summary

    def groups(self) -> list[list[NearMiss]]:
        """Sites with the same differences, together."""
        groups: dict[object, list[NearMiss]] = {}
        for miss in self:
            groups.setdefault((miss.rule, *(d.summary for d in miss.differences)), []).append(miss)
        return list(groups.values())

    def __str__(self) -> str:
        parts = [
            f"{first}" + (f"\n  The same at {count(len(rest), 'more site')}." if rest else "")
            for first, *rest in self.groups()
        ]
        return "\n\n".join([self.summary, *parts])


def everywhere(
    graph: Graph, index: MatchIndex, proposers: Sequence[Proposer], *, are_named: bool
) -> NearMisses:
    """Sites that are simply another case are listed only if the user has named the rules."""
    nodes = list(graph.nodes())
    candidates: list[tuple[Proposer, Candidate]] = []
    blocked: list[NearMiss] = []
    other_cases: list[NearMiss] = []
    for proposer in proposers:
        for match in index.by_state(State.BLOCKED, proposer):
            if not match.is_other_case:
                blocked.append(_from_match(match))
            elif are_named:
                other_cases.append(_from_match(match))
        if proposer.pattern:
            with protos.bulk():
                found = proposer.near_misses(nodes, _spoken_for(index, proposer))
            candidates += [
                (proposer, each) for each in found if not _is_a_siblings_match(index, proposer, each)
            ]
    candidates.sort(key=lambda pair: pair[1].rank)
    misses = [_from_candidate(proposer, candidate) for proposer, candidate in candidates]
    summary = _summary(index, proposers, len(misses), len(blocked), len(other_cases))
    return NearMisses([*misses, *blocked, *other_cases], summary)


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
    sentences = list(dict.fromkeys(proposer.why_no_pattern for proposer in proposers if not proposer.pattern))
    counts = [count(misses, "near miss", "near misses")] if misses else []
    if blocked:
        counts.append(count(blocked, "blocked match", "blocked matches"))
    if other_cases:
        counts.append(f"{count(other_cases, 'site')} where it does not apply")
    if counts:
        sentences.insert(0, f"{name or 'All rules'}: {' and '.join(counts)}.")
    elif not sentences:
        sentences.append(
            f"{'Nothing else' if matches else 'Nothing'} in this model resembles {name or 'any rule'}."
        )
    if matches:
        sentences.append(f"Matches: {', '.join(matches)}.")
    return " ".join(sentences)


class _Closeness(IntEnum):
    FITS = 0
    SIMILAR = 1
    REMOTE = 2
    NOTHING_ALIKE = 3


class _Answer(NamedTuple):
    closeness: _Closeness
    rank: tuple[int, ...]  # Among answers that are as close. Lower is better.
    miss: NearMiss


def at(graph: Graph, index: MatchIndex, proposers: Sequence[Proposer], name: str) -> NearMisses:
    targets = resolve(graph, name)
    each = _ANSWERS_AT_A_NODE if len(proposers) == 1 else 1
    answers = [answer for proposer in proposers for answer in _answers_at(index, proposer, targets)[:each]]
    answers.sort(key=attrgetter("closeness", "rank"))
    summary = f"At {name}, best first."
    if len(proposers) == 1 and not proposers[0].pattern:
        summary += f" {proposers[0].why_no_pattern}"
    return NearMisses([answer.miss for answer in answers], summary)


def _answers_at(index: MatchIndex, proposer: Proposer, targets: list[Node]) -> list[_Answer]:
    answers = []
    for match in dict.fromkeys(m for node in targets for m in index.at(node) if m.proposer is proposer):
        note = "matches, and was rejected," if match in index.by_state(State.REJECTED, proposer) else ""
        rank = (-len(match.site.nodes), match.state is not State.READY)
        answers.append(_Answer(_Closeness.FITS, rank, _from_match(match, note)))
    pattern = proposer.pattern
    if pattern and not answers:
        barred = _spoken_for(index, proposer)
        if barred.intersection(targets):
            barred = set()
        for candidate in proposer.near_misses_around(targets, barred):
            if candidate.alignment.faults:
                closeness = _Closeness.SIMILAR if candidate.is_similar else _Closeness.REMOTE
                answers.append(_Answer(closeness, candidate.rank, _from_candidate(proposer, candidate)))
            elif assessment := proposer.assess(candidate.root):
                note = f"fits, but gives way to {' or '.join(proposer.about.yields_to)},"
                miss = _from_match(Match(proposer, assessment), note)
                answers.append(_Answer(_Closeness.FITS, (-len(candidate.nodes),), miss))
    return answers or [_Answer(_Closeness.NOTHING_ALIKE, (), _nothing_alike(proposer, targets[0]))]


def resolve(graph: Graph, name: str) -> list[Node]:
    """The nodes that a name means: a node, a value's producer, or the readers of an input or a constant."""
    values = [scope.values[name] for scope in graph.scopes.values() if name in scope.values]
    nodes = [node for node in graph.nodes() if node.proto.name == name]
    nodes = nodes or [value.producer for value in values if value.producer and value.producer.live]
    makers = (node for node in nodes if node.op != "ConstantOfShape")
    constants = [value for node in makers for value in node.outputs if constant_of(value)]
    if constants or not nodes:
        nodes = [user for value in constants or values for user in value.users] or nodes
    if nodes and name:
        return sorted(nodes, key=attrgetter("order"))[:_MOST_TARGETS]
    raise _no_such_node(graph, name)


def _no_such_node(graph: Graph, name: str) -> ExplorerError:
    if name and name in graph.names:
        return ExplorerError(
            f"{name!r} is unused or went with an accepted rewrite; undo that, or name another node."
        )
    known = {
        label for node in graph.nodes() for label in (node.label, *(value.name for value in node.outputs))
    }
    containing = sorted(label for label in known if name and name.lower() in label.lower())[:3]
    if containing:
        hint = f"did you mean {' or '.join(map(repr, containing))}?"
    else:
        hint = suggest(name, known, "check the name.")
    return ExplorerError(f"No node or value is called {name!r}; {hint}")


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


def _spoken_for(index: MatchIndex, proposer: Proposer) -> set[Node]:
    """The nodes in a match of this rule, or of one that it gives way to."""
    nodes: set[Node] = set()
    for match in index.matches.values():
        has_priority = match.rule in proposer.about.yields_to and match.state is not State.BLOCKED
        if match.proposer is proposer or has_priority:
            nodes.update(match.site.nodes)
    return nodes


def _from_candidate(proposer: Proposer, candidate: Candidate) -> NearMiss:
    site = Site(candidate.root, candidate.nodes, candidate.alignment.bindings)
    return NearMiss(proposer, site, proposer.differences(candidate.alignment))


def _from_match(match: Match, note: str = "") -> NearMiss:
    """Each check that stands in the way is a difference."""
    site, found = match.site, []
    results = {
        result.sentence: result for result in match.assessment.results if result.outcome is not Outcome.PASSED
    }
    for check in match.assessment.reasons():
        node = _node_at_fault(site, results.get(check.sentence))
        place = next((call for call, player in site.bindings.played if player is node), None)
        summary = f"{'needs' if check.outcome is Outcome.FAILED else 'unknown'}: {check.sentence}"
        found.append(Difference(CONDITION, node.label, summary, str(check), node, place))
    return NearMiss(match.proposer, site, tuple(found), match, note)


def _node_at_fault(site: Site, result: Result | None) -> Node:
    """The node that a guard names, or else the one that reads what a condition read first."""
    if result is None or result.about == BUILDS:
        return site.root
    values = [value for piece in result.reads for value in site.bindings.values(piece)]
    readers = (node for value in values for node in site.nodes if value in node.inputs)
    return result.node or next(readers, site.root)


def _nothing_alike(proposer: Proposer, node: Node) -> NearMiss:
    if pattern := proposer.pattern:
        ops, place = ", ".join(sorted(pattern.ops)), last_calls(pattern.piece)[0]
        sentence = f"Nothing around {node.label} ({node.op}) resembles this rule, which is made of {ops}."
    else:
        sentence, place = f"This rule has no match at {node.label} ({node.op}).", None
    difference = Difference("wrong operator", node.label, "nothing alike", sentence, node, place)
    return NearMiss(proposer, Site(node, (node,)), (difference,))
