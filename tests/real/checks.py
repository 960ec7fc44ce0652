"""What must hold for every real model."""

from collections import Counter

import numpy as np
import onnx

from explorer import Session
from explorer.graph.proto import validity
from explorer.rulebook.catalog import installed
from tests.helpers import cli, runner
from tests.older_runtime import NEWEST_OPSET, faults


def typed(inputs, model):
    types = {
        info.name: onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        for info in model.graph.input
    }
    return {name: np.asarray(value, types[name]) for name, value in inputs.items()}


def check_on_older_runtime(runtime, source, folder, inputs, steady=lambda model, feed: model):
    """Exported for the newest opset that the older runtime loads, the model is right there if its source is."""

    def difference(want, got):
        is_near = want.shape == got.shape and np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want)
        return None if is_near else "an output differs"

    result = cli("apply", source, "-o", export := folder / "export.onnx", "--target", NEWEST_OPSET)
    assert result.exit_code == 0, result.output
    feed = typed(inputs, before := onnx.load(source))
    onnx.save(steady(before, feed), source := folder / "source.onnx")
    onnx.save(steady(onnx.load(export), feed), export)
    assert faults(runtime, source, export, [feed], [runner(source)(feed)], difference) == []


def check(source, out, sites, inputs, steady=lambda model, feed: model, compare_whole=True):
    """`apply --opset auto` fuses every site, and the export loads, is no less valid, and agrees.

    `sites` counts the rewrites of all families but `cleanup`, whose effect the outputs judge.
    """
    result = cli("apply", source, "-o", out, "--opset", "auto")
    assert result.exit_code == 0, result.output
    counted = {rule.name for rule in installed() if rule.about.family != "cleanup"}
    rewrites = [line.split() for line in result.output.splitlines() if line[0] == " "]
    assert {rule: int(number) for number, rule in rewrites if rule in counted} == sites
    before, after = onnx.load(source), onnx.load(out)
    assert validity.complaint(after, full=validity.complaint(before, full=True) is None) is None
    for field in ("producer_name", "doc_string", "metadata_props"):
        assert getattr(after, field) == getattr(before, field)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    feed = typed(inputs, before)
    for want, got in zip(*(runner(steady(model, feed))(feed) for model in (before, after)), strict=True):
        assert want.shape == got.shape and want.std() > 0
        assert np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want)

    session = Session(source, ["all", "groupnorm"], opset="auto")
    upgraded = {(node.name, node.op_type, *node.output) for node in session._review.skeleton().graph.node}
    assert {(node.name, node.op_type, *node.output) for node in before.graph.node} <= upgraded
    alternatives = [match for match in session.matches() if match._finding.proposer.about.opt_in]
    session.accept_all()
    matches = [decision.match for decision in session.decisions if decision.match]
    matches = [match for match in matches if match.rule in counted] + alternatives
    assert Counter(match.compare().verdict for match in matches) == {"agrees": len(matches)}
    if compare_whole:
        assert session.compare(inputs).verdict == "agrees"
    return session
