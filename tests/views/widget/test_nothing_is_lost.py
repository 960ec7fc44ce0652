"""Whatever a user does, and whenever the kernel dies: no decision is lost, and every view tells one story."""

import os
import re
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from explorer import Session, explore
from explorer.api.session import review_of
from explorer.review.keeping import recipe
from tests.helpers import NORM, assert_same_outputs, hardswish, layernorm, model, noise
from tests.views.test_text_stays_text import Page
from tests.views.widget.user import User

FLATTEN = "size = Shape<end = 1>(h) to = Concat<axis = 0>(size, halves) cut = Reshape(h, to)"
SILU = "gate = Sigmoid(r) y = Mul(r, gate)"


def network(flatten=FLATTEN, shift="two"):
    body = (
        f"{layernorm('x', 'n')} {hardswish('n', 'h')} {flatten} i = Identity(cut) r = Sub(i, {shift}) {SILU}"
    )
    stored = f"{NORM}, int64[2] halves = {{2, 2}}, int64[3] fixed = {{3, 2, 2}}, float almost = {{2.001}}"
    return model(body, "float[N,4] x", "float[N,2,2] y", stored)


PROPOSALS = {
    "for_three.onnx": network(flatten="cut = Reshape(h, fixed)"),  # Right only for a batch of 3.
    "rounded.onnx": network(shift="almost"),  # Right only within a tolerance.
}
index = st.integers(0, 20)


def named(decisions):
    return [f"{each.action} {each.match.id}" for each in decisions if each.match]


