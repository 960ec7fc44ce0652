"""Work that is left undone until something needs it."""

import subprocess
import sys
from itertools import pairwise

import onnx
import onnx_shape_inference

from explorer import Rule, Session, Tensor, op, require
from explorer.api.session import review_of
from explorer.rulebook.checks import State
from tests.helpers import NORM, hardswish, layernorm, model


def test_a_rule_is_not_asked_while_only_others_are_wanted():
    asked = []

    class Shy(Rule):
        x = Tensor()
        pattern = op.Relu(x)

        @require("it is asked")
        def is_asked(self):
            asked.append(self.x.name)
            return True

        def replacement(self):
            return op.Abs(self.x)

    session = Session(model(hardswish(y="h") + "y = Relu(h)"), ["all", Shy])
    session.accept(*session.matches("hardswish"))
    assert (session.accept_all("hardswish"), asked) == (0, [])
    assert [match.rule for match in session.matches("shy")] == ["shy"]
    assert asked == ["h"]


def test_no_symbolic_inference_is_needed_where_onnx_loses_the_rank(monkeypatch):
    ran = []
    monkeypatch.setattr(onnx_shape_inference, "infer_symbolic_shapes", lambda *_, **__: ran.append(True))
    spectrum = "s = STFT(x, step, , length)"
    norm = layernorm("s").replace("last", "fourth").replace("scale)", "two)").replace("bias", "six")
    constants = f"{NORM}, int64[1] fourth = {{3}}, int64 step = {{2}}, int64 length = {{4}}"
    proto = model(spectrum + norm, "float[1,N] x", "float[A,B,C,D] y", constants)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    session = Session(proto)
    assert session.accept_all("layernorm") == 2
    assert not ran


