"""Small models in ONNX's text syntax, and ways to look at them."""

from collections import Counter
from string import ascii_lowercase

import numpy as np
import onnx
import onnxruntime as ort
from click.testing import CliRunner

from explorer import Session
from explorer.cli.commands import main
from explorer.graph.proto import protos

CONSTANTS = "float zero = {0}, float two = {2}, float three = {3}, float six = {6}, float eps = {1e-5}"


def model(body, inputs="float[2,4] x", outputs="float[2,4] y", constants="", opset=18, functions=""):
    imports = f'"" : {opset}' + (', "local" : 1' if "local." in body else "")
    stored = ", ".join(filter(None, [CONSTANTS, constants]))
    header = f"<ir_version: 8, opset_import: [{imports}]>"
    return onnx.parser.parse_model(
        f"{header} test ({inputs}) => ({outputs}) <{stored}> {{ {body} }} {functions}"
    )


def with_weights(proto, **arrays):
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in arrays.items())
    return proto


def saved(folder, *models):
    """Their paths: `a.onnx`, `b.onnx` and so on."""
    paths = [folder / f"{letter}.onnx" for letter in ascii_lowercase[: len(models)]]
    for proto, path in zip(models, paths, strict=True):
        onnx.save(proto, path)
    return paths


def hardswish(x="x", y="y", top="six"):
    return f"""
        {y}_shifted = Add({x}, three)
        {y}_gate = Clip({y}_shifted, zero, {top})
        {y}_gated = Mul({y}_gate, {x})
        {y} = Div({y}_gated, six)
    """


NORM = "int64[1] last = {-1}, float[4] scale = {0.5, 1, 1.5, 2}, float[4] bias = {-1, 0, 1, 2}"


def layernorm(x="x", y="y", eps="eps"):
    """Needs `constants=NORM`."""
    return f"""
        {y}_mean = ReduceMean<keepdims = 1>({x}, last)
        {y}_d = Sub({x}, {y}_mean)
        {y}_square = Pow({y}_d, two)
        {y}_var = ReduceMean<keepdims = 1>({y}_square, last)
        {y}_padded = Add({y}_var, {eps})
        {y}_std = Sqrt({y}_padded)
        {y}_norm = Div({y}_d, {y}_std)
        {y}_scaled = Mul({y}_norm, scale)
        {y} = Add({y}_scaled, bias)
    """


def chain(nodes):
    """About this many nodes, in blocks of a LayerNorm with its bias and a HardSwish."""
    blocks = nodes // 13
    names = ["x", *(f"v{i}" for i in range(1, blocks)), "y"]
    body = "".join(layernorm(names[i], f"n{i}") + hardswish(f"n{i}", names[i + 1]) for i in range(blocks))
    return model(body, "float[N,4] x", "float[N,4] y", NORM)


def ops(proto):
    return Counter(map(protos.op_name, protos.nodes(proto.graph, *proto.functions)))


def runner(proto):
    """ONNX Runtime with its optimiser off. Tests judge by this rather than by the explorer's own evidence."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else proto
    session = ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def assert_same_outputs(before, after, feed, tolerance=1e-5):
    for want, got in zip(runner(before)(feed), runner(after)(feed), strict=True):
        slack = tolerance * np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=slack, strict=True)


def blocked_because(proto, rule):
    session = Session(proto, [rule])
    assert session.matches() == []
    (match,) = session.blocked()
    return " ".join(match.reasons)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(0, 4, shape).astype(dtype)


def cli(*arguments):
    """Runs the command line. An exception that would be a traceback there fails the test here."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def renamed(proto, names):
    """A copy in which values, and nodes, have other names."""
    proto = protos.copy(proto)
    graph = proto.graph
    for item in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return proto
