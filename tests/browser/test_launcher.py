import signal

import onnx
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.browser.jupyter import Tab
from tests.launcher import address_of, isolated, launched


def test_the_command_opens_the_explorer_and_stops_on_ctrl_c(chromium, tmp_path):
    work, name = tmp_path / "work", 'it\'s a "model".onnx'
    work.mkdir()
    onnx.save(demo_model(), work / name)
    with launched(work, isolated(tmp_path), name) as launcher:
        tab = Tab(chromium)
        tab.page.goto(address_of(launcher))
        expect(tab.area("header")).to_contain_text(name)
        expect(filling := tab.page.locator(".rx:popover-open")).to_contain_text("What to try next")
        tab.press("r", "a", "d", "d", "j", "a")  # With no click first.
        tab.page.reload()
        expect(filling).to_contain_text("1 accepted, 0 rejected")
        tab.press("r")
        expect(filling).to_contain_text("1 accepted, 1 rejected")
        tab.click("Notebook")
        expect(filling).to_have_count(0)
        expect(tab.page.locator(".jp-Cell")).to_have_count(1)
        expect(tab.page.locator(".jp-CodeCell")).to_have_count(1)
        tab.click("Whole window")
        expect(filling).to_have_count(1)
        assert tab.problems == []
        tab.close()
        launcher.send_signal(signal.SIGINT)
        assert (launcher.wait(60), launcher.stderr.read()) == (0, "")
    assert [file.name for file in work.iterdir()] == [name]


# JupyterLab looks for a widget's model every 100 ms. This holds those timers back until the model is there and
# its two seconds of patience are over, as a busy machine or a background tab can.
LATE_TIMERS = """
const setTimeoutOnTime = window.setTimeout;
window.setTimeout = (callback, delay, ...rest) => {
  if (delay !== 100) return setTimeoutOnTime(callback, delay, ...rest);
  const whenRestored = () => setTimeoutOnTime(window.isRestored ? callback : whenRestored, 2500, ...rest);
  return whenRestored();
};
new MutationObserver(() => {
  window.isRestored ||= Boolean(document.querySelector('style[id*="Explorer"]'));
}).observe(document, { childList: true, subtree: true });
"""


def test_the_first_page_shows_the_explorer_after_jupyterlab_gave_up_on_it(chromium, tmp_path):
    (work := tmp_path / "work").mkdir()
    with launched(work, isolated(tmp_path)) as launcher:
        tab = Tab(chromium)
        tab.page.add_init_script(LATE_TIMERS)
        tab.page.goto(address_of(launcher))
        tab.click("Start reviewing")
        tab.click("Accept")
        expect(tab.area("header")).to_contain_text("1 accepted")
        expect(tab.page.locator(".rx")).to_have_count(1)
        expect(tab.page.locator(".rx-still")).to_be_hidden()
        (problem,) = tab.problems
        assert "widget model not found" in problem
        tab.close()


# This keeps the explorer's script from arriving until the test lets it, as a busy machine does for a while.
HELD_KERNEL = """
const sendAtOnce = WebSocket.prototype.send;
const released = new Promise((resolve) => { window.release = resolve; });
WebSocket.prototype.send = function (data) { released.then(() => sendAtOnce.call(this, data)); };
"""


def test_keys_pressed_before_the_explorer_appears_leave_the_notebook_alone(chromium, tmp_path):
    (work := tmp_path / "work").mkdir()
    with launched(work, isolated(tmp_path)) as launcher:
        tab = Tab(chromium)
        tab.page.add_init_script(HELD_KERNEL)
        tab.page.goto(address_of(launcher))
        expect(tab.page.locator(".rx-still")).to_be_attached()
        tab.page.locator("#jupyterlab-splash").wait_for(state="detached")
        expect(tab.rx).to_have_count(0)
        for key in "raadd":
            tab.page.keyboard.press(key)
        tab.page.evaluate("release()")
        expect(tab.page.locator(".jp-Cell")).to_have_count(1)
        expect(tab.page.locator(".rx:popover-open")).to_contain_text("What to try next")
        tab.press("j", "a")
        expect(tab.area("header")).to_contain_text("1 accepted")
        tab.close()
