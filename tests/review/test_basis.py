"""A review holds all that its decisions rest on. When some of that changes, they are checked, and the user is told."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, explore, op
from explorer.runtimes import load_check
from explorer.views.report import report
from tests.helpers import assert_same_outputs, cli, hardswish, model, noise, ops
from tests.views.test_text_stays_text import Page
from tests.views.widget.test_nothing_is_lost import PROPOSALS, network
from tests.views.widget.user import User

RULE = """
from explorer import Rule, Tensor, op

class Twice(Rule):
    x = Tensor()
    pattern = op.Neg(op.Neg(x))

    def replacement(self):
        return op.{}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, proto in {"model.onnx": network(), **PROPOSALS}.items():
        onnx.save(proto, name)


def decided(user):
    return list(map(repr, user.view.session.decisions))


@pytest.mark.parametrize("second", [{"proposal": "for_three.onnx"}, {"optimizer": "onnxruntime"}])
def test_a_change_that_needed_the_shapes_goes_with_them(second):
    user = User(explore("model.onnx", input_shapes={"x": [3, 4]}, **second))
    accepted = user.view.session.accept_agreeing()
    text = user.send("opening.use_shapes", shapes="")
    assert "the input shapes changed, and the rewrite now differs" in text
    assert len(decided(user)) < accepted
    assert_same_outputs(network(), user.view.session.to_proto(), {"x": noise(5, 4)})
    user.view.session.undo()
    assert len(decided(user)) == accepted and "x=3,4" in user.text("header")


def test_an_optimiser_is_run_again_with_the_shapes_that_it_first_had():
    first = User(explore("model.onnx", optimizer="onnxruntime"))
    first.view.session.accept_all()
    first.send("opening.use_shapes", shapes="x=3,4")
    second = User(explore("model.onnx"))
    second.press("Resume")
    assert decided(second) == decided(first) != []
    assert second.view.session.to_proto() == first.view.session.to_proto()


def test_resuming_leaves_the_review_in_progress_on_disk():
    explore("model.onnx").session.accept_all("hardswish")
    user = User(explore("model.onnx"))
    user.view.session.accept_all("layernorm")
    in_progress = decided(user)
    user.send("resuming.choose")
    user.press("Resume review 1")
    later = User(explore("model.onnx"))
    later.press("Choose among 2…")
    later.press("Resume review 2")
    assert decided(later) == in_progress


def test_a_recipe_holds_the_target_the_tolerance_and_the_inputs():
    np.savez("mine.npz", x=noise(3, 4))
    session = Session("model.onnx", target=20, proposal="rounded.onnx")
    assert session.matches()[0].compare().verdict == "differs"
    assert session.accept_agreeing(inputs="mine.npz", atol=0.01) == 1
    session.save_recipe("review.json")
    (again := Session("model.onnx")).replay("review.json")
    assert again.decisions[0].match.compare().verdict == "agrees"
    page = " ".join(Page(report(again._review)).text.split())
    assert "With the target 20, the changes of rounded.onnx, atol 0.01, the inputs in mine.npz." in page
    Path("mine.npz").unlink()
    with pytest.warns(UserWarning, match="judged on generated inputs. The inputs .* cannot be read"):
        Session("model.onnx").replay("review.json")


def test_a_looser_tolerance_keeps_the_record_of_a_difference():
    user = User(explore("model.onnx", proposal="rounded.onnx"))
    user.wait()
    assert "1 differs" in user.press("Review this change")  # It has opened on the first difference.
    user.press("proposing.use_tolerance", atol="0.01")
    assert "within atol 0.01" in user.wait()
    details = user.press("Details of the evidence")
    assert 0 < details.index("✗ Differs") < details.rindex("✓ Agrees")


def test_the_report_tells_a_rules_rewrites_from_the_proposals():
    session = Session("model.onnx", ["hardswish"], proposal="rounded.onnx")
    session.accept_all()
    page = " ".join(Page(report(session._review)).text.split())
    assert "Accepted: 1 change of rounded.onnx, and 1 rewrite by rules." in page


