"""A real runtime as the target: its word counts, and its faults cost a sentence."""

import ast
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, explore, op
from explorer.api.results import inner_match
from explorer.review.decisions import site_vetting
from explorer.rulebook.targets.choosing import target_of
from explorer.rulebook.targets.forms import form_in_place
from explorer.runtimes import known
from explorer.runtimes.guests import guest_runtime
from explorer.runtimes.remembered import cache_file, remembered_of
from explorer.runtimes.sandbox import SANDBOX
from tests.helpers import (
    NORM,
    assert_same_outputs,
    cli,
    hardswish,
    layernorm,
    model,
    noise,
    ops,
    saved,
)
from tests.rules.test_cases import CASES
from tests.runtimes.flawed import FLAWED
from tests.views.widget.user import User

ROOTS = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
slow = pytest.mark.slow


def gelu(x="x", y="y"):
    return f"{y}a = Div({x}, root) {y}b = Erf({y}a) {y}c = Add({y}b, one) {y}d = Mul({x}, {y}c) {y} = Mul({y}d, half) "


@pytest.fixture(autouse=True)
def flawed(tmp_path, monkeypatch):
    """Installs it, with nothing remembered. Returns how many models it has loaded."""
    (info := tmp_path / "flawed-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: flawed\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{known.ENTRY_POINTS}]\nflawed = tests.runtimes.flawed:FLAWED\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("explorer.runtimes.remembered.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(FLAWED, "log", str(log := tmp_path / "log"))
    forget = [
        known._entry_points.cache_clear,
        known.installed_runtimes.cache_clear,
        remembered_of.cache_clear,
    ]
    for each in forget:
        each()
    yield lambda: len(log.read_text())
    for each in forget:
        each()


def applied(proto, tmp_path, *options):
    onnx.save(proto, tmp_path / "in.onnx")
    result = cli("apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *options)
    assert result.exit_code == 0, result.output
    return ops(onnx.load(tmp_path / "out.onnx")), result.output


def test_what_differs_there_is_blocked_and_remembered_for_that_version(flawed, monkeypatch, tmp_path):
    proto = model(hardswish("x", "a") + hardswish("a", "b") + gelu("b"), constants=ROOTS)
    found, output = applied(proto, tmp_path, "--target", "flawed")
    assert (found["HardSwish"], found["Gelu"]) == (0, 1)
    assert "Left 2 matches of hardswish: in Flawed 1.0, " in output

    remembered_of.cache_clear()  # As in another process.
    loads = flawed()
    assert applied(proto, tmp_path, "--target", "flawed") == (found, output)
    assert "Flawed 1.0" in Session(proto, target="flawed").blocked("hardswish")[0].reasons[0]
    assert flawed() == loads + 2  # Each time that it is chosen, it has to show that it works.

    monkeypatch.setattr(FLAWED, "release", "1.1")
    assert Session(proto, target="flawed").matches("hardswish")


def test_answers_do_not_serve_a_runtime_of_the_same_name_with_other_settings(monkeypatch, tmp_path):
    usual = target_of("flawed").runtime
    assert remembered_of(target_of("flawed").runtime) is remembered_of(usual)
    monkeypatch.setattr(FLAWED, "log", str(tmp_path / "another log"))
    other = target_of("flawed").runtime
    assert other.name == usual.name
    assert cache_file(other, "answers") != cache_file(usual, "answers")


@slow
def test_answers_do_not_outlive_an_edit_of_the_runtimes_file(tmp_path):
    (tmp_path / "flawed-1.dist-info/entry_points.txt").write_text(
        f"[{known.ENTRY_POINTS}]\nflawed = edited:FLAWED\n"
    )
    source = Path(__file__).with_name("flawed.py").read_text("utf-8")
    onnx.save(model(hardswish()), tmp_path / "in.onnx")

    def fused(text):
        (tmp_path / "edited.py").write_text(text)
        command = "-B", "-m", "explorer", "apply", "in.onnx", "-o", "out.onnx", "--target", "flawed"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
        subprocess.run([sys.executable, *command], cwd=tmp_path, env=environment, check=True)
        return ops(onnx.load(tmp_path / "out.onnx"))["HardSwish"]

    assert fused(source.replace("2 * each", "each")) == 1
    assert fused(source) == 0


def test_a_crash_blocks_one_group_and_the_opset_is_not_raised_for_it(tmp_path):
    body = (
        layernorm("x", "a").replace(", last)", ")").replace("keepdims = 1", "axes = [-1]") + "y = Identity(a)"
    )
    session = Session(model(body, constants=NORM, opset=13), target="flawed")
    session.accept_all()
    assert (session.opset, ops(session.to_proto())["Identity"]) == (13, 0)
    (reason,) = session.blocked("rule:layernorm")[0].reasons
    assert "in Flawed 1.0, the rewritten model fails (it crashed: Aborted)" in reason


def test_what_fails_only_in_the_whole_model_is_found_and_left_out(tmp_path):
    body = "a = Sin(x) b = Neg(a) c = Identity(b) " + gelu("c", "d") + "e = Neg(d) y = Cos(e)"
    found, output = applied(model(body, constants=ROOTS, opset=20), tmp_path, "--target", "flawed")
    assert (found["Gelu"], found["Identity"]) == (0, 0)
    assert (
        "gelu_erf: in the whole model, in Flawed 1.0, the rewritten model fails (too much at once)" in output
    )

    session = Session(tmp_path / "in.onnx", target="flawed")
    session.accept(*session.matches("gelu"))
    with pytest.raises(ExplorerError, match=r"The result is wrong in Flawed 1.0, .*nothing was written"):
        session.export(tmp_path / "refused.onnx")
    assert not (tmp_path / "refused.onnx").exists()


@slow
def test_an_upgrade_that_breaks_another_node_there_is_not_made(tmp_path):
    body = "a, b = Split<axis = 1>(x) c = Sub(a, b) d = Neg(c) " + gelu("d")
    found, output = applied(model(body, outputs="float[2,2] y", constants=ROOTS, opset=13), tmp_path, "--target", "flawed")  # fmt: skip
    assert found["Gelu"] == 0 and "at opset 13" in output
    assert "gelu_erf: once the model is at opset 20, in Flawed 1.0" in output


def test_an_operator_that_it_lacks_is_in_the_way_and_is_lowered():
    session = Session(proto := model("y = Mish(x)"), target="flawed")
    assert [obstacle.reason for obstacle in session.in_the_way()] == ["Flawed 1.0 has no Mish"]
    session.accept_all()
    assert "Mish" not in ops(session.to_proto())
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})


