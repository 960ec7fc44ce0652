"""How a site has fared: the outcome of each condition and guard, and the checklist that says so."""

import linecache
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from explorer.errors import ExplorerError, Unknown, brief
from explorer.graph.edit.splice import Replacement
from explorer.graph.graph import Graph, Node, Value
from explorer.matching.build import Builder
from explorer.matching.patterns.pieces import Piece
from explorer.matching.sites.doubts import GIVE_SIZES
from explorer.matching.sites.site import Site
from explorer.rulebook import guards
from explorer.rulebook.conditions import Condition
from explorer.words import Word

BUILDS = "the rule builds a replacement"
CRASH = "it raised"  # Starts the detail of a check whose code did.
_OUTCOME = attrgetter("outcome")
_NO_COPIES: dict[Node, Node] = {}  # Most replacements have none, and all are kept.
_UPGRADE = "Upgrade the model:"
_NOT_REACHED = "not checked, since there is no replacement yet"


class Outcome(Word):
    """Of one condition or guard."""

    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"


_STARTS = {Outcome.PASSED: "Holds:", Outcome.FAILED: "Needs:", Outcome.UNKNOWN: "Cannot tell whether"}


class State(Word):
    """Of a match. The checks give one of the first three, and the user's decision one of the others."""

    READY = "ready"
    WAITING = "waiting"  # For a newer opset.
    BLOCKED = "blocked"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


@dataclass(frozen=True, slots=True)
class Check:
    """One line of a match's checklist."""

    sentence: str
    outcome: Outcome
    detail: str = ""  # What was read or found.
    source: str = ""  # The line of the rule's source; empty for a guard of the engine.
    remedy: str = ""

    def __str__(self) -> str:
        start = _STARTS[self.outcome]
        return f"{start} {self.sentence} ({self.detail})." if self.detail else f"{start} {self.sentence}."


class Answer(NamedTuple):
    """A check before it is put into words."""

    about: Condition | str
    outcome: Outcome
    detail: str = ""
    reads: tuple[Piece, ...] = ()
    node: Node | None = None  # The node at fault, where a guard names one.
    remedy: str = ""

    @property
    def sentence(self) -> str:
        return self.about.sentence if isinstance(self.about, Condition) else self.about