def test_a_downloaded_recipe_finds_its_proposal_from_anywhere():
    user, sent = User(explore("model.onnx", proposal="rounded.onnx")), []
    user.view.send = lambda message, buffers: sent.extend(buffers)
    user.view.session.accept_all()
    user.press("Export…")
    user.press("Download the recipe")
    Path("downloads").mkdir()
    Path("downloads/review.json").write_bytes(sent[0])
    assert json.loads(sent[0])["proposal"]["model"] == "rounded.onnx"
    (again := Session("model.onnx")).replay("downloads/review.json")
    assert again.to_proto() == user.view.session.to_proto()


@pytest.mark.parametrize("given", [{}, {"proposal": "renamed.onnx"}])
def test_a_renamed_proposal_is_resumed(given):
    explore("model.onnx", proposal="rounded.onnx").session.accept_all()
    shutil.move("rounded.onnx", "renamed.onnx")
    user = User(explore("model.onnx", **given))
    assert "1 accepted" in user.press("Resume") and user.text("dialog") == ""


def test_a_proposal_with_other_weights_is_run_again():
    session = Session("model.onnx", proposal="rounded.onnx")
    session.accept_agreeing(atol=0.01)
    session.save_recipe("review.json")
    other = onnx.load("rounded.onnx")
    (almost,) = (tensor for tensor in other.graph.initializer if tensor.name == "almost")
    almost.float_data[0] = 2.002
    onnx.save(other, "rounded.onnx")
    with pytest.warns(UserWarning, match="rounded.onnx does not hold what was reviewed, .* again: 1 agrees"):
        Session("model.onnx").replay("review.json")
    almost.float_data[0] = 3
    onnx.save(other, "rounded.onnx")
    result = cli("apply", "model.onnx", "-o", "out.onnx", "--recipe", "review.json")
    assert result.exit_code == 2 and "the rewrite now differs" in result.output
    assert not Path("out.onnx").exists()
    with pytest.warns(UserWarning, match="again: 1 differs"):
        Session("model.onnx", proposal="rounded.onnx").replay("review.json")


def test_a_rule_that_was_edited_since_is_run_again():
    proto = model("n = Neg(x) y = Neg(n)")
    Path("right.py").write_text(RULE.format("Max(self.x, self.x)"))
    Path("wrong.py").write_text(RULE.format("Abs(self.x)"))
    session = Session(proto, "right.py")
    session.accept_all()
    session.save_recipe("review.json")
    with pytest.raises(
        ExplorerError, match="the rule twice or what it writes changed, and the rewrite now differs"
    ):
        Session(proto, "wrong.py").replay("review.json")


def test_history_keeps_its_steps_apart_after_a_resume_and_a_take_back():
    proto = model(hardswish("x", "a") + hardswish("a", "b") + hardswish("b", "y"))
    first = User(explore(proto))
    for _ in range(3):
        first.press("Accept")
    user = User(explore(proto))
    user.press("Resume")
    assert "sites" not in user.press("History")
    assert "sites" not in user.press("Take back decision 1") and len(decided(user)) == 2


def test_an_export_is_held_to_the_target():
    first = explore("model.onnx", target=24)
    first.session.accept_all()
    first.session.save_recipe("review.json")
    with pytest.raises(ExplorerError, match="the target is 20, so the upgrade stops there"):
        Session("model.onnx", target=20).replay("review.json")
    user = User(explore("model.onnx", target=20))
    assert "It has the target 24" in user.press("Resume")
    assert decided(user) == decided(User(first))
    user.press("screen.use_target", target="20")
    assert user.view.session.opset == 20 and "Swish" not in ops(user.view.session.to_proto())


def test_going_back_to_the_models_own_opset_takes_a_runtimes_operators_back():
    user = User(explore("model.onnx", target="onnxruntime"))
    user.view.session.accept_all()
    assert "com.microsoft.QuickGelu" in ops(user.view.session.to_proto())
    assert "QuickGelu is not standard ONNX" in user.press("screen.use_target", target="")
    assert "com.microsoft.QuickGelu" not in ops(user.view.session.to_proto())


def test_an_export_names_the_sources_nodes_that_the_target_lacks():
    session = Session("model.onnx", target="onnxruntime")
    session.accept_all()
    session.export("for_ort.onnx")
    result = cli("apply", "for_ort.onnx", "-o", "out.onnx", "--target", 24, "--rule", "cleanup")
    assert "not standard ONNX at opset 24: 1 com.microsoft.QuickGelu." in result.output
    assert "lower_quick_gelu" in cli("apply", "for_ort.onnx", "-o", "out.onnx", "--target", 24).output


