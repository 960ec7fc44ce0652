import json

import numpy as np
import onnx
import onnx.inliner
import pytest
from onnx.reference import ReferenceEvaluator

from explorer import ExplorerError, Session
from explorer.graph.proto.inlining import inlined
from tests.helpers import assert_same_outputs, cli, model, ops

X = np.array([[-4, -2, 2, 4]] * 2, np.float32)
HEAD = '<domain: "local", opset_import: ["" : 13, "local" : 1]'
FUNCTIONS = f"""
{HEAD}> Leaky <a: float = 0.5> (v) => (r) {{ r = LeakyRelu<alpha: float = @a>(v) }}
{HEAD}> Plain <a> (v) => (r) {{ r = LeakyRelu<alpha: float = @a>(v) }}
{HEAD}> Forward <b> (v) => (r) {{ r = local.Leaky<a: float = @b>(v) }}
{HEAD}> Override <b: float = 0.25> (v) => (r) {{ r = local.Leaky<a: float = @b>(v) }}
{HEAD}> Branch <b> (v) => (r) {{
    yes = Constant<value = bool {{1}}>()
    r = If(yes) <then_branch = p () => (float[2,4] t) {{ t = local.Leaky<a: float = @b>(v) }},
                 else_branch = q () => (float[2,4] e) {{ e = Neg(v) }}>
}}
{HEAD}, overload: "a"> F <a: float = 2.0> (v) => (r) {{ r = LeakyRelu<alpha: float = @a>(v) }}
{HEAD}, overload: "b"> F (v) => (r) {{ r = Relu(v) }}
"""
SLOPES = {
    "y = local.Leaky(x)": 0.5,
    "y = local.Leaky<a = 3.0>(x)": 3,
    "y = local.Plain(x)": 0.01,
    "y = local.Forward(x)": 0.5,
    "y = local.Override(x)": 0.25,
    "y = local.Branch(x)": 0.5,
    "t = local.Forward<b = 3.0>(x) y = local.Forward(t)": 1.5,
    "y = local.F:a(x)": 2,
    "y = local.F:b(x)": 0,
}


def calling(body, opset=13):
    proto = model(body, opset=opset, functions=FUNCTIONS)
    proto.ir_version = 10
    return proto


@pytest.mark.parametrize("opset", [13, 15])
@pytest.mark.parametrize(("body", "slope"), SLOPES.items())
def test_each_call_gets_its_own_overload_and_defaults(body, slope, opset):
    result = inlined(calling(body, opset))
    onnx.checker.check_model(result, full_check=True)
    assert not result.functions
    np.testing.assert_allclose(
        ReferenceEvaluator(result).run(None, {"x": X})[0], np.where(X < 0, slope * X, X)
    )


@pytest.mark.parametrize("body", SLOPES)
def test_an_upgrade_inlines_what_it_must_and_computes_the_same(body):
    result = Session(proto := calling(body), opset=18).to_proto()
    assert [(function.name, function.overload) for function in result.functions] == [("F", "b")]
    assert_same_outputs(proto, result, {"x": X})


def test_new_values_have_the_names_that_onnx_gives_since_recipes_hold_them():
    functions = f"{HEAD}> Twice (v) => (r) {{ [first] t = Neg(v) r = Abs(t) }}"
    proto = model("a = local.Twice(x) y = local.Twice(a)", opset=13, functions=functions)
    assert inlined(proto).graph == onnx.inliner.inline_local_functions(proto).graph


def test_a_body_brings_its_domains_along():
    functions = """<domain: "local", opset_import: ["com.microsoft" : 1]>
                   Act (v) => (r) { r = com.microsoft.Gelu(v) }"""
    result = inlined(proto := model("y = local.Act(x)", functions=functions))
    assert ops(result) == {"com.microsoft.Gelu": 1}
    assert_same_outputs(proto, result, {"x": X})


def test_a_function_that_calls_itself_is_an_error():
    with pytest.raises(ExplorerError, match="cannot inline"):
        inlined(
            model(
                "y = local.Again(x)", opset=13, functions=f"{HEAD}> Again (v) => (r) {{ r = local.Again(v) }}"
            )
        )


def verdict_by_the_reference(before, after, folder):
    """ONNX Runtime has no Erf for doubles, so onnx's reference judges."""
    paths = []
    for name, body in (("a", before), ("b", after)):
        proto = calling(f"{body.replace('y =', 'z =')} d = Cast<to = 11>(z) e = Erf(d) y = Cast<to = 1>(e)")
        paths.append(folder / f"{name}.onnx")
        onnx.save(proto, paths[-1])
    result = json.loads(cli("compare", *paths, "--json").output)
    assert any("reference" in note for note in result["notes"])
    return result["verdict"]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("y = local.Leaky(x)", "y = LeakyRelu<alpha = 0.5>(x)", "agrees"),
        ("y = local.Leaky(x)", "y = LeakyRelu(x)", "differs"),
        ("y = local.F:a(x)", "y = LeakyRelu<alpha = 2.0>(x)", "agrees"),
        ("y = local.F:b(x)", "y = Relu(x)", "agrees"),
        ("y = local.F:a(x)", "y = local.F:b(x)", "differs"),
    ],
)
def test_the_reference_judges_by_overloads_and_defaults(before, after, verdict, tmp_path):
    assert verdict_by_the_reference(before, after, tmp_path) == verdict
