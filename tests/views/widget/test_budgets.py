"""Picking a point on the curve of size against error."""

import re

import numpy as np
import pytest

from explorer import explore
from tests.changes.precision.models import FEED, blocks, snr
from tests.views.widget.user import User

ORIGINAL = blocks(1, 400)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return at_the_curve()


def at_the_curve():
    np.savez("x.npz", **FEED)
    user = User(explore(ORIGINAL, optimizer="float16"))
    user.wait()
    user.press("Overview")
    assert "Name an .npz file of real inputs" in user.press("Size against error…")
    user.press("Measure", inputs="x.npz")
    user.wait()
    return user


def tour():
    """Presses every action, in the present folder."""
    user = at_the_curve()
    for name in (
        "budgeting.visit",
        "Size against error…",
        "Fewer changes",
        "Accept these",
        "Undo",
        "Size against error…",
    ):
        user.press(name)
        user.wait()
    user.press("Accept within that", min_snr="40")
    assert "That leaves the output at" in user.wait()
    return user


def points(user):
    return [
        each.label for each in user.controls() if each.act == "budgeting.pick" and "the output" in each.label
    ]


def test_the_curve_runs_from_no_change_to_all_and_starts_before_the_overflow(user):
    assert points(user)[0] == "0 changes, 12.8 kB, the output as it is"
    assert points(user)[-1].startswith("6 changes, 6.4")
    assert "With 4 of 6 changes: 6.4" in user.text("dialog") and "random noise" not in user.text("dialog")


def test_a_point_is_accepted_as_one_step_and_the_curve_outlasts_an_undo(user):
    before = points(user)
    user.press("Accept these")
    assert "Accepted 4 of 6 changes. That leaves the output at" in user.wait()
    assert snr(ORIGINAL, user.view.session.to_proto()) > 50
    assert "0 accepted" in user.press("Undo")
    user.press("Size against error…")
    assert points(user) == before
    user.press(before[1])
    user.press("Accept these")
    assert "Accepted 1 of 6 changes" in user.wait()


def test_the_most_harmful_change_is_a_click_away_and_its_card_tells_its_harm(user):
    assert "were run alone: normed1_node (0.0 dB)" in user.text("dialog")
    user.press("normed1_node")
    user.wait()
    assert "Leaves output at 0.0 dB alone, on x.npz" in user.text("evidence")


def test_a_card_is_measured_when_it_is_looked_at():
    user = User(explore(ORIGINAL, optimizer="float16"))
    user.wait()
    user.press("Review")
    user.wait()
    assert re.search(r"Leaves output at \d\d\.\d dB on random noise; give an \.npz", user.text("evidence"))


def test_a_curve_from_noise_says_so(user):
    user.press("Measure", inputs="")
    assert "These figures come from random noise" in user.wait() and points(user)


def test_what_cannot_be_done_gets_a_sentence_and_changes_nothing(user):
    assert "No budget is given" in user.press("Accept within that")
    assert "missing.npz" in user.press("Measure", inputs="missing.npz")
    user.press("Accept within that", min_snr="300")
    assert "No change that makes the model smaller keeps the output at 300 dB" in user.wait()
    assert not user.view.session.decisions and points(user)