def test_another_model_keeps_the_target_only_if_it_suits():
    onnx.save(model(hardswish(), opset=21), "newer.onnx")
    user = User(explore("model.onnx", target=20))
    user.send("opening.open_model", path="newer.onnx")
    assert str(user.view.session._review.target) == "20"
    onnx.save(model("y = Relu(x)", opset=9), "oldest.onnx")
    user = User(explore("oldest.onnx", target=9))
    text = user.send("opening.open_model", path="newer.onnx")
    assert "at opset 21, so the target is no longer 9" in text and "1 to review" in text


def test_an_export_that_no_longer_loads_is_refused():
    class Unloadable(Rule):
        x = Tensor()
        pattern = op.Neg(x)

        def replacement(self):
            return op.Resize(self.x, None, [1.0, 1.0], mode="no such mode")

    session = Session(model("y = Neg(x)"), [Unloadable])
    assert session.accept_all() == 1
    Path("out.onnx").write_text("an earlier export")
    with pytest.raises(
        ExplorerError, match=r"loads the original on a CPU, but not the result: .* nothing was written"
    ):
        session.export("out.onnx")
    assert Path("out.onnx").read_text() == "an earlier export"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "note"),
    [
        (lambda *_: time.sleep(60), "gave no answer within 0.1 s"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "was ended from outside"),
    ],
    ids=["time", "memory"],
)
def test_an_export_whose_loading_is_cut_short_is_written_with_a_note(monkeypatch, job, note):
    session = Session(model(hardswish()))
    assert session.accept_all() == 1
    monkeypatch.setattr(load_check, "refusal_to_load", job)
    monkeypatch.setattr(load_check, "_SECONDS", 0.1 if "answer" in note else 60)
    (told,) = session.export("out.onnx")
    assert told.startswith(f"The result is not shown to load in ONNX Runtime: the runtime {note}")
    assert ops(onnx.load("out.onnx")) == {"HardSwish": 1}


@pytest.mark.slow
def test_an_export_that_crashes_the_runtime_is_refused(monkeypatch):
    session = Session(model(hardswish()))
    assert session.accept_all() == 1
    monkeypatch.setattr(
        load_check,
        "refusal_to_load",
        lambda _, file: os.abort() if b"HardSwish" in file.read_bytes() else None,
    )
    with pytest.raises(ExplorerError, match="but not the result: the runtime crashed; nothing was written"):
        session.export("out.onnx")


def test_naming_a_rule_in_accept_all_asks_for_its_operator():
    session = Session("model.onnx")
    assert session.matches("quick_gelu") == [] and session.accept_all("quick_gelu") == 1


def test_an_older_recipe_that_counted_on_a_shared_name_says_so_in_its_input_shapes():
    body = "a = Shape(x) b = Shape(mask) y = Sub(b, a)"
    proto = model(body, "float[n] x, float[n] mask", "int64[1] y")
    session = Session(proto, "cleanup", input_shapes={"x": ["n"], "mask": ["n"]})
    assert session.accept_all()
    session.save_recipe("review.json")
    decisions = [
        {key: value for key, value in entry.items() if key != "step"}
        for entry in json.loads(Path("review.json").read_text())["decisions"]
    ]
    old = {"format": "onnx-rewrite-explorer recipe", "version": 1, "decisions": decisions}
    Path("review.json").write_text(json.dumps(old))
    with pytest.warns(UserWarning, match="took input sizes of one name to be equal"):
        (again := Session(proto)).replay("review.json")
    assert again.to_proto() == session.to_proto()


def test_a_change_is_run_again_on_a_retrained_model():
    onnx.save(model("y = Mul(x, six)"), "folded.onnx")
    session = Session(model("k = Mul(two, three) y = Mul(x, k)"), proposal="folded.onnx")
    assert session.accept_agreeing() == 1
    session.save_recipe("review.json")
    retrained = model("k = Mul(two, three) y = Mul(x, k)")
    retrained.graph.initializer[1].float_data[0] = 5
    with pytest.raises(ExplorerError, match="not the one that was reviewed, and the rewrite now differs"):
        Session(retrained).replay("review.json")


