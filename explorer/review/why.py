"""Answering "why didn't it match?"."""

from collections.abc import Iterable, Sequence

from explorer.display import Drawn
from explorer.errors import ExplorerError, count, suggest
from explorer.graph import protos
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node
from explorer.matching import near_misses
from explorer.matching.differences import Difference, differences
from explorer.matching.near_misses import Candidate
from explorer.matching.pieces import last_calls, shortest_spelling
from explorer.matching.site import Site
from explorer.review.board import REJECTED, Board
from explorer.review.findings import Finding, Match
from explorer.rulebook.checks import BLOCKED, BUILDS, FAILED, PASSED, READY, WAITING, Result, assess
from explorer.rulebook.rule import Rule

CONDITION = "condition"


class NearMiss(Finding):
    """A site and all that keeps a rule from matching it. `match` is set where the pattern itself fits."""

    def __init__(
        self,
        rule: type[Rule],
        site: Site,
        found: tuple[Difference, ...],
        match: Match | None = None,
        note: str = "",
    ) -> None:
        super().__init__(rule, site)
        self.differences = found
        self.match = match
        self._note = note

    @property
    def _headline(self) -> str:
        if not self.differences:
            return f"{self.rule} {self._note or 'matches'}"
        return f"{self.rule} fits but is blocked" if self.match else f"Almost {self.rule}"

    def __str__(self) -> str:
        lines = [f"  ({i}) {difference}" for i, difference in enumerate(self.differences, 1)]
        return "\n".join([f"{self._headline} at {self._place}{':' if lines else '.'}", *lines])


class NearMisses(list[NearMiss], Drawn):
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

    def __repr__(self) -> str:
        parts = [
            f"{first}" + (f"\n  The same at {count(len(rest), 'more site')}." if rest else "")
            for first, *rest in self.groups()
        ]
        return "\n\n".join([self.summary, *parts])


def everywhere(graph: Graph, board: Board, rules: Sequence[type[Rule]]) -> NearMisses:
    nodes = list(graph.nodes())
    candidates: list[tuple[type[Rule], Candidate]] = []
    blocked, notes = list[NearMiss](), list[str]()
    for rule in rules:
        blocked += map(_from_match, board.shelf(BLOCKED, rule))
        if rule._prefilter.limit:
            notes.append(rule._prefilter.limit)
            continue
        with protos.bulk():
            found = near_misses.everywhere(
                rule._pattern, rule._prefilter.height, nodes, _matched(board, rule)
            )
        candidates += [(rule, c) for c in found if not _is_a_siblings_match(board, rule, c)]
    candidates.sort(key=lambda pair: pair[1].rank)
    families = list(dict.fromkeys(rule.family for rule in rules))
    name = rules[0].name if len(rules) == 1 else families[0] if len(families) == 1 else "any rule"
    totals = {
        state: sum(len(board.shelf(state, rule)) for rule in rules) for state in (READY, WAITING, REJECTED)
    }
    counts = [count(len(candidates), "near miss", "near misses")] if candidates else []
    counts += [count(len(blocked), "blocked match", "blocked matches")] if blocked else []
    if counts:
        notes.insert(0, f"{name.replace('any rule', 'All rules')}: {' and '.join(counts)}.")
    elif not notes:
        notes.append(f"Nothing {'else ' * any(totals.values())}in this model resembles {name}.")
    words = {READY: "ready", WAITING: "waiting for a newer opset", REJECTED: "rejected"}
    if listed := [f"{total:,} {words[state]}" for state, total in totals.items() if total]:
        notes.append(f"Matches: {', '.join(listed)}.")
    return NearMisses([*(_from_candidate(rule, c) for rule, c in candidates), *blocked], " ".join(notes))


def at(graph: Graph, board: Board, rules: Sequence[type[Rule]], name: str) -> NearMisses:
    targets = resolve(graph, name)
    ranked: list[tuple[tuple[int, ...], NearMiss]] = []
    for rule in rules:
        ranked += _at(board, rule, targets)[: 1 if len(rules) > 1 else 5]
    ranked.sort(key=lambda pair: pair[0])
    notes = [rule._prefilter.limit for rule in rules if rule._prefilter.limit and len(rules) == 1]
    return NearMisses([miss for _, miss in ranked], " ".join([f"At {name}, best first.", *notes]))


