"""Installed outside the checkout, the package works, also with the lowest versions that it allows."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.browser.jupyter import Tab, browser
from tests.helpers import model, ops
from tests.launcher import address_of, isolated, launched
from tests.real.models import fetch

ROOT = Path(__file__).parents[1]
CHECK = """
import explorer, explorer.rules, importlib.util, onnx, sys
assert all(module.__file__.startswith(sys.argv[1]) for module in (explorer, explorer.rules))
assert importlib.util.find_spec("rules") is None
view = explorer.explore()
assert "export class View" in view._esm
assert "<svg" in view._areas["stage"]
onnx.save(view.session.to_proto(), "demo.onnx")
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def copy_of_the_source(folder):
    for name in ("explorer", "rules", "notebooks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_install(tmp_path, route):
    """Its dependencies are borrowed from this environment."""
    source, site, pip = (
        copy_of_the_source(tmp_path / "source"),
        tmp_path / "site",
        [sys.executable, "-m", "pip"],
    )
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
    assert "13 rewrites" in run(
        site / "bin/rewrite-explorer", "apply", "demo.onnx", "-o", "out.onnx", "--opset", "auto", **elsewhere
    )
    lessons = list((ROOT / "notebooks").glob("*.ipynb"))
    assert run(site / "bin/rewrite-explorer", "lessons", **elsewhere).count("Copied") == len(lessons)


USE_IT = """
import onnx
from explorer import Session, explore
from explorer.demo import demo_model
from explorer.views import html
for name in html._environment().list_templates():
    html._environment().get_template(name)
assert "<svg" in explore()._areas["stage"]
onnx.save(demo_model(), "demo.onnx")
onnx.save(demo_model(), "apart.onnx", save_as_external_data=True, size_threshold=64)
from explorer.runtimes.ort_tried_kernels import tried
assert "com.microsoft.BiasGelu" in {kernel.op for kernel in tried()}  # As a build for GPUs is asked.
for rule in Session("demo.onnx").rules:
    assert "<svg" in rule._repr_html_() or not hasattr(rule, "pattern"), rule
"""


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, **options)


def command(python, line, folder):
    return subprocess.run(
        [python, "-m", "explorer", *line.split()], capture_output=True, text=True, cwd=folder
    )


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    """The interpreter of an environment that has each dependency at its lower bound.

    It is filled as the README says for one that has its own ONNX Runtime, and gets that only afterwards.
    """
    folder = tmp_path_factory.mktemp("lowest")
    python = folder / "env/bin/python"
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    bounds = dict(re.match(r"([\w-]+)[>=]=([\d.]+)", each).groups() for each in dependencies)
    (folder / "bounds.txt").write_text("".join(f"{name}=={version}\n" for name, version in bounds.items()))
    install = ["pip", "install", "--python", python, "--constraint", folder / "bounds.txt"]
    uv("venv", "--python", sys.executable, folder / "env")
    uv(*install, "--excludes", "-", copy_of_the_source(folder / "source"), input="onnxruntime")
    onnx.save(demo_model(), folder / "demo.onnx")
    without = command(python, "apply demo.onnx -o out.onnx --verify", folder)
    assert without.returncode and "run `pip install onnxruntime`" in without.stdout + without.stderr
    assert "Traceback" not in without.stderr
    uv(*install, "onnxruntime")
    return python


@pytest.mark.slow
def test_the_commands_work_with_the_lowest_versions(lowest, tmp_path):
    run(lowest, "-c", USE_IT, cwd=tmp_path)
    shutil.copy(fetch("minilm"), tmp_path / "minilm.onnx")
    for name, (opset, node) in {
        "resize": (10, 'Resize<mode = "linear">(x, scales)'),
        "upsample": (9, "Upsample(x, scales)"),
    }.items():
        old = model(
            f"y = {node}", outputs="float[2,10] y", constants="float[2] scales = {1, 2.5}", opset=opset
        )
        onnx.save(old, tmp_path / f"{name}.onnx")
    for line, expected in {
        "apply resize.onnx -o out.onnx --opset 18 --verify": "agree",
        "apply upsample.onnx -o out.onnx --opset 18 --verify": "agree",
        "apply apart.onnx -o out.onnx --target 21 --verify": "agree",
        "apply minilm.onnx -o out.onnx --target onnxruntime --verify": "agree",
        "apply minilm.onnx -o out.onnx --target 23 --verify": "agree",
        "diff demo.onnx --optimizer onnxruntime": "agree",
        "why demo.onnx hardswish": "almost",
        "report demo.onnx -o report.html": "report.html",
        "lessons": "copied",
    }.items():
        done = command(lowest, line, tmp_path)
        assert done.returncode == 0 and expected in done.stdout.lower(), (line, done.stdout, done.stderr)
    result = onnx.load(tmp_path / "out.onnx")
    assert (ops(result)["LayerNormalization"], ops(result)["Attention"], ops(result)["Gelu"]) == (13, 6, 6)


@pytest.mark.slow
def test_a_review_in_the_browser_works_with_the_lowest_versions(lowest, tmp_path):
    with browser() as chromium, launched(tmp_path, isolated(tmp_path), python=lowest) as launcher:
        tab = Tab(chromium)
        tab.page.goto(address_of(launcher))
        expect(screen := tab.page.locator(".rx:popover-open")).to_contain_text("What to try next")
        tab.press("r", "a", "d", "d", "j", "a")
        tab.page.reload()
        expect(screen).to_contain_text("1 accepted, 0 rejected")
        tab.press("r")
        expect(screen).to_contain_text("1 accepted, 1 rejected")
        expect(screen).to_contain_text("grees")
        tab.close()
        launcher.terminate()
        assert (launcher.wait(60), launcher.stderr.read()) == (0, "")
