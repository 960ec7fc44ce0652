import sys

import onnx
import pytest
from click.testing import CliRunner

from explorer.cli.commands import main
from explorer.cli.terminal import showing_progress

MODEL = """
<ir_version: 8, opset_import: ["" : 14]>
g (float[2] x) => (float[2] y) { y = Relu(x) }
"""
RULES = """
from explorer import Rule, Tensor, op

class 整流(Rule):
    x = Tensor()
    pattern = op.Relu(x)

    def replacement(self):
        return op.Max(self.x, 0.0)
"""


@pytest.mark.parametrize(
    ("encoding", "node", "rule"), [("cp1252", r"\u8282\u70b9é", r"\u6574\u6d41"), ("utf-8", "节点é", "整流")]
)
def test_names_that_a_pipe_cannot_encode_are_escaped(tmp_path, encoding, node, rule):
    model = onnx.parser.parse_model(MODEL)
    model.graph.node[0].name = "节点é"
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "mine.py").write_text(RULES, "utf-8")
    arguments = ["scan", str(tmp_path / "m.onnx"), "--rules", str(tmp_path / "mine.py")]
    result = CliRunner(charset=encoding).invoke(main, arguments, catch_exceptions=False)
    assert f"at {node}" in result.stdout
    assert result.stdout.count(rule) == 2  # In the table, and above its sites.


def test_a_name_in_the_line_of_progress_stays_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress("Timing what [/x]\a buys"):
        pass
    assert "Timing what [/x]\ufffd buys" in capsys.readouterr().err
