"""What people do without meaning to: double clicks, held keys, small windows and lost kernels."""

import onnx
from playwright.sync_api import expect

from tests.browser.test_review import DEMO, opening
from tests.helpers import chain

IS_ON_TOP = """button => {
  const box = button.getBoundingClientRect();
  return button.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height - 2));
}"""


def slow_double_click(tab, name):
    """The second click comes after the kernel's answer, and so lands on a new button."""
    box = tab.rx.get_by_role("button", name=name, exact=True).bounding_box()
    tab.page.mouse.move(box["x"] + 9, box["y"] + 9)
    for count in (1, 2):
        tab.page.mouse.down(click_count=count)
        tab.page.mouse.up(click_count=count)
        tab.settle()


def hold(tab, key):
    for _ in range(5):
        tab.page.keyboard.down(key)
        tab.settle()
    tab.page.keyboard.up(key)


def test_double_clicks_and_held_keys_decide_once(notebook, lab):
    onnx.save(chain(13 * 12), lab.root / "twelve.onnx")
    tab = notebook(opening("twelve.onnx", ", 'layernorm'"))
    header = tab.area("header")
    tab.rx.get_by_role("button", name="Accept", exact=True).dblclick()
    tab.settle()
    expect(header).to_contain_text("1 accepted")
    slow_double_click(tab, "Accept")
    expect(header).to_contain_text("2 accepted")
    hold(tab, "Enter")
    expect(header).to_contain_text("3 accepted")
    hold(tab, "a")
    expect(header).to_contain_text("4 accepted")
    hold(tab, "j")
    expect(tab.area("intro")).to_contain_text("match 10 of 12")
    tab.click("History")
    slow_double_click(tab, "Take back decision 4")
    expect(header).to_contain_text("3 accepted")
    tab.click("Why not")
    tab.press("u")
    expect(header).to_contain_text("3 accepted")


def test_the_keyboard_keeps_its_place(notebook):
    tab = notebook(DEMO)
    tab.click("Export…")
    tab.fill("Path of the model", "typed.onnx")
    for key in ["Tab"] * 14 + ["Shift+Tab"] * 14:
        tab.page.keyboard.press(key)
        assert tab.page.evaluate("document.activeElement.closest('.rx [role=dialog]') !== null")
    tab.click("Run what is missing")
    expect(tab.area("dialog")).to_contain_text("The whole model, on generated inputs")
    expect(tab.rx.get_by_label("Path of the model")).to_have_value("typed.onnx")
    tab.press("Escape")

    (states := tab.rx.get_by_label("Filter by state")).focus()
    tab.press("a")
    expect(tab.area("header")).to_contain_text("1 accepted")
    expect(states).to_have_value("matches")

    (field := tab.rx.get_by_label("Filter by name")).press_sequentially("nothing")
    tab.click("Clear the filter")
    expect(field).to_have_value("")

    tab.click("Show in model")
    tab.rx.locator("iframe[data-loaded]").click(position={"x": 30, "y": 30})
    tab.press("j")
    tab.click("Review")
    expect(tab.area("intro")).to_contain_text("match 2 of 3")  # One step, and not one for each listener.


def test_every_button_is_in_reach_in_a_small_window(notebook):
    tab = notebook(DEMO)
    tab.click("Accept")
    tab.click("Whole window")
    for width, height in [(1366, 650), (800, 600)]:
        tab.page.set_viewport_size({"width": width, "height": height})
        for name in ("Overview", "History", "Review"):
            tab.click(name)
            assert tab.rx.bounding_box() == {"x": 0, "y": 0, "width": width, "height": height}
            for button in tab.rx.locator("header button, [data-area=foot] button").all():
                assert button.evaluate(IS_ON_TOP), (width, name, button.inner_text())
        assert tab.area("stage").bounding_box()["height"] > height / 2


def test_a_long_dialog_shows_its_title_and_its_buttons_below_a_notice(notebook, lab):
    onnx.save(chain(13 * 40), lab.root / "forty.onnx")
    earlier = """from explorer import explore, rules
class Mine(rules.LayerNorm): pass
explore('forty.onnx', Mine).session.accept_all()"""
    tab = notebook(f"{earlier}\nexplore('forty.onnx', 'hardswish')", width=800, height=600)
    tab.click("Whole window")
    tab.click("Resume")
    expect(tab.area("banner")).to_contain_text("Resumed")
    dialog = tab.rx.get_by_role("dialog")
    dialog.locator("summary").click(timeout=20_000)  # Lists the forty decisions.
    banner = tab.area("banner").bounding_box()
    assert dialog.bounding_box()["y"] >= banner["y"] + banner["height"]
    assert [button.evaluate(IS_ON_TOP) for button in dialog.get_by_role("button").all()] == [True, True]
    tab.click("Go on")


def test_a_lost_kernel_is_announced_and_the_review_resumed(notebook, lab):
    onnx.save(chain(39), lab.root / "lost.onnx")
    tab = notebook(opening("lost.onnx"))
    tab.click("Whole window")
    tab.click("Accept")
    tab.restart_kernel()
    expect(tab.rx.get_by_role("alert")).to_contain_text("The kernel was restarted")
    tab.press("a")
    tab.click("Go to the notebook")
    expect(tab.page.locator(".rx:popover-open")).to_have_count(0)
    tab.run(0)
    tab.click("Resume")
    expect(tab.area("header")).to_contain_text("1 accepted")
    tab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(tab.rx.get_by_role("alert")).to_contain_text("restarted or stopped")


def test_keys_that_come_before_the_kernel_answers_are_kept_in_order(notebook, lab):
    onnx.save(chain(13 * 6), lab.root / "six.onnx")
    tab = notebook(opening("six.onnx", ", 'layernorm'"), "import time; time.sleep(3)")
    tab.page.evaluate("""() => {
      jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
      jupyterapp.commands.execute("notebook:run-cell");
    }""")
    tab.rx.focus()
    for key in "rrjr":
        tab.page.keyboard.press(key)
    expect(tab.area("header")).to_contain_text("0 accepted, 3 rejected", timeout=30_000)
    expect(tab.area("intro")).to_contain_text("match 5 of 6")


def test_enter_and_escape_leave_the_filter(notebook):
    tab = notebook(DEMO)
    for key, rejected in (("Enter", 1), ("Escape", 2)):
        tab.fill("Filter by name", "hardswish")
        tab.press(key, "r")
        expect(tab.area("header")).to_contain_text(f"{rejected} rejected")
        expect(tab.rx.get_by_label("Filter by name")).to_have_value("hardswish")
