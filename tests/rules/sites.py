"""Random sites of every rule, written without the rules' patterns, and ways to spoil them.

Each family has a file of its name in `writers/`, whose `write(s)` fills a `Site` for the rule `s.rule`.
"""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
import onnx
from onnx import helper, numpy_helper

from explorer.graph.proto import protos
from explorer.rulebook.catalog import installed

FLOATS = [np.float32, np.float32, np.float16, np.float64]
CATALOG = installed()
# A way out needs a target, and has its own tests.
WRITTEN = [rule.name for rule in CATALOG if not rule.about.way_out]


def writer_of(rule):
    return import_module(f"tests.rules.writers.{CATALOG.by_name[rule].about.family}")


@dataclass
class Step:
    op: str
    inputs: list
    output: str
    attributes: dict


class Site:
    def __init__(self, rule, random, *, is_plain=False):
        self.is_plain = is_plain  # For planted faults: no spelling in which a fault has two true accounts.
        self.rule, self.random = rule, random
        self.rng = np.random.default_rng(random.getrandbits(32))
        self.steps, self.constants, self.inputs, self.overridable = [], {}, {}, set()
        self.opset, self.dtype = 18, np.float32
        self.draw = {}  # For an input that needs special data: a function of the generator and the shape.
        self.declares_types = False  # For the outputs of subgraphs. onnx cannot infer them for other domains.
        self.takes_neighbours_before = True
        self.takes_other_readers = True  # Of its inner values.
        # What test_planted_faults.py may plant.
        self.numbers, self.needed_constants = set(), set()
        self.spared_faults, self.extra_op = set(), "Softplus"
        self.spared_values = set()  # No node that makes or reads one gets a fault.
        writer_of(rule).write(self)

    def pick(self, *options):
        return self.random.choice(options)

    def input(self, shape, dtype=None):
        self.inputs[name := f"x{len(self.inputs)}"] = (list(shape), dtype or self.dtype)
        return name

    def constant(self, value, dtype=None):
        self.constants[name := f"c{len(self.constants)}"] = np.array(value, dtype or self.dtype)
        return name

    def scalar(self, value, rank):
        return self.constant(np.full([1] * self.pick(0, 0, rank, min(1, rank)), value))

    def number(self, value, rank=0):
        """A scalar whose value the rule's formula spells out."""
        self.numbers.add(name := self.scalar(value, rank) if rank else self.constant(value))
        return self.must_be_constant(name)

    def must_be_constant(self, name):
        self.needed_constants.add(name)
        return name

    def ints(self, values):
        return self.constant(values, np.int64)

    def weight(self, shape):
        if self.random.random() < 0.3:
            return self.input(shape)
        return self.constant(self.rng.uniform(0.5, 2, shape))

    def __call__(self, op, *inputs, **attributes):
        if op in ("Add", "Mul") and self.random.random() < 0.5:
            inputs = inputs[::-1]
        self.steps.append(Step(op, list(inputs), name := f"v{len(self.steps)}", attributes))
        return name

    def sizes(self, rank):
        return [self.pick(2, 3, 4, "ABCDE"[axis]) for axis in range(rank)]


def spoil(s):
    """One random change. It may or may not change what the site computes."""
    step = s.pick(*s.steps)
    name = s.pick(*s.constants) if s.constants else None
    kind = s.pick(
        "value", "value", "shape", "shape", "default", "op", "swap", "wire", "attribute", "type", "size"
    )
    if kind == "value" and name:
        array = s.constants[name]
        i = s.random.randrange(array.size)
        odd = (
            [0, 1, -1, 2, -100, 2**63 - 1]
            if array.dtype == np.int64
            else [0, 1, 2]
            if array.dtype.kind != "f"
            else []
        )
        with np.errstate(over="ignore"):
            array.flat[i] = s.pick(*odd or [array.flat[i] * 1.03 + 0.01, 0, np.nan, 0.3])
    elif kind == "shape" and name:
        array, extra = s.constants[name], [1] * s.pick(1, 2, 5)
        s.constants[name] = s.pick(
            array.reshape([*extra, *array.shape]),
            array.reshape([*array.shape, 1]),
            np.stack([array] * 2),
            array.T,
        ).copy()
    elif kind == "default" and name:
        s.overridable.add(name)
    elif kind == "op":
        step.op = s.pick(
            *["Add", "Sub", "Mul", "Div", "Max"] if len(step.inputs) == 2 else ["Abs", "Relu", "ReduceMax"]
        )
    elif kind == "swap":
        step.inputs[:2] = step.inputs[1::-1]
    elif kind == "wire":
        earlier = [*s.inputs, *(other.output for other in s.steps[: s.steps.index(step)])]
        step.inputs[s.random.randrange(len(step.inputs))] = s.pick(*earlier or step.inputs)
    elif kind == "attribute":
        odd = {
            "keepdims": 0,
            "axes": [0],
            "alpha": 0.17,
            "beta": s.pick(0.6, np.inf),
            "max": 6.1,
            "to": 2,
            "axis": 0,
        }
        odd |= {"value": np.array([s.pick(1e30, np.nan)], np.float32)} if s.dtype == np.float32 else {}
        if known := [
            key for key in odd if key in step.attributes or (key, step.op) == ("keepdims", "ReduceMean")
        ]:
            key = s.pick(*known)
            step.attributes[key] = odd[key]
    elif kind == "type":
        old, new = s.dtype, s.pick(np.float64, np.int32)
        with np.errstate(all="ignore"):
            s.constants = {key: a.astype(new) if a.dtype == old else a for key, a in s.constants.items()}
        s.inputs = {key: (shape, new if dtype == old else dtype) for key, (shape, dtype) in s.inputs.items()}
    elif kind == "size" and s.inputs and (shape := s.inputs[s.pick(*s.inputs)][0]):
        shape[s.random.randrange(len(shape))] = s.pick(1, 1, "Z")


