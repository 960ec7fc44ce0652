"""Speed and memory as ratios beside peers, in one run. docs/performance.md has the method and the figures.

python -m tests.benchmarks [speed] [growth] [slim] [memory] [proposal] [browser] [runtime]
"""

import gc
import os
import platform
import subprocess
import sys
import time
import tracemalloc
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import onnx
import onnx_ir as ir

from explorer import Session, explore
from explorer.api.session import review_of
from explorer.review.checking import compare_many
from tests.benchmarks import runtime
from tests.benchmarks.growing import WAYS
from tests.benchmarks.peers import onnxscript_pass
from tests.helpers import chain
from tests.real.models import fetch
from tests.views.user import User

CHAINS = (1_000, 10_000, 100_000)
SLIM_SECONDS = 60
FAMILIES = ["hardswish", "layernorm", "groupnorm", "zero_bias", "fill"]  # Those that onnxscript has too.


def seconds(work, prepare=lambda: None, runs=5):
    times = []
    for _ in range(runs):
        subject = prepare()
        gc.collect()
        start = time.perf_counter()
        result = work(subject)
        times.append(time.perf_counter() - start)
        del result, subject
    return median(times)


def table(*rows):
    print("\n" + "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])))


def ms(value):
    return f"{value * 1e3:,.{0 if value > 0.02 else 2}f} ms"


@cache
def efforts(path):
    session = Session(path, FAMILIES)
    session.matches()
    return sorted(review_of(session).graph.shapes._inferred)


def loaded_by_us(path):
    """With the shapes that a scan needs inferred, and nothing else of that scan kept."""
    session = Session(path, FAMILIES)
    for effort in efforts(path):
        review_of(session).graph.shapes.at(effort)
    return session


def loaded_by_them(path):
    model = onnx.load(path)
    return ir.from_proto(onnx.shape_inference.infer_shapes(model, data_prop=True))


def opened(path, rules=FAMILIES, **options):
    view = explore(path, rules, **options)
    assert "<svg" in view._regions["stage"]
    view._driver.serial = -1  # No evidence in the background while the next thing is timed.
    return view


def one_step(path):
    """Through the widget: from the message of a key to the HTML of the next screen."""
    view, times = opened(path), {"accept": [], "undo": [], "next": []}
    for _ in range(25):
        for action, found in times.items():
            button = User(view).find(action.capitalize())
            start = time.perf_counter()
            view._driver.handle({"act": button.act, "with": button.fields})
            found.append(time.perf_counter() - start)
            view._driver.serial += 1
            assert not view._driver.screen.desk.error
    session, plain = view.session, []
    view.close()
    review_of(session).history.listeners.clear()
    for _ in range(25):
        match = session.matches()[0]
        start = time.perf_counter()
        session.accept(match)
        session.matches()
        plain.append(time.perf_counter() - start)
    return {action: median(each) for action, each in (times | {"`accept(m); matches()`": plain}).items()}


def speed(models):
    rewrite, rows, totals = onnxscript_pass(), [], {}
    for name, path in models.items():
        runs = 1 if name == "100,000" else 5
        theirs = seconds(rewrite, lambda path=path: loaded_by_them(path), runs)
        find = seconds(lambda s: s.matches(), lambda path=path: loaded_by_us(path), runs)
        totals[name] = both = seconds(lambda s: s.accept_all(), lambda path=path: loaded_by_us(path), runs)
        load = seconds(lambda _, path=path: ir.load(path), runs=runs)
        first = seconds(lambda _, path=path: opened(path).close(), runs=runs)
        row = [name, ms(theirs), f"{theirs / find:.1f}×", f"{theirs / both:.1f}×" if name[0] == "1" else ""]
        every = seconds(lambda _, path=path: opened(path, None).close(), runs=runs)
        rows.append([*row, ms(load), f"{first / load:.1f}×", f"{every / load:.1f}×"])
    head = ["Model", "onnxscript's pass", "Finding is faster by", "Finding and accepting, by"]
    table([*head, "`onnx_ir.load`", "First diagram takes", "With every rule"], *rows)
    factors = [totals[f"{large:,}"] / totals[f"{large // 10:,}"] for large in CHAINS[1:]]
    print(
        f"\nTen times the nodes take {factors[0]:.1f} and then {factors[1]:.1f} times as long to find and accept."
    )
    small, large = one_step(models["1,000"]), one_step(models["100,000"])
    steps = (
        [action, ms(small[action]), ms(large[action]), f"{large[action] / small[action]:.1f}×"]
        for action in small
    )
    table(["One step", "1,000 nodes", "100,000 nodes", "Ratio"], *steps)
    session = Session(models["Kokoro"])
    session.matches()
    times = {rule.name: seconds(lambda _, rule=rule: session.why_not(rule), runs=1) for rule in session.rules}
    slowest = max(times, key=times.get)
    print(
        f"\n`why_not` on Kokoro: {ms(times['layernorm'])} for layernorm; {ms(times[slowest])} for the slowest, {slowest}."
    )


def peak_bytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def growth():
    rows = []
    for name, prepare in WAYS.items():
        small, large = prepare(100), prepare(1_000)
        times = [seconds(lambda _, work=work: work(), runs=3) for work in (small, large)]
        rows.append([name, f"{times[1] / times[0]:.1f}×", f"{peak_bytes(large) / peak_bytes(small):.1f}×"])
    table(["Ten times the", "Time", "Python's peak memory"], *rows)


def process(code, limit=None):
    """Seconds and peak bytes of a fresh process."""
    peak = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\n{peak}"], capture_output=True, check=True, timeout=limit
    )
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024


