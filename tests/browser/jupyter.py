"""A real JupyterLab and a real browser, for the tests and the scripts that take pictures."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.launcher import isolated

expect.set_options(timeout=60_000)
IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.connectionStatus == "connected" && kernel.status == "idle";
}"""


@contextmanager
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("EXPLORER_TEST_BROWSER") or next(filter(None, map(shutil.which, names)), None)
    if path is None:  # Playwright fetches its own, once.
        subprocess.run(
            [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True
        )
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()


class Tab:
    """One browser tab. It records console errors, and refuses and records requests to other machines."""

    def __init__(self, chromium, width=1280, height=900):
        self.page = chromium.new_context(viewport={"width": width, "height": height}).new_page()
        self.page.set_default_timeout(90_000)
        self.problems = []
        self.page.on(
            "console", lambda m: m.type == "error" and self.problems.append(f"{m.text} {m.location}")
        )
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.context.route(
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost", None), self._refuse
        )
        self.rx = self.page.locator(".rx").first

    def _refuse(self, route):
        self.problems.append(f"request to {route.request.url}")
        route.abort()

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def run(self, index):
        """Run one cell and wait until it has ended."""
        self.page.evaluate(
            """async index => {
              jupyterapp.shell.currentWidget.content.activeCellIndex = index;
              await jupyterapp.commands.execute("notebook:run-cell");
            }""",
            index,
        )

    def restart_kernel(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")

    def settle(self):
        expect(self.rx).to_have_attribute("aria-busy", "false")

    def click(self, name):
        self.rx.get_by_role("button", name=name, exact=isinstance(name, str)).first.click()
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def fill(self, label, text):
        self.rx.get_by_label(label, exact=True).fill(text)

    def area(self, name):
        return self.rx.locator(f'[data-area="{name}"]')

    def close(self):
        self.page.context.close()


class Lab:
    def __init__(self, url, token, root, chromium, program):
        self.program = program
        self.url, self.token, self.root, self.chromium = url, token, root, chromium
        self._numbers = count()

    def open(self, *cells, run=1, **size):
        """A new notebook in a new tab, with its first `run` cells run."""
        name = f"notebook{next(self._numbers)}"
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.root / f"{name}.ipynb")
        tab = self.visit(f"{name}.ipynb", **size)
        tab.problems_before_running = list(tab.problems)
        for index in range(run):
            tab.run(index)
        tab.settle()
        tab.rx.evaluate("element => element.scrollIntoView({block: 'center'})")
        return tab

    def visit(self, file, **size):
        tab = Tab(self.chromium, **size)
        tab.file = self.root / file
        place = "notebooks" if self.program == "notebook" else f"lab/workspaces/w{next(self._numbers)}/tree"
        tab.page.goto(f"{self.url}{place}/{file}?token={self.token}")
        tab.page.wait_for_function(IDLE)
        tab.page.locator("#jupyterlab-splash").wait_for(state="detached")
        tab.page.evaluate("() => jupyterapp.shell.collapseLeft()")
        return tab


@contextmanager
def lab(folder, chromium, program="jupyterlab"):
    root, token = folder / "root", secrets.token_hex()
    root.mkdir()
    environment = isolated(folder) | {"JUPYTER_TOKEN": token}
    # The prefix is what a hub or a proxy puts before a remote server.
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
        "--expose-app-in-browser",
        "--ServerApp.base_url=/user/someone/",
    ]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", program, *options], cwd=root, env=environment, stdout=log, stderr=log
        )
    try:
        yield Lab(_wait(Path(environment["JUPYTER_RUNTIME_DIR"]), token), token, root, chromium, program)
    finally:
        server.terminate()
        server.wait(60)


def _wait(runtime, token):
    for _ in range(1200):
        with suppress(StopIteration, OSError, ValueError):
            url = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            build_opener(ProxyHandler({})).open(f"{url}api/status?token={token}", timeout=10).close()
            return url
        time.sleep(0.1)
    raise TimeoutError("JupyterLab did not start.")
