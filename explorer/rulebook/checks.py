"""Judging a site: the rule's own conditions, then the guards that every rule gets."""

import linecache
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from explorer.errors import ExplorerError, Unknown, brief
from explorer.graph.effort import Effort
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.splice import Replacement
from explorer.matching import results
from explorer.matching.align import TooHard, align
from explorer.matching.build import Builder, lowest_opset, operators
from explorer.matching.pieces import Piece
from explorer.matching.site import Site
from explorer.rulebook import guards
from explorer.rulebook.rule import Condition, Rule

PASSED, FAILED, UNKNOWN = "passed", "failed", "unknown"
READY, WAITING, BLOCKED = "ready", "waiting", "blocked"
BUILDS = "the rule builds a replacement"
_ALIGNMENTS = 16  # Tried per site, when the operands fit in several ways and a condition fails.
_NOT_REACHED = "not checked, since there is no replacement yet"


@dataclass(frozen=True, slots=True)
class Check:
    """One line of a match's checklist."""

    sentence: str
    outcome: str  # "passed", "failed" or "unknown"
    detail: str = ""  # What was read or found.
    source: str = ""  # The line of the rule's source; empty for a guard of the engine.
    remedy: str = ""

    def __str__(self) -> str:
        start = {PASSED: "Holds", FAILED: "Needs", UNKNOWN: "Cannot tell whether"}[self.outcome]
        joint = " " if self.outcome == UNKNOWN else ": "
        return f"{start}{joint}{self.sentence}{f' ({self.detail})' if self.detail else ''}."


class Result(NamedTuple):
    """A check before it is put into words."""

    about: Condition | str
    outcome: str
    detail: str = ""
    reads: tuple[Piece, ...] = ()
    node: Node | None = None  # The node at fault, where a guard names one.
    remedy: str = ""


class Assessment:
    """How a rule fares at a site: the outcome of each check, and the replacement if one could be built."""

    __slots__ = ("further_results", "opset", "replacement", "results", "site", "watched", "watched_values")

    def __init__(self, site: Site, opset: int = 0) -> None:
        self.site = site
        self.opset = max(opset, site.root.scope.opset)  # The one that the replacement needs.
        self.results: list[Result] = []
        self.replacement: Replacement | None = None
        self.watched: list[Node] = []  # Beside the site's own nodes, those whose removal could change this.
        self.watched_values: list[Value] = []  # Those whose gaining or losing a reader could change this.
        self.further_results: list[Value] = []  # What the rule can define anew beside the pattern's result.

    @property
    def failed(self) -> bool:
        return any(result.outcome == FAILED for result in self.results)

    @property
    def state(self) -> str:
        outcomes = {result.outcome for result in self.results}
        if FAILED in outcomes:
            return BLOCKED
        if self.opset > self.site.root.scope.opset:  # Shapes that are missing now may be known afterwards.
            return WAITING
        return BLOCKED if UNKNOWN in outcomes else READY

    def run(self, about: Condition | str, test: Callable[[], object]) -> bool:
        """Record a test. Whatever a rule's own code raises is shown here and harms nothing else."""
        self.site.reads = []
        try:
            answer = test()
            outcome = PASSED if answer else FAILED
            detail = "it returned None" if answer is None else ""
        except Unknown as unknown:
            outcome, detail = UNKNOWN, str(unknown)
        except guards.Objection as objection:
            self.results.append(_failure(about, objection)._replace(detail=brief(objection)))
            return False
        except ExplorerError as error:
            outcome, detail = FAILED, brief(error)
        except (Exception, SystemExit) as error:
            outcome, detail = FAILED, _crash(error)
        self.results.append(Result(about, outcome, detail, tuple(self.site.reads)))
        return outcome == PASSED

    def guard(
        self, builder: Builder, results: dict[Value, Value], *, checks_further_inputs: bool = False
    ) -> None:
        self.replacement = replacement = Replacement(builder.nodes, results, builder.copies)
        read = [value for node in builder.nodes for value in node.inputs if value and value.name]
        subject = guards.Subject(self.site, replacement, builder, self.watched, read)
        applicable = guards.GUARDS
        if checks_further_inputs and guards.further_inputs(self.site):
            applicable = applicable | guards.FURTHER_INPUT_GUARDS
        for sentence, guard in applicable.items():
            try:
                guard(subject)
                self.results.append(_PASSES[sentence])
            except guards.Objection as objection:
                self.results.append(_failure(sentence, objection))
            except Unknown as unknown:
                self.site.doubted = True
                self.results.append(Result(sentence, UNKNOWN, str(unknown)))

    def checks(self) -> Iterator[Check]:
        have = self.site.root.scope.opset
        sentence = f"opset {self.opset}" if self.opset > have else "the model's opset has the replacement"
        remedy = (
            f"Upgrade the model: session.upgrade({self.opset}), or --opset auto." if self.opset > have else ""
        )
        yield Check(sentence, FAILED if remedy else PASSED, f"the model is at {have}", remedy=remedy)
        yield from map(self._in_words, self.results)
        if not self.replacement:
            yield from (Check(sentence, UNKNOWN, _NOT_REACHED) for sentence in guards.GUARDS)

    def reasons(self) -> list[Check]:
        """The checks that stand in the way. Where one has failed, an upgrade or a shape would not help."""
        opset, *rest = self.checks()
        if self.state == WAITING:
            return [opset]
        failed = [check for check in rest if check.outcome == FAILED]
        return failed or [
            check for check in rest if check.outcome == UNKNOWN and check.detail != _NOT_REACHED
        ]

    def _in_words(self, result: Result) -> Check:
        about, outcome = result.about, result.outcome
        read = [self.site.describe(part) for part in dict.fromkeys(result.reads)] if about != BUILDS else []
        detail = "; ".join(filter(None, [result.detail, ", ".join(read)]))
        remedy = ""
        if outcome == UNKNOWN:
            remedy = _ask_for_shapes(self.site.root.scope.graph)
            if self.state == WAITING:
                remedy = "Shapes are inferred again after the upgrade."
        elif outcome == FAILED:
            remedy = about.remedy if isinstance(about, Condition) else result.remedy
            remedy = remedy or "Only a change to the model or to the rule unblocks this."
        if isinstance(about, str):
            return Check(about, outcome, detail, remedy=remedy)
        code = about.test.__code__
        last = max(line for _, _, line in code.co_lines() if line)
        text = linecache.getline(code.co_filename, last).strip()
        return Check(about.sentence, outcome, detail, f"{_file(code.co_filename)}:{last}: {text}", remedy)


