from pathlib import Path

import onnx
import pytest

from tests.helpers import cli
from tests.rules.judge import judge, load_case

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/*.onnxtxt"))
TARGET_CASES = sorted((Path(__file__).parents[1] / "target-cases").glob("*/*.onnxtxt"))


def test_no_case_is_lost():
    assert len(CASES) >= 109


@pytest.mark.parametrize("case", CASES + TARGET_CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_case_through_the_command_line(case, tmp_path):
    options = ["--target", "24"] if case in TARGET_CASES else ["--opset", "auto"]
    onnx.save(load_case(case).model, source := tmp_path / "in.onnx")
    result = cli("apply", source, "-o", out := tmp_path / "out.onnx", *options)
    assert result.exit_code == 0, result.output
    assert judge(case, onnx.load(out)) is None


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.parent.name == "groupnorm" and c.stem != "expanded_ones"],
    ids=lambda path: path.stem,
)
def test_groupnorm_case_with_the_runtimes_own_operator(case, tmp_path):
    rules = ["--rule", "groupnorm_silu", "--rule", "groupnorm_ort"]
    assert cli("apply", case, "-o", out := tmp_path / "out.onnx", *rules).exit_code == 0
    verdict = judge(case, onnx.load(out))
    assert verdict == ("InstanceNormalization should be gone, found 1." if "rank3" in case.stem else None)
