"""A JupyterLab server of the launcher's own: starting it, calling its REST API and stopping it."""

import json
import os
import secrets
import shlex
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import URLError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import psutil

from explorer.errors import ExplorerError, brief

KERNEL_NAME = "python3"
STARTUP_SECONDS = 120
_LISTENING_SECONDS = 30  # From when the server has named its address.
_SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Server:
    """A running server. `runtime` is the folder in which it keeps its kernels' connection files."""

    process: subprocess.Popen[bytes]
    url: str
    token: str
    runtime: Path

    def call(self, method: str, path: str, body: object = None, timeout: float = STARTUP_SECONDS) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Authorization": f"token {self.token}"}, method=method)
        # This is our own child at the address that it gave. Its certificate is for the user's browser to judge.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        with build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(
            request, timeout=timeout
        ) as response:
            return json.loads(response.read() or "null")

    def processes_of(self, kernel_id: str) -> list[psutil.Process]:
        """The server replaces a kernel that dies, under the same id, so only these tell that it did."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(kernel_id in argument for argument in process.cmdline()):
                    found.append(process)
        return found


def _lab_command(*arguments: str) -> list[str]:
    """JupyterLab in this environment, whose programs may not be on the PATH."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    return [sys.executable, "-m", "jupyterlab", *(["--allow-root"] if is_root else []), *arguments]


def lab_command_line(*arguments: str) -> str:
    """The same, for the user to type."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(_lab_command(*arguments))


@contextmanager
def running_server(port: int | None) -> Iterator[Server]:
    """Serve the current folder. Afterwards no process and no file of the server is left."""
    command = _lab_command("--no-browser", f"--ServerApp.root_dir={Path.cwd()}")
    if port is not None:
        command.append(f"--port={port}")
    token = secrets.token_hex(24)
    with TemporaryDirectory(prefix="rewrite-explorer-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / "server.log").open("wb") as log:
            # In a session of its own, the server does not hear Ctrl-C, and so asks no "Shut down?".
            process = subprocess.Popen(
                command,
                env=_configure(folder, token),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        server = None
        try:
            server = _wait_until_serving(process, token, folder)
            yield server
        finally:
            _stop(process, server)


def _configure(folder: Path, token: str) -> dict[str, str]:
    """Write our token and our kernel to `folder`, and return an environment in which they come first.

    The rest of the user's Jupyter configuration still applies. The token is not put on the command line,
    where every user of the machine could read it.
    """
    config = {
        "IdentityProvider": {"token": token},
        "PasswordIdentityProvider": {"token": token},  # The default class, whose own section wins.
        "KernelSpecManager": {"allowed_kernelspecs": []},
    }
    for name in ("jupyter_server_config.json", "jupyter_lab_config.json"):
        (folder / name).write_text(json.dumps(config), "utf-8")
    # Importing an older ipykernel would print its debugger's warning about frozen modules, here and in the kernel.
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    from ipykernel.kernelspec import write_kernel_spec

    write_kernel_spec(folder / "kernels" / KERNEL_NAME)

    # A kernel that is stopped in the middle of a comparison cannot remove its copy of the model.
    temporary = folder / "temporary"
    temporary.mkdir()

    environment = os.environ | {"JUPYTER_RUNTIME_DIR": str(folder), "TMPDIR": str(temporary)}
    for variable in ("JUPYTER_CONFIG_PATH", "JUPYTER_PATH"):
        environment[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
    return environment


def _wait_until_serving(process: subprocess.Popen[bytes], token: str, folder: Path) -> Server:
    deadline = time.monotonic() + STARTUP_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        # The name holds the server's pid. That is not `process.pid` where `python` starts another program.
        for description in folder.glob("jpserver-*.json"):
            with suppress(OSError, ValueError):  # The file is half written.
                server = Server(process, json.loads(description.read_bytes())["url"], token, folder)
                if _answers(server):
                    return server
        time.sleep(0.1)
    last_line = (folder / "server.log").read_text("utf-8", "replace").strip().rpartition("\n")[2]
    raise ExplorerError(
        f"JupyterLab did not start ({brief(last_line)}); run `{lab_command_line()}` to see why."
    )


def _answers(server: Server) -> bool:
    """False if it has ended. Only a port that is not open yet is worth waiting for."""
    deadline = time.monotonic() + _LISTENING_SECONDS
    while server.process.poll() is None:
        try:
            server.call("GET", "api/status")
        except (OSError, HTTPException) as error:
            is_closed = isinstance(error, URLError) and isinstance(error.reason, ConnectionRefusedError)
            if not is_closed or time.monotonic() > deadline:
                raise ExplorerError(
                    f"JupyterLab started at {server.url}, but with your Jupyter configuration it cannot be reached "
                    f"from here ({brief(error)}); run `{lab_command_line()}`, and call explore() in a notebook."
                ) from None
            time.sleep(0.1)
        else:
            return True
    return False


def _stop(process: subprocess.Popen[bytes], server: Server | None) -> None:
    """Ask the server to shut down, which works on every system. Then end whatever is left of it."""
    if process.poll() is not None:
        return
    descendants = psutil.Process(process.pid).children(recursive=True)
    if server:
        with suppress(OSError, subprocess.TimeoutExpired):
            server.call("POST", "api/shutdown", timeout=_SHUTDOWN_SECONDS)
            process.wait(_SHUTDOWN_SECONDS)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    process.kill()
    process.wait()