def _at(board: Board, rule: type[Rule], targets: list[Node]) -> list[tuple[tuple[int, ...], NearMiss]]:
    if exact := [match for node in targets for match in board.at(node) if match._rule is rule]:
        notes = dict.fromkeys(board.shelf(REJECTED, rule), "matches, and was rejected,")
        misses = {match: _from_match(match, notes.get(match, "")) for match in exact}
        return [((0, -len(match.nodes), match.state != READY), miss) for match, miss in misses.items()]
    answers: list[tuple[tuple[int, ...], NearMiss]] = []
    barred = _matched(board, rule)
    barred = set() if barred.intersection(targets) else barred
    found_near = (
        []
        if rule._prefilter.limit
        else near_misses.around(rule._pattern, rule._prefilter.height, targets, barred)
    )
    for candidate in found_near:
        if candidate.alignment.faults:
            answers.append(((1, not candidate.is_similar, *candidate.rank), _from_candidate(rule, candidate)))
        elif found := assess(rule, candidate.root):
            note = f"fits, but gives way to {' or '.join(rule.yields_to)},"
            answers.append(((0, -len(candidate.nodes)), _from_match(Match(rule, found), note)))
    return answers or [((2,), _nothing_alike(rule, targets[0]))]


def resolve(graph: Graph, name: str) -> list[Node]:
    """The nodes that a name means: a node, a value's producer, or the readers of an input or a constant."""
    values = [scope.values[name] for scope in graph.scopes.values() if name in scope.values]
    found = [node for node in graph.nodes() if node.proto.name == name]
    found = found or [value.producer for value in values if value.producer and value.producer.live]
    leaves = [
        value
        for node in found
        for value in node.outputs
        if node.op != "ConstantOfShape" and constant_of(value)
    ]
    if not found or leaves:
        found = [user for value in leaves or values for user in value.users] or found
    if found and name:
        return sorted(found, key=lambda node: node.order)[:20]
    if name and name in graph.names:
        raise ExplorerError(
            f"{name!r} is unused or went with an accepted rewrite; undo that, or name another node."
        )
    known = {
        label for node in graph.nodes() for label in (node.label, *(value.name for value in node.outputs))
    }
    endings = sorted(label for label in known if name and name.lower() in label.lower())[:3]
    hint = (
        f"did you mean {' or '.join(map(repr, endings))}?"
        if endings
        else suggest(name, known, "check the name.")
    )
    raise ExplorerError(f"No node or value is called {name!r}; {hint}")


def _is_a_siblings_match(board: Board, rule: type[Rule], candidate: Candidate) -> bool:
    """Every HardSwish is almost a HardSigmoid, and that is no news."""
    return any(
        match._rule.family == rule.family
        and match.state != BLOCKED
        and match._site.root is candidate.root
        and len(match._site.nodes) > len(shortest_spelling(rule._pattern))
        for match in board.at(candidate.root)
    )


def _matched(board: Board, rule: type[Rule]) -> set[Node]:
    """The nodes that are spoken for: in a match of this rule, or of one that it gives way to."""
    matches = board.found.values()
    own = (m for m in matches if m._rule is rule or (m.rule in rule.yields_to and m.state != BLOCKED))
    return {node for match in own for node in match._site.nodes}


def _from_candidate(rule: type[Rule], candidate: Candidate) -> NearMiss:
    site = Site(candidate.root, candidate.nodes, candidate.alignment.bindings)
    return NearMiss(rule, site, differences(candidate.alignment))


def _from_match(match: Match, note: str = "") -> NearMiss:
    """Each check that stands in the way is a difference."""
    site, found = match._site, []
    results = {
        getattr(result.about, "sentence", result.about): result
        for result in match._found.results
        if result.outcome != PASSED
    }
    for check in match._found.reasons():
        node = _node_at_fault(site, results.get(check.sentence))
        place = next((call for call, player in site.bindings.played if player is node), None)
        summary = f"{'needs' if check.outcome == FAILED else 'unknown'}: {check.sentence}"
        found.append(Difference(CONDITION, node.label, summary, str(check), node, place))
    return NearMiss(match._rule, site, tuple(found), match, note)


def _node_at_fault(site: Site, result: Result | None) -> Node:
    """The node that a guard names, or else the one that reads what a condition read first."""
    if result is None or result.about == BUILDS:
        return site.root
    values = [value for piece in result.reads for value in site.bindings.values(piece)]
    readers = (node for value in values for node in site.nodes if value in node.inputs)
    return result.node or next(readers, site.root)


def _nothing_alike(rule: type[Rule], node: Node) -> NearMiss:
    ops = ", ".join(sorted(rule._prefilter.ops))
    sentence = f"Nothing around {node.label} ({node.op}) resembles this rule, which is made of {ops}."
    if rule._prefilter.limit:
        sentence = f"onnxscript finds no match of this rule at {node.label} ({node.op})."
    difference = Difference(
        "wrong operator", node.label, "nothing alike", sentence, node, last_calls(rule._pattern)[0]
    )
    return NearMiss(rule, Site(node, (node,)), (difference,))
