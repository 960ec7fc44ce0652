"""Whatever is offered keeps the outputs, and an unspoilt site is offered."""

from contextlib import suppress
from random import Random

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.graph import protos
from explorer.rulebook.catalog import installed
from tests.helpers import runner
from tests.rules import judge, sites

CATALOG = installed()
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-8}


def rewritten(model, rule):
    session = Session(model, CATALOG.extended(f"rule:{rule}", CATALOG))
    with suppress(
        ExplorerError
    ):  # A spoilt node may be one that ONNX Runtime runs and the converter refuses.
        session.upgrade("auto")
    offered = session.accept_all(f"rule:{rule}")
    session.accept_all()
    return session.to_proto(), offered


def outputs_of(site, model):
    """The feeds on which the model runs, with its outputs."""
    trials = []
    with suppress(Exception):
        run = runner(model)
        for feed in sites.feeds(site):
            with suppress(Exception):
                trials.append((feed, run(feed)))
    return trials


def assert_keeps(model, result, trials, seed):
    story = f"seed {seed}\n{onnx.printer.to_text(model)}\n{onnx.printer.to_text(result)}"
    assert protos.complaint(model, full=True) or protos.complaint(result, full=True) is None, story
    run = judge.runner(result)
    is_half = "float16" in story
    for feed, expected in trials:
        for want, got in zip(expected, run(feed), strict=True):
            tolerance = TOLERANCE.get("float16" if is_half and want.dtype.kind == "f" else want.dtype.name, 0)
            got = (
                got.reshape(want.shape) if "com.microsoft" in story else got
            )  # The reference's Loop misstacks.
            slack = tolerance * np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
            np.testing.assert_allclose(got, want, tolerance, slack, err_msg=story, strict=True)


@pytest.mark.parametrize("rule", CATALOG.rules)
def test_every_site_is_offered_and_keeps_the_outputs(rule):
    ran = 0
    for seed in range(30):
        site = sites.Site(rule, Random(seed))
        model = sites.to_model(site)
        result, offered = rewritten(model, rule)
        assert offered, f"seed {seed}\n{onnx.printer.to_text(model)}\n{Session(model).why_not(rule)}"
        if trials := outputs_of(site, model):
            assert_keeps(model, result, trials, seed)
            ran += 1
    assert ran >= 15  # ONNX Runtime lacks some kernels, such as Div for int32 at old opsets.


@pytest.mark.parametrize("rule", CATALOG.rules)
def test_a_spoilt_site_keeps_the_outputs(rule):
    ran = 0
    for seed in range(200):
        site = sites.Site(rule, Random(seed))
        for _ in range(site.pick(1, 1, 2)):
            sites.spoil(site)
        try:
            model = sites.to_model(site, plain=True)
        except onnx.shape_inference.InferenceError:
            continue
        if trials := outputs_of(site, model):
            assert_keeps(model, rewritten(model, rule)[0], trials, seed)
            ran += 1
    assert ran >= 50
