"""Results as text for a terminal, and as JSON for programs."""

from __future__ import annotations

import json
import math
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from explorer.errors import count
from explorer.evidence.comparison import Comparison
from explorer.graph.proto import protos
from explorer.review.index.match import Finding, Match
from explorer.review.obstacles import Obstacle, obstacles_of
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.runtimes.sandbox import Progress
from explorer.views.clearance import clearance

if TYPE_CHECKING:
    from explorer.api.profiling import Profile
    from explorer.review.why import NearMiss, NearMisses

_PATIENCE = 1.0  # Seconds.
_SITES = 5  # Listed per rule and reason; --json has them all.


def say(text: object, *, err: bool = False) -> None:
    """A name in a model must not be able to steer the terminal."""
    lines = (line if len(line) <= 2000 else f"{line[:1000]}…{line[-1000:]}" for line in str(text).split("\n"))
    click.echo(_printable("\n".join(lines), err=err), err=err)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def answer(result: object, as_json: bool, to_json: Callable[[], object], *, has_failed: bool = False) -> None:
    """End a command with its result, for a person or for a program."""
    if as_json:
        print_json(to_json())
    else:
        say(result)
    sys.exit(1 if has_failed else 0)


def _printable(text: str, *, err: bool = False) -> str:
    """Without control characters, and with an escape for each character that the stream cannot encode."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def showing_progress(at_once: str = "") -> Iterator[Progress]:
    """A line that says how far a long run is. A short one shows only `at_once`, or does not wait for rich's import."""
    start = time.monotonic()
    with ExitStack() as stack:

        @cache
        def status() -> Any:
            from rich.console import Console

            return stack.enter_context(Console(stderr=True).status(""))

        def progress(text: str) -> None:
            if (at_once or time.monotonic() - start > _PATIENCE) and sys.stderr.isatty():
                from rich.text import Text

                status().update(Text(_printable(text, err=True)))

        if at_once:
            progress(at_once)
        yield progress


def scan(review: Review) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    found = [*review.in_state(None, State.READY), *review.in_state(None, State.WAITING, State.BLOCKED)]
    found = [match for match in found if not match.is_other_case]
    say(f"{review.source.name}: opset {review.graph.opset}, {count(len(review.graph), 'node')}")
    _say_what_is_in_the_way(review)
    if not found:
        say("No rule matches. `rewrite-explorer why MODEL RULE` shows what comes close.")
        return
    table = Table("Rule", "Ready", "Waiting", "Blocked", box=None, pad_edge=False)
    totals = Counter((match.rule, match.state) for match in found)
    for rule in review.catalog:
        if any(
            numbers := [totals[rule.name, state] for state in (State.READY, State.WAITING, State.BLOCKED)]
        ):
            table.add_row(Text(_printable(rule.name)), *(str(number or "") for number in numbers))
    Console().print("", table)
    groups: dict[tuple[str, ...], list[Match]] = {}
    for match in found:
        reasons = (check.sentence for check in match.assessment.reasons())
        groups.setdefault((match.rule, *reasons), []).append(match)
    for first, *rest in groups.values():
        say(f"\n{first.rule}, {len(rest) + 1} {first.state}")
        shown = [first] if first.state == State.BLOCKED else [first, *rest][:_SITES]
        for match in shown:
            say(f"  at {match.place}")
        if more := len(rest) + 1 - len(shown):
            say(f"  and {more} more")
        for line in first.reasons or filter(None, [review.basis.caveat_of(first.proposer)]):
            say(f"  {line}")


def _say_what_is_in_the_way(review: Review) -> None:
    if (it := clearance(review)) is None:
        return
    if it.nodes:
        say(f"{count(it.nodes, 'node is', 'nodes are')} in the way of {it.target}.")
    else:
        rest = f" `apply` lowers the model to {it.lowering}." if it.lowering else ""
        say(f"Nothing {'else ' if it.groups else ''}is in the way of {it.target}.{rest}")
    for op, first, nodes in it.groups:
        say(f"  {nodes:,} {op}, first at {first.node.label}: {first.reason}. {first.outlook}")


def obstacle_json(obstacle: Obstacle) -> dict[str, Any]:
    return {
        "node": obstacle.node.label,
        "op": protos.op_name(obstacle.node.proto),
        "where": str(obstacle.node.scope),
        "reason": obstacle.reason,
        "way_out": obstacle.way_out.id if obstacle.way_out else None,
        "why_stuck": obstacle.why_stuck,
        "is_kept": obstacle.is_kept,
    }


def scan_json(review: Review) -> dict[str, Any]:
    return {
        "opset": review.graph.opset,
        "matches": list(map(match_json, review.in_state(None, State.READY))),
        "blocked": list(map(match_json, review.in_state(None, State.WAITING, State.BLOCKED))),
        "in_the_way": list(map(obstacle_json, obstacles_of(review))),
    }


def site_json(found: Finding) -> dict[str, Any]:
    return {"rule": found.rule, "where": found.where, "nodes": found.node_names}


def match_json(match: Match) -> dict[str, Any]:
    return {
        "id": match.id,
        **site_json(match),
        "state": match.state,
        "needs_opset": match.needs_opset,
        "reasons": match.reasons,
    }


def near_misses_json(misses: NearMisses) -> dict[str, Any]:
    def fields(miss: NearMiss) -> dict[str, Any]:
        differences = [{"kind": d.kind, "node": d.node, "text": str(d)} for d in miss.differences]
        return {**site_json(miss), "differences": differences}

    return {"summary": misses.summary, "near_misses": list(map(fields, misses))}


def comparison_json(result: Comparison) -> dict[str, Any]:
    return {
        "verdict": result.verdict,
        "reason": result.reason,
        "largest_error": finite(result.largest_error),
        "trials": result.trials,
        "seconds_before": result.seconds_before,
        "seconds_after": result.seconds_after,
        "notes": result.notes,
        "output": result.output,
        "counterexample": result.counterexample,
        "cosine": result.cosine,
        "snr_db": finite(result.snr_db),
        "shapes": result.shapes,
        "dropped": result.dropped,
        "timings": list(map(asdict, result.timings)),
    }


def profile_json(profile: Profile) -> dict[str, Any]:
    fields: dict[str, Any] = vars(profile) | {
        name: [cost._asdict() for cost in getattr(profile, name)]
        for name in ("sections", "operators", "rules", "repeats")
    }
    for cost in [fields, *fields["rules"]]:
        cost["gain"] = cost["gain"] and asdict(cost["gain"])
    return fields


def finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and math.isfinite(number) else None
