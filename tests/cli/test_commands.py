import json
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from explorer.cli.commands import main
from explorer.demo import demo_model
from tests.helpers import cli, hardswish, model, ops, renamed


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(demo_model(), "demo.onnx")
    return "demo.onnx"


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands)], ids=str)
def test_help_shows_examples(command):
    assert "Examples:\n    rewrite-explorer" in cli(*command, "--help").output


def test_help_imports_no_onnx():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "explorer", "--help"], capture_output=True, text=True
    )
    assert "Usage:" in done.stdout and "click" in done.stderr
    assert "onnx" not in done.stderr.replace("onnx_rewrite_explorer", "") and "numpy" not in done.stderr


def test_lessons_ends_with_a_command_that_needs_no_path(tmp_path):
    folder = tmp_path / "my lessons"
    command = shlex.split(cli("lessons", str(folder)).output.splitlines()[-1])
    assert command[:3] == [sys.executable, "-m", "jupyterlab"] and command[-1] == str(folder)


def test_scan(demo):
    text = cli("scan", demo).output
    assert "hardswish, 3 ready\n  at /stem/act/Div" in text
    assert "Needs: opset 21 (the model is at 17)" in text
    found = json.loads(cli("scan", demo, "--json", "--rule", "groupnorm").output)
    assert [(m["rule"], m["needs_opset"]) for m in found["matches"] + found["blocked"]] == [
        ("groupnorm_ort", None),
        ("groupnorm", 21),
    ]


def test_apply_takes_a_family_and_says_what_waits(demo):
    assert cli(
        "apply", demo, "-o", "out.onnx", "--rule", "layernorm", "--rule", "groupnorm"
    ).output.splitlines() == [
        "Wrote out.onnx at opset 17, with 4 rewrites:",
        "      2  layernorm",
        "      2  layernorm_bias",
        f"Nodes: 57 → 41. Bytes: {Path(demo).stat().st_size:,} → {Path('out.onnx').stat().st_size:,}.",
        "Left 1 match waiting for a newer opset: 1 groupnorm. If your runtime has opset 21, add --target 21.",
    ]
    assert set(ops(onnx.load("out.onnx")) - ops(demo_model())) == {"LayerNormalization"}


def test_apply_writes_a_model_even_when_nothing_matches(tmp_path):
    onnx.save(proto := model("y = Relu(x)"), source := tmp_path / "in.onnx")
    assert cli("apply", source, "-o", tmp_path / "out.onnx", "--opset", "auto").exit_code == 0
    assert onnx.load(tmp_path / "out.onnx") == proto


def test_why(demo):
    sentence = "The max of /block3/act/Clip is 5; the rule needs 6."
    assert f"(1) {sentence}" in cli("why", demo, "hardswish").output
    best = json.loads(cli("why", demo, "--at", "block3_gate", "--json").output)["near_misses"][0]
    assert (best["rule"], best["differences"]) == (
        "hardswish",
        [{"kind": "wrong constant", "node": "/block3/act/Clip", "text": sentence}],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scan none.onnx", "There is no file 'none.onnx'; check the path."),
        ("none.onnx", "There is no file 'none.onnx'; check the path."),
        ("scna", "There is no file or command 'scna'; did you mean 'scan'?"),
        ("scan empty.onnx", "is empty"),
        ("apply demo.onnx -o out.onnx --rule hardswsh", "did you mean 'hardswish'"),
        ("why demo.onnx lstm", "choose from hardswish, layernorm, groupnorm, zero_bias, fill"),
        ("apply demo.onnx -o demo.onnx", "--overwrite-source"),
        ("report demo.onnx -o demo.onnx", "is a file of the source model"),
        ("apply demo.onnx -o none/out.onnx", "cannot be written"),
        ("apply demo.onnx -o .", "is a folder"),
        ("apply demo.onnx -o out.onnx --opset 5", "cannot go to 5"),
        ("apply demo.onnx -o out.onnx --recipe none.json", "cannot be read"),
        ("apply demo.onnx -o out.onnx --recipe r.json --rule fill", "leave out --rule"),
        ("scan demo.onnx --input-shape image=1x3x8x8", "write it as NAME=1,3,224,224"),
        ("scan demo.onnx --rules none.py", "There is no rule file"),
        ("compare demo.onnx empty.onnx", "is empty"),
        ("compare demo.onnx demo.onnx --timeout nan", "is no time limit"),
        ("lessons demo.onnx", "cannot be written"),
    ],
)
def test_bad_input_gets_one_sentence_and_status_2(demo, tmp_path, arguments, message):
    (tmp_path / "empty.onnx").touch()
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert {file.name for file in tmp_path.iterdir()} == {demo, "empty.onnx"} and onnx.load(
        demo
    ) == demo_model()


def test_a_name_cannot_steer_the_terminal(tmp_path):
    onnx.save(renamed(model(hardswish()), {"y": "\x1b]0;title\x07[red]y"}), source := tmp_path / "in.onnx")
    assert "at \ufffd]0;title\ufffd[red]y" in cli("scan", source).output