class Reviewing(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.folder = Path(mkdtemp(dir=Path.cwd()))
        os.environ["JUPYTER_DATA_DIR"] = str(self.folder / "jupyter")
        for name, proto in {"model.onnx": network(), **PROPOSALS}.items():
            onnx.save(proto, self.folder / name)
        np.savez(self.folder / "mine.npz", x=noise(3, 4))
        self.open()

    def open(self):
        self.user = User(explore(self.folder / "model.onnx"))
        self.session = self.user.view.session
        self.review = review_of(self.session)

    def change(self, act, **fields):
        """An action that is no decision. It names what it takes away, and that stays on disk."""
        before, on_disk = self.session.decisions, self.on_disk()
        self.user.send(act, **fields)
        if self.user.view._driver.jobs:
            self.user.wait()
        gone = [
            each for each in before if each.match and named([each])[0] not in named(self.session.decisions)
        ]
        told = self.user.text("dialog")
        assert all(f"{each.action} {each.match.rule} at" in told for each in gone) or act == "resuming.resume"
        assert on_disk <= self.on_disk()
        self.user.send("screen.close")

    def on_disk(self):
        files = (self.folder / "jupyter").rglob("*.json")
        return {tuple(map(str, recipe.load(file).decisions)) for file in files}

    @precondition(lambda self: self.session.matches())
    @rule(i=index, accepts=st.booleans())
    def decide(self, i, accepts):
        matches = self.session.matches()
        match = matches[i % len(matches)]
        if not accepts:
            self.session.reject(match)
        elif "→" not in match.rule or match.compare().verdict == "agrees":
            self.session.accept(match)

    @rule()
    def accept_those_that_agree(self):
        self.session.accept_agreeing()

    @rule(action=st.sampled_from(["undo", "redo"]))
    def travel(self, action):
        getattr(self.session, action)()

    @precondition(lambda self: self.session.decisions)
    @rule(i=index)
    def take_back(self, i):
        self.session.take_back(self.session.decisions[i % len(self.session.decisions)])

    @rule(shapes=st.sampled_from(["", "x=3,4", "x=batch,4"]))
    def give_shapes(self, shapes):
        self.change("opening.use_shapes", shapes=shapes)

    @rule(choice=st.sampled_from(["", "18", "20", "24", "onnxruntime"]))
    def choose_target(self, choice):
        self.change("screen.use_target", target=choice)

    @rule(name=st.sampled_from([*PROPOSALS, "onnxruntime", ""]))
    def choose_proposal(self, name):
        if name in PROPOSALS:
            self.change("proposing.open_file", path=str(self.folder / name))
        elif name:
            self.change("proposing.run_optimizer", optimizer=name)
        else:
            self.change("proposing.drop")

    @rule(atol=st.sampled_from(["", "0.01"]))
    def judge(self, atol):
        inputs = (
            str(self.folder / "mine.npz") if atol and self.review.basis.input_shapes == {"x": [3, 4]} else ""
        )
        self.change("proposing.use_tolerance", atol=atol, inputs=inputs)

    @rule(i=index)
    def resume_another(self, i):
        self.user.send("resuming.choose")
        if saved := [each for each in self.user.controls() if each.act == "resuming.resume"]:
            self.change("resuming.resume", **saved[i % len(saved)].fields)
        self.user.send("screen.close")

    @precondition(lambda self: named(self.session.decisions))
    @rule()
    def be_killed_and_resume(self):
        before = self.all_of_it()
        self.user.wait()
        self.open()
        self.user.press("Resume")
        assert self.user.text("dialog") == ""
        assert self.all_of_it() == before

    def all_of_it(self):
        steps = [(str(each), each.step) for each in self.review.model.decisions]
        # A resumed review may gain rules, and so have more to review.
        return steps, str(self.review.basis), self.session.to_proto()

    @invariant()
    def a_recipe_gives_the_same(self):
        if not (self.review.proposal and self.review.proposal.origin.optimizer):  # That takes a second.
            self.session.save_recipe(self.folder / "recipe.json")
            (again := Session(self.folder / "model.onnx")).replay(self.folder / "recipe.json")
            assert again.to_proto() == self.session.to_proto()

    @rule()
    def export(self):
        for kind, name in {"report": "report.html", "model": "out.onnx"}.items():
            (self.folder / name).unlink(missing_ok=True)
            dialog = self.user.send("saving.ask_for_export")
            assert "Wrote" in self.user.send("saving.save", kind=kind, path=str(self.folder / name))
        header, result = self.user.text("header"), onnx.load(self.folder / "out.onnx")
        report = " ".join(Page((self.folder / "report.html").read_text("utf-8")).text.split())
        assert re.search(r"\d+ accepted, \d+ rejected, \d+ to review", header)[0] in report
        assert re.search(r"With the .*?(tolerance|atol 0.01), [\w .]+?(inputs|npz)\.", dialog)[0] in report
        opset, nodes = result.opset_import[0].version, len(result.graph.node)
        assert re.search(rf"opset {opset} · (\d+ → )?{nodes} nodes", header)
        assert re.search(rf"→ {nodes} nodes · opset (18 → )?{opset}", report)
        if (target := str(self.review.target)).isdecimal():
            assert opset <= int(target) and f"With the target {target}," in report
            assert {node.domain for node in result.graph.node} == {""}
        takes_any_batch = not result.graph.input[0].type.tensor_type.shape.dim[0].dim_value
        for batch in (3, 5) if takes_any_batch else (3,):
            assert_same_outputs(network(), result, {"x": noise(batch, 4)}, 1e-2)

    def teardown(self):
        if hasattr(self, "session"):
            self.export()
            self.user.wait()
            shutil.rmtree(self.folder)


@pytest.mark.parametrize("reviews", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_any_sequence_of_actions(reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_state_machine_as_test(Reviewing, settings=settings(max_examples=reviews, stateful_step_count=25))


def test_a_job_that_ends_after_the_workers_have_stopped_still_shows_its_decision():
    user = User(explore(rules="hardswish"))
    driver = user.view._driver
    for worker in (driver.drawer, driver.idle_worker, driver.aside_worker):
        worker.shutdown()  # As the interpreter does when it exits.
    user.view.session.accept(user.view.session.matches()[0])
    assert "1 accepted" in user.wait()