def applying(path, out):
    return f"from explorer import Session; s = Session({str(path)!r}, {FAMILIES}, opset='auto'); s.accept_all(); s.export({out!r})"


def slim(models, out):
    rows = []
    for name, path in models.items():
        ours = process(applying(path, out))[0]
        try:
            theirs = process(f"import onnxslim; onnxslim.slim({str(path)!r}, {out!r})", SLIM_SECONDS)[0]
            rows.append([name, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}×"])
        except subprocess.TimeoutExpired:
            rows.append([name, f"{ours:.1f} s", f"over {SLIM_SECONDS} s", f"over {SLIM_SECONDS / ours:.0f}×"])
    table(["File to file", "Explorer", "onnxslim", "Faster by"], *rows)


def memory(path, out):
    ours = process(applying(path, out))[1]
    theirs = process(f"import onnx_ir as ir; ir.save(ir.load({str(path)!r}), {out!r})")[1]
    print(f"\nPeak memory on Kokoro: {ours >> 20} MB, {ours / theirs:.2f}× onnx-ir's {theirs >> 20} MB.")


def proposal(path, out):
    slimming = f"import onnxslim, time; t = time.perf_counter(); onnxslim.slim({str(path)!r}, {out!r}); print(time.perf_counter() - t)"
    done = subprocess.run([sys.executable, "-c", slimming], capture_output=True, check=True, timeout=600)
    theirs = float(done.stdout.split()[-1])
    works = (lambda _: (ir.load(path), ir.load(out)), lambda _: opened(path, None, proposal=out).close())
    turns = [[seconds(work, runs=1) for work in works] for _ in range(5)]
    load, first = map(median, zip(*turns, strict=True))
    session = Session(path, proposal=out)
    review = review_of(session)
    verdicts = seconds(lambda _: compare_many(review, review.in_state(None, "ready")), runs=1)
    print(
        f"\nKokoro against onnxslim, {len(session.matches())} changes: the first is drawn after {ms(first)}, "
        f"{first / load:.1f}× the {ms(load)} in which onnx-ir loads both. All verdicts take {verdicts:.1f} s, "
        f"{verdicts / theirs:.2f}× onnxslim's {theirs:.1f} s."
    )


def key_to_paint(path, folder):
    from tests.browser.jupyter import browser, lab

    measure = """() => { window.painted = new Promise(resolve => {
      const root = document.querySelector(".rx");
      let pressed;
      window.addEventListener("keydown", event => { pressed = event.timeStamp }, { capture: true, once: true });
      new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
      }).observe(root.querySelector('[data-region="stage"]'), { childList: true });
    }) }"""
    with browser() as chromium, lab(folder, chromium) as server:
        tab, times = server.open(f"from explorer import explore\nexplore({str(path)!r})"), []
        tab.rx.locator("[data-verdict]").wait_for()
        tab.rx.focus()
        for _ in range(30):
            tab.page.evaluate(measure)
            tab.page.keyboard.press("j")
            times.append(tab.page.evaluate("window.painted"))
            time.sleep(0.4)
    print(
        f"\nKey press to painted diagram on Kokoro: median {median(times):.0f} ms, slowest {max(times):.0f} ms."
    )


def main(parts):
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["JUPYTER_DATA_DIR"] = name
        models = {title: fetch(title.lower()) for title in ("MiniLM", "Kokoro", "Piper")}
        for size in CHAINS:
            models[f"{size:,}"] = folder / f"{size}.onnx"
            onnx.save(chain(size), models[f"{size:,}"])
        work = {
            "speed": lambda: speed(models),
            "growth": growth,
            "slim": lambda: slim(models, str(folder / "out.onnx")),
            "memory": lambda: memory(models["Kokoro"], str(folder / "out.onnx")),
            "proposal": lambda: proposal(models["Kokoro"], str(folder / "out.onnx")),
            "browser": lambda: key_to_paint(models["Kokoro"], folder),
            "runtime": runtime.main,
        }
        for part in parts or work:
            work[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
