"""Installed outside the checkout, the package works. Its dependencies are borrowed from this environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECK = """
import explorer, explorer.rules, importlib.util, onnx, sys
assert all(module.__file__.startswith(sys.argv[1]) for module in (explorer, explorer.rules))
assert importlib.util.find_spec("rules") is None
view = explorer.explore()
assert "export class View" in view._esm
assert "<svg" in view._regions["stage"]
onnx.save(view.session.to_proto(), "demo.onnx")
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_install(tmp_path, route):
    source, site, pip = tmp_path / "source", tmp_path / "site", [sys.executable, "-m", "pip"]
    for name in ("explorer", "rules", "notebooks"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
            run("git", *command, cwd=source)
        package = f"git+{source.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", site, package)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    run(sys.executable, "-c", CHECK, site, **elsewhere)
    assert "12 rewrites" in run(
        site / "bin/rewrite-explorer", "apply", "demo.onnx", "-o", "out.onnx", "--opset", "auto", **elsewhere
    )
    assert run(site / "bin/rewrite-explorer", "lessons", **elsewhere).count("Copied") == 12


COMPILE_TEMPLATES = """
import explorer, jinja2, sys
from explorer.views import html
assert jinja2.__file__.startswith(sys.argv[1])
for name in html._environment().list_templates():
    html._environment().get_template(name)
assert "<svg" in explorer.explore()._regions["stage"]
"""


@pytest.mark.slow
def test_the_oldest_jinja_that_we_allow_reads_every_template(tmp_path):
    oldest = re.search(r'"jinja2>=([\d.]+)"', (ROOT / "pyproject.toml").read_text("utf-8"))[1]
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, f"jinja2=={oldest}")
    run(sys.executable, "-c", COMPILE_TEMPLATES, tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