def test_evidence_and_times_come_from_it_and_another_target_takes_back_what_it_gets_wrong():
    user = User(explore(model(hardswish())))
    session = user.view.session
    assert session.matches()[0].compare().verdict == "agrees"
    user.press("Accept")
    assert "in Flawed 1.0, y is" in user.press("screen.use_target", target="flawed")
    assert session.decisions == []
    user.press("Go on")
    user.press("Overview")
    assert "Excluded by the target" in user.text()
    assert "Left 1 match of hardswish: in Flawed" in user.send("review.accept_all", revision=user.view._driver.screen.desk.revision)  # fmt: skip

    result = Session(model(gelu(), constants=ROOTS, opset=20), target="flawed").matches()[0].compare()
    assert (result.verdict, result.runtime) == ("agrees", "Flawed 1.0") and " in Flawed 1.0," in str(result)
    assert [(each.session, each.nodes_before, each.nodes_after) for each in result.timings] == [("default session", 5, 1)]  # fmt: skip


@pytest.mark.parametrize(
    ("first", "second", "verdict", "text"),
    [
        (hardswish(), "y = HardSwish(x)", "differs", "in Flawed 1.0, y is"),
        (
            "y = HardSwish(x)",
            "y = HardSwish(x)",
            "not run",
            "the original is wrong, and so is the rewritten model",
        ),
        ("y = Mish(x)", "y = Mish(x)", "not run", "fails (no Mish), and so does the original"),
    ],
)
def test_compare_takes_a_target(first, second, verdict, text, tmp_path):
    a, b = saved(tmp_path, model(first), model(second))
    result = json.loads(cli("compare", a, b, "--target", "flawed", "--json").output)
    assert result["verdict"] == verdict and text in " ".join([result["reason"], *result["notes"]])


@slow
def test_diff_and_scan_take_a_target(tmp_path):
    a, b = saved(tmp_path, model(hardswish()), model("y = HardSwish(x)"))
    result = cli("diff", a, b, "--target", "flawed")
    assert result.exit_code == 1 and "in Flawed 1.0, y is" in result.output
    assert "in Flawed 1.0, y is" in json.loads(cli("scan", a, "--target", "flawed", "--json").output)["blocked"][0]["reasons"][0]  # fmt: skip


