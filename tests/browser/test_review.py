"""The main job, in real JupyterLab."""

import re

import numpy as np
import onnx
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.helpers import NORM, assert_same_outputs, chain, layernorm, model, ops
from tests.real.models import INPUTS, fetch

DEMO = "from explorer import explore\nview = explore()\nview"


def opening(path, arguments=""):
    return f"from explorer import explore\nview = explore({str(path)!r}{arguments})\nview"


def export(tab, name):
    tab.click("Export…")
    tab.fill("Path of the model", name)
    tab.click("Save the model")


def test_step_accept_reject_undo_export(notebook, lab):
    tab = notebook(DEMO)
    expect(tab.area("evidence")).to_contain_text(
        re.compile("Agrees on [0-9]+ inputs.*Default session", re.DOTALL)
    )
    expect(tab.rx.locator(".node.removed")).to_have_text(
        [re.compile(f"− {op}") for op in ("Add", "Clip", "Mul", "Div")]
    )
    expect(tab.rx.locator(".node.added")).to_contain_text("+ HardSwish")
    for button in ("Next", "Accept", "Reject", "Accept", "Undo"):
        tab.click(button)
    expect(tab.area("header")).to_contain_text("1 accepted, 1 rejected")
    export(tab, "demo.onnx")
    result, original = onnx.load(lab.root / "demo.onnx"), demo_model()
    gone = {node.name for node in original.graph.node} - {node.name for node in result.graph.node}
    assert gone == {f"/block1/act/{op}" for op in ("Add", "Clip", "Mul", "Div")}
    assert ops(result) - ops(original) == {"HardSwish": 1}

    tab.click("Accept everything, of every rule")
    export(tab, "demo.onnx")
    expect(tab.area("dialog")).to_contain_text("Overwrite this file?")
    assert onnx.load(lab.root / "demo.onnx") == result
    tab.click("Overwrite")
    assert ops(saved := onnx.load(lab.root / "demo.onnx"))["HardSwish"] == 2
    tab.click("Export…")
    with tab.page.expect_download() as download:
        tab.click("Download the model")
    assert onnx.ModelProto.FromString(download.value.path().read_bytes()) == saved
    tab.click("Export…")
    tab.click("Save the report")
    assert "10 accepted" in (lab.root / "demo.report.html").read_text("utf-8")
    export(tab, "nowhere/demo.onnx")
    expect(tab.rx.get_by_role("alert")).to_contain_text("cannot be written")


def test_minilm_upgrade_review_accept_all_export(notebook, lab):
    tab = notebook(opening(fetch("minilm")))
    expect(tab.area("side")).to_contain_text("13 need opset 17")
    tab.click("Upgrade to opset 17")
    expect(tab.area("intro")).to_contain_text("Enables layernorm_bias")
    expect(tab.area("evidence")).to_contain_text("Agrees")
    for button in ("Next", "Accept", "Accept all of this rule", "Accept all of this rule"):
        tab.click(button)
    export(tab, "minilm.onnx")
    onnx.checker.check_model(result := onnx.load(lab.root / "minilm.onnx"), full_check=True)
    assert [len(node.input) for node in result.graph.node if node.op_type == "LayerNormalization"] == [3] * 13
    assert_same_outputs(fetch("minilm"), result, {name: np.int64(v) for name, v in INPUTS["minilm"].items()})


def test_keys_work_and_never_reach_jupyterlab(notebook):
    tab = notebook(DEMO)
    tab.click("Next")
    tab.press("k", "a", "r", "u", "U", "j", "b", "d", "d", "m", "c", "v", "?")
    expect(tab.rx.get_by_role("dialog")).to_contain_text("Keys and signs")
    tab.press("a", "Escape")
    expect(tab.rx.get_by_role("dialog")).to_have_count(0)
    expect(tab.area("header")).to_contain_text("1 accepted, 1 rejected")
    expect(tab.area("intro")).to_contain_text("match 3 of 3")
    tab.rx.get_by_label("Filter by name").press_sequentially("block2/act")
    expect(tab.rx.locator(".rx-row[data-status]")).to_have_count(1)
    expect(tab.area("header")).to_contain_text("1 accepted, 1 rejected")
    expect(tab.page.locator(".jp-Cell")).to_have_count(1)
    expect(tab.page.locator(".jp-CodeCell")).to_have_count(1)
    for name in ("Review", "Why not", "History", "Model", "Export…"):
        tab.rx.get_by_role("button", name=name, exact=True).focus()
        tab.press("Enter")
        controls = re.findall(
            r"- (?:button|textbox|searchbox|combobox|checkbox|figure)(.*)", tab.rx.aria_snapshot()
        )
        assert controls and all(rest.startswith(' "') for rest in controls)


