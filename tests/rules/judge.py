"""Judges a rewritten model against a case in tests/cases. It shares no code with the explorer.

A case is a model in ONNX textual syntax that starts with `# key: value` lines:

    expect     fuse: must be rewritten. keep: the family's rewrite would be wrong here.
               either: declining is fine, but so is a correct rewrite.
    why, note  Prose.
    gone       Operators of the case that must not remain.
    never      Operators that must not be introduced.
    has        Operators that must be present: `A|B` accepts either, `A*2` needs at least two.
    stays      Operators that must be at least as many as before.
    inputs     `x=-8..8,nan,0`: ranges and single values to draw input `x` from (default -5..5).
    dims       `N=1,3`: sizes to try for a symbolic dimension (default 1,3).
    tolerance  Replaces the default for floating-point outputs.

An operator is written `Conv`, `Conv/3` (with exactly three inputs) or `some.domain.Op`.
Subgraphs are counted, and a local function's body once per call, so inlining changes no count.
The rewritten model may use a higher opset. The sign of a zero is not compared.
Results are compared with onnxruntime's optimiser off, and again with it on.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

Feed = dict[str, np.ndarray]

HEADERS = {"expect", "why", "note", "gone", "never", "has", "stays", "inputs", "dims", "tolerance"}
TOLERANCE = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-10}
ROUNDS = 4  # Per choice of sizes; enough for every combination of two boolean inputs.


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    expect: str
    why: str
    gone: list[str]
    never: list[str]
    has: list[str]
    stays: list[str]
    inputs: dict[str, list[str]]
    dims: dict[str, list[str]]
    tolerance: float | None


def load_case(path: str | Path) -> Case:
    path = Path(path)
    text = path.read_text(encoding="utf-8")
    head: dict[str, str] = dict(re.findall(r"^# (\w+): (.*)$", text, re.MULTILINE))
    if head.keys() - HEADERS or head.get("expect") not in ("fuse", "keep", "either"):
        raise ValueError(f"{path} has an unknown header or no valid 'expect'.")

    def words(key: str) -> list[str]:
        return head.get(key, "").split()

    def table(key: str) -> dict[str, list[str]]:
        return {name: items.split(",") for name, items in (w.split("=") for w in words(key))}

    return Case(
        name=f"{path.resolve().parent.name}/{path.stem}",
        model=onnx.parser.parse_model(text),
        expect=head["expect"],
        why=head["why"],
        gone=words("gone"),
        never=words("never"),
        has=words("has"),
        stays=words("stays"),
        inputs=table("inputs"),
        dims=table("dims"),
        tolerance=float(head["tolerance"]) if "tolerance" in head else None,
    )


def judge(case_path: str | Path, rewritten: onnx.ModelProto) -> str | None:
    """Return None if `rewritten` passes the case, else a one-sentence reason."""
    case = load_case(case_path)
    return (
        check_valid(rewritten)
        or check_interface(case, rewritten)
        or check_results(case, rewritten)
        or check_default_session(case, rewritten)
        or check_structure(case, rewritten)
    )


def check_valid(model: onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"The checker rejects the model: {_brief(error)}"
    return None


def check_interface(case: Case, model: onnx.ModelProto) -> str | None:
    ignored = _legacy_weights(case.model) | _legacy_weights(model)

    def describe(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
        type_name = onnx.TensorProto.DataType.Name
        kept = (v for v in values if v.name not in ignored)
        return [f"{v.name}: {type_name(v.type.tensor_type.elem_type)}" for v in kept]

    for side in ("input", "output"):
        before, after = (describe(getattr(m.graph, side)) for m in (case.model, model))
        if before != after:
            return f"The graph {side}s changed from {before} to {after}."
    return None


def check_results(case: Case, model: onnx.ModelProto) -> str | None:
    original = runner(case.model)
    trials = [(feed, original(feed)) for feed in feeds(case)]
    try:
        rewritten = runner(model)
        results = [rewritten(feed) for feed, _ in trials]
    except Exception as error:
        return f"The model does not run: {_brief(error)}"
    for (feed, expected), actual in zip(trials, results, strict=True):
        for output, want, got in zip(case.model.graph.output, expected, actual, strict=True):
            if problem := difference(np.asarray(want), np.asarray(got), case.tolerance):
                shapes = {name: list(value.shape) for name, value in feed.items()}
                return f"Output '{output.name}' {problem} for inputs {shapes}."
    return None


def check_default_session(case: Case, model: onnx.ModelProto) -> str | None:
    """Users leave onnxruntime's optimiser on. Where the source is right that way, the result must be."""

    def problem(candidate: onnx.ModelProto) -> str | None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        try:
            engine = ort.InferenceSession(candidate.SerializeToString(), options, ["CPUExecutionProvider"])
            pairs = [
                p for feed in feeds(case) for p in zip(original(feed), engine.run(None, feed), strict=True)
            ]
        except Exception as error:
            return f"does not run: {_brief(error)}"
        differences = (difference(np.asarray(a), np.asarray(b), case.tolerance) for a, b in pairs)
        return next((f"has an output that {text}." for text in differences if text), None)

    original = runner(case.model)
    if count_ops(model)["com.microsoft.GroupNorm"] or not (found := problem(model)) or problem(case.model):
        return None
    return f"In a default onnxruntime session the model {found}"


