"""Tracing a review's original against its proposal. No decision bears on that."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from explorer.changes.interface import paired_ends
from explorer.changes.proposal import Origin
from explorer.errors import ExplorerError
from explorer.evidence.compare import MODEL_SECONDS
from explorer.evidence.tracing.trace import ErrorTrace
from explorer.graph.graph import Graph
from explorer.graph.indexing import build_graph
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.proto.inlining import inlined
from explorer.graph.storage.source import Source
from explorer.review.checking import USUAL, Request, inputs_of
from explorer.review.evidence import GivenInputs
from explorer.review.review import Review
from explorer.runtimes.sandbox import SANDBOX, NotRun


def trace_of(review: Review, request: Request = USUAL) -> ErrorTrace:
    """On the request's inputs, or else the review's. It is kept, and the review stays free to change meanwhile."""
    with review.lock:
        proposal, shapes = review.proposal, review.basis.input_shapes
        given = inputs_of(review, request.inputs)
    if proposal is None:
        raise ExplorerError("There is no second model to trace against; give a proposal or an optimizer.")
    kept = review.evidence.traces.setdefault(proposal, {})
    if given.digest not in kept or kept[given.digest].reason:
        seconds = request.seconds or MODEL_SECONDS
        kept[given.digest] = _traced(review.source, proposal.origin, shapes, given, seconds)
    return kept[given.digest]


def kept_trace(review: Review) -> ErrorTrace | None:
    """On the review's inputs, if it has been made."""
    kept = review.evidence.traces.get(review.proposal, {}) if review.proposal else {}
    return kept.get(review.basis.inputs.digest)


def _traced(
    source: Source, origin: Origin, shapes: InputShapes, given: GivenInputs, seconds: float
) -> ErrorTrace:
    from explorer.changes.versions import written  # These are slow to import.
    from explorer.evidence.probes.recorder import MAX_WEIGHTS
    from explorer.evidence.tracing.tracer import trace

    graphs = _graph(source, shapes), _graph(origin.model, {})
    try:
        with written(*graphs, paired_ends(*graphs, origin.name), MAX_WEIGHTS) as versions:
            return replace(SANDBOX.run(partial(trace, versions, given.feeds), seconds), graphs=graphs)
    except NotRun as reason:
        return ErrorTrace(reason=str(reason))


def _graph(source: Source, shapes: InputShapes) -> Graph:
    """At its own opset, and with its functions inlined, so that the values inside them are seen too."""
    skeleton = source.skeleton
    if skeleton.functions:
        with suppress(ExplorerError):  # A model that cannot be inlined may still run.
            skeleton = inlined(skeleton)
    return build_graph(skeleton, source.weights, shapes)
