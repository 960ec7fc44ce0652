"""Starting JupyterLab with the explorer already showing.

The cell is run before the browser arrives. JupyterLab then attaches to that kernel and restores its widget.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import nbformat
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_core.paths import jupyter_runtime_dir

from explorer.errors import ExplorerError, brief

_STARTUP_SECONDS = 120
_v4: Any = nbformat.v4


def cell_source(model: str | None, **options: object) -> str:
    """`repr` keeps every path and name a plain value."""
    arguments = [repr(model)] * bool(model) + [
        f"{name}={value!r}" for name, value in options.items() if value
    ]
    return f"from explorer import explore\n\nview = explore({', '.join(arguments)})\nview"


def launch(source: str, port: int | None, open_browser: bool, say: Callable[[str], None]) -> None:
    notebook = next(path for i in count() if not (path := Path(f"explorer{i or ''}.ipynb")).exists())
    token = secrets.token_hex(24)
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", f"--ServerApp.root_dir={Path.cwd()}"]
    command += [f"--port={port}"] * (port is not None)
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for stop in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    with TemporaryFile() as log:
        # In a session of its own, Ctrl-C reaches only us, and Jupyter asks no "Shut down?" on a hidden terminal.
        server = subprocess.Popen(
            command,
            env=os.environ | {"JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            with suppress(KeyboardInterrupt):
                url = _wait_for(server, token, log)
                _prepare(url, token, notebook, source)
                address = f"{url}doc/tree/{quote(notebook.name)}?token={token}"
                say(f"The explorer is at {address}\nPress Ctrl-C to stop.")
                if open_browser:
                    webbrowser.open(address)
                server.wait()
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                server.wait(20)
            server.kill()
            _tidy(notebook, source)


def _call(url: str, token: str, method: str = "GET", body: object = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = Request(url, data, {"Authorization": f"token {token}"}, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=_STARTUP_SECONDS) as response:
        return json.load(response)


def _wait_for(server: "subprocess.Popen[bytes]", token: str, log: IO[bytes]) -> str:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            url: str = json.loads(Path(jupyter_runtime_dir(), f"jpserver-{server.pid}.json").read_bytes())[
                "url"
            ]
            _call(f"{url}api/status", token)
            return url
        time.sleep(0.1)
    log.seek(0)
    last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise ExplorerError(f"JupyterLab did not start ({brief(last)}); run `jupyter lab` to see why.")


def _prepare(url: str, token: str, notebook: Path, source: str) -> None:
    cell = _v4.new_code_cell(source, execution_count=1, metadata={"trusted": True})

    def collect(message: dict[str, Any]) -> None:
        if message["msg_type"] in ("display_data", "execute_result", "stream", "error"):
            cell.outputs.append(_v4.output_from_msg(message))

    try:
        wanted = {
            "path": notebook.name,
            "name": notebook.name,
            "type": "notebook",
            "kernel": {"name": "python3"},
        }
        kernel = _call(f"{url}api/sessions", token, "POST", wanted)["kernel"]["id"]
        client = BlockingKernelClient(
            connection_file=str(Path(jupyter_runtime_dir(), f"kernel-{kernel}.json"))
        )
        client.load_connection_file()
        client.start_channels()
        try:
            client.wait_for_ready(_STARTUP_SECONDS)
            client.execute_interactive(source, output_hook=collect, allow_stdin=False)
        finally:
            client.stop_channels()
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        content = _v4.new_notebook(cells=[cell], metadata=metadata)
        _call(
            f"{url}api/contents/{quote(notebook.name)}",
            token,
            "PUT",
            {"type": "notebook", "content": content},
        )
    except (OSError, RuntimeError) as error:
        raise ExplorerError(
            f"The notebook could not be made ({brief(error)}); start in a writable folder."
        ) from None


def _tidy(notebook: Path, source: str) -> None:
    """The notebook stays only if the user has written in it."""
    with suppress(OSError, ValueError):
        cells = nbformat.read(notebook, as_version=4).cells  # type: ignore[no-untyped-call]
        if [cell.source for cell in cells if cell.source.strip()] == [source]:
            notebook.unlink()
            checkpoints = Path(".ipynb_checkpoints")
            (checkpoints / f"{notebook.stem}-checkpoint.ipynb").unlink()
            checkpoints.rmdir()
