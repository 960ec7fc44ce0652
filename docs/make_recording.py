"""Takes the README's screenshot and recording, in real JupyterLab."""

from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from tests.browser.jupyter import browser, lab
from tests.real.models import fetch

IMAGES = Path(__file__).parent / "images"
# A key or a button, and the seconds for which its result stays on screen.
SCRIPT = [
    ("j", 1.2), ("a", 1.2), ("r", 2.0), ("a", 2.0), ("u", 1.2), ("Accept everything, of every rule", 2.5),
    ("Upgrade to opset 21", 2.0), ("a", 1.5), ("History", 2.0), ("Why not", 0), ("hardswish", 3.5), ("Model", 3.0),
]  # fmt: skip


def main() -> None:
    with TemporaryDirectory() as folder, browser() as chromium, lab(Path(folder), chromium) as server:
        (server.root / "minilm.onnx").symlink_to(fetch("minilm"))
        tab = server.open("from explorer import explore\nexplore('minilm.onnx', opset='auto')", height=960)
        tab.rx.focus()
        tab.press("a", "a", "r")
        tab.rx.locator("[data-verdict]").wait_for()
        tab.rx.screenshot(path=IMAGES / "review.png")

        tab = server.open("from explorer import explore\nexplore()", width=1200, height=860)
        tab.rx.focus()
        frames = []
        for step, seconds in [("0", 2.0), *SCRIPT]:
            if step == "hardswish":
                tab.rx.get_by_label("Rule", exact=True).select_option(step)
            elif len(step) == 1:
                tab.press(step)
            else:
                tab.click(step)
            if step == "Model":
                tab.rx.locator("iframe[data-loaded]").wait_for()
            tab.rx.get_by_text("Running before and after").wait_for(state="detached")
            tab.page.wait_for_timeout(1200)
            if seconds:
                frames.append((Image.open(BytesIO(tab.rx.screenshot())).convert("RGB"), seconds * 1000))
    first, *rest = (image for image, _ in frames)
    first.save(
        IMAGES / "tour.gif", save_all=True, append_images=rest, duration=[ms for _, ms in frames], loop=0
    )


if __name__ == "__main__":
    main()
