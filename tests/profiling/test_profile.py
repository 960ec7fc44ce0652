import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from explorer import Session
from explorer.cli.commands import main
from explorer.profiling.stopwatch import Stopwatch
from explorer.runtimes.runtime import Mode, NodeTime
from explorer.runtimes.scratch import ModelFile
from tests.profiling.test_sections import chain


def layers(body, number=3, width=8):
    """`body` leads from {x} to {y}, and has a weight {w} and two rows {b} and {s}."""
    lines = [body.format(**{n: f"{n}{i}" for n in "xwbstuv"}, y=f"x{i + 1}") for i in range(number)]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[N, L, {width}] x0) => (float[N, L, {width}] x{number}) {{ {" ".join(lines)} }}""")
    random = np.random.default_rng(0)
    for i in range(number):
        for name, shape in (("w", (width, width)), ("b", width), ("s", width)):
            array = random.normal(size=shape).astype(np.float32) / width
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{name}{i}"))
    return model


SCALED = "{t} = MatMul({x}, {w}) {u} = Add({t}, {b}) {v} = Mul({u}, {s}) {y} = Add(x0, {v})"
MISH = "{t} = Softplus({x}) {u} = Tanh({t}) {v} = Mul({x}, {u}) {y} = Max({v}, {x})"


def repeats(model, **options):
    return [(each.operators, each.sites) for each in Session(model, **options).profile().repeats]


def test_a_scaled_linear_layer_is_a_repeat_without_the_add_that_joins_it_to_the_rest():
    assert (["MatMul", "Add", "Mul"], 3) in repeats(layers(SCALED), rules=["hardswish"])


def test_an_activation_that_reads_its_input_twice_is_one_repeat():
    assert repeats(layers(MISH, 5)) == [(["Softplus", "Tanh", "Mul", "Max"], 5)]


def test_a_repeat_drafts_a_rule_that_fits_all_its_sites():
    session = Session(layers(MISH, 5))
    namespace = {}
    exec(session.draft_rule(session.profile().repeats[0].nodes, "Mish"), namespace)
    session.add_rules(namespace["Mish"])
    assert len(session.matches("mish")) + len(session.blocked("mish")) == 5


def test_what_a_match_holds_is_no_repeat():
    gate = "{t} = HardSigmoid<alpha=0.16666667, beta=0.5>({x}) {y} = Mul({x}, {t})"
    assert repeats(layers(gate)) == []
    assert repeats(layers(gate), rules=["gelu"]) == [(["HardSigmoid", "Mul"], 3)]


def test_nor_is_what_a_match_would_hold_once_others_are_accepted():
    body = "{t} = Neg({b}) {u} = Sin({t}) {v} = Cos({u}) {y} = Add({x}, {v})"
    session = Session(layers(body))
    assert session.profile().repeats == []
    assert not session.decisions


def test_the_time_goes_to_the_nodes_that_take_it():
    profile = Session(layers(SCALED, width=768)).profile()
    assert profile.operators[0][:2] == ("MatMul", 3)
    assert {cost.operator: cost.nodes for cost in profile.operators} == {"MatMul": 3, "Add": 6, "Mul": 3}
    assert profile.shapes == {"x0": (1, 64, 768)}


class Fusing:
    """Its default session keeps the MatMul, and runs the rest as one kernel of its own name."""

    name, modes = "Fusing", (Mode.OPTIMISER_OFF, Mode.DEFAULT_SESSION)

    def load(self, file, mode, *, profile=False):
        names = {node.op_type: node.name for node in onnx.load(file).graph.node}
        alone = {names["MatMul"]: 50, names["Neg"]: 20, names["Add"]: 3, names["Mul"]: 1}
        fused = {f"{names['MatMul']}/Packed": 40, "kernel_7": 2}
        seconds = alone if mode is Mode.OPTIMISER_OFF else fused
        kernels = [NodeTime(name, "", each) for name, each in seconds.items()]
        return SimpleNamespace(run=lambda outputs, feed: [], node_seconds=lambda: kernels)


def test_a_fused_kernels_time_is_shared_among_the_nodes_that_work_on_data(tmp_path):
    model = layers("{t} = MatMul({x}, {w}) {u} = Neg({b}) {v} = Add({t}, {u}) {y} = Mul({v}, {s})", 1)
    times = Stopwatch(ModelFile.write(model, tmp_path), Fusing(), {}, []).times()
    shares = {name: seconds / times.run_seconds for name, seconds in times.by_output.items()}
    assert shares == pytest.approx({"t0": 40 / 42, "v0": 1.5 / 42, "x1": 0.5 / 42})


@pytest.mark.parametrize(
    "body",
    [
        "y = If(c) <then_branch = t () => (float[N, 99] b) { TWICE }, else_branch = e () => (float[N, 99] b) { TWICE }>",
        "a = local.F(x) y = local.F(a)",
    ],
)
def test_a_repeat_inside_a_subgraph_or_a_function_has_its_time(body):
    twice = "p = Sin(x) q = Cos(p) r = Sin(q) b = Cos(r)"
    function = f'<domain: "local", opset_import: ["" : 17]> F (x) => (b) {{ {twice} }}' * ("local" in body)
    model = f"""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[N, 99] x, bool c) => (float[N, 99] y) {{ {body.replace("TWICE", twice)} }} {function}"""
    profile = Session(model).profile({"x": np.ones((999, 99), np.float32), "c": np.array(True)})
    assert sum(cost.seconds for cost in profile.operators) == pytest.approx(profile.seconds)
    assert 0 < profile.repeats[0].seconds <= profile.seconds


def test_the_text_leaves_out_the_smallest_sections():
    names = [f"/layer{min(i, 14)}/Relu_{i}" for i in range(20)]
    model = chain(["Relu"] * 19 + ["Unknown"], names.__getitem__)
    model.graph.node[-1].domain = model.opset_import.add(domain="custom", version=1).domain
    assert "layer14  6 nodes\n  and 5 more" in repr(Session(model).profile())


def test_your_inputs_set_the_sizes():
    profile = Session(layers(MISH)).profile({"x0": np.ones((3, 2, 8), np.float32)})
    assert profile.shapes == {"x0": (3, 2, 8)}


def test_a_model_that_does_not_run_has_counts_and_says_why_it_has_no_times():
    model = layers("{t} = custom.Thing({x}) {y} = Relu({t})")
    model.opset_import.add(domain="custom", version=1)
    profile = Session(model).profile(gains=True)
    assert profile.seconds is None
    assert [tuple(cost) for cost in profile.operators] == [("Relu", 3, None), ("custom.Thing", 3, None)]
    assert "There are no times, as ONNX Runtime refuses the model" in repr(profile)


def test_the_command_prints_the_same_and_measures_gains_on_request(tmp_path):
    onnx.save(layers(MISH.replace("Tanh({t})", "Identity({t})")), file := tmp_path / "model.onnx")
    found = json.loads(CliRunner().invoke(main, ["profile", str(file), "--json", "--gains"]).stdout)
    seconds = [each["seconds"] for each in found["operators"]]
    assert seconds == sorted(seconds, reverse=True)
    assert {each["operator"]: each["nodes"] for each in found["operators"]}["Softplus"] == 3
    assert [(each["operators"], each["sites"]) for each in found["repeats"]] == [(["Mul", "Max"], 3)]
    assert found["rules"][0]["gain"]["nodes_after"] == found["gain"]["nodes_before"] - 3
    assert (
        "Repeats that no rule covers\n  Mul, Max  3 sites"
        in CliRunner().invoke(main, ["profile", str(file)]).stdout
    )