def to_model(s, *, plain=False):
    """Unless `plain`, constants take random forms, values get extra readers, and the site may be nested."""
    nodes, stored = [], []
    for name, array in s.constants.items():
        forms = ["stored", "node", "Identity", "Cast", "Reshape"]
        form = "stored" if plain or name in s.overridable or s.opset < 9 else s.pick(*forms)
        if form == "node":
            nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        elif form == "stored":
            stored.append(numpy_helper.from_array(array, name))
        else:
            stored.append(
                numpy_helper.from_array(array.ravel() if form == "Reshape" else array, f"{name}_raw")
            )
            shape = [f"{name}_shape"] * (form == "Reshape")
            stored += [numpy_helper.from_array(np.array(array.shape, np.int64), n) for n in shape]
            to = {"to": helper.np_dtype_to_tensor_dtype(array.dtype)} if form == "Cast" else {}
            nodes.append(helper.make_node(form, [f"{name}_raw", *shape], [name], **to))
    for step in s.steps:
        attributes = {
            k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v
            for k, v in step.attributes.items()
        }
        nodes.append(
            helper.make_node(step.op, step.inputs, [step.output], f"{step.output}_node", **attributes)
        )
    outputs = [s.steps[-1].output]
    if not plain and len(s.steps) > 1 and s.random.random() < 0.3 and s.takes_other_readers:
        nodes.append(helper.make_node("Identity", [s.pick(*s.steps[:-1]).output], ["extra"]))
        outputs.append("extra")
    inputs = {**s.inputs, **{n: (s.constants[n].shape, s.constants[n].dtype) for n in sorted(s.overridable)}}
    infos = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), d)
        for n, (d, t) in inputs.items()
    ]
    graph = helper.make_graph(
        nodes, "site", infos, [onnx.ValueInfoProto(name=name) for name in outputs], stored
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", s.opset)], ir_version=10)
    for _ in range(0 if plain or s.opset < 11 else s.pick(0, 0, 1, 2)):
        if s.declares_types:
            _declare_outputs(model)
        s.pick(_in_if, _in_loop, _in_scan, _in_function)(model)
    _declare_outputs(model)
    return model


def _declare_outputs(model):
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for info, found in zip(model.graph.output, inferred, strict=True):
        info.type.CopyFrom(found.type)


def _nest(model, make):
    """Move all nodes into something that `make` wraps around them."""
    graph = model.graph
    body = onnx.GraphProto(name="body", node=graph.node, output=graph.output)
    tag = "".join(node.op_type[0] for node in graph.node[-1:]) + str(len(graph.output[0].name))
    for info in graph.output:
        info.name += "_"
        info.ClearField("type")
    del graph.node[:]
    graph.node.extend(make(body, [info.name for info in graph.output], tag))


def _constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))


def _in_if(model):
    def make(body, outputs, tag):
        branches = {"then_branch": body, "else_branch": body}
        return [_constant(f"flag{tag}", True), helper.make_node("If", [f"flag{tag}"], outputs, **branches)]

    _nest(model, make)


def _in_loop(model):
    def make(body, outputs, tag):
        body.input.extend(helper.make_tensor_value_info(f"{n}{tag}", t, []) for n, t in (("i", 7), ("go", 9)))
        body.node.append(helper.make_node("Identity", [f"go{tag}"], [f"again{tag}"]))
        body.output.insert(0, helper.make_tensor_value_info(f"again{tag}", 9, []))
        return [
            _constant(f"trips{tag}", 2),
            _constant(f"on{tag}", True),
            helper.make_node("Loop", [f"trips{tag}", f"on{tag}"], outputs, body=body),
        ]

    _nest(model, make)


def _in_scan(model):
    def make(body, outputs, tag):
        body.input.append(helper.make_tensor_value_info(f"item{tag}", 7, []))
        scan = helper.make_node("Scan", [f"items{tag}"], outputs, body=body, num_scan_inputs=1)
        return [_constant(f"items{tag}", [1, 2]), scan]

    _nest(model, make)


def _in_function(model):
    def make(body, outputs, tag):
        inputs = [info.name for info in model.graph.input]
        weights = [t for t in model.graph.initializer if t.name not in inputs]
        nodes = [
            *(helper.make_node("Constant", [], [t.name], value=protos.copy(t)) for t in weights),
            *body.node,
        ]
        defaults = [protos.copy(t) for t in model.graph.initializer if t.name in inputs]
        del model.graph.initializer[:]
        model.graph.initializer.extend(defaults)
        if not model.functions:
            model.opset_import.add(domain="local", version=1)
        results = [info.name for info in body.output]
        model.functions.append(
            helper.make_function("local", f"F{tag}", inputs, results, nodes, model.opset_import)
        )
        return [helper.make_node(f"F{tag}", inputs, outputs, domain="local")]

    _nest(model, make)


def feeds(s):
    for sizes in (
        {"A": 3, "B": 2, "C": 4, "D": 3, "E": 2, "Z": 3, "W": 6},
        dict.fromkeys("ABCDEZ", 2) | {"A": 1, "Z": 1, "W": 5},
    ):
        feed = {}
        for name, (shape, dtype) in s.inputs.items():
            fixed = [sizes.get(size, size) for size in shape]
            if name in s.draw:
                data = s.draw[name](s.rng, fixed)
            else:
                data = s.rng.uniform(0 if dtype == np.uint8 else -8, 8, fixed)
            feed[name] = data.astype(dtype)
        yield feed
        yield feed | {name: np.asarray(s.constants[name] + 1) for name in s.overridable}