class Assessment:
    """How a rule fares at a site: the outcome of each check, and the replacement if one could be built."""

    __slots__ = ("further_results", "opset", "replacement", "results", "site", "watched", "watched_values")

    def __init__(self, site: Site, opset: int = 0) -> None:
        self.site = site
        self.opset = max(opset, site.root.scope.opset)  # The one that the replacement needs.
        self.results: list[Answer] = []
        self.replacement: Replacement | None = None
        # Beside the site's own nodes, those whose removal could change this.
        self.watched: tuple[Node, ...] = ()
        # Those whose gaining or losing a reader could change this.
        self.watched_values: tuple[Value, ...] = ()
        # What the rule can define anew beside the pattern's result.
        self.further_results: tuple[Value, ...] = ()

    @property
    def new_nodes(self) -> list[Node]:
        return self.replacement.nodes if self.replacement else []

    @property
    def failed(self) -> bool:
        return Outcome.FAILED in map(_OUTCOME, self.results)

    @property
    def all_hold(self) -> bool:
        return all(result.outcome is Outcome.PASSED for result in self.results)

    @property
    def is_other_case(self) -> bool:
        """Whether a defining condition is false. One that raised has a detail, and is a fault worth showing."""
        return any(
            isinstance(result.about, Condition)
            and result.about.defining
            and result.outcome is Outcome.FAILED
            and not result.detail
            for result in self.results
        )

    @property
    def state(self) -> State:
        outcomes = set(map(_OUTCOME, self.results))
        if Outcome.FAILED in outcomes:
            return State.BLOCKED
        if self.opset > self.site.root.scope.opset:  # Shapes that are missing now may be known afterwards.
            return State.WAITING
        return State.BLOCKED if Outcome.UNKNOWN in outcomes else State.READY

    def run(self, about: Condition | str, test: Callable[..., object], *arguments: object) -> bool:
        """Record a test. Whatever a rule's own code raises is shown here and harms nothing else."""
        self.site.reads = ()
        try:
            answer = test(*arguments)
            if answer:
                self.results.append(_passed(about, self.site.reads))
                return True
            outcome, detail = Outcome.FAILED, "it returned None" if answer is None else ""
        except Unknown as unknown:
            reads = self.site.reads
            self.results.append(Answer(about, Outcome.UNKNOWN, str(unknown), reads, remedy=unknown.remedy))
            return False
        except guards.Objection as objection:
            self.results.append(_failure(about, objection)._replace(detail=brief(objection)))
            return False
        except ExplorerError as error:
            outcome, detail = Outcome.FAILED, brief(error)
        except (Exception, SystemExit) as error:
            outcome, detail = Outcome.FAILED, describe_crash(error)
        self.results.append(Answer(about, outcome, detail, self.site.reads))
        return False

    def guard(
        self, builder: Builder, results: dict[Value, Value], applicable: guards.Guards = guards.GUARDS
    ) -> None:
        """Take what was built as the replacement, and record what each guard says of it."""
        self.replacement = replacement = Replacement(builder.nodes, results, builder.copies or _NO_COPIES)
        read = [value for node in builder.nodes for value in node.inputs if value and value.name]
        built = guards.Built(self.site, replacement, builder, [], read)
        for sentence, guard in applicable.items():
            try:
                if guard:
                    guard(built)
                self.results.append(_PASSES[sentence])
            except guards.Objection as objection:
                self.results.append(_failure(sentence, objection))
            except Unknown as unknown:
                self.site.doubted = True
                self.results.append(Answer(sentence, Outcome.UNKNOWN, str(unknown)))
        self.watched += tuple(built.watched)

    def checks(self) -> Iterator[Check]:
        """The whole checklist. The first line is about the opset."""
        have = self.site.root.scope.opset
        detail = f"the model is at {have}"
        if self.opset > have:
            remedy = f"{_UPGRADE} session.upgrade({self.opset}), or --opset {self.opset}."
            yield Check(f"opset {self.opset}", Outcome.FAILED, detail, remedy=remedy)
        else:
            yield Check("the model's opset has the replacement", Outcome.PASSED, detail)
        yield from map(self._in_words, self.results)
        if not self.replacement:
            yield from (Check(sentence, Outcome.UNKNOWN, _NOT_REACHED) for sentence in guards.GUARDS)

    def reasons(self) -> list[Check]:
        """The checks that stand in the way. Where one has failed, an upgrade or a shape would not help."""
        if self.state is State.WAITING:
            return [next(self.checks())]
        outcome = Outcome.FAILED if self.failed else Outcome.UNKNOWN
        return [self._in_words(result) for result in self.results if result.outcome is outcome]

    def _in_words(self, result: Answer) -> Check:
        about, outcome = result.about, result.outcome
        read = [self.site.describe(part) for part in dict.fromkeys(result.reads)] if about != BUILDS else []
        detail = "; ".join(filter(None, [result.detail, ", ".join(read)]))
        remedy = ""
        if outcome is Outcome.UNKNOWN:
            remedy = result.remedy or _ask_for_shapes(self.site.root.scope.graph)
            if self.state is State.WAITING:
                remedy = "Shapes are inferred again after the upgrade."
        elif outcome is Outcome.FAILED:
            remedy = about.remedy if isinstance(about, Condition) else result.remedy
            remedy = remedy or "Only a change to the model or to the rule unblocks this."
        if isinstance(about, str):
            return Check(about, outcome, detail, remedy=remedy)
        code = about.test.__code__
        last = max(line for _, _, line in code.co_lines() if line)
        text = linecache.getline(code.co_filename, last).strip()
        return Check(about.sentence, outcome, detail, f"{_file(code.co_filename)}:{last}: {text}", remedy)


_PASSES = {
    sentence: Answer(sentence, Outcome.PASSED) for sentence in guards.GUARDS | guards.FURTHER_INPUT_GUARDS
}


@lru_cache(maxsize=1024)
def _passed(about: Condition | str, reads: tuple[Piece, ...]) -> Answer:
    """The sites that pass a test share the record of it."""
    return Answer(about, Outcome.PASSED, "", reads)


def _failure(about: Condition | str, objection: guards.Objection) -> Answer:
    return Answer(about, Outcome.FAILED, str(objection), node=objection.node, remedy=objection.remedy)


def asks_for_shapes(check: Check) -> bool:
    """Whether its remedy is to give input shapes, for which the explorer has a field of its own."""
    return check.remedy.startswith(GIVE_SIZES)


def asks_for_an_upgrade(check: Check) -> bool:
    return check.remedy.startswith(_UPGRADE)


def _ask_for_shapes(graph: Graph) -> str:
    inputs = {info.name: graph.main.values[info.name].type().shape for info in graph.skeleton.graph.input}
    open_inputs = [
        name for name, dims in inputs.items() if dims is None or any(isinstance(d, str) for d in dims)
    ]
    if not open_inputs:
        return "The inputs' shapes are all known, so only a value_info in the model can supply this one."
    names = ", ".join(open_inputs[:4])
    return f"{GIVE_SIZES} {names}: --input-shape {open_inputs[0]}=1,…, or Session(input_shapes=)."


def _file(filename: str) -> str:
    return "cell" if "ipykernel" in filename or "ipython-input" in filename else Path(filename).name


def describe_crash(error: BaseException, libraries: tuple[str, ...] = ()) -> str:
    """Names the first line that is neither ours nor in a file whose path starts like one of `libraries`."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1])
    frame = next((f for f in frames if not f.filename.startswith((ours, *libraries))), frames[-1])
    return f"{CRASH} {type(error).__name__}: {brief(error)}, at {_file(frame.filename)}:{frame.lineno}"
