"""Opening the widget and stepping in it, in the kernel and in a browser."""

import time
from functools import partial
from statistics import median

import onnx_ir as ir

from explorer import Session, explore
from explorer.api.session import review_of
from tests.benchmarks.measuring import in_turns, ms, seconds, table
from tests.views.widget.user import User

PAINTED = """() => { window.painted = new Promise(resolve => {
  const root = document.querySelector(".rx");
  let pressed;
  window.addEventListener("keydown", event => { pressed = event.timeStamp }, { capture: true, once: true });
  new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
  }).observe(root.querySelector('[data-area="stage"]'), { childList: true });
}) }"""


def opened(path, *, whole=False, **options):
    """With its first diagram, or with the whole screen. No work goes on in the background afterwards."""
    session = Session(path, **options)
    with review_of(session).lock:
        view = explore(session)
        if whole:
            view._driver.show_the_rest(0)
        view._driver.serial = -1
    assert "<svg" in view._areas["stage"]
    assert view._areas["header"] or not whole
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
    table(
        [
            "Model",
            "`onnx_ir.load`",
            "First diagram, as a multiple of that",
            "Whole screen, as a multiple of that",
        ],
        *rows,
    )


def press(view, name):
    """Through the widget: the seconds from the message of a key to the HTML of the next screen."""
    button = User(view).find(name.capitalize())
    start = time.perf_counter()
    view._driver.handle({"act": button.act, "with": button.fields})
    elapsed = time.perf_counter() - start
    view._driver.serial += 1
    assert not view._driver.screen.desk.error
    return elapsed


def accept_and_list(session):
    match = session.matches()[0]
    start = time.perf_counter()
    session.accept(match)
    session.matches()
    return time.perf_counter() - start


def steps(chains):
    paths, names = (chains["1,000"], chains["100,000"]), ("accept", "undo", "next")
    views = [opened(path, whole=True) for path in paths]
    times = in_turns(*(partial(press, view, name) for name in names for view in views), turns=25)
    for view in views:
        view.close()
    times += in_turns(*(partial(accept_and_list, Session(path)) for path in paths), turns=25)
    rows = zip((*names, "`accept(m); matches()`"), times[::2], times[1::2], strict=True)
    table(
        ["One step", "1,000 nodes", "100,000 nodes", "Ratio"],
        *([name, ms(small), ms(large), f"{large / small:.1f}×"] for name, small, large in rows),
    )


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