@slow
@pytest.mark.parametrize(("target", "is_told"), [(18, True), ("flawed", False)])
def test_a_caveat_about_onnx_runtime_is_left_out_for_another_runtime(target, is_told, tmp_path):
    (rule := tmp_path / "mine.py").write_text("""from explorer import Rule, Tensor, op
class Twice(Rule):
    caveat = "ONNX Runtime 1.20 is slow at it. It may round otherwise."
    x = Tensor()
    pattern = op.Neg(op.Neg(x))
    def replacement(self): return self.x
""")
    proto = model("a = Neg(x) b = Neg(a) y = Relu(b)")
    options = [tmp_path / "in.onnx", "--rules", rule, "--rule", "twice", "--target", target]
    user = User(explore(proto, [rule], target=target))
    texts = [applied(proto, tmp_path, *options[1:])[1], cli("scan", *options).output, user.press("Review")]
    cli("report", *options, "-o", page := tmp_path / "page.html")
    for text in [*texts, page.read_text("utf-8")]:
        assert ("It may round otherwise." in text, "is slow at it" in text) == (True, is_told)


def test_a_crash_on_some_sizes_leaves_the_others_to_be_judged(tmp_path):
    onnx.save(model("y = Sign(x)", "float[2,4] x", "float[2,4] y"), fixed := tmp_path / "fixed.onnx")
    onnx.save(model("y = Sign(x)", "float[N,4] x", "float[N,4] y"), free := tmp_path / "free.onnx")
    assert cli("compare", fixed, fixed, "--target", "flawed").output.startswith("Not run: in Flawed")
    output = cli("compare", free, free, "--target", "flawed").output
    assert output.startswith("Agrees") and "The original itself fails in Flawed 1.0: it crashed" in output


@pytest.mark.parametrize("is_one_output", [False, True])
def test_a_fault_on_the_original_excuses_no_other_output_or_element(is_one_output, tmp_path):
    """This runtime gets each Celu wrong."""
    joined = " y = Concat<axis = 0>(a, b)" if is_one_output else ""
    outputs = "float[4,4] y" if is_one_output else "float[2,4] a, float[2,4] b"
    a, b = saved(
        tmp_path,
        model("a = Celu(x) b = Elu(x)" + joined, outputs=outputs),
        model("a = Celu(x) b = Celu(x)" + joined, outputs=outputs),
    )
    assert cli("compare", a, b, "--target", "flawed").output.startswith(f"Differs: in Flawed 1.0, {'y' if is_one_output else 'b'} is")  # fmt: skip


def test_a_fused_node_that_it_gets_wrong_is_in_the_way_and_is_lowered():
    session = Session(model("y = Celu(x)"), target="flawed")
    assert [obstacle.reason for obstacle in session.in_the_way()] == ["Flawed 1.0 is wrong on this Celu"]
    session.accept_all()
    assert "Celu" not in ops(session.to_proto())


@slow
@pytest.mark.parametrize("name", ["openvino", "tract"])
def test_functions_that_call_functions_are_inlined_for_a_runtime_without_any(name, tmp_path):
    functions = """<domain: "local", opset_import: ["" : 18]> F (x) => (y) { y = Relu(x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]> G (x) => (y) { t = local.F(x) y = Exp(t) }"""
    proto = model("y = local.G(x)", functions=functions)
    with pytest.raises(ExplorerError, match="has no local functions"):
        Session(proto, target=name).to_proto()
    assert applied(proto, tmp_path, "--target", name)[0] == {"Relu": 1, "Exp": 1}


def test_compare_and_diff_say_what_a_described_target_cannot_run(tmp_path):
    a, b = saved(tmp_path, model(hardswish()), model("y = HardSwish(x)"))
    (npu := tmp_path / "npu.toml").write_text('opset = 18\nwithout = ["HardSwish"]')
    assert "b.onnx does not suit opset 13: it is at opset 18, " in cli("compare", a, b, "--target", 13).output
    assert (
        "The target blocks 1 change: the list has no HardSwish" in cli("diff", a, b, "--target", npu).output
    )


def test_a_wrong_rule_is_blocked_but_not_held_against_the_runtime():
    def rule(result):
        class Twice(Rule):
            x = Tensor()
            pattern = op.Abs(op.Abs(x))

            def replacement(self):
                return result(self.x)

        return Twice

    for result, accepted in ((op.Neg, 0), (op.Abs, 1)):
        session = Session(model("a = Abs(x) y = Abs(a)"), [rule(result)], target="onnxruntime")
        assert session.accept_all() == accepted
        assert ["when it is run, y is" in match.reasons[0] for match in session.blocked()] == [True][
            accepted:
        ]


