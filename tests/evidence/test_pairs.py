"""Small originals (`.a`) and proposals (`.b`). A change must differ in `differ/`, and none in `agree/`."""

from pathlib import Path

import pytest

from explorer import Session
from tests.helpers import cli

PAIRS = Path(__file__).parent / "pairs"


def pairs(kind):
    """The search was written for the known ones. The others were written without sight of it."""
    found = []
    for path in sorted(PAIRS.glob(f"*/{kind}/*.a.onnxtxt")):
        group, name = path.parts[-3], path.name.removesuffix(".a.onnxtxt")
        marks = [] if group == "known" else [pytest.mark.slow]
        found.append(
            pytest.param(path, path.with_name(f"{name}.b.onnxtxt"), id=f"{group}/{name}", marks=marks)
        )
    return found


def verdicts(original, proposal):
    session = Session(original, proposal=proposal)
    return {match.compare().verdict for match in (*session.matches(), *session.blocked())}


@pytest.mark.parametrize(("original", "proposal"), pairs("differ"))
def test_a_wrong_change_differs(original, proposal):
    assert cli("compare", original, proposal).exit_code == 1
    assert "differs" in verdicts(original, proposal)


@pytest.mark.parametrize(("original", "proposal"), pairs("agree"))
def test_a_right_change_agrees(original, proposal):
    assert cli("compare", original, proposal, "--strict").exit_code == 0
    assert verdicts(original, proposal) == {"agrees"}
