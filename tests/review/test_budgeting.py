"""Accepting the most that keeps the output within a budget. onnx's reference is the judge."""

import json
import math
import re

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from explorer.changes.patching import stored_bytes
from explorer.evidence.harm.decibels import snr_of
from explorer.evidence.harm.offer import Offer, SharedBytes
from explorer.graph.proto.types import numpy_dtype
from explorer.review import budgeting
from explorer.review.checking import Request
from tests.changes.precision.models import (
    BRANCHES,
    ENDS,
    FEED,
    LOOP,
    SEQUENCE,
    SHARED,
    WIDTH,
    around,
    blocks,
    by_onnxruntime,
    snr,
    with_weights,
)
from tests.helpers import cli, hardswish, model
from tests.wrong_rules import LooseBound

NORM = "Pow, ReduceMean, Add, Sqrt, Div → float16"


def branches(*errors):
    """A sum of products, with weights that are off by these shares. The last is tiny, and so is its harm."""
    body = "".join(f"p{i} = MatMul(x, w{i}) " for i in range(4))
    proto = model(f"{body} faint = Mul(p3, eps) y = Sum(p0, p1, p2, faint)", *ENDS)
    with_weights(proto, w0=1, w1=1, w2=1, w3=1)
    for tensor, error in zip(proto.graph.initializer[-4:], errors, strict=False):
        weight = onnx.numpy_helper.to_array(tensor) * (1 + error)
        tensor.CopyFrom(onnx.numpy_helper.from_array(weight.astype(np.float32), tensor.name))
    return proto


def stored_in_half(proto):
    """So that each of its changes saves bytes."""
    for tensor in proto.graph.initializer[-4:]:
        name, half = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}_half"))
        proto.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=1))
    return proto


def accepted(session):
    return sorted(decision.match.nodes[-1] for decision in session.decisions if decision.action == "accept")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(blocks(1, 400, 1), "m.onnx")
    np.savez("x.npz", **FEED)
    return tmp_path


def test_harm_is_measured_at_the_output_and_not_at_the_change():
    session = Session(branches(), proposal=stored_in_half(branches(0.001, 0.1, 0.01, 0.5)))
    for match in session.matches():
        session.accept(match)
        assert match.output_snr(FEED) == pytest.approx(snr(branches(), session.to_proto()), abs=0.5)
        session.undo()
    assert session.accept_within(40, FEED) == 3
    assert accepted(session) == ["p0", "p2", "p3"]


@pytest.mark.parametrize("tool", ["ours", "onnxruntime"])
def test_the_norms_stay_in_float_where_one_overflows(tool):
    original = blocks(1, 400, 1)
    source = {"optimizer": "float16"} if tool == "ours" else {"proposal": by_onnxruntime(original)}
    session = Session(original, **source)
    assert session.accept_within(min_snr=40, inputs=FEED) == 3
    assert [match.rule for match in session.matches()].count(NORM) == 3
    assert snr(original, session.to_proto()) > 50
    assert session.undo() and not session.decisions and not review_of(session).basis.inputs.feeds


def test_the_change_that_saves_more_goes_first():
    """Both do the same harm, and only one fits."""
    original = model("a = MatMul(x, w0) b = Mul(x, gain) y = Add(a, b)", *ENDS, "float gain = {1.001}")
    session = Session(with_weights(original, w0=1), optimizer="float16")
    product = next(match for match in session.matches() if match.rule.startswith("MatMul"))
    session.accept_within(product.output_snr(FEED) - 0.01, FEED)
    assert accepted(session) == ["a"]


def test_changes_that_share_a_weight_are_taken_together():
    session = Session(around(SHARED), optimizer="float16")
    for point in budgeting.curve(review_of(session), Request(FEED)).points:
        assert len({"h", "back"} & {match.place for match in point.matches}) != 1


