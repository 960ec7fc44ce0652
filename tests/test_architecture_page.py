"""docs/architecture.md names files and shows code, and both have to be true."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import onnx

from explorer import Rule, Session, Tensor, op
from explorer.matching.authoring import holes
from tests.helpers import NORM, model

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_every_file_that_it_names_exists():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGE)
    folders = [ROOT, ROOT / "explorer", ROOT / "explorer/views"]
    assert len(paths) > 30
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def picture_of_the_folders():
    """Each layer from the top down, and the folders inside it, with the first line of each one's docstring."""
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
        "contracts"
    ][0]
    lines = []
    for layer in (ROOT / "explorer" / name for name in contract["layers"]):
        for file in sorted(layer.rglob("__init__.py"), key=lambda file: file.parent.parts):
            name = "  " * len(file.parent.relative_to(layer).parts) + f"{file.parent.name}/"
            lines.append(f"{name:<14}{ast.get_docstring(ast.parse(file.read_bytes())).splitlines()[0]}")
    return "\n".join(lines)


def test_its_picture_has_every_folder_in_its_layer():
    assert f"```text\n{picture_of_the_folders()}\n```" in PAGE


def test_a_type_name_has_one_meaning():
    """Only a public face in `api/` shares its name, with the thing that it shows."""
    homes = defaultdict(list)
    for file in set(ROOT.glob("explorer/**/*.py")) - set(ROOT.glob("explorer/api/*.py")):
        for name in re.findall(r"^(?:class )?([A-Z]\w*[a-z]\w*)(?:\(|:| = )", file.read_text("utf-8"), re.M):
            homes[name].append(file.name)
    assert homes["Region"] == ["region.py"]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_its_runtime_is_a_target_through_its_entry_point(tmp_path):
    section = PAGE.partition("## Adding a runtime")[2]
    (tmp_path / "negating.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    declared = tomllib.loads(re.search(r"```toml\n(.*?)```", section, re.DOTALL)[1])
    ((group, points),) = declared["project"]["entry-points"].items()
    (info := tmp_path / "negating-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: negating\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nnegating = {points['negating']}\n")
    onnx.save(model("y = Neg(x)"), tmp_path / "before.onnx")
    onnx.save(model("a = Neg(x) b = Neg(a) y = Neg(b)"), tmp_path / "after.onnx")
    command = re.search(r"    rewrite-explorer (.*)", section)[1].split()
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "explorer", *command],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert re.match(r"Agrees on \d+ inputs in Negating 1.0,", done.stdout), done.stderr


def test_its_kind_of_hole_matches_explains_and_has_an_example():
    namespace = dict(vars(holes))
    exec(re.search(r"```python\n(class Floats.*?)```", PAGE, re.DOTALL)[1], namespace)

    class Shift(Rule):
        x, offsets = Tensor(), namespace["Floats"]()
        pattern = op.Relu(x - offsets)

        def replacement(self):
            return op.Relu(self.x + [-offset for offset in self.offsets])

    (match,) = Session(model("d = Sub(x, bias) y = Relu(d)", constants=NORM), [Shift]).matches()
    assert match.compare().verdict == "agrees"
    misses = Session(model("d = Sub(x, two) y = Relu(d)"), [Shift]).why_not(Shift, at="d")
    assert str(misses[0].differences[0]).endswith("the rule needs a constant list of floats.")
    assert len(Session(Shift.example(), [Shift]).matches()) == 1
