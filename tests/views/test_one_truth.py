"""The report, the Export dialog and History show the same evidence, and no more than was run."""

import numpy as np

from explorer import explore
from explorer.views.report import report
from tests import wrong_rules
from tests.evidence.test_in_place import SITE, Saturates
from tests.helpers import hardswish, model
from tests.views.test_text_stays_text import Page
from tests.views.widget.user import User


def text_of_report(view):
    return " ".join(Page(report(view.session._review)).text.split())


def all_three(view):
    user = User(view)
    history = user.press("History")
    user.press("Model")
    export = user.press("Export…")
    user.press("Close")
    return history, export, text_of_report(view)


def test_a_difference_on_the_users_inputs_shows_everywhere_until_the_model_changes():
    view = explore(model("far = Neg(x)" + SITE.format("y")), [Saturates])
    view.session.accept_all()
    assert view.session.compare({"x": np.full((2, 4), -5e8)}).verdict == "differs"
    assert view.session.compare().verdict == "agrees"
    for text in all_three(view):
        assert (
            0
            < text.index("The whole model, on your inputs: ✗ Differs")
            < text.index("on generated inputs: ✓ Agrees")
        )
    view.session.undo()
    assert "has not been compared" in User(view).press("History")


def test_matches_that_wait_for_an_opset_are_undecided():
    assert "1 to review, of which 1 waiting for a newer opset" in text_of_report(
        explore(model(hardswish(), opset=11))
    )


def test_every_site_of_a_group_is_run_also_if_nobody_has_viewed_it():
    near = SITE.format("a").replace("far", "x").replace("q", "p").replace("s =", "t =").replace("(s,", "(t,")
    body = near + " k = Constant<value_float = 1e9>() far = Mul(a, k) " + SITE.format("y")
    view = explore(model(body), [Saturates])
    view.session.accept_all()
    assert "1 differs, 1 agrees" in text_of_report(view)
    for text in all_three(view):
        assert "2 accepted rewrites" in text and "saturates at y is accepted, but it differs" in text


def test_export_runs_the_rewrites_that_were_not_viewed(monkeypatch):
    monkeypatch.setattr("explorer.views.widget.dialogs.saving.EXPORT_PATIENCE", 600)
    view = explore(rules=wrong_rules.LooseBound)
    view.session.accept_all()
    assert "not run yet" in User(view).press("History")
    text = User(view).press("Export…")
    assert (
        "1 differs, 3 agree" in text and "loose_bound at /block3/act/Div is accepted, but it differs" in text
    )