def check_structure(case: Case, model: onnx.ModelProto) -> str | None:
    before, after = count_ops(case.model), count_ops(model)
    for op in case.gone:
        if after[op]:
            return f"{op} should be gone, found {after[op]}."
    for op in case.never:
        if after[op]:
            return f"{op} must not be introduced here."
    for item in case.has:
        ops, _, least = item.partition("*")
        if (found := sum(after[op] for op in ops.split("|"))) < int(least or 1):
            return f"Expected at least {least or 1} of {ops}, found {found}."
    for op in case.stays:
        if after[op] < before[op]:
            return f"{op} should stay, but went from {before[op]} to {after[op]}."
    return None


def count_ops(model: onnx.ModelProto) -> Counter[str]:
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
        for node in nodes:
            op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            yield op
            yield f"{op}/{sum(map(bool, node.input))}"
            if function := functions.get((node.domain, node.op_type, node.overload)):
                yield from walk(function.node)
            for attribute in node.attribute:
                for graph in (attribute.g, *attribute.graphs):
                    yield from walk(graph.node)

    return Counter(walk(model.graph.node))


def feeds(case: Case) -> Iterator[Feed]:
    """Yield reproducible inputs; an input that has a default is overridden every other round."""
    graph = case.model.graph
    defaults, legacy = {t.name for t in graph.initializer}, _legacy_weights(case.model)
    types = {v.name: v.type.tensor_type for v in graph.input if v.name not in legacy}
    symbols = sorted({d.dim_param for t in types.values() for d in t.shape.dim if d.dim_param})
    choices = itertools.product(*(case.dims.get(s, ["1", "3"]) for s in symbols))
    flags = [name for name, t in types.items() if t.elem_type == onnx.TensorProto.BOOL]
    rng = np.random.default_rng(0)
    for choice, turn in itertools.product(choices, range(ROUNDS)):
        sizes = dict(zip(symbols, map(int, choice), strict=True))
        feed: Feed = {}
        for name, tensor in types.items():
            if name in defaults and turn % 2 == 0:
                continue
            shape = [sizes.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if name in flags:
                feed[name] = np.full(shape, turn >> flags.index(name) & 1, dtype)
            else:
                feed[name] = _draw(rng, case.inputs.get(name, ["-5..5"]), shape, dtype)
        yield feed


def runner(model: onnx.ModelProto) -> Callable[[Feed], list[np.ndarray]]:
    """Run in unoptimised onnxruntime, or in onnx.reference if onnxruntime lacks a kernel."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        engine = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except ort.capi.onnxruntime_pybind11_state.NotImplemented:
        engine = ReferenceEvaluator(onnx.inliner.inline_local_functions(model), new_ops=[GroupNorm])
    return lambda feed: engine.run(None, feed)


class GroupNorm(OpRun):
    """com.microsoft.GroupNorm, for which onnxruntime has no CPU kernel."""

    op_domain = "com.microsoft"

    def _run(self, x, gamma, beta, *, groups, activation, channels_last=1, epsilon=1e-5):
        data = (np.moveaxis(x, -1, 1) if channels_last else x).astype(np.float64)
        if x.ndim != 4 or x.dtype not in (np.float16, np.float32):
            raise ValueError("GroupNorm needs a float or float16 input of rank 4.")
        if data.shape[1] % groups or not gamma.shape == beta.shape == data.shape[1:2]:
            raise ValueError("GroupNorm needs whole groups and one gamma and beta per channel.")
        y = data.reshape(len(data), groups, -1)
        y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + epsilon)
        y = y.reshape(data.shape) * gamma[:, None, None] + beta[:, None, None]
        if activation:
            y = y / (1 + np.exp(-y))
        return ((np.moveaxis(y, 1, -1) if channels_last else y).astype(x.dtype),)


def _legacy_weights(model: onnx.ModelProto) -> set[str]:
    """Before IR version 4 every initialiser is listed as an input, yet cannot be overridden."""
    return {t.name for t in model.graph.initializer} if model.ir_version < 4 else set()


def _draw(rng: np.random.Generator, items: list[str], shape: list[int], dtype: np.dtype) -> np.ndarray:
    def one(item: str) -> float:
        low, _, high = item.partition("..")
        if dtype.kind != "f":
            return int(rng.integers(int(low), int(high or low), endpoint=True))
        return rng.uniform(float(low), float(high)) if high else float(low)

    picks = rng.permutation(np.resize(rng.permutation(items), int(np.prod(shape))))
    return np.array([one(item) for item in picks], dtype).reshape(shape)


def difference(want: np.ndarray, got: np.ndarray, tolerance: float | None) -> str | None:
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"is {got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        rtol = TOLERANCE[want.dtype.name] if tolerance is None else tolerance
        # The absolute slack shrinks with the output, so that tiny values are compared too.
        atol = rtol * min(1.0, float(np.abs(want[np.isfinite(want)]).max(initial=0)))
        same = np.isclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)
    else:
        same = got == want
    if np.all(same):
        return None
    first = int(np.argmin(same))
    return f"holds {got.flat[first]!s} instead of {want.flat[first]!s} at element {first}"


def _brief(error: object) -> str:
    return " ".join(str(error).split())[:240].rstrip(".") + "."
