"""An installed Firefox, driven over WebDriver BiDi. Playwright can drive only its own build."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count

import websocket

PATIENCE = 120


class Firefox:
    """One tab. Clicks and keys go through the browser's own input handling."""

    def __init__(self, socket):
        self._socket, self._numbers = socket, count()
        self.problems = []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]

    def call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["params"].get("level") == "error":
                self.problems.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def visit(self, url, width, height):
        self.call(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )
        self.call("browsingContext.navigate", context=self.context, url=url, wait="interactive")

    def evaluate(self, expression):
        answer = self.call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self.context},
            awaitPromise=False,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, (expression, self.evaluate("document.body.innerText"))
            time.sleep(0.2)
        return value

    def expect(self, text):
        idle = "document.querySelector('.rx[aria-busy=false]')"
        self.wait_for(f"{idle}?.innerText.includes({json.dumps(text)})")

    def press(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._perform("key", actions)

    def click(self, label, times=1):
        selector = json.dumps(f'.rx [aria-label="{label}"]')
        box = self.wait_for(f"document.querySelector({selector})?.getBoundingClientRect()")
        centre = {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform("pointer", [{"type": "pointerMove", **centre}, *click * times])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.call("input.performActions", context=self.context, actions=[source])


@contextmanager
def firefox(profile):
    names = (os.environ.get("EXPLORER_TEST_FIREFOX", "firefox-esr"), "firefox")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Install Firefox, or name its program in EXPLORER_TEST_FIREFOX."
    profile.mkdir()
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, **quiet) as process:
        try:
            address = f"ws://127.0.0.1:{_port(profile)}/session"
            socket = websocket.create_connection(
                address, PATIENCE, suppress_origin=True, http_no_proxy=["127.0.0.1"]
            )
            yield Firefox(socket)
        finally:
            process.terminate()


def _port(profile):
    """Firefox writes the port that it chose into its profile."""
    for _ in range(10 * PATIENCE):
        with suppress(OSError, ValueError):
            return json.loads((profile / "WebDriverBiDiServer.json").read_text())["ws_port"]
        time.sleep(0.1)
    raise TimeoutError("Firefox did not start.")
