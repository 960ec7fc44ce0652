"""What `Session.profile` returns, and the command `profile` prints."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from explorer.errors import brief, count
from explorer.evidence.inputs.free_dimensions import InputSizes
from explorer.evidence.inputs.given import Inputs
from explorer.evidence.timing import Timing, show_duration, show_gain
from explorer.graph.graph import Node
from explorer.review import profile as inner
from explorer.review.checking import inputs_of
from explorer.review.profile import OperatorCost, gain_of, show_input_sizes, show_share
from explorer.review.review import Review
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.sandbox import NotRun, Progress, silently

_MOST_ROWS = 10  # Of each table in the text.


class SectionCost(NamedTuple):
    """One of the model's outermost modules, or a block that recurs."""

    name: str
    nodes: int
    seconds: float | None


class RuleCost(NamedTuple):
    """A rule's undecided matches."""

    rule: str
    matches: int
    seconds: float | None  # In their sites.
    gain: Timing | None  # The whole model without them and with them, if that was asked for and could be run.


class RepeatCost(NamedTuple):
    """Operators that stand together at several sites, which no match holds."""

    operators: list[str]  # In running order.
    sites: int
    seconds: float | None  # In all sites.
    nodes: list[str]  # Of the first site, as `draft_rule` takes them.


@dataclass(frozen=True, repr=False)
class Profile:
    """Where a model's time goes. Every `seconds` is of one run, and None if it was not measured."""

    runtime: str
    seconds: float | None
    shapes: InputSizes
    sections: list[SectionCost]  # In running order. The other lists have the slowest first.
    operators: list[OperatorCost]
    rules: list[RuleCost]
    repeats: list[RepeatCost]
    gain: Timing | None  # Of accepting everything.
    notes: list[str]

    def __repr__(self) -> str:
        lines = list(self.notes)
        if self.seconds is not None:
            inputs = f", on {show_input_sizes(self.shapes)}" if self.shapes else ""
            lines.insert(0, f"{show_duration(self.seconds)} a run in {self.runtime}{inputs}.")
        if self.gain:
            lines.append(f"With everything accepted: {show_gain(self.gain)}.")
        lines += self._table(
            "Sections",
            ((p.name, count(p.nodes, "node"), p.seconds, "") for p in self._largest_sections_first()),
        )
        lines += self._table(
            "Operators", ((op.operator, count(op.nodes, "node"), op.seconds, "") for op in self.operators)
        )
        lines += self._table(
            "What rules could rewrite",
            (
                (rule, count(matches, "match", "matches"), seconds, show_gain(gain) if gain else "")
                for rule, matches, seconds, gain in self.rules
            ),
        )
        lines += self._table(
            "Repeats that no rule covers",
            (
                (", ".join(operators), count(sites, "site"), seconds, f"such as at {brief(nodes[-1], 80)}")
                for operators, sites, seconds, nodes in self.repeats
            ),
        )
        return "\n".join(lines).strip()

    def _largest_sections_first(self) -> list[SectionCost]:
        """So that the text leaves out the least. Each part stays in running order."""
        largest = sorted(self.sections, key=lambda p: (-(p.seconds or 0), -p.nodes))[:_MOST_ROWS]
        return sorted(self.sections, key=lambda p: p not in largest)

    def _table(self, title: str, rows: Iterable[tuple[str, str, float | None, str]]) -> list[str]:
        total = sum(cost.seconds or 0 for cost in self.operators) or 1
        cells = [
            (brief(name, 70), number, "" if seconds is None else show_share(seconds / total), remark)
            for name, number, seconds, remark in rows
        ]
        if not cells:
            return []
        shown = cells[:_MOST_ROWS]
        names, numbers = (max(len(row[column]) for row in shown) for column in (0, 1))
        lines = [f"  {a:<{names}}  {b:>{numbers}}  {c:>4}  {d}".rstrip() for a, b, c, d in shown]
        return [
            "",
            title,
            *lines,
            *([f"  and {len(cells) - len(shown):,} more"] if cells[_MOST_ROWS:] else []),
        ]


def profile_of(review: Review, inputs: Inputs | None, gains: bool, progress: Progress = silently) -> Profile:
    given = inputs_of(review, inputs)
    profile = inner.Profile(review)
    progress("Timing the model")
    profile.complete(given)
    times = profile.times
    notes = [profile.note_on_times] if profile.note_on_times else []

    def seconds_in(nodes: Iterable[Node]) -> float | None:
        return profile.seconds_in(nodes) if profile.has_node_times else None

    def gain(rule: Proposer | None) -> Timing | None:
        name = rule.name if rule else "accepting everything"
        if gains and times and profile.matches:
            progress(f"Timing what {name} buys")
            try:
                return gain_of(review, rule, given)
            except NotRun as reason:
                notes.append(f"What {name} buys is not known, as {reason}.")
        return None

    rules = [
        RuleCost(rule.name, len(matches), seconds_in(profile.sites_of(rule)), gain(rule))
        for rule, matches in profile.matches.items()
    ]
    by_name: dict[str, list[Node]] = {}
    for section in profile.sections.inside(profile.sections.whole):
        by_name.setdefault(section.name or "the rest", []).extend(
            profile.sections.nodes[i] for i in section.span
        )
    return Profile(
        runtime=review.runtime.name,
        seconds=times.run_seconds if times else None,
        shapes=times.shapes if times else {},
        sections=[SectionCost(name, len(nodes), seconds_in(nodes)) for name, nodes in by_name.items()],
        operators=profile.operators(),
        rules=sorted(rules, key=lambda cost: (-(cost.seconds or 0), -cost.matches)),
        repeats=[
            RepeatCost(
                [node.op for node in repeat.example],
                len(repeat.sites),
                seconds_in(repeat.nodes),
                [node.label for node in repeat.example],
            )
            for repeat in profile.repeats()
        ],
        gain=gain(None),
        notes=notes,
    )
