"""Takes the manual's screenshots and its recording, in real JupyterLab."""

import re
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from tests.browser.jupyter import Lab, Tab, browser, lab
from tests.real.models import fetch

IMAGES = Path(__file__).parent / "images"
LONGEST_WAIT_MS = 600_000


def open_minilm(server: Lab, options: str = "") -> Tab:
    tab = server.open(
        f"from explorer import explore\nexplore('minilm.onnx', {options})", width=1366, height=680
    )
    tab.page.set_default_timeout(LONGEST_WAIT_MS)
    tab.click("Whole window")
    tab.click("Overview")
    return tab


def screenshot(tab: Tab) -> Image.Image:
    """The screen once its evidence has arrived, in 256 colours to keep the files small."""
    unfinished = re.compile("Running before and after|still to run|Timing it in|Looking for the first")
    tab.rx.get_by_text(unfinished).first.wait_for(state="detached")
    tab.page.mouse.move(0, 0)
    tab.rx.focus()  # No ring around the last button.
    tab.page.wait_for_timeout(1000)
    image = Image.open(BytesIO(tab.page.screenshot())).convert("RGB")
    return image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE)


def review_with_rules(server: Lab) -> list[Image.Image]:
    tab = open_minilm(server)
    tab.click("Start afresh")  # The review of the proposal is offered.
    overview = screenshot(tab)
    overview.save(IMAGES / "overview.png", optimize=True)

    tab.rx.get_by_label("Target", exact=True).select_option("onnxruntime")
    tab.rx.get_by_text("Say where the model will run").wait_for(state="detached")
    with_target = screenshot(tab)

    tab.click("Fuse LayerNorm")
    tab.press("g", "a", "a")
    match = screenshot(tab)
    match.save(IMAGES / "match.png", optimize=True)

    tab.click("Overview")
    tab.click("Fuse attention")
    attention = screenshot(tab)

    tab.click("Accept everything, of every rule")
    tab.click("Overview")
    tab.click("Export…")
    tab.rx.get_by_role("button", name="Run what is missing").click()
    tab.rx.locator('[role="dialog"] [data-verdict="agrees"]').first.wait_for()
    tab.settle()
    export = screenshot(tab)
    export.save(IMAGES / "export.png", optimize=True)
    tab.close()
    return [overview, with_target, match, attention, export]


def review_a_proposal(server: Lab) -> list[Image.Image]:
    tab = open_minilm(server, "optimizer='onnxruntime'")
    overview = screenshot(tab)

    tab.click(re.compile(r"→ LayerNormalization"))
    tab.press("a", "a", "r")
    tab.rx.get_by_text("Default session").wait_for()  # A change's times come after its verdict.
    change = screenshot(tab)
    change.save(IMAGES / "review.png", optimize=True)

    tab.click("Make this a rule…")
    rule = screenshot(tab)
    tab.press("Escape")
    tab.click("Accept all that agree")
    tab.click("Model")
    tab.rx.locator("iframe[data-loaded]").wait_for()
    model = screenshot(tab)
    tab.close()
    return [overview, change, rule, model]


def main() -> None:
    with TemporaryDirectory() as folder, browser() as chromium, lab(Path(folder), chromium) as server:
        (server.root / "minilm.onnx").symlink_to(fetch("minilm"))
        first, *rest = review_a_proposal(server) + review_with_rules(server)
    first.save(IMAGES / "tour.gif", save_all=True, append_images=rest, duration=3000, loop=0)


if __name__ == "__main__":
    main()