def test_zoom_pan_details_and_svg(notebook):
    tab = notebook(DEMO)

    def scales():
        return tab.rx.locator(".rx-canvas > svg").evaluate_all(
            "all => all.map(s => s.clientWidth / s.viewBox.baseVal.width)"
        )

    fitted = scales()
    tab.click("Zoom in")
    tab.press("+")
    np.testing.assert_allclose(scales(), [fitted[0] * 1.25**2] * 2, rtol=0.02)
    clip = tab.rx.locator(".node.removed", has_text="Clip")
    start = clip.bounding_box()
    tab.page.mouse.move(start["x"] + 9, start["y"] + 9)
    tab.page.mouse.down()
    tab.page.mouse.move(start["x"] + 49, start["y"] + 29)
    tab.page.mouse.up()
    assert abs(clip.bounding_box()["x"] - start["x"] - 40) < 2  # Under the pointer its outline is thicker.
    tab.click("Fit")
    assert scales() == fitted
    clip.click()
    expect(details := tab.rx.get_by_role("region", name="Node details")).to_contain_text("six: f32[] = 6")
    tab.rx.get_by_role("button", name="Details of HardSwish").press("Enter")
    expect(details).to_contain_text("stem_conv: f32[batch,16,8,8]")
    with tab.page.expect_download() as download:
        tab.click("Save as SVG")
    assert "− Clip" in download.value.path().read_text("utf-8")


def test_repeats_are_one_decision_and_the_odd_one_stands_out(notebook, lab):
    names = ["x", *(f"v{i}" for i in range(64)), "y"]
    body = "".join(layernorm(names[i], names[i + 1], "two" if i == 40 else "eps") for i in range(65))
    onnx.save(model(body, constants=NORM), lab.root / "repeats.onnx")
    tab = notebook(opening("repeats.onnx"))
    tab.rx.get_by_label("Group repeats").check()
    expect(tab.rx.locator(".rx-row[data-status]")).to_have_text([re.compile("×64"), re.compile("odd")])
    tab.click("Accept 64")
    expect(tab.area("intro")).to_contain_text("Unlike the others: here Add B = 2, elsewhere Add B = 1e-05")
    tab.rx.get_by_label("Filter by state").select_option("accepted")
    expect(tab.rx.locator(".rx-row[data-status]")).to_have_count(1)

    onnx.save(chain(13 * 5000), lab.root / "long.onnx")
    tab.click("Open another model")
    tab.fill("Path of the model", '"long.onnx"')
    tab.click("Open")
    expect(tab.area("intro")).to_contain_text("match 1 of 5000")
    assert tab.rx.locator("*").count() < 1000  # What keeps a long list quick.
    tab.rx.get_by_role("button", name="Accept everything, of every rule").click()
    expect(tab.rx.locator(".rx-busy")).to_contain_text(re.compile(r"Accepted [\d,]+"))
    expect(tab.area("banner")).to_contain_text("Accepted 15,000 matches")


def test_history_and_resuming_after_a_restart(notebook, lab):
    onnx.save(chain(26), lab.root / "short.onnx")
    tab = notebook(opening("short.onnx"), "view.session.accept_all()")
    tab.run(1)
    expect(tab.area("header")).to_contain_text("6 accepted")
    tab.click("History")
    tab.click("6 sites ▾")
    tab.click("Take back decision 1")
    expect(tab.rx.get_by_role("dialog")).to_contain_text("accept layernorm_bias at n0")
    tab.click("Take back all 2")
    expect(tab.rx.locator(".rx-history .rx-inner")).to_have_count(4)
    tab.click("Compare with the original")
    expect(tab.area("evidence")).to_contain_text("Agrees")
    tab.restart_kernel()
    tab.run(0)
    expect(tab.area("banner")).to_contain_text("You made 4 decisions on this model earlier")
    tab.click("Resume")
    expect(tab.area("header")).to_contain_text("4 accepted")


def test_an_optimiser_is_chosen_in_the_header_and_what_agrees_is_exported(notebook, lab):
    tab = notebook(opening(fetch("ppocr_cls")))
    tab.click("Choose a proposal")
    tab.fill("Path of the proposal", "missing.onnx")
    tab.click("Compare")
    expect(tab.rx.get_by_role("alert")).to_contain_text("missing.onnx")
    expect(tab.rx.get_by_label("Path of the proposal")).to_have_value("missing.onnx")
    tab.click("Run onnxruntime")
    expect(tab.area("intro")).to_contain_text(re.compile(r"onnxruntime makes \d+ changes"))
    expect(tab.rx.locator(".rx-running")).to_have_count(0, timeout=300_000)
    tab.click("Accept all that agree")
    export(tab, "classifier.onnx")
    assert ops(onnx.load(lab.root / "classifier.onnx"))["BatchNormalization"] == 0