@pytest.mark.parametrize(
    ("target", "python", "sentence"),
    [
        ("openvno", None, "did you mean 'openvino'"),
        ("tract:GPU", None, "no other runtime has any"),
        ("onnxruntime:NoSuchProvider", None, "it has no NoSuchProvider, only .*CPUExecutionProvider"),
        (None, sys.executable, "also name that runtime as the target"),
        (24, sys.executable, "also name that runtime as the target"),
        ("tract", "no/such/python", "is no program"),
        ("tract", sys.prefix, "such as .*bin/python"),
        ("tract", "true", "true: that program is not Python 3.8 or later with numpy"),
    ],
)
def test_a_runtime_that_cannot_be_had_costs_a_sentence(target, python, sentence):
    with pytest.raises(ExplorerError, match=sentence):
        Session(model(hardswish()), target=target, python=python)


def test_a_missing_runtime_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(FLAWED, "package", "no_such_package")
    assert "flawed" not in known.installed_runtimes()
    with pytest.raises(ExplorerError, match="Flawed is not installed; run `pip install no_such_package`"):
        target_of("flawed")


def test_a_runtime_that_has_stopped_working_says_so_though_its_answers_are_remembered(monkeypatch, tmp_path):
    (driver := tmp_path / "driver").touch()
    monkeypatch.setattr(FLAWED, "driver", str(driver))
    assert Session(model(hardswish()), target="flawed").matches()
    driver.unlink()
    with pytest.raises(ExplorerError, match=r"Flawed cannot be used: it does not load .*\(no driver\)"):
        target_of("flawed")


def interpreter(folder, then=f'exec "{sys.executable}" "$@"'):
    """It leaves a trace when it is run, and prints a banner."""
    (path := folder / "python").write_text(f'#!/bin/sh\necho Welcome\necho $$ > "{folder}/ran"\n{then}\n')
    path.chmod(0o755)
    return path


def test_a_recipe_keeps_the_interpreter_but_runs_it_only_if_the_user_names_it(tmp_path):
    python, trace = interpreter(tmp_path), tmp_path / "ran"
    onnx.save(model("a = Identity(x) y = Neg(a)"), source := tmp_path / "in.onnx")
    user = User(explore(source, target="onnxruntime", python=python))
    user.press("Accept")
    user.wait()
    user.view.session.save_recipe(recipe := tmp_path / "recipe.json")
    saved = json.loads(recipe.read_text())
    assert (saved["target"], saved["python"]) == ("onnxruntime", str(python))
    user.press("screen.use_target", target="18")
    user.press("screen.use_target", target=f"onnxruntime in {python}")
    user.wait()
    SANDBOX.stop()
    trace.unlink()

    with pytest.raises(ExplorerError, match="a program that is run only if you name it"):
        Session(source).replay(recipe)
    Session(source, target=18).replay(recipe)
    user = User(explore(source))
    assert "run only if you name it" in user.send("resuming.resume")
    assert not trace.exists()
    assert "Resumed 1 decision" in user.press(f"Resume, and run {python}")
    assert trace.exists()


@slow
def test_a_guest_that_is_killed_shows_no_harm_of_a_change():
    proposal = model("a = Abs(x) y = Softsign(a)")
    (match,) = Session(model("y = Tanh(x)"), [], proposal=proposal, target="flawed").matches()
    with pytest.raises(ExplorerError, match="cannot be measured, since the runtime was ended from outside"):
        match.output_snr()


def test_the_header_offers_the_installed_runtimes():
    assert "ONNX Runtime OpenVINO tract Flawed opset 11" in User(explore(model(hardswish()))).text("header")


