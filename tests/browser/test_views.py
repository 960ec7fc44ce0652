"""Why not, Netron, themes, awkward names and saved notebooks, in real JupyterLab."""

import re

import nbformat
import onnx
from playwright.sync_api import expect

from tests.browser.test_review import DEMO, opening
from tests.hostile import hostile_model

RULE = """from explorer import Rule, Tensor, op

class Mine(Rule):
    x = Tensor()
    pattern = op.Clip(x + 3, 0, %d) * x / 6

    def replacement(self):
        return op.HardSwish(self.x)
"""


def test_why_not(notebook, lab):
    tab = notebook(DEMO)
    tab.click("near misses ›")
    expect(tab.area("evidence")).to_have_text("(1) The max of /block3/act/Clip is 5; the rule needs 6.")
    expect(tab.rx.locator(".node.marked")).to_have_text([re.compile(r"Clip \(1\)")] * 2)
    tab.click("Save site…")
    tab.click("Save the site")
    assert len(onnx.load(lab.root / "site.onnx").graph.node) == 4
    tab.click("Draft a rule…")
    expect(tab.rx.get_by_label("The drafted rule")).to_contain_text("op.Clip(add_out, 0.0, 5.0)")
    tab.click("Why not")
    tab.rx.get_by_label("At node or value").fill("/block3/act/Clap")
    tab.press("Enter")
    expect(tab.area("stage")).to_contain_text("did you mean '/block3/act/Clip'")
    tab.rx.get_by_label("At node or value").fill("")
    tab.rx.get_by_label("Rule", exact=True).select_option("zero_bias_conv")
    expect(tab.rx.locator(".rx-checks .rx-failed")).to_contain_text("return not self.bias.array.any()")


def test_a_rule_from_a_cell_is_replaced_and_its_mistake_shown(notebook):
    tab = notebook(RULE % 6 + "from explorer import explore\nexplore(rules=[Mine])", RULE % 5)
    expect(tab.area("intro")).to_contain_text("match 1 of 3")
    tab.run(1)
    expect(tab.area("intro")).to_contain_text("match 1 of 1")
    expect(tab.area("evidence")).to_contain_text("Differs")
    expect(tab.area("evidence").get_by_role("img")).to_be_visible()
    tab.click("Conditions and source of the rule")
    expect(tab.rx.get_by_label("The rule's source")).to_contain_text("op.Clip(x + 3, 0, 5)")
    tab.press("Escape")
    for button in ("Accept anyway", "History", "Compare with the original", "Find the rewrite at fault"):
        tab.click(button)
    expect(tab.area("banner")).to_contain_text("first differ after this rewrite")


def test_netron_shows_the_original_and_the_current_model_at_the_match(notebook):
    tab = notebook(DEMO)
    for button in ("Accept", "Previous", "Show in model"):
        tab.click(button)
    frame = tab.rx.frame_locator("iframe")
    expect(chosen := frame.locator(".graph-node.select")).to_contain_text("HardSwish")
    tab.click("Original")
    expect(chosen).to_contain_text("Div")
    for _ in range(4):
        tab.click("Next")
    expect(chosen).to_contain_text("Mul")
    expect(chosen).to_be_in_viewport()


def test_both_themes_a_narrow_window_and_two_explorers(notebook):
    tab = notebook(DEMO, "explore(rules=['layernorm'])", run=2, width=820, height=1500)
    brightness = (
        "e => getComputedStyle(e).fill.match(/[\\d.]+/g).slice(0, 3).map(Number).reduce((a, b) => a + b)"
    )
    text = tab.rx.locator(".node.removed text").first
    assert text.evaluate(brightness) < 200
    tab.command("apputils:change-theme", theme="JupyterLab Dark")
    tab.page.locator('[data-jp-theme-light="false"]').wait_for(state="attached")
    tab.page.locator("#jupyterlab-splash").wait_for(state="detached")
    assert text.evaluate(brightness) > 600
    frame = tab.rx.bounding_box()
    assert frame["width"] <= 700
    for button in tab.rx.locator("header button, [data-area=foot] button").all():
        box = button.bounding_box()
        assert (
            box["x"] + box["width"] <= frame["x"] + frame["width"]
            and box["y"] + box["height"] <= frame["y"] + frame["height"]
        )
    second = tab.page.locator(".rx").nth(1)
    second.press("a")
    expect(second).to_contain_text("1 accepted")
    expect(tab.area("header")).to_contain_text("0 accepted")
    tab.command("apputils:change-theme", theme="JupyterLab Light")
    tab.page.locator('[data-jp-theme-light="true"]').wait_for(state="attached")


def test_names_stay_text_in_every_view(notebook, lab):
    onnx.save(hostile_model(), lab.root / "<b>names.onnx")
    tab = notebook(opening("<b>names.onnx"), "view.session.matches()[0]")
    tab.page.on("dialog", lambda dialog: tab.problems.append(dialog.message))
    tab.rx.focus()
    seen = ""
    for step in [
        *"jjjjjjjjjj",
        "Input shapes of this model",
        "Close",
        "Accept everything, of every rule",
        "History",
        re.compile("sites ▾"),
        "Why not",
        "Draft a rule…",
        "Why not",
        "Save site…",
        "Close",
        "Model",
    ]:
        tab.press(step) if step == "j" else tab.click(step)
        if step == "Why not":
            tab.rx.get_by_label("Rule", exact=True).select_option("hardswish")
            tab.settle()
        if step == "Draft a rule…":
            tab.fill("Find nodes", "e")
            expect(tab.rx.locator(".rx-node-row").first).to_be_visible()
        seen += tab.rx.inner_text()
        expect(tab.rx.locator("script, img[src=x], .rx-error")).to_have_count(0)
        assert tab.rx.evaluate("e => e.scrollWidth <= e.clientWidth")
    expect(tab.rx.frame_locator("iframe").locator(".graph-node.select")).to_have_count(1)
    names = ("<b>names.onnx", "<img src=x", "归一化", "back\\slash \\N", 'say "hi"', "&amp; &#60;")
    assert [name for name in names if name not in seen] == []


def test_a_saved_notebook_shows_its_diagrams_without_a_kernel(notebook, lab):
    tab = notebook(DEMO, "view.session.matches()[0]", run=2)
    expect(still := tab.page.locator(".rx-still")).to_be_hidden()
    first = still.get_attribute("src")
    tab.click("Previous")
    expect(still).not_to_have_attribute("src", first)
    tab.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    saved = nbformat.read(tab.file, as_version=4)
    assert "Gelu" in saved.cells[0].outputs[1].data["image/svg+xml"]
    saved.metadata.note = "From someone else, and so not trusted."
    nbformat.write(saved, lab.root / "received.ipynb")
    other = lab.visit("received.ipynb")
    expect(other.page.get_by_alt_text("The explorer's diagrams")).to_be_visible()
    expect(other.page.get_by_alt_text("Before · 1 node and After · 1 node")).to_be_visible()
    other.close()
