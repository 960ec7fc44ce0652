"""Starting JupyterLab with the explorer already showing.

The cell is run before the browser arrives. JupyterLab then attaches to that kernel and restores its widget.
"""

import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from queue import Empty
from typing import Any
from urllib.parse import quote

import click
import nbformat
import psutil
from jupyter_client.blocking.client import BlockingKernelClient

from explorer.cli.jupyter_server import KERNEL_NAME, STARTUP_SECONDS, Server, lab_command_line, running_server
from explorer.errors import ExplorerError, brief
from explorer.views.html import STATIC

_v4: Any = nbformat.v4


def cell_source(model: str | None, **options: object) -> str:
    """`repr` keeps every path and name a plain value."""
    arguments = [repr(model)] if model else []
    arguments += [f"{name}={value!r}" for name, value in options.items() if value]
    return f"from explorer import explore\n\nview = explore({', '.join(arguments)})\nview"


def launch(source: str, port: int | None, open_browser: bool) -> None:
    """Serve a notebook whose one cell is `source`, until the user stops us or shuts JupyterLab down."""
    with suppress(KeyboardInterrupt), _scratch_notebook(source) as notebook, running_server(port) as server:
        outputs = _run_in_new_kernel(server, notebook, source)
        _save(server, notebook, _notebook_content(source, [*outputs, _guard_against_early_keys()]))
        address = f"{server.url}doc/tree/{quote(notebook.name)}?token={server.token}"
        click.echo(f"The explorer is at {address}\nPress Ctrl-C to stop.")
        if open_browser:
            webbrowser.open(address)
        server.process.wait()


@contextmanager
def _scratch_notebook(source: str) -> Iterator[Path]:
    """A new notebook in the current folder. It stays afterwards only if the user has written in it."""
    for number in count():
        notebook = Path(f"explorer{number or ''}.ipynb")
        try:
            with notebook.open("x", encoding="utf-8") as file:
                file.write(_v4.writes(_notebook_content(source, [])))
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise ExplorerError(
                f"The notebook could not be made ({error.strerror}); start in a writable folder."
            ) from None
    try:
        yield notebook
    finally:
        with suppress(OSError, ValueError):
            _remove_if_untouched(notebook, source)


def _remove_if_untouched(notebook: Path, source: str) -> None:
    cells = _v4.reads(notebook.read_text("utf-8")).cells
    if [cell.source for cell in cells if cell.source.strip()] == [source]:
        notebook.unlink()
        checkpoints = Path(".ipynb_checkpoints")
        (checkpoints / f"{notebook.stem}-checkpoint.ipynb").unlink(missing_ok=True)
        checkpoints.rmdir()


def _notebook_content(source: str, outputs: list[Any]) -> Any:
    cell = _v4.new_code_cell(source, execution_count=1, outputs=outputs, metadata={"trusted": True})
    kernelspec = {"name": KERNEL_NAME, "display_name": "Python 3", "language": "python"}
    return _v4.new_notebook(cells=[cell], metadata={"kernelspec": kernelspec})


def _guard_against_early_keys() -> Any:
    script = (STATIC / "early-keys.js").read_text("utf-8")
    return _v4.new_output("display_data", {"application/javascript": script})


def _save(server: Server, notebook: Path, content: Any) -> None:
    """Saving through the server signs the notebook. JupyterLab shows widgets only in a signed one."""
    try:
        server.call("PUT", f"api/contents/{quote(notebook.name)}", {"type": "notebook", "content": content})
    except OSError as error:
        raise ExplorerError(
            f"JupyterLab could not save the notebook ({brief(error)}); run `{lab_command_line()}` to see why."
        ) from None


def _run_in_new_kernel(server: Server, notebook: Path, source: str) -> list[Any]:
    """Start the notebook's kernel, run `source` in it, and return the outputs."""
    session = {"path": notebook.name, "name": notebook.name, "type": "notebook"}
    try:
        kernel = server.call("POST", "api/sessions", session | {"kernel": {"name": KERNEL_NAME}})["kernel"]
        client = BlockingKernelClient(connection_file=str(server.runtime / f"kernel-{kernel['id']}.json"))
        client.load_connection_file()
        # A kernel that is still starting misses heartbeats, and the client would take that for its death.
        client.start_channels(hb=False)
        try:
            _wait_until_ready(client, server, kernel["id"])
            processes = server.processes_of(kernel["id"])
            outputs = _execute(client, processes, source)
            _execute(client, processes, "view._open_as_launched()", silent=True)
        finally:
            client.stop_channels()
    except OSError as error:
        raise ExplorerError(
            f"The Python kernel did not start ({brief(error)}); run `python -m ipykernel` to see why."
        ) from None
    return outputs


def _execute(
    client: BlockingKernelClient, processes: list[psutil.Process], source: str, *, silent: bool = False
) -> list[Any]:
    """Returns the outputs. A large model may take any time to open, so this waits for as long as the kernel lives."""
    request, outputs = client.execute(source, silent=silent, allow_stdin=False), []
    while True:
        try:
            message = client.get_iopub_msg(timeout=1)
        except Empty:
            if all(map(_is_alive, processes)):
                continue
            raise ExplorerError(
                "The Python kernel died while it opened the explorer, perhaps for lack of memory; "
                "run `rewrite-explorer scan` on the model to see why."
            ) from None
        if message["parent_header"].get("msg_id") != request:
            continue
        if message["msg_type"] in ("display_data", "execute_result", "stream", "error"):
            outputs.append(_v4.output_from_msg(message))
        elif message["content"].get("execution_state") == "idle":
            return outputs


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _wait_until_ready(client: BlockingKernelClient, server: Server, kernel_id: str) -> None:
    """The server owns the kernel's process, so it alone can tell a slow kernel from a dead one."""
    deadline = time.monotonic() + STARTUP_SECONDS
    while time.monotonic() < deadline:
        with suppress(RuntimeError):  # No answer yet.
            client.wait_for_ready(timeout=2)
            return
        states = {kernel["id"]: kernel["execution_state"] for kernel in server.call("GET", "api/kernels")}
        if states.get(kernel_id, "dead") == "dead":
            raise ChildProcessError("it ended by itself")
    raise TimeoutError(f"no answer in {STARTUP_SECONDS} seconds")