def test_inputs_of_the_old_shapes_do_not_vouch_for_wider_ones():
    user = User(explore("model.onnx", input_shapes={"x": [3, 4]}, proposal="for_three.onnx"))
    assert user.view.session.accept_agreeing(inputs={"x": noise(3, 4)})
    assert "the rewrite now differs" in user.send("opening.use_shapes", shapes="")
    assert_same_outputs(network(), user.view.session.to_proto(), {"x": noise(5, 4)})


def test_an_edit_to_a_rules_helper_is_noticed():
    proto = model("n = Neg(x) y = Neg(n)")
    rule = RULE.replace("op.{}", "build(self.x)") + "\ndef build(x):\n    return op.{}\n"
    Path("mine.py").write_text(rule.format("Max(x, x)"))
    session = Session(proto, "mine.py")
    session.accept_all()
    session.save_recipe("review.json")
    Path("mine.py").write_text(rule.format("Abs(x)"))
    with pytest.raises(ExplorerError, match="the rewrite now differs"):
        Session(proto, "mine.py").replay("review.json")


def test_the_changes_of_a_recipe_without_digests_are_run_and_kept():
    session = Session("model.onnx", proposal="rounded.onnx")
    session.accept_all()
    session.save_recipe("review.json")
    old = json.loads(Path("review.json").read_text())
    old |= {"version": 2, "proposal": {"name": "rounded.onnx", "model": "rounded.onnx"}}
    Path("review.json").write_text(json.dumps(old))
    with pytest.warns(UserWarning, match="does not say what rounded.onnx held, .* again: 1 differs"):
        (again := Session("model.onnx")).replay("review.json")
    assert again.to_proto() == session.to_proto()


def test_a_second_replay_owes_nothing_to_the_first():
    first = Session("model.onnx", input_shapes={"x": [3, 4]}, target=24, proposal="for_three.onnx")
    second = Session("model.onnx", proposal="rounded.onnx")
    session = Session("model.onnx")
    for each, atol in ((first, 5), (second, 0.01)):
        each.accept_agreeing(atol=atol)
        each.save_recipe("review.json")
        session.replay("review.json")
        assert session.to_proto() == each.to_proto()
        assert str(session._review.basis) == str(each._review.basis)


def test_new_shapes_hold_a_decision_to_the_models_own_opset():
    body = "m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) a = Add(v, eps)"
    proto = model(f"{body} s = Sqrt(a) y = Div(d, s)", "float[2,C] x", "float[2,C] y", "int64[1] last = {-1}")
    user = User(explore(proto, input_shapes={"x": [2, 4]}))
    assert user.view.session.accept_all("layernorm") == 1
    assert "the target can run the result" in user.send("opening.use_shapes", shapes="x=2,1")


@pytest.mark.parametrize(
    ("action", "fields"),
    [("screen.use_target", {"target": "18"}), ("proposing.use_tolerance", {"atol": "5"})],
)
def test_another_basis_leaves_even_a_review_of_one_decision_on_disk(action, fields):
    user = User(explore("model.onnx", target="onnxruntime"))
    user.view.session.accept_all("quick_gelu")
    (file,) = Path(os.environ["JUPYTER_DATA_DIR"]).rglob("*.json")
    saved = file.read_text()
    user.send(action, **fields)
    assert file.read_text() == saved


def test_asking_for_a_rule_lasts_for_that_step_only():
    session = Session("model.onnx")
    session.accept_all("quick_gelu")
    assert "1 com.microsoft.QuickGelu" in " ".join(session.export("out.onnx"))
    session.undo()
    session.accept_all()
    assert "com.microsoft.QuickGelu" not in ops(session.to_proto())


def test_input_shapes_can_be_given_where_an_output_declares_minus_one():
    proto = model("a = Identity(x) y = Neg(a)", "float[N,4] x")
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = -1
    session = Session(proto, input_shapes={"x": [3, 4]})
    assert session.accept_all() == 1
    session.export("out.onnx")
    assert_same_outputs(proto, "out.onnx", {"x": noise(3, 4)})
