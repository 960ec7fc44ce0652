"""`rewrite-explorer challenge`."""

import json
import runpy

import onnx
import pytest
from click.testing import CliRunner

from explorer.cli.commands import main
from tests.challenging import careless_rules

RULE = """
from explorer import Rule, Tensor, op

class DropsAbs(Rule):
    x = Tensor()
    pattern = op.Abs(-x)

    def replacement(self):
        return %s
"""


def run(*arguments):
    return CliRunner().invoke(main, ["challenge", *map(str, arguments)])


def test_it_exits_with_0_only_if_every_rule_holds():
    result = run("fold_gemm", "--seconds", 0.2)
    assert (result.exit_code, result.output.split(" at ")[0]) == (0, "fold_gemm holds")
    assert run("fold_gemm", "--seconds", 0).exit_code == 1
    assert run("no_such_rule").exit_code == 2
    assert run("fold_gemm", "--from", "no.onnx").exit_code == 2


def test_it_saves_counterexamples_and_overwrites_nothing(tmp_path):
    (tmp_path / "test_merge_transposes.py").write_text("mine")
    result = run(careless_rules.__file__, "--save", tmp_path, "--json", "--seconds", 2)
    rows = json.loads(result.stdout)
    assert (result.exit_code, [row["verdict"] for row in rows]) == (1, ["fails"] * 4)
    for row in rows:
        model, test = row["counterexample"]["files"]
        onnx.checker.check_model(model, full_check=True)
        onnx.parser.parse_model(row["counterexample"]["model"])
        assert test.endswith(".py")
    assert (tmp_path / "test_merge_transposes.py").read_text() == "mine"
    assert "'merge_transposes'" in (tmp_path / "test_merge_transposes_2.py").read_text()


def test_a_saved_test_runs_as_it_is_and_from_anywhere(tmp_path, monkeypatch):
    rules = tmp_path / "project" / "mine.py"
    rules.parent.mkdir()
    rules.write_text(RULE % "self.x")
    monkeypatch.chdir(rules.parent)
    run("mine.py", "--save", "found")
    moved = rules.parent.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    test = runpy.run_path(moved / "found" / "test_drops_abs.py")["test_the_counterexample_is_mended"]
    with pytest.raises(AssertionError, match="drops_abs fails after 1 site"):
        test()
    (moved / "mine.py").write_text(RULE % "op.Abs(self.x)")
    test()