@pytest.mark.parametrize("body", [BRANCHES, LOOP, SEQUENCE, SHARED], ids=["If", "Loop", "sequence", "shared"])
def test_each_point_of_a_curve_is_what_accepting_it_gives(body):
    session = Session(around(body), optimizer="float16")
    review = review_of(session)
    points = budgeting.curve(review, Request(FEED)).points
    assert (points[0].matches, points[0].snr_db) == ([], math.inf)
    assert len(points[-1].matches) == len(session.matches())
    for point in points[1:]:
        budgeted = budgeting.accept_point(review, point, review.history.revision, Request(FEED))
        assert budgeted.snr_db == pytest.approx(point.snr_db, abs=0.1)
        assert stored_bytes(session.to_proto()) == budgeted.sizes[1] == point.size
        session.undo()


def test_a_change_inside_a_function_is_measured():
    def version(factor):
        function = f"""<domain: "local", opset_import: ["" : 18]>
            F(v) => (w) {{ k = Constant<value_float = {factor}>() w = Mul(v, k) }}"""
        return model("a = local.F(x) y = local.F(a)", *ENDS, functions=function)

    (match,) = Session(version(1.0), proposal=version(1.01)).matches()
    assert match.output_snr(FEED) == pytest.approx(-20 * math.log10(1.01**2 - 1), abs=0.01)


def test_earlier_decisions_stand_and_count():
    session = Session(branches(), proposal=stored_in_half(branches(0.001, 0.013, 0.013, 0.5)))
    first, second, *_ = session.matches()
    session.reject(first)
    session.accept(second)
    session.accept_within(41, FEED)
    assert accepted(session) == ["p1", "p3"]


def test_the_worst_of_several_inputs_counts():
    session = Session(blocks(1, 1), optimizer="float16")
    assert session.accept_within(40, FEED) == 4 and session.undo()
    assert session.accept_within(40, [FEED, {"x": 400 * FEED["x"]}]) == 2


def test_a_choice_that_the_whole_result_refutes_is_not_kept():
    """The search does not know what a rule has done."""
    original = with_weights(model("h = MatMul(x, w0)" + hardswish("h", top="two"), *ENDS), w0=1)
    session = Session(original, [LooseBound], optimizer="float16")
    assert session.accept_all(LooseBound) == 1
    with pytest.raises(ExplorerError, match="take back what you have accepted"):
        session.accept_within(40, FEED)
    assert len(session.decisions) == 1


def test_overflow_costs_a_run_for_each_place_and_not_for_each_change():
    session = Session(blocks(*[1] * 29, 400), optimizer="float16")
    review = review_of(session)
    matches = review.in_state(None, "ready")
    _, searched = budgeting._Measuring(review, Request(FEED)).search(
        matches, [], lambda search: search.within(30)
    )
    assert (len(matches), len(searched.answer[0].changes), searched.runs) == (90, 30, 2)


def test_a_recipe_holds_the_choice_and_the_inputs(files):
    session, again = Session("m.onnx", optimizer="float16"), Session("m.onnx")
    session.accept_within(40, "x.npz")
    session.save_recipe("r.json")
    again.replay("r.json")
    assert again.to_proto() == session.to_proto()
    assert review_of(again).basis.inputs.path == files / "x.npz"


def test_figures_from_noise_say_so():
    session = Session(blocks(1), optimizer="float16")
    with pytest.warns(UserWarning, match=r"come from random noise.*\.npz"):
        session.matches()[0].output_snr()
    with pytest.warns(UserWarning, match=r"come from random noise.*\.npz"):
        assert session.accept_within(40) == 1


