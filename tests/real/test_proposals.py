"""What real optimisers do to published models."""

import random
from functools import cache

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.changes.optimizers import KNOWN
from explorer.review.checking import compare_many
from tests.helpers import ops, renamed, runner
from tests.real.models import fetch, sentences

COUNTS = {
    ("minilm", "onnxruntime"): (49, 4),
    ("minilm", "onnxslim"): (25, 2),
    ("ppocr_cls", "onnxruntime"): (56, 7),
    ("ppocr_cls", "onnxslim"): (56, 5),
}
DROPPED_EPSILONS = {("minilm", "onnxscript"): 13}  # It takes 1e-12 for 0, which is a true difference.


def computing(proto):
    """Whether a constant is a node or an initializer is no change."""
    return {op: number for op, number in ops(proto).items() if op != "Constant"}


def not_agreeing(session):
    review = review_of(session)
    results = compare_many(review, review.in_state(None, "ready"))
    return [match for match, result in results.items() if result.verdict != "agrees"]


def counts(session):
    return len(session.matches()), len({match.rule for match in session.matches()})


@pytest.mark.parametrize("optimizer", KNOWN)
@pytest.mark.parametrize("name", ["minilm", "ppocr_cls", "ppocr_rec"])
def test_every_right_change_agrees_and_any_half_of_them_runs(name, optimizer, tmp_path):
    session = Session(fetch(name), optimizer=optimizer)
    if (name, optimizer) in COUNTS:
        assert counts(session) == COUNTS[name, optimizer]
    differing = not_agreeing(session)
    assert len(differing) == DROPPED_EPSILONS.get((name, optimizer), 0)
    for change in differing:
        assert change.rule == "Add → nothing" and "/LayerNorm/Add" in change.place
        assert "on inputs of scale 1e-06" in review_of(session).evidence.gravest(change.subject).reason
    changes = [change for change in session.matches() if change.id not in {each.id for each in differing}]
    session.accept(*random.Random(0).sample(changes, len(changes) // 2))
    assert session.compare().verdict == "agrees"
    assert not any("does not load" in note for note in session.export(tmp_path / "half.onnx"))
    session.accept_all()
    assert computing(session.to_proto()) == computing(review_of(session).proposal.skeleton)


@cache
def optimised(name):
    session = Session(fetch(name), optimizer="onnxruntime")
    session.accept_all()
    return session.to_proto().SerializeToString()


def spoil(proto, op, how):
    """Returns the output of the spoilt node, which is the third of its operator."""
    node = [node for node in proto.graph.node if node.op_type == op][2]
    if how == "weight":
        tensor = next(tensor for tensor in proto.graph.initializer if tensor.name == node.input[1])
        array = onnx.numpy_helper.to_array(tensor).copy()
        array.flat[0] += np.float32(0.5)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    elif how == "attribute":
        next(attribute for attribute in node.attribute if attribute.name == "epsilon").f = 0.1
    else:
        node.input[0] = next(other for other in proto.graph.node if other.op_type == op).output[0]
    return node.output[0]


@pytest.mark.parametrize("keeps_names", [True, False])
@pytest.mark.parametrize(
    ("name", "op", "how"),
    [
        *(("minilm", "LayerNormalization", how) for how in ("weight", "attribute", "wire")),
        ("ppocr_cls", "Conv", "weight"),
    ],
)
def test_exactly_the_spoilt_change_differs(name, op, how, keeps_names):
    proto = onnx.ModelProto.FromString(optimised(name))
    culprit = spoil(proto, op, how)
    if not keeps_names:
        graph = proto.graph
        names = [
            *(name for node in graph.node for name in (node.name, *node.output)),
            *(t.name for t in graph.initializer),
        ]
        outputs = {info.name for info in graph.output}
        proto = renamed(
            proto, {name: f"t{i}" for i, name in enumerate(names) if name and name not in outputs}
        )
        del proto.graph.value_info[:]
    (differing,) = not_agreeing(Session(fetch(name), proposal=proto))
    assert [value.name for value in differing.results()] == [culprit]


def test_the_layers_of_a_quantised_model_can_be_chosen_by_their_error():
    session = Session(fetch("minilm"), proposal=fetch("minilm_int8"))
    assert counts(session) == (39, 2)
    assert 0 < session.accept_agreeing(atol=0.5) < 39
    assert session.compare().cosine > 0.9


def test_a_budget_keeps_most_layers_of_a_quantised_model():
    session, feed = Session(fetch("minilm"), proposal=fetch("minilm_int8")), sentences()
    assert session.accept_within(24, feed) >= 22
    assert snr(runner(str(fetch("minilm")))(feed)[0], runner(session.to_proto())(feed)[0]) >= 24


def test_a_fused_model_in_float16_is_cut_into_changes():
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.onnx_model_bert import BertOnnxModel

    bert, feed = BertOnnxModel(onnx.load(fetch("minilm")), num_heads=12, hidden_size=384), sentences()
    bert.optimize(FusionOptions("bert"))
    bert.convert_float_to_float16(keep_io_types=True)
    session = Session(fetch("minilm"), proposal=bert.model)
    changes, wanted = session.matches(), runner(str(fetch("minilm")))(feed)[0]
    assert sum(change.rule.endswith(" Attention in float16") for change in changes) == 6
    session.accept(*changes[::2])
    assert snr(wanted, runner(session.to_proto())(feed)[0]) > 40
    session.accept_within(40, feed)
    assert session.to_proto().ByteSize() < 0.51 * fetch("minilm").stat().st_size


def snr(wanted, found):
    return 20 * np.log10(np.linalg.norm(wanted) / np.linalg.norm(found - wanted))


def test_the_transformer_optimiser_assumes_padding_on_the_right():
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.onnx_model_bert import BertOnnxModel

    bert = BertOnnxModel(onnx.load(fetch("minilm")), num_heads=12, hidden_size=384)
    bert.optimize(FusionOptions("bert"))
    session = Session(fetch("minilm"), proposal=bert.model)
    assert counts(session) == (24, 5)
    differing = not_agreeing(session)
    assert len(differing) == 6 and all(match.rule.endswith(" Attention") for match in differing)
    assert "padded on the left" in review_of(session).evidence.gravest(differing[0].subject).reason
