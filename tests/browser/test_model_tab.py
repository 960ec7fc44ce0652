"""Netron in the Model tab."""

import onnx
from playwright.sync_api import expect

from tests.helpers import chain
from tests.real.models import fetch

# Holds back what Netron sends to its worker, as a layout that takes minutes would.
STALL_LAYOUTS = """() => {
  const post = Worker.prototype.postMessage;
  window.stalled = 0;
  Worker.prototype.postMessage = function (message) {
    if (message.nodes?.length > 400) window.stalled += 1; else post.call(this, message);
  };
}"""
COUNT_LAYOUTS = """() => {
  const post = Worker.prototype.postMessage;
  window.layoutsInWorker = 0;
  Worker.prototype.postMessage = function (message) {
    if (message.nodes) window.layoutsInWorker += 1;
    post.call(this, message);
  };
}"""


def test_a_large_model_is_drawn_in_part_and_a_long_layout_holds_nothing_up(notebook, lab):
    onnx.save(chain(2500), lab.root / "large.onnx")
    tab = notebook("from explorer import explore\nexplore('large.onnx', 'layernorm')")
    tab.page.evaluate(STALL_LAYOUTS)
    tab.click("Review")
    tab.click("Show in model")
    frame = tab.rx.frame_locator("iframe")
    expect(marked := frame.locator(".graph-node.select")).to_be_in_viewport()
    expect(frame.locator(".graph-node")).to_have_count(200)

    tab.click("Draw more nodes")
    tab.page.wait_for_function("window.stalled === 1")
    tab.click("Draw fewer nodes")
    expect(marked).to_be_in_viewport()
    expect(frame.locator(".graph-node")).to_have_count(200)

    tab.click("History")
    tab.click("Model")
    expect(frame.locator("#target")).to_be_focused()
    heading = tab.area("intro").inner_text()
    marked.click()
    tab.page.keyboard.press("j")
    expect(tab.area("intro")).not_to_have_text(heading, use_inner_text=True)
    expect(tab.rx.locator("iframe[data-loaded]")).to_be_visible()

    body = frame.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    tab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(body).not_to_have_css("background-color", "rgb(255, 255, 255)")
    tab.command("apputils:change-theme", theme="JupyterLab Light")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")


def test_of_kokoro_the_page_draws_a_bounded_part_and_lays_out_none(notebook):
    tab = notebook(f"from explorer import explore\nexplore({str(fetch('kokoro'))!r}, 'layernorm')")
    tab.page.evaluate(COUNT_LAYOUTS)
    drawn = {"Show in model": 200, "Next": 200, "Original": 200, "Draw more nodes": 800}
    for layouts, (button, nodes) in enumerate(drawn.items(), 1):
        tab.click(button)
        expect(tab.rx.locator("iframe[data-loaded]")).to_be_visible()
        expect(tab.rx.frame_locator("iframe").locator(".graph-node")).to_have_count(nodes)
        assert tab.page.evaluate("window.layoutsInWorker") == layouts
