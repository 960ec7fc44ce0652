"""Records how the release 98651f3 cut small proposals. Run it with the Python of an environment that has that installed:

    RELEASE/bin/python tests/promises/record_cuts_98651f3.py

A recording is what that release gave. Renew one only to add to it.
"""

import json
import os
import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx

from explorer import Session

HERE = Path(__file__).parent
RECORDING = HERE / "recordings" / "98651f3_cuts.json"
# Loaded by path: with the checkout on the import path, its own `explorer` would be the one recorded.
script = SimpleNamespace(**runpy.run_path(HERE / "script.py"))

NORM = """
    {v}m = ReduceMean<axes = [-1]>({v}p)  {v}d = Sub({v}p, {v}m)  {v}q = Mul({v}d, {v}d)
    {v}v = ReduceMean<axes = [-1]>({v}q)  {v}e = Constant<value = float {{{epsilon}}}>()
    {v}a = Add({v}v, {v}e)  {v}r = Sqrt({v}a)  {v}n = Div({v}d, {v}r)
"""
FUSED_NORM = "{v}n = LayerNormalization<epsilon = {epsilon}>({v}p, ones)"


def model(body, weights):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[n, 8] x) => (float[n, 8] y) {{ {body} }}'
    parsed = onnx.parser.parse_model(text)
    parsed.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(array), name) for name, array in weights.items()
    )
    return parsed


def layers(prefix, *, norm=NORM, epsilons=(1e-5,) * 8, nudges=(0,) * 8):
    """Eight times a MatMul, a norm and a Tanh. All inner names start with `prefix`."""
    body, value, weights = [], "x", {"ones": np.ones(8)} if norm == FUSED_NORM else {}
    for i, (epsilon, nudge) in enumerate(zip(epsilons, nudges, strict=True)):
        v, result = f"{prefix}{i}", "y" if i == 7 else f"{prefix}{i}t"
        weights[f"{v}w"] = (
            (np.arange(64) ** 2 * (i + 3) % 67 - 33) / 64 + nudge * np.eye(8).ravel()
        ).reshape(8, 8)
        body += [f"{v}p = MatMul({value}, {v}w)", norm.format(v=v, epsilon=f"{epsilon:.6f}")]
        body += [f"{result} = Tanh({v}n)"]
        value = result
    return model(" ".join(body), weights)


def scaled(first, between, second):
    return model(f"a = Mul(x, f) {between} c = Mul(b, s) y = Sin(c)", {"f": first, "s": second})


def two_factors(first, second):
    return model("a = Mul(x, f) b = Mul(a, s) y = Sin(b)", {"f": first, "s": second})


PAIRS = {
    "every epsilon": (layers("a"), layers("b", epsilons=[0.1] * 8)),
    "every weight": (layers("a"), layers("b", nudges=[0.25] * 8)),
    "fused, with every epsilon": (layers("a"), layers("b", norm=FUSED_NORM, epsilons=[0.1] * 8)),
    "two differences": (layers("a"), layers("b", nudges=[0, 0.25, 0, 0, 0, 0.25, 0, 0])),
    "small differences": (layers("a"), layers("b", norm=FUSED_NORM, nudges=[2**-13] * 8)),
    "only fused": (layers("a"), layers("b", norm=FUSED_NORM)),
    "a factor moved across a Relu": (scaled(2, "b = Relu(a)", 3), scaled(3, "b = Relu(a)", 2)),
    "a name for slightly other numbers": (two_factors(1.0625, 1), two_factors(1, 1.0625)),
    "a name for quite other numbers": (two_factors(2, 3), two_factors(3, 2)),
}


def outcome(session):
    return {
        "decisions": script.decisions(session),
        "open": [match.id for match in session.matches() if " → " in match.rule],  # Changes, not rules.
        "result": script.digest(script.structure(session.to_proto())),
    }


def record(original, proposal):
    """Of every three changes, one is accepted, one is rejected and one is left."""
    onnx.save(proposal, "proposal.onnx")
    session = Session(original, proposal="proposal.onnx")
    matches = session.matches()
    for match in matches[::3]:
        session.accept(match.id)
    for match in matches[1::3]:
        session.reject(match.id)
    session.save_recipe("recipe.json")
    return {"recipe": json.loads(Path("recipe.json").read_text("utf-8")), "outcome": outcome(session)}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        recordings = {name: record(*pair) for name, pair in PAIRS.items()}
    RECORDING.write_text(json.dumps(recordings, indent=1, ensure_ascii=False) + "\n", "utf-8")