def test_apply_imports_nothing_that_only_other_work_needs(tmp_path):
    onnx.save(model(hardswish(), opset=13), source := tmp_path / "in.onnx")
    arguments = ["apply", source, "-o", tmp_path / "out.onnx", "--target", "24"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "explorer", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "onnx" in imported
    assert imported.isdisjoint({"onnx_ir", "sympy", "pydantic", "rich", "onnx.reference", "jinja2"})
    assert imported.isdisjoint(
        {"explorer.changes", "explorer.review.why", "explorer.matching.search.near_misses"}
    )


def test_the_first_ready_match_is_found_without_judging_the_others():
    judged = []

    class Counted(Rule):
        x = Tensor()
        pattern = op.Neg(op.Neg(x))

        @require("it is not the first")
        def is_later(self):
            judged.append(self.x.name)
            return self.x.name != "x"

        def replacement(self):
            return self.x

    session = Session(model("a = Neg(x) b = Neg(a) c = Neg(b) d = Neg(c) y = Neg(d)"), [Counted])
    review = review_of(session)
    first = review.index.first(State.READY, *review.catalog)
    assert judged == ["x", "a"]
    assert session.matches()[0].id == first.id
    assert (len(session.matches()), len(session.blocked())) == (3, 1)


def swishes(count):
    names = ["x", *(f"v{i}" for i in range(1, count)), "y"]
    return " ".join(f"s{x} = Sigmoid({x}) {y} = Mul({x}, s{x})" for x, y in pairwise(names))


def test_one_waiting_match_is_enough_to_choose_the_opset():
    judged = []

    class Counted(Rule):
        opset = 24
        x = Tensor()
        pattern = x * op.Sigmoid(x)

        @require("it is asked")
        def is_asked(self):
            judged.append(self.x.name)
            return True

        def replacement(self):
            return op.Swish(self.x)

    assert Session(model(swishes(4), opset=17), [Counted], target=24).accept_all() == 4
    assert judged.count("x") > judged.count("v3")


def test_the_first_waiting_match_is_none_that_was_rejected():
    session = Session(model(swishes(3), opset=17), ["swish"], target=24)
    session.reject(session.blocked()[0])
    session.upgrade(18)  # Now the rule has not been asked yet.
    review = review_of(session)
    assert review.index.first(State.WAITING, *review.catalog).site.root.first_output_name == "v2"
    assert session.accept_all() == 2
    assert [node.op_type for node in session.to_proto().graph.node] == ["Sigmoid", "Mul", "Swish", "Swish"]


def test_a_fusion_that_an_upgrade_uncovers_is_served_though_the_first_match_gives_no_guess():
    class Half(Rule):
        x = Tensor()
        pattern = op.Mul(x, 0.5)

        def replacement(self):
            return op.Div(self.x, 2)

    class SpoilsTheNorm(Rule):
        x, z = Tensor(), Tensor()
        pattern = op.Div(x, op.Sqrt(z))

        def replacement(self):
            return op.Div(self.x, op.Pow(self.z, 0.5))

    def gelu(x, y):
        return f"{y}d = Div({x}, r) {y}e = Erf({y}d) {y}a = Add({y}e, one) {y}m = Mul({x}, {y}a) {y} = Mul({y}m, h) "

    norm = "p = Pow(k, two) v = local.Mean<axes = [-1]>(p) a = Add(v, eps) q = Sqrt(a) y = Div(k, q)"
    proto = model(
        gelu("x", "u") + gelu("u", "k") + norm,
        constants="float r = {1.4142135}, float one = {1}, float h = {0.5}",
        opset=17,
        functions='<domain: "local", opset_import: ["" : 17]> '
        "Mean <axes> (x) => (y) { y = ReduceMean<axes: ints = @axes>(x) }",
    )
    session = Session(proto, ["gelu", "rmsnorm", SpoilsTheNorm, Half], target=24)
    session.reject(session.matches("half")[0])
    session.accept_all()
    assert session.opset == 23
    assert [node.op_type for node in session.to_proto().graph.node][5:] == ["Gelu", "RMSNormalization"]


def test_sessions_that_are_dropped_are_freed_without_asking_the_collector():
    script = """if True:
        import gc, sys
        from explorer import Session
        from tests.helpers import chain

        def blocks_after(sessions):
            for _ in range(sessions):
                Session(proto).matches()
            return sys.getallocatedblocks()

        proto = chain(500)
        blocks_after(1)
        gc.collect()  # Or that one might go while the next is being measured.
        before = blocks_after(0)
        kept = Session(proto)
        kept.matches()
        one = blocks_after(0) - before
        print((blocks_after(60) - before) / one)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert 0 < float(done.stdout) < 30


class Largest(Rule):
    x = Tensor()
    pattern = op.Relu(op.Abs(op.Neg(x)))

    def replacement(self):
        return op.Abs(self.x)


class Middle(Rule):
    yields_to = ("largest",)
    x = Tensor()
    pattern = op.Relu(op.Abs(x))

    def replacement(self):
        return op.Abs(self.x)


def test_accepting_one_rule_heeds_a_rule_that_it_gives_way_to_only_through_another():
    class Small(Rule):
        yields_to = ("middle",)
        x = Tensor()
        pattern = op.Relu(x) | op.Sub(0, x)

        def replacement(self):
            return op.Max(self.x, 0) if self.pattern.op == "Relu" else op.Neg(self.x)

    session = Session(model("n = Sub(zero, x)\n a = Abs(n)\n y = Relu(a)"), [Largest, Middle, Small])
    assert (session.accept_all("small"), session.matches("small")) == (2, [])


def test_the_first_match_of_a_rule_that_gives_way_is_none_that_it_has_to_give_up():
    proto = model("a = Neg(x) b = Abs(a) c = Relu(b) d = Abs(c) e = Relu(d) f = Abs(e) y = Relu(f)")
    session = Session(proto, [Middle, Largest])
    review = review_of(session)
    first = review.index.first(State.READY, review.catalog.by_name["middle"])
    assert first.site.root.first_output_name == "e"
    assert session.matches("middle")[0].id == first.id