def test_apply(files):
    command = ["apply", "m.onnx", "-o", "out.onnx", "--optimizer", "float16", "--min-snr", 40]
    text = " ".join(cli(*command, "--inputs", "x.npz").output.split())
    assert "Accepted 3 of 9 changes. That leaves the output at" in text and "on the inputs in x.npz" in text
    assert f"Left all 3 of {NORM} in float, since 1 of them" in text and "noise" not in text
    assert snr(blocks(1, 400, 1), onnx.load("out.onnx")) > 50
    found = json.loads(cli(*command, "--json").stdout)
    assert found["snr_db"] > 40 and any("random noise" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (
            "--optimizer float16 --min-snr 200",
            "keeps the output at 200 dB on generated inputs, since the mildest",
        ),
        ("--optimizer float16 --min-snr nan", "nan is no ratio of signal to noise"),
        (
            "--optimizer float16 --min-snr 40 --inputs wide.npz",
            "The input 'x' must be f32[N,40], not [3, 41]",
        ),
        ("--optimizer float16 --min-snr 40 --inputs other.npz", "The model has no input 'z'"),
        ("--optimizer float16 --min-snr 40 --agreeing", "leave out --agreeing"),
        ("--optimizer float16 --min-snr 40 --inputs empty.npz", "outputs hold no finite number"),
        ("--optimizer float16 --min-snr 40 --inputs nan.npz", "outputs hold no finite number"),
        ("--optimizer float16 --min-snr 40 --verify", "leave out --verify"),
        ("--proposal m.onnx --min-snr 40", "m.onnx changes nothing"),
        ("--min-snr 40", "give a second model, or the optimiser float16"),
    ],
)
def test_what_cannot_be_done_gets_one_sentence_and_writes_nothing(files, options, sentence):
    np.savez("wide.npz", x=np.zeros((3, WIDTH + 1)))
    np.savez("empty.npz", x=FEED["x"][:0])
    np.savez("nan.npz", x=FEED["x"] * np.nan)
    np.savez("other.npz", z=np.zeros(3))
    result = cli("apply", "m.onnx", "-o", "out.onnx", *options.split())
    assert result.exit_code == 2 and not (files / "out.onnx").exists()
    assert sentence in result.output and len(result.output.splitlines()) == 1


def test_inputs_on_which_the_original_fails_get_one_sentence():
    original = with_weights(model("e = Gather(w0, ids) y = Neg(e)", "int64[N] ids", ENDS[1]), w0=1)
    session = Session(original, optimizer="float16")
    with pytest.raises(ExplorerError, match="cannot be measured, since the original fails on these inputs"):
        session.accept_within(40, {"ids": [WIDTH]})
    assert not session.undo()


def test_diff_tells_each_changes_harm_and_lists_the_worst_first(files):
    onnx.save(branches(), "a.onnx")
    onnx.save(branches(0.001, 0.1, 0.01, 0.5), "b.onnx")
    found = json.loads(cli("diff", "a.onnx", "b.onnx", "--inputs", "x.npz", "--json").stdout)
    assert [round(change["snr_db"], -1) for change in found["changes"]][:3] == pytest.approx(
        [65, 25, 45], abs=5
    )
    assert found["notes"] == []
    text = cli("diff", "a.onnx", "b.onnx").output
    assert re.findall(r"Differs: .* at (p\d)", text) == ["p1", "p2", "p0"]
    assert "Alone it leaves the output at 2" in text and "The figures in dB come from random noise" in text


def test_random_draws_are_no_harm():
    original = with_weights(model("h = MatMul(x, w0) r = RandomNormalLike(h) y = Add(h, r)", *ENDS), w0=1)
    assert Session(original, optimizer="float16").accept_within(50, FEED) == 1


def test_weights_that_are_listed_as_inputs_before_ir_version_4_are_converted():
    original = with_weights(model("h = MatMul(x, w0) y = Relu(h)", *ENDS, opset=8), w0=1)
    original.ir_version = 3
    for tensor in original.graph.initializer:
        original.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    session = Session(original, optimizer="float16")
    assert session.accept_within(50, FEED) == 1
    onnx.checker.check_model(session.to_proto(), full_check=True)
    assert stored_bytes(session.to_proto()) < 0.51 * stored_bytes(original)


def test_bfloat16_is_measured_where_the_runtime_has_it():
    original = with_weights(model("h = Gather(w0, ids) y = Neg(h)", "int64[N] ids", ENDS[1]), w0=1)
    narrow = model("b = Gather(w0, ids) h = Cast<to = 1>(b) y = Neg(h)", "int64[N] ids", ENDS[1])
    weight = onnx.numpy_helper.to_array(original.graph.initializer[-1]).astype(
        numpy_dtype(onnx.TensorProto.BFLOAT16)
    )
    narrow.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w0"))
    (change,) = Session(original, proposal=narrow).matches()
    assert change.rule == "Gather → bfloat16"
    assert 50 < change.output_snr({"ids": [1, 2]}) < 60


