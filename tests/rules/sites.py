"""Random sites of every rule, written without the rules' patterns, and ways to spoil them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from explorer.graph import protos

FLOATS = [np.float32, np.float32, np.float16, np.float64]


@dataclass
class Step:
    op: str
    inputs: list
    output: str
    attributes: dict


class Site:
    def __init__(self, rule, random):
        self.rule, self.random = rule, random
        self.rng = np.random.default_rng(random.getrandbits(32))
        self.steps, self.constants, self.inputs, self.overridable = [], {}, {}, set()
        self.opset, self.dtype = 18, np.float32
        next(write for prefix, write in WRITERS.items() if rule.startswith(prefix))(self)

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


def _hardswish(s):
    s.opset, s.dtype = s.pick(7, 10, 11, 13, 14, 18, 22), s.pick(np.float32, np.float32, np.float16)
    s.dtype = s.dtype if s.opset >= 11 else np.float32  # onnx cannot upgrade an old float16 Clip.
    x = s.input(s.sizes(rank := s.random.randint(1, 4)))
    if s.rule == "hardswish_from_hardsigmoid":
        s("Mul", s("HardSigmoid", x, alpha=1 / 6, **s.pick({}, {"beta": 0.5})), x)
        return
    shifted = s("Add", x, s.scalar(3, rank))
    gate = (
        s("Clip", shifted, min=0.0, max=6.0)
        if s.opset < 11
        else s("Clip", shifted, s.constant(0), s.constant(6))
    )

    def sixth(value):
        return s("Div", value, s.scalar(6, rank)) if s.pick(0, 1) else s("Mul", value, s.scalar(1 / 6, rank))

    if s.rule == "hardsigmoid":
        sixth(gate)
    else:
        s.pick(
            lambda: sixth(s("Mul", gate, x)),
            lambda: s("Mul", sixth(gate), x),
            lambda: s("Mul", gate, sixth(x)),
        )()


def _layernorm(s):
    s.opset, s.dtype = (
        s.pick(17, 18, 21) if "bias" in s.rule else s.pick(9, 11, 13, 17, 18, 21),
        s.pick(*FLOATS),
    )
    rank = s.pick(1, 2, 3, 3, 3, 4)  # ONNX Runtime's optimiser looks for the rank of a transformer.
    count = s.random.randint(1, min(rank, 2))
    tail = [s.pick(4, 5) for _ in range(count)]
    x = s.input([*s.sizes(rank - count), *tail])
    if s.rule == "layernorm_unscaled" and s.pick(0, 1):
        s.inputs[x][0][-1] = "W"
    epsilon = s.pick(1e-5, 1e-3, 1e-6) if s.dtype == np.float64 else s.pick(1e-3, 1e-2)
    if s.rule == "layernorm_bias":
        norm = s("LayerNormalization", x, s.weight(tail), axis=s.pick(-count, rank - count), epsilon=epsilon)
        s("Add", norm, s.weight(s.pick(tail, tail[-1:], [1])))
        return

    def mean(value):
        axes = (
            [s.pick(axis, axis + rank) for axis in range(-count, 0)]
            if s.opset >= 11
            else list(range(rank - count, rank))
        )
        keep = s.pick({}, {"keepdims": 1})
        return (
            s("ReduceMean", value, axes=axes, **keep)
            if s.opset < 18
            else s("ReduceMean", value, s.ints(axes), **keep)
        )

    d = s("Sub", x, mean(x))
    square = s("Mul", d, d) if s.pick(0, 1) else s("Pow", d, s.scalar(2, rank))
    std = s("Sqrt", s("Add", mean(square), s.scalar(epsilon, rank)))
    normalized = s("Div", d, std) if s.pick(0, 1) else s("Mul", d, s("Reciprocal", std))
    if s.rule == "layernorm":
        s("Mul", normalized, s.weight(s.pick(tail, tail[-1:], [1] * rank, [1], [])))


def _groupnorm(s):
    s.opset, s.dtype = s.pick(11, 14, 17, 18, 21), s.pick(np.float32, np.float32, np.float16)
    rank, groups = s.pick(3, 4, 5) if s.rule == "groupnorm" else 4, s.pick(1, 2, 3)
    channels = groups * s.pick(2, 3)
    shape = [s.pick(2, "A"), channels, *s.sizes(rank)[2:]]
    x, is_static = s.input(shape), all(isinstance(size, int) for size in shape)
    grouping = [2, groups, np.prod(shape[1:]) // groups] if is_static and s.pick(0, 1) else [0, groups, -1]
    plain = s.constant(np.ones(groups)), s.constant(np.zeros(groups))
    normed = s("InstanceNormalization", s("Reshape", x, s.ints(grouping)), *plain, epsilon=s.pick(1e-5, 0.1))
    restored = s("Reshape", normed, s.ints(shape) if is_static and s.pick(0, 1) else s("Shape", x))
    per_channel = [*[1] * s.pick(0, 1), channels, *[1] * (rank - 2)]
    y = s("Add", s("Mul", restored, s.weight(per_channel)), s.weight(per_channel))
    if s.rule == "groupnorm_silu":
        s("Mul", y, s("Sigmoid", y))


def _zero_bias(s):
    s.opset, s.dtype = s.pick(10, 11, 13, 18, 22), s.pick(np.float32, np.float16)
    if s.rule == "zero_bias_gemm":
        options = {"alpha": s.pick(1.0, 0.5), "beta": s.pick(1.0, 2.0, 0.0), "transB": s.pick(0, 1)}
        zeros = s.constant(np.zeros(s.pick([3], [1, 3], [1])))
        s("Gemm", s.input([s.pick(2, "A"), 3]), s.weight([3, 3]), zeros, **options)
    elif s.rule == "zero_bias_qlinear_conv":
        x, weight = s.input([1, 2, 4, 4], np.uint8), s.constant(s.rng.integers(0, 9, (2, 2, 1, 1)), np.uint8)
        q = [name for _ in range(3) for name in (s.constant(0.25, np.float32), s.constant(0, np.uint8))]
        s("QLinearConv", x, *q[:2], weight, *q[2:], s.constant([0, 0], np.int32))
    else:
        op, dims = "Conv" if s.rule == "zero_bias_conv" else "ConvTranspose", s.pick(1, 2)
        x = s.input([s.pick(1, "A"), 2, *[5] * dims])
        s(op, x, s.weight([2, 2, *[2] * dims]), s.constant([0, -0.0]), strides=[s.pick(1, 2)] * dims)


def _fill(s):
    s.opset, s.dtype = s.pick(9, 11, 13, 14, 18, 21), s.pick(*FLOATS, np.int32, np.int64)
    is_float, rank = np.dtype(s.dtype).kind == "f", s.random.randint(1, 3)
    sizes = [s.pick(1, 2, 4, 6) for _ in range(rank)]
    is_dynamic = s.rule in ("fill_scale", "fill_cast", "fill_unary", "fill_expand") and s.pick(0, 1)
    like = s.input(s.sizes(rank), np.float32) if is_dynamic else None
    value = np.array([s.pick(7.3, 2.5, 100) * (1 if s.rule == "fill_unary" else s.pick(1, -1))]).astype(
        s.dtype
    )
    fill = s("ConstantOfShape", s("Shape", like) if like else s.ints(sizes), value=value)
    if s.rule == "fill_scale":
        s(s.pick("Add", "Sub", "Mul", "Div"), *[fill, s.scalar(s.pick(3, -2, 1.5), rank)][:: s.pick(1, -1)])
    elif s.rule == "fill_cast":
        s("Cast", fill, to=s.pick(1, 6, 7, 9, 10, 11))
    elif s.rule == "fill_unary":
        s(s.pick("Neg", "Abs", *["Log", "Tanh"] * is_float), fill)
    elif s.rule == "fill_reshape":
        s("Reshape", fill, s.ints(s.pick([-1], [0, -1], [1, *sizes], [-1, sizes[-1]])))
    elif s.rule == "fill_expand":
        s(
            "Expand",
            fill,
            s("Shape", like) if like else s.ints([2, *(3 if n == 1 else s.pick(1, n) for n in sizes)]),
        )
    else:
        axis, step = s.random.randrange(rank), s.pick(1, 2, -1, -2) if s.opset > 9 else 1
        start, end = s.pick(0, 1, -1, 100), s.pick(0, 3, -1, -100, 100)
        if s.opset == 9:
            s("Slice", fill, starts=[start], ends=[end], axes=[axis])
        else:
            s("Slice", fill, *(s.ints([number]) for number in (start, end, axis, step)))


WRITERS = {
    "hards": _hardswish,
    "layernorm": _layernorm,
    "groupnorm": _groupnorm,
    "zero": _zero_bias,
    "fill": _fill,
}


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
    elif kind == "size" and s.inputs:
        shape = s.inputs[s.pick(*s.inputs)][0]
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
            k: numpy_helper.from_array(v) if k == "value" else v for k, v in step.attributes.items()
        }
        nodes.append(
            helper.make_node(step.op, step.inputs, [step.output], f"{step.output}_node", **attributes)
        )
    outputs = [s.steps[-1].output]
    if not plain and len(s.steps) > 1 and s.random.random() < 0.3:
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
        s.pick(_in_if, _in_loop, _in_scan, _in_function)(model)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for info, found in zip(model.graph.output, inferred, strict=True):
        info.type.CopyFrom(found.type)
    return model


def _nest(model, make):
    """Move all nodes into something that `make` wraps around them."""
    graph = model.graph
    body = onnx.GraphProto(name="body", node=graph.node, output=graph.output)
    tag = "".join(node.op_type[0] for node in graph.node[-1:]) + str(len(graph.output[0].name))
    for info in graph.output:
        info.name += "_"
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
            data = s.rng.uniform(0 if dtype == np.uint8 else -8, 8, [sizes.get(size, size) for size in shape])
            feed[name] = data.astype(dtype)
        yield feed
        yield feed | {name: np.asarray(s.constants[name] + 1) for name in s.overridable}
