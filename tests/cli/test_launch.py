"""The launcher with a real server and kernel, on machines that are set up in awkward ways. No browser."""

import json
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import nbformat
import psutil
import pytest

from tests.launcher import address_of, isolated, launched

WIDGET = "application/vnd.jupyter.widget-view+json"


class Machine:
    """A user's folders and environment."""

    def __init__(self, folder):
        self.folder = folder
        self.work, self.temporary, self.site = folder / "work", folder / "temporary", folder / "site"
        for path in (self.work, self.temporary, self.site):
            path.mkdir()
        self.environment = isolated(folder) | {"TMPDIR": str(self.temporary), "PYTHONPATH": str(self.site)}

    def at_python_start(self, code):
        with (self.site / "sitecustomize.py").open("a") as file:
            file.write(f"import os, sys, time\n{code}\n")

    def launch(self):
        return launched(self.work, self.environment)

    def leftovers(self):
        return [*self.work.iterdir(), *self.temporary.glob("rewrite-explorer-*")]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def start_the_kernel_late(machine):
    machine.at_python_start("if 'ipykernel_launcher' in sys.orig_argv: time.sleep(2.5)")


def leave_a_temporary_folder_from_the_kernel(machine):
    code = "import tempfile; tempfile.mkdtemp(prefix='rewrite-explorer-')"
    machine.at_python_start(f"if 'ipykernel_launcher' in sys.orig_argv: {code}")


def configure_tokens(machine):
    for name in ("jupyter_server_config.py", "jupyter_lab_config.py"):
        config = Path(machine.environment["JUPYTER_CONFIG_DIR"], name)
        sections = ("IdentityProvider", "PasswordIdentityProvider", "ServerApp")
        config.write_text("".join(f"c.{section}.token = 'theirs'\n" for section in sections))
    machine.environment |= {"JUPYTER_TOKEN": "exported", "JUPYTER_PREFER_ENV_PATH": "0"}


