"""A site where a defining condition is false is no news, unless someone asks."""

import json

import onnx
from click.testing import CliRunner

from explorer import Const, Rule, Session, Tensor, op, require
from explorer.cli.commands import main

CONV = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 14]>
g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {2}, float[1] b = {0.5}> { y = Conv(x, w, b) }
""")


def test_an_ordinary_bias_is_explained_only_to_those_who_ask():
    session = Session(CONV)
    assert session.why_not() == []
    assert "zero_bias_conv" in [match.rule for match in session.blocked()]
    for answers in (session.why_not("zero_bias"), session.why_not("zero_bias", at="y")):
        assert str(answers[0]).startswith("zero_bias_conv does not apply at y:")
        assert "the bias is all zeros" in str(answers[0])
        assert "blocked" not in str(answers)


def test_commands_do_not_call_an_ordinary_bias_blocked(tmp_path):
    onnx.save(CONV, path := str(tmp_path / "m.onnx"))
    run = CliRunner().invoke
    assert "No rule matches" in run(main, ["scan", path]).stdout
    applied = run(main, ["apply", path, "-o", str(tmp_path / "out.onnx")]).stdout
    assert "Wrote" in applied
    assert "blocked" not in applied
    listed = json.loads(run(main, ["scan", path, "--json"]).stdout)["blocked"]
    assert "zero_bias_conv" in [match["rule"] for match in listed]


def test_a_defining_condition_that_crashes_is_shown():
    class Careless(Rule):
        x, w, b = Tensor(), Tensor(), Const()
        pattern = op.Conv(x, w, b)

        @require("the second bias is zero", defining=True)
        def is_zero(self):
            return self.b.array[1] == 0

        def replacement(self):
            return self.pattern.replace(B=None)

    assert "fits but is blocked" in str(Session(CONV, rules=[Careless]).why_not())
