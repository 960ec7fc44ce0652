"""Every package that the product imports is declared, even if another one happens to bring it along."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    extras = PROJECT["optional-dependencies"]
    optional = [requirement for name in extras.keys() - {"dev"} for requirement in extras[name]]
    declared = set(map(distribution, PROJECT["dependencies"] + optional))
    providers = packages_distributions()
    undeclared = {
        package: str(file.relative_to(ROOT))
        for folder in ("explorer", "rules", "notebooks")
        for file in (ROOT / folder).rglob("*.py")
        for package in imported_packages(file)
        if package not in {"explorer", *sys.stdlib_module_names}
        and declared.isdisjoint(map(distribution, providers.get(package, [package])))
    }
    assert undeclared == {}


def test_every_dependency_has_a_tested_version():
    pinned = set(map(distribution, (ROOT / "constraints.txt").read_text("utf-8").split()))
    assert set(map(distribution, PROJECT["dependencies"])) <= pinned
