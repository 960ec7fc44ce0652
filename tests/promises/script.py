"""A user's program, written against the first release. It uses only what that release's manual promised.

`record_3bf2516.py` ran it with that release, and `test_promises.py` runs it with this one. Change it only together with
the recordings. It imports nothing from the other tests, so that it runs with any release.
"""

import json
import subprocess
import sys
from collections import Counter
from hashlib import sha256
from math import sqrt

import numpy as np
import onnx
import onnxruntime

from explorer import Rule, Session, Tensor, near, op, require

# All that it had. Naming them is the step that CHANGELOG.md gives for its results.
FIRST_FAMILIES = ["hardswish", "layernorm", "groupnorm", "zero_bias", "fill"]
ONLY_FIRST_FAMILIES = [word for family in FIRST_FAMILIES for word in ("--rule", family)]
SHAPES = {
    "minilm": {"input_ids": ["batch", 8], "attention_mask": ["batch", 8], "token_type_ids": ["batch", 8]},
    "kokoro": {"input_ids": [1, 15]},
    "piper": {"input": [1, 15]},
    "ppocr_cls": {"x": [2, 3, 48, 192]},
    "ppocr_rec": {"x": [1, 3, 48, 160]},
}


class Gelu(Rule):
    """x * 0.5 * (1 + erf(x / sqrt 2)) is one operator."""

    opset = 20

    x = Tensor()
    gate = 1 + op.Erf(x / near(sqrt(2)) | x * near(1 / sqrt(2)))
    pattern = (x * gate) * 0.5 | (x * 0.5) * gate | x * (gate * 0.5)

    @require("x is float or float16", remedy="Leave other types spelled out.")
    def has_usual_type(self):
        return self.x.dtype in ("float32", "float16")

    def replacement(self):
        return op.Gelu(self.x)


def review(name, path, **options):
    """A review with every kind of decision, and a rule of the user's own."""
    session = Session(path, rules=[*FIRST_FAMILIES, Gelu], input_shapes=SHAPES[name], **options)
    session.upgrade("auto")
    first, second, third, *_ = session.matches()
    session.reject(second)
    session.accept(first.id)
    session.accept(third)
    session.undo()
    session.accept_all()
    return session


def decisions(session):
    return [
        f"{decision.action} {decision.match.id if decision.match else decision.opset}"
        for decision in session.decisions
    ]


def command(*words):
    installed = [sys.executable, "-P", "-m", "explorer"]  # -P: not the one in the current folder.
    done = subprocess.run([*installed, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scan(path, *options):
    """The ready and waiting matches of `scan --json`. Sentences are left out, since they may be reworded."""
    result = json.loads(command("scan", path, "--json", *ONLY_FIRST_FAMILIES, *options))
    found = [match for match in result["matches"] + result["blocked"] if match["state"] != "blocked"]
    fields = ("id", "rule", "where", "state", "needs_opset")
    rows = [" ".join([*(str(match[field]) for field in fields), digest(match["nodes"])]) for match in found]
    return {"opset": result["opset"], "matches": rows}


def why(ppocr_rec):
    """The best answer of `why --json` at a gate that looks like a HardSwish, but multiplies another tensor."""
    answer = command("why", ppocr_rec, "hardswish_from_hardsigmoid", "--at", "p2o.Mul.126", "--json")
    best = json.loads(answer)["near_misses"][0]
    differences = [f"{difference['kind']} at {difference['node']}" for difference in best["differences"]]
    return {"rule": best["rule"], "nodes": best["nodes"], "differences": differences}


def digest(*parts):
    return sha256(repr(parts).encode()).hexdigest()[:16]


def structure(model):
    """What a model computes and how, whatever its inner names, its order and the place of its constants."""
    operators = Counter()
    return {
        "opsets": {entry.domain: entry.version for entry in model.opset_import},
        "inputs": [info.name for info in model.graph.input],
        "outputs": dict(
            zip([info.name for info in model.graph.output], _outputs(model.graph, {}, operators), strict=True)
        ),
        "operators": dict(sorted(operators.items())),
    }


def _outputs(graph, outer, operators):
    """A digest of everything that each output is computed from. Constant and Identity nodes leave no trace."""
    values = outer | {info.name: digest("input", info.name) for info in graph.input} | {"": ""}
    values |= {tensor.name: _attribute_digest(tensor) for tensor in graph.initializer}
    for node in graph.node:
        attributes = {}
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                attributes[attribute.name] = _outputs(attribute.g, values, operators)
            else:
                attributes[attribute.name] = _attribute_digest(onnx.helper.get_attribute_value(attribute))
        if node.op_type == "Constant":
            (values[node.output[0]],) = attributes.values()
        elif node.op_type == "Identity":
            values[node.output[0]] = values[node.input[0]]
        else:
            operators[node.op_type] += 1
            inputs = [values[name] for name in node.input]
            for index, name in enumerate(node.output):
                values[name] = digest(node.domain, node.op_type, sorted(attributes.items()), inputs, index)
    return [values[info.name] for info in graph.output]


def _attribute_digest(value):
    """A number or a list has the digest of the tensor that a Constant would make of it."""
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)
    if array.dtype == np.float64 and not isinstance(value, onnx.TensorProto):
        array = array.astype(np.float32)
    return digest(str(array.dtype), array.shape, sha256(array.tobytes()).hexdigest())


def outputs(model, inputs):
    """Each output's shape, and its largest values in 16 stretches, from a default ONNX Runtime session."""
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    feed = {
        name: np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(types[name]))
        for name, value in inputs.items()
    }
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return [
        {
            "shape": list(result.shape),
            "peaks": [
                float(f"{part.max():.6g}") for part in np.array_split(result.ravel(), min(16, result.size))
            ],
        }
        for result in results
    ]
