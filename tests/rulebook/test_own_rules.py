"""A user's rules get all that the built-in ones get."""

import subprocess
import sys

import onnx
import pytest

from explorer import Const, ExplorerError, Rule, Session, Tensor, op, require
from explorer.rulebook.catalog import Catalog, installed
from explorer.rulebook.rule import proposer_of, rule_of
from tests.helpers import cli, hardswish, model, ops

SOFTPLUS = '''
from explorer import Rule, Tensor, op

class Softplus(Rule):
    """log(exp(x) + 1) is Softplus."""
    x = Tensor()
    pattern = op.Log(op.Exp(x) + 1)
    def replacement(self):
        return op.Softplus(self.x)
'''
MODEL = model("e = Exp(x) s = Add(e, one) y = Log(s)", constants="float one = {1}")


def cell(source):
    """As a notebook runs it."""
    exec(source, namespace := {"__name__": "__main__"})
    return namespace


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = Tensor()", "x, spare = Tensor(), Tensor()", "never binds the hole 'spare'"),
        ("op.Exp", "op.Expp", "ONNX has no operator 'Expp'; did you mean 'Exp'"),
        (
            "op.Exp(x)",
            "op.Softmax(x, axes=1)",
            "Softmax has no input or attribute 'axes'; did you mean 'axis'",
        ),
        ("op.Exp(x)", "op.Exp(x, x)", "Exp cannot take 2 inputs"),
        ("x = Tensor()", "x = Tensor", r"write Tensor\(\)"),
        ("pattern =", "patern =", "needs a pattern"),
        ("def replacement", "def rewrite", "has no replacement"),
        ("x = Tensor()", "x = name = Tensor()", "uses 'name', which every rule has"),
    ],
)
def test_a_rule_that_is_wrong_in_itself_fails_when_defined(old, new, message):
    with pytest.raises(ExplorerError, match=message):
        cell(SOFTPLUS.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_rules_from_a_file(tmp_path, encoding):
    (rules := tmp_path / "mine.py").write_text(SOFTPLUS, encoding, newline="\r\n")
    onnx.save(MODEL, source := tmp_path / "in.onnx")
    assert (
        cli(
            "apply", source, "-o", out := tmp_path / "out.onnx", "--rules", rules, "--rule", "softplus"
        ).exit_code
        == 0
    )
    assert ops(onnx.load(out)) == {"Softplus": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x = 1", "defines no rule"),
        (b"\n\n1 / 0", "mine.py, line 3 raised ZeroDivisionError"),
        (b"def (", "mine.py, line 1 raised SyntaxError"),
        (SOFTPLUS.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_rule_file_names_its_fault(tmp_path, data, message):
    (rules := tmp_path / "mine.py").write_bytes(data)
    with pytest.raises(ExplorerError, match=message):
        Session(MODEL, rules)


def test_rules_from_an_entry_point(tmp_path):
    (tmp_path / "their_rules.py").write_text(SOFTPLUS)
    (info := tmp_path / "their_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: their-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[onnx_rewrite_explorer.rules]\ntheirs = their_rules\n")
    onnx.save(MODEL, tmp_path / "in.onnx")
    done = subprocess.run(
        [sys.executable, "-m", "explorer", "scan", "in.onnx"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "softplus, 1 ready" in done.stdout


def test_running_the_cell_again_replaces_the_rule_and_its_accepted_rewrites():
    session = Session(MODEL, cell(SOFTPLUS.replace("op.Softplus", "op.Relu"))["Softplus"])
    session.accept_all()
    cell(SOFTPLUS)
    with pytest.warns(
        UserWarning, match="the rule softplus changed, 1 accepted rewrite was run again: 1 agrees"
    ):
        assert ops(session.to_proto()) == {"Softplus": 1}
    cell(SOFTPLUS.replace("op.Softplus", "op.Abs"))
    with pytest.warns(UserWarning, match="the rule softplus changed, and the rewrite now differs"):
        assert session.to_proto() == MODEL
    session.accept_all()
    cell(SOFTPLUS.replace("+ 1", "+ 2"))
    with pytest.warns(UserWarning, match="1 decision no longer applies"):
        assert session.to_proto() == MODEL
    assert str(session.why_not("softplus")[0].differences[0]) == "The operand of s is 1; the rule needs 2."


def test_a_rule_that_names_itself_means_its_new_definition():
    source = SOFTPLUS.replace(
        "op.Softplus(self.x)", "op.Softplus(self.x) if self.spelled(Softplus.x) else self.x"
    )
    session = Session(MODEL, (namespace := cell(source))["Softplus"])
    session.accept_all()
    exec(source, namespace)
    assert ops(session.to_proto()) == {"Softplus": 1}


def test_an_exception_shows_at_its_match_and_harms_nothing_else():
    class Touchy(Rule):
        x = Tensor()
        pattern = op.Neg(x)

        @require("it has a second axis")
        def wide(self):
            return self.x.shape[1] > 1

        def replacement(self):
            return self.x * -1

    body = f"a = Neg(x) b = Neg(v) {hardswish()}"
    session = Session(model(body, "float[2,4] x, float[2] v"), ["all", Touchy])
    (blocked,) = session.blocked()
    assert "it raised IndexError: tuple index out of range, at test_own_rules.py:" in blocked.reasons[0]
    assert blocked.checks[1].source.endswith("return self.x.shape[1] > 1")
    assert session.accept_all() == 2


def test_rules_that_undo_each_other_end_with_an_error_and_change_nothing():
    class There(Rule):
        x = Tensor()
        pattern = op.Neg(x)

        def replacement(self):
            return self.x * -1

    class Back(Rule):
        x = Tensor()
        pattern = x * -1

        def replacement(self):
            return -self.x

    class Grows(There):
        def replacement(self):
            return op.Neg(op.Neg(op.Neg(self.x)))

    for rules, message in (([There, Back], "back and there keep undoing"), ([Grows], "grows keeps matching")):
        session = Session(proto := model("y = Neg(x)"), rules)
        with pytest.raises(ExplorerError, match=message):
            session.accept_all()
        assert (session.to_proto(), session.decisions, len(session.matches())) == (proto, [], 1)


def test_a_condition_cannot_change_the_weights():
    class Vandal(Rule):
        x, c = Tensor(), Const()
        pattern = x + c

        def replacement(self):
            self.c.array[...] = 0

    session = Session(MODEL, [Vandal])
    assert "read-only" in session.blocked()[0].reasons[0]


@pytest.mark.parametrize(
    "rule", [*map(rule_of, installed()), cell(SOFTPLUS)["Softplus"]], ids=lambda rule: rule.name
)
def test_every_rule_has_a_valid_example_that_matches_and_agrees(rule):
    onnx.checker.check_model(example := rule.example(), full_check=True)
    (match,) = Session(example, Catalog.showing(proposer_of(rule))).matches()
    assert match.compare(atol=rule.approximates or None).verdict == "agrees"
    assert "<svg" in rule._repr_html_()
    assert str(rule).startswith(f"{rule.name}: ")
