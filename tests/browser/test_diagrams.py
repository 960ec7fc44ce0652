"""The diagrams as a person sees them on a laptop and in a small window."""

from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from tests.large_sites import attention, exported_attention
from tests.real.models import fetch

ROOT = str(Path(__file__).parents[2])
MEASURE = """stage => [...stage.querySelectorAll(".rx-pane")].map(pane => {
  const rectangle = element => element.getBoundingClientRect();
  const holds = (outer, inner) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1
    && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  const canvas = rectangle(pane.querySelector(".rx-canvas"));
  const texts = [...pane.querySelectorAll(".node text")];
  const changed = [...pane.querySelectorAll(".node:is(.removed, .added)")];
  return {
    smallest: Math.min(...texts.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)),
    spilling: texts.filter(text => !holds(rectangle(text.parentNode.querySelector("rect:last-of-type")), rectangle(text)))
      .map(text => text.textContent),
    changed: changed.length,
    inView: changed.filter(node => holds(canvas, rectangle(node))).length,
    isWhole: [...pane.querySelectorAll(".node")].every(node => holds(canvas, rectangle(node))),
    direction: pane.querySelector("svg").dataset.direction,
    isCaptionFree: rectangle(pane.querySelector(".rx-caption")).right <= rectangle(pane.querySelector(".rx-zoom")).left,
  };
})"""


def review_in_the_whole_window(tab):
    tab.click("Whole window")
    tab.click("Review")


def measure(tab):
    tab.page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return tab.area("stage").evaluate(MEASURE)


def assert_readable(tab):
    panes = measure(tab)
    assert len(panes) == 2
    for pane in panes:
        assert pane["smallest"] >= 10.99
        assert pane["spilling"] == []
        assert pane["inView"] >= min(pane["changed"], 1)
        assert pane["isCaptionFree"]
    return panes


@pytest.mark.parametrize(("width", "height"), [(1366, 650), (800, 600)])
def test_every_match_of_the_demo_opens_at_11_px_on_what_changes(notebook, width, height):
    tab = notebook("from explorer import explore\nexplore()", width=width, height=height)
    review_in_the_whole_window(tab)
    headings = set()
    while (heading := tab.area("intro").inner_text()) not in headings:
        headings.add(heading)
        panes = assert_readable(tab)
        if width > 1000:
            assert all(pane["inView"] == pane["changed"] for pane in panes), heading
        tab.press("-", "j")  # The next match opens at its own size.
    assert any("LayerNorm" in heading for heading in headings)

    tab.page.add_style_tag(content=".rx text { font-family: monospace }")
    assert_readable(tab)


@pytest.mark.parametrize("name", ["llama", "minilm"])
def test_a_transformers_attention_shows_whole_on_a_laptop(notebook, lab, name):
    onnx.save(exported_attention(), lab.root / "llama.onnx")
    path = "llama.onnx" if name == "llama" else str(fetch(name))
    cell = f"from explorer import explore\nexplore({path!r}, 'attention', target=24)"
    tab = notebook(cell, width=1366, height=650)
    review_in_the_whole_window(tab)
    tab.press("g")  # Its notice takes a line from the diagrams, as the evidence does.
    expect(tab.area("banner")).to_contain_text("Raised the opset")
    expect(tab.area("evidence")).to_contain_text("Agrees")
    expect(tab.rx.locator(".node.added", has_text="Attention")).to_contain_text("scale = ")
    assert [pane["isWhole"] for pane in assert_readable(tab)] == [True, True]

    tab.page.set_viewport_size({"width": 1920, "height": 1080})  # With room for them, the types are back.
    expect(tab.rx.locator(".node.neighbour", has_text="f32[").first).to_be_visible()


def test_attention_is_one_picture_whose_fold_opens_on_a_click(notebook, lab):
    onnx.save(attention(), lab.root / "attention.onnx")
    rules = f"import sys; sys.path.append({ROOT!r})\nfrom tests.large_sites import FixedHeads"
    cell = f"{rules}\nfrom explorer import explore\nexplore('attention.onnx', [FixedHeads])"
    tab = notebook(cell, width=1366, height=650)
    review_in_the_whole_window(tab)
    before, _ = assert_readable(tab)
    assert before["inView"] == before["changed"] == 10
    tab.click("Open 21 nodes: shape arithmetic")
    expect(tab.rx.locator(".node", has_text="Gather")).to_have_count(6)
    assert_readable(tab)
    tab.click("Fit")
    assert measure(tab)[0]["inView"] == 30
    tab.click("Fold")

    for node in tab.rx.locator(".node.removed", has_text="Transpose").all():
        node.click()
        box = node.bounding_box()
        panel = tab.rx.get_by_role("region", name="Node details").bounding_box()
        assert panel["y"] >= box["y"] + box["height"] or panel["y"] + panel["height"] <= box["y"]
        tab.press("Escape")

    assert measure(tab)[0]["direction"] == "across"
    tab.page.set_viewport_size({"width": 800, "height": 1200})
    expect(tab.rx.locator(".rx-canvas > svg").first).to_have_attribute("data-direction", "down")
    assert_readable(tab)
