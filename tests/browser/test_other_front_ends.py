"""The main job in Firefox, and in Jupyter Notebook 7."""

import onnx
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.browser import jupyter
from tests.browser.firefox import firefox
from tests.browser.test_review import DEMO, export
from tests.helpers import ops
from tests.launcher import address_of, isolated, launched


def test_in_firefox(tmp_path):
    (work := tmp_path / "work").mkdir()
    with launched(work, isolated(tmp_path)) as launcher, firefox(tmp_path / "profile") as tab:
        tab.visit(address_of(launcher), 1366, 650)
        tab.wait_for("document.querySelector('.rx:popover-open') !== null")
        tab.expect("Start reviewing")
        tab.press("j")
        tab.expect("Agrees")
        tab.click("Accept", times=2)
        tab.expect("1 accepted, 0 rejected")
        tab.press("r")
        tab.expect("1 accepted, 1 rejected")
        tab.press("u")
        tab.expect("1 accepted, 0 rejected")
        assert tab.evaluate("document.querySelector('.rx .node.removed').getBoundingClientRect().width") > 30
        tab.click("Accept everything, of every rule")
        tab.expect("Accepted")
        tab.click("Show in model")
        tab.wait_for(
            "document.querySelector('.rx iframe').contentDocument.querySelector('.graph-node') !== null"
        )
        tab.press("e")
        tab.click("Save the model")
        tab.expect("Wrote")
        assert ops(onnx.load(work / "demo.rewritten.onnx"))["HardSwish"] == 3
        assert tab.problems == []


def test_in_notebook_7(chromium, tmp_path):
    with jupyter.lab(tmp_path, chromium, program="notebook") as server:
        tab = server.open(DEMO, width=1366, height=650)
        expect(tab.page.locator("#jp-NotebookLogo")).to_be_visible()
        tab.click("Whole window")
        assert tab.rx.bounding_box() == {"x": 0, "y": 0, "width": 1366, "height": 650}
        expect(tab.area("evidence")).to_contain_text("Agrees")
        for key in "arau":
            tab.press(key)
        expect(tab.area("header")).to_contain_text("1 accepted, 1 rejected")
        export(tab, "demo.onnx")
        assert ops(onnx.load(server.root / "demo.onnx")) - ops(demo_model()) == {"HardSwish": 1}
        tab.click("Notebook")
        expect(tab.page.locator(".jp-CodeCell")).to_have_count(1)
        tab.restart_kernel()
        expect(tab.rx.get_by_role("alert")).to_contain_text("The kernel was restarted")
        assert tab.problems == tab.problems_before_running  # Notebook logs an error of its own as it loads.
        tab.close()
