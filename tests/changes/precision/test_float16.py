"""A conversion to float16 is a proposal, whose changes can be taken one by one."""

import json
import random

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from explorer.graph.proto import protos
from tests.changes.precision.models import (
    BRANCHES,
    FEED,
    LOOP,
    SEQUENCE,
    SHARED,
    around,
    blocks,
    by_onnxruntime,
    casts,
    in_reference,
    snr,
)
from tests.helpers import cli, model, renamed, runner

NORM = "Pow, ReduceMean, Add, Sqrt, Div → float16"
KINDS = ["MatMul, Add → float16", NORM, "Sigmoid, Mul, Reshape → float16"]


def without_names(proto):
    inner = [name for node in proto.graph.node for name in node.output if name != "y"]
    inner += [tensor.name for tensor in proto.graph.initializer]
    del proto.graph.value_info[:]
    names = {name: f"t{i}" for i, name in enumerate(inner)}
    for _, body in (each for node in proto.graph.node for each in protos.subgraphs(node)):
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
    return renamed(proto, names)


CONVERSIONS = {
    "ours": lambda proto: {"optimizer": "float16"},
    "onnxruntime": lambda proto: {"proposal": by_onnxruntime(proto)},
    "with its ends": lambda proto: {"proposal": by_onnxruntime(proto, keep_io_types=False)},
    "renamed": lambda proto: {"proposal": without_names(by_onnxruntime(proto))},
}
each_conversion = pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)


def at(session, *roots):
    return [match for match in session.matches() if match.nodes[-1].removesuffix("_node") in roots]


@each_conversion
def test_the_changes_are_layers_and_all_together_are_the_conversion(convert):
    original = blocks(1, 2)
    session = Session(original, **convert(original))
    assert [match.rule for match in session.matches()] == KINDS * 2
    session.accept_all()
    result = session.to_proto()
    assert casts(result) == [("x", "float16"), ("y_float16", "float32")]
    assert np.array_equal(in_reference(result), in_reference(by_onnxruntime(original)))
    assert (result.graph.input, result.graph.output) == (original.graph.input, original.graph.output)
    assert result.ByteSize() < 0.75 * original.ByteSize()
    session.undo()
    assert session.to_proto() == original


@pytest.mark.parametrize("order", [1, -1])
def test_casts_stand_at_the_border_and_not_between_neighbours(order):
    session = Session(blocks(1, 2), optimizer="float16")
    first, second = at(session, "normed0", "v1")[::order]
    session.accept(first)
    assert len(casts(session.to_proto())) == 2
    session.accept(second)
    assert casts(session.to_proto()) == [("biased0", "float16"), ("v1_float16", "float32")]


@each_conversion
def test_a_norm_that_stays_in_float_does_not_overflow(convert):
    original = blocks(1, 400, 1)
    session = Session(original, **convert(original))
    session.accept(*(match for match in session.matches() if match not in at(session, "normed1")))
    assert snr(original, session.to_proto()) > 50
    session.accept_all()
    assert snr(original, session.to_proto()) < 20


def test_a_round_trip_between_two_float_nodes_is_a_change_that_can_be_left():
    """ONNX Runtime's converter leaves one between the nodes that it is told to spare."""
    original = blocks(400)
    spared = [f"{name}0_node" for name in ("square", "mean", "padded", "root", "normed")]
    proposal = by_onnxruntime(original, node_block_list=spared)
    session = Session(original, proposal=proposal)
    session.accept_all()
    assert np.array_equal(in_reference(session.to_proto()), in_reference(proposal))
    session.undo()
    session.accept(*(match for match in session.matches() if not match.rule.endswith("through float16")))
    assert snr(original, session.to_proto()) > 50