@slow
def test_a_hang_blocks_one_group_and_leaves_no_process(monkeypatch, tmp_path):
    session = Session(model("a = Floor(x) " + gelu("a"), constants=ROOTS, opset=20), target="flawed")
    monkeypatch.setattr(site_vetting, "SECONDS", 15)
    assert session.accept_all() == 0
    assert "gave no answer within 15 s" in session.blocked("gelu")[0].reasons[0]

    monkeypatch.setattr(guest_runtime, "SECONDS_TO_START", 10)
    with pytest.raises(ExplorerError, match=r"tract cannot be used in .* no answer within 10 s"):
        target_of("tract", interpreter(tmp_path, "exec sleep 600"))
    time.sleep(1)
    pid = int((tmp_path / "ran").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@slow
@pytest.mark.parametrize("name", ["openvino", "tract"])
def test_each_extra_gives_a_verdict_and_names_what_it_lacks(name):
    result = Session(model(hardswish(), "float[N,4] x", "float[N,4] y"), target=name).matches()[0].compare()
    assert result.verdict == "agrees" and result.runtime.lower().startswith(name) and result.seconds_after > 0
    (obstacle,) = Session(model("y = Det(x)", "float[2,2] x", "float y"), target=name).in_the_way()
    assert obstacle.reason == f"{result.runtime} has no Det"


@slow
@pytest.mark.parametrize("name", ["openvino", "tract"])
def test_each_extra_tells_the_time_of_its_nodes(name, tmp_path):
    onnx.save(model("a = MatMul(x, x) y = Softmax(a)", "float[256,256] x", "float[256,256] y"), file := tmp_path / "in.onnx")  # fmt: skip
    runtime = target_of(name).runtime

    def times():
        loaded = runtime.load(file, runtime.modes[-1], profile=True)
        for _ in range(3):
            loaded.run(["y"], {"x": np.ones((256, 256), np.float32)})
        return loaded.node_seconds()

    assert any("MatMul" in each.op and each.seconds > 0 for each in SANDBOX.run(times, 120))


@slow
def test_openvinos_crash_on_a_group_norm_leaves_that_match_out(tmp_path):
    (case,) = (path for path in CASES if path.stem == "then_gate_on_input")
    result = cli("apply", case, "-o", tmp_path / "out.onnx", "--target", "openvino")
    assert result.exit_code == 0 and "it crashed" in result.output


@slow
def test_openvinos_telemetry_is_neither_installed_nor_imported(tmp_path):
    assert subprocess.run([sys.executable, "-c", "import openvino_telemetry"], capture_output=True).returncode
    trace = tmp_path / "imported"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(trace)!r}, 'w').close()")
    onnx.save(model(hardswish()), source := tmp_path / "in.onnx")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "explorer", "compare", source, source, "--target", "openvino"]
    assert "in OpenVINO" in subprocess.check_output(command, env=environment, text=True)
    assert not trace.exists()
    subprocess.run([sys.executable, "-c", "import openvino"], env=environment, check=True)
    assert trace.exists()


@slow
def test_another_environment_needs_only_numpy_and_the_runtime_and_stays_as_it_is(older_runtime, tmp_path):
    folder = older_runtime.python.parents[1]
    files = set(folder.rglob("*"))
    proto = model("y = Swish(x)", opset=24)
    found, output = applied(
        proto, tmp_path, "--target", "onnxruntime", "--python", older_runtime.python, "--verify"
    )
    assert "at opset 21" in output and " in ONNX Runtime 1.20.1," in output and "Swish" not in found
    assert not isinstance(older_runtime.run(tmp_path / "out.onnx", [{"x": noise(2, 4)}], optimise=True), str)
    assert set(folder.rglob("*")) == files
    with pytest.raises(ExplorerError, match=r"OpenVINO is not installed in .*--no-deps openvino` there"):
        target_of("openvino", older_runtime.python)


def test_what_a_guest_imports_needs_only_numpy_and_suits_an_old_python():
    modules = ["guests.serving", "onnx_runtime", "openvino_runtime", "tract_runtime"]
    code = f"""import sys, numpy
before = set(sys.modules)
import {", ".join(f"explorer.runtimes.{name}" for name in modules)}
print(*(module.__file__ for name, module in sys.modules.items() if name not in before and name.partition(".")[0] not in sys.stdlib_module_names), sep="\\n")"""
    files = list(map(Path, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()))
    home = Path(known.__file__).parents[1]
    assert [file for file in files if not file.is_relative_to(home)] == []
    for file in (*files, home / "runtimes/ort_kernels.py", home / "runtimes/guests/start.py"):
        ast.parse(text := file.read_text("utf-8"), feature_version=(3, 8))
        assert "[" not in text or "from __future__ import annotations" in text, file


def test_the_types_of_kernels_have_onnxs_numbers():
    from explorer.runtimes.ort_kernels import DTYPES

    assert DTYPES.items() <= {(f"tensor({name.lower()})", n) for name, n in onnx.TensorProto.DataType.items()}


def test_a_form_leaves_out_names_and_sizes_but_tells_an_empty_constant_from_others():
    def form(name, size):
        constants = f"int64[1] size = {{{size}}}"
        proto = model(f"{name} = Expand(two, size) y = Concat<axis = 0>(x, {name})", "float[2] x", "float[N] y", constants)  # fmt: skip
        (match,) = Session(proto).matches("constant_result")
        return form_in_place(inner_match(match).assessment)

    assert form("a", 2) == form("b", 3) != form("a", 0)
