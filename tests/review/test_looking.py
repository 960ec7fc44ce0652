"""Looking changes nothing: not the graph, not the weights, not the export, and not the user's process."""

import gc
from contextlib import suppress

import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from tests.helpers import model, noise

TWICE = '<domain: "local", opset_import: ["" : {}]> {} (v) => (w) {{ w = Add(v, v) }}'


def with_weights(body, functions=(), **shapes):
    proto = model(body, "float[2,48] x", "float[2,48] y")
    for number, (name, shape) in enumerate(shapes.items(), 1):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape) / number, name))
    for name in functions:
        proto.functions.append(onnx.parser.parse_function(TWICE.format(proto.opset_import[0].version, name)))
    proto.opset_import.add(domain="local", version=1)
    return proto


def rules():
    """Folding gives one weight that a skeleton would hold, and one that it would not."""
    body = "i = Identity(x) t = Transpose(w) m = MatMul(i, t) n = Neg(b) y = Add(m, n)"
    return with_weights(body, w=(48, 48), b=(48,)), {}


def changes():
    """The proposal brings a function, a weight, and a subgraph that holds one."""
    original = with_weights("m = MatMul(x, w) n = local.Old(m) r = Relu(n) y = Neg(r)", ["Old"], w=(48, 48))
    proposal = with_weights(
        "m = MatMul(x, v) n = local.New(m) r = Relu(n) c = Constant<value = bool {1}>() y = If(c) <"
        "then_branch = t () => (float[2,48] o) { o = MatMul(r, k) },"
        "else_branch = e () => (float[2,48] o) { o = Neg(r) }>",
        ["New"],
        b=(48,),
        v=(48, 48),
    )
    proposal.graph.node[-1].attribute[0].g.initializer.append(
        onnx.numpy_helper.from_array(noise(48, 48), "k")
    )
    return original, {"proposal": proposal}


def state(session):
    graph = review_of(session).graph
    values = [value for scope in graph.scopes.values() for value in scope.values.values()]
    return {
        "nodes": {node: (node.proto.SerializeToString(), node.inputs, node.live) for node in graph.nodes()},
        "values": {value: (value.name, value.producer, set(value.users)) for value in values},
        "gone": [set(scope.gone) for scope in graph.scopes.values()],
        "names": set(graph.names),
        "provisional": set(graph.provisional),
        "borrowed": graph.borrowed,
        "weights": dict(graph.weights._tensors),
        "skeleton": graph.skeleton.SerializeToString(),
        "export": session.to_proto().SerializeToString(),
    }


def look_at_everything(session):
    for match in session.matches():
        assert match._finding.preview()
        assert "<svg" in match._repr_html_()
        session.effects(match)
        match.to_text()
        assert match.compare().verdict != "not run"
        for subject in (match.nodes, match):
            with suppress(ExplorerError):  # Not everything can be drafted.
                session.draft_rule(subject)
        str(session.why_not(at=match.nodes[-1]))
    str(session.why_not())
    session.blocked()
    session.compare()


@pytest.mark.parametrize("case", [rules, changes])
@pytest.mark.parametrize("decided", [0, 1])
def test_looking_changes_nothing(case, decided):
    proto, options = case()
    session, unseen = Session(proto, **options), Session(proto, **options)
    for each in (session, unseen):
        for match in each.matches()[:decided]:
            each.accept(match)
    before = state(session)
    look_at_everything(session)
    assert state(session) == before
    assert session.accept_all() == unseen.accept_all() > 0
    assert session.to_proto().SerializeToString() == unseen.to_proto().SerializeToString()


@pytest.mark.parametrize("case", [rules, changes])
def test_a_preview_takes_its_weights_with_it(case):
    proto, options = case()
    session = Session(proto, **options)
    planned = review_of(session).graph.weights._planned
    previews = [match._finding.preview() for match in session.matches()]
    assert len(planned) == 2
    for match in session.matches():
        match._repr_html_()
    del previews
    gc.collect()
    assert len(planned) == 0


def test_the_collector_of_the_users_process_is_left_alone(monkeypatch):
    for name in ("collect", "disable", "enable", "freeze", "unfreeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: pytest.fail(f"gc.{name} was called"))
    for case in (rules, changes):
        proto, options = case()
        session = Session(proto, **options)
        session.why_not()
        session.upgrade(23)
        assert session.accept_all() or session.blocked()
        session.undo()
