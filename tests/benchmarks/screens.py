"""Opening the widget and stepping in it, in the kernel and in a browser."""

import time
from functools import partial
from statistics import median

import onnx_ir as ir

from explorer import Session, explore
from explorer.api.session import review_of
from tests.benchmarks.measuring import in_turns, ms, seconds, table
from tests.views.user import User

PAINTED = """() => { window.painted = new Promise(resolve => {
  const root = document.querySelector(".rx");
  let pressed;
  window.addEventListener("keydown", event => { pressed = event.timeStamp }, { capture: true, once: true });
  new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
  }).observe(root.querySelector('[data-region="stage"]'), { childList: true });
}) }"""


def opened(path, *, whole=False, **options):
    """With its first diagram, or with the whole screen. No work goes on in the background afterwards."""
    session = Session(path, **options)
    with review_of(session).lock:
        view = explore(session)
        if whole:
            view._driver.show_the_rest(0)
        view._driver.serial = -1
    assert "<svg" in view._regions["stage"]
    assert view._regions["header"] or not whole
    return view


def opening(models):
    rows = []
    for name, path in models.items():
        load, first, whole = in_turns(
            partial(seconds, lambda _, path=path: ir.load(path)),
            partial(seconds, lambda _, path=path: opened(path).close()),
            partial(seconds, lambda _, path=path: opened(path, whole=True).close()),
            turns=1 if name == "100,000" else 5,
        )
        rows.append([name, ms(load), f"{first / load:.1f}×", f"{whole / load:.1f}×"])
    table(["Model", "`onnx_ir.load`", "The first diagram takes", "The whole screen takes"], *rows)


def one_step(path):
    """Through the widget: from the message of a key to the HTML of the next screen."""
    view, times = opened(path, whole=True), {"accept": [], "undo": [], "next": []}
    for _ in range(25):
        for action, found in times.items():
            button = User(view).find(action.capitalize())
            start = time.perf_counter()
            view._driver.handle({"act": button.act, "with": button.fields})
            found.append(time.perf_counter() - start)
            view._driver.serial += 1
            assert not view._driver.screen.desk.error
    view.close()
    session, plain = Session(path), []
    for _ in range(25):
        match = session.matches()[0]
        start = time.perf_counter()
        session.accept(match)
        session.matches()
        plain.append(time.perf_counter() - start)
    return {action: median(each) for action, each in (times | {"`accept(m); matches()`": plain}).items()}


def steps(chains):
    small, large = one_step(chains["1,000"]), one_step(chains["100,000"])
    rows = ([step, ms(small[step]), ms(large[step]), f"{large[step] / small[step]:.1f}×"] for step in small)
    table(["One step", "1,000 nodes", "100,000 nodes", "Ratio"], *rows)


def key_to_paint(models, folder):
    """`j` leads to a diagram that was drawn ahead, and `k` to one that was not."""
    from tests.browser.jupyter import browser, lab

    rows = []
    with browser() as chromium, lab(folder, chromium) as server:
        for name, path in models.items():
            for key in "jk":
                cell = f"from explorer import explore\nexplore({str(path)!r}, target=24)"
                tab, times = server.open(cell, width=1366, height=650), []
                tab.rx.locator("[data-verdict]").wait_for()
                tab.rx.focus()
                for _ in range(30):
                    tab.page.evaluate(PAINTED)
                    tab.page.keyboard.press(key)
                    times.append(tab.page.evaluate("window.painted"))
                    time.sleep(0.4)
                tab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.shutdown()")
                tab.close()
                rows.append([name, f"`{key}`", f"{median(times):.0f} ms", f"{max(times):.0f} ms"])
    table(["Model", "Key", "To the painted diagram, median", "Slowest"], *rows)