def test_inputs_that_measure_nothing_give_no_harm_and_no_curve():
    session, nothing = Session(blocks(1), optimizer="float16"), {"x": FEED["x"] * np.nan}
    with pytest.raises(ExplorerError, match="no finite number"):
        session.matches()[0].output_snr(nothing)
    with pytest.raises(ExplorerError, match="no finite number"):
        budgeting.curve(review_of(session), Request(nothing))


@pytest.mark.parametrize("mask", [[-1e3], [-6e4, -6e4], [-1e4, -2e4], [-3e38, -1e4]])
def test_a_mask_is_no_signal(mask):
    assert snr_of(np.array([*mask, 3, 4]), np.array([*mask, 3, 4.05])) == pytest.approx(40)


def test_large_values_are_no_mask():
    values = 1e6 * FEED["x"].astype(float)
    assert snr_of(values, values + 1e4) == pytest.approx(20 * math.log10(values.std() / 1e4), abs=0.5)


def test_a_change_that_overflows_is_left_even_if_the_output_hardly_shows_it():
    body = """a = MatMul(x, w0) p = Mul(a, a) r = Sqrt(p) n = Div(eps, r) b = MatMul(n, w1)
        c = MatMul(x, w2) y = Add(b, c)"""
    session = Session(with_weights(model(body, *ENDS), w0=400, w1=1, w2=1), optimizer="float16")
    (squaring,) = (match for match in session.matches() if "Sqrt" in match.rule)
    assert squaring.output_snr(FEED) > 60
    session.accept_within(40, FEED)
    assert [match.rule for match in session.matches() if "Add" not in match.rule] == [squaring.rule]


@pytest.mark.parametrize(
    "op", ["CumSum(a, axis)", "MeanVarianceNormalization<axes = [1]>(a)", "LpNormalization(a)"]
)
def test_an_operator_whose_error_arises_inside_it_stays_in_float(op):
    original = model(f"a = MatMul(x, w0) b = {op} y = MatMul(b, w1)", *ENDS, "int64 axis = {1}")
    session = Session(with_weights(original, w0=300, w1=1), optimizer="float16")
    assert [match.rule for match in session.matches()] == ["MatMul → float16"] * 2
    session.accept_all()
    assert snr(original, session.to_proto()) > 50


def test_a_change_that_saves_nothing_is_taken_only_to_spare_casts():
    body = "a = Tanh(x) b = MatMul(a, w0) c = Tanh(b) d = MatMul(c, w1) y = Tanh(d)"
    session = Session(with_weights(model(body, *ENDS), w0=1, w1=1), optimizer="float16")
    session.accept_within(40, FEED)
    assert accepted(session) == ["b", "c", "d"]


def test_a_weight_that_has_to_stay_is_not_copied():
    original = with_weights(model("a = MatMul(x, w0) b = Tanh(a) y = MatMul(b, w1)", *ENDS), w0=1, w1=1)
    for name, left in (("w0", ["y"]), ("w1", None)):
        original.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, [WIDTH, WIDTH]))
        session = Session(original, optimizer="float16")
        if left:
            session.accept_within(40, FEED)
            assert accepted(session) == left
        else:
            with pytest.raises(ExplorerError, match="No change that is left makes the model smaller"):
                session.accept_within(40, FEED)


@pytest.mark.parametrize(("freed", "savers"), [(60_000, [(0,), (1,), (2,)]), (1000, [])])
def test_a_new_weight_that_several_changes_share_is_paid_for_once(freed, savers):
    old = [SharedBytes(size, frozenset([number])) for number, size in enumerate([freed, 1000, 1000])]
    offer = Offer((0, 1, 2), (), old, [SharedBytes(30_000, frozenset([0, 1, 2]))], [], {}, [])
    assert offer.savers(offer.inseparable()) == savers


def test_a_model_without_inputs_is_told_so():
    with pytest.raises(ExplorerError, match="has no inputs"):
        Session(with_weights(model("y = MatMul(w0, w1)", "", ENDS[1]), w0=1, w1=1), optimizer="float16")
