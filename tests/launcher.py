"""Running `rewrite-explorer` as a user does, with a Jupyter configuration of the test's own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager


def isolated(folder):
    """An environment in which Jupyter reads and writes only below `folder`, and fetches no news."""
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    folders = {name: folder / name.lower() for name in names}
    settings = folders["JUPYTERLAB_SETTINGS_DIR"] / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text(
        '{"fetchNews": "false", "checkForUpdates": false}'
    )
    folders["JUPYTER_CONFIG_DIR"].mkdir()
    config = {"LabApp": {"extension_manager": "readonly", "expose_app_in_browser": True}}
    (folders["JUPYTER_CONFIG_DIR"] / "jupyter_lab_config.json").write_text(json.dumps(config))
    return os.environ | {name: str(path) for name, path in folders.items()}


@contextmanager
def launched(work, environment, *arguments, python=sys.executable):
    """The launcher's process, started in the folder `work`."""
    command = [python, "-m", "explorer", *arguments, "--no-browser", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=work, env=environment, **pipes) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def address_of(launcher):
    for line in launcher.stdout:
        if "http" in line:
            return line.split()[-1]
    raise AssertionError(f"The launcher ended without an address: {launcher.stderr.read()}")