def install_another_python3_kernel(machine):
    kernel = Path(machine.environment["JUPYTER_DATA_DIR"], "kernels", "python3")
    kernel.mkdir(parents=True)
    spec = {"argv": [sys.executable, "-c", "exit(1)"], "display_name": "Theirs", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    machine.environment["JUPYTER_PREFER_ENV_PATH"] = "0"


def redirect_python(machine):
    """As in a Windows venv, `python` starts the real interpreter as its child."""
    redirector = machine.folder / "python"
    redirector.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    redirector.chmod(0o755)
    machine.at_python_start(f"sys.executable = {str(redirector)!r}")


def attach_to_a_terminal(machine):
    """The launcher would inherit a `nohup` of the test run, and then rightly outlive the terminal."""
    code = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    machine.at_python_start(f"if 'explorer' in sys.orig_argv: {code}")


def configure_a_self_signed_certificate(machine, *more):
    """It is for another name than the one under which the server is reached."""
    key, certificate = machine.folder / "key.pem", machine.folder / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=example.invalid"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = {"keyfile": key, "certfile": certificate} | dict.fromkeys(more, certificate)
    config = Path(machine.environment["JUPYTER_CONFIG_DIR"], "jupyter_server_config.json")
    config.write_text(json.dumps({"ServerApp": {name: str(path) for name, path in files.items()}}))
    trust = ssl.create_default_context(cafile=certificate)
    trust.check_hostname = False
    return trust


def fetch(url, trust=None):
    with build_opener(ProxyHandler({}), HTTPSHandler(context=trust)).open(url, timeout=60) as response:
        return json.load(response)


def is_at_work(process):
    """A container may have nobody to collect a process that has ended."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop(launcher, *signals):
    """Send the signals, and see the launcher end quietly with everything that it started."""
    started = psutil.Process(launcher.pid).children(recursive=True)
    assert started
    for number in signals:
        launcher.send_signal(number)
        time.sleep(0.05)
    assert (launcher.wait(60), launcher.stderr.read()) == (0, "")
    deadline = time.monotonic() + 5
    while any(map(is_at_work, started)):
        assert time.monotonic() < deadline, list(filter(is_at_work, started))
        time.sleep(0.05)


def test_it_starts_on_an_awkward_machine_and_leaves_nothing_when_the_terminal_closes(machine):
    start_the_kernel_late(machine)
    leave_a_temporary_folder_from_the_kernel(machine)
    configure_tokens(machine)
    install_another_python3_kernel(machine)
    redirect_python(machine)
    attach_to_a_terminal(machine)
    with machine.launch() as launcher:
        url, token = address_of(launcher).split("doc/tree/explorer.ipynb")
        (cell,) = fetch(f"{url}api/contents/explorer.ipynb{token}")["content"]["cells"]
        assert WIDGET in cell["outputs"][0]["data"]
        assert cell["metadata"]["trusted"]
        assert [session["path"] for session in fetch(f"{url}api/sessions{token}")] == ["explorer.ipynb"]
        with pytest.raises(HTTPError, match="403"):
            fetch(f"{url}api/sessions")
        stop(launcher, signal.SIGHUP, signal.SIGHUP)
    assert machine.leftovers() == []


@pytest.mark.slow
def test_notebooks_that_the_user_wrote_in_stay(machine):
    (machine.work / "explorer.ipynb").write_text("An earlier one")
    with machine.launch() as launcher:
        assert "/explorer1.ipynb?" in address_of(launcher)
        notebook = nbformat.read(machine.work / "explorer1.ipynb", as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell("view.session"))
        nbformat.write(notebook, machine.work / "explorer1.ipynb")
        stop(launcher, signal.SIGTERM)
    assert (machine.work / "explorer.ipynb").read_text() == "An earlier one"
    assert (machine.work / "explorer1.ipynb").exists()


def test_ctrl_c_before_the_server_is_up_leaves_nothing(machine):
    redirect_python(machine)
    waiting = machine.folder / "waiting"
    machine.at_python_start(f"if 'jupyterlab' in sys.orig_argv: os.mkdir({str(waiting)!r}); time.sleep(60)")
    with machine.launch() as launcher:
        while not waiting.exists() and launcher.poll() is None:
            time.sleep(0.05)
        stop(launcher, signal.SIGINT)
    assert machine.leftovers() == []


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("jupyterlab", "JupyterLab did not start (It is broken)"),
        pytest.param(
            "ipykernel_launcher", "kernel did not start (it ended by itself)", marks=pytest.mark.slow
        ),
    ],
)
def test_a_program_that_cannot_start_is_named(machine, program, message):
    machine.at_python_start(f"if {program!r} in sys.orig_argv: os.write(2, b'It is broken'); os._exit(1)")
    with machine.launch() as launcher:
        assert launcher.wait(200) == 2
        assert message in launcher.stderr.read()
    assert machine.leftovers() == []


@pytest.mark.slow
def test_it_serves_under_the_users_own_certificate(machine):
    trust = configure_a_self_signed_certificate(machine)
    with machine.launch() as launcher:
        url, token = address_of(launcher).split("doc/tree/explorer.ipynb")
        assert url.startswith("https://")
        (cell,) = fetch(f"{url}api/contents/explorer.ipynb{token}", trust)["content"]["cells"]
        assert WIDGET in cell["outputs"][0]["data"]
        stop(launcher, signal.SIGTERM)
    assert machine.leftovers() == []


@pytest.mark.slow
def test_a_server_that_refuses_the_launcher_is_named_without_a_long_wait(machine):
    configure_a_self_signed_certificate(machine, "client_ca")
    with machine.launch() as launcher:
        assert launcher.wait(100) == 2
        assert "cannot be reached from here" in launcher.stderr.read()
    assert machine.leftovers() == []


@pytest.mark.slow
@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_kernel_that_dies_in_its_first_cell_is_named(machine, is_redirected):
    if is_redirected:
        redirect_python(machine)
    die = "lambda event, about: event == 'import' and about[0] == 'explorer' and os._exit(1)"
    machine.at_python_start(f"if 'ipykernel_launcher' in sys.orig_argv: sys.addaudithook({die})")
    with machine.launch() as launcher:
        assert launcher.wait(100) == 2
        assert "kernel died while it opened the explorer" in launcher.stderr.read()
    assert machine.leftovers() == []