@each_conversion
@pytest.mark.parametrize("body", [BRANCHES, LOOP, SEQUENCE, SHARED], ids=["If", "Loop", "sequence", "shared"])
def test_any_choice_of_changes_gives_a_model_that_is_right(body, convert):
    original = around(body)
    session, rng = Session(original, **convert(original)), random.Random(0)
    changes = [match.id for match in session.matches()]
    assert len(changes) >= 2 and not session.blocked()
    (want,) = runner(original)(FEED)
    for size in range(1, len(changes) + 1):
        session.accept(*rng.sample(changes, size))
        result = session.to_proto()
        onnx.checker.check_model(result, full_check=True)
        np.testing.assert_allclose(runner(result)(FEED)[0], want, atol=0.02, strict=True)
        session.undo()


def test_a_subgraph_is_converted_change_by_change():
    session = Session(around(BRANCHES), optimizer="float16")
    assert sum("of If" in match.where for match in session.matches()) == 5


def test_a_wrong_weight_is_not_taken_for_rounding():
    original = blocks(1, 1)
    session = Session(original, proposal=by_onnxruntime(blocks(1, 2)))
    assert [match.compare().snr_db < 20 for match in session.matches()] == [False] * 3 + [True, False, False]


def test_positions_stay_in_float_and_a_mask_stays_finite():
    body = """
        angles = Cast<to = 1>(positions)
        waves = Sin(angles)
        mask = Where(keep, zero, lowest)
        turned = Mul(x, waves)
        scores = Add(turned, mask)
        y = Softmax(scores)
    """
    original = model(
        body, "float[4] x, int64[4] positions, bool[4] keep", "float[4] y", "float lowest = {-3e38}"
    )
    session = Session(original, optimizer="float16")
    session.accept_all()
    feed = {"x": np.ones(4, np.float32), "positions": np.arange(4) + 5001, "keep": np.ones(4, bool)}
    assert snr(original, session.to_proto(), feed) > 50
    assert np.isfinite(in_reference(session.to_proto(), feed | {"keep": np.zeros(4, bool)})).all()


def test_a_model_without_floats_gets_one_sentence(tmp_path):
    onnx.save(model("y = Neg(x)", "int64[2] x", "int64[2] y"), tmp_path / "m.onnx")
    result = cli("apply", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", "--optimizer", "float16")
    assert result.exit_code == 2 and not (tmp_path / "out.onnx").exists()
    assert "m.onnx computes nothing in float32" in result.output
    with pytest.raises(ExplorerError, match="no float16 version"):
        Session(tmp_path / "m.onnx", optimizer="float16")


def test_a_note_tells_of_inputs_and_outputs_in_float16():
    session = Session(blocks(1), proposal=by_onnxruntime(blocks(1), keep_io_types=False))
    assert review_of(session).proposal.notes[0] == (
        "The proposal has 16-bit floats for the inputs x, which an export keeps in float."
    )


def test_a_recipe_of_version_2_keeps_the_changes_that_it_named(tmp_path):
    original = model("a = Sin(x) b = Cos(a) c = Tanh(b) y = Neg(c)")
    body = "a = Sin(x) h = Cast<to = 10>(a) b = Cos(h) t = Tanh(b) c = Cast<to = 1>(t) y = Neg(c)"
    onnx.save(model(body), tmp_path / "half.onnx")
    decision = {"action": "accept", "rule": "Cos, Tanh → Cast ×2, Cos, Tanh", "graph": "", "root": "c"}
    recipe = {
        "format": "onnx-rewrite-explorer recipe",
        "version": 2,
        "proposal": {"name": "half.onnx", "model": "half.onnx"},
        "decisions": [
            decision | {"fingerprint": Session(original, proposal=model(body)).matches()[0].id[-8:]}
        ],
    }
    (tmp_path / "old.json").write_text(json.dumps(recipe))
    for options in ({}, {"proposal": tmp_path / "half.onnx"}):
        session, again = Session(original, **options), Session(original)
        with pytest.warns(UserWarning, match="was run again"):
            session.replay(tmp_path / "old.json")
        session.save_recipe(tmp_path / "new.json")
        again.replay(tmp_path / "new.json")
        assert casts(again.to_proto()) == casts(session.to_proto()) == [("a", "float16"), ("t", "float32")]
