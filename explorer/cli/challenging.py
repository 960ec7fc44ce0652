"""What the command `challenge` prints and saves."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from explorer.challenging import supervision
from explorer.challenging.findings import Challenge, Counterexample, Judgement, standalone_test
from explorer.challenging.hunt import Order
from explorer.cli.terminal import print_json, say, showing_progress
from explorer.errors import ExplorerError, brief
from explorer.graph.proto.types import Array, show_array
from explorer.paths import user_path
from explorer.words import numbered


def run_and_report(
    orders: Iterable[Order], sources: Sequence[str], folder: str | None, *, as_json: bool
) -> bool:
    """For the rules from these files and names, one after another. Returns whether every rule holds."""
    target = None if folder is None else _made(folder)
    rows = []
    for order in orders:
        with showing_progress(f"Challenging {order.rule.name}") as progress:
            outcome = supervision.run(order, progress)
        found = outcome.counterexample
        files = _save(outcome.rule, found, sources, target) if found and target else []
        rows.append(_json(outcome, files))
        if not as_json:
            say("\n".join([repr(outcome), *(indent(line, "  ") for line in _details(outcome, files))]))
    if as_json:
        print_json(rows)
    return all(row["verdict"] is Judgement.HOLDS for row in rows)


def _made(folder: str) -> Path:
    path = user_path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ExplorerError(
            f"The folder {folder!r} cannot be made ({brief(error)}); choose another."
        ) from None
    return path


def _save(rule: str, found: Counterexample, sources: Sequence[str], folder: Path) -> list[Path]:
    """Beside any earlier ones, which the user may have edited."""
    names = numbered(re.sub(r"\W", "_", rule)[:80])
    pairs = ((folder / f"{name}.onnx", folder / f"test_{name}.py") for name in names)
    model, test = next(pair for pair in pairs if not any(map(Path.exists, pair)))
    found.save(model)
    from_there = [
        os.path.relpath(user_path(each).resolve(), folder.resolve()) if each.endswith(".py") else each
        for each in sources
    ]
    test.write_text(standalone_test(found, rule, from_there), "utf-8")
    return [model, test]


def _details(outcome: Challenge, files: list[Path]) -> Iterator[str]:
    if found := outcome.counterexample:
        yield found.to_text().strip()
        yield from (f"{name} = {show_array(array, 12)}" for name, array in found.inputs.items())
    elif outcome.varied:
        yield f"Varied: {'; '.join(outcome.varied)}."
    if files:
        yield f"Wrote {' and '.join(map(str, files))}."


def _json(outcome: Challenge, files: list[Path]) -> dict[str, Any]:
    found = outcome.counterexample
    counterexample = found and {
        "fault": found.fault,
        "reason": found.reason,
        "separation": found.separation,
        "model": found.to_text(),
        "inputs": {name: _listed(array) for name, array in found.inputs.items()},
        "files": list(map(str, files)),
    }
    told = {name: getattr(outcome, name) for name in ("rule", "verdict", "sites", "varied", "note")}
    return told | {"counterexample": counterexample}


def _listed(array: Array) -> Any:
    """JSON has no infinity, so what is not finite becomes a string."""
    return np.where(np.isfinite(array), array.astype(object), array.astype(str).astype(object)).tolist()
