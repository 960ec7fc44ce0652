"""Whatever is offered keeps the outputs, and an unspoilt site is offered."""

from contextlib import suppress
from random import Random

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from explorer import ExplorerError, Session
from explorer.graph.proto import protos, validity
from explorer.rulebook.catalog import installed
from tests.helpers import ops, runner
from tests.rules import judge, neighbours, sites
from tests.seeding import seeds

CATALOG = installed()
TOLERANCE = {onnx.TensorProto.FLOAT16: 2e-2, onnx.TensorProto.FLOAT: 1e-4, onnx.TensorProto.DOUBLE: 1e-8}


def as_declared(model):
    """Input shapes by which a user says that sizes with one name are equal."""
    return {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in model.graph.input
    }


def rewritten(model, rule, target=None, input_shapes=None):
    """A neighbour may hand the site to a sibling, so the family is asked for too."""
    rules = CATALOG.extended([f"family:{CATALOG.by_name[rule].about.family}", f"rule:{rule}"], CATALOG)
    session = Session(model, rules, target=target, input_shapes=input_shapes)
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


def default_session(model):
    """ONNX Runtime as users run it, with its optimiser on."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def tolerance_of(model):
    """That of the coarsest float which the model takes, stores or casts to."""
    bodies = protos.bodies(model.graph, *model.functions)
    types = {info.type.tensor_type.elem_type for info in model.graph.input}
    types |= {tensor.data_type for tensor in protos.tensors(model)}
    types |= {a.i for body in bodies for node in body.node for a in node.attribute if a.name == "to"}
    return max(TOLERANCE.get(dtype, 0) for dtype in types)


def assert_gives(run, trials, tolerance, story):
    for feed, expected in trials:
        for want, got in zip(expected, run(feed), strict=True):
            allowed = tolerance if want.dtype.kind == "f" else 0
            slack = allowed * np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
            np.testing.assert_allclose(got, want, allowed, slack, err_msg=story, strict=True)


def assert_keeps(model, result, trials, seed):
    """With the optimiser off, and in a default session if the original is right there."""
    if result == model:  # Nothing to compare, and a spoilt model need not give the same twice.
        return
    story = f"seed {seed}\n{onnx.printer.to_text(model)}\n{onnx.printer.to_text(result)}"
    assert validity.complaint(model, full=True) or validity.complaint(result, full=True) is None, story
    tolerance, run = tolerance_of(model), judge.runner(result)
    if "com.microsoft.GroupNorm" in ops(
        result
    ):  # It has no kernel for a CPU, and the reference's Loop misstacks.
        for feed, expected in trials:
            restacked = [got.reshape(want.shape) for got, want in zip(run(feed), expected, strict=True)]
            assert_gives(lambda _, outputs=restacked: outputs, [(feed, expected)], tolerance, story)
        return
    assert_gives(run, trials, tolerance, story)
    try:
        assert_gives(default_session(result), trials, tolerance, story)
    except Exception as fault:
        try:
            assert_gives(default_session(model), trials, tolerance, story)
        except Exception:
            return
        raise AssertionError(f"Only the original is right in a default session.\n{story}") from fault


@pytest.mark.parametrize("rule", sites.WRITTEN)
@seeds(quick=8, full=30)
def test_every_site_is_offered_and_keeps_the_outputs(rule, seeds):
    ran = 0
    for seed in seeds:
        site = sites.Site(rule, Random(seed))
        model = sites.to_model(site)
        result, offered = rewritten(model, rule, input_shapes=as_declared(model))
        assert offered, f"seed {seed}\n{onnx.printer.to_text(model)}\n{Session(model).why_not(rule)}"
        if trials := outputs_of(site, model):
            assert_keeps(model, result, trials, seed)
            ran += 1
    assert ran >= len(seeds) / 3  # ONNX Runtime lacks some kernels, such as Div for int32 at old opsets.


@pytest.mark.parametrize("rule", sites.WRITTEN)
@seeds(quick=24, full=200)
def test_a_spoilt_site_keeps_the_outputs(rule, seeds):
    ran = 0
    for seed in seeds:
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
    assert ran >= len(seeds) / 6


@pytest.mark.parametrize("rule", sites.WRITTEN)
@seeds(quick=6, full=120)
def test_a_site_among_neighbours_keeps_the_outputs(rule, seeds):
    ran = 0
    for seed in seeds:
        site = sites.Site(rule, Random(seed))
        neighbours.surround(site)
        model = sites.to_model(site, plain=site.pick(True, True, False))
        if trials := outputs_of(site, model):
            # A Mul after the site may hand it to another rule.
            result, _ = rewritten(model, rule, input_shapes=as_declared(model))
            if result == model and rule.startswith(
                "layernorm"
            ):  # Several axes after an Add are not portable.
                result, _ = rewritten(model, rule, "onnxruntime", as_declared(model))
            assert result != model, f"seed {seed}\n{onnx.printer.to_text(model)}"
            assert_keeps(model, result, trials, seed)
            ran += 1
    assert ran >= len(seeds) / 3


@pytest.mark.parametrize(
    "rule", [rule for rule in sites.WRITTEN if CATALOG.by_name[rule].about.family != "cleanup"]
)
@seeds(quick=1, full=6)
def test_a_site_keeps_the_outputs_at_the_newest_opsets(rule, seeds):
    for seed in seeds:
        site = sites.Site(rule, Random(seed))
        model = sites.to_model(site, plain=True)
        trials = outputs_of(site, model)
        for opset in range(25, 29):
            upgraded = Session(model, [], opset=opset).to_proto()
            assert_keeps(model, rewritten(upgraded, rule)[0], trials, seed)