_PASSES = {sentence: Result(sentence, PASSED) for sentence in guards.GUARDS | guards.FURTHER_INPUT_GUARDS}


def _failure(about: Condition | str, objection: guards.Objection) -> Result:
    return Result(about, FAILED, str(objection), node=objection.node, remedy=objection.remedy)


def _ask_for_shapes(graph: Graph) -> str:
    main = graph.scopes[""]
    inputs = {info.name: main.values[info.name].type().shape for info in graph.skeleton.graph.input}
    open_inputs = [
        name for name, dims in inputs.items() if dims is None or any(isinstance(d, str) for d in dims)
    ]
    if not open_inputs:
        return "The inputs' shapes are all known, so only a value_info in the model can supply this one."
    names = ", ".join(open_inputs[:4])
    return f"Give the sizes of {names}: --input-shape {open_inputs[0]}=1,…, or Session(input_shapes=)."


def _file(filename: str) -> str:
    return "cell" if "ipykernel" in filename or "ipython-input" in filename else Path(filename).name


def _crash(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1])
    frame = next((f for f in frames if not f.filename.startswith(ours)), frames[-1])
    return f"it raised {type(error).__name__}: {brief(error)}, at {_file(frame.filename)}:{frame.lineno}"


def assess(rule: type[Rule], root: Node) -> Assessment | None:
    """How `rule` fares at the site that ends in `root`; None if its pattern does not fit there."""
    if rule._finder:
        return rule._finder(rule, root)
    best = None
    try:
        for alignment in islice(align(rule._pattern, root), _ALIGNMENTS):
            nodes = alignment.bindings.nodes()
            for effort in Effort:
                if found := _judge(rule, Site(root, nodes, alignment.bindings, effort)):
                    break
            assert found
            if found.state != BLOCKED:
                return found
            best = best or found
    except TooHard:
        if best is None:
            best = Assessment(Site(root, (root,)))
            best.results.append(
                Result("the search ends in time", FAILED, "the operands fit in too many orders")
            )
    return best


def _judge(rule: type[Rule], site: Site) -> Assessment | None:
    """None if more effort at inferring shapes might decide what this did not."""
    found, match = Assessment(site, rule.opset), rule(site)
    holds = True
    for piece in rule._prefilter.unshared:
        for value in site.bindings.values(piece):
            found.watched_values.append(value)
            sentence = f"nothing else reads {piece.name}"
            holds &= found.run(sentence, partial(guards.is_unshared, site, value))
    for condition in rule._conditions:
        if condition.when is None or site.bindings.has(condition.when):
            holds &= found.run(condition, condition.test.__get__(match))
    # A site with an undecided condition is built too, for its preview.
    if holds or not (found.failed or _is_premature(found)):
        is_built = found.run(BUILDS, partial(_build, found, match))
        # Failing to build is a finding only if every condition holds. Otherwise the rule may just have tripped
        # over what the undecided condition would rule out.
        if is_built or not holds:
            found.results.pop()
    return None if _is_premature(found) else found


def _is_premature(found: Assessment) -> bool:
    site = found.site
    can_try_harder = site.doubted and site.effort != Effort.SYMBOLIC
    return can_try_harder and found.opset == site.root.scope.opset and not found.failed


def _build(found: Assessment, match: Rule) -> bool:
    site = found.site
    result = site.bindings.get(match._pattern)
    assert isinstance(result, Value)
    formulas = results.formulas(match.replacement(), result)
    if len(formulas) > 1:
        found.further_results = [value for value in formulas if value is not result]
        found.watched_values += results.watched_values(site, formulas)
        for value in found.further_results:
            if not results.is_needed(site, value):
                del formulas[value]
    found.opset = lowest_opset(operators(formulas.values()), found.opset)
    builder = Builder(site.root.scope, found.opset, site.type_of)
    found.guard(builder, builder.results(formulas), checks_further_inputs=True)
    return True
